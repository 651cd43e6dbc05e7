"""Cuts layers across boards and packs them onto boards, for one trial period.

A *site* is one die. Work that needs more than its share of memory is dealt out evenly along the chain, and
the rest fills each site's DSPs in the network's order.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from gradchain.hwgen.plan.builders.assembly import Piece
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.plan.search.pricing import Pricer
from gradchain.hwgen.plan.stages import Kind

# What a site has left after the next piece of work may go to this many later ones.
_LOOK_AHEAD = 3
# A slice brings its own regrouping, rounding and link traffic, so a tiny one is not worth cutting off.
_LEAST_SHARE = 0.03
# A slice's stores can only go so fast, so a site may need two slices of the same work.
_ROUNDS = 2
# Work that is this little over a site's quota is taken whole.
_LEEWAY = 1.2


class Load(NamedTuple):
    """Holds a piece of work's shares of the whole chain."""

    memory: float  # RAM or DRAM bandwidth, whichever is more
    dsps: float
    dealt: bool


# It is keyed by stage and kind, and is empty if nothing needs dealing out.
Loads = Mapping[tuple[int, Kind], Load]
_NO_LOAD = Load(0, 0, False)


@dataclass
class Work:
    """Holds channels of one stage that no site has taken yet."""

    stage: int
    kind: Kind
    first: int
    end: int
    load: float = 0  # the memory of each channel
    density: float = 0  # memory for each share of the DSPs


@dataclass
class Placement:
    pieces: list[Piece] = field(default_factory=list)
    used: list[Resources] = field(default_factory=list)  # by the pieces of each site that has any
    left: Work | None = None  # the first work that found no site
    overhang: int = 0  # sites that had only dealt work left to take


def _queues(pricer: Pricer, loads: Loads) -> tuple[deque[Work], deque[Work]]:
    dealt, ordered = deque[Work](), deque[Work]()
    for index, stage in enumerate(pricer.pace.stages):
        counts = stage.channels
        own = {kind: loads.get((index, kind), _NO_LOAD) for kind in counts}
        # Pooled outputs are light, but not light enough to share links with the input and its errors.
        for kind, load in sorted(own.items()) if stage.winners and index else own.items():
            work = Work(
                index, kind, 0, counts[kind], load.memory / counts[kind], load.memory / (load.dsps or 1)
            )
            (dealt if load.dealt else ordered).append(work)
        # A hub stays with the slices that it exchanges most with.
        (dealt if all(load.dealt for load in own.values()) else ordered).append(Work(index, "hub", 0, 1))
    return dealt, ordered


def fill(
    pricer: Pricer,
    budgets: Sequence[Resources],
    loads: Loads,
    quota_scale: float = 1,
    *,
    in_order: bool = False,
) -> Placement:
    """Fills one site after another. Unless `in_order`, later work fills the gaps.

    Each site takes `quota_scale` times its even share of the dealt work.
    """
    placement, (dealt, ordered) = Placement(), _queues(pricer, loads)
    look_ahead = 0 if in_order else _LOOK_AHEAD
    for site, budget in enumerate(budgets):
        if not (dealt or ordered):
            break
        placement.used.append(Resources())
        count = len(placement.pieces)
        quota = quota_scale * _quota(dealt, ordered, site, len(budgets))
        if ordered and ordered[0].stage <= pricer.pace.last_crowded:
            quota = 0
        room = budget - _memory_for(pricer, ordered, budget) if dealt else budget
        for _ in range(_ROUNDS):
            quota = _take(pricer, placement, dealt, room, min(look_ahead, 1 if ordered else 3), quota)
        placement.overhang += bool(dealt and not ordered)
        _take(pricer, placement, ordered, budget, look_ahead, math.inf)
        if len(placement.pieces) == count:
            placement.used.pop()
            break
    placement.left = next(iter(dealt or ordered), None)
    return placement


def _memory_for(pricer: Pricer, ordered: deque[Work], budget: Resources) -> Resources:
    """Returns what the ordered work needs if it is to fill this site's DSPs, within reason."""
    total = Resources()
    for work in islice(ordered, _LOOK_AHEAD):
        if total.dsp < 0.8 * budget.dsp:
            total += pricer.most(work.stage, work.kind, work.end - work.first, budget - total)[1]
    share = 0.9 / max(1, total.dram / (budget.dram / 3 or 1), total.bram / (budget.bram / 2 or 1))
    return Resources(bram=total.bram, dram=total.dram, update_dram=total.update_dram) * share


def _quota(dealt: deque[Work], ordered: deque[Work], site: int, sites: int) -> float:
    """Returns the memory that dealt work may take here: an even share of what is left, less the rest's."""
    if not dealt or not ordered:
        return math.inf
    heavy, light = (sum(work.load * (work.end - work.first) for work in queue) for queue in (dealt, ordered))
    beside = next((work.density for work in ordered if work.load), 0) / sites
    return max((heavy + light) / (sites - site) - beside, heavy / (sites - site))


def _take(
    pricer: Pricer,
    placement: Placement,
    pending: deque[Work],
    budget: Resources,
    look_ahead: int,
    quota: float,
) -> float:
    """Gives the last site what fits it, and returns what is left of the quota."""
    site, passed = len(placement.used) - 1, list[Work]()
    while pending and len(passed) <= look_ahead:
        # Streams that nearly fill a link leave no room for those of a later layer's slices.
        if passed and pending[0].stage > passed[0].stage and pricer.pace.stages[passed[0].stage].winners:
            break
        work = pending.popleft()
        wanted = work.end - work.first
        if work.kind == "hub":
            # It waits for its slices, so that their outputs flow down the chain to it.
            wanted *= not any(other.stage <= work.stage for other in passed)
        elif wanted * work.load > _LEEWAY * quota:
            wanted = round(max(quota, 0) / work.load)
        channels, cost = pricer.most(work.stage, work.kind, wanted, budget - placement.used[site])
        whole = work.first + channels == work.end
        opening = not placement.pieces or placement.pieces[-1].site != site
        too_small = (
            cost.dsp <= budget.dsp * _LEAST_SHARE
            and max(cost.dram, cost.update_dram) <= budget.dram * 3 * _LEAST_SHARE
        )
        if channels and (whole or opening or not too_small or cost.bram > budget.bram / 4):
            placement.pieces.append(Piece(work.stage, work.kind, (work.first, work.first + channels), site))
            placement.used[site] += cost
            work.first += channels
            quota -= channels * work.load
            if channels < wanted and not pricer.price(work.stage, work.kind, wanted):
                # One slice could not have kept the pace, so the site may have room for another.
                pending.appendleft(work)
                continue
        if work.first < work.end:
            passed.append(work)
    pending.extendleft(reversed(passed))
    return quota
