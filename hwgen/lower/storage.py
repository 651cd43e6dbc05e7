"""Holds variables, arrays and RAMs while a step runs symbolically, and joins what its branches change."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from gradchain.hwgen.frontend.errors import Location, RuleError
from gradchain.hwgen.lower.graph import Graph
from gradchain.hwgen.lower.integers import BOOL, IntegerType
from gradchain.hwgen.lower.node import CASTS, Node, Op, Table

Cell = tuple[int, ...]
Result = TypeVar("Result")


@dataclass(eq=False)
class Variable:
    name: str
    type: IntegerType
    shape: tuple[int, ...]
    branch_depth: int
    values: dict[Cell, Node] = field(default_factory=dict)
    is_parameter: bool = False
    fields: dict[Cell, str] = field(default_factory=dict)  # The code indexes these cells by an enumerator.

    def cells(self) -> list[Cell]:
        return list(itertools.product(*map(range, self.shape)))

    def label(self, cell: Cell) -> str:
        if cell in self.fields:
            return f"{self.name}_{self.fields[cell].lower()}"
        return "_".join([self.name, *map(str, cell)])

    def spell(self, cell: Cell) -> str:
        return self.name + "".join(f"[{index}]" for index in cell)


@dataclass(eq=False, kw_only=True)
class Ram(Variable):
    """A RAM's cells are the lanes of a word, and `values` holds those that the step reads."""

    distance: int
    where: Location
    is_ultra: bool = False
    read_address: Node | None = None
    writes: dict[Cell, Node] = field(default_factory=dict)


class Place(NamedTuple):
    """A place is a variable, or the part of one that some leading indices pick."""

    variable: Variable
    indices: tuple[Node, ...] = ()
    is_const: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.variable.shape[len(self.indices) :]

    def at(self, index: Node) -> "Place":
        if not self.shape:
            raise RuleError(f"{self.variable.name} has too many indices")
        if index.hi < 0 or index.lo >= self.shape[0]:
            value = index.lo if index.is_constant else f"{index.lo}..{index.hi}"
            raise RuleError(
                f"index {value} is outside {self.variable.name}, which has {self.shape[0]} entries"
            )
        return Place(self.variable, (*self.indices, index), self.is_const)


