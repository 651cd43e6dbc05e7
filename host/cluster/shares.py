"""Decides which rank drives which boards."""

import socket
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gradchain.host.cluster.file import Cluster
from gradchain.hwgen.support.errors import InputError


@dataclass(frozen=True)
class Division:
    cluster: Cluster
    ranks: tuple[int, ...]  # by board
    hosts: tuple[str, ...]  # by rank

    def host(self, board: int) -> str:
        return self.hosts[self.ranks[board]]

    def with_cards(self) -> Cluster:
        """Ranks that share a host cannot each take its first free card, so their boards get one by index."""
        places, boards_by_host = list(self.cluster.places), defaultdict(list)
        for board in range(len(places)):
            boards_by_host[self.host(board)].append(board)
        for host, boards in boards_by_host.items():
            unnamed = [board for board in boards if places[board].card is None]
            if not unnamed or len({self.ranks[board] for board in boards}) == 1:
                continue
            if unnamed != boards:
                raise InputError(
                    f"Several ranks share {host}, so the cluster file must name all of its cards or none. "
                    f"Give board {unnamed[0]} a card."
                )
            for index, board in enumerate(boards):
                places[board] = places[board].model_copy(update={"card": index})
        return Cluster(tuple(places))


@dataclass(frozen=True)
class Share:
    """Describes one rank's part of a chain."""

    division: Division
    rank: int
    exchange: Callable[[Any], list[Any]]  # waits for a value from every rank, and gives each of them all

    @property
    def boards(self) -> list[int]:
        return [board for board, rank in enumerate(self.division.ranks) if rank == self.rank]

    def meet(self) -> None:
        self.exchange(None)


def divide(cluster: Cluster, hosts: Sequence[str] | None = None) -> Division:
    """Deal each host's boards out to its ranks, in runs of neighbours. `hosts` has each rank's, under MPI."""
    hosts = hosts or [socket.gethostname()]
    boards_by_ranks: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for board, place in enumerate(cluster.places):
        if not (
            able := tuple(rank for rank, host in enumerate(hosts) if _may_hold(place.host, host, hosts[0]))
        ):
            raise InputError(
                f"The cluster file puts board {board} on {place.host}, but the processes run on "
                f"{', '.join(dict.fromkeys(hosts))}. Start one there with mpiexec, or correct the file."
            )
        boards_by_ranks[able].append(board)
    ranks = [0] * len(cluster.places)
    for able, boards in boards_by_ranks.items():
        for index, board in enumerate(boards):
            ranks[board] = able[index * min(len(able), len(boards)) // len(boards)]
    if ranks[0]:
        raise InputError(
            f"Rank 0 feeds board 0, but it runs on {hosts[0]} and that board is on {cluster.places[0].host}. "
            "Put the board's host first in the launcher's list."
        )
    return Division(cluster, tuple(ranks), tuple(hosts))


def _may_hold(named: str | None, host: str, first_host: str) -> bool:
    """Says whether `host` is the one that the file names for a board. Either may leave out its domain."""
    if named is None:
        return True
    named, host = (first_host if named == "localhost" else named).lower(), host.lower()
    return named in (host, host.partition(".")[0]) or host == named.partition(".")[0]
