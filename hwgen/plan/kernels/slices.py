"""The kernels of one slice of a stage. A slice owns its outputs: no partial sum leaves it."""

from dataclasses import dataclass, field, replace

from gradchain.hwgen.graph import Fork, Join, LocalResponseNorm, Norm
from gradchain.hwgen.kernels.stream import Stream, length, signed_type
from gradchain.hwgen.manifest import Span
from gradchain.hwgen.numbers import BIAS_BITS
from gradchain.hwgen.plan.circuit import Circuit, TooSlowError
from gradchain.hwgen.plan.kernels.branching import join_errors, join_outputs, split_errors
from gradchain.hwgen.plan.kernels.convolving import Convolution, convolve, meeting
from gradchain.hwgen.plan.kernels.gradients import train_weights, weight_part
from gradchain.hwgen.plan.kernels.normalising import NormSlice
from gradchain.hwgen.plan.kernels.parameters import preload
from gradchain.hwgen.plan.kernels.regrouping import regroup
from gradchain.hwgen.plan.kernels.responding import local_response
from gradchain.hwgen.plan.kernels.rounding import round_sums
from gradchain.hwgen.plan.kernels.stores import hold, place_for
from gradchain.hwgen.plan.kernels.streams import channel_bank
from gradchain.hwgen.plan.kernels.unweighted import backward_layer, forward_layer
from gradchain.hwgen.plan.stages import Pace, Stage
from gradchain.hwgen.sizes import MAX_LINK_BITS


@dataclass(frozen=True)
class Slice:
    """What it gives to hubs. Each stream has only the slice's channels."""

    output: Stream | None = None
    # By layer of the tail: its stashed masks or winners.
    notes: dict[str, Stream] = field(default_factory=dict)
    errors: dict[int, Stream] = field(default_factory=dict)  # by input
    bank: Stream | None = None


def forward_slice(circuit: Circuit, pace: Pace, stage: Stage, index: int, channels: Span) -> Slice:
    node, error, errors = stage.node, None, {}
    if isinstance(node.layer, Fork):
        return Slice(errors={0: join_errors(circuit, pace, stage)} if node.learns else {})
    if node.weighted:
        output = _weighted_sums(circuit, pace, stage, index, channels)
    elif isinstance(node.layer, Norm):
        norm = NormSlice(circuit, pace, stage, index, channels)
        output = norm.forward()
        error = norm.backward() if node.learns else None
    elif isinstance(node.layer, LocalResponseNorm):
        output, error = local_response(circuit, pace, stage)
    elif isinstance(node.layer, Join):
        output, errors = join_outputs(circuit, pace, stage), split_errors(circuit, pace, stage)
    else:  # simple layers with none before them to join
        lanes = pace.working_lanes(node.input.channels, node.input.pixels, pace.most_words(stage.input))
        output = regroup(circuit, f"{pace.identifiers[node.name]}_input", stage.input, lanes)
        error = stage.error if node.learns else None
    notes = {}
    for layer in stage.tail:
        circuit.layer = layer.name
        output, note = forward_layer(circuit, pace, layer, index, output, stage.storage.notes)
        if note:
            notes[layer.name] = note
    if any(stream.bits > MAX_LINK_BITS for stream in (output, *notes.values(), error) if stream):
        raise TooSlowError
    return Slice(output, notes, {0: error} if error else errors)


def _weighted_sums(circuit: Circuit, pace: Pace, stage: Stage, index: int, channels: Span) -> Stream:
    node, store = stage.node, stage.storage.forward
    name = f"{pace.identifiers[node.name]}_forward_{index}"
    job = Convolution(name, node, channels, backward=False, store=store)
    weights = (
        stage.weights if node.trains_weight else _frozen(circuit, pace, stage, name, job.sources, channels)
    )
    assert weights
    # Masks rejoin the errors at full size, so those set the tightest limit on beats.
    sums, bits = convolve(
        circuit, pace, job, stage.input, weights, stage.error if stage.tail else stage.output
    )
    biases = stage.biases and regroup(circuit, f"{name}_biases", stage.biases, sums.lanes, channels)
    if node.bias and not biases:
        content = channel_bank(node.bias, channels)
        biases = preload(circuit, f"{name}_biases", node.bias, content, signed_type(BIAS_BITS), sums.lanes)
    return round_sums(circuit, pace.request, f"{name}_round", node, "output", sums, bits, biases, store.rows)


def _frozen(circuit: Circuit, pace: Pace, stage: Stage, name: str, inputs: Span, outputs: Span) -> Stream:
    """Each tile is loaded on its own, so frozen weights need no merge and cross no link."""
    content = weight_part(stage, inputs, outputs)
    lanes = pace.update_lanes(stage.node, content.positions * length(outputs), length(outputs))
    return preload(circuit, f"{name}_preload", stage.node.weight, content, pace.request.operand, lanes)


def backward_slice(circuit: Circuit, pace: Pace, stage: Stage, index: int, channels: Span) -> Slice:
    node, prefix, store = stage.node, pace.identifiers[stage.node.name], stage.storage.backward
    if stage.winners:
        circuit.layer = stage.tail[0].name
        unpooled = backward_layer(circuit, pace, stage.tail[0], stage.returning, stage.winners, f"_{index}")
        circuit.layer, stage = node.name, replace(stage, error=unpooled)
    others = meeting(node, channels, inputs=stage.by_input)
    inputs, outputs = (channels, others) if stage.by_input else (others, channels)
    name = f"{prefix}_backward_{index}"
    if node.trains_weight:
        bank = train_weights(circuit, pace, stage, index, inputs, outputs)
    else:
        bank = _frozen(circuit, pace, stage, name, inputs, outputs)
    if not node.needs_backward:
        return Slice(bank=bank)
    job = Convolution(name, node, channels, backward=True, store=store)
    sums, bits = convolve(circuit, pace, job, stage.error, bank, pace.blamed[node.name, 0])
    error = round_sums(
        circuit, pace.request, f"{name}_round", node, "error", sums, bits, pass_rows=store.rows
    )
    if not node.trains_weight:
        return Slice(errors={0: error})
    if stage.by_input:
        bank = _offered(circuit, stage, f"{prefix}_weights_part_{index}", bank, length(channels))
    return Slice(errors={0: error}, bank=bank)


def _offered(circuit: Circuit, stage: Stage, name: str, bank: Stream, inputs: int) -> Stream:
    """A slice's new weights for some `inputs`, as the merge takes them."""
    assert stage.weights
    bank = regroup(circuit, name, bank, stage.weights.lanes)
    if inputs >= stage.node.group_inputs:
        return bank
    # Slices take turns at the merge, tap by tap. With room for a turn, they all update at once.
    turn = inputs * bank.words
    place = place_for(turn * bank.bits, stage.storage.masters)
    return hold(circuit, f"{name}_store", bank, place, "weights", record=turn, records=1, cycles=bank.beats)
