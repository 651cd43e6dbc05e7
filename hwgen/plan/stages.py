"""The network as stages, and the streams between them, for one trial period."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from gradchain.hwgen.graph import AvgPool, MaxPool, Network, Node, Shape
from gradchain.hwgen.graph.network import INPUT, LOSS_ERROR
from gradchain.hwgen.manifest import Content, LaneType
from gradchain.hwgen.numbers import BIAS_BITS, output_bits
from gradchain.hwgen.plan.circuit import MAX_LINK_BITS, signal
from gradchain.hwgen.plan.latency import round_trips
from gradchain.hwgen.plan.netlist import Stream, ceil_div, lane_bits, signed_type
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.sweep import make_sweep

UPDATE_DSPS = 6  # for each lane
MAX_UPDATE_LANES = 16
# A stream that many kernels regroup should be idle most of the time, since regrouping adds steps.
_STREAM_LOAD = 0.25
_LEAST_LANES = 8


@dataclass(frozen=True)
class Stage:
    """A layer with weights, and the layers without that follow it."""

    node: Node
    tail: tuple[Node, ...]
    input: Stream
    output: Stream  # after the tail
    returning: Stream  # the error of `output`
    error: Stream  # the error of the node's own output
    weights: Stream
    biases: Stream | None

    @property
    def backward_channels(self) -> int:
        """What backward slices are cut by. The first layer has few inputs and no errors to send."""
        return self.node.input.channels if self.node.needs_backward else self.node.output.channels


@dataclass(frozen=True)
class Pace:
    """What every kernel must keep up with."""

    request: Request
    period: int  # cycles for each sample

    @cached_property
    def update_cycles(self) -> float:
        """The time for an update that best trades its DSPs against the tiles', which wait for it."""
        network, batch = self.request.network, self.request.batch_size
        weights = sum(math.prod(shape) for shape in network.parameters.values())
        tile_dsp_cycles = batch * network.operations / 2 / self.request.products_per_dsp
        return batch * self.period * min(math.sqrt(UPDATE_DSPS * weights / tile_dsp_cycles), 1)

    @cached_property
    def stash_samples(self) -> dict[str, int]:
        trips = round_trips(self.request, self.period)
        return {name: math.ceil(cycles / self.period) + 1 for name, cycles in trips.items()}

    @cached_property
    def identifiers(self) -> dict[str, str]:
        return identifiers(self.request.network)

    def update_lanes(self, weights: int, outputs: int) -> int:
        return min(_power_of_two(weights / self.update_cycles), MAX_UPDATE_LANES, outputs)

    def lanes(self, channels: int, lane_type: LaneType, beats: float) -> int:
        """For a stream that may take `beats` for each position."""
        wanted = max(_power_of_two(channels / beats), _LEAST_LANES)
        return min(wanted, channels, MAX_LINK_BITS // lane_bits(lane_type))

    def image(self, name: str, tensor: str, shape: Shape, lane_type: LaneType, visits: int = 0) -> Stream:
        """A whole tensor. `visits` is how many pixels its busiest reader takes up in a sample."""
        beats = min(_STREAM_LOAD * self.period / shape.pixels, max(self.period // max(visits, 1), 1))
        content = Content(tensor=tensor, channels=(0, shape.channels), origin=0, positions=shape.pixels)
        return signal(name, lane_type, self.lanes(shape.channels, lane_type, beats), content)

    @cached_property
    def head(self) -> tuple[Node, ...]:
        """Layers before the first with weights."""
        return tuple(
            node for node in self.request.network.nodes if not (node.needs_backward or node.weighted)
        )

    @cached_property
    def samples(self) -> Stream:
        shape = self.request.network.nodes[0].input
        return self.image("samples", INPUT, shape, self.request.operand)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        nodes, operand = self.request.network.nodes, self.request.operand
        starts = [index for index, node in enumerate(nodes) if node.weighted]
        errors = [node.error_tensor for node in nodes] + [LOSS_ERROR]
        tensor = self.head[-1].output_tensor if self.head else INPUT
        source = self.image("0.input", tensor, nodes[starts[0]].input, operand)
        stages = []
        for index, (start, end) in enumerate(zip(starts, [*starts[1:], len(nodes)], strict=True)):
            node, tail, last = nodes[start], nodes[start + 1 : end], nodes[end - 1]
            output_type = signed_type(output_bits(last, self.request.precision))
            output = self.image(f"{index}.output", last.output_tensor, last.output, output_type)
            # Errors keep one width all the way back through the tail.
            pools = [layer for layer in tail if isinstance(layer.layer, MaxPool | AvgPool)]
            visits = max((make_sweep(pool.window, backward=True).cycles() for pool in pools), default=0)
            error = self.image(f"{index}.error", errors[start + 1], node.output, operand, visits)
            content = output.carries.model_copy(update={"tensor": errors[end]})
            returning = signal(f"{index}.returning", operand, error.lanes, content)
            stages.append(Stage(node, tail, source, output, returning, error, *self._banks(index, node)))
            source = output
        return tuple(stages)

    def _banks(self, index: int, node: Node) -> tuple[Stream, Stream | None]:
        outputs, rows = node.output.channels, node.window.taps * node.input.channels
        content = Content(
            tensor=f"{node.weight}.bank",
            channels=(0, outputs),
            origin=0,
            positions=rows,
            per_batch=True,
            inputs=(0, node.input.channels),
        )
        lanes = self.lanes(outputs, self.request.operand, self.update_cycles / rows / 2)
        weights = signal(f"{index}.weights", self.request.operand, lanes, content)
        if not node.bias:
            return weights, None
        content = Content(
            tensor=f"{node.bias}.bank", channels=(0, outputs), origin=0, positions=1, per_batch=True
        )
        return weights, signal(f"{index}.biases", signed_type(BIAS_BITS), 1, content)

    def most_words(self, source: Stream) -> int:
        """The most beats for each position that a reader may regroup this stream into."""
        return self.period // source.carries.positions - source.words + 1

    def most_parts(self, channels: int, whole: Stream, positions: int) -> int:
        """The most beats for each position in which a slice may offer `channels` to a merge."""
        touched = min(ceil_div(channels - 1, whole.lanes) + 1, whole.words)
        return self.period // positions - touched + 1


def _power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def identifiers(network: Network) -> dict[str, str]:
    """Each layer's name as it stands in file names and generated code: harmless, and unlike any other's."""
    names: dict[str, str] = {}
    for position, node in enumerate(network.nodes):
        # With no underscore of its own, a name cannot be mistaken for another's with a role after it.
        name = re.sub("[^a-z0-9]+", "x", node.name.lower())[:32]
        if not re.match("[a-z]", name) or re.fullmatch(r"loss|(board|link)\d.*", name):
            name = f"layer{name}"
        while name in names.values():
            name += f"n{position}"
        names[node.name] = name
    return names
