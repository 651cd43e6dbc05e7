"""Checks an imported network against its source, so that a mistake here cannot go unnoticed.

A model's own weights may hide one, as a last layer of zeros does. So both sides run with made-up weights.
Each layer also reads made-up inputs, so that none depends on what the layers before it let through.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradchain.hwgen.graph import Network, Node, torch_model
from gradchain.hwgen.importers.values import Step

Singles = NDArray[np.float32]

_PEAK = 16  # of a made-up input, so that a ReLU6 has some to cap
_TOLERANCE = 1e-4  # of a layer's largest output. Both sides are float32.
_LEAST_PEAK = 4  # a layer's only output may cancel to less than its rounding errors
# Repeating these is much quicker than drawing millions. Their number is a prime, so it divides no axis.
_DRAWN = np.random.default_rng(0).random(65_537, np.float32)
_DRAWN[1::2] = (_DRAWN[:-1:2] + 0.5) % 1  # so that even three values hold both signs


class Mismatch(Exception):
    """Holds the title of the first layer that differs from its source."""


class Result(NamedTuple):
    """Holds what the source computed for one layer."""

    step: Step
    values: NDArray[Any]
    seed: int

    def stand_in(self) -> Singles:
        """Later layers read this instead. A rectifier's keeps its sign, which a pool's padding may need."""
        if self.step.curves:  # A formula may go on from it, and then needs its true values.
            return self.values
        rectified = self.step.layer and self.step.layer.ceiling
        return made_up_inputs(self.values.shape, self.seed, signed=not rectified)


def made_up_inputs(shape: Sequence[int], seed: int = 0, *, signed: bool = True) -> Singles:
    """The samples lie evenly over the range at every place, so no batch's variance is near 0."""
    shares = (_DRAWN + np.arange(shape[0], dtype=np.float32)[:, None] / shape[0]) % 1
    rows = (shares * 2 - 1 if signed else shares) * _PEAK
    return np.stack([_repeated(row, shape[1:], seed) for row in rows])


def made_up_weights(shape: Sequence[int], seed: int, *, variance: bool = False) -> Singles:
    """Variances are small enough for a wrong `eps` to show, and biases large enough to show beside sums."""
    if variance:
        return _repeated((_DRAWN + 0.5) / 100, shape, -seed)
    peak = _PEAK if len(shape) < 2 else math.prod(shape[1:]) ** -0.5
    return _repeated((_DRAWN * 2 - 1) * peak, shape, -seed)


def _repeated(values: NDArray[Any], shape: Sequence[int], seed: int) -> Singles:
    return np.resize(np.roll(values, seed * 7919), shape).astype(np.float32, copy=False)


def check_layers(
    network: Network,
    steps: Mapping[Step, str],
    samples: Singles,
    results: Mapping[str, Result],
    *,
    training: bool,
) -> Tensor:
    """`steps` hold the made-up weights, as the importer read them. Returns the last layer's stand-in."""
    weights = {
        f"{name}.{part}": torch.from_numpy(weight.values)
        for step, name in steps.items()
        for part, weight in step.weights.items()
    }

    def check(node: Node, inputs: Sequence[Tensor], actual: Tensor) -> Tensor | None:
        if (result := results.get(node.name)) is None:  # a fork, or a dropout outside training
            return None
        if result.values.size != actual.numel():
            raise Mismatch(node.layer.title)
        expected = torch.from_numpy(result.values).reshape(actual.shape)
        if training and (node.layer.drops or node.tracks):
            as_source = torch_model.Training({node.mask_tensor: expected != 0}, {}, batch_norm=True)
            actual = node.layer.training_in_torch(node, weights, as_source, *inputs)
        if not _is_close(actual, expected):
            raise Mismatch(node.layer.title)
        return torch.from_numpy(result.stand_in()).view(actual.shape)

    images = torch.from_numpy(samples).view(len(samples), *network.input_shape)
    return torch_model.run(network, weights, images, hook=check)


def agrees(network: Network, logits: Tensor, outputs: Tensor) -> bool:
    """A classifier may end in a softmax or its logarithm, in one of its modes or in both."""
    forms = [logits]
    if network.criterion.traits.takes_softmax:
        forms += [logits.softmax(1), logits.log_softmax(1)]
    same_size = outputs.numel() == logits.numel()
    return same_size and any(_is_close(form, outputs.reshape(form.shape)) for form in forms)


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    least, most = expected.aminmax()
    margin = _TOLERANCE * max(-float(least), float(most), _LEAST_PEAK)
    return float((actual - expected).abs_().max()) <= margin
