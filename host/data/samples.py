"""Holds a batch of labelled images, and rounds them to integers."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.numbers import largest
from gradchain.hwgen.protocol.batch import Integers, Reals

_BYTE_VALUES = np.arange(256)
_BITS_OF_A_USUAL_SAMPLE = 4  # with its sign
_SAMPLES_FOR_AN_OUTLIER = 16


def bits_of(images: NDArray[Any]) -> Literal[8, 16] | None:
    """Returns the bits of checked images' pixels, or None if they are floats."""
    return 8 if images.dtype == np.uint8 else 16 if images.dtype == np.uint16 else None


def quantise(values: Reals, exponent: int, bits: int) -> Integers:
    """Round to the nearest multiple of 2^exponent, and saturate."""
    limit = math.ldexp(largest(bits), exponent)
    within = values.astype(np.float64, order="C").clip(-limit, limit)
    return np.asarray(np.floor(within * math.ldexp(1, -exponent) + 0.5), np.int64)


@dataclass(frozen=True)
class Normalisation:
    """The network sees `(value - mean) / deviation`: with one of each, or one for each channel."""

    mean: float | tuple[float, ...]
    deviation: float | tuple[float, ...]

    @classmethod
    def of(cls, counts: Integers) -> "Normalisation":
        """Works from how often each level occurs. Integer sums are the same on every machine."""
        size, total, squares = (
            sum(count * level**power for level, count in enumerate(counts.tolist())) for power in range(3)
        )
        return cls(total / size, math.sqrt((squares * size - total**2) / size**2) or 1.0)


@dataclass(frozen=True)
class Samples:
    images: NDArray[Any]  # (count, height, width, channels): floats, or pixels with their normalisation
    labels: NDArray[Any]  # one row for each image: its class, or its targets as the network sees them
    normalisation: Normalisation | None = None

    @classmethod
    def unlabelled(cls, images: NDArray[Any], normalisation: Normalisation | None) -> "Samples":
        return cls(images, np.empty((len(images), 0), np.int64), normalisation)

    @classmethod
    def joined(cls, parts: list["Samples"]) -> "Samples":
        images, labels = zip(*((part.images, part.labels) for part in parts), strict=True)
        return cls(np.concatenate(images), np.concatenate(labels), parts[0].normalisation)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Integers | slice) -> "Samples":
        return replace(self, images=self.images[indices], labels=self.labels[indices])

    def peak(self) -> float:
        return self._peak

    @cached_property
    def _peak(self) -> float:
        """A training step asks twice: for its metrics, and for the input's exponent."""
        if self.images.shape[1:3] == (1, 1):  # a table's columns are too many to take one by one
            return float(np.abs(self.real()).max())
        channels = np.moveaxis(self.images, -1, 0) if self._by_channel else [self.images]
        extremes = np.array([(channel.min(), channel.max()) for channel in channels])
        return float(np.abs(self._real(extremes.T)).max())

    def usual_peak(self, bits: int) -> float:
        """Leaves out outliers, whose range would round the other samples to nothing."""
        if self.images.dtype == np.uint8:
            return self.peak()
        peaks = np.sort(np.abs(self.real()).reshape(len(self.images), -1).max(axis=1)).astype(np.float64)
        if not len(peaks := peaks[peaks > 0]):
            return 0
        usual = peaks[-1 - len(peaks) // _SAMPLES_FOR_AN_OUTLIER]
        return float(peaks[peaks <= usual * 2 ** (bits - _BITS_OF_A_USUAL_SAMPLE)][-1])

    def target_peak(self) -> float:
        """Returns 0 for classes."""
        return float(np.abs(self.labels).max()) if self.labels.dtype.kind == "f" else 0

    def real(self) -> Reals:
        """Returns what the network sees, before it is rounded."""
        return self._real(self.images)

    def quantised(self, exponent: int, bits: int) -> Integers:
        if self.images.dtype != np.uint8 or self.images.size < _BYTE_VALUES.size * self.images.shape[-1]:
            return quantise(self.real(), exponent, bits)
        table = quantise(self._real(_BYTE_VALUES[:, None]), exponent, bits)
        return table[self.images, np.arange(table.shape[1])] if self._by_channel else table.take(self.images)

    @property
    def _by_channel(self) -> bool:
        return self.normalisation is not None and isinstance(self.normalisation.mean, tuple)

    def _real(self, values: NDArray[Any]) -> Reals:
        if self.normalisation:
            return np.asarray((values - np.array(self.normalisation.mean)) / self.normalisation.deviation)
        return values
