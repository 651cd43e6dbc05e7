import math
from contextlib import suppress

import numpy as np
import pytest
from networks import random_network
from rehearsal import Rehearsal, random_samples, random_weights

from gradchain.host.data import Samples
from gradchain.host.scales.peaks import OutOfRange, exponent_for
from gradchain.host.settings import Settings
from gradchain.hwgen.graph import Dense, Network, ReLU
from gradchain.hwgen.numbers import MAX_SHIFT
from gradchain.hwgen.shifts import Shifts

NETWORK = Network("net", (5, 1, 1), (Dense("fc1", 12), ReLU("relu"), Dense("fc2", 3)))


def rehearsal(network=NETWORK, **settings):
    rng = np.random.default_rng(0)
    batch = random_samples(rng, network, 8)
    return Rehearsal(
        network, "int8", Settings(batch_size=8, **settings), random_weights(rng, network), batch
    ), batch


@pytest.mark.parametrize(("peak", "exponent"), [(127, 0), (127.01, 1), (128, 1), (63.5, -1), (1, -6)])
def test_the_exponent_is_the_lowest_that_holds_the_peak(peak, exponent):
    assert exponent_for("tensor", peak, 8) == exponent


def test_a_peak_applies_three_batches_later_and_then_decays():
    run, batch = rehearsal(lr=0)
    loud = Samples(batch.images * 16, batch.labels)
    headers = [run.train(loud if step == 2 else batch)[0] for step in range(40)]
    peaks = [batch.peak() * (1 if step < 5 else max(16 * 0.9 ** (step - 5), 1)) for step in range(40)]
    assert [header.exponents["input"] for header in headers] == [exponent_for("", p, 8) for p in peaks]
    assert headers[4].exponents["fc1.output"] == headers[0].exponents["fc1.output"]
    assert headers[5].exponents["fc1.output"] > headers[0].exponents["fc1.output"]


def test_evaluation_changes_no_training_state():
    (plain, batch), (evaluated, _) = rehearsal(lr=0.1), rehearsal(lr=0.1)
    for step in range(12):
        growing = Samples(batch.images * 1.3**step, batch.labels)
        evaluated.evaluate(growing)
        assert plain.train(growing) == evaluated.train(growing)
    np.testing.assert_equal(plain.weights(), evaluated.weights())


def test_a_header_that_needs_a_left_shift_is_not_misread():
    run, batch = rehearsal()
    header, _ = run.train(batch)
    header.exponents["fc1.output"] -= 40
    with pytest.raises(ValueError, match=r"fc1\.output: .* a shift of -"):
        Shifts(NETWORK, "int8").output(header, NETWORK.nodes[0])


@pytest.mark.parametrize("seed", range(60))
def test_every_header_is_legal_whatever_the_magnitudes(seed):
    """Shifts and Factor.of raise ValueError for anything else that the hardware cannot do."""
    rng = np.random.default_rng(seed)
    network = random_network(rng)

    def scale():
        return rng.choice([0, 1e-300, 1e-20, 1e-5, 1, 1, 1, 1, 1, 30, 1e4])

    weights = {name: values * scale() for name, values in random_weights(rng, network).items()}
    settings = Settings(
        batch_size=4,
        lr=rng.choice([0, 1e-12, 0.01, 100]),
        momentum=rng.choice([0, 0.9, 0.9999999]),
        weight_decay=rng.choice([0, 1e-4, 1000]),
    )
    with suppress(OutOfRange):
        run = Rehearsal(
            network, ("int8", "int16")[seed % 2], settings, weights, random_samples(rng, network, 4, scale())
        )
        for _ in range(10):
            batch = random_samples(rng, network, int(rng.integers(1, 5)), scale())
            header, _ = run.train(batch)
            run.evaluate(batch)
            for name, update in header.updates.items():
                before, after = header.parameters[name], run.policy.parameters[name]
                assert 0 <= update.gradient_shift <= MAX_SHIFT
                assert 0 <= update.master_shift == min(after.master - before.master + 1, MAX_SHIFT)
                assert 0 <= update.bank_shift == min(after.newer - after.master, MAX_SHIFT)


@pytest.mark.parametrize("zeroed", [("fc2.weight",), ("fc2.weight", "fc2.bias"), ("fc1.weight",)])
def test_weights_that_start_at_zero_learn(zeroed):
    rng = np.random.default_rng(0)
    batch = random_samples(rng, NETWORK, 8)
    weights = {name: values * (name not in zeroed) for name, values in random_weights(rng, NETWORK).items()}
    run = Rehearsal(NETWORK, "int8", Settings(batch_size=8, lr=0.1), weights, batch)
    losses = [run.train(batch)[1].loss for _ in range(60)]
    assert losses[-1] < 0.2 * losses[0]


def test_a_rate_of_zero_keeps_the_weights():
    run, batch = rehearsal(lr=0)
    before = run.weights()
    for _ in range(10):
        run.train(batch)
    np.testing.assert_equal(run.weights(), before)


def test_the_look_ahead_is_twice_the_layers_lag_over_the_runs_batch_size():
    run, batch = rehearsal(lr=0.1, momentum=0.5, lag=1, dense_lag=6)
    update = run.train(batch.take(slice(3)))[0].updates["fc1.bias"]
    ahead, rate = (math.ldexp(factor.mantissa, -factor.shift) for factor in (update.ahead, update.rate))
    assert ahead / rate == pytest.approx(0.5 * 2 * 6 / 8, rel=1e-4)
