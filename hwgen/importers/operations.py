"""Turns what PyTorch and ONNX both mean into layers. Axes count the batch, and shapes leave it out."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gradchain.hwgen import graph
from gradchain.hwgen.graph import checks
from gradchain.hwgen.graph.network import output_shape
from gradchain.hwgen.importers.model import sample_map
from gradchain.hwgen.importers.values import NO_PADDING, Sides, Step, Unsupported, Value, Weight, shown
from gradchain.hwgen.layers.weighted import Frozen
from gradchain.hwgen.support.errors import InputError

Pair = tuple[int, int]

_REMEDIES = {
    "celu prelu rrelu softplus softsign erf": "Use ReLU, SiLU, GELU or ELU",
    "group_norm layer_norm instance_norm rms_norm instancenormalization layernormalization "
    "groupnormalization": "Use BatchNorm",
    "dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout": "Use Dropout",
    "conv1d conv3d conv_transpose2d convtranspose": "Use Conv2d",
    "matmul mm addmm einsum": "Use Linear",
    "mul div sub": "Normalise the input in the data, and leave out gates and scales",
    "permute transpose": "Keep tensors in the order batch, channels, height, width",
}


class Handlers(dict[str, Callable[..., Value]]):
    """Holds what translates each of a source's operations, by name."""

    def add(self, *names: str) -> Callable[[Callable[..., Value]], None]:
        return lambda handler: self.update(dict.fromkeys(names, handler))


def unknown(operation: str) -> Unsupported:
    remedies = (remedy for names, remedy in _REMEDIES.items() if operation.lower() in names.split())
    remedy = next(remedies, "Remove it, or use the layers that docs/models.md lists")
    return Unsupported(f"{operation} is not supported. {remedy}.")


def translate(handler: Callable[..., Value], arguments: Sequence[Any], named: Mapping[str, Any]) -> Value:
    """A handler's signature is the list of what its operation accepts."""
    signature = inspect.signature(handler)
    if extra := [f"{key}={value!r:.40}" for key, value in named.items() if key not in signature.parameters]:
        raise Unsupported(f"{' and '.join(extra)} is not supported. Leave it out.")
    try:
        signature.bind(*arguments, **named)
    except TypeError as error:
        raise Unsupported(
            f"this form is not supported ({error}). Use one that docs/models.md lists."
        ) from None
    return handler(*arguments, **named)


def require(**attributes: tuple[object, object]) -> None:
    """Each is a value, and the only one that is supported."""
    wrong = {name: pair for name, pair in attributes.items() if pair[0] != pair[1]}
    if wrong:
        given = " and ".join(f"{name} is {value!r}" for name, (value, _) in wrong.items())
        raise Unsupported(f"{given}. Use {' and '.join(repr(only) for _, only in wrong.values())}.")


