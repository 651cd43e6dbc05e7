"""Shares memory with a running model, for its settings, its clock and the state of its streams."""

import ctypes
from pathlib import Path

from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.protocol.links import WORD
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.sim.verilator.stalls import describe_deadlock, describe_timeout, working_streams
from gradchain.sim.verilator.wires import Wires

_NEVER = (1 << 64) - 1
_WORD_BITS = 32 * WORD
# A link may be silent for its time-out, which these cycles and this many wires' latencies more than cover.
_SILENT_CYCLES, _SILENT_LATENCIES = 4096, 16
_TIMEOUT_BATCHES = 100


# These mirror the structs in session.h.
class _WireSettings(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("latency", "cut_from", "cut_until")),
        *((name, ctypes.c_double) for name in ("words_per_cycle", "loss", "damage", "duplication")),
    )


class _StreamState(ctypes.Structure):
    _fields_ = (("last_moved", ctypes.c_uint64), ("holding", ctypes.c_uint32), ("full", ctypes.c_uint32))


class _Shared(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("seed", "quiet_cycles", "timeout_cycles")),
        ("wires", ctypes.POINTER(_WireSettings)),
        ("streams", ctypes.POINTER(_StreamState)),
        ("cycle", ctypes.c_uint64),
    )


class Session:
    def __init__(self, manifest: Manifest, wires: Wires, timeout_cycles: int | None) -> None:
        names = [wire.name for wire in manifest.wires]
        if wires.cut_wire not in (None, *names):
            raise InputError(
                f"There is no wire {wires.cut_wire}. This design has {', '.join(names) or 'none'}."
            )
        hertz = manifest.summary.clock_mhz * 1e6
        planned = manifest.surroundings.wire_cycles
        latency = wires.latency or planned
        rate = min(1, wires.gbps * 1e9 / (_WORD_BITS * hertz)) if wires.gbps else 1
        settings = (
            _WireSettings(latency, *_outage(wires, name), rate, wires.loss, wires.damage, wires.duplication)
            for name in names
        )
        # Longer than any kernel computes in silence, than a link's time-out, and than a word's journey.
        batch = manifest.summary.period * manifest.batch_size
        quiet = batch + _SILENT_CYCLES + _SILENT_LATENCIES * planned + latency + round(1 / rate)
        self._manifest, self._working = manifest, working_streams(manifest)
        states = (_StreamState * len(manifest.streams))()
        self._states = {stream.name: state for stream, state in zip(manifest.streams, states, strict=True)}
        self._shared = _Shared(
            seed=wires.seed,
            quiet_cycles=quiet,
            timeout_cycles=timeout_cycles or min(_NEVER, (_TIMEOUT_BATCHES + wires.patience) * quiet),
            wires=(_WireSettings * len(names))(*settings),
            streams=states,
        )

    @property
    def cycle(self) -> int:
        return int(self._shared.cycle)

    def prepare(self, library: Path) -> None:
        """The next model that this thread opens from the library belongs to this session."""
        try:
            ctypes.CDLL(str(library)).gradchain_prepare(ctypes.byref(self._shared))
        except OSError as error:
            raise RunError(
                f"Cannot load the Verilated chain: {error}. "
                "Set GRADCHAIN_CACHE to an empty folder from which programs may run."
            ) from None

    def may_be_stuck(self) -> bool:
        """Says whether the links alone have been busy, for longer than a deadlock would take to show."""
        worked = max(self._states[name].last_moved for name in self._working)
        return bool(self.cycle - worked > 2 * self._shared.quiet_cycles)

    def explain(self, verdict: str) -> str:
        """Put names to the backend's one word."""
        states = self._states.items()
        if verdict == "deadlock":
            holding = {name for name, state in states if state.holding}
            full = {name for name, state in states if state.full}
            last = max(state.last_moved for _, state in states)
            return f"deadlock at cycle {last:,}: {describe_deadlock(self._manifest, holding, full)}"
        if verdict == "time-out":
            recently = self.cycle - self._shared.quiet_cycles
            moving = {name for name, state in states if state.last_moved > max(recently, 0)}
            return (
                f"time-out at cycle {self.cycle:,}: nothing has entered or left the chain for "
                f"{self._shared.timeout_cycles:,} cycles; {describe_timeout(self._manifest, moving)}"
            )
        return verdict


def _outage(wires: Wires, name: str) -> tuple[int, int]:
    if wires.cut_at is None or wires.cut_wire not in (None, name):
        return _NEVER, _NEVER
    return wires.cut_at, _NEVER if wires.cut_for is None else wires.cut_at + wires.cut_for
