"""Defines the kernels at the ends of a link. See docs/links.md."""

from collections.abc import Sequence
from itertools import accumulate, count, islice
from typing import ClassVar

from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms, no_terms
from gradchain.hwgen.kernels.crc import CRC_TAPS
from gradchain.hwgen.kernels.memory import Integer, Ram
from gradchain.hwgen.kernels.stream import Stream, lane_bits
from gradchain.hwgen.manifest import Traits
from gradchain.hwgen.protocol.links import FRAME, PAUSE, TAG_BITS, WORD

_COUNT_BITS = 7  # of a flit's tag, as in templates/include/link.h
_RING = 32  # A receiver holds so many words, which is a power of two above a frame.


class _Shim(KernelSpec):
    dsps, endpoint = 0, None
    lut_terms = no_terms

    def cycles(self) -> Cycles:
        return 0, 0  # It moves a word in each cycle, so the load of its wire stands for it.


class Pack(_Shim):
    """Puts several beats in each flit."""

    template = "link/pack"
    unpacks: ClassVar[bool] = False
    rams = ()
    beats: Stream
    flits: Stream
    beats_per_flit: float

    def ports(self) -> Ports:
        beats, flits = {"beats": self.beats}, {"flits": self.flits}
        return (flits, beats) if self.unpacks else (beats, flits)

    def lut_terms(self) -> Terms:
        return {"beats": self.beats_per_flit, "later_bits": (self.beats_per_flit - 1) * self.beats.bits}

    @property
    def traits(self) -> Traits:
        return Traits(transport="unpack" if self.unpacks else "pack", beats_per_flit=self.beats_per_flit)

    def sizes(self) -> Sizes:
        sizes = {"payload": self.flits.lanes - 1, "lane_bits": lane_bits(self.beats.type), "pause": PAUSE}
        return {**sizes, "flits_per_beat": round(1 / self.beats_per_flit)}


class Unpack(Pack):
    template, unpacks = "link/unpack", True


class Split(Pack):
    """Cuts each beat into several flits."""

    template = "link/split"
    lut_terms = no_terms


class Rejoin(Split):
    template, unpacks = "link/join", True


class _Channels(_Shim):
    channels: Sequence[Stream]
    merged: Stream
    grants: Stream | None
    emptied: Stream | None
    regions: tuple[int, ...]  # Each channel has credit for so many flits.

    def lut_terms(self) -> Terms:
        return {"channels": len(self.regions), "channel_bits": len(self.regions) * self.merged.bits}

    def sizes(self) -> Sizes:
        return {
            "payload": self.merged.lanes - 1,
            "bases": (0, *accumulate(self.regions))[:-1],
            "lap": 2 * max(self.regions, default=0),
            "rounds": (2 * len(self.regions) - 1).bit_length(),
        }


class Mux(_Channels):
    template = "link/mux"
    rams = ()

    def ports(self) -> Ports:
        channels = {f"in{c}": channel for c, channel in enumerate(self.channels)}
        return {**channels, "grants": self.grants, "emptied": self.emptied}, {"merged": self.merged}

    @property
    def traits(self) -> Traits:
        return Traits(transport="mux", regions=self.regions)


class Demux(_Channels):
    template = "link/demux"
    backlog: Stream | None
    wire: int  # Its flits have come by this wire.
    carried: tuple[str, ...]  # Each channel carries the stream of this name.

    def ports(self) -> Ports:
        channels = {f"out{c}": channel for c, channel in enumerate(self.channels)}
        credits = {"grants": self.grants, "emptied": self.emptied}
        return {"merged": self.merged}, {**channels, **credits, "backlog": self.backlog}

    @property
    def rams(self) -> Sequence[Ram]:
        if not (depth := sum(self.regions)):
            return ()
        counts = Ram("counts", Integer(_COUNT_BITS, signed=False), (depth,))
        return Ram("buffer", "uint32_t", (depth, self.merged.lanes - 1)), counts

    @property
    def traits(self) -> Traits:
        return Traits(transport="demux", regions=self.regions, wire=self.wire, carried=self.carried)


class Send(_Shim):
    template = "link/send"
    traits, crc_taps = Traits(transport="send"), CRC_TAPS
    words: Stream
    news: Stream
    sent: Stream
    retries: Stream
    window: int
    timeout: int
    datagrams: bool

    def ports(self) -> Ports:
        return {"words": self.words, "news": self.news}, {"wire": self.sent, "retries": self.retries}

    @property
    def rams(self) -> Sequence[Ram]:
        tags = Ram("kept_tags", Integer(TAG_BITS, signed=False), (self.window,))
        return Ram("kept", "uint32_t", (self.window, WORD)), tags


class Receive(_Shim):
    template = "link/receive"
    traits, crc_taps = Traits(transport="receive"), CRC_TAPS
    rams = (
        Ram("ring", "uint32_t", (_RING, WORD)),
        Ram("origins", "uint8_t", (_RING, 2)),
        Ram("tags", "uint16_t", (_RING, FRAME)),
    )
    arriving: Stream
    start: Stream | None
    words: Stream
    news: Stream
    faults: Stream
    wire: int

    def ports(self) -> Ports:
        outputs = {"words": self.words, "news": self.news, "faults": self.faults}
        return {"wire": self.arriving, "start": self.start}, outputs


class Monitor(_Shim):
    template = "link/monitor"
    rams = ()
    commands: Stream
    reports: Stream
    faults: Stream
    retries: Stream
    start: Stream | None
    further_commands: Stream | None
    further_reports: Stream | None
    wire: int  # Its end sends on this wire.
    backlogs: Sequence[Stream] = ()  # Each demux at its end says which channels are blocked.

    def ports(self) -> Ports:
        inputs = {"commands": self.commands, "faults": self.faults, "retries": self.retries}
        backlogs = {f"backlog{n}": stream for n, stream in enumerate(self.backlogs)}
        outputs = {"reports": self.reports, "start": self.start, "further_commands": self.further_commands}
        return {**inputs, "further_reports": self.further_reports, **backlogs}, outputs

    @property
    def traits(self) -> Traits:
        return Traits(transport="monitor", wire=self.wire)

    def sizes(self) -> Sizes:
        numbers = count()
        return {
            "pages": {f"backlog{n}": tuple(islice(numbers, s.lanes)) for n, s in enumerate(self.backlogs)}
        }
