"""Says what a network's outputs are for."""

from typing import NamedTuple


class Task(NamedTuple):
    loss: str = "cross-entropy"
    forward_only: bool = False  # The outputs go to the host, and nothing is trained.
