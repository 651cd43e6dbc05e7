"""The saved weights are scored in floating point beside the device."""

import json

import numpy as np
import pytest
import torch
import torch_referee
from assorted import EVERY_LAYER
from graphs import random_graph
from regression.regressors import NETWORK, X, Y, fit
from rehearsal import random_samples, random_weights
from torch import nn
from typer.testing import CliRunner

import gradchain
from gradchain.cli import app
from gradchain.host.health import float_check, float_model
from gradchain.hwgen.graph import AvgPool, Dense, Flatten, Network, torch_model


@pytest.mark.parametrize("first_seed", [0, 100])
def test_the_float_pass_is_pytorchs_on_random_graphs(first_seed, monkeypatch):
    monkeypatch.setattr(float_model, "_VALUES_AT_ONCE", 200)
    rng = np.random.default_rng(first_seed)
    pools = (AvgPool("a", 3, 2, 1, True), AvgPool("b", 2, 2, 1, True, False), Flatten("f"), Dense("d", 2))
    for network in (
        EVERY_LAYER,
        Network("pools", (2, 8, 6), pools),
        *(random_graph(rng) for _ in range(100)),
    ):
        weights, images = random_weights(rng, network), random_samples(rng, network, 3).images
        wanted = torch_model.run(
            network, torch_model.tensors(network, weights), torch_referee.channels_first(images)
        )
        np.testing.assert_allclose(float_model.outputs(network, weights, images), wanted.detach(), atol=1e-9)


def test_a_large_test_set_is_sampled_and_both_score_the_same_samples(monkeypatch):
    monkeypatch.setattr(float_check, "_MOST", 100)
    run = fit((X, Y, X, Y), epochs=3)
    check, weights = run.float_check, torch_model.tensors(NETWORK, run.weights())
    values = torch_model.run(NETWORK, weights, torch.tensor(X[::3, :, None, None])).detach().numpy()
    assert (check.samples, check.passed) == (100, True)
    assert check.loss == pytest.approx(np.mean((values - Y[::3]) ** 2), rel=1e-5)
    assert check.device_loss == pytest.approx(check.loss, rel=0.005)
    assert check.device_loss != pytest.approx(run.test_loss, rel=0.005)


def test_one_outlier_that_the_device_clips_fails_nothing():
    far = X.copy()
    far[7] *= 1000
    check = fit((X, Y, far, Y), epochs=3).float_check
    assert check.passed and check.loss > 100 * check.device_loss


def drowned(folder, precision, loss):
    """A frozen layer gives one channel that is 1,000 times the two that matter."""
    net = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 2))
    net[0].weight.copy_(torch.diag(torch.tensor([1, 1, 1000])))
    net[0].bias.zero_()
    with torch.no_grad():
        net[1].weight.copy_(torch.eye(2, 3))
        net[1].bias.zero_()
    np.savez(folder / "data.npz", x=X, y=X[:, :2] if loss == "mse" else X[:, :2].argmax(axis=1))
    return gradchain.generate(net, input_shape=(3,), precision=precision, loss=loss, out=folder / precision)


@pytest.mark.parametrize("loss", ["cross-entropy", "mse"])
def test_a_wide_gap_fails_after_every_file_is_written_and_int16_cures_it(loss, tmp_path):
    def train(precision):
        design, out = drowned(tmp_path, precision, loss), tmp_path / f"run {precision}"
        options = f"--data {tmp_path}/data.npz --holdout 0.5 --lr 0 --device reference --json".split()
        return CliRunner().invoke(app, ["train", str(design.path), *options, "--out", str(out)]), out

    done, out = train("int8")
    assert isinstance(done.exception, gradchain.RunError) and "--precision int16" in str(done.exception)
    assert json.loads(done.stdout)["float_check"] == json.loads((out / "run.json").read_text())["float_check"]
    run = gradchain.Run.load(out)
    assert run.float_check == done.exception.run.float_check and not run.float_check.passed
    assert (out / "weights.safetensors").exists()
    assert "failed its last check" in gradchain.report(out).read_text()
    assert json.loads(train("int16")[0].stdout)["float_check"]["passed"]


@pytest.mark.parametrize("scale", [1e-4, 1e5])
def test_raw_targets_far_from_unit_size_fail_and_name_what_cures_them(scale, tmp_path):
    design = gradchain.generate(NETWORK, out=tmp_path)
    options = {"data": (X, scale * (Y + 3)), "device": "reference", "steps": 120}
    with pytest.raises(gradchain.RunError, match="--standardise"):
        gradchain.train(design, **options, lr=9e-4)
    assert gradchain.train(design, **options, standardise=True).test_loss < 0.1
