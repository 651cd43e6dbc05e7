"""Warns of a run that finishes no better than guessing. One that broke down has failed by then."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data import Dataset
from gradchain.host.health.metrics import Epoch
from gradchain.host.run import Run

_FEW_STEPS = 100
_FAR_FROM_ONE = 32
_UNEXPLAINED = 0.97  # of the targets' variance: a squared error above this is guessing
# A guess may be lucky by two standard errors. A smaller set than this is allowed no more luck, or
# every accuracy on it would be in doubt.
_STANDARD_ERRORS, _FEWEST_SAMPLES = 2, 400


def targets_out_of_reach(run: Run, data: Dataset) -> str | None:
    """Describes a regression that learnt nothing of targets far from unit size. Such a run fails."""
    scaled = run.target_normalisation or run.checkpoint.record.recipe.folded_targets
    if not run.network.real_targets or scaled or run.steps < _FEW_STEPS:
        return None
    labels = data.survey.labels
    deviation, peak = math.sqrt(_variance(labels)), float(np.abs(labels).max())
    verdict = _as_guessing(run.loss, None, labels)
    if not verdict or (deviation > 1 / _FAR_FROM_ONE and peak < _FAR_FROM_ONE):
        return None
    return (
        f"The training {verdict}. The targets reach {peak:.3g} and vary by {deviation:.3g}, which is far "
        "from unit size. Train again with --standardise."
    )


def accuracy_warning(run: Run, data: Dataset) -> str | None:
    """It goes by the test set, or without one by the last epoch."""
    last, labels = run.epochs[-1], data.seen_labels(data.survey.labels)
    if data.test_survey and last.test_loss is not None:
        verdict = _as_guessing(last.test_loss, last.test_accuracy, data.seen_labels(data.test_survey.labels))
    else:
        verdict = _as_guessing(last.loss, last.accuracy, labels)
    if not verdict:
        return None
    if _has_learnt(last, labels):
        advice = (
            "It does well on the training set, so check that the test set is labelled and scaled in the "
            "same way, or train on more samples."
        )
    elif run.steps < _FEW_STEPS:
        advice = (
            f"The run ended after step {run.steps}, which may be too soon. Give more --epochs or --steps."
        )
    else:
        unscaled = run.network.real_targets and not data.options.standardise
        advice = (
            f"Try {'--standardise, or ' if unscaled else ''}an --lr ten times above or below "
            f"{run.settings.lr:g}, and check the labels. "
            "`gradchain compare` shows whether a layer loses precision."
        )
    return f"The {'test' if data.test else 'training'} {verdict}. {advice}"


def _as_guessing(loss: float, accuracy: float | None, labels: NDArray[Any]) -> str | None:
    """Describes a result that is no better than the best answer that ignores the input."""
    if accuracy is None:
        variance = _variance(labels)
        if (labels == labels[0]).all() or loss < _UNEXPLAINED * variance:
            return None
        return f"loss, {loss:.3g}, is no better than always giving the targets' mean ({variance:.3g})"
    share = _commonest_share(labels)
    luck = _STANDARD_ERRORS * math.sqrt(share * (1 - share) / max(len(labels), _FEWEST_SAMPLES))
    if share == 1 or accuracy > share + min(luck, (1 - share) / 2):
        return None
    return f"accuracy, {accuracy:.1%}, is no better than always naming the commonest class ({share:.1%})"


def _has_learnt(epoch: Epoch, labels: NDArray[Any]) -> bool:
    """Says whether training makes less than half the error of guessing."""
    if epoch.accuracy is None:
        return epoch.loss < _variance(labels) / 2
    return 1 - epoch.accuracy < (1 - _commonest_share(labels)) / 2


def _commonest_share(classes: NDArray[Any]) -> float:
    return int(np.bincount(classes).max()) / len(classes)


def _variance(targets: NDArray[Any]) -> float:
    return float(targets.var(axis=0).mean())
