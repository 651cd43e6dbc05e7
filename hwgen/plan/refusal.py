"""Says why a network does not fit, and what would do."""

import math
from dataclasses import replace

from gradchain.hwgen.plan.request import MAX_BOARDS, Request
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.plan.search.candidates import first_balancer
from gradchain.hwgen.plan.search.choosing import best_plan
from gradchain.hwgen.plan.search.period import RESOURCE_NAMES, Plan, Search, tightest
from gradchain.hwgen.plan.search.placement import fill
from gradchain.hwgen.support.errors import InputError, log
from gradchain.hwgen.support.gc_pause import gc_paused

_SLOW_TO_POOL = 8  # boards
_FOR_SLICES = 0.8  # of a die's memory and LUTs: links and control take the rest
_TRIALS = 4  # of ever longer chains


def dram_gib(plan: Plan) -> float:
    """Returns what the fullest board holds in DRAM."""
    needs = [0.0] * len(plan.resources)
    for kernel in plan.netlist.kernels:
        if kernel.dram:
            needs[kernel.board] += kernel.dram.words * kernel.inputs["written"].bits / 8 / 2**30
    return max(needs)


def check_dram(plan: Plan) -> None:
    board, need = plan.request.board, dram_gib(plan)
    if need > board.dram_gib:
        raise plan.request.too_large(
            f"{plan.request.network.name} does not fit on {plan.request.boards} {board.name}: "
            f"a board would need {need:.3g} GiB of DRAM and has {board.dram_gib:g}. "
            "Use more boards or a smaller batch."
        )


@gc_paused()
def refusal(request: Request) -> InputError:
    """Prices the leanest design that there is, on as many boards as it takes."""
    network, board, dies = request.network.name, request.board.name, request.board.dies
    balancer = first_balancer(request, dies)
    storage = balancer.rough() if request.is_deep else balancer.lean()
    storage = balancer.lending(storage) if request.boards > 1 else storage
    search = Search(request, storage, {}, dies)
    budget = search.site_budget
    roomy = fill(search.slowest, [replace(budget * _FOR_SLICES, dsp=budget.dsp)] * MAX_BOARDS, {})
    if roomy.left and len(roomy.used) < MAX_BOARDS:
        node = search.slowest.pace.stages[roomy.left.stage].node
        cost = search.slowest.price(roomy.left.stage, roomy.left.kind, 1)
        assert cost
        key = tightest(cost, budget)
        return request.too_large(
            f"{node.name} does not fit on a {board}: its smallest slice needs {getattr(cost, key):,.0f} "
            f"{RESOURCE_NAMES[key]}, beside links and control, and a {'die' if dies > 1 else 'board'} "
            f"may use {getattr(budget, key):,.0f}. Allow more, or use a larger board or a smaller layer."
        )
    used = Resources.total(roomy.used)
    used = replace(used, bram=used.bram + used.lent)
    guess = max(len(roomy.used), used.bram / (_FOR_SLICES * budget.bram)) / dies
    where = " with --on-chip" if request.on_chip else ""
    refused = f"{network} does not fit on {request.boards} {board}{where}"
    if request.on_chip and guess > _SLOW_TO_POOL and not request.is_deep:
        log.warning("%s. Finding how many would do can take minutes.", refused)
    remedy = _remedy(request, guess)
    return request.too_large(
        f"{refused}: there are too few {RESOURCE_NAMES[tightest(used, budget)]}. {remedy}."
    )


def _remedy(request: Request, guess: float) -> str:
    boards = max(round(guess), request.boards + 1)
    for _ in range(_TRIALS):
        if boards > MAX_BOARDS:
            break
        if request.is_deep:  # its trial plan would take far longer than the refusal
            return f"Try {max(math.ceil(guess), boards)} boards"
        if best_plan(replace(request, boards=boards), request.board.dies, None, any_will_do=True):
            return f"{boards} boards would do"
        boards += 1 + boards // 6
    return "Use a smaller network or larger boards"
