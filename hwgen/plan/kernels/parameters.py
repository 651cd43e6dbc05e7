"""The kernels that own a parameter and send its banks: an update, or for a frozen one a preload."""

from gradchain.hwgen.commands import LOADED_FIELDS, UPDATE_FIELDS, Operation
from gradchain.hwgen.graph import Node
from gradchain.hwgen.manifest import Content, Endpoint, LaneType
from gradchain.hwgen.numbers import BIAS_BITS, MASTER_BITS
from gradchain.hwgen.plan.circuit import Circuit, like, signal
from gradchain.hwgen.plan.cost.memory import UPDATE_DISTANCE
from gradchain.hwgen.plan.kernels.exchange import exchanged
from gradchain.hwgen.plan.kernels.stores import hold
from gradchain.hwgen.plan.kernels.streams import private
from gradchain.hwgen.plan.netlist import Stream, signed_type
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.plan.storage import Place


def preload(
    circuit: Circuit, name: str, node: Node, content: Content, lane_type: LaneType, lanes: int
) -> Stream:
    """A frozen parameter's one bank, straight from the host."""
    bank = signal(name, lane_type, lanes, content)
    circuit.add(
        name,
        "preload",
        {},
        {"bank": bank},
        steps=0,
        endpoint=Endpoint(role="preload", layer=node.name, fields=("operation", *LOADED_FIELDS[1:])),
        words=bank.beats,
        load=int(Operation.LOAD),
    )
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
    bank = like(sums, name, f"{parameter}.bank", signed_type(bits))
    if pace.request.whole:
        sums, sum_bits = exchanged(circuit, pace.request, name, node, sums, sum_bits)
    inputs, outputs = {"sums": sums}, {"bank": bank}
    if place != "local":
        lanes = sums.lanes * 2 * (MASTER_BITS + bits) // 8  # bytes of master, velocity and both banks
        content = private(f"{parameter}.state", 1, bank.beats * lanes, per_batch=True)
        outputs["stored"] = stored = signal(f"{name}_stored", "uint8_t", lanes, content)
        cycles = max(bank.beats, pace.update_cycles(node))
        inputs["fetched"] = hold(
            circuit, f"{name}_store", stored, place, record=bank.beats, records=1, cycles=cycles
        )
    circuit.add(
        name,
        "update",
        inputs,
        outputs,
        steps=max(bank.beats, UPDATE_DISTANCE),
        endpoint=Endpoint(role="update", layer=node.name, fields=UPDATE_FIELDS, reports=True),
        words=bank.beats,
        sum_bits=sum_bits,
        bits=bits,
        operations=tuple(operation.name for operation in Operation),
        loaded=LOADED_FIELDS,
        replicated=bool(pace.request.whole),
    )
    return bank
