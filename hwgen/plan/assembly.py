"""Builds the whole circuit from pieces of work, each on its board."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from gradchain.hwgen.manifest import Span
from gradchain.hwgen.plan.circuit import Circuit
from gradchain.hwgen.plan.learning import train_bias
from gradchain.hwgen.plan.movers import merge_channels, merge_inputs, regroup
from gradchain.hwgen.plan.netlist import Stream
from gradchain.hwgen.plan.slices import BackwardSlice, ForwardSlice, backward_slice, forward_slice
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.plan.unweighted import backward_layer, forward_layer, loss

# A stage's hub is where its slices meet: the merges, the way back through its tail, and its bias.
Kind = Literal["forward", "backward", "hub"]


@dataclass(frozen=True)
class Piece:
    stage: int
    kind: Kind
    channels: Span
    site: int  # counts the dies in use, along the chain


def add_head(circuit: Circuit, pace: Pace) -> None:
    source, first = pace.samples, pace.stages[0].input
    for node in pace.head:
        source, _ = forward_layer(circuit, pace, node, 0, source)
    name = f"{pace.identifiers[pace.stages[0].node.name]}_input"
    circuit.join(first, regroup(circuit, name, source, first.lanes))


def add_hub(circuit: Circuit, pace: Pace, index: int, notes: dict[str, Stream]) -> None:
    """All of a hub but its merges, which depend on how the slices fall."""
    stage = pace.stages[index]
    errors = stage.returning
    if stage is pace.stages[-1]:
        circuit.join(errors, regroup(circuit, "loss_errors", loss(circuit, pace, stage.output), errors.lanes))
    if stage.winners:
        circuit.join(stage.winners, notes[stage.tail[0].name])
    for node in reversed(stage.tail):
        errors = backward_layer(circuit, pace, node, errors, notes.get(node.name))
    circuit.join(stage.error, errors)
    if stage.biases:
        circuit.join(stage.biases, train_bias(circuit, pace, stage))


def _add_merges(
    circuit: Circuit,
    pace: Pace,
    index: int,
    forward: Sequence[ForwardSlice],
    backward: Sequence[BackwardSlice],
    following: Sequence[BackwardSlice],
) -> dict[str, Stream]:
    stage = pace.stages[index]
    prefix = pace.identifiers[stage.node.name]
    outputs = [piece.output for piece in forward]
    circuit.join(stage.output, merge_channels(circuit, f"{prefix}_outputs", outputs, stage.output.lanes))
    if index == 0:
        bank = merge_channels(
            circuit, f"{prefix}_weights", [piece.bank for piece in backward], stage.weights.lanes
        )
        circuit.join(stage.weights, bank)
    if errors := [piece.error for piece in following if piece.error]:
        circuit.join(
            stage.returning, merge_channels(circuit, f"{prefix}_errors", errors, stage.returning.lanes)
        )
    return {
        layer: merge_channels(
            circuit,
            f"{pace.identifiers[layer]}_notes",
            [piece.notes[layer] for piece in forward],
            stage.error.lanes,
        )
        for layer in forward[0].notes
    }


def assemble(pace: Pace, pieces: Iterable[Piece]) -> Circuit:
    circuit, hubs = Circuit(), {}
    forward: list[list[ForwardSlice]] = [[] for _ in pace.stages]
    backward: list[list[BackwardSlice]] = [[] for _ in range(len(pace.stages) + 1)]
    banks: dict[int, list[Stream]] = {}
    add_head(circuit, pace)
    for piece in pieces:
        (circuit.board, circuit.die), stage = divmod(piece.site, pace.dies), piece.stage
        if piece.kind == "forward":
            forward[stage].append(forward_slice(circuit, pace, stage, len(forward[stage]), piece.channels))
        elif piece.kind == "backward":
            backward[stage].append(backward_slice(circuit, pace, stage, len(backward[stage]), piece.channels))
            if stage:
                # Each slice adds its part as the bank passes, so one channel carries them all.
                name = f"{pace.identifiers[pace.stages[stage].node.name]}_weights_{len(backward[stage]) - 1}"
                parts = [*banks.get(stage, []), backward[stage][-1].bank]
                banks[stage] = [merge_inputs(circuit, name, parts)]
        else:
            hubs[stage] = piece.site
    for stage, (bank,) in banks.items():
        circuit.join(pace.stages[stage].weights, bank)
    for stage, site in hubs.items():
        circuit.board, circuit.die = divmod(site, pace.dies)
        notes = _add_merges(circuit, pace, stage, forward[stage], backward[stage], backward[stage + 1])
        add_hub(circuit, pace, stage, notes)
    return circuit
