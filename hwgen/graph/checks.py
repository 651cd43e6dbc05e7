"""Refuses layers that make no sense, or no sense where they stand."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields
from numbers import Integral

from gradchain.hwgen.graph.layer import LAYERS, Layer
from gradchain.hwgen.graph.window import Shape, Window
from gradchain.hwgen.support.errors import InputError

MAX_LAYERS = 4096
MAX_TENSOR_VALUES = 2**28  # in one sample
MAX_PARAMETERS = 2**30
MAX_BRANCHES = 42  # that meet or part at one place: one command holds a shift for each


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


def check_layers(network: str, layers: Sequence[Layer]) -> None:
    if len(layers) > MAX_LAYERS:
        raise InputError(
            f"{network} has {len(layers):,} layers, and the limit is {MAX_LAYERS:,}. Use a shallower network."
        )
    for layer in layers:
        check_layer(layer)
    for name, uses in Counter(layer.name for layer in layers).items():
        if uses > 1:
            raise InputError(f"{uses} layers are named {name!r}. Give each layer a name of its own.")


def check_layer(layer: object) -> None:
    if not isinstance(layer, Layer) or layer.implicit:
        known = ", ".join(kind.__name__ for kind in LAYERS.all() if not kind.implicit)
        raise InputError(f"{layer!r} is not a layer. Make each with one of gradchain.hwgen.graph's: {known}.")
    check_name(layer.name)
    if LAYERS.kinds.get(getattr(layer, "kind", "")) is not type(layer):
        raise layer.refusal(f"{type(layer).__name__} is not registered. Decorate it with @LAYERS.register.")
    if not isinstance(layer.inputs, tuple) or not all(isinstance(name, str) for name in layer.inputs):
        raise layer.refusal(f"inputs is {layer.inputs!r}. Give a tuple of layers' names.")
    if (len(layer.inputs) > 1) != layer.joins:
        joins = " or ".join(kind.__name__ for kind in LAYERS.all() if kind.joins)
        wanted = "two or more" if layer.joins else f"one, or join them with {joins}"
        raise layer.refusal(f"it has {len(layer.inputs)} inputs. Name {wanted}.")
    for field in fields(layer):
        if field.type in (bool, "bool") and not isinstance(value := getattr(layer, field.name), bool):
            raise layer.refusal(f"{field.name} is {value!r}. Give True or False.")
    layer.check()


def check_ranges(layer: Layer, **ranges: tuple[float, float]) -> None:
    for argument, (low, high) in ranges.items():
        value = getattr(layer, argument)
        if not (isinstance(value, int | float) and low <= value <= high):
            raise layer.refusal(f"{argument} is {value!r}. Give {low:g} to {high:g}.")


def check_ints(layer: Layer, *, positive: bool = False, **tuple_lengths: tuple[int, ...]) -> None:
    """Each argument must be an int, or a tuple of ints that has one of the given lengths."""
    for argument, lengths in tuple_lengths.items():
        value = getattr(layer, argument)
        sizes = value if isinstance(value, tuple) and len(value) in lengths else (value,)
        if not all(type(size) is int for size in sizes):
            tuples = "".join(f", or a tuple of {length}" for length in lengths)
            raise layer.refusal(f"{argument} is {value!r}. Give an int{tuples}.")
        if positive and min(sizes) < 1:
            raise layer.refusal(f"{argument} is {value!r}. Give 1 or more.")


def check_window(layer: Layer, shape: Shape, window: Window) -> None:
    for axis in window:
        if min(axis.kernel, axis.stride) < 1 or min(axis.before, axis.after) < 0:
            raise layer.refusal(
                f"kernel {axis.kernel}, stride {axis.stride} and padding ({axis.before}, {axis.after}) "
                "make no window. Use a kernel and a stride of 1 or more and padding of 0 or more."
            )
        if axis.outputs < 1:
            raise layer.refusal(
                f"a kernel of {axis.extent} does not fit its {shape} input. "
                "Use a smaller kernel, more padding or a larger input."
            )
