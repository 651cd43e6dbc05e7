"""Runs C statements symbolically: unrolls loops, inlines functions and takes both sides of branches."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pycparser import c_ast  # type: ignore[import-untyped]

from gradchain.hwgen.frontend.errors import Location, LoweringError, RuleError
from gradchain.hwgen.frontend.parser import location
from gradchain.hwgen.lower.expressions import Evaluator, Scope, unsupported
from gradchain.hwgen.lower.integers import BOOL, INT, IntegerType
from gradchain.hwgen.lower.node import Node
from gradchain.hwgen.lower.operators import Value
from gradchain.hwgen.lower.storage import Place, Variable

Result = TypeVar("Result")

# Beyond these a kernel is far larger than any FPGA, so its author has made a mistake.
_MOST_TURNS = 1 << 16
_MOST_REGISTERS = 1 << 20


def parameters(function: c_ast.FuncDef) -> list[c_ast.Decl]:
    listed = function.decl.type.args
    found = listed.params if listed else []
    if len(found) == 1 and isinstance(found[0], c_ast.Typename) and _is_void(found[0].type):
        return []
    if not all(isinstance(parameter, c_ast.Decl) for parameter in found):
        raise RuleError(f"each parameter of {function.decl.name} needs a type and a name")
    return list(found)


def returns_nothing(function: c_ast.FuncDef) -> bool:
    return _is_void(function.decl.type.type)


def _is_void(declarator: c_ast.Node) -> bool:
    return getattr(declarator.type, "names", None) == ["void"]


def _completed(shape: tuple[int, ...], initialiser: c_ast.Node) -> tuple[int, ...]:
    """Returns the shape of an array whose first size is left to its initialiser."""
    listed = initialiser.exprs if isinstance(initialiser, c_ast.InitList) else []
    rows = sum(isinstance(item, c_ast.InitList) for item in listed)
    return (rows or math.ceil(len(listed) / math.prod(shape[1:])), *shape[1:])


class Executor(Evaluator):
    def __init__(self) -> None:
        super().__init__()
        self.functions: dict[str, c_ast.FuncDef] = {}
        self.enumerators: dict[str, int] = {}
        self.locations: dict[c_ast.Node, Location] = {}  # They are in the order that they were first run.
        self._calling: list[str] = []
        self._runners: dict[type, Callable[[Any], object]] = {
            c_ast.Compound: self._block,
            c_ast.Decl: self._declare,
            c_ast.DeclList: self._sequence,
            c_ast.ExprList: self._sequence,
            c_ast.If: self._branch,
            c_ast.For: self._loop,
            c_ast.Label: lambda syntax: self.run(syntax.stmt),
            c_ast.EmptyStatement: lambda syntax: None,
            c_ast.StaticAssert: self._assert,
            c_ast.FuncCall: self.call,
        }
        self._define_constant("false", BOOL, 0)
        self._define_constant("true", BOOL, 1)

    @abstractmethod
    def primitive(self, name: str, arguments: list[c_ast.Node]) -> Value | None:
        """Runs something that kernel.h provides."""

    def at_line_of(self, syntax: c_ast.Node, action: Callable[[Any], Result]) -> Result:
        """Applies an action to a piece of syntax, and blames its line for any breach of the rules."""
        if (where := self.locations.get(syntax)) is None:
            where = self.locations[syntax] = location(syntax)
        outer, self.graph.where = self.graph.where, where
        try:
            return action(syntax)
        except RuleError as error:
            raise LoweringError(where, str(error)) from None
        finally:
            self.graph.where = outer

    def run(self, syntax: c_ast.Node | None) -> None:
        if syntax is not None:
            self.at_line_of(syntax, self._runners.get(type(syntax), self.evaluate))

    def bind(self, name: str, place: Place) -> None:
        if name in self.scopes[-1]:
            raise RuleError(f"{name} is declared twice")
        self.scopes[-1][name] = place

    def _block(self, syntax: c_ast.Compound) -> None:
        self.scopes.append({})
        self._sequence(syntax)
        self.scopes.pop()

    def _sequence(self, syntax: c_ast.Node) -> None:
        for item in syntax:
            self.run(item)

    def _branch(self, syntax: c_ast.If) -> None:
        condition = self.condition(syntax.cond)
        if condition.is_constant:
            self.run(syntax.iftrue if condition.lo else syntax.iffalse)
        else:
            self.storage.fork(condition, lambda: self.run(syntax.iftrue), lambda: self.run(syntax.iffalse))

    def _loop(self, syntax: c_ast.For) -> None:
        if syntax.cond is None:
            raise RuleError("a loop needs a condition")
        self.scopes.append({})
        self.run(syntax.init)
        turns, outer = 0, self.graph.turns
        while self.constant(syntax.cond, "a loop's bounds"):
            if (turns := turns + 1) > _MOST_TURNS:
                raise RuleError(f"this loop has not ended after {_MOST_TURNS} turns, and loops are unrolled")
            self.graph.turns = (*outer, *self._counters())
            self.run(syntax.stmt)
            self.run(syntax.next)
        self.graph.turns = outer
        self.scopes.pop()

    def _counters(self) -> Iterator[str]:
        """Yields what the innermost loop declares, each with its value as in `k3`."""
        for name, place in self.scopes[-1].items():
            if (value := place.variable.values.get(())) and value.is_constant and value.lo >= 0:
                yield f"{name}{value.lo}"

    def _assert(self, syntax: c_ast.StaticAssert) -> None:
        if not self.constant(syntax.cond, "a static_assert"):
            raise RuleError("static_assert failed" + (f": {syntax.message.value}" if syntax.message else ""))

    def _define_constant(self, name: str, kind: IntegerType, value: int) -> None:
        self.bind(name, Place(Variable(name, kind, (), 0, {(): self.graph.constant(value)}), is_const=True))

    def _declare(self, syntax: c_ast.Decl) -> None:
        if isinstance(syntax.type, c_ast.Enum) and syntax.type.values:
            self._enumerate(syntax.type.values.enumerators)
            return
        kind, shape = self.declared_type(syntax.type)
        is_const = "const" in syntax.quals
        if "register" in syntax.storage:
            raise RuleError("a RAM must be declared with the kernel's state")
        if "volatile" in syntax.quals:
            raise RuleError("a stream must be a parameter of the kernel")
        if syntax.storage and not (is_const and syntax.storage == ["static"]):
            raise RuleError(
                f"a `{syntax.storage[0]}` variable is not supported; state goes above EVERY_CYCLE"
            )
        if syntax.init is None and (is_const or 0 in shape):
            raise RuleError(f"{syntax.name} needs an initialiser")
        if 0 in shape:
            shape = _completed(shape, syntax.init)
        if not 0 < math.prod(shape) <= _MOST_REGISTERS:
            raise RuleError(f"{syntax.name} must have 1 to {_MOST_REGISTERS} elements, unless it is a RAM")
        variable = Variable(syntax.name, kind, shape, self.storage.branch_depth)
        self.bind(syntax.name, Place(variable, is_const=is_const))
        if syntax.init is None:
            return
        if shape and not isinstance(syntax.init, c_ast.InitList):
            raise RuleError(f"the initialiser of {syntax.name} must be a list in braces")
        for cell, value in zip(variable.cells(), list(self._initial(syntax.init, shape)), strict=True):
            if syntax.storage and not value.is_constant:
                raise RuleError(f"the initialiser of the static {syntax.name} must be constant")
            self.storage.store(Place(variable, tuple(map(self.graph.constant, cell))), value)

    def _initial(self, syntax: c_ast.Node, shape: tuple[int, ...]) -> Iterator[Node]:
        """Yields every element that an initialiser gives, with zeros for those that it leaves out."""
        if not isinstance(syntax, c_ast.InitList):
            yield self.evaluate(syntax).node
            return
        rows = sum(isinstance(item, c_ast.InitList) for item in syntax.exprs)
        if rows and (rows < len(syntax.exprs) or not shape):
            raise RuleError("an initialiser must put braces round every row, or round none")
        given = [value for item in syntax.exprs for value in self._initial(item, shape[1:])]
        if len(given) > math.prod(shape):
            raise RuleError("this initialiser has too many elements")
        yield from given
        yield from itertools.repeat(self.graph.constant(0), math.prod(shape) - len(given))

    def _enumerate(self, enumerators: list[c_ast.Enumerator]) -> None:
        value = -1
        for enumerator in enumerators:
            value = self.constant(enumerator.value, enumerator.name) if enumerator.value else value + 1
            if not INT.holds(value, value):
                raise RuleError(f"{enumerator.name} does not fit in an int")
            self._define_constant(enumerator.name, INT, value)
            self.enumerators[enumerator.name] = value

    def returned_type(self, syntax: c_ast.FuncCall) -> IntegerType:
        function = self.functions.get(self._callee(syntax))
        return self._result_type(function).promoted if function else INT

    def _result_type(self, function: c_ast.FuncDef) -> IntegerType:
        outer, self.scopes = self.scopes, self.scopes[:1]
        kind, _ = self.declared_type(function.decl.type.type)
        self.scopes = outer
        return kind

    def _callee(self, syntax: c_ast.FuncCall) -> str:
        if not isinstance(syntax.name, c_ast.ID):
            raise unsupported(syntax.name)
        return str(syntax.name.name)

    def call(self, syntax: c_ast.FuncCall) -> Value | None:
        name, arguments = self._callee(syntax), list(syntax.args.exprs) if syntax.args else []
        if name not in self.functions:
            return self.primitive(name, arguments)
        if name in self._calling:
            raise RuleError(f"{name} calls itself")
        function = self.functions[name]
        scope = self._pass(function, arguments)
        outer, self.scopes = self.scopes, [self.scopes[0], scope]
        self._calling.append(name)
        result = self._inline(function)
        self._calling.pop()
        self.scopes = outer
        return result

    def _inline(self, function: c_ast.FuncDef) -> Value | None:
        body = list(function.body.block_items or ())
        last = body.pop() if body and isinstance(body[-1], c_ast.Return) else None
        for item in body:
            self.run(item)
        if returns_nothing(function) != (last is None or last.expr is None):
            reason = "cannot return a value" if returns_nothing(function) else "must end by returning a value"
            raise LoweringError(location(function), f"{function.decl.name} {reason}")
        if last is None or last.expr is None:
            return None
        kind = self._result_type(function)
        node = self.at_line_of(last, lambda last: self.storage.convert(self.evaluate(last.expr).node, kind))
        return Value(node, kind.promoted)

    def _pass(self, function: c_ast.FuncDef, arguments: list[c_ast.Node]) -> Scope:
        """Binds a function's parameters: integers are copied, and arrays are referred to."""
        declared = parameters(function)
        if len(declared) != len(arguments):
            raise RuleError(f"{function.decl.name} takes {len(declared)} arguments, not {len(arguments)}")
        outer, self.scopes = self.scopes, self.scopes[:1]
        types = [self.at_line_of(parameter.type, self.declared_type) for parameter in declared]
        self.scopes = outer
        scope, marks = {}, [len(self.storage.changed)]
        for parameter, (kind, shape), argument in zip(declared, types, arguments, strict=True):
            is_const = "const" in parameter.quals
            if shape:
                place = self.locate(argument)
                if not place.shape or (place.variable.type, place.shape[1:]) != (kind, shape[1:]):
                    raise RuleError(f"{place.variable.name} does not have the type of {parameter.name}")
                is_const = is_const or place.is_const
            else:
                place = Place(
                    Variable(parameter.name, kind, (), self.storage.branch_depth, is_parameter=True)
                )
                self.storage.store(place, self.evaluate(argument).node)
            scope[parameter.name] = place._replace(is_const=is_const)
            marks.append(len(self.storage.changed))
        self.refuse_races(arguments, marks)
        return scope
