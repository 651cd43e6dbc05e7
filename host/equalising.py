"""Evens out the channels of frozen layers, which one exponent for each tensor would serve badly."""

import math
from collections.abc import Mapping

import numpy as np

from gradchain.host.data.samples import Reals
from gradchain.hwgen.graph import Network, Norm

_DEVIATIONS = 6  # from its mean, that a channel's outputs are taken to reach
_FULL = 0.99  # of a power of two: the most that eight bits hold


def equalised(network: Network, weights: Mapping[str, Reals]) -> dict[str, Reals]:
    """The same function, for the device to hold.

    Each channel of a frozen layer grows until its weights or its outputs are as large as any other channel's,
    and the fixed normalisation that follows takes the factor out again.
    """
    result = dict(weights)
    for node in network.nodes:
        source = network.by_name.get(node.sources[0].name)
        if not (isinstance(node.layer, Norm) and node.layer.fixed and source and source.weighted):
            continue
        peaks = np.abs(weights[source.weight]).reshape(node.output.channels, -1).max(axis=1)
        if source.trained or not peaks.any():
            continue
        (mean, variance), eps = node.buffers, node.layer.eps
        reaches = np.abs(weights[mean]) + _DEVIATIONS * np.sqrt(weights[variance] + eps)
        gains = 1 / np.maximum(peaks / peaks.max(), reaches / reaches.max())
        gains /= math.frexp(peaks.max() / _FULL)[0]  # and all together, until they fill their bits
        for name in (*source.parameters, mean):
            result[name] = (weights[name].T * gains).T
        result[variance] = (weights[variance] + eps) * gains * gains - eps
    return result
