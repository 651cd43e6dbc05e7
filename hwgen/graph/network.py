"""A checked sequence of layers that ends in softmax cross-entropy, and the names of its tensors."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Integral

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph.layers import AvgPool, Conv, Dense, Dropout, Flatten, Layer, MaxPool, ReLU
from gradchain.hwgen.graph.window import Shape, Window

# Every other tensor's name holds a dot, so no layer's name can collide with these.
INPUT = "input"
LOSS_ERROR = "loss_error"

MAX_DROPOUT = 0.99
_LAYER_TYPES = (Conv, Dense, MaxPool, AvgPool, ReLU, Dropout, Flatten)


@dataclass(frozen=True)
class Node:
    """A layer in its place. Flatten makes no node: a dense layer reads the feature map as it is."""

    layer: Conv | Dense | MaxPool | AvgPool | ReLU | Dropout
    input: Shape
    output: Shape
    window: Window
    needs_backward: bool  # some earlier layer learns
    rectified: bool  # a ReLU comes next, so only positive outputs matter
    gives_logits: bool
    # A max pool after a rounded and rectified output. It does that ReLU's work: zeros win no errors.
    absorbs_relu: bool

    @property
    def name(self) -> str:
        return self.layer.name

    @cached_property
    def weighted(self) -> bool:
        return isinstance(self.layer, Conv | Dense)

    @property
    def output_tensor(self) -> str:
        return f"{self.name}.output"

    @property
    def error_tensor(self) -> str:
        """The loss's gradient with respect to this layer's input."""
        return f"{self.name}.error"

    @property
    def mask_tensor(self) -> str:
        return f"{self.name}.mask"

    @property
    def weight(self) -> str:
        return f"{self.name}.weight"

    @property
    def bias(self) -> str | None:
        return f"{self.name}.bias" if isinstance(self.layer, Conv | Dense) and self.layer.bias else None

    @property
    def rounds_output(self) -> bool:
        """Whether the output is a rounded sum with its own exponent, or keeps the input's."""
        return self.weighted or isinstance(self.layer, AvgPool | Dropout)

    @property
    def rounds_error(self) -> bool:
        overlaps = any(axis.kernel > axis.stride and axis.outputs > 1 for axis in self.window)
        return self.needs_backward and (self.rounds_output or overlaps)

    @property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        """Shapes by name, as in a PyTorch `state_dict`."""
        if not self.weighted:
            return {}
        rows, columns = self.window
        dense = isinstance(self.layer, Dense)
        fan_in = (self.input.size,) if dense else (self.input.channels, rows.kernel, columns.kernel)
        shapes: dict[str, tuple[int, ...]] = {self.weight: (self.output.channels, *fan_in)}
        if self.bias:
            shapes[self.bias] = (self.output.channels,)
        return shapes

    @cached_property
    def weight_count(self) -> int:
        return self.output.channels * self.input.channels * self.window.taps if self.weighted else 0

    @cached_property
    def forward_macs(self) -> int:
        return self.weight_count * self.output.pixels


@dataclass(frozen=True)
class Network:
    name: str
    input_shape: tuple[int, int, int]
    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        _check_name(self.name)
        object.__setattr__(self, "input_shape", _checked_shape(self.input_shape))
        object.__setattr__(self, "layers", tuple(self.layers))
        for layer in self.layers:
            _check_layer(layer)
        for name, uses in Counter(layer.name for layer in self.layers).items():
            if uses > 1:
                raise InputError(f"{uses} layers are named {name!r}. Give each layer a name of its own.")
        if not self.parameters:
            raise InputError(f"{self.name} has nothing to train. Add a convolution or a dense layer.")
        last = self.nodes[-1]
        if last.output.pixels > 1 or last.output.channels < 2:
            raise InputError(
                f"{last.name}: the network's output is {last.output}, but the loss needs one value for each "
                "of two or more classes. End with a dense layer or a pool over the whole map."
            )

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        layers = [layer for layer in self.layers if not isinstance(layer, Flatten)]
        nodes: list[Node] = []
        shape, learns = Shape(*self.input_shape), False
        for layer, following in zip(layers, [*layers[1:], None], strict=False):
            window = layer.window(shape)
            _check_window(layer, shape, window)
            channels = layer.channels if isinstance(layer, Conv | Dense) else shape.channels
            output = Shape(channels, window.rows.outputs, window.columns.outputs)
            absorbs = (
                isinstance(layer, MaxPool)
                and len(nodes) > 1
                and nodes[-2].rounds_output
                and nodes[-2].rectified
            )
            nodes.append(
                Node(
                    layer,
                    shape,
                    output,
                    window,
                    learns,
                    isinstance(following, ReLU),
                    following is None,
                    absorbs,
                )
            )
            shape, learns = output, learns or nodes[-1].weighted
        _check_flattening(self.layers, nodes)
        return tuple(nodes)

    @cached_property
    def stages(self) -> tuple[tuple[Node, ...], ...]:
        """Each layer with weights, and then those without that follow it."""
        starts = [index for index, node in enumerate(self.nodes) if node.weighted]
        return tuple(self.nodes[start:end] for start, end in pairwise([*starts, len(self.nodes)]))

    @property
    def classes(self) -> int:
        return self.nodes[-1].output.channels

    @cached_property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for node in self.nodes for name, shape in node.parameters.items()}

    @cached_property
    def operations(self) -> int:
        """Operations to train on one image: two for each multiply-accumulate."""
        return sum(2 * node.forward_macs * (2 + node.needs_backward) for node in self.nodes)


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise InputError(f"{name!r} is not a name. The network and each layer take theirs first, as text.")


