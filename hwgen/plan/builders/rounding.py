"""Builds the kernel that turns sums into operands."""

from gradchain.hwgen.graph import Node, Shape
from gradchain.hwgen.graph.network import LOSS_ERROR
from gradchain.hwgen.kernels.rounding import Round, Rounded
from gradchain.hwgen.kernels.stream import Stream, signed_type
from gradchain.hwgen.manifest import Tiling
from gradchain.hwgen.numbers import bias_lift, output_bits
from gradchain.hwgen.plan.builders.streams import amended
from gradchain.hwgen.plan.circuit import Circuit, signal
from gradchain.hwgen.plan.request import Request


def tensor_of(node: Node, role: Rounded) -> tuple[str, Shape]:
    if role == "error":
        return node.error_tensor, node.input
    return node.output_tensor if role == "output" else LOSS_ERROR, node.output


def round_sums(
    circuit: Circuit,
    request: Request,
    name: str,
    node: Node,
    role: Rounded,
    sums: Stream,
    sum_bits: int,
    biases: Stream | None = None,
    pass_rows: int = 1,
) -> Stream:
    """Makes the node's `output`, its `error`, or the `loss_error` that follows it."""
    tensor, shape = tensor_of(node, role)
    stochastic = role != "output"
    bits = request.bits if stochastic else output_bits(node, request.precision)
    content = sums.carries
    tiling = content.tiling or Tiling(channels=sums.words * sums.lanes, strips=1, columns=shape.width)
    values = signal(
        name, signed_type(bits), sums.lanes, amended(sums, tensor=tensor, tiling=None, private=False)
    )
    spec = Round(
        *(sums, biases, values, role, shape, tiling, pass_rows, sum_bits, bits),
        fixed_shift=None if role == "loss_error" else node.layer.fixed_shift(request.precision),
        bias_lift=bias_lift(request.precision),
        replicas=request.replicas,
        rectified=node.rectified and not stochastic,
    )
    circuit.add(name, spec)
    return values
