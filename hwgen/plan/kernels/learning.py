"""From errors to a new bank of weights: the stash, the gradient's tile, its sums and the update."""

from gradchain.hwgen.commands import LOADED_FIELDS, UPDATE_FIELDS, Operation
from gradchain.hwgen.graph import Node
from gradchain.hwgen.manifest import Content, Endpoint, LaneType, Span, Tiling
from gradchain.hwgen.numbers import BIAS_BITS, MASTER_BITS, largest
from gradchain.hwgen.plan.circuit import Circuit, TooSlowError, like, signal
from gradchain.hwgen.plan.cost.memory import UPDATE_DISTANCE
from gradchain.hwgen.plan.kernels.convolving import fold_of
from gradchain.hwgen.plan.kernels.exchange import exchanged
from gradchain.hwgen.plan.kernels.movers import regroup
from gradchain.hwgen.plan.kernels.stashing import stash
from gradchain.hwgen.plan.kernels.stores import hold, place_for, private
from gradchain.hwgen.plan.kernels.tiles import gradient_tile
from gradchain.hwgen.plan.netlist import Stream, ceil_div, length, signed_bits, signed_type
from gradchain.hwgen.plan.stages import Pace, Stage
from gradchain.hwgen.plan.storage import Place
from gradchain.hwgen.plan.sweep import make_sweep, plain_sweep

# A store's words are full by the time that this many lanes of masters pass in each cycle.
_MAX_STORED_LANES = 4


def weight_part(stage: Stage, inputs: Span, outputs: Span) -> Content:
    """What joins some input channels of one group to some of its outputs."""
    assert stage.weights
    first = inputs[0] % stage.node.group_inputs
    within = (first, first + min(length(inputs), stage.node.group_inputs))
    positions = stage.node.window.taps * length(within)
    changed = {"channels": outputs, "origin": outputs[0], "inputs": within, "positions": positions}
    return stage.weights.carries.model_copy(update=changed)


def preload(
    circuit: Circuit, name: str, node: Node, content: Content, lane_type: LaneType, lanes: int
) -> Stream:
    """A frozen parameter's one bank, straight from the host."""
    bank = signal(name, lane_type, lanes, content)
    circuit.add(
        name,
        "preload",
        {},
        {"bank": bank},
        steps=0,
        endpoint=Endpoint(role="preload", layer=node.name, fields=("operation", *LOADED_FIELDS[1:])),
        words=bank.beats,
        load=int(Operation.LOAD),
    )
    return bank


def channel_bank(parameter: str, channels: Span) -> Content:
    """Of a parameter with one value for each channel."""
    return Content(
        tensor=f"{parameter}.bank", channels=channels, origin=channels[0], positions=1, per_batch=True
    )


