"""Builds the whole circuit from pieces of work, each on its board."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Span
from gradchain.hwgen.plan.builders.gradients import train_bias
from gradchain.hwgen.plan.builders.losses import loss
from gradchain.hwgen.plan.builders.regrouping import merge_channels, merge_inputs, regroup
from gradchain.hwgen.plan.builders.slices import Slice, backward_layer, backward_slice, forward_slice
from gradchain.hwgen.plan.circuit import Circuit
from gradchain.hwgen.plan.stages import Kind, Pace, Stage


@dataclass(frozen=True)
class Piece:
    stage: int
    kind: Kind
    channels: Span
    site: int  # counts the dies in use, along the chain


def add_slice(circuit: Circuit, pace: Pace, stage: Stage, kind: Kind, index: int, channels: Span) -> Slice:
    circuit.layer, circuit.part = stage.node.name, "forward" if kind == "forward" else "backward"
    return (forward_slice if kind == "forward" else backward_slice)(circuit, pace, stage, index, channels)


def add_hub(circuit: Circuit, pace: Pace, stage: Stage, notes: Mapping[str, Stream]) -> None:
    """Builds all of a hub but its merges, which depend on how the slices fall."""
    errors = stage.returning
    if not stage.readers and not pace.request.network.forward_only:
        circuit.layer, circuit.part = pace.request.network.nodes[-1].name, "loss"
        circuit.join(errors, regroup(circuit, "loss_errors", loss(circuit, pace, stage), errors.lanes))
    if not stage.node.learns:
        return
    circuit.part = "backward"
    if stage.winners:
        circuit.join(stage.winners, notes[stage.tail[0].name])
    if stage.biases or not stage.winners:
        for node in reversed(stage.tail):
            errors = backward_layer(circuit, pace, stage, node, errors, notes.get(node.name))
        circuit.join(stage.error, errors)
    if stage.biases:
        circuit.layer = stage.node.name
        circuit.join(stage.biases, train_bias(circuit, pace, stage))


def _add_merges(
    circuit: Circuit, pace: Pace, stage: Stage, slices: Mapping[str, Sequence[Slice]], banks: Sequence[Stream]
) -> dict[str, Stream]:
    """Puts a stage's outputs, weights and returning errors back together. Gives its notes, by layer."""
    circuit.layer, circuit.part, prefix = stage.node.name, "forward", pace.identifiers[stage.node.name]

    def merge(role: str, parts: Sequence[Stream], whole: Stream) -> None:
        if parts:
            circuit.join(whole, merge_channels(circuit, f"{prefix}_{role}", parts, whole.lanes))

    forward = [piece for piece in slices[stage.node.name] if piece.output]
    merge("outputs", [piece.output for piece in forward if piece.output], stage.output)
    if stage.weights:
        merge("bank", banks, stage.weights)
    circuit.part = "backward"
    for branch, ((reader, port), whole) in enumerate(zip(stage.readers, stage.returns, strict=False)):
        parts = [piece.errors[port] for piece in slices[reader] if port in piece.errors]
        merge(f"returned_{branch}", parts, whole)
    notes = {}
    for layer in forward[0].notes if forward else ():
        circuit.layer, parts = layer, [piece.notes[layer] for piece in forward]
        notes[layer] = merge_channels(circuit, f"{pace.identifiers[layer]}_notes", parts, stage.error.lanes)
    return notes


def _add_bank(circuit: Circuit, name: str, banks: dict[Span, Stream], part: Stream) -> None:
    """Each slice adds its part as the bank passes, so one channel of a link carries them all."""
    earlier = banks.get(part.carries.channels)
    banks[part.carries.channels] = merge_inputs(circuit, name, [earlier, part]) if earlier else part


def assemble(pace: Pace, pieces: Iterable[Piece]) -> Circuit:
    """Hubs come last, since they merge what the slices give."""
    circuit, hubs = Circuit(), {}
    slices: dict[str, list[Slice]] = defaultdict(list)  # by layer
    counts: dict[tuple[int, Kind], int] = defaultdict(int)
    banks: dict[int, dict[Span, Stream]] = defaultdict(dict)  # by stage and output channels
    for piece in pieces:
        if piece.kind == "hub":
            hubs[piece.stage] = piece.site
            continue
        circuit.board, circuit.die = divmod(piece.site, pace.dies)
        stage = pace.stages[piece.stage]
        for channels in stage.slices(piece.kind, piece.channels):
            index = counts[piece.stage, piece.kind]
            counts[piece.stage, piece.kind] += 1
            made = add_slice(circuit, pace, stage, piece.kind, index, channels)
            slices[stage.node.name].append(made)
            if made.bank:
                name = f"{pace.identifiers[stage.node.name]}_weights_{index}"
                _add_bank(circuit, name, banks[piece.stage], made.bank)
    for index, site in hubs.items():
        circuit.board, circuit.die = divmod(site, pace.dies)
        stage = pace.stages[index]
        notes = _add_merges(circuit, pace, stage, slices, list(banks[index].values()))
        add_hub(circuit, pace, stage, notes)
    return circuit
