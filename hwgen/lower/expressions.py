"""Evaluates C expressions and type names symbolically."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from pycparser import c_ast  # type: ignore[import-untyped]

from gradchain.hwgen.frontend.declarations import PROMISES
from gradchain.hwgen.frontend.errors import RuleError
from gradchain.hwgen.frontend.parser import walk
from gradchain.hwgen.lower import integers, operators
from gradchain.hwgen.lower.graph import Graph
from gradchain.hwgen.lower.integers import INT, TYPES, IntegerType
from gradchain.hwgen.lower.node import Node
from gradchain.hwgen.lower.operators import Value
from gradchain.hwgen.lower.storage import Place, Storage, Variable

Scope = dict[str, Place]

_STEPS = {"++": "+", "p++": "+", "--": "-", "p--": "-"}
_SPELLINGS = {
    "ExprList": "the comma operator",
    "StructRef": "a struct",
    "InitList": "a list in braces",
    "PtrDecl": "a pointer",
    "FuncDecl": "a function's declaration",
    "Return": "a `return` before the end of a function",
    "While": "an EVERY_CYCLE that does not end the kernel",
    "Typedef": "`typedef`",
    "Struct": "a struct",
    "Union": "a union",
    "Enum": "an enum used as a type",
}
_literal = cache(integers.literal)


def unsupported(syntax: c_ast.Node) -> RuleError:
    kind = type(syntax).__name__
    return RuleError(f"{_SPELLINGS.get(kind, f'`{kind.lower()}`')} is not supported")


class Evaluator(ABC):
    def __init__(self) -> None:
        self.graph = Graph()
        self.storage = Storage(self.graph)
        self.scopes: list[Scope] = [{}]
        self._evaluators: dict[type, Callable[[Any], Value]] = {
            c_ast.Constant: self._literal,
            c_ast.ID: self._load,
            c_ast.ArrayRef: self._load,
            c_ast.BinaryOp: self._binary,
            c_ast.UnaryOp: self._unary,
            c_ast.TernaryOp: self._ternary,
            c_ast.Cast: self._cast,
            c_ast.Assignment: self._assign,
            c_ast.FuncCall: self._call,
        }

    @abstractmethod
    def call(self, syntax: c_ast.FuncCall) -> Value | None:
        """Runs a function or a primitive."""

    @abstractmethod
    def returned_type(self, syntax: c_ast.FuncCall) -> IntegerType:
        """Returns the promoted type of a call, without running it."""

    def evaluate(self, syntax: c_ast.Node) -> Value:
        if evaluator := self._evaluators.get(type(syntax)):
            return evaluator(syntax)
        raise unsupported(syntax)

    def condition(self, syntax: c_ast.Node) -> Node:
        return self.graph.truth(self.evaluate(syntax).node)

    def constant(self, syntax: c_ast.Node, purpose: str) -> int:
        node = self.evaluate(syntax).node
        if not node.is_constant:
            raise RuleError(f"{purpose} must be constant")
        return node.lo

    def lookup(self, name: str) -> Place:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        raise RuleError(f"{name} is not a declared variable")

    def locate(self, syntax: c_ast.Node) -> Place:
        if isinstance(syntax, c_ast.ID):
            return self.lookup(syntax.name)
        if isinstance(syntax, c_ast.ArrayRef):
            array = self.locate(syntax.name)
            # An index is built alike on every path, so that a RAM's reads agree on one address.
            known, self.storage.known = self.storage.known, {}
            index = self.evaluate(syntax.subscript).node
            self.storage.known = known
            return array.at(index)
        raise RuleError("a variable or a part of an array is needed here")

    def value_at(self, place: Place) -> Value:
        return Value(self.storage.load(place), place.variable.type.promoted)

    def number(self, value: int) -> Value:
        return Value(self.graph.constant(value), INT)

    def declared_type(self, declarator: c_ast.Node) -> tuple[IntegerType, tuple[int, ...]]:
        """Returns the element type and the dimensions, with 0 for one that is left empty."""
        shape = []
        while isinstance(declarator, c_ast.ArrayDecl):
            shape.append(self.constant(declarator.dim, "an array's size") if declarator.dim else 0)
            if shape[-1] < 1 and (declarator.dim or len(shape) > 1):
                raise RuleError(f"an array's size must be at least 1, not {shape[-1]}")
            declarator = declarator.type
        if not isinstance(declarator, c_ast.TypeDecl):
            raise unsupported(declarator)
        specifier = declarator.type
        if isinstance(specifier, c_ast.IdentifierType):
            if (name := " ".join(specifier.names)) not in TYPES:
                raise RuleError(f"the type `{name}` is not supported; use bool, int or one like int16_t")
            return TYPES[name], tuple(shape)
        if isinstance(specifier, c_ast.Enum) and specifier.values:
            macro = specifier.values.enumerators[0]
            if macro.name in PROMISES:
                size = self.constant(macro.value, f"the size of {macro.name}")
                return integers.promise(macro.name, size), tuple(shape)
        raise unsupported(specifier)

    def refuse_races(self, operands: Sequence[c_ast.Node], marks: Sequence[int]) -> None:
        """C leaves open the order of operands, so none may change what another mentions.

        `marks` holds the length of the log of changes before each operand, and after the last.
        """
        for position in range(len(operands)):
            changed = set(self.storage.changed[marks[position] : marks[position + 1]])
            for other in (*operands[:position], *operands[position + 1 :]) if changed else ():
                if raced := [variable.name for variable in self._mentioned(other) if variable in changed]:
                    raise RuleError(f"{raced[0]} is changed and used in an order that C leaves open")

    def _mentioned(self, syntax: c_ast.Node) -> list[Variable]:
        names = [part.name for part in walk(syntax) if isinstance(part, c_ast.ID)]
        return [self.lookup(name).variable for name in names if any(name in scope for scope in self.scopes)]

    def _literal(self, syntax: c_ast.Constant) -> Value:
        value, kind = _literal(syntax.value)
        return Value(self.graph.constant(value), kind)

    def _load(self, syntax: c_ast.Node) -> Value:
        return self.value_at(self.locate(syntax))

    def _binary(self, syntax: c_ast.BinaryOp) -> Value:
        if syntax.op in ("&&", "||"):
            return Value(self._short_circuit(syntax), INT)
        changed = self.storage.changed
        start = len(changed)
        left = self.evaluate(syntax.left)
        middle = len(changed)
        right = self.evaluate(syntax.right)
        if len(changed) > start:
            self.refuse_races((syntax.left, syntax.right), (start, middle, len(changed)))
        return operators.binary(self.graph, syntax.op, left, right)

    def _short_circuit(self, syntax: c_ast.BinaryOp) -> Node:
        left, settled = self.condition(syntax.left), self.graph.constant(int(syntax.op == "||"))
        goes_on = self.graph.negate(left) if settled.lo else left
        if goes_on.is_constant:
            return self.condition(syntax.right) if goes_on.lo else settled
        sides = self.storage.fork(goes_on, lambda: self.condition(syntax.right), lambda: settled)
        return self.graph.select(goes_on, *sides)

    def _unary(self, syntax: c_ast.UnaryOp) -> Value:
        if syntax.op in ("&", "*", "sizeof"):
            raise RuleError(f"the operator `{syntax.op}` is not supported")
        if syntax.op not in _STEPS:
            return operators.unary(self.graph, syntax.op, self.evaluate(syntax.expr))
        place = self.locate(syntax.expr)
        before = self.value_at(place)
        after = self._store(place, operators.binary(self.graph, _STEPS[syntax.op], before, self.number(1)))
        return before if syntax.op.startswith("p") else after

    def _assign(self, syntax: c_ast.Assignment) -> Value:
        value = self.evaluate(syntax.rvalue)  # C++17 takes the right side first
        place = self.locate(syntax.lvalue)
        if syntax.op != "=":
            value = operators.binary(self.graph, syntax.op[:-1], self.value_at(place), value)
        return self._store(place, value)

    def _store(self, place: Place, value: Value) -> Value:
        stored = self.storage.convert(value.node, place.variable.type)
        self.storage.store(place, stored)
        return Value(stored, place.variable.type.promoted)

    def _ternary(self, syntax: c_ast.TernaryOp) -> Value:
        condition = self.condition(syntax.cond)
        if condition.is_constant:
            taken, skipped = (syntax.iftrue, syntax.iffalse)[:: 1 if condition.lo else -1]
            value = self.evaluate(taken)
            kind = integers.common_type(value.type, self._type_of(skipped))
            return Value(operators.fit(self.graph, value.node, kind), kind)
        a, b = self.storage.fork(
            condition, lambda: self.evaluate(syntax.iftrue), lambda: self.evaluate(syntax.iffalse)
        )
        kind = integers.common_type(a.type, b.type)
        sides = (operators.fit(self.graph, side.node, kind) for side in (a, b))
        return Value(self.graph.select(condition, *sides), kind)

    def _cast(self, syntax: c_ast.Cast) -> Value:
        kind, _ = self.declared_type(syntax.to_type.type)
        return Value(self.storage.convert(self.evaluate(syntax.expr).node, kind), kind.promoted)

    def _call(self, syntax: c_ast.FuncCall) -> Value:
        if (value := self.call(syntax)) is None:
            raise RuleError(f"{syntax.name.name} has no value")
        return value

    def _type_of(self, syntax: c_ast.Node) -> IntegerType:
        """Returns the promoted type of an expression that is not run, and so may index outside an array."""
        match syntax:
            case c_ast.Constant():
                return _literal(syntax.value)[1]
            case c_ast.ID():
                return self.lookup(syntax.name).variable.type.promoted
            case c_ast.ArrayRef():
                return self._type_of(syntax.name)
            case c_ast.BinaryOp():
                return operators.result_type(
                    syntax.op, self._type_of(syntax.left), self._type_of(syntax.right)
                )
            case c_ast.UnaryOp():
                return INT if syntax.op == "!" else self._type_of(syntax.expr)
            case c_ast.TernaryOp():
                return integers.common_type(self._type_of(syntax.iftrue), self._type_of(syntax.iffalse))
            case c_ast.Cast():
                return self.declared_type(syntax.to_type.type)[0].promoted
            case c_ast.Assignment():
                return self._type_of(syntax.lvalue)
            case c_ast.FuncCall():
                return self.returned_type(syntax)
        raise unsupported(syntax)
