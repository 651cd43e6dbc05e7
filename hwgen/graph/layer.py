"""Says what every layer type must say of itself. docs/extending.md shows how to write one.

Nothing that changes a bit has a default here, so an unfinished layer cannot be registered.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from gradchain.hwgen.graph.registry import Registry
from gradchain.hwgen.graph.window import Shape, Window, sliding
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.wording import layer_title

if TYPE_CHECKING:
    from random import Random

    from numpy.random import RandomState
    from torch import Tensor

    from gradchain.hwgen.graph.node import Node
    from gradchain.hwgen.graph.torch_model import Training
    from gradchain.hwgen.kernels.stream import Stream
    from gradchain.hwgen.manifest import LaneType
    from gradchain.hwgen.numbers import Precision
    from gradchain.hwgen.plan.builders.builder import Builder
    from gradchain.hwgen.protocol.batch import Reals
    from gradchain.hwgen.reference.arrays import Array
    from gradchain.hwgen.reference.context import Context
    from gradchain.hwgen.reference.requantising import Passed

# Among a layer's inputs, this name stands for the network's own. No layer can have it.
SAMPLE = ""


class Rounding(NamedTuple):
    """Says which results are rounded sums. Any other keeps the exponent of the values that it came from."""

    output: bool
    error: bool


class Exponents(NamedTuple):
    """Holds the exponents that a layer's sums are made from, in one direction."""

    backward: bool
    operands: Sequence[int]  # These are the inputs' going forward, and the errors' going back.
    inputs: Sequence[int]
    weight: int | None  # It is that of the bank in use, if the layer has a weight.


class Notes(NamedTuple):
    """Describes what the way forward writes down for the way back, such as masks or winners."""

    tensor: str
    type: LaneType
    values: int  # Each sample has this many.


class Saved(NamedTuple):
    """Says what each sample leaves behind until its errors come back."""

    inputs: bool = False
    notes: Notes | None = None


class Built(NamedTuple):
    """Holds the streams that leave the kernels of a layer that starts a stage."""

    output: Stream | None  # Without one, its readers take its input.
    errors: dict[int, Stream]  # It has those of each input that needs any, by port.


@dataclass(frozen=True)
class Layer(ABC):
    """A type of layer is a frozen dataclass whose last field is its `kind`, which stored networks use."""

    name: str
    # It reads these earlier layers' outputs, or by default that of the one just before it.
    inputs: tuple[str, ...] = field(default=(), kw_only=True)

    weighted: ClassVar[bool] = False  # It multiplies by a matrix of weights, on tiles.
    slides: ClassVar[bool] = False  # Its window slides over a map, so its input cannot be flat.
    flattens: ClassVar[bool] = False  # Its output is a vector.
    reshapes: ClassVar[bool] = False  # It moves no data, so it makes no node.
    joins: ClassVar[bool] = False  # It has two inputs or more.
    splits_errors: ClassVar[bool] = False  # Each of its inputs gets errors of its own.
    normalises: ClassVar[bool] = False  # It works on each channel in floats, which limits its exponents.
    drops: ClassVar[bool] = False  # It draws a mask in training, and changes nothing in evaluation.
    absorbs_relu: ClassVar[bool] = False  # It can do the work of a plain rectifier before it.
    sliced: ClassVar[bool] = False  # The planner may cut it by channel, when it starts a stage.
    implicit: ClassVar[bool] = False  # Only the network itself makes one.

    @property
    def title(self) -> str:
        """Names it in messages and tables."""
        return layer_title(self.name, type(self).__name__)

    @property
    def ceiling(self) -> float | None:
        """A rectifier only clamps its input between 0 and this, which may be infinity."""
        return None

    @property
    def channel_groups(self) -> int:
        return 1

    def refusal(self, problem: str) -> InputError:
        return InputError(f"{self.title}: {problem}")

    def check(self) -> None:  # noqa: B027
        """Refuses arguments that make no sense."""

    def check_inputs(self, shapes: Sequence[Shape], flat: Sequence[bool]) -> None:
        """Refuses inputs that it cannot take. A flat one keeps the shape of the map that it came from."""
        if flat[0] and (self.slides or (self.normalises and shapes[0].pixels > 1)):
            raise self.refusal("its input is already flat. Move it before the flatten.")

    def window(self, shape: Shape) -> Window:
        return sliding(shape, 1, 1, 0)

    def output_channels(self, shapes: Sequence[Shape]) -> int:
        return shapes[0].channels

    @abstractmethod
    def rounding(self, node: Node) -> Rounding: ...

    @abstractmethod
    def sum_exponent(self, node: Node, given: Exponents) -> int:
        """Returns the exponent of its sums, which is the lowest that their rounded result can have."""

    def fixed_shift(self, precision: Precision) -> int | None:
        """A layer that scales its sums to suit their result returns how far below it they then lie."""
        return None

    @abstractmethod
    def saved(self, node: Node) -> Saved:
        """It is asked only of a node that errors come back to."""

    @abstractmethod
    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        """Returns the reference's results, and its way back. It never changes the tensors that it gets."""

    @abstractmethod
    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        """Evaluates it in floats, with the channels last."""

    @abstractmethod
    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        """Evaluates it in floats, with the channels first. Only this method may import PyTorch."""

    def training_in_torch(
        self, node: Node, weights: Mapping[str, Tensor], training: Training, *inputs: Tensor
    ) -> Tensor:
        return self.in_torch(node, weights, *inputs)

    @abstractmethod
    def kernels(self, build: Builder) -> Built:
        """Builds both ways through it, from the streams of `build.stage`."""

    def pause(self, node: Node, *, backward: bool) -> int:
        """Counts the cycles between samples in which it takes no pixels."""
        return 0

    @classmethod
    @abstractmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        """Draws a small, nameless one for tests. It is drawn again if it does not fit an input of `shape`."""


