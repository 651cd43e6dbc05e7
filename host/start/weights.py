"""Makes the weights that a run starts from."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradchain.hwgen.graph import Network, Parametric
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.support.errors import InputError


def he_normal(network: Network, seed: int) -> dict[str, Reals]:
    """RandomState's stream is frozen, which that of NumPy's newer generators is not."""
    random = np.random.RandomState(seed)
    weights: dict[str, Reals] = {}
    for node in network.nodes:
        if isinstance(node.layer, Parametric):
            weights |= node.layer.fresh_weights(node, random)
    return {name: weights[name] for name in network.parameters | network.buffers}


def equalised(network: Network, weights: Mapping[str, Reals]) -> dict[str, Reals]:
    """Evens out the channels of frozen layers, which one exponent for each tensor would serve badly."""
    result = dict(weights)
    for node in network.nodes:
        source = network.by_name.get(node.sources[0].name)
        if isinstance(node.layer, Parametric) and source and source.weighted and not source.trained:
            result |= node.layer.equalised(node, source, weights)
    return result


def starting_weights(network: Network, given: Mapping[str, ArrayLike] | None, seed: int) -> dict[str, Reals]:
    return he_normal(network, seed) if given is None else checked_weights(network, given)


def frozen_weights(network: Network, weights: Mapping[str, Reals]) -> dict[str, NDArray[np.float32]]:
    """Returns the parameters and statistics that training leaves alone. A device holds them only rounded."""
    moving = {*network.trained} | {name for node in network.nodes if node.tracks for name in node.buffers}
    return {name: np.array(weights[name], np.float32, order="C") for name in weights if name not in moving}


def checked_weights(network: Network, given: Mapping[str, ArrayLike]) -> dict[str, Reals]:
    shapes = network.parameters | network.buffers
    if odd := sorted(given.keys() ^ shapes.keys()):
        raise InputError(
            f"The weights and {network.name} differ in {', '.join(odd)}. "
            f"Give exactly these: {', '.join(shapes)}."
        )
    weights: dict[str, Reals] = {}
    for name, shape in shapes.items():
        weights[name] = values = np.asarray(given[name], np.float64)
        if values.shape != shape:
            raise InputError(f"{name} has shape {values.shape}. Give it shape {shape}.")
        if not np.isfinite(values).all():
            raise InputError(f"{name} holds NaN or infinity. Start from finite weights.")
        if name in network.variances and values.min() < 0:
            raise InputError(f"{name} holds a negative variance. Start from statistics that BatchNorm made.")
    return weights
