"""Holds a layer in its place in a network, and the names of its tensors."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gradchain.hwgen.graph.layer import Layer, Parametric, Saved, Simple
from gradchain.hwgen.graph.window import Shape, Window


class Source(NamedTuple):
    name: str  # of a node, or SAMPLE
    shape: Shape
    learns: bool  # It or an earlier layer does, so it needs its errors.
    rounded: bool  # It rounds its output.


class Reader(NamedTuple):
    name: str
    port: int  # which of that node's sources


@dataclass(frozen=True)
class Node:
    """A layer that only reshapes makes no node: a dense layer reads the feature map as it is."""

    layer: Layer
    sources: tuple[Source, ...]
    readers: tuple[Reader, ...]  # A fork has several, and the last node has none.
    input: Shape  # It is the first source's.
    output: Shape
    window: Window
    groups: int
    # If a rectifier comes next, only the values between 0 and this matter.
    ceiling: float | None
    # A plain rectifier after a rounded output is absorbed by a reader that can do its work.
    absorbed: bool
    absorbs_relu: bool

    @property
    def name(self) -> str:
        return self.layer.name

    @cached_property
    def needs_backward(self) -> bool:
        return any(source.learns for source in self.sources)

    @cached_property
    def learns(self) -> bool:
        """Says whether its output's errors come back to it."""
        return self.needs_backward or bool(self.trained)

    @property
    def rectified(self) -> bool:
        return self.ceiling is not None

    @property
    def gives_logits(self) -> bool:
        return not self.readers

    @property
    def forks(self) -> bool:
        return len(self.readers) > 1

    @cached_property
    def weighted(self) -> bool:
        return self.layer.weighted

    @cached_property
    def dense(self) -> bool:
        """Says whether it is a weighted layer whose one window is its whole input."""
        return self.weighted and not self.layer.slides

    @cached_property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.input.channels == self.output.channels

    @property
    def group_inputs(self) -> int:
        """Counts the input channels that each output channel reads."""
        return self.input.channels // self.groups

    @property
    def group_outputs(self) -> int:
        return self.output.channels // self.groups

    @property
    def output_tensor(self) -> str:
        return f"{self.name}.output"

    @property
    def error_tensor(self) -> str:
        """Names the loss's gradient with respect to this layer's input."""
        return f"{self.name}.error"

    def error_for(self, port: int) -> str:
        return f"{self.error_tensor}{port}" if self.layer.splits_errors else self.error_tensor

    @property
    def mask_tensor(self) -> str:
        return f"{self.name}.mask"

    @property
    def weight(self) -> str:
        return f"{self.name}.weight"

    @cached_property
    def bias(self) -> str | None:
        return name if (name := f"{self.name}.bias") in self.parameters else None

    @cached_property
    def rounds_output(self) -> bool:
        return self.layer.rounding(self).output

    @cached_property
    def rounds_error(self) -> bool:
        return self.needs_backward and self.layer.rounding(self).error

    @cached_property
    def saved(self) -> Saved:
        return self.layer.saved(self) if self.learns and not self.absorbed else Saved()

    @property
    def saves_in_tail(self) -> bool:
        """Says whether it is a simple layer that saves its inputs, which are then kept with the notes."""
        return self.saved.inputs and isinstance(self.layer, Simple)

    @cached_property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        """Gives their shapes by name, as in a PyTorch `state_dict`."""
        parts = self.layer.parameters(self) if isinstance(self.layer, Parametric) else {}
        return {f"{self.name}.{part}": shape for part, shape in parts.items()}

    @cached_property
    def trained(self) -> tuple[str, ...]:
        """Names the parameters that are not frozen."""
        if not isinstance(self.layer, Parametric):
            return ()
        return tuple(name for name in self.parameters if self.layer.trains(name.rpartition(".")[2]))

    @cached_property
    def trains_weight(self) -> bool:
        return self.weight in self.trained

    @property
    def tracks(self) -> bool:
        """Says whether it has statistics that follow the samples."""
        return isinstance(self.layer, Parametric) and self.layer.tracks

    @property
    def totals_errors(self) -> bool:
        """Says whether it adds up each sample's errors, for its statistics or beside them."""
        return self.tracks or bool(self.buffers and self.trained)

    @cached_property
    def statistics(self) -> dict[str, tuple[str, ...]]:
        """Names each state that a device holds beside the parameters, and the buffers that are in it."""
        return self.layer.statistics(self) if isinstance(self.layer, Parametric) else {}

    @cached_property
    def buffers(self) -> tuple[str, ...]:
        """Names its running statistics as a PyTorch `state_dict` does."""
        return tuple(name for names in self.statistics.values() for name in names)

    @cached_property
    def weight_count(self) -> int:
        return self.output.channels * self.group_inputs * self.window.taps if self.weighted else 0

    @cached_property
    def forward_macs(self) -> int:
        return self.weight_count * self.output.pixels

    @cached_property
    def operations(self) -> int:
        """Training on one image takes two for each multiply-accumulate."""
        return 2 * self.forward_macs * (1 + self.trains_weight + self.needs_backward)
