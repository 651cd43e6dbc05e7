"""The pointwise functions, and the tables that are made from them.

Libraries' exponentials differ in their last bits. So these use only the operations that IEEE 754 defines
exactly, and the tables are the same on every machine.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradchain.hwgen.protocol.batch import Reals

if TYPE_CHECKING:
    from torch import Tensor

FACTOR_BITS = 15  # A table's entries have this much fraction.
SEGMENT_BITS, FRACTION_BITS = 7, 10  # An input's position is a segment, and a fraction of the way along it.
SEGMENTS = 2**SEGMENT_BITS  # Each side of zero has this many, and its last is the tail.
_INSIDE = 2.0**-20  # A segment is measured this far inside its ends, so a kink falls between two of them.


class Function(NamedTuple):
    """Beyond its reach, it must be a constant or a multiple of x. Any kink must lie at a segment's end."""

    title: str
    reach: int  # Its tables span the inputs from -2^reach to 2^reach.
    values: Callable[[Reals, float], Reals]  # It takes the inputs and the layer's `alpha`.
    in_torch: Callable[..., "Tensor"]  # It takes `torch.nn.functional` before those two.


def _expm1(x: Reals) -> Reals:
    """Sums a series for x / 256, and then doubles the argument eight times."""
    small, result = x.clip(-40, 40) / 256, np.zeros_like(x)
    for n in range(10, 0, -1):
        result = small / n * (1 + result)
    for _ in range(8):
        result = result * (result + 2)
    return result


def _sigmoid(x: Reals) -> Reals:
    return np.where(x < -40, 0, 1 / (2 + _expm1(-x)))


def _tanh(x: Reals) -> Reals:
    return (grown := _expm1(2 * x)) / (grown + 2)


def _normal(x: Reals) -> Reals:
    """Returns the share of a standard normal distribution that lies below x."""
    near = x.clip(-6, 6)
    squares, series = near * near, np.ones_like(x)
    for n in range(121, 1, -2):
        series = 1 + series * squares / n
    share = 0.5 + near * series / (1 + _expm1(squares / 2)) / math.sqrt(2 * math.pi)
    return np.where(near == x, share, x > 0)


def _ramp(x: Reals, width: float) -> Reals:
    return (x / width + 0.5).clip(0, 1)


def _elu(x: Reals, alpha: float) -> Reals:
    return np.where(x > 0, x, alpha * _expm1(x))


def _gelu_tanh(x: Reals, _: float) -> Reals:
    return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def _mish(x: Reals, _: float) -> Reals:
    return np.asarray(x * (1 - 2 / (1 + np.square(2 + _expm1(x)))))


FUNCTIONS = {
    "sigmoid": Function("Sigmoid", 4, lambda x, _: _sigmoid(x), lambda f, x, _: x.sigmoid()),
    "tanh": Function("Tanh", 3, lambda x, _: _tanh(x), lambda f, x, _: x.tanh()),
    "silu": Function("SiLU", 4, lambda x, _: x * _sigmoid(x), lambda f, x, _: f.silu(x)),
    "mish": Function("Mish", 4, _mish, lambda f, x, _: f.mish(x)),
    "gelu": Function("GELU", 3, lambda x, _: x * _normal(x), lambda f, x, _: f.gelu(x)),
    "gelu_tanh": Function("GELU", 3, _gelu_tanh, lambda f, x, _: f.gelu(x, approximate="tanh")),
    "elu": Function("ELU", 4, _elu, lambda f, x, alpha: f.elu(x, alpha)),
    "selu": Function(
        "SELU", 4, lambda x, _: 1.0507009873554805 * _elu(x, 1.6732632423543772), lambda f, x, _: f.selu(x)
    ),
    "hardswish": Function("Hardswish", 2, lambda x, _: x * _ramp(x, 6), lambda f, x, _: f.hardswish(x)),
    "hardsigmoid": Function("Hardsigmoid", 2, lambda x, _: _ramp(x, 6), lambda f, x, _: f.hardsigmoid(x)),
    # ONNX's default, like Keras 2's, has a slope of a fifth where PyTorch's has a sixth.
    "hardsigmoid_fifth": Function(
        "Hardsigmoid", 2, lambda x, _: _ramp(x, 5), lambda f, x, _: f.hardtanh(x / 5 + 0.5, 0.0, 1.0)
    ),
}


class Table(NamedTuple):
    """Holds a factor at the inner end of each segment, and how far it rises from there to the outer end.

    The segments run outward from zero: first those below it, and then those above.
    """

    starts: tuple[int, ...]
    rises: tuple[int, ...]

    @property
    def largest(self) -> int:
        return max(map(abs, self.starts))


class Tables(NamedTuple):
    reach: int
    # If f(0) is 0, `forward` holds the gain f(x) / x, which keeps tiny inputs accurate. Else it holds f(x).
    has_gains: bool
    forward: Table
    backward: Table  # It holds the slopes.
    # A gain cannot give a tail that is a constant, such as tanh's. These are those constants, or else 0.
    below: int
    above: int

    def exponent(self, inputs: int) -> int:
        """Returns the exponent of the forward sums, given that of the inputs."""
        if not self.has_gains:
            return -FACTOR_BITS
        # Inputs coarser than the reach are all 0 or in a tail, so two constant tails need no coarser sums.
        return (min(inputs, self.reach) if self.below and self.above else inputs) - FACTOR_BITS

    def tails(self, inputs: int) -> tuple[int, int]:
        """Returns the two constants in the sums' units. They pass 32 bits only if no input reaches them."""
        shift = -FACTOR_BITS - self.exponent(inputs)
        return round(math.ldexp(self.below, shift)), round(math.ldexp(self.above, shift))


@cache
def tables(name: str, alpha: float) -> Tables:
    function = FUNCTIONS[name]

    def values(x: Reals) -> Reals:
        return function.values(x, alpha)

    def slopes(x: Reals) -> Reals:
        return (values(x + _INSIDE / 2) - values(x - _INSIDE / 2)) / _INSIDE

    def fixed(reals: Reals) -> Reals:
        return np.asarray(np.rint(reals * 2**FACTOR_BITS))

    sides, ends = np.array([[-1.0], [1.0]]), np.arange(SEGMENTS + 1) * 2**function.reach / SEGMENTS
    inner, outer = sides * (ends[:-1] + _INSIDE), sides * (ends[1:] - _INSIDE)
    far = sides[:, 0] * 2**40

    def table(factors: Callable[[Reals], Reals], tails: Reals) -> Table:
        starts, stops = fixed(factors(inner)), fixed(factors(outer))
        starts[:, -1] = stops[:, -1] = tails
        return Table(tuple(map(int, starts.flat)), tuple(map(int, (stops - starts).flat)))

    gains, has_gains = fixed(values(far) / far), not values(np.zeros(1)).any()
    constants = np.where(gains, 0, fixed(values(far)))
    forward = table(lambda x: values(x) / x, gains) if has_gains else table(values, constants)
    return Tables(function.reach, has_gains, forward, table(slopes, gains), *map(int, constants * has_gains))
