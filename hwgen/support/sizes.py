"""Holds arithmetic on sizes, and the limits that the planner and the back ends share."""

import math

# A RAM or a FIFO of up to this many words is kept in LUTs. A test holds stream_fifo.sv to it.
LUT_RAM_WORDS = 64
LONG_FACTOR_BITS = 25  # The lowering splits a wider factor between two DSPs.
MAX_STREAM_BITS = 4096  # Vitis HLS refuses wider words.
MAX_LINK_BITS = 512  # Vendors' linkers take no wider stream between boards or dies.


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def signed_bits(largest: int) -> int:
    return largest.bit_length() + 1
