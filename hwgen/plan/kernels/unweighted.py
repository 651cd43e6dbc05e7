"""Kernels for the simple layers: ReLUs, pools and dropout."""

from gradchain.hwgen.graph import Average, Dropout, LeakyReLU, Node, ReLU
from gradchain.hwgen.kernels.activations import CappedRectify, Drop, Leak, Rectify, RectifyBackward
from gradchain.hwgen.kernels.pooling import PoolAverages, PoolMaxima, PoolMaximaBackward
from gradchain.hwgen.kernels.rounding import Rounded
from gradchain.hwgen.kernels.stream import Stream, length
from gradchain.hwgen.kernels.sweep import Sweep, make_sweep
from gradchain.hwgen.manifest import LaneType
from gradchain.hwgen.numbers import (
    LEAK_BITS,
    average_weights,
    dropout_numbers,
    largest,
    leak,
)
from gradchain.hwgen.plan.circuit import Circuit, like, signal
from gradchain.hwgen.plan.kernels.regrouping import regroup
from gradchain.hwgen.plan.kernels.rounding import round_sums
from gradchain.hwgen.plan.kernels.stashing import stash
from gradchain.hwgen.plan.kernels.streams import amended, sum_type
from gradchain.hwgen.plan.stages import Pace, winners_of
from gradchain.hwgen.plan.storage import Place
from gradchain.hwgen.sizes import ceil_div, signed_bits


def _resized(model: Stream, name: str, tensor: str, positions: int, lane_type: LaneType) -> Stream:
    return signal(name, lane_type, model.lanes, amended(model, tensor=tensor, positions=positions))


def _average(
    circuit: Circuit, pace: Pace, name: str, node: Node, source: Stream, sweep: Sweep, *, backward: bool
) -> Stream:
    shares = average_weights(node)[1]
    bits = signed_bits(largest(pace.request.bits) * max(map(max, shares)) * max(sweep.taps))
    shape, tensor = (node.input, "error.sums") if backward else (node.output, "output.sums")
    sums = _resized(source, name, f"{node.name}.{tensor}", shape.pixels, sum_type(bits))
    circuit.add(name, PoolAverages(source, sums, sweep, backward, shares, bits))
    return round_sums(
        circuit, pace.request, f"{name}_round", node, "error" if backward else "output", sums, bits
    )


def _drop(circuit: Circuit, pace: Pace, name: str, node: Node, source: Stream, *, backward: bool) -> Stream:
    assert isinstance(node.layer, Dropout)
    numbers = dropout_numbers(node.layer)
    sums = like(source, name, f"{node.error_tensor if backward else node.output_tensor}.sums", "int32_t")
    circuit.add(name, Drop(source, sums, None, backward, node.input, numbers, pace.request.replicas))
    bits = signed_bits(largest(pace.request.bits) * max(numbers.gain, 1 << numbers.bits))
    return round_sums(
        circuit, pace.request, f"{name}_round", node, "error" if backward else "output", sums, bits
    )


def _leak(
    circuit: Circuit, pace: Pace, name: str, node: Node, source: Stream, masks: Stream | None, role: Rounded
) -> Stream:
    """It writes the masks on the way to its "output", and reads them on the way to its "error"."""
    assert isinstance(node.layer, LeakyReLU)
    sums, backward = like(source, name, f"{node.name}.{role}.sums", "int32_t"), role == "error"
    circuit.add(name, Leak(source, sums, masks, backward, leak(node.layer)))
    return round_sums(circuit, pace.request, f"{name}_round", node, role, sums, pace.request.bits + LEAK_BITS)


def _rectify(
    circuit: Circuit, pace: Pace, name: str, node: Node, source: Stream
) -> tuple[Stream, Stream | None]:
    """The results, and the masks if errors will come back."""
    masks = like(source, f"{name}_masks", node.mask_tensor, "bool") if node.needs_backward else None
    if isinstance(node.layer, LeakyReLU):
        return _leak(circuit, pace, name, node, source, masks, "output"), masks
    assert isinstance(node.layer, ReLU)
    results = like(source, name, node.output_tensor)
    ports = (source, results, masks, False)
    circuit.add(name, CappedRectify(*ports, node.layer.cap) if node.layer.cap else Rectify(*ports))
    return results, masks


def _pool(
    circuit: Circuit, pace: Pace, name: str, node: Node, source: Stream
) -> tuple[Stream, Stream | None]:
    """The results, and a max pool's winners if errors will come back."""
    sweep = make_sweep(node.window)
    words = max(pace.period // sweep.cycles(), 1)  # of a pixel, that there is time for
    if source.words > words:
        words = max(min(words, pace.most_words(source)), 1)
        source = regroup(circuit, f"{name}_pixels", source, ceil_div(length(source.carries.channels), words))
    if isinstance(node.layer, Average):
        return _average(circuit, pace, name, node, source, sweep, backward=False), None
    results = _resized(source, name, node.output_tensor, node.output.pixels, source.type)
    winners = like(results, f"{name}_winners", *winners_of(node)) if node.needs_backward else None
    circuit.add(name, PoolMaxima(source, results, sweep, winners, node.absorbs_relu))
    return results, winners


def forward_layer(
    circuit: Circuit, pace: Pace, node: Node, index: int, source: Stream, place: Place
) -> tuple[Stream, Stream | None]:
    """One slice's results, and the notes that it stashes in `place` for the way back."""
    prefix = pace.identifiers[node.name]
    name = f"{prefix}_forward_{index}"
    if isinstance(node.layer, Dropout):
        return _drop(circuit, pace, name, node, source, backward=False), None
    add = _rectify if isinstance(node.layer, ReLU | LeakyReLU) else _pool
    results, notes = add(circuit, pace, name, node, source)
    return results, notes and stash(
        circuit, pace, f"{prefix}_stash_{index}", node, notes, place, stores="masks"
    )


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
        return _leak(circuit, pace, name, node, errors, notes, "error")
    if isinstance(node.layer, ReLU):
        results = like(errors, name, node.error_tensor)
        circuit.add(name, RectifyBackward(errors, results, notes, backward=True))
        return results
    return _unpool(circuit, pace, name, node, errors, notes, sweep)


def _unpool(
    circuit: Circuit, pace: Pace, name: str, node: Node, errors: Stream, winners: Stream, sweep: Sweep
) -> Stream:
    """Where windows overlap, a pixel's errors add up and are rounded."""
    bits = signed_bits(largest(pace.request.bits) * max(sweep.taps))
    tensor, lane_type = node.error_tensor, errors.type
    if node.rounds_error:
        tensor, lane_type = f"{node.name}.error.sums", sum_type(bits)
    results = _resized(errors, name, tensor, node.input.pixels, lane_type)
    circuit.add(name, PoolMaximaBackward(errors, results, sweep, winners, bits))
    if not node.rounds_error:
        return results
    return round_sums(circuit, pace.request, f"{name}_round", node, "error", results, bits)
