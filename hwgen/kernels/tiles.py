"""Defines the tiles that make the three products of a weighted layer."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from gradchain.hwgen.boards import Packing
from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms
from gradchain.hwgen.kernels.command import Command, Recipient
from gradchain.hwgen.kernels.memory import Ram, accumulators
from gradchain.hwgen.kernels.stream import Stream, lane_bits, length, signed_type
from gradchain.hwgen.kernels.sweep import Sweep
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

    def cycles(self, sweep: Sweep, channels: int, words: int, lanes: int) -> int:
        """Counts the cycles of a sample, if a tap sums `words` and `lanes` sums leave at once."""
        return ceil_div(channels, self.m) * sweep.cycles(words, least=self.n * self.m // lanes)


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
    sweep: Sweep
    depthwise: bool
    sum_bits: int
    packing: Packing | None
    products_per_dsp: int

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
            "strips": self.sweep.strips * (1 + gradient),
            "gradient": gradient,
        }

    def sizes(self) -> Sizes:
        return {"words": self.pixels.words, "product": signed_type(4 * lane_bits(self.pixels.type))}


class Convolve(_Tiled):
    """This is a forward or backward tile that holds both banks of its weights."""

    template = "kernels/convolve"
    weights: Stream
    backward: bool
    channels: Span
    summed: int  # Each sum runs over so many channels.

    def ports(self) -> Ports:
        return {"pixels": self.pixels, "weights": self.weights}, {"sums": self.sums}

    def cycles(self) -> Cycles:
        computing = self.tile.cycles(self.sweep, length(self.channels), self._summed_words, self.sums.lanes)
        return max(computing, self.pixels.beats), 0

    @property
    def rams(self) -> Sequence[Ram]:
        return self._rams(self._groups, banked=3 if self.backward and not self.depthwise else 2)

    def _rams(self, groups: int, banked: int) -> Sequence[Ram]:
        (m, n, k), words = self.tile, math.prod(self.sweep.kernel) * self._summed_words
        lanes, strips = ((n, m), 2) if self.depthwise else ((k, n), 3)
        return (
            Ram("weight_banks", self.weights.type, (2 * groups * words, k, m), banked=banked),
            self.sweep.line("input_line", self.pixels, lanes, banked=strips),
        )

    @property
    def _groups(self) -> int:
        return ceil_div(length(self.channels), self.tile.m)

    @property
    def dsps(self) -> int:
        if self.depthwise:  # Two strips share a DSP, where in other tiles two channels do.
            return self.tile.m * ceil_div(self.tile.n, self.products_per_dsp)
        return self.tile.dsps(self.products_per_dsp)

    @property
    def endpoint(self) -> Endpoint:
        return ConvolveCommand.endpoint(backward=self.backward)

    def lut_terms(self) -> Terms:
        return self._terms(gradient=False, shadowed=True)

    @property
    def traits(self) -> Traits:
        return Traits(work="backward" if self.backward else "forward")

    def sizes(self) -> Sizes:
        by_input = self.backward and not self.depthwise
        count, side = (length(self.channels), self.tile.m) if by_input else (self.summed, self.tile.k)
        return {**super().sizes(), "groups": self._groups, "last_lane": (count - 1) % side}


class ConvolveBlocks(Convolve):
    """This is the same tile with its weights in a store. It holds two blocks, each of one group's weights."""

    template = "kernels/convolve_blocks"

    @property
    def endpoint(self) -> Endpoint:
        return ConvolveCommand.endpoint(("swap",), backward=self.backward)

    @property
    def rams(self) -> Sequence[Ram]:
        return self._rams(1, banked=3)


class Gradient(_Tiled):
    """This is a tile for the weights' gradient, which holds the batch's sums."""

    template = "kernels/gradient"
    endpoint, traits = GradientCommand.endpoint(backward=True), Traits(work="gradient")
    errors: Stream
    error_sweep: Sweep
    inputs_span: Span
    outputs_span: Span
    row_bits: int

    def ports(self) -> Ports:
        return {"pixels": self.pixels, "errors": self.errors}, {"sums": self.sums}

    def cycles(self) -> Cycles:
        return self._sample_cycles(0), self._sum_words * self.tile.n * self.tile.m // self.sums.lanes

    def _sample_cycles(self, least_sweep: int) -> int:
        rows = self.sweep.pass_rows
        steps = max(rows * len(self.sweep.columns), least_sweep)
        computing = round(self.error_sweep.height * (steps / rows) * self._sum_words)
        return max(computing, self.pixels.beats, self.errors.beats)

    @property
    def _sum_words(self) -> int:
        return math.prod(self.sweep.kernel) * self._summed_words * self.errors.words

    @property
    def rams(self) -> Sequence[Ram]:
        shape = (self._sum_words, self.tile.n, self.tile.m)
        return *self._lines(), accumulators("batch_sums", self.sum_bits, shape)

    def _lines(self) -> Sequence[Ram]:
        m, n, k = self.tile
        return (
            self.sweep.line("input_line", self.pixels, (k, m if self.depthwise else n), banked=2),
            self.error_sweep.line("error_line", self.errors, (k, m), banked=2),
        )

    @property
    def dsps(self) -> int:
        # No two products of a depthwise gradient share a factor.
        return self.tile.dsps(1 if self.depthwise else self.products_per_dsp)

    def lut_terms(self) -> Terms:
        return self._terms(gradient=True, shadowed=False)

    def sizes(self) -> Sizes:
        return {**super().sizes(), "groups": self.errors.words}


class GradientPasses(Gradient):
    """This is the same tile with its sums in a store. It sends each pass's totals."""

    template = "kernels/gradient_passes"

    def cycles(self) -> Cycles:
        return self._sample_cycles(self.tile.n * self.tile.m // self.sums.lanes), 0

    @property
    def rams(self) -> Sequence[Ram]:
        return self._lines()

    def lut_terms(self) -> Terms:
        return self._terms(gradient=True, shadowed=True)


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

    def sizes(self) -> Sizes:
        content = self.errors.carries
        return {"channels": length(content.channels), "pixels": content.positions, "words": self.errors.words}
