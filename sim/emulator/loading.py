"""Loads the OpenCL driver, and opens a built chain through pyopencl."""

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

import pyopencl as cl

from gradchain.host.device.opencl import HostStreams
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.support.errors import RunError
from gradchain.hwgen.support.progress import CountProgress
from gradchain.sim.cores import usable_cores
from gradchain.sim.emulator.build import Built, build


class Observer(Protocol):
    """An observer knows more about a backend's model than the driver does."""

    def may_be_stuck(self) -> bool: ...

    def explain(self, verdict: str) -> str: ...


def open_emulator(
    design: Path, manifest: Manifest, *, exact: bool = False, progress: CountProgress | None = None
) -> HostStreams:
    """Builds the design's C++ as it is on disk, starts its boards, and returns the first one's ports.

    `progress(done, total)` counts files, and is not called when the cache holds the build.
    """
    built = build(design, manifest, exact=exact, progress=progress)
    return open_built(built, manifest, threads=thread_count(exact))


def thread_count(exact: bool) -> int:
    return 1 if exact else usable_cores()


def open_built(
    built: Built, manifest: Manifest, *, threads: int, observer: Observer | None = None
) -> HostStreams:
    """Starts any backend of the driver."""
    return Emulation(built, threads=threads, observer=observer).streams(manifest)


def platform_for(built: Built, *, threads: int) -> cl.Platform:
    """Returns the platform whose devices are this design's boards. The machine's own are untouched."""
    error = ctypes.create_string_buffer(1024)
    handle = _driver(built.driver).gradchain_platform(os.fsencode(built.library), threads, error, len(error))
    if not handle:
        raise RunError(f"The emulator cannot load the design: {os.fsdecode(error.value)}")
    return cl.Platform.from_int_ptr(handle)


@cache
def _driver(path: Path) -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL(str(path))
    except OSError as error:
        raise RunError(
            f"The emulator cannot load its driver: {error}. "
            "Set GRADCHAIN_CACHE to an empty folder from which programs may run."
        ) from None
    driver.gradchain_platform.argtypes = [ctypes.c_char_p, ctypes.c_uint32, ctypes.c_char_p, ctypes.c_size_t]
    driver.gradchain_platform.restype = ctypes.c_void_p
    driver.gradchain_halt.argtypes = driver.gradchain_failure.argtypes = [ctypes.c_void_p]
    driver.gradchain_halt.restype = None
    driver.gradchain_failure.restype = ctypes.c_char_p
    driver.gradchain_count.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    driver.gradchain_count.restype = None
    driver.gradchain_plug.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint32]
    driver.gradchain_plug.restype = ctypes.c_bool
    return driver


class CableSettings(ctypes.Structure):
    """Mirrors the struct of the same name in driver/cable.h."""

    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("out_port", "in_port")),
        ("socket", ctypes.c_int32),
        *((name, ctypes.c_uint32) for name in ("peer_ip", "peer_port", "frame_words", "steps_per_tick")),
    )


class Emulation:
    """Stands for one run of a built chain. It is the `Supervisor` of its streams."""

    def __init__(self, built: Built, *, threads: int, observer: Observer | None = None) -> None:
        self._driver, self._observer, self._cables = _driver(built.driver), observer, 0
        self._devices = platform_for(built, threads=threads).get_devices()
        self._context = cl.Context(self._devices)

    def streams(self, manifest: Manifest) -> HostStreams:
        first = self._devices[0]
        program = cl.Program(self._context, [first], [first.name.encode()]).build()
        return HostStreams(self._context, first, program, manifest, self)

    def plug(self, cables: Sequence[CableSettings], tick_ms: int) -> None:
        """Plugs in cables, once and before anything is sent. The sockets must stay open until the halt."""
        self._cables = len(cables)
        table = (CableSettings * len(cables))(*cables)
        if not self._driver.gradchain_plug(self._context.int_ptr, table, len(cables), tick_ms):
            raise RunError("The emulator cannot put sockets in the place of this design's wires.")

    def counts(self) -> tuple[int, list[tuple[int, int]]]:
        """Returns the kernels' turns so far, and each cable's foreign and malformed datagrams."""
        counts = (ctypes.c_uint64 * (1 + 2 * self._cables))()
        self._driver.gradchain_count(self._context.int_ptr, counts)
        return counts[0], list(zip(counts[1::2], counts[2::2], strict=True))

    def halt(self) -> None:
        self._driver.gradchain_halt(self._context.int_ptr)

    def failure(self) -> str:
        reason: bytes = self._driver.gradchain_failure(self._context.int_ptr)
        verdict = reason.decode(errors="replace")
        return self._observer.explain(verdict) if self._observer else verdict

    def may_be_stuck(self) -> bool:
        """The driver's own wires are faultless."""
        return bool(self._cables) or (self._observer is not None and self._observer.may_be_stuck())
