"""Computes softmax cross-entropy, by tables."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.graph import Shape
from gradchain.hwgen.graph.loss import LOSSES, Baselines, Loss, Losses, Traits
from gradchain.hwgen.kernels.losses import Softmax
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.numbers import (
    EXP_BITS,
    EXP_TABLE,
    GAP_LIFT,
    LN2,
    LOG_TABLE,
    LOSS_BITS,
    MAX_LOGIT_EXPONENT,
    RECIPROCAL_BITS,
    RECIPROCAL_TABLE,
    TABLE_BITS,
    loss_shift,
    softmax_factor,
)
from gradchain.hwgen.protocol.batch import Integers, Reals
from gradchain.hwgen.reference.rounding import scale
from gradchain.hwgen.support.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder


_EXP, _RECIPROCAL, _LOG = (np.array(table, np.int64) for table in (EXP_TABLE, RECIPROCAL_TABLE, LOG_TABLE))
_OCTAVES = 32  # the most that a share is halved, which leaves nothing of it
_BELOW_INDEX = EXP_BITS - TABLE_BITS
# This far below the loss of guessing, as shares of log(classes), a network is learning and has learnt.
_LEARNING, _LEARNT = 0.03, 0.25


@LOSSES.register
class CrossEntropy(Loss):
    kind = "cross-entropy"
    real_targets = False
    # A value that was clipped is wrong, but a class seldom is.
    traits = Traits(
        noun="logits",
        largest_exponent=MAX_LOGIT_EXPONENT,
        scores_hits=True,
        takes_softmax=True,
        int8_risk=None,
        widest_range=1,
        worrying_peak=2,
        spike=2,
        blow_up=10,
    )

    def check(self, last: str, shape: Shape) -> None:
        if shape.pixels == 1 and shape.channels > 1:
            return
        remedy = "End with a dense layer or a pool over the whole map"
        if shape.size == 1:
            remedy = "For yes or no, give it two outputs. To predict one value, use --loss mse"
        raise InputError(
            f"{last}: the network's output is {shape}, but the loss needs one value for each of two or more "
            f"classes. {remedy}."
        )

    def sum_exponent(self, exponent: int) -> int:
        return -(EXP_BITS + RECIPROCAL_BITS)

    def real(self, reported: int, exponent: int) -> float:
        return math.ldexp(reported, -LOSS_BITS)

    def in_integers(self, outputs: Integers, exponent: int, labels: Integers) -> Losses:
        """The errors are probabilities minus one-hot."""
        labelled = np.arange(len(labels)), labels
        gaps = outputs.max(axis=1, keepdims=True) - outputs
        powers = np.minimum(scale(gaps, softmax_factor(exponent)), (_OCTAVES << TABLE_BITS) - 1)
        shares = _EXP[powers % 2**TABLE_BITS] >> (powers >> TABLE_BITS)
        totals = shares.sum(axis=1)
        octaves = np.frexp(totals)[1].astype(np.int64) - 1 - EXP_BITS
        index, rest = np.divmod((totals >> octaves) - (1 << EXP_BITS), 1 << _BELOW_INDEX)
        shares[labelled] -= totals
        log_totals = octaves * LN2 + _LOG[index] + (rest >> EXP_BITS - LOSS_BITS)
        return Losses(
            losses=((gaps[labelled] << GAP_LIFT) >> loss_shift(exponent)) + log_totals,
            errors=(shares * _RECIPROCAL[index, None]) >> octaves[:, None],
        )

    def in_numpy(self, outputs: Reals, labels: NDArray[Any]) -> Reals:
        return np.asarray(np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(len(outputs)), labels])

    def in_torch(self, outputs: Tensor, labels: Tensor) -> Tensor:
        from torch.nn import functional

        return functional.cross_entropy(outputs, labels, reduction="sum")

    def kernels(self, build: Builder, outputs: Stream, labels: Stream) -> Stream:
        sums = build.sums(outputs, bits := EXP_BITS + RECIPROCAL_BITS + 3, "loss_softmax")
        build.add(Softmax(outputs, labels, sums, self.outputs), sums.name)
        return build.round(sums, bits)

    def baselines(self, labels: NDArray[Any]) -> Baselines:
        shares = np.unique_counts(labels).counts / len(labels)
        guessing, blank = float(-(shares * np.log(shares)).sum()), math.log(self.outputs)
        return Baselines(guessing, blank, max(guessing - _LEARNING * blank, _LEARNING))

    def learnt(self, guessing: float) -> float:
        return guessing - _LEARNT * math.log(self.outputs)
