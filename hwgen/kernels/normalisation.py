"""Defines Online Normalization's kernels. `Affine` touches the pixels, and the others each channel."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self

from gradchain.hwgen.graph import Node
from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms
from gradchain.hwgen.kernels.command import Recipient, Reported, Tally
from gradchain.hwgen.kernels.memory import REGISTER_DISTANCE, Integer, Ram, accumulators
from gradchain.hwgen.kernels.stream import Stream, length
from gradchain.hwgen.manifest import Endpoint, Holding, Span, Traits
from gradchain.hwgen.numbers import (
    AffineBits,
    moment_shift,
)
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.protocol.commands import Operation
from gradchain.hwgen.shifts import ByBank
from gradchain.hwgen.support.sizes import LONG_FACTOR_BITS

_PIPELINE_CYCLES = 80  # of the pipelines that the totals and coefficients pass
# Each of these is for a normalisation that is fixed, one that only trains, and one that tracks its samples.
_FIXED = ("MEAN", "VARIANCE", "FIRST")
_FORWARD_REGISTERS = (_FIXED, _FIXED, (*_FIXED, "SECOND", "THIRD"))
_BACKWARD_REGISTERS = ((), ("ROOT", "MEAN", "SPARE"), ("U", "V", "ROOT", "GAIN", "MEAN", "SLOPE", "SPARE"))


def norm_instructions(node: Node, *, backward: bool) -> int:
    """Counts the instructions of the program in templates/kernels/moments.cpp.j2 or drift.cpp.j2."""
    return ((3, 1), (3, 6), (10, 17))[node.totals_errors + node.tracks][backward]


def norm_notes(node: Node) -> int:
    """Counts the floats that the way back needs of each channel of a sample."""
    return (1, 3, 5)[node.totals_errors + node.tracks]


def norm_pause(node: Node, channels: int, *, backward: bool) -> int:
    """Between samples a normalisation takes no pixels, while each instruction passes over its channels."""
    return norm_instructions(node, backward=backward) * max(channels, REGISTER_DISTANCE) + _PIPELINE_CYCLES


class _StatisticsCommand(Reported):
    operation: int
    count: int
    report: int
    input_exponent: int
    sum_exponent: int

    @classmethod
    def read(cls, report: Sequence[int], to: Recipient, tally: Tally) -> None:
        """Takes nothing, as only an export's reports hold values."""


class MomentsCommand(_StatisticsCommand):
    training: int
    moment_shift: int
    swap: int
    gamma_exponent: int
    beta_exponent: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        node = to.node
        banks = [ByBank((given := header.parameters[name]).older, given.newer) for name in node.parameters]
        gammas, betas = banks or [ByBank(0, 0)] * 2
        exponent, sums = to.shifts.input_exponent(header, node), to.shifts.output_sum_exponents(header, node)
        for samples, bank, swap in cls.runs(header, node):
            yield cls(
                *(Operation.REST, samples, bank, exponent, sums[bank]),
                training=header.training,
                moment_shift=moment_shift(header.first_sample, steady=not node.needs_backward),
                swap=swap,
                gamma_exponent=gammas[bank],
                beta_exponent=betas[bank],
            )


class DriftCommand(_StatisticsCommand):
    error_exponent: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        node, shifts = to.node, to.shifts
        sums = shifts.error_sum_exponents(header, node).newer if node.needs_backward else 0
        inputs, errors = shifts.input_exponent(header, node), shifts.error_exponent(header, node)
        return [cls(Operation.REST, header.count, 1, inputs, sums, errors)]


