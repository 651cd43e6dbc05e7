"""Builds the way from errors to a new bank: the stash, the gradient's tile, its sums and the update."""

from dataclasses import dataclass

from gradchain.hwgen.kernels.scan import make_scan, plain_scan
from gradchain.hwgen.kernels.stores import Accumulate, Untile
from gradchain.hwgen.kernels.stream import Stream, length
from gradchain.hwgen.kernels.tiles import BiasGradient, Gradient, Tile
from gradchain.hwgen.manifest import Content, Span, Tiling
from gradchain.hwgen.numbers import largest
from gradchain.hwgen.plan.builders.convolving import fold_of
from gradchain.hwgen.plan.builders.parameters import update
from gradchain.hwgen.plan.builders.regrouping import regroup
from gradchain.hwgen.plan.builders.stashing import stash
from gradchain.hwgen.plan.builders.stores import hold, place_for
from gradchain.hwgen.plan.builders.streams import amended, private, sum_type
from gradchain.hwgen.plan.builders.tiles import gradient_tile
from gradchain.hwgen.plan.circuit import Circuit, TooSlowError, like, signal
from gradchain.hwgen.plan.stages import Pace, Stage
from gradchain.hwgen.support.sizes import ceil_div, signed_bits

# A store's words are full by the time that this many lanes of masters pass in each cycle.
_MAX_STORED_LANES = 4
_DRAIN_MARGIN = 1.4  # leaves time for regrouping


def weight_part(stage: Stage, inputs: Span, outputs: Span) -> Content:
    """Returns what joins some input channels of one group to some of its outputs."""
    assert stage.weights
    first = inputs[0] % stage.node.group_inputs
    within = (first, first + min(length(inputs), stage.node.group_inputs))
    positions = stage.node.window.taps * length(within)
    return amended(stage.weights, channels=outputs, origin=outputs[0], inputs=within, positions=positions)


@dataclass(frozen=True)
class _Gradient:
    """Builds the gradient of the weights that join some input channels to some output channels."""

    name: str
    stage: Stage
    inputs: Span
    outputs: Span
    tile: Tile
    lanes: int  # that are updated at once
    period: int


def train_weights(
    circuit: Circuit, pace: Pace, stage: Stage, index: int, inputs: Span, outputs: Span
) -> Stream:
    """Returns this slice's part of each new bank, tap by tap and input by input."""
    node, storage, prefix = stage.node, stage.storage, pace.identifiers[stage.node.name]
    part = weight_part(stage, inputs, outputs)
    assert part.inputs
    streamed, folded = storage.sums.place != "local", fold_of(node, stage.input) > 1
    lanes = pace.update_lanes(node, part.positions * length(outputs), length(outputs))
    if storage.masters != "local":
        lanes = min(lanes, _MAX_STORED_LANES)
    # A gradient that falls behind during an update must catch up before the next.
    behind, batch = storage.behind(node.output.height), pace.request.batch_size
    period = pace.period * (batch - behind) // batch
    tile = gradient_tile(
        pace.request,
        node,
        length(part.inputs),
        length(outputs),
        period,
        words=1 if folded else pace.most_words(stage.input),
        groups=pace.most_words(stage.error),
        grain=lanes,
        pass_rows=storage.sums.rows if streamed else None,
    )
    name, pixels = f"{prefix}_gradient_{index}", stage.input
    if not folded:
        pixels = regroup(circuit, f"{name}_pixels", pixels, tile.m if node.depthwise else tile.n, inputs)
    pixels = stash(circuit, pace, f"{prefix}_stash_{index}", node, pixels, storage.stash, behind)
    errors = regroup(circuit, f"{name}_errors", stage.error, tile.m, outputs)
    if behind:
        place = place_for(behind * errors.beats * errors.bits, storage.masters)
        errors = hold(
            circuit,
            f"{name}_backlog",
            errors,
            place,
            "backlog",
            record=errors.beats,
            records=behind,
            cycles=period,
        )
    job = _Gradient(name, stage, inputs, outputs, tile, lanes, period)
    sums, bits = _batch_sums(circuit, pace, job, part, pixels, errors)
    bank = update(circuit, pace, f"{prefix}_update_{index}", node, node.weight, sums, bits, storage.masters)
    return _untile(circuit, job, bank, pixels.words, errors.words) if streamed else bank


