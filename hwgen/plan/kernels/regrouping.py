"""Kernels that move values without changing them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gradchain.hwgen.manifest import Content, Span
from gradchain.hwgen.plan.circuit import Circuit, signal
from gradchain.hwgen.plan.kernels.streams import amended
from gradchain.hwgen.plan.netlist import Stream
from gradchain.hwgen.sizes import ceil_div, signed_bits


def regroup(
    circuit: Circuit,
    name: str,
    source: Stream,
    lanes: int,
    channels: Span | None = None,
    origin: int | None = None,
    content: Content | None = None,
) -> Stream:
    """`channels` of the source, in beats of `lanes` that start at channel `origin`.

    `content` is what the result holds, if the source is only a flat view of it.
    """
    given = source.carries
    first, end = channels = channels or given.channels
    origin = first if origin is None else origin
    whole = (channels, origin) == (given.channels, given.origin)
    if whole and lanes == source.lanes:
        return source.holding(content) if content else source
    if not content:
        content = given if whole else amended(source, channels=channels, origin=origin)
    result, beats, words = (
        signal(name, source.type, lanes, content),
        source.words,
        ceil_div(end - origin, lanes),
    )
    first_beat, last_beat = (first - given.origin) // source.lanes, (end - 1 - given.origin) // source.lanes
    offset = origin - given.origin - first_beat * source.lanes
    grain = math.gcd(source.lanes, lanes, offset)
    circuit.add(
        name,
        "regroup",
        {"in": source},
        {"out": result},
        steps=given.positions * (beats + _splits(source.lanes, lanes, offset, words)),
        channels=channels,
        beats=beats,
        first_beat=first_beat,
        last_beat=last_beat,
        words=words,
        first_lane=first - origin,
        last_lane=(end - 1 - origin) % lanes,
        grain=grain,
        first_offset=offset // grain,
        offset_bits=signed_bits(max(source.lanes, lanes) // grain),
    )
    return result


def _splits(beat_lanes: int, word_lanes: int, offset: int, words: int) -> int:
    """The words after the first that start inside a beat. Each takes a step, as each beat does."""
    common = math.gcd(beat_lanes, word_lanes)
    if offset % common:
        return words - 1
    # Word w starts a beat if offset + w * word_lanes is a multiple of beat_lanes: once in each cycle.
    cycle = beat_lanes // common
    aligned = -offset // common * pow(word_lanes // common, -1, cycle) % cycle
    return words - 1 - len(range(aligned or cycle, words, cycle))


def merge_channels(circuit: Circuit, name: str, parts: Sequence[Stream], lanes: int) -> Stream:
    """One stream from slices that each hold a run of the channels."""
    aligned = [
        regroup(
            circuit, f"{name}_part_{index}", part, lanes, origin=part.carries.channels[0] // lanes * lanes
        )
        for index, part in enumerate(parts)
    ]
    spans = [(part.carries.origin // lanes, part.carries.origin // lanes + part.words) for part in aligned]
    content = amended(aligned[0], channels=(0, parts[-1].carries.channels[1]))
    return _merge(circuit, signal(name, parts[0].type, lanes, content), aligned, spans)


def merge_inputs(circuit: Circuit, name: str, parts: Sequence[Stream]) -> Stream:
    """One stream of weights from slices that each hold a run of the input channels."""
    runs = [part.carries.inputs for part in parts if part.carries.inputs]
    spans = [(first * parts[0].words, end * parts[0].words) for first, end in runs]
    positions = sum(part.carries.positions for part in parts)
    content = amended(parts[0], inputs=(0, runs[-1][1]), positions=positions)
    return _merge(circuit, signal(name, parts[0].type, parts[0].lanes, content), parts, spans)


def _merge(circuit: Circuit, whole: Stream, parts: Sequence[Stream], spans: Sequence[Span]) -> Stream:
    if len(parts) == 1:
        return parts[0]
    inputs = {f"slice_{index}": part for index, part in enumerate(parts)}
    circuit.add(whole.name, "merge", inputs, {"out": whole}, steps=whole.beats, spans=tuple(spans))
    return whole


def deepen(circuit: Circuit, name: str, stream: Stream, depth: int) -> Stream:
    """Gives a signal a longer FIFO: its own if it is made in this circuit, or else one more."""
    deep = replace(stream, depth=max(depth, stream.depth))
    if (index := circuit.writers.get(stream.name)) is not None:
        kernel = circuit.kernels[index]
        outputs = {port: deep if own.name == stream.name else own for port, own in kernel.outputs.items()}
        circuit.kernels[index] = replace(kernel, outputs=outputs)
        return deep
    deep = replace(deep, name=name)
    circuit.add(name, "fork", {"in": stream}, {"out": deep}, steps=stream.beats)
    return deep
