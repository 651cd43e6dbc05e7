"""Finds what a kernel does at once, and gives each such activity a gate.

A kernel that polls ends its step with `if (!(filling || computing)) IDLE();`, which names its activities.
A kernel that blocks has only one.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import permutations
from pathlib import Path

from pycparser import c_ast  # type: ignore[import-untyped]
from pycparser.c_parser import ParseError  # type: ignore[import-untyped]

from gradchain.hwgen.frontend.errors import LoweringError
from gradchain.hwgen.frontend.parser import parse, parse_text, preprocessed, walk
from gradchain.hwgen.frontend.tokens import outline
from gradchain.hwgen.lower import scheduled
from gradchain.hwgen.lower.step import Step, Stream, build_step
from gradchain.hwgen.support.errors import InputError
from gradchain.sim.timed.slicing import drop_data, steers

# Parsing is the slowest part of tracing, and most parts of a file recur in other kernels.
_REMEMBERED_BODIES = 256
_parse_shared = lru_cache(maxsize=4096)(parse_text)  # its results must not be changed


@dataclass(frozen=True)
class GatedStep:
    source: Path
    ports: dict[str, Stream]
    gates: list[Stream]  # an activity moves only if its gate has room, and then writes to it
    stages: dict[str, int]  # Each output is written in this stage.
    at_once: set[tuple[int, int]]  # In each pair of gates, the second sees the first move in that cycle.


def gated_step(source: Path, include_folder: Path, *, pipelined: bool) -> GatedStep:
    """Finding the stages means lowering all the arithmetic, so there are none unless it is `pipelined`."""
    stages = _stages(build_step(parse(source, [include_folder]), str(source))) if pipelined else {}
    try:
        parts = ((head.strip(), body) for head, body in outline(preprocessed(source, [include_folder])))
        *outer, (signature, body) = sorted(parts, key=lambda part: part[0].startswith("void "))
        block, names, at_once = _gated_body(body)
        kernel = c_ast.FuncDef(parse_text(f"{signature};")[0], None, block, block.coord)
        kernel.decl.type.args.params += [_gate(name).decl.type.args.params[0] for name in names]
        items = [item for head, rest in outer for item in _parse_shared(head + rest)]
        streams = build_step(c_ast.FileAST([*items, kernel]), str(source)).streams
    except (ParseError, LoweringError, LookupError, ValueError, AttributeError):
        build_step(parse(source, [include_folder]), str(source))  # This names the line of any fault.
        raise _unnamed_activities(source) from None
    own = len(streams) - len(names)
    if not names and any(stream.is_polled for stream in streams):
        raise _unnamed_activities(source)
    ports = {stream.name: stream for stream in streams[:own]}
    return GatedStep(source, ports, streams[own:], stages, at_once)


def _stages(step: Step) -> dict[str, int]:
    scheduled(step)
    return {port.name: port.transfer.stage for port in step.streams if port.transfer and not port.is_input}


def _calls(syntax: c_ast.Node, name: str) -> bool:
    return isinstance(syntax, c_ast.FuncCall) and syntax.name.name == name


def _activities(statements: list[c_ast.Node]) -> list[str]:
    for item in statements:
        if isinstance(item, c_ast.If) and _calls(item.iftrue, "IDLE"):
            return [part.name for part in walk(item.cond) if isinstance(part, c_ast.ID)]
    return []


@lru_cache(maxsize=_REMEMBERED_BODIES)
def _gated_body(text: str) -> tuple[c_ast.Compound, list[str], set[tuple[int, int]]]:
    """Kernels of one template mostly share a body, because their sizes are constants at file scope."""
    body = parse_text(f"void kernel() {text}")[0].body
    step = body.block_items[-1].stmt
    drop_data(step)
    statements, names = step.block_items, _activities(step.block_items)
    declared = {item.name: item for item in statements if isinstance(item, c_ast.Decl) and item.init}
    places = [statements.index(declared[name]) for name in names]
    at_once = {
        (first, second)
        for first, second in permutations(range(len(names)), 2)
        if steers(names[first], statements[places[first] + 1 : places[second]], statements[places[second]])
    }
    for name in names:
        has_room, tell = _gate(name).body.block_items
        declared[name].init = c_ast.BinaryOp("&&", has_room, declared[name].init, has_room.coord)
        statements.insert(statements.index(declared[name]) + 1, tell)
    return body, names, at_once


@cache
def _gate(activity: str) -> c_ast.FuncDef:
    gate = parse(Path(__file__).with_name("gate.h"), []).ext[0]
    names = {"GATE": f"{activity}_gate", "ACTIVITY": activity}
    for part in walk(gate):
        if isinstance(part, c_ast.ID | c_ast.Decl):
            part.name = names.get(part.name, part.name)
    return gate


def _unnamed_activities(source: Path) -> InputError:
    return InputError(
        f"{source} polls, but does not say what it does at once, so it cannot be timed. End its step with "
        "`if (!(first || second)) IDLE();`, where each is a bool that the step declares and sets once."
    )
