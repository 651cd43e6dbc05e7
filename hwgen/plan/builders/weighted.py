"""Builds the way forward through a weighted layer: its tile, bias and rounding."""

from gradchain.hwgen.kernels.stream import Stream, length, signed_type
from gradchain.hwgen.manifest import Span
from gradchain.hwgen.numbers import BIAS_BITS
from gradchain.hwgen.plan.builders.convolving import Convolution, convolve
from gradchain.hwgen.plan.builders.gradients import weight_part
from gradchain.hwgen.plan.builders.parameters import preload
from gradchain.hwgen.plan.builders.regrouping import regroup
from gradchain.hwgen.plan.builders.rounding import round_sums
from gradchain.hwgen.plan.builders.streams import channel_bank
from gradchain.hwgen.plan.circuit import Circuit
from gradchain.hwgen.plan.stages import Pace, Stage


def weighted_outputs(circuit: Circuit, pace: Pace, stage: Stage, name: str, channels: Span) -> Stream:
    node, store = stage.node, stage.storage.forward
    job = Convolution(name, node, channels, backward=False, store=store)
    weights = stage.weights
    if not node.trains_weight:
        weights = frozen_weights(circuit, pace, stage, name, job.sources, channels)
    assert weights
    # Masks rejoin the errors at full size, so those set the tightest limit on beats.
    sums, bits = convolve(
        circuit, pace, job, stage.input, weights, stage.error if stage.tail else stage.output
    )
    biases = stage.biases and regroup(circuit, f"{name}_biases", stage.biases, sums.lanes, channels)
    if node.bias and not biases:
        content = channel_bank(node.bias, channels)
        biases = preload(circuit, f"{name}_biases", node.bias, content, signed_type(BIAS_BITS), sums.lanes)
    return round_sums(circuit, pace.request, f"{name}_round", node, "output", sums, bits, biases, store.rows)


def frozen_weights(
    circuit: Circuit, pace: Pace, stage: Stage, name: str, inputs: Span, outputs: Span
) -> Stream:
    """Each tile is loaded on its own, so frozen weights need no merge and cross no link."""
    content = weight_part(stage, inputs, outputs)
    lanes = pace.update_lanes(stage.node, content.positions * length(outputs), length(outputs))
    return preload(circuit, f"{name}_preload", stage.node.weight, content, pace.request.operand, lanes)
