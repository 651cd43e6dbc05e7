"""Defines the tiles that make the three products of a weighted layer."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from gradchain.hwgen.boards import Packing
from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms
from gradchain.hwgen.kernels.command import Command, Recipient
from gradchain.hwgen.kernels.memory import Ram, accumulators
from gradchain.hwgen.kernels.scan import Scan
from gradchain.hwgen.kernels.stream import Stream, lane_bits, length, product_type
from gradchain.hwgen.manifest import Endpoint, Span, Traits
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.support.sizes import ceil_div


class Tile(NamedTuple):
    """Computes sums[n][m] = the sum over k of a[k][m] * b[k][n]."""

    m: int
    n: int
    k: int

    def dsps(self, products_per_dsp: int) -> int:
        return ceil_div(self.m, products_per_dsp) * self.n * self.k

    def cycles(self, scan: Scan, channels: int, words: int, lanes: int) -> int:
        """Counts the cycles of a sample, if a tap sums `words` and `lanes` sums leave at once."""
        return ceil_div(channels, self.m) * scan.cycles(words, least=self.n * self.m // lanes)


class ConvolveCommand(Command):
    count: int
    swap: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        return [cls(run.samples, run.swap) for run in cls.runs(header, to.node)]


class GradientCommand(Command):
    count: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        return [cls(header.count)]


class _Tiled(KernelSpec):
    pixels: Stream
    sums: Stream
    tile: Tile
    scan: Scan
    depthwise: bool
    sum_bits: int
    packing: Packing | None
    products_per_dsp: int
    streamed: bool  # Its weights, or a gradient's sums, are in a store.

    @property
    def lut_row(self) -> str:
        return "depthwise" if self.depthwise else "convolve"

    @property
    def _summed_words(self) -> int:
        return 1 if self.depthwise else self.pixels.words

    def _terms(self, *, gradient: bool, shadowed: bool) -> Terms:
        (m, n, k), bits = self.tile, lane_bits(self.pixels.type)
        sum_bits = m * n * self.sum_bits
        if self.depthwise:
            return {"operand_bits": m * n * k * bits * (1 + gradient), "sum_bits": sum_bits * shadowed}
        cascades = ceil_div(k, self.packing.terms) if self.packing and bits == 8 else 1
        return {
            "joined_cascades": m * n * (cascades - 1),
            "a_bits": k * m * bits,
            "b_bits": k * n * bits,
            "shadowed_sum_bits": sum_bits * shadowed,
            "stored_sum_bits": sum_bits * (not shadowed),
            "strips": self.scan.strips * (1 + gradient),
            "gradient": gradient,
        }

    def sizes(self) -> Sizes:
        return {
            "multirow": self.scan.pass_rows > 1,
            "product_type": product_type(lane_bits(self.pixels.type)),
        }


class Convolve(_Tiled):
    """This is a forward or backward tile. It holds both banks of its weights, or two streamed blocks."""

    template = "kernels/convolve"
    weights: Stream
    backward: bool
    channels: Span
    summed: int  # Each sum runs over so many channels.

    def ports(self) -> Ports:
        return {"pixels": self.pixels, "weights": self.weights}, {"sums": self.sums}

    def cycles(self) -> Cycles:
        computing = self.tile.cycles(self.scan, length(self.channels), self._summed_words, self.sums.lanes)
        return max(computing, self.pixels.beats), 0

    @property
    def rams(self) -> Sequence[Ram]:
        (m, n, k), words = self.tile, math.prod(self.scan.kernel) * self._summed_words
        lanes, strips = ((n, m), 2) if self.depthwise else ((k, n), 3)
        depth, banked = 2 * words * (1 if self.streamed else self.groups), 3 if self.refills_across_tk else 2
        return (
            Ram("weight_banks", self.weights.type, (depth, k, m), banked=banked),
            self.scan.line("input_line", self.pixels, lanes, banked=strips),
        )

    @property
    def groups(self) -> int:
        return ceil_div(length(self.channels), self.tile.m)

    @property
    def refills_across_tk(self) -> bool:
        """Says whether a beat of weights fills the tile's TK lanes for one of its TM, or the other way."""
        return self.streamed or (self.backward and not self.depthwise)

    @property
    def dsps(self) -> int:
        if self.depthwise:  # Two strips share a DSP, where in other tiles two channels do.
            return self.tile.m * ceil_div(self.tile.n, self.products_per_dsp)
        return self.tile.dsps(self.products_per_dsp)

    @property
    def endpoint(self) -> Endpoint:
        return ConvolveCommand.endpoint(("swap",) * self.streamed, backward=self.backward)

    def lut_terms(self) -> Terms:
        return self._terms(gradient=False, shadowed=True)

    @property
    def traits(self) -> Traits:
        return Traits(work="backward" if self.backward else "forward")

    def sizes(self) -> Sizes:
        made, summed = (length(self.channels) - 1) % self.tile.m, (self.summed - 1) % self.tile.k
        return {
            **super().sizes(),
            "pads_refill": self.backward or not self.streamed,  # Otherwise a `Transpose` has added the zeros.
            "last_lane": made if self.refills_across_tk else summed,
        }


