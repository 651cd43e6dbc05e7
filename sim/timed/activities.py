"""Finds what a kernel does at once, and gives each such activity a gate.

A kernel that polls ends its step with `if (!(filling || computing)) IDLE();`, which names its activities.
A kernel that blocks has only one.
"""

from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pycparser import c_ast  # type: ignore[import-untyped]

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.lower.balance import balance
from gradchain.hwgen.lower.banks import make_banks
from gradchain.hwgen.lower.registers import find_register_controls
from gradchain.hwgen.lower.schedule import Schedule
from gradchain.hwgen.lower.source import parse, walk
from gradchain.hwgen.lower.step import Step, Stream, build_step
from gradchain.sim.timed.slicing import drop_data


@dataclass(frozen=True)
class GatedStep:
    source: Path
    ports: dict[str, Stream]
    gates: list[Stream]  # an activity moves only if its gate has room, and then writes to it
    stages: dict[str, int]  # in which each output is written


def gated_step(source: Path, include_folder: Path, *, pipelined: bool) -> GatedStep:
    """Finding the stages means lowering all the arithmetic, so there are none unless it is `pipelined`."""
    tree = parse(source, [include_folder])
    stages = _stages(build_step(tree, str(source))) if pipelined else {}
    kernel = next(
        item for item in tree.ext if isinstance(item, c_ast.FuncDef) and "static" not in item.decl.storage
    )
    step = kernel.body.block_items[-1].stmt
    drop_data(step)
    statements = step.block_items
    names = _activities(statements)
    for name in names:
        _add_gate(kernel, statements, name, source)
    streams = build_step(tree, str(source)).streams
    own = len(streams) - len(names)
    if not names and any(stream.is_polled for stream in streams):
        raise _unnamed_activities(source)
    return GatedStep(source, {stream.name: stream for stream in streams[:own]}, streams[own:], stages)


def _stages(step: Step) -> dict[str, int]:
    balance(step.roots)
    find_register_controls(step.roots)
    Schedule(step, make_banks(step))
    return {port.name: port.transfer.stage for port in step.streams if port.transfer and not port.is_input}


def _calls(syntax: c_ast.Node, name: str) -> bool:
    return isinstance(syntax, c_ast.FuncCall) and syntax.name.name == name


def _activities(statements: list[c_ast.Node]) -> list[str]:
    for item in statements:
        if isinstance(item, c_ast.If) and _calls(item.iftrue, "IDLE"):
            return [part.name for part in walk(item.cond) if isinstance(part, c_ast.ID)]
    return []


def _add_gate(kernel: c_ast.FuncDef, statements: list[c_ast.Node], name: str, source: Path) -> None:
    declared = next((item for item in statements if isinstance(item, c_ast.Decl) and item.name == name), None)
    if declared is None or declared.init is None:
        raise _unnamed_activities(source)
    gate, names = deepcopy(_gate()), {"GATE": f"{name}_gate", "ACTIVITY": name}
    for part in walk(gate):
        if isinstance(part, c_ast.ID | c_ast.Decl):
            part.name = names.get(part.name, part.name)
    has_room, tell = gate.body.block_items
    kernel.decl.type.args.params += gate.decl.type.args.params
    declared.init = c_ast.BinaryOp("&&", has_room, declared.init, declared.coord)
    statements.insert(statements.index(declared) + 1, tell)


@cache
def _gate() -> c_ast.FuncDef:
    return parse(Path(__file__).with_name("gate.h"), []).ext[0]


def _unnamed_activities(source: Path) -> InputError:
    return InputError(
        f"{source} polls, but does not say what it does at once, so it cannot be timed. End its step with "
        "`if (!(first || second)) IDLE();`, where each is a bool that the step declares and sets once."
    )
