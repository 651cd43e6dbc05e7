"""Serves samples that lie in arrays or files, and can be read in any order."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data.images import as_input
from gradchain.host.data.labels import Classes, is_text, texts
from gradchain.host.data.options import Bits, Resize
from gradchain.host.data.pictures import Pictures, decoded_once
from gradchain.host.data.prefetch import prefetched
from gradchain.host.data.rows import FileRows, Indices, Labelled, Rows, parts_of, size_of
from gradchain.host.data.samples import Samples
from gradchain.host.data.split import Batches, Traversal
from gradchain.hwgen.graph import Network
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.progress import CountProgress

# A smaller file stays in the system's cache, and reading it costs less than handing a batch between threads.
_LARGEST_CACHED = 2**28


@dataclass(frozen=True)
class StoredSplit:
    name: str
    network: Network
    resize: Resize | None
    bits: Bits
    images: Rows
    labels: NDArray[Any]
    members: Indices | None = None  # the rows that belong to it, if not all do
    foreign = False

    @property
    def count(self) -> int:
        return len(self.labels if self.members is None else self.members)

    def batches(self, way: Traversal) -> Batches:
        images, wanted = self.images, way.indices(self.count)
        large = isinstance(images, FileRows) and size_of(images) > _LARGEST_CACHED
        if large or isinstance(images, Pictures):
            return prefetched(self._take, wanted)
        return (self._take(indices) for indices in wanted)

    def divided(self, share: float) -> tuple["StoredSplit", "StoredSplit"]:
        """Returns the rest, and about that share of each class. No run's seed changes which."""
        order = Traversal(1, shuffle=True).order(self.count)
        order = order[np.argsort(self.labels.reshape(self.count, -1)[order, 0], kind="stable")]
        taken = int(self.count * share)
        held = (2 * np.arange(taken) + 1) * self.count // max(2 * taken, 1)
        rest, test = np.sort(np.delete(order, held)), np.sort(order[held])
        return replace(self, members=rest), replace(self, members=test)

    def _take(self, indices: Indices) -> Samples:
        rows = indices if self.members is None else self.members[indices]
        images = as_input(
            self.images[rows], self.network, self.resize, self.bits, lambda i: f"{self.name}[{rows[i]}]"
        )
        return Samples(images, self.labels[rows])


def classes_of(found: Labelled, network: Network) -> Classes:
    if network.real_targets or not is_text(found.labels.dtype) or not found.labels.shape:
        return Classes(network)
    names = (name for part in parts_of(found.labels) for name in texts(found.labels[part]))
    return Classes.named(network, found.labels_name, names)


def stored(
    found: Labelled, classes: Classes, resize: Resize | None, bits: Bits, read: CountProgress
) -> StoredSplit:
    images = found.images.with_bits(bits) if isinstance(found.images, Pictures) else found.images
    if not images.shape or not math.prod(images.shape):
        raise InputError(f"{found.images_name} is empty. Give it one or more samples.")
    if found.labels.shape[:1] != images.shape[:1]:
        raise InputError(
            f"{found.labels_name} has shape {found.labels.shape}, but there are {images.shape[0]} images. "
            "Give each one label."
        )

    def encoded(part: Indices) -> NDArray[Any]:
        if isinstance(images, Pictures):
            return classes.encode(found.labels[part], lambda i: images.path(part[i]))
        return classes.encode(found.labels[part], lambda i: f"{found.labels_name}[{part[i]}]")

    labels = np.concatenate([encoded(part) for part in parts_of(found.labels)])
    return StoredSplit(found.images_name, classes.network, resize, bits, decoded_once(images, read), labels)
