"""Lays a scheduled step out as a free-running pipeline, in which only stage 0 ever waits."""

import textwrap
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from gradchain.hwgen.frontend.errors import Location
from gradchain.hwgen.lower.banks import Bank
from gradchain.hwgen.lower.listing import Listing, in_natural_order
from gradchain.hwgen.lower.logic import Logic, index_width, table_width
from gradchain.hwgen.lower.naming import Names, name_signals
from gradchain.hwgen.lower.node import WIRING, Node, Op, Table
from gradchain.hwgen.lower.schedule import Schedule
from gradchain.hwgen.lower.signals import Signal, Signals, literal, negation
from gradchain.hwgen.lower.step import Step, Stream
from gradchain.hwgen.render import render

_LINE = 110

_Assignment = tuple[str, str]  # It pairs a signal with its value.
_ByLine = dict[Location, list[tuple[str, str, str]]]  # Each assignment comes after its loops' turn.


@dataclass
class _States:
    """These registers are cleared and enabled together."""

    clear: str
    enable: str
    members: list[tuple[str, str, str]] = field(default_factory=list)  # Each is (name, cleared, next).


@dataclass
class _Stage:
    """Holds what one stage computes, and what it hands to the next."""

    held: list[tuple[str, str]] = field(default_factory=list)  # Each state comes with its declaration.
    declarations: list[tuple[str, str]] = field(default_factory=list)  # So does each other signal.
    wires: _ByLine = field(default_factory=lambda: defaultdict(list))
    states: dict[tuple[Node, ...], _States] = field(default_factory=dict)
    results: _ByLine = field(default_factory=lambda: defaultdict(list))
    delays: list[_Assignment] = field(default_factory=list)


def _live(stage: int) -> str:
    return f"live[{stage}]" if stage else "fire"


