"""What the host needs from a chain: the streams of its first board."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Beats = NDArray[np.integer[Any]]  # shaped (count, lanes)


class Pending(Protocol):
    def wait(self) -> Beats:
        """The beats, once they have all come. Raises RunError if they cannot."""


class Streams(Protocol):
    """For one thread. Each port keeps its order, and no port waits for another."""

    def write(self, port: str, beats: Beats) -> None:
        """Start sending a copy of the beats."""

    def read(self, port: str, count: int) -> Pending:
        """Start receiving the port's next `count` beats."""

    def close(self) -> None:
        """Stop the chain and abandon whatever is under way."""
