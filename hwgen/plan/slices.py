"""The kernels of one slice of a layer with weights. A slice owns its outputs: no partial sum leaves it."""

from dataclasses import dataclass

from gradchain.hwgen.commands import LOADED_FIELDS, UPDATE_FIELDS, Operation
from gradchain.hwgen.graph import Node
from gradchain.hwgen.manifest import Content, Endpoint, Span, Tiling
from gradchain.hwgen.numbers import BIAS_BITS, largest
from gradchain.hwgen.plan.circuit import MAX_LINK_BITS, Circuit, like, signal
from gradchain.hwgen.plan.memory import UPDATE_DISTANCE
from gradchain.hwgen.plan.movers import regroup, stash
from gradchain.hwgen.plan.netlist import Stream, ceil_div, length, signed_bits, signed_type
from gradchain.hwgen.plan.rounding import round_sums
from gradchain.hwgen.plan.stages import Pace, Stage
from gradchain.hwgen.plan.sweep import make_sweep, plain_sweep
from gradchain.hwgen.plan.tiles import convolution_tile, gradient_tile
from gradchain.hwgen.plan.unweighted import forward_layer


class TooSlowError(Exception):
    """No tile does this slice within the period."""


@dataclass(frozen=True)
class ForwardSlice:
    output: Stream
    notes: dict[str, Stream]  # by layer of the tail: its stashed masks or winners


@dataclass(frozen=True)
class BackwardSlice:
    bank: Stream
    error: Stream | None


def forward_slice(circuit: Circuit, pace: Pace, stage: Stage, index: int, channels: Span) -> ForwardSlice:
    node = stage.node
    name = f"{pace.identifiers[node.name]}_forward_{index}"
    # Masks rejoin the errors at full size, so those set the tightest limit on beats.
    merged = stage.error if stage.tail else stage.output
    sums, bits = _convolve(circuit, pace, name, node, channels, stage.input, stage.weights, merged)
    biases = stage.biases and regroup(circuit, f"{name}_biases", stage.biases, sums.lanes, channels)
    output = round_sums(circuit, pace.request, f"{name}_round", node, "output", sums, bits, biases)
    notes = {}
    for layer in stage.tail:
        output, note = forward_layer(circuit, pace, layer, index, output)
        if note:
            notes[layer.name] = note
    if any(stream.bits > MAX_LINK_BITS for stream in (output, *notes.values())):
        raise TooSlowError
    return ForwardSlice(output, notes)


def backward_slice(
    circuit: Circuit, pace: Pace, stage: Stage, before: Stage | None, index: int, channels: Span
) -> BackwardSlice:
    """Cut by input channel; or, with no stage `before` to send errors to, by output channel."""
    node, prefix = stage.node, pace.identifiers[stage.node.name]
    inputs, outputs = (
        (channels, (0, node.output.channels)) if before else ((0, node.input.channels), channels)
    )
    sums, bits = _gradient(circuit, pace, stage, index, inputs, outputs)
    bank = _update(circuit, f"{prefix}_update_{index}", node, node.weight, sums, bits, pace.request.bits)
    if not before:
        return BackwardSlice(bank, None)
    name = f"{prefix}_backward_{index}"
    sums, bits = _convolve(
        circuit, pace, name, node, channels, stage.error, bank, before.returning, backward=True
    )
    return BackwardSlice(bank, round_sums(circuit, pace.request, f"{name}_round", node, "error", sums, bits))


def bias_training(circuit: Circuit, pace: Pace, stage: Stage) -> Stream:
    """The bias's banks. Its gradient is one adder for each lane of the errors, so it is never cut."""
    node, prefix = stage.node, pace.identifiers[stage.node.name]
    assert stage.biases and node.bias
    bits = signed_bits(largest(pace.request.bits) * node.output.pixels * pace.request.batch_size)
    sums = like(stage.biases, f"{prefix}_bias_gradient", f"{node.bias}.gradient", signed_type(max(bits, 32)))
    circuit.add(
        sums.name,
        "bias_gradient",
        {"errors": stage.error},
        {"sums": sums},
        steps=stage.error.beats,
        batch_steps=stage.error.words * stage.error.lanes,
        endpoint=Endpoint(role="gradient", layer=node.name, fields=("count",)),
        channels=node.output.channels,
        pixels=node.output.pixels,
        words=stage.error.words,
        sum_bits=bits,
    )
    return _update(circuit, f"{prefix}_bias_update", node, node.bias, sums, bits, BIAS_BITS)


