"""Computes local response normalisation, by logarithms in fixed point."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from gradchain.hwgen.graph import LAYERS, Layer, Node, Shape
from gradchain.hwgen.graph.checks import check_ints, check_ranges
from gradchain.hwgen.graph.layer import Built, Exponents, Rounding, Saved
from gradchain.hwgen.kernels.local_response import Response
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.numbers import (
    EXP_BITS,
    EXP_TABLE,
    LOG2_BITS,
    LOG2_TABLE,
    MAX_SHIFT,
    MAX_SUM_BITS,
    POWER_BITS,
    PULL_LIFT,
    TABLE_BITS,
    ResponseNumbers,
)
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.reference import Array, Context, Passed, Sums
from gradchain.hwgen.reference.arrays import beside, cast, full, integers, library
from gradchain.hwgen.reference.floats import EXPONENT_BIAS, FRACTION_BITS
from gradchain.hwgen.reference.rounding import nearest
from gradchain.hwgen.support.sizes import ceil_div

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder


_GAIN_BITS = 12  # The gain has so many significant bits.
_FRACTION = 2**TABLE_BITS - 1


@LAYERS.register
@dataclass(frozen=True)
class LocalResponseNorm(Layer):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    kind: Literal["local_response_norm"] = "local_response_norm"

    normalises = True

    @cached_property
    def _numbers(self) -> ResponseNumbers:
        gain, whole = self.alpha / (self.size * self.k), -self.beta * math.log2(self.k)
        fraction, exponent = math.frexp(gain)
        slope = 2 * self.beta * gain
        return ResponseNumbers(
            before=self.size // 2,
            after=(self.size - 1) // 2,
            gain=round(fraction * 2**_GAIN_BITS),
            gain_shift=_GAIN_BITS - exponent,
            power=round(self.beta * 2**POWER_BITS),
            offset=round((math.ceil(whole) - whole + 2 ** -(TABLE_BITS + 1)) * 2 ** (LOG2_BITS + POWER_BITS)),
            exponent=math.ceil(whole) - EXP_BITS,
            slope=round(-math.log2(slope) * 2**TABLE_BITS) if slope else 2**20,
        )

    def check(self) -> None:
        check_ranges(self, size=(1, 31), alpha=(0, 1000), beta=(0, 2), k=(1e-6, 1e6))
        check_ints(self, size=())

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=True, error=True)

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        return given.operands[0] + self._numbers.exponent

    def saved(self, node: Node) -> Saved:
        return Saved(inputs=True)  # The way back works the shares out again.

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        x, bound = inputs[0], 1 << MAX_SUM_BITS
        response = _Response(self._numbers, batch.input_exponent(node))

        def backward(errors: Array) -> Sums:
            return Sums(lambda at, _: response.backward(x[at], errors[at]), bound)

        return Sums(lambda at, _: response.forward(x[at]), bound), backward

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        squares = np.pad(np.square(inputs[0]), [(0, 0)] * 3 + [(self.size // 2, (self.size - 1) // 2)])
        energy = np.lib.stride_tricks.sliding_window_view(squares, self.size, axis=-1).mean(axis=-1)
        return np.asarray(inputs[0] / (self.k + self.alpha * energy) ** self.beta)

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.local_response_norm(inputs[0], self.size, self.alpha, self.beta, self.k)

    def kernels(self, build: Builder) -> Built:
        pace, stage, node, before = build.pace, build.stage, build.node, self._numbers.before
        channels, most = node.input.channels, min(map(pace.most_words, (stage.input, stage.error)))
        lanes = pace.working_lanes(channels, node.input.pixels, most)
        # Each pixel ends with steps that only push its last channels through the window.
        steps = pace.period // node.input.pixels
        while lanes < channels and ceil_div(channels, lanes) + 2 * ceil_div(before, lanes) > steps:
            lanes += 1
        pixels = build.regroup(build.named("pixels"), stage.input, lanes)
        output = self._one_way(build, pixels, None)
        if not node.needs_backward:
            return Built(output, {})
        back = build.going_back()
        stashed, errors = back.stash(pixels), back.regroup(back.named("errors_in"), stage.error, lanes)
        return Built(output, {0: self._one_way(back, stashed, errors)})

    def _one_way(self, build: Builder, pixels: Stream, errors: Stream | None) -> Stream:
        # No neighbour pulls a value's error by more than 2 * beta times its own.
        bits = build.bits + EXP_BITS + 1 + (5 * self.size).bit_length() * build.backward
        build.add(Response(pixels, errors, sums := build.sums(pixels, bits), self._numbers, build.bits, bits))
        return build.round(sums, bits)

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        return cls("", rng.randint(1, 6), rng.choice([1e-4, 0.5, 3.0]), 0.75, rng.choice([1.0, 2.0, 0.3]))


class _Response:
    """Each value is scaled by its *share*, a power of its neighbours' energy. Sums are doubles."""

    def __init__(self, numbers: ResponseNumbers, exponent: int) -> None:
        self._numbers, self._exponent = numbers, exponent

    def forward(self, inputs: Array) -> Array:
        inputs = cast(inputs, library(inputs).float64)
        return inputs * self._shares(self._logarithms(inputs)[1])

    def backward(self, inputs: Array, errors: Array) -> Array:
        numbers, double = self._numbers, library(inputs).float64
        logarithms, halvings = self._logarithms(cast(inputs, double))
        slopes = halvings + (logarithms >> LOG2_BITS - TABLE_BITS)
        slopes += numbers.slope - (2 * self._exponent << TABLE_BITS)
        shifts = ((slopes >> TABLE_BITS) + PULL_LIFT).clip(0, MAX_SHIFT)
        inputs, errors = integers(inputs), integers(errors)
        pulls = (errors * inputs * _look_up(EXP_TABLE, slopes) << PULL_LIFT) >> shifts
        pulled = inputs * _neighbours(pulls, numbers.after, numbers.before)
        return cast(errors * self._shares(halvings) - pulled, double)

    def _logarithms(self, inputs: Array) -> tuple[Array, Array]:
        """Returns the logarithms of each divisor and of its power."""
        xp, numbers = library(inputs), self._numbers
        energy = _neighbours(inputs * inputs, numbers.before, numbers.after)
        # Exact until it is rounded to a single. Adding 1 hides whatever the hardware would flush to 0.
        energy *= numbers.gain * 2.0 ** (2 * self._exponent - numbers.gain_shift)
        divisors = cast(energy, xp.float32) + 1
        # A float's bits, rounded to TABLE_BITS of fraction, are its octave and an index.
        rounded = nearest(integers(divisors.view(xp.int32)), FRACTION_BITS - TABLE_BITS)
        logarithms = ((rounded >> TABLE_BITS) - EXPONENT_BIAS << LOG2_BITS) + _look_up(LOG2_TABLE, rounded)
        halvings = (logarithms * numbers.power + numbers.offset) >> LOG2_BITS + POWER_BITS - TABLE_BITS
        return logarithms, halvings

    def _shares(self, halvings: Array) -> Array:
        return _look_up(EXP_TABLE, halvings) >> (halvings >> TABLE_BITS).clip(0, 31)


def _look_up(table: tuple[int, ...], fixed: Array) -> Array:
    return beside(fixed, table).take(fixed & _FRACTION)


def _neighbours(values: Array, before: int, after: int) -> Array:
    channels = values.shape[-1]
    padded = full(values, (*values.shape[:-1], before + channels + after), 0)
    padded[..., before : before + channels] = values
    total = full(values, values.shape, 0)
    for first in range(before + after + 1):
        total += padded[..., first : first + channels]
    return total
