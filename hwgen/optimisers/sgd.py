"""Defines SGD with momentum and weight decay. docs/arithmetic.md gives the formulas."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gradchain.hwgen.numbers import DROPPED_BITS, FACTOR_BITS, MASTER_BITS, MAX_SHIFT, Factor, largest
from gradchain.hwgen.optimisers import Optimiser, Step
from gradchain.hwgen.protocol.batch import Integers, ParameterState, Update
from gradchain.hwgen.reference.arrays import Array, empty, groups
from gradchain.hwgen.reference.rounding import nearest, peak, round_to_bank, saturate, scale

_COARSE_BITS = MASTER_BITS - DROPPED_BITS
# It counts lags. One would make up for the delay on average, and two also damp its oscillation.
_LOOK_AHEAD = 2


@dataclass(frozen=True)
class SGD(Optimiser):
    momentum: float
    weight_decay: float

    slots = ("velocity",)

    def first_state(self, master: Integers, bank: Integers) -> ParameterState:
        return ParameterState(master, np.zeros_like(master), bank, bank)

    def first_peaks(self, master: float, gradient: float) -> dict[str, float]:
        return {"velocity": self.weight_decay * master + gradient}

    def travel(self, peaks: Mapping[str, float], rate: float) -> float:
        return rate * peaks["velocity"]

    def update(
        self, step: Step, before: Mapping[str, int], least: Mapping[str, int]
    ) -> tuple[Update, dict[str, int]]:
        sums, coarse_master = step.gradient_exponent, before["master"] + DROPPED_BITS
        velocity = max(
            least["velocity"],
            before["velocity"] - 1,
            _fitting(1 / step.samples, sums),
            _fitting(self.weight_decay, coarse_master),
        )
        coarse_velocity = velocity + DROPPED_BITS
        # This is the largest shift at which the mean gradient is as fine as coarse(velocity).
        gradient_shift = min(max(coarse_velocity - sums + step.samples.bit_length() - 1, 0), MAX_SHIFT)
        master = max(least["master"], before["master"] - 1, _fitting(step.rate, coarse_velocity))
        bank = max(least["bank"], master)
        update = SGDUpdate(
            gradient_shift=gradient_shift,
            gradient=_factor(1 / step.samples, sums + gradient_shift - velocity),
            decay=_factor(self.weight_decay, coarse_master - velocity),
            momentum=_factor(self.momentum, before["velocity"] - velocity),
            rate=_factor(step.rate, coarse_velocity - master),
            ahead=_factor(_LOOK_AHEAD * step.lag * step.rate * self.momentum, coarse_velocity - master),
            master_shift=min(master - before["master"] + 1, MAX_SHIFT),
            bank_shift=min(bank - master, MAX_SHIFT),
        )
        return update, {"master": master, "velocity": velocity, "bank": bank}


@dataclass(frozen=True)
class SGDUpdate(Update):
    gradient_shift: int
    gradient: Factor
    decay: Factor
    momentum: Factor
    rate: Factor
    ahead: Factor
    master_shift: int
    bank_shift: int

    def apply(
        self, state: ParameterState, sums: Array, bank_bits: int
    ) -> tuple[ParameterState, dict[str, int]]:
        flat = [values.reshape(-1) for values in (state.master, state.velocity, sums)]
        results = [empty(sums, flat[0].shape) for _ in range(3)]
        # Some eight arrays of twice the width are in use at once.
        peaks = [
            self._step(*(values[group] for values in (*flat, *results)), bank_bits=bank_bits)
            for group in groups(sums, range(len(flat[0])), each=16)
        ]
        master, velocity, newer = (values.reshape(sums.shape) for values in results)
        highest = dict(zip(("master", "velocity"), map(max, zip(*peaks, strict=True)), strict=True))
        return ParameterState(master, velocity, state.newer, newer), highest

    def _step(self, *arrays: Array, bank_bits: int) -> tuple[int, int]:
        """Fills the last three arrays, and returns the peaks."""
        master, velocity, sums, new_master, new_velocity, bank = arrays
        wide = scale(velocity, self.momentum)
        wide += scale(saturate(nearest(sums, self.gradient_shift), _COARSE_BITS), self.gradient)
        if self.decay.mantissa:
            wide += scale(_coarse(master), self.decay)
        velocity_peak = _saturated(wide, new_velocity)
        direction = (
            _coarse(new_velocity) if velocity_peak >> MASTER_BITS - 2 else nearest(new_velocity, DROPPED_BITS)
        )
        # The master's exponent seldom moves.
        aligned = master if self.master_shift == 1 else nearest(2 * master, self.master_shift)
        master_peak = _saturated(aligned - scale(direction, self.rate), new_master)
        ahead = new_master - scale(direction, self.ahead) if self.ahead.mantissa else new_master
        bank[...] = round_to_bank(ahead, self.bank_shift, bank_bits)
        return master_peak, velocity_peak


def _saturated(wide: Array, result: Array) -> int:
    highest = peak(wide)
    result[...] = wide if highest < largest(MASTER_BITS) else saturate(wide, MASTER_BITS)
    return highest


def _coarse(values: Array) -> Array:
    return saturate(nearest(values, DROPPED_BITS), _COARSE_BITS)


def _fitting(value: float, exponent: int) -> int:
    """Returns the lowest exponent of a result for which `value` times a tensor at `exponent` is a Factor."""
    return math.frexp(value)[1] + exponent - (FACTOR_BITS - 1) if value else -(2**31)


def _factor(value: float, exponent: int) -> Factor:
    return Factor.of(math.ldexp(value, exponent))
