"""Targets of any size train at the default rate, and every result is in their own units."""

import numpy as np
import pytest
import torch
from regression.regressors import X, Y, fit
from torch import nn

import gradchain
from gradchain.host.saving.folder import RunFolder

INPUTS = (X * [1e3, 1, 1e-2] + [2e3, 0, 0]).astype(np.float32)


def module():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 2))


def train(net, y, folder, **options):
    design = gradchain.generate(net, input_shape=3, loss="mse", max_dsp=200, out=folder / "design")
    return gradchain.train(design, data=(INPUTS, y, INPUTS, y), device="reference", **options)


def in_torch(net, run):
    net.load_state_dict(run.state_dict())
    return net(torch.tensor(INPUTS)).detach().numpy()


@pytest.mark.parametrize(("unit", "origin"), [(1e5, 3e5), (1, 50), (1e-4, 0)])
def test_the_defaults_learn_targets_of_any_size_in_their_own_units(unit, origin, tmp_path):
    net, y = module(), unit * Y + origin
    run = train(net, y, tmp_path, epochs=10)
    loss = np.mean((in_torch(net, run) - y) ** 2)
    assert loss < 0.1 * y.var(axis=0).mean() and run.target_normalisation is None
    assert [run.test_loss, run.float_check.loss] == pytest.approx([loss, loss], rel=0.02, abs=0)


def test_every_use_of_the_run_meets_the_targets_as_training_did(tmp_path):
    net, y = module(), 1e5 * Y + 3e5
    run = train(net, y, tmp_path, epochs=10)
    wanted, forward = in_torch(net, run), gradchain.generate(run, out=tmp_path / "forward")
    for subject, calibration in ((run, None), (forward, None), (run, INPUTS), (forward, INPUTS)):
        found = gradchain.predict(subject, INPUTS, device="reference", calibration=calibration)
        np.testing.assert_allclose(found.values, wanted, atol=200)
    for subject in (run, tmp_path / "design"):
        assert gradchain.compare(subject, data=(INPUTS, y), tolerance=0.01).faithful
    again = train(net, y, tmp_path, epochs=2)
    assert max(again.epochs[0].loss, again.test_loss) < 2 * run.test_loss


def test_a_bias_that_was_set_to_the_targets_mean_is_taken_at_its_word(tmp_path):
    nn.init.constant_((net := module())[2].bias, 3e5)
    y = 1e5 * Y + 3e5
    assert train(net, y, tmp_path, epochs=10).test_loss < 0.3 * y.var()


def test_a_resumed_run_has_the_bits_and_losses_of_an_unbroken_one(tmp_path):
    fit((X, 100 * Y), folder=RunFolder(tmp_path), steps=3)
    resumed = fit((X, 100 * Y), folder=RunFolder(tmp_path, resume=True), steps=8)
    whole = fit((X, 100 * Y), steps=8)
    np.testing.assert_equal((resumed.weights(), resumed.epochs), (whole.weights(), whole.epochs))


def test_a_linear_model_takes_pytorchs_step_on_large_targets(tmp_path):
    torch.manual_seed(0)
    net, x, y = nn.Linear(6, 2, bias=False), torch.randn(32, 6), 25 * torch.randn(32, 2)
    design = gradchain.generate(nn.Sequential(net), input_shape=(6,), loss="mse", out=tmp_path)
    run = gradchain.train(design, data=(x, y), device="reference", steps=1, holdout=0)
    nn.functional.mse_loss(net(x), y).backward()
    expected = (net.weight - 0.01 * net.weight.grad).detach()
    np.testing.assert_allclose(run.weights()["0.weight"], expected, atol=1e-3)
