"""Joins kernels by named signals, before fan-out and links turn those into streams."""

from dataclasses import dataclass, field, replace

from gradchain.hwgen.kernels.base import Kernel, KernelSpec, Stored, place
from gradchain.hwgen.kernels.routing import Copy
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Content, LaneType, Part, WeightForm

# Enough to ride out a neighbour's pause, and shallow enough for LUT RAM.
DEPTH = 16
_UNPLACED = -1


class TooSlowError(Exception):
    """No kernel does this work within the period."""


def signal(name: str, lane_type: LaneType, lanes: int, content: Content | None, depth: int = DEPTH) -> Stream:
    """Returns a stream that may have any number of readers. It lies wherever its writer is put."""
    return Stream(name, _UNPLACED, lane_type, lanes, depth, content)


def like(
    model: Stream,
    name: str,
    tensor: str | None = None,
    lane_type: LaneType | None = None,
    form: WeightForm | None = None,
) -> Stream:
    """Returns a new signal with the same lanes and positions. `form` is that of the new `tensor`."""
    content = model.carries.model_copy(update={"tensor": tensor, "form": form}) if tensor else model.carries
    return signal(name, lane_type or model.type, model.lanes, content)


def forked(
    kernels: list[Kernel], name: str, source: Stream, count: int, layer: str | None, part: Part
) -> list[Stream]:
    """Returns a stream for each of so many readers. Any fork that this takes is added to `kernels`."""
    if count == 1:
        return [source]
    copies = [replace(source, name=f"{source.name}_{index}", depth=DEPTH) for index in range(count)]
    outputs = {f"out_{index}": copy for index, copy in enumerate(copies)}
    kernels.append(place(f"{name}_fork", Copy(source, outputs), source.board, layer=layer, part=part))
    return copies


@dataclass
class Circuit:
    # The next kernel goes on this board and die, and works for this part of this layer.
    board: int = 0
    die: int = 0
    layer: str | None = None
    part: Part = "forward"
    kernels: list[Kernel] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    writers: dict[str, int] = field(default_factory=dict)  # by signal: its kernel's place in `kernels`

    def add(self, name: str, spec: KernelSpec, stores: Stored | None = None) -> None:
        kernel = place(name, spec, self.board, self.die, self.layer, self.part, stores)
        for output in kernel.outputs.values():
            if output.name in self.writers:
                raise ValueError(f"{name} writes {output.name}, whose name is taken. Give it another role.")
            self.writers[output.name] = len(self.kernels)
        self.kernels.append(kernel)

    def join(self, promised: Stream, actual: Stream) -> None:
        """Readers of a signal that was named ahead of time get this one."""
        assert (promised.type, promised.lanes, promised.beats) == (actual.type, actual.lanes, actual.beats)
        self.aliases[promised.name] = actual.name
