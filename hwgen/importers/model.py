"""Says what an import gives."""

import math
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from gradchain.hwgen.graph import Network, Shape
from gradchain.hwgen.graph.checks import check_size
from gradchain.hwgen.support.errors import InputError

Weights = dict[str, NDArray[Any]]


class ImportNotice(UserWarning):
    """The model was imported, but may not train as its author meant."""


def notify(text: str) -> None:
    warnings.warn(text, ImportNotice, stacklevel=2)


@dataclass(frozen=True)
class StateLayout:
    """Says where a module's `state_dict` is more than the network's weights."""

    # By a weight's name in the network, its keys, unless that name is its one key.
    keys: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unused: Weights = field(default_factory=dict)

    def state(self, weights: Mapping[str, NDArray[Any]]) -> Weights:
        named = {key: values for name, values in weights.items() for key in self.keys.get(name, (name,))}
        return named | self.unused


@dataclass(frozen=True)
class Imported:
    network: Network
    weights: Weights | None = None  # exactly `network.parameters` and `network.buffers`
    layout: StateLayout = field(default_factory=StateLayout)


def parse_shape(given: object) -> tuple[int, ...]:
    sizes: list[Any]
    if isinstance(given, str):
        parts = re.split(r"\s*[,x]\s*", given.strip("()[], "))
        sizes = [int(part) if part.isdecimal() else None for part in parts]
    else:
        sizes = list(given) if isinstance(given, Iterable) else [given]
    if len(sizes) not in (1, 3) or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise InputError(
            f"The input shape is {given!r}. Give one sample's, without the batch: C,H,W as in 3,32,32, "
            "or one number for a vector."
        )
    shape = tuple(map(int, sizes))
    check_size("The input", sample_map(shape))
    return shape


def sample_map(shape: tuple[int, ...]) -> Shape:
    """Anything but C, H, W is held as one pixel."""
    return Shape(*shape) if len(shape) == 3 else Shape(math.prod(shape), 1, 1)
