"""Makes the plan: tries the stores' places in the order of preference, and keeps the fastest."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

from gradchain.hwgen.collector import collector_paused
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph import Node
from gradchain.hwgen.plan.netlist import Resources
from gradchain.hwgen.plan.request import MAX_BOARDS, Request
from gradchain.hwgen.plan.search.balancing import Balancer
from gradchain.hwgen.plan.search.period import RESOURCE_NAMES, Plan, Search, tightest
from gradchain.hwgen.plan.search.placement import Load, Loads, fill
from gradchain.hwgen.plan.search.relief import relieve
from gradchain.hwgen.plan.search.timing import transport_bounds
from gradchain.hwgen.plan.stages import Kind
from gradchain.hwgen.plan.storage import StorageByLayer

# Shares of the chain's RAM that the estimate may fill. The rest goes to ports, FIFOs and links.
_RAM_TARGETS = (0.65, 0.75, 0.55, 0.4)
_HOPELESS = 1.2  # the estimate is generous
_SLOWDOWNS, _COVERS = (1, 1.3, 1.8, 2.4, 3, 4), (1, 0.7, 0.55, 0.4)
_DRAM_SLOWDOWNS = tuple(2**power for power in range(1, 13))
_USUAL_EFFICIENCY, _GOOD_EFFICIENCY = 0.88, 0.84
_DEALT_LINK_SHARE = 0.25
_DEALT_DENSITY = 0.9  # shares of the memory for each share of the DSPs
_WORTH_A_CHANGE = 1.01
_SLOW_TO_POOL = 8  # boards


def make_plan(request: Request, storage: StorageByLayer | None = None) -> Plan:
    """`storage` fixes the stores' places, in place of the planner's choice."""
    plan = find_plan(request, storage)
    if plan is None:
        raise _refusal(request)
    plan = relieve(plan)
    _check_dram(plan)
    return plan


@collector_paused()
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
    pricer = Search(request, _balancer(request, dies).all_local(), {}, dies).slowest
    stages = enumerate(pricer.pace.stages)
    costs = (pricer.price(index, kind, 1) for index, stage in stages for kind in stage.channels)
    least = Resources.total(filter(None, costs))
    return Resources(dsp=least.dsp, lut=least.lut).fits(request.budget * request.boards)


def _preferred_plan(request: Request, storage: StorageByLayer | None) -> Plan | None:
    plan = None
    # A design that one die can hold at its best rate needs no crossings.
    for dies in sorted({1, request.board.dies}):
        if dies == request.board.dies or _is_small(request):
            plan = _best_plan(request, dies, storage)
            capped = request.die_budget(dies).dsp == request.budget.dsp
            if plan and (plan.scarce is None or (plan.scarce == "dsp" and capped)):
                break
    if plan and plan.scarce == "link" and request.boards > 1:
        # A longer chain has more to send across each link, so half of it may be faster.
        half = _preferred_plan(replace(request, boards=request.boards // 2), storage)
        if half and half.images_per_second > plan.images_per_second:
            return replace(half, request=request, scarce="link", fewest_boards=len(half.resources))
    if plan and not storage and len(plan.resources) < request.boards and _one_board_keeps_up(request):
        # Round trips are priced over the whole chain, but no sample visits a board that is left idle.
        short = _preferred_plan(replace(request, boards=len(plan.resources)), None)
        if short and short.images_per_second > _WORTH_A_CHANGE * plan.images_per_second:
            return replace(short, request=request)
    return plan


def _paced_by_dram(request: Request) -> Plan | None:
    """Dense layers with little work beside them fit only at a period far beyond what the DSPs need."""
    dies = request.board.dies
    first, tried = _balancer(request, dies), []
    for factor in _DRAM_SLOWDOWNS:
        balancer = replace(first, period=first.period * factor)
        storage = balancer.lean()
        if storage in tried or max(balancer.total_shares(storage)) > 1:
            continue
        tried.append(storage)
        if plan := Search(request, storage, _loads(balancer, storage), dies).plan(balancer.period / 2):
            return plan
    return None


def _widest(request: Request) -> int:
    return max(node.output.pixels for node in request.network.nodes)


def _one_board_keeps_up(request: Request) -> bool:
    """With the widest stream, as far as its DSPs go."""
    return _ideal_period(replace(request, boards=1), request.board.dies) <= _widest(request)


def _is_small(request: Request) -> bool:
    balancer = _balancer(request, request.board.dies)
    return balancer.total_shares(balancer.all_local())[0] < 1 / request.board.dies


def _ideal_period(request: Request, dies: int) -> float:
    dsps = request.die_budget(dies).dsp * dies * request.boards
    return request.network.operations / 2 / request.products_per_dsp / max(dsps, 1)


def _balancer(request: Request, dies: int) -> Balancer:
    period = max(_ideal_period(request, dies) / _USUAL_EFFICIENCY, _widest(request))
    return Balancer(request, round(period), request.boards * dies)


def _storages(first: Balancer) -> Iterator[tuple[Balancer, StorageByLayer]]:
    request, local = first.request, first.all_local()
    if first.total_shares(local)[0] < 0.9:
        yield first, local
        if request.boards > 1:
            yield first, first.lending(local)
    if request.on_chip or not request.budget.dram:
        yield from _pooled(first)
        return
    # Where convolutions spill to DRAM, no neighbour has RAM to spare.
    for target in _RAM_TARGETS:
        yield first.balanced(target)


def _pooled(first: Balancer) -> Iterator[tuple[Balancer, StorageByLayer]]:
    """With all boards' RAM as one pool. Slower tiles and shorter stashes save some, at a cost in rate."""
    lends = first.request.boards > 1

    @cache
    def slowed(factor: float) -> tuple[Balancer, StorageByLayer]:
        balancer = replace(first, period=round(first.period * factor))
        return balancer, balancer.lean()

    for factor, cover in sorted(product(_SLOWDOWNS, _COVERS), key=lambda pair: pair[0] / pair[1]):
        balancer, storage = slowed(factor)
        storage = {name: stores._replace(cover=cover) for name, stores in storage.items()}
        if balancer.total_shares(storage)[0] < _HOPELESS:
            yield balancer, balancer.lending(storage) if lends else storage
    balancer, storage = slowed(_SLOWDOWNS[-1])
    if lends and balancer.total_shares(storage)[0] < 1:
        yield balancer, balancer.lending(storage, tiles_too=True)


