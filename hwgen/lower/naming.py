"""Names each signal after the C that it comes from. The head of templates/rtl/kernel.sv.j2 has the key."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gradchain.hwgen.frontend.errors import NOWHERE
from gradchain.hwgen.lower.banks import Bank
from gradchain.hwgen.lower.node import CASTS, WIRING, Node, Op, comparison_name
from gradchain.hwgen.lower.step import Step

_ROLES = {
    Op.ADD: "sum",
    Op.SUBTRACT: "difference",
    Op.MULTIPLY: "product",
    Op.SELECT: "choice",
    Op.LOOKUP: "entry",
}
_CELL = re.compile(r"(_\d+)+$")
_JUNCTIONS = {Op.AND: "and", Op.OR: "or"}
_LONGEST_DESCRIPTION = 40  # A longer condition reads better under the name of its use.


class Names:
    """Hands out names that differ, by numbering the later claims on one."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._claims: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._claims[wanted] += 1
            name = f"{wanted}_v{self._claims[wanted]}"
        self._taken.add(name)
        return name


def name_signals(
    signals: Sequence[Node], order: Sequence[Node], step: Step, banks: Sequence[Bank]
) -> dict[Node, str]:
    """Names the `signals`, which are some of the nodes of `order`. The stage is added to a name later."""
    labels = _labels(order, dict(_uses(order, step, banks)))
    labels = _with_turns({node: labels.get(node, node.name) for node in signals})
    # A C variable's plain name goes to its register, or else to its last value.
    held = [node for node in signals if node.op in (Op.PORT, Op.STATE, Op.READ)]
    last = {labels[node]: node for node in signals if labels[node] == node.name}
    last |= {labels[node]: node for node in held}
    names = Names()
    return {node: names.claim(labels[node]) for node in dict.fromkeys([*held, *last.values(), *signals])}


def _uses(order: Sequence[Node], step: Step, banks: Sequence[Bank]) -> Iterator[tuple[Node, str]]:
    """Yields what each input of a register, a RAM or a stream is for. The last of several uses names it."""
    updates = {state: state.carried.operands for state in order if state.op is Op.STATE and state.carried}
    sharers = Counter(control for update in updates.values() for control in update[:2])
    # A state that is worked out a step ahead has a line. It borrows the controls of one that the C declares.
    for state in sorted(reversed(updates), key=lambda state: state.where == NOWHERE):
        clear, enable, value, _ = updates[state]
        for control, purpose in ((clear, "clear"), (enable, "enable")):
            is_of_array = sharers[control] > 1 and state.where == NOWHERE
            yield control, f"{_CELL.sub('', state.name) if is_of_array else state.name}_{purpose}"
        yield value.beneath(CASTS), f"{state.name}_next"
    for bank in banks:
        yield bank.write.operands[0], f"{bank.name}_write"
        yield bank.write.operands[1].beneath(CASTS), f"{bank.ram.name}_write_address"
        yield bank.read.operands[0].beneath(CASTS), f"{bank.ram.name}_read_address"
    for stream in step.streams:
        if stream.transfer and stream.is_input:
            yield stream.transfer, f"{stream.name}_wanted"
        elif stream.transfer:
            yield stream.transfer.operands[0], f"{stream.name}_push"


def _labels(order: Sequence[Node], uses: dict[Node, str]) -> dict[Node, str]:
    """Returns a label for each node that should not simply bear the name of its C variable."""
    states = {node.name for node in order if node.op is Op.STATE}
    owners: dict[Node, str] = {}  # A node's owner is the variable or the use that it helps to compute.
    labels = {}
    for node in reversed(order):
        use = uses.get(node)
        owner = node.name or use or owners.get(node, "control")
        owners.update(dict.fromkeys(node.operands, owner))  # the first user has the last word
        if not node.operands or node.op in WIRING:
            continue
        if not node.name:
            labels[node] = _description(node) or use or f"{owner}_{_role(node)}"
        elif node.name in states and use == f"{node.name}_next":
            labels[node] = use
        elif node.name in states or node.name.startswith("not_"):
            labels[node] = comparison_name(node) or node.name
    return labels


def _description(node: Node) -> str | None:
    """Describes a comparison, or two conditions that are joined."""
    if node.op not in _JUNCTIONS or not all(operand.is_bit for operand in node.operands):
        return comparison_name(node)
    a, b = map(_condition_name, node.operands)
    text = f"{a}_{_JUNCTIONS[node.op]}_{b}"
    return text if a and b and len(text) <= _LONGEST_DESCRIPTION else None


def _condition_name(node: Node) -> str | None:
    if node.op is not Op.NOT:
        return node.name or comparison_name(node)
    name = _condition_name(node.operands[0])
    return name and (name.removeprefix("not_") if name.startswith("not_") else f"not_{name}")


def _role(node: Node) -> str:
    if node.op is Op.SELECT:
        (a, a_places), (b, b_places) = map(_unshifted, node.operands[1:])
        if a is b:
            return f"shift{abs(a_places - b_places)}"
    return _ROLES.get(node.op, "if" if node.is_bit else "bits")


def _unshifted(node: Node) -> tuple[Node, int]:
    return (node.operands[0], node.number) if node.op is Op.SHIFT else (node, 0)


def _with_turns(labels: dict[Node, str]) -> dict[Node, str]:
    """Tells the copies in unrolled loops apart, by those counters in which they differ."""
    copies = defaultdict(list)
    for node, label in labels.items():
        if node.turns and node.op not in (Op.STATE, Op.READ):
            copies[label].append(node)
    longer = {}
    for label, nodes in copies.items():
        shared = set(nodes[0].turns).intersection(*(node.turns for node in nodes))
        for node in nodes:
            longer[node] = "_".join([label, *(turn for turn in node.turns if turn not in shared)])
    return labels | longer
