"""Lets a layer or a loss build its kernels for the planner. docs/extending.md shows its use."""

from dataclasses import dataclass

from gradchain.hwgen.graph import Node
from gradchain.hwgen.kernels.base import KernelSpec
from gradchain.hwgen.kernels.rounding import Rounded
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Content, LaneType, Span
from gradchain.hwgen.plan.builders.parameters import preload, update
from gradchain.hwgen.plan.builders.regrouping import deepen, regroup
from gradchain.hwgen.plan.builders.rounding import round_sums, tensor_of
from gradchain.hwgen.plan.builders.stashing import stash, stashed_samples
from gradchain.hwgen.plan.builders.stores import hold, place_for
from gradchain.hwgen.plan.builders.streams import amended, sum_type
from gradchain.hwgen.plan.builders.weighted import weighted_outputs
from gradchain.hwgen.plan.circuit import Circuit, like, signal
from gradchain.hwgen.plan.stages import Pace, Stage


@dataclass(slots=True)
class Builder:
    """Adds the kernels of one direction through one node, for one slice of its channels."""

    circuit: Circuit
    pace: Pace
    stage: Stage
    node: Node
    makes: Rounded
    suffix: str = ""  # It tells the slices apart in names.
    channels: Span = (0, 0)  # A slice that starts its stage has these, if the layer is cut.
    noted: Stream | None = None

    @property
    def backward(self) -> bool:
        return self.makes != "output"

    @property
    def bits(self) -> int:
        """This is the width of an operand."""
        return self.pace.request.bits

    @property
    def name(self) -> str:
        """Names the main kernel of this direction, and the stream that leaves it."""
        if self.makes == "loss_error":
            return "loss"
        return self.named("backward" if self.backward else "forward")

    def named(self, role: str) -> str:
        return f"{self.pace.identifiers[self.node.name]}_{role}{self.suffix}"

    def going_back(self) -> "Builder":
        """Returns the builder of the way back, under which the design lists all kernels from here on."""
        self.circuit.part = "backward"
        return Builder(self.circuit, self.pace, self.stage, self.node, "error", self.suffix, self.channels)

    def add(self, kernel: KernelSpec, name: str | None = None) -> None:
        self.circuit.add(name or self.name, kernel)

    def results(self, model: Stream) -> Stream:
        """Returns a stream for results that are not rounded, with the lanes and channels of `model`."""
        return self._stream(model, self.name, "", model.type)

    def sums(self, model: Stream, bits: int, name: str | None = None) -> Stream:
        """Returns a stream for sums of so many bits, with the lanes and channels of `model`."""
        return self._stream(model, name or self.name, ".sums", sum_type(bits))

    def _stream(self, model: Stream, name: str, ending: str, lane_type: LaneType) -> Stream:
        tensor, shape = tensor_of(self.node, self.makes)
        content = amended(model, tensor=tensor + ending, positions=shape.pixels)
        return signal(name, lane_type, model.lanes, content)

    def round(self, sums: Stream, bits: int) -> Stream:
        name = f"{self.name}_round"
        return round_sums(self.circuit, self.pace.request, name, self.node, self.makes, sums, bits)

    def notes(self, model: Stream, role: str) -> Stream | None:
        """Returns the stream that a simple layer writes its notes to, if errors will come back."""
        if notes := self.node.saved.notes:
            self.noted = like(model, f"{self.name}_{role}", notes.tensor, notes.type)
        return self.noted

    def regroup(
        self,
        name: str,
        source: Stream,
        lanes: int,
        channels: Span | None = None,
        *,
        origin: int | None = None,
        content: Content | None = None,
    ) -> Stream:
        return regroup(self.circuit, name, source, lanes, channels, origin=origin, content=content)

    def deepen(self, name: str, source: Stream, depth: int) -> Stream:
        return deepen(self.circuit, name, source, depth)

    def stash(self, inputs: Stream) -> Stream:
        """Keeps the inputs of a layer that starts a stage, until their errors come back."""
        return stash(
            self.circuit, self.pace, self.named("stash"), self.node, inputs, self.stage.storage.stash
        )

    def keep_notes(self, notes: Stream) -> Stream:
        """Does the same for notes that are written only in training."""
        samples = stashed_samples(self.pace, self.node, self.stage.storage.notes) + 1
        place = place_for(samples * notes.beats * notes.bits, self.stage.storage.notes)
        name, period = self.named("notes_store"), self.pace.period
        return hold(
            self.circuit, name, notes, place, "stash", record=notes.beats, records=samples, cycles=period
        )

    def trained_bank(self, parameter: str, gradient: Stream, bits: int) -> Stream:
        """Updates a parameter that has one value for each channel, and returns its new values."""
        name = f"{gradient.name}_update"
        return update(self.circuit, self.pace, name, self.node, parameter, gradient, bits, "local")

    def frozen_bank(self, parameter: str, model: Stream) -> Stream:
        return preload(self.circuit, f"{model.name}_load", parameter, model.carries, model.type, model.lanes)

    def tile(self) -> Stream:
        """Returns a weighted layer's outputs. The planner cuts its way back into slices of their own."""
        return weighted_outputs(self.circuit, self.pace, self.stage, self.name, self.channels)
