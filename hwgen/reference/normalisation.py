"""Online Normalization (Chiley et al., 2019). Each sample gets an affine map for each channel."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gradchain.hwgen.batch import ParameterState
from gradchain.hwgen.graph import Network, Node, Norm
from gradchain.hwgen.numbers import (
    DRIFT_SHIFT,
    SCALE_GRADIENT_FRACTION,
    Precision,
    affine_bits,
    largest,
    operand_bits,
    scale_gradient_bits,
    short_float,
)
from gradchain.hwgen.reference.arrays import Array, beside, empty, library, on_host, widened
from gradchain.hwgen.reference.floats import (
    Floats,
    any_flushed,
    flushed,
    from_bits,
    inverse_root,
    plus,
    shifted,
    shortened,
    times,
    to_bits,
    to_fixed,
    to_float,
)
from gradchain.hwgen.reference.requantising import Sums
from gradchain.hwgen.reference.rounding import magnitude
from gradchain.hwgen.reference.windows import along_row, by_rows, channel_products, channel_totals


def packed(first: Floats, second: Floats) -> ParameterState:
    """A device holds two running values as it holds a master and a velocity."""
    unused = np.zeros(first.shape, np.int64)
    return ParameterState(to_bits(first), to_bits(second), unused, unused)


def unpacked(state: ParameterState) -> tuple[Floats, Floats]:
    return from_bits(state.master), from_bits(state.velocity)


def first_statistics(network: Network, buffers: Mapping[str, ArrayLike]) -> dict[str, ParameterState]:
    """From PyTorch's running means and variances."""
    state = {}
    for node in network.nodes:
        if node.buffers:
            state[node.moments] = packed(*(flushed(buffers[name]) for name in node.buffers))
        if node.drift in node.statistics:
            state[node.drift] = packed(*np.zeros((2, node.output.channels), np.float32))
    return state


def running_buffers(network: Network, state: Mapping[str, ParameterState]) -> dict[str, Floats]:
    """And back."""
    pairs = (unpacked(state[node.moments]) for node in network.nodes if node.buffers)
    return dict(zip(network.buffers, chain.from_iterable(pairs), strict=True))


def measured_moments(inputs: Array, exponent: int, top: int, before: ParameterState) -> ParameterState:
    """The batch's own mean and variance, as BatchNorm would use them.

    A channel that does not vary here keeps the variance that it had, since a later sample may differ.
    """
    count = math.prod(inputs.shape[:3])
    # Python's integers keep the sums exact, and its division rounds them alike on every machine.
    totals, squares = (
        on_host(by_sample).astype(object).sum(axis=0)
        for by_sample in (channel_totals(inputs, top), channel_products(inputs, inputs, top))
    )
    mean = flushed(totals / count * 2.0**exponent)
    variance = flushed((squares * count - totals * totals) / count**2 * 4.0**exponent)
    return packed(mean, np.where(variance > 0, variance, unpacked(before)[1]))


class Term(NamedTuple):
    gains: Floats  # by sample and channel
    values: Array
    exponent: int


@dataclass(frozen=True)
class Affine:
    """The terms' sum, plus an offset. Its coefficients are rounded once the result's exponent is known."""

    terms: tuple[Term, ...]
    offsets: Floats

    def peak(self, *, rectified: bool) -> float:
        """In real units, with coefficients that are not rounded. For NumPy's arrays."""
        highest = 0.0
        for sample, offsets in enumerate(self.offsets):
            scaled = (
                gains[sample] * (values[sample].astype(np.float64) * 2.0**at)
                for gains, values, at in self.terms
            )
            reals = np.asarray(sum(scaled, start=offsets))
            highest = max(highest, float(reals.max()), 0 if rectified else -float(reals.min()))
        return highest

    def sums(self, exponent: int, precision: Precision) -> Sums:
        bits, first = affine_bits(precision), self.terms[0].values
        gains = [to_fixed(term.gains, exponent - term.exponent, bits.gain) for term in self.terms]
        offsets = to_fixed(self.offsets, exponent, bits.offset)
        bound = largest(operand_bits(precision)) * sum(map(magnitude, gains)) + magnitude(offsets)
        like = widened(first[:0], bound)
        coefficients = beside(like, np.stack([offsets, *gains])[:, :, None])

        def of(samples: slice, bank: int) -> Array:
            offset, *rows = along_row(coefficients[:, samples], first.shape[2])
            total = empty(like, (len(offset), first.shape[1], offset.shape[-1]))
            library(like).multiply(by_rows(first[samples]), rows[0], out=total)
            for term, row in zip(self.terms[1:], rows[1:], strict=True):
                total += by_rows(term.values[samples]) * row
            total += offset
            return total.reshape(-1, *first.shape[1:])

        return Sums(of, bound)


