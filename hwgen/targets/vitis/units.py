"""Cuts a board into *units*, which AMD's tools compile one by one and join by AXI4-Streams."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

from gradchain.hwgen import manifest
from gradchain.hwgen.boards import Board
from gradchain.hwgen.design.sections import sections
from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.plan.circuit import DEPTH
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.rtl.buses import PAGE_BYTES
from gradchain.hwgen.support.sizes import ceil_div, power_of_two
from gradchain.hwgen.targets.vitis.memory import Group, banks_of, group_movers, host_bank, slr_of

_EDGE_DEPTH = 2  # A stream has this depth if its planned FIFO is in another unit.


@dataclass(frozen=True)
class Port:
    stream: Stream
    is_input: bool
    udp: bool = False  # it has a UDP core's side signals

    @property
    def name(self) -> str:
        return f"{self.stream.name}_port"

    @property
    def bits(self) -> int:
        return power_of_two(max(self.stream.bits, 8))

    @property
    def word(self) -> str:
        return "UdpWord" if self.udp else f"Word<{self.bits}>"


@dataclass(frozen=True)
class Unit:
    name: str
    template: str  # It lies in templates/vitis/units.
    slr: int
    ports: tuple[Port, ...]
    arguments: tuple[str, ...] = ()  # The host sets these. They come first, and none is a VHDL keyword.
    bank: str | None = None  # Its first argument lies in this bank.
    dram_bytes: int = 0  # It has these to itself.
    kernels: tuple[manifest.Kernel, ...] = ()  # It is compiled with their files.
    movers: tuple[Kernel, ...] = ()  # They share its port to DRAM.
    values: Mapping[str, Any] = field(default_factory=dict)  # Its template sees these.

    @property
    def declaration(self) -> str:
        streams = (f"hls::stream<{port.word}> &{port.name}" for port in self.ports)
        return f'extern "C" void {self.name}(\n    ' + ",\n    ".join((*self.arguments, *streams)) + ")"


class End(NamedTuple):
    unit: Unit
    port: Port


@dataclass(frozen=True)
class Connection:
    """This is a stream at a unit's edge. One to a cable, or to a host with no platform, has a single end."""

    writer: End | None = None
    reader: End | None = None

    @property
    def is_inside(self) -> bool:
        return bool(self.writer and self.reader)


@dataclass(frozen=True)
class Cable:
    """Describes a board's end of a cable."""

    qsfp: int
    sent: Stream
    received: Stream


@dataclass(frozen=True)
class BoardUnits:
    name: str
    units: tuple[Unit, ...]
    cables: tuple[Cable, ...]

    @property
    def connections(self) -> dict[str, Connection]:
        """Returns the connections by the names of their streams."""
        found: dict[str, dict[str, End]] = {}
        for unit in self.units:
            for port in unit.ports:
                side = "reader" if port.is_input else "writer"
                found.setdefault(port.stream.name, {})[side] = End(unit, port)
        return {name: Connection(**ends) for name, ends in found.items()}

    @property
    def dram_bases(self) -> list[tuple[Unit, int]]:
        """Returns each memory unit's first byte, where no runtime hands out the memory."""
        users = [unit for unit in self.units if unit.dram_bytes]
        sizes = (ceil_div(unit.dram_bytes, PAGE_BYTES) * PAGE_BYTES for unit in users)
        return list(zip(users, accumulate(sizes, initial=0), strict=False))


def cut_board(
    request: Request,
    period: int,
    kernels: Sequence[Kernel],
    host_ports: Sequence[Port],
    cables: Sequence[Cable],
) -> BoardUnits:
    """`host_ports` are as the host's movers see them. Only a platform has those, and a control unit."""
    card, number = request.board, kernels[0].board
    name, hosted = f"board{number}", card.platform is not None
    movers = [_host_mover(card, port) for port in host_ports] if hosted else []
    stores = [kernel for kernel in kernels if kernel.dram]
    groups = group_movers(request, period, stores, taken=len(movers) + hosted)
    started = [*movers, *_memories(card, name, groups)]  # The host starts these, if there is one.
    gates: dict[str, Stream] = {}
    if hosted:
        halts = [Stream(f"{unit.name}_halt", number, "uint8_t", 1, _EDGE_DEPTH) for unit in started]
        started, gates = _halted(started, halts)
        started.append(control_unit(card, name, halts))
    udp = hosted and card.link == "ethernet"
    datagrams = {end.name for cable in cables for end in (cable.sent, cable.received) if udp}
    dies = _dies(request, name, [kernel for kernel in kernels if not kernel.dram], datagrams, gates)
    return BoardUnits(name, (*dies, *started), tuple(cables))


