"""Opens and watches the links from the host: the run number, the cabling, error counters and time-outs."""

import secrets
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gradchain.host.device.streams import Beats, Pending, Streams
from gradchain.host.links.backlog import channel_pages, describe_stall
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.protocol.links import ALARM_DEAD, ALARM_STRANGER, COMMAND_PORT, REPORT_PORT, wire_name
from gradchain.hwgen.support.errors import RunError

MAX_LINK_SETTING = 0xFFFF  # of a run number or a patience
_START_AGAIN = "reset all boards together and start again"
_LONGEST_GAP = 1.0  # seconds. Between two looks at a wait, more than this is the host's own pause


@dataclass(frozen=True)
class WireCounters:
    """Counts errors since the boards were reset. The first four are modulo 2^32."""

    damaged: int  # frames that failed their CRC
    discarded: int  # intact frames that were out of sequence or of another run
    naks: int  # times that the sender went back because it was asked to
    timeouts: int  # and because it heard nothing
    foreign: int = 0  # datagrams that came from another address than the peer's
    malformed: int = 0  # and those from the peer's that were not one whole frame


class Outside(NamedTuple):
    """Holds what those who drive the boards know, and the shims do not."""

    work: int = 0  # changes while any board is known to compute
    dropped: Mapping[str, tuple[int, int]] = {}  # by wire: foreign and malformed datagrams


class Oversight(Protocol):
    timeout: float  # seconds without an answer or any sign of work, after which the chain is stuck

    def look(self) -> Outside:
        """Raises RunError if a board or its process has failed."""


class _Report(NamedTuple):
    wire: int
    alarm: int
    damaged: int
    discarded: int
    naks: int
    timeouts: int
    run: int
    blocked: int


class LinkControl:
    """`patience` is the number of time-outs in a row after which a link is dead.

    Waits time out only with an `oversight`: a simulation in one process finds its own deadlocks.
    """

    def __init__(
        self,
        manifest: Manifest,
        streams: Streams,
        *,
        patience: int = MAX_LINK_SETTING,
        oversight: Oversight | None = None,
    ) -> None:
        if not 1 <= patience <= MAX_LINK_SETTING:
            raise ValueError(f"A link's patience is 1 to {MAX_LINK_SETTING} time-outs, not {patience}.")
        self._patience, self._oversight = patience, oversight
        self._manifest, self._streams, self._wires = manifest, streams, len(manifest.wires)
        # Only has to differ from the last run's, which may have been another process. 0 means no run.
        self._run = 1 + secrets.randbelow(MAX_LINK_SETTING)
        # A read for each report that is due. They are separate, as ends beyond a dead link never answer.
        self._due: deque[Pending] = deque()
        self._reports: dict[int, _Report] = {}

    def check(self) -> dict[str, WireCounters]:
        """Ask both ends of every link for their counters. Raises RunError if one is dead or wrongly cabled.

        The first call opens the links, which carry nothing until then.
        """
        self._survey()
        dropped = self._look().dropped
        counters = {}
        for wire in range(self._wires):
            # An end counts retries for the wire that it sends on, and bad frames for the opposite one.
            name, sender, receiver = wire_name(wire), self._reports[wire], self._reports[wire ^ 1]
            counters[name] = WireCounters(
                receiver.damaged, receiver.discarded, sender.naks, sender.timeouts, *dropped.get(name, ())
            )
        return counters

    def wait(self, pending: Pending) -> Beats:
        """Returns the beats, or raises a RunError that says which link or board keeps them."""
        clock = self._clock()

        def meanwhile() -> None:
            overdue = clock.is_overdue(self._look().work)
            self.watch()
            if overdue:
                raise RunError(f"{clock.verdict}. {describe_stall(self._manifest, self._blocked())}")

        return pending.wait(meanwhile)

    def watch(self) -> None:
        """Serves a host that has waited long. Repeated calls find a dead link, but never wait.

        Asking gives each link something to send, without which its nearer end would notice nothing.
        """
        while self._due and self._due[0].has_come():
            self._take()
        if not self._due:
            self._ask()

    def _look(self) -> Outside:
        return self._oversight.look() if self._oversight else Outside()

    def _clock(self) -> "_Clock":
        return _Clock(self._oversight.timeout if self._oversight else float("inf"))

    def _blocked(self) -> list[str]:
        """Returns the streams of flits whose readers do not take them."""
        pages, found = channel_pages(self._manifest), []
        for page in range(max(map(len, pages), default=0)):
            self._survey(page)
            for wire, own in enumerate(pages):
                bits = self._reports[wire].blocked
                found += [
                    name for bit, name in enumerate(own[page] if page < len(own) else ()) if bits >> bit & 1
                ]
        return found

    def _survey(self, page: int = 0) -> None:
        while self._due:
            self._take()
        self._reports.clear()
        self._ask(page)
        while self._due:
            self._take()

    def _ask(self, page: int = 0) -> None:
        if self._wires:
            self._streams.write(COMMAND_PORT, np.array([[self._run, self._patience, page]], np.uint16))
            self._due.extend(self._streams.read(REPORT_PORT, 1) for _ in range(self._wires))

    def _take(self) -> None:
        clock = self._clock()

        def meanwhile() -> None:
            if clock.is_overdue(self._look().work):
                silent = min(set(range(self._wires)) - set(self._reports), default=0)
                raise RunError(
                    f"{clock.verdict}. The monitor of {wire_name(silent)}, on board {(silent + 1) // 2}, "
                    f"does not answer. Check that the board is programmed and cabled, then {_START_AGAIN}."
                )

        report = _Report(*self._due.popleft().wait(meanwhile)[0].tolist())
        near = report.wire // 2
        if report.run not in (0, self._run):
            raise RunError(
                f"Board {(report.wire + 1) // 2} is still in an earlier run, so it may hold that run's data. "
                f"{_START_AGAIN.capitalize()}."
            )
        if report.alarm >= ALARM_STRANGER:
            raise RunError(
                f"Wrong cabling: {_port(report.wire)} should lead to {_port(report.wire ^ 1)}, but leads to "
                f"{_port(report.alarm - ALARM_STRANGER)}. Move the cable, or correct the order of the boards "
                f"in the cluster file, then {_START_AGAIN}."
            )
        if report.alarm == ALARM_DEAD:
            raise RunError(
                f"{wire_name(2 * near)} is dead: boards {near} and {near + 1} do not hear each other. "
                f"Check the cable between them, then {_START_AGAIN}."
            )
        self._reports[report.wire] = report


def _port(wire: int) -> str:
    """Names the port that sends on this wire."""
    return f"board {(wire + 1) // 2}'s `{'previous' if wire % 2 else 'next'}` port"


class _Clock:
    """Times one wait, from the last sign of work."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._waited, self._work, self._looked = timeout, 0.0, -1, time.monotonic()
        self.verdict = f"time-out: the chain has not answered for {timeout:g} s"

    def is_overdue(self, work: int) -> bool:
        now = time.monotonic()
        self._waited = self._waited + min(now - self._looked, _LONGEST_GAP) if work == self._work else 0
        self._work, self._looked = work, now
        return self._waited > self._timeout
