"""Softmax cross-entropy by table."""

from typing import NamedTuple

import numpy as np

from gradchain.hwgen.batch import Integers
from gradchain.hwgen.numbers import (
    EXP_BITS,
    EXP_TABLE,
    LN2,
    LOG_TABLE,
    LOSS_BITS,
    RECIPROCAL_TABLE,
    TABLE_BITS,
    loss_shift,
    softmax_factor,
)
from gradchain.hwgen.reference.rounding import scale

_EXP, _RECIPROCAL, _LOG = (np.array(table, np.int64) for table in (EXP_TABLE, RECIPROCAL_TABLE, LOG_TABLE))
_OCTAVES = 32
_BELOW_INDEX = EXP_BITS - TABLE_BITS


class Softmax(NamedTuple):
    losses: Integers  # one for each sample
    errors: Integers  # probabilities minus one-hot, not yet rounded


def cross_entropy(logits: Integers, exponent: int, labels: Integers) -> Softmax:
    """`logits` is (count, classes)."""
    labelled = np.arange(len(labels)), labels
    gaps = logits.max(axis=1, keepdims=True) - logits
    powers = np.minimum(scale(gaps, softmax_factor(exponent)), (_OCTAVES << TABLE_BITS) - 1)
    shares = _EXP[powers % 2**TABLE_BITS] >> (powers >> TABLE_BITS)
    totals = shares.sum(axis=1)
    octaves = np.frexp(totals)[1].astype(np.int64) - 1 - EXP_BITS
    index, rest = np.divmod((totals >> octaves) - (1 << EXP_BITS), 1 << _BELOW_INDEX)
    shares[labelled] -= totals
    log_totals = octaves * LN2 + _LOG[index] + (rest >> EXP_BITS - LOSS_BITS)
    return Softmax(
        losses=((gaps[labelled] << 24) >> loss_shift(exponent)) + log_totals,
        errors=(shares * _RECIPROCAL[index, None]) >> octaves[:, None],
    )
