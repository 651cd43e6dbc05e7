"""Builds the kernels and wires of every link."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

from gradchain.hwgen.design.naming import on_board
from gradchain.hwgen.kernels.base import Kernel, KernelSpec, place
from gradchain.hwgen.kernels.links import Demux, Mux, Pack, Receive, Rejoin, Send, Split, Unpack
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Link
from gradchain.hwgen.plan.circuit import forked
from gradchain.hwgen.plan.links import monitors
from gradchain.hwgen.plan.links.credits import GRANTS_PER_REGION, buffer_regions
from gradchain.hwgen.plan.links.fifos import link_fifo
from gradchain.hwgen.plan.links.routes import Links, Route, Wire
from gradchain.hwgen.protocol.links import (
    FRAMINGS,
    GRANTS_PER_LANE,
    MAX_CHANNELS,
    MAX_WIRE_LATENCY,
    NARROW,
    NARROW_PER_WORD,
    NEWS_LANES,
    PAGE,
    WORD,
    Hop,
    cycles_per_hop,
    hop_name,
    hops_after,
    send_window,
    timeout_cycles,
    wire_number,
)
from gradchain.hwgen.support.errors import InputError

_MAX_BEATS = 64  # in a flit, so that its tag can count them
_SLOW_RATE = 1 / 8  # narrow flits a cycle, above which a stream gets a fast channel
_BUNDLE_RATE = 1 / 2  # narrow flits a cycle that a bundle is filled to. Its mux moves one
_BUNDLE_CHANNELS = 16  # at most, since a mux chooses among them in one cycle


def connect(
    routes: Sequence[Route],
    *,
    boards: int,
    samples_per_cycle: float,
    wire_latency: int,
    link: Link = "serial",
) -> Links:
    """Build the links from the first board, where the host is, to the last that any route reaches."""
    for route in routes:
        _check(route, boards)
    if not routes:
        return Links((), (), (), ())
    if wire_latency > MAX_WIRE_LATENCY:
        raise InputError(
            f"A wire latency of {wire_latency} cycles is more than a link's sequence numbers can cover. "
            f"The limit is {MAX_WIRE_LATENCY}."
        )
    last = max(stream.board for route in routes for stream in (route.source, *route.sinks))
    watching, status_routes = monitors.chain_monitors(last)
    builder = _Builder(samples_per_cycle, wire_latency, link)
    for route in (*status_routes, *routes):
        builder.add_route(route)
    wires = tuple(wire for board in range(last) for wire in builder.add_link(board))
    complete = (
        _shim(f"{hop_name(end)}_monitor", end[0], replace(monitor, backlogs=builder.backlogs[end]))
        for end, monitor in watching.items()
    )
    return Links((*complete, *builder.kernels), wires, (monitors.HOST_COMMANDS,), (monitors.HOST_REPORTS,))


def _shim(name: str, board: int, spec: KernelSpec) -> Kernel:
    return place(name, spec, board, part="links")


def _check(route: Route, boards: int) -> None:
    source = route.source
    places = [stream.board for stream in (source, *route.sinks)]
    if not route.sinks or len(set(places)) < len(places) or not all(0 <= b < boards for b in places):
        raise ValueError(f"{source.name}: a route joins different boards of the {boards}, not {places}")
    if source.bits > 32 * WORD or source.bits > 32 * source.lanes:
        raise ValueError(f"{source.name}: a link takes {32 * WORD} bits a beat and 32 a lane at most")
    for sink in route.sinks:
        if (sink.type, sink.lanes) != (source.type, source.lanes):
            raise ValueError(f"{sink.name} does not have the type and lanes of {source.name}")


class _Packing(NamedTuple):
    """Says how a stream's beats become flits of one width."""

    width: int  # lanes
    flits_per_beat: float
    beats_per_flit: float
    kinds: tuple[type[Pack], type[Pack]]  # into flits, and out of them


