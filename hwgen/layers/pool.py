"""Holds what the pools share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING, Self

from gradchain.hwgen.graph import Node, Shape, Simple, Window
from gradchain.hwgen.graph.checks import check_ints, check_window
from gradchain.hwgen.graph.window import Padding, Pair, sliding
from gradchain.hwgen.kernels.scan import make_scan
from gradchain.hwgen.kernels.stream import Stream, length
from gradchain.hwgen.support.sizes import ceil_div

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder


@dataclass(frozen=True)
class Pool(Simple):
    slides = True

    def paced(self, build: Builder, inputs: Stream) -> Stream:
        """Widens its input where there is no time to visit each word of a pixel for every tap."""
        words = max(build.pace.period // make_scan(build.node.window).cycles(), 1)
        if inputs.words <= words:
            return inputs
        words = max(min(words, build.pace.most_words(inputs)), 1)
        return build.regroup(f"{build.name}_pixels", inputs, ceil_div(length(inputs.carries.channels), words))


@dataclass(frozen=True)
class StridedPool(Pool):
    kernel: Pair
    stride: Pair | None = None
    padding: Padding = 0
    ceil_mode: bool = False

    def check(self) -> None:
        check_ints(self, kernel=(2,), padding=(2, 4))
        if self.stride is not None:
            check_ints(self, stride=(2,))

    def check_inputs(self, shapes: Sequence[Shape], flat: Sequence[bool]) -> None:
        super().check_inputs(shapes, flat)
        check_window(self, shapes[0], window := self.window(shapes[0]))
        for axis in window:
            if (padding := max(axis.before, axis.after)) >= axis.kernel:
                raise self.refusal(
                    f"padding of {padding} leaves a window of {axis.kernel} with nothing to pool. "
                    "Use less padding than the kernel's size."
                )

    def window(self, shape: Shape) -> Window:
        stride = self.kernel if self.stride is None else self.stride
        return sliding(shape, self.kernel, stride, self.padding, self.ceil_mode)

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        rows, columns = kernel = (rng.randint(1, 4), rng.randint(1, 4))
        stride = rng.choice([(1, 1), (rng.randint(1, 3), rng.randint(1, 3))])
        padding = (rng.randrange(rows), rng.randrange(rows), rng.randrange(columns), rng.randrange(columns))
        return cls("", kernel, stride, padding if rng.random() < 0.6 else 0, rng.random() < 0.4)


def pooled_in_torch(node: Node, function: Callable[..., Tensor], x: Tensor, fill: float = 0.0) -> Tensor:
    """PyTorch's pools pad both sides alike, so it pads first and drops any window that starts in padding."""
    from gradchain.hwgen.graph.torch_model import padded

    rows, columns = node.window
    kernel, stride = (rows.kernel, columns.kernel), (rows.stride, columns.stride)
    pooled = function(padded(node, x, fill), kernel, stride, ceil_mode=rows.ceil_mode)
    return pooled[:, :, : node.output.height, : node.output.width]
