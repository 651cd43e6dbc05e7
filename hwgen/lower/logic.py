"""Spells nodes as SystemVerilog expressions in which every operand has exactly the width that it needs."""

from collections import Counter

from gradchain.hwgen.lower.integers import bits_for
from gradchain.hwgen.lower.naming import Names
from gradchain.hwgen.lower.node import Node, Op, Table
from gradchain.hwgen.lower.signals import Signals, concatenation, literal

_SYMBOLS = {Op.ADD: "+", Op.SUBTRACT: "-", Op.AND: "&", Op.OR: "|", Op.XOR: "^"}
_INLINED = frozenset({Op.AND, Op.OR, Op.XOR, Op.LESS, Op.EQUAL, Op.SELECT})
_DEEPEST_NESTING = 3


def index_width(entries: int) -> int:
    return bits_for(0, entries - 1)


def table_width(table: Table) -> int:
    return bits_for(min(table.entries), max(table.entries))


class Logic:
    def __init__(self, signals: Signals, uses: Counter[Node]) -> None:
        self.tables: dict[Table, str] = {}
        self._signals, self._uses = signals, uses
        self._table_names = Names()
        self._nesting = 0

    def operand(self, node: Node, width: int, stage: int) -> str:
        """Returns the node's value in a stage, extended or cut to a width."""
        if node.is_constant:
            return literal(node.lo, width)
        if width > node.width:
            text = concatenation(self._signals.bits(node, 0, node.width, stage))
            if text.startswith("!"):  # a cast would widen what is under the operator
                text = f"{{{text}}}"
            return f"{width}'($signed({text}))" if node.lo < 0 else f"{width}'({text})"
        if node.op is Op.NOT and self._uses[node] == 1 and self._is_inlined(node.operands[0], stage):
            return f"!{self.operand(node.operands[0], 1, stage)}"
        if not self._is_inlined(node, stage):
            return concatenation(self._signals.bits(node, 0, width, stage))
        self._nesting += 1
        text = self.expression(node, width)
        self._nesting -= 1
        return f"({text})"

    def word(self, lanes: tuple[Node, ...], lane_width: int, stage: int) -> str:
        return concatenation([self.operand(lane, lane_width, stage) for lane in reversed(lanes)])

    def _is_inlined(self, node: Node, stage: int) -> bool:
        """A part of a C expression that has no name and one use needs no signal."""
        single = not node.name and self._uses[node] == 1 and node.stage == stage
        return single and node.op in _INLINED and self._nesting < _DEEPEST_NESTING

    def _signed(self, node: Node, width: int, stage: int) -> str:
        text = self.operand(node, width, stage)
        return text if node.lo < 0 and width > node.width and not node.is_constant else f"$signed({text})"

    def expression(self, node: Node, width: int) -> str:
        """Returns the low bits of a node's result, in terms of its operands."""
        stage, operands = node.stage, node.operands
        if node.op is Op.SELECT:
            condition = self.operand(operands[0], 1, stage)
            if_true, if_false = (self.operand(side, width, stage) for side in operands[1:])
            return f"{condition} ? {if_true} : {if_false}"
        if node.op is Op.LOOKUP:
            return self._lookup(node, width)
        a, b = operands
        is_signed = min(a.lo, b.lo) < 0
        if node.op in (Op.LESS, Op.EQUAL):
            width = bits_for(min(a.lo, b.lo), max(a.hi, b.hi))
        if node.op in (Op.LESS, Op.MULTIPLY):
            spell = self._signed if is_signed else self.operand
            return f"{spell(a, width, stage)} {'<' if node.op is Op.LESS else '*'} {spell(b, width, stage)}"
        if node.op is Op.ADD and b.is_constant and b.lo < 0:
            return f"{self.operand(a, width, stage)} - {literal(-b.lo, width)}"
        symbol = "==" if node.op is Op.EQUAL else _SYMBOLS[node.op]
        return f"{self.operand(a, width, stage)} {symbol} {self.operand(b, width, stage)}"

    def _lookup(self, node: Node, width: int) -> str:
        table = node.table
        assert table is not None
        if table not in self.tables:
            self.tables[table] = self._table_names.claim(f"{table.name.lower()}_table")
        index = self.operand(node.operands[0], index_width(len(table.entries)), node.stage)
        call = f"{self.tables[table]}({index})"
        return call if width == table_width(table) else f"{width}'({call})"
