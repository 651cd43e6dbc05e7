"""Builds the kernels of one slice of a stage. A slice owns its outputs: no partial sum leaves it."""

from dataclasses import dataclass, field, replace

from gradchain.hwgen.graph import Node, Simple
from gradchain.hwgen.kernels.base import Stored
from gradchain.hwgen.kernels.stream import Stream, length
from gradchain.hwgen.manifest import Span
from gradchain.hwgen.plan.builders.builder import Builder
from gradchain.hwgen.plan.builders.convolving import Convolution, convolve, meeting
from gradchain.hwgen.plan.builders.gradients import train_weights
from gradchain.hwgen.plan.builders.regrouping import regroup
from gradchain.hwgen.plan.builders.rounding import round_sums
from gradchain.hwgen.plan.builders.stashing import stash
from gradchain.hwgen.plan.builders.stores import hold, place_for
from gradchain.hwgen.plan.builders.weighted import frozen_weights
from gradchain.hwgen.plan.circuit import Circuit, TooSlowError
from gradchain.hwgen.plan.stages import Pace, Stage
from gradchain.hwgen.support.sizes import MAX_LINK_BITS


@dataclass(frozen=True)
class Slice:
    """Holds what it gives to hubs. Each stream has only the slice's channels."""

    output: Stream | None = None
    # By layer of the tail: what it has stashed for the way back.
    notes: dict[str, Stream] = field(default_factory=dict)
    errors: dict[int, Stream] = field(default_factory=dict)  # by input
    bank: Stream | None = None


def forward_slice(circuit: Circuit, pace: Pace, stage: Stage, index: int, channels: Span) -> Slice:
    node = stage.node
    suffix = f"_{index}" if node.layer.sliced else ""
    output, errors = node.layer.kernels(Builder(circuit, pace, stage, node, "output", suffix, channels))
    notes = {}
    for each in stage.tail:
        assert output
        circuit.layer, circuit.part = each.name, "forward"
        output, saved = _forward_layer(Builder(circuit, pace, stage, each, "output", f"_{index}"), output)
        if saved:
            notes[each.name] = saved
    if any(stream.bits > MAX_LINK_BITS for stream in (output, *notes.values(), *errors.values()) if stream):
        raise TooSlowError
    return Slice(output, notes, errors)


def _forward_layer(build: Builder, inputs: Stream) -> tuple[Stream, Stream | None]:
    """Returns a simple layer's results, and what it has stashed for the way back."""
    node, place = build.node, build.stage.storage.notes
    assert isinstance(node.layer, Simple)
    results = node.layer.forward_kernels(build, inputs)
    if node.saved.notes and (node.saved.inputs or not build.noted):
        raise TypeError(f"{type(node.layer).__name__} must save either its inputs, or notes that it writes.")
    if not (saved := inputs if node.saved.inputs else build.noted):
        return results, None
    stores: Stored = "masks" if build.noted else "stash"
    return results, stash(build.circuit, build.pace, build.named("stash"), node, saved, place, stores=stores)


def backward_layer(
    circuit: Circuit,
    pace: Pace,
    stage: Stage,
    node: Node,
    errors: Stream,
    saved: Stream | None,
    suffix: str = "",
) -> Stream:
    assert isinstance(node.layer, Simple)
    circuit.layer = node.name
    return node.layer.backward_kernels(Builder(circuit, pace, stage, node, "error", suffix), errors, saved)


def backward_slice(circuit: Circuit, pace: Pace, stage: Stage, index: int, channels: Span) -> Slice:
    node, prefix, store = stage.node, pace.identifiers[stage.node.name], stage.storage.backward
    if stage.winners:
        unpooled = backward_layer(
            circuit, pace, stage, stage.tail[0], stage.returning, stage.winners, f"_{index}"
        )
        circuit.layer, stage = node.name, replace(stage, error=unpooled)
    others = meeting(node, channels, inputs=stage.by_input)
    inputs, outputs = (channels, others) if stage.by_input else (others, channels)
    name = f"{prefix}_backward_{index}"
    if node.trains_weight:
        bank = train_weights(circuit, pace, stage, index, inputs, outputs)
    else:
        bank = frozen_weights(circuit, pace, stage, name, inputs, outputs)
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
    """Returns a slice's new weights for some `inputs`, as the merge takes them."""
    assert stage.weights
    bank = regroup(circuit, name, bank, stage.weights.lanes)
    if inputs >= stage.node.group_inputs:
        return bank
    # Slices take turns at the merge, tap by tap. With room for a turn, they all update at once.
    turn = inputs * bank.words
    place = place_for(turn * bank.bits, stage.storage.masters)
    return hold(circuit, f"{name}_store", bank, place, "weights", record=turn, records=1, cycles=bank.beats)
