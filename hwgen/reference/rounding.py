"""Rounds and saturates integers, and in place whole numbers that are held in floats."""

from collections.abc import Callable

from gradchain.hwgen.numbers import NOISE_BITS, Factor, largest
from gradchain.hwgen.reference.arrays import Array, library

_PEAK_BITS = 32


def nearest(values: Array, shift: int) -> Array:
    """Halves round up."""
    rounded = values + (1 << shift >> 1)
    rounded >>= shift
    return rounded


def scale(values: Array, factor: Factor) -> Array:
    product = values * factor.mantissa
    product += 1 << factor.shift >> 1
    product >>= factor.shift
    return product


def saturate(values: Array, bits: int) -> Array:
    return values.clip(-largest(bits), largest(bits))


def magnitude(values: Array) -> int:
    return max(int(values.max()), -int(values.min()))


def reported(peak: int) -> int:
    return min(peak, largest(_PEAK_BITS))


def peak(values: Array) -> int:
    return reported(magnitude(values))


def shift_down(floats: Array, shift: int) -> Array:
    """Acts as `>>=` does."""
    floats *= 2.0**-shift
    return library(floats).floor(floats, out=floats)


def dithered(floats: Array, shift: int, add_noise: Callable[[Array, int], None]) -> Array:
    """The floor of this is the stochastic rounding.

    `add_noise` adds that many top bits of each value's noise. The lower ones cannot carry into the result.
    """
    bits = min(shift, NOISE_BITS)
    if shift > bits:
        shift_down(floats, shift - bits)
    if bits:
        add_noise(floats, bits)
        floats *= 2.0**-bits
    return floats


def round_to_bank(master: Array, shift: int, bits: int) -> Array:
    return saturate(nearest(master, shift), bits)
