"""Has the few floating-point operations of the normalising layers, as templates/include/floats.h.j2 does.

They are IEEE 754's single precision, except that a result below 2^SMALLEST_FLOAT_EXPONENT is +0.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradchain.hwgen.numbers import (
    ROOT_BITS,
    ROOT_TABLE,
    SHORT_FLOAT_MASK,
    SMALLEST_FLOAT_EXPONENT,
    TABLE_BITS,
    largest,
)
from gradchain.hwgen.protocol.batch import Integers

Floats = NDArray[np.float32]

FRACTION_BITS, EXPONENT_BIAS = 23, 127
_SMALLEST = np.float32(2.0**SMALLEST_FLOAT_EXPONENT)
_ROOTS = np.array(ROOT_TABLE, np.uint32)


def flushed(values: ArrayLike) -> Floats:
    return _flush(np.array(values, np.float32))


def any_flushed(values: Floats) -> bool:
    """Says whether any of these results, other than 0, would have been."""
    return bool(np.count_nonzero(np.abs(values) < _SMALLEST) > np.count_nonzero(values == 0))


def _flush(results: Floats) -> Floats:
    results = np.asarray(results)
    results[np.abs(results) < _SMALLEST] = 0
    return results


def to_bits(values: Floats) -> Integers:
    return values.view(np.int32).astype(np.int64)


def from_bits(bits: Integers) -> Floats:
    return bits.astype(np.int32).view(np.float32)


def to_float(values: Integers, exponent: int) -> Floats:
    return shifted(values.astype(np.float32), exponent)


def to_fixed(values: Floats, exponent: int, bits: int) -> NDArray[np.float64]:
    """Returns whole numbers. Halves round up."""
    exact = _scaled(values, -exponent)
    exact += 0.5
    return np.floor(exact, out=exact).clip(-largest(bits), largest(bits), out=exact)


def shifted(values: Floats, exponent: int) -> Floats:
    if abs(exponent) < EXPONENT_BIAS:
        return _flush(values * np.float32(2.0**exponent))
    return flushed(_scaled(values, exponent))


def _scaled(values: Floats, exponent: int) -> NDArray[np.float64]:
    """It is exact. NumPy's `ldexp` is much slower."""
    doubles = values.astype(np.float64)
    doubles *= 2.0**exponent
    return doubles


def plus(first: Floats, second: Floats) -> Floats:
    return _flush(first + second)


def times(first: Floats, second: Floats) -> Floats:
    return _flush(first * shortened(second))


def shortened(values: Floats) -> Floats:
    """A product's second factor keeps 17 significant bits, so that it takes one DSP."""
    return (values.view(np.uint32) & SHORT_FLOAT_MASK).view(np.float32)


def inverse_root(values: Floats) -> Floats:
    """Looks it up in a table, for positive values."""
    bits = values.view(np.uint32)
    exponents = 3 * EXPONENT_BIAS // 2 - (((bits >> FRACTION_BITS) + 1) >> 1)
    fractions = _ROOTS.take(bits >> FRACTION_BITS - TABLE_BITS & len(_ROOTS) - 1)
    return (exponents << FRACTION_BITS | fractions << FRACTION_BITS - ROOT_BITS).view(np.float32)
