"""Turns Ctrl-C and SIGTERM into a request that the training loop can honour between batches."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

# Launchers often send one signal twice: to the process, and to its group.
_ECHO_SECONDS = 1


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after a checkpoint was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class StopRequest:
    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._since = 0.0
        self._earlier: dict[int, Any] = {}

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Only the main thread can listen. A signal that the program ignores stays ignored."""
        main = threading.current_thread() is threading.main_thread()
        wanted = [
            s for s in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(s) not in (signal.SIG_IGN, None)
        ]
        self._earlier = {number: signal.signal(number, self._receive) for number in wanted if main}
        try:
            yield
        finally:
            for number, handler in self._earlier.items():
                signal.signal(number, handler)

    def _receive(self, number: int, _: object) -> None:
        if self.signal_number is None:
            self.signal_number, self._since = number, time.monotonic()
            # The signal may have killed a DataLoader's workers too, and PyTorch's handler would then raise.
            if callable(signal.getsignal(signal.SIGCHLD)):
                self._earlier[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            with suppress(OSError):  # not through sys.stderr, which the signal may have caught in mid-write
                os.write(2, b"\nSaving a checkpoint. Ctrl-C now quits without it.\n")
        elif number == signal.SIGINT and time.monotonic() - self._since > _ECHO_SECONDS:
            raise KeyboardInterrupt
