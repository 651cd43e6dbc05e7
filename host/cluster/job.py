"""Drives one chain from one process, or from every rank of an MPI job. See docs/clusters.md."""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller
from typing import Any, Protocol

from gradchain.host.chain.device import ChainDevice
from gradchain.host.cluster.file import Cluster
from gradchain.host.cluster.launcher import launched_team
from gradchain.host.cluster.shares import Division, Share, divide
from gradchain.host.cluster.team import Team
from gradchain.host.device.streams import Streams
from gradchain.host.links import Outside
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.support.errors import RunError


class Boards(Protocol):
    """Stands for one rank's running boards, real or emulated."""

    @property
    def timeout(self) -> float: ...

    @property
    def patience(self) -> int: ...

    def streams(self) -> Streams:
        """Needs the chain's first board among them."""

    def look(self) -> Outside: ...

    def halt(self) -> None: ...


# Resets and starts a share. It is sent to the other ranks, so it must pickle.
Opener = Callable[[Share], Boards]


def serve_unless_first() -> None:
    """Under a launcher, only rank 0 returns. The others drive boards for it, and exit when it does."""
    team = launched_team()
    if not team or not team.rank:
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # every rank gets Ctrl-C, and the first one decides
    signal.signal(signal.SIGTERM, lambda *_: team.pass_on_termination())
    serve(team)
    sys.exit(0)


def serve(team: Team) -> None:
    """Serves until the team's first rank ends. Each request is a function of this rank's station."""
    station = Station(team)
    try:
        team.serve(lambda request: request(station))
    finally:
        station.halt()


def open_chain(
    manifest: Manifest, cluster: Cluster, own: Opener, others: Opener, team: Team | None
) -> ChainDevice:
    """No link is given its run number until every rank has reset and started its boards."""
    job = _Job(team)
    try:
        boards = job.open(divide(cluster, team.hosts if team else None), own, others)
        return _SharedChain(manifest, boards, job)
    except BaseException:
        job.halt()
        raise


class Station:
    """Does what a rank can be asked to do."""

    def __init__(self, team: Team | None) -> None:
        self.team = team
        self.boards: Boards | None = None

    def open(self, division: Division, opener: Opener) -> None:
        team = self.team
        self.boards = opener(Share(division, team.rank, team.share) if team else Share(division, 0, _alone))

    def look(self) -> Outside:
        return self.boards.look() if self.boards else Outside()

    def halt(self) -> None:
        if self.boards:
            self.boards.halt()
        self.boards = None


def _alone(value: Any) -> list[Any]:
    return [value]


class _Job:
    """Calls every rank's station at once. It is the links' `Oversight`."""

    timeout: float

    def __init__(self, team: Team | None) -> None:
        self._team, self._station = team, Station(team)

    def open(self, division: Division, own: Opener, others: Opener) -> Boards:
        self._call(methodcaller("open", division, others), methodcaller("open", division, own))
        assert self._station.boards
        self.timeout = self._station.boards.timeout
        return self._station.boards

    def look(self) -> Outside:
        views: list[Outside] = self._call(methodcaller("look"))
        dropped = {wire: counts for view in views for wire, counts in view.dropped.items()}
        return Outside(sum(view.work for view in views), dropped)

    def halt(self) -> None:
        with suppress(RunError):  # a lost rank has been reported, or no longer matters
            self._call(methodcaller("halt"))

    def _call(
        self, request: Callable[[Station], Any], own: Callable[[Station], Any] | None = None
    ) -> list[Any]:
        def here() -> Any:
            return (own or request)(self._station)

        return self._team.call(request, here) if self._team else [here()]


class _SharedChain(ChainDevice):
    def __init__(self, manifest: Manifest, boards: Boards, job: _Job) -> None:
        super().__init__(manifest, boards.streams(), patience=boards.patience, oversight=job)
        self._job = job

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._job.halt()
