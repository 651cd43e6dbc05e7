"""Reads through a split once before training, to check it, measure it and know it again."""

import hashlib
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data.options import Bits
from gradchain.host.data.rows import CHUNK_BYTES
from gradchain.host.data.samples import Samples, bits_of
from gradchain.host.data.split import Split, Traversal
from gradchain.hwgen.protocol.batch import Integers
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.progress import CountProgress

# The user's own code may be slow or endless, so it is asked for no more than these.
MOST_SAMPLES, _MOST_VALUES = 100_000, 2**28
_LARGEST_BATCH = 1024


@dataclass(frozen=True)
class Survey:
    count: int | None
    bits: Bits  # of a pixel, unless the images are floats
    level_counts: Integers  # how often each value of a pixel occurs
    extremes: Samples  # two images, that hold the lowest and the highest value
    labels: NDArray[Any]  # classes, or targets as they were given
    digests: dict[str, str]  # empty if two passes with one seed differ


def survey(split: Split, sample_size: int, read: CountProgress) -> Survey:
    way = Traversal(min(max(CHUNK_BYTES // sample_size, 1), _LARGEST_BATCH), shuffle=split.foreign)
    most = min(MOST_SAMPLES, max(_MOST_VALUES // sample_size, 1)) if split.foreign else None
    expected = min(filter(None, (split.count, most)), default=0)
    digests = {"images": hashlib.sha256(), "labels": hashlib.sha256()}
    counts, labels, seen = np.zeros(1, np.int64), [], 0
    low, high, first = np.inf, -np.inf, None
    with closing(split.batches(way)) as batches:
        for batch in batches:
            first = first or batch
            if bits := bits_of(batch.images):
                counts = counts + np.bincount(batch.images.ravel(order="K"), minlength=2**bits)
            low, high = min(low, float(batch.images.min())), max(high, float(batch.images.max()))
            digests["images"].update(batch.images.tobytes())
            digests["labels"].update(batch.labels.tobytes())
            labels.append(batch.labels)
            seen += len(batch)
            read(min(seen, expected), expected)
            if most and seen > most:
                count = split.count
                break
        else:
            count = seen
    if first is None:
        raise InputError(f"{split.name} is empty. Give it one or more samples.")
    repeats = not split.foreign or _repeats(split, way, first)
    return Survey(
        count,
        bits_of(first.images),
        counts,
        Samples(np.tile(np.reshape([low, high], (2, 1, 1, 1)), first.images.shape[-1]), np.zeros(2)),
        np.concatenate(labels),
        {part: digest.hexdigest() for part, digest in digests.items()} if repeats else {},
    )


def _repeats(split: Split, way: Traversal, first: Samples) -> bool:
    with closing(split.batches(way)) as batches:
        again = next(batches, None)
    if again is None:
        raise InputError(f"{split.name} gives nothing the second time. Make its __iter__ start afresh.")
    return np.array_equal(again.images, first.images) and np.array_equal(again.labels, first.labels)
