"""A module with BatchNorm and frozen layers goes in, and its own `state_dict` comes out."""

import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

import gradchain
from gradchain.cli.plan import show_plan

SHAPE = (2, 4, 4)


def half_frozen():
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU()),
        *(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU6(), nn.Flatten(), nn.Linear(64, 3)),
    )
    net[:2].requires_grad_(False)
    # Too small for a master weight, and for a device's floats.
    net[0].weight[0, 0, 0, 0], net[1].running_mean[0] = 1e-20, 1e-35
    net[1].running_var.uniform_(0.5, 2)
    return net


def generate(net, folder):
    return gradchain.generate(net, input_shape=SHAPE, precision="int16", out=folder)


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return generate(half_frozen(), tmp_path_factory.mktemp("design"))


@pytest.fixture(scope="module")
def data():
    images = 3 * np.random.default_rng(0).standard_normal((256, *SHAPE), np.float32)
    labels = images[:, 0, 0, :3].argmax(axis=1)
    return images, labels, images, labels


@pytest.fixture(scope="module")
def run(design, data, tmp_path_factory):
    return gradchain.train(
        design, data=data, device="reference", epochs=2, out=tmp_path_factory.mktemp("run")
    )


def test_the_saved_weights_load_strictly_and_give_the_runs_test_loss(run, data):
    saved = safetensors.torch.load_file(run.folder / "weights.safetensors")
    for state in (run.state_dict(), gradchain.Run.load(run.folder).state_dict(), saved):
        net = half_frozen()
        before = copy.deepcopy(net.state_dict())
        net.load_state_dict(state, strict=True)
        for name, values in net.state_dict().items():
            kept = name.startswith(("0.", "1.")) or name.endswith("num_batches_tracked")
            assert torch.equal(values, before[name]) == kept, name
        loss = functional.cross_entropy(net.eval()(torch.tensor(data[0])), torch.tensor(data[1]))
        assert loss.item() == pytest.approx(run.epochs[-1].test_loss, rel=0.002)


def test_it_resumes_to_the_same_bits_unless_a_frozen_weight_changed(design, data, run, tmp_path):
    options = {"data": data, "device": "reference", "out": tmp_path / "run"}
    gradchain.train(design, steps=5, **options)
    other = half_frozen()
    other[0].bias[1] += 1
    with pytest.raises(gradchain.InputError, match=r"the frozen 0\.bias has other values"):
        gradchain.train(generate(other, tmp_path / "design"), epochs=2, resume=True, **options)
    resumed = gradchain.train(design, epochs=2, resume=True, **options)
    for name, state in run.states.items():
        np.testing.assert_equal(vars(resumed.states[name]), vars(state))
    files = [(each.folder / "weights.safetensors").read_bytes() for each in (run, resumed)]
    assert files[0] == files[1]


def test_the_plan_says_what_becomes_of_batch_norm_and_stays_short(design, capsys):
    names = [f"features.{index}.conv.0" for index in range(160)]
    board = design.summary.boards[0].model_copy(update={"slices": [f"{name} forward" for name in names]})
    stores = dict.fromkeys(names, "DRAM: stash")
    show_plan(design.summary.model_copy(update={"boards": [board], "stores": stores}), as_json=False)
    text = capsys.readouterr().out
    assert "Online Normalization" in text and "Frozen: 4 of the 10" in text
    assert "features.159.conv.0 forward" in text and "(150 more)" in text and "(156 more)" in text
    assert len(text.splitlines()) < 30
