"""Seeded random networks: small, with odd and degenerate shapes, in any order that the graph allows."""

import numpy as np

from gradchain.hwgen.graph import AvgPool, Conv, Dense, Flatten, Layer, MaxPool, Network, ReLU
from gradchain.hwgen.support.errors import InputError

Generator = np.random.Generator


def random_network(rng: Generator) -> Network:
    while True:
        try:
            return _draw(rng)
        except InputError:  # a kernel outgrew its map, or nothing learns
            continue


def _draw(rng: Generator) -> Network:
    shape = (between(rng, 1, 3), between(rng, 1, 9), between(rng, 1, 9))
    layers = [map_layer(rng, index) for index in range(between(rng, 0, 5))]
    classes = between(rng, 2, 5)
    if rng.random() < 0.3:
        # No dense layer: a window over the whole map gives the logits.
        probe = Network("probe", shape, (*layers, Flatten("flatten"), Dense("fc", classes)))
        whole = probe.nodes[-1].input[1:]
        endings = (Conv("last", classes, whole), MaxPool("last", whole), AvgPool("last", whole))
        layers.append(endings[rng.integers(len(endings))])
    else:
        layers.append(Flatten("flatten"))
        for index in range(between(rng, 0, 2)):
            layers.append(Dense(f"fc{index}", between(rng, 1, 9), bias=happens(rng, 0.7)))
            if happens(rng, 0.6):
                layers.append(ReLU(f"fc{index}_relu"))
        layers.append(Dense("last", classes, bias=happens(rng, 0.7)))
    if happens(rng, 0.15):
        layers.append(ReLU("last_relu"))
    return Network("random", shape, tuple(layers))


def map_layer(rng: Generator, index: int) -> Layer:
    kind = rng.choice(["conv", "relu", "max", "avg"], p=[0.4, 0.2, 0.2, 0.2])
    name = f"{kind}{index}"
    if kind == "relu":
        return ReLU(name)
    kernel = (between(rng, 1, 4), between(rng, 1, 4))
    stride = (1, 1) if happens(rng, 0.35) else (between(rng, 1, 3), between(rng, 1, 3))
    # A convolution's window may lie wholly in the padding; a pool's may not.
    most = [size - (kind != "conv") for size in kernel for _ in range(2)]
    top, bottom, left, right = (between(rng, 0, size) for size in most)
    padding = (top, bottom, left, right) if happens(rng, 0.6) else 0
    if kind == "conv":
        return Conv(name, between(rng, 1, 6), kernel, stride, padding, bias=happens(rng, 0.7))
    if kind == "max":
        return MaxPool(name, kernel, stride, padding, ceil_mode=happens(rng, 0.4))
    return AvgPool(name, kernel, stride, padding, happens(rng, 0.4), count_include_pad=happens(rng, 0.5))


def between(rng: Generator, low: int, high: int) -> int:
    return int(rng.integers(low, high, endpoint=True))


def happens(rng: Generator, probability: float) -> bool:
    return bool(rng.random() < probability)
