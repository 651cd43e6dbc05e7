"""Lowers a kernel's C++ to a SystemVerilog pipeline that takes one step a cycle. See docs/lowering.md."""

from collections.abc import Sequence
from pathlib import Path

from gradchain.hwgen.frontend.errors import Location, LoweringError
from gradchain.hwgen.frontend.parser import parse
from gradchain.hwgen.lower.balance import balance
from gradchain.hwgen.lower.banks import Bank, make_banks
from gradchain.hwgen.lower.critical_path import shorten_critical_paths
from gradchain.hwgen.lower.module import Memory, Module, Port
from gradchain.hwgen.lower.registers import find_register_controls
from gradchain.hwgen.lower.schedule import Schedule
from gradchain.hwgen.lower.step import Step, build_step
from gradchain.hwgen.lower.timing import TICKS_PER_NS
from gradchain.hwgen.lower.verilog import Pipeline
from gradchain.hwgen.render import TEMPLATES

__all__ = ["LoweringError", "Memory", "Module", "Port", "library", "lower", "scheduled"]


def lower(path: Path, include_folders: Sequence[Path] = ()) -> Module:
    """Lowers the one kernel in a file. Includes are sought beside it, and then in the folders."""
    try:
        return _lower(path, include_folders)
    except RecursionError:
        raise LoweringError(
            Location(str(path), 1), "an expression or a branch is nested too deeply"
        ) from None


def scheduled(step: Step) -> tuple[Schedule, list[Bank]]:
    """Rewrites the step's graph for speed, and gives each of its nodes a stage."""
    balance(step.roots)
    find_register_controls(step.roots)
    shorten_critical_paths(step)
    banks = make_banks(step)
    return Schedule(step, banks), banks


def _lower(path: Path, include_folders: Sequence[Path]) -> Module:
    step = build_step(parse(path, include_folders), str(path))
    schedule, banks = scheduled(step)
    pipeline = Pipeline(step, schedule)
    return Module(
        name=step.name,
        verilog=pipeline.text(path),
        ports=tuple(
            Port(
                port.name, "input" if port.is_input else "output", port.type.name, port.lanes, port.type.bits
            )
            for port in step.streams
        ),
        depth=schedule.depth,
        memories=tuple(Memory(bank.name, bank.depth, bank.read.width, bank.in_luts) for bank in banks),
        multipliers=pipeline.multipliers,
        flip_flops=pipeline.flip_flops,
        longest_path_ns=schedule.longest_path / TICKS_PER_NS,
    )


def library() -> dict[str, str]:
    """Returns the files that every lowered module needs, by name. A design takes one copy."""
    return {"stream_fifo.sv": (TEMPLATES / "rtl" / "stream_fifo.sv").read_text(encoding="utf-8")}
