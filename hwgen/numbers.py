"""Defines the number formats, and the constants that the reference and the kernels share."""

import hashlib
import math
import struct
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gradchain.hwgen.graph import Node

Precision = Literal["int8", "int16"]

LOGIT_BITS = 16
BIAS_BITS = 16
MASTER_BITS = 32
# An update multiplies masters and velocities without these low bits, so a product takes one DSP.
DROPPED_BITS = 7
FACTOR_BITS = 16
MAX_SHIFT = 62
NOISE_BITS = 16
MAX_SUM_BITS = 63 - NOISE_BITS
# Consecutive samples' salts differ by this much: 2^32 over the golden ratio.
SALT_STEP = 0x9E3779B9

# Softmax tables, each indexed by TABLE_BITS of fraction.
TABLE_BITS = 8
EXP_BITS = 20
RECIPROCAL_BITS = 12
LOSS_BITS = 16
MAX_LOGIT_EXPONENT = 7
GAP_LIFT = 24  # a gap between logits goes this far left, so that every exponent needs a shift to the right
_FRACTIONS = [index / 2**TABLE_BITS for index in range(2**TABLE_BITS)]
EXP_TABLE = tuple(round(2 ** (EXP_BITS - f)) for f in _FRACTIONS)
RECIPROCAL_TABLE = tuple(round(2**RECIPROCAL_BITS / (1 + f + 2 ** -(TABLE_BITS + 1))) for f in _FRACTIONS)
LOG_TABLE = tuple(round(2**LOSS_BITS * math.log1p(f)) for f in _FRACTIONS)
LN2 = round(2**LOSS_BITS * math.log(2))

# Targets share the outputs' exponent. A batch's squared misses add up in SQUARES_BITS.
TARGET_BITS, SQUARES_BITS = 16, 62
SLOPE_BITS = 14

JOIN_BITS = 8  # of fraction, below the coarsest input of an addition or concatenation
JOIN_SHIFT_BITS = 5
LEAK_BITS = 14

# With each sample, Online Normalization's drift moves 1 / 2^DRIFT_SHIFT of the way to the sample's own.
DRIFT_SHIFT = 7
_FIRST_MOMENT_SHIFT, _LAST_MOMENT_SHIFT, _SAMPLES_TO_A_WINDOW = 7, 10, 16
_LAST_STEADY_SHIFT = 15
SCALE_GRADIENT_FRACTION = 8
MAX_NORMALISED_EXPONENT = 16  # of what a normalising layer reads, so that no float overflows
SMALLEST_FLOAT_EXPONENT = -100
_SHORT_FLOAT_BITS = 17  # significant: all that a product's second factor keeps
SHORT_FLOAT_MASK = 2**32 - (1 << 24 - _SHORT_FLOAT_BITS)
ROOT_BITS = 16
# The fraction of 2 / sqrt(x), by the lowest bit of x's biased exponent and the top of its fraction.
ROOT_TABLE = tuple(
    round(2**ROOT_BITS * (2 / math.sqrt(scale * (1 + f + 2 ** -(TABLE_BITS + 1))) - 1))
    for scale in (2, 1)
    for f in _FRACTIONS
)
# Local response normalisation: the fractions of a logarithm and of beta, and a pull's shift to the left.
LOG2_BITS, POWER_BITS, PULL_LIFT = 12, 12, 3
LOG2_TABLE = tuple(round(2**LOG2_BITS * math.log2(1 + f)) for f in _FRACTIONS)


def operand_bits(precision: Precision) -> int:
    return {"int8": 8, "int16": 16}[precision]


def output_bits(node: Node, precision: Precision) -> int:
    return LOGIT_BITS if node.gives_logits and node.rounds_output else operand_bits(precision)


def largest(bits: int) -> int:
    """Ranges are symmetric: the most negative value would break two products in one DSP."""
    return (1 << bits - 1) - 1


def bias_lift(precision: Precision) -> int:
    """A bias may be shifted left by at most this much as it joins a sum."""
    return {"int8": 16, "int16": 30}[precision]


