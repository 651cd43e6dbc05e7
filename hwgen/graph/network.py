"""A checked graph of layers that ends in a loss."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph import checks
from gradchain.hwgen.graph.layers import (
    SAMPLE,
    AnyLayer,
    Concat,
    Conv,
    Dense,
    Flatten,
    Fork,
    Layer,
    MaxPool,
    Norm,
    ReLU,
    Simple,
)
from gradchain.hwgen.graph.node import Node, Reader, Source
from gradchain.hwgen.graph.task import Loss
from gradchain.hwgen.graph.window import Shape

# Every other tensor's name holds a dot, so no layer's name can collide with these.
INPUT = "input"
LOSS_ERROR = "loss_error"

# A layer, and the names of the nodes that it reads.
_Linked = tuple[AnyLayer | Fork, tuple[str, ...]]


@dataclass(frozen=True)
class Network:
    """A layer reads only those before it, and the last gives the logits or the predicted values."""

    name: str
    input_shape: tuple[int, int, int]
    layers: tuple[Layer, ...]
    loss: Loss = "cross-entropy"
    forward_only: bool = False  # which freezes every layer

    def __post_init__(self) -> None:
        checks.check_name(self.name)
        object.__setattr__(self, "input_shape", checks.checked_shape(self.input_shape))
        object.__setattr__(self, "layers", tuple(self.layers))
        checks.check_layers(self.name, self.layers)
        if self.loss not in get_args(Loss):
            raise InputError(f"There is no loss named {self.loss!r}. Choose cross-entropy or mse.")
        object.__setattr__(self, "forward_only", bool(self.forward_only))
        if self.forward_only:
            object.__setattr__(self, "layers", tuple(map(_frozen, self.layers)))
        if not (self.parameters if self.forward_only else self.trained):
            remedy = "Unfreeze a layer" if self.parameters else "Add a convolution or a dense layer"
            raise InputError(f"{self.name} has nothing to train. {remedy}.")
        if (count := sum(map(math.prod, self.parameters.values()))) > checks.MAX_PARAMETERS:
            raise InputError(
                f"{self.name} has {count:,} parameters, and the limit is {checks.MAX_PARAMETERS:,}. "
                "Use smaller layers."
            )
        checks.check_output(self.nodes[-1].name, self.nodes[-1].output, regresses=self.regresses)

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of each layer's output. A flat one keeps the shape of the map that it came from."""
        shapes, flat = {SAMPLE: Shape(*self.input_shape)}, {SAMPLE: False}
        for layer, names in self._inputs():
            if unknown := [name for name in names if name not in shapes]:
                raise InputError(
                    f"{layer.title}: it reads {unknown[0]!r}, but no layer before it has that name. "
                    "Correct the name, or move that layer earlier."
                )
            given = [shapes[name] for name in names]
            checks.check_sources(layer, given, [flat[name] for name in names])
            shapes[layer.name] = output_shape(layer, given)
            flat[layer.name] = flat[names[0]] or isinstance(layer, Flatten | Dense)
        return shapes

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        shapes, linked = self.shapes, _with_forks(self._without_flattens())
        layers = {layer.name: layer for layer, _ in linked}
        readers: dict[str, list[Reader]] = defaultdict(list)
        for layer, names in linked:
            for port, name in enumerate(names):
                readers[name].append(Reader(layer.name, port))
        nodes: dict[str, Node] = {}
        known = {SAMPLE: Source(SAMPLE, shapes[SAMPLE], False)}
        for layer, names in linked:
            own, shape = readers[layer.name], known[names[0]].shape
            if (branches := max(len(own), len(names))) > checks.MAX_BRANCHES:
                raise InputError(
                    f"{layer.title}: {branches} branches meet or part here, and the limit is "
                    f"{checks.MAX_BRANCHES}. Join them in two steps."
                )
            following = layers[own[0].name] if len(own) == 1 else None
            nodes[layer.name] = node = Node(
                layer,
                tuple(known[name] for name in names),
                tuple(own),
                shape,
                shapes.get(layer.name, shape),
                layer.window(shape),
                following if isinstance(following, ReLU) else None,
                isinstance(layer, MaxPool) and _is_absorbable(nodes, names[0]),
            )
            known[layer.name] = Source(layer.name, node.output, node.learns)
        return tuple(nodes.values())

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def stages(self) -> tuple[tuple[Node, ...], ...]:
        """Each node that mixes values or starts a branch, and then the simple layers that follow it."""
        stages: dict[str, list[Node]] = {}
        for node in self.nodes:
            before = self.by_name.get(node.sources[0].name)
            follows = isinstance(node.layer, Simple) and before and not isinstance(before.layer, Fork)
            stages[node.name] = stages[node.sources[0].name] if follows else []
            stages[node.name].append(node)
        return tuple(tuple(stage) for name, stage in stages.items() if stage[0].name == name)

    @property
    def regresses(self) -> bool:
        return self.loss == "mse"

    @property
    def classes(self) -> int:
        """Or in regression, its outputs."""
        return self.nodes[-1].output.channels

    @cached_property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for node in self.nodes for name, shape in node.parameters.items()}

    @cached_property
    def trained(self) -> dict[str, Node]:
        """The parameters that are not frozen, and their layers."""
        return {name: node for node in self.nodes for name in node.trained}

    @cached_property
    def buffers(self) -> dict[str, tuple[int, ...]]:
        """The rest of a PyTorch `state_dict`'s floats."""
        return {name: (node.output.channels,) for node in self.nodes for name in node.buffers}

    @cached_property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of all that a device holds: the parameters, and each normalisation's statistics."""
        statistics = {name: (node.output.channels,) for node in self.nodes for name in node.statistics}
        return self.parameters | statistics

    @cached_property
    def operations(self) -> int:
        return sum(node.operations for node in self.nodes)

    def _inputs(self) -> list[tuple[AnyLayer, tuple[str, ...]]]:
        before = [SAMPLE, *(layer.name for layer in self.layers)]
        return [(layer, layer.inputs or (name,)) for layer, name in zip(self.layers, before, strict=False)]

    def _without_flattens(self) -> list[_Linked]:
        read = {name for _, names in self._inputs() for name in names}
        if unused := [layer.name for layer in self.layers[:-1] if layer.name not in read]:
            raise InputError(f"{unused[0]}: no layer reads its output. Remove it, or name it as an input.")
        linked: list[_Linked] = []
        flattened: dict[str, str] = {}
        for layer, names in self._inputs():
            names = tuple(flattened.get(name, name) for name in names)
            if isinstance(layer, Flatten):
                flattened[layer.name] = names[0]
            else:
                linked.append((layer, names))
        return linked


