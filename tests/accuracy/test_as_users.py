"""PyTorch modules, all the way through the public functions."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import nn
from torch.nn import functional

import gradchain
from gradchain.hwgen.layers.norm.in_torch import OnlineNormalization

EXAMPLE = Path(__file__).parents[2] / "examples" / "fine_tune.py"

pytestmark = pytest.mark.slow


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 4, (3, 2), stride=(2, 1)).requires_grad_(False)
        self.depthwise = nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=4, bias=False)
        self.norm, self.fc = nn.BatchNorm2d(4), nn.Linear(8, 3)

    def forward(self, x):
        x = functional.leaky_relu(self.stem(x), 0.2)
        y = functional.relu6(x + self.norm(self.depthwise(x)))
        return self.fc(torch.cat([functional.local_response_norm(y, 3, alpha=0.5), x], 1).mean((2, 3)))


def normalise_online(norm, x):
    norm.running_var[:], norm.running_mean[:] = torch.var_mean(x.detach(), (0, 2, 3), correction=0)
    y = OnlineNormalization.apply(x, norm.running_mean, norm.running_var, torch.zeros(2, 4), norm.eps, 128)
    return y * norm.weight[:, None, None] + norm.bias[:, None, None]


def test_one_step_on_the_emulator_is_within_3_percent_of_sgds(tmp_path):
    torch.manual_seed(0)
    net, images, labels = Branching(), torch.randn(16, 2, 7, 5), torch.randint(3, (16,))
    before = {name: values.clone() for name, values in net.state_dict().items()}
    design = gradchain.generate(
        net, input_shape=(2, 7, 5), precision="int16", batch_size=16, lag=0, out=tmp_path
    )
    recipe = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}
    run = gradchain.train(design, data=(images, labels) * 2, steps=1, shuffle=False, **recipe)

    net.norm.forward = lambda x: normalise_online(net.norm, x)
    functional.cross_entropy(net(images), labels).backward()
    torch.optim.SGD(net.parameters(), **recipe).step()
    for name, expected in net.state_dict().items():
        step = (expected - before[name]).double().norm()
        assert (run.state_dict()[name] - expected).double().norm() <= 0.03 * step, name
        assert (step == 0) == name.startswith(("stem", "norm.num_batches")), name


def test_the_example_fine_tunes_the_last_block_of_a_pretrained_resnet(tmp_path, monkeypatch):
    rng, photos, out = np.random.default_rng(0), tmp_path / "photos", tmp_path / "tuned"
    for name, photo in zip(("temple", "flower"), load_sample_images().images, strict=True):
        for index, (top, left) in enumerate(rng.integers(0, (120, 240), (32, 2))):
            folder = photos / ("train", "test")[index % 2] / name
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(photo[top : top + 300, left : left + 400]).save(folder / f"{index}.jpg")
    options = ["--out", str(out), "--size", "64", "--batch-size", "8"]
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(photos), *options])
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")

    run = gradchain.Run.load(out / "run")
    assert run.class_names == ("flower", "temple") and run.test_accuracy > 0.9
    before, after = example["pretrained"](2), example["ResNet18"](2)
    after.load_state_dict(safetensors.torch.load_file(out / "run" / "weights.safetensors"))
    for name, values in after.state_dict().items():
        trains = name.startswith(("layer4.1.", "fc.")) and not name.endswith("num_batches_tracked")
        assert torch.equal(values, before.state_dict()[name]) != trains, name
    # The features that the frozen layers give at int8.
    assert gradchain.compare(run, data=photos)["layer4.0.add.output"].total_error < 0.35
