"""Kernels and streams as the planner sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradchain.hwgen.manifest import LaneType


def lane_bits(lane_type: LaneType) -> int:
    return 1 if lane_type == "bool" else 8 * np.dtype(lane_type.removesuffix("_t")).itemsize


@dataclass(frozen=True)
class Resources:
    dsp: int = 0
    bram: float = 0  # 36 Kb blocks
    uram: int = 0
    lut: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.dsp + other.dsp, self.bram + other.bram, self.uram + other.uram, self.lut + other.lut
        )


@dataclass(frozen=True)
class Stream:
    """A FIFO with one writer and one reader on one board, or a port of that board's top level."""

    name: str
    board: int
    type: LaneType
    lanes: int
    depth: int

    @property
    def bits(self) -> int:
        return self.lanes * lane_bits(self.type)


@dataclass(frozen=True)
class Kernel:
    name: str
    template: str  # "kernels/merge" is templates/kernels/merge.cpp.j2
    board: int
    inputs: Mapping[str, Stream]  # by port, in the order of the function's arguments
    outputs: Mapping[str, Stream]
    sizes: Mapping[str, Any] = field(default_factory=dict)  # the template's variables
