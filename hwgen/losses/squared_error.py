"""Defines the mean squared error."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.graph import Shape
from gradchain.hwgen.graph.loss import LOSSES, Baselines, Loss, Losses, Traits
from gradchain.hwgen.kernels.losses import Squares
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.numbers import SLOPE_BITS, SQUARES_BITS, TARGET_BITS, error_slope
from gradchain.hwgen.protocol.batch import Integers, Reals
from gradchain.hwgen.support.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder


# This far below the loss of guessing, as shares of it, a network is learning and has learnt.
_LEARNING, _LEARNT = 0.03, 0.9


@LOSSES.register
class SquaredError(Loss):
    kind = "mse"
    real_targets = True
    traits = Traits(
        noun="outputs",
        largest_exponent=90,  # In a run that diverges, exponents can rise while every peak reads 0.
        scores_hits=False,
        takes_softmax=False,
        int8_risk="the model predicts real values, and int8 can leave them several percent off",
        widest_range=8,
        worrying_peak=1.25,
        spike=100,  # One outlying target makes a large one.
        blow_up=100,
    )

    def check(self, last: str, shape: Shape) -> None:
        if shape.pixels > 1:
            raise InputError(
                f"{last}: the network's output is {shape}, but the loss needs a vector. "
                "End with a dense layer or a pool over the whole map."
            )

    def sum_exponent(self, exponent: int) -> int:
        return exponent - error_slope(self.outputs).shift

    def real(self, reported: int, exponent: int) -> float:
        return math.ldexp(reported, 2 * exponent) / self.outputs

    def in_integers(self, outputs: Integers, exponent: int, labels: Integers) -> Losses:
        """A loss is a sum of squares, in the outputs' units."""
        misses = outputs - labels
        return Losses((misses * misses).sum(axis=1), misses * error_slope(self.outputs).mantissa)

    def in_numpy(self, outputs: Reals, labels: NDArray[Any]) -> Reals:
        return np.asarray(np.square(outputs - labels).mean(axis=1))

    def in_torch(self, outputs: Tensor, labels: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.mse_loss(outputs, labels.to(outputs.dtype)) * len(outputs)

    def kernels(self, build: Builder, outputs: Stream, labels: Stream) -> Stream:
        batch, most = build.pace.request.batch_size, 2 ** (SQUARES_BITS - 2 * TARGET_BITS)
        if batch * self.outputs > most:
            raise InputError(
                f"A batch of {batch:,} has {batch * self.outputs:,} outputs, and the loss can add up "
                f"{most:,}. Use a smaller batch."
            )
        sums = build.sums(outputs, bits := TARGET_BITS + SLOPE_BITS + 1, "loss_squared_error")
        build.add(Squares(outputs, labels, sums, self.outputs, error_slope(self.outputs).mantissa), sums.name)
        return build.round(sums, bits)

    def baselines(self, labels: NDArray[Any]) -> Baselines:
        guessing, blank = float(labels.var(axis=0).mean()), float(np.square(labels).mean())
        return Baselines(guessing, blank, max((1 - _LEARNING) * guessing, _LEARNING**2 * blank))

    def learnt(self, guessing: float) -> float:
        return (1 - _LEARNT) * guessing
