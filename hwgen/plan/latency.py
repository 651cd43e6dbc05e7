"""Estimates a sample's time to the loss and back, which sizes stashes and prices the lag."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gradchain.hwgen.graph import SAMPLE, Network, Node, Simple
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.storage import Storage, StorageByLayer
from gradchain.hwgen.protocol.links import FRAMINGS

# Pipeline stages: of the kernels of one layer in one direction, and of packing and framing at one hop.
# These are usual delays. A link's credits are sized for its longest.
_LAYER_CYCLES = 60
_SHIM_CYCLES = 80
_GROUP_DELAY = 1.08  # a group's results take a while to merge
_LOCAL = Storage()


class _Leg(NamedTuple):
    """This is a node on a sample's way, out or back."""

    node: Node
    backward: bool
    after: tuple[str, ...]  # the nodes that feed it, going this way
    rows: int  # that it makes of each sample
    pass_rows: int
    burst: int  # samples that arrive at once


class BranchLeads(NamedTuple):
    """Holds, by node and port, how many samples a branch may be ahead of the others where they meet."""

    forward: Mapping[str, Sequence[float]]
    backward: Mapping[str, Sequence[float]]


def wire_cycles(request: Request) -> int:
    return math.ceil(FRAMINGS[request.board.link].seconds * request.hertz)


def _both_ways(network: Network, storage: StorageByLayer) -> tuple[list[_Leg], list[_Leg]]:
    """The last layer's bursts pass through the loss."""
    out, burst = _legs(network, storage, 0, backward=False)
    return out, _legs(network, storage, burst, backward=True)[0]


def _legs(network: Network, storage: StorageByLayer, burst: int, *, backward: bool) -> tuple[list[_Leg], int]:
    """Returns them, and the burst that leaves the last."""
    legs, bursts = [], {SAMPLE: burst}
    for node in reversed(network.nodes) if backward else network.nodes:
        stores = storage.get(node.name, _LOCAL)
        after = tuple(each.name for each in (node.readers if backward else node.sources)) or (SAMPLE,)
        rows, store = (
            (node.input.height, stores.backward) if backward else (node.output.height, stores.forward)
        )
        legs.append(_Leg(node, backward, after, rows, store.rows, max(map(bursts.__getitem__, after))))
        bursts[node.name] = store.rows // rows if node.weighted else legs[-1].burst
    return legs, bursts[legs[-1].node.name]


def _arrivals(legs: list[_Leg], delay: Callable[[_Leg], float]) -> tuple[dict[str, float], dict[str, float]]:
    """Returns when a sample reaches each node by the slowest way, and when it leaves."""
    reached, left = {}, {SAMPLE: 0.0}
    for leg in legs:
        reached[leg.node.name] = max(map(left.__getitem__, leg.after))
        left[leg.node.name] = reached[leg.node.name] + delay(leg)
    return reached, left


def _to_the_loss_and_back(
    out: list[_Leg], back: list[_Leg], delay: Callable[[_Leg], float]
) -> dict[str, float]:
    """Times each node's input to its output's errors. A short branch waits for the long one."""
    (reached, left), returned = _arrivals(out, delay), _arrivals(back, delay)[0]
    whole = left[out[-1].node.name]
    return {name: whole - reached[name] + returned[name] for name in reached}


def _delay(leg: _Leg, period: int) -> float:
    """Times a row's arrival to the last row that it changes. The last of a burst waits for the others."""
    node = leg.node
    if not (node.weighted or node.layer.slides):
        own = 0 if isinstance(node.layer, Simple) else _LAYER_CYCLES
        return min(node.layer.pause(node, backward=leg.backward), period) + own
    down = node.window.rows
    waited = max(down.extent - down.stride, 0) / 2 / down.stride + leg.pass_rows * (1 + node.weighted)
    group = max(leg.pass_rows / leg.rows, leg.burst if node.weighted else 0)
    return period * (_GROUP_DELAY * group if group > 1 else min(waited / leg.rows, 1)) + _LAYER_CYCLES


