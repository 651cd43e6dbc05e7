"""`compare` finds nothing where nothing is lost, and finds the losses that are planted."""

import json
import sys

import numpy as np
import pytest
import torch
from graphs import random_graph
from rehearsal import Rehearsal, random_samples, random_weights
from torch import nn

import gradchain
from gradchain import cli
from gradchain.host.equalising import equalised
from gradchain.host.settings import Settings
from gradchain.hwgen import twin
from gradchain.hwgen.reference.normalisation import running_buffers
from gradchain.sim.comparison import compare_batch

IMAGES = np.random.default_rng(0).standard_normal((64, 2, 4, 4), np.float32)
LABELS = np.arange(64) % 3
DATA = (IMAGES, LABELS) * 2


def generate(net, folder):
    return gradchain.generate(net, input_shape=(2, 4, 4), out=folder)


@pytest.mark.parametrize("seed", range(40))
def test_no_layer_adds_much_at_int16(seed):
    """After a step, so that the normalisations' drifts count too."""
    rng = np.random.default_rng(seed)
    network = random_graph(rng)
    batch = random_samples(rng, network, 16)
    run = Rehearsal(network, "int16", Settings(batch_size=16, lr=0.002), random_weights(rng, network), batch)
    run.train(batch)
    states = run.device.export()
    weights = run.weights() | running_buffers(network, states)
    header = run.policy.training_header(len(batch), 0, batch.peak())
    result = compare_batch(network, "int16", header, states, weights, batch, tolerance=0.02)
    assert result.begins is None
    assert result.loss == pytest.approx(result.fp32_loss, rel=0.005, abs=0.002)
    assert {f"{name}.gradient" for name in network.trained} < {each.tensor for each in result.tensors}


def test_an_outlier_among_the_weights_is_named(tmp_path, monkeypatch, capsys):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(2, 4, 1), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3))
    net[3].weight.data[0, 0] = 16
    design = generate(net, tmp_path / "design")
    np.savez(tmp_path / "data.npz", x_train=IMAGES, y_train=LABELS)

    def command(*options):
        arguments = ["gradchain", "compare", str(design.path), "--data", str(tmp_path / "data.npz"), *options]
        monkeypatch.setattr(sys, "argv", arguments)
        with pytest.raises(SystemExit, match="0"):
            cli.main()
        return capsys.readouterr().out

    text = command("--tolerance", "0.03")
    result = json.loads(command("--json", "--tolerance", "0.03"))
    assert result["begins"] == "3.weight" and "The loss of precision begins at Dense 3.weight" in text
    row = next(each for each in result["tensors"] if each["tensor"] == "3.weight")
    # 16 needs steps of 1/4, and no other weight reaches 1/8.
    weights = torch.tensor(design.weights()["3.weight"]).flatten()
    assert row["zeroed"] == pytest.approx(191 / 192)
    assert row["own_error"] == pytest.approx(float(weights[1:].norm() / weights.norm()), rel=1e-4)


def test_a_run_keeps_its_exponents_so_larger_data_saturates(tmp_path):
    torch.manual_seed(0)
    design = generate(nn.Sequential(nn.Flatten(), nn.Linear(32, 3)), tmp_path / "design")
    run = gradchain.train(design, data=DATA, device="reference", out=tmp_path / "run")
    result = gradchain.compare(run, data=DATA)
    assert result.begins is None and result == gradchain.compare(run.folder, data=DATA)
    assert result["1.weight"] != gradchain.compare(design, data=DATA)["1.weight"]

    result = gradchain.compare(run, data=(4 * IMAGES, LABELS) * 2, batch_size=64)
    assert result.begins == "input"
    assert result["input"].saturated == np.mean(np.abs(4 * IMAGES) > 127.5 / 32)
    assert result["1.output"].own_error < 0.02 < result["1.output"].total_error
    with pytest.raises(gradchain.InputError, match="as it did in training"):
        gradchain.compare(run, data=DATA, mean=0.5, std=0.5)
    with pytest.raises(gradchain.InputError, match="tolerance is 10"):
        gradchain.compare(run, data=DATA, tolerance=10)


def test_frozen_channels_of_unlike_sizes_keep_their_precision(tmp_path):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 3))
    net[:2].requires_grad_(False)
    sizes = torch.tensor([1, 0.1, 0.01, 0])
    net[0].weight *= sizes[:, None, None, None]
    net[0].bias *= sizes
    net[1].running_mean, net[1].running_var = 0.1 * sizes, 0.3 * sizes**2
    design = generate(net, tmp_path)
    assert gradchain.compare(design, data=DATA)["1.output"].total_error < 0.03

    network, images = design.manifest.network, torch.tensor(IMAGES)
    evened = twin.tensors(network, equalised(network, design.weights()), torch.float32)
    torch.testing.assert_close(twin.run(network, evened, images), net.eval()(images))
    run = gradchain.train(design, data=DATA, device="reference", steps=1)
    assert (np.abs(run.states["0.weight"].newer[:3]).max(axis=(1, 2, 3)) > 63).all()
    np.testing.assert_array_equal(run.weights()["0.weight"], net[0].weight)
