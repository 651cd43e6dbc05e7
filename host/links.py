"""The host's end of the links' status path: the run number, error counters and dead links."""

import secrets
from collections import deque
from dataclasses import dataclass

import numpy as np

from gradchain.host.streams import Pending, Streams
from gradchain.hwgen.errors import RunError
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.plan.links import COMMAND_PORT, REPORT_PORT, wire_name

LARGEST = 0xFFFF  # of a run number or a patience


@dataclass(frozen=True)
class WireCounters:
    """Since the boards were reset, modulo 2^32."""

    damaged: int  # frames that failed their CRC
    discarded: int  # intact frames that were out of sequence or of another run
    naks: int  # times that the sender went back because it was asked to
    timeouts: int  # and because it heard nothing


class LinkControl:
    """`patience` is the number of time-outs in a row after which a link is dead."""

    def __init__(self, manifest: Manifest, streams: Streams, *, patience: int = LARGEST) -> None:
        if not 1 <= patience <= LARGEST:
            raise ValueError(f"A link's patience is 1 to {LARGEST} time-outs, not {patience}.")
        self._streams, self._wires = streams, len(manifest.wires)
        # Only has to differ from the last run's, which may have been another process. 0 means no run.
        run = 1 + secrets.randbelow(LARGEST)
        self._command = np.array([[run, patience]], np.uint16)
        # A read for each report that is due. They are separate, as ends beyond a dead link never answer.
        self._due: deque[Pending] = deque()
        self._counters: dict[int, list[int]] = {}

    def check(self) -> dict[str, WireCounters]:
        """Ask both ends of every link for their counters. Raises RunError, with its name, if one is dead.

        The first call opens the links, which carry nothing until then.
        """
        self._ask()
        while self._due:
            self._take()
        # An end counts retries for the wire that it sends on, and bad frames for the opposite one.
        return {
            wire_name(wire): WireCounters(*self._counters[wire ^ 1][:2], *self._counters[wire][2:])
            for wire in range(self._wires)
        }

    def watch(self) -> None:
        """For a host that has waited long. Repeated calls find a dead link as `check` does, but never wait.

        Asking gives each link something to send, without which its nearer end would notice nothing.
        """
        while self._due and self._due[0].has_come():
            self._take()
        if not self._due:
            self._ask()

    def _ask(self) -> None:
        if self._wires:
            self._streams.write(COMMAND_PORT, self._command)
            self._due.extend(self._streams.read(REPORT_PORT, 1) for _ in range(self._wires))

    def _take(self) -> None:
        wire, dead, *counters = self._due.popleft().wait()[0].tolist()
        if dead:
            near = wire // 2
            raise RunError(
                f"{wire_name(2 * near)} is dead: boards {near} and {near + 1} do not hear each other. "
                "Check the cable between them, then reset all boards together and start again."
            )
        self._counters[wire] = counters
