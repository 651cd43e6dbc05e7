"""Shortens the paths that no register may cut: those in stage 0 and in loops of state. No value changes.

1. A slow function of one state, such as a table's entry for a counter, becomes a state of its own. It is
   worked out a step ahead, from the first state's next value.
2. Arithmetic that waits for a late choice is done for both outcomes, and the choice is made afterwards.
"""

from collections.abc import Sequence

from gradchain.hwgen.lower.graph import Graph
from gradchain.hwgen.lower.node import WIRING, Node, Op, Table, comparison_name, components, reachable
from gradchain.hwgen.lower.schedule import find_control, same_stage_sources
from gradchain.hwgen.lower.step import Step
from gradchain.hwgen.lower.timing import GATE, HANDSHAKE, STAGE, delay

_ARITHMETIC = frozenset({Op.ADD, Op.SUBTRACT, Op.LESS, Op.EQUAL, Op.LOOKUP})
_LOGIC = WIRING | _ARITHMETIC | {Op.AND, Op.OR, Op.XOR, Op.SELECT}
_MOST_CHOICES = 3  # One operation is moved across this many, and each may double it.
_CONTROL = -1  # This region is stage 0. Every other one is a loop of state.


def shorten_critical_paths(step: Step) -> None:
    for rewrite in (_Paths.look_ahead, _Paths.choose_last):
        paths = _Paths(step)
        if not paths.slow:
            return
        rewrite(paths)


