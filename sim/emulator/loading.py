"""Loads the OpenCL driver, and opens a built chain through pyopencl."""

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import Protocol

import pyopencl as cl

from gradchain.host.opencl import HostStreams
from gradchain.hwgen.errors import RunError
from gradchain.hwgen.manifest import Manifest
from gradchain.sim.emulator.build import Built, Progress, build, usable_cores


class Observer(Protocol):
    """Knows more about a backend's model than the driver does."""

    def may_be_stuck(self) -> bool: ...

    def explain(self, verdict: str) -> str: ...


def open_emulator(
    design: Path, manifest: Manifest, *, exact: bool = False, progress: Progress | None = None
) -> HostStreams:
    """Build the design's C++ as it is on disk, start its boards, and return the first one's ports.

    `progress(done, total)` counts files, and is not called when the cache holds the build.
    """
    built = build(design, manifest, exact=exact, progress=progress)
    return open_built(built, manifest, threads=1 if exact else usable_cores())


def open_built(
    built: Built, manifest: Manifest, *, threads: int, observer: Observer | None = None
) -> HostStreams:
    """Start any backend of the driver."""
    devices = platform_for(built, threads=threads).get_devices()
    context = cl.Context(devices)
    program = cl.Program(context, devices[:1], [devices[0].name.encode()]).build()
    supervisor = _Supervisor(_driver(built.driver), context, observer)
    return HostStreams(context, devices[0], program, manifest, supervisor)


def platform_for(built: Built, *, threads: int) -> cl.Platform:
    """The platform whose devices are this design's boards. The machine's own platforms are untouched."""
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
    return driver


class _Supervisor:
    def __init__(self, driver: ctypes.CDLL, context: cl.Context, observer: Observer | None) -> None:
        self._driver = driver
        self._context = context
        self._observer = observer

    def halt(self) -> None:
        self._driver.gradchain_halt(self._context.int_ptr)

    def failure(self) -> str:
        reason: bytes = self._driver.gradchain_failure(self._context.int_ptr)
        verdict = reason.decode(errors="replace")
        return self._observer.explain(verdict) if self._observer else verdict

    def may_be_stuck(self) -> bool:
        """The driver's own wires are faultless."""
        return self._observer is not None and self._observer.may_be_stuck()
