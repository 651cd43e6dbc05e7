"""A table's columns get a scale each, and the saved weights take the table as it is."""

import numpy as np
import pytest
import torch
from torch import nn

import gradchain
from gradchain.host.data import Samples, load_data
from gradchain.host.health import float_model
from gradchain.host.start.column_scales import column_scale, new_start

RANDOM = np.random.default_rng(0)
CAUSES, KINDS = RANDOM.standard_normal((1500, 3)), RANDOM.choice(3, 1500, p=[0.8, 0.19, 0.01])
# A tiny column, a huge one, years, a constant and three that are one-hot.
TABLE = np.column_stack([CAUSES * [1e-3, 1e3, 10] + [0, 5e4, 2000], np.full(1500, 7e5), np.eye(3)[KINDS]])
X, Y = TABLE.astype(np.float32), (CAUSES.sum(axis=1) + 2 * (KINDS == 1) > 0).astype(int)
FIRST_LAYERS = {
    "dense": lambda: [nn.Linear(7, 16)],
    "norm": lambda: [nn.BatchNorm1d(7), nn.Linear(7, 16)],
    "dropout": lambda: [nn.Dropout(0.01), nn.Linear(7, 16)],
    "no bias": lambda: [nn.Linear(7, 16, bias=False)],
    "no gamma": lambda: [nn.BatchNorm1d(7, affine=False), nn.Linear(7, 16)],
}


def module(first):
    torch.manual_seed(0)
    return nn.Sequential(*FIRST_LAYERS[first](), nn.ReLU(), nn.Linear(16, 2))


def train(net, folder, x=X, precision="int8", **options):
    design = gradchain.generate(
        net, input_shape=(7,), precision=precision, max_dsp=400, out=folder / "design"
    )
    data = x[:1000], Y[:1000], x[1000:], Y[1000:]
    return gradchain.train(design, data=data, device="reference", **{"epochs": 3, "lr": 0.03} | options)


def in_torch(net, run, x):
    """As the manual has it."""
    net.load_state_dict(run.state_dict())
    if run.normalisation:
        x = (x - np.array(run.normalisation.mean)) / run.normalisation.deviation
    return net.eval()(torch.tensor(x, dtype=torch.float32)).detach().numpy()


def on_reference(*arguments, **options):
    return gradchain.predict(*arguments, device="reference", **options).values


@pytest.mark.parametrize("first", FIRST_LAYERS)
def test_uneven_columns_are_learnt_and_pytorch_agrees(first, tmp_path):
    run = train(net := module(first), tmp_path)
    assert run.test_accuracy > 0.93
    assert (run.normalisation is None) == (not first.startswith("no "))
    accuracy = np.mean(in_torch(net, run, X[1000:]).argmax(axis=1) == Y[1000:])
    assert accuracy == pytest.approx(run.test_accuracy, abs=0.015)


def test_every_way_to_predict_prepares_the_columns_as_training_did(tmp_path):
    run = train(net := module("dense"), tmp_path, precision="int16")
    wanted, forward = in_torch(net, run, X), gradchain.generate(run, out=tmp_path / "forward")
    np.testing.assert_array_equal(on_reference(forward, X), on_reference(run, X))
    alone = gradchain.generate(
        net, input_shape=(7,), forward_only=True, precision="int16", out=tmp_path / "net"
    )
    for subject, options in [
        (run, {}),
        (run, {"calibration": X}),
        (forward, {"calibration": X}),
        (alone, {}),
    ]:
        np.testing.assert_allclose(on_reference(subject, X, **options), wanted, atol=0.01)


@pytest.mark.parametrize("first", ["dense", "norm"])
def test_trained_weights_keep_their_function_and_frozen_ones_their_bits(first, tmp_path):
    net = module(first)
    wanted = in_torch(net, run := train(net, tmp_path), X)
    start = new_start(run.network, load_data((X, Y), run.network), run.weights(), run.settings)
    scaled = (X - np.array(start.folded.mean)) / start.folded.deviation
    assert start.normalisation is None
    found = float_model.outputs(run.network, start.weights, scaled[:, None, None])
    np.testing.assert_allclose(found, wanted, atol=1e-3)

    net.train()[0].requires_grad_(False).eval()
    tuned = train(net, tmp_path, epochs=1)
    assert tuned.test_accuracy > 0.93
    for name, values in net[0].state_dict(prefix="0.").items():
        assert torch.equal(tuned.state_dict()[name], values)


@pytest.mark.parametrize("first", ["norm", "no gamma"])
def test_fixed_statistics_that_standardise_the_columns_still_do(first, tmp_path):
    net, x = module(first), X * np.float32([1e4, 1, 1, 0, 1, 1, 1]) / np.float32([1, 100, 1, 1, 1, 1, 1])
    net[0].eval().running_mean.copy_(torch.tensor(x.mean(axis=0)))
    net[0].running_var.copy_(torch.tensor(x.var(axis=0)).clamp(1))
    run = train(net, tmp_path, x, "int16")
    assert run.test_accuracy > 0.93
    np.testing.assert_allclose(on_reference(run, x), in_torch(net, run, x), atol=0.1)


def test_a_table_of_bytes_keeps_its_one_normalisation(tmp_path):
    ages = np.column_stack([(CAUSES * 20 + 120).round(), np.full(1500, 9), np.eye(3)[KINDS]]).astype(np.uint8)
    run = train(net := module("dense"), tmp_path, ages, "int16", epochs=8)
    assert run.normalisation.mean == pytest.approx(ages[:1000].mean())
    assert np.mean(in_torch(net, run, ages[1000:]).argmax(axis=1) == Y[1000:]) > 0.93


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tmp_path):
    train(module("norm"), tmp_path, steps=3, out=tmp_path / "run")
    resumed = train(module("norm"), tmp_path, steps=8, out=tmp_path / "run", resume=True)
    np.testing.assert_equal(resumed.weights(), train(module("norm"), tmp_path, steps=8).weights())


def scale_of(*columns):
    return column_scale(Samples.unlabelled(np.column_stack(columns)[:, None, None], None))


def test_columns_of_unit_size_and_those_that_seldom_vary_are_left_alone():
    corner = np.where(np.arange(1500) < 9, 0.01, 0)
    assert scale_of(CAUSES, np.eye(3)[KINDS], corner, np.zeros(1500), RANDOM.random(1500)) is None


def test_an_outlier_does_not_set_its_columns_scale():
    small = CAUSES[:, 0] / 100
    assert scale_of(np.append(small, 1e6)).deviation[0] == pytest.approx(small.std(), rel=0.05)


def test_compare_and_a_given_mean_meet_the_columns_as_training_did(tmp_path):
    run = train(module("dense"), tmp_path, precision="int16")
    for subject in (run, tmp_path / "design"):
        assert gradchain.compare(subject, data=(X, Y), tolerance=0.01).faithful
    np.testing.assert_allclose(on_reference(run, 2 * X, mean=0, std=2), on_reference(run, X), atol=0.01)
