"""Defines the networks that can be asked for by name."""

from itertools import pairwise, product

from gradchain.hwgen.graph import (
    AdaptiveAvgPool,
    Add,
    Conv,
    Dense,
    Dropout,
    Flatten,
    Layer,
    MaxPool,
    Network,
    Norm,
    ReLU,
)
from gradchain.hwgen.support.errors import InputError

_TINY = Network(
    "tiny",
    (1, 8, 8),
    (
        Conv("conv1", 8, kernel=3, padding=1),
        ReLU("relu1"),
        MaxPool("pool1", 2),
        Conv("conv2", 16, kernel=3, padding=1),
        ReLU("relu2"),
        Flatten("flatten"),
        Dense("fc", 10),
    ),
)

_LENET5 = Network(
    "lenet5",
    (1, 28, 28),
    (
        Conv("conv1", 6, kernel=5, padding=2),
        ReLU("relu1"),
        MaxPool("pool1", 2),
        Conv("conv2", 16, kernel=5),
        ReLU("relu2"),
        MaxPool("pool2", 2),
        Flatten("flatten"),
        Dense("fc1", 120),
        ReLU("relu3"),
        Dense("fc2", 84),
        ReLU("relu4"),
        Dense("fc3", 10),
    ),
)

# The rest have torchvision's shapes and names. Its adaptive pool does nothing at this input size.
_ALEXNET = Network(
    "alexnet",
    (3, 224, 224),
    (
        Conv("features.0", 64, kernel=11, stride=4, padding=2),
        ReLU("features.1"),
        MaxPool("features.2", 3, stride=2),
        Conv("features.3", 192, kernel=5, padding=2),
        ReLU("features.4"),
        MaxPool("features.5", 3, stride=2),
        Conv("features.6", 384, kernel=3, padding=1),
        ReLU("features.7"),
        Conv("features.8", 256, kernel=3, padding=1),
        ReLU("features.9"),
        Conv("features.10", 256, kernel=3, padding=1),
        ReLU("features.11"),
        MaxPool("features.12", 3, stride=2),
        Flatten("flatten"),
        Dropout("classifier.0"),
        Dense("classifier.1", 4096),
        ReLU("classifier.2"),
        Dropout("classifier.3"),
        Dense("classifier.4", 4096),
        ReLU("classifier.5"),
        Dense("classifier.6", 1000),
    ),
)


def _vgg(name: str, depths: tuple[int, ...]) -> Network:
    layers: list[Layer] = []
    for depth, channels in zip(depths, (64, 128, 256, 512, 512), strict=True):
        for _ in range(depth):
            layers.append(Conv(f"features.{len(layers)}", channels, kernel=3, padding=1))
            layers.append(ReLU(f"features.{len(layers)}"))
        layers.append(MaxPool(f"features.{len(layers)}", 2))
    layers.append(Flatten("flatten"))
    for index in (0, 3):
        layers.append(Dense(f"classifier.{index}", 4096))
        layers += [ReLU(f"classifier.{index + 1}"), Dropout(f"classifier.{index + 2}")]
    return Network(name, (3, 224, 224), (*layers, Dense("classifier.6", 1000)))


def _resnet18() -> Network:
    layers: list[Layer] = [Conv("conv1", 64, 7, 2, 3, bias=False), Norm("bn1"), ReLU("relu")]
    layers.append(MaxPool("maxpool", 3, 2, 1))
    for level, block in product(range(4), range(2)):
        name, channels, skip = f"layer{level + 1}.{block}", 64 << level, layers[-1].name
        stride = 2 if level and not block else 1
        layers += [Conv(f"{name}.conv1", channels, 3, stride, 1, bias=False), Norm(f"{name}.bn1")]
        layers.append(ReLU(f"{name}.relu"))
        layers += [Conv(f"{name}.conv2", channels, 3, 1, 1, bias=False), Norm(f"{name}.bn2")]
        if stride > 1:
            layers.append(Conv(f"{name}.downsample.0", channels, 1, stride, bias=False, inputs=(skip,)))
            layers.append(Norm(skip := f"{name}.downsample.1"))
        layers += [Add(f"{name}.add", inputs=(f"{name}.bn2", skip)), ReLU(f"{name}.relu_1")]
    layers += [AdaptiveAvgPool("avgpool"), Flatten("flatten"), Dense("fc", 1000)]
    return Network("resnet18", (3, 224, 224), tuple(layers))


def _mobilenet_v2() -> Network:
    def unit(name: str, channels: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[Layer]:
        conv = Conv(f"{name}.0", channels, kernel, stride, kernel // 2, bias=False, groups=groups)
        return [conv, Norm(f"{name}.1"), ReLU(f"{name}.2", cap=6)]

    widths = [16, *[24] * 2, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320]
    layers = unit("features.0", 32, 3, 2)
    for block, (before, channels) in enumerate(pairwise([32, *widths]), start=1):
        name, skip, expands = f"features.{block}.conv", layers[-1].name, int(block > 1)
        hidden, stride = before * (6 if expands else 1), 2 if block in (2, 4, 7, 14) else 1
        if expands:
            layers += unit(f"{name}.0", hidden)
        layers += unit(f"{name}.{expands}", hidden, 3, stride, groups=hidden)
        layers += [Conv(f"{name}.{expands + 1}", channels, 1, bias=False), Norm(f"{name}.{expands + 2}")]
        if channels == before:
            layers.append(Add(f"features.{block}.add", inputs=(skip, layers[-1].name)))
    layers += [*unit("features.18", 1280), AdaptiveAvgPool("avgpool"), Flatten("flatten")]
    layers += [Dropout("classifier.0", 0.2), Dense("classifier.1", 1000)]
    return Network("mobilenet_v2", (3, 224, 224), tuple(layers))


_VGGS = (_vgg("vgg16", (2, 2, 3, 3, 3)), _vgg("vgg19", (2, 2, 4, 4, 4)))
BUILTINS = {
    network.name: network for network in (_TINY, _LENET5, _ALEXNET, *_VGGS, _resnet18(), _mobilenet_v2())
}


def builtin(name: str) -> Network:
    if name not in BUILTINS:
        raise InputError(f"There is no model named {name!r}. Choose one of: {', '.join(BUILTINS)}.")
    return BUILTINS[name]
