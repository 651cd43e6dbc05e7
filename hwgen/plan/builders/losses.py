"""Builds the loss's place in the circuit, and the labels that it reads."""

from gradchain.hwgen.graph import Network
from gradchain.hwgen.kernels.stream import Stream, signed_type
from gradchain.hwgen.manifest import Content
from gradchain.hwgen.numbers import TARGET_BITS
from gradchain.hwgen.plan.builders.builder import Builder
from gradchain.hwgen.plan.builders.regrouping import regroup
from gradchain.hwgen.plan.circuit import Circuit, signal
from gradchain.hwgen.plan.stages import Pace, Stage
from gradchain.hwgen.protocol.commands import LABELS


def label_stream(network: Network) -> Stream:
    """Carries a sample's class, or each of its targets."""
    content = Content(
        tensor=LABELS, channels=(0, network.classes if network.real_targets else 1), origin=0, positions=1
    )
    return signal(LABELS, signed_type(TARGET_BITS) if network.real_targets else "uint16_t", 1, content)


def loss(circuit: Circuit, pace: Pace, stage: Stage) -> Stream:
    """Returns the errors of the network's outputs, one in each beat."""
    network, outputs = pace.request.network, regroup(circuit, "loss_logits", stage.output, 1)
    build = Builder(circuit, pace, stage, network.nodes[-1], "loss_error")
    return network.criterion.kernels(build, outputs, label_stream(network))
