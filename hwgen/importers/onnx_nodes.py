"""Turns ONNX's operators into layers. A handler takes the inputs, then the attributes that it accepts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.importers import formulas, operations
from gradchain.hwgen.importers.operations import Pair, require
from gradchain.hwgen.importers.values import NO_PADDING, Sides, Unsupported, Value, Weight, shown
from gradchain.hwgen.layers.leaky_relu import LeakyReLU
from gradchain.hwgen.layers.weighted import Weighted

Ints = Sequence[int]
# The last part of a name in a PyTorch `state_dict`.
PARTS = ("weight", "bias", "running_mean", "running_var")


class Constant(NamedTuple):
    values: NDArray[Any]
    name: str  # a reshaped or transposed one keeps its source's
    root: str  # and a copy by Identity keeps this too
    computed: bool = False  # from stored weights, by more than moving them


@dataclass(frozen=True)
class Call:
    name: str  # for its layer
    opset: int
    batch: int
    alone: bool  # no other node reads its inputs
    training: bool  # its mode, if it has one
    stated: bool  # the file itself says that it trains


HANDLERS = operations.Handlers()


def _values(operand: object) -> NDArray[Any]:
    if isinstance(operand, Value):
        raise Unsupported("one of its weights or settings depends on the input. Make it a constant.")
    return operand.values if isinstance(operand, Constant) else np.asarray(operand)


def _ints(operand: object) -> list[int]:
    return [] if operand is None else [int(value) for value in _values(operand).ravel()]


def _number(operand: object) -> float:
    """Returns the shortest decimal that gives the file's float32, so that 0.3 stays 0.3."""
    return float(str(np.float32(_values(operand).item())))


def _weight(constant: Constant, rank: int) -> Weight:
    values = _values(constant)
    if constant.computed:
        raise Unsupported(
            "its weights are computed. Remove any parametrisation or pruning, and export again."
        )
    if values.ndim != rank or values.dtype.kind in "iub":
        raise Unsupported(
            f"{constant.name} is {shown(values.shape)} {values.dtype}. Give it floats with {rank} axes."
        )
    # Exporters keep one copy of equal vectors, so only a shared matrix means that weights are tied.
    return Weight(values, (constant.root,) if rank > 1 else ())


def _is_filler(constant: object, neutral: float, beside: object) -> bool:
    """PyTorch's exporters make up a constant where a layer has no parameter."""
    if not (isinstance(constant, Constant) and isinstance(beside, Constant)):
        return False
    from_torch = beside.name.endswith((".weight", ".running_mean"))
    named = constant.name.rpartition(".")[2] in PARTS
    return from_torch and not named and bool((constant.values == neutral).all())


def fillers(operator: str, operands: Sequence[Any]) -> tuple[int, ...]:
    """Returns the places of a node's inputs that stand for no parameter."""
    if operator == "BatchNormalization":
        _, scale, bias, mean, _ = operands
        return (1, 2) if _is_filler(scale, 1, mean) and _is_filler(bias, 0, mean) else ()
    has_bias = operator in ("Conv", "Gemm") and len(operands) > 2 and operands[2]
    return (2,) if has_bias and _is_filler(operands[2], 0, operands[1]) else ()


def _bias(constant: Constant | None) -> Weight | None:
    if constant is None:
        return None
    values = _values(constant)
    return _weight(constant._replace(values=values[0] if values.shape[:-1] == (1,) else values), 1)


def _pair(name: str, sizes: Ints) -> Pair:
    if len(sizes) != 2 or min(sizes) < 1:
        raise Unsupported(f"{name} is {list(sizes)}. Use two-dimensional windows, of 1 or more.")
    return sizes[0], sizes[1]


def _sides(x: Value, auto_pad: str, pads: Ints, kernel: Pair, stride: Pair, dilation: Pair = (1, 1)) -> Sides:
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        return operations.same_padding(x, kernel, stride, dilation, odd_first=auto_pad == "SAME_LOWER")
    if auto_pad == "VALID":
        return NO_PADDING
    require(auto_pad=(auto_pad or "NOTSET", "NOTSET"))
    top, left, bottom, right = pads
    return top, bottom, left, right


