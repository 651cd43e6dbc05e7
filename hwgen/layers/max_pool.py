"""Defines max pooling."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Literal

import numpy as np

from gradchain.hwgen.graph import LAYERS, Node
from gradchain.hwgen.graph.layer import Exponents, Notes, Rounding, Saved
from gradchain.hwgen.kernels.pooling import PoolMaxima, PoolMaximaBackward
from gradchain.hwgen.kernels.scan import make_scan
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.layers.pool import StridedPool, pooled_in_torch
from gradchain.hwgen.numbers import largest
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.reference import Array, Context, Passed, Sums
from gradchain.hwgen.reference.arrays import cast, library, widened
from gradchain.hwgen.reference.windows import blank, cells, interior, pad, taps
from gradchain.hwgen.support.sizes import signed_bits

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder


@LAYERS.register
@dataclass(frozen=True)
class MaxPool(StridedPool):
    kind: Literal["max_pool"] = "max_pool"

    absorbs_relu = True  # A zero then wins no errors.

    def rounding(self, node: Node) -> Rounding:
        overlaps = any(axis.kernel > axis.stride and axis.outputs > 1 for axis in node.window)
        return Rounding(output=False, error=overlaps)

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        return given.operands[0]

    def saved(self, node: Node) -> Saved:
        tensor = f"{node.name}.{'live_winners' if node.absorbs_relu else 'winners'}"
        return Saved(
            notes=Notes(tensor, "uint8_t" if node.window.taps < 256 else "uint16_t", node.output.size)
        )

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        outputs, winners = max_forward(node, inputs[0], batch.top)
        batch.record(f"{node.name}.winners", winners)
        if node.absorbs_relu and batch.tracing:
            batch.record(
                f"{node.name}.live_winners", library(winners).where(outputs > 0, winners, node.window.taps)
            )

        def backward(errors: Array) -> Sums | list[Array]:
            live = errors * (outputs > 0) if node.absorbs_relu else errors
            bound = batch.top * node.window.overlap
            if not node.rounds_error:
                return [max_backward(node, live, winners)]
            return Sums(lambda at, _: max_backward(node, widened(live[at], bound), winners[at]), bound)

        return outputs, backward

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        return np.asarray(reduce(np.maximum, taps(node.window, pad(node.window, inputs[0], -np.inf))))

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        from torch.nn import functional

        return pooled_in_torch(node, functional.max_pool2d, inputs[0], -math.inf)

    def forward_kernels(self, build: Builder, inputs: Stream) -> Stream:
        node, inputs = build.node, self.paced(build, inputs)
        results = build.results(inputs)
        winners = build.notes(results, "winners")
        build.add(PoolMaxima(inputs, results, make_scan(node.window), winners, node.absorbs_relu))
        return results

    def backward_kernels(self, build: Builder, errors: Stream, saved: Stream | None) -> Stream:
        """Where windows overlap, a pixel's errors add up and are rounded."""
        assert saved
        scan, rounds = make_scan(build.node.window, backward=True), build.node.rounds_error
        bits = signed_bits(largest(build.bits) * max(scan.taps))
        results = build.sums(errors, bits) if rounds else build.results(errors)
        build.add(PoolMaximaBackward(errors, results, scan, saved, bits))
        return build.round(results, bits) if rounds else results


def max_forward(node: Node, inputs: Array, top: int) -> tuple[Array, Array]:
    """Returns each window's largest value, and the first tap that holds it."""
    # Each tap takes a fraction off its value, so one maximum finds both and the first tap wins a tie.
    xp, (rows, columns), units = library(inputs), node.window, 1 << node.window.taps.bit_length()
    padded = pad(node.window, widened(inputs, (top + 1) * units), -math.inf)
    down = _largest([padded[:, row] for row in cells(rows)], columns.kernel / units)
    best = _largest([down[:, :, column] for column in cells(columns)], 1 / units)
    outputs = xp.ceil(best)
    winners = outputs - best
    winners *= units
    return cast(outputs, inputs.dtype), winners


def _largest(views: list[Array], step: float) -> Array:
    best = views[0]
    for index, view in enumerate(views[1:], start=1):
        lowered = view - index * step
        best = library(view).maximum(best, lowered, out=lowered)
    return best


def max_backward(node: Node, errors: Array, winners: Array) -> Array:
    sums = blank(node.window, errors, node.input.channels)
    for tap, view in enumerate(taps(node.window, sums)):
        if node.window.overlap > 1:
            view += errors * (winners == tap)
        else:
            view[...] = errors * (winners == tap)
    return cast(interior(node.window, sums), sums.dtype)
