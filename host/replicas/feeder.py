"""Does one rank's work for the replicas that it feeds."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from threading import Thread
from typing import Any

import numpy as np

from gradchain.host.cluster.job import Station, serve
from gradchain.host.cluster.team import Team
from gradchain.host.links import WireCounters
from gradchain.host.replicas.layout import RankLayout
from gradchain.host.replicas.replica import ChainReplica, Replica
from gradchain.hwgen.protocol.batch import BatchResult, Header, Integers, ParameterState
from gradchain.hwgen.support.errors import RunError

Batch = tuple[Header, Integers, Integers]  # with its samples and labels
# Opens a replica by its number, with its subteam if that has several ranks. It must pickle.
ReplicaOpener = Callable[[RankLayout, int, Team | None], Replica]


@cache
def _subteam(team: Team, layout: RankLayout) -> Team | None:
    """It lasts as long as the job. All but its first rank serve that one, beside the job's."""
    subteam = team.split(layout.subteam_of(team.rank))
    if subteam and subteam.rank:
        Thread(target=_serve_subteam, args=(subteam,), name="gradchain-subteam", daemon=True).start()
    return subteam


def _serve_subteam(subteam: Team) -> None:
    with suppress(RunError):  # the job's first rank reports a loss
        serve(subteam)


class Feeder:
    """Does what one rank can be asked to do with the replicas that it feeds."""

    def __init__(self, team: Team | None) -> None:
        self._team = team
        self._replicas: dict[int, Replica] = {}
        self._all_reduce: Callable[[Integers], None] = lambda _: None
        self._state: dict[str, ParameterState] = {}
        self._under_way: deque[tuple[bool, set[int]]] = deque()  # whether it trains, and who only pretends

    def open(self, layout: RankLayout, opener: ReplicaOpener) -> None:
        team, subteam = self._team, None
        own = layout.fed_by(team.rank if team else 0)
        if team:
            self._all_reduce = team.all_reducer(member=bool(own))
            subteam = _subteam(team, layout)
        for replica in own:
            self._replicas[replica] = opener(layout, replica, subteam)

    def stage(self, name: str, parts: Sequence[Integers]) -> None:
        """Keep one tensor for `load`."""
        self._state[name] = ParameterState(*(part.astype(np.int64) for part in parts))

    def load(self, state: Mapping[str, ParameterState] | None = None) -> None:
        """Loads what has been staged, unless it is given a state."""
        for replica in self._replicas.values():
            replica.load(self._state if state is None else state)
        self._state = {}

    def submit(self, training: bool, shares: Mapping[int, Batch], pretending: set[int]) -> None:
        """The sums and results of the replicas that are `pretending` count for nothing."""
        for number, (header, samples, labels) in shares.items():
            self._replicas[number].submit(header, samples.astype(np.int64, copy=False), labels)
        self._under_way.append((training, pretending))

    def results(self) -> list[BatchResult]:
        training, pretending = self._under_way.popleft()
        if training:
            self._exchange_sums(pretending)
        results = {number: replica.result() for number, replica in self._replicas.items()}
        return [result for number, result in results.items() if number not in pretending]

    def export(self) -> dict[str, ParameterState]:
        return self._replicas[0].export()

    def links(self) -> dict[str, WireCounters]:
        return {
            f"replica{number}_{wire}": counters
            for number, replica in self._replicas.items()
            if isinstance(replica, ChainReplica)
            for wire, counters in replica.chain.links.check().items()
        }

    def close(self) -> None:
        self._under_way.clear()
        while self._replicas:
            self._replicas.popitem()[1].close()

    def _exchange_sums(self, pretending: set[int]) -> None:
        for pieces in zip(*(replica.sums() for replica in self._replicas.values()), strict=True):
            total = np.zeros_like(pieces[0])
            for number, piece in zip(self._replicas, pieces, strict=True):
                if number not in pretending:
                    total += piece
            self._all_reduce(total)
            for replica in self._replicas.values():
                replica.take_total(total)


_feeder = cache(Feeder)  # of a rank that serves


def to_feeder(call: Callable[[Feeder], Any], station: Station) -> Any:
    """With `call` bound, this is a request that any serving rank can answer."""
    return call(_feeder(station.team))
