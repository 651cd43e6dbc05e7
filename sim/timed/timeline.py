"""Samples when each layer's tiles and updates worked, as a replay goes."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from gradchain.sim.timed.model import Model

_BATCHES = 3
_SAMPLES_IN_A_BATCH = 160
_WATCHED = ("forward", "backward", "gradient", "update")


class Timeline:
    """Follows the first batches of `simulate`. Cycles count from the loading of the weights."""

    def __init__(self) -> None:
        self.cycles = [0]  # Each sample was taken in this cycle.
        self.results: list[int] = []  # Each batch's result came in this cycle.
        self._steps: list[NDArray[np.int64]] = []
        self._watched: list[int] = []  # These are processes.
        self._kernels: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))

    def ticks(self, model: Model, grain: int, most: int) -> int:
        """Returns the ticks until the next sample."""
        if len(self.results) == _BATCHES:
            return most
        summary = model.manifest.summary
        batch = model.manifest.batch_size * summary.clock_mhz * 1e6 / summary.images_per_second
        return min(max(round(batch / _SAMPLES_IN_A_BATCH / grain), 1), most)

    def sample(self, model: Model, cycle: int, arrived: bool) -> None:
        if len(self.results) == _BATCHES:
            return
        if not self._steps:
            self._watch(model)
        # The replay's clock starts again at the first result.
        self.cycles.append(cycle + sum(self.results[:1]))
        self._steps.append(np.array(model.engine.steps())[self._watched])
        if arrived:
            self.results.append(self.cycles[-1])

    def work(self, role: str) -> dict[str, NDArray[np.float64]]:
        """Returns each layer's cycles of work up to each sample, as the mean of its kernels with this role.

        A kernel that does several things at once counts by the commonest.
        """
        steps = np.array(self._steps).T
        since_warm = steps[:, -1] - steps[:, self.cycles.index(self.results[0])]
        return {
            layer: steps[[max(own, key=since_warm.__getitem__) for own in kernels.values()]].mean(axis=0)
            for (its_role, layer), kernels in self._kernels.items()
            if its_role == role
        }

    def _watch(self, model: Model) -> None:
        watched = {
            k.name: (k.work, k.layer)
            for k in model.manifest.kernels
            if k.layer and k.work and k.work in _WATCHED
        }
        for process, owner in enumerate(model.owners):
            if owner in watched:
                self._kernels[watched[owner]][owner].append(len(self._watched))
                self._watched.append(process)
        self._steps.append(np.zeros(len(self._watched), np.int64))