def _convolve(
    circuit: Circuit,
    pace: Pace,
    name: str,
    node: Node,
    channels: Span,
    source: Stream,
    bank: Stream,
    merged: Stream,
    *,
    backward: bool = False,
) -> tuple[Stream, int]:
    """Sums for `channels`, and their width. They end up in the stream `merged`."""
    request, count = pace.request, length(channels)
    shape, summed = (node.input, node.output.channels) if backward else (node.output, node.input.channels)
    most_parts = pace.most_parts(count, merged, shape.pixels)
    tile = convolution_tile(
        request, node, count, pace.period, backward=backward, words=pace.most_words(source), groups=most_parts
    )
    if not tile:
        raise TooSlowError
    sweep = make_sweep(node.window, tile.n, backward=backward)
    pixels = regroup(circuit, f"{name}_pixels", source, tile.k)
    weights = regroup(circuit, f"{name}_weights", bank, *((tile.k,) if backward else (tile.m, channels)))
    groups = ceil_div(count, tile.m)

    def cycles(lanes: int) -> int:
        return groups * sweep.cycles(pixels.words, least=tile.n * tile.m // lanes + 1)

    # Rounding is dear, so drain as few lanes at once as keeps the tile from waiting.
    widths = [lanes for lanes in range(1, tile.m + 1) if tile.m % lanes == 0]
    unhurried = (w for w in widths if cycles(w) <= cycles(tile.m) * 1.01 and ceil_div(count, w) <= most_parts)
    lanes = next(unhurried)
    if lanes * request.bits > MAX_LINK_BITS:
        raise TooSlowError
    bits = request.sum_bits(node.window.taps * summed)
    content = Content(
        tensor=f"{node.name}.{'error.sums' if backward else 'output.sums'}",
        channels=channels,
        origin=channels[0],
        positions=shape.pixels,
        tiling=Tiling(channels=tile.m, strips=tile.n, columns=len(sweep.columns)),
    )
    sums = signal(name, signed_type(max(bits, 32)), lanes, content)
    circuit.add(
        name,
        "convolve",
        {"pixels": pixels, "weights": weights},
        {"sums": sums},
        steps=max(cycles(lanes), pixels.beats),
        endpoint=Endpoint(
            role="backward" if backward else "forward", layer=node.name, fields=("count", "swap")
        ),
        backward=backward,
        channels=channels,
        tile=tile,
        sweep=sweep,
        words=pixels.words,
        groups=groups,
        bank_channels=count if backward else summed,
        product=signed_type(4 * request.bits),
        sum_bits=bits,
    )
    return sums, bits


def _gradient(
    circuit: Circuit, pace: Pace, stage: Stage, index: int, inputs: Span, outputs: Span
) -> tuple[Stream, int]:
    request, node, prefix = pace.request, stage.node, pace.identifiers[stage.node.name]
    name, rows = f"{prefix}_gradient_{index}", node.window.taps * length(inputs)
    lanes = pace.update_lanes(rows * length(outputs), length(outputs))
    tile = gradient_tile(
        request,
        node,
        length(inputs),
        length(outputs),
        pace.period,
        words=pace.most_words(stage.input),
        groups=pace.most_words(stage.error),
        grain=lanes,
    )
    if not tile:
        raise TooSlowError
    pixels = regroup(circuit, f"{name}_pixels", stage.input, tile.n, inputs)
    pixels = stash(circuit, f"{prefix}_stash_{index}", node.name, pixels, pace.stash_samples[node.name])
    errors = regroup(circuit, f"{name}_errors", stage.error, tile.m, outputs)
    sweep = make_sweep(node.window, tile.k, padded=True)
    sum_words = node.window.taps * pixels.words * errors.words
    bits = request.sum_bits(node.output.pixels * request.batch_size)
    content = Content(
        tensor=f"{node.weight}.gradient",
        channels=outputs,
        origin=outputs[0],
        positions=rows,
        per_batch=True,
        inputs=inputs,
    )
    sums = signal(name, signed_type(max(bits, 32)), lanes, content)
    circuit.add(
        name,
        "gradient",
        {"pixels": pixels, "errors": errors},
        {"sums": sums},
        steps=max(node.output.height * len(sweep.columns) * sum_words, pixels.beats, errors.beats),
        batch_steps=sum_words * tile.n * tile.m // lanes,
        endpoint=Endpoint(role="gradient", layer=node.name, fields=("count",)),
        inputs_span=inputs,
        outputs_span=outputs,
        tile=tile,
        sweep=sweep,
        error_sweep=plain_sweep(node.output.height, node.output.width, tile.k),
        words=pixels.words,
        groups=errors.words,
        sum_words=sum_words,
        product=signed_type(4 * request.bits),
        row_bits=request.sum_bits(node.output.width),
        sum_bits=bits,
    )
    return sums, bits


def _update(
    circuit: Circuit, name: str, node: Node, parameter: str, sums: Stream, sum_bits: int, bits: int
) -> Stream:
    bank = like(sums, name, f"{parameter}.bank", signed_type(bits))
    circuit.add(
        name,
        "update",
        {"sums": sums},
        {"bank": bank},
        steps=max(bank.beats, UPDATE_DISTANCE),
        endpoint=Endpoint(role="update", layer=node.name, fields=UPDATE_FIELDS, reports=True),
        words=bank.beats,
        sum_bits=sum_bits,
        bits=bits,
        operations=tuple(operation.name for operation in Operation),
        loaded=LOADED_FIELDS,
    )
    return bank
