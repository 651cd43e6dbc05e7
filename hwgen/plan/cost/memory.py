"""Prices a RAM or a FIFO. It makes the choices that Yosys's `memory_libmap` makes."""

from functools import cache
from typing import NamedTuple

from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.support.sizes import LUT_RAM_WORDS, ceil_div

# A FIFO also holds what is in flight when its pipeline is told to stop.
_IN_FLIGHT = 12
_POINTER_BIT_LUTS = 7  # a FIFO's control, for each bit of its addresses


class _Cell(NamedTuple):
    words: int
    bits: int
    cost: Resources
    price: int  # on Yosys's scale, where a bit of a two-way multiplexer costs a half
    byte: int = 9  # bits that share a write enable

    def needed(self, depth: int, bits: int) -> int:
        """Rows of a deep RAM lie side by side in a cell, if each has whole bytes of it."""
        byte = min(self.bits, self.byte)
        return ceil_div(ceil_div(depth, self.words) * ceil_div(bits, byte) * byte, self.bits)

    def price_of(self, depth: int, bits: int) -> float:
        rows = ceil_div(depth, self.words)
        return self.needed(depth, bits) * self.price + ((rows - 1) * bits + rows) / 2

    def cost_of(self, depth: int, bits: int, banks: int) -> Resources:
        rows = ceil_div(depth, self.words)
        # A LUT has room for two and a half two-way multiplexers, and each row needs a write enable.
        joining = bits * ceil_div(2 * (rows - 1), 5) + rows if rows > 1 else 0
        return self.cost * (banks * self.needed(depth, bits)) + Resources(lut=banks * joining)


# Each shape that a RAM32M or RAM64M, an 18 Kb or 36 Kb block, and an UltraRAM can take.
_LUT_CELLS = (_Cell(32, 6, Resources(lut=4), 8), _Cell(64, 3, Resources(lut=4), 8))
_BLOCK_CELLS = (
    *(_Cell(16384 >> k, bits, Resources(bram=0.5), 129) for k, bits in enumerate((1, 2, 4, 9, 18, 36))),
    *(_Cell(32768 >> k, bits, Resources(bram=1), 257) for k, bits in enumerate((1, 2, 4, 9, 18, 36, 72))),
)
_ULTRA_CELLS = tuple(_Cell(4096, 72, Resources(uram=1), 1024, byte) for byte in (8, 9))


def _cheapest(cells: tuple[_Cell, ...], depth: int, bits: int, banks: int = 1) -> Resources:
    return min(cells, key=lambda cell: cell.price_of(depth, bits)).cost_of(depth, bits, banks)


def _ordinary_cells(depth: int) -> tuple[_Cell, ...]:
    return _LUT_CELLS if depth <= LUT_RAM_WORDS else _LUT_CELLS + _BLOCK_CELLS


@cache
def ram(depth: int, bits: int, banks: int = 1) -> Resources:
    """Prices `banks` RAMs of `depth` words, each of `bits` bits."""
    return _cheapest(_ordinary_cells(depth), depth, bits, banks)


@cache
def ultra_ram(depth: int, bits: int, banks: int = 1) -> Resources:
    return _cheapest(_ULTRA_CELLS, depth, bits, banks)


@cache
def _fifo(depth: int, bits: int, ultra: bool) -> Resources:
    words = depth + _IN_FLIGHT
    ring = _cheapest(_ULTRA_CELLS if ultra else _ordinary_cells(depth), words, bits)
    return ring + Resources(lut=_POINTER_BIT_LUTS * words.bit_length())


def fifo(stream: Stream) -> Resources:
    return _fifo(stream.depth, stream.bits, stream.ultra)
