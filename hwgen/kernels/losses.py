"""Defines the kernels that turn the network's outputs into their errors, one in each beat."""

from collections.abc import Iterable, Sequence
from typing import Self

from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, no_terms
from gradchain.hwgen.kernels.command import Recipient, Reported, Tally
from gradchain.hwgen.kernels.memory import Ram
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Traits
from gradchain.hwgen.numbers import EXP_BITS, loss_shift, softmax_factor
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.support.sizes import LONG_FACTOR_BITS


class LossCommand(Reported):
    count: int
    training: int

    @classmethod
    def read(cls, report: Sequence[int], to: Recipient, tally: Tally) -> None:
        tally.loss, tally.correct = report[0] + (report[1] << 32), report[2]


class SquaresCommand(LossCommand):
    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        return [cls(header.count, header.training)]


class SoftmaxCommand(LossCommand):
    softmax: int
    softmax_shift: int
    loss_shift: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        exponent = to.shifts.logit_exponent(header)
        factor = softmax_factor(exponent)
        return [cls(header.count, header.training, factor.mantissa, factor.shift, loss_shift(exponent))]


class LossKernel(KernelSpec):
    traits = Traits(work="loss")
    lut_terms = no_terms
    outputs: Stream
    labels: Stream
    errors: Stream


class Softmax(LossKernel):
    template = "kernels/loss"
    endpoint = SoftmaxCommand.endpoint()
    classes: int

    def ports(self) -> Ports:
        return {"logits": self.outputs, "labels": self.labels}, {"errors": self.errors}

    def cycles(self) -> Cycles:
        return 3 * self.classes, 0  # It finds the largest, totals the exponentials and sends the errors.

    @property
    def rams(self) -> Sequence[Ram]:
        return (Ram("stored", self.outputs.type, (self.classes,)),)

    @property
    def octaves(self) -> int:
        return self.classes.bit_length()

    @property
    def dsps(self) -> int:
        # One scales the gap, and the rest divide by the total.
        return 2 + (EXP_BITS + self.octaves + 1 > LONG_FACTOR_BITS)


class Squares(LossKernel):
    template = "kernels/squared_error"
    rams, dsps, endpoint = (), 1, SquaresCommand.endpoint()
    targets: int
    slope: int

    def ports(self) -> Ports:
        return {"guesses": self.outputs, "targets": self.labels}, {"errors": self.errors}

    def cycles(self) -> Cycles:
        return self.targets, 0
