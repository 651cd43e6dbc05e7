"""Makes one device of replicas, whether they are in this process or spread over an MPI job."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from gradchain.host.cluster.team import Team
from gradchain.host.links import WireCounters
from gradchain.host.replicas.feeder import Batch, Feeder, ReplicaOpener, to_feeder
from gradchain.host.replicas.layout import RankLayout
from gradchain.hwgen.protocol.batch import BatchResult, Header, Integers, ParameterState
from gradchain.hwgen.support.errors import RunError


class ReplicatedDevice:
    """Lives on the first rank. The sums of a batch are exchanged when its result is asked for."""

    def __init__(
        self, layout: RankLayout, own: ReplicaOpener, others: ReplicaOpener, team: Team | None
    ) -> None:
        self._layout, self._team = layout, team
        self._feeder = Feeder(team)
        self._fed = {rank: fed for rank in range(len(layout.hosts)) if (fed := layout.fed_by(rank))}
        try:
            opening = dict.fromkeys(range(len(layout.hosts)), methodcaller("open", layout, others))
            self._ask(opening | {0: methodcaller("open", layout, own)})
        except BaseException:
            self.close()
            raise

    def load(self, state: Mapping[str, ParameterState]) -> None:
        if len(self._fed) > 1:
            # Tensor by tensor and in their real width, since older MPIs limit a message to 2 GiB.
            for name, parts in state.items():
                stage = methodcaller("stage", name, [part.astype(np.int32) for part in vars(parts).values()])
                self._ask(dict.fromkeys(self._fed, stage) | {0: lambda _: None})
        self._ask(dict.fromkeys(self._fed, methodcaller("load")) | {0: methodcaller("load", state)})

    def submit(self, header: Header, samples: Integers, labels: Integers) -> None:
        count = self._layout.replicas
        narrow = samples.astype(np.min_scalar_type(-int(np.abs(samples).max()) - 1))  # to send fewer bytes

        def share(replica: int) -> Batch:
            if replica < header.count:
                return header.share(replica, count), narrow[replica::count], labels[replica::count]
            # A chain cannot update on no samples, so it repeats the first, and only its update counts.
            return share(0)

        pretending = set(range(header.count, count))
        self._ask(
            {
                rank: methodcaller("submit", header.training, {r: share(r) for r in replicas}, pretending)
                for rank, replicas in self._fed.items()
            }
        )

    def result(self) -> BatchResult:
        return _together([result for results in self._ask_all("results") for result in results])

    def export(self) -> dict[str, ParameterState]:
        return self._feeder.export()

    def links(self) -> dict[str, WireCounters]:
        """Returns every replica's counters. Raises RunError if a link is dead."""
        return {wire: counters for found in self._ask_all("links") for wire, counters in found.items()}

    def close(self) -> None:
        with suppress(RunError):  # a lost rank has been reported, or no longer matters
            self._ask_all("close")

    def _ask_all(self, method: str) -> list[Any]:
        return self._ask(dict.fromkeys(self._fed, methodcaller(method)))

    def _ask(self, calls: Mapping[int, Callable[[Feeder], Any]]) -> list[Any]:
        if not self._team:
            return [calls[0](self._feeder)]
        requests = {rank: partial(to_feeder, call) for rank, call in calls.items() if rank}
        return self._team.ask(requests, lambda: calls[0](self._feeder))


def _together(results: Sequence[BatchResult]) -> BatchResult:
    peaks = {tensor: [result.peaks[tensor] for result in results] for tensor in results[0].peaks}
    for tensor, found in peaks.items():
        if tensor.endswith((".master", ".velocity")) and len(set(found)) > 1:
            raise RunError(
                f"The replicas no longer hold the same weights: the peaks of {tensor} are {found}. "
                "Suspect the build or a board of the one that differs."
            )
    return replace(
        results[0],
        loss=sum(result.loss for result in results),
        correct=sum(result.correct for result in results),
        peaks={tensor: max(found) for tensor, found in peaks.items()},
    )
