"""A network in floating-point PyTorch: what the integer arithmetic approximates.

Every tensor is samples x channels x height x width, flat ones too, as in `Network.shapes`.
"""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, assert_never

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from gradchain.hwgen import graph
from gradchain.hwgen.graph import Network, Node

# Takes a node, its inputs and its output. A tensor that it returns takes the output's place.
Hook = Callable[[Node, Sequence[Tensor], Tensor], Tensor | None]

# Written out, so that the twin checks the reference's windows too. Each holds from so many samples on.
_MOMENT_SAMPLES = {0: 128, 4096: 256, 8192: 512, 16384: 1024}
_DRIFT_SAMPLES = 128


def tensors(
    network: Network, weights: Mapping[str, ArrayLike], dtype: torch.dtype = torch.float64
) -> dict[str, Tensor]:
    """Copies of the weights. Those that train ask for gradients."""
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
    """The logits, from `network.parameters` and `network.buffers`.

    In training, dropout keeps what `masks[node.mask_tensor]` says, or draws a mask, and each normalisation
    moves its buffers in place. Its backward pass moves `drifts[node.drift]`, the rows u and v, which start
    at 0. They have the errors' scale, so sum the loss over batches of different sizes. With `batch_norm`,
    training uses PyTorch's BatchNorm in the place of Online Normalization, and moves nothing.
    `seen` counts the run's samples before these.
    """
    outputs = {graph.SAMPLE: images}
    drifts = {} if drifts is None else drifts
    window = max(samples for first, samples in _MOMENT_SAMPLES.items() if seen >= first)
    for node in network.nodes:
        # Views, so that a hook can ask for the errors that this one reader sends back.
        inputs = [outputs[source.name][:] for source in node.sources]
        if training and isinstance(node.layer, graph.Dropout):
            kept = (masks or {}).get(node.mask_tensor)
            kept = torch.rand_like(inputs[0]) >= node.layer.p if kept is None else kept
            output = inputs[0] * kept / (1 - node.layer.p)
        elif training and node.tracks and batch_norm:
            output = _batch_norm(node, inputs[0], weights)
        elif training and node.tracks:
            drift = drifts.setdefault(node.drift, images.new_zeros(2, node.output.channels))
            output = _normalise(node, inputs[0], weights, drift, window)
        else:
            output = evaluate(node, inputs, weights)
        replaced = hook(node, inputs, output) if hook else None
        outputs[node.name] = output if replaced is None else replaced
    return outputs[network.nodes[-1].name].flatten(1)


def summed_loss(network: Network, outputs: Tensor, labels: ArrayLike) -> Tensor:
    """Over the samples."""
    wanted = torch.tensor(np.asarray(labels))
    if network.regresses:
        return functional.mse_loss(outputs, wanted.to(outputs.dtype)) * len(outputs)
    return functional.cross_entropy(outputs, wanted, reduction="sum")


def evaluate(node: Node, inputs: Sequence[Tensor], weights: Mapping[str, Tensor]) -> Tensor:
    """One layer's output, outside training."""
    x, layer, (rows, columns) = inputs[0], node.layer, node.window
    bias = weights.get(node.bias) if node.bias else None
    match layer:
        case graph.Conv():
            stride, dilation = (rows.stride, columns.stride), (rows.dilation, columns.dilation)
            return functional.conv2d(
                _pad(node, x), weights[node.weight], bias, stride, 0, dilation, node.groups
            )
        case graph.Dense():
            return functional.linear(x.flatten(1), weights[node.weight], bias)[:, :, None, None]
        case graph.Norm():
            return _normalise(node, x, weights)
        case graph.LocalResponseNorm():
            return functional.local_response_norm(x, layer.size, layer.alpha, layer.beta, layer.k)
        case graph.MaxPool():
            return _pool(node, functional.max_pool2d, x, -torch.inf)
        case graph.AvgPool():
            mean = _pool(node, functional.avg_pool2d, x)
            if layer.count_include_pad:
                return mean
            return mean / _pool(node, functional.avg_pool2d, torch.ones_like(x))
        case graph.AdaptiveAvgPool():
            return functional.adaptive_avg_pool2d(x, layer.size)
        case graph.ReLU():
            return x.relu() if layer.cap is None else functional.hardtanh(x, 0, layer.cap)
        case graph.LeakyReLU():
            return functional.leaky_relu(x, layer.slope)
        case graph.Add():
            return sum(inputs[1:], x)
        case graph.Concat():
            return torch.cat(tuple(inputs), 1)
        case graph.Dropout() | graph.Flatten() | graph.Fork():
            return x.view_as(x)  # a tensor of its own, so that a hook can ask for its gradient
        case _:
            assert_never(layer)


