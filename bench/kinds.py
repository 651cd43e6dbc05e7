"""Networks that hold the rarer kinds of kernel, and the size of one kernel. It prints nothing."""

from gradchain.hwgen.graph import (
    AdaptiveAvgPool,
    Add,
    Concat,
    Conv,
    Dense,
    LeakyReLU,
    LocalResponseNorm,
    Network,
    Norm,
    Pointwise,
    ReLU,
)
from gradchain.hwgen.lower import Module, library
from gradchain.sim.synthesis import Job, Usage, Yosys

# A block of MobileNetV2, and the layers that no built-in network has.
ASSORTED = Network(
    "assorted",
    (3, 32, 32),
    (
        Conv("conv1", 48, 3, padding=1),
        LocalResponseNorm("wide", 5),
        Norm("plain", affine=False),
        LeakyReLU("leaky1"),
        Conv("conv2", 32, 3, 2, 1, frozen=("weight", "bias")),
        Norm("fixed", fixed=True),
        LeakyReLU("leaky2", 0.2),
        LocalResponseNorm("narrow", 3),
        Concat("concat", inputs=("leaky2", "narrow")),
        Conv("expand", 384, 1, bias=False),
        Norm("norm1"),
        ReLU("relu1", cap=6),
        Conv("depthwise", 384, 3, padding=1, bias=False, groups=384),
        Norm("norm2"),
        ReLU("relu2", cap=6),
        Conv("project", 64, 1, bias=False),
        Norm("norm3"),
        Add("add", inputs=("concat", "norm3")),
        AdaptiveAvgPool("pool"),
        Dense("fc", 10),
    ),
)
CURVES = Network(
    "curves",
    (3, 32, 32),
    (
        Conv("conv1", 64, 3, padding=1),
        Pointwise("silu", "silu"),
        Conv("conv2", 24, 1),
        Pointwise("tanh", "tanh"),
        Conv("conv3", 48, 3, 2),
        Pointwise("gelu", "gelu"),
        AdaptiveAvgPool("pool"),
        Dense("fc1", 16),
        Pointwise("sigmoid", "sigmoid"),
        Dense("fc2", 10),
    ),
)
REGRESSION = Network("regression", (8, 1, 1), (Dense("fc", 3),), "mse")


def synthesised(module: Module, parameters: dict[str, int], dsp_type: str) -> Usage:
    """With the FIFOs of its outputs, as `gradchain synth` counts it."""
    return Yosys(dsp_type).count(
        Job(module.name, library() | {f"{module.name}.sv": module.verilog}, parameters)
    )
