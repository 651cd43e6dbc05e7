"""The squared error, against PyTorch, and through the data, the metrics and the checkpoints."""

import numpy as np
import pytest
import torch
from regression.regressors import NETWORK, X, Y, fit
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gradchain
from gradchain.host.data import DataOptions, load_data
from gradchain.host.saving.folder import RunFolder
from gradchain.hwgen.importers import import_model


@pytest.mark.parametrize(("outputs", "scale"), [(1, 1), (3, 1), (7, 1e-6), (2, 1e9)])
def test_steps_are_those_of_sgd_on_mse_loss(outputs, scale):
    torch.manual_seed(outputs)
    net = nn.Sequential(nn.Linear(3, 16), nn.LeakyReLU(0.25), nn.Linear(16, outputs))
    net[0].requires_grad_(scale == 1)  # at other scales no one rate suits both layers
    for parameter in net[2].parameters():
        parameter.data *= scale
    x, y = torch.tensor(X[:32], dtype=torch.float32), scale * torch.randn(32, outputs)
    start = import_model(net, 3, "mse")
    run = fit((x, y), start.network, options={"holdout": 0}, weights=start.weights, steps=6, lr=0.05, lag=0)
    optimiser = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
    for epoch in run.epochs:
        optimiser.zero_grad()
        (loss := nn.MSELoss()(net(x), y)).backward()
        optimiser.step()
        assert (epoch.loss, epoch.accuracy) == (pytest.approx(loss.item(), rel=2e-3, abs=0), None)
    for name in start.network.trained:
        moved = net.state_dict()[name].numpy() - start.weights[name]
        assert np.linalg.norm(run.weights()[name] - start.weights[name] - moved) < 0.01 * np.linalg.norm(
            moved
        )


def test_a_target_far_beyond_the_others_is_not_clipped():
    y = Y.copy()
    y[-1] = 5000
    run = fit((X[:64], Y[:64], X, y), steps=2, lr=0)
    misses = gradchain.predict(run, X, device="reference").values - y
    assert run.test_loss == pytest.approx(np.mean(misses**2), rel=1e-3)


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_standardised_targets_come_back_in_their_own_units(precision):
    x, y = X * [1e4, 1, 1e-3] + [5e4, 0, 1], Y * [1e6, 1e-6] + [3e8, 0]
    with pytest.raises(gradchain.RunError, match="--standardise"):
        fit((x, y), precision=precision, epochs=3, lr=9e-4)
    run = fit((x, y), precision=precision, options={"standardise": True}, epochs=30, lr=0.05)
    values = gradchain.predict(run, x, device="reference").values
    assert (np.abs(values - y).mean(axis=0) < 0.15 * y.std(axis=0)).all()


@pytest.mark.parametrize("seed", range(12))
def test_at_any_scale_and_rate_a_run_finishes_or_says_why_not(seed):
    rng = np.random.default_rng(seed)
    x, y = X * 10 ** rng.uniform(-3, 6), Y * 10 ** rng.uniform(-25, 25)
    try:
        run = fit((x, y), precision=("int8", "int16")[seed % 2], steps=20, lr=10 ** rng.uniform(-4, 0))
    except (gradchain.RunError, gradchain.InputError) as error:
        assert "diverged" in str(error) or "Scale the data" in str(error)
    else:
        assert all(np.isfinite(values).all() for values in (run.loss, *run.weights().values()))


def test_every_source_gives_the_same_samples(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    rows = np.column_stack([X, Y])
    np.savetxt(tmp_path / "bare.csv", rows, delimiter=",")
    np.savetxt(tmp_path / "headed.csv", np.roll(rows, 2, 1), delimiter=",", header="y1,y2,a,b,c", comments="")
    mixed = {"delimiter": ";", "header": "\ufeffa;down;b;up;c", "comments": "", "newline": "\r\n"}
    np.savetxt(tmp_path / "named.csv", rows[:, [0, 4, 1, 3, 2]], encoding="utf-8", **mixed)
    tensors = TensorDataset(torch.tensor(X), torch.tensor(Y))
    for source in (*tmp_path.iterdir(), (X, Y), tensors, DataLoader(tensors, 7)):
        named = "Up, down" if source == tmp_path / "named.csv" else None
        data = load_data(source, NETWORK, DataOptions(holdout=0, shuffle=False, label_column=named))
        batch = data.first(len(X))
        assert np.array_equal(batch.images.reshape(X.shape), X) and np.array_equal(batch.labels, Y)
        assert data.target_names == ("up", "down") or not named


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y[:, 0], r"predicts 2 value"),
        (np.where(np.arange(300)[:, None] == 7, np.nan, Y), r"y_train\[7\] holds NaN"),
        (np.full(300, "cat"), "is text"),
    ],
)
def test_bad_targets_are_refused(y, message):
    with pytest.raises(gradchain.InputError, match=message):
        load_data((X, y), NETWORK)


def test_a_model_must_suit_its_loss():
    with pytest.raises(gradchain.InputError, match="use --loss mse"):
        gradchain.plan(nn.Linear(3, 1), input_shape=3)
    with pytest.raises(gradchain.InputError, match="Remove the softmax"):
        gradchain.plan(nn.Sequential(nn.Linear(3, 2), nn.Softmax(1)), input_shape=3, loss="mse")
    with pytest.raises(gradchain.InputError, match="no loss named 'l1'"):
        gradchain.plan("tiny", loss="l1")


def test_a_resumed_run_is_the_unbroken_one_and_can_be_compared_and_reported(tmp_path):
    settings = {"options": {"standardise": True}, "lr": 0.03}
    fit((X, 100 * Y), folder=RunFolder(tmp_path / "run"), steps=13, **settings)
    resumed = fit((X, 100 * Y), folder=RunFolder(tmp_path / "run", resume=True), steps=30, **settings)
    whole = fit((X, 100 * Y), steps=30, **settings)
    assert resumed.epochs == whole.epochs
    assert all(np.array_equal(resumed.weights()[name], values) for name, values in whole.weights().items())
    compared = gradchain.compare(tmp_path / "run", data=(X, 100 * Y))
    assert compared.begins is None and compared.loss == pytest.approx(compared.fp32_loss, rel=0.01)
    page = gradchain.Run.load(tmp_path / "run")._repr_html_()
    assert f"{whole.test_loss:.4g}" in page and "ccuracy" not in page
