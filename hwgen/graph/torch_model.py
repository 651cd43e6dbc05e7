"""Runs a network in floating-point PyTorch, which is what the integer arithmetic approximates.

Every tensor is samples x channels x height x width, flat ones too, as in `Network.shapes`.
"""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from gradchain.hwgen.graph import SAMPLE, Network, Node

# Takes a node, its inputs and its output. A tensor that it returns takes the output's place.
Hook = Callable[[Node, Sequence[Tensor], Tensor], Tensor | None]


class Training(NamedTuple):
    """Holds what layers need in training beside their weights. `run` describes the fields."""

    masks: Mapping[str, Tensor]
    drifts: MutableMapping[str, Tensor]
    batch_norm: bool = False
    seen: int = 0


def tensors(
    network: Network, weights: Mapping[str, ArrayLike], dtype: torch.dtype = torch.float64
) -> dict[str, Tensor]:
    """Copies the weights. Those that train ask for gradients."""
    return {
        name: torch.tensor(np.asarray(values), dtype=dtype, requires_grad=name in network.trained)
        for name, values in weights.items()
    }


def run(
    network: Network,
    weights: Mapping[str, Tensor],
    images: Tensor,
    *,
    training: bool = False,
    masks: Mapping[str, Tensor] | None = None,
    drifts: MutableMapping[str, Tensor] | None = None,
    hook: Hook | None = None,
    batch_norm: bool = False,
    seen: int = 0,
) -> Tensor:
    """Returns the logits, from `network.parameters` and `network.buffers`.

    In training, dropout keeps what `masks[node.mask_tensor]` says, or draws a mask, and each normalisation
    moves its buffers in place. Its backward pass moves its entry in `drifts`, whose rows u and v start
    at 0. They have the errors' scale, so sum the loss over batches of different sizes. With `batch_norm`,
    training uses PyTorch's BatchNorm in the place of Online Normalization, and moves nothing.
    `seen` counts the run's samples before these.
    """
    outputs = {SAMPLE: images}
    state = Training(masks or {}, {} if drifts is None else drifts, batch_norm, seen)
    for node in network.nodes:
        # They are views, so that a hook can ask for the errors that this one reader sends back.
        inputs = [outputs[source.name][:] for source in node.sources]
        if training:
            output = node.layer.training_in_torch(node, weights, state, *inputs)
        else:
            output = node.layer.in_torch(node, weights, *inputs)
        replaced = hook(node, inputs, output) if hook else None
        outputs[node.name] = output if replaced is None else replaced
    return outputs[network.nodes[-1].name].flatten(1)


def summed_loss(network: Network, outputs: Tensor, labels: ArrayLike) -> Tensor:
    return network.criterion.in_torch(outputs, torch.tensor(np.asarray(labels)))


def padded(node: Node, x: Tensor, fill: float = 0.0) -> Tensor:
    rows, columns = node.window
    return functional.pad(x, (columns.before, columns.after, rows.before, rows.after), value=fill)
