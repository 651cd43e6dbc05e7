"""The models, data and settings that accuracy.py trains."""

import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import models
import numpy as np
from PIL import Image
from sklearn.datasets import make_classification, make_friedman1
from torch import nn

from gradchain.host.data import DataOptions, load_data
from gradchain.hwgen.graph.builtin import builtin

# Inputs and labels to train on, and then to test on. Images have their channels first.
Arrays = tuple[np.ndarray, ...]
_EXAMPLE = Path(__file__).parents[1] / "examples" / "fine_tune.py"


@dataclass(frozen=True)
class Recipe:
    title: str
    model: Callable[[], nn.Module]
    data: Callable[[str], Arrays]  # It is given Fashion-MNIST's folder.
    batch_size: int
    settings: Mapping[str, Any]  # for `train`
    design: Mapping[str, Any] = field(default_factory=dict)  # for `generate`


def fashion(folder: str, count: int = 60_000, tests: int = 10_000) -> Arrays:
    data = load_data(folder, builtin("lenet5"), DataOptions(shuffle=False))
    parts = data.first(count), next(data.test_batches(tests))
    return tuple(each for part in parts for each in (part.images.transpose(0, 3, 1, 2), part.labels))


def some_fashion(folder: str) -> Arrays:
    return fashion(folder, 12_800)


def fashion_as_photos(folder: str) -> Arrays:
    """At 64x64 and in colour."""
    arrays = list(fashion(folder, 2000, 2000))
    for at in (0, 2):
        photos = [Image.fromarray(grey).resize((64, 64)).convert("RGB") for grey in arrays[at][:, 0]]
        arrays[at] = np.stack(photos).transpose(0, 3, 1, 2)
    return tuple(arrays)


def fashion_as_targets(folder: str) -> Arrays:
    train, _, test, _ = (each.astype(np.float32) / 255 for each in some_fashion(folder))
    return train, train.reshape(len(train), -1), test, test.reshape(len(test), -1)


def _as_table(inputs: np.ndarray, labels: np.ndarray) -> Arrays:
    """Each column gets a unit and an origin of its own."""
    random, half = np.random.RandomState(0), len(inputs) // 2
    units = 10 ** random.uniform(-1.5, 3, inputs.shape[1])
    inputs = ((inputs + random.normal(0, 3, inputs.shape[1])) * units).astype(np.float32)
    return inputs[:half], labels[:half], inputs[half:], labels[half:]


def table(_: str) -> Arrays:
    return _as_table(*make_classification(20_000, 24, n_informative=12, n_classes=5, random_state=0))


def friedman(_: str) -> Arrays:
    inputs, targets = make_friedman1(20_000, noise=1, random_state=0)
    return _as_table(inputs, (targets[:, None] / 10).astype(np.float32))


def pretrained(*, whole: bool) -> nn.Module:
    net = runpy.run_path(str(_EXAMPLE))["pretrained"](10)
    if whole:
        return net.requires_grad_(True)
    net.eval().layer4[-1].train()  # The frozen layers keep their statistics.
    return net


def cosine(lr: float, weight_decay: float, epochs: int) -> dict[str, Any]:
    return {"lr": lr, "weight_decay": weight_decay, "epochs": epochs, "schedule": "cosine"}


_MSE = {"loss": "mse"}
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
RECIPES = {
    "resnet-short": Recipe("ResNet, short", models.resnet, some_fashion, 128, cosine(0.1, 5e-4, 3)),
    "resnet-long": Recipe("ResNet, long", models.resnet, fashion, 64, cosine(0.1, 5e-4, 5)),
    "mobilenet": Recipe("MobileNetV2", models.mobilenet, fashion, 32, cosine(0.05, 4e-5, 2)),
    "vgg-bn": Recipe(
        "VGG with BatchNorm", partial(models.vgg, batch_norm=True), fashion, 256, cosine(0.1, 5e-4, 2)
    ),
    "vgg": Recipe("VGG", partial(models.vgg, batch_norm=False), fashion, 32, cosine(0.01, 5e-4, 2)),
    "table": Recipe("Table, BatchNorm1d", partial(models.tabular, 24, 5), table, 32, {"epochs": 10}),
    "regression": Recipe(
        "Regression", partial(models.perceptron, 10, 64, 64, 1), friedman, 32, cosine(0.01, 0, 20), _MSE
    ),
    "autoencoder": Recipe(
        "Autoencoder, BatchNorm1d", models.autoencoder, fashion_as_targets, 64, cosine(1, 0, 10), _MSE
    ),
    "fine-tune": Recipe(
        "ResNet-18, fine-tuned whole",
        partial(pretrained, whole=True),
        fashion_as_photos,
        32,
        cosine(0.01, 1e-4, 2) | _IMAGENET,
        {"boards": 4},
    ),
    "last-block": Recipe(
        "ResNet-18, last block",
        partial(pretrained, whole=False),
        fashion_as_photos,
        32,
        cosine(0.01, 0, 1) | _IMAGENET,
        {"boards": 2},
    ),
}
# At this rate SGD is at the edge of stability, where the lag matters most.
UNSTABLE = Recipe("Perceptron", partial(models.perceptron, 784, 128, 64, 10), some_fashion, 32, {"lr": 0.1})