def _loads(balancer: Balancer, storage: StorageByLayer) -> Loads:
    """The work that would fill a site's memory long before its DSPs."""
    loads: dict[tuple[int, Kind], Load] = {}
    kinds: tuple[Kind, Kind] = ("forward", "backward")
    for stage, (layer, demands) in enumerate(zip(balancer.layers, balancer.demands(storage), strict=True)):
        for kind, demand in zip(kinds, demands, strict=True):
            load = max(balancer.shares(demand._replace(lent=0)))
            dsps = layer.share * (
                1 if kind == "forward" else layer.node.trains_weight + layer.node.needs_backward
            )
            heavy = (load - _DEALT_DENSITY * dsps) * balancer.sites > 0.1
            loads[stage, kind] = Load(load, dsps, heavy and _travels_light(balancer, layer.node))
    excess = sum(load.memory - _DEALT_DENSITY * load.dsps for load in loads.values() if load.dealt)
    return loads if excess * balancer.sites > 0.7 else {}


def _travels_light(balancer: Balancer, node: Node) -> bool:
    """Whether a layer may sit far from its neighbours, which sends its tensors over every link between."""
    request = balancer.request
    gbps = (node.input.size + node.output.size) * request.bits * request.hertz / balancer.period / 1e9
    return node.weighted and not node.depthwise and gbps < _DEALT_LINK_SHARE * request.board.link_gbps


def _best_plan(
    request: Request, dies: int, fixed: StorageByLayer | None, *, any_will_do: bool = False
) -> Plan | None:
    first, best, tried = _balancer(request, dies), None, []
    for balancer, storage in [(first, fixed)] if fixed else _storages(first):
        if storage in tried:
            continue
        tried.append(storage)
        search = Search(request, storage, _loads(balancer, storage), dies)
        slowest = best.bound.cycles / request.batch_size if best else math.inf
        fastest = _ideal_period(request, dies) * (balancer.period / first.period) ** 0.5
        if any("neighbour" in stores.places for stores in storage.values()) and request.on_chip:
            fastest, slowest = 0.95 * balancer.period, 1.1 * balancer.period
        plan = search.plan(fastest, slowest, rival=best.bound.cycles / _WORTH_A_CHANGE if best else math.inf)
        if plan and any_will_do:
            return plan
        if plan and (best is None or plan.images_per_second > _WORTH_A_CHANGE * best.images_per_second):
            best = _within_links(search, plan)
        if best and _is_settled(best):
            break
    return best


