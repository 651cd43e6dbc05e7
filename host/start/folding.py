"""Moves a normalisation of a flat input, or of the targets, into the layers that meet it, and out again."""

from collections.abc import Iterator, Mapping

import numpy as np

from gradchain.host.data.samples import Normalisation
from gradchain.hwgen.graph import SAMPLE, Network, Node, Parametric
from gradchain.hwgen.protocol.batch import Reals


def first_layers(network: Network, source: str = SAMPLE) -> Iterator[Node]:
    """Yields those that get the input as it is, outside training."""
    for node in network.nodes:
        if any(each.name == source for each in node.sources):
            passes_on = node.forks or (node.layer.drops and node.readers)
            yield from first_layers(network, node.name) if passes_on else [node]


def takes_deviation(node: Node) -> bool:
    return isinstance(node.layer, Parametric) and node.layer.folds(node)[0]


def takes_mean(node: Node) -> bool:
    return isinstance(node.layer, Parametric) and node.layer.folds(node)[1]


def composed(first: Normalisation | None, second: Normalisation | None) -> Normalisation | None:
    """Returns the one that does both."""
    if not (first and second):
        return first or second
    deviation = np.array(first.deviation)
    return by_column(first.mean + deviation * second.mean, deviation * second.deviation)


def by_column(mean: Reals, deviation: Reals) -> Normalisation:
    return Normalisation(tuple(mean.tolist()), tuple(deviation.tolist()))


def folded(network: Network, weights: Mapping[str, Reals], scale: Normalisation | None) -> dict[str, Reals]:
    """Returns weights that give for an input what `weights` give for that input normalised by `scale`."""
    result = dict(weights)
    if not scale:
        return result
    mean, deviation = np.array(scale.mean), np.array(scale.deviation)
    for node in first_layers(network):
        assert isinstance(node.layer, Parametric)
        result |= node.layer.folded(node, weights, mean, deviation)
    return result


def unfolded(network: Network, weights: Mapping[str, Reals], scale: Normalisation | None) -> dict[str, Reals]:
    """Undoes `folded`."""
    return folded(network, weights, inverse(scale))


def inverse(scale: Normalisation | None) -> Normalisation | None:
    if not scale:
        return None
    deviation = np.array(scale.deviation)
    return by_column(-np.array(scale.mean) / deviation, 1 / deviation)


def in_target_units(
    network: Network, weights: Mapping[str, Reals], scale: Normalisation | None
) -> dict[str, Reals]:
    """Returns weights that give the targets, where `weights` give them normalised by `scale`."""
    result, last = dict(weights), network.nodes[-1]
    if scale:
        deviation = np.array(scale.deviation)
        result[last.weight] = weights[last.weight] * deviation[:, None]
        if last.bias:
            result[last.bias] = weights[last.bias] * deviation + scale.mean
    return result
