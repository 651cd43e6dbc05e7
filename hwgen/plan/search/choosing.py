"""Searches each candidate for the stores' places, until no other could be much faster."""

import math
from dataclasses import replace

from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.search import candidates
from gradchain.hwgen.plan.search.period import Plan, Search
from gradchain.hwgen.plan.search.timing import transport_bounds
from gradchain.hwgen.plan.storage import StorageByLayer

WORTH_A_CHANGE = 1.01  # times the rate
_GOOD_EFFICIENCY = 0.84  # the share of its cycles in which a DSP works
# Times a pooled candidate's own period. Slower ones follow it, so a wider search would repeat theirs.
_POOLED_RANGE = (0.95, 1.1)
# Where transport takes this many periods, slower tiles are tried, at this share of its time.
_TILES_WAIT, _RELAXED = 1.15, 0.85


def best_plan(
    request: Request, dies: int, fixed: StorageByLayer | None, *, any_will_do: bool = False
) -> Plan | None:
    first, best, tried = candidates.first_balancer(request, dies), None, []
    for balancer, storage in [(first, fixed)] if fixed else candidates.candidate_storages(first):
        if storage in tried:
            continue
        tried.append(storage)
        search = Search(request, storage, candidates.dealt_loads(balancer, storage), dies)
        slowest = best.bound.cycles / request.batch_size if best else math.inf
        fastest = candidates.ideal_period(request, dies) * (balancer.period / first.period) ** 0.5
        if any("neighbour" in stores.places for stores in storage.values()) and request.on_chip:
            fastest, slowest = (factor * balancer.period for factor in _POOLED_RANGE)
        plan = search.plan(fastest, slowest, rival=best.bound.cycles / WORTH_A_CHANGE if best else math.inf)
        if plan and any_will_do:
            return plan
        if plan and (best is None or plan.images_per_second > WORTH_A_CHANGE * best.images_per_second):
            best = _within_links(search, plan)
        if best and _is_settled(best):
            break
    return best


def _is_settled(plan: Plan) -> bool:
    """Says whether other places for the stores have little left to gain."""
    request = plan.request
    if request.is_deep and plan.scarce in ("dsp", "lut") and plan.bound.kind != "link":
        return True
    if any(kernel.lent for kernel in plan.netlist.kernels):
        return plan.bound.kind != "link" or request.on_chip
    if plan.scarce in (None, "link", "host") or not any(kernel.dram for kernel in plan.netlist.kernels):
        return plan.scarce != "bram"
    # No place for a store shortens the replicas' exchange.
    exchanging = request.whole and plan.bound.kind in ("exchange", "network", "link")
    period = plan.period if exchanging else plan.bound.cycles / request.batch_size
    return candidates.ideal_period(request, plan.dies) > _GOOD_EFFICIENCY * period


def _within_links(search: Search, plan: Plan) -> Plan:
    """Where links bind, fewer boards may be faster, and tiles that would only wait waste their DSPs."""
    batch = plan.request.batch_size
    if plan.bound.kind == "link" and plan.fewest_boards < len(plan.resources):
        packed = search.plan(plan.period, spread=False)
        if packed and packed.images_per_second > WORTH_A_CHANGE * plan.images_per_second:
            plan = packed
    transport = max(transport_bounds(plan.request, plan.netlist))
    if transport.cycles > _TILES_WAIT * plan.period * batch:
        relaxed = search.plan(_RELAXED * transport.cycles / batch, spread=False)
        if relaxed and relaxed.images_per_second > 0.99 * plan.images_per_second:
            return replace(relaxed, scarce=transport.kind)
    return plan