class Affine(KernelSpec):
    """Maps each value by its channel's coefficients, or totals each channel, or does both."""

    template = "kernels/affine"
    endpoint = None
    source: Stream
    stashed: Stream | None
    coefficients: Stream | None
    sums: Stream | None
    totals: Stream | None
    terms: tuple[str, ...]  # of the map, in the order that they come
    affine: AffineBits
    total_bits: tuple[int, int]  # of a channel's total of values, and of products
    pause: int  # It waits so many cycles for each sample's coefficients.

    def ports(self) -> Ports:
        inputs = {"pixels": self.source, "stashed": self.stashed, "coefficients": self.coefficients}
        return inputs, {"sums": self.sums, "totals": self.totals}

    def cycles(self) -> Cycles:
        return self.source.beats + self.pause, 0

    @property
    def rams(self) -> Sequence[Ram]:
        shape, bits = (self.source.words, self.source.lanes), self.affine
        rams = [
            Ram(t, Integer(bits.offset if t == "offsets" else bits.gain), shape, banked=2) for t in self.terms
        ]
        if self.totals:
            rams += map(accumulators, ("firsts", "seconds"), self.total_bits, (shape, shape))
        return rams

    @property
    def dsps(self) -> int:
        gains = sum(term != "offsets" for term in self.terms) * (1 + (self.affine.gain > LONG_FACTOR_BITS))
        return self.source.lanes * (gains + bool(self.totals))

    def lut_terms(self) -> Terms:
        return {
            "sum_bits": self.source.lanes * self.affine.sums * bool(self.sums),
            "total_bits": self.source.lanes * sum(self.total_bits) * bool(self.totals),
        }

    def sizes(self) -> Sizes:
        content = self.source.carries
        return {"channels": content.channels, "pixels": content.positions, "words": self.source.words}


class _Statistics(KernelSpec):
    """Works out each channel's coefficients, by a short program in floating point."""

    backward: ClassVar[bool]
    node: Node
    channels: Span
    bits: int
    affine: AffineBits
    holds: Holding | None  # It keeps these statistics from sample to sample.
    totals: Stream | None
    coefficients: Stream | None
    notes: Stream | None

    def cycles(self) -> Cycles:
        return norm_pause(self.node, length(self.channels), backward=self.backward), 0

    @property
    def _registers(self) -> tuple[str, ...]:
        choices = _BACKWARD_REGISTERS if self.backward else _FORWARD_REGISTERS
        return choices[self.node.totals_errors + self.node.tracks]

    @property
    def _copies(self) -> str:
        """Names the operands that read registers. Each has a copy of them."""
        return "abc" if self.node.tracks else "ab" * bool(self._registers)

    def _register_rams(self) -> list[Ram]:
        shape = (len(self._registers) * length(self.channels),)
        return [Ram(f"for_{operand}", "uint32_t", shape, REGISTER_DISTANCE) for operand in self._copies]

    @property
    def dsps(self) -> int:
        return int(bool(self._registers))

    @property
    def traits(self) -> Traits:
        return Traits(holds=self.holds)

    def sizes(self) -> Sizes:
        return {
            "pixels": self.node.input.pixels,
            "tracks": self.node.tracks,
            "totals_errors": self.node.totals_errors,
            "registers": self._registers,
            "copies": self._copies,
            "instructions": norm_instructions(self.node, backward=self.backward),
            "load": int(Operation.LOAD),
            "export": int(Operation.EXPORT),
        }


class Moments(_Statistics):
    template, backward = "kernels/moments", False
    more_stages: ClassVar[Mapping[str, int]] = {"notes": 18}
    banks: Sequence[Stream]  # of gamma and beta, if it has them
    eps: float

    def ports(self) -> Ports:
        banks = dict(zip(("gammas", "betas"), self.banks, strict=False))
        return {"totals": self.totals, **banks}, {"coefficients": self.coefficients, "notes": self.notes}

    @property
    def rams(self) -> Sequence[Ram]:
        scales = [Ram("scales", self.banks[0].type, (length(self.channels), 2))] if self.banks else []
        return self._register_rams() + scales

    @property
    def endpoint(self) -> Endpoint:
        without = () if self.banks else ("swap", "gamma_exponent", "beta_exponent")
        return MomentsCommand.endpoint(without if self.node.tracks else (*without, "moment_shift"))

    def lut_terms(self) -> Terms:
        return {"tracks": self.node.tracks, "scaled": bool(self.banks)}


class Drift(_Statistics):
    template, backward = "kernels/drift", True
    endpoint = DriftCommand.endpoint(backward=True)
    sums: Sequence[Stream]  # the gradients of gamma and beta, if they are trained
    gamma_bits: int
    sum_bits: Sequence[int]

    def ports(self) -> Ports:
        sums = dict(zip(("gamma_sums", "beta_sums"), self.sums, strict=False))
        return {"notes": self.notes, "totals": self.totals}, {"coefficients": self.coefficients, **sums}

    @property
    def rams(self) -> Sequence[Ram]:
        sums = Ram("gradients", Integer(max(self.sum_bits)), (2 * length(self.channels),), REGISTER_DISTANCE)
        return self._register_rams() + [sums] * bool(self.sums)

    def lut_terms(self) -> Terms:
        return {"tracks": self.node.tracks, "learns": bool(self.sums)}
