"""Computes the hash that rounds errors and draws dropout's masks."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from gradchain.hwgen.numbers import NOISE_BITS, SALT_STEP, salt
from gradchain.hwgen.reference.arrays import Array, cast, empty, full, groups, library

_MIX_ROUNDS = 8
_HALF = 2**NOISE_BITS
_SHORT_SAMPLE = 128  # values: below this, a loop over samples costs more than looking each value up


def noise(seed: int, tensor: str, samples: range, like: Array) -> Array:
    """Draws some for each value of `like`, in its type. `samples` are numbers in the run."""
    values = full(like, like.shape, 0)
    add_noise(seed, tensor, samples, values, NOISE_BITS)
    return values


def add_noise(seed: int, tensor: str, samples: range, values: Array, bits: int) -> None:
    """Adds only its top `bits`. `values` are contiguous."""
    mixer, flat = _mixer(library(values), values.device), values.reshape(-1)
    first, step, size = salt(seed, tensor, samples.start), SALT_STEP * samples.step, len(flat) // len(samples)
    for group in groups(flat, range(len(flat)), each=4):
        part = flat[group]
        if size < _SHORT_SAMPLE:
            places = library(part).arange(group.start, group.stop, device=part.device)
            mixed = mixer.mix_keys((first + places // size * step + places % size) % _HALF**2)
        else:
            mixed = mixer.mix(part, _runs(first, step, size, group))
        if bits < NOISE_BITS:
            mixed >>= NOISE_BITS - bits
        part += cast(mixed, part.dtype)


def _runs(first: int, step: int, size: int, group: slice) -> Iterator[tuple[int, int, int]]:
    """Finds consecutive words that share a high half: how many there are, and the halves of the first."""
    at = group.start
    while at < group.stop:
        sample, position = divmod(at, size)
        high, low = divmod((first + sample * step + position) % _HALF**2, _HALF)
        yield (count := min(size - position, _HALF - low, group.stop - at)), high, low
        at += count


class _Mixer:
    """Runs the reference's hottest loop."""

    def __init__(self, xp: Any, device: Any) -> None:
        # PyTorch has no unsigned arithmetic of this width, so it gets a wider type and masks.
        self._xp, self._kind = xp, np.uint16 if xp is np else xp.int32
        # Along a run, the low half and the first round's result both count up. So their rotations are slices.
        halves = xp.arange(2 * _HALF, device=device) % _HALF
        self._tables = [cast(_rotated(halves, bits), self._kind) for bits in (0, 7, 14)]
        # Python's own numbers would be converted at every use.
        self._numbers = {n: xp.asarray(n, dtype=self._kind, device=device) for n in (*range(15), 1 << 9)}

    def mix(self, like: Array, runs: Iterator[tuple[int, int, int]]) -> Array:
        xp, (counting, by_7, by_14) = self._xp, self._tables
        high, low = (empty(like, like.shape, self._kind) for _ in range(2))
        at = 0
        for count, high_half, low_half in runs:
            mixed = (_rotated(high_half, 7) + low_half) % _HALF
            run, once = slice(at, at := at + count), slice(mixed, mixed + count)
            lows = xp.bitwise_xor(by_14[low_half : low_half + count], counting[once], out=low[run])
            xp.add(by_7[once], lows, out=high[run])
        return self._later_rounds(high, low)

    def mix_keys(self, keys: Array) -> Array:
        (counting, by_7, by_14), low_halves = self._tables, keys % _HALF
        mixed = by_7[keys >> NOISE_BITS] + low_halves
        low = by_14[low_halves] ^ counting[mixed]
        return self._later_rounds(by_7[mixed] + low, low)

    def _later_rounds(self, high: Array, low: Array) -> Array:
        xp, number, spare = self._xp, self._numbers, empty(high, high.shape, self._kind)
        high ^= number[1]
        for turn in range(2, _MIX_ROUNDS):
            # NumPy multiplies faster than it shifts left.
            xp.bitwise_right_shift(low, number[14], out=spare)
            low *= number[1 << 2]
            low |= spare
            low ^= _wrapped(high)
            xp.bitwise_right_shift(high, number[7], out=spare)
            high *= number[1 << 9]
            high |= spare
            high += _wrapped(low)
            high ^= number[turn]
        return _wrapped(high)


_mixer = cache(_Mixer)


def _rotated(halves: Array, bits: int) -> Array:
    """Rotates to the right."""
    return (halves >> bits | halves << NOISE_BITS - bits) & _HALF - 1


def _wrapped(halves: Array) -> Array:
    if halves.itemsize > 2:
        halves &= _HALF - 1
    return halves
