"""Rounding, saturation and noise."""

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.batch import Integers
from gradchain.hwgen.numbers import NOISE_BITS, SALT_STEP, Factor, largest, salt

_MIX_ROUNDS = 8
_PEAK_BITS = 32


def nearest(values: Integers, shift: int) -> Integers:
    """Halves round up."""
    return (values + (1 << shift >> 1)) >> shift


def scale(values: Integers, factor: Factor) -> Integers:
    return nearest(values * factor.mantissa, factor.shift)


def stochastic(values: Integers, shift: int, noise: Integers) -> Integers:
    excess = shift - NOISE_BITS
    return ((values >> excess if excess >= 0 else values << -excess) + noise) >> NOISE_BITS


def saturate(values: Integers, bits: int) -> Integers:
    return values.clip(-largest(bits), largest(bits))


def magnitude(values: Integers) -> int:
    return max(int(values.max()), -int(values.min()))


def peak(values: Integers) -> int:
    return min(magnitude(values), largest(_PEAK_BITS))


def noise(seed: int, tensor: str, first_sample: int, shape: tuple[int, ...]) -> Integers:
    """The rounding noise of every value of consecutive samples."""
    count, size = shape[0], int(np.prod(shape[1:]))
    salts = np.arange(count, dtype=np.uint32) * np.uint32(SALT_STEP) + salt(seed, tensor, first_sample)
    words = salts[:, None] + np.arange(size, dtype=np.uint32)
    high, low = (words >> 16).astype(np.uint16), words.astype(np.uint16)
    for turn in range(_MIX_ROUNDS):
        high = (_rotate_right(high, 7) + low) ^ np.uint16(turn)
        low = _rotate_right(low, 14) ^ high
    return high.astype(np.int64).reshape(shape)


def _rotate_right(halves: NDArray[np.uint16], bits: int) -> NDArray[np.uint16]:
    return halves >> np.uint16(bits) | halves << np.uint16(16 - bits)
