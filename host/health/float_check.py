"""Checks that a run's saved weights score in floating point as they did on the device."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data.samples import Samples
from gradchain.host.health import float_model
from gradchain.host.health.metrics import Score, Tally
from gradchain.hwgen.graph import Network
from gradchain.hwgen.protocol.batch import Reals

# As many samples are scored as these multiplications and input values allow, within the bounds.
_MOST_MULTIPLICATIONS, _MOST_VALUES, _FEWEST, _MOST = 2**36, 2**24, 256, 10_000
_WIDE_ACCURACY = 0.03
# A gap in squared error is wide if it is more than both these shares.
_OF_THE_LOWER_LOSS, _OF_THE_VARIANCE = 0.25, 0.01
# A wide gap must also be this many standard errors, over this many groups of samples or more.
_STANDARD_ERRORS, _GROUPS = 3, 128
_LARGEST_OUTPUT = 1e38

Scorer = Callable[[Iterable[Samples]], Iterable[Score]]


@dataclass(frozen=True)
class FloatCheck:
    """Holds the scores of the saved weights in float32, and of the device, on the same test samples."""

    samples: int
    loss: float
    accuracy: float | None  # None in regression
    device_loss: float
    device_accuracy: float | None
    passed: bool

    def __str__(self) -> str:
        if self.accuracy is None or self.device_accuracy is None:
            ours, theirs = f"a loss of {self.loss:.4g}", f"{self.device_loss:.4g}"
        else:
            ours, theirs = f"{self.accuracy:.2%}", f"{self.device_accuracy:.2%}"
        return (
            f"On {self.samples:,} test samples the saved weights score {ours} in floating point, "
            f"and the device {theirs}."
        )


class Spread:
    """Keeps an even spread of the test samples as they go by. A second reading might give others."""

    def __init__(self, network: Network, count: int | None) -> None:
        multiplications = max(sum(node.forward_macs for node in network.nodes), 1)
        allowed = min(
            _MOST_MULTIPLICATIONS // multiplications, _MOST_VALUES // math.prod(network.input_shape)
        )
        kept = min(max(allowed, _FEWEST), _MOST, count or _MOST)
        self._wanted = np.arange(kept) * (count or kept) // kept
        self._parts: list[Samples] = []

    def passing(self, batches: Iterable[Samples]) -> Iterator[Samples]:
        first = 0
        for batch in batches:
            start, end = np.searchsorted(self._wanted, [first, first + len(batch)])
            if start < end:
                self._parts.append(batch.take(self._wanted[start:end] - first))
            first += len(batch)
            yield batch

    def samples(self) -> Samples:
        return Samples.joined(self._parts)


def float_check(
    network: Network,
    weights: Mapping[str, Reals],
    as_saved: Samples,
    samples: Samples,
    tested: Tally,
    on_device: Scorer,
    batch_size: int,
) -> FloatCheck:
    """`as_saved` is `samples` in the weights' units, and `tested` the device's score on the test set."""
    count = len(samples)
    losses, hits = _float_scores(network, weights, as_saved)
    ours = float(losses.mean()), None if hits is None else float(hits.mean())
    if tested.count == count and not _is_wide(ours, tested.means(), as_saved):
        return FloatCheck(count, *ours, *tested.means(), passed=True)
    # A device reports only sums, so small groups stand in for pairs of samples.
    size = min(max(count // _GROUPS, 1), batch_size)
    groups = [slice(at, at + size) for at in range(0, count, size)]
    theirs, gaps = Tally(), []
    for group, score in zip(groups, on_device(map(samples.take, groups)), strict=True):
        theirs.add(score)
        gaps.append(losses[group].sum() - score.loss if hits is None else hits[group].sum() - score.correct)
    # If the two were as good, each gap would be as likely to have either sign. One outlier counts as 1.
    is_sure = abs(sum(gaps)) > _STANDARD_ERRORS * math.hypot(*gaps)
    return FloatCheck(
        count, *ours, *theirs.means(), not (is_sure and _is_wide(ours, theirs.means(), as_saved))
    )


def _float_scores(
    network: Network, weights: Mapping[str, Reals], samples: Samples
) -> tuple[Reals, NDArray[Any] | None]:
    """Returns each sample's loss, and for a classifier whether it is right."""
    with np.errstate(all="ignore"):  # weights that overflow must fail the check, and not the run
        found = float_model.outputs(network, weights, samples.real().astype(np.float32))
    values = np.nan_to_num(found, nan=_LARGEST_OUTPUT).astype(np.float64)
    hits = values.argmax(axis=1) == samples.labels if network.criterion.traits.scores_hits else None
    return network.criterion.in_numpy(values, samples.labels), hits


def _is_wide(ours: tuple[float, float | None], theirs: tuple[float, float | None], samples: Samples) -> bool:
    (loss, accuracy), (device_loss, device_accuracy) = ours, theirs
    if accuracy is not None and device_accuracy is not None:
        return abs(accuracy - device_accuracy) > _WIDE_ACCURACY
    variance = float(samples.labels.var(axis=0).mean())
    return abs(loss - device_loss) > max(
        _OF_THE_LOWER_LOSS * min(loss, device_loss), _OF_THE_VARIANCE * variance
    )
