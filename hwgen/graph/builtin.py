"""The networks that can be asked for by name."""

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph.layers import Conv, Dense, Dropout, Flatten, Layer, MaxPool, ReLU
from gradchain.hwgen.graph.network import Network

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


BUILTINS = {
    network.name: network
    for network in (_TINY, _LENET5, _ALEXNET, _vgg("vgg16", (2, 2, 3, 3, 3)), _vgg("vgg19", (2, 2, 4, 4, 4)))
}


def builtin(name: str) -> Network:
    if not isinstance(name, str):
        raise InputError(
            f"Cannot take a model from this {type(name).__name__}. "
            f"Give a gradchain.hwgen.graph.Network, or one of: {', '.join(BUILTINS)}."
        )
    if name not in BUILTINS:
        raise InputError(f"There is no model named {name!r}. Choose one of: {', '.join(BUILTINS)}.")
    return BUILTINS[name]
