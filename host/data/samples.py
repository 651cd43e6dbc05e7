"""Labelled images in memory, and their way to integers."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.batch import Integers
from gradchain.hwgen.numbers import largest

Reals = NDArray[np.floating]

_BYTE_VALUES = np.arange(256)
_COUNTED_AT_ONCE = 2**20


def quantise(values: Reals, exponent: int, bits: int) -> Integers:
    """Round to the nearest multiple of 2^exponent, and saturate."""
    limit = math.ldexp(largest(bits), exponent)
    within = values.astype(np.float64, order="C").clip(-limit, limit)
    return np.asarray(np.floor(within * math.ldexp(1, -exponent) + 0.5), np.int64)


@dataclass(frozen=True)
class Normalisation:
    """The network sees `(byte - mean) / deviation`."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, images: NDArray[np.uint8]) -> "Normalisation":
        """From integer sums, which are the same on every machine."""
        values = images.ravel(order="K")
        counts = np.zeros_like(_BYTE_VALUES)
        for first in range(0, values.size, _COUNTED_AT_ONCE):
            counts += np.bincount(values[first : first + _COUNTED_AT_ONCE], minlength=len(counts))
        total, squares = int(counts @ _BYTE_VALUES), int(counts @ _BYTE_VALUES**2)
        variance = (squares * values.size - total**2) / values.size**2
        return cls(total / values.size, math.sqrt(variance) or 1.0)


@dataclass(frozen=True)
class Samples:
    images: NDArray[Any]  # (count, height, width, channels): floats, or bytes with their normalisation
    labels: Integers
    normalisation: Normalisation | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Integers | slice) -> "Samples":
        return replace(self, images=self.images[indices], labels=self.labels[indices])

    def peak(self) -> float:
        return float(np.abs(self._real(np.array([self.images.min(), self.images.max()]))).max())

    def quantised(self, exponent: int, bits: int) -> Integers:
        if self.normalisation:
            return quantise(self._real(_BYTE_VALUES), exponent, bits).take(self.images)
        return quantise(self.images, exponent, bits)

    def _real(self, values: NDArray[Any]) -> Reals:
        if self.normalisation:
            return np.asarray((values - self.normalisation.mean) / self.normalisation.deviation)
        return values
