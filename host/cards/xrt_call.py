"""Runs a unit on an Alveo card once. It takes a buffer and some numbers, and answers in the buffer."""

import time

import numpy as np
import pyopencl as cl

from gradchain.host.cards.opening import LoadedCard, failing_as
from gradchain.host.device.opencl import launch
from gradchain.hwgen.support.errors import RunError

LINE_BYTES = 64  # as in templates/vitis/shared/ports.h
RESET_COMMAND = "`xrt-smi reset` (`xbutil reset` in an older XRT)"
_POLL_SECONDS = 0.002


class UnitRun:
    """Starts at once, so that several may run together."""

    def __init__(self, loaded: LoadedCard, name: str, size: int, *numbers: int) -> None:
        self._name, self._card = name, loaded.card
        with failing_as(loaded.card):
            self._buffer = cl.Buffer(loaded.context, cl.mem_flags.READ_WRITE, size)
            self._run = launch(
                loaded.program, loaded.card.device, name, self._buffer, *map(np.uint32, numbers)
            )

    def answer(self, seconds: float) -> bytes:
        """Returns the buffer's first line."""
        deadline, line = time.monotonic() + seconds, np.empty(LINE_BYTES, np.uint8)
        with failing_as(self._card):
            # A status below COMPLETE is an error's code.
            while (status := self._run.event.command_execution_status) > cl.command_execution_status.COMPLETE:
                if time.monotonic() > deadline:
                    raise self._failure(f"has not ended after {seconds:g} s")
                time.sleep(_POLL_SECONDS)
            if status < cl.command_execution_status.COMPLETE:
                raise self._failure(f"ended with OpenCL's error {status}")
            cl.enqueue_copy(self._run.queue, line, self._buffer)
        return line.tobytes()

    def _failure(self, fault: str) -> RunError:
        return RunError(
            f"On board {self._card.number}, {self._name} {fault}. Reset that card with {RESET_COMMAND}."
        )
