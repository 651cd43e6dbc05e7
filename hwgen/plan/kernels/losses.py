"""Kernels for the loss, which turn the last layer's outputs into its errors."""

from gradchain.hwgen.commands import LABELS
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph import Network
from gradchain.hwgen.kernels.losses import Softmax, Squares
from gradchain.hwgen.kernels.stream import Stream, signed_type
from gradchain.hwgen.manifest import Content
from gradchain.hwgen.numbers import (
    EXP_BITS,
    RECIPROCAL_BITS,
    SLOPE_BITS,
    SQUARES_BITS,
    TARGET_BITS,
    error_slope,
)
from gradchain.hwgen.plan.circuit import Circuit, like, signal
from gradchain.hwgen.plan.kernels.regrouping import regroup
from gradchain.hwgen.plan.kernels.rounding import round_sums
from gradchain.hwgen.plan.stages import Pace


def label_stream(network: Network) -> Stream:
    """A sample's class, or each of its targets."""
    content = Content(
        tensor=LABELS, channels=(0, network.classes if network.regresses else 1), origin=0, positions=1
    )
    return signal(LABELS, signed_type(TARGET_BITS) if network.regresses else "uint16_t", 1, content)


def loss(circuit: Circuit, pace: Pace, outputs: Stream) -> Stream:
    """The errors of the network's outputs, one in each beat."""
    outputs = regroup(circuit, "loss_logits", outputs, 1)
    return (_squared_error if pace.request.network.regresses else _cross_entropy)(circuit, pace, outputs)


def _squared_error(circuit: Circuit, pace: Pace, guesses: Stream) -> Stream:
    network, batch = pace.request.network, pace.request.batch_size
    last, outputs = network.nodes[-1], network.classes
    if batch * outputs > (most := 2 ** (SQUARES_BITS - 2 * TARGET_BITS)):
        raise InputError(
            f"A batch of {batch:,} has {batch * outputs:,} outputs, and the loss can add up {most:,}. "
            "Use a smaller batch."
        )
    sums = like(guesses, "loss_squared_error", "loss_error.sums", "int32_t")
    circuit.add(
        sums.name, Squares(guesses, label_stream(network), sums, outputs, error_slope(outputs).mantissa)
    )
    bits = TARGET_BITS + SLOPE_BITS + 1
    return round_sums(circuit, pace.request, "loss_round", last, "loss_error", sums, bits)


def _cross_entropy(circuit: Circuit, pace: Pace, logits: Stream) -> Stream:
    last, classes = pace.request.network.nodes[-1], pace.request.network.classes
    sums = like(logits, "loss_softmax", "loss_error.sums", "int64_t")
    circuit.add(sums.name, Softmax(logits, label_stream(pace.request.network), sums, classes))
    return round_sums(
        circuit, pace.request, "loss_round", last, "loss_error", sums, EXP_BITS + RECIPROCAL_BITS + 3
    )
