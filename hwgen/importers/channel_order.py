"""Tells images with channels last, as Keras lays them out, from those with channels first.

A convolution, pool or normalisation settles it. A network that only flattens its image computes the same
either way, but crops, flips and image files still need to know which axis is which.
"""

from dataclasses import replace

from gradchain.hwgen.graph import Network
from gradchain.hwgen.importers.model import Imported

_MOST_CHANNELS = 4  # of a picture


def is_open(network: Network) -> bool:
    """Says whether it takes an image, and no layer says which axis holds the channels."""
    on_images = [node.layer for node in network.nodes if node.input.pixels > 1]
    return bool(on_images) and not any(layer.slides or layer.normalises for layer in on_images)


def looks_last(shape: tuple[int, int, int]) -> bool | None:
    """Says whether the channels come last, if only one end of the shape can be a picture's channels."""
    first, last = shape[0] <= _MOST_CHANNELS, shape[-1] <= _MOST_CHANNELS
    return None if first == last else last


def with_channels_first(imported: Imported) -> Imported:
    """Makes the same function of the same pictures, from an open network whose input is H, W, C."""
    height, width, channels = imported.network.input_shape
    weights = dict(imported.weights or {})
    for node in imported.network.nodes:
        if node.dense and node.input.pixels > 1:
            matrix = weights[node.weight]
            by_image = matrix.reshape(
                len(matrix), -1, height * width, channels
            )  # it may read several, joined
            weights[node.weight] = by_image.swapaxes(2, 3).reshape(matrix.shape)
    network = replace(imported.network, input_shape=(channels, height, width))
    return replace(imported, network=network, weights=weights)
