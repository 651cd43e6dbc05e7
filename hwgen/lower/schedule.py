"""Gives each node its pipeline stage.

1. Whatever decides if a step can start is in stage 0, with the state behind it.
2. Every other loop of state closes within one stage.
3. Everything goes as early as the delay model allows, which fixes the depth.
4. Whatever is cheaper to compute late than to delay moves as late as that depth allows. This skews
   the products of a sum, and the banks that feed them, along a chain of DSP adders.
"""

from collections import Counter
from collections.abc import Sequence

from gradchain.hwgen.frontend.errors import LoweringError
from gradchain.hwgen.lower.banks import Bank
from gradchain.hwgen.lower.node import WIRING, Node, Op, components, reachable
from gradchain.hwgen.lower.step import Step
from gradchain.hwgen.lower.timing import HANDSHAKE, STAGE, adds_product, delay, is_large_table

Moment = tuple[int, int]  # A moment is a stage and a time within it.


def same_stage_sources(node: Node) -> Sequence[Node]:
    return node.sources if node.op is Op.STATE else node.operands


def find_control(decisions: list[Node]) -> set[Node]:
    """Returns all the nodes that must be in stage 0."""
    control, pending = set(decisions), list(decisions)
    for node in pending:
        fresh = set(same_stage_sources(node)) - control
        control |= fresh
        pending.extend(fresh)
    return control


class Schedule:
    def __init__(self, step: Step, banks: list[Bank]) -> None:
        self.banks = banks
        self.order = reachable(step.roots)
        self._groups = components(self.order, same_stage_sources)
        self._control = find_control(step.decisions)
        self._looped = {node for group in self._groups if len(group) > 1 for node in group}
        self._refuse_slow_nodes(self._looped, "lies in a loop of state, which must close in one cycle")
        self._refuse_slow_nodes(self._control, "decides whether a stream moves, which must be known at once")
        tight = self._control | self._looped
        self._delay = {
            node: STAGE if adds_product(node) and node not in tight else delay(node) for node in self.order
        }
        self._tail = self._find_tails()
        # A block RAM's output is slow, so it gets a register of its own.
        self._latency = {bank.read: 1 if bank.in_luts else 2 for bank in banks}
        self._latency |= {node: 2 for node in self.order if is_large_table(node) and node not in tight}
        self._floor: dict[Node, int] = {}
        self._ready: dict[Node, Moment] = {}

        self._place_early()
        if max((self._ready[node][1] for node in step.decisions), default=0) + HANDSHAKE > STAGE:
            # `fire` comes too late in the cycle to enable more than it must.
            enabled = (node for node in self.order if node.op in (Op.STATE, Op.WRITE, Op.PUSH))
            self._floor = dict.fromkeys(enabled, 1)
            self._place_early()
        self._honour_distances()
        self._floor |= self._late_stages()
        self._place_early()
        self._honour_distances()
        for bank in banks:  # Otherwise a write could overtake the read of an earlier step.
            bank.write.stage = max(bank.write.stage, bank.read.stage)

    @property
    def depth(self) -> int:
        return 1 + max((node.stage for node in self.order), default=0)

    @property
    def longest_path(self) -> int:
        return max((time for _, time in self._ready.values()), default=0)

    def _refuse_slow_nodes(self, nodes: set[Node], reason: str) -> None:
        for node in self.order:
            if node.op in (Op.MULTIPLY, Op.READ) and node in nodes:
                what = "a product of two variables" if node.op is Op.MULTIPLY else "a read of a RAM"
                raise LoweringError(node.where, f"{what} {reason}")

    def _find_tails(self) -> dict[Node, int]:
        """Returns each node's time from its operands to its result, or to the end of its loop."""
        tail = dict(self._delay)
        for group in self._groups:
            members = set(group)
            for node in reversed(group):
                for operand in members.intersection(node.operands):
                    tail[operand] = max(tail[operand], self._delay[operand] + tail[node])
        return tail

    def _place_early(self) -> None:
        ready = self._ready = {}
        for group in self._groups:
            stage = 0
            for node in group if group[0] not in self._control else ():
                stage = max(stage, self._floor.get(node, 0))
                for source in same_stage_sources(node):
                    if source in ready:
                        since, time = ready[source]
                        stage = max(stage, since + (time > 0 and time + self._tail[node] > STAGE))
            for node in group:
                node.stage = stage
                if node in self._latency:
                    ready[node] = stage + self._latency[node], 0
                else:
                    start = max([(stage, 0), *(ready[operand] for operand in node.operands)])[1]
                    ready[node] = stage, start + self._delay[node]

    def _honour_distances(self) -> None:
        """Holds each read back until a write `distance` steps earlier has landed."""
        # A delay can pass through each bank once. If it keeps growing, it is going round a loop.
        for _ in range(len({bank.ram for bank in self.banks}) + 3):
            if not (early := self._early_reads()):
                return
            self._floor |= {bank.read: bank.write.stage + 1 - bank.ram.distance for bank in early}
            self._place_early()
        if early := self._early_reads():
            bank = max(early, key=lambda bank: bank.write.stage - bank.read.stage - bank.ram.distance)
            raise LoweringError(
                bank.ram.where,
                f"what is written to RAM {bank.ram.name} depends on what is read from it, so it needs a "
                f"distance of {bank.write.stage + 1 - bank.read.stage}, not {bank.ram.distance}",
            )

    def _early_reads(self) -> list[Bank]:
        return [bank for bank in self.banks if bank.write.stage + 1 - bank.read.stage > bank.ram.distance]

    def _late_stages(self) -> dict[Node, int]:
        """Returns the last stage that delays nothing else, for each node that is better off there."""
        uses = Counter(operand for node in self.order for operand in node.operands)
        deadline: dict[Node, Moment] = {}
        late = {}
        for group in reversed(self._groups):
            stage = self._last_stage(group, deadline)
            if self._is_better_late(group, uses):
                late[group[0]] = stage
            for node in reversed(group):
                due, finish = deadline.get(node, (stage, STAGE))
                needed = stage, max(0, (finish if due == stage else STAGE) - self._delay[node])
                for operand in node.operands:
                    deadline[operand] = min(needed, deadline.get(operand, needed))
        return late

    def _last_stage(self, group: list[Node], deadline: dict[Node, Moment]) -> int:
        first = group[0]
        stages = []
        for node in group if first.op is not Op.PORT and first not in self._control else ():
            if node in deadline:
                stage, finish = deadline[node]
                # When in its stage a loop's result will be ready is not known yet.
                takes = STAGE if node in self._looped and node.op is not Op.STATE else self._delay[node]
                stages.append(stage - self._latency.get(node, finish < takes))
        return max(first.stage, min(stages, default=0))

    def _is_better_late(self, group: list[Node], uses: Counter[Node]) -> bool:
        first, members = group[0], set(group)
        if first.op in (Op.MULTIPLY, Op.READ) or (len(group) == 1 and adds_product(first)):
            return True
        results = [node for node in group if node.op is Op.STATE or len(group) == 1]
        operands = [operand for node in group for operand in node.operands if operand not in members]
        # An operand's delay registers are shared among its users.
        cost = sum(_live_bits(operand) / uses[operand] for operand in operands)
        return sum(node.width for node in results if node.op not in WIRING) > cost


def _live_bits(node: Node) -> int:
    """Returns the bits that a register would have to hold."""
    if node.op in WIRING:
        return min(node.width, _live_bits(node.operands[0]))
    return 0 if node.is_constant else node.width
