"""Builds a forward or backward tile, and the path by which its weights reach it."""

from dataclasses import dataclass
from functools import partial

from gradchain.hwgen.graph import Node, Shape
from gradchain.hwgen.kernels.scan import Scan, make_scan
from gradchain.hwgen.kernels.stores import Transpose
from gradchain.hwgen.kernels.stream import Stream, length
from gradchain.hwgen.kernels.tiles import Convolve, Tile
from gradchain.hwgen.manifest import Content, Span, Tiling
from gradchain.hwgen.plan.builders.regrouping import regroup
from gradchain.hwgen.plan.builders.stores import memory_word, weight_banks
from gradchain.hwgen.plan.builders.streams import amended, flat, sum_type
from gradchain.hwgen.plan.builders.tiles import convolution_tile, depthwise_tile
from gradchain.hwgen.plan.circuit import Circuit, TooSlowError, signal
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.plan.storage import Store
from gradchain.hwgen.support.sizes import MAX_LINK_BITS, ceil_div

_MAX_TRANSPOSE_LANES = 8  # its logic grows as their square
_DRAIN_SLOWDOWN = 1.01  # that a tile may take on, for the sake of fewer rounding lanes


@dataclass(frozen=True)
class Convolution:
    """This is the sums for some of a layer's output channels or, going backward, of its input channels."""

    name: str
    node: Node
    channels: Span
    backward: bool
    store: Store

    @property
    def streamed(self) -> bool:
        return self.store.place != "local"

    @property
    def shape(self) -> Shape:
        """Returns of the tensor that the sums are part of."""
        return self.node.input if self.backward else self.node.output

    @property
    def summed(self) -> int:
        return self.node.group_outputs if self.backward else self.node.group_inputs

    @property
    def sources(self) -> Span:
        return meeting(self.node, self.channels, inputs=self.backward)


def meeting(node: Node, channels: Span, *, inputs: bool) -> Span:
    """Returns the outputs that some `inputs` of one group meet, or else the inputs that some outputs do."""
    if node.depthwise:
        return channels
    own, other = (
        (node.group_inputs, node.group_outputs) if inputs else (node.group_outputs, node.group_inputs)
    )
    group = channels[0] // own
    return group * other, (group + 1) * other


def fold_of(node: Node, source: Stream) -> int:
    """Returns the pixels in each of the source's positions."""
    return source.carries.channels[1] // node.input.channels


def convolve(
    circuit: Circuit, pace: Pace, job: Convolution, source: Stream, bank: Stream, merged: Stream
) -> tuple[Stream, int]:
    """Returns the sums, and their width. Once rounded they will be part of the stream `merged`."""
    request, node, count = pace.request, job.node, length(job.channels)
    fold = 1 if job.backward else fold_of(node, source)
    most_parts = pace.most_parts(count, merged, job.shape.pixels)
    grain = 1  # the lanes in which stored weights are transposed
    if job.streamed and not job.backward and fold == 1:
        weights = node.window.taps * job.summed * count
        if pace.storage[node.name].update_samples:
            # Within the update's samples, its regrouping also has to let the other slices' weights go by.
            weights = round(weights / max(1 - bank.beats / pace.update_cycles(node), 0.1))
        grain = min(pace.update_lanes(node, weights, job.summed), _MAX_TRANSPOSE_LANES)
    tile = _choose_tile(pace, job, 1 if fold > 1 else pace.most_words(source), most_parts, grain)
    scan = make_scan(node.window, tile.n, backward=job.backward, pass_rows=job.store.rows, fold=fold)
    if fold > 1:
        pixels = regroup(circuit, f"{job.name}_pixels", source, tile.k * fold)
    else:
        width = tile.m if node.depthwise else tile.k
        pixels = regroup(circuit, f"{job.name}_pixels", source, width, job.sources)
    # Going back, a bank's beats lie along the channels that are summed.
    along_sum = job.backward and not node.depthwise
    if job.streamed:
        blocks = _from_store(circuit, pace, job, tile, bank, grain)
    elif along_sum:
        blocks = regroup(circuit, f"{job.name}_weights", bank, tile.k)
    else:
        blocks = regroup(circuit, f"{job.name}_weights", bank, tile.m, job.channels)
    lanes = _drained_lanes(pace, job, tile, scan, 1 if node.depthwise else pixels.words, most_parts)
    bits = request.sum_bits((node.window.overlap if job.backward else node.window.taps) * job.summed)
    content = Content(
        tensor=f"{node.error_tensor if job.backward else node.output_tensor}.sums",
        channels=job.channels,
        origin=job.channels[0],
        positions=job.shape.pixels,
        tiling=Tiling(channels=tile.m, strips=tile.n, columns=len(scan.columns)),
        private=scan.pass_rows > 1,
    )
    sums = signal(job.name, sum_type(bits), lanes, content)
    tiled = (pixels, sums, tile, scan, node.depthwise, bits, request.board.packing, request.products_per_dsp)
    circuit.add(job.name, Convolve(*tiled, job.streamed, blocks, job.backward, job.channels, job.summed))
    return sums, bits


