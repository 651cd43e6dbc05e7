"""What a network's outputs are for."""

from typing import Literal, NamedTuple

Loss = Literal["cross-entropy", "mse"]


class Task(NamedTuple):
    loss: Loss = "cross-entropy"
    forward_only: bool = False  # the outputs go to the host, and nothing is trained