def same_padding(x: Value, kernel: Pair, stride: Pair, dilation: Pair, *, odd_first: bool = False) -> Sides:
    sides: list[int] = []
    for size, taps, step, gap in zip(x.shape[-2:], kernel, stride, dilation, strict=True):
        total = max((-(-size // step) - 1) * step + (taps - 1) * gap + 1 - size, 0)
        before = (total + odd_first) // 2
        sides += [before, total - before]
    return sides[0], sides[1], sides[2], sides[3]


def conv(
    name: str,
    x: Value,
    weight: Weight,
    bias: Weight | None,
    stride: Pair,
    padding: Sides,
    dilation: Pair,
    groups: int,
) -> Value:
    if x.fill:
        raise Unsupported(f"its input is padded with {x.fill:g}. Pad with 0.")
    x, padding = _take_padding(x, padding)
    channels, _, height, width = weight.values.shape
    weights = _present(weight=weight, bias=bias)
    layer = graph.Conv(
        name, channels, (height, width), stride, padding, bool(bias), groups, dilation, _frozen(weights)
    )
    return apply(layer, [_as_map(x)], weights)


def dense(name: str, x: Value, weight: Weight, bias: Weight | None) -> Value:
    if len(_plain(x).shape) != 1:
        raise Unsupported(f"its input is {shown(x.shape)}, and only a vector is supported. Flatten it first.")
    weights = _present(weight=weight, bias=bias)
    result = apply(graph.Dense(name, len(weight.values), bool(bias), _frozen(weights)), [x], weights)
    return replace(result, shape=(result.held.channels,))


def norm(name: str, x: Value, eps: float, training: bool, momentum: float, **parts: Weight | None) -> Value:
    """`momentum` is a batch's share in the running statistics."""
    if _plain(x).shape[:1] != x.held[:1]:
        raise Unsupported(
            f"it normalises a {x.held} map that is reshaped to {shown(x.shape)}. Move it before the reshape."
        )
    weights = _present(**parts)
    if ("weight" in weights) != ("bias" in weights):
        raise Unsupported("it has only one of a weight and a bias. Give it both or neither.")
    frozen = _frozen(weights)
    if len(frozen) == 1:
        raise Unsupported("only one of its weight and bias is frozen. Freeze both or neither.")
    if training and not frozen and momentum == 0:
        raise Unsupported(
            "its momentum keeps the running statistics still while it uses each batch's own. "
            "To fix its statistics, put it in eval mode."
        )
    affine = "weight" in weights
    layer = graph.Norm(name, float(eps), affine, bool(frozen) or not training)
    if affine and not (training or frozen):
        layer = replace(layer, fixed="statistics")
    return like(x, layer, weights)


def local_response_norm(name: str, x: Value, size: int, alpha: float, beta: float, k: float) -> Value:
    return like(_as_map(x), graph.LocalResponseNorm(name, size, float(alpha), float(beta), float(k)))


def max_pool(name: str, x: Value, kernel: Pair, stride: Pair, padding: Sides, ceil_mode: bool) -> Value:
    # After a ReLU, a padding zero only ties with values that take no gradient.
    harmless = x.fill == -math.inf or (x.fill == 0 and x.step.layer and x.step.layer.ceiling)
    if any(x.padding) and not harmless:
        raise Unsupported(
            f"its input is padded with {x.fill:g}, which could win. Use the pool's own padding."
        )
    return _pool(graph.MaxPool(name, kernel, stride, padding, ceil_mode), x, padding)


def avg_pool(
    name: str, x: Value, kernel: Pair, stride: Pair, padding: Sides, ceil_mode: bool, count_include_pad: bool
) -> Value:
    if any(x.padding) and (x.fill or (any(padding) and not count_include_pad)):
        raise Unsupported(
            f"its input is padded with {x.fill:g}, and count_include_pad is {count_include_pad}. "
            "Use only the pool's own padding."
        )
    counted = count_include_pad or any(x.padding)
    return _pool(graph.AvgPool(name, kernel, stride, padding, ceil_mode, counted), x, padding)


def adaptive_avg_pool(name: str, x: Value, size: Pair) -> Value:
    return x if _as_map(x).held[1:] == size else apply(graph.AdaptiveAvgPool(name, size), [x])


def adaptive_max_pool(name: str, x: Value, size: Pair) -> Value:
    _, height, width = _as_map(x).held
    if height % size[0] or width % size[1]:
        raise Unsupported(f"its output size {shown(size)} does not divide its {x.held} input. Use MaxPool2d.")
    kernel = (height // size[0], width // size[1])
    return max_pool(name, x, kernel, kernel, NO_PADDING, False)


def mean(name: str, x: Value, axes: Sequence[int], keep: bool) -> Value:
    rank = len(_plain(x).shape) + 1
    chosen = {axis % rank for axis in axes}
    if chosen and chosen == set(range(2, rank)) and x.shape[0] == x.held.channels:
        size = (1, 1)
    elif chosen in ({2}, {3}) and x.shape == x.held:
        size = (1, x.held.width) if chosen == {2} else (x.held.height, 1)
    else:
        raise Unsupported(
            f"it averages {shown(x.shape)} over axes {tuple(axes) or 'all'}. Average over height and width."
        )
    shape = (1 if axis in chosen else n for axis, n in enumerate(x.shape, 1) if keep or axis not in chosen)
    return replace(adaptive_avg_pool(name, replace(x, shape=x.held), size), shape=tuple(shape))


def clip(name: str, x: Value, low: float | None, high: float | None) -> Value:
    if low != 0:
        raise Unsupported(f"its lower bound is {low}. Use 0, as ReLU and ReLU6 do.")
    return like(x, graph.ReLU(name, None if high in (None, math.inf) else high))


def dropout(name: str, x: Value, p: float) -> Value:
    return like(x, graph.Dropout(name, float(p))) if p else x


def add(name: str, terms: Sequence[Value]) -> Value:
    if len({_plain(term).shape for term in terms}) > 1:
        listed = " and ".join(shown(term.shape) for term in terms)
        raise Unsupported(
            f"it adds {listed}, and broadcasting is not supported. Give it inputs of one shape."
        )
    return terms[0] if len(terms) == 1 else replace(apply(graph.Add(name), terms), shape=terms[0].shape)


def concat(name: str, parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    first = parts[0].shape
    if axis % (len(first) + 1) != 1:
        raise Unsupported(f"it joins along axis {axis}. Join along the channels, axis 1.")
    result = apply(graph.Concat(name), [_plain(part) for part in parts])
    return replace(result, shape=(sum(part.shape[0] for part in parts), *first[1:]))


def reshape(x: Value, batch: int, shape: Sequence[int]) -> Value:
    if tuple(shape[:1]) != (batch,):
        raise Unsupported(
            f"it changes the batch size, giving {shown(tuple(shape))} from {shown((batch, *x.shape))}. "
            "Keep the first axis, as flatten(1) does."
        )
    own = tuple(shape[1:])
    if own != x.shape:
        _refuse_padded(x)
    # How a refused tensor is held is a guess, which must not get its readers refused too.
    return replace(x, shape=own, held=sample_map(own) if x.step.problem and len(own) == 3 else x.held)


def pad(x: Value, amounts: Sequence[Pair], mode: str, fill: float) -> Value:
    """`amounts` go before and after each axis."""
    if not any(map(any, amounts)):
        return x
    if mode != "constant":
        raise Unsupported(f"the padding mode is {mode!r}. Pad with zeros.")
    if len(amounts) != 4 or any(map(any, amounts[:2])) or min(map(min, amounts)) < 0:
        raise Unsupported(f"it pads the axes by {list(amounts)}. Pad only height and width, by 0 or more.")
    if any(x.padding) and x.fill != fill:
        raise Unsupported(f"it pads with {fill:g} what is padded with {x.fill:g}. Pad with one value.")
    bare, sides = _take_padding(x, (*amounts[2], *amounts[3]))
    channels, height, width = _as_map(bare).held
    shape = (channels, height + sides[0] + sides[1], width + sides[2] + sides[3])
    return replace(x, shape=shape, padding=sides, fill=fill)


def softmax(name: str, x: Value, axes: Sequence[int]) -> Value:
    sizes = (0, *_plain(x).shape)
    if math.prod(sizes[axis % len(sizes)] for axis in axes) != x.held.size:
        raise Unsupported(
            f"it runs along axis {axes[0]} of {shown(x.shape)} samples. Use the classes' axis, 1."
        )
    return replace(x, softmax=name)


def log(x: Value) -> Value:
    if not x.softmax:
        raise unknown("log")
    return x


def _refuse_padded(x: Value) -> None:
    if any(x.padding):
        raise Unsupported(
            f"its input is padded by {x.padding}. Put the padding straight before a convolution or a pool."
        )


def _plain(x: Value) -> Value:
    """Refuses one that waits with padding or a softmax."""
    _refuse_padded(x)
    if x.softmax:
        raise Unsupported(f"it follows {x.softmax}, but a softmax can only come last. Remove that softmax.")
    return x


def _as_map(x: Value) -> Value:
    if _plain(x).shape != x.held:
        remedy = "Remove the reshape" if x.step.name else "Give that as the input shape"
        raise Unsupported(
            f"it reads {x.held} values as {shown(x.shape)}. "
            f"{remedy if len(x.shape) == 3 else 'Give it channels, height and width'}."
        )
    return x


def _take_padding(x: Value, own: Sides) -> tuple[Value, Sides]:
    top, bottom, left, right = map(sum, zip(x.padding, own, strict=True))
    bare = replace(x, shape=x.held, padding=NO_PADDING, fill=0.0) if any(x.padding) else x
    return bare, (top, bottom, left, right)


def _pool(layer: graph.MaxPool | graph.AvgPool, x: Value, own: Sides) -> Value:
    bare, padding = _take_padding(x, own)
    result = apply(replace(layer, padding=padding), [_as_map(bare)])
    if result.held[1:] != tuple(axis.outputs for axis in layer.window(graph.Shape(*x.shape))):
        raise Unsupported(f"ceil_mode starts a window in the padding of {x.padding}. Pad less.")
    return result


def like(x: Value, layer: graph.Layer, weights: dict[str, Weight] | None = None) -> Value:
    """Applies a layer whose output has the shape of its input."""
    return replace(apply(layer, [_plain(x)], weights), shape=x.shape)


def apply(layer: graph.Layer, inputs: Sequence[Value], weights: dict[str, Weight] | None = None) -> Value:
    shapes = [x.held for x in inputs]
    try:
        checks.check_layer(replace(layer, inputs=tuple(x.step.name for x in inputs)))
        layer.check_inputs(shapes, [layer.flattens] * len(inputs))
        held = output_shape(layer, shapes)
    except InputError as error:
        raise Unsupported(str(error).removeprefix(f"{layer.title}: ")) from None
    return Value(Step(layer.name, tuple(x.step for x in inputs), layer, weights or {}), tuple(held), held)


def _present(**parts: Weight | None) -> dict[str, Weight]:
    return {part: weight for part, weight in parts.items() if weight}


def _frozen(weights: Mapping[str, Weight]) -> Frozen:
    parts: Frozen = ("weight", "bias")
    return tuple(part for part in parts if part in weights and weights[part].frozen)
