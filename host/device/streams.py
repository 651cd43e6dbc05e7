"""Says what the host needs from a chain: the streams of its first board."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Beats = NDArray[np.integer[Any]]  # shaped (count, lanes)


class Pending(Protocol):
    def has_come(self) -> bool:
        """Says whether `wait` would give the beats at once."""

    def wait(self, watch: Callable[[], None] | None = None) -> Beats:
        """Returns the beats, once they have all come. Raises RunError if they cannot.

        `watch` is called now and then while the chain may be stuck. It ends the wait by raising.
        """


class Streams(Protocol):
    """Serves one thread. Each port keeps its order, and no port waits for another."""

    def write(self, port: str, beats: Beats) -> None:
        """Start sending a copy of the beats."""

    def read(self, port: str, count: int) -> Pending:
        """Start receiving the port's next `count` beats."""

    def close(self) -> None:
        """Stop the chain and abandon whatever is under way."""
