"""Cuts each RAM into banks: the lanes that share a write enable and a write address."""

from dataclasses import dataclass

from gradchain.hwgen.lower.integers import limits
from gradchain.hwgen.lower.node import Node, Op, reachable
from gradchain.hwgen.lower.step import Step
from gradchain.hwgen.lower.storage import Cell, Ram
from gradchain.hwgen.support.sizes import LUT_RAM_WORDS


@dataclass(frozen=True)
class Bank:
    name: str
    ram: Ram
    read: Node
    write: Node
    cells: tuple[Cell, ...]  # These are the lanes of its word, lowest first.

    @property
    def depth(self) -> int:
        return self.ram.shape[0]

    @property
    def in_luts(self) -> bool:
        return self.depth <= LUT_RAM_WORDS and not self.ram.is_ultra


def make_banks(step: Step) -> list[Bank]:
    """Rewires every lane that matters as a slice of its bank's word."""
    needed, banks = set(reachable(step.roots)), []
    for ram in step.rams:
        groups: dict[tuple[Node, Node], list[tuple[Cell, Node, Node]]] = {}
        for cell, lane in sorted(ram.values.items()):
            if lane.carried is None:  # It is never written, so any value is right.
                lane.op, lane.operands, lane.hi = Op.CONSTANT, (), lane.lo
            elif lane in needed:
                enable, address, value = lane.carried.operands
                groups.setdefault((enable, address), []).append((cell, lane, value))
        for index, (control, members) in enumerate(groups.items()):
            name = f"{ram.name}_bank{index}" if len(groups) > 1 else ram.name
            cells, lanes, values = zip(*members, strict=True)
            write = Node(Op.WRITE, (*control, *values), 0, 0, name=name)
            lo, hi = limits(ram.type.bits * len(lanes), False)
            read = Node(Op.READ, lanes[0].operands, lo, hi, name=name, where=lanes[0].where, carried=write)
            for position, lane in enumerate(lanes):
                offset = position * ram.type.bits
                word = Node(Op.SHIFT, (read,), 0, hi >> offset, -offset)
                lane.op, lane.operands, lane.carried = Op.WRAP, (word,), None
            banks.append(Bank(name, ram, read, write, cells))
    return banks