class Storage:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.path = graph.constant(1)  # It is true when the step gets here.
        self.known: dict[Node, bool] = {}  # The path implies these conditions' values.
        self.changed: list[Variable] = []
        # Each open branch keeps what it has overwritten.
        self._journals: list[dict[tuple[Variable, Cell], Node | None]] = []

    @property
    def branch_depth(self) -> int:
        return len(self._journals)

    def convert(self, value: Node, kind: IntegerType) -> Node:
        if kind.holds(value.lo, value.hi):
            return value
        if kind is BOOL:
            return self.graph.truth(value)
        if not kind.promised:
            return self.graph.wrap(value, kind.bits, kind.lo < 0)
        if self.path.lo and (value.hi < kind.lo or kind.hi < value.lo):
            raise RuleError(f"this value can never fit in {kind.name}")
        return self.graph.promise(value, kind.lo, kind.hi)

    def fork(
        self, condition: Node, then: Callable[[], Result], otherwise: Callable[[], Result]
    ) -> tuple[Result, Result]:
        """Runs both sides of a branch, and joins what they changed with multiplexers."""
        first, if_true = self._side(condition, then)
        second, if_false = self._side(self.graph.negate(condition), otherwise)
        for variable, cell in if_true | if_false:
            before = variable.values.get(cell)
            sides = if_true.get((variable, cell), before), if_false.get((variable, cell), before)
            if joined := self._either(condition, *sides):
                self._set(variable, cell, joined)
        return first, second

    def _side(
        self, taken: Node, body: Callable[[], Result]
    ) -> tuple[Result, dict[tuple[Variable, Cell], Node]]:
        outer = self.path, self.known
        self.path, self.known = self.graph.both(self.path, taken), self.known | _implied(taken)
        self._journals.append({})
        result = body()
        self.path, self.known = outer
        changes = {}
        for (variable, cell), before in self._journals.pop().items():
            changes[variable, cell] = variable.values.pop(cell)
            if before is not None:
                variable.values[cell] = before
        return result, changes

    def _either(self, condition: Node, a: Node | None, b: Node | None) -> Node | None:
        """What was never set may have any value, so it takes the other side's."""
        return self.graph.select(condition, a, b) if a and b else a or b

    def _set(self, variable: Variable, cell: Cell, value: Node) -> None:
        """A value takes the name of the first variable that holds it."""
        if variable.branch_depth < len(self._journals):
            self._journals[-1].setdefault((variable, cell), variable.values.get(cell))
        variable.values[cell] = value
        signal = value.beneath(CASTS)
        if signal.op is Op.PORT:  # its name is that of the whole beat, and this may be one lane
            signal = value
        is_negated = signal.op is Op.NOT
        signal = signal.operands[0] if is_negated else signal
        if not (signal.name or signal.is_constant or variable.is_parameter):
            signal.name = "not_" * is_negated + variable.label(cell)

    def _on_this_path(self, value: Node) -> Node:
        """Skips the multiplexers that the open branches have already decided."""
        while value.op is Op.SELECT and value.operands[0] in self.known:
            value = value.operands[1 if self.known[value.operands[0]] else 2]
        return value

    def load(self, place: Place) -> Node:
        variable, indices, _ = place
        if len(indices) < len(variable.shape):
            raise RuleError(f"{variable.name} is an array, but a number is needed here")
        if isinstance(variable, Ram):
            if variable.read_address not in (None, indices[0]):
                raise RuleError(f"RAM {variable.name} is read at a second address; choose one, then read")
            variable.read_address = indices[0]
            indices = (self.graph.constant(0), *indices[1:])
        if value := self._gather(variable, (), indices):
            return self._on_this_path(value)
        cell = tuple(index.lo for index in itertools.takewhile(lambda index: index.is_constant, indices))
        raise RuleError(f"{variable.spell(cell)} is read before it is set")

    def _gather(self, variable: Variable, cell: Cell, indices: tuple[Node, ...]) -> Node | None:
        for position, index in enumerate(indices):
            if not index.is_constant:
                rest, size = indices[position + 1 :], variable.shape[len(cell)]
                choices = [self._gather(variable, (*cell, choice), rest) for choice in range(size)]
                return self._choose(variable.label(cell), choices, index)
            cell += (index.lo,)
        return self._lane(variable, cell[1:]) if isinstance(variable, Ram) else variable.values.get(cell)

    def _lane(self, ram: Ram, cell: Cell) -> Node:
        assert ram.read_address is not None
        if cell in ram.writes:
            raise RuleError(f"RAM {ram.name} is read after it is written; move the read up")
        if ram.type.lo == ram.type.hi:
            return self.graph.constant(ram.type.lo)
        if cell not in ram.values:
            address = self.graph.promise(ram.read_address, 0, ram.shape[0] - 1)
            ram.values[cell] = Node(
                Op.LANE, (address,), ram.type.lo, ram.type.hi, name=ram.name, where=self.graph.where
            )
        return ram.values[cell]

    def _choose(self, name: str, choices: list[Node | None], index: Node) -> Node | None:
        """Builds a ROM or a tree of multiplexers. Trees whose indices differ by a constant are a shifter."""
        entries = tuple(choice.lo for choice in choices if choice and choice.is_constant)
        if len(entries) == len(choices):
            return self.graph.lookup(Table(name, entries), index)
        bits = (len(choices) - 1).bit_length()
        index = index.beneath((Op.PROMISE,))
        if index.op is Op.WRAP and index.lo == 0:
            bits, index = min(bits, index.width), index.operands[0]
        base, offset = self._split(index)
        direction = 1
        if base.op is Op.SUBTRACT and base.operands[0].is_constant:
            base, direction = base.operands[1], -1

        def pick(position: int, level: int) -> Node | None:
            if level == bits:
                position %= 1 << bits
                return choices[position] if position < len(choices) else None
            moved, bit = position + (direction << level), self.graph.bit(base, level)
            if bit.is_constant:
                return pick(moved if bit.lo else position, level + 1)
            return self._either(bit, pick(moved, level + 1), pick(position, level + 1))

        return pick(offset, 0)

    def _split(self, index: Node, depth: int = 4) -> tuple[Node, int]:
        """Returns the index as a variable part plus a constant."""
        index = index.beneath((Op.PROMISE,))
        if index.is_constant:
            return self.graph.constant(0), index.lo
        if depth == 0 or index.op not in (Op.ADD, Op.SUBTRACT):
            return index, 0
        (a, a_offset), (b, b_offset) = (self._split(operand, depth - 1) for operand in index.operands)
        if index.op is Op.ADD:
            return self.graph.add(a, b), a_offset + b_offset
        return self.graph.subtract(a, b), a_offset - b_offset

    def store(self, place: Place, value: Node) -> None:
        variable, indices, is_const = place
        if is_const:
            raise RuleError(f"{variable.name} is const")
        if len(indices) < len(variable.shape):
            raise RuleError(f"{variable.name} is an array; assign to its elements")
        self.changed.append(variable)
        value = self.convert(value, variable.type)
        if not isinstance(variable, Ram):
            for cell, hit in self._decode(indices, variable.shape):
                before = variable.values.get(cell)
                self._set(variable, cell, self.graph.select(hit, value, before or value))
            return
        address = self.graph.promise(indices[0], 0, variable.shape[0] - 1)
        for cell, hit in self._decode(indices[1:], variable.shape[1:]):
            if cell in variable.writes:
                raise RuleError(f"a lane of RAM {variable.name} is written twice; choose, then write once")
            variable.writes[cell] = Node(Op.WRITE, (self.graph.both(self.path, hit), address, value), 0, 0)

    def _decode(self, indices: tuple[Node, ...], shape: tuple[int, ...]) -> list[tuple[Cell, Node]]:
        """Returns each cell that the indices may pick, with the condition under which they do."""
        graph = self.graph
        cells: list[tuple[Cell, Node]] = [((), graph.constant(1))]
        for index, size in zip(indices, shape, strict=True):
            if index.is_constant:
                cells = [((*cell, index.lo), hit) for cell, hit in cells]
                continue
            index = graph.promise(index, 0, size - 1)
            cells = [
                ((*cell, choice), graph.both(hit, graph.equal(index, graph.constant(choice))))
                for cell, hit in cells
                for choice in range(index.lo, index.hi + 1)
            ]
        return cells


def _implied(condition: Node) -> dict[Node, bool]:
    """Returns what follows from a condition being true."""
    known, pending = {}, [(condition, True)]
    for node, holds in pending:
        known[node] = holds
        if node.op is Op.NOT:
            pending.append((node.operands[0], not holds))
        elif node.op is (Op.AND if holds else Op.OR):
            pending += [(part, holds) for part in node.operands if part.is_bit and part not in known]
    return known