@HANDLERS.add("Conv")
def _conv(
    call: Call,
    x: Value,
    w: Constant,
    b: Constant | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (1, 1),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = NO_PADDING,
    strides: Ints = (1, 1),
) -> Value:
    kernel = _pair("its kernel", _values(w).shape[2:])
    require(kernel_shape=(tuple(kernel_shape or kernel), kernel))
    stride, dilation = _pair("strides", strides), _pair("dilations", dilations)
    sides = _sides(x, auto_pad, pads, kernel, stride, dilation)
    return operations.conv(call.name, x, _weight(w, 4), _bias(b), stride, sides, dilation, group)


@HANDLERS.add("Gemm", "MatMul")
def _gemm(
    call: Call,
    x: Value,
    w: Constant,
    b: Constant | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Value:
    require(alpha=(alpha, 1.0), beta=(beta if b else 1.0, 1.0), transA=(transA, 0))
    matrix = _weight(w, 2)
    matrix = matrix if transB else matrix._replace(values=matrix.values.T)
    return operations.dense(call.name, x, matrix, _bias(b))


@HANDLERS.add("BatchNormalization")
def _batch_normalization(
    call: Call,
    x: Value,
    scale: Constant | None,
    b: Constant | None,
    mean: Constant,
    variance: Constant,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    is_test: int = 0,
    spatial: int = 1,
) -> Value:
    require(spatial=(spatial, 1))
    parts = {"running_mean": _weight(mean, 1), "running_var": _weight(variance, 1)}
    if scale and b:
        parts |= {"weight": _weight(scale, 1), "bias": _weight(b, 1)}
    # A file for inference keeps no momentum that could be meant for training.
    share = 1 - momentum if call.stated else 1
    return operations.norm(call.name, x, _number(epsilon), call.training, share, **parts)


@HANDLERS.add("LRN")
def _lrn(
    call: Call, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size % 2 == 0:
        raise Unsupported(f"size is {size}, and ONNX centres even sizes unlike PyTorch. Use an odd size.")
    return operations.local_response_norm(call.name, x, size, _number(alpha), _number(beta), _number(bias))


@HANDLERS.add("MaxPool")
def _max_pool(
    call: Call,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (1, 1),
    pads: Ints = NO_PADDING,
    strides: Ints = (1, 1),
    storage_order: int = 0,
) -> Value:
    require(dilations=(max(dilations), 1))
    kernel, stride = _pair("kernel_shape", kernel_shape), _pair("strides", strides)
    sides = _sides(x, auto_pad, pads, kernel, stride)
    return operations.max_pool(call.name, x, kernel, stride, sides, bool(ceil_mode))


@HANDLERS.add("AveragePool")
def _average_pool(
    call: Call,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (1, 1),
    pads: Ints = NO_PADDING,
    strides: Ints = (1, 1),
) -> Value:
    require(dilations=(max(dilations), 1))
    kernel, stride = _pair("kernel_shape", kernel_shape), _pair("strides", strides)
    sides = _sides(x, auto_pad, pads, kernel, stride)
    return operations.avg_pool(call.name, x, kernel, stride, sides, bool(ceil_mode), bool(count_include_pad))


@HANDLERS.add("GlobalAveragePool")
def _global_average_pool(call: Call, x: Value) -> Value:
    return operations.mean(call.name, x, range(2, len(x.shape) + 1), True)


@HANDLERS.add("GlobalMaxPool")
def _global_max_pool(call: Call, x: Value) -> Value:
    return operations.adaptive_max_pool(call.name, x, (1, 1))


@HANDLERS.add("ReduceMean")
def _reduce_mean(
    call: Call, x: Value, axes: object = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    if noop_with_empty_axes and not _ints(axes):
        return x
    return operations.mean(call.name, x, _ints(axes), bool(keepdims))


@HANDLERS.add("Relu")
def _relu(call: Call, x: Value) -> Value:
    return operations.clip(call.name, x, 0, None)


@HANDLERS.add("Clip")
def _clip(call: Call, x: Value, min: object = None, max: object = None) -> Value:
    low, high = (None if bound is None else _number(bound) for bound in (min, max))
    # Older opsets write "no bound" as the largest float.
    return formulas.clip(call.name, x, low, None if high and high > 1e38 else high)


@HANDLERS.add("LeakyRelu")
def _leaky_relu(call: Call, x: Value, *, alpha: float = 0.01) -> Value:
    if not alpha:
        return operations.clip(call.name, x, 0, None)
    return operations.like(x, LeakyReLU(call.name, _number(alpha)))


def _pointwise(function: str, call: Call, x: Value) -> Value:
    return formulas.pointwise(call.name, x, function)


HANDLERS |= {name: partial(_pointwise, name.lower()) for name in ("Sigmoid", "Tanh", "Mish", "HardSwish")}


@HANDLERS.add("Gelu")
def _gelu(call: Call, x: Value, *, approximate: str = "none") -> Value:
    return formulas.pointwise(call.name, x, "gelu" if approximate == "none" else "gelu_tanh")


@HANDLERS.add("Elu")
def _elu(call: Call, x: Value, *, alpha: float = 1.0) -> Value:
    return formulas.pointwise(call.name, x, "elu", _number(alpha))


@HANDLERS.add("Selu")
def _selu(call: Call, x: Value, *, alpha: float = 1.6733, gamma: float = 1.0507) -> Value:
    require(alpha=(round(alpha, 4), 1.6733), gamma=(round(gamma, 4), 1.0507))
    return formulas.pointwise(call.name, x, "selu")


@HANDLERS.add("HardSigmoid")
def _hard_sigmoid(call: Call, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    refusal = Unsupported(
        f"alpha is {alpha:g} and beta is {beta:g}. Use an alpha of 1/6 or 0.2, and a beta of 0.5."
    )
    return formulas.follow(call.name, lambda at: (alpha * at + beta).clip(0, 1), [x], refusal)


def _as_numbers(operands: Sequence[Value | Constant]) -> list[object]:
    """Turns the scalars among them into numbers."""
    return [_number(x) if isinstance(x, Constant) and not x.values.ndim else x for x in operands]


def _arithmetic(operation: str, call: Call, *operands: Value | Constant) -> Value:
    return formulas.arithmetic(call.name, operation, *_as_numbers(operands))


HANDLERS |= {name.capitalize(): partial(_arithmetic, name) for name in formulas.ARITHMETIC}


@HANDLERS.add("Dropout")
def _dropout(
    call: Call,
    x: Value,
    ratio: object = None,
    training_mode: object = None,
    *,
    seed: int = 0,
    is_test: int = 0,
) -> Value:
    _values(training_mode)  # refuses one that is no constant
    p = 0.5 if ratio is None else _number(ratio)
    return operations.dropout(call.name, x, p if call.training else 0)


@HANDLERS.add("Add", "Sum")
def _add(call: Call, *terms: Value | Constant) -> Value:
    return formulas.follow(call.name, lambda *at: sum(at), _as_numbers(terms), lambda: _sum(call, terms))


def _sum(call: Call, terms: Sequence[Value | Constant]) -> Value:
    activations = [term for term in terms if isinstance(term, Value)]
    constants = [term for term in terms if isinstance(term, Constant)]
    total = operations.add(call.name, activations)
    for constant in constants:
        if constant.values.ndim or constant.values:  # Python's `sum` starts from 0
            total = _with_bias(call, total, constant)
    return total


def _with_bias(call: Call, x: Value, constant: Constant) -> Value:
    layer, shape = x.step.layer, constant.values.shape
    per_channel = (1, x.held.channels, 1, 1)[: len(x.shape) + 1]
    fits = x.shape[0] == x.held.channels and shape in (per_channel, per_channel[1:])
    if not (isinstance(layer, Weighted) and not layer.bias and fits and call.alone):
        raise Unsupported(
            f"it adds the constant {constant.name}. Only a bias for each channel is supported, "
            "straight after a Conv or MatMul that has none."
        )
    weights = x.step.weights | {"bias": _weight(constant._replace(values=constant.values.ravel()), 1)}
    # PyTorch's older exporter renames a MatMul's weights, but not its bias.
    name = constant.name.removesuffix(".bias") if constant.name.endswith(".bias") else x.step.name
    return replace(x, step=replace(x.step, name=name, layer=layer.changed(bias=True), weights=weights))


@HANDLERS.add("Concat")
def _concat(call: Call, *parts: Value | Constant, axis: int = 1) -> Value:
    if constants := [part.name for part in parts if isinstance(part, Constant)]:
        raise Unsupported(f"it joins the constant {constants[0]}. Join only layers' outputs.")
    return operations.concat(call.name, [part for part in parts if isinstance(part, Value)], axis)


@HANDLERS.add("Pad")
def _pad(
    call: Call, x: Value, pads: object, value: object = None, axes: object = None, *, mode: str = "constant"
) -> Value:
    amounts, sizes = [(0, 0)] * (len(x.shape) + 1), _ints(pads)
    for index, axis in enumerate(_ints(axes) or range(len(amounts))):
        amounts[axis] = (sizes[index], sizes[index + len(sizes) // 2])
    return operations.pad(x, amounts, mode, 0.0 if value is None else _number(value))


@HANDLERS.add("Softmax", "LogSoftmax")
def _softmax(call: Call, x: Value, *, axis: int | None = None) -> Value:
    if call.opset >= 13:
        return operations.softmax(call.name, x, [-1 if axis is None else axis])
    rank = len(x.shape) + 1
    return operations.softmax(call.name, x, range(1 if axis is None else axis % rank, rank))


@HANDLERS.add("Log")
def _log(call: Call, x: Value) -> Value:
    return operations.log(x)


@HANDLERS.add("Identity")
def _identity(call: Call, x: Value) -> Value:
    return x


@HANDLERS.add("Cast")
def _cast(call: Call, x: Value, *, to: int, saturate: int = 1) -> Value:
    require(to=(to, 1))  # FLOAT
    return x


def _shaped_like(call: Call, x: Value) -> NDArray[Any]:
    """It has the batch's shape and takes no memory."""
    return np.broadcast_to(0, (call.batch, *x.shape))


@HANDLERS.add("Reshape")
def _reshape(call: Call, x: Value, shape: object, *, allowzero: int = 0) -> Value:
    before = _shaped_like(call, x)
    sizes = [size if size or allowzero else before.shape[axis] for axis, size in enumerate(_ints(shape))]
    return operations.reshape(x, call.batch, before.reshape(sizes).shape)


@HANDLERS.add("Flatten")
def _flatten(call: Call, x: Value, *, axis: int = 1) -> Value:
    before = _shaped_like(call, x)
    return operations.reshape(x, call.batch, before.reshape(int(np.prod(before.shape[:axis])), -1).shape)


@HANDLERS.add("Squeeze")
def _squeeze(call: Call, x: Value, axes: object = None) -> Value:
    # Without axes it would take a batch of one too, which no file means.
    chosen = _ints(axes) or [axis for axis, size in enumerate(x.shape, 1) if size == 1]
    return operations.reshape(x, call.batch, _shaped_like(call, x).squeeze(tuple(chosen)).shape)


@HANDLERS.add("Unsqueeze")
def _unsqueeze(call: Call, x: Value, axes: object) -> Value:
    return operations.reshape(x, call.batch, np.expand_dims(_shaped_like(call, x), _ints(axes)).shape)
