"""Says what a device is told about a batch, what it answers, and the state that it keeps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.graph import Node

Integers = NDArray[np.int64]
Reals = NDArray[np.floating]

_LONGEST_DEFAULT_LAG = 64  # of a convolution: longer ones cost accuracy


def resolve_lags(batch_size: int, lag: int | None, dense_lag: int | None) -> tuple[int, int]:
    """Returns the lags of convolutions and of dense layers. The defaults depend on the batch size alone."""
    defaults = (min(batch_size // 2, _LONGEST_DEFAULT_LAG), batch_size // 2) if lag is None else (lag, lag)
    return defaults[0], defaults[1] if dense_lag is None else dense_lag


class Update(ABC):
    """Each optimiser has its own, which holds the factors of one step for one parameter tensor."""

    @abstractmethod
    def apply(
        self, state: "ParameterState", sums: Any, bank_bits: int
    ) -> tuple["ParameterState", dict[str, int]]:
        """Takes the reference's step. Returns the new state, and the peaks of the master and each slot."""


@dataclass(frozen=True)
class ParameterExponents:
    """Holds them as they stand when the batch starts. Evaluation rounds the masters to `newer`."""

    master: int
    older: int
    newer: int


@dataclass(frozen=True)
class Header:
    training: bool
    count: int
    first_sample: int
    seed: int
    lag: int
    dense_lag: int
    exponents: Mapping[str, int]  # of the input and of every rounded output and error
    parameters: Mapping[str, ParameterExponents]
    updates: Mapping[str, Update]  # empty in evaluation
    stride: int = 1  # between the numbers of its samples

    @property
    def numbers(self) -> range:
        """Numbers its samples within the run."""
        return range(self.first_sample, self.first_sample + self.count * self.stride, self.stride)

    def share(self, replica: int, replicas: int) -> "Header":
        """Keeps the samples `replica`, `replica + replicas` and so on. Each lags as in the whole batch."""
        count, lag, dense_lag = (
            len(range(replica, n, replicas)) for n in (self.count, self.lag, self.dense_lag)
        )
        first = self.first_sample + replica
        return replace(self, count=count, first_sample=first, lag=lag, dense_lag=dense_lag, stride=replicas)

    def lagging(self, node: Node) -> int:
        """Returns how many of this batch's samples use the layer's older bank."""
        lag = self.dense_lag if node.dense else self.lag
        return min(lag, self.count) if self.training else 0


@dataclass(frozen=True)
class BatchResult:
    loss: int  # summed over the batch. `Shifts.real_loss` gives its value
    correct: int
    # Before saturation, in the tensor's own units. For training: every rounded output and error, and
    # each parameter's master and slots. For evaluation: every rounded output.
    peaks: Mapping[str, int]
    outputs: Integers | None = field(default=None, compare=False)  # if forward-only: a row for each sample


@dataclass(frozen=True)
class ParameterState:
    """Each array has the parameter's PyTorch shape."""

    master: Integers
    velocity: Integers
    older: Integers
    newer: Integers
