"""A network's evaluation in NumPy's floats, for a host that has no PyTorch."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import assert_never

import numpy as np

from gradchain.host.data.samples import Reals
from gradchain.hwgen import graph
from gradchain.hwgen.graph import Axis, Network, Node
from gradchain.hwgen.reference.windows import pad, taps

_VALUES_AT_ONCE = 2**21


def outputs(network: Network, weights: Mapping[str, Reals], images: Reals) -> Reals:
    """A row for each image. The images have their channels last, and the type of the weights."""
    widest = max(max(node.input.size, node.output.size) for node in network.nodes)
    step = max(_VALUES_AT_ONCE // widest, 1)
    return np.concatenate(
        [_propagated(network, weights, images[at : at + step]) for at in range(0, len(images), step)]
    )


def _propagated(network: Network, weights: Mapping[str, Reals], images: Reals) -> Reals:
    maps = {graph.SAMPLE: images}
    last_readers = {source.name: node.name for node in network.nodes for source in node.sources}
    for node in network.nodes:
        output = _layer(node, [maps[source.name] for source in node.sources], weights)
        maps = {name: each for name, each in maps.items() if last_readers[name] != node.name}
        maps[node.name] = output + weights[node.bias] if node.bias else output
    return maps[network.nodes[-1].name].reshape(len(images), -1)


def _layer(node: Node, inputs: Sequence[Reals], weights: Mapping[str, Reals]) -> Reals:
    """Without its bias."""
    x, layer = inputs[0], node.layer
    match layer:
        case graph.Conv():
            return _convolved(node, x, weights[node.weight])
        case graph.Dense():
            return (np.moveaxis(x, -1, 1).reshape(len(x), -1) @ weights[node.weight].T)[:, None, None]
        case graph.Norm():
            mean, variance = (weights[name] for name in node.buffers)
            return np.asarray((x - mean) * (weights.get(node.weight, 1) / np.sqrt(variance + layer.eps)))
        case graph.LocalResponseNorm():
            squares = np.pad(x * x, [(0, 0)] * 3 + [(layer.size // 2, (layer.size - 1) // 2)])
            energy = np.lib.stride_tricks.sliding_window_view(squares, layer.size, axis=-1).mean(axis=-1)
            return np.asarray(x / (layer.k + layer.alpha * energy) ** layer.beta)
        case graph.MaxPool():
            return np.asarray(reduce(np.maximum, taps(node.window, pad(node.window, x, -np.inf))))
        case graph.AvgPool() | graph.AdaptiveAvgPool():
            rows, columns = (_shares(axis, layer.count_include_pad).astype(x.dtype) for axis in node.window)
            return np.asarray(np.einsum("yi,nijc,xj->nyxc", rows, x, columns, optimize=True))
        case graph.ReLU():
            return x.clip(0, layer.cap)
        case graph.LeakyReLU():
            return np.where(x > 0, x, x * layer.slope)
        case graph.Add():
            return sum(inputs[1:], x)
        case graph.Concat():
            return np.concatenate(inputs, axis=-1)
        case graph.Dropout() | graph.Flatten() | graph.Fork():
            return x
        case _:
            assert_never(layer)


def _convolved(node: Node, x: Reals, weight: Reals) -> Reals:
    # By tap and group, a matrix from input channels to output channels.
    matrices = weight.reshape(node.groups, node.group_outputs, node.group_inputs, -1).transpose(3, 0, 2, 1)
    views = taps(node.window, pad(node.window, x))
    if node.depthwise:
        return np.asarray(sum(view * gains.ravel() for view, gains in zip(views, matrices, strict=True)))
    sums = sum(
        view.reshape(-1, node.groups, node.group_inputs).swapaxes(0, 1) @ np.ascontiguousarray(matrix)
        for view, matrix in zip(views, matrices, strict=True)
    )
    return np.swapaxes(sums, 0, 1).reshape(len(x), node.output.height, node.output.width, -1)


def _shares(axis: Axis, with_padding: bool) -> Reals:
    """Of each cell in each output's average."""
    shares = np.zeros((axis.outputs, axis.size))
    for output, row in enumerate(shares):
        row[max(axis.start(output), 0) : axis.end(output)] = 1 / axis.covered(
            output, with_padding=with_padding
        )
    return shares
