"""Says what a training set or a test set can do, wherever its samples come from."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gradchain.host.data.rows import Indices
from gradchain.host.data.samples import Samples

Batches = Generator[Samples, None, None]


@dataclass(frozen=True)
class Traversal:
    """Describes one way through a split. The same traversal gives the same batches."""

    size: int  # of a batch
    seed: int = 0
    epoch: int = 0
    shuffle: bool = False
    start: int = 0  # samples to leave out

    def order(self, count: int) -> Indices:
        """RandomState's stream is frozen; that of NumPy's newer generators is not."""
        order = np.arange(count, dtype=np.min_scalar_type(count))
        if self.shuffle:
            np.random.RandomState([self.seed, self.epoch]).shuffle(order)
        return order

    def indices(self, count: int) -> Generator[Indices, None, None]:
        order = self.order(count)
        return (order[first : first + self.size] for first in range(self.start, count, self.size))


class Split(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def count(self) -> int | None:
        """This is None for a stream that does not say."""

    @property
    def foreign(self) -> bool:
        """Says whether the user's code makes the samples, which may then be slow, endless or unrepeatable."""

    def batches(self, way: Traversal) -> Batches:
        """Yields them checked, with channels last, and not yet normalised."""
