"""Searches for the shortest period that fits the chain."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.plan.assembly import Piece, assemble
from gradchain.hwgen.plan.costs import kernel_cost, output_fifos
from gradchain.hwgen.plan.netlist import Resources
from gradchain.hwgen.plan.placement import Placement, Pricer, fill
from gradchain.hwgen.plan.request import MAX_BOARDS, Request
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.plan.timing import Bound, bounds, transport_bounds
from gradchain.hwgen.plan.wiring import Netlist, wire

# Trial periods are powers of this, so that attempts share what they have priced.
_STEP = 1.005
_DOUBLING = round(math.log(2, _STEP))
_SHARES = 64  # of a budget, when work is spread evenly
_RESOURCES = {"dsp": "DSPs", "bram": "RAM blocks", "lut": "LUTs"}


@dataclass(frozen=True)
class Plan:
    request: Request
    period: int
    pieces: tuple[Piece, ...]
    netlist: Netlist
    resources: tuple[Resources, ...]  # of each board that has work
    bound: Bound
    scarce: str | None  # the resource that a shorter period would run out of
    fewest_boards: int  # that would keep the same period

    @property
    def images_per_second(self) -> float:
        return self.request.batch_size * self.request.hertz / self.bound.cycles

    @property
    def gops_per_board(self) -> float:
        return self.images_per_second * self.request.network.operations / self.request.boards / 1e9


def make_plan(request: Request) -> Plan:
    search = _Search(request)
    ideal = request.network.operations / 2 / request.products_per_dsp / request.budget.dsp / request.boards
    plan = search.plan(_step_of(ideal))
    transport = max(transport_bounds(request, plan.netlist))
    if transport.cycles > 1.05 * plan.period * request.batch_size:
        # Tiles that would only wait for a link are not worth their DSPs.
        relaxed = search.plan(_step_of(0.9 * transport.cycles / request.batch_size))
        if relaxed.images_per_second > 0.99 * plan.images_per_second:
            return replace(relaxed, bound=transport._replace(cycles=relaxed.bound.cycles))
    return plan


def _step_of(period: float) -> int:
    return math.floor(math.log(max(period, 1), _STEP))


def _least(works: Callable[[int], bool], failing: int, working: int) -> int:
    while working - failing > 1:
        middle = (failing + working) // 2
        failing, working = (failing, middle) if works(middle) else (middle, working)
    return working


class _Search:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._pricer = cache(lambda step: Pricer(Pace(request, math.ceil(_STEP**step))))
        # Slow enough for every kernel to do one thing at a time.
        work = sum(node.window.taps * (node.input.size + node.output.size) for node in request.network.nodes)
        self._slowest = _step_of(2 * (request.network.operations + work))

    def plan(self, fastest: int) -> Plan:
        """Links, merges and control depend on the cuts, so each attempt leaves room for the last one's."""
        request = self._request
        reserves = [Resources()] * request.boards
        for attempt in range(_SHARES):
            budgets = [request.budget - reserve for reserve in reserves]
            step = self._shortest(fastest, budgets)
            pricer = self._pricer(step)
            placement = self._spread(pricer, budgets)
            netlist = wire(assemble(pricer.pace, placement.pieces), pricer.pace)
            resources = _board_totals(request, netlist, len(placement.used))
            if all(total.fits(request.budget) for total in resources):
                return Plan(
                    request,
                    pricer.pace.period,
                    placement.pieces,
                    netlist,
                    resources,
                    max(bounds(request, netlist)),
                    self._scarce(step, budgets),
                    len(fill(pricer, budgets).used),
                )
            for board, (total, used) in enumerate(zip(resources, placement.used, strict=True)):
                reserves[board] = reserves[board].at_least((total - used) * (1 + attempt / 8))
        raise self._refusal()

    def _shortest(self, fastest: int, budgets: list[Resources]) -> int:
        def works(step: int) -> bool:
            return not fill(self._pricer(step), budgets).left

        failing, stride = fastest - 1, _DOUBLING // 8
        while not works(failing + stride):
            if failing > self._slowest:
                raise self._refusal()
            failing, stride = failing + stride, min(2 * stride, _DOUBLING)
        return _least(works, failing, failing + stride)

    def _spread(self, pricer: Pricer, budgets: list[Resources]) -> Placement:
        """An evenly filled chain is easier to route than full boards and empty ones."""
        in_order = not fill(pricer, budgets, in_order=True).left  # which takes the fewest slices and links

        @cache
        def within(shares: int) -> Placement:
            return fill(pricer, [budget * (shares / _SHARES) for budget in budgets], in_order=in_order)

        if len(within(_SHARES).used) == len(budgets) and within(_SHARES - 1).left:
            return within(_SHARES)
        return within(_least(lambda shares: not within(shares).left, 0, _SHARES))

    def _scarce(self, step: int, budgets: list[Resources]) -> str | None:
        pricer = self._pricer(step - _DOUBLING // 8)
        if fill(pricer, [budgets[0] * MAX_BOARDS] * len(budgets)).left:
            return None  # something is as wide as it can be
        used = sum(fill(pricer, budgets).used or fill(self._pricer(step), budgets).used, Resources())
        return _RESOURCES[_tightest(used, self._request.budget)]

    def _refusal(self) -> InputError:
        request, pricer = self._request, self._pricer(self._slowest)
        network, board = request.network.name, request.board.name
        roomy = fill(pricer, [request.budget * 0.9] * MAX_BOARDS)
        if not roomy.left:
            key = _tightest(sum(roomy.used, Resources()), request.budget)
            return InputError(
                f"{network} does not fit on {request.boards} {board}: there are too few {_RESOURCES[key]}. "
                f"Use about {max(len(roomy.used), request.boards + 1)} boards, or boards with more of them."
            )
        if len(roomy.used) == MAX_BOARDS:
            return InputError(f"{network} does not fit on {MAX_BOARDS:,} {board}. Use a smaller network.")
        node = pricer.pace.stages[roomy.left.stage].node
        cost = pricer.price(roomy.left.stage, roomy.left.kind, 1)
        assert cost
        key = _tightest(cost, request.budget)
        return InputError(
            f"{node.name} does not fit on a {board}: its smallest slice needs {getattr(cost, key):,.0f} "
            f"{_RESOURCES[key]}, beside links and control, of the {getattr(request.budget, key):,} that a "
            "board may use. Allow more, or use a larger board or a smaller layer."
        )


def _tightest(used: Resources, budget: Resources) -> str:
    return max(_RESOURCES, key=lambda key: getattr(used, key) / max(getattr(budget, key), 0.1))


def _board_totals(request: Request, netlist: Netlist, boards: int) -> tuple[Resources, ...]:
    totals = [Resources()] * boards
    linking = {kernel.name for kernel in netlist.links.kernels}
    for kernel in netlist.kernels:
        if kernel.name in linking:
            totals[kernel.board] += netlist.links.cost(kernel) + output_fifos(kernel)
        else:
            totals[kernel.board] += kernel_cost(request, kernel)
    return tuple(totals)
