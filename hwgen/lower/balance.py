"""Regroups chains of sums, maxima, minima, bitwise operations and multiplexers. No value changes.

Most terms form a tree. Products form a chain, which DSP blocks add up with their own adders. A term
that comes round a loop of state or through a RAM goes last, so that the loop holds one operation.
"""

import heapq
from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

from gradchain.hwgen.lower.graph import Graph
from gradchain.hwgen.lower.node import Node, Op, components, reachable
from gradchain.hwgen.lower.timing import delay


class _Extreme(Enum):
    MAXIMUM = auto()
    MINIMUM = auto()


_Kind = Op | _Extreme


class _Term(NamedTuple):
    node: Node
    is_negative: bool = False


class _Case(NamedTuple):
    applies: Node
    value: Node


def _parts(node: Node) -> tuple[_Kind | None, tuple[Node, ...]]:
    """Returns the associative operation that a node performs, if any, and its operands."""
    if node.op in (Op.ADD, Op.SUBTRACT):
        return Op.ADD, node.operands
    if node.op in (Op.AND, Op.OR, Op.XOR):
        return node.op, node.operands
    if node.op is Op.SELECT and node.operands[0].op is Op.LESS:
        compared = node.operands[0].operands
        a, b, if_less, if_not = (x.beneath((Op.PROMISE,)) for x in (*compared, *node.operands[1:]))
        if (if_less, if_not) in ((a, b), (b, a)):
            return _Extreme.MINIMUM if if_less is a else _Extreme.MAXIMUM, compared
    return None, node.sources


def balance(roots: list[Node]) -> None:
    _Balancer(roots).run()


