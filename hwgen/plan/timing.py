"""The predicted rate: the slowest of everything that a batch must pass through."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gradchain.hwgen.plan.latency import round_trips
from gradchain.hwgen.plan.request import Request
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


def bounds(request: Request, netlist: Netlist) -> Iterator[Bound]:
    batch = request.batch_size
    period = max(kernel.cycles for kernel in netlist.kernels)
    updating: dict[str, int] = defaultdict(int)
    gradient: dict[str, int] = defaultdict(int)
    for kernel in netlist.kernels:
        yield Bound(batch * kernel.cycles + kernel.batch_cycles, "kernel", kernel.name)
        for output in kernel.outputs.values():
            if output.content and output.content.per_batch:
                parameter = output.content.tensor.rpartition(".")[0]
                updating[parameter] = max(updating[parameter], kernel.batch_cycles)
                gradient[parameter] = max(gradient[parameter], kernel.cycles)
    trips = round_trips(request, period)
    for node in request.network.nodes:
        for parameter in node.parameters:
            # Gradient sums have one bank, so the next batch waits while they drain.
            yield Bound(batch * gradient[parameter] + updating[parameter], "update", parameter)
            # The first sample on the new bank waits for the last one's gradient, and then for the update.
            early = batch - request.lag_of(node) - 1
            yield Bound(early * period + trips[node.name] + updating[parameter], "lag", node.name)
    yield from transport_bounds(request, netlist)
