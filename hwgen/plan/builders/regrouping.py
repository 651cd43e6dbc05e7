"""Builds kernels that move values without changing them."""

from collections.abc import Sequence
from dataclasses import replace

from gradchain.hwgen.kernels.routing import Copy, Merge, Regroup
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Content, Span
from gradchain.hwgen.plan.builders.streams import amended
from gradchain.hwgen.plan.circuit import Circuit, signal


def regroup(
    circuit: Circuit,
    name: str,
    source: Stream,
    lanes: int,
    channels: Span | None = None,
    origin: int | None = None,
    content: Content | None = None,
) -> Stream:
    """Returns `channels` of the source, in beats of `lanes` that start at channel `origin`.

    `content` is what the result holds, if the source is only a flat view of it.
    """
    given = source.carries
    channels = channels or given.channels
    origin = channels[0] if origin is None else origin
    whole = (channels, origin) == (given.channels, given.origin)
    if whole and lanes == source.lanes:
        return source.holding(content) if content else source
    if not content:
        content = given if whole else amended(source, channels=channels, origin=origin)
    result = signal(name, source.type, lanes, content)
    circuit.add(name, Regroup(source, result, channels, origin))
    return result


def merge_channels(circuit: Circuit, name: str, parts: Sequence[Stream], lanes: int) -> Stream:
    """Returns one stream from slices that each hold a run of the channels."""
    names = [f"{name}_part_{index}" for index in range(len(parts))] if len(parts) > 1 else [name]
    aligned = [
        regroup(circuit, own, part, lanes, origin=part.carries.channels[0] // lanes * lanes)
        for own, part in zip(names, parts, strict=True)
    ]
    spans = [(part.carries.origin // lanes, part.carries.origin // lanes + part.words) for part in aligned]
    content = amended(aligned[0], channels=(0, parts[-1].carries.channels[1]))
    return _merge(circuit, signal(name, parts[0].type, lanes, content), aligned, spans)


def merge_inputs(circuit: Circuit, name: str, parts: Sequence[Stream]) -> Stream:
    """Returns one stream of weights from slices that each hold a run of the input channels."""
    runs = [part.carries.inputs for part in parts if part.carries.inputs]
    spans = [(first * parts[0].words, end * parts[0].words) for first, end in runs]
    positions = sum(part.carries.positions for part in parts)
    content = amended(parts[0], inputs=(0, runs[-1][1]), positions=positions)
    return _merge(circuit, signal(name, parts[0].type, parts[0].lanes, content), parts, spans)


def _merge(circuit: Circuit, whole: Stream, parts: Sequence[Stream], spans: Sequence[Span]) -> Stream:
    if len(parts) == 1:
        return parts[0]
    circuit.add(whole.name, Merge(parts, whole, spans))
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
    circuit.add(name, Copy(stream, {"out": deep}))
    return deep
