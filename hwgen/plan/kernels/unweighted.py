"""Kernels for the simple layers, and for the loss."""

from dataclasses import replace

from gradchain.hwgen.commands import LABELS
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph import Average, Dropout, LeakyReLU, Network, Node, ReLU
from gradchain.hwgen.manifest import Content, Endpoint, LaneType, Role
from gradchain.hwgen.numbers import (
    EXP_BITS,
    LEAK_BITS,
    RECIPROCAL_BITS,
    SLOPE_BITS,
    SQUARES_BITS,
    TARGET_BITS,
    average_weights,
    dropout_numbers,
    error_slope,
    largest,
    leak,
)
from gradchain.hwgen.plan.circuit import Circuit, like, signal
from gradchain.hwgen.plan.kernels.movers import regroup
from gradchain.hwgen.plan.kernels.rounding import round_sums
from gradchain.hwgen.plan.kernels.stashing import stash
from gradchain.hwgen.plan.netlist import Stream, ceil_div, length, signed_bits, signed_type
from gradchain.hwgen.plan.stages import Pace, winners_of
from gradchain.hwgen.plan.storage import Place
from gradchain.hwgen.plan.sweep import Sweep, make_sweep


def label_stream(network: Network) -> Stream:
    """A sample's class, or each of its targets."""
    content = Content(
        tensor=LABELS, channels=(0, network.classes if network.regresses else 1), origin=0, positions=1
    )
    return signal(LABELS, signed_type(TARGET_BITS) if network.regresses else "uint16_t", 1, content)


def _resized(model: Stream, name: str, tensor: str, positions: int, lane_type: LaneType) -> Stream:
    content = model.carries.model_copy(update={"tensor": tensor, "positions": positions})
    return signal(name, lane_type, model.lanes, content)


def _average(
    circuit: Circuit, pace: Pace, name: str, node: Node, source: Stream, sweep: Sweep, *, backward: bool
) -> Stream:
    shares = average_weights(node)[1]
    bits = signed_bits(largest(pace.request.bits) * max(map(max, shares)) * max(sweep.taps))
    shape, tensor = (node.input, "error.sums") if backward else (node.output, "output.sums")
    sums = _resized(source, name, f"{node.name}.{tensor}", shape.pixels, signed_type(max(bits, 32)))
    circuit.add(
        name,
        "avg_pool",
        {"pixels": source},
        {"results": sums},
        steps=max(sweep.cycles() * source.words, source.beats),
        sweep=sweep,
        words=source.words,
        backward=backward,
        shares=shares,
        varies=len({share for row in shares for share in row}) > 1,
        sum_bits=bits,
    )
    return round_sums(
        circuit, pace.request, f"{name}_round", node, "error" if backward else "output", sums, bits
    )


def _drop(circuit: Circuit, pace: Pace, name: str, node: Node, source: Stream, *, backward: bool) -> Stream:
    assert isinstance(node.layer, Dropout)
    numbers = dropout_numbers(node.layer)
    sums = like(source, name, f"{node.error_tensor if backward else node.output_tensor}.sums", "int32_t")
    fields = ("count", "training", "salt_low", "salt_high")
    circuit.add(
        name,
        "dropout",
        {"pixels": source},
        {"results": sums},
        steps=source.beats,
        endpoint=Endpoint(role="undropout" if backward else "dropout", layer=node.name, fields=fields),
        channels=source.carries.channels,
        shape=node.input,
        words=source.words,
        dropout=numbers,
    )
    bits = signed_bits(largest(pace.request.bits) * max(numbers.gain, 1 << numbers.bits))
    return round_sums(
        circuit, pace.request, f"{name}_round", node, "error" if backward else "output", sums, bits
    )


def _leak(
    circuit: Circuit, pace: Pace, name: str, node: Node, source: Stream, masks: dict[str, Stream], role: Role
) -> Stream:
    """It writes the masks on the way to its "output", and reads them on the way to its "error"."""
    assert isinstance(node.layer, LeakyReLU)
    sums, backward = like(source, name, f"{node.name}.{role}.sums", "int32_t"), role == "error"
    circuit.add(
        name,
        "leaky_relu",
        {"pixels": source} | (masks if backward else {}),
        {"results": sums} | ({} if backward else masks),
        steps=source.beats,
        backward=backward,
        leak=leak(node.layer),
    )
    return round_sums(circuit, pace.request, f"{name}_round", node, role, sums, pace.request.bits + LEAK_BITS)