def train_weights(
    circuit: Circuit, pace: Pace, stage: Stage, index: int, inputs: Span, outputs: Span
) -> Stream:
    """This slice's part of each new bank, tap by tap and input by input."""
    assert stage.weights
    part = weight_part(stage, inputs, outputs)
    assert part.inputs
    request, node, prefix = pace.request, stage.node, pace.identifiers[stage.node.name]
    name, rows, store = f"{prefix}_gradient_{index}", part.positions, stage.storage.sums
    streamed, fold = store.place != "local", fold_of(node, stage.input)
    lanes = pace.update_lanes(node, rows * length(outputs), length(outputs))
    if stage.storage.masters != "local":
        lanes = min(lanes, _MAX_STORED_LANES)
    # A gradient that falls behind during an update must catch up before the next.
    behind = stage.storage.behind(node.output.height)
    period = pace.period * (request.batch_size - behind) // request.batch_size
    tile = gradient_tile(
        request,
        node,
        length(part.inputs),
        length(outputs),
        period,
        words=1 if fold > 1 else pace.most_words(stage.input),
        groups=pace.most_words(stage.error),
        grain=lanes,
        pass_rows=store.rows if streamed else None,
    )
    pixels = stage.input
    if fold == 1:
        pixels = regroup(circuit, f"{name}_pixels", pixels, tile.m if node.depthwise else tile.n, inputs)
    pixels = stash(circuit, pace, f"{prefix}_stash_{index}", node, pixels, stage.storage.stash, behind)
    errors = regroup(circuit, f"{name}_errors", stage.error, tile.m, outputs)
    if behind:
        place = place_for(behind * errors.beats * errors.bits, stage.storage.masters)
        errors = hold(
            circuit, f"{name}_backlog", errors, place, record=errors.beats, records=behind, cycles=period
        )
    sweep = make_sweep(node.window, tile.k, padded=True, pass_rows=store.rows, fold=fold)
    sum_words, columns = (
        node.window.taps * ceil_div(length(part.inputs), tile.n) * errors.words,
        len(sweep.columns),
    )
    bits = request.sum_bits(node.output.pixels * request.batch_size)
    tiling = Tiling(channels=tile.m, strips=tile.n, columns=pixels.words) if streamed else None
    content = part.model_copy(update={"tensor": f"{node.weight}.gradient", "tiling": tiling})
    sums = drained = signal(name, signed_type(max(bits, 32)), lanes, content)
    passes = ceil_div(request.batch_size * node.output.height, store.rows)
    pass_bits = request.sum_bits(store.rows * node.output.width)
    if streamed:
        # The shadow must be empty again by the end of the next sweep, with time to spare for regrouping.
        widths = (w for w in range(lanes, tile.m + 1, lanes) if tile.m % w == 0)
        wide = next((w for w in widths if 1.4 * tile.n * tile.m / w < store.rows * columns), tile.m)
        totals = private(f"{name}.totals", passes, sums.beats * lanes, per_batch=True)
        drained = signal(name, signed_type(max(pass_bits, 32)), wide, totals)
    sweeps = max(store.rows * columns, tile.n * tile.m // drained.lanes if streamed else 0) / store.rows
    circuit.add(
        name,
        "gradient_passes" if streamed else "gradient",
        {"pixels": pixels, "errors": errors},
        {"sums": drained},
        steps=max(round(node.output.height * sweeps * sum_words), pixels.beats, errors.beats),
        batch_steps=0 if streamed else sum_words * tile.n * tile.m // lanes,
        endpoint=Endpoint(role="gradient", layer=node.name, fields=("count",)),
        depthwise=node.depthwise,
        inputs_span=inputs,
        outputs_span=outputs,
        tile=tile,
        sweep=sweep,
        error_sweep=plain_sweep(node.output.height, node.output.width, tile.k, store.rows),
        words=pixels.words,
        groups=errors.words,
        sum_words=sum_words,
        product=signed_type(4 * request.bits),
        row_bits=pass_bits,
        sum_bits=pass_bits if streamed else bits,
    )
    if streamed:
        whole = _accumulate(circuit, pace, f"{name}_sums", stage, drained, bits, period)
        sums = regroup(circuit, f"{name}_finished", whole, lanes, content=content)
    name = f"{prefix}_update_{index}"
    bank = update(circuit, pace, name, node, node.weight, sums, bits, stage.storage.masters)
    if not streamed:
        return bank
    ordered = signal(f"{name}_untile", bank.type, lanes, bank.carries.model_copy(update={"tiling": None}))
    circuit.add(
        ordered.name,
        "untile",
        {"in": bank},
        {"out": ordered},
        steps=bank.beats,
        tile=tile,
        groups=errors.words,
        words=pixels.words,
        beats=ordered.words,
        inputs_count=length(inputs),
    )
    return ordered


def train_bias(circuit: Circuit, pace: Pace, stage: Stage) -> Stream:
    """The bias's banks. Its gradient is one adder for each lane of the errors, so it is never cut."""
    node, prefix = stage.node, pace.identifiers[stage.node.name]
    assert stage.biases and node.bias
    bits = signed_bits(largest(pace.request.bits) * node.output.pixels * pace.request.batch_size)
    sums = like(stage.biases, f"{prefix}_bias_gradient", f"{node.bias}.gradient", signed_type(max(bits, 32)))
    circuit.add(
        sums.name,
        "bias_gradient",
        {"errors": stage.error},
        {"sums": sums},
        steps=stage.error.beats,
        batch_steps=stage.error.words * stage.error.lanes,
        endpoint=Endpoint(role="gradient", layer=node.name, fields=("count",)),
        channels=node.output.channels,
        pixels=node.output.pixels,
        words=stage.error.words,
        sum_bits=bits,
    )
    return update(circuit, pace, f"{prefix}_bias_update", node, node.bias, sums, bits, "local")


def _accumulate(
    circuit: Circuit, pace: Pace, name: str, stage: Stage, totals: Stream, bits: int, period: int
) -> Stream:
    first = len(circuit.kernels)
    passes, values = totals.carries.positions, totals.carries.channels[1]
    size, store = ceil_div(bits, 8), stage.storage.sums
    circling = private(f"{stage.node.weight}.partial", max(passes - 1, 1), values * size, per_batch=True)
    stored = signal(f"{name}_stored", "uint8_t", totals.lanes * size, circling)
    whole = private(f"{stage.node.weight}.gradient", 1, values, per_batch=True)
    sums = signal(name, signed_type(max(bits, 32)), totals.lanes, whole)
    cycles = pace.request.batch_size * period * circling.positions / passes
    fetched = hold(
        circuit, f"{name}_store", stored, store.place, record=totals.words, records=1, cycles=cycles
    )
    circuit.add(
        name,
        "accumulate",
        {"totals": totals, "fetched": fetched},
        {"stored": stored, "sums": sums},
        steps=totals.beats,
        endpoint=Endpoint(
            role="gradient",
            layer=stage.node.name,
            fields=("passes_low", "passes_high"),
            passes=(stage.node.output.height, store.rows),
        ),
        beats=totals.words,
        sum_bits=bits,
    )
    if any(kernel.batch_cycles > pace.request.batch_size * period for kernel in circuit.kernels[first:]):
        raise TooSlowError
    return sums


def update(
    circuit: Circuit,
    pace: Pace,
    name: str,
    node: Node,
    parameter: str,
    sums: Stream,
    sum_bits: int,
    place: Place,
) -> Stream:
    bits = BIAS_BITS if parameter == node.bias or not node.weighted else pace.request.bits
    bank = like(sums, name, f"{parameter}.bank", signed_type(bits))
    if pace.request.whole:
        sums, sum_bits = exchanged(circuit, pace.request, name, node, sums, sum_bits)
    inputs, outputs = {"sums": sums}, {"bank": bank}
    if place != "local":
        lanes = sums.lanes * 2 * (MASTER_BITS + bits) // 8
        content = private(f"{parameter}.state", 1, bank.beats * lanes, per_batch=True)
        outputs["stored"] = stored = signal(f"{name}_stored", "uint8_t", lanes, content)
        cycles = max(bank.beats, pace.update_cycles(node))
        inputs["fetched"] = hold(
            circuit, f"{name}_store", stored, place, record=bank.beats, records=1, cycles=cycles
        )
    circuit.add(
        name,
        "update",
        inputs,
        outputs,
        steps=max(bank.beats, UPDATE_DISTANCE),
        endpoint=Endpoint(role="update", layer=node.name, fields=UPDATE_FIELDS, reports=True),
        words=bank.beats,
        sum_bits=sum_bits,
        bits=bits,
        operations=tuple(operation.name for operation in Operation),
        loaded=LOADED_FIELDS,
        replicated=bool(pace.request.whole),
    )
    return bank
