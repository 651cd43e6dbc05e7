"""Builds the dataflow graph: shares equal expressions, folds constants and tracks ranges."""

import operator

from gradchain.hwgen.frontend.errors import NOWHERE
from gradchain.hwgen.lower.integers import bits_for, limits
from gradchain.hwgen.lower.node import Node, Op, Table
from gradchain.hwgen.support.sizes import LONG_FACTOR_BITS

Range = tuple[int, int]

_BITWISE = {Op.AND: operator.and_, Op.OR: operator.or_, Op.XOR: operator.xor}
# These are the signed operands of a DSP48E1, the smallest multiplier that gradchain packs.
_LONG_FACTOR, _SHORT_FACTOR = LONG_FACTOR_BITS, 18
# Two int8 values are packed this wide only for a DSP48E2, which takes them whole, times a third.
_PACKED_PAIR, _PACKED_VALUE = 27, 8


class Graph:
    """Makes operations on unbounded integers. C's overflow is an explicit `wrap`."""

    def __init__(self) -> None:
        # New nodes take their place in the C from these fields.
        self.where = NOWHERE
        self.turns: tuple[str, ...] = ()
        self._nodes: dict[object, Node] = {}
        self._constants: dict[int, Node] = {}

    def stand_in_for(self, node: Node) -> None:
        """What is built next comes from the same place in the C as this node."""
        self.where, self.turns = node.where, node.turns

    def _node(
        self,
        op: Op,
        operands: tuple[Node, ...],
        lo: int,
        hi: int,
        number: int = 0,
        table: Table | None = None,
    ) -> Node:
        if lo == hi:
            return self.constant(lo)
        key = (op, operands, lo, hi, number, table)
        if (node := self._nodes.get(key)) is None:
            node = Node(op, operands, lo, hi, number, table, where=self.where, turns=self.turns)
            self._nodes[key] = node
        return node

    def constant(self, value: int) -> Node:
        if (node := self._constants.get(value)) is None:
            node = self._constants[value] = Node(Op.CONSTANT, (), value, value)
        return node

    def wrap(self, a: Node, bits: int, signed: bool) -> Node:
        lo, hi = limits(bits, signed)
        if lo <= a.lo and a.hi <= hi:
            return a
        if a.is_constant:
            return self.constant((a.lo - lo) % (1 << bits) + lo)
        if a.op is Op.WRAP and a.width >= bits:
            return self.wrap(a.operands[0], bits, signed)
        if a.op is Op.SHIFT and a.number >= bits:
            return self.constant(0)
        return self._node(Op.WRAP, (a,), lo, hi)

    def promise(self, a: Node, lo: int, hi: int) -> Node:
        """Returns `a`, which is promised to lie in lo..hi whenever it matters."""
        if lo <= a.lo and a.hi <= hi:
            return a
        if a.hi < lo or hi < a.lo:
            return self.constant(lo)
        return self._node(Op.PROMISE, (a,), max(lo, a.lo), min(hi, a.hi))

    def shift(self, a: Node, places: int) -> Node:
        """Shifts to the left, or to the right if `places` is negative."""
        if places == 0:
            return a
        if a.op is Op.SHIFT and (a.number > 0 or places < 0):
            return self.shift(a.operands[0], a.number + places)
        return self._node(Op.SHIFT, (a,), _shifted(a.lo, places), _shifted(a.hi, places), places)

    def bit(self, a: Node, position: int) -> Node:
        while a.op is Op.WRAP and position < a.width:  # This makes one bit one node.
            a = a.operands[0]
        return self.wrap(self.shift(a, -position), 1, False)

    def shift_by(self, a: Node, count: Node, direction: int) -> Node:
        """Builds a logarithmic shifter. `direction` is 1 for left and -1 for right."""
        if count.is_constant:
            return self.shift(a, direction * count.lo)
        corners = [_shifted(x, direction * places) for x in (a.lo, a.hi) for places in (count.lo, count.hi)]
        # The long moves go at the narrow end: last to the left, first to the right.
        for position in range(count.width)[::direction]:
            a = self.select(self.bit(count, position), self.shift(a, direction << position), a)
        return self.promise(a, min(corners), max(corners))

    def add(self, a: Node, b: Node) -> Node:
        if a.is_constant:
            a, b = b, a
        if b.is_constant:
            if b.lo == 0:
                return a
            if a.is_offset:
                return self.add(a.operands[0], self.constant(a.operands[1].lo + b.lo))
        return self._node(Op.ADD, (a, b), a.lo + b.lo, a.hi + b.hi)

    def subtract(self, a: Node, b: Node) -> Node:
        if b.is_constant:
            return self.add(a, self.constant(-b.lo))
        return self.constant(0) if a is b else self._node(Op.SUBTRACT, (a, b), a.lo - b.hi, a.hi - b.lo)

    def multiply(self, a: Node, b: Node) -> Node:
        if a.is_constant and b.is_constant:
            return self.constant(a.lo * b.lo)
        if a.is_constant or (not b.is_constant and _signed_width(a) < _signed_width(b)):
            a, b = b, a
        corners = [x * y for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
        if b.is_constant:
            product = self._scale(a, b.lo)
        elif b.is_bit:
            product = self.select(b, a, self.constant(0))
        elif not _fits_dsp(_signed_width(a), _signed_width(b)):
            # Synthesis would split it too, but would leave no register between the parts and their sum.
            cut = (_LONG_FACTOR if _signed_width(b) <= _SHORT_FACTOR else _SHORT_FACTOR) - 1
            high = self.shift(self.multiply(self.shift(a, -cut), b), cut)
            product = self.add(high, self.multiply(self.wrap(a, cut, False), b))
        else:
            product = self._node(Op.MULTIPLY, (a, b), min(corners), max(corners))
        return self.promise(product, min(corners), max(corners))

    def _scale(self, a: Node, factor: int) -> Node:
        """Multiplies by a shift and an addition for each digit of the factor's non-adjacent form."""
        digits = []
        for position in range(factor.bit_length() + 1):
            if factor & 1:
                digits.append((position, digit := 2 - (factor & 3)))
                factor -= digit
            factor >>= 1
        total = self.constant(0)
        for position, digit in reversed(digits):
            total = (self.add if digit > 0 else self.subtract)(total, self.shift(a, position))
        return total

    def bitwise(self, op: Op, a: Node, b: Node) -> Node:
        if a.is_constant:
            a, b = b, a
        if a.is_constant:
            return self.constant(_BITWISE[op](a.lo, b.lo))
        if a is b:
            return self.constant(0) if op is Op.XOR else a
        if (a.op is Op.NOT and a.operands[0] is b) or (b.op is Op.NOT and b.operands[0] is a):
            return self.constant(int(op is not Op.AND))
        if b.is_constant:
            if b.lo == (-1 if op is Op.AND else 0):
                return a
            if op is Op.AND and b.lo > 0 and b.lo & (b.lo + 1) == 0:
                return self.wrap(a, b.lo.bit_length(), False)
            if op is Op.XOR and b.lo == 1 and a.is_bit:
                return self.negate(a)
            if op is Op.XOR and b.lo == -1:
                return self._node(op, (a, b), ~a.hi, ~a.lo)
        lo, hi = limits(bits_for(min(a.lo, b.lo), max(a.hi, b.hi)), min(a.lo, b.lo) < 0)
        if op is Op.AND and max(a.lo, b.lo) >= 0:
            lo, hi = 0, min(x.hi for x in (a, b) if x.lo >= 0)
        elif op is Op.OR and lo == 0:
            lo = max(a.lo, b.lo)
        return self._node(op, (a, b), lo, hi)

    def both(self, a: Node, b: Node) -> Node:
        return self.bitwise(Op.AND, a, b)

    def either(self, a: Node, b: Node) -> Node:
        return self.bitwise(Op.OR, a, b)

    def negate(self, a: Node) -> Node:
        """Inverts one bit."""
        return a.operands[0] if a.op is Op.NOT else self._node(Op.NOT, (a,), 1 - a.hi, 1 - a.lo)

    def truth(self, a: Node) -> Node:
        return a if a.is_bit else self.negate(self.equal(a, self.constant(0)))

    def equal(self, a: Node, b: Node) -> Node:
        if a is b or a.hi < b.lo or b.hi < a.lo:
            return self.constant(int(a is b))
        if a.is_constant:
            a, b = b, a
        if b.is_constant and a.is_offset:
            return self.equal(a.operands[0], self.constant(b.lo - a.operands[1].lo))
        if b.is_constant and a.is_bit:
            return a if b.lo else self.negate(a)
        return self._node(Op.EQUAL, (a, b), 0, 1)

    def less(self, a: Node, b: Node) -> Node:
        if a is b or a.hi < b.lo or a.lo >= b.hi:
            return self.constant(int(a.hi < b.lo))
        if a.is_constant:
            return self.negate(self.less(b, self.constant(a.lo + 1)))
        if b.is_constant:
            if a.is_offset:
                return self.less(a.operands[0], self.constant(b.lo - a.operands[1].lo))
            # At either end of the range an equality will do, and that needs no carry chain.
            if b.lo == a.hi:
                return self.negate(self.equal(a, b))
            if b.lo == a.lo + 1:
                return self.equal(a, self.constant(a.lo))
        return self._node(Op.LESS, (a, b), 0, 1)

    def select(self, condition: Node, a: Node, b: Node) -> Node:
        if condition.is_constant:
            return a if condition.lo else b
        if condition.op is Op.NOT:
            condition, a, b = condition.operands[0], b, a
        if a.op is Op.SELECT and a.operands[0] is condition:
            a = a.operands[1]
        if b.op is Op.SELECT and b.operands[0] is condition:
            b = b.operands[2]
        if a is b or (condition.op is Op.EQUAL and condition.operands in ((a, b), (b, a))):
            return b
        a_lo, a_hi = _range_given(a, _facts(condition, True))
        b_lo, b_hi = _range_given(b, _facts(condition, False))
        lo, hi = min(a_lo, b_lo), max(a_hi, b_hi)
        for taken, this, other in ((True, a, b), (False, b, a)):
            if this.is_bit and other.is_bit and other.is_constant:
                chosen = condition if taken else self.negate(condition)
                return self.either(self.negate(chosen), this) if other.lo else self.both(chosen, this)
            if this.op is Op.SELECT and other in this.operands[1:]:
                # Nested branches that otherwise give one value need one multiplexer, not one each.
                inner, first, second = this.operands
                if _compares(condition, other) or _compares(inner, other):
                    continue  # A maximum must stay recognisable.
                inner, value = (inner, first) if other is second else (self.negate(inner), second)
                chosen = self.both(condition if taken else self.negate(condition), inner)
                return self.promise(self.select(chosen, value, other), lo, hi)
        return self._node(Op.SELECT, (condition, a, b), lo, hi)

    def lookup(self, table: Table, index: Node) -> Node:
        index = self.promise(index, 0, len(table.entries) - 1)
        possible = table.entries[index.lo : index.hi + 1]
        reached = Table(table.name, table.entries[: index.hi + 1])
        return self._node(Op.LOOKUP, (index,), min(possible), max(possible), table=reached)


def _shifted(value: int, places: int) -> int:
    return value << places if places >= 0 else value >> -places


def _signed_width(a: Node) -> int:
    return a.width + (a.lo >= 0)


def _fits_dsp(long: int, short: int) -> bool:
    return long <= (_PACKED_PAIR if short <= _PACKED_VALUE else _LONG_FACTOR) and short <= _SHORT_FACTOR


def _compares(condition: Node, a: Node) -> bool:
    return condition.op is Op.LESS and a in condition.operands


def _facts(condition: Node, holds: bool) -> dict[Node, Range]:
    """Returns what the outcome of a comparison says about its operands."""
    if condition.op is Op.LESS:
        a, b = condition.operands
        if holds:
            return {a: (a.lo, min(a.hi, b.hi - 1)), b: (max(b.lo, a.lo + 1), b.hi)}
        return {a: (max(a.lo, b.lo), a.hi), b: (b.lo, min(b.hi, a.hi))}
    if condition.op is Op.EQUAL and condition.operands[1].is_constant and not holds:
        a, b = condition.operands
        return {a: (a.lo + (a.lo == b.lo), a.hi - (a.hi == b.lo))}
    return {}


def _together(facts: dict[Node, Range], more: dict[Node, Range]) -> dict[Node, Range]:
    """Merges facts. Where they contradict each other the branch is never taken, so either will do."""
    known = more | facts
    for node in facts.keys() & more.keys():
        lo, hi = max(facts[node][0], more[node][0]), min(facts[node][1], more[node][1])
        if lo <= hi:
            known[node] = lo, hi
    return known


def _range_given(a: Node, facts: dict[Node, Range], depth: int = 3) -> Range:
    """Looks far enough into `a` to bound a clamp or a magnitude."""
    if a in facts:
        return facts[a]
    if not facts or depth == 0 or a.op not in (Op.PROMISE, Op.WRAP, Op.SELECT, Op.ADD, Op.SUBTRACT):
        return a.lo, a.hi
    if a.op is Op.SELECT:
        ranges = [
            _range_given(side, _together(facts, _facts(a.operands[0], holds)), depth - 1)
            for side, holds in zip(a.operands[1:], (True, False), strict=True)
        ]
    else:
        ranges = [_range_given(operand, facts, depth - 1) for operand in a.operands]
    (x_lo, x_hi), (y_lo, y_hi) = ranges[0], ranges[-1]
    if a.op is Op.WRAP and (x_lo < a.lo or a.hi < x_hi):
        return a.lo, a.hi
    if a.op is Op.ADD:
        lo, hi = x_lo + y_lo, x_hi + y_hi
    elif a.op is Op.SUBTRACT:
        lo, hi = x_lo - y_hi, x_hi - y_lo
    else:
        lo, hi = min(x_lo, y_lo), max(x_hi, y_hi)
    return (max(lo, a.lo), min(hi, a.hi)) if lo <= a.hi and a.lo <= hi else (a.lo, a.hi)
