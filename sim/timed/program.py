"""Encodes a kernel's control, without its data, for the engine's tracer.

Every stream is ready, but for two: the commands are the host's, and a memory returns what it was asked for.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import accumulate

from gradchain.hwgen.lower.node import Node, Op
from gradchain.hwgen.lower.step import Stream
from gradchain.hwgen.support.errors import InputError
from gradchain.sim.timed.activities import GatedStep

# Each run of equal commands has the bits of the beat, and how often it comes.
Commands = tuple[tuple[int, int], ...]
# A store's memory spends these cycles on a read and on a write, besides one for each word.
Overheads = tuple[int, int]
ISSUE_STEPS = 3  # templates/rtl/mover.sv.j2 takes a request, checks it and issues it, in a cycle each

Code = IntEnum(  # It mirrors engine/control.h.
    "Code",
    "CONSTANT STATE WRAP SHIFT NOT ADD SUBTRACT MULTIPLY AND OR XOR LESS EQUAL "
    "SELECT LOOKUP GATE BOTH EITHER",
    start=0,
)
_WIRING = (Op.WRAP, Op.SHIFT, Op.PROMISE)
_LENGTH, _IS_WRITE = 1, 2  # These are lanes of a request.


class Program:
    """A program's `columns` are counted at each step: first the activities, then each port's beats.

    A store's controller also counts its reads and writes, as requests, words, cycles of its memory
    and steps of issuing them.
    """

    def __init__(self, step: GatedStep, commands: Commands, overheads: Overheads | None) -> None:
        self._step, self._commands = step, commands
        self.nodes: list[tuple[Code, tuple[int, ...]]] = []
        self.start: list[int] = []
        self.next: dict[int, int] = {}
        self.columns: dict[str, int] = {}
        self.activities = max(len(step.gates), 1)
        self._states: list[tuple[int, Node]] = []
        self._zero, self._one = self._constant(0), self._constant(1)
        self._known = {port.can_move: self._one for port in step.ports.values()}
        self._known |= {gate.can_move: self._add(Code.GATE, n) for n, gate in enumerate(step.gates)}

        heard_slot, heard = self._state(0)
        owed_slot, owed = self._state(0)
        self._heard = heard
        if command := step.ports.get("command"):
            last = self._constant(sum(times for _, times in commands))
            self._known[command.can_move] = self._add(Code.LESS, heard, last)
        if overheads:
            self._known[step.ports["from_memory"].can_move] = self._add(Code.LESS, self._zero, owed)

        self.columns |= {gate.name: self._moves(gate) for gate in step.gates} or {"": self._fires(command)}
        self.columns |= {name: self._moves(port) for name, port in step.ports.items()}
        self.next[heard_slot] = self._add(Code.ADD, heard, self.columns.get("command", self._zero))
        if overheads:
            self._count_requests(step.ports["requests"], overheads)
            owed = self._add(Code.ADD, owed, self.columns["read words"])
            owed = self._add(Code.SUBTRACT, owed, self.columns["from_memory"])
        self.next[owed_slot] = owed
        for slot, carried in self._states:  # the list grows as more state turns out to matter
            self.next[slot] = self._encode(carried)

    def _add(self, code: Code, *operands: int) -> int:
        self.nodes.append((code, operands))
        return len(self.nodes) - 1

    def _constant(self, value: int) -> int:
        return self._add(Code.CONSTANT, value)

    def _state(self, start: int) -> tuple[int, int]:
        self.start.append(start)
        return len(self.start) - 1, self._add(Code.STATE, len(self.start) - 1)

    def _fires(self, command: Stream | None) -> int:
        if not command or not command.waits:
            return self._one
        return self._add(Code.SELECT, self._encode(command.waits), self._known[command.can_move], self._one)

    def _moves(self, port: Stream) -> int:
        if port.transfer is None:
            return self._zero
        if port.is_input:
            return self._add(Code.BOTH, self._encode(port.transfer), self._known[port.can_move])
        return self._encode(port.transfer.operands[0])

    def _count_requests(self, requests: Stream, overheads: Overheads) -> None:
        assert requests.transfer
        lanes = requests.transfer.operands[1:]
        length, is_write = self._encode(lanes[_LENGTH]), self._encode(lanes[_IS_WRITE])
        kinds = {"read": self._add(Code.NOT, is_write), "write": is_write}
        issuing = self._constant(ISSUE_STEPS)
        for (kind, is_kind), overhead in zip(kinds.items(), overheads, strict=True):
            asked = self._add(Code.BOTH, self.columns["requests"], is_kind)
            cycles = self._add(Code.ADD, length, self._constant(overhead))
            self.columns[f"{kind} requests"] = asked
            self.columns[f"{kind} words"] = self._add(Code.SELECT, asked, length, self._zero)
            self.columns[f"{kind} cycles"] = self._add(Code.SELECT, asked, cycles, self._zero)
            self.columns[f"{kind} issuing"] = self._add(Code.SELECT, asked, issuing, self._zero)

    def _encode(self, node: Node) -> int:
        if node not in self._known:
            self._known[node] = self._translate(node)
        return self._known[node]

    def _translate(self, node: Node) -> int:
        command = self._step.ports.get("command")
        if command and node.beneath(_WIRING) is command.data:
            firsts = accumulate((times for _, times in self._commands), initial=0)
            return self._look_up(self._heard, firsts, [_field(node, bits) for bits, _ in self._commands])
        if node.op in (Op.PORT, Op.LANE):
            raise InputError(
                f"{self._step.source}: when its streams move depends on data ({node.name or 'a RAM'}), so it "
                "cannot be timed. Only a kernel's commands may steer it. Use the Verilator device instead."
            )
        if node.op is Op.CONSTANT:
            return self._constant(node.lo)
        if node.op is Op.STATE:
            assert node.carried
            slot, state = self._state(node.number)
            self._states.append((slot, node.carried))
            return state
        operands = [self._encode(operand) for operand in node.operands]
        if node.op is Op.PROMISE:
            return operands[0]
        if node.table:
            return self._look_up(operands[0], range(len(node.table.entries)), node.table.entries)
        if node.op in (Op.AND, Op.OR) and all(operand.is_bit for operand in node.operands):
            return self._add(Code.BOTH if node.op is Op.AND else Code.EITHER, *operands)
        numbers = {Op.WRAP: (node.lo, node.hi), Op.SHIFT: (node.number,)}.get(node.op, ())
        return self._add(Code[node.op.name], *operands, *numbers)

    def _look_up(self, index: int, firsts: Iterable[int], entries: Sequence[int]) -> int:
        runs: list[int] = []
        for first, entry in zip(firsts, entries, strict=False):
            if not runs or runs[-1] != entry:
                runs += [first, entry]
        return self._add(Code.LOOKUP, index, *runs)


def _field(node: Node, bits: int) -> int:
    """Returns the value of some wiring of a command."""
    if node.op is Op.PORT:
        return bits
    value = _field(node.operands[0], bits)
    if node.op is Op.SHIFT:
        return value << node.number if node.number > 0 else value >> -node.number
    return (value - node.lo) % (node.hi - node.lo + 1) + node.lo if node.op is Op.WRAP else value
