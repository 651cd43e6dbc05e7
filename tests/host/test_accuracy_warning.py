"""The hint for a run that finishes no better than guessing."""

from dataclasses import replace

import numpy as np
import pytest
from data_checks import load, taking

from gradchain.host.settings import Settings
from gradchain.host.training.accuracy_warning import accuracy_warning
from gradchain.host.training.loop import train
from gradchain.sim.reference import ReferenceDevice

CLASSIFIER = taking(2, 1, 1, classes=2)
REGRESSOR = replace(CLASSIFIER, loss="mse")
X = np.random.default_rng(0).standard_normal((800, 2))
SIDES, NOISE = (X[:, 0] > 0).astype(int), np.random.default_rng(1).standard_normal((800, 2))
UNRELATED = (NOISE[:, 0] > 0).astype(int)


@pytest.mark.parametrize(
    ("network", "arrays", "steps", "hint"),
    [
        (CLASSIFIER, (X, SIDES, X, SIDES), 50, None),
        (CLASSIFIER, (X, SIDES, X[:1], SIDES[:1]), 50, None),
        (CLASSIFIER, (X, SIDES, X, 1 - SIDES), 50, "does well on the training set"),
        (CLASSIFIER, (X, UNRELATED, X, UNRELATED), 25, "after step 25, which may be too soon"),
        (CLASSIFIER, (X, UNRELATED), 100, "The training accuracy"),
        (CLASSIFIER, (X, NOISE[:, 0] > -1.3) * 2, 100, "Try an --lr"),
        (REGRESSOR, (X, X, X, X), 50, None),
        (REGRESSOR, (X, NOISE, X, NOISE), 100, "no better than always giving the targets' mean"),
        (REGRESSOR, (X, NOISE, X, NOISE), 100, "Try --standardise, or an --lr"),
    ],
)
def test_the_hint_fits_the_run(network, arrays, steps, hint):
    data = load(arrays, network, holdout=0)
    run = train(ReferenceDevice(network, "int8"), network, "int8", data, Settings(steps=steps, lr=0.05))
    found = accuracy_warning(run, data)
    assert hint in found if hint else found is None


def test_a_perfect_score_on_a_rare_class_is_not_chance():
    sides = np.arange(400) == 0
    rare = (np.where(sides[:, None], 1.0, -1.0) * np.ones(2), sides)
    data = load((X[:, :1].repeat(2, 1), SIDES, *rare), CLASSIFIER, holdout=0)
    run = train(ReferenceDevice(CLASSIFIER, "int8"), CLASSIFIER, "int8", data, Settings(steps=50, lr=0.05))
    assert (run.test_accuracy, accuracy_warning(run, data)) == (1, None)
