"""Defines the kernel for where branches meet: additions, concatenations, and a fork's errors."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, input_bits
from gradchain.hwgen.kernels.command import Command, Recipient
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Endpoint, Span
from gradchain.hwgen.numbers import JOIN_SHIFT_BITS
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.support.sizes import ceil_div

_SHIFTS_IN_A_LANE = 16 // JOIN_SHIFT_BITS


class BranchesCommand(Command):
    """It has a shift for each branch, several in a lane. Its one setting is the number of branches."""

    count: int
    shifts: Sequence[int]

    @classmethod
    def lanes(cls, settings: Sequence[float]) -> Sequence[str]:
        return "count", *(f"shifts_{lane}" for lane in range(ceil_div(int(settings[0]), _SHIFTS_IN_A_LANE)))

    def values(self, lanes: Sequence[str]) -> list[int]:
        values = [self.count] + [0] * (len(lanes) - 1)
        for branch, shift in enumerate(self.shifts):
            lane, place = divmod(branch, _SHIFTS_IN_A_LANE)
            values[1 + lane] |= shift << JOIN_SHIFT_BITS * place
        return values

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        return [cls(header.count, to.shifts.alignments(header, to.node))]


class _Branch(NamedTuple):
    first: int
    end: int
    partial: bool  # It gives only the words from `first` to `end`.
    lane: int  # Its shift has this place in this lane of the command.
    place: int


class Branches(KernelSpec):
    template = "kernels/branches"
    rams, dsps = (), 0
    lut_terms = input_bits
    parts: Sequence[Stream]
    sums: Stream
    spans: Sequence[Span]  # Each part gives these words of a pixel.
    backward: bool

    def ports(self) -> Ports:
        return {f"branch_{port}": part for port, part in enumerate(self.parts)}, {"sums": self.sums}

    def cycles(self) -> Cycles:
        return self.sums.beats, 0

    @property
    def endpoint(self) -> Endpoint:
        return BranchesCommand.endpoint(backward=self.backward, settings=(len(self.parts),))

    def sizes(self) -> Sizes:
        words = self.spans[-1][1]
        branches = [
            _Branch(*span, span != (0, words), *divmod(number, _SHIFTS_IN_A_LANE))
            for number, span in enumerate(self.spans)
        ]
        return {"words": words, "branches": branches}
