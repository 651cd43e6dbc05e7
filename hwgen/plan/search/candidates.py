"""Lists the places for the stores that are worth a search, in the order of preference."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

from gradchain.hwgen.graph import Node
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.search.balancing import Balancer
from gradchain.hwgen.plan.search.placement import Load, Loads
from gradchain.hwgen.plan.stages import Kind
from gradchain.hwgen.plan.storage import StorageByLayer

# Shares of the chain's RAM that the estimate may fill. The rest goes to ports, FIFOs and links.
_RAM_TARGETS = (0.65, 0.75, 0.55, 0.4)
_MAY_FIT, _HOPELESS = 0.9, 1.2  # the same, as the estimate is generous
_SLOWDOWNS, _COVERS = (1, 1.3, 1.8, 2.4, 3, 4), (1, 0.7, 0.55, 0.4)
_USUAL_EFFICIENCY = 0.88  # the share of its cycles in which a DSP works
_IDLE_DSPS = 0.8  # of their time: beyond that, a longer chain cannot even keep its stream fed
_DEALT_LINK_SHARE = 0.25
_DEALT_DENSITY = 0.9  # shares of the memory for each share of the DSPs
# Memory beyond that density, in sites: of work that is worth dealing out, and of all such work.
_HEAVY, _WORTH_DEALING = 0.1, 0.7


def widest_stream(request: Request) -> int:
    return max(node.output.pixels for node in request.network.nodes)


def useful_boards(request: Request) -> int:
    """Counts those whose DSPs have work. A stream moves a pixel a cycle, or a few before a first stride."""
    first, *rest = request.network.nodes
    widest = max(
        first.input.pixels // first.window.columns.stride, *(n.output.pixels for n in (first, *rest))
    )
    dsps = request.network.operations / 2 / request.products_per_dsp / widest
    return int(dsps / _IDLE_DSPS / request.budget.dsp) + 1


def ideal_period(request: Request, dies: int) -> float:
    dsps = request.die_budget(dies).dsp * dies * request.boards
    return request.network.operations / 2 / request.products_per_dsp / max(dsps, 1)


def first_balancer(request: Request, dies: int) -> Balancer:
    period = max(ideal_period(request, dies) / _USUAL_EFFICIENCY, widest_stream(request))
    return Balancer(request, round(period), request.boards * dies)


def candidate_storages(first: Balancer) -> Iterator[tuple[Balancer, StorageByLayer]]:
    request, local = first.request, first.all_local()
    if first.total_shares(local)[0] < _MAY_FIT:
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
    """Treats all boards' RAM as one pool. Slower tiles and shorter stashes save some, at a cost in rate."""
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


def dealt_loads(balancer: Balancer, storage: StorageByLayer) -> Loads:
    """Returns the work that would fill a site's memory long before its DSPs."""
    loads: dict[tuple[int, Kind], Load] = {}
    kinds: tuple[Kind, Kind] = ("forward", "backward")
    for stage, (layer, demands) in enumerate(zip(balancer.layers, balancer.demands(storage), strict=True)):
        for kind, demand in zip(kinds, demands, strict=True):
            load = max(balancer.shares(demand._replace(lent=0)))
            dsps = layer.share * (
                1 if kind == "forward" else layer.node.trains_weight + layer.node.needs_backward
            )
            heavy = (load - _DEALT_DENSITY * dsps) * balancer.sites > _HEAVY
            loads[stage, kind] = Load(load, dsps, heavy and _travels_light(balancer, layer.node))
    excess = sum(load.memory - _DEALT_DENSITY * load.dsps for load in loads.values() if load.dealt)
    return loads if excess * balancer.sites > _WORTH_DEALING else {}


def _travels_light(balancer: Balancer, node: Node) -> bool:
    """Says whether a layer may sit far from its neighbours, with its tensors on every link between."""
    request = balancer.request
    gbps = (node.input.size + node.output.size) * request.bits * request.hertz / balancer.period / 1e9
    return node.weighted and not node.depthwise and gbps < _DEALT_LINK_SHARE * request.board.link_gbps
