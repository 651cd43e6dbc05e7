"""Defines the optimisers, and what each must say of itself. Nothing here has a default."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from gradchain.hwgen.protocol.batch import Integers, ParameterState, Update


class Step(NamedTuple):
    """Describes one batch's step for one parameter tensor."""

    samples: int  # The gradient is a sum over so many.
    gradient_exponent: int
    rate: float
    lag: float  # The next batch meets the new weights this many batches late.


class Optimiser(ABC):
    """Peaks and exponents are named by the part of the state that they belong to: `master`, or a slot."""

    @property
    @abstractmethod
    def slots(self) -> tuple[str, ...]:
        """Names the fields of a parameter's state that it keeps beside the master and the banks."""

    @abstractmethod
    def first_state(self, master: Integers, bank: Integers) -> ParameterState: ...

    @abstractmethod
    def first_peaks(self, master: float, gradient: float) -> dict[str, float]:
        """Returns each slot's peak after the first step, from those of the master and the mean gradient."""

    @abstractmethod
    def travel(self, peaks: Mapping[str, float], rate: float) -> float:
        """Returns how far one step may move a master."""

    @abstractmethod
    def update(
        self, step: Step, before: Mapping[str, int], least: Mapping[str, int]
    ) -> tuple[Update, dict[str, int]]:
        """Returns the update, and the exponents that it leaves.

        `least` holds the lowest that the peaks allow. Both it and the result have a `bank` too.
        """
