"""Kernels for local response normalisation."""

from gradchain.hwgen.graph import LocalResponseNorm, Node
from gradchain.hwgen.kernels.local_response import Response
from gradchain.hwgen.kernels.rounding import Rounded
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.numbers import EXP_BITS, response_numbers
from gradchain.hwgen.plan.circuit import Circuit, like
from gradchain.hwgen.plan.kernels.regrouping import regroup
from gradchain.hwgen.plan.kernels.rounding import round_sums
from gradchain.hwgen.plan.kernels.stashing import stash
from gradchain.hwgen.plan.kernels.streams import sum_type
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
    output = _respond(circuit, pace, node, pixels, None)
    if not node.needs_backward:
        return output, None
    stashed = stash(circuit, pace, f"{prefix}_stash", node, pixels, stage.storage.stash)
    errors = regroup(circuit, f"{prefix}_errors_in", stage.error, lanes)
    return output, _respond(circuit, pace, node, stashed, errors)


def _respond(circuit: Circuit, pace: Pace, node: Node, source: Stream, errors: Stream | None) -> Stream:
    assert isinstance(node.layer, LocalResponseNorm)
    numbers, backward = response_numbers(node.layer), errors is not None
    role: Rounded = "error" if backward else "output"
    name = f"{pace.identifiers[node.name]}_{'backward' if backward else 'forward'}"
    # No neighbour pulls a value's error by more than 2 * beta times its own.
    bits = pace.request.bits + EXP_BITS + 1 + (5 * node.layer.size).bit_length() * backward
    sums = like(source, name, f"{node.name}.{role}.sums", sum_type(bits))
    circuit.add(name, Response(source, errors, sums, numbers, pace.request.bits, bits))
    return round_sums(circuit, pace.request, f"{name}_round", node, role, sums, bits)