def _packing(beat_bits: int, width: int) -> _Packing:
    if beats := min(32 * width // beat_bits, _MAX_BEATS):
        return _Packing(width, 1 / beats, beats, (Pack, Unpack))
    parts = ceil(beat_bits / (32 * width))
    return _Packing(width, parts, 1 / parts, (Split, Rejoin))


@dataclass(frozen=True)
class _Channel:
    """A channel carries flits across one link."""

    carried: str  # the name of the stream whose beats they hold
    entry: Stream
    exit: Stream
    flits_per_sample: float
    in_burst: float  # the same, at the rate that it must be able to reach


class _Way(NamedTuple):
    """Holds the channels from one mux to its demux."""

    name: str
    hop: Hop
    channels: list[_Channel]
    regions: tuple[int, ...]

    @property
    def grants_per_sample(self) -> float:
        return sum(
            channel.flits_per_sample * GRANTS_PER_REGION / region
            for channel, region in zip(self.channels, self.regions, strict=True)
        )

    def credits(self, port: str, board: int) -> Stream | None:
        """Its credits leave its demux as `emptied`, cross the other way, and reach its mux as `grants`."""
        lanes = ceil(len(self.channels) / GRANTS_PER_LANE)
        return link_fifo(f"{self.name}_{port}", board, lanes) if lanes else None


class _Builder:
    def __init__(self, samples_per_cycle: float, wire_latency: int, link: Link) -> None:
        self.samples_per_cycle = samples_per_cycle
        self.wire_latency, self.link = wire_latency, link
        self.backlogs: dict[Hop, list[Stream]] = defaultdict(list)  # by the end whose monitor reads them
        self.kernels: list[Kernel] = []
        self.channels: dict[tuple[Hop, int], list[_Channel]] = defaultdict(list)  # by the flit's width

    def add(self, name: str, board: int, spec: KernelSpec) -> None:
        self.kernels.append(_shim(name, board, spec))

    def add_route(self, route: Route) -> None:
        """Pack at the source, pass the flits from hop to hop, and unpack them where there is a sink."""
        source = route.source
        packing = _packing(source.bits, NARROW)
        if (
            route.beats_per_sample * packing.flits_per_beat * route.burst_factor * self.samples_per_cycle
            > _SLOW_RATE
        ):
            packing = _packing(source.bits, WORD)
        width, flits_per_beat, beats_per_flit, (pack, unpack) = packing
        flits = route.beats_per_sample * flits_per_beat
        sinks = {sink.board: sink for sink in route.sinks}
        packed = link_fifo(f"{route.name}_flits", source.board, width + 1)
        self.add(f"{route.name}_pack", source.board, pack(source, packed, beats_per_flit))

        ends = sorted({min(source.board, *sinks), max(source.board, *sinks)} - {source.board})
        for end, stream in zip(ends, self.copies(packed, len(ends)), strict=True):
            step = 1 if end > source.board else -1
            for board in range(source.board + step, end + step, step):
                arrived = link_fifo(on_board(packed.name, board), board, width + 1)
                self.channels[(board - step, board), width].append(
                    _Channel(source.name, stream, arrived, flits, flits * route.burst_factor)
                )
                stream = arrived
                if board in sinks:
                    copies = self.copies(arrived, 1 if board == end else 2)
                    name = on_board(f"{route.name}_unpack", board)
                    self.add(name, board, unpack(sinks[board], copies[0], beats_per_flit))
                    stream = copies[-1]

    def copies(self, flits: Stream, wanted: int) -> list[Stream]:
        return forked(self.kernels, flits.name, flits, wanted, None, "links")

    def add_link(self, board: int) -> list[Wire]:
        """Slow channels are merged into bundles; bundles and fast channels are merged onto the wire."""
        hops = hops_after(board)
        slow = {hop: self.channels[hop, NARROW] for hop in hops}
        fast = {hop: self.channels[hop, WORD] for hop in hops}
        bundles = max(self.bundles_for(channels) for channels in slow.values())
        for channels in slow.values():
            channels.sort(key=lambda channel: channel.flits_per_sample)  # so that dealing evens the loads
        for n in range(bundles):
            members = {hop: channels[n::bundles] for hop, channels in slow.items()}
            for hop, merged in self.merge(f"_bundle{n}", NARROW, members).items():
                fast[hop].append(self.widen(f"{hop_name(hop)}_bundle{n}", hop, merged))
        return [self.add_wire(hop, trunk) for hop, trunk in self.merge("", WORD, fast).items()]

    def bundles_for(self, channels: list[_Channel]) -> int:
        load = self.samples_per_cycle * sum(channel.in_burst for channel in channels)
        return ceil(max(len(channels) / _BUNDLE_CHANNELS, load / _BUNDLE_RATE))

    def widen(self, name: str, hop: Hop, bundle: _Channel) -> _Channel:
        """Turns a bundle's flits, tags and all, into the beats of a fast channel."""
        words = link_fifo(f"{name}_words", hop[0], WORD + 1)
        arrived = link_fifo(on_board(words.name, hop[1]), hop[1], WORD + 1)
        self.add(f"{name}_pack", hop[0], Pack(bundle.entry, words, NARROW_PER_WORD))
        self.add(f"{name}_unpack", hop[1], Unpack(bundle.exit, arrived, NARROW_PER_WORD))
        mean, burst = bundle.flits_per_sample / NARROW_PER_WORD, bundle.in_burst / NARROW_PER_WORD
        return _Channel(name, words, arrived, mean, burst)

    def merge(self, suffix: str, width: int, members: dict[Hop, list[_Channel]]) -> dict[Hop, _Channel]:
        """Add a mux and a demux each way; each way's merged flits carry the other's credits."""
        ways = {hop: self.way(hop, suffix, channels) for hop, channels in members.items()}
        return {hop: self.add_mux_and_demux(way, ways[hop[::-1]], width) for hop, way in ways.items()}

    def way(self, hop: Hop, suffix: str, channels: list[_Channel]) -> _Way:
        if len(channels) > MAX_CHANNELS:
            raise InputError(
                f"{hop_name(hop)} would need {len(channels)} fast channels; the limit is {MAX_CHANNELS}. "
                "Use fewer boards, or a lower DSP budget for each."
            )
        channels = sorted(channels, key=lambda channel: -channel.in_burst)
        rates = (self.samples_per_cycle * channel.in_burst for channel in channels)
        regions = buffer_regions(rates, 2 * cycles_per_hop(self.wire_latency))
        return _Way(hop_name(hop) + suffix, hop, channels, regions)

    def add_mux_and_demux(self, way: _Way, back: _Way, width: int) -> _Channel:
        name, (here, there), channels, regions = way
        sent = link_fifo(f"{name}_merged", here, width + 1)
        credits = way.credits("grants", here), back.credits("emptied", here)
        self.add(f"{name}_mux", here, Mux([channel.entry for channel in channels], sent, *credits, regions))

        arrived, backlog = link_fifo(on_board(sent.name, there), there, width + 1), None
        if channels:
            backlog = link_fifo(f"{name}_backlog", there, ceil(len(channels) / PAGE))
            self.backlogs[back.hop].append(backlog)
        credits = back.credits("grants", there), way.credits("emptied", there)
        exits, carried = [each.exit for each in channels], tuple(each.carried for each in channels)
        demux = Demux(exits, arrived, *credits, regions, backlog, wire_number(way.hop), carried)
        self.add(f"{name}_demux", there, demux)

        flits = back.grants_per_sample + sum(channel.flits_per_sample for channel in channels)
        return _Channel(name, sent, arrived, flits, sum(channel.in_burst for channel in channels))

    def add_wire(self, hop: Hop, trunk: _Channel) -> Wire:
        (here, there), back, name = hop, hop[::-1], hop_name(hop)
        out, into = link_fifo(f"{name}_tx", here, WORD), link_fifo(f"{name}_rx", there, WORD)
        news = link_fifo(f"{name}_news", here, NEWS_LANES, "uint16_t")
        timing = send_window(self.wire_latency), timeout_cycles(self.wire_latency)
        send = Send(trunk.entry, news, out, monitors.retries(hop), *timing, datagrams=self.link == "ethernet")
        self.add(f"{name}_send", here, send)
        news = link_fifo(f"{hop_name(back)}_news", there, NEWS_LANES, "uint16_t")
        receive = Receive(
            into, monitors.start(back), trunk.exit, news, monitors.faults(back), wire_number(hop)
        )
        self.add(f"{name}_receive", there, receive)
        return Wire(name, out, into, trunk.flits_per_sample * FRAMINGS[self.link].stretch)
