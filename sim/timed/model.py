"""Models a chain as processes that each take up to a step a cycle, and the bounds between them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gradchain.hwgen.manifest import Kernel, Manifest
from gradchain.sim.timed.library import IDENTITY, Bound, Curve, Engine, Resource

# templates/rtl/stream_fifo.sv learns of a free slot this many cycles late, and has as many slots to spare.
ROOM_CYCLES = 3


@dataclass(frozen=True)
class End:
    """An end is where a process meets a stream. The last three fields matter only at the writer's end."""

    process: int
    beats: Curve = IDENTITY  # It gives the beats moved after so many steps.
    steps: Curve = IDENTITY  # It gives the steps that can be taken if so many beats may move.
    latency: int = 1  # The reader can take a beat after this many cycles.
    capacity: int = 0  # It may be this many beats ahead of the reader, besides the stream's depth.
    return_latency: int = ROOM_CYCLES


class Reason(NamedTuple):
    """Says what a bound stands for."""

    kind: Literal["empty", "full", "credits", "order"]
    stream: str = ""


class Model:
    def __init__(self, manifest: Manifest, engine: Engine) -> None:
        self.manifest, self.engine = manifest, engine
        self.streams = manifest.streams_by_name()
        self.producers: dict[str, tuple[Kernel, str]] = {
            stream: (kernel, port) for kernel in manifest.kernels for port, stream in kernel.outputs.items()
        }
        self.owners: list[str] = []  # Each process belongs to a kernel, a link's channel or the host.
        self.bounds: list[Bound] = []
        self.reasons: list[Reason] = []
        self.resources: dict[str, Resource] = {}
        self.writers: dict[str, End] = {}  # They are kept by stream.
        self.readers: dict[str, End] = {}

    def process(self, owner: str) -> int:
        self.owners.append(owner)
        return len(self.owners) - 1

    def bound(self, bound: Bound, reason: Reason) -> int:
        self.bounds.append(bound)
        self.reasons.append(reason)
        return len(self.bounds) - 1

    def connect(self, stream: str, writer: End, reader: End) -> None:
        filled = Bound(writer.process, reader.process, writer.beats, reader.steps, 0, writer.latency)
        self.bound(filled, Reason("empty", stream))
        room = writer.capacity + self.streams[stream].depth
        emptied = Bound(
            reader.process, writer.process, reader.beats, writer.steps, room, writer.return_latency
        )
        self.bound(emptied, Reason("full", stream))

    def share(self, resource: str, rate: float, process: int, cost: float) -> None:
        self.resources.setdefault(resource, Resource(rate, {})).costs[process] = cost

    def bits_per_cycle(self, gbps: float) -> float:
        return gbps * 1e3 / self.manifest.summary.clock_mhz

    def beat_bits(self, name: str) -> int:
        return self.streams[name].bits
