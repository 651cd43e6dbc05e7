"""A network in floating-point PyTorch, the referee of the integer reference."""

import torch
from torch.nn import functional

from gradchain.hwgen.graph import AvgPool, Conv, Dense, MaxPool, Network, Node

torch.set_num_threads(1)


def channels_first(maps) -> torch.Tensor:
    return torch.tensor(maps, dtype=torch.float64).permute(0, 3, 1, 2).contiguous()


def logits(network: Network, parameters, x: torch.Tensor, choices=()) -> torch.Tensor:
    """Takes ReLU masks and max-pool winners from `choices`, a trace, if there is one.

    Rounding may decide a near tie either way, and in a small network that alone can move a gradient by 20%.
    """
    for node in network.nodes:
        if f"{node.name}.mask" in choices:
            x = x * channels_first(choices[f"{node.name}.mask"])
        elif f"{node.name}.winners" in choices:
            x = pick(node, x, channels_first(choices[f"{node.name}.winners"]).long())
        else:
            x = layer(node, x, parameters.get(node.weight), parameters.get(node.bias))
    return x.flatten(1)


def pick(node: Node, x: torch.Tensor, taps: torch.Tensor) -> torch.Tensor:
    rows, columns = node.window
    row = rows.start(torch.arange(rows.outputs))[:, None] + taps // columns.kernel
    column = columns.start(torch.arange(columns.outputs)) + taps % columns.kernel
    return x.flatten(2).gather(2, (row * columns.size + column).flatten(2)).view_as(taps)


def layer(node: Node, x: torch.Tensor, weight=None, bias=None) -> torch.Tensor:
    rows, columns = node.window
    padding = (columns.before, columns.after, rows.before, rows.after)
    geometry = {"kernel_size": (rows.kernel, columns.kernel), "stride": (rows.stride, columns.stride)}

    # PyTorch's pools pad both sides alike, so pad first, then drop any window that starts in the padding.
    def pool(function, maps, fill=0.0):
        pooled = function(functional.pad(maps, padding, value=fill), **geometry, ceil_mode=rows.ceil_mode)
        return pooled[:, :, : node.output.height, : node.output.width]

    match node.layer:
        case Conv():
            return functional.conv2d(functional.pad(x, padding), weight, bias, geometry["stride"])
        case Dense():
            return functional.linear(x.flatten(1), weight, bias)[:, :, None, None]
        case MaxPool():
            return pool(functional.max_pool2d, x.relu() if node.absorbs_relu else x, -torch.inf)
        case AvgPool(count_include_pad=True):
            return pool(functional.avg_pool2d, x)
        case AvgPool():
            return pool(functional.avg_pool2d, x) / pool(functional.avg_pool2d, torch.ones_like(x))
        case _:
            return x.relu()
