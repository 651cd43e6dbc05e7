"""Defines the manifest, which is all that the host, the emulator and the benches know about a design."""

from pathlib import Path
from typing import Any, Final, Literal, NamedTuple, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from gradchain.hwgen.graph import Network
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.support.errors import InputError

# Raise it whenever the manifest changes, or the host can no longer drive the kernels of earlier designs.
FORMAT: Final = 2
FILE_NAME = "manifest.json"

LaneType = Literal["bool", "int8_t", "uint8_t", "int16_t", "uint16_t", "int32_t", "uint32_t", "int64_t"]
DspType = Literal["DSP48E1", "DSP48E2", "DSP58", "Intel18x19"]
Target = Literal["vitis", "intel", "verilog"]
Link = Literal["serial", "ethernet"]
Span = tuple[int, int]  # first, and one past the last
# These are a new bank, a store's replay of it, a batch's gradient, its running sums, and the update's state.
WeightForm = Literal["bank", "blocks", "gradient", "partial", "state"]
Work = Literal["forward", "backward", "gradient", "update", "bias_gradient", "bias_update", "loss"]
# A kernel serves one way through its layer, or the whole design. Top levels list them in this order.
Part = Literal["forward", "backward", "loss", "links", "control"]
Shim = Literal["pack", "unpack", "mux", "demux", "send", "receive", "monitor"]
Transport = Literal["fork", "stash", "queue", "memory", "dispatch", "collect", "export", Shim]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Tiling(Record):
    """Gives the order in which a tile finishes a row: by group of channels, then column, then strip.

    For a weight: tap by tap, by word of `strips` inputs (there are `columns` words), then group, then input.
    """

    channels: int  # in a group
    strips: int
    columns: int  # in a strip


class Content(Record):
    """Says what a stream carries: for each position of a tensor, a run of its channels.

    An image's positions are its pixels, row by row. A weight's are (tap, input channel), tap by tap,
    and its channels are the outputs. Lanes outside `channels` hold zero.
    """

    tensor: str
    channels: Span
    origin: int  # the channel in lane 0 of a position's first beat
    positions: int
    per_batch: bool = False  # rather than per sample
    inputs: Span | None = None  # of a weight
    taps_first: bool = False  # of a dense weight whose flat input is taken as several pixels
    tiling: Tiling | None = None  # of sums that are not yet in the image's order
    private: bool = False  # on its way to or from a store: the manifest does not describe it
    form: WeightForm | None = None  # if the tensor is a weight's


class Endpoint(Record):
    """Says how the host commands a kernel."""

    command: str  # It names a subclass of `hwgen.kernels.command.Command`.
    fields: tuple[str, ...]  # the lanes of its commands
    reports: bool = False
    backward: bool = False  # It has no part in an evaluation.
    passes: tuple[int, int] | None = None  # for a kernel that counts them: the rows in a sample and in a pass
    settings: tuple[float, ...] = ()  # Its command needs these numbers too.


class Stream(Record):
    """Describes a FIFO on one board, or a port of that board's top level."""

    name: str
    board: int
    type: LaneType
    lanes: int
    depth: int
    content: Content | None = None  # the streams of control, links and stores have none
    ultra: bool = False  # the FIFO is in UltraRAM

    @property
    def dtype(self) -> np.dtype[Any]:
        """Returns the type of a lane."""
        return np.dtype(self.type.removesuffix("_t"))

    @property
    def bits(self) -> int:
        """Counts the bits in a beat."""
        return self.lanes * (1 if self.type == "bool" else 8 * self.dtype.itemsize)


class Dram(Record):
    """Describes the DRAM that a mover has to itself. A word is one beat of its streams."""

    words: int
    burst: int  # the most words in a request


class Holding(NamedTuple):
    """Describes the part of a parameter or a statistic that the host loads into a kernel, and reads back."""

    name: str
    content: Content
    lanes: int


class Traits(Record):
    """Says what a kernel's class tells the host, the simulations and the benches."""

    work: Work | None = None
    transport: Transport | None = None  # They model such a kernel by how it moves words.
    dram: Dram | None = None
    holds: Holding | None = None
    regions: tuple[int, ...] = ()  # of a link's mux or demux: each channel's credits, in flits
    carried: tuple[str, ...] = ()  # of a demux: the stream that each channel carries
    wire: int | None = None  # A monitor's end sends on this wire, and a demux's flits come by it.
    beats_per_flit: float | None = None  # of a kernel that makes flits or takes them apart

    @property
    def is_link(self) -> bool:
        return self.transport in get_args(Shim)


class _Placed(Record):
    name: str
    template: str
    layer: str | None = None
    part: Part = "control"
    board: int
    die: int = 0
    file: str
    inputs: dict[str, str]  # stream by port
    outputs: dict[str, str]
    endpoint: Endpoint | None = None


class Kernel(Traits, _Placed):
    @property
    def ports(self) -> dict[str, str]:
        return self.inputs | self.outputs

    @property
    def channels(self) -> list[str]:
        """Lists the streams that a mux takes in or a demux gives out, which come first among its ports."""
        ports = self.outputs if self.transport == "demux" else self.inputs
        return list(ports.values())[: len(self.regions)]


