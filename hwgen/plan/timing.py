"""The predicted rate: the slowest of everything that a batch must pass through."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gradchain.hwgen.plan.costs import dram_bytes
from gradchain.hwgen.plan.latency import last_pass, round_trips
from gradchain.hwgen.plan.netlist import Kernel
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.plan.wiring import Netlist


class Bound(NamedTuple):
    """The fewest cycles in which something lets a batch pass."""

    cycles: float
    kind: Literal["kernel", "update", "lag", "link", "host"]
    where: str


def transport_bounds(request: Request, netlist: Netlist) -> Iterator[Bound]:
    board, batch = request.board, request.batch_size
    for wire in netlist.links.wires:
        cycles_per_word = max(wire.word_bits * request.hertz / (board.link_gbps * 1e9), 1)
        yield Bound(batch * wire.words_per_sample * cycles_per_word, "link", wire.name)
    bits = sum(stream.beats * stream.bits for stream in netlist.from_host if stream.content)
    yield Bound(batch * bits * request.hertz / (board.host_gbps * 1e9), "host", "samples")


def _updated(kernel: Kernel) -> str | None:
    """The parameter whose update this kernel is a step of."""
    tensors = [stream.content.tensor.rpartition(".") for stream in kernel.outputs.values() if stream.content]
    return tensors[0][0] if tensors and all(t[2] in ("gradient", "state", "bank") for t in tensors) else None


def _update_cycles(request: Request, netlist: Netlist, period: int) -> dict[str, float]:
    """For each parameter, from its first sum to its last new weight."""
    steady: dict[int, float] = defaultdict(float)  # each board's DRAM traffic between updates
    for kernel in netlist.kernels:
        if kernel.dram and not _updated(kernel):
            steady[kernel.board] += dram_bytes(request, kernel) / (request.batch_size * period)
    cycles: dict[str, float] = defaultdict(float)
    for kernel in netlist.kernels:
        if parameter := _updated(kernel):
            cycles[parameter] = max(cycles[parameter], kernel.batch_cycles)
            if kernel.dram:
                spare = max(request.budget.dram - steady[kernel.board], request.budget.dram / 4)
                cycles[parameter] = max(cycles[parameter], dram_bytes(request, kernel) / spare)
    return cycles


def bounds(pace: Pace, netlist: Netlist) -> Iterator[Bound]:
    request, batch = pace.request, pace.request.batch_size
    period = max(kernel.cycles for kernel in netlist.kernels)
    gradient: dict[str, int] = defaultdict(int)
    for kernel in netlist.kernels:
        yield Bound(batch * kernel.cycles + kernel.batch_cycles, "kernel", kernel.name)
        if kernel.endpoint and kernel.endpoint.role == "gradient":
            gradient[kernel.endpoint.layer] = max(gradient[kernel.endpoint.layer], kernel.cycles)
    updating, trips = _update_cycles(request, netlist, period), round_trips(request, period, pace.storage)
    for stage in pace.stages:
        node, sums = stage.node, stage.storage.sums
        # Sums have one bank, so the next batch waits while they drain. From a store, that is the last pass.
        overlap = 0 if sums.place == "local" else gradient[node.name] * sums.rows / node.output.height
        update = max(updating[node.weight] - overlap, 0)
        yield Bound(batch * gradient[node.name] + update, "update", node.name)
        # The first sample on the new bank waits for the last one's gradient, and then for the update.
        early = batch - request.lag_of(node) - 1
        late = trips[node.name] + last_pass(node, period, stage.storage) + update
        yield Bound(early * period + late, "lag", node.name)
    yield from transport_bounds(request, netlist)
