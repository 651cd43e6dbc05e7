"""Builds the kernels and wires of every link."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, islice
from math import ceil
from typing import Any

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.manifest import LaneType, Link
from gradchain.hwgen.plan.links.protocol import (
    BLOCK_DEPTH,
    COMMAND_LANES,
    COMMAND_PORT,
    CRC_TAPS,
    FAULT_LANES,
    FRAMINGS,
    GRANTS_PER_LANE,
    MAX_CHANNELS,
    MAX_WINDOW,
    NARROW,
    NARROW_PER_WORD,
    NEWS_LANES,
    PAGE,
    PAUSE,
    REPORT_LANES,
    REPORT_PORT,
    SHIM_CYCLES,
    WORD,
    Hop,
    cycles_per_hop,
    hop_name,
    hop_number,
    send_window,
    timeout_cycles,
)
from gradchain.hwgen.plan.links.routes import Links, Route, Wire
from gradchain.hwgen.plan.netlist import Kernel, Stream, power_of_two

NARROW_LIMIT = 1 / 8  # flits a cycle
BUNDLE_CHANNELS = 16
BUNDLE_LIMIT = 1 / 2  # flits a cycle
MAX_BEATS = 64  # in a flit
HEADROOM = 2  # a channel's credits let it run at this many times its mean rate
MIN_REGION = 32  # flits; a smaller one would be granted back too often
FIFO_DEPTH = 16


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
    hop_cycles = cycles_per_hop(wire_latency)
    if not routes:
        return Links((), (), hop_cycles, (), ())
    if 2 * hop_cycles > MAX_WINDOW:
        raise InputError(
            f"A wire latency of {wire_latency} cycles is more than a link's sequence numbers can cover. "
            f"The limit is {MAX_WINDOW // 2 - SHIM_CYCLES - PAUSE}."
        )
    last = max(stream.board for route in routes for stream in (route.source, *route.sinks))
    builder = _Builder(samples_per_cycle, wire_latency, link)
    commands = Stream(COMMAND_PORT, 0, "uint16_t", COMMAND_LANES, FIFO_DEPTH)
    reports = Stream(REPORT_PORT, 0, "uint32_t", REPORT_LANES, FIFO_DEPTH)
    monitors = builder.chain_monitors(last, commands, reports)
    for route in routes:
        builder.add_route(route)
    wires = tuple(wire for board in range(last) for wire in builder.add_link(board))
    kernels = (*map(builder.with_backlogs, monitors), *builder.kernels)
    return Links(kernels, wires, hop_cycles, (commands,), (reports,))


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


def _fifo(name: str, board: int, lanes: int, lane_type: LaneType = "uint32_t") -> Stream:
    return Stream(name, board, lane_type, lanes, FIFO_DEPTH)


def _faults(hop: Hop) -> Stream:
    """From the receiver at the end that sends along `hop`, to that end's monitor."""
    return _fifo(f"{hop_name(hop)}_faults", hop[0], FAULT_LANES, "uint16_t")


def _retries(hop: Hop) -> Stream:
    return _fifo(f"{hop_name(hop)}_retries", hop[0], 1, "uint16_t")


def _start(hop: Hop) -> dict[str, Stream]:
    """The port by which the end nearer the host is told the run number."""
    stream = _fifo(f"{hop_name(hop)}_start", hop[0], COMMAND_LANES, "uint16_t")
    return {"start": stream} if hop[0] < hop[1] else {}


@dataclass(frozen=True)
class _Channel:
    """Flits that cross one link."""

    entry: Stream
    exit: Stream
    flits_per_sample: float
    most: float  # the same, in a burst


