"""Defines the layer that makes a vector of a map."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Literal, Self

from gradchain.hwgen.graph import LAYERS, Layer, Node, Shape
from gradchain.hwgen.graph.layer import Built, Exponents, Rounding, Saved
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.reference import Array, Context, Passed

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder


@LAYERS.register
@dataclass(frozen=True)
class Flatten(Layer):
    kind: Literal["flatten"] = "flatten"

    flattens = reshapes = True

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=False, error=False)

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        return given.operands[0]

    def saved(self, node: Node) -> Saved:
        return Saved()

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        return inputs[0], lambda errors: [errors]

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        return inputs[0]

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        return inputs[0][:]

    def kernels(self, build: Builder) -> Built:
        return Built(None, {0: build.stage.error})

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        return cls("")
