"""Turns a tensor's peak, in real units, into its exponent."""

import math

from gradchain.hwgen.numbers import largest

# Spare high bits, by width: room to grow until a new peak takes effect. Eight bits have none to spare.
_HEADROOM = {8: 0, 16: 1, 32: 6}
# For 16-bit biases, logits and errors, which move faster. The others need their low bits: a near tie
# that rounding decides the wrong way sends a whole error to another cell.
_VOLATILE_HEADROOM = _HEADROOM | {16: 2}
# Peaks stay well inside float32, in which weights are saved. A tensor of zeros counts as the smallest.
SMALLEST_PEAK = 2.0**-100
LARGEST_PEAK = 2.0**100


class OutOfRange(Exception):
    """Some tensor's values are too large for any exponent that the hardware takes."""


def exponent_for(tensor: str, peak: float, bits: int, *, volatile: bool = False) -> int:
    """Returns the lowest exponent at which `bits` hold `peak`, with their headroom."""
    if peak > LARGEST_PEAK:
        raise OutOfRange(f"{tensor} reached {peak:.3g}")
    peak = max(peak, SMALLEST_PEAK)
    exponent = math.frexp(peak)[1] - (bits - 1)
    headroom = _VOLATILE_HEADROOM if volatile else _HEADROOM
    return exponent + (math.ldexp(peak, -exponent) > largest(bits)) + headroom[bits]
