"""Convolutions and dense layers, whose products run on tiles."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from gradchain.hwgen.graph import LAYERS, Node, Parametric, Shape, Window
from gradchain.hwgen.graph.checks import check_ints
from gradchain.hwgen.graph.layer import Built, Exponents, Rounding, Saved
from gradchain.hwgen.graph.window import Padding, Pair, pair, sliding
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.reference import Array, Context, Passed, Sums
from gradchain.hwgen.reference.convolution import Product, convolution
from gradchain.hwgen.reference.windows import channel_totals, pad, taps

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder


# It lists the parameters that keep their starting values.
Frozen = tuple[Literal["weight", "bias"], ...]


@dataclass(frozen=True)
class Weighted(Parametric):
    channels: int

    if TYPE_CHECKING:  # Each type declares these among its own fields, in the order of its arguments.

        @property
        def bias(self) -> bool: ...
        @property
        def frozen(self) -> Frozen: ...

    weighted = sliced = True

    def check(self) -> None:
        if not isinstance(self.frozen, tuple) or not all(part in ("weight", "bias") for part in self.frozen):
            raise self.refusal(f'frozen is {self.frozen!r}. Give a tuple of "weight" and "bias".')
        check_ints(self, channels=())
        if self.channels < 1:
            raise self.refusal(f"it has {self.channels} output channels. Give it one or more.")

    def output_channels(self, shapes: Sequence[Shape]) -> int:
        return self.channels

    @abstractmethod
    def _filter(self, node: Node) -> tuple[int, ...]:
        """Returns the shape of one output channel's weights."""

    def parameters(self, node: Node) -> dict[str, tuple[int, ...]]:
        weight = {"weight": (node.output.channels, *self._filter(node))}
        return weight | {"bias": (self.channels,)} if self.bias else weight

    def trains(self, part: str) -> bool:
        return part not in self.frozen

    def as_frozen(self) -> Self:
        return self.changed(frozen=("weight", "bias"))

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def fresh_weights(self, node: Node, random: np.random.RandomState) -> dict[str, Reals]:
        """The weights are He-normal, and the biases are zero."""
        shape = node.parameters[node.weight]
        weight: dict[str, Reals] = {
            node.weight: random.standard_normal(shape) * math.sqrt(2 / math.prod(shape[1:]))
        }
        return weight | {node.bias: np.zeros(self.channels)} if node.bias else weight

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=True, error=True)

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        assert given.weight is not None
        return given.operands[0] + given.weight

    def gradient_exponent(self, part: str, inputs: int, errors: int) -> int:
        return errors if part == "bias" else errors + inputs

    def saved(self, node: Node) -> Saved:
        return Saved(inputs=node.trains_weight)

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        tile = convolution(node, batch.top)

        def sums(arrange: Callable[[Array], Product], values: Array, bound: int) -> Sums:
            by_bank = {bank: arrange(batch.banks[node.weight][bank]) for bank, _ in batch.spans(node)}
            return Sums(lambda samples, bank: by_bank[bank](values[samples]), bound)

        def backward(errors: Array) -> Sums | list[Array]:
            if node.trains_weight:
                batch.gradients[node.weight] = tile.gradient(inputs[0], errors)
            if node.bias and node.bias in node.trained:
                batch.gradients[node.bias] = channel_totals(
                    errors.reshape(1, -1, 1, self.channels), batch.top
                )[0]
            return sums(tile.backward, errors, tile.backward_bound) if node.needs_backward else []

        return sums(tile.forward, inputs[0], tile.forward_bound), backward

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        sums = self._numpy_products(node, weights[node.weight], inputs[0])
        return sums + weights[node.bias] if node.bias else sums

    def kernels(self, build: Builder) -> Built:
        return Built(build.tile(), {})

    @abstractmethod
    def _numpy_products(self, node: Node, weight: Reals, x: Reals) -> Reals: ...


