"""Kernels and streams as the planner sees them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from gradchain.hwgen.layout import beat_count
from gradchain.hwgen.manifest import Content, Dram, Endpoint, LaneType, Span
from gradchain.hwgen.sizes import ceil_div

_NEARLY_NONE = 1e-9
_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def _value(kind: type[_T]) -> type[_T]:
    """Frozen for mypy alone. A search makes millions, and a frozen dataclass takes much longer."""
    return dataclass(unsafe_hash=True)(kind)


@cache
def lane_bits(lane_type: LaneType) -> int:
    return 1 if lane_type == "bool" else 8 * np.dtype(lane_type.removesuffix("_t")).itemsize


def signed_type(bits: int) -> LaneType:
    return "int8_t" if bits <= 8 else "int16_t" if bits <= 16 else "int32_t" if bits <= 32 else "int64_t"


def length(span: Span) -> int:
    return span[1] - span[0]


@_value
class Resources:
    dsp: int = 0
    bram: float = 0  # 36 Kb blocks
    uram: int = 0
    lut: int = 0
    dram: float = 0  # bytes a cycle
    surge: float = 0  # the same, while updates that are spread over samples run
    lent: float = 0  # 36 Kb blocks that any board may provide

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.dsp + other.dsp,
            self.bram + other.bram,
            self.uram + other.uram,
            self.lut + other.lut,
            self.dram + other.dram,
            self.surge + other.surge,
            self.lent + other.lent,
        )

    @staticmethod
    def total(parts: Iterable["Resources"]) -> "Resources":
        dsp = uram = lut = 0
        bram: float = 0
        dram = surge = lent = bram
        for part in parts:
            dsp += part.dsp
            bram += part.bram
            uram += part.uram
            lut += part.lut
            dram += part.dram
            surge += part.surge
            lent += part.lent
        return Resources(dsp, bram, uram, lut, dram, surge, lent)

    def __sub__(self, other: "Resources") -> "Resources":
        return self + other * -1

    def __mul__(self, factor: float) -> "Resources":
        return Resources(
            int(self.dsp * factor),
            self.bram * factor,
            int(self.uram * factor),
            int(self.lut * factor),
            self.dram * factor,
            self.surge * factor,
            self.lent * factor,
        )

    def at_least(self, other: "Resources") -> "Resources":
        return Resources(*map(max, vars(self).values(), vars(other).values()))

    def share_of(self, budget: "Resources") -> float:
        """Of whichever resource it takes most."""
        return max(
            _NEARLY_NONE,
            self.dsp / max(budget.dsp, _NEARLY_NONE),
            self.bram / max(budget.bram, _NEARLY_NONE),
            self.lut / max(budget.lut, _NEARLY_NONE),
            self.dram / max(budget.dram, _NEARLY_NONE),
            self.surge / max(budget.surge, _NEARLY_NONE),
        )

    def fits(self, budget: "Resources") -> bool:
        return (
            self.dsp <= budget.dsp
            and self.bram <= budget.bram
            and self.uram <= budget.uram
            and self.lut <= budget.lut
            and self.dram <= budget.dram
            and self.surge <= budget.surge
        )


@_value
class Stream:
    """A FIFO with one writer and one reader on one board, or a port of that board's top level."""

    name: str
    board: int
    type: LaneType
    lanes: int
    depth: int
    content: Content | None = None
    ultra: bool = False

    def holding(self, content: Content) -> "Stream":
        return Stream(self.name, self.board, self.type, self.lanes, self.depth, content, self.ultra)

    @property
    def bits(self) -> int:
        return self.lanes * lane_bits(self.type)

    @property
    def carries(self) -> Content:
        assert self.content, f"{self.name} carries no tensor"
        return self.content

    @property
    def words(self) -> int:
        """Beats for each position of its tensor."""
        content = self.carries
        return ceil_div(content.channels[1] - content.origin, self.lanes)

    @property
    def beats(self) -> int:
        """In a sample, or in a batch if that is how often its tensor comes."""
        return beat_count(self.carries, self.lanes)


@_value
class Kernel:
    name: str
    template: str  # "kernels/merge" is templates/kernels/merge.cpp.j2
    board: int
    inputs: Mapping[str, Stream]  # by port, in the order of the function's arguments
    outputs: Mapping[str, Stream]
    sizes: Mapping[str, Any] = field(default_factory=dict)  # the template's variables
    cycles: int = 0  # for each sample
    batch_cycles: int = 0  # on top of those, for each batch
    endpoint: Endpoint | None = None
    die: int = 0
    dram: Dram | None = None
    lent: bool = False  # it holds nothing but RAM, and may go on any board
    ultra: frozenset[str] = frozenset()  # its RAMs that are in UltraRAM
