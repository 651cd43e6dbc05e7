"""Searches for the shortest period that fits the chain, with the stores' places given."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from gradchain.hwgen.graph import Node
from gradchain.hwgen.plan.builders.assembly import Piece
from gradchain.hwgen.plan.builders.wiring import Netlist
from gradchain.hwgen.plan.cost.ultra import in_blocks
from gradchain.hwgen.plan.latency import least_batch_cycles
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.plan.search.building import Built, build
from gradchain.hwgen.plan.search.placement import Loads, Placement, fill
from gradchain.hwgen.plan.search.pricing import Pricer
from gradchain.hwgen.plan.search.timing import Bound, bounds
from gradchain.hwgen.plan.stages import Kind, Pace
from gradchain.hwgen.plan.storage import StorageByLayer

# Trial periods are powers of this, so that attempts share what they have priced.
_STEP = 1.005
_DOUBLING = round(math.log(2, _STEP))
_HUB: Kind = "hub"
_SHARES = 64  # of a budget, when work is spread evenly
_ATTEMPTS = 12
_BUSIEST = 0.98  # of a period: tiles are as small as keeps up, so the busiest fills at least this
# Dealt work should run out a little before the chain does. Its load is an estimate, so that takes trials.
_LEAST_QUOTA_SCALE, _QUOTA_SCALE_STEP, _MOST_QUOTA_SCALE = 1.08, 1.12, 2
# What links, merges and control usually take of a board in a long chain: the first attempt's guess.
_USUAL_BLOCKS, _USUAL_LUTS = 70, 45_000
_DEEP_LUTS, _DEEP_DIE_LUTS = 60_000, 12_000
_LONG_CHAIN = 8  # boards
_LOAN_WASTE = 1.02  # a FIFO that is split between boards leaves blocks partly empty

RESOURCE_NAMES = {
    "dsp": "DSPs",
    "bram": "RAM blocks",
    "lut": "LUTs",
    "dram": "DRAM bandwidth",
    "update_dram": "DRAM bandwidth",
}


@dataclass(frozen=True)
class Plan:
    request: Request
    period: int
    storage: StorageByLayer
    nodes: tuple[Node, ...]  # the first of each stage, in the shapes that they are cut by
    dies: int  # in use on each board
    pieces: tuple[Piece, ...]
    netlist: Netlist
    resources: tuple[Resources, ...]  # of each board that has work
    bound: Bound
    scarce: str | None  # the resource that a shorter period would run out of
    fewest_boards: int  # that would keep the same period

    @property
    def images_per_second(self) -> float:
        return (self.request.whole or self.request).batch_size * self.request.hertz / self.bound.cycles

    @property
    def gops_per_board(self) -> float:
        boards = self.request.boards * self.request.replicas
        return self.images_per_second * self.request.network.operations / boards / 1e9


def _step_of(period: float) -> int:
    return math.floor(math.log(max(period, 1), _STEP))


def _least(works: Callable[[int], bool], failing: int, working: int) -> int:
    while working - failing > 1:
        middle = (failing + working) // 2
        failing, working = (failing, middle) if works(middle) else (middle, working)
    return working


def _first_reserves(request: Request, dies: int) -> list[Resources]:
    """Returns one for each site. A board's links are on its first die."""
    links = Resources(bram=_USUAL_BLOCKS, lut=_USUAL_LUTS) * (request.boards > _LONG_CHAIN)
    if request.is_deep and request.boards > 1:
        links = Resources(bram=_USUAL_BLOCKS, lut=_DEEP_LUTS)
    each = Resources(lut=_DEEP_DIE_LUTS) * request.is_deep
    return [each + links * (site % dies == 0) for site in range(request.boards * dies)]


def _ram_share(placement: Placement, budgets: list[Resources]) -> float:
    used = Resources.total(placement.used)
    return (used.bram + _LOAN_WASTE * used.lent) / sum(budget.bram for budget in budgets)


def tightest(used: Resources, budget: Resources) -> str:
    """Returns the key in RESOURCE_NAMES of what takes the largest share."""
    return max(RESOURCE_NAMES, key=lambda key: getattr(used, key) / max(getattr(budget, key), 0.1))