class TopLevel(Record):
    """Describes one board's function, which takes the streams `ports` in order, and starts its kernels."""

    name: str
    file: str
    ports: tuple[str, ...]


class Wire(Record):
    """Describes one direction of a cable: what a board writes to `source`, the next reads from `sink`."""

    name: str
    source: str
    sink: str


class Surroundings(Record):
    """Says what the plan took the cables, the host and the DRAM to do. The DRAM's rate is in the budget."""

    link_gbps: float  # each way
    host_gbps: float
    wire_cycles: int  # of latency
    read_cycles: int  # from a DRAM request to its answer


class Replication(Record):
    """Describes the copies of the chain, and the batch that they share."""

    replicas: int
    batch_size: int
    lag: int
    dense_lag: int
    network_gbps: float  # of each copy's host, each way


class BoardSummary(Record):
    dsp: int
    bram: float  # 36 Kb blocks
    uram: int
    lut: int
    dram_gbps: float
    slices: tuple[str, ...]


class PlacedSlice(Record):
    layer: str
    board: int
    work: Literal["forward", "backward", "gradient", "norm"]
    channels: Span  # inputs for backward work, and otherwise outputs
    of: int  # the layer's
    dsp: int  # in its tiles

    @property
    def part(self) -> str:
        """Names its channels, or nothing for a whole layer."""
        first, end = self.channels
        side = "in" if self.work == "backward" else "out"
        return "" if end - first == self.of else f"{side} {first}-{end - 1}"


class PlacedStore(Record):
    """Describes what a board keeps for a layer, away from that layer's tiles."""

    layer: str
    board: int
    holds: str
    in_dram: bool  # rather than in block RAM
    bytes: int


class WireLoad(Record):
    name: str
    source: int  # boards
    sink: int
    gbps: float
    most_gbps: float  # the link's rate, or its shim's if that is less


class Summary(Record):
    """Holds a plan's figures. All are predicted."""

    model: str
    board: str
    clock_mhz: float
    precision: Precision
    precision_reason: str  # It follows "because".
    images_per_second: float
    gops_per_board: float
    gops_per_watt: float  # which is GOP/J, at the board's stated power
    limit: str
    period: int  # cycles for each sample
    fewest_boards: int  # that would keep that period
    stores: dict[str, str]  # by layer, those that are not in its tiles' own RAM
    notes: tuple[str, ...]  # where training differs from what the model says
    budget: BoardSummary
    boards: tuple[BoardSummary, ...]
    slices: tuple[PlacedSlice, ...]
    placed_stores: tuple[PlacedStore, ...]
    wires: tuple[WireLoad, ...]
    replicas: int = 1  # `boards` are one's, and the rates are of all together


class Manifest(Record):
    format: Literal[2]
    network: Network
    precision: Precision
    dsp_type: DspType
    target: Target
    link: Link
    batch_size: int
    lag: int
    dense_lag: int
    request: dict[str, JsonValue]  # enough to plan it again
    summary: Summary
    surroundings: Surroundings
    boards: tuple[TopLevel, ...]  # those that have work
    kernels: tuple[Kernel, ...]
    streams: tuple[Stream, ...]
    wires: tuple[Wire, ...]
    from_host: tuple[str, ...]  # ports of the first board
    to_host: tuple[str, ...]
    files: dict[str, str]  # SHA-256 of each file as generated, by its path in the design
    templates: tuple[str, ...] = ()  # those that the user's own replaced
    replication: Replication | None = None
    exchanged_words: int = 0  # that leave a replica after each batch, and come back
    seal: str | None = None  # SHA-256 of the other fields as generated

    def streams_by_name(self) -> dict[str, Stream]:
        return {stream.name: stream for stream in self.streams}

    def commanded(self) -> list[Kernel]:
        """Lists the kernels that take commands. Each one's place is its address, and they report in order."""
        return [kernel for kernel in self.kernels if kernel.endpoint]


class OldDesign(InputError):
    """An earlier release wrote it, so it has to be generated again."""


class _AnyFormat(BaseModel, extra="allow"):
    format: int


def read_manifest(design: Path) -> Manifest:
    try:
        return Manifest.model_validate_json(_content(design))
    except ValidationError as error:
        if (found := manifest_fields(design)["format"]) in range(1, FORMAT):
            raise OldDesign(f"{design} is a design of format {found}. Generate it again.") from None
        raise unreadable(design, error) from None


def manifest_fields(design: Path) -> dict[str, Any]:
    """Returns the fields of a manifest of any format, in the file's order."""
    try:
        return _AnyFormat.model_validate_json(_content(design)).model_dump()
    except ValidationError as error:
        raise unreadable(design, error) from None


def unreadable(design: Path, error: ValidationError) -> InputError:
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"])) or "the file"
    return InputError(
        f"{design / FILE_NAME} is not a manifest of format {FORMAT} ({where}: {first['msg']}). "
        "Generate the design again, or upgrade gradchain if a newer release wrote it."
    )


def _content(design: Path) -> bytes:
    try:
        return (design / FILE_NAME).read_bytes()
    except OSError as error:
        raise InputError(
            f"{design} is not a design: cannot read {FILE_NAME} ({error.strerror}). "
            "Name a folder that `gradchain generate` wrote."
        ) from None