class _Builder:
    def __init__(self, samples_per_cycle: float, wire_latency: int, link: Link) -> None:
        self.samples_per_cycle = samples_per_cycle
        self.wire_latency, self.link = wire_latency, link
        self.round_trip = 2 * cycles_per_hop(wire_latency)
        self.backlogs: dict[int, list[Stream]] = defaultdict(list)  # by the wire whose channels they describe
        self.kernels: list[Kernel] = []
        self.channels: dict[tuple[Hop, int], list[_Channel]] = defaultdict(list)  # by the flit's width

    def add(
        self, name: str, template: str, inputs: dict[str, Stream], outputs: dict[str, Stream], **sizes: Any
    ) -> None:
        board = next(iter(inputs.values())).board
        self.kernels.append(Kernel(name, template, board, inputs, outputs, sizes))

    def chain_monitors(self, last: int, commands: Stream, reports: Stream) -> list[Kernel]:
        """One at each end of each link, in a chain that crosses the links like any other route."""
        hops = [hop for board in range(last) for hop in ((board, board + 1), (board + 1, board))]
        monitors = []
        for number, hop in enumerate(hops):
            name = hop_name(hop)
            inputs = {"commands": commands, "faults": _faults(hop), "retries": _retries(hop)}
            outputs = {"reports": reports, **_start(hop)}
            if hop != hops[-1]:
                commands = _fifo(f"{name}_further_commands", hop[0], COMMAND_LANES, "uint16_t")
                reports = _fifo(f"{name}_further_reports", hop[0], REPORT_LANES)
                inputs["further_reports"], outputs["further_commands"] = reports, commands
            monitors.append(
                Kernel(f"{name}_monitor", "link/monitor", hop[0], inputs, outputs, {"wire": number})
            )
            if hop[0] < hop[1]:
                far_commands = _fifo(f"{name}_far_commands", hop[1], COMMAND_LANES, "uint16_t")
                far_reports = _fifo(f"{name}_far_reports", hop[1], REPORT_LANES)
                self.add_route(Route(commands, (far_commands,), 0))
                self.add_route(Route(far_reports, (reports,), 0))
                commands, reports = far_commands, far_reports
        return monitors

    def with_backlogs(self, monitor: Kernel) -> Kernel:
        """It hears which channels are blocked from each demux at its end. Each lane of theirs is a page."""
        backlogs = {
            f"backlog{n}": stream for n, stream in enumerate(self.backlogs[monitor.sizes["wire"] ^ 1])
        }
        numbers = count()
        pages = {port: tuple(islice(numbers, stream.lanes)) for port, stream in backlogs.items()}
        return replace(
            monitor, inputs={**monitor.inputs, **backlogs}, sizes={**monitor.sizes, "pages": pages}
        )

    def add_route(self, route: Route) -> None:
        """Pack at the source, pass the flits from hop to hop, and unpack them where there is a sink."""
        source = route.source
        for width in (NARROW, WORD):
            beats, parts = min(32 * width // source.bits, MAX_BEATS), ceil(source.bits / (32 * width))
            flits = route.beats_per_sample * (1 / beats if beats else parts)
            if flits * route.haste * self.samples_per_cycle <= NARROW_LIMIT:
                break
        pack, unpack = ("link/pack", "link/unpack") if beats else ("link/split", "link/join")
        sizes = {"beats_per_flit": beats, "pause": PAUSE} if beats else {"flits_per_beat": parts}
        sinks = {sink.board: sink for sink in route.sinks}
        packed = _fifo(f"{source.name}_flits", source.board, width + 1)
        self.add(f"{source.name}_pack", pack, {"beats": source}, {"flits": packed}, **sizes)

        ends = sorted({min(source.board, *sinks), max(source.board, *sinks)} - {source.board})
        for end, stream in zip(ends, self.copies(packed, len(ends)), strict=True):
            step = 1 if end > source.board else -1
            for board in range(source.board + step, end + step, step):
                arrived = _fifo(f"{source.name}_flits_on{board}", board, width + 1)
                self.channels[(board - step, board), width].append(
                    _Channel(stream, arrived, flits, flits * route.haste)
                )
                stream = arrived
                if board in sinks:
                    copies = self.copies(arrived, 1 if board == end else 2)
                    name = f"{source.name}_unpack_on{board}"
                    self.add(name, unpack, {"flits": copies[0]}, {"beats": sinks[board]}, **sizes)
                    stream = copies[-1]

    def copies(self, flits: Stream, wanted: int) -> list[Stream]:
        if wanted == 1:
            return [flits]
        outputs = {f"out{n}": _fifo(f"{flits.name}_copy{n}", flits.board, flits.lanes) for n in range(wanted)}
        self.add(f"{flits.name}_fork", "kernels/fork", {"in": flits}, outputs)
        return list(outputs.values())

    def add_link(self, board: int) -> list[Wire]:
        """Slow channels are merged into bundles; bundles and fast channels are merged onto the wire."""
        hops = ((board, board + 1), (board + 1, board))
        slow = {hop: self.channels[hop, NARROW] for hop in hops}
        fast = {hop: self.channels[hop, WORD] for hop in hops}
        bundles = max(self.bundles_for(channels) for channels in slow.values())
        for channels in slow.values():
            channels.sort(key=lambda channel: channel.flits_per_sample)
        for n in range(bundles):
            members = {hop: channels[n::bundles] for hop, channels in slow.items()}
            for hop, bundle in self.merge(f"_bundle{n}", NARROW, members).items():
                name = f"{hop_name(hop)}_bundle{n}"
                words = _fifo(f"{name}_words", hop[0], WORD + 1)
                arrived = _fifo(f"{name}_words_on{hop[1]}", hop[1], WORD + 1)
                sizes = {"beats_per_flit": NARROW_PER_WORD, "pause": PAUSE}
                self.add(f"{name}_pack", "link/pack", {"beats": bundle.entry}, {"flits": words}, **sizes)
                self.add(f"{name}_unpack", "link/unpack", {"flits": arrived}, {"beats": bundle.exit}, **sizes)
                fast[hop].append(
                    _Channel(
                        words,
                        arrived,
                        bundle.flits_per_sample / NARROW_PER_WORD,
                        bundle.most / NARROW_PER_WORD,
                    )
                )
        return [self.add_wire(hop, trunk) for hop, trunk in self.merge("", WORD, fast).items()]

    def bundles_for(self, channels: list[_Channel]) -> int:
        load = self.samples_per_cycle * sum(channel.most for channel in channels)
        return ceil(max(len(channels) / BUNDLE_CHANNELS, load / BUNDLE_LIMIT))

    def merge(self, suffix: str, width: int, members: dict[Hop, list[_Channel]]) -> dict[Hop, _Channel]:
        """Add a mux and a demux each way; each way's merged flits carry the other's credits."""
        for hop, channels in members.items():
            if len(channels) > MAX_CHANNELS:
                raise InputError(
                    f"{hop_name(hop)} would need {len(channels)} fast channels; the limit is {MAX_CHANNELS}. "
                    "Use fewer boards, or a lower DSP budget for each."
                )
            channels.sort(key=lambda channel: -channel.most)  # large regions first, to align them
        regions = {hop: self.regions(channels) for hop, channels in members.items()}

        def credits(hop: Hop, kind: str, board: int) -> dict[str, Stream]:
            lanes = ceil(len(members[hop]) / GRANTS_PER_LANE)
            return {kind: _fifo(f"{hop_name(hop)}{suffix}_{kind}", board, lanes)} if lanes else {}

        merged = {}
        for hop, channels in members.items():
            (here, there), back, name = hop, (hop[1], hop[0]), hop_name(hop) + suffix
            sent = _fifo(f"{name}_merged", here, width + 1)
            arrived = _fifo(f"{name}_merged_on{there}", there, width + 1)
            inputs = {f"in{c}": channel.entry for c, channel in enumerate(channels)}
            inputs |= credits(hop, "grants", here) | credits(back, "emptied", here)
            self.add(f"{name}_mux", "link/mux", inputs, {"merged": sent}, regions=regions[hop])
            outputs = {f"out{c}": channel.exit for c, channel in enumerate(channels)}
            outputs |= credits(back, "grants", there) | credits(hop, "emptied", there)
            if channels:
                outputs["backlog"] = _fifo(f"{name}_backlog", there, ceil(len(channels) / PAGE))
                self.backlogs[hop_number(hop)].append(outputs["backlog"])
            sizes = {"regions": regions[hop], "bases": (0, *accumulate(regions[hop]))[:-1]}
            self.add(f"{name}_demux", "link/demux", {"merged": arrived}, outputs, **sizes)
            grants = sum(
                channel.flits_per_sample * 4 / region
                for channel, region in zip(members[back], regions[back], strict=True)
            )
            merged[hop] = _Channel(
                sent,
                arrived,
                grants + sum(c.flits_per_sample for c in channels),
                sum(c.most for c in channels),
            )
        return merged

    def regions(self, channels: list[_Channel]) -> tuple[int, ...]:
        """Each channel's share of a demux's buffer, for channels that come fastest first."""
        # A quarter of a region may be empty but not yet granted.
        full_rate = power_of_two(self.round_trip * 4 / 3)
        rates = (HEADROOM * self.samples_per_cycle * channel.most for channel in channels)
        regions = [min(full_rate, power_of_two(max(MIN_REGION, r * self.round_trip * 4 / 3))) for r in rates]
        # What is left of the last block RAM lets channels run faster in bursts.
        spare = -sum(regions) % BLOCK_DEPTH
        for _ in range(full_rate.bit_length()):
            for c, region in enumerate(regions):
                if region <= spare and region < (regions[c - 1] if c else full_rate):
                    regions[c], spare = 2 * region, spare - region
        return tuple(regions)

    def add_wire(self, hop: Hop, trunk: _Channel) -> Wire:
        (here, there), back, name = hop, (hop[1], hop[0]), hop_name(hop)
        out, into = _fifo(f"{name}_tx", here, WORD), _fifo(f"{name}_rx", there, WORD)
        self.add(
            f"{name}_send",
            "link/send",
            {"words": trunk.entry, "news": _fifo(f"{name}_news", here, NEWS_LANES, "uint16_t")},
            {"wire": out, "retries": _retries(hop)},
            window=send_window(self.wire_latency),
            timeout=timeout_cycles(self.wire_latency),
            datagrams=self.link == "ethernet",
            crc_taps=CRC_TAPS,
        )
        news = _fifo(f"{hop_name(back)}_news", there, NEWS_LANES, "uint16_t")
        self.add(
            f"{name}_receive",
            "link/receive",
            {"wire": into, **_start(back)},
            {"words": trunk.exit, "news": news, "faults": _faults(back)},
            wire=hop_number(hop),
            crc_taps=CRC_TAPS,
        )
        return Wire(name, out, into, trunk.flits_per_sample * FRAMINGS[self.link].stretch)
