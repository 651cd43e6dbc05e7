"""The kernel that turns sums into operands."""

from gradchain.hwgen.graph import Node, Norm, Shape
from gradchain.hwgen.graph.network import LOSS_ERROR
from gradchain.hwgen.manifest import Endpoint, Role, Tiling
from gradchain.hwgen.numbers import affine_bits, bias_lift, output_bits
from gradchain.hwgen.plan.circuit import Circuit, signal
from gradchain.hwgen.plan.kernels.streams import amended
from gradchain.hwgen.plan.netlist import Stream, length, signed_type
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.sizes import ceil_div


def round_sums(
    circuit: Circuit,
    request: Request,
    name: str,
    node: Node,
    role: Role,
    sums: Stream,
    sum_bits: int,
    biases: Stream | None = None,
    pass_rows: int = 1,
) -> Stream:
    """Makes the node's `output`, its `error`, or the `loss_error` that follows it."""
    tensor, shape = {
        "output": (node.output_tensor, node.output),
        "error": (node.error_tensor, node.input),
        "loss_error": (LOSS_ERROR, Shape(node.output.channels, 1, 1)),
    }[role]
    stochastic = role != "output"
    bits = request.bits if stochastic else output_bits(node, request.precision)
    content = sums.carries
    tiling = content.tiling or Tiling(channels=sums.words * sums.lanes, strips=1, columns=shape.width)
    groups, parts = ceil_div(length(content.channels), tiling.channels), tiling.channels // sums.lanes
    values = signal(
        name, signed_type(bits), sums.lanes, amended(sums, tensor=tensor, tiling=None, private=False)
    )
    # A normalisation's coefficients follow the exponents, so its lanes need no shifter.
    fixed = isinstance(node.layer, Norm) and role != "loss_error"
    fields: tuple[str, ...] = ("count", "report") if fixed else ("count", "report", "shift")
    fields += (("swap", "bias_shift") if biases else ()) + (("salt_low", "salt_high") if stochastic else ())
    circuit.add(
        name,
        "round",
        {"sums": sums} | ({"biases": biases} if biases else {}),
        {"results": values},
        steps=shape.height * groups * tiling.columns * tiling.strips * parts,
        endpoint=Endpoint(role=role, layer=node.name, fields=fields, reports=True),
        shape=shape,
        channels=content.channels,
        words=values.words,
        groups=groups,
        parts=parts,
        strips=tiling.strips,
        columns=tiling.columns,
        in_order=(groups == 1 or shape.width == pass_rows == 1) and 1 in (tiling.strips, tiling.columns),
        pass_rows=pass_rows,
        sum_bits=sum_bits,
        bits=bits,
        fixed_shift=affine_bits(request.precision).fraction if fixed else None,
        bias_lift=bias_lift(request.precision),
        stochastic=stochastic,
        replicas=request.replicas,
        rectified=node.rectified and not stochastic,
    )
    return values
