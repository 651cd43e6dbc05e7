"""The random graphs on which the reference's distance from PyTorch is counted.

Those counts depend on how often each layer comes up, so a new layer does not join these graphs.
"""

from dataclasses import replace

from networks import Generator, between, happens, map_layer

from gradchain.hwgen.graph import (
    SAMPLE,
    AdaptiveAvgPool,
    Add,
    Concat,
    Conv,
    Dense,
    Dropout,
    Flatten,
    LeakyReLU,
    LocalResponseNorm,
    MaxPool,
    Network,
    Norm,
    ReLU,
    Shape,
)
from gradchain.hwgen.graph.network import output_shape
from gradchain.hwgen.support.errors import InputError


def measured_graph(rng: Generator, steps: int = 4) -> Network:
    while True:
        try:
            return _Drawing(rng).network(steps)
        except InputError:  # a kernel outgrew its map, or nothing learns
            continue


class _Drawing:
    def __init__(self, rng):
        self.rng, self.layers = rng, []
        self.shapes = {SAMPLE: Shape(between(rng, 1, 4), between(rng, 1, 8), between(rng, 1, 8))}

    def network(self, steps):
        last = self.chain(SAMPLE, between(self.rng, 1, steps), depth=2, same_size=False)
        last = self.add(Flatten("flatten"), last)
        if happens(self.rng, 0.3):
            last = self.add(Dense("hidden", between(self.rng, 1, 9), frozen=self.frozen()), last)
            last = self.add(self.pointwise(), last)
        self.add(Dense("last", between(self.rng, 2, 5), frozen=self.frozen()), last)
        return Network("random", self.shapes[SAMPLE], tuple(self.layers))

    def add(self, layer, *inputs):
        self.layers.append(layer := replace(layer, name=f"{layer.kind}{len(self.layers)}", inputs=inputs))
        self.shapes[layer.name] = output_shape(layer, [self.shapes[name] for name in inputs])
        return layer.name

    def chain(self, last, count, depth, same_size):
        for _ in range(count):
            draw, channels = self.rng.random(), self.shapes[last].channels
            if draw < 0.25 and depth:
                last = self.branches(last, depth - 1)
            elif draw < 0.55:
                last = self.add(self.convolution(channels, same_size), last)
            elif draw < 0.85:
                last = self.add(self.pointwise(), last)
            elif same_size:
                last = self.add(MaxPool("", 3, 1, 1), last)
            elif draw < 0.92:
                last = self.add(AdaptiveAvgPool("", (between(self.rng, 1, 6), between(self.rng, 1, 6))), last)
            else:
                last = self.add(map_layer(self.rng, 0), last)
        return last

    def branches(self, start, depth):
        count = between(self.rng, 2, 3) + 2 * happens(self.rng, 0.1)
        ends = [self.chain(start, between(self.rng, 0, 2), depth, same_size=True) for _ in range(count)]
        if happens(self.rng, 0.4):
            return self.add(Concat(""), *ends)
        wanted = self.shapes[ends[0]]
        return self.add(
            Add(""), *(e if self.shapes[e] == wanted else self.add(Conv("", wanted[0], 1), e) for e in ends)
        )

    def convolution(self, channels, same_size):
        rng = self.rng
        groups = int(
            rng.choice([g for g in range(1, channels + 1) if channels % g == 0 and (g < 4 or g == channels)])
        )
        outputs = groups * between(rng, 1, 6 if groups == 1 else 3)
        if groups == channels > 1 and (channels > 3 or happens(rng, 0.7)):
            outputs = channels
        kernel, stride, dilation = ((between(rng, 1, most), between(rng, 1, most)) for most in (3, 3, 3))
        dilation = dilation if happens(rng, 0.4) else (1, 1)
        reach = [(size - 1) * apart for size, apart in zip(kernel, dilation, strict=True)]
        top, left = (between(rng, 0, most) for most in reach)
        padding = (top, reach[0] - top, left, reach[1] - left)
        if not same_size and happens(rng, 0.5):
            padding = tuple(between(rng, 0, 3) for _ in range(4))
        stride = 1 if same_size or happens(rng, 0.5) else stride
        return Conv("", outputs, kernel, stride, padding, happens(rng, 0.6), groups, dilation, self.frozen())

    def pointwise(self):
        rng = self.rng
        layers = (
            ReLU(""),
            ReLU("", cap=float(rng.choice([6, 1]))),
            LeakyReLU("", float(rng.choice([0.01, 0.2, -0.5]))),
            Dropout("", 0.25),
            Norm(""),
            Norm(
                "", affine=happens(rng, 0.6), fixed=(True, "statistics", False, False)[int(4 * rng.random())]
            ),
            LocalResponseNorm(
                "",
                between(rng, 1, 6),
                float(rng.choice([1e-4, 0.5, 3])),
                0.75,
                float(rng.choice([1, 2, 0.3])),
            ),
        )
        return layers[rng.integers(len(layers))]

    def frozen(self):
        return [(), ("weight", "bias"), ("weight",), ("bias",)][self.rng.choice(4, p=[0.7, 0.2, 0.05, 0.05])]
