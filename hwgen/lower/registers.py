"""Finds each state's clock enable and synchronous clear, which a flip-flop has for nothing."""

from gradchain.hwgen.lower.graph import Graph
from gradchain.hwgen.lower.node import Node, Op, reachable


def find_register_controls(roots: list[Node]) -> None:
    """Replaces each state's next value by an UPDATE."""
    graph = Graph()
    for state in reachable(roots):
        if state.op is Op.STATE and state.carried:
            state.carried = _update(graph, state, state.carried)


def _update(graph: Graph, state: Node, value: Node) -> Node:
    clear, enable = graph.constant(0), graph.constant(1)
    while (choice := value.beneath((Op.PROMISE,))).op is Op.SELECT:
        condition, if_true, if_false = choice.operands
        sides = (condition, if_true, if_false), (graph.negate(condition), if_false, if_true)
        for taken, this, other in sides:
            if this is state:
                enable, value = graph.both(enable, graph.negate(taken)), other
                break
            if this.is_constant and this.lo == state.number:
                clear, value = graph.either(clear, graph.both(enable, taken)), other
                break
        else:
            break
    return Node(Op.UPDATE, (clear, enable, value, state), state.lo, state.hi, name=state.name)
