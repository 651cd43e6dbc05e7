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
from gradchain.host.settings import Settings
from gradchain.host.start.weights import equalised
from gradchain.hwgen.graph import torch_model
from gradchain.hwgen.reference.statistics import running_buffers
from gradchain.sim.comparison import compare_batch

IMAGES = np.random.default_rng(0).standard_normal((64, 2, 4, 4), np.float32)
LABELS = np.arange(64) % 3
DATA = (IMAGES, LABELS) * 2


def generate(net, folder):
    return gradchain.generate(net, input_shape=(2, 4, 4), precision="int8", out=folder)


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
    evened = torch_model.tensors(network, equalised(network, design.weights()), torch.float32)
    torch.testing.assert_close(torch_model.run(network, evened, images), net.eval()(images))
    run = gradchain.train(design, data=DATA, device="reference", steps=1)
    assert (np.abs(run.states["0.weight"].newer[:3]).max(axis=(1, 2, 3)) > 63).all()
    np.testing.assert_array_equal(run.weights()["0.weight"], net[0].weight)


def test_small_errors_that_the_network_amplifies_are_not_excused(tmp_path, monkeypatch, capsys):
    """The first layer only adds a large constant, which the second takes away again."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(32, 32), nn.Linear(32, 3))
    torch.manual_seed(0)
    net[1].weight.data, net[1].bias.data = torch.eye(32), torch.full((32,), 100.0)
    net[2].weight.data = torch.randint(-8, 9, (3, 32)) / 8
    net[2].weight.data[:, 16:] = -net[2].weight.data[:, :16]
    nn.init.zeros_(net[2].bias)
    np.savez(tmp_path / "data.npz", x_train=IMAGES, y_train=LABELS)
    design = generate(net, tmp_path / "design")
    result = gradchain.compare(design, data=DATA)
    forward = [each for each in result.tensors if each.kind in ("activation", "weight")]
    assert max(each.own_error for each in forward) < 0.02
    # Values near 100 are rounded to whole numbers, and that adds a variance of 1/12 to each input's 1.
    assert result.output_error == pytest.approx(12**-0.5, rel=0.25)
    assert (result.faithful, result.begins, result.batch_norm) == (False, "2.output", None)

    monkeypatch.setattr(
        sys, "argv", ["gradchain", "compare", str(design.path), "--data", str(tmp_path / "data.npz")]
    )
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    assert "off, which is more than 10%" in capsys.readouterr().out.splitlines()[-1]

    wide = gradchain.generate(net, input_shape=(2, 4, 4), out=tmp_path / "wide")
    assert gradchain.compare(wide, data=DATA).faithful


def test_the_distance_from_batch_norm_is_that_from_the_module_itself(tmp_path):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))
    net.insert(5, nn.BatchNorm1d(3, affine=False)).append(nn.Linear(3, 3))
    network = gradchain.generate(net, input_shape=(2, 4, 4), out=tmp_path).manifest.network
    weights = gradchain.Design.open(tmp_path).weights()
    batch = random_samples(np.random.default_rng(0), network, 16)
    run = Rehearsal(network, "int16", Settings(batch_size=16), weights, batch)
    header, states = run.policy.training_header(len(batch), 0, batch.peak()), run.device.export()
    weights = run.weights() | running_buffers(network, states)
    result = compare_batch(network, "int16", header, states, weights, batch, tolerance=0.02)

    def outputs_and_gradients(forward, parameters):
        outputs = forward(torch.tensor(batch.real(), dtype=torch.float32).permute(0, 3, 1, 2).contiguous())
        gradients = torch.autograd.grad(torch_model.summed_loss(network, outputs, batch.labels), parameters)
        return outputs.detach(), torch.cat([each.flatten() for each in gradients])

    # At int16 the PyTorch model stands for the integers.
    own = torch_model.tensors(network, weights, torch.float32)
    online = outputs_and_gradients(
        lambda x: torch_model.run(network, own, x, training=True),
        [own[name] for name, _ in net.named_parameters()],
    )
    real = outputs_and_gradients(net.train(), list(net.parameters()))
    distances = [
        float((ours - theirs).norm() / theirs.norm()) for ours, theirs in zip(online, real, strict=True)
    ]
    assert [result.batch_norm.output_error, result.batch_norm.gradient_error] == pytest.approx(
        distances, rel=0.02
    )
    assert result.faithful and result.output_error < 0.01 < result.batch_norm.output_error
    assert gradchain.compare(tmp_path, data=DATA, batch_size=1).batch_norm is None