def _checked_shape(shape: object) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, Iterable) else ()
    if len(sizes) != 3 or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise InputError(f"The input shape is {shape}. Give three positive sizes: C, H, W.")
    return tuple(map(int, sizes))


def _check_layer(layer: object) -> None:
    if not isinstance(layer, _LAYER_TYPES):
        raise InputError(
            f"{layer!r} is not a layer. Make each with one of gradchain.hwgen.graph's: "
            f"{', '.join(kind.__name__ for kind in _LAYER_TYPES)}."
        )
    _check_name(layer.name)
    for argument in ("bias", "ceil_mode", "count_include_pad"):
        if not isinstance(value := getattr(layer, argument, False), bool):
            raise InputError(f"{layer.name}: {argument} is {value!r}. Give True or False.")
    if isinstance(layer, Dropout) and not (isinstance(layer.p, int | float) and 0 <= layer.p <= MAX_DROPOUT):
        raise InputError(f"{layer.name}: it drops a share of {layer.p!r}. Give 0 to {MAX_DROPOUT}.")
    for argument, lengths in (("channels", ()), ("kernel", (2,)), ("stride", (2,)), ("padding", (2, 4))):
        value = getattr(layer, argument, 1)
        if value is None and argument == "stride" and isinstance(layer, MaxPool | AvgPool):
            continue
        sizes = value if isinstance(value, tuple) and len(value) in lengths else (value,)
        if not all(type(size) is int for size in sizes):
            tuples = "".join(f", or a tuple of {length}" for length in lengths)
            raise InputError(f"{layer.name}: {argument} is {value!r}. Give an int{tuples}.")


def _check_window(layer: Layer, shape: Shape, window: Window) -> None:
    if isinstance(layer, Conv | Dense) and layer.channels < 1:
        raise InputError(f"{layer.name}: it has {layer.channels} output channels. Give it one or more.")
    for axis in window:
        if min(axis.kernel, axis.stride) < 1 or min(axis.before, axis.after) < 0:
            raise InputError(
                f"{layer.name}: kernel {axis.kernel}, stride {axis.stride} and padding "
                f"({axis.before}, {axis.after}) make no window. Use a kernel and a stride of 1 or more "
                "and padding of 0 or more."
            )
        if axis.outputs < 1:
            raise InputError(
                f"{layer.name}: a kernel of {axis.kernel} does not fit its {shape} input. "
                "Use a smaller kernel, more padding or a larger input."
            )
        padding = max(axis.before, axis.after)
        if isinstance(layer, MaxPool | AvgPool) and padding >= axis.kernel:
            raise InputError(
                f"{layer.name}: padding of {padding} leaves a window of {axis.kernel} with nothing to pool. "
                "Use less padding than the kernel's size."
            )


def _check_flattening(layers: tuple[Layer, ...], nodes: list[Node]) -> None:
    flat = False
    inputs = {node.name: node.input for node in nodes}
    for layer in layers:
        if isinstance(layer, Dense) and not flat and inputs[layer.name].pixels > 1:
            raise InputError(f"{layer.name}: its input is a {inputs[layer.name]} map. Flatten it first.")
        if flat and isinstance(layer, Conv | MaxPool | AvgPool):
            raise InputError(f"{layer.name}: its input is already flat. Move it before the flatten.")
        flat = flat or isinstance(layer, Flatten | Dense)
