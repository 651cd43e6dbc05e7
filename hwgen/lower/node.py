"""Defines the nodes of a step's dataflow graph, and ways to walk it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from gradchain.hwgen.frontend.errors import NOWHERE, Location
from gradchain.hwgen.lower.integers import bits_for


class Op(Enum):
    __hash__ = object.__hash__  # Enum's own is written in Python, and every node is hashed

    CONSTANT = auto()
    PORT = auto()  # It comes from outside the pipeline, as a beat or a stream's valid or room.
    STATE = auto()  # `number` is its value after reset
    UPDATE = auto()  # It gives a state's next value from a clear, an enable, a value and the state.
    LANE = auto()  # It reads one lane of a RAM at an address, until the RAM is cut into banks.
    READ = auto()  # It reads a bank's word at an address.
    WRITE = auto()  # It takes an enable, an address and lanes.
    PUSH = auto()  # It takes an enable and lanes.
    WRAP = auto()  # It keeps the low bits of its operand.
    PROMISE = auto()  # It wraps an operand that is known to fit whenever the result matters.
    SHIFT = auto()  # It shifts by `number` places to the left, or to the right if that is negative.
    NOT = auto()  # It inverts one bit.
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    LESS = auto()
    EQUAL = auto()
    SELECT = auto()  # It takes a condition, the value if true and the value if false.
    LOOKUP = auto()  # It picks an entry of `table`.


CASTS = frozenset({Op.WRAP, Op.PROMISE})
WIRING = CASTS | {Op.SHIFT, Op.NOT}


@dataclass(frozen=True)
class Table:
    name: str
    entries: tuple[int, ...]


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A node is an unbounded integer that is known to lie in lo..hi."""

    op: Op
    operands: tuple["Node", ...]
    lo: int
    hi: int
    number: int = 0
    table: Table | None = None
    name: str = ""
    where: Location = NOWHERE
    turns: tuple[str, ...] = ()  # These are the counters of the loops that made it, such as ("n1", "k3").
    # This step leaves this for later ones to find here: a state's next value, or a RAM's write.
    carried: "Node | None" = None
    stage: int = 0

    @property
    def width(self) -> int:
        return bits_for(self.lo, self.hi)

    @property
    def is_constant(self) -> bool:
        return self.op is Op.CONSTANT

    @property
    def is_bit(self) -> bool:
        return self.lo >= 0 and self.hi <= 1

    @property
    def is_offset(self) -> bool:
        return self.op is Op.ADD and self.operands[1].is_constant

    @property
    def sources(self) -> tuple["Node", ...]:
        """Returns the nodes that it depends on, in this step or an earlier one."""
        return self.operands if self.carried is None else (*self.operands, self.carried)

    def beneath(self, ops: Iterable[Op]) -> "Node":
        """Returns the first node at or under this one that is not of these one-operand kinds."""
        node = self
        while node.op in ops:
            node = node.operands[0]
        return node

    @property
    def is_product(self) -> bool:
        return self.beneath(CASTS).op is Op.MULTIPLY


def _named(node: Node) -> Node:
    while node.op in CASTS and not node.name:
        node = node.operands[0]
    return node


def comparison_name(node: Node) -> str | None:
    if node.op not in (Op.EQUAL, Op.LESS):
        return None
    a, b = map(_named, node.operands)
    other = str(b.lo).replace("-", "minus_") if b.is_constant else b.name
    return f"{a.name}_{'is' if node.op is Op.EQUAL else 'below'}_{other}" if a.name and other else None


def reachable(roots: Iterable[Node]) -> list[Node]:
    """Returns everything that the roots depend on, through state too, with operands before their users."""
    order: dict[Node, None] = {}
    pending = list(roots)
    for root in pending:
        stack = [root]
        while stack:
            node = stack[-1]
            if missing := [operand for operand in node.operands if operand not in order]:
                stack.extend(reversed(missing))
            elif stack.pop() not in order:
                order[node] = None
                if node.carried is not None:
                    pending.append(node.carried)
    return list(order)


def components(order: Sequence[Node], sources: Callable[[Node], Sequence[Node]]) -> list[list[Node]]:
    """Returns the strongly connected components (Gabow's method), sources first, each in the given order."""
    position = {node: index for index, node in enumerate(order)}
    found: list[list[Node]] = []
    height: dict[Node, int] = {}  # It is a node's place on the stack, or -1 once it is in a component.
    stack: list[Node] = []
    starts: list[int] = []
    calls: list[tuple[Node, Iterator[Node]]] = []

    def enter(node: Node) -> None:
        height[node] = len(stack)
        starts.append(len(stack))
        stack.append(node)
        calls.append((node, iter(sources(node))))

    for root in order:
        if root not in height:
            enter(root)
        while calls:
            node, remaining = calls[-1]
            for source in remaining:
                if source not in height:
                    enter(source)
                    break
                while 0 <= height[source] < starts[-1]:
                    starts.pop()
            else:
                calls.pop()
                if starts[-1] == height[node]:
                    members = stack[starts.pop() :]
                    del stack[-len(members) :]
                    height.update(dict.fromkeys(members, -1))
                    found.append(sorted(members, key=position.__getitem__))
    return found
