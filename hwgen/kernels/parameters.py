"""Defines the kernels that own a parameter and send its banks: an update, or for a frozen one a preload."""

from collections.abc import Iterable, Sequence
from typing import Self

from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms
from gradchain.hwgen.kernels.command import Command, Recipient, Reported, Tally
from gradchain.hwgen.kernels.memory import UPDATE_DISTANCE, Ram
from gradchain.hwgen.kernels.stream import Stream, lane_bits, signed_type
from gradchain.hwgen.manifest import Holding, Traits
from gradchain.hwgen.numbers import MASTER_BITS
from gradchain.hwgen.optimisers.sgd import SGDUpdate
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.protocol.commands import LOADED_FIELDS, Operation

UPDATE_DSPS = 6  # for each lane


def state_bytes(bank_bits: int) -> int:
    """Counts the bytes that an update keeps of each value: its master, its velocity and both banks."""
    return 2 * (MASTER_BITS + bank_bits) // 8


class UpdateCommand(Reported):
    operation: int
    gradient_shift: int
    mean: int
    mean_shift: int
    decay: int
    decay_shift: int
    momentum: int
    momentum_shift: int
    rate: int
    rate_shift: int
    ahead: int
    ahead_shift: int
    master_shift: int
    bank_shift: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        step = header.updates[to.state]
        assert isinstance(step, SGDUpdate)
        yield cls(
            Operation.UPDATE,
            step.gradient_shift,
            *(step.gradient.mantissa, step.gradient.shift),
            *(step.decay.mantissa, step.decay.shift),
            *(step.momentum.mantissa, step.momentum.shift),
            *(step.rate.mantissa, step.rate.shift),
            *(step.ahead.mantissa, step.ahead.shift),
            step.master_shift,
            step.bank_shift,
        )

    @classmethod
    def read(cls, report: Sequence[int], to: Recipient, tally: Tally) -> None:
        tally.peak(f"{to.state}.master", report[0])
        tally.peak(f"{to.state}.velocity", report[1])


class PreloadCommand(Command):
    """A batch has none. Its lanes take an operation, and then each value that is loaded."""

    @classmethod
    def lanes(cls, settings: Sequence[float]) -> Sequence[str]:
        return "operation", *LOADED_FIELDS[1:]

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        return ()


class Update(KernelSpec):
    """With the streams `fetched` and `stored`, its state circles through a store."""

    template = "kernels/update"
    endpoint = UpdateCommand.endpoint(backward=True)
    sums: Stream
    fetched: Stream | None
    bank: Stream
    stored: Stream | None
    parameter: str
    sum_bits: int
    replicated: bool

    def ports(self) -> Ports:
        return {"sums": self.sums, "fetched": self.fetched}, {"bank": self.bank, "stored": self.stored}

    def cycles(self) -> Cycles:
        return 0, max(self.bank.beats, UPDATE_DISTANCE)

    @property
    def rams(self) -> Sequence[Ram]:
        if self.stored:
            return ()
        wide, narrow, shape = signed_type(MASTER_BITS), self.bank.type, (self.bank.beats, self.bank.lanes)
        lanes = {"masters": wide, "velocities": wide, "olders": narrow, "newers": narrow}
        return [Ram(name, lane, shape, UPDATE_DISTANCE) for name, lane in lanes.items()]

    @property
    def dsps(self) -> int:
        return UPDATE_DSPS * self.bank.lanes

    def lut_terms(self) -> Terms:
        return {"lanes": self.bank.lanes, "streamed_lanes": self.bank.lanes * bool(self.stored)}

    @property
    def traits(self) -> Traits:
        holds = Holding(self.parameter, self.bank.carries, self.bank.lanes)
        return Traits(work="update" if self.bank.carries.form else "bias_update", holds=holds)

    def sizes(self) -> Sizes:
        bits = lane_bits(self.bank.type)
        sizes = {
            "operand_bytes": bits // 8,
            "master_bytes": MASTER_BITS // 8,
            "state_bytes": state_bytes(bits),
        }
        return {"bits": bits, "streamed": bool(self.stored), "loaded": LOADED_FIELDS, **sizes}


class Preload(KernelSpec):
    template = "kernels/preload"
    rams, dsps, endpoint = (), 0, PreloadCommand.endpoint()
    bank: Stream
    parameter: str

    def ports(self) -> Ports:
        return {}, {"bank": self.bank}

    def cycles(self) -> Cycles:
        return 0, 0  # It works only before training starts.

    def lut_terms(self) -> Terms:
        return {"lanes": self.bank.lanes}

    @property
    def traits(self) -> Traits:
        return Traits(holds=Holding(self.parameter, self.bank.carries, self.bank.lanes))