@dataclass(frozen=True)
class Simple(Layer):
    """Each channel's result depends on that channel alone, and there is nothing to learn.

    It joins the tail of the stage before it. The planner keeps what it saves: either its inputs or its notes.
    """

    @abstractmethod
    def forward_kernels(self, build: Builder, inputs: Stream) -> Stream: ...

    @abstractmethod
    def backward_kernels(self, build: Builder, errors: Stream, saved: Stream | None) -> Stream: ...

    def kernels(self, build: Builder) -> Built:
        """With no stage before it to join, it is the tail of one that only regroups its input."""
        pace, stage, node = build.pace, build.stage, build.node
        lanes = pace.working_lanes(node.input.channels, node.input.pixels, pace.most_words(stage.input))
        return Built(
            build.regroup(build.named("input"), stage.input, lanes), {0: stage.error} if node.learns else {}
        )


@dataclass(frozen=True)
class Parametric(Layer):
    """It may have a `weight` and a `bias`, and running statistics. Tensors are named as in PyTorch."""

    @abstractmethod
    def parameters(self, node: Node) -> dict[str, tuple[int, ...]]:
        """Returns their shapes, by the last parts of their names."""

    @abstractmethod
    def trains(self, part: str) -> bool: ...

    @abstractmethod
    def as_frozen(self) -> Self: ...

    @abstractmethod
    def fresh_weights(self, node: Node, random: RandomState) -> dict[str, Reals]:
        """Returns its parameters and buffers, for a model that came with none."""

    @abstractmethod
    def gradient_exponent(self, part: str, inputs: int, errors: int) -> int: ...

    @property
    def tracks(self) -> bool:
        """Says whether it has statistics that follow the samples."""
        return False

    def statistics(self, node: Node) -> dict[str, tuple[str, ...]]:
        """Names each pair of floats of a channel, and its buffers if it is a mean and a variance."""
        return {}

    def folds(self, node: Node) -> tuple[bool, bool]:
        """Says whether `folded` can take in a flat input's deviation, and whether its mean too."""
        return False, False

    def folded(
        self, node: Node, weights: Mapping[str, Reals], mean: Reals, deviation: Reals
    ) -> dict[str, Reals]:
        """Returns weights that give for an input what `weights` give for that input standardised."""
        raise NotImplementedError

    def equalised(self, node: Node, source: Node, weights: Mapping[str, Reals]) -> dict[str, Reals]:
        """Returns any weights, of its own and of its frozen source, that do the same with less rounding."""
        return {}


LAYERS = Registry[Layer]("gradchain.hwgen.layers")
