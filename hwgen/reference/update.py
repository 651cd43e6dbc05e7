"""One step of SGD with momentum and weight decay, for one parameter tensor."""

from typing import NamedTuple

from gradchain.hwgen.batch import Integers, ParameterState, Update
from gradchain.hwgen.numbers import DROPPED_BITS, MASTER_BITS
from gradchain.hwgen.reference.rounding import nearest, peak, saturate, scale

_COARSE_BITS = MASTER_BITS - DROPPED_BITS


class Updated(NamedTuple):
    state: ParameterState
    master_peak: int
    velocity_peak: int


def apply_update(state: ParameterState, sums: Integers, update: Update, bank_bits: int) -> Updated:
    gradient = saturate(nearest(sums, update.gradient_shift), _COARSE_BITS)
    wide_velocity = scale(state.velocity, update.momentum) + scale(gradient, update.gradient)
    if update.decay.mantissa:
        wide_velocity += scale(_coarse(state.master), update.decay)
    velocity = saturate(wide_velocity, MASTER_BITS)
    direction = _coarse(velocity)
    wide_master = nearest(2 * state.master, update.master_shift) - scale(direction, update.rate)
    master = saturate(wide_master, MASTER_BITS)
    newer = round_to_bank(master - scale(direction, update.ahead), update.bank_shift, bank_bits)
    return Updated(
        ParameterState(master, velocity, state.newer, newer), peak(wide_master), peak(wide_velocity)
    )


def round_to_bank(master: Integers, shift: int, bits: int) -> Integers:
    return saturate(nearest(master, shift), bits)


def _coarse(values: Integers) -> Integers:
    return saturate(nearest(values, DROPPED_BITS), _COARSE_BITS)
