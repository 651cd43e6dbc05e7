"""Makes the plan: on one die or all, on the whole chain or part of it, whichever is fastest."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

from gradchain.hwgen.plan.refusal import check_dram, refusal
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.plan.search.candidates import (
    dealt_loads,
    first_balancer,
    ideal_period,
    useful_boards,
    widest_stream,
)
from gradchain.hwgen.plan.search.choosing import WORTH_A_CHANGE, best_plan
from gradchain.hwgen.plan.search.offload import offload_boards
from gradchain.hwgen.plan.search.period import Plan, Search
from gradchain.hwgen.plan.storage import StorageByLayer
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.gc_pause import gc_paused

_LONG_CHAIN = 128  # boards
_DRAM_SLOWDOWNS = tuple(2**power for power in range(1, 13))


def make_plan(request: Request, storage: StorageByLayer | None = None) -> Plan:
    """`storage` fixes the stores' places, in place of the planner's choice."""
    plan = find_plan(request, storage)
    if plan is None:
        raise refusal(request)
    plan = offload_boards(plan)
    check_dram(plan)
    return plan


def before_offload(request: Request) -> Request:
    """Returns the request that ends with this one's boards, of which `board_dsp` may have added some."""
    for added in range(min(len(request.board_dsp) + 1, request.boards) if request.board_dsp else 0):
        shorter = replace(request, boards=request.boards - added)
        with suppress(InputError):
            if make_plan(shorter).request.boards == request.boards:
                return shorter
    return request


@gc_paused()
def find_plan(request: Request, storage: StorageByLayer | None = None) -> Plan | None:
    if request.is_deep and not _logic_fits(request):
        return None
    plan = _preferred_plan(request, storage)
    if plan is None and storage is None and request.budget.dram and not request.on_chip:
        return _paced_by_dram(request)
    return plan


def _logic_fits(request: Request) -> bool:
    """Every layer takes some DSPs and LUTs, at any period and wherever its stores are."""
    dies = request.board.dies
    pricer = Search(request, first_balancer(request, dies).all_local(), {}, dies).slowest
    stages = enumerate(pricer.pace.stages)
    costs = (pricer.price(index, kind, 1) for index, stage in stages for kind in stage.channels)
    least = Resources.total(filter(None, costs))
    return Resources(dsp=least.dsp, lut=least.lut).fits(request.budget * request.boards)


def _preferred_plan(request: Request, storage: StorageByLayer | None) -> Plan | None:
    plan = None
    on_half = cache(lambda: _preferred_plan(replace(request, boards=request.boards // 2), storage))
    # Searching so long a chain takes minutes, and where links bind half of it, they bind it too.
    too_long = request.boards > max(2 * useful_boards(request), _LONG_CHAIN)
    if too_long and not storage and not _one_board_keeps_up(request):
        half = on_half()
        if half and "link" in (half.scarce, half.bound.kind):
            return _held_by_links(half, request)
    # A design that one die can hold at its best rate needs no crossings.
    for dies in sorted({1, request.board.dies}):
        if dies == request.board.dies or _is_small(request):
            plan = best_plan(request, dies, storage)
            capped = request.die_budget(dies).dsp == request.budget.dsp
            if plan and (plan.scarce is None or (plan.scarce == "dsp" and capped)):
                break
    if plan and plan.scarce == "link" and request.boards > 1:
        # A longer chain has more to send across each link, so half of it may be faster.
        half = on_half()
        if half and half.images_per_second > plan.images_per_second:
            return _held_by_links(half, request)
    if plan and not storage and len(plan.resources) < request.boards and _one_board_keeps_up(request):
        # Round trips are priced over the whole chain, but no sample visits a board that is left idle.
        short = _preferred_plan(replace(request, boards=len(plan.resources)), None)
        if short and short.images_per_second > WORTH_A_CHANGE * plan.images_per_second:
            return replace(short, request=request)
    return plan


def _held_by_links(shorter: Plan, request: Request) -> Plan:
    return replace(shorter, request=request, scarce="link", fewest_boards=len(shorter.resources))


def _paced_by_dram(request: Request) -> Plan | None:
    """Dense layers with little work beside them fit only at a period far beyond what the DSPs need."""
    dies = request.board.dies
    first, tried = first_balancer(request, dies), []
    for factor in _DRAM_SLOWDOWNS:
        balancer = replace(first, period=first.period * factor)
        storage = balancer.lean()
        if storage in tried or max(balancer.total_shares(storage)) > 1:
            continue
        tried.append(storage)
        if plan := Search(request, storage, dealt_loads(balancer, storage), dies).plan(balancer.period / 2):
            return plan
    return None


def _one_board_keeps_up(request: Request) -> bool:
    """Says whether one board's DSPs keep up with the widest stream."""
    return ideal_period(replace(request, boards=1), request.board.dies) <= widest_stream(request)


def _is_small(request: Request) -> bool:
    balancer = first_balancer(request, request.board.dies)
    return balancer.total_shares(balancer.all_local())[0] < 1 / request.board.dies
