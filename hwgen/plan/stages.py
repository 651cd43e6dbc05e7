"""Cuts the network into stages, and sizes the streams between them, for one trial period."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

from gradchain.hwgen.design.naming import identifiers
from gradchain.hwgen.graph import Node, Shape, Simple
from gradchain.hwgen.graph.network import INPUT, LOSS_ERROR
from gradchain.hwgen.graph.node import Reader
from gradchain.hwgen.kernels.parameters import UPDATE_DSPS
from gradchain.hwgen.kernels.scan import make_scan
from gradchain.hwgen.kernels.stream import Stream, lane_bits, signed_type
from gradchain.hwgen.manifest import Content, LaneType, Span
from gradchain.hwgen.numbers import BIAS_BITS, output_bits
from gradchain.hwgen.plan.circuit import like, signal
from gradchain.hwgen.plan.latency import BranchLeads, branch_leads, round_trips, stash_samples
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.storage import Storage, StorageByLayer
from gradchain.hwgen.support.sizes import MAX_LINK_BITS, ceil_div, power_of_two

MAX_UPDATE_LANES = 16
# A stream that many kernels regroup should be idle most of the time, since regrouping adds steps.
_STREAM_LOAD = 0.25
_LEAST_LANES = 8
_FOLDED_LOAD = 0.8
_WORKING_LOAD = 0.9
_HEAVY_ERRORS, _CROWDING_ERRORS = 0.3, 0.55  # of a link's rate
_LEAST_PIXEL = 128  # channels: enough to cut among many slices


# A stage's hub is where its slices meet: the merges, the way back through its tail, and its bias.
Kind = Literal["forward", "backward", "hub"]


@dataclass(frozen=True)
class Stage:
    """A stage is a layer and the simple ones after it. A simple layer that starts one is in its tail too."""

    node: Node
    tail: tuple[Node, ...]
    inputs: tuple[Stream, ...]
    output: Stream  # after the tail
    returns: tuple[Stream, ...]  # the errors of `output`, from each of its readers
    readers: tuple[Reader, ...]
    error: Stream  # at the start of the tail
    weights: Stream | None
    biases: Stream | None  # that a tile's sums take, if they are trained
    storage: Storage
    # Set if backward slices undo the tail's one pool themselves, so that only pooled errors cross links.
    winners: Stream | None

    @property
    def input(self) -> Stream:
        return self.inputs[0]

    @property
    def returning(self) -> Stream:
        return self.returns[0]

    @property
    def by_input(self) -> bool:
        """Says how backward slices are cut. A first layer has few inputs and no errors to send."""
        return self.node.needs_backward and not self.node.depthwise

    @cached_property
    def channels(self) -> dict[Kind, int]:
        """Returns what each kind of work is cut by. Without a tile, forward slices do the way back too."""
        node = self.node
        if not node.weighted:
            return {"forward": node.output.channels if node.layer.sliced else 1}
        if not (node.needs_backward or node.trains_weight):
            return {"forward": node.output.channels}
        return {
            "forward": node.output.channels,
            "backward": (node.input if self.by_input else node.output).channels,
        }

    def slices(self, kind: Kind, channels: Span) -> list[Span]:
        """No slice straddles two groups."""
        if self.node.groups == 1 or self.node.depthwise:
            return [channels]
        (first, end), size = channels, self.channels[kind] // self.node.groups
        return list(pairwise([first, *range(first - first % size + size, end, size), end]))


@dataclass(frozen=True)
class Pace:
    """Says what every kernel must keep up with."""

    request: Request
    period: int  # cycles for each sample
    storage: StorageByLayer
    dies: int  # in use on each board

    @cached_property
    def _update_share(self) -> float:
        """Returns the share of a batch's time that best trades the updates' DSPs against the tiles'."""
        request = self.request
        nodes = (node for node in request.network.nodes if node.weighted and node.trains_weight)
        weights = sum(
            node.weight_count for node in nodes if self.storage[node.name].sums.rows <= node.output.height
        )
        tile_dsp_cycles = (
            request.batch_size * max(request.network.operations, 1) / 2 / request.products_per_dsp
        )
        return min(math.sqrt(UPDATE_DSPS * max(weights, 1) / tile_dsp_cycles), 1)

    def update_cycles(self, node: Node) -> float:
        """An update that keeps up with the gradient's last pass delays nothing."""
        stores = self.storage[node.name]
        samples = max(stores.sums.rows / node.output.height, stores.update_samples)
        return self.period * max(self.request.batch_size * self._update_share, samples)

    @cached_property
    def stash_samples(self) -> dict[str, int]:
        given = (self.request, self.period, self.storage)
        return stash_samples(*given, round_trips(*given))

    @cached_property
    def leads(self) -> BranchLeads:
        return branch_leads(self.request, self.period, self.storage)

    @cached_property
    def identifiers(self) -> dict[str, str]:
        return identifiers(self.request.network)

    @cached_property
    def longest_update(self) -> int:
        return max(stores.update_samples for stores in self.storage.values())

    def update_lanes(self, node: Node, weights: int, channels: int) -> int:
        lanes = min(power_of_two(weights / self.update_cycles(node)), MAX_UPDATE_LANES)
        return min(lanes, power_of_two(channels + 1) // 2)

    def lanes(self, channels: int, lane_type: LaneType, beats: float) -> int:
        """Returns the lanes of a stream that may take `beats` for each position."""
        wanted = max(power_of_two(channels / beats), _LEAST_LANES)
        return min(wanted, channels, MAX_LINK_BITS // lane_bits(lane_type))

    def image(self, name: str, tensor: str, shape: Shape, lane_type: LaneType, visits: int = 0) -> Stream:
        """Carries a whole tensor. `visits` is how many pixels its busiest reader takes up in a sample."""
        beats = min(_STREAM_LOAD * self.period / shape.pixels, max(self.period // max(visits, 1), 1))
        content = Content(tensor=tensor, channels=(0, shape.channels), origin=0, positions=shape.pixels)
        return signal(name, lane_type, self.lanes(shape.channels, lane_type, beats), content)

    def working_lanes(self, channels: int, pixels: int, words: int, pause: int = 0) -> int:
        """Returns the fewest that keep the pace, in at most `words` beats a pixel and with `pause`."""
        words = max(min(int(_WORKING_LOAD * self.period - pause) // pixels, words), 1)
        return min(ceil_div(channels, words), MAX_LINK_BITS // self.request.bits)

    @cached_property
    def samples(self) -> Stream:
        """A first layer with a stride can take several pixels in a beat, and may need to."""
        first = self.request.network.nodes[0]
        (channels, height, width), fold = first.input, 1
        while (
            first.weighted
            and first.groups == 1
            and first.input.pixels > fold * _FOLDED_LOAD * self.period
            and math.gcd(first.window.columns.stride, width) % (2 * fold) == 0
            and 2 * fold * channels * self.request.bits <= MAX_LINK_BITS
        ):
            fold *= 2
        samples = self.image(
            "samples", INPUT, Shape(channels * fold, height, width // fold), self.request.operand
        )
        return replace(samples, lanes=channels * fold) if fold > 1 else samples

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        stages: list[Stage] = []
        makers: dict[str, Stage] = {}  # by the last node of each
        for index, group in enumerate(self.request.network.stages):
            inputs = [makers[s.name].output if s.name else self.samples for s in group[0].sources]
            stages.append(self._stage(index, group, inputs, makers.get(group[0].sources[0].name)))
            makers[group[-1].name] = stages[-1]
        return tuple(stages)

    @cached_property
    def cut_nodes(self) -> dict[str, Node]:
        """Returns each stage's first, in the shape that it is cut by."""
        return {stage.node.name: stage.node for stage in self.stages}

    @cached_property
    def blamed(self) -> dict[tuple[str, int], Stream]:
        """Says where each node sends the errors of each of its inputs."""
        return {r: s for stage in self.stages for r, s in zip(stage.readers, stage.returns, strict=False)}

    def _stage(
        self, index: int, group: tuple[Node, ...], inputs: list[Stream], before: Stage | None
    ) -> Stage:
        network, operand, (node, last) = self.request.network, self.request.operand, (group[0], group[-1])
        tail = tuple(each for each in group if isinstance(each.layer, Simple) and not each.absorbed)
        storage = self.storage[node.name]
        if before and storage.update_samples and node.dense:
            grain = math.lcm(inputs[0].lanes, *(stream.lanes for stream in before.returns))
            node, inputs[0] = _as_pixels(node, inputs[0], grain)
        returned = [network.by_name[name].error_for(port) for name, port in last.readers] or [LOSS_ERROR]
        output_type = signed_type(output_bits(last, self.request.precision))
        output = self.image(f"{index}.output", last.output_tensor, last.output, output_type)
        # Errors keep one width all the way back through the tail.
        pools = [layer for layer in tail if layer.layer.slides]
        visits = max((make_scan(pool.window, backward=True).cycles() for pool in pools), default=0)
        tensor, shape = (tail[0].error_tensor, tail[0].input) if tail else (returned[0], node.output)
        error = self.image(f"{index}.error", tensor, shape, operand, visits)
        returns = tuple(
            signal(
                f"{index}.returning{k}", operand, error.lanes, output.carries.model_copy(update={"tensor": t})
            )
            for k, t in enumerate(returned)
        )
        weights, biases = self._banks(index, node, node is not group[0]) if node.weighted else (None, None)
        may_unpool = node.trains_weight and node.weighted
        winners = self._winners(index, tail, returns[0], error) if may_unpool else None
        output = inputs[0] if node.forks else output
        return Stage(
            node, tail, tuple(inputs), output, returns, last.readers, error, weights, biases, storage, winners
        )

    def _link_share(self, stream: Stream) -> float:
        request = self.request
        return stream.beats * stream.bits * request.hertz / self.period / (request.board.link_gbps * 1e9)

    @cached_property
    def last_crowded(self) -> int:
        """Finds the last stage whose streams leave its links no room for a large new bank, or returns -1."""
        crowded = (
            stage.winners and self._link_share(stage.error) > _CROWDING_ERRORS for stage in self.stages
        )
        return max((index for index, full in enumerate(crowded) if full), default=-1)

    def _winners(self, index: int, tail: tuple[Node, ...], returning: Stream, error: Stream) -> Stream | None:
        if self.request.boards == 1 or self._link_share(error) < _HEAVY_ERRORS or len(tail) != 1:
            return None
        # Its errors must be smaller than the slices', with a byte of notes for each, and need no rounding.
        notes = tail[0].saved.notes
        if not (tail[0].layer.slides and notes and notes.type == "uint8_t") or tail[0].rounds_error:
            return None
        return like(returning, f"{index}.winners", notes.tensor, notes.type)

    def _banks(self, index: int, node: Node, taps_first: bool) -> tuple[Stream, Stream | None]:
        outputs, rows = node.output.channels, node.window.taps * node.group_inputs
        content = Content(
            tensor=f"{node.weight}.bank",
            channels=(0, outputs),
            origin=0,
            positions=rows,
            per_batch=True,
            inputs=(0, node.group_inputs),
            taps_first=taps_first,
            form="bank",
        )
        lanes = self.lanes(outputs, self.request.operand, self.update_cycles(node) / rows / 3)
        weights = signal(f"{index}.weights", self.request.operand, lanes, content)
        if node.bias not in node.trained:
            return weights, None
        content = Content(
            tensor=f"{node.bias}.bank", channels=(0, outputs), origin=0, positions=1, per_batch=True
        )
        return weights, signal(f"{index}.biases", signed_type(BIAS_BITS), 1, content)

    def most_words(self, source: Stream) -> int:
        """Returns the most beats for each position that a reader may regroup this stream into."""
        return self.period // source.carries.positions - source.words + 1

    def most_parts(self, channels: int, whole: Stream, positions: int) -> int:
        """Returns the most beats for each position in which a slice may offer `channels` to a merge."""
        touched = min(ceil_div(channels - 1, whole.lanes) + 1, whole.words)
        return self.period // positions - touched + 1


def _as_pixels(node: Node, source: Stream, grain: int) -> tuple[Node, Stream]:
    """Takes a dense layer's flat input as a row of pixels.

    Slices send their new weights in turns, tap by tap. With one tap, each would wait for all of the last.
    """
    size = node.input.channels
    channels = next((c for c in range(grain, size, grain) if c >= _LEAST_PIXEL and size % c == 0), size)
    if node.input.pixels > 1 or channels == size:
        return node, source
    shape = Shape(channels, 1, size // channels)
    content = source.carries.model_copy(update={"channels": (0, channels), "positions": shape.width})
    return replace(node, input=shape, window=node.layer.window(shape)), replace(source, content=content)
