"""Tells when training has blown up. Integers saturate, so there is no NaN to say so."""

import math
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.host.health.metrics import Score
from gradchain.host.scales.peaks import OutOfRange
from gradchain.host.settings import Settings
from gradchain.hwgen.graph import Network
from gradchain.hwgen.protocol.batch import BatchResult
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import RunError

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
    """Carries what the watch found. Its text is the cause."""


def remedy(settings: Settings, *, raw_targets: bool) -> str:
    lag = ", or a shorter lag" if any(settings.lags) else ""
    scale = " Targets far from -1 to 1 also do this: try --standardise." if raw_targets else ""
    return (
        f"Use a learning rate lower than {settings.lr:g} (try {min(settings.lr / 10, defaults.LR):g}){lag}, "
        f"and a new folder for the run.{scale}"
    )


def had_diverged(cause: OutOfRange) -> RunError:
    """Returns the error for a saved run that is put to use."""
    return RunError(f"The run had diverged: {cause}. Train again with a lower learning rate.")


@dataclass
class WatchState:
    """Holds all that a watch has seen, so that a resumed run is judged as an unbroken one."""

    # These hold the summed loss and the samples of recent batches.
    window: list[tuple[float, int]] = field(default_factory=list)
    short: list[tuple[float, int]] = field(default_factory=list)
    start: float | None = None
    lowest: float | None = None
    highest: float = 0.0
    batches_guessing: int = 0
    batches_dead: dict[str, int] = field(default_factory=dict)  # of the layers that were once alive
    last_dead: tuple[int, str] | None = None  # the step and the layer


def _mean(batches: list[tuple[float, int]]) -> float:
    """Adds the losses afresh, since a running sum would keep the rounding of a large one."""
    return (
        math.fsum(loss for loss, _ in batches) / sum(count for _, count in batches) if batches else math.nan
    )


class Watch:
    """Raises Diverging for a run that broke down. One that merely never learns is left to finish."""

    def __init__(
        self, network: Network, settings: Settings, labels: NDArray[Any], state: WatchState | None = None
    ) -> None:
        self._network, self._settings, self._state = network, settings, deepcopy(state) or WatchState()
        self._rectified = [node for node in network.nodes if node.rounds_output and node.rectified]
        self._window_batches = max(_WINDOW_BATCHES, settings.steps_per_epoch(_WINDOW_SAMPLES))
        self._short_batches = settings.steps_per_epoch(_SPIKE_SAMPLES)
        guessing, self._blank, self._learning = network.criterion.baselines(labels)
        self._traits, self._learnt = network.criterion.traits, network.criterion.learnt(guessing)
        self.recent_loss = _mean(self._state.window)

    def save(self) -> WatchState:
        return deepcopy(self._state)

    @classmethod
    def cause_in(cls, state: WatchState, network: Network, settings: Settings, step: int) -> str | None:
        """Says why a run that stopped in this state could not have finished there, if it could not."""
        watch = cls(network, settings, np.zeros((1, 1)), state)
        # The labels are not at hand. It matters only while the run guesses, so its own loss stands in.
        watch._learnt = network.criterion.learnt(min(watch.recent_loss, watch._blank or math.inf))
        try:
            watch.finish(step)
        except Diverging as cause:
            return str(cause)
        return None

    def observe(self, step: int, result: BatchResult, score: Score) -> None:
        self._watch_rectifiers(step, result)
        state, batch = self._state, (score.loss, score.samples)
        state.window = [*state.window, batch][-self._window_batches :]
        state.short = [*state.short, batch][-self._short_batches :]
        self.recent_loss = loss = _mean(state.window)
        if len(state.short) == self._short_batches:
            if state.start is None:
                state.start = max(_mean(state.short), self._blank)
            # An epoch's last batch may be too short to say anything.
            if score.samples == self._settings.batch_size:
                state.highest = max(state.highest, _mean(state.short))
        if len(state.window) == self._window_batches:
            state.lowest = loss if state.lowest is None else min(state.lowest, loss)
            state.batches_guessing = state.batches_guessing + 1 if loss > self._learning else 0
            if state.batches_guessing >= _WINDOWS_TO_RECOVER * self._window_batches:
                self._check_collapse(step)

    def finish(self, step: int) -> None:
        if self._state.start and self.recent_loss > self._traits.blow_up * self._state.start:
            raise Diverging(f"the loss rose to {self.recent_loss:.3g}")
        if self._state.batches_guessing:
            self._check_collapse(step)

    def _watch_rectifiers(self, step: int, result: BatchResult) -> None:
        dead = self._state.batches_dead
        for node in self._rectified:
            if result.peaks[node.output_tensor]:
                dead[node.name] = 0
            elif node.name in dead:
                dead[node.name] += 1
                if dead[node.name] >= self._short_batches:
                    self._state.last_dead = step, node.name
                if dead[node.name] == self._window_batches:
                    raise Diverging(f"every ReLU after {node.layer.title} has died")

    def _check_collapse(self, step: int) -> None:
        state, now = self._state, f"is now {self.recent_loss:.3g}, no better than guessing"
        if state.last_dead and step - state.last_dead[0] < self._window_batches:
            layer = self._network.by_name[state.last_dead[1]].layer
            raise Diverging(f"nearly every ReLU after {layer.title} has died, and the loss {now}")
        if state.start and state.highest > self._traits.spike * state.start:
            raise Diverging(f"the loss rose to {state.highest:.3g} and {now}")
        if state.lowest is not None and state.lowest < self._learnt:
            raise Diverging(f"the loss fell to {state.lowest:.3g} but {now}")