class _Paths:
    """Knows when each signal is ready, and the longest path through it, within the stage that holds it."""

    def __init__(self, step: Step) -> None:
        self.graph = Graph()  # A new graph cannot hand back a node that is being replaced.
        order = reachable(step.roots)
        groups = components(order, same_stage_sources)
        self._region = {node: index for index, group in enumerate(groups) if len(group) > 1 for node in group}
        self._region |= dict.fromkeys(find_control(step.decisions), _CONTROL)
        self._old = set(order)
        self._arrival: dict[tuple[Node, int], int] = {}
        bound = [node for node in order if node in self._region]
        self._after = dict.fromkeys(bound, 0) | dict.fromkeys(step.decisions, HANDSHAKE)
        for node in reversed(bound):
            for operand in node.operands:
                if self._region.get(operand) == self._region[node]:
                    self._after[operand] = max(self._after[operand], self._after[node] + delay(node))
        self.slow = [node for node in bound if self._length(node) > STAGE]

    def _time(self, node: Node, region: int) -> int:
        """What comes from outside the region can be given a register."""
        if node in self._old and self._region.get(node) != region:
            return 0
        if (node, region) not in self._arrival:
            start = max((self._time(operand, region) for operand in node.operands), default=0)
            self._arrival[node, region] = start + delay(node)
        return self._arrival[node, region]

    def _length(self, node: Node) -> int:
        return self._time(node, self._region[node]) + self._after[node]

    def look_ahead(self) -> None:
        sole: dict[Node, Node] = {}  # Each of these nodes depends on only one state.
        for node in reachable(self.slow):
            states = {sole.get(operand) for operand in node.operands if not operand.is_constant}
            if node.op is Op.STATE:
                sole[node] = node
            elif node.op in _LOGIC and len(states) == 1 and (state := states.pop()):
                sole[node] = state
        ends = {
            operand.beneath(WIRING): None
            for node in self.slow
            if node not in sole
            for operand in node.operands
        }
        slow, found = set(self.slow), []
        for node in ends:
            state, region = sole.get(node), self._region.get(node)
            if node not in slow or not state or region is None or self._time(node, region) <= 2 * GATE:
                continue
            assert state.carried
            self.graph.stand_in_for(node)
            clear, enable, value, _ = state.carried.operands
            following = self._given(node, {state: self.graph.promise(value, state.lo, state.hi)}, region)
            update = Node(Op.UPDATE, (clear, enable, following, node), node.lo, node.hi)
            if self._time(following, region) + delay(update) < self._length(node):
                start = self._given(node, {state: self.graph.constant(state.number)}, region).lo
                found.append((node, start, update, _name(node, state)))
        for node, start, update, name in found:
            node.op, node.operands, node.table = Op.STATE, (), None
            node.number, node.carried, node.name = start, update, name

    def _given(self, node: Node, known: dict[Node, Node], region: int) -> Node:
        if node not in known and not node.is_constant:
            operands = [self._given(operand, known, region) for operand in node.operands]
            known[node] = self._soonest(node, operands, region)
        return known.get(node, node)

    def choose_last(self) -> None:
        for node in self.slow:
            region = self._region[node]
            self._arrival.pop((node, region), None)
            if node.op in _ARITHMETIC and self._length(node) > STAGE:
                self.graph.stand_in_for(node)
                sooner = self._soonest(node, node.operands, region)
                if self._time(sooner, region) < self._time(node, region):
                    sooner.name = sooner.name or node.name
                    node.op, node.operands, node.table = Op.PROMISE, (sooner,), None
                    self._arrival[node, region] = self._time(sooner, region)

    def _soonest(
        self, node: Node, operands: Sequence[Node], region: int, choices: int = _MOST_CHOICES
    ) -> Node:
        """Applies the node's operation to these operands, with their latest choice last if that helps."""
        plain = self._apply(node, operands)
        latest = max(operands, key=lambda operand: self._time(operand, region))
        inner = latest.beneath(WIRING - {Op.NOT})
        if not choices or node.op not in _ARITHMETIC or inner.is_constant:
            return plain
        if not inner.is_bit and inner.op is not Op.SELECT:
            return plain
        condition = inner if inner.is_bit else inner.operands[0]
        sides = [
            self._soonest(node, [self._if(x, condition, holds) for x in operands], region, choices - 1)
            for holds in (True, False)
        ]
        chosen = self.graph.promise(self.graph.select(condition, *sides), node.lo, node.hi)
        return chosen if self._time(chosen, region) < self._time(plain, region) else plain

    def _if(self, node: Node, condition: Node, holds: bool) -> Node:
        if node is condition:
            return self.graph.constant(int(holds))
        if node.op is Op.SELECT and node.operands[0] is condition:
            return self.graph.promise(node.operands[2 - holds], node.lo, node.hi)
        if (
            node.op in WIRING
            and (inner := self._if(node.operands[0], condition, holds)) is not node.operands[0]
        ):
            return self._apply(node, [inner])
        return node

    def _apply(self, node: Node, operands: Sequence[Node]) -> Node:
        graph, a, b = self.graph, operands[0], operands[-1]
        match node.op:
            case Op.PROMISE:
                result = a
            case Op.WRAP:
                result = graph.wrap(a, node.width, node.lo < 0)
            case Op.SHIFT:
                result = graph.shift(a, node.number)
            case Op.NOT:
                result = graph.negate(a)
            case Op.ADD:
                result = graph.add(_exact(a) if b.is_constant else a, b)
            case Op.SUBTRACT:
                result = graph.subtract(a, b)
            case Op.LESS:
                result = graph.less(_exact(a) if b.is_constant else a, b)
            case Op.EQUAL:
                result = graph.equal(_exact(a) if b.is_constant else a, b)
            case Op.SELECT:
                result = graph.select(*operands)
            case Op.LOOKUP:
                assert node.table
                result = graph.lookup(*_without_offset(node.table, a))
            case _:
                result = graph.bitwise(node.op, a, b)
        return graph.promise(result, node.lo, node.hi)


def _exact(node: Node) -> Node:
    """Returns the sum with a constant that lies beneath the promises, if any, so that constants fold."""
    inner = node.beneath((Op.PROMISE,))
    return inner if inner.is_offset else node


def _without_offset(table: Table, index: Node) -> tuple[Table, Node]:
    """Entry i + c of a table is entry i of another, which needs no adder."""
    if not (index := _exact(index)).is_offset or index.operands[0].lo < 0:
        return table, index
    base, offset, last = index.operands[0], index.operands[1].lo, len(table.entries) - 1
    places = range(max(min(base.hi, last - offset), 0) + 1)
    return Table(
        f"next_{table.name}", tuple(table.entries[min(max(i + offset, 0), last)] for i in places)
    ), base


def _name(node: Node, state: Node) -> str:
    if node.table:
        return node.table.name.lower()
    return comparison_name(node) or node.name or f"{state.name}_ahead"
