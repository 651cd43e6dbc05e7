"""Where a normalisation's statistics start, and how fast they move."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from equality import Shadowed
from rehearsal import Rehearsal, random_samples
from sklearn.datasets import load_digits
from torch import nn
from torch_referee import channels_first

import gradchain
from gradchain.host.chain.device import ChainDevice
from gradchain.host.data import Samples
from gradchain.host.settings import Settings
from gradchain.hwgen.importers import import_model
from gradchain.hwgen.reference.statistics import running_buffers
from gradchain.sim.emulator import open_emulator

SHAPE = (2, 6, 6)


def two_normalisations():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 5)
    return nn.Sequential(*layers, nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3))


def started(net, shape, first):
    model = import_model(net, shape)
    settings = Settings(batch_size=len(first), lag=0, lr=0)
    return Rehearsal(model.network, "int16", settings, model.weights, first), model.network


def after(run, samples):
    run.policy.restore(replace(run.policy.save(), next_sample=samples))


def test_the_statistics_start_as_batchnorms_on_the_first_samples():
    net = two_normalisations()
    first = random_samples(np.random.default_rng(0), import_model(net, SHAPE).network, 32, scale=5)
    run, network = started(net, SHAPE, first)
    ours = running_buffers(network, run.policy.initial_state)
    for index, tolerance in ((1, 1e-3), (5, 0.05)):  # The second meets the first's moving statistics.
        variance, mean = torch.var_mean(
            net[:index](channels_first(first.images).float()).detach().transpose(0, 1).flatten(1), 1, False
        )
        np.testing.assert_allclose(ours[f"{index}.running_var"], variance, rtol=tolerance)
        np.testing.assert_allclose(ours[f"{index}.running_mean"], mean, atol=tolerance)


def test_a_channel_that_has_not_yet_varied_keeps_the_models_variance():
    images = np.random.default_rng(0).normal(size=(32, 1, 1, 2)) * [3, 0] + 0.5
    net = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2))
    run, network = started(net, (2,), Samples(images, np.arange(32) % 2))
    variance = running_buffers(network, run.policy.initial_state)["0.running_var"]
    np.testing.assert_allclose(variance, [images[..., 0].var(), 1], rtol=1e-3)


@pytest.mark.parametrize(
    ("seen", "window", "steady"),
    [(0, 128, 10), (4095, 128, 12), (4096, 256, 13), (8192, 512, 14), (16384, 1024, 15), (10**9, 1024, 15)],
)
def test_the_window_grows_with_the_run_and_is_longer_where_nothing_earlier_learns(seen, window, steady):
    labels, net = np.arange(32) % 2, nn.Sequential(nn.Linear(1, 1, False), nn.BatchNorm1d(1), nn.Linear(1, 2))
    nn.init.ones_(net[0].weight)
    for learns, samples in ((True, window), (False, 2**steady)):
        net[0].requires_grad_(learns)
        run, network = started(net, (1,), Samples(2.0 * labels.reshape(32, 1, 1, 1) - 1, labels))
        after(run, seen)
        run.train(Samples(np.ones((32, 1, 1, 1)), labels))
        mean = running_buffers(network, run.device.export())["1.running_mean"]
        assert mean == pytest.approx(1 - (1 - 1 / samples) ** 32, rel=1e-4)


def test_rare_one_hot_columns_do_not_upset_a_first_normalisation(tmp_path):
    rng = np.random.default_rng(0)
    kinds = rng.choice(12, 2000, p=[0.6, 0.38, *[0.002] * 10])
    x = np.column_stack([rng.normal(size=(2000, 2)), np.eye(12)[kinds]])
    y = (x[:, 0] + x[:, 1] > kinds % 2).astype(int)
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.BatchNorm1d(14), nn.Linear(14, 32), nn.ReLU(), nn.BatchNorm1d(32), nn.Linear(32, 2)
    )
    design = gradchain.generate(net, input_shape=(14,), max_dsp=200, out=tmp_path)
    assert gradchain.train(design, data=(x, y), device="reference", epochs=4, lr=0.1).test_accuracy > 0.95


def test_the_emulator_gives_the_references_bits_at_every_window(tmp_path):
    net, rng = two_normalisations(), np.random.default_rng(0)
    net[0].requires_grad_(False)  # so that the two have different windows
    design = gradchain.generate(net, input_shape=SHAPE, precision="int16", max_dsp=200, out=tmp_path)
    manifest = design.manifest
    run, network = started(net, SHAPE, random_samples(rng, manifest.network, 8))
    with closing(ChainDevice(manifest, open_emulator(design.path, manifest))) as chain:
        run.device = Shadowed(chain, manifest)
        run.device.load(run.policy.initial_state)
        for seen in (0, 4096, 8192, 16384):
            after(run, seen)
            run.train(random_samples(rng, network, 8))
        moved = run.device.export()["1.moments"].master
    assert (moved != run.policy.initial_state["1.moments"].master).all()


def test_a_short_run_keeps_up_with_batchnorm(tmp_path):
    x, y = load_digits(return_X_y=True)
    x, tested = ((x - x.mean()) / x.std()).astype("f4").reshape(-1, 1, 8, 8), np.arange(len(x)) % 5 == 0
    torch.manual_seed(3)
    blocks = [m for c in (1, 12) for m in (nn.Conv2d(c, 12, 3, bias=False), nn.BatchNorm2d(12), nn.ReLU())]
    net = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 10))
    design = gradchain.generate(net, input_shape=(1, 8, 8), max_dsp=200, out=tmp_path)
    data = x[~tested], y[~tested], x[tested], y[tested]
    run = gradchain.train(design, data=data, device="reference", epochs=3, shuffle=False)

    x, y, x_test, y_test = map(torch.tensor, data)
    sgd = torch.optim.SGD(net.parameters(), 0.01, 0.9)
    for images, labels in 3 * list(zip(x.split(32), y.split(32), strict=True)):
        sgd.zero_grad()
        nn.functional.cross_entropy(net(images), labels).backward()
        sgd.step()
    theirs = nn.functional.cross_entropy(net.eval()(x_test), y_test).item()
    assert run.test_loss == pytest.approx(theirs, rel=0.03)
