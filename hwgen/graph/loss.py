"""Says what every loss must say of itself. Nothing here has a default."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from gradchain.hwgen.graph.registry import Registry
from gradchain.hwgen.graph.window import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from gradchain.hwgen.kernels.stream import Stream
    from gradchain.hwgen.plan.builders.builder import Builder
    from gradchain.hwgen.protocol.batch import Integers, Reals


class Losses(NamedTuple):
    """Holds what the reference makes of a batch's outputs, with a row for each sample."""

    losses: Integers
    errors: Integers  # They are not yet rounded.


class Traits(NamedTuple):
    """Tells the host how to treat the outputs that a loss reads."""

    noun: str  # Messages call the outputs this.
    largest_exponent: int
    scores_hits: bool  # Its metric is accuracy, and otherwise it is the loss itself.
    takes_softmax: bool  # It applies one itself, so an imported model may end in one.
    int8_risk: str | None  # It says why int8 is not the default, and follows "because".
    # At int8, a tensor's range may be this many times its usual peak, in order to hold a rare sample.
    widest_range: int
    worrying_peak: float  # A prediction warns of a tensor that reaches this many times its range.
    # As multiples of the starting loss, these make a spike and a run that has blown up.
    spike: float
    blow_up: float


class Baselines(NamedTuple):
    """Holds the losses that a run's progress is judged by."""

    guessing: float  # It is the best without seeing the input.
    blank: float  # Outputs that are all 0 give it.
    learning: float  # A loss below it is better than guessing.


@dataclass(frozen=True)
class Loss(ABC):
    outputs: int  # The network has this many.

    @property
    @abstractmethod
    def real_targets(self) -> bool:
        """Says whether a label is a real value for each output, at their exponent, and not a class."""

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @abstractmethod
    def check(self, last: str, shape: Shape) -> None:
        """Refuses a last layer whose output it cannot read."""

    @abstractmethod
    def sum_exponent(self, exponent: int) -> int:
        """Returns the exponent of its errors before they are rounded, given that of the outputs."""

    @abstractmethod
    def real(self, reported: int, exponent: int) -> float:
        """Returns the sum of the samples' losses, from what a device reports and the outputs' exponent."""

    @abstractmethod
    def in_integers(self, outputs: Integers, exponent: int, labels: Integers) -> Losses: ...

    @abstractmethod
    def in_numpy(self, outputs: Reals, labels: NDArray[Any]) -> Reals:
        """Returns each sample's loss."""

    @abstractmethod
    def in_torch(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Returns the sum of the samples' losses."""

    @abstractmethod
    def kernels(self, build: Builder, outputs: Stream, labels: Stream) -> Stream:
        """Returns the rounded errors. Each stream has one value in a beat."""

    @abstractmethod
    def baselines(self, labels: NDArray[Any]) -> Baselines: ...

    @abstractmethod
    def learnt(self, guessing: float) -> float:
        """Returns the loss below which a network has clearly learnt."""


LOSSES = Registry[Loss]("gradchain.hwgen.losses")