class _Balancer:
    def __init__(self, roots: list[Node]) -> None:
        self.graph = Graph()  # A new graph cannot hand back a node that is being replaced.
        self.order = reachable(roots)
        groups = components(self.order, lambda node: node.sources)
        self.loop = {node: index for index, group in enumerate(groups) for node in group}
        self.arrival: dict[Node, int] = {}
        self.uses = Counter(roots)
        pending = list(self.uses)
        for node in pending:
            for part in _parts(node)[1]:
                if part not in self.uses:
                    pending.append(part)
                self.uses[part] += 1

    def run(self) -> None:
        chains: dict[Node, tuple[_Kind, list[_Term]]] = {}
        absorbed: set[Node] = set()
        modulus_bits = {
            inner: node.width
            for node in self.order
            if node.op is Op.WRAP and self.uses[inner := node.operands[0]] == 1
        }
        cascades: dict[Node, tuple[list[_Case], Node]] = {}
        for node in reversed(self.order):
            if node in absorbed:
                continue
            if self._is_multiplexer(node):
                cascades[node] = self._cases(node, absorbed)
            elif kind := _parts(node)[0]:
                bits = modulus_bits.get(node) if kind is Op.ADD else None
                chains[node] = kind, self._terms(node, kind, bits, absorbed)
        for node in self.order:
            self.graph.stand_in_for(node)
            if node in chains and len(chains[node][1]) > 2:
                tree = self._regroup(node, *chains[node])
                # A sum that was flattened through its own overflows is only right in its low bits.
                node.op, node.operands = Op.WRAP if node in modulus_bits else Op.PROMISE, (tree,)
                tree.name = tree.name or node.name
            elif node in cascades and len(cascades[node][0]) > 2:
                cases, default = cascades[node]
                tree = self.graph.select(*self._first_of(cases), default)
                node.op, node.operands = Op.PROMISE, (tree,)
                tree.name = tree.name or node.name
            self._time(node)

    def _is_multiplexer(self, node: Node) -> bool:
        return node.op is Op.SELECT and _parts(node)[0] is None

    def _cases(self, node: Node, absorbed: set[Node]) -> tuple[list[_Case], Node]:
        """Returns a cascade of multiplexers as the cases of an if and its else-ifs, and the final else."""
        cases = []
        while True:
            absorbed.add(node)
            condition, a, b = node.operands
            a_goes_on, b_goes_on = (self._is_multiplexer(x) and self.uses[x] == 1 for x in (a, b))
            if a_goes_on and not b_goes_on:
                condition, a, b = self.graph.negate(condition), b, a
            cases.append(_Case(condition, a))
            if a_goes_on == b_goes_on:  # This is the end, or the top of what is a tree already.
                return cases, b
            node = b

    def _first_of(self, cases: list[_Case]) -> _Case:
        if len(cases) == 1:
            return cases[0]
        first, second = self._first_of(cases[: len(cases) // 2]), self._first_of(cases[len(cases) // 2 :])
        applies = self.graph.either(first.applies, second.applies)
        return _Case(applies, self.graph.select(*first, second.value))

    def _terms(self, root: Node, kind: _Kind, modulus_bits: int | None, absorbed: set[Node]) -> list[_Term]:
        terms, pending = [], [_Term(root)]
        while pending:
            term = pending.pop()
            node = term.node
            while self.uses[node] == 1 and (
                node.op is Op.PROMISE
                or (node.op is Op.WRAP and modulus_bits and modulus_bits <= min(node.width, root.width))
            ):
                node = node.operands[0]
            found, parts = _parts(node)
            if found is kind and (node is root or self.uses[node] == 1):
                absorbed.add(node)
                pending.append(_Term(parts[1], term.is_negative != (node.op is Op.SUBTRACT)))
                pending.append(_Term(parts[0], term.is_negative))
            else:
                terms.append(term)
        return terms

    def _regroup(self, root: Node, kind: _Kind, terms: list[_Term]) -> Node:
        looped = [term for term in terms if self.loop[term.node] == self.loop[root]]
        free = [term for term in terms if self.loop[term.node] != self.loop[root]]
        if kind is Op.ADD:
            bias = sum(-node.lo if is_negative else node.lo for node, is_negative in free if node.is_constant)
            chain, others = _Term(self.graph.constant(bias)), []
            for term in free:
                if term.node.is_product and not term.is_negative:
                    self.graph.stand_in_for(term.node)
                    chain = self._join(kind, chain, term)
                elif not term.node.is_constant:
                    others.append(term)
            self.graph.stand_in_for(root)
            free = others if others and chain.node is self.graph.constant(0) else [chain, *others]
        halves = [self._tree(kind, group) for group in (free, looped) if group]
        total = self._tree(kind, halves)
        return self.graph.subtract(self.graph.constant(0), total.node) if total.is_negative else total.node

    def _tree(self, kind: _Kind, terms: list[_Term]) -> _Term:
        """Builds a tree by always joining the two terms that are ready first."""
        heap = [(self._time(term.node), index, term) for index, term in enumerate(terms)]
        heapq.heapify(heap)
        for index in range(len(terms), 2 * len(terms) - 1):
            joined = self._join(kind, heapq.heappop(heap)[2], heapq.heappop(heap)[2])
            heapq.heappush(heap, (self._time(joined.node), index, joined))
        return heap[0][2]

    def _join(self, kind: _Kind, first: _Term, second: _Term) -> _Term:
        graph, a, b = self.graph, first.node, second.node
        if isinstance(kind, _Extreme):
            return _Term(graph.select(graph.less(a, b), *((b, a) if kind is _Extreme.MAXIMUM else (a, b))))
        if kind is not Op.ADD:
            return _Term(graph.bitwise(kind, a, b))
        if first.is_negative == second.is_negative:
            return _Term(graph.add(a, b), first.is_negative)
        return _Term(graph.subtract(b, a) if first.is_negative else graph.subtract(a, b))

    def _time(self, node: Node) -> int:
        if node not in self.arrival:
            self.arrival[node] = delay(node) + max(map(self._time, node.operands), default=0)
        return self.arrival[node]
