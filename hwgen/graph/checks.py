"""Refuses layers that make no sense, or no sense where they stand."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import get_args

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph.layers import (
    AdaptiveAvgPool,
    Add,
    AnyLayer,
    AvgPool,
    Concat,
    Conv,
    Dense,
    Dropout,
    Join,
    LeakyReLU,
    LocalResponseNorm,
    MaxPool,
    Norm,
    Pool,
    ReLU,
)
from gradchain.hwgen.graph.window import Shape, Window

MAX_LAYERS = 4096
MAX_TENSOR_VALUES = 2**28  # in one sample
MAX_PARAMETERS = 2**30
MAX_BRANCHES = 42  # that meet or part at one place: one command holds a shift for each

_RANGES: dict[type, dict[str, tuple[float, float]]] = {
    Dropout: {"p": (0, 0.99)},
    LeakyReLU: {"slope": (-1, 1)},
    ReLU: {"cap": (2**-20, 2**20)},
    Norm: {"eps": (1e-12, 1000)},
    LocalResponseNorm: {"size": (1, 31), "alpha": (0, 1000), "beta": (0, 2), "k": (1e-6, 1e6)},
}
# The lengths of the tuples that may stand in for one int.
_SIZES = {"channels": (), "groups": (), "kernel": (2,), "stride": (2,), "dilation": (2,), "padding": (2, 4)}


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise InputError(f"{name!r} is not a name. The network and each layer take theirs first, as text.")


def checked_shape(shape: object) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, Iterable) else ()
    if len(sizes) != 3 or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise InputError(f"The input shape is {shape}. Give three positive sizes: C, H, W.")
    checked = tuple(map(int, sizes))
    check_size("The input", Shape(*checked))
    return checked


def check_size(what: str, shape: Shape) -> None:
    if shape.size > MAX_TENSOR_VALUES:
        raise InputError(
            f"{what} is {shape}, and a tensor may hold {MAX_TENSOR_VALUES:,} values for each sample. "
            "Use a smaller input or fewer channels."
        )


def check_layers(network: str, layers: Sequence[AnyLayer]) -> None:
    if len(layers) > MAX_LAYERS:
        raise InputError(
            f"{network} has {len(layers):,} layers, and the limit is {MAX_LAYERS:,}. Use a shallower network."
        )
    for layer in layers:
        check_layer(layer)
    for name, uses in Counter(layer.name for layer in layers).items():
        if uses > 1:
            raise InputError(f"{uses} layers are named {name!r}. Give each layer a name of its own.")


def check_output(name: str, shape: Shape, *, regresses: bool) -> None:
    """Of the last layer, which the loss reads."""
    remedy = "End with a dense layer or a pool over the whole map"
    if shape.pixels == 1 and (regresses or shape.channels > 1):
        return
    if shape.size == 1:
        remedy = "For yes or no, give it two outputs. To predict one value, use --loss mse"
    needed = "a vector" if regresses else "one value for each of two or more classes"
    raise InputError(f"{name}: the network's output is {shape}, but the loss needs {needed}. {remedy}.")


def check_layer(layer: object) -> None:
    if not isinstance(layer, AnyLayer):
        raise InputError(
            f"{layer!r} is not a layer. Make each with one of gradchain.hwgen.graph's: "
            f"{', '.join(kind.__name__ for kind in get_args(AnyLayer))}."
        )
    check_name(layer.name)
    _check_inputs(layer)
    _check_switches(layer)
    _check_ranges(layer)
    _check_sizes(layer)


def _check_inputs(layer: AnyLayer) -> None:
    if not isinstance(layer.inputs, tuple) or not all(isinstance(name, str) for name in layer.inputs):
        raise InputError(f"{layer.title}: inputs is {layer.inputs!r}. Give a tuple of layers' names.")
    if (len(layer.inputs) > 1) != isinstance(layer, Join):
        wanted = "two or more" if isinstance(layer, Join) else "one, or join them with Add or Concat"
        raise InputError(f"{layer.title}: it has {len(layer.inputs)} inputs. Name {wanted}.")


def _check_switches(layer: AnyLayer) -> None:
    for argument in ("bias", "ceil_mode", "count_include_pad", "affine"):
        if not isinstance(value := getattr(layer, argument, False), bool):
            raise InputError(f"{layer.title}: {argument} is {value!r}. Give True or False.")
    if not isinstance(fixed := getattr(layer, "fixed", False), bool) and fixed != "statistics":
        raise InputError(f'{layer.title}: fixed is {fixed!r}. Give True, False or "statistics".')
    frozen = getattr(layer, "frozen", ())
    if not isinstance(frozen, tuple) or not all(part in ("weight", "bias") for part in frozen):
        raise InputError(f'{layer.name}: frozen is {frozen!r}. Give a tuple of "weight" and "bias".')


def _check_ranges(layer: AnyLayer) -> None:
    if isinstance(layer, ReLU) and layer.cap is None:
        return
    for argument, (low, high) in _RANGES.get(type(layer), {}).items():
        value = getattr(layer, argument)
        if not (isinstance(value, int | float) and low <= value <= high):
            raise InputError(f"{layer.title}: {argument} is {value!r}. Give {low:g} to {high:g}.")


def _check_sizes(layer: AnyLayer) -> None:
    own_size = (2,) if isinstance(layer, AdaptiveAvgPool) else ()
    for argument, lengths in (_SIZES | {"size": own_size}).items():
        value = getattr(layer, argument, 1)
        if value is None and argument == "stride" and isinstance(layer, MaxPool | AvgPool):
            continue
        sizes = value if isinstance(value, tuple) and len(value) in lengths else (value,)
        if not all(type(size) is int for size in sizes):
            tuples = "".join(f", or a tuple of {length}" for length in lengths)
            raise InputError(f"{layer.title}: {argument} is {value!r}. Give an int{tuples}.")
        if argument in ("size", "groups", "dilation") and min(sizes) < 1:
            raise InputError(f"{layer.title}: {argument} is {value!r}. Give 1 or more.")


def check_window(layer: AnyLayer, shape: Shape, window: Window) -> None:
    if isinstance(layer, Conv | Dense) and layer.channels < 1:
        raise InputError(f"{layer.title}: it has {layer.channels} output channels. Give it one or more.")
    if isinstance(layer, Conv) and math.gcd(shape.channels, layer.channels) % layer.groups:
        raise InputError(
            f"{layer.title}: {shape.channels} inputs and {layer.channels} outputs do not make "
            f"{layer.groups} equal groups. Use a number of groups that divides both."
        )
    for axis in window:
        if min(axis.kernel, axis.stride) < 1 or min(axis.before, axis.after) < 0:
            raise InputError(
                f"{layer.title}: kernel {axis.kernel}, stride {axis.stride} and padding "
                f"({axis.before}, {axis.after}) make no window. Use a kernel and a stride of 1 or more "
                "and padding of 0 or more."
            )
        if axis.outputs < 1:
            raise InputError(
                f"{layer.title}: a kernel of {axis.extent} does not fit its {shape} input. "
                "Use a smaller kernel, more padding or a larger input."
            )
        padding = max(axis.before, axis.after)
        if isinstance(layer, Pool) and padding >= axis.kernel:
            raise InputError(
                f"{layer.title}: padding of {padding} leaves a window of {axis.kernel} with nothing to pool. "
                "Use less padding than the kernel's size."
            )


def check_sources(layer: AnyLayer, shapes: Sequence[Shape], flat: Sequence[bool]) -> None:
    """A flat input keeps the shape of the map that it came from."""
    is_map = shapes[0].pixels > 1
    if isinstance(layer, Dense) and is_map and not flat[0]:
        raise InputError(f"{layer.title}: its input is a {shapes[0]} map. Flatten it first.")
    if flat[0] and (
        isinstance(layer, Conv | Pool) or (is_map and isinstance(layer, Norm | LocalResponseNorm))
    ):
        raise InputError(f"{layer.title}: its input is already flat. Move it before the flatten.")
    listed = " and ".join(
        f"{shape}{' flattened' * is_flat}" for shape, is_flat in zip(shapes, flat, strict=True)
    )
    mixed = is_map and len(set(flat)) > 1
    if isinstance(layer, Add) and (mixed or len(set(shapes)) > 1):
        raise InputError(f"{layer.title}: it adds {listed}. Give it inputs of one shape.")
    if isinstance(layer, Concat) and (mixed or len({shape[1:] for shape in shapes}) > 1):
        raise InputError(f"{layer.title}: it joins {listed}. Give it inputs of one height and width.")
