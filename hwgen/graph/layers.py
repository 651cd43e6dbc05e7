"""The layer types. Arguments mean what they mean in `torch.nn`."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from gradchain.hwgen.graph.window import AdaptiveAxis, Axis, Shape, Window
from gradchain.hwgen.wording import layer_title

Pair = int | tuple[int, int]
# One number, (rows, columns), or (top, bottom, left, right).
Padding = int | tuple[int, int] | tuple[int, int, int, int]
# The parameters that keep their starting values.
Frozen = tuple[Literal["weight", "bias"], ...]

# Among a layer's inputs, the network's own. No layer can have this name.
SAMPLE = ""


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _window(
    shape: Shape, kernel: Pair, stride: Pair, padding: Padding, ceil_mode: bool = False, dilation: Pair = 1
) -> Window:
    if isinstance(padding, int) or len(padding) == 2:
        vertical, horizontal = _pair(padding)
        padding = (vertical, vertical, horizontal, horizontal)
    top, bottom, left, right = padding
    kernel, stride, dilation = _pair(kernel), _pair(stride), _pair(dilation)
    return Window(
        Axis(shape.height, kernel[0], stride[0], top, bottom, ceil_mode, dilation[0]),
        Axis(shape.width, kernel[1], stride[1], left, right, ceil_mode, dilation[1]),
    )


@dataclass(frozen=True)
class _Layer:
    name: str
    # The earlier layers whose outputs it reads. By default, the one just before it.
    inputs: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def title(self) -> str:
        """For messages and tables."""
        return layer_title(self.name, type(self).__name__)

    def window(self, shape: Shape) -> Window:
        return _window(shape, 1, 1, 0)


@dataclass(frozen=True)
class Conv(_Layer):
    channels: int
    kernel: Pair
    stride: Pair = 1
    padding: Padding = 0
    bias: bool = True
    groups: int = 1
    dilation: Pair = 1
    frozen: Frozen = ()
    kind: Literal["conv"] = "conv"

    def window(self, shape: Shape) -> Window:
        return _window(shape, self.kernel, self.stride, self.padding, dilation=self.dilation)


@dataclass(frozen=True)
class Dense(_Layer):
    """A convolution whose one window is the whole input, so that flattening moves no data."""

    channels: int
    bias: bool = True
    frozen: Frozen = ()
    kind: Literal["dense"] = "dense"

    def window(self, shape: Shape) -> Window:
        whole = (shape.height, shape.width)
        return _window(shape, whole, whole, 0)


@dataclass(frozen=True)
class Norm(_Layer):
    """BatchNorm's parameters and statistics, trained by Online Normalization.

    A `fixed` one keeps them all, and so is an affine map. With `fixed="statistics"` its weight and bias
    still train, as those of a BatchNorm in eval mode do.
    """

    eps: float = 1e-5
    affine: bool = True
    fixed: bool | Literal["statistics"] = False
    kind: Literal["norm"] = "norm"


@dataclass(frozen=True)
class LocalResponseNorm(_Layer):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    kind: Literal["local_response_norm"] = "local_response_norm"


@dataclass(frozen=True)
class _Pool(_Layer):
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
class AdaptiveAvgPool(_Layer):
    size: Pair = 1
    kind: Literal["adaptive_avg_pool"] = "adaptive_avg_pool"
    count_include_pad: ClassVar[bool] = False

    def window(self, shape: Shape) -> Window:
        return Window(*map(AdaptiveAxis.of, shape[1:], _pair(self.size)))


@dataclass(frozen=True)
class ReLU(_Layer):
    cap: float | None = None  # 6 makes it ReLU6
    kind: Literal["relu"] = "relu"


@dataclass(frozen=True)
class LeakyReLU(_Layer):
    slope: float = 0.01
    kind: Literal["leaky_relu"] = "leaky_relu"


@dataclass(frozen=True)
class Dropout(_Layer):
    p: float = 0.5
    kind: Literal["dropout"] = "dropout"


@dataclass(frozen=True)
class Flatten(_Layer):
    kind: Literal["flatten"] = "flatten"


@dataclass(frozen=True)
class Add(_Layer):
    kind: Literal["add"] = "add"


@dataclass(frozen=True)
class Concat(_Layer):
    """Along channels."""

    kind: Literal["concat"] = "concat"


@dataclass(frozen=True)
class Fork(_Layer):
    """The network puts one wherever an output is read more than once. It adds up their errors."""


Average = AvgPool | AdaptiveAvgPool
Pool = MaxPool | Average
Join = Add | Concat
# Each channel's result depends on that channel alone, and there is nothing to learn.
Simple = Pool | ReLU | LeakyReLU | Dropout
AnyLayer = Conv | Dense | Norm | LocalResponseNorm | Simple | Join | Flatten
Layer = Annotated[AnyLayer, Field(discriminator="kind")]