def _choose_tile(pace: Pace, job: Convolution, words: int, groups: int, grain: int) -> Tile:
    work = (pace.request, job.node, length(job.channels), pace.period)
    if job.node.depthwise:
        return depthwise_tile(*work, backward=job.backward, words=words, groups=groups)
    rows = job.store.rows if job.streamed else None
    return convolution_tile(
        *work, backward=job.backward, words=words, groups=groups, pass_rows=rows, grain=grain
    )


def _drained_lanes(pace: Pace, job: Convolution, tile: Tile, scan: Scan, words: int, most_parts: int) -> int:
    """Returns the lanes of sums that leave at once, if a tap sums `words`.

    Rounding is dear, so they are as few as keeps the tile from waiting.
    """
    count = length(job.channels)
    cycles = partial(tile.cycles, scan, count, words)
    allowed = pace.period if job.node.depthwise else min(cycles(tile.m) * _DRAIN_SLOWDOWN, pace.period)
    lanes = next(
        lanes
        for lanes in range(ceil_div(count, most_parts), tile.m + 1)
        if tile.m % lanes == 0 and cycles(lanes) <= allowed
    )
    if lanes * pace.request.bits > MAX_LINK_BITS:
        raise TooSlowError
    return lanes


def _from_store(
    circuit: Circuit, pace: Pace, job: Convolution, tile: Tile, bank: Stream, grain: int
) -> Stream:
    """Returns blocks of weights for every pass, in beats of one result channel's TK lanes."""
    request, name, count = pace.request, f"{job.name}_weights", length(job.channels)
    taps, groups, words = job.node.window.taps, ceil_div(count, tile.m), ceil_div(job.summed, tile.k)
    lag = request.lag_of(job.node)
    passes = sum(ceil_div(run * job.shape.height, job.store.rows) for run in (lag, request.batch_size - lag))
    traffic = passes * taps * count * job.summed * request.bits / (request.batch_size * pace.period)
    bits, burst = memory_word(traffic, job.store.place)
    if job.backward:
        # The bank comes input by input, which is how a backward tile takes it.
        ordered = bank.holding(amended(bank, private=True))
        rounds, piece, last_piece = taps, tile.m, (count - 1) % tile.m + 1
    else:
        own = regroup(circuit, f"{name}_own", bank, grain, job.channels)
        rounds, piece, last_piece = taps * words, 1, 1
        content = flat(bank.carries, rounds * groups, tile.m * tile.k)
        ordered = signal(f"{name}_transpose", bank.type, grain, content)
        circuit.add(ordered.name, Transpose(own, ordered, tile, groups, words, own.words, job.summed))
    stored = regroup(circuit, f"{name}_words", ordered, bits // request.bits)
    blocks = weight_banks(
        circuit,
        f"{name}_store",
        stored,
        job.store.place,
        backward=job.backward,
        rows=(job.shape.height, job.store.rows),
        burst=burst,
        rounds=rounds,
        pieces=(piece * stored.words, last_piece * stored.words),
        passes=passes,
    )
    return regroup(circuit, name, blocks, tile.k)
