"""The networks that can be asked for by name."""

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph.layers import Conv, Dense, Flatten, MaxPool, ReLU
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

BUILTINS = {network.name: network for network in (_TINY, _LENET5)}


def builtin(name: str) -> Network:
    if name not in BUILTINS:
        raise InputError(f"There is no model named {name!r}. Choose one of: {', '.join(BUILTINS)}.")
    return BUILTINS[name]
