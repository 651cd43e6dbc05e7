"""Finds stages that differ only in their names and round trips, so that one's price does for several."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import lru_cache

from gradchain.hwgen.graph import Network, Node
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.support.sizes import ceil_div

_PRICED = 16  # of any set of equivalents


def stand_ins(pace: Pace) -> dict[int, int]:
    """Maps a stage to an earlier equivalent. That has longer stashes, so its price errs on the safe side."""
    found: dict[int, int] = {}
    for alike in _same_layers(pace.request.network):
        for equivalents in _grouped((_surroundings(pace, index), index) for index in alike):
            run = ceil_div(len(equivalents), _PRICED)
            found |= {index: equivalents[place - place % run] for place, index in enumerate(equivalents)}
    return found


def _grouped(keyed: Iterable[tuple[Hashable, int]]) -> list[list[int]]:
    groups = defaultdict(list)
    for key, index in keyed:
        groups[key].append(index)
    return [group for group in groups.values() if len(group) > _PRICED]


@lru_cache(maxsize=4)
def _same_layers(network: Network) -> list[list[int]]:
    return _grouped((tuple(map(_nameless, stage)), index) for index, stage in enumerate(network.stages))


def _nameless(node: Node) -> Hashable:
    sources = tuple((source.shape, source.learns) for source in node.sources)
    return replace(node.layer, name="", inputs=()), sources, len(node.readers), node.rectified


def _surroundings(pace: Pace, index: int) -> Hashable:
    """Returns what its neighbours and its stores add to a stage's price."""
    stage = pace.stages[index]
    blamed = (pace.blamed.get((stage.node.name, port)) for port in range(len(stage.inputs)))
    streams = (*stage.inputs, *blamed, *stage.returns)
    return stage.storage, tuple(stream and (stream.lanes, stream.words) for stream in streams)
