"""Computes Online Normalization in the reference. Each sample gets an affine map for each channel."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradchain.hwgen.graph import Node
from gradchain.hwgen.numbers import (
    DRIFT_SHIFT,
    SCALE_GRADIENT_FRACTION,
    Precision,
    affine_bits,
    largest,
    moment_shift,
    operand_bits,
    scale_gradient_bits,
    short_float,
)
from gradchain.hwgen.protocol.batch import ParameterState
from gradchain.hwgen.reference import Array, Context, Sums
from gradchain.hwgen.reference.arrays import beside, empty, library, on_host, widened
from gradchain.hwgen.reference.floats import (
    Floats,
    any_flushed,
    flushed,
    inverse_root,
    plus,
    shifted,
    shortened,
    times,
    to_fixed,
    to_float,
)
from gradchain.hwgen.reference.rounding import magnitude
from gradchain.hwgen.reference.statistics import packed, unpacked
from gradchain.hwgen.reference.windows import along_row, by_rows, channel_products, channel_totals


def measured_moments(inputs: Array, exponent: int, top: int, before: ParameterState) -> ParameterState:
    """Returns the batch's own mean and variance, as BatchNorm would use them.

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
    """It sums the terms and an offset. Its coefficients are rounded once the result's exponent is known."""

    terms: tuple[Term, ...]
    offsets: Floats

    def peak(self, *, rectified: bool) -> float:
        """Returns it in real units, with unrounded coefficients. It takes only NumPy's arrays."""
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
    """Takes one batch through one layer. Arrays without pixels are on the host, shaped (count, channels)."""

    def __init__(self, node: Node, batch: Context, inputs: Array, eps: float) -> None:
        self._node, self._batch, self._inputs, self._top = node, batch, inputs, batch.top
        self._exponent = exponent = batch.input_exponent(node)
        self._per_pixel = flushed(short_float(1 / node.input.pixels))
        state, tracking = f"{node.name}.moments", node.tracks and batch.header.training
        moments = batch.statistics[state]
        if tracking and batch.calibrate:
            moments = batch.measured[state] = measured_moments(inputs, exponent, batch.top, moments)
        self._mean, variance = unpacked(moments)
        if tracking:
            shift = moment_shift(batch.header.first_sample, steady=not node.needs_backward)
            keep = flushed(1 - 2.0**-shift)
            own_mean = times(to_float(on_host(channel_totals(inputs, self._top)), exponent), self._per_pixel)
            squares = to_float(on_host(channel_products(inputs, inputs, self._top)), 2 * exponent)
            own_variance = plus(times(squares, self._per_pixel), -times(own_mean, own_mean))
            self._mean, last_mean = _trail(self._mean, keep, shifted(own_mean, -shift))
            self._distance = plus(own_mean, -self._mean)
            self._spread = plus(np.maximum(own_variance, 0), times(self._distance, self._distance))
            variance, last_variance = _trail(variance, keep, shifted(self._spread, -shift))
            batch.statistics[state] = packed(last_mean, last_variance)
        self._root = inverse_root(plus(variance, flushed(eps)))

    def forward(self) -> Sums:
        node, batch = self._node, self._batch
        ones = np.ones((batch.header.count, node.output.channels), np.float32)
        gamma, beta = [self._by_sample(name) for name in node.parameters] or (ones, 0 * ones)
        self._gain = times(gamma, self._root)
        affine = Affine(
            (Term(self._gain, self._inputs, self._exponent),), plus(beta, -times(self._mean, self._gain))
        )
        if batch.calibrate:
            floor = batch.shifts.output_floor(batch.header, node)
            batch.calibrate(node.output_tensor, affine.peak(rectified=node.rectified), floor)
        return affine.sums(batch.shifts.output_sum_exponents(batch.header, node).newer, batch.precision)

    def backward(self, errors: Array) -> Sums | list[Array]:
        node, batch = self._node, self._batch
        exponent = batch.shifts.error_exponent(batch.header, node)
        if node.tracks:
            affine = self._corrected(errors, exponent)
        else:
            affine = Affine((Term(self._gain, errors, exponent),), np.zeros_like(self._gain))
            if node.trained:
                self._totals(errors, exponent)
        if not node.needs_backward:
            return []
        if batch.calibrate:
            floor = batch.shifts.error_floor(batch.header, node)
            batch.calibrate(node.error_tensor, affine.peak(rectified=False), floor)
        return affine.sums(batch.shifts.error_sum_exponents(batch.header, node).newer, batch.precision)

    def _by_sample(self, parameter: str) -> Floats:
        header, (older, newer) = self._batch.header, map(on_host, self._batch.banks[parameter])
        lagging = np.arange(header.count)[:, None] < header.lagging(self._node)
        at = header.parameters[parameter]
        return np.where(lagging, to_float(older, at.older), to_float(newer, at.newer))

    def _corrected(self, errors: Array, exponent: int) -> Affine:
        """Returns the errors' map, corrected by the drift, and moves the drift on."""
        drift = self._batch.statistics[state := f"{self._node.name}.drift"]
        (u, v), root, mean_gain = unpacked(drift), self._root, times(self._gain, self._per_pixel)
        total, centred = self._totals(errors, exponent)
        lost = shifted(times(times(self._spread, root), root), -DRIFT_SHIFT)
        v, last_v = _trail(v, np.maximum(plus(flushed(1), -lost), 0.5), times(centred, mean_gain))
        slope = -times(shifted(times(v, root), -DRIFT_SHIFT), root)
        drive = plus(times(total, mean_gain), times(slope, self._distance))
        u, last_u = _trail(u, flushed(1 - 2.0**-DRIFT_SHIFT), drive)
        self._batch.statistics[state] = packed(last_u, last_v)
        terms = (Term(self._gain, errors, exponent), Term(slope, self._inputs, self._exponent))
        return Affine(terms, plus(-times(slope, self._mean), -shifted(u, -DRIFT_SHIFT)))

    def _totals(self, errors: Array, exponent: int) -> tuple[Floats, Floats]:
        """Returns each sample's totals of errors and of error * (input - mean), and takes the gradients."""
        totals = on_host(channel_totals(errors, self._top))
        total = to_float(totals, exponent)
        crossed = to_float(
            on_host(channel_products(errors, self._inputs, self._top)), exponent + self._exponent
        )
        centred = plus(crossed, -times(total, self._mean))
        bits = scale_gradient_bits(self._node, self._batch.precision)
        by_sample = to_fixed(times(centred, self._root), exponent - SCALE_GRADIENT_FRACTION, bits)
        gradients = (by_sample.sum(axis=0, dtype=np.int64), totals.sum(axis=0))
        for name, sums in zip(self._node.trained, gradients, strict=False):
            self._batch.gradients[name] = beside(errors, sums, library(errors).int64)
        return total, centred


def _trail(state: Floats, keep: Floats, drives: Floats) -> tuple[Floats, Floats]:
    """Runs `state = state * keep + drive`, and returns the state that each sample meets, and the last."""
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
