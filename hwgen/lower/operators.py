"""Gives C's arithmetic operators their meaning. Signed overflow wraps, as under -fwrapv."""

from typing import NamedTuple

from gradchain.hwgen.frontend.errors import RuleError
from gradchain.hwgen.lower.graph import Graph
from gradchain.hwgen.lower.integers import INT, IntegerType, common_type
from gradchain.hwgen.lower.node import Node, Op

_BITWISE = {"&": Op.AND, "|": Op.OR, "^": Op.XOR}
_TRUTH_VALUED = frozenset({"<", ">", "<=", ">=", "==", "!=", "&&", "||"})


class Value(NamedTuple):
    node: Node
    type: IntegerType  # It is already promoted.


def result_type(symbol: str, left: IntegerType, right: IntegerType) -> IntegerType:
    if symbol in _TRUTH_VALUED:
        return INT
    return left if symbol in ("<<", ">>") else common_type(left, right)


def fit(graph: Graph, node: Node, kind: IntegerType) -> Node:
    return node if kind.lo <= node.lo and node.hi <= kind.hi else graph.wrap(node, kind.bits, kind.lo < 0)


def binary(graph: Graph, symbol: str, left: Value, right: Value) -> Value:
    if symbol in ("<<", ">>"):
        node = _shift(graph, left, right.node, 1 if symbol == "<<" else -1)
    else:
        shared = common_type(left.type, right.type)
        node = _combine(graph, symbol, fit(graph, left.node, shared), fit(graph, right.node, shared))
    kind = result_type(symbol, left.type, right.type)
    return Value(fit(graph, node, kind), kind)


def unary(graph: Graph, symbol: str, value: Value) -> Value:
    match symbol:
        case "+":
            return value
        case "-":
            return binary(graph, "-", Value(graph.constant(0), INT), value)
        case "~":
            return binary(graph, "^", value, Value(graph.constant(-1), INT))
        case "!":
            return Value(graph.negate(graph.truth(value.node)), INT)
    raise RuleError(f"the operator `{symbol}` is not supported")


def _shift(graph: Graph, value: Value, count: Node, direction: int) -> Node:
    most = value.type.bits - 1
    if count.hi < 0 or count.lo > most:
        raise RuleError(f"a shift of {value.type.name} must be by 0 to {most} places, not {count.lo}")
    return graph.shift_by(value.node, graph.promise(count, 0, most), direction)


def _combine(graph: Graph, symbol: str, a: Node, b: Node) -> Node:
    match symbol:
        case "+":
            return graph.add(a, b)
        case "-":
            return graph.subtract(a, b)
        case "*":
            return graph.multiply(a, b)
        case "<":
            return graph.less(a, b)
        case ">":
            return graph.less(b, a)
        case "<=":
            return graph.negate(graph.less(b, a))
        case ">=":
            return graph.negate(graph.less(a, b))
        case "==":
            return graph.equal(a, b)
        case "!=":
            return graph.negate(graph.equal(a, b))
        case "/" | "%":
            return _divide(graph, symbol, a, b)
    return graph.bitwise(_BITWISE[symbol], a, b)


def _divide(graph: Graph, symbol: str, a: Node, b: Node) -> Node:
    if b.is_constant and b.lo == 0:
        raise RuleError("division by zero")
    if a.is_constant and b.is_constant:
        quotient = abs(a.lo) // abs(b.lo) * (1 if (a.lo < 0) == (b.lo < 0) else -1)
        return graph.constant(quotient if symbol == "/" else a.lo - quotient * b.lo)
    if not b.is_constant or b.lo < 0 or b.lo & (b.lo - 1):
        raise RuleError(f"`{symbol}` takes two constants, or a power of two on its right")
    if a.lo < 0 and b.lo > 1:
        raise RuleError(f"the left of `{symbol}` may be negative; give it an unsigned type, or shift or mask")
    if symbol == "/":
        return graph.shift(a, 1 - b.lo.bit_length())
    return graph.bitwise(Op.AND, a, graph.constant(b.lo - 1))
