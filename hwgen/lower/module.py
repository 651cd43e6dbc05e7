"""Describes the module that the lowering returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Port:
    """A port is an AXI4-Stream: `<name>_tdata`, `_tvalid` and `_tready`, with lane 0 in the low bits."""

    name: str
    direction: Literal["input", "output"]
    type: str
    lanes: int
    lane_bits: int

    @property
    def bits(self) -> int:
        return self.lanes * self.lane_bits

    @property
    def depth_parameter(self) -> str:
        """Names the module's parameter for the planned depth of an output."""
        return f"{self.name.upper()}_DEPTH"

    def fifo_parameters(self, depth: int, ultra: bool) -> dict[str, int]:
        """Returns the module's parameters that give an output its planned FIFO."""
        return {self.depth_parameter: depth} | ({f"{self.name.upper()}_ULTRA": 1} if ultra else {})


@dataclass(frozen=True)
class Memory:
    """Describes one bank of a RAM. The outputs' FIFOs are not listed."""

    name: str
    depth: int
    bits: int
    in_luts: bool


@dataclass(frozen=True)
class Module:
    name: str
    verilog: str  # It needs the files of `library()` beside it.
    ports: tuple[Port, ...]
    depth: int  # The pipeline has this many stages.
    memories: tuple[Memory, ...]
    multipliers: int
    flip_flops: int  # They are counted before synthesis moves any into DSP blocks, RAMs or shift registers.
    longest_path_ns: float  # It is predicted for an ECP5's logic. Only stage 0 or a loop of state passes 5.5.
