"""Tells when training has blown up. Integers saturate, so there is no NaN to say so."""

import math
from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.host.metrics import Score
from gradchain.host.peaks import OutOfRange
from gradchain.host.settings import Settings
from gradchain.hwgen import defaults
from gradchain.hwgen.batch import BatchResult
from gradchain.hwgen.errors import RunError
from gradchain.hwgen.graph import Network

# The loss is judged over a window of at least this many batches and samples, and spikes over a short one.
_WINDOW_BATCHES, _WINDOW_SAMPLES = 16, 512
_SPIKE_SAMPLES = 32
_WINDOWS_TO_RECOVER = 8


@dataclass(frozen=True)
class Divergence:
    step: int
    cause: str

    def __str__(self) -> str:
        return f"diverged by step {self.step}: {self.cause}"


class Diverging(Exception):
    """What the watch found. Its text is the cause."""


def remedy(settings: Settings, *, raw_targets: bool) -> str:
    lag = ", or a shorter lag" if any(settings.lags) else ""
    scale = " Targets far from -1 to 1 also do this: try --standardise." if raw_targets else ""
    return (
        f"Use a learning rate lower than {settings.lr:g} (try {min(settings.lr / 10, defaults.LR):g}){lag}, "
        f"and a new folder for the run.{scale}"
    )


def had_diverged(cause: OutOfRange) -> RunError:
    """For a saved run that is put to use."""
    return RunError(f"The run had diverged: {cause}. Train again with a lower learning rate.")


@dataclass(frozen=True)
class WatchState:
    """For a checkpoint, so that a resumed run is judged as an unbroken one."""

    window: list[tuple[float, int]]
    short: list[tuple[float, int]]
    start: float | None
    lowest: float | None
    highest: float
    batches_guessing: int
    batches_dead: dict[str, int]
    last_dead: tuple[int, str] | None


class _RecentLoss:
    def __init__(self, batches: int) -> None:
        self.batches = batches
        self.held: deque[tuple[float, int]] = deque(maxlen=batches)
        self.mean = math.nan

    def add(self, loss: float, count: int) -> None:
        self.held.append((loss, count))
        losses, counts = zip(*self.held, strict=True)
        self.mean = math.fsum(losses) / sum(counts)  # a running sum would keep the rounding of a large loss

    @property
    def full(self) -> bool:
        return len(self.held) == self.batches


class Watch:
    """Raises Diverging for a run that broke down. One that merely never learns is left to finish."""

    def __init__(self, network: Network, settings: Settings, labels: NDArray[Any]) -> None:
        self._network, self._settings = network, settings
        self._rectified = [node for node in network.nodes if node.rounds_output and node.rectified]
        self._window = _RecentLoss(max(_WINDOW_BATCHES, settings.steps_per_epoch(_WINDOW_SAMPLES)))
        self._short = _RecentLoss(settings.steps_per_epoch(_SPIKE_SAMPLES))
        guessing, self._blank, self._learning = network.criterion.baselines(labels)
        self._traits, self._learnt = network.criterion.traits, network.criterion.learnt(guessing)
        self._start: float | None = None
        self._lowest, self._highest = math.inf, 0.0
        self._batches_guessing = 0
        self._batches_dead: Counter[str] = Counter()  # of the layers that were once alive
        self._last_dead: tuple[int, str] | None = None  # the step and the layer

    @property
    def recent_loss(self) -> float:
        return self._window.mean

    def save(self) -> WatchState:
        return WatchState(
            list(self._window.held),
            list(self._short.held),
            self._start,
            None if self._lowest == math.inf else self._lowest,
            self._highest,
            self._batches_guessing,
            dict(self._batches_dead),
            self._last_dead,
        )

    def restore(self, state: WatchState) -> None:
        """Into a watch that has seen nothing."""
        for recent, held in ((self._window, state.window), (self._short, state.short)):
            for loss, count in held:
                recent.add(loss, count)
        self._start, self._highest = state.start, state.highest
        self._lowest = math.inf if state.lowest is None else state.lowest
        self._batches_guessing, self._last_dead = state.batches_guessing, state.last_dead
        self._batches_dead = Counter(state.batches_dead)

    @classmethod
    def cause_in(cls, state: WatchState, network: Network, settings: Settings, step: int) -> str | None:
        """Why a run that stopped in this state could not have finished there, if it could not."""
        watch = cls(network, settings, np.zeros((1, 1)))
        watch.restore(state)
        # The labels are not at hand. It matters only while the run guesses, so its own loss stands in.
        watch._learnt = network.criterion.learnt(min(watch.recent_loss, watch._blank or math.inf))
        try:
            watch.finish(step)
        except Diverging as cause:
            return str(cause)
        return None

    def observe(self, step: int, result: BatchResult, score: Score) -> None:
        self._watch_rectifiers(step, result)
        self._window.add(score.loss, score.samples)
        self._short.add(score.loss, score.samples)
        if self._short.full and self._start is None:
            self._start = max(self._short.mean, self._blank)
        # An epoch's last batch may be too short to say anything.
        if self._short.full and score.samples == self._settings.batch_size:
            self._highest = max(self._highest, self._short.mean)
        if self._window.full:
            self._lowest = min(self._lowest, self.recent_loss)
            guessing = self.recent_loss > self._learning
            self._batches_guessing = self._batches_guessing + 1 if guessing else 0
            if self._batches_guessing >= _WINDOWS_TO_RECOVER * self._window.batches:
                self._check_collapse(step)

    def finish(self, step: int) -> None:
        if self._start and self.recent_loss > self._traits.blow_up * self._start:
            raise Diverging(f"the loss rose to {self.recent_loss:.3g}")
        if self._batches_guessing:
            self._check_collapse(step)

    def _watch_rectifiers(self, step: int, result: BatchResult) -> None:
        for node in self._rectified:
            if result.peaks[node.output_tensor]:
                self._batches_dead[node.name] = 0
            elif node.name in self._batches_dead:
                self._batches_dead[node.name] += 1
                if self._batches_dead[node.name] >= self._short.batches:
                    self._last_dead = step, node.name
                if self._batches_dead[node.name] == self._window.batches:
                    raise Diverging(f"every ReLU after {node.layer.title} has died")

    def _check_collapse(self, step: int) -> None:
        now = f"is now {self.recent_loss:.3g}, no better than guessing"
        if self._last_dead and step - self._last_dead[0] < self._window.batches:
            layer = self._network.by_name[self._last_dead[1]].layer
            raise Diverging(f"nearly every ReLU after {layer.title} has died, and the loss {now}")
        if self._start and self._highest > self._traits.spike * self._start:
            raise Diverging(f"the loss rose to {self._highest:.3g} and {now}")
        if self._lowest < self._learnt:
            raise Diverging(f"the loss fell to {self._lowest:.3g} but {now}")