def forward_layer(
    circuit: Circuit, pace: Pace, node: Node, index: int, source: Stream, place: Place = "local"
) -> tuple[Stream, Stream | None]:
    """One slice's results, and what it stashes for the way back."""
    prefix = pace.identifiers[node.name]
    name, notes = f"{prefix}_forward_{index}", {}
    if isinstance(node.layer, Dropout):
        return _drop(circuit, pace, name, node, source, backward=False), None
    if isinstance(node.layer, ReLU | LeakyReLU) and node.needs_backward:
        notes["masks"] = like(source, f"{name}_masks", node.mask_tensor, "bool")
    if isinstance(node.layer, LeakyReLU):
        results = _leak(circuit, pace, name, node, source, notes, "output")
    elif isinstance(node.layer, ReLU):
        results = like(source, name, node.output_tensor)
        circuit.add(
            name,
            "capped_relu" if node.layer.cap else "relu",
            {"pixels": source},
            {"results": results, **notes},
            steps=source.beats,
            endpoint=Endpoint(role="cap", layer=node.name, fields=("count", "cap"))
            if node.layer.cap
            else None,
            beats=source.beats,
        )
    else:
        sweep = make_sweep(node.window)
        words = max(pace.period // sweep.cycles(), 1)
        if source.words > words:
            words = max(min(words, pace.most_words(source)), 1)
            source = regroup(
                circuit, f"{name}_pixels", source, ceil_div(length(source.carries.channels), words)
            )
        if isinstance(node.layer, Average):
            return _average(circuit, pace, name, node, source, sweep, backward=False), None
        results = _resized(source, name, node.output_tensor, node.output.pixels, source.type)
        if node.needs_backward:
            notes["winners"] = like(results, f"{name}_winners", *winners_of(node))
        circuit.add(
            name,
            "max_pool",
            {"pixels": source},
            {"results": results, **notes},
            steps=max(sweep.cycles() * source.words, source.beats),
            sweep=sweep,
            words=source.words,
            absorbs_relu=node.absorbs_relu,
        )
    for note in notes.values():
        return results, stash(circuit, pace, f"{prefix}_stash_{index}", node, note, place)
    return results, None


def backward_layer(
    circuit: Circuit, pace: Pace, node: Node, errors: Stream, notes: Stream | None, suffix: str = ""
) -> Stream:
    name = f"{pace.identifiers[node.name]}_backward{suffix}"
    sweep = make_sweep(node.window, backward=True)
    if isinstance(node.layer, Average):
        return _average(circuit, pace, name, node, errors, sweep, backward=True)
    if isinstance(node.layer, Dropout):
        return _drop(circuit, pace, name, node, errors, backward=True)
    assert notes
    if isinstance(node.layer, LeakyReLU):
        return _leak(circuit, pace, name, node, errors, {"masks": notes}, "error")
    if isinstance(node.layer, ReLU):
        results = like(errors, name, node.error_tensor)
        circuit.add(
            name,
            "relu_backward",
            {"pixels": errors, "masks": notes},
            {"results": results},
            steps=errors.beats,
        )
        return results
    bits = signed_bits(largest(pace.request.bits) * max(sweep.taps))
    tensor, lane_type = node.error_tensor, errors.type
    if node.rounds_error:
        tensor, lane_type = f"{node.name}.error.sums", signed_type(max(bits, 32))
    results = _resized(errors, name, tensor, node.input.pixels, lane_type)
    circuit.add(
        name,
        "max_pool_backward",
        {"pixels": errors, "winners": notes},
        {"results": results},
        steps=max(sweep.cycles() * errors.words, errors.beats),
        sweep=sweep,
        words=errors.words,
        sum_bits=bits,
    )
    if not node.rounds_error:
        return results
    return round_sums(circuit, pace.request, f"{name}_round", node, "error", results, bits)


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
        "loss_squared_error",
        "squared_error",
        {"guesses": guesses, "targets": label_stream(network)},
        {"errors": sums},
        steps=outputs,
        endpoint=Endpoint(role="loss", layer=last.name, fields=("count", "training"), reports=True),
        targets=outputs,
        slope=error_slope(outputs).mantissa,
    )
    bits = TARGET_BITS + SLOPE_BITS + 1
    return round_sums(circuit, pace.request, "loss_round", last, "loss_error", sums, bits)


def loss(circuit: Circuit, pace: Pace, logits: Stream) -> Stream:
    """The logits' errors."""
    last, classes = pace.request.network.nodes[-1], pace.request.network.classes
    logits = regroup(circuit, "loss_logits", logits, 1)
    if pace.request.network.regresses:
        return _squared_error(circuit, pace, logits)
    sums = replace(like(logits, "loss_softmax", "loss_error.sums"), type="int64_t")
    fields = ("count", "training", "softmax", "softmax_shift", "loss_shift")
    circuit.add(
        "loss_softmax",
        "loss",
        {"logits": logits, "labels": label_stream(pace.request.network)},
        {"errors": sums},
        steps=3 * classes,
        endpoint=Endpoint(role="loss", layer=last.name, fields=fields, reports=True),
        classes=classes,
    )
    return round_sums(
        circuit, pace.request, "loss_round", last, "loss_error", sums, EXP_BITS + RECIPROCAL_BITS + 3
    )