@dataclass(frozen=True)
class Factor:
    """This is a real multiplier, as mantissa / 2^shift."""

    mantissa: int
    shift: int

    @classmethod
    def of(cls, value: float) -> "Factor":
        if not 0 <= value <= 2**FACTOR_BITS - 1:
            raise ValueError(f"{value} is outside the range of a factor")
        shift = min(FACTOR_BITS - math.frexp(value)[1], MAX_SHIFT)
        return cls(min(round(math.ldexp(value, shift)), 2**FACTOR_BITS - 1), shift)


def softmax_factor(logit_exponent: int) -> Factor:
    """Turns a gap between logits into a power of two, with TABLE_BITS of fraction."""
    return Factor.of(math.ldexp(1 / math.log(2), logit_exponent + TABLE_BITS))


def moment_shift(seen: int, *, steady: bool) -> int:
    """After `seen` samples, the next moves a running mean and variance by 2 to the minus this of the way.

    Early in a run the weights change fast, and stale statistics do the harm. Later it is noisy ones.
    A `steady` input has no layer that learns before it, so nothing goes stale. A short window would forget
    a rare value, such as a one-hot column's, and magnify the next one hundreds of times.
    """
    if steady:
        return min(max(seen.bit_length(), _LAST_MOMENT_SHIFT), _LAST_STEADY_SHIFT)
    return min(max((seen // _SAMPLES_TO_A_WINDOW).bit_length() - 1, _FIRST_MOMENT_SHIFT), _LAST_MOMENT_SHIFT)


def loss_shift(logit_exponent: int) -> int:
    """`(gap << GAP_LIFT) >> loss_shift` is a gap between logits with LOSS_BITS of fraction."""
    return min(GAP_LIFT - LOSS_BITS - logit_exponent, MAX_SHIFT)


def error_slope(outputs: int) -> Factor:
    """Returns 2 / outputs, which is the derivative of a sample's mean squared error, over the miss."""
    shift = SLOPE_BITS - math.frexp(2 / outputs)[1]
    return Factor(round(math.ldexp(2 / outputs, shift)), shift)


def salt(seed: int, tensor: str, sample: int) -> int:
    """Returns what one sample's rounding noise for one tensor is drawn from."""
    key = hashlib.blake2s(f"{seed}:{tensor}".encode(), digest_size=4).digest()
    return (int.from_bytes(key, "little") + sample * SALT_STEP) % 2**32


class DropoutNumbers(NamedTuple):
    threshold: int  # noise below it drops the value
    gain: int  # 1 / (1 - p)
    bits: int  # of the gain's fraction


def rectifier_cap(cap: float, exponent: int, precision: Precision) -> int:
    """Returns it in the input's units. One above the largest value caps nothing."""
    return max(round(min(math.ldexp(cap, -exponent), largest(operand_bits(precision)) + 1)), 1)


def float_bits(value: float) -> int:
    return int.from_bytes(struct.pack(">f", value))


def short_float(value: float) -> float:
    """Returns the nearest that a product's second factor can be."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 2**_SHORT_FLOAT_BITS), exponent - _SHORT_FLOAT_BITS)


class AffineBits(NamedTuple):
    """Holds the widths of a normalisation's coefficients and sums. The fraction lies below the result."""

    fraction: int
    gain: int
    offset: int
    sums: int


def affine_bits(precision: Precision) -> AffineBits:
    return {"int8": AffineBits(12, 23, 30, 32), "int16": AffineBits(15, 30, 45, 47)}[precision]


def scale_gradient_bits(node: Node, precision: Precision) -> int:
    """Sizes one sample's gradient of gamma. It has room for inputs 2^12 deviations from the mean."""
    return min(operand_bits(precision) + node.input.pixels.bit_length() + SCALE_GRADIENT_FRACTION + 12, 46)


class ResponseNumbers(NamedTuple):
    before: int  # channels
    after: int
    gain: int  # alpha / (size * k), over 2^gain_shift
    gain_shift: int
    power: int  # beta
    offset: int  # the part of k^-beta that the exponent leaves, and a half for rounding
    exponent: int  # of a share
    slope: int  # -log2(2 * beta * gain), with TABLE_BITS of fraction. For 0, enough to shift all away
