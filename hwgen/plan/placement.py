"""Cuts layers across boards and packs them onto boards, for one trial period.

A *site* is one die. Work that needs more than its share of memory is dealt out evenly along the chain, and
the rest fills each site's DSPs in the network's order.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gradchain.hwgen.plan.assembly import Kind, Piece
from gradchain.hwgen.plan.netlist import Resources
from gradchain.hwgen.plan.pricing import Pricer

# What a site has left after the next piece of work may go to this many later ones.
_LOOK_AHEAD = 3
# A slice brings its own regrouping, rounding and link traffic, so a crumb is not worth cutting off.
_LEAST_SHARE = 0.03
# Dealt work should run out a little before the chain does.
_HASTE = 1.08

# By stage and kind, for the work that is dealt out: its share of the chain's memory.
Loads = Mapping[tuple[int, Kind], float]


@dataclass
class Work:
    """Channels of one stage that no site has taken yet."""

    stage: int
    kind: Kind
    first: int
    end: int
    load: float = 0  # of each channel


@dataclass
class Placement:
    pieces: list[Piece] = field(default_factory=list)
    used: list[Resources] = field(default_factory=list)  # by the pieces of each site that has any
    left: Work | None = None  # the first work that found no site


def _queues(pricer: Pricer, loads: Loads) -> tuple[deque[Work], deque[Work]]:
    dealt, ordered = deque[Work](), deque[Work]()
    for index, stage in enumerate(pricer.pace.stages):
        counts: dict[Kind, int] = {"forward": stage.node.output.channels, "backward": stage.backward_channels}
        for kind, count in counts.items():
            load = loads.get((index, kind), 0)
            (dealt if load else ordered).append(Work(index, kind, 0, count, load / count))
        # A hub stays with the slices that it exchanges most with.
        (dealt if all((index, kind) in loads for kind in counts) else ordered).append(
            Work(index, "hub", 0, 1)
        )
    return dealt, ordered


def fill(pricer: Pricer, budgets: Sequence[Resources], loads: Loads, *, in_order: bool = False) -> Placement:
    """Fills one site after another. Unless `in_order`, later work fills the gaps."""
    placement, (dealt, ordered) = Placement(), _queues(pricer, loads)
    head, look_ahead = pricer.head(), 0 if in_order else _LOOK_AHEAD
    for site, budget in enumerate(budgets):
        if head is None or not (dealt or ordered):
            break
        placement.used.append(Resources() if site else head)
        count = len(placement.pieces)
        quota = _HASTE * sum(work.load * (work.end - work.first) for work in dealt) / (len(budgets) - site)
        _take(pricer, placement, dealt, budget, min(look_ahead, 1), quota if ordered else math.inf)
        _take(pricer, placement, ordered, budget, look_ahead, math.inf)
        if len(placement.pieces) == count:
            placement.used.pop()
            break
    placement.left = next(iter(dealt or ordered), None)
    return placement


def _take(
    pricer: Pricer,
    placement: Placement,
    pending: deque[Work],
    budget: Resources,
    look_ahead: int,
    quota: float,
) -> None:
    site, passed = len(placement.used) - 1, list[Work]()
    while pending and len(passed) <= look_ahead:
        work = pending.popleft()
        wanted = work.end - work.first
        if work.kind == "hub":
            # It waits for its slices, so that their outputs flow down the chain to it.
            wanted *= not any(other.stage <= work.stage for other in passed)
        elif wanted * work.load > 1.2 * quota:
            wanted = max(round(quota / work.load), 0 if passed or quota <= 0 else 1)
        channels, cost = pricer.most(work.stage, work.kind, wanted, budget - placement.used[site])
        whole = work.first + channels == work.end
        opening = not placement.pieces or placement.pieces[-1].site != site
        crumb = cost.dsp <= budget.dsp * _LEAST_SHARE and cost.dram <= budget.dram * 3 * _LEAST_SHARE
        if channels and (whole or opening or not crumb or cost.bram > budget.bram / 4):
            placement.pieces.append(Piece(work.stage, work.kind, (work.first, work.first + channels), site))
            placement.used[site] += cost
            work.first += channels
            quota -= channels * work.load
        if work.first < work.end:
            passed.append(work)
    pending.extendleft(reversed(passed))
