"""Turns PyTorch's functions into layers. A handler has the arguments of the function that it stands for."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from gradchain.hwgen.importers import formulas, operations
from gradchain.hwgen.importers.operations import Pair, require
from gradchain.hwgen.importers.values import NO_PADDING, Sides, Unsupported, Value, Weight
from gradchain.hwgen.layers.leaky_relu import LeakyReLU

if TYPE_CHECKING:  # A layer's module can add its handler without importing PyTorch.
    from torch import Tensor

Sizes = int | Sequence[int]


@dataclass(frozen=True)
class Call:
    name: str  # for its layer
    result: Tensor
    batch: int
    keys: dict[int, tuple[str, ...]]  # in the `state_dict`, by the tensor's id

    def weight(self, tensor: Any) -> Weight:
        if id(tensor) not in self.keys:
            raise Unsupported(
                "its weights are computed, or are not in the state_dict. Remove any parametrisation, "
                "weight norm or pruning, and pass the parameters as they are."
            )
        return Weight(tensor.detach().numpy(), self.keys[id(tensor)], not tensor.requires_grad)

    def optional(self, tensor: Any) -> Weight | None:
        return None if tensor is None else self.weight(tensor)

    def owner(self, weight: Weight) -> str:
        """Returns the name under which the layer's weights have the module's keys."""
        module, _, part = weight.keys[0].rpartition(".")
        return (module or self.name) if part in ("weight", "running_mean") else weight.keys[0]


HANDLERS = operations.Handlers()


def _pair(sizes: Sizes) -> Pair:
    return (int(sizes[0]), int(sizes[-1])) if isinstance(sizes, Sequence) else (int(sizes), int(sizes))


def _sides(padding: Sizes) -> Sides:
    rows, columns = _pair(padding)
    return rows, rows, columns, columns


def _activation(x: object) -> Value:
    if not isinstance(x, Value):
        what = f"the number {x}" if isinstance(x, int | float) else "a tensor that is no layer's output"
        raise Unsupported(f"it takes {what}. Use a layer's bias, or change the data instead.")
    return x


def _number(bound: object) -> float | None:
    if bound is not None and not isinstance(bound, int | float):
        raise Unsupported("its bound is a tensor. Give a number.")
    return None if bound is None else float(bound)


@HANDLERS.add("conv2d")
def _conv2d(
    call: Call,
    input: Value,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Value:
    kernels, steps, gaps = call.weight(weight), _pair(stride), _pair(dilation)
    if isinstance(padding, str):
        same = operations.same_padding(input, _pair(weight.shape[2:]), steps, gaps)
        sides = same if padding == "same" else NO_PADDING
    else:
        sides = _sides(padding)
    name = call.owner(kernels)
    return operations.conv(name, input, kernels, call.optional(bias), steps, sides, gaps, int(groups))


@HANDLERS.add("linear")
def _linear(call: Call, input: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
    matrix = call.weight(weight)
    return operations.dense(call.owner(matrix), input, matrix, call.optional(bias))


@HANDLERS.add("batch_norm")
def _batch_norm(
    call: Call,
    input: Value,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    require(track_running_stats=(running_mean is not None, True))
    parts = {"weight": call.optional(weight), "bias": call.optional(bias)}
    mean, variance = call.weight(running_mean), call.weight(running_var)
    name = call.owner(mean)
    return operations.norm(
        name, input, eps, training, momentum, **parts, running_mean=mean, running_var=variance
    )


@HANDLERS.add("local_response_norm")
def _local_response_norm(
    call: Call, input: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Value:
    return operations.local_response_norm(call.name, input, int(size), alpha, beta, k)


@HANDLERS.add("max_pool2d", "max_pool2d_with_indices")
def _max_pool2d(
    call: Call,
    input: Value,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    require(dilation=(max(_pair(dilation)), 1), return_indices=(return_indices, False))
    kernel, steps = _pair(kernel_size), _pair(stride or kernel_size)
    return operations.max_pool(call.name, input, kernel, steps, _sides(padding), bool(ceil_mode))


@HANDLERS.add("avg_pool2d")
def _avg_pool2d(
    call: Call,
    input: Value,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    require(divisor_override=(divisor_override, None))
    kernel, steps = _pair(kernel_size), _pair(stride or kernel_size)
    return operations.avg_pool(call.name, input, kernel, steps, _sides(padding), ceil_mode, count_include_pad)


@HANDLERS.add("adaptive_avg_pool2d")
def _adaptive_avg_pool2d(call: Call, input: Value, output_size: object) -> Value:
    return operations.adaptive_avg_pool(call.name, input, _pair(call.result.shape[-2:]))


@HANDLERS.add("adaptive_max_pool2d", "adaptive_max_pool2d_with_indices")
def _adaptive_max_pool2d(
    call: Call, input: Value, output_size: object, return_indices: bool = False
) -> Value:
    require(return_indices=(return_indices, False))
    return operations.adaptive_max_pool(call.name, input, _pair(call.result.shape[-2:]))


@HANDLERS.add("mean")
def _mean(
    call: Call,
    input: Value,
    dim: Sizes | None = None,
    keepdim: bool = False,
    axis: Sizes | None = None,
    keepdims: bool = False,
) -> Value:
    axes = axis if dim is None else dim
    return operations.mean(
        call.name, input, [axes] if isinstance(axes, int) else axes or (), keepdim or keepdims
    )


@HANDLERS.add("relu")
def _relu(call: Call, input: Value, inplace: bool = False) -> Value:
    return operations.clip(call.name, input, 0, None)


@HANDLERS.add("relu6")
def _relu6(call: Call, input: Value, inplace: bool = False) -> Value:
    return formulas.clip(call.name, input, 0, 6.0)


@HANDLERS.add("hardtanh")
def _hardtanh(
    call: Call, input: Value, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Value:
    return formulas.clip(call.name, input, _number(min_val), _number(max_val))


@HANDLERS.add("clamp", "clip", "clamp_min")
def _clamp(call: Call, input: Value, min: object = None, max: object = None) -> Value:
    return formulas.clip(call.name, input, _number(min), _number(max))


@HANDLERS.add("leaky_relu")
def _leaky_relu(call: Call, input: Value, negative_slope: float = 0.01, inplace: bool = False) -> Value:
    if not negative_slope:
        return operations.clip(call.name, input, 0, None)
    return operations.like(input, LeakyReLU(call.name, float(negative_slope)))


def _pointwise(function: str, call: Call, input: Value, inplace: bool = False) -> Value:
    return formulas.pointwise(call.name, input, function)


HANDLERS |= {
    name: partial(_pointwise, name)
    for name in ("sigmoid", "tanh", "silu", "mish", "selu", "hardswish", "hardsigmoid")
}
HANDLERS["special_expit"] = HANDLERS["sigmoid"]


@HANDLERS.add("gelu")
def _gelu(call: Call, input: Value, approximate: str = "none") -> Value:
    return formulas.pointwise(call.name, input, "gelu" if approximate == "none" else "gelu_tanh")


@HANDLERS.add("elu")
def _elu(call: Call, input: Value, alpha: float = 1.0, inplace: bool = False) -> Value:
    return formulas.pointwise(call.name, input, "elu", alpha)


@HANDLERS.add("dropout")
def _dropout(call: Call, input: Value, p: float = 0.5, training: bool = True, inplace: bool = False) -> Value:
    return operations.dropout(call.name, input, p if training else 0)


@HANDLERS.add("dropout1d", "dropout2d", "dropout3d")
def _channel_dropout(
    call: Call, input: Value, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    if p and training:
        raise Unsupported(f"it drops whole channels, with p={p}. Use Dropout.")
    return input


@HANDLERS.add("add", "radd", "iadd")
def _add(call: Call, input: Value, other: object, alpha: float = 1) -> Value:
    require(alpha=(alpha, 1))
    # Python's `sum` starts from 0.
    if isinstance(other, int | float) and other == 0:
        return input
    return formulas.follow(
        call.name,
        operator.add,
        [input, other],
        lambda: operations.add(call.name, [input, _activation(other)]),
    )


def _unary(operation: str, call: Call, input: Value) -> Value:
    return formulas.arithmetic(call.name, operation, input)


def _binary(operation: str, call: Call, input: Value, other: object) -> Value:
    return formulas.arithmetic(call.name, operation, input, other)


def _reflected(operation: str, call: Call, input: Value, other: object) -> Value:
    return formulas.arithmetic(call.name, operation, other, input)


HANDLERS |= {name: partial(_unary, name) for name in ("neg", "exp", "erf")}
HANDLERS |= {
    prefix + name: partial(form, name)
    for name in ("sub", "mul", "div")
    for prefix, form in (("", _binary), ("i", _binary), ("r", _reflected))
}


@HANDLERS.add("pow", "ipow")
def _pow(call: Call, input: Value, exponent: object) -> Value:
    return formulas.arithmetic(call.name, "pow", input, exponent)


@HANDLERS.add("softplus")
def _softplus(call: Call, input: Value, beta: float = 1, threshold: float = 20) -> Value:
    if (beta, threshold) != (1, 20):
        raise operations.unknown("softplus")
    return formulas.arithmetic(call.name, "softplus", input)


@HANDLERS.add("cat", "concat", "concatenate")
def _cat(call: Call, tensors: Sequence[object], dim: int = 0, axis: int = 0) -> Value:
    return operations.concat(call.name, [_activation(part) for part in tensors], dim or axis)


@HANDLERS.add("pad")
def _pad(
    call: Call, input: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Value:
    amounts = [_pair(pad[index : index + 2]) for index in range(0, len(pad), 2)]  # from the last axis
    amounts += [(0, 0)] * (call.result.dim() - len(amounts))
    return operations.pad(input, amounts[::-1], mode, value or 0.0)


@HANDLERS.add("softmax", "log_softmax")
def _softmax(
    call: Call, input: Value, dim: int | None = None, _stacklevel: int = 3, dtype: object = None
) -> Value:
    implied = 0 if call.result.dim() == 3 else 1
    return operations.softmax(call.name, input, [implied if dim is None else dim])


@HANDLERS.add("log")
def _log(call: Call, input: Value) -> Value:
    return operations.log(input)


# These keep the values and their order, so the result says all that their arguments could.
KEEPERS = (
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as"),
    *("contiguous", "clone", "detach", "data", "to", "type", "type_as", "float", "cpu", "requires_grad"),
)


def keep(call: Call, input: Value) -> Value:
    require(dtype=(str(call.result.dtype), "torch.float32"))
    return operations.reshape(input, call.batch, call.result.shape)
