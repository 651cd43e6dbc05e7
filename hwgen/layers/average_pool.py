"""Defines average pooling, by a window or to a given size."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from random import Random
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.graph import LAYERS, Axis, Node, Shape, Window
from gradchain.hwgen.graph.checks import check_ints
from gradchain.hwgen.graph.layer import Exponents, Rounding, Saved
from gradchain.hwgen.graph.window import AdaptiveAxis, Pair, pair
from gradchain.hwgen.kernels.pooling import PoolAverages
from gradchain.hwgen.kernels.scan import make_scan
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.layers.pool import Pool, StridedPool, pooled_in_torch
from gradchain.hwgen.numbers import largest
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.reference import Array, Context, Passed, Sums
from gradchain.hwgen.reference.arrays import beside, widened
from gradchain.hwgen.support.sizes import signed_bits

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder

_WEIGHT_BITS = 12  # The weights have so many significant bits.


@dataclass(frozen=True)
class Average(Pool):
    @property
    @abstractmethod
    def counts_padding(self) -> bool: ...

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=True, error=True)

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        return given.operands[0] - average_weights(node)[0]

    def saved(self, node: Node) -> Saved:
        return Saved()

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        def sums(function: Callable[[Node, Array], Array], gain: int, values: Array) -> Sums:
            bound = batch.top * gain
            return Sums(lambda at, _: function(node, widened(values[at], bound)), bound)

        forward, backward = average_gains(node)
        return sums(average_forward, forward, inputs[0]), partial(sums, average_backward, backward)

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        rows, columns = (self._shares(axis).astype(inputs[0].dtype) for axis in node.window)
        return np.asarray(np.einsum("yi,nijc,xj->nyxc", rows, inputs[0], columns, optimize=True))

    def forward_kernels(self, build: Builder, inputs: Stream) -> Stream:
        return self._kernels(build, self.paced(build, inputs))

    def backward_kernels(self, build: Builder, errors: Stream, saved: Stream | None) -> Stream:
        return self._kernels(build, errors)

    def _kernels(self, build: Builder, values: Stream) -> Stream:
        scan, shares = make_scan(build.node.window, backward=build.backward), average_weights(build.node)[1]
        bits = signed_bits(largest(build.bits) * max(map(max, shares)) * max(scan.taps))
        build.add(PoolAverages(values, sums := build.sums(values, bits), scan, build.backward, shares, bits))
        return build.round(sums, bits)

    def _shares(self, axis: Axis) -> Reals:
        """Returns each cell's share in each output's average."""
        shares = np.zeros((axis.outputs, axis.size))
        for output, row in enumerate(shares):
            cells = axis.covered(output, with_padding=self.counts_padding)
            row[max(axis.start(output), 0) : axis.end(output)] = 1 / cells
        return shares


@LAYERS.register
@dataclass(frozen=True)
class AvgPool(Average, StridedPool):
    count_include_pad: bool = True
    kind: Literal["avg_pool"] = "avg_pool"

    @property
    def counts_padding(self) -> bool:
        return self.count_include_pad

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        from torch.nn import functional

        average = partial(pooled_in_torch, node, functional.avg_pool2d)
        mean = average(inputs[0])
        return mean if self.count_include_pad else mean / average(inputs[0].new_ones(inputs[0].shape))

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        return replace(super().random(rng, shape), count_include_pad=rng.random() < 0.5)


@LAYERS.register
@dataclass(frozen=True)
class AdaptiveAvgPool(Average):
    size: Pair = 1
    kind: Literal["adaptive_avg_pool"] = "adaptive_avg_pool"

    counts_padding = False

    def check(self) -> None:
        check_ints(self, size=(2,), positive=True)

    def window(self, shape: Shape) -> Window:
        return Window(*map(AdaptiveAxis.of, shape[1:], pair(self.size)))

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.adaptive_avg_pool2d(inputs[0], self.size)

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        return cls("", (rng.randint(1, 6), rng.randint(1, 6)))


@cache
def average_weights(node: Node) -> tuple[int, tuple[tuple[int, ...], ...]]:
    """Returns the bits of fraction, and 1 / divisor for each output row and column."""
    assert isinstance(node.layer, Average)
    rows, columns = (
        [axis.covered(i, with_padding=node.layer.counts_padding) for i in range(axis.outputs)]
        for axis in node.window
    )
    bits = _WEIGHT_BITS + (min(rows) * min(columns)).bit_length()
    return bits, tuple(tuple(round(2**bits / (r * c)) for c in columns) for r in rows)


@cache
def average_gains(node: Node) -> tuple[int, int]:
    """Returns how many times its largest operand a sum can be, forward and backward."""
    weight = max(map(max, average_weights(node)[1]))
    forward, backward = (
        weight * math.prod(int(_coverage(axis).sum(axis=summed).max()) for axis in node.window)
        for summed in (1, 0)
    )
    return forward, backward


def average_forward(node: Node, inputs: Array) -> Array:
    return _gathered(inputs, *map(_coverage, node.window)) * _weights(node, inputs)


def average_backward(node: Node, errors: Array) -> Array:
    return _gathered(errors * _weights(node, errors), *(_coverage(axis).T for axis in node.window))


@cache
def _coverage(axis: Axis) -> NDArray[np.bool]:
    """Says where an output's window covers a cell."""
    bounds = np.array([(axis.start(output), axis.end(output)) for output in range(axis.outputs)])
    positions = np.arange(axis.size)
    return (bounds[:, :1] <= positions) & (positions < bounds[:, 1:])


def _gathered(maps: Array, rows: NDArray[np.bool], columns: NDArray[np.bool]) -> Array:
    count, height, width, channels = maps.shape
    down = beside(maps, rows) @ maps.reshape(count, height, -1)
    return beside(maps, columns) @ down.reshape(count, len(rows), width, channels)


def _weights(node: Node, like: Array) -> Array:
    return beside(like, average_weights(node)[1])[:, :, None]
