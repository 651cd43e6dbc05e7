"""A run's last exponents fit its data, and not its last batches."""

import signal

import numpy as np
import pytest
from host.recorder import TINY, Recorder
from regression.regressors import fit

import gradchain
from gradchain.host.data import load_data
from gradchain.host.prediction.trained import Trained
from gradchain.host.saving.folder import RunFolder
from gradchain.host.saving.stopping import Stopped
from gradchain.host.training.loop import Settings, train
from gradchain.hwgen.graph import Dense, Network, ReLU


def perceptron(outputs, loss):
    return Network("net", (4, 1, 1), (Dense("a", 16), ReLU("relu"), Dense("b", outputs)), loss)


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_a_regression_clips_none_of_its_skewed_rows_and_all_its_uses_agree(precision, tmp_path):
    x = np.random.default_rng(0).lognormal(0, 0.8, (3000, 4))
    y = x @ [3, 2, 1, 0.5]
    top = np.argsort(-y)[:64]
    network, options = perceptron(1, "mse"), {"standardise": True}
    fit((x, y, x[top], y[top]), network, precision, options, epochs=2).save(tmp_path / "run")
    run = gradchain.Run.load(tmp_path / "run")
    found = gradchain.predict(run, x, device="reference")
    assert not found.saturated
    np.testing.assert_allclose(found.values[top, 0], y[top], rtol=0.1)
    loss = np.mean((found.values[top, 0] - y[top]) ** 2) / run.target_normalisation.deviation[0] ** 2
    assert loss == pytest.approx(run.test_loss, rel=0.02)  # the device rounds the targets
    design = gradchain.generate(run, out=tmp_path / "design")
    np.testing.assert_array_equal(gradchain.predict(design, x, device="reference").values, found.values)


@pytest.mark.parametrize("batch_size", [2, 32])
def test_an_outlier_costs_a_classifier_nothing_even_in_its_last_batch(batch_size):
    x = np.random.default_rng(0).standard_normal((2000, 4))
    y = (x[:, 0] + x[:, 1] > 0).astype(int)
    clean = fit((x[:500], y[:500], x, y), perceptron(2, "cross-entropy"), "int8", lr=0.05)
    spoilt = x[:500].copy()
    spoilt[-1, 3] = 1000
    data, options = (spoilt, y[:500], x[500:], y[500:]), {"shuffle": False, "mean": 0, "std": 1}
    # It learns nothing more, so only the exponents differ.
    run = fit(data, clean.network, "int8", options, clean.weights(), lr=0, batch_size=batch_size)
    assert clean.test_accuracy > 0.9
    assert run.test_accuracy == pytest.approx(clean.test_accuracy, abs=0.015)


def test_the_last_evaluation_has_the_exponents_that_predictions_get_and_they_cost_little():
    device, data = Recorder(), load_data("digits", TINY)
    run = train(device, TINY, "int8", data, Settings(epochs=2))
    assert device.batches[-1][0].exponents == Trained.of(run).scales.exponents
    evaluated = sum(header.count for header, _ in device.batches if not header.training)
    assert 0 < evaluated - 2 * data.test.count < run.images / 5


def test_a_run_that_is_stopped_while_it_measures_ends_as_an_unbroken_one(tmp_path):
    class Interrupted(Recorder):
        def submit(self, header, *operands):
            if not header.training:
                signal.raise_signal(signal.SIGTERM)
            super().submit(header, *operands)

    def run(device, folder):
        return train(device, TINY, "int8", load_data("digits", TINY), Settings(steps=9), folder=folder)

    with pytest.raises(Stopped):
        run(Interrupted(), RunFolder(tmp_path))
    assert gradchain.Run.load(tmp_path).checkpoint.record.calibrated is None
    resumed, unbroken = run(Recorder(), RunFolder(tmp_path, resume=True)), run(Recorder(), None)
    assert resumed.checkpoint.record.calibrated == unbroken.checkpoint.record.calibrated
    assert resumed.epochs == unbroken.epochs


@pytest.mark.parametrize("place", [3, 300])
def test_one_outlier_does_not_blind_an_int8_run(place):
    x = np.random.default_rng(0).standard_normal((800, 4))
    y, spoilt = (x[:, 0] > 0).astype(int), x.copy()
    spoilt[place] *= 1000
    options = {"shuffle": False, "mean": 0, "std": 1}
    run = fit((spoilt, y, x, y), perceptron(2, "cross-entropy"), "int8", options, epochs=3)
    assert run.test_accuracy > 0.95
