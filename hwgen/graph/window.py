"""The geometry that convolutions, dense layers and pools share."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def size(self) -> int:
        return self.channels * self.pixels

    def __str__(self) -> str:
        return "x".join(map(str, self))


@dataclass(frozen=True)
class Axis:
    """A window sliding along rows or columns. Tap t of output i reads input `start(i) + t`."""

    size: int
    kernel: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0
    ceil_mode: bool = False

    @property
    def outputs(self) -> int:
        slack = self.size + self.before + self.after - self.kernel
        if not self.ceil_mode:
            return slack // self.stride + 1
        # As in PyTorch, a window may overhang the padding but may not start in it.
        count = -(-slack // self.stride) + 1
        return count - (self.start(count - 1) >= self.size)

    def start(self, output: int) -> int:
        return output * self.stride - self.before

    def covered(self, output: int, *, with_padding: bool) -> int:
        """How many cells lie under one window: an average's divisor along this axis."""
        low, high = (-self.before, self.size + self.after) if with_padding else (0, self.size)
        return min(self.start(output) + self.kernel, high) - max(self.start(output), low)


class Window(NamedTuple):
    rows: Axis
    columns: Axis

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def overlap(self) -> int:
        """The most windows that cover one pixel."""
        return math.prod(-(-axis.kernel // axis.stride) for axis in self)
