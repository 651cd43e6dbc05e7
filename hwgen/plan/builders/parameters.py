"""Builds the kernels that own a parameter and send its banks: an update, or for a frozen one a preload."""

from gradchain.hwgen.graph import Node
from gradchain.hwgen.kernels.parameters import Preload, Update, state_bytes
from gradchain.hwgen.kernels.stream import Stream, signed_type
from gradchain.hwgen.manifest import Content, LaneType
from gradchain.hwgen.numbers import BIAS_BITS
from gradchain.hwgen.plan.builders.exchange import exchanged
from gradchain.hwgen.plan.builders.stores import hold
from gradchain.hwgen.plan.builders.streams import private
from gradchain.hwgen.plan.circuit import Circuit, like, signal
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.plan.storage import Place


def preload(
    circuit: Circuit, name: str, parameter: str, content: Content, lane_type: LaneType, lanes: int
) -> Stream:
    """Returns a frozen parameter's one bank, straight from the host."""
    bank = signal(name, lane_type, lanes, content)
    circuit.add(name, Preload(bank, parameter))
    return bank


def update(
    circuit: Circuit,
    pace: Pace,
    name: str,
    node: Node,
    parameter: str,
    sums: Stream,
    sum_bits: int,
    place: Place,
) -> Stream:
    """Turns each batch's gradient sums into a new bank. The masters are kept in `place`."""
    bits = BIAS_BITS if parameter == node.bias or not node.weighted else pace.request.bits
    bank = like(sums, name, f"{parameter}.bank", signed_type(bits), sums.carries.form and "bank")
    if pace.request.whole:
        sums, sum_bits = exchanged(circuit, pace.request, name, node, sums, sum_bits)
    fetched = stored = None
    if place != "local":
        lanes = sums.lanes * state_bytes(bits)
        content = private(f"{parameter}.state", 1, bank.beats * lanes, per_batch=True, form="state")
        stored = signal(f"{name}_stored", "uint8_t", lanes, content)
        cycles = max(bank.beats, pace.update_cycles(node))
        fetched = hold(
            circuit, f"{name}_store", stored, place, "masters", record=bank.beats, records=1, cycles=cycles
        )
    circuit.add(name, Update(sums, fetched, bank, stored, parameter, sum_bits, bool(pace.request.whole)))
    return bank
