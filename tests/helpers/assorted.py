"""Hand-made networks with branches and normalisation, as small as can hold what they test."""

from dataclasses import replace

from gradchain.hwgen.graph import (
    SAMPLE,
    AdaptiveAvgPool,
    Add,
    Concat,
    Conv,
    Dense,
    Flatten,
    LeakyReLU,
    LocalResponseNorm,
    Network,
    Norm,
    Pointwise,
    ReLU,
)
from gradchain.hwgen.layers.pointwise.functions import FUNCTIONS

RESIDUAL = Network(
    "residual",
    (2, 3, 3),
    (
        Conv("stem", 3, 1, bias=False, frozen=("weight",)),
        Norm("norm"),
        ReLU("relu", cap=6),
        Conv("depthwise", 3, 3, padding=1, groups=3, bias=False),
        Norm("second"),
        Add("add", inputs=("relu", "second")),
        Flatten("flatten"),
        Dense("fc", 2, bias=False, frozen=("weight",)),
    ),
)

EVERY_LAYER = Network(
    "every_layer",
    (2, 4, 3),
    (
        Norm("first"),
        ReLU("capped", cap=1),
        Conv("grouped", 4, (2, 1), padding=(1, 0), dilation=2, groups=2, frozen=("bias",)),
        Norm("plain", affine=False),
        LeakyReLU("leaky", 0.2),
        Conv("depthwise", 4, 3, padding=1, groups=4, bias=False),
        Norm("fixed", fixed=True),
        Norm("held", fixed="statistics"),
        Add("add", inputs=("leaky", "held")),
        Concat("concat", inputs=(SAMPLE, "add")),
        LocalResponseNorm("response", 4, alpha=0.5, k=2),
        AdaptiveAvgPool("pool", (3, 2)),
        Flatten("flatten"),
        Dense("fc", 3, frozen=("weight",)),
    ),
)

# A pointwise layer comes first, after a convolution, a normalisation and a join, and last.
CURVES = Network(
    "curves",
    (2, 3, 3),
    (
        Pointwise("first", "elu", 16.0),  # Its outputs are large enough to reach later layers' tails.
        Conv("conv", 3, 1, bias=False),
        Pointwise("swish", "hardswish"),
        Norm("norm", fixed=True),
        Pointwise("gelu", "gelu"),
        Add("add", inputs=("swish", "gelu")),
        Pointwise("tanh", "tanh"),
        Flatten("flatten"),
        Dense("fc", 3, bias=False, frozen=("weight",)),
        Pointwise("last", "sigmoid"),
    ),
)

EVERY_CURVE = Network(
    "every_curve",
    (12, 1, 1),
    (
        Dense("spread", 12, bias=False),
        *(Pointwise(name, name, inputs=("spread",)) for name in FUNCTIONS),
        Concat("concat", inputs=tuple(FUNCTIONS)),
        Dense("fc", 3, bias=False),
    ),
)

_HOSTILE_NAMES = (
    "input",
    "input.fork",
    'a "quoted" \\',
    "../../up/",
    "module",
    "wire",
    "module.weight.",
    "module.weight",
    "*/ #error\n`define x {{ 1 }} $(shell false)",
    "loss",
    "Loss",
    "board0",
    "é",
    "for",
)


def with_hostile_names(network):
    names = {layer.name: name for layer, name in zip(network.layers, _HOSTILE_NAMES, strict=True)}
    layers = (
        replace(layer, name=names[layer.name], inputs=tuple(names.get(name, name) for name in layer.inputs))
        for layer in network.layers
    )
    return Network('*/ "\n#error', network.input_shape, tuple(layers))
