"""Lays a scheduled step out as a free-running pipeline, in which only stage 0 ever waits."""

import textwrap
from collections import Counter
from dataclasses import dataclass, field

from gradchain.hwgen.lower.banks import Bank
from gradchain.hwgen.lower.logic import Logic, index_width, table_width
from gradchain.hwgen.lower.node import WIRING, Node, Op, Table, comparison_name
from gradchain.hwgen.lower.schedule import Schedule
from gradchain.hwgen.lower.signals import Names, Signal, Signals, literal
from gradchain.hwgen.lower.step import Step, Stream
from gradchain.hwgen.render import render

_LINE = 110
_ROLES = {
    Op.ADD: "sum",
    Op.SUBTRACT: "difference",
    Op.MULTIPLY: "product",
    Op.SELECT: "choice",
    Op.LOOKUP: "entry",
}


@dataclass
class _States:
    """Registers that are cleared and enabled together."""

    clear: str
    enable: str
    members: list[tuple[str, str, str]] = field(default_factory=list)  # name, when cleared, when enabled


@dataclass
class _Stage:
    """What one stage computes, and what it hands to the next."""

    declarations: list[str] = field(default_factory=list)
    wires: list[tuple[str, str]] = field(default_factory=list)
    states: dict[tuple[Node, ...], _States] = field(default_factory=dict)
    registers: list[tuple[str, str]] = field(default_factory=list)


def _live(stage: int) -> str:
    return f"live[{stage}]" if stage else "fire"


class Pipeline:
    def __init__(self, step: Step, schedule: Schedule) -> None:
        self.step = step
        self.flip_flops = 0
        self.multipliers = 0
        self._names, self._signals = Names(), Signals()
        order = schedule.order
        uses = Counter(source for node in order for source in node.sources) + Counter(step.roots)
        self._logic = Logic(self._signals, self._names, uses)
        self._stages = [_Stage() for _ in range(schedule.depth + 2)]  # a read may land past the last
        self._unused: list[str] = []
        self._last_live = 0
        self._shared_factors = _shared_factors(order)
        self._labels = _labels(order)
        self._memories = {bank.read: self._names.claim(f"{bank.name}_ram") for bank in schedule.banks}

        # Users come first, since they decide how many bits of each operand are worth computing.
        self._start_conditions = [text for stream in step.streams if (text := self._start_condition(stream))]
        self._inputs = [self._input(stream) for stream in step.streams if stream.is_input]
        self._outputs = [self._output(stream) for stream in step.streams if not stream.is_input]
        self._banks = [self._bank(bank) for bank in schedule.banks]
        texts = {node: self._state(node) for node in order if node.op is Op.STATE}
        for node in reversed(order):
            if node.op is Op.READ:
                address = self._logic.operand(
                    node.operands[0], self._address_width(node, schedule), node.stage
                )
                texts[node] = f"{self._memories[node]}[{address}]"
            elif node.operands and node in self._signals.used:
                texts[node] = self._logic.expression(node, self._width(node))
        ports = [
            port for stream in step.streams for port in (stream.can_move, stream.data)[: 1 + stream.is_input]
        ]
        for port in ports:
            self._lay_out(port, "")
        for node in order:
            if node in texts:
                self._lay_out(node, texts[node])

    def text(self) -> str:
        text = render(
            "rtl/kernel.sv.j2",
            name=self.step.name,
            streams=self.step.streams,
            tables=[_table(name, table) for table, name in self._logic.tables.items()],
            stages=self._stages,
            last_live=self._last_live,
            start_conditions=self._start_conditions,
            inputs=self._inputs,
            outputs=self._outputs,
            banks=self._banks,
            unused=self._unused,
        )
        return "".join(map(_fold, self._signals.resolve(text).splitlines(keepends=True)))

    def _address_width(self, read: Node, schedule: Schedule) -> int:
        return next(index_width(bank.depth) for bank in schedule.banks if bank.read is read)

    def _when(self, condition: Node, stage: int) -> str:
        """A step is in this stage, and the condition holds for it."""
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
        waits = self._logic.operand(stream.waits, 1, 0)
        return f"({can_move} || {waits[1:] if waits.startswith('!') else f'!{waits}'})"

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
            "name": self._memories[bank.read],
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

    def _lay_out(self, node: Node, text: str) -> None:
        """Declare a node's signal, and the registers that carry it to its last user."""
        used, stage = self._signals.used.get(node, {}), node.stage
        name, high = self._names.claim(self._labels.get(node, node.name)), self._width(node) - 1
        self.multipliers += node.op is Op.MULTIPLY
        if node.op is Op.PORT:
            signal = Signal(node.name, high, 0)
        elif node.op is Op.STATE or stage in used:
            signal = Signal(f"{name}_s{stage}", high, 0)
            self._stages[stage].declarations.append(signal.declaration)
            if node.op is Op.STATE and node.carried:
                together = self._stages[stage].states[node.carried.operands[:2]]
                together.members.append((signal.name, literal(node.number, node.width), text))
                self.flip_flops += node.width
            else:
                self._stages[stage].wires.append((signal.name, text))
        else:
            signal = Signal(f"{name}_s{stage + 1}", high, 0)
            self._register(node, signal, text, stage)
            stage += 1
        while True:
            self._signals.declared[node, stage] = signal
            spare = signal.mask & ~used.get(stage, 0)
            if not (later := self._signals.needed_from(node, stage + 1)):
                self._unused += signal.parts(spare)
                return
            copy = Signal(f"{name}_s{stage + 1}", later.bit_length() - 1, (later & -later).bit_length() - 1)
            self._unused += signal.parts(spare & ~copy.mask)
            self._register(node, copy, signal.part(copy.high, copy.low), stage)
            signal, stage = copy, stage + 1

    def _register(self, node: Node, signal: Signal, text: str, stage: int) -> None:
        keep = "(* keep *) " if node in self._shared_factors and stage == node.stage else ""
        self._stages[stage + 1].declarations.append(keep + signal.declaration)
        self._stages[stage].registers.append((signal.name, text))
        self.flip_flops += self._signals.needed_from(node, stage + 1).bit_count()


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
    """Sums that feed a product and something else.

    Yosys 0.69 moves such a sum into one DSP48E1's pre-adder and silently feeds zero to its other users,
    unless the sum's register is kept.
    """
    users = [node for node in order if node.op not in WIRING]
    uses = Counter(source.beneath(WIRING) for node in users for source in node.sources)
    factors = (factor.beneath(WIRING) for node in users if node.op is Op.MULTIPLY for factor in node.operands)
    return {factor for factor in factors if factor.op in (Op.ADD, Op.SUBTRACT) and uses[factor] > 1}


def _labels(order: list[Node]) -> dict[Node, str]:
    """Each node's C variable, or else one that it helps to compute and its role there."""
    owners: dict[Node, str] = {}
    labels = {}
    states = {node.name for node in order if node.op is Op.STATE}
    for node in reversed(order):
        owner = node.name or owners.get(node, "control")
        owners.update(dict.fromkeys(node.operands, owner))  # the first user has the last word
        if not node.name:
            labels[node] = (
                comparison_name(node) or f"{owner}_{_ROLES.get(node.op, 'if' if node.is_bit else 'bits')}"
            )
        elif node.name in states and node.op is not Op.STATE:
            labels[node] = f"{node.name}_next"
    return labels


def _fold(line: str) -> str:
    if len(line) <= _LINE:
        return line
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    folded = textwrap.fill(
        line, _LINE, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return folded + "\n"
