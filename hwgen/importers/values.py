"""Holds the tensors that an importer follows through a model, and the steps that make them."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gradchain.hwgen.graph import Layer, Shape
from gradchain.hwgen.importers.model import sample_map
from gradchain.hwgen.support.errors import InputError

Sides = tuple[int, int, int, int]  # top, bottom, left, right
NO_PADDING = (0, 0, 0, 0)


class Unsupported(InputError):
    """Says what is wrong and the remedy. Whoever catches it knows the layer."""


class Weight(NamedTuple):
    values: NDArray[Any]  # in PyTorch's layout
    keys: tuple[str, ...]  # what the source calls it
    frozen: bool = False


@dataclass(frozen=True, eq=False)
class Step:
    """It is a layer or a refusal, which counts only if the output depends on it. The sample's has neither."""

    name: str  # the one that it would like
    sources: tuple["Step", ...] = ()
    layer: Layer | None = None
    weights: dict[str, Weight] = field(default_factory=dict)  # by the last part of their names
    problem: str | None = None
    # A part of a formula has its values on a grid, by each earlier step that alone decides them.
    curves: dict["Step", NDArray[Any]] = field(default_factory=dict)
    order: int = field(default_factory=count().__next__)


@dataclass(frozen=True)
class Value:
    """Holds one sample's tensor. Reshapes, padding and softmax make no step: they wait for their reader."""

    step: Step
    shape: tuple[int, ...]  # as the source sees it
    held: Shape  # as the network does
    padding: Sides = NO_PADDING
    fill: float = 0.0
    softmax: str | None = None  # the name of one that has been applied

    @staticmethod
    def sample(shape: tuple[int, ...]) -> "Value":
        return Value(Step(""), shape, sample_map(shape))

    @staticmethod
    def refused(name: str, problem: str | None, sources: list["Value"], shape: tuple[int, ...]) -> "Value":
        """Lets the import go on, to find the other problems."""
        step = Step(name, tuple(source.step for source in sources), problem=problem)
        alike = (source.held for source in sources if source.shape == shape and not any(source.padding))
        return Value(step, shape, next(alike, sample_map(shape)))


def shown(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "one value"