def _is_settled(plan: Plan) -> bool:
    """Whether other places for the stores have little left to gain."""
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
    return _ideal_period(request, plan.dies) > _GOOD_EFFICIENCY * period


def _within_links(search: Search, plan: Plan) -> Plan:
    """Where links bind, fewer boards may be faster, and tiles that would only wait waste their DSPs."""
    batch = plan.request.batch_size
    if plan.bound.kind == "link" and plan.fewest_boards < len(plan.resources):
        packed = search.plan(plan.period, spread=False)
        if packed and packed.images_per_second > _WORTH_A_CHANGE * plan.images_per_second:
            plan = packed
    transport = max(transport_bounds(plan.request, plan.netlist))
    if transport.cycles > 1.15 * plan.period * batch:
        relaxed = search.plan(0.85 * transport.cycles / batch, spread=False)
        if relaxed and relaxed.images_per_second > 0.99 * plan.images_per_second:
            return replace(relaxed, scarce=transport.kind)
    return plan


def dram_gib(plan: Plan) -> float:
    """What the fullest board holds in DRAM."""
    needs = [0.0] * len(plan.resources)
    for kernel in plan.netlist.kernels:
        if kernel.dram:
            needs[kernel.board] += kernel.dram.words * kernel.inputs["written"].bits / 8 / 2**30
    return max(needs)


def _check_dram(plan: Plan) -> None:
    board, need = plan.request.board, dram_gib(plan)
    if need > board.dram_gib:
        raise InputError(
            f"{plan.request.network.name} does not fit on {plan.request.boards} {board.name}: "
            f"a board would need {need:.3g} GiB of DRAM and has {board.dram_gib:g}. "
            "Use more boards or a smaller batch."
        )


@collector_paused()
def _refusal(request: Request) -> InputError:
    """Prices the leanest design that there is, on as many boards as it takes."""
    network, board, dies = request.network.name, request.board.name, request.board.dies
    balancer = _balancer(request, dies)
    storage = balancer.rough() if request.is_deep else balancer.lean()
    storage = balancer.lending(storage) if request.boards > 1 else storage
    search = Search(request, storage, {}, dies)
    budget = search.site_budget
    roomy = fill(search.slowest, [replace(budget * 0.8, dsp=budget.dsp)] * MAX_BOARDS, {})
    if roomy.left and len(roomy.used) < MAX_BOARDS:
        node = search.slowest.pace.stages[roomy.left.stage].node
        cost = search.slowest.price(roomy.left.stage, roomy.left.kind, 1)
        assert cost
        key = tightest(cost, budget)
        return InputError(
            f"{node.name} does not fit on a {board}: its smallest slice needs {getattr(cost, key):,.0f} "
            f"{RESOURCE_NAMES[key]}, beside links and control, and a {'die' if dies > 1 else 'board'} "
            f"may use {getattr(budget, key):,.0f}. Allow more, or use a larger board or a smaller layer."
        )
    used = Resources.total(roomy.used)
    used = replace(used, bram=used.bram + used.lent)
    guess = max(len(roomy.used), used.bram / (0.8 * budget.bram)) / dies
    where = " with --on-chip" if request.on_chip else ""
    refused = f"{network} does not fit on {request.boards} {board}{where}"
    if request.on_chip and guess > _SLOW_TO_POOL and not request.is_deep:
        logging.getLogger("gradchain").warning("%s. Finding how many would do can take minutes.", refused)
    remedy = _remedy(request, guess)
    return InputError(f"{refused}: there are too few {RESOURCE_NAMES[tightest(used, budget)]}. {remedy}.")


def _remedy(request: Request, guess: float) -> str:
    boards = max(round(guess), request.boards + 1)
    for _ in range(4):
        if boards > MAX_BOARDS:
            break
        if request.is_deep:  # its trial plan would take far longer than the refusal
            return f"Try {max(math.ceil(guess), boards)} boards"
        if _best_plan(replace(request, boards=boards), request.board.dies, None, any_will_do=True):
            return f"{boards} boards would do"
        boards += 1 + boards // 6
    return "Use a smaller network or larger boards"
