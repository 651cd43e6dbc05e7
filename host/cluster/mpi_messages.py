"""Carries messages between the first rank of a communicator and each of the others, with heartbeats.

One thread of each process carries them, and never blocks in MPI, so a dead rank hangs no other.
"""

import atexit
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gradchain.host.device.timeout import timeout_seconds
from gradchain.hwgen.support.errors import RunError

if TYPE_CHECKING:
    from mpi4py import MPI

# Pauses between polls grow from the first to the second while nothing happens.
SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_GROWTH = 50e-6, 0.01, 1.2
_HEARTBEAT_SECONDS = 0.1


class Message(NamedTuple):
    """Any rank that exits says "quit", but the first says "end", which the others then say back."""

    kind: Literal["alive", "call", "share", "answer", "error", "terminate", "quit", "end"]
    call: int = 0  # the number of the call that it belongs to
    content: Any = None


class Messenger:
    """Runs until the process exits. `first` is the number by which users know the first rank."""

    def __init__(self, communicator: "MPI.Comm", hosts: list[str], first: int) -> None:
        self._communicator, self._rank = communicator, communicator.rank
        self._hosts, self._first = hosts, first
        self.peers = [0] if self._rank else list(range(1, len(hosts)))
        self.interruption: tuple[int, Message] | None = None  # the latest that would end a collective
        self.must_abort = False  # at exit, since MPI's own ending would wait for a lost rank
        # The first rank may be held up by its data. Pauses are counted, so that a suspended job can go on.
        self._longest_silence = timeout_seconds() / (1 if self._rank else 4)
        self._outbox: deque[tuple[int, Message]] = deque()
        self._inboxes: dict[int, SimpleQueue[Message]] = {peer: SimpleQueue() for peer in self.peers}
        self._queued = threading.Event()
        self._loss, self._stopping = "", False
        # The thread's own. A peer leaves the first when it has said "end", and the second when told it.
        self._silences, self._listening = dict.fromkeys(self.peers, 0.0), set(self.peers)
        self._sending: dict[int, list[MPI.Request]] = {peer: [] for peer in self.peers}
        self._thread = threading.Thread(target=self._carry_messages, name="gradchain-messages", daemon=True)
        self._thread.start()
        atexit.register(self._end)

    def name(self, rank: int) -> str:
        return f"Rank {self._first + rank} on {self._hosts[rank]}"

    def send(self, messages: Iterable[tuple[int, Message]]) -> None:
        self._outbox.extend(messages)
        self._queued.set()

    def tell_all(self, message: Message) -> None:
        self.send((peer, message) for peer in self.peers)

    def next_from(self, peer: int) -> Message:
        while True:
            self.check_loss()
            with suppress(Empty):
                return self._inboxes[peer].get(timeout=_HEARTBEAT_SECONDS)

    def check_loss(self) -> None:
        if self._loss:
            rank = self._first + self._rank
            raise RunError(f"{self._loss}, so rank {rank} stops too. Look for the cause on that host.")

    def _carry_messages(self) -> None:
        """Runs until "end" has passed both ways, after which nothing is left for MPI to deliver."""
        pause, heartbeat = SHORTEST_PAUSE, 0.0
        while self._silences or self._listening or any(self._sending.values()):
            self._queued.clear()
            busy = bool(self._outbox)
            if time.monotonic() >= heartbeat:
                heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
                self._outbox.extend((peer, Message("alive")) for peer in self.peers)
            for peer in list(self._silences):
                busy |= self._collect(peer, pause)
            self._dispatch()
            pause = SHORTEST_PAUSE if busy else min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE)
            self._queued.wait(pause)

    def _collect(self, peer: int, paused: float) -> bool:
        """Says whether more than a heartbeat has come from the peer."""
        arrivals = iter(lambda: self._communicator.improbe(peer), None)
        messages: list[Message] = [arrival.recv() for arrival in arrivals if arrival]
        self._silences[peer] = 0 if messages else self._silences[peer] + paused
        if self._silences[peer] > self._longest_silence:
            self._loss, self.must_abort = f"{self.name(peer)} has stopped answering", True
            del self._silences[peer], self._sending[peer]
            self._listening.discard(peer)
        for message in messages:
            self._receive(peer, message)
        return any(message.kind != "alive" for message in messages)

    def _receive(self, peer: int, message: Message) -> None:
        if message.kind == "quit":
            self._loss = self._loss or f"{self.name(peer)} has ended"
        elif message.kind == "terminate":
            if not self._stopping:
                self._stopping = True
                print(f"{self.name(peer)} got SIGTERM, so the job stops.", file=sys.stderr, flush=True)
                os.kill(os.getpid(), signal.SIGTERM)
        elif message.kind != "alive":
            self._inboxes[peer].put(message)
        if message.kind in ("call", "end", "error"):
            self.interruption = peer, message
        if message.kind == "end":
            del self._silences[peer]
            if self._rank:
                self.tell_all(message)

    def _dispatch(self) -> None:
        while self._outbox:
            peer, message = self._outbox.popleft()
            if peer in self._listening:
                self._sending[peer].append(self._communicator.isend(message, peer))
            if message.kind == "end":
                self._listening.discard(peer)
        for requests in self._sending.values():
            requests[:] = [request for request in requests if not request.Test()]

    def _end(self) -> None:
        self._stopping = True
        self.tell_all(Message("quit" if self._rank else "end"))
        self._thread.join()
        if self.must_abort:
            sys.stdout.flush()
            self._communicator.Abort(1)
