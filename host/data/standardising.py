"""Measures the mean and deviation of each input channel and of each target."""

from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data.samples import Normalisation
from gradchain.host.data.split import Split, Traversal
from gradchain.host.data.survey import MOST_SAMPLES

_BATCH = 64


def of_inputs(split: Split) -> Normalisation:
    with closing(split.batches(Traversal(_BATCH, shuffle=split.foreign))) as batches:
        taken = islice(batches, MOST_SAMPLES // _BATCH if split.foreign else None)
        return of_columns(batch.images.reshape(-1, batch.images.shape[-1]) for batch in taken)


def of_columns(tables: Iterable[NDArray[Any]]) -> Normalisation:
    """A column that never changes keeps its scale."""
    count, origin, sums = 0, None, np.zeros((2, 1))
    for table in tables:
        # From the first row, so that a large offset does not swamp the squares.
        origin = table[0].astype(np.float64) if origin is None else origin
        rows = table - origin
        count, sums = count + len(rows), sums + np.array([rows.sum(axis=0), (rows * rows).sum(axis=0)])
    mean, square = sums / count
    deviation = np.sqrt(np.maximum(square - mean * mean, 0))
    return Normalisation(tuple((origin + mean).tolist()), tuple(np.where(deviation, deviation, 1).tolist()))
