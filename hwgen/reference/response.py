"""Local response normalisation, by logarithms in fixed point."""

from gradchain.hwgen.graph import LocalResponseNorm
from gradchain.hwgen.numbers import (
    EXP_TABLE,
    LOG2_BITS,
    LOG2_TABLE,
    MAX_SHIFT,
    POWER_BITS,
    PULL_LIFT,
    TABLE_BITS,
    response_numbers,
)
from gradchain.hwgen.reference.arrays import Array, beside, cast, full, integers, library
from gradchain.hwgen.reference.floats import EXPONENT_BIAS, FRACTION_BITS
from gradchain.hwgen.reference.rounding import nearest

_FRACTION = 2**TABLE_BITS - 1


class Response:
    """Each value is scaled by its *share*, a power of its neighbours' energy. Sums are doubles."""

    def __init__(self, layer: LocalResponseNorm, exponent: int) -> None:
        self._numbers, self._exponent = response_numbers(layer), exponent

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
        """Of each divisor, and of its power."""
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