def _pad(node: Node, x: Tensor, fill: float = 0.0) -> Tensor:
    rows, columns = node.window
    return functional.pad(x, (columns.before, columns.after, rows.before, rows.after), value=fill)


def _pool(node: Node, function: Callable[..., Tensor], x: Tensor, fill: float = 0.0) -> Tensor:
    """PyTorch's pools pad both sides alike, so pad first, then drop any window that starts in the padding."""
    rows, columns = node.window
    kernel, stride = (rows.kernel, columns.kernel), (rows.stride, columns.stride)
    pooled = function(_pad(node, x, fill), kernel, stride, ceil_mode=rows.ceil_mode)
    return pooled[:, :, : node.output.height, : node.output.width]


def _batch_norm(node: Node, x: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    assert isinstance(node.layer, graph.Norm)
    gamma, beta = (weights[node.weight], weights[node.bias]) if node.bias else (None, None)
    return functional.batch_norm(x, None, None, gamma, beta, training=True, eps=node.layer.eps)


def _normalise(
    node: Node, x: Tensor, weights: Mapping[str, Tensor], drift: Tensor | None = None, window: int = 0
) -> Tensor:
    assert isinstance(node.layer, graph.Norm)
    mean, variance = (weights[name] for name in node.buffers)
    if drift is None:
        y = (x - mean[:, None, None]) / (variance[:, None, None] + node.layer.eps).sqrt()
    else:
        y = _OnlineNormalization.apply(x, mean, variance, drift, node.layer.eps, window)  # type: ignore[no-untyped-call]
    return y * weights[node.weight][:, None, None] + weights[node.bias][:, None, None] if node.bias else y


class _OnlineNormalization(torch.autograd.Function):
    """Chiley et al., 2019. Each sample meets the statistics of those before it, both ways."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, mean: Tensor, variance: Tensor, drift: Tensor, eps: float, window: int
    ) -> Tensor:
        y, scales = torch.empty_like(x), x.new_empty(*x.shape[:2], 1, 1)
        for index, sample in enumerate(x):
            scales[index] = (variance + eps).sqrt()[:, None, None]
            centred = sample - mean[:, None, None]
            y[index] = centred / scales[index]
            variance += (centred.square().mean((1, 2)) - variance) / window
            mean += centred.mean((1, 2)) / window
        context.save_for_backward(y, scales)
        context.drift = drift
        return y

    @staticmethod
    def backward(context: Any, *errors: Tensor) -> tuple[Tensor | None, ...]:
        u, v = context.drift[:, :, None, None]
        result = torch.empty_like(errors[0])
        for index, (error, y, scale) in enumerate(zip(errors[0], *context.saved_tensors, strict=True)):
            result[index] = (error - v * y / _DRIFT_SAMPLES) / scale - u / _DRIFT_SAMPLES
            # One outlying sample must not turn v round.
            v *= (1 - y.square().mean((1, 2), keepdim=True) / _DRIFT_SAMPLES).clamp(min=0.5)
            v += (error * y).mean((1, 2), keepdim=True)
            u += result[index].mean((1, 2), keepdim=True)
        return result, None, None, None, None, None
