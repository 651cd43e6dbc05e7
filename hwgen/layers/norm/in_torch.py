"""Computes Online Normalization in floating-point PyTorch."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gradchain.hwgen.graph import Node
from gradchain.hwgen.graph.torch_model import Training

# These are written out, so that they check the reference's windows too. Each holds from so many samples on.
_MOMENT_SAMPLES = {0: 128, 4096: 256, 8192: 512, 16384: 1024}
_STEADY_SAMPLES = {0: 1024, 1024: 2048, 2048: 4096, 4096: 8192, 8192: 16384, 16384: 32768}
_DRIFT_SAMPLES = 128


def online_normalization(
    node: Node, weights: Mapping[str, Tensor], training: Training, x: Tensor, eps: float
) -> Tensor:
    """Moves the node's buffers in place, and on the way back its drift, whose rows are u and v."""
    drift = training.drifts.setdefault(f"{node.name}.drift", x.new_zeros(2, node.output.channels))
    windows = _MOMENT_SAMPLES if node.needs_backward else _STEADY_SAMPLES  # Nothing before it learns.
    window = max(samples for first, samples in windows.items() if training.seen >= first)
    y: Tensor = OnlineNormalization.apply(x, *(weights[name] for name in node.buffers), drift, eps, window)  # type: ignore[no-untyped-call]
    return y


class OnlineNormalization(torch.autograd.Function):
    """Each sample meets the statistics of those before it, both ways."""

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
