"""The lag's warm-up and its look-ahead."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rehearsal import Rehearsal, random_samples, random_weights

from gradchain.host.data import Samples
from gradchain.host.settings import Settings
from gradchain.hwgen.graph import Dense, Network

LINEAR = Network("linear", (4, 1, 1), (Dense("fc", 3),))


@given(st.integers(1, 512), st.integers(1, 5000), st.integers(0, 6000))
def test_the_lags_grow_from_nothing_to_their_steady_values(batch_size, warmup, step):
    settings = Settings(batch_size=batch_size, lag_warmup=warmup)
    now, later = (np.array(settings.lags_after(at * batch_size)) for at in (step, step + 1))
    assert settings.lags_after(0) == (0, 0)
    assert (now <= later).all() and (later <= settings.lags).all()
    assert settings.lags_after((warmup + step) * batch_size) == settings.lags


def test_headers_follow_the_warm_up():
    rng = np.random.default_rng(0)
    batch, settings = random_samples(rng, LINEAR, 256), Settings(batch_size=256, lag_warmup=4)
    run = Rehearsal(LINEAR, "int8", settings, random_weights(rng, LINEAR), batch)
    headers = [run.train(batch)[0] for _ in range(6)]
    assert [header.lag for header in headers] == [0, 16, 32, 48, 64, 64]
    assert [header.dense_lag for header in headers] == [0, 32, 64, 96, 128, 128]


@pytest.mark.parametrize(("lag", "stable", "unstable"), [(0, 3.6, 4.0), (8, 1.7, 2.0), (16, 0.7, 0.85)])
def test_the_documented_limits_of_the_rate_hold_on_a_parabola(lag, stable, unstable):
    network = Network("line", (1, 1, 1), (Dense("fc", 1, bias=False),), loss="mse")
    batch = Samples(np.ones((32, 1, 1, 1)), np.full((32, 1), 0.5))

    def distance(rate_times_curvature):
        settings = Settings(lag=lag, lr=rate_times_curvature / 2)
        run = Rehearsal(network, "int16", settings, {"fc.weight": np.array([[0.51]])}, batch)
        misses = []
        while len(misses) < 300 and max(misses, default=0) < 0.1:
            run.train(batch)
            misses.append(abs(run.weights()["fc.weight"].item() - 0.5))
        return max(misses[-10:])

    assert distance(stable) < 0.01 < distance(unstable)
