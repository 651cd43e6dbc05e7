"""Kernels for local response normalisation."""

from gradchain.hwgen.graph import LocalResponseNorm, Node
from gradchain.hwgen.manifest import Endpoint, Role
from gradchain.hwgen.numbers import EXP_BITS, response_numbers
from gradchain.hwgen.plan.circuit import Circuit, like
from gradchain.hwgen.plan.kernels.regrouping import regroup
from gradchain.hwgen.plan.kernels.rounding import round_sums
from gradchain.hwgen.plan.kernels.stashing import stash
from gradchain.hwgen.plan.kernels.streams import sum_type
from gradchain.hwgen.plan.netlist import Stream
from gradchain.hwgen.plan.stages import Pace, Stage
from gradchain.hwgen.sizes import ceil_div


def local_response(circuit: Circuit, pace: Pace, stage: Stage) -> tuple[Stream, Stream | None]:
    """Its output and its error. The way back works the shares out again from the stashed input."""
    node, prefix = stage.node, pace.identifiers[stage.node.name]
    assert isinstance(node.layer, LocalResponseNorm)
    numbers, channels = response_numbers(node.layer), node.input.channels
    most = min(map(pace.most_words, (stage.input, stage.error)))
    lanes = pace.working_lanes(channels, node.input.pixels, most)
    # Each pixel ends with steps that only push its last channels through the window.
    steps = pace.period // node.input.pixels
    while lanes < channels and ceil_div(channels, lanes) + 2 * ceil_div(numbers.before, lanes) > steps:
        lanes += 1
    pixels = regroup(circuit, f"{prefix}_pixels", stage.input, lanes)
    output = _respond(circuit, pace, node, {"pixels": pixels})
    if not node.needs_backward:
        return output, None
    stashed = stash(circuit, pace, f"{prefix}_stash", node, pixels, stage.storage.stash)
    errors = regroup(circuit, f"{prefix}_errors_in", stage.error, lanes)
    return output, _respond(circuit, pace, node, {"pixels": stashed, "errors": errors})


def _respond(circuit: Circuit, pace: Pace, node: Node, inputs: dict[str, Stream]) -> Stream:
    assert isinstance(node.layer, LocalResponseNorm)
    numbers, source, backward = response_numbers(node.layer), inputs["pixels"], "errors" in inputs
    role: Role = "error" if backward else "output"
    name = f"{pace.identifiers[node.name]}_{'backward' if backward else 'forward'}"
    # No neighbour pulls a value's error by more than 2 * beta times its own.
    bits = pace.request.bits + EXP_BITS + 1 + (5 * node.layer.size).bit_length() * backward
    sums = like(source, name, f"{node.name}.{role}.sums", sum_type(bits))
    halo = ceil_div(numbers.before, source.lanes)
    circuit.add(
        name,
        "response",
        inputs,
        {"sums": sums},
        steps=node.input.pixels * (source.words + halo * len(inputs)),
        endpoint=Endpoint(
            role="response_error" if backward else "response", layer=node.name, fields=("count", "exponent")
        ),
        pixels=node.input.pixels,
        words=source.words,
        halo=halo,
        response=numbers,
        bits=pace.request.bits,
        sum_bits=bits,
    )
    return round_sums(circuit, pace.request, f"{name}_round", node, role, sums, bits)
