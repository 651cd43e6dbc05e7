"""Holds a checked graph of layers that ends in a loss."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, SerializationInfo, TypeAdapter

from gradchain.hwgen.graph import checks
from gradchain.hwgen.graph.layer import LAYERS, SAMPLE, Layer, Parametric, Simple
from gradchain.hwgen.graph.loss import LOSSES, Loss
from gradchain.hwgen.graph.node import Node, Reader, Source
from gradchain.hwgen.graph.registry import PLUGINS, import_plugins
from gradchain.hwgen.graph.window import Shape
from gradchain.hwgen.support.errors import InputError

# Every other tensor's name holds a dot, so no layer's name can collide with these.
INPUT = "input"
LOSS_ERROR = "loss_error"

# A layer, and the names of the nodes that it reads.
_Linked = tuple[Layer, tuple[str, ...]]


@cache
def _adapter(kind: type) -> TypeAdapter[Layer]:
    return TypeAdapter(kind)


def _loaded(stored: object) -> Layer:
    if isinstance(stored, Layer):
        return stored
    if not (isinstance(stored, dict) and isinstance(kind := stored.get("kind"), str)):
        raise ValueError("a layer must be an object with a kind")
    import_plugins()
    if kind not in LAYERS.kinds:
        raise InputError(
            f"The stored network's {stored.get('name')} is a layer of the kind {kind!r}, which is not "
            f"registered. Import the module that defines it, or name that module in {PLUGINS}. "
            "If a newer release of gradchain wrote it, upgrade."
        )
    return _adapter(LAYERS.kinds[kind]).validate_python(stored)


def _dumped(layer: Layer, info: SerializationInfo) -> Any:
    return _adapter(type(layer)).dump_python(layer, mode="json" if info.mode_is_json() else "python")


@dataclass(frozen=True)
class Network:
    """A layer reads only those before it, and the last gives the logits or the predicted values."""

    name: str
    input_shape: tuple[int, int, int]
    layers: tuple[Annotated[Layer, PlainValidator(_loaded), PlainSerializer(_dumped)], ...]
    loss: str = "cross-entropy"
    forward_only: bool = False  # which freezes every layer

    def __post_init__(self) -> None:
        checks.check_name(self.name)
        object.__setattr__(self, "input_shape", checks.checked_shape(self.input_shape))
        object.__setattr__(self, "layers", tuple(self.layers))
        checks.check_layers(self.name, self.layers)
        if self.loss not in (losses := sorted(LOSSES.kinds)):
            raise InputError(f"There is no loss named {self.loss!r}. Choose {' or '.join(losses)}.")
        object.__setattr__(self, "forward_only", bool(self.forward_only))
        if self.forward_only:
            frozen = (each.as_frozen() if isinstance(each, Parametric) else each for each in self.layers)
            object.__setattr__(self, "layers", tuple(frozen))
        if not (self.parameters if self.forward_only else self.trained):
            remedy = "Unfreeze a layer" if self.parameters else "Add a convolution or a dense layer"
            raise InputError(f"{self.name} has nothing to train. {remedy}.")
        if (count := sum(map(math.prod, self.parameters.values()))) > checks.MAX_PARAMETERS:
            raise InputError(
                f"{self.name} has {count:,} parameters, and the limit is {checks.MAX_PARAMETERS:,}. "
                "Use smaller layers."
            )
        self.criterion.check(self.nodes[-1].name, self.nodes[-1].output)

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Gives each layer's output's shape. A flat one keeps the shape of the map that it came from."""
        shapes, flat = {SAMPLE: Shape(*self.input_shape)}, {SAMPLE: False}
        for layer, names in self._inputs():
            if unknown := [name for name in names if name not in shapes]:
                raise InputError(
                    f"{layer.title}: it reads {unknown[0]!r}, but no layer before it has that name. "
                    "Correct the name, or move that layer earlier."
                )
            given = [shapes[name] for name in names]
            layer.check_inputs(given, [flat[name] for name in names])
            shapes[layer.name] = output_shape(layer, given)
            flat[layer.name] = flat[names[0]] or layer.flattens
        return shapes

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        shapes, linked = self.shapes, _with_forks(self._without_reshapes())
        layers = {layer.name: layer for layer, _ in linked}
        readers: dict[str, list[Reader]] = defaultdict(list)
        for layer, names in linked:
            for port, name in enumerate(names):
                readers[name].append(Reader(layer.name, port))
        nodes: dict[str, Node] = {}
        known = {SAMPLE: Source(SAMPLE, shapes[SAMPLE], False, False)}
        for layer, names in linked:
            own, shape = readers[layer.name], known[names[0]].shape
            if (branches := max(len(own), len(names))) > checks.MAX_BRANCHES:
                raise InputError(
                    f"{layer.title}: {branches} branches meet or part here, and the limit is "
                    f"{checks.MAX_BRANCHES}. Join them in two steps."
                )
            following = layers[own[0].name] if len(own) == 1 else None
            absorbable = layer.ceiling == math.inf and known[names[0]].rounded
            nodes[layer.name] = node = Node(
                layer,
                tuple(known[name] for name in names),
                tuple(own),
                shape,
                shapes.get(layer.name, shape),
                layer.window(shape),
                layer.channel_groups,
                following.ceiling if following else None,
                absorbed=bool(absorbable and following and following.absorbs_relu),
                absorbs_relu=names[0] in nodes and nodes[names[0]].absorbed,
            )
            known[layer.name] = Source(layer.name, node.output, node.learns, node.rounds_output)
        return tuple(nodes.values())

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def stages(self) -> tuple[tuple[Node, ...], ...]:
        """A stage is a node that mixes values or starts a branch, and the simple layers that follow it."""
        stages: dict[str, list[Node]] = {}
        for node in self.nodes:
            before = self.by_name.get(node.sources[0].name)
            follows = isinstance(node.layer, Simple) and before and not before.forks
            stages[node.name] = stages[node.sources[0].name] if follows else []
            stages[node.name].append(node)
        return tuple(tuple(stage) for name, stage in stages.items() if stage[0].name == name)

    @cached_property
    def criterion(self) -> Loss:
        """This is the loss itself, which `loss` names."""
        return LOSSES.kinds[self.loss](self.classes)

    @property
    def real_targets(self) -> bool:
        """Says whether a sample's label is a real value for each output, and not a class."""
        return self.criterion.real_targets

    @property
    def largest_tensor(self) -> int:
        """Counts the values in one sample's largest input or output of a layer."""
        return max(max(node.input.size, node.output.size) for node in self.nodes)

    @property
    def classes(self) -> int:
        """Counts the classes, or in regression the outputs."""
        return self.nodes[-1].output.channels

    @cached_property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for node in self.nodes for name, shape in node.parameters.items()}

    @cached_property
    def trained(self) -> dict[str, Node]:
        """Gives the node of each parameter that is not frozen."""
        return {name: node for node in self.nodes for name in node.trained}

    @cached_property
    def buffers(self) -> dict[str, tuple[int, ...]]:
        """Gives the shapes of the rest of a PyTorch `state_dict`'s floats."""
        return {name: (node.output.channels,) for node in self.nodes for name in node.buffers}

    @cached_property
    def variances(self) -> frozenset[str]:
        """Names the buffers that cannot be negative."""
        return frozenset(pair[1] for node in self.nodes for pair in node.statistics.values() if pair)

    @cached_property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """Gives the shapes of all that a device holds: the parameters and the statistics."""
        statistics = {name: (node.output.channels,) for node in self.nodes for name in node.statistics}
        return self.parameters | statistics

    @cached_property
    def operations(self) -> int:
        return sum(node.operations for node in self.nodes)

    def _inputs(self) -> list[tuple[Layer, tuple[str, ...]]]:
        before = [SAMPLE, *(layer.name for layer in self.layers)]
        return [(layer, layer.inputs or (name,)) for layer, name in zip(self.layers, before, strict=False)]

    def _without_reshapes(self) -> list[_Linked]:
        read = {name for _, names in self._inputs() for name in names}
        if unused := [layer.name for layer in self.layers[:-1] if layer.name not in read]:
            raise InputError(f"{unused[0]}: no layer reads its output. Remove it, or name it as an input.")
        linked: list[_Linked] = []
        reshaped: dict[str, str] = {}
        for layer, names in self._inputs():
            names = tuple(reshaped.get(name, name) for name in names)
            if layer.reshapes:
                reshaped[layer.name] = names[0]
            else:
                linked.append((layer, names))
        return linked


def output_shape(layer: Layer, inputs: list[Shape]) -> Shape:
    window = layer.window(inputs[0])
    checks.check_window(layer, inputs[0], window)
    shape = Shape(layer.output_channels(inputs), window.rows.outputs, window.columns.outputs)
    checks.check_size(f"{layer.title}: its output", shape)
    return shape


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
                result.append((LAYERS.kinds["fork"](forks[name]), (name,)))
        result.append((layer, tuple(forks.get(name, name) for name in names)))
    return result
