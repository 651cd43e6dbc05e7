"""Kernels and streams as the planner sees them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, field
from functools import cache
from typing import Any

import numpy as np

from gradchain.hwgen.layout import beat_count
from gradchain.hwgen.manifest import Content, Dram, Endpoint, LaneType, Span


@cache
def lane_bits(lane_type: LaneType) -> int:
    return 1 if lane_type == "bool" else 8 * np.dtype(lane_type.removesuffix("_t")).itemsize


def signed_type(bits: int) -> LaneType:
    return "int8_t" if bits <= 8 else "int16_t" if bits <= 16 else "int32_t" if bits <= 32 else "int64_t"


def signed_bits(largest: int) -> int:
    return largest.bit_length() + 1


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def length(span: Span) -> int:
    return span[1] - span[0]


@dataclass(frozen=True)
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
        rows = [
            (part.dsp, part.bram, part.uram, part.lut, part.dram, part.surge, part.lent) for part in parts
        ]
        return Resources(*map(sum, zip(*rows, strict=True)))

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
        return Resources(*map(max, astuple(self), astuple(other)))

    def share_of(self, budget: "Resources") -> float:
        """Of whichever resource it takes most."""
        pairs = (
            (self.dsp, budget.dsp),
            (self.bram, budget.bram),
            (self.lut, budget.lut),
            (self.dram, budget.dram),
            (self.surge, budget.surge),
        )
        return max(1e-9, *(used / max(available, 1e-9) for used, available in pairs))

    def fits(self, budget: "Resources") -> bool:
        return (
            self.dsp <= budget.dsp
            and self.bram <= budget.bram
            and self.uram <= budget.uram
            and self.lut <= budget.lut
            and self.dram <= budget.dram
            and self.surge <= budget.surge
        )


@dataclass(frozen=True)
class Stream:
    """A FIFO with one writer and one reader on one board, or a port of that board's top level."""

    name: str
    board: int
    type: LaneType
    lanes: int
    depth: int
    content: Content | None = None
    ultra: bool = False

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
        return ceil_div(self.carries.channels[1] - self.carries.origin, self.lanes)

    @property
    def beats(self) -> int:
        """In a sample, or in a batch if that is how often its tensor comes."""
        return beat_count(self.carries, self.lanes)


@dataclass(frozen=True)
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
