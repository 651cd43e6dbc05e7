"""The layer types. Arguments mean what they mean in `torch.nn`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from gradchain.hwgen.graph.window import Axis, Shape, Window

Pair = int | tuple[int, int]
# One number, (rows, columns), or (top, bottom, left, right).
Padding = int | tuple[int, int] | tuple[int, int, int, int]


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _window(shape: Shape, kernel: Pair, stride: Pair, padding: Padding, ceil_mode: bool = False) -> Window:
    if isinstance(padding, int) or len(padding) == 2:
        vertical, horizontal = _pair(padding)
        padding = (vertical, vertical, horizontal, horizontal)
    top, bottom, left, right = padding
    kernel, stride = _pair(kernel), _pair(stride)
    return Window(
        Axis(shape.height, kernel[0], stride[0], top, bottom, ceil_mode),
        Axis(shape.width, kernel[1], stride[1], left, right, ceil_mode),
    )


@dataclass(frozen=True)
class Conv:
    name: str
    channels: int
    kernel: Pair
    stride: Pair = 1
    padding: Padding = 0
    bias: bool = True
    kind: Literal["conv"] = "conv"

    def window(self, shape: Shape) -> Window:
        return _window(shape, self.kernel, self.stride, self.padding)


@dataclass(frozen=True)
class Dense:
    """A convolution whose one window is the whole input, so that flattening moves no data."""

    name: str
    channels: int
    bias: bool = True
    kind: Literal["dense"] = "dense"

    def window(self, shape: Shape) -> Window:
        whole = (shape.height, shape.width)
        return _window(shape, whole, whole, 0)


@dataclass(frozen=True)
class _Pool:
    name: str
    kernel: Pair
    stride: Pair | None = None
    padding: Padding = 0
    ceil_mode: bool = False

    def window(self, shape: Shape) -> Window:
        stride = self.kernel if self.stride is None else self.stride
        return _window(shape, self.kernel, stride, self.padding, self.ceil_mode)


@dataclass(frozen=True)
class MaxPool(_Pool):
    kind: Literal["max_pool"] = "max_pool"


@dataclass(frozen=True)
class AvgPool(_Pool):
    count_include_pad: bool = True
    kind: Literal["avg_pool"] = "avg_pool"


@dataclass(frozen=True)
class _Pointwise:
    name: str

    def window(self, shape: Shape) -> Window:
        return _window(shape, 1, 1, 0)


@dataclass(frozen=True)
class ReLU(_Pointwise):
    kind: Literal["relu"] = "relu"


@dataclass(frozen=True)
class Dropout(_Pointwise):
    p: float = 0.5
    kind: Literal["dropout"] = "dropout"


@dataclass(frozen=True)
class Flatten(_Pointwise):
    kind: Literal["flatten"] = "flatten"


Layer = Annotated[Conv | Dense | MaxPool | AvgPool | ReLU | Dropout | Flatten, Field(discriminator="kind")]
