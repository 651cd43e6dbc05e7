"""Defines the RAMs that kernels declare. Templates see this module as `memory`."""

import math
from typing import NamedTuple

from gradchain.hwgen.kernels.stream import lane_bits
from gradchain.hwgen.manifest import LaneType

# These count the steps from a word's write to its next read, in RAMs that are read, changed and written back.
SUM_DISTANCE = 6
UPDATE_DISTANCE = 64
REGISTER_DISTANCE = 32


class Integer(NamedTuple):
    """This is an integer of any width, which prints as its type in the kernels' C."""

    bits: int
    signed: bool = True

    def __str__(self) -> str:
        return f"{'INT' if self.signed else 'UINT'}({self.bits})"


class Ram(NamedTuple):
    """The planner prices a RAM from this, and `ram` in templates/memory.j2 declares it from this."""

    name: str
    lane: LaneType | Integer
    shape: tuple[int, ...]  # The depth comes first, and then the lanes of a word.
    distance: int = 1
    banked: int | None = None  # The parts of this dimension, counted from 1, are written separately.
    in_registers: bool = False

    @property
    def size(self) -> tuple[int, int, int]:
        """Returns the depth, the bits in a word of one bank, and the number of banks."""
        banks = self.shape[self.banked - 1] if self.banked else 1
        bits = self.lane.bits if isinstance(self.lane, Integer) else lane_bits(self.lane)
        return self.shape[0], math.prod(self.shape[1:]) // banks * bits, banks


def accumulators(name: str, bits: int, shape: tuple[int, ...]) -> Ram:
    """Holds sums that grow in turn. A few would come round before their writes had landed in a RAM."""
    return Ram(name, Integer(bits), shape, SUM_DISTANCE, in_registers=shape[0] < SUM_DISTANCE)
