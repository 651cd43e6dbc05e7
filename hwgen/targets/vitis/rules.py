"""Checks the rules of AMD's tools that g++ cannot see, on the text that those tools will get."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import dropwhile
from typing import get_args

from gradchain.hwgen.boards import Board
from gradchain.hwgen.frontend.declarations import rams
from gradchain.hwgen.frontend.tokens import Code, outline, separated
from gradchain.hwgen.kernels.stream import lane_bits
from gradchain.hwgen.manifest import LaneType
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.sizes import MAX_LINK_BITS, MAX_STREAM_BITS
from gradchain.hwgen.targets.vitis.link_rules import AxisPort, Ports, broken_link_rules
from gradchain.hwgen.targets.vitis.units import BoardUnits, Unit

_UDP_BITS = 512  # This is the width of UdpWord in ports.h.
_SHOWN = 8  # A refusal lists this many problems.
_REMEMBERED_BODIES = 1024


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
        functions = [parts for parts in outline(files[f"{board.name}/units/{unit.name}.cpp"]) if parts[1]]
        for head, _ in functions:
            declared |= _declared_ports(unit, Code(head))
        for name, (bits, _) in declared.get(unit.name, {}).items():
            if bits > MAX_LINK_BITS:
                yield f"{unit.name}.{name} is {bits} bits wide; the limit between units is {MAX_LINK_BITS}"
        if unit.kernels:
            code = Code("".join(body for _, body in functions))
            yield from _streams(unit, code, fifos := _fifos(code))
            depths |= {name: int(depth) for name, _, _, depth in fifos}
        for kernel in unit.kernels:
            if "RAM" in (source := files[kernel.file]):
                for _, body in outline(source):
                    yield from (f"{kernel.name} {problem}" for problem in _second_reads(body))
    yield from _store_depths(board, depths)
    if card.platform:
        settings = "\n".join(files[f"{board.name}/{name}"] for name in ("link.cfg", "place.cfg"))
        yield from broken_link_rules(card, board, declared, settings)


def _declared_ports(unit: Unit, head: Code) -> dict[str, Ports]:
    """Returns a function's streams under its name, if it is a unit's top function."""
    if not head.find('"C"'):
        return {}
    *_, function, parameters = head.outermost
    reads, ports = {port.name: port.is_input for port in unit.ports}, {}
    for parameter in separated(parameters.inner):
        match [token.text for token in parameter]:
            case ["hls", "::", "stream", "<", "Word", "<", bits, ">>", "&", name] if bits.isdecimal():
                ports[name] = AxisPort(int(bits), reads.get(name, True))
            case ["hls", "::", "stream", "<", "UdpWord", ">", "&", name]:
                ports[name] = AxisPort(_UDP_BITS, reads.get(name, True))
    return {function.text: ports}


def _fifos(code: Code) -> list[list[str]]:
    """Returns the name, type, lanes and depth of each FIFO whose sizes are plain numbers."""
    listed = (call.arguments for call in code.calls("FIFO"))
    return [fifo for fifo in listed if [size.isdecimal() for size in fifo[2:]] == [True, True]]


def _streams(unit: Unit, code: Code, fifos: list[list[str]]) -> Iterator[str]:
    inputs = {kernel.name: len(kernel.inputs) for kernel in unit.kernels}
    readers = Counter(name for call in code.calls("LEAVE") for name in call.arguments[:1])
    writers = Counter(name for call in code.calls("ENTER", "ADMIT") for name in call.arguments[:1])
    for call in code.calls("TASK", "LINK_TASK"):
        kernel, *streams = call.arguments or ["a task with no name"]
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


@lru_cache(maxsize=_REMEMBERED_BODIES)
def _second_reads(body: str) -> list[str]:
    """Each RAM is bound to a memory with one port for reads and one for writes."""
    code, problems = Code(body), []
    for ram in rams(code):
        addresses = set()
        for use in code.find(ram.name):
            after = next(dropwhile(lambda token: token.text == "[", use.onward()), None)
            if use.next and use.next.text == "[" and not (after and after.text == "="):
                addresses.add("".join(code.spelling(use.next.inner).split()))
        if len(addresses) > 1:
            places = " and at ".join(sorted(addresses))
            problems.append(f"reads {ram.name} at {places}, but it has one read port")
    return problems


def _store_depths(board: BoardUnits, depths: Mapping[str, int]) -> Iterator[str]:
    """A port that waited for one store would stop the others that share it."""
    for unit in board.units:
        for mover in unit.movers:
            assert mover.dram
            for name in (mover.inputs["written"].name, mover.outputs["fetched"].name):
                if name in depths and depths[name] < 2 * mover.dram.burst:
                    yield f"{name} has a depth of {depths[name]}, and needs two bursts of {mover.dram.burst}"
