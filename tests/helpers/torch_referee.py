"""Makes the PyTorch model the referee of the integer reference."""

import torch

from gradchain.hwgen.graph import Dropout, LeakyReLU, Network, Node, ReLU, torch_model

torch.set_num_threads(1)


def channels_first(maps) -> torch.Tensor:
    return torch.tensor(maps, dtype=torch.float64).permute(0, 3, 1, 2).contiguous()


def logits(network: Network, weights, x: torch.Tensor, choices=(), **options) -> torch.Tensor:
    """Takes masks and winners from the trace `choices`, if given. Options are `torch_model.run`'s.

    Rounding may decide a near tie either way, and in a small network that alone can move a gradient by 20%.
    """

    def choose(node, inputs, output):
        x = inputs[0]
        if f"{node.name}.winners" in choices:
            return pick(node, x, channels_first(choices[f"{node.name}.winners"]).long())
        if node.mask_tensor not in choices:
            return None
        mask = channels_first(choices[node.mask_tensor]).bool()
        match node.layer:
            case Dropout(p=p):
                return x * mask / (1 - p)
            case LeakyReLU(slope=slope):
                return torch.where(mask, x, x * slope)
            case ReLU():
                return torch.where(mask, x, output.detach())

    return torch_model.run(network, weights, x, hook=choose, **options)


def pick(node: Node, x: torch.Tensor, taps: torch.Tensor) -> torch.Tensor:
    rows, columns = node.window
    row = rows.start(torch.arange(rows.outputs))[:, None] + taps // columns.kernel
    column = columns.start(torch.arange(columns.outputs)) + taps % columns.kernel
    return x.flatten(2).gather(2, (row * columns.size + column).flatten(2)).view_as(taps)


def layer(node: Node, x: torch.Tensor, weight=None, bias=None) -> torch.Tensor:
    return node.layer.in_torch(
        node, {node.weight: weight, node.bias: bias}, x.relu() if node.absorbs_relu else x
    )