class Search:
    def __init__(self, request: Request, storage: StorageByLayer, loads: Loads, dies: int) -> None:
        self._request, self._storage, self._loads, self._dies = request, storage, loads, dies
        self._at_period = cache(lambda period: Pricer(Pace(request, period, storage, dies)))
        self._quota_scale = _LEAST_QUOTA_SCALE
        self._quota_scales: dict[int, float] = {}  # It has the one that each step was tried with.
        self._die = request.die_budget(dies)
        self.site_budget = in_blocks(self._die)
        # Slow enough for every kernel to do one thing at a time.
        work = sum(node.window.taps * (node.input.size + node.output.size) for node in request.network.nodes)
        self._slowest = _step_of(2 * (request.network.operations + work) + 1000)

    def _pricer(self, step: int) -> Pricer:
        return self._at_period(math.ceil(_STEP**step))

    @property
    def slowest(self) -> Pricer:
        return self._pricer(self._slowest)

    def plan(
        self, fastest: float, slowest: float = math.inf, *, spread: bool = True, rival: float = math.inf
    ) -> Plan | None:
        """Links, merges and control depend on the cuts, so each attempt leaves room for the last one's.

        It gives up once no period is left that could pass a batch in `rival` cycles.
        """
        reserves = _first_reserves(self._request, self._dies)
        step, last = _step_of(fastest), _step_of(min(slowest, _STEP**self._slowest))
        for attempt in range(_ATTEMPTS):
            budgets = [self.site_budget - reserve for reserve in reserves]
            found = self._shortest(step, last, budgets, rival, again=attempt > 0)
            if found is None:
                return None
            pricer = self._pricer(step := found)
            placement = self._spread(pricer, budgets) if spread else self._fill(pricer, budgets)
            used = placement.used + [Resources()] * (len(budgets) - len(placement.used))
            built = build(pricer.pace, placement.pieces, used, [budget.bram for budget in budgets])
            if built.fits(pricer.pace):
                return self._finish(step, budgets, placement, built)
            for site, (total, overhead) in enumerate(zip(built.totals, built.overheads, strict=True)):
                over = (total - self._die).at_least(Resources())
                reserves[site] = (reserves[site] + over).at_least(overhead * (1 + (attempt + 1) / _ATTEMPTS))
        return None

    def _finish(self, step: int, budgets: list[Resources], placement: Placement, built: Built) -> Plan:
        pace, dies, netlist = self._pricer(step).pace, self._dies, built.netlist
        boards = max(kernel.board for kernel in netlist.kernels) + 1
        fewest = boards
        if not self._loads and not any(kernel.lent for kernel in netlist.kernels):
            fewest = math.ceil(len(fill(self._pricer(step), budgets, {}).used) / dies)
        return Plan(
            self._request,
            pace.period,
            pace.storage,
            tuple(stage.node for stage in pace.stages),
            dies,
            tuple(placement.pieces),
            netlist,
            built.by_board(dies, boards),
            max(bounds(pace, netlist)),
            self._scarce(step, budgets, placement),
            fewest,
        )

    def _fill(self, pricer: Pricer, budgets: list[Resources], *, in_order: bool = False) -> Placement:
        return fill(pricer, budgets, self._loads, self._quota_scale, in_order=in_order)

    def _loses(self, step: int, rival: float) -> bool:
        period = int(_BUSIEST * _STEP**step)
        return rival < math.inf and least_batch_cycles(self._request, period, self._storage) > rival

    def _shortest(
        self, fastest: int, slowest: int, budgets: list[Resources], rival: float, *, again: bool
    ) -> int | None:
        needs: list[float] = []  # of RAM, where there was too little

        def works(step: int) -> bool:
            placement = self._fill(self._pricer(step), budgets)
            while placement.left and placement.overhang > 1 and self._quota_scale < _MOST_QUOTA_SCALE:
                self._quota_scale *= _QUOTA_SCALE_STEP
                placement = self._fill(self._pricer(step), budgets)
            self._quota_scales[step] = self._quota_scale
            if not placement.left:
                needs.append(_ram_share(placement, budgets))
            return not placement.left and needs[-1] <= 1

        failing, stride = fastest - 1, 1 if again else 8
        while not (lost := self._loses(failing + 1, rival)) and not works(failing + stride):
            # Slower tiles save ports but not capacity, so RAM that has stopped shrinking will never fit.
            if failing + stride > slowest or (len(needs) > 1 and needs[-1] - 1 > 3 * (needs[-2] - needs[-1])):
                return None
            failing, stride = failing + stride, min(2 * stride, _DOUBLING)
        if lost:
            return None
        step = _least(works, failing, failing + stride)
        self._quota_scale = self._quota_scales[step]
        return step

    def _spread(self, pricer: Pricer, budgets: list[Resources]) -> Placement:
        """An evenly filled chain is easier to route than full boards and empty ones."""
        packed = self._fill(pricer, budgets)
        if len(packed.used) > max(len(budgets) - 2, 8):
            return packed
        # Keeping the order takes the fewest slices and links.
        in_order = not self._fill(pricer, budgets, in_order=True).left
        # Where RAM is lent, what matters is that every site has neighbours with some to spare.
        lends = Resources.total(packed.used).lent > 0

        @cache
        def within(shares: int) -> Placement:
            scaled = [budget * (shares / _SHARES) for budget in budgets]
            if lends:
                scaled = [replace(budget, dsp=less.dsp) for budget, less in zip(budgets, scaled, strict=True)]
            return self._fill(pricer, scaled, in_order=in_order)

        return within(_least(lambda shares: not within(shares).left, 0, _SHARES))

    def _scarce(self, step: int, budgets: list[Resources], placement: Placement) -> str | None:
        pricer = self._pricer(step - 2)
        stages = enumerate(pricer.pace.stages)
        works = ((index, kind) for index, stage in stages for kind in (*stage.channels, _HUB))
        if not all(pricer.price(index, kind, 1) for index, kind in works):
            return None  # something is as wide as it can be
        used = Resources.total(placement.used)
        return tightest(replace(used, bram=used.bram + used.lent), Resources.total(budgets))
