"""Cuts layers across boards and packs them onto boards, for one trial period."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gradchain.hwgen.plan.assembly import Kind, Piece, add_backward, add_forward, add_head, add_hub
from gradchain.hwgen.plan.circuit import Circuit, like
from gradchain.hwgen.plan.costs import kernel_cost
from gradchain.hwgen.plan.netlist import Resources
from gradchain.hwgen.plan.slices import TooSlowError
from gradchain.hwgen.plan.stages import Pace

MAX_STREAM_BITS = 4096  # Vitis HLS refuses wider words
# What a board has left after the next piece of work may go to this many later ones.
_LOOK_AHEAD = 3
# A slice brings its own regrouping, rounding and link traffic, so a crumb is not worth cutting off.
_LEAST_SHARE = 0.02


@dataclass
class Work:
    """Channels of one stage that no board has taken yet."""

    stage: int
    kind: Kind
    first: int
    end: int


class Pricer:
    """What a piece of work costs at one pace, found by building it."""

    def __init__(self, pace: Pace) -> None:
        self.pace = pace
        self._known: dict[tuple[int, Kind, int], Resources | None] = {}

    def price(self, stage: int, kind: Kind, channels: int) -> Resources | None:
        """None if it cannot keep the pace at any cost."""
        key = (stage, kind, channels)
        if key not in self._known:
            try:
                self._known[key] = self._total(self._build(*key))
            except TooSlowError:
                self._known[key] = None
        return self._known[key]

    def head(self) -> Resources | None:
        circuit = Circuit()
        add_head(circuit, self.pace)
        return self._total(circuit)

    def _build(self, stage: int, kind: Kind, channels: int) -> Circuit:
        circuit, pace = Circuit(), self.pace
        if kind == "hub":
            returning = pace.stages[stage].returning
            notes = {
                node.name: like(returning, "notes", lane_type="uint8_t") for node in pace.stages[stage].tail
            }
            add_hub(circuit, pace, stage, notes)
        else:
            (add_forward if kind == "forward" else add_backward)(circuit, pace, stage, 0, (0, channels))
        return circuit

    def _total(self, circuit: Circuit) -> Resources | None:
        total = Resources()
        for kernel in circuit.kernels:
            if kernel.cycles > self.pace.period or any(
                s.bits > MAX_STREAM_BITS for s in kernel.outputs.values()
            ):
                return None
            total += kernel_cost(self.pace.request, kernel)
        return total

    def most(self, work: Work, free: Resources) -> tuple[int, Resources]:
        """As many of the work's channels as fit, and their cost."""
        best, low, high = (0, Resources()), 0, work.end - work.first + 1
        trial = high - 1
        while high - low > 1:
            cost = self.price(work.stage, work.kind, trial)
            if cost and cost.fits(free):
                best, low = (trial, cost), trial
            else:
                high = trial
            trial = 1 if low == 0 else (low + high) // 2
        return best


@dataclass(frozen=True)
class Placement:
    pieces: tuple[Piece, ...]
    used: tuple[Resources, ...]  # by the pieces of each board that has any
    left: Work | None  # the first work that found no board


def all_work(pace: Pace) -> Iterable[Work]:
    for index, stage in enumerate(pace.stages):
        yield Work(index, "forward", 0, stage.node.output.channels)
        yield Work(index, "backward", 0, stage.backward_channels)
        yield Work(index, "hub", 0, 1)


def fill(pricer: Pricer, budgets: Sequence[Resources], *, in_order: bool = False) -> Placement:
    """Fills one board after another, in the network's order; unless `in_order`, later work fills the gaps."""
    pending = deque(all_work(pricer.pace))
    pieces: list[Piece] = []
    used: list[Resources] = []
    head = pricer.head()
    for board, budget in enumerate(budgets):
        if not pending or head is None:
            break
        spent, passed = head if board == 0 else Resources(), list[Work]()
        while pending and len(passed) <= (0 if in_order else _LOOK_AHEAD):
            work = pending.popleft()
            # A hub waits for its slices, so that their outputs flow down the chain to it.
            early = work.kind == "hub" and any(other.stage <= work.stage for other in passed)
            channels, cost = (0, Resources()) if early else pricer.most(work, budget - spent)
            whole = work.first + channels == work.end
            opening = not pieces or pieces[-1].board != board
            if channels and (whole or opening or not cost.fits(budget * _LEAST_SHARE)):
                pieces.append(Piece(work.stage, work.kind, (work.first, work.first + channels), board))
                work.first += channels
                spent += cost
            elif opening:
                return Placement(tuple(pieces), tuple(used), work)
            if not whole:
                passed.append(work)
        pending.extendleft(reversed(passed))
        used.append(spent)
    return Placement(tuple(pieces), tuple(used), pending[0] if pending else None)
