"""Scales a regression's targets. A usual learning rate suits only those of about unit size."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from gradchain.host.data import Dataset
from gradchain.host.data.samples import Normalisation
from gradchain.host.start.folding import by_column
from gradchain.hwgen.graph import Network
from gradchain.hwgen.precision.pretrained import looks_trained

# A lower rate was chosen for the targets as they are.
_LOWEST_USUAL_RATE = 1e-3
_LARGEST_SIZE, _SMALLEST_DEVIATION = 8, 1 / 32


def is_fresh(network: Network, given: Mapping[str, ArrayLike] | None) -> bool:
    """Says whether the weights know nothing of the targets. A last bias is often set to their mean."""
    large = given and any(np.abs(given[name]).max() > _LARGEST_SIZE for name in network.nodes[-1].parameters)
    return not (large or len(network.trained) < len(network.parameters) or looks_trained(network, given))


def target_scale(network: Network, data: Dataset, rate: float, *, fresh: bool) -> Normalisation | None:
    """One deviation serves all the outputs, so the loss weighs them as before.

    Weights that are not `fresh` keep their function, which may be far from the targets. Their targets are
    only ever shrunk, since that cannot make the first errors larger.
    """
    last = network.nodes[-1]
    foldable = last.dense and len(last.trained) == len(last.parameters)
    if not foldable or data.target_normalisation or rate < _LOWEST_USUAL_RATE:
        return None
    targets = data.survey.labels.astype(np.float64)
    mean, deviation = targets.mean(axis=0), math.sqrt(targets.var(axis=0).mean())
    size = math.sqrt(np.square(targets).mean())
    if not (fresh and last.bias and deviation > size * np.finfo(np.float32).eps):
        mean, deviation = np.zeros_like(mean), size
    if size > _LARGEST_SIZE or (fresh and 0 < deviation < _SMALLEST_DEVIATION):
        return by_column(mean, np.full_like(mean, deviation))
    return None


def loss_unit(scale: Normalisation | None) -> float:
    """Returns what a squared error of 1 on the device is in the targets' own units."""
    deviation = float(np.max(scale.deviation)) if scale else 1
    return deviation * deviation
