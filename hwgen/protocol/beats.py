"""Says where a tensor's values lie in a stream's beats."""

import numpy as np

from gradchain.hwgen.manifest import Content
from gradchain.hwgen.protocol.batch import Integers
from gradchain.hwgen.support.sizes import ceil_div


def beat_count(content: Content, lanes: int) -> int:
    """Counts the beats in a sample, or in a batch if that is how often the tensor comes."""
    channels, tiling = content.channels[1] - content.origin, content.tiling
    if tiling and content.inputs:
        taps = content.positions // (content.inputs[1] - content.inputs[0])
        padded = ceil_div(channels, tiling.channels) * tiling.channels
        return taps * tiling.columns * tiling.strips * padded // lanes
    return content.positions * ceil_div(channels, lanes)


def to_beats(values: Integers, content: Content, lanes: int) -> Integers:
    """Returns the beats that carry part of (count, H, W, C) images, or of a parameter as in PyTorch."""
    first, end = content.channels
    if content.per_batch:
        values = _by_position(values, content)
    elif values.ndim == 4 and values.shape[1] * values.shape[2] != content.positions:
        values = values.reshape(*values.shape[:2], content.positions // values.shape[1], -1)
    values = values[..., first:end]
    tiling = content.tiling
    step = tiling.channels if tiling else lanes
    padding = [(0, 0)] * (values.ndim - 1) + [(first - content.origin, (content.origin - end) % step)]
    if tiling is None:
        return (np.pad(values, padding) if any(padding[-1]) else values).reshape(-1, lanes)
    padding[-2] = (0, tiling.strips * tiling.columns - values.shape[-2])
    padded = np.pad(values, padding)
    if content.per_batch:
        words = padded.reshape(len(values), tiling.columns, tiling.strips, -1, step)
        return words.transpose(0, 1, 3, 2, 4).reshape(-1, lanes)
    rows = padded.reshape(*values.shape[:2], tiling.strips, tiling.columns, -1, step)
    return rows.transpose(0, 1, 4, 3, 2, 5).reshape(-1, lanes)


def from_beats(beats: Integers, content: Content, parameter: Integers) -> None:
    """Puts a slice's beats back in their places in a whole parameter."""
    first, end = content.channels
    places = _by_position(parameter, content)[..., first:end]
    if tiling := content.tiling:
        taps, inputs, _ = places.shape
        words = beats.reshape(taps, tiling.columns, -1, tiling.strips, tiling.channels)
        beats = words.transpose(0, 1, 3, 2, 4).reshape(taps, tiling.columns * tiling.strips, -1)[:, :inputs]
    places[...] = beats.reshape(*places.shape[:-1], -1)[..., first - content.origin : end - content.origin]


def _by_position(parameter: Integers, content: Content) -> Integers:
    """Returns a view shaped (tap, input, output)."""
    if content.inputs is None:
        return parameter
    first, end = content.inputs
    taps = content.positions // (end - first)
    if content.taps_first:
        return parameter.reshape(len(parameter), taps, -1)[..., first:end].transpose(1, 2, 0)
    return parameter.reshape(len(parameter), -1, taps)[:, first:end].transpose(2, 1, 0)
