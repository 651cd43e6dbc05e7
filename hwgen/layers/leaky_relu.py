"""Defines the leaky rectifier."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from gradchain.hwgen.graph import LAYERS, Node, Shape, Simple
from gradchain.hwgen.graph.checks import check_ranges
from gradchain.hwgen.graph.layer import Exponents, Notes, Rounding, Saved
from gradchain.hwgen.kernels.activations import Leak
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.numbers import LEAK_BITS
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.reference import Array, Context, Passed, Sums, products
from gradchain.hwgen.reference.arrays import cast

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder


@LAYERS.register
@dataclass(frozen=True)
class LeakyReLU(Simple):
    slope: float = 0.01
    kind: Literal["leaky_relu"] = "leaky_relu"

    @property
    def _leak(self) -> int:
        return round(math.ldexp(self.slope, LEAK_BITS))

    def check(self) -> None:
        check_ranges(self, slope=(-1, 1))

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=True, error=True)

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        return given.operands[0] - LEAK_BITS

    def saved(self, node: Node) -> Saved:
        return Saved(notes=Notes(node.mask_tensor, "bool", node.output.size))

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        positive, one, slope = batch.record(node.mask_tensor, inputs[0] > 0), 1 << LEAK_BITS, self._leak

        def leaked(values: Array) -> Sums:
            return products(
                values, lambda at: cast(positive[at], values.dtype) * (one - slope) + slope, batch.top * one
            )

        return leaked(inputs[0]), leaked

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        return np.where(inputs[0] > 0, inputs[0], inputs[0] * self.slope)

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.leaky_relu(inputs[0], self.slope)

    def forward_kernels(self, build: Builder, inputs: Stream) -> Stream:
        return self._kernels(build, inputs, build.notes(inputs, "masks"))

    def backward_kernels(self, build: Builder, errors: Stream, saved: Stream | None) -> Stream:
        return self._kernels(build, errors, saved)

    def _kernels(self, build: Builder, values: Stream, masks: Stream | None) -> Stream:
        sums = build.sums(values, bits := build.bits + LEAK_BITS)
        build.add(Leak(values, sums, masks, build.backward, self._leak))
        return build.round(sums, bits)

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        return cls("", rng.choice([0.01, 0.2, -0.5]))
