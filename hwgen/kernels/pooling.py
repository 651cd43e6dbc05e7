"""Defines the kernels of the pools, which visit one tap of one word in each cycle."""

from collections.abc import Sequence

from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Terms
from gradchain.hwgen.kernels.memory import Ram
from gradchain.hwgen.kernels.scan import Scan
from gradchain.hwgen.kernels.stream import Stream


class _Pool(KernelSpec):
    endpoint = None
    pixels: Stream
    results: Stream
    scan: Scan

    def cycles(self) -> Cycles:
        return max(self.scan.cycles() * self.pixels.words, self.pixels.beats), 0

    @property
    def rams(self) -> Sequence[Ram]:
        return (self.scan.line("input_line", self.pixels, (self.pixels.lanes,)),)

    def lut_terms(self) -> Terms:
        return {"result_bits": self.results.bits}


class PoolMaxima(_Pool):
    template = "kernels/max_pool"
    dsps, reads_winners = 0, False
    winners: Stream | None
    absorbs_relu: bool

    def ports(self) -> Ports:
        return {"pixels": self.pixels}, {"results": self.results, "winners": self.winners}


class PoolMaximaBackward(_Pool):
    template = "kernels/max_pool_backward"
    dsps, reads_winners = 0, True
    winners: Stream
    sum_bits: int

    def ports(self) -> Ports:
        return {"pixels": self.pixels, "winners": self.winners}, {"results": self.results}

    @property
    def rams(self) -> Sequence[Ram]:
        return *super().rams, self.scan.line("winners_line", self.winners, (self.winners.lanes,))


class PoolAverages(_Pool):
    template = "kernels/avg_pool"
    lut_row, winners, reads_winners = "max_pool", None, False
    backward: bool
    shares: Sequence[Sequence[int]]
    sum_bits: int

    def ports(self) -> Ports:
        return {"pixels": self.pixels}, {"results": self.results}

    @property
    def varies(self) -> bool:
        return len({share for row in self.shares for share in row}) > 1

    @property
    def dsps(self) -> int:
        return self.pixels.lanes * self.varies  # A constant share takes only shifts and adds.
