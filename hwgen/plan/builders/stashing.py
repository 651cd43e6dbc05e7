"""Builds the stashes, which hold what a training sample leaves behind until its errors come back."""

from gradchain.hwgen.graph import Node
from gradchain.hwgen.kernels.base import Stored
from gradchain.hwgen.kernels.routing import Stash
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.plan.builders.stores import hold
from gradchain.hwgen.plan.circuit import Circuit, like
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.plan.storage import Place


def stashed_samples(pace: Pace, node: Node, place: Place, extra: int = 0) -> int:
    """DRAM is cheap enough to hold twice the need, which rides out any stall."""
    return (pace.stash_samples[node.name] + extra) * (2 if place == "dram" else 1)


def stash(
    circuit: Circuit,
    pace: Pace,
    name: str,
    node: Node,
    source: Stream,
    place: Place,
    extra: int = 0,
    stores: Stored = "stash",
) -> Stream:
    samples = stashed_samples(pace, node, place, extra)
    kept = like(source, name)
    circuit.add(name, Stash(source, kept, samples))
    return hold(
        circuit, f"{name}_store", kept, place, stores, record=kept.beats, records=samples, cycles=pace.period
    )