class Pipeline:
    def __init__(self, step: Step, schedule: Schedule) -> None:
        self.flip_flops = 0
        self.multipliers = 0
        self._step, self._depth = step, schedule.depth
        order = schedule.order
        uses = Counter(source for node in order for source in node.sources) + Counter(step.roots)
        self._signals = Signals()
        self._logic = Logic(self._signals, uses)
        self._stages = [_Stage() for _ in range(schedule.depth + 2)]  # a read may land past the last
        self._unused: list[str] = []
        self._last_live = 0
        self._shared_factors = _shared_factors(order)
        ram_names = Names()
        self._ram_names = {bank.read: ram_names.claim(f"{bank.name}_ram") for bank in schedule.banks}

        # Users come first, since they decide how many bits of each operand are worth computing.
        self._start_conditions = [text for stream in step.streams if (text := self._start_condition(stream))]
        self._inputs = [self._input(stream) for stream in step.streams if stream.is_input]
        self._outputs = [self._output(stream) for stream in step.streams if not stream.is_input]
        self._banks = [self._bank(bank) for bank in schedule.banks]
        values = self._values(schedule)
        ports = [stream.can_move for stream in step.streams]
        ports += [stream.data for stream in step.streams if stream.is_input]
        nodes = [*ports, *(node for node in order if node in values)]
        names = name_signals(nodes, order, step, schedule.banks)
        for node in nodes:
            self._lay_out(node, names[node], values.get(node, ""))

    def text(self, source: Path) -> str:
        text = render(
            "rtl/kernel.sv.j2",
            name=self._step.name,
            depth=self._depth,
            streams=self._step.streams,
            tables=[_table(name, table) for table, name in self._logic.tables.items()],
            stages=self._stages,
            last_live=self._last_live,
            start_conditions=self._start_conditions,
            inputs=self._inputs,
            outputs=self._outputs,
            banks=self._banks,
            unused=self._unused,
            by_line=Listing(source, self._step.lines).by_line,
            by_name=in_natural_order,
        )
        return "".join(map(_fold, self._signals.resolve(text).splitlines(keepends=True)))

    def _values(self, schedule: Schedule) -> dict[Node, str]:
        """Returns the expression of each node that needs a signal. A state's is its next value."""
        banks = {bank.read: bank for bank in schedule.banks}
        values = {node: self._state(node) for node in schedule.order if node.op is Op.STATE}
        for node in reversed(schedule.order):
            if node in banks:
                address = self._logic.operand(node.operands[0], index_width(banks[node].depth), node.stage)
                values[node] = f"{self._ram_names[node]}[{address}]"
            elif node.operands and node in self._signals.used:
                values[node] = self._logic.expression(node, self._width(node))
        return values

    def _when(self, condition: Node, stage: int) -> str:
        """Spells the test that a step is in this stage, and that the condition holds for it."""
        self._last_live = max(self._last_live, stage)
        if condition.is_constant:
            return _live(stage) if condition.lo else "1'b0"
        return f"{_live(stage)} && {self._logic.operand(condition, 1, stage)}"

    def _start_condition(self, stream: Stream) -> str | None:
        if stream.waits is None or stream.waits.hi == 0:
            return None
        can_move = self._logic.operand(stream.can_move, 1, 0)
        if stream.waits.is_constant:
            return can_move
        return f"({can_move} || {negation(self._logic.operand(stream.waits, 1, 0))})"

    def _input(self, stream: Stream) -> dict[str, object]:
        return {"name": stream.name, "ready": self._when(stream.transfer, 0) if stream.transfer else "1'b0"}

    def _output(self, stream: Stream) -> dict[str, object]:
        width, push = stream.data.width, stream.transfer
        stage = push.stage if push else 0
        return {
            "name": stream.name,
            "width": width,
            "stage": stage,
            "live": _live(stage),
            "push": self._when(push.operands[0], stage) if push else "1'b0",
            "beat": self._logic.word(push.operands[1:], stream.type.bits, stage) if push else "'0",
        }

    def _state(self, state: Node) -> str:
        assert state.carried
        (clear, enable, value, _), stage = state.carried.operands, state.stage
        if (clear, enable) not in self._stages[stage].states:
            cleared = f"rst || ({self._when(clear, stage)})" if clear.hi else "rst"
            self._stages[stage].states[clear, enable] = _States(cleared, self._when(enable, stage))
        return self._logic.operand(value, state.width, stage)

    def _bank(self, bank: Bank) -> dict[str, object]:
        stage, (enable, address) = bank.write.stage, bank.write.operands[:2]
        style = "ultra" if bank.ram.is_ultra else "distributed" if bank.in_luts else None
        attributes = [f'ram_style = "{style}"'] if style else []
        # A read and a write of one word in one cycle can matter only if they are of the same step.
        if stage > bank.read.stage:
            attributes.append("no_rw_check")
        return {
            "name": self._ram_names[bank.read],
            "ram": bank.ram,
            "cells": bank.cells,
            "attributes": attributes,
            "width": bank.read.width,
            "depth": bank.depth,
            "read_stage": bank.read.stage,
            "write_stage": stage,
            "enable": self._when(enable, stage),
            "address": self._logic.operand(address, index_width(bank.depth), stage),
            "word": self._logic.word(bank.write.operands[2:], bank.ram.type.bits, stage),
        }

    def _width(self, node: Node) -> int:
        if node.op in (Op.PORT, Op.STATE, Op.READ):
            return node.width
        return self._signals.needed_from(node, 0).bit_length()

    def _lay_out(self, node: Node, name: str, value: str) -> None:
        """Declares a node's signal, in the first stage that can see it."""
        high, stage, here = self._width(node) - 1, node.stage, self._stages[node.stage]
        turn = " ".join(node.turns)
        self.multipliers += node.op is Op.MULTIPLY
        if node.op is Op.PORT:
            signal = Signal(node.name, high, 0)
        elif node.op is Op.STATE:
            assert node.carried
            signal = Signal(f"{name}_s{stage}", high, 0)
            here.held.append((signal.name, signal.declaration))
            together = here.states[node.carried.operands[:2]]
            together.members.append((signal.name, literal(node.number, node.width), value))
            self.flip_flops += node.width
        elif stage in self._signals.used.get(node, {}):
            signal = Signal(f"{name}_s{stage}", high, 0)
            here.declarations.append((signal.name, signal.declaration))
            here.wires[node.where].append((turn, signal.name, value))
        else:
            stage += 1
            signal = Signal(f"{name}_s{stage}", high, 0)
            self._declare_register(node, signal, stage)
            here.results[node.where].append((turn, signal.name, value))
        self._delay(node, name, signal, stage)

    def _delay(self, node: Node, name: str, signal: Signal, stage: int) -> None:
        """Adds the registers that carry a signal from this stage to its last user."""
        while True:
            self._signals.declared[node, stage] = signal
            spare = signal.mask & ~self._signals.used.get(node, {}).get(stage, 0)
            if not (later := self._signals.needed_from(node, stage + 1)):
                self._unused += signal.parts(spare)
                return
            copy = Signal(f"{name}_s{stage + 1}", later.bit_length() - 1, (later & -later).bit_length() - 1)
            self._unused += signal.parts(spare & ~copy.mask)
            self._stages[stage].delays.append((copy.name, signal.part(copy.high, copy.low)))
            signal, stage = copy, stage + 1
            self._declare_register(node, signal, stage)

    def _declare_register(self, node: Node, signal: Signal, stage: int) -> None:
        keep = "(* keep *) " if node in self._shared_factors and stage == node.stage + 1 else ""
        self._stages[stage].declarations.append((signal.name, keep + signal.declaration))
        self.flip_flops += self._signals.needed_from(node, stage).bit_count()


def _table(name: str, table: Table) -> dict[str, object]:
    width, index_bits = table_width(table), index_width(len(table.entries))
    # With few cases it stays logic. Yosys would move a ROM ahead of its address's register, into a slow loop.
    ((usual, _),) = Counter(table.entries).most_common(1)
    cases = [
        (literal(index, index_bits), literal(entry, width))
        for index, entry in enumerate(table.entries)
        if entry != usual
    ]
    cases.append(("default", literal(usual, width)))
    return {"name": name, "width": width, "index_width": index_bits, "cases": cases}


def _shared_factors(order: list[Node]) -> set[Node]:
    """Returns the sums that feed a product and something else.

    Yosys 0.69 moves such a sum into one DSP48E1's pre-adder and silently feeds zero to its other users,
    unless the sum's register is kept.
    """
    users = [node for node in order if node.op not in WIRING]
    uses = Counter(source.beneath(WIRING) for node in users for source in node.sources)
    factors = (factor.beneath(WIRING) for node in users if node.op is Op.MULTIPLY for factor in node.operands)
    return {factor for factor in factors if factor.op in (Op.ADD, Op.SUBTRACT) and uses[factor] > 1}


def _fold(line: str) -> str:
    """A line with a comment stays whole, since the comment's second half would be read as code."""
    if len(line) <= _LINE or "//" in line:
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    folded = textwrap.fill(
        line, _LINE, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return folded + "\n"
