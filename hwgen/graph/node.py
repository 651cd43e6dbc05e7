"""A layer in its place in a network, and the names of its tensors."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gradchain.hwgen.graph.layers import (
    Add,
    AnyLayer,
    Concat,
    Conv,
    Dense,
    Fork,
    MaxPool,
    Norm,
    ReLU,
)
from gradchain.hwgen.graph.window import Shape, Window


class Source(NamedTuple):
    name: str  # of a node, or SAMPLE
    shape: Shape
    learns: bool  # it or an earlier layer does, so it needs its errors


class Reader(NamedTuple):
    name: str
    port: int  # which of that node's sources


@dataclass(frozen=True)
class Node:
    """Flatten makes no node: a dense layer reads the feature map as it is."""

    layer: AnyLayer | Fork
    sources: tuple[Source, ...]
    readers: tuple[Reader, ...]  # several for a fork, and none for the last node
    input: Shape  # the first source's
    output: Shape
    window: Window
    rectifier: ReLU | None  # the ReLU that comes next: only what it lets through matters
    # A max pool after a rounded and rectified output. It does that ReLU's work: zeros win no errors.
    absorbs_relu: bool

    @property
    def name(self) -> str:
        return self.layer.name

    @cached_property
    def needs_backward(self) -> bool:
        return any(source.learns for source in self.sources)

    @cached_property
    def learns(self) -> bool:
        """Whether its output's errors come back to it."""
        return self.needs_backward or bool(self.trained)

    @property
    def rectified(self) -> bool:
        return self.rectifier is not None

    @property
    def gives_logits(self) -> bool:
        return not self.readers

    @cached_property
    def weighted(self) -> bool:
        return isinstance(self.layer, Conv | Dense)

    @cached_property
    def groups(self) -> int:
        return self.layer.groups if isinstance(self.layer, Conv) else 1

    @cached_property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.input.channels == self.output.channels

    @property
    def group_inputs(self) -> int:
        """The input channels that each output channel reads."""
        return self.input.channels // self.groups

    @property
    def group_outputs(self) -> int:
        return self.output.channels // self.groups

    @property
    def output_tensor(self) -> str:
        return f"{self.name}.output"

    @property
    def error_tensor(self) -> str:
        """The loss's gradient with respect to this layer's input."""
        return f"{self.name}.error"

    def error_for(self, port: int) -> str:
        """Only a concatenation's sources get different errors."""
        return f"{self.error_tensor}{port}" if isinstance(self.layer, Concat) else self.error_tensor

    @property
    def mask_tensor(self) -> str:
        return f"{self.name}.mask"

    @property
    def weight(self) -> str:
        return f"{self.name}.weight"

    @cached_property
    def bias(self) -> str | None:
        if isinstance(self.layer, Norm):
            has_bias = self.layer.affine
        else:
            has_bias = isinstance(self.layer, Conv | Dense) and self.layer.bias
        return f"{self.name}.bias" if has_bias else None

    @cached_property
    def rounds_output(self) -> bool:
        """Whether the output is a rounded sum with its own exponent, or keeps the input's."""
        return not isinstance(self.layer, ReLU | MaxPool | Fork)

    @cached_property
    def rounds_error(self) -> bool:
        if isinstance(self.layer, MaxPool):
            overlaps = any(axis.kernel > axis.stride and axis.outputs > 1 for axis in self.window)
            return self.needs_backward and overlaps
        return self.needs_backward and not isinstance(self.layer, ReLU | Add | Concat)

    @cached_property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        """Shapes by name, as in a PyTorch `state_dict`."""
        rows, columns = self.window
        shapes: dict[str, tuple[int, ...]] = {}
        if isinstance(self.layer, Dense):
            shapes[self.weight] = (self.output.channels, self.input.size)
        elif isinstance(self.layer, Conv):
            shapes[self.weight] = (self.output.channels, self.group_inputs, rows.kernel, columns.kernel)
        elif self.bias:
            shapes[self.weight] = (self.output.channels,)
        if self.bias:
            shapes[self.bias] = (self.output.channels,)
        return shapes

    @cached_property
    def trained(self) -> tuple[str, ...]:
        """The parameters that are not frozen."""
        if isinstance(self.layer, Conv | Dense):
            frozen = [f"{self.name}.{part}" for part in self.layer.frozen]
            return tuple(name for name in self.parameters if name not in frozen)
        is_frozen = isinstance(self.layer, Norm) and self.layer.fixed is True
        return () if is_frozen else tuple(self.parameters)

    @cached_property
    def trains_weight(self) -> bool:
        return self.weight in self.trained

    @property
    def tracks(self) -> bool:
        """Whether it is a normalisation whose statistics follow the samples."""
        return isinstance(self.layer, Norm) and not self.layer.fixed

    @property
    def totals_errors(self) -> bool:
        """Whether it is a normalisation that adds up each sample's errors, for its drift or its gradients."""
        return self.tracks or (isinstance(self.layer, Norm) and bool(self.trained))

    @property
    def buffers(self) -> tuple[str, ...]:
        """The names of a normalisation's running mean and variance in a PyTorch `state_dict`."""
        parts = ("running_mean", "running_var") if isinstance(self.layer, Norm) else ()
        return tuple(f"{self.name}.{part}" for part in parts)

    @property
    def moments(self) -> str:
        """The name of the two together, as a device holds them."""
        return f"{self.name}.moments"

    @property
    def drift(self) -> str:
        """And of the two running terms that correct its errors."""
        return f"{self.name}.drift"

    @cached_property
    def statistics(self) -> tuple[str, ...]:
        if not isinstance(self.layer, Norm):
            return ()
        return (self.moments, self.drift) if self.tracks and self.learns else (self.moments,)

    @cached_property
    def weight_count(self) -> int:
        return self.output.channels * self.group_inputs * self.window.taps if self.weighted else 0

    @cached_property
    def forward_macs(self) -> int:
        return self.weight_count * self.output.pixels

    @cached_property
    def operations(self) -> int:
        """To train on one image: two for each multiply-accumulate."""
        return 2 * self.forward_macs * (1 + self.trains_weight + self.needs_backward)
