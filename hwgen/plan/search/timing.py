"""Predicts the rate, which is that of the slowest of everything that a batch must pass through."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gradchain.hwgen.plan.builders.wiring import Netlist
from gradchain.hwgen.plan.cost.totals import dram_bytes
from gradchain.hwgen.plan.latency import round_trips
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.search.exchange_time import network_cycles, waits
from gradchain.hwgen.plan.search.pricing import paced_cost
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.protocol.commands import BATCHES_IN_FLIGHT, SUMS

_REPORT_CYCLES = 600  # for each board: a command's way down the chain, and a report's way back


class Bound(NamedTuple):
    """Gives the fewest cycles in which something lets a batch pass."""

    cycles: float
    kind: Literal["kernel", "update", "lag", "stash", "link", "host", "exchange", "network"]
    where: str


def transport_bounds(request: Request, netlist: Netlist) -> Iterator[Bound]:
    board, batch = request.board, request.batch_size
    for wire in netlist.links.wires:
        cycles_per_word = max(wire.word_bits * request.hertz / (board.link_gbps * 1e9), 1)
        yield Bound(batch * wire.words_per_sample * cycles_per_word, "link", wire.name)
    ports = [port for port in netlist.from_host + netlist.to_host if port.content and port.name != SUMS]
    bits = sum(port.beats * port.bits * (1 if port.carries.per_batch else batch) for port in ports)
    yield Bound(bits * request.hertz / (board.host_gbps * 1e9), "host", "samples")


def _update_cycles(pace: Pace, netlist: Netlist) -> dict[str, float]:
    """Returns each layer's cycles from its first finished sum to its last new weight."""
    request = pace.request
    during_updates: dict[int, float] = defaultdict(float)  # each board's DRAM traffic during an update
    spread: dict[int, float] = defaultdict(float)  # the part of that which would use any more that it got
    for kernel in netlist.kernels:
        if kernel.dram:
            update_dram = paced_cost(pace, kernel).update_dram
            during_updates[kernel.board] += update_dram
            spread[kernel.board] += update_dram * (kernel.phase == "update")
    cycles: dict[str, float] = defaultdict(float)
    for kernel in netlist.kernels:
        if (layer := kernel.layer) and kernel.phase == "update":
            cycles[layer] = max(cycles[layer], kernel.batch_cycles)
            if kernel.dram:
                spare = request.budget.dram - during_updates[kernel.board] + spread[kernel.board]
                if samples := pace.storage[layer].update_samples:
                    waited = samples * pace.period * spread[kernel.board] / spare
                else:
                    waited = dram_bytes(request, kernel) / max(spare, request.budget.dram / 4)
                cycles[layer] = max(cycles[layer], waited)
    return cycles


def bounds(pace: Pace, netlist: Netlist) -> Iterator[Bound]:
    request, batch = pace.request, pace.request.batch_size
    period = max(kernel.cycles for kernel in netlist.kernels)
    gradient: dict[str, int] = defaultdict(int)
    for kernel in netlist.kernels:
        yield Bound(batch * kernel.cycles + kernel.batch_cycles, "kernel", kernel.name)
        if kernel.layer and kernel.spec.traits.work in ("gradient", "bias_gradient"):
            gradient[kernel.layer] = max(gradient[kernel.layer], kernel.cycles)
    updating, trips = _update_cycles(pace, netlist), round_trips(request, period, pace.storage)
    exchange = waits(request, netlist, updating) if request.whole else {}
    longest = max((trips[layer] for layer in exchange), default=0)
    for stage in pace.stages:
        node, sums = stage.node, stage.storage.sums
        if stage.storage.cover < 1 and node.learns:
            yield Bound(
                batch * (trips[node.name] + period / 2) / pace.stash_samples[node.name], "stash", node.name
            )
        if not node.trained:
            continue
        # Sums have one bank, so the next batch waits while they drain. From a store, that is the last pass.
        overlap = 0 if sums.place == "local" else gradient[node.name] * sums.rows / node.output.height
        update = max(updating[node.name] - overlap, 0)
        yield Bound(batch * gradient[node.name] + update, "update", node.name)
        # The first sample on the new bank waits for the last one's gradient, and then for the update.
        early = batch - request.lag_of(node) - 1
        late = trips[node.name] + max(overlap, period) + update
        yield Bound(early * period + late, "lag", node.name)
        if wait := exchange.get(node.name):
            # Sums leave only when the first layer has its own. The new bank takes a pass of its own.
            skew = (longest - trips[node.name]) / 2
            drained = max(skew + wait.drained - overlap, 0)
            yield Bound(batch * gradient[node.name] + drained, "exchange", node.name)
            late = trips[node.name] + period + skew + wait.returned + updating[node.name]
            yield Bound(early * period + late, "exchange", node.name)
    # The host holds back a batch until there is room for it among those in flight.
    slowest = max(
        (trips[stage.node.name] + updating[stage.node.name] for stage in pace.stages if stage.node.trained),
        default=trips[pace.stages[0].node.name] / 2,  # forward only
    )
    reported = batch * period + slowest + _REPORT_CYCLES * request.boards
    yield Bound(reported / BATCHES_IN_FLIGHT, "lag", pace.stages[0].node.name)
    if request.whole:
        yield Bound(network_cycles(request, netlist), "network", "hosts")
    yield from transport_bounds(request, netlist)
