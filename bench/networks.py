"""Families of networks that are not built in."""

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

Shape = tuple[int, int, int]


def vgg_like(
    name: str,
    shape: Shape,
    blocks: list[list[int]],
    hidden: list[int],
    classes: int = 10,
    *,
    dropout: bool = False,
) -> Network:
    """`blocks` holds the convolutions' channels before each pool, and `hidden` the dense layers'."""
    layers: list[Layer] = []
    for block in blocks:
        for channels in block:
            layers += [Conv(f"conv{len(layers)}", channels, 3, padding=1), ReLU(f"relu{len(layers)}")]
        layers.append(MaxPool(f"pool{len(layers)}", 2))
    layers.append(Flatten("flatten"))
    for index, channels in enumerate(hidden):
        layers += [Dense(f"fc{index}", channels), ReLU(f"fcrelu{index}")]
        if dropout:
            layers.append(Dropout(f"drop{index}"))
    return Network(name, shape, (*layers, Dense("classes", classes)))


def awkward(name: str, side: int, blocks: list[list[int]], hidden: list[int]) -> Network:
    """Like a full-size VGG, for sizes that divide nothing."""
    return vgg_like(name, (3, side, side), blocks, hidden, 997, dropout=True)


def mobilenet_like(
    name: str, shape: Shape, expansion: int, blocks: list[tuple[int, int]], stem: tuple[int, int] = (16, 1)
) -> Network:
    """The stem, and each inverted residual in `blocks`, is given by its output channels and its stride."""
    layers: list[Layer] = []

    def unit(channels: int, kernel: int = 1, stride: int = 1, groups: int = 1, linear: bool = False) -> None:
        at = len(layers)
        layers.append(Conv(f"conv{at}", channels, kernel, stride, kernel // 2, bias=False, groups=groups))
        layers.append(Norm(f"norm{at}"))
        if not linear:
            layers.append(ReLU(f"relu{at}", cap=6))

    width, stride = stem
    unit(width, 3, stride)
    for channels, stride in blocks:
        skip, hidden = layers[-1].name, expansion * width
        unit(hidden)
        unit(hidden, 3, stride, groups=hidden)
        unit(channels, linear=True)
        if (channels, stride) == (width, 1):
            layers.append(Add(f"add{len(layers)}", inputs=(skip, layers[-1].name)))
        width = channels
    unit(4 * width)
    return Network(name, shape, (*layers, AdaptiveAvgPool("pool"), Flatten("flatten"), Dense("classes", 10)))


def perceptron(depth: int) -> Network:
    layers = [layer for at in range(depth) for layer in (Dense(f"fc{at}", 32), ReLU(f"relu{at}"))]
    return Network("perceptron", (32, 1, 1), (*layers, Dense("classes", 10)))
