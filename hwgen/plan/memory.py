"""What a RAM or a FIFO costs."""

from functools import cache

from gradchain.hwgen.plan.netlist import Resources, Stream, ceil_div

# Steps between a word's write and its next read, for RAMs that are read, changed and written back.
SUM_DISTANCE = 6
UPDATE_DISTANCE = 64

_DEEPEST_LUT_RAM = 64
# A pipeline's output FIFO also holds what is in flight when it is told to stop.
_IN_FLIGHT = 12
# (depth, width, 36 Kb blocks): half a block in each of its shapes, then a whole one.
_BLOCK_SHAPES = (
    *((16384 >> k, width, 0.5) for k, width in enumerate((1, 2, 4, 9, 18, 36))),
    *((32768 >> k, width, 1.0) for k, width in enumerate((1, 2, 4, 9, 18, 36, 72))),
)


@cache
def ram(depth: int, bits: int, banks: int = 1) -> Resources:
    """`banks` RAMs of `depth` words, each of `bits` bits."""
    if depth <= _DEEPEST_LUT_RAM:
        return Resources(lut=banks * 4 * ceil_div(bits, 6 if depth <= 32 else 3))
    blocks, rows = min(
        (ceil_div(depth, words) * ceil_div(bits, width) * size, ceil_div(depth, words))
        for words, width, size in _BLOCK_SHAPES
    )
    return Resources(bram=banks * blocks, lut=banks * (bits * (rows - 1) // 3 + rows))


def ultra_ram(depth: int, bits: int, banks: int = 1) -> Resources:
    rows = ceil_div(depth, 4096)
    return Resources(uram=banks * rows * ceil_div(bits, 72), lut=banks * (bits * (rows - 1) // 3 + rows))


@cache
def _fifo(depth: int, bits: int, ultra: bool) -> Resources:
    return (ultra_ram if ultra else ram)(depth + _IN_FLIGHT, bits) + Resources(lut=6 * depth.bit_length())


def fifo(stream: Stream) -> Resources:
    return _fifo(stream.depth, stream.bits, stream.ultra)