def _batch_sums(
    circuit: Circuit, pace: Pace, job: _Gradient, part: Content, pixels: Stream, errors: Stream
) -> tuple[Stream, int]:
    """Returns `part`'s gradient over a batch, and its width. From a store, it comes in the tile's order."""
    request, node, store, tile = pace.request, job.stage.node, job.stage.storage.sums, job.tile
    streamed, fold = store.place != "local", fold_of(node, job.stage.input)
    scan = make_scan(node.window, tile.k, padded=True, pass_rows=store.rows, fold=fold)
    bits = request.sum_bits(node.output.pixels * request.batch_size)
    pass_bits = request.sum_bits(store.rows * node.output.width)
    tiling = Tiling(channels=tile.m, strips=tile.n, columns=pixels.words) if streamed else None
    content = part.model_copy(
        update={"tensor": f"{node.weight}.gradient", "form": "gradient", "tiling": tiling}
    )
    sums = signal(job.name, sum_type(bits), job.lanes, content)
    if streamed:  # the tile gives each pass's totals
        passes = ceil_div(request.batch_size * node.output.height, store.rows)
        totals = private(f"{job.name}.totals", passes, sums.beats * job.lanes, per_batch=True)
        sums = signal(
            job.name, sum_type(pass_bits), _drained_lanes(job, store.rows * len(scan.columns)), totals
        )
    sum_bits, packing = pass_bits if streamed else bits, request.board.packing
    tiled = (pixels, sums, tile, scan, node.depthwise, sum_bits, packing, request.products_per_dsp, streamed)
    error_scan = plain_scan(node.output.height, node.output.width, tile.k, store.rows)
    circuit.add(job.name, Gradient(*tiled, errors, error_scan, job.inputs, job.outputs, pass_bits))
    if streamed:
        whole = _accumulate(circuit, pace, job, sums, bits)
        sums = regroup(circuit, f"{job.name}_finished", whole, job.lanes, content=content)
    return sums, bits


def _drained_lanes(job: _Gradient, scan_steps: int) -> int:
    """Returns the fewest that empty the shadow before the next scan ends."""
    m, n, _ = job.tile
    widths = (lanes for lanes in range(job.lanes, m + 1, job.lanes) if m % lanes == 0)
    return next((lanes for lanes in widths if _DRAIN_MARGIN * n * m / lanes < scan_steps), m)


def _accumulate(circuit: Circuit, pace: Pace, job: _Gradient, totals: Stream, bits: int) -> Stream:
    """Adds up a batch's passes, in sums that circle through their store as whole bytes."""
    name, stage, first = f"{job.name}_sums", job.stage, len(circuit.kernels)
    batch_cycles = pace.request.batch_size * job.period
    passes, values = totals.carries.positions, totals.carries.channels[1]
    size, store = ceil_div(bits, 8), stage.storage.sums
    circling = private(
        f"{stage.node.weight}.partial", max(passes - 1, 1), values * size, per_batch=True, form="partial"
    )
    stored = signal(f"{name}_stored", "uint8_t", totals.lanes * size, circling)
    whole = private(f"{stage.node.weight}.gradient", 1, values, per_batch=True, form="gradient")
    sums = signal(name, sum_type(bits), totals.lanes, whole)
    cycles = batch_cycles * circling.positions / passes
    fetched = hold(
        circuit, f"{name}_store", stored, store.place, "sums", record=totals.words, records=1, cycles=cycles
    )
    circuit.add(name, Accumulate(totals, fetched, stored, sums, (stage.node.output.height, store.rows), bits))
    if any(kernel.batch_cycles > batch_cycles for kernel in circuit.kernels[first:]):
        raise TooSlowError
    return sums


def _untile(circuit: Circuit, job: _Gradient, bank: Stream, words: int, groups: int) -> Stream:
    ordered = signal(f"{bank.name}_untile", bank.type, bank.lanes, amended(bank, tiling=None))
    circuit.add(
        ordered.name, Untile(bank, ordered, job.tile, groups, words, ordered.words, length(job.inputs))
    )
    return ordered


def train_bias(circuit: Circuit, pace: Pace, stage: Stage) -> Stream:
    """Returns the bias's banks. Its gradient is one adder for each lane of the errors, so it is never cut."""
    node, prefix = stage.node, pace.identifiers[stage.node.name]
    assert stage.biases and node.bias
    bits = signed_bits(largest(pace.request.bits) * node.output.pixels * pace.request.batch_size)
    sums = like(stage.biases, f"{prefix}_bias_gradient", f"{node.bias}.gradient", sum_type(bits))
    circuit.add(sums.name, BiasGradient(stage.error, sums, bits))
    return update(circuit, pace, f"{prefix}_bias_update", node, node.bias, sums, bits, "local")
