import math

import numpy as np
import pytest

from gradchain.host.settings import Settings
from gradchain.hwgen.support.errors import InputError


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epochs": 0}, "epochs is 0. Give a whole number of 1 or more"),
        ({"steps": 2.5}, "steps is 2.5"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"seed": -1}, "seed is -1. Give a whole number from 0 to 4294967295"),
        ({"lag": 33}, "lag is 33. Give a whole number from 0 to 32"),
        ({"dense_lag": -1}, "dense_lag is -1"),
        ({"lr": -0.1}, "lr is -0.1. Give a number of 0 or more"),
        ({"lr": math.nan}, "lr is nan"),
        ({"lr": "0.1"}, "lr is '0.1'"),
        ({"momentum": 1}, r"momentum is 1\. .* under 1\."),
        ({"weight_decay": math.inf}, "weight_decay is inf"),
        ({"schedule": "linear"}, "no schedule named 'linear'. Choose constant or cosine"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(InputError, match=message):
        Settings(**given)


def test_numpy_scalars_become_pythons():
    settings = Settings(lr=np.float32(0.5), seed=np.uint8(3))
    assert (type(settings.lr), type(settings.seed)) == (float, int)


@pytest.mark.parametrize(
    ("given", "lags"),
    [
        ({}, (64, 128)),
        ({"lag": 0}, (0, 0)),
        ({"dense_lag": 3}, (64, 3)),
        ({"lag": 5, "dense_lag": 0}, (5, 0)),
    ],
)
def test_lags(given, lags):
    assert Settings(batch_size=256, **given).lags == lags


@pytest.mark.parametrize(
    ("epochs", "steps", "total"), [(None, None, 3), (2, None, 6), (None, 50, 50), (2, 50, 6), (2, 4, 4)]
)
def test_a_run_ends_at_whichever_limit_comes_first(epochs, steps, total):
    assert Settings(epochs=epochs, steps=steps, batch_size=4).total_steps(10) == total


@pytest.mark.parametrize(("total", "warm_up"), [(5, 1), (300, 30), (5000, 200)])
def test_cosine(total, warm_up):
    rates = [Settings(lr=2, schedule="cosine").rate(step, total) for step in range(total)]
    expected = [min((t + 1) / warm_up, 1) * (1 + math.cos(math.pi * t / total)) for t in range(total)]
    assert rates == pytest.approx(expected, abs=1e-14)


def test_a_function_multiplies_the_rate_and_is_checked():
    settings = Settings(lr=0.5, schedule=lambda step: 2 - step)
    assert settings.rate(0, 9) == 1
    with pytest.raises(InputError, match="The schedule at step 3 is -1"):
        settings.rate(3, 9)
