"""Says how long replicas wait for one another's gradient sums."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gradchain.hwgen.kernels.exchange import Load
from gradchain.hwgen.plan.builders.exchange import exports_among, stretches, word_bits
from gradchain.hwgen.plan.builders.wiring import Netlist
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.protocol.all_reduce import exchange_pieces, piece_delay, ring_share
from gradchain.hwgen.protocol.commands import SUMS


class Wait(NamedTuple):
    """Holds one layer's waits, in cycles from the moment that every layer has its gradient."""

    drained: float  # its last sum has left
    returned: float  # its last total has arrived


def _passages(request: Request, netlist: Netlist) -> tuple[tuple[float, str], tuple[float, str]]:
    """Returns the Gb/s of sums that can pass to the host and between hosts, and what allows no more."""
    assert request.whole
    board, network = request.board, request.whole.network_gbps
    word = word_bits(request) * request.hertz / 1e9
    rates = [
        (board.host_gbps, f"the first board's host port ({board.host_gbps:g} Gb/s)"),
        (word, f"one stream ({word:g} Gb/s)"),
    ]
    if netlist.links.wires:
        rates.append((board.link_gbps, f"the first link ({board.link_gbps:g} Gb/s)"))
    return min(rates), (network / ring_share(request.replicas), f"the hosts' network ({network:g} Gb/s)")


def waits(request: Request, netlist: Netlist, updating: Mapping[str, float]) -> dict[str, Wait]:
    """`updating` is each layer's cycles for an update that nothing holds up, which is its fastest pace."""
    exports = exports_among(netlist.kernels)
    loads = [export.load for _, export in exports]
    port, network = (
        word_bits(request) * request.hertz / (gbps * 1e9) for gbps, _ in _passages(request, netlist)
    )
    per_word = max(port, network)
    largest: dict[str, Load] = {}
    for kernel, export in exports:
        assert kernel.layer
        largest[kernel.layer] = max(export.load, largest.get(kernel.layer, export.load))
    paces = [(kernel.batch_cycles / export.load.words, export.load) for kernel, export in exports]
    paces += [(updating.get(layer, 0) / load.words, load) for layer, load in largest.items()]
    # A round takes its words' time, or that of its slowest slice.
    ends, cycles = {}, 0.0
    for stretch in stretches(loads):
        last = stretch.finishing
        slowest = max(pace for pace, load in paces if load.patient == last.patient and load >= last)
        ends[last] = cycles = cycles + stretch.rounds * max(stretch.turns * per_word, slowest)
    # A piece is read, added and written in turn, while the next ones follow it.
    piece = exchange_pieces(sum(load.words for load in loads), word_bits(request))[0]
    latency = piece * (2 * port + network - per_word) + piece_delay(request.replicas) * request.hertz
    return {layer: Wait(ends[load], ends[load] + latency) for layer, load in largest.items()}


def exchanged_bits(netlist: Netlist) -> int:
    """Counts the bits that go each way in each batch."""
    return sum(stream.beats * stream.bits for stream in netlist.to_host if stream.name == SUMS)


def network_cycles(request: Request, netlist: Netlist) -> float:
    """Returns the first host's cycles for each batch. It sends the other replicas their samples too."""
    assert request.whole
    samples = (request.whole.batch_size - request.batch_size) * math.prod(request.network.input_shape)
    bits = samples * request.bits + exchanged_bits(netlist) * ring_share(request.replicas)
    return bits * request.hertz / (request.whole.network_gbps * 1e9)


def replica_notes(request: Request, netlist: Netlist) -> tuple[str, ...]:
    if not request.whole:
        return ()
    return (
        f"{request.replicas} replicas of this chain, {request.replicas * request.boards:,} boards in all, "
        f"each take {request.batch_size:,} samples of a batch and exchange "
        f"{exchanged_bits(netlist) / 8e6:,.3g} MB of sums. The rate is that of all together.",
    )


def describe_wait(request: Request, netlist: Netlist, layer: str | None, share: float) -> str:
    """Words it as a plan's limit. With no layer, the hosts' network is full."""
    assert request.whole
    if layer is None:
        gbps = request.whole.network_gbps
        return f"network: the first host's is full at {gbps:g} Gb/s. A faster one would lift it"
    return (
        f"exchange: {layer} waits for {share:.0%} of each batch, for its round trip and for sums that pass "
        f"through {min(_passages(request, netlist))[1]}. A larger batch or lag would lift it"
    )