def output_shape(layer: AnyLayer, inputs: list[Shape]) -> Shape:
    window = layer.window(inputs[0])
    checks.check_window(layer, inputs[0], window)
    channels = inputs[0].channels
    if isinstance(layer, Conv | Dense):
        channels = layer.channels
    elif isinstance(layer, Concat):
        channels = sum(shape.channels for shape in inputs)
    shape = Shape(channels, window.rows.outputs, window.columns.outputs)
    checks.check_size(f"{layer.title}: its output", shape)
    return shape


def _frozen(layer: Layer) -> Layer:
    if isinstance(layer, Conv | Dense):
        return replace(layer, frozen=("weight", "bias"))
    return replace(layer, fixed=True) if isinstance(layer, Norm) else layer


def _with_forks(linked: list[_Linked]) -> list[_Linked]:
    uses = Counter(name for _, names in linked for name in names)
    taken, forks, result = {layer.name for layer, _ in linked}, dict[str, str](), list[_Linked]()
    for layer, names in linked:
        for name in names:
            if uses[name] > 1 and name not in forks:
                forks[name] = f"{name or INPUT}.fork"
                while forks[name] in taken:
                    forks[name] += "_"
                taken.add(forks[name])
                result.append((Fork(forks[name]), (name,)))
        result.append((layer, tuple(forks.get(name, name) for name in names)))
    return result


def _is_absorbable(nodes: dict[str, Node], name: str) -> bool:
    """Whether it is a plain ReLU after a rounded output."""
    relu = nodes.get(name)
    if not relu or not isinstance(relu.layer, ReLU) or relu.layer.cap:
        return False
    before = nodes.get(relu.sources[0].name)
    return before is not None and before.rounds_output
