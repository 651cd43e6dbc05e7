"""The kernels of one slice of a layer with weights. A slice owns its outputs: no partial sum leaves it."""

from dataclasses import dataclass, replace

from gradchain.hwgen.manifest import Span
from gradchain.hwgen.plan.circuit import MAX_LINK_BITS, Circuit, TooSlowError
from gradchain.hwgen.plan.convolving import Convolution, convolve
from gradchain.hwgen.plan.learning import train_weights
from gradchain.hwgen.plan.movers import regroup
from gradchain.hwgen.plan.netlist import Stream, length
from gradchain.hwgen.plan.rounding import round_sums
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.plan.stores import hold, place_for
from gradchain.hwgen.plan.unweighted import backward_layer, forward_layer


@dataclass(frozen=True)
class ForwardSlice:
    output: Stream
    notes: dict[str, Stream]  # by layer of the tail: its stashed masks or winners


@dataclass(frozen=True)
class BackwardSlice:
    bank: Stream
    error: Stream | None


def forward_slice(circuit: Circuit, pace: Pace, position: int, index: int, channels: Span) -> ForwardSlice:
    stage = pace.stages[position]
    node, store = stage.node, stage.storage.forward
    name = f"{pace.identifiers[node.name]}_forward_{index}"
    # Masks rejoin the errors at full size, so those set the tightest limit on beats.
    merged = stage.error if stage.tail else stage.output
    job = Convolution(name, node, channels, False, store)
    sums, bits = convolve(circuit, pace, job, stage.input, stage.weights, merged)
    biases = stage.biases and regroup(circuit, f"{name}_biases", stage.biases, sums.lanes, channels)
    output = round_sums(
        circuit, pace.request, f"{name}_round", node, "output", sums, bits, biases, store.rows
    )
    notes = {}
    for layer in stage.tail:
        output, note = forward_layer(circuit, pace, layer, index, output, stage.storage.notes)
        if note:
            notes[layer.name] = note
    if any(stream.bits > MAX_LINK_BITS for stream in (output, *notes.values())):
        raise TooSlowError
    return ForwardSlice(output, notes)


def backward_slice(circuit: Circuit, pace: Pace, position: int, index: int, channels: Span) -> BackwardSlice:
    """Cut by input channel, but the first layer's by output: it has few inputs and sends no errors."""
    stage = pace.stages[position]
    node, prefix, store = stage.node, pace.identifiers[stage.node.name], stage.storage.backward
    if stage.winners:
        unpooled = backward_layer(circuit, pace, stage.tail[0], stage.returning, stage.winners, f"_{index}")
        stage = replace(stage, error=unpooled)
    if position == 0:
        return BackwardSlice(
            train_weights(circuit, pace, stage, index, (0, node.input.channels), channels), None
        )
    bank = train_weights(circuit, pace, stage, index, channels, (0, node.output.channels))
    name = f"{prefix}_backward_{index}"
    job = Convolution(name, node, channels, True, store)
    sums, bits = convolve(circuit, pace, job, stage.error, bank, pace.stages[position - 1].returning)
    error = round_sums(circuit, pace.request, f"{name}_round", node, "error", sums, bits, None, store.rows)

    name = f"{prefix}_weights_part_{index}"
    bank = regroup(circuit, name, bank, stage.weights.lanes)
    if length(channels) < node.input.channels:
        # Slices take turns at the merge, tap by tap. With room for a turn, they all update at once.
        turn = length(channels) * bank.words
        place = place_for(turn * bank.bits, stage.storage.masters)
        bank = hold(circuit, f"{name}_store", bank, place, record=turn, records=1, cycles=bank.beats)
    return BackwardSlice(bank, error)
