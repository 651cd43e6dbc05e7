"""Defines the geometry that convolutions, dense layers and pools share."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gradchain.hwgen.support.sizes import ceil_div

Pair = int | tuple[int, int]
# It is one number, (rows, columns), or (top, bottom, left, right).
Padding = int | tuple[int, int] | tuple[int, int, int, int]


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
    """Slides a window along rows or columns. Tap t of output i reads input `start(i) + t * dilation`."""

    size: int
    kernel: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0
    ceil_mode: bool = False
    dilation: int = 1

    @property
    def extent(self) -> int:
        """Counts the cells from the first tap to the last."""
        return (self.kernel - 1) * self.dilation + 1

    @cached_property
    def outputs(self) -> int:
        slack = self.size + self.before + self.after - self.extent
        if not self.ceil_mode:
            return slack // self.stride + 1
        # As in PyTorch, a window may overhang the padding but may not start in it.
        count = ceil_div(slack, self.stride) + 1
        return count - (self.start(count - 1) >= self.size)

    @property
    def steps_back(self) -> tuple[int, int]:
        """Returns the outputs on, and the taps back, from one window that reads a cell to the next."""
        common = math.gcd(self.stride, self.dilation)
        return self.dilation // common, self.stride // common

    def start(self, output: int) -> int:
        return output * self.stride - self.before

    def end(self, output: int) -> int:
        return self.start(output) + self.extent

    def spanning(self, cell: int) -> tuple[int, int]:
        """Returns the first output whose window spans a cell, and one past the last, on the map or off it."""
        padded = cell + self.before
        return -((self.extent - 1 - padded) // self.stride), padded // self.stride + 1

    def covered(self, output: int, *, with_padding: bool) -> int:
        """Counts how many cells lie under one window: an average's divisor along this axis."""
        low, high = (-self.before, self.size + self.after) if with_padding else (0, self.size)
        return min(self.end(output), high) - max(self.start(output), low)


@dataclass(frozen=True)
class AdaptiveAxis(Axis):
    """Has `count` windows that share the cells as evenly as they can. The kernel is the longest."""

    count: int = 1

    @staticmethod
    def of(size: int, count: int) -> Axis:
        if size % count == 0:
            return Axis(size, size // count, size // count)
        return AdaptiveAxis(size, min(ceil_div(size, count) + 1, size), max(size // count, 1), count=count)

    @cached_property
    def outputs(self) -> int:
        return self.count

    def start(self, output: int) -> int:
        return output * self.size // self.count

    def end(self, output: int) -> int:
        return ceil_div((output + 1) * self.size, self.count)

    def spanning(self, cell: int) -> tuple[int, int]:
        return cell * self.count // self.size, ceil_div((cell + 1) * self.count, self.size)


class Window(NamedTuple):
    rows: Axis
    columns: Axis

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def overlap(self) -> int:
        """Returns the most windows that cover one pixel."""
        return math.prod(ceil_div(axis.kernel, axis.steps_back[1]) for axis in self)


def pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def sliding(
    shape: Shape, kernel: Pair, stride: Pair, padding: Padding, ceil_mode: bool = False, dilation: Pair = 1
) -> Window:
    if isinstance(padding, int) or len(padding) == 2:
        vertical, horizontal = pair(padding)
        padding = (vertical, vertical, horizontal, horizontal)
    top, bottom, left, right = padding
    kernel, stride, dilation = pair(kernel), pair(stride), pair(dilation)
    return Window(
        Axis(shape.height, kernel[0], stride[0], top, bottom, ceil_mode, dilation[0]),
        Axis(shape.width, kernel[1], stride[1], left, right, ceil_mode, dilation[1]),
    )