class Gradient(_Tiled):
    """This is a tile for the weights' gradient. It holds the batch's sums, or streams each pass's."""

    template = "kernels/gradient"
    endpoint, traits = GradientCommand.endpoint(backward=True), Traits(work="gradient")
    errors: Stream
    error_scan: Scan
    inputs_span: Span
    outputs_span: Span
    row_bits: int

    def ports(self) -> Ports:
        return {"pixels": self.pixels, "errors": self.errors}, {"sums": self.sums}

    def cycles(self) -> Cycles:
        rows, drain = self.scan.pass_rows, self.tile.n * self.tile.m // self.sums.lanes
        steps = max(rows * len(self.scan.columns), drain * self.streamed)
        computing = round(self.error_scan.height * (steps / rows) * self._sum_words)
        closing = 0 if self.streamed else self._sum_words * drain
        return max(computing, self.pixels.beats, self.errors.beats), closing

    @property
    def _sum_words(self) -> int:
        return math.prod(self.scan.kernel) * self._summed_words * self.errors.words

    @property
    def rams(self) -> Sequence[Ram]:
        m, n, k = self.tile
        lines = (
            self.scan.line("input_line", self.pixels, (k, m if self.depthwise else n), banked=2),
            self.error_scan.line("error_line", self.errors, (k, m), banked=2),
        )
        if self.streamed:
            return lines
        return *lines, accumulators("batch_sums", self.sum_bits, (self._sum_words, n, m))

    @property
    def dsps(self) -> int:
        # No two products of a depthwise gradient share a factor.
        return self.tile.dsps(1 if self.depthwise else self.products_per_dsp)

    def lut_terms(self) -> Terms:
        return self._terms(gradient=True, shadowed=self.streamed)

    def sizes(self) -> Sizes:
        return {
            **super().sizes(),
            "input_count": 1 if self.depthwise else length(self.inputs_span),
            "output_count": length(self.outputs_span),
            "has_totals": self.streamed or len(self.scan.columns) > 1,  # Its sums take more than one step.
        }


class BiasGradient(KernelSpec):
    template = "kernels/bias_gradient"
    dsps, endpoint, traits = 0, GradientCommand.endpoint(backward=True), Traits(work="bias_gradient")
    errors: Stream
    sums: Stream
    sum_bits: int

    def ports(self) -> Ports:
        return {"errors": self.errors}, {"sums": self.sums}

    def cycles(self) -> Cycles:
        return self.errors.beats, self.errors.words * self.errors.lanes

    @property
    def rams(self) -> Sequence[Ram]:
        return (accumulators("batch_sums", self.sum_bits, (self.errors.words, self.errors.lanes)),)

    def lut_terms(self) -> Terms:
        return {"sum_bits": self.errors.lanes * self.sum_bits}