class Normalisation:
    """One batch through one layer. Arrays without pixels are on the host, shaped (count, channels)."""

    def __init__(
        self,
        node: Node,
        precision: Precision,
        inputs: Array,
        exponent: int,
        moments: ParameterState,
        shift: int | None,
    ) -> None:
        """Each sample moves the moments by 2^-shift of the way. With no shift, they stay."""
        assert isinstance(node.layer, Norm)
        self._node, self._inputs, self._exponent = node, inputs, exponent
        self._precision, self._top = precision, largest(operand_bits(precision))
        self._per_pixel = flushed(short_float(1 / node.input.pixels))
        self.moments, (self._mean, variance) = moments, unpacked(moments)
        if shift is not None:
            keep = flushed(1 - 2.0**-shift)
            own_mean = times(to_float(on_host(channel_totals(inputs, self._top)), exponent), self._per_pixel)
            squares = to_float(on_host(channel_products(inputs, inputs, self._top)), 2 * exponent)
            own_variance = plus(times(squares, self._per_pixel), -times(own_mean, own_mean))
            self._mean, last_mean = _trail(self._mean, keep, shifted(own_mean, -shift))
            self._distance = plus(own_mean, -self._mean)
            self._spread = plus(np.maximum(own_variance, 0), times(self._distance, self._distance))
            variance, last_variance = _trail(variance, keep, shifted(self._spread, -shift))
            self.moments = packed(last_mean, last_variance)
        self._root = inverse_root(plus(variance, flushed(node.layer.eps)))

    def forward(self, gamma: Floats, beta: Floats) -> Affine:
        self._gain = times(gamma, self._root)
        offsets = plus(beta, -times(self._mean, self._gain))
        return Affine((Term(self._gain, self._inputs, self._exponent),), offsets)

    def fixed_backward(self, errors: Array, exponent: int) -> Affine:
        """Also sets the gradients of gamma and beta, if they train."""
        if self._node.trained:
            self._totals(errors, exponent)
        return Affine((Term(self._gain, errors, exponent),), np.zeros_like(self._gain))

    def backward(self, errors: Array, exponent: int, drift: ParameterState) -> Affine:
        """Also sets `drift`, and the gradients of gamma and beta."""
        (u, v), root, mean_gain = unpacked(drift), self._root, times(self._gain, self._per_pixel)
        total, centred = self._totals(errors, exponent)
        lost = shifted(times(times(self._spread, root), root), -DRIFT_SHIFT)
        v, last_v = _trail(v, np.maximum(plus(flushed(1), -lost), 0.5), times(centred, mean_gain))
        slope = -times(shifted(times(v, root), -DRIFT_SHIFT), root)
        drive = plus(times(total, mean_gain), times(slope, self._distance))
        u, last_u = _trail(u, flushed(1 - 2.0**-DRIFT_SHIFT), drive)
        self.drift = packed(last_u, last_v)
        terms = (Term(self._gain, errors, exponent), Term(slope, self._inputs, self._exponent))
        return Affine(terms, plus(-times(slope, self._mean), -shifted(u, -DRIFT_SHIFT)))

    def _totals(self, errors: Array, exponent: int) -> tuple[Floats, Floats]:
        """Of each sample's errors, and of error * (input - mean). Also sets the gradients."""
        totals = on_host(channel_totals(errors, self._top))
        total = to_float(totals, exponent)
        crossed = to_float(
            on_host(channel_products(errors, self._inputs, self._top)), exponent + self._exponent
        )
        centred = plus(crossed, -times(total, self._mean))
        bits = scale_gradient_bits(self._node, self._precision)
        by_sample = to_fixed(times(centred, self._root), exponent - SCALE_GRADIENT_FRACTION, bits)
        self.gamma_gradient = by_sample.sum(axis=0, dtype=np.int64)
        self.beta_gradient = totals.sum(axis=0)
        return total, centred


def _trail(state: Floats, keep: Floats, drives: Floats) -> tuple[Floats, Floats]:
    """`state = state * keep + drive` for each sample: the state that each one meets, and the last."""
    keeps = np.broadcast_to(shortened(keep), drives.shape)
    states, products = np.empty((len(drives) + 1, len(state)), np.float32), np.empty_like(drives)
    states[0] = state
    for before, kept, product, drive, after in zip(states, keeps, products, drives, states[1:], strict=False):
        np.add(np.multiply(before, kept, product), drive, after)
    # Results are hardly ever small enough to flush, so the loop above does not look.
    if any_flushed(products) or any_flushed(states):
        for sample, (kept, drive) in enumerate(zip(keeps, drives, strict=True)):
            states[sample + 1] = plus(times(states[sample], kept), drive)
    return states[:-1], states[-1]
