"""The losses: softmax cross-entropy by table, and squared error."""

from typing import NamedTuple

import numpy as np

from gradchain.hwgen.batch import Integers
from gradchain.hwgen.numbers import (
    EXP_BITS,
    EXP_TABLE,
    GAP_LIFT,
    LN2,
    LOG_TABLE,
    LOSS_BITS,
    RECIPROCAL_TABLE,
    TABLE_BITS,
    error_slope,
    loss_shift,
    softmax_factor,
)
from gradchain.hwgen.reference.rounding import scale

_EXP, _RECIPROCAL, _LOG = (np.array(table, np.int64) for table in (EXP_TABLE, RECIPROCAL_TABLE, LOG_TABLE))
_OCTAVES = 32  # the most that a share is halved, which leaves nothing of it
_BELOW_INDEX = EXP_BITS - TABLE_BITS


class Blame(NamedTuple):
    losses: Integers  # one for each sample
    errors: Integers  # not yet rounded


def squared_error(outputs: Integers, targets: Integers) -> Blame:
    """Both are (count, outputs), with one exponent. A loss is a sum of squares, in their units."""
    misses = outputs - targets
    return Blame((misses * misses).sum(axis=1), misses * error_slope(outputs.shape[1]).mantissa)


def cross_entropy(logits: Integers, exponent: int, labels: Integers) -> Blame:
    """`logits` is (count, classes). The errors are probabilities minus one-hot."""
    labelled = np.arange(len(labels)), labels
    gaps = logits.max(axis=1, keepdims=True) - logits
    powers = np.minimum(scale(gaps, softmax_factor(exponent)), (_OCTAVES << TABLE_BITS) - 1)
    shares = _EXP[powers % 2**TABLE_BITS] >> (powers >> TABLE_BITS)
    totals = shares.sum(axis=1)
    octaves = np.frexp(totals)[1].astype(np.int64) - 1 - EXP_BITS
    index, rest = np.divmod((totals >> octaves) - (1 << EXP_BITS), 1 << _BELOW_INDEX)
    shares[labelled] -= totals
    log_totals = octaves * LN2 + _LOG[index] + (rest >> EXP_BITS - LOSS_BITS)
    return Blame(
        losses=((gaps[labelled] << GAP_LIFT) >> loss_shift(exponent)) + log_totals,
        errors=(shares * _RECIPROCAL[index, None]) >> octaves[:, None],
    )
