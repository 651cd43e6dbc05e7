"""Defines the rectifier, with or without a cap."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Literal, Self

from gradchain.hwgen.graph import LAYERS, Node, Shape, Simple
from gradchain.hwgen.graph.checks import check_ranges
from gradchain.hwgen.graph.layer import Exponents, Notes, Rounding, Saved
from gradchain.hwgen.kernels.activations import CappedRectify, Rectify, RectifyBackward
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.numbers import rectifier_cap
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.reference import Array, Context, Passed

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder


@LAYERS.register
@dataclass(frozen=True)
class ReLU(Simple):
    cap: float | None = None  # 6 makes it ReLU6.
    kind: Literal["relu"] = "relu"

    @property
    def ceiling(self) -> float:
        return self.cap or math.inf

    def check(self) -> None:
        if self.cap is not None:
            check_ranges(self, cap=(2**-20, 2**20))

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=False, error=False)

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        return given.operands[0]

    def saved(self, node: Node) -> Saved:
        return Saved(notes=Notes(node.mask_tensor, "bool", node.output.size))

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        most = rectifier_cap(self.ceiling, batch.input_exponent(node), batch.precision)
        done = node.sources[0].rounded and most >= batch.top  # The source's rounding has clamped them.
        outputs = inputs[0] if done else inputs[0].clip(0, most)

        def mask() -> Array:
            return (outputs > 0) & (outputs < most) if most <= batch.top else outputs > 0

        if batch.tracing:
            batch.record(node.mask_tensor, mask())
        return outputs, lambda errors: [errors if node.absorbed else errors * mask()]

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        return inputs[0].clip(0, self.cap)

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        from torch.nn import functional

        return inputs[0].relu() if self.cap is None else functional.hardtanh(inputs[0], 0, self.cap)

    def forward_kernels(self, build: Builder, inputs: Stream) -> Stream:
        results = build.results(inputs)
        ports = (inputs, results, build.notes(inputs, "masks"), False)
        build.add(CappedRectify(*ports, self.cap) if self.cap else Rectify(*ports))
        return results

    def backward_kernels(self, build: Builder, errors: Stream, saved: Stream | None) -> Stream:
        build.add(RectifyBackward(errors, results := build.results(errors), saved, backward=True))
        return results

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        return cls("", rng.choice([None, None, 6.0, 1.0]))
