"""Kernels for where branches meet: additions, concatenations, and a fork's errors."""

import math
from collections.abc import Sequence
from itertools import accumulate

from gradchain.hwgen.graph import Concat, Node
from gradchain.hwgen.kernels.branches import Branches
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Content
from gradchain.hwgen.numbers import JOIN_BITS
from gradchain.hwgen.plan.circuit import Circuit, signal
from gradchain.hwgen.plan.kernels.regrouping import deepen, regroup
from gradchain.hwgen.plan.kernels.rounding import round_sums
from gradchain.hwgen.plan.kernels.streams import amended
from gradchain.hwgen.plan.stages import Pace, Stage

_SPARE_PIXELS = 2  # for regrouping


def join_outputs(circuit: Circuit, pace: Pace, stage: Stage) -> Stream:
    return _join(circuit, pace, stage.node, stage.inputs, stage.output, backward=False)


def join_errors(circuit: Circuit, pace: Pace, stage: Stage) -> Stream:
    return _join(circuit, pace, stage.node, stage.returns, pace.blamed[stage.node.name, 0], backward=True)


def split_errors(circuit: Circuit, pace: Pace, stage: Stage) -> dict[int, Stream]:
    """By port, for the inputs of a join that need any."""
    node, errors = stage.node, {}
    for port, (source, first) in enumerate(zip(node.sources, _firsts(node), strict=False)):
        if source.learns and isinstance(node.layer, Concat):
            name, wanted = f"{pace.identifiers[node.name]}_backward_{port}", pace.blamed[node.name, port]
            channels = (first, first + source.shape.channels)
            content = amended(wanted, tensor=node.error_for(port))
            errors[port] = regroup(circuit, name, stage.error, wanted.lanes, channels, content=content)
        elif source.learns:
            errors[port] = stage.error
    return errors


def _firsts(node: Node) -> list[int]:
    """Where each input's channels start in a concatenation."""
    return [0, *accumulate(source.shape.channels for source in node.sources)]


def _join(
    circuit: Circuit, pace: Pace, node: Node, parts: Sequence[Stream], result: Stream, *, backward: bool
) -> Stream:
    name = f"{pace.identifiers[node.name]}_{'backward' if backward else 'forward'}"
    channels, pixels, concatenates = node.output.channels, node.output.pixels, isinstance(node.layer, Concat)
    lanes = pace.working_lanes(channels, pixels, min(map(pace.most_words, (*parts, result))))
    leads = (pace.leads.backward if backward else pace.leads.forward)[node.name]
    inputs, spans = [], []
    for port, (part, lead) in enumerate(zip(parts, leads, strict=True)):
        # A concatenation's part keeps the lanes that its channels will have in the whole.
        word, lane = divmod(_firsts(node)[port] if concatenates else 0, lanes)
        part = regroup(circuit, f"{name}_part_{port}", part, lanes, origin=-lane)
        depth = math.ceil(lead * part.beats) + _SPARE_PIXELS * part.words
        inputs.append(deepen(circuit, f"{name}_lead_{port}", part, depth))
        spans.append((word, word + part.words))
    tensor = node.error_tensor if backward else node.output_tensor
    content = Content(tensor=f"{tensor}.sums", channels=(0, channels), origin=0, positions=pixels)
    sums = signal(name, "int32_t", lanes, content)
    circuit.add(name, Branches(inputs, sums, spans, backward))
    bits = pace.request.bits + JOIN_BITS + (0 if concatenates else (len(parts) - 1).bit_length())
    return round_sums(
        circuit, pace.request, f"{name}_round", node, "error" if backward else "output", sums, bits
    )
