"""Kernels that move values without changing them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gradchain.hwgen.manifest import Endpoint, Span
from gradchain.hwgen.plan.circuit import DEPTH, Circuit, like, signal
from gradchain.hwgen.plan.netlist import Stream, length, signed_bits


def regroup(
    circuit: Circuit,
    name: str,
    source: Stream,
    lanes: int,
    channels: Span | None = None,
    origin: int | None = None,
) -> Stream:
    """`channels` of the source, in beats of `lanes` that start at channel `origin`."""
    given = source.carries
    first, end = channels = channels or given.channels
    origin = first if origin is None else origin
    if (lanes, channels, origin) == (source.lanes, given.channels, given.origin):
        return source
    result = signal(
        name, source.type, lanes, given.model_copy(update={"channels": channels, "origin": origin})
    )
    first_beat, last_beat = ((channel - given.origin) // source.lanes for channel in (first, end - 1))
    offset = origin - given.origin - first_beat * source.lanes
    grain = math.gcd(source.lanes, lanes, offset)
    # Each beat takes a step, and so does each word that starts inside a beat.
    splits = sum((start - given.origin) % source.lanes != 0 for start in range(origin + lanes, end, lanes))
    circuit.add(
        name,
        "regroup",
        {"in": source},
        {"out": result},
        steps=given.positions * (source.words + splits),
        channels=channels,
        beats=source.words,
        first_beat=first_beat,
        last_beat=last_beat,
        words=result.words,
        first_lane=first - origin,
        last_lane=(end - 1 - origin) % lanes,
        grain=grain,
        first_offset=offset // grain,
        offset_bits=signed_bits(max(source.lanes, lanes) // grain),
    )
    return result


def merge_channels(circuit: Circuit, name: str, parts: Sequence[Stream], lanes: int) -> Stream:
    """One stream from slices that each hold a run of the channels."""
    aligned = [
        regroup(
            circuit, f"{name}_part_{index}", part, lanes, origin=part.carries.channels[0] // lanes * lanes
        )
        for index, part in enumerate(parts)
    ]
    spans = [(part.carries.origin // lanes, part.carries.origin // lanes + part.words) for part in aligned]
    content = aligned[0].carries.model_copy(update={"channels": (0, parts[-1].carries.channels[1])})
    return _merge(circuit, signal(name, parts[0].type, lanes, content), aligned, spans)


def merge_inputs(circuit: Circuit, name: str, parts: Sequence[Stream], lanes: int) -> Stream:
    """One stream of weights from slices that each hold a run of the input channels."""
    aligned, spans = [], []
    for index, part in enumerate(parts):
        assert part.carries.inputs
        wide = regroup(circuit, f"{name}_part_{index}", part, lanes)
        spans.append((part.carries.inputs[0] * wide.words, part.carries.inputs[1] * wide.words))
        if len(parts) > 1:
            # Slices take turns tap by tap. With room for a turn, they all update at once.
            wide = deepen(circuit, wide, length(spans[-1]))
        aligned.append(wide)
    positions = sum(part.carries.positions for part in parts)
    inputs = (0, spans[-1][1] // aligned[0].words)
    content = aligned[0].carries.model_copy(update={"inputs": inputs, "positions": positions})
    return _merge(circuit, signal(name, parts[0].type, lanes, content), aligned, spans)


def _merge(circuit: Circuit, whole: Stream, parts: Sequence[Stream], spans: Sequence[Span]) -> Stream:
    if len(parts) == 1:
        return parts[0]
    inputs = {f"slice_{index}": part for index, part in enumerate(parts)}
    circuit.add(whole.name, "merge", inputs, {"out": whole}, steps=whole.beats, spans=tuple(spans))
    return whole


def deepen(circuit: Circuit, stream: Stream, depth: int) -> Stream:
    """Gives a signal of this circuit a longer FIFO."""
    deep = replace(stream, depth=max(depth, stream.depth))
    for index, kernel in reversed(list(enumerate(circuit.kernels))):
        for port, output in kernel.outputs.items():
            if output.name == stream.name:
                circuit.kernels[index] = replace(kernel, outputs={**kernel.outputs, port: deep})
                return deep
    return stream


def stash(circuit: Circuit, name: str, layer: str, source: Stream, samples: int) -> Stream:
    """Holds a training sample's values until its errors come back."""
    kept = replace(like(source, name), depth=max(samples * source.beats, DEPTH))
    circuit.add(
        name,
        "stash",
        {"in": source},
        {"out": kept},
        steps=source.beats,
        endpoint=Endpoint(role="stash", layer=layer, fields=("count", "training")),
        beats=source.beats,
        samples=samples,
    )
    return kept
