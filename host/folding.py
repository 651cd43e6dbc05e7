"""Moves a normalisation of a flat input, or of the targets, into the layers that meet it, and out again."""

from collections.abc import Iterator, Mapping

import numpy as np

from gradchain.host.data.samples import Normalisation, Reals
from gradchain.hwgen.graph import SAMPLE, Dense, Dropout, Fork, Network, Node, Norm


def first_layers(network: Network, source: str = SAMPLE) -> Iterator[Node]:
    """Those that get the input as it is, outside training."""
    for node in network.nodes:
        if any(each.name == source for each in node.sources):
            passes_on = isinstance(node.layer, Fork | Dropout) and node.readers
            yield from first_layers(network, node.name) if passes_on else [node]


def takes_deviation(node: Node) -> bool:
    return isinstance(node.layer, Dense) or (isinstance(node.layer, Norm) and node.layer.affine)


def takes_mean(node: Node) -> bool:
    """A frozen bias is saved as it came in, so it cannot follow a weight that trains."""
    if isinstance(node.layer, Dense):
        return node.bias is not None and (node.bias in node.trained or not node.trains_weight)
    return takes_deviation(node)


def composed(first: Normalisation | None, second: Normalisation | None) -> Normalisation | None:
    """The one that does both."""
    if not (first and second):
        return first or second
    deviation = np.array(first.deviation)
    return by_column(first.mean + deviation * second.mean, deviation * second.deviation)


def by_column(mean: Reals, deviation: Reals) -> Normalisation:
    return Normalisation(tuple(mean.tolist()), tuple(deviation.tolist()))


def folded(network: Network, weights: Mapping[str, Reals], scale: Normalisation | None) -> dict[str, Reals]:
    """Weights that give for an input what `weights` give for that input normalised by `scale`."""
    result = dict(weights)
    if not scale:
        return result
    mean, deviation = np.array(scale.mean), np.array(scale.deviation)
    for node in first_layers(network):
        if isinstance(node.layer, Norm):
            running_mean, running_variance = node.buffers
            variance, eps = weights[running_variance].astype(np.float64), node.layer.eps
            result[running_mean] = mean + deviation * weights[running_mean]
            result[running_variance] = scaled = variance * deviation * deviation
            # eps does not scale with the variance, so gamma makes up for it.
            result[node.weight] = (
                weights[node.weight] * np.sqrt((scaled + eps) / (variance + eps)) / deviation
            )
        else:
            result[node.weight] = weights[node.weight] / deviation
            if node.bias:
                # Not a matrix product, whose last bits vary from machine to machine.
                result[node.bias] = weights[node.bias] - (result[node.weight] * mean).sum(axis=1)
    return result


def unfolded(network: Network, weights: Mapping[str, Reals], scale: Normalisation | None) -> dict[str, Reals]:
    """The reverse of `folded`."""
    return folded(network, weights, inverse(scale))


def inverse(scale: Normalisation | None) -> Normalisation | None:
    if not scale:
        return None
    deviation = np.array(scale.deviation)
    return by_column(-np.array(scale.mean) / deviation, 1 / deviation)


def in_target_units(
    network: Network, weights: Mapping[str, Reals], scale: Normalisation | None
) -> dict[str, Reals]:
    """Weights that give the targets, where `weights` give them normalised by `scale`."""
    result, last = dict(weights), network.nodes[-1]
    if scale:
        deviation = np.array(scale.deviation)
        result[last.weight] = weights[last.weight] * deviation[:, None]
        if last.bias:
            result[last.bias] = weights[last.bias] * deviation + scale.mean
    return result