def _look_ahead(leg: _Leg) -> float:
    """At most this many samples must enter a node beyond what has left it."""
    node, down = leg.node, leg.node.window.rows
    if not (node.weighted or node.layer.slides):
        return min(2 / node.input.pixels, 1)
    rows = 2 * down.extent + down.before + down.after + (leg.pass_rows + 1) * down.stride
    return max(min(rows / down.size, 1), leg.pass_rows / leg.rows)


def _hop_cycles(request: Request) -> int:
    return wire_cycles(request) + _SHIM_CYCLES


def round_trips(request: Request, period: int, storage: StorageByLayer) -> dict[str, float]:
    """Returns each layer's cycles from a sample's first pixel to the end of its errors."""
    network, hop = request.network, _hop_cycles(request)
    out, back = _both_ways(network, storage)
    trips = _to_the_loss_and_back(out, back, lambda leg: _delay(leg, period))
    # Layers with stores are dealt out along the chain, so a sample travels it more than once.
    dealt = any(stores != _LOCAL for stores in storage.values())
    # The sample's own pass, and the loss's two passes before its first error.
    own, operations = period + 2 * network.classes + _LAYER_CYCLES, 0
    for node, *_, burst in back:
        operations += node.operations
        hops = math.ceil(request.boards * (operations / max(network.operations, 1) + dealt))
        trips[node.name] += own + 2 * hop * min(hops, (request.boards - 1) * (1 + dealt))
        # The gradient works through a burst of errors at its own pace too.
        if node.weighted and storage[node.name].sums.rows < burst * node.output.height:
            trips[node.name] += (burst - 1) * period
    return trips


def last_pass(node: Node, period: int, storage: Storage) -> float:
    """Returns the cycles from the end of a batch's errors to the end of its gradient."""
    return period * max(storage.sums.rows / node.output.height, 1)


def least_batch_cycles(request: Request, period: int, storage: StorageByLayer) -> float:
    """Returns the fewest that the period and the lag allow, even if updates took no time."""
    trips, batch = round_trips(request, period, storage), request.batch_size
    waits = (trips[node.name] - request.lag_of(node) * period for node in request.network.trained.values())
    return batch * period + max([0, *waits])


def stash_samples(
    request: Request, period: int, storage: StorageByLayer, trips: Mapping[str, float]
) -> dict[str, int]:
    """A sample also waits for the rest of each group that it joins, which a shorter stash would lock out."""
    out, back = _both_ways(request.network, storage)
    waits = _to_the_loss_and_back(out, back, lambda leg: max(leg.pass_rows // leg.rows - 1, 0))
    owners = {node.name: stage[0].name for stage in request.network.stages for node in stage}
    samples, group = {}, 1
    for there, returning in zip(reversed(out), back, strict=True):
        name, own = there.node.name, returning.pass_rows // returning.rows
        group = max(group, there.pass_rows // there.rows, own)
        covered = storage[owners[name]].cover * (trips[name] / period + group + 1)
        samples[name] = max(math.ceil(covered), round(waits[name]) + max(own, 1))
    return samples


def branch_leads(request: Request, period: int, storage: StorageByLayer) -> BranchLeads:
    """A branch waits for as long as any other takes from where they parted."""
    travel = 2 * (request.boards - 1) * _hop_cycles(request) / period

    def held(leg: _Leg) -> float:
        # A tile's pass ends in a burst, which the next layer takes a pass's time to use up.
        draining = leg.pass_rows / leg.rows * leg.node.weighted
        return max(_look_ahead(leg), _delay(leg, period) / period) + draining

    def leads(legs: list[_Leg]) -> dict[str, list[float]]:
        left = _arrivals(legs, held)[1]
        places = {SAMPLE: -1} | {leg.node.name: place for place, leg in enumerate(legs)}
        parted: dict[str, str] = {}  # the last node that every way to this one passes
        found = {}
        for node, _, after, *_ in legs:
            ways = set(after)
            while len(ways) > 1:
                ways.remove(latest := max(ways, key=places.__getitem__))
                ways.add(parted[latest])
            parted[node.name] = ways.pop()
            if len(after) > 1:
                taken = [left[name] - left[parted[node.name]] for name in after]
                found[node.name] = [max(taken[:k] + taken[k + 1 :]) + travel for k in range(len(taken))]
        return found

    return BranchLeads(*map(leads, _both_ways(request.network, storage)))
