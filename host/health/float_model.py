"""Evaluates a network in NumPy's floats, for a host that has no PyTorch."""

from collections.abc import Mapping

import numpy as np

from gradchain.hwgen.graph import SAMPLE, Network
from gradchain.hwgen.protocol.batch import Reals

_VALUES_AT_ONCE = 2**21


def outputs(network: Network, weights: Mapping[str, Reals], images: Reals) -> Reals:
    """Returns a row for each image. The images have their channels last, and the type of the weights."""
    step = max(_VALUES_AT_ONCE // network.largest_tensor, 1)
    return np.concatenate(
        [_propagated(network, weights, images[at : at + step]) for at in range(0, len(images), step)]
    )


def _propagated(network: Network, weights: Mapping[str, Reals], images: Reals) -> Reals:
    maps = {SAMPLE: images}
    last_readers = {source.name: node.name for node in network.nodes for source in node.sources}
    for node in network.nodes:
        output = node.layer.in_numpy(node, weights, *(maps[source.name] for source in node.sources))
        maps = {name: each for name, each in maps.items() if last_readers[name] != node.name}
        maps[node.name] = output
    return maps[network.nodes[-1].name].reshape(len(images), -1)
