"""Defines the kernel of local response normalisation."""

from collections.abc import Iterable
from typing import Self

from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms
from gradchain.hwgen.kernels.command import Command, Recipient
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Endpoint
from gradchain.hwgen.numbers import EXP_BITS, ResponseNumbers
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.support.sizes import ceil_div


class ResponseCommand(Command):
    count: int
    exponent: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        return [cls(header.count, to.shifts.input_exponent(header, to.node))]


class Response(KernelSpec):
    """With `errors` it is the way back, and `source` is the stashed input."""

    template = "kernels/response"
    rams = ()
    source: Stream
    errors: Stream | None
    sums: Stream
    response: ResponseNumbers
    bits: int
    sum_bits: int

    def ports(self) -> Ports:
        return {"pixels": self.source, "errors": self.errors}, {"sums": self.sums}

    @property
    def halo(self) -> int:
        return ceil_div(self.response.before, self.source.lanes)

    def cycles(self) -> Cycles:
        return self.source.carries.positions * (self.source.words + self.halo * (2 if self.errors else 1)), 0

    @property
    def dsps(self) -> int:
        return self.source.lanes * (6 + (self.bits > 8) if self.errors else 2)

    @property
    def endpoint(self) -> Endpoint:
        return ResponseCommand.endpoint(backward=bool(self.errors))

    def lut_terms(self) -> Terms:
        return {"lanes": self.source.lanes, "backward_lanes": self.source.lanes * bool(self.errors)}

    def sizes(self) -> Sizes:
        window = self.response.before + self.response.after + 1
        return {
            "energy_bits": 2 * self.bits + 12 + window.bit_length(),
            "pull_bits": self.bits + EXP_BITS + 3,
        }
