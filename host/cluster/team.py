"""Joins MPI ranks into a team: the first calls, the others serve, and each knows when another is gone."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from gradchain.host.cluster.mpi_messages import SHORTEST_PAUSE, Message, Messenger
from gradchain.hwgen.protocol.batch import Integers
from gradchain.hwgen.support.errors import InputError, RunError

if TYPE_CHECKING:
    from mpi4py import MPI

_SPINS = 200  # polls of an all-reduce before its first pause
_GIVEN_UP = "The first rank has given up."


class Team:
    """Making one is collective. It lasts until the first rank's process ends."""

    def __init__(self, communicator: "MPI.Comm", host: str, first: int = 0) -> None:
        """`first` is the number by which users know its first rank."""
        self._communicator = communicator.Dup()
        self.rank = self._communicator.rank
        self.hosts: list[str] = self._communicator.allgather(host)  # by rank
        self._messenger = Messenger(self._communicator, self.hosts, first)
        self._abandoned: list[tuple[MPI.Request, Integers]] = []  # MPI may still write to them
        self._call = 0
        self._early: Message | None = None  # came while the call before it was still being served

    def call(self, request: Any, own: Callable[[], Any]) -> list[Any]:
        """On the first rank, runs `own` while the others answer the request. The answers come by rank."""
        return self.ask(dict.fromkeys(self._messenger.peers, request), own)

    def ask(self, requests: Mapping[int, Any], own: Callable[[], Any]) -> list[Any]:
        """Acts as `call` does, with a request of its own for each of some ranks."""
        self._call += 1
        self._messenger.send((peer, Message("call", self._call, each)) for peer, each in requests.items())
        return [own(), *map(self._answer, requests)]

    def split(self, part: int) -> "Team | None":
        """Within a call, returns the neighbours that give the same `part`, unless this rank is alone."""
        own = self._communicator.Split(part, self.rank)
        made = Team(own, self.hosts[self.rank], self.rank - own.rank) if own.size > 1 else None
        own.Free()
        return made

    def all_reducer(self, *, member: bool) -> Callable[[Integers], None]:
        """It is asked for within a call. In later calls, the result adds up the members' arrays in place."""
        from mpi4py import MPI

        members = self._communicator.Split(member, self.rank)

        def all_reduce(values: Integers) -> None:
            request = members.Iallreduce(MPI.IN_PLACE, values, MPI.SUM)
            try:
                self._await(request)
            except BaseException:
                self._abandoned.append((request, values))
                self._messenger.must_abort = True
                raise

        return all_reduce

    def serve(self, answer: Callable[[Any], Any]) -> None:
        """On the other ranks, answers requests until the first one ends."""
        while (message := self._early or self._messenger.next_from(0)).kind == "call":
            self._call, self._early = message.call, None
            try:
                self._messenger.tell_all(Message("answer", self._call, answer(message.content)))
            except (InputError, RunError) as error:
                self._messenger.tell_all(
                    Message("error", self._call, (isinstance(error, InputError), str(error)))
                )

    def share(self, value: Any) -> list[Any]:
        """Within a call, waits until every rank has given its value, and returns them all."""
        if not self.rank:
            values = [value, *map(self._answer, self._messenger.peers)]
            self._messenger.tell_all(Message("share", self._call, values))
            return values
        self._messenger.tell_all(Message("share", self._call, value))
        if (message := self._messenger.next_from(0)).kind != "share":
            self._early = message
            raise RunError(_GIVEN_UP)
        return list(message.content)

    def pass_on_termination(self) -> None:
        """Send the first rank a SIGTERM. It needs the others for a last checkpoint, and then ends them."""
        self._messenger.tell_all(Message("terminate"))

    def _await(self, request: "MPI.Request") -> None:
        polls = 0
        while not request.Test():
            self._messenger.check_loss()
            if self._messenger.interruption:
                peer, message = self._messenger.interruption
                if self.rank and (message.kind == "end" or message.call > self._call):
                    raise RunError(_GIVEN_UP)
                if not self.rank and message.call == self._call:
                    raise self._failure(peer, message)
            if (polls := polls + 1) > _SPINS:
                time.sleep(SHORTEST_PAUSE)

    def _answer(self, peer: int) -> Any:
        while (message := self._messenger.next_from(peer)).call != self._call:
            pass  # it belongs to a call that failed
        if message.kind == "error":
            raise self._failure(peer, message)
        return message.content

    def _failure(self, peer: int, message: Message) -> Exception:
        refused, text = message.content
        return (InputError if refused else RunError)(f"{self._messenger.name(peer)}: {text}")
