"""Says what a run is asked to do, apart from its network and data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

from gradchain.hwgen.graph import Node
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.optimisers import Optimiser
from gradchain.hwgen.optimisers.sgd import SGD
from gradchain.hwgen.protocol.batch import resolve_lags
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.sizes import ceil_div

# A callable takes the step, counted from 0, and gives a multiple of `lr`, as for PyTorch's LambdaLR.
Schedule = Literal["constant", "cosine"] | Callable[[int], float]

_WARM_UP_STEPS = 200
_LARGEST_SETTING = 1e6


def limited_by(
    design: Manifest, batch_size: int | None, lag: int | None, dense_lag: int | None
) -> tuple[int, int, int]:
    """Returns a run's batch size and lags, which are the design's by default, and at most.

    A smaller batch takes its own default lags where those are shorter, since a long lag diverges.
    """
    if batch_size is None or batch_size == design.batch_size:
        batch_size, defaults = design.batch_size, (design.lag, design.dense_lag)
    else:
        own = Settings(batch_size=batch_size).lags
        defaults = (min(own[0], design.lag), min(own[1], design.dense_lag))
    if dense_lag is None:
        dense_lag = defaults[1] if lag is None else lag
    chosen = (batch_size, defaults[0] if lag is None else lag, dense_lag)
    most = (design.batch_size, design.lag, design.dense_lag)
    for name, value, limit in zip(("batch size", "lag", "dense lag"), chosen, most, strict=True):
        if isinstance(value, Integral) and int(value) > limit:  # Settings refuses other types
            raise InputError(
                f"The {name} is {value}, but the design was generated for {limit} at most. "
                "Use that or less, or generate the design again."
            )
    return chosen


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`lr`, `momentum` and `weight_decay` mean what they mean to `torch.optim.SGD`."""

    epochs: int | None = None  # as many as `steps` takes, or else one
    steps: int | None = None
    lr: float = defaults.LR
    momentum: float = defaults.MOMENTUM
    weight_decay: float = 0.0
    schedule: Schedule = defaults.SCHEDULE
    seed: int = 0
    batch_size: int = defaults.BATCH_SIZE
    lag: int | None = None  # by default, set by the batch size
    dense_lag: int | None = None  # by default `lag`, if that is given
    lag_warmup: int = 0  # full batches over which both lags grow from 0

    def __post_init__(self) -> None:
        self._check_whole("batch_size", 1)
        self._check_whole("seed", 0, 2**32 - 1)
        self._check_whole("lag_warmup", 0)
        for name in ("epochs", "steps"):
            if getattr(self, name) is not None:
                self._check_whole(name, 1)
        for name in ("lag", "dense_lag"):
            if getattr(self, name) is not None:
                self._check_whole(name, 0, self.batch_size)
        for name, limit in (("lr", _LARGEST_SETTING), ("momentum", 1), ("weight_decay", _LARGEST_SETTING)):
            object.__setattr__(self, name, _real(name, getattr(self, name), limit))
        if not callable(self.schedule) and self.schedule not in ("constant", "cosine"):
            raise InputError(
                f"There is no schedule named {self.schedule!r}. "
                "Choose constant or cosine, or from Python a function of the step."
            )

    def described(self) -> dict[str, int | float | str | None]:
        """Returns them for a file, which cannot hold a function."""
        lag, dense_lag = self.lags
        schedule = "custom" if callable(self.schedule) else self.schedule
        return vars(self) | {"schedule": schedule, "lag": lag, "dense_lag": dense_lag}

    @classmethod
    def from_description(cls, described: Mapping[str, Any]) -> "Settings":
        schedule = _unsaved_schedule if described["schedule"] == "custom" else described["schedule"]
        return cls(**{**described, "schedule": schedule})

    @property
    def optimiser(self) -> Optimiser:
        return SGD(self.momentum, self.weight_decay)

    @property
    def most_epochs(self) -> int | None:
        return 1 if self.epochs is None and self.steps is None else self.epochs

    @property
    def lags(self) -> tuple[int, int]:
        """Returns the lags of convolutions and of dense layers, once they have warmed up."""
        return resolve_lags(self.batch_size, self.lag, self.dense_lag)

    def lags_after(self, samples: int) -> tuple[int, int]:
        """Returns the lags of the batch that follows so many samples of the run."""
        lags, span = self.lags, self.lag_warmup * self.batch_size
        if samples >= span:
            return lags
        return ceil_div(lags[0] * samples, span), ceil_div(lags[1] * samples, span)

    def lag_of(self, node: Node, samples: int) -> int:
        return self.lags_after(samples)[node.dense]

    def steps_per_epoch(self, samples: int) -> int:
        return ceil_div(samples, self.batch_size)

    def total_steps(self, samples: int) -> int:
        if self.epochs is None and self.steps is not None:
            return self.steps
        whole = (self.epochs or 1) * self.steps_per_epoch(samples)
        return min(whole, self.steps or whole)

    def rate(self, step: int, total_steps: int | None) -> float:
        if callable(self.schedule):
            return self.lr * _real(f"The schedule at step {step}", self.schedule(step), _LARGEST_SETTING)
        if self.schedule == "constant":
            return self.lr
        assert total_steps
        warm_up = max(min(_WARM_UP_STEPS, total_steps // 10), 1)
        half = _cosine(math.pi / 2 * min(step, total_steps) / total_steps)
        return self.lr * min((step + 1) / warm_up, 1) * half * half

    def _check_whole(self, name: str, low: int, high: int | None = None) -> None:
        value = getattr(self, name)
        if not isinstance(value, Integral) or int(value) < low or (high is not None and int(value) > high):
            allowed = f"of {low} or more" if high is None else f"from {low} to {high}"
            raise InputError(f"{name} is {value!r}. Give a whole number {allowed}.")
        # NumPy's integers would wrap round in the arithmetic on headers, and JSON does not take them.
        object.__setattr__(self, name, int(value))


def _unsaved_schedule(step: int) -> float:
    raise InputError("This run's schedule was a function, and those are not saved. Give it again.")


def _real(name: str, value: object, limit: float) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < limit:
        raise InputError(f"{name} is {value!r}. Give a number of 0 or more and under {limit:,.0f}.")
    return float(value)


def _cosine(angle: float) -> float:
    """Sums the series, up to a right angle, since `math.cos` differs between C libraries in the last bit."""
    value = 1.0
    for power in range(24, 0, -2):
        value = 1 - value * angle * angle / (power * (power - 1))
    return value