def control_unit(card: Board, name: str, halts: Sequence[Stream] = ()) -> Unit:
    """Returns the unit that gives the bitstream's identity, and passes the host's halt on."""
    ports, arguments = tuple(Port(halt, False) for halt in halts), ("uint8_t *memory", "uint32_t halt")
    return Unit(f"{name}_control", "control", slr_of(card, 0), ports, arguments, host_bank(card))


def _halted(units: Sequence[Unit], halts: Sequence[Stream]) -> tuple[list[Unit], dict[str, Stream]]:
    """Returns the units with ports for their halts, and the halts that go to dies, by the stream gated.

    A mover from the host cannot give up a write, so its halt goes to the die that it feeds.
    """
    halted, gates = [], {}
    for unit, halt in zip(units, halts, strict=True):
        if unit.ports[0].is_input:
            halted.append(replace(unit, ports=(*unit.ports, Port(halt, True))))
        else:
            halted.append(unit)
            gates[unit.ports[0].stream.name] = halt
    return halted, gates


def _dies(
    request: Request, name: str, kernels: Sequence[Kernel], datagrams: set[str], halts: Mapping[str, Stream]
) -> Iterator[Unit]:
    writers = {stream.name: kernel for kernel in kernels for stream in kernel.outputs.values()}

    def die_of(kernel: Kernel) -> int:
        """A fork that stores nothing goes with its writer, or its stream would cross dies for no reason."""
        if kernel.spec.traits.transport == "fork" and all(s.depth <= DEPTH for s in kernel.outputs.values()):
            writer = writers.get(kernel.inputs["in"].name)
            return die_of(writer) if writer else kernel.die
        return kernel.die

    by_die: dict[int, list[Kernel]] = {}
    for kernel in kernels:
        by_die.setdefault(die_of(kernel), []).append(kernel)
    for die, own in sorted(by_die.items()):
        written = {stream.name: stream for kernel in own for stream in kernel.outputs.values()}
        read = {stream.name: stream for kernel in own for stream in kernel.inputs.values()}
        entering = [
            replace(stream, depth=_EDGE_DEPTH, ultra=False) if stream.name in writers else stream
            for stream in read.values()
            if stream.name not in written
        ]
        ports = (
            *(Port(stream, True, stream.name in datagrams) for stream in entering),
            *(Port(s, False, s.name in datagrams) for s in written.values() if s.name not in read),
            *(Port(halts[stream.name], True) for stream in entering if stream.name in halts),
        )
        fifos = {stream.name: stream for stream in (*entering, *written.values())}
        records = tuple(kernel.described(request.network) for kernel in own)
        values = {"fifos": fifos, "halts": halts, "sections": sections(request.network, records)}
        slr = slr_of(request.board, die)
        yield Unit(f"{name}_die{die}", "die", slr, ports, kernels=records, values=values)


def _host_mover(card: Board, port: Port) -> Unit:
    arguments = (f"{'' if port.is_input else 'const '}Line *memory", "uint32_t beats")
    return Unit(f"move_{port.stream.name}", "move", slr_of(card, 0), (port,), arguments, host_bank(card))


def _memories(card: Board, name: str, groups: Sequence[Group]) -> Iterator[Unit]:
    for index, (group, bank) in enumerate(zip(groups, banks_of(card, groups), strict=True)):
        ports = tuple(
            port
            for mover in group.movers
            for port in (
                Port(mover.inputs["requests"], True),
                Port(mover.inputs["written"], True),
                Port(mover.outputs["fetched"], False),
            )
        )
        arguments = (f"ap_uint<{group.bits}> *memory",)
        slr, values = slr_of(card, group.die), {"group": group}
        yield Unit(
            f"{name}_dram{index}",
            "dram",
            slr,
            ports,
            arguments,
            bank,
            group.bytes,
            movers=group.movers,
            values=values,
        )
