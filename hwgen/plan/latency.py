"""How long a sample takes to reach the loss and come back, which sizes stashes and prices the lag."""

import math

from gradchain.hwgen.graph import Node, ReLU
from gradchain.hwgen.plan.request import Request

WIRE_SECONDS = 0.5e-6  # AuroraFlow's reported latency
# Pipeline stages: of the kernels of one layer in one direction, and of packing and framing at one hop.
_LAYER_CYCLES = 60
_SHIM_CYCLES = 80


def wire_cycles(request: Request) -> int:
    return math.ceil(WIRE_SECONDS * request.hertz)


def _delay(node: Node, rows: int, period: int) -> float:
    """From a row's arrival to the last row that it changes, for a pass of `rows` rows."""
    if isinstance(node.layer, ReLU):
        return 0
    down = node.window.rows
    waited = max(down.kernel - down.stride, 0) / 2 / down.stride + 1 + node.weighted
    return period * min(waited / rows, 1) + _LAYER_CYCLES


def round_trips(request: Request, period: int) -> dict[str, float]:
    """For each layer, the cycles from a sample's first pixel to the end of its gradient."""
    network = request.network
    hop = wire_cycles(request) + _SHIM_CYCLES
    # The sample's own pass, the gradient's pass, and the loss's two passes before its first error.
    cycles: float = 2 * period + 2 * network.classes + _LAYER_CYCLES
    trips, operations = {}, 0
    for node in reversed(network.nodes):
        cycles += _delay(node, node.output.height, period)
        operations += 2 * node.forward_macs * (2 + node.needs_backward)
        hops = min(math.ceil(request.boards * operations / network.operations), request.boards - 1)
        trips[node.name] = cycles + 2 * hop * hops
        cycles += _delay(node, node.input.height, period)
    return trips
