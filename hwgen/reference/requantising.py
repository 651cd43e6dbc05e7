"""Rounds a layer's sums to its tensor, a few samples at a time so that the sums stay in the cache."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from gradchain.hwgen.graph import Node, Shape
from gradchain.hwgen.graph.network import LOSS_ERROR
from gradchain.hwgen.numbers import NOISE_BITS, bias_lift, largest, output_bits
from gradchain.hwgen.reference.arrays import Array, cast, empty, groups, library, widened
from gradchain.hwgen.reference.context import Context
from gradchain.hwgen.reference.noise import add_noise
from gradchain.hwgen.reference.rounding import dithered, magnitude, reported
from gradchain.hwgen.reference.windows import along_row, by_rows


class Sums(NamedTuple):
    """This is a tensor before its rounding, not yet computed."""

    of: Callable[[slice, int], Array]  # some samples' sums with one bank, as a new contiguous array
    bound: int  # no sum is larger


# A layer's results are sums if it rounds its output. Its way back takes the errors from each of its readers,
# records any gradients, and gives sums if it rounds its error, or else the errors of each of its sources.
Passed = tuple[Sums | Array, Callable[..., Sums | list[Array]]]


def products(values: Array, gains: Callable[[slice], Array], bound: int) -> Sums:
    """`gains` gives what some samples' values are multiplied by."""
    return Sums(lambda samples, _: widened(values[samples], bound) * gains(samples), bound)


class _Piece(NamedTuple):
    samples: slice
    bank: int
    sums: Array


def round_outputs(batch: Context, node: Node, sums: Sums, like: Array) -> Array:
    """Rounds to nearest, with the bias. The result has the type of `like`."""
    tensor, header = node.output_tensor, batch.header
    pieces, biases = _pieces(batch, node, sums, like, node.output), _biases(batch, node)
    if batch.calibrate and node.layer.fixed_shift(batch.precision) is None:
        pieces = list(pieces)
        highest = max(_peak(piece.sums + biases.get(piece.bank, 0), node.rectified) for piece in pieces)
        exponent = batch.shifts.output_sum_exponents(header, node).newer
        batch.calibrate(tensor, math.ldexp(highest, exponent), exponent)
    bound = sums.bound + max(map(magnitude, biases.values()), default=0)
    # Any longer shift would also give 0.
    shifts = [min(shift, bound.bit_length() + 1) for shift in batch.shifts.output(header, node)]
    bound += 1 << max(shifts) >> 1
    kind = widened(like[:0], bound).dtype
    offsets = [1 << shift >> 1 for shift in shifts]
    for bank, bias in biases.items():
        offsets[bank] = along_row(cast(bias + offsets[bank], kind), node.output.width)

    result = _Result(batch, tensor, like, node.output, output_bits(node, batch.precision), node.rectified)
    for samples, bank, values in pieces:
        batch.record_more(f"{tensor}.sums", values, samples)
        rows = by_rows(widened(values, bound))
        rows += offsets[bank]
        rows *= 2.0 ** -shifts[bank]
        result.add(samples, rows.reshape(values.shape))
    return result.values


def round_errors(batch: Context, node: Node, sums: Sums, like: Array) -> Array:
    """Rounds them stochastically."""
    tensor, pieces = node.error_tensor, _pieces(batch, node, sums, like, node.input)
    if batch.calibrate and node.layer.fixed_shift(batch.precision) is None:
        pieces = list(pieces)
        exponent = batch.shifts.error_sum_exponents(batch.header, node).newer
        highest = max(magnitude(piece.sums) for piece in pieces)
        batch.calibrate(tensor, math.ldexp(highest, exponent), exponent)
    return _stochastic(
        batch, tensor, pieces, sums.bound, batch.shifts.error(batch.header, node), like, node.input
    )


def round_loss_errors(batch: Context, sums: Array, like: Array) -> Array:
    """`sums` are doubles, shaped (count, 1, 1, classes)."""
    bound = magnitude(sums)
    if batch.calibrate:
        exponent = batch.shifts.loss_sum_exponent(batch.header)
        batch.calibrate(LOSS_ERROR, math.ldexp(bound, exponent), exponent)
    pieces, shifts = [_Piece(slice(None), 0, sums)], (batch.shifts.loss_error(batch.header),)
    return _stochastic(batch, LOSS_ERROR, pieces, bound, shifts, like, Shape(sums.shape[-1], 1, 1))


def _stochastic(
    batch: Context,
    tensor: str,
    pieces: Iterable[_Piece],
    bound: int,
    shifts: tuple[int, ...],
    like: Array,
    shape: Shape,
) -> Array:
    result = _Result(batch, tensor, like, shape, batch.top.bit_length() + 1, rectified=False)
    for samples, bank, sums in pieces:
        batch.record_more(f"{tensor}.sums", sums, samples)
        values = widened(sums, bound + (1 << NOISE_BITS))
        drawn = partial(add_noise, batch.header.seed, tensor, batch.header.numbers[samples])
        result.add(samples, dithered(values, shifts[bank], drawn))
    return result.values


class _Result:
    """Floors values, takes their peak and saturates them."""

    def __init__(self, batch: Context, tensor: str, like: Array, shape: Shape, bits: int, rectified: bool):
        self._batch, self._tensor, self._top, self._rectified = batch, tensor, largest(bits), rectified
        self.values = empty(like, (batch.header.count, shape.height, shape.width, shape.channels))
        batch.peaks[tensor] = 0

    def add(self, samples: slice, values: Array) -> None:
        batch, tensor, top, xp = self._batch, self._tensor, self._top, library(values)
        if batch.tracing:
            rounded = xp.floor(values.clip(0) if self._rectified else values)
            batch.record_more(f"{tensor}.unsaturated", rounded, samples)
        peak = _peak(values, self._rectified)
        batch.peaks[tensor] = max(batch.peaks[tensor], reported(peak))
        if peak > top or self._rectified:
            xp.clip(values, 0 if self._rectified else -top, top, out=values)
        xp.floor(values, out=self.values[samples])


def _pieces(batch: Context, node: Node, sums: Sums, like: Array, shape: Shape) -> Iterable[_Piece]:
    # A large layer's groups grow with its weights, which each group has to read.
    for bank, span in batch.spans(node):
        for samples in groups(like, span, shape.size, node.weight_count):
            yield _Piece(samples, bank, sums.of(samples, bank))


def _biases(batch: Context, node: Node) -> dict[int, Array]:
    """Returns them by bank, as integers in the sums' units."""
    if not (node.bias and node.weighted):
        return {}
    banks, shifts = batch.banks[node.bias], batch.shifts.bias(batch.header, node)
    return {
        bank: (banks[bank] << bias_lift(batch.precision)) >> shifts[bank] for bank, _ in batch.spans(node)
    }


def _peak(values: Array, rectified: bool) -> int:
    """Returns the peak of their floors."""
    return max(math.floor(values.max()), 0 if rectified else -math.floor(values.min()))
