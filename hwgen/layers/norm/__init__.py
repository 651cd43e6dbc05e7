"""Trains BatchNorm's parameters and statistics by Online Normalization (Chiley et al., 2019)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from gradchain.hwgen.graph import LAYERS, Node, Parametric, Shape
from gradchain.hwgen.graph.checks import check_ranges
from gradchain.hwgen.graph.layer import Built, Exponents, Notes, Rounding, Saved
from gradchain.hwgen.kernels.normalisation import norm_notes, norm_pause
from gradchain.hwgen.layers.norm.kernels import NormSlice
from gradchain.hwgen.layers.norm.reference import Normalisation
from gradchain.hwgen.numbers import BIAS_BITS, SCALE_GRADIENT_FRACTION, Precision, affine_bits
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.reference import Array, Context, Passed

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.graph.torch_model import Training
    from gradchain.hwgen.plan.builders.builder import Builder

# Its sums follow any exponent, but its gains saturate: one that starts at zero needs a floor.
_BELOW_GAMMA = 4
_DEVIATIONS = 6  # A channel's outputs are taken to reach this far from their mean.
_FULL = 0.99  # Eight bits hold this much of a power of two.


@LAYERS.register
@dataclass(frozen=True)
class Norm(Parametric):
    """A `fixed` one keeps its parameters and statistics, and so is an affine map.

    With `fixed="statistics"` its weight and bias still train, as those of a BatchNorm in eval mode do.
    """

    eps: float = 1e-5
    affine: bool = True
    fixed: bool | Literal["statistics"] = False
    kind: Literal["norm"] = "norm"

    normalises = sliced = True

    @property
    def tracks(self) -> bool:
        return not self.fixed

    def check(self) -> None:
        if not isinstance(self.fixed, bool) and self.fixed != "statistics":
            raise self.refusal(f'fixed is {self.fixed!r}. Give True, False or "statistics".')
        check_ranges(self, eps=(1e-12, 1000))

    def parameters(self, node: Node) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("weight", "bias") if self.affine else (), (node.output.channels,))

    def statistics(self, node: Node) -> dict[str, tuple[str, ...]]:
        """The drift is two running terms that correct its errors."""
        moments = {f"{node.name}.moments": (f"{node.name}.running_mean", f"{node.name}.running_var")}
        return {**moments, **({f"{node.name}.drift": ()} if self.tracks and node.learns else {})}

    def trains(self, part: str) -> bool:
        return self.fixed is not True

    def as_frozen(self) -> Self:
        return replace(self, fixed=True)

    def fresh_weights(self, node: Node, random: np.random.RandomState) -> dict[str, Reals]:
        """It starts by changing nothing."""
        names, ones = (*node.parameters, *node.buffers), (node.weight, node.buffers[1])
        return {name: np.full(node.output.channels, float(name in ones)) for name in names}

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=True, error=True)

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        gamma = 2 - BIAS_BITS if given.weight is None else given.weight  # A bank of ones would have that.
        return gamma - _BELOW_GAMMA + (given.operands[0] if given.backward else 0)

    def fixed_shift(self, precision: Precision) -> int:
        return affine_bits(precision).fraction

    def gradient_exponent(self, part: str, inputs: int, errors: int) -> int:
        return errors if part == "bias" else errors - SCALE_GRADIENT_FRACTION

    def saved(self, node: Node) -> Saved:
        notes = Notes(f"{node.name}.notes", "uint32_t", norm_notes(node) * node.output.channels)
        return Saved(node.totals_errors, notes)

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        norm = Normalisation(node, batch, inputs[0], self.eps)
        return norm.forward(), norm.backward

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        mean, variance = (weights[name] for name in node.buffers)
        scaled = np.asarray((inputs[0] - mean) * (weights.get(node.weight, 1) / np.sqrt(variance + self.eps)))
        return scaled + weights[node.bias] if node.bias else scaled

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        mean, variance = (weights[name][:, None, None] for name in node.buffers)
        return _scaled(node, weights, (inputs[0] - mean) / (variance + self.eps).sqrt())

    def training_in_torch(
        self, node: Node, weights: Mapping[str, Tensor], training: Training, *inputs: Tensor
    ) -> Tensor:
        import torch

        from gradchain.hwgen.layers.norm.in_torch import online_normalization

        if not self.tracks:
            return self.in_torch(node, weights, *inputs)
        if not training.batch_norm:
            return _scaled(node, weights, online_normalization(node, weights, training, inputs[0], self.eps))
        # PyTorch's own function would refuse a batch with one value for each channel.
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        return self.in_torch(
            node, {**weights, **dict(zip(node.buffers, (mean, variance), strict=True))}, *inputs
        )

    def folds(self, node: Node) -> tuple[bool, bool]:
        return self.affine, self.affine

    def folded(
        self, node: Node, weights: Mapping[str, Reals], mean: Reals, deviation: Reals
    ) -> dict[str, Reals]:
        running_mean, running_variance = node.buffers
        variance = weights[running_variance].astype(np.float64)
        scaled = variance * deviation * deviation
        return {
            running_mean: mean + deviation * weights[running_mean],
            running_variance: scaled,
            # eps does not scale with the variance, so gamma makes up for it.
            node.weight: weights[node.weight]
            * np.sqrt((scaled + self.eps) / (variance + self.eps))
            / deviation,
        }

    def equalised(self, node: Node, source: Node, weights: Mapping[str, Reals]) -> dict[str, Reals]:
        """Each of the source's channels grows until its weights or its outputs are as large as any other's.

        Fixed statistics take the factor out again.
        """
        peaks = np.abs(weights[source.weight]).reshape(node.output.channels, -1).max(axis=1)
        if self.tracks or not peaks.any():
            return {}
        mean, variance = node.buffers
        reaches = np.abs(weights[mean]) + _DEVIATIONS * np.sqrt(weights[variance] + self.eps)
        gains = 1 / np.maximum(peaks / peaks.max(), reaches / reaches.max())
        gains /= math.frexp(peaks.max() / _FULL)[0]  # All grow together, until they fill their bits.
        grown = {name: (weights[name].T * gains).T for name in (*source.parameters, mean)}
        return grown | {variance: (weights[variance] + self.eps) * gains * gains - self.eps}

    def kernels(self, build: Builder) -> Built:
        norm = NormSlice(build)
        output = norm.forward(self.eps)
        errors = norm.backward() if build.node.learns else None
        return Built(output, {0: errors} if errors else {})

    def pause(self, node: Node, *, backward: bool) -> int:
        return norm_pause(node, node.output.channels, backward=backward)

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        modes: list[bool | Literal["statistics"]] = [True, "statistics", False, False, False]
        return cls("", affine=rng.random() < 0.8, fixed=rng.choice(modes))


def _scaled(node: Node, weights: Mapping[str, Tensor], y: Tensor) -> Tensor:
    return y * weights[node.weight][:, None, None] + weights[node.bias][:, None, None] if node.bias else y
