"""Defines the kernels that treat each value by itself: the ReLUs and dropout."""

from collections.abc import Iterable
from typing import Self

from gradchain.hwgen.graph import Shape
from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms, input_bits
from gradchain.hwgen.kernels.command import Command, Recipient
from gradchain.hwgen.kernels.rounding import salt_step
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Endpoint
from gradchain.hwgen.numbers import DropoutNumbers, rectifier_cap, salt
from gradchain.hwgen.protocol.batch import Header


class CapCommand(Command):
    """Its one setting is the cap, as a real number."""

    count: int
    cap: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        exponent = to.shifts.input_exponent(header, to.node)
        return [cls(header.count, rectifier_cap(to.endpoint.settings[0], exponent, to.precision))]


class DropCommand(Command):
    count: int
    training: int
    salt_low: int
    salt_high: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        drawn = salt(header.seed, to.node.mask_tensor, header.first_sample)
        return [cls(header.count, header.training, drawn & 0xFFFF, drawn >> 16)]


class Elementwise(KernelSpec):
    """Maps one beat in each cycle. Any masks leave going forward, and return going back."""

    rams = ()
    lut_terms = input_bits
    pixels: Stream
    results: Stream
    masks: Stream | None
    backward: bool

    def ports(self) -> Ports:
        if self.backward:
            return {"pixels": self.pixels, "masks": self.masks}, {"results": self.results}
        return {"pixels": self.pixels}, {"results": self.results, "masks": self.masks}

    def cycles(self) -> Cycles:
        return self.pixels.beats, 0


class Rectify(Elementwise):
    template = "kernels/relu"
    dsps, endpoint, lut_row = 0, None, "relu"


class RectifyBackward(Rectify):
    template = "kernels/relu_backward"


class CappedRectify(Elementwise):
    template = "kernels/capped_relu"
    dsps = 0
    cap: float

    @property
    def endpoint(self) -> Endpoint:
        return CapCommand.endpoint(settings=(self.cap,))


class Leak(Elementwise):
    template = "kernels/leaky_relu"
    dsps, endpoint = 0, None
    leak: int


class Drop(Elementwise):
    template = "kernels/dropout"
    dsps = 0
    shape: Shape
    dropout: DropoutNumbers
    replicas: int

    @property
    def endpoint(self) -> Endpoint:
        return DropCommand.endpoint(backward=self.backward)

    def lut_terms(self) -> Terms:
        return {"hashes": self.pixels.lanes}

    def sizes(self) -> Sizes:
        return {"salt_step": salt_step(self.replicas)}