@LAYERS.register
@dataclass(frozen=True)
class Conv(Weighted):
    kernel: Pair
    stride: Pair = 1
    padding: Padding = 0
    bias: bool = True
    groups: int = 1
    dilation: Pair = 1
    frozen: Frozen = ()
    kind: Literal["conv"] = "conv"

    slides = True

    @property
    def channel_groups(self) -> int:
        return self.groups

    def check(self) -> None:
        super().check()
        check_ints(self, kernel=(2,), stride=(2,), padding=(2, 4))
        check_ints(self, groups=(), dilation=(2,), positive=True)

    def check_inputs(self, shapes: Sequence[Shape], flat: Sequence[bool]) -> None:
        super().check_inputs(shapes, flat)
        if math.gcd(shapes[0].channels, self.channels) % self.groups:
            raise self.refusal(
                f"{shapes[0].channels} inputs and {self.channels} outputs do not make {self.groups} equal "
                "groups. Use a number of groups that divides both."
            )

    def window(self, shape: Shape) -> Window:
        return sliding(shape, self.kernel, self.stride, self.padding, dilation=self.dilation)

    def _filter(self, node: Node) -> tuple[int, ...]:
        return node.group_inputs, *pair(self.kernel)

    def _numpy_products(self, node: Node, weight: Reals, x: Reals) -> Reals:
        # Each tap and group has a matrix from input channels to output channels.
        matrices = weight.reshape(node.groups, node.group_outputs, node.group_inputs, -1).transpose(
            3, 0, 2, 1
        )
        views = taps(node.window, pad(node.window, x))
        if node.depthwise:
            return np.asarray(sum(view * gains.ravel() for view, gains in zip(views, matrices, strict=True)))
        sums = sum(
            view.reshape(-1, node.groups, node.group_inputs).swapaxes(0, 1) @ np.ascontiguousarray(matrix)
            for view, matrix in zip(views, matrices, strict=True)
        )
        return np.swapaxes(sums, 0, 1).reshape(len(x), node.output.height, node.output.width, -1)

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        from torch.nn import functional

        from gradchain.hwgen.graph.torch_model import padded

        x, bias = padded(node, inputs[0]), weights[node.bias] if node.bias else None
        return functional.conv2d(x, weights[node.weight], bias, self.stride, 0, self.dilation, self.groups)

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        given = shape.channels
        groups = rng.choice([count for count in sorted({1, 2, 3, given}) if given % count == 0])
        depthwise = groups == given > 1 and (given > 3 or rng.random() < 0.7)
        channels = given if depthwise else groups * rng.randint(1, 6 if groups == 1 else 3)
        kernel, stride, dilation = ((rng.randint(1, 3), rng.randint(1, 3)) for _ in range(3))
        stride, dilation = rng.choice([(1, 1), stride]), rng.choice([(1, 1), dilation])
        rows, columns = ((size - 1) * apart for size, apart in zip(kernel, dilation, strict=True))
        top, left = rng.randint(0, rows), rng.randint(0, columns)
        same_size = (top, rows - top, left, columns - left)
        padding = rng.choice(
            [same_size, (rng.randint(0, 3), rng.randint(0, 3), rng.randint(0, 3), rng.randint(0, 3))]
        )
        return cls(
            "", channels, kernel, stride, padding, rng.random() < 0.6, groups, dilation, _some_frozen(rng)
        )


@LAYERS.register
@dataclass(frozen=True)
class Dense(Weighted):
    """It is a convolution whose one window is the whole input, so that flattening moves no data."""

    bias: bool = True
    frozen: Frozen = ()
    kind: Literal["dense"] = "dense"

    flattens = True

    def check_inputs(self, shapes: Sequence[Shape], flat: Sequence[bool]) -> None:
        if shapes[0].pixels > 1 and not flat[0]:
            raise self.refusal(f"its input is a {shapes[0]} map. Flatten it first.")

    def window(self, shape: Shape) -> Window:
        whole = (shape.height, shape.width)
        return sliding(shape, whole, whole, 0)

    def _filter(self, node: Node) -> tuple[int, ...]:
        return (node.input.size,)

    def _numpy_products(self, node: Node, weight: Reals, x: Reals) -> Reals:
        return (np.moveaxis(x, -1, 1).reshape(len(x), -1) @ weight.T)[:, None, None]

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        from torch.nn import functional

        bias = weights[node.bias] if node.bias else None
        return functional.linear(inputs[0].flatten(1), weights[node.weight], bias)[:, :, None, None]

    def folds(self, node: Node) -> tuple[bool, bool]:
        # A frozen bias is saved as it came in, so it cannot follow a weight that trains.
        return True, self.bias and (self.trains("bias") or not self.trains("weight"))

    def folded(
        self, node: Node, weights: Mapping[str, Reals], mean: Reals, deviation: Reals
    ) -> dict[str, Reals]:
        result: dict[str, Reals] = {node.weight: weights[node.weight] / deviation}
        if node.bias:
            # A matrix product's last bits would vary from machine to machine.
            result[node.bias] = weights[node.bias] - (result[node.weight] * mean).sum(axis=1)
        return result

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        return cls("", rng.randint(1, 9), rng.random() < 0.7, _some_frozen(rng))


def _some_frozen(rng: Random) -> Frozen:
    choices: list[Frozen] = [(), ("weight", "bias"), ("weight",), ("bias",)]
    return rng.choices(choices, [14, 4, 1, 1])[0]
