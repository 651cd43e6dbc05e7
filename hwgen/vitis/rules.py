"""The rules of AMD's tools that g++ cannot see. They are checked on the text that those tools will get."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

from gradchain.hwgen.boards import Board
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.manifest import LaneType
from gradchain.hwgen.plan.netlist import Kernel, lane_bits
from gradchain.hwgen.sizes import MAX_LINK_BITS, MAX_STREAM_BITS
from gradchain.hwgen.vitis.link_rules import AxisPort, Ports, broken_link_rules
from gradchain.hwgen.vitis.units import BoardUnits, Unit

_UDP_BITS = 512  # UdpWord in ports.h
_SHOWN = 8  # problems


def _word(text: str) -> str:
    """A pattern for text at the start of a word. One that opens with \\b is searched far more slowly."""
    return rf"{text}(?<=\b{text})"


_FIFO = re.compile(_word("FIFO") + r"\((\w+), (\w+), (\d+), (\d+)\)")


def check_board(card: Board, board: BoardUnits, files: Mapping[str, str]) -> None:
    if problems := list(broken_rules(card, board, files)):
        more = f"\n  and {len(problems) - _SHOWN} more" if len(problems) > _SHOWN else ""
        raise InputError(
            f"AMD's tools would refuse {board.name}, or build it wrongly:\n  "
            + "\n  ".join(problems[:_SHOWN])
            + f"{more}\nCorrect your templates or board file, if you gave any, or else use more boards."
        )


def broken_rules(card: Board, board: BoardUnits, files: Mapping[str, str]) -> Iterator[str]:
    declared, depths = dict[str, Ports](), dict[str, int]()
    for unit in board.units:
        text = _code(files[f"{board.name}/units/{unit.name}.cpp"])
        declared |= _declared_ports(unit, text)
        for name, (bits, _) in declared.get(unit.name, {}).items():
            if bits > MAX_LINK_BITS:
                yield f"{unit.name}.{name} is {bits} bits wide; the limit between units is {MAX_LINK_BITS}"
        if unit.kernels:
            yield from _streams(unit, text)
            depths |= {name: int(depth) for name, _, _, depth in _FIFO.findall(text)}
        for kernel in unit.kernels:
            yield from _rams(kernel, files[f"{board.name}/{kernel.name}.cpp"])
    yield from _store_depths(board, depths)
    if card.platform:
        settings = "\n".join(files[f"{board.name}/{name}"] for name in ("link.cfg", "place.cfg"))
        yield from broken_link_rules(card, board, declared, settings)


def _declared_ports(unit: Unit, text: str) -> dict[str, Ports]:
    """By the name of the file's top function, if it has one."""
    if not (top := re.search(r'extern "C" void (\w+)\(([^)]*)\)', text)):
        return {}
    reads = {port.name: port.is_input for port in unit.ports}
    ports = re.findall(r"hls::stream<(?:Word<(\d+)>|UdpWord)> &(\w+)", top[2])
    return {top[1]: {name: AxisPort(int(bits or _UDP_BITS), reads.get(name, True)) for bits, name in ports}}


def _code(text: str) -> str:
    return re.sub(r"//.*", "", text)


def _streams(unit: Unit, text: str) -> Iterator[str]:
    fifos = _FIFO.findall(text)
    inputs = {kernel.name: len(kernel.inputs) for kernel in unit.kernels}
    readers = Counter(re.findall(_word("LEAVE") + r"\((\w+)", text))
    writers = Counter(re.findall(_word("(?:ENTER|ADMIT)") + r"\((\w+)", text))
    for call in re.findall(_word("TASK") + r"\(([^)]*)\)", text):
        kernel, *streams = re.findall(r"\w+", call) or ["a task with no name"]
        if kernel not in inputs:
            yield f"{unit.name} starts {kernel}, which is not one of its kernels"
            continue
        readers.update(streams[: inputs[kernel]])
        writers.update(streams[inputs[kernel] :])
    for name in sorted({*readers, *writers} - {fifo[0] for fifo in fifos}):
        yield f"{unit.name} uses {name}, which it does not declare"
    for name, lane_type, lanes, depth in fifos:
        if (writers[name], readers[name]) != (1, 1):
            yield f"{name} has {writers[name]} writers and {readers[name]} readers, and needs one of each"
        if lane_type not in get_args(LaneType):
            yield f"{name} has lanes of {lane_type}, which is none of {', '.join(get_args(LaneType))}"
        elif (bits := int(lanes) * lane_bits(lane_type)) > MAX_STREAM_BITS:
            yield f"{name} is {bits} bits wide; the limit is {MAX_STREAM_BITS}"
        if int(depth) < 2:
            yield f"{name} has a depth of {depth}, and needs 2 to move a beat in every cycle"


def _rams(kernel: Kernel, source: str) -> Iterator[str]:
    """Each is bound to a RAM with one port for reads and one for writes."""
    if "RAM(" not in source:
        return
    text = _code(source)
    for name in re.findall(_word("RAM") + r"\(.*?, (\w+), \[", text):
        addresses = set()
        for access in re.finditer(_word(name) + r"(?=\[)", text):
            subscripts, end = _subscripts(text, access.end())
            if not re.match(r"\s*=[^=]", text[end : end + 16]):
                addresses.add(re.sub(r"\s", "", subscripts[0]))
        if len(addresses) > 1:
            places = " and at ".join(sorted(addresses))
            yield f"{kernel.name} reads {name} at {places}, but it has one read port"


def _subscripts(text: str, at: int) -> tuple[list[str], int]:
    """Those that start at `at`, and where they end."""
    found, depth, start = [], 0, at
    while at < len(text) and (depth or text[at] == "["):
        depth += (text[at] == "[") - (text[at] == "]")
        at += 1
        if not depth:
            found.append(text[start + 1 : at - 1])
            start = at
    return found or [""], at


def _store_depths(board: BoardUnits, depths: Mapping[str, int]) -> Iterator[str]:
    """A port that waited for one store would stop the others that share it."""
    for unit in board.units:
        for mover in unit.values["group"].movers if unit.template == "dram" else ():
            for name in (mover.inputs["written"].name, mover.outputs["fetched"].name):
                if name in depths and depths[name] < 2 * mover.dram.burst:
                    yield f"{name} has a depth of {depths[name]}, and needs two bursts of {mover.dram.burst}"
