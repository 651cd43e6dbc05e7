"""Defines dropout, whose masks are a hash of the seed and the sample's number."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, Literal, Self

from gradchain.hwgen.graph import LAYERS, Node, Shape, Simple
from gradchain.hwgen.graph.checks import check_ranges
from gradchain.hwgen.graph.layer import Exponents, Rounding, Saved
from gradchain.hwgen.kernels.activations import Drop
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.numbers import NOISE_BITS, DropoutNumbers, largest
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.reference import Array, Context, Passed, Sums, products
from gradchain.hwgen.reference.arrays import cast
from gradchain.hwgen.reference.noise import noise
from gradchain.hwgen.support.sizes import signed_bits

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.graph.torch_model import Training
    from gradchain.hwgen.plan.builders.builder import Builder

_GAIN_BITS = 13  # The gain has so many significant bits.


@LAYERS.register
@dataclass(frozen=True)
class Dropout(Simple):
    p: float = 0.5
    kind: Literal["dropout"] = "dropout"

    drops = True

    @cached_property
    def _numbers(self) -> DropoutNumbers:
        threshold = round(self.p * 2**NOISE_BITS)
        gain = 2**NOISE_BITS / (2**NOISE_BITS - threshold)
        bits = _GAIN_BITS - math.frexp(gain)[1]
        return DropoutNumbers(threshold, round(gain * 2**bits), bits)

    def check(self) -> None:
        check_ranges(self, p=(0, 0.99))

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=True, error=True)

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        return given.operands[0] - self._numbers.bits

    def saved(self, node: Node) -> Saved:
        return Saved()  # The way back draws the same mask again.

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        header, (threshold, gain, bits) = batch.header, self._numbers

        def dropped(values: Array) -> Sums:
            return products(values, lambda at: cast(kept[at], values.dtype) * gain, batch.top * gain)

        if not header.training:
            return products(inputs[0], lambda _: 1 << bits, batch.top << bits), dropped
        drawn = noise(header.seed, node.mask_tensor, header.numbers, inputs[0])
        kept = batch.record(node.mask_tensor, drawn >= threshold)
        return dropped(inputs[0]), dropped

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        return inputs[0]

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        return inputs[0][:]  # A hook can ask for the gradient of a view.

    def training_in_torch(
        self, node: Node, weights: Mapping[str, Tensor], training: Training, *inputs: Tensor
    ) -> Tensor:
        import torch

        kept = training.masks.get(node.mask_tensor)
        return inputs[0] * (torch.rand_like(inputs[0]) >= self.p if kept is None else kept) / (1 - self.p)

    def forward_kernels(self, build: Builder, inputs: Stream) -> Stream:
        numbers = self._numbers
        bits = signed_bits(largest(build.bits) * max(numbers.gain, 1 << numbers.bits))
        sums, replicas = build.sums(inputs, bits), build.pace.request.replicas
        build.add(Drop(inputs, sums, None, build.backward, build.node.input, numbers, replicas))
        return build.round(sums, bits)

    def backward_kernels(self, build: Builder, errors: Stream, saved: Stream | None) -> Stream:
        return self.forward_kernels(build, errors)

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        return cls("", 0.25)
