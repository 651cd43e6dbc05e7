"""Pads maps, finds the cells that each tap of a sliding window reads, and works on whole rows of a map."""

from collections.abc import Iterator

from gradchain.hwgen.graph import Axis, Window
from gradchain.hwgen.reference.arrays import (
    Array,
    cast,
    empty,
    exact_limit,
    full,
    integers,
    library,
    strided,
    widened,
)


def blank(window: Window, like: Array, channels: int, fill: float = 0) -> Array:
    """Maps that hold the input and every window, one for each sample of `like`."""
    return full(like, (len(like), *map(_padded_size, window), channels), fill)


def interior(window: Window, padded: Array) -> Array:
    rows, columns = (slice(axis.before, axis.before + axis.size) for axis in window)
    return padded[:, rows, columns]


def pad(window: Window, maps: Array, fill: float = 0) -> Array:
    """Contiguous, and perhaps not a copy."""
    if all(_padded_size(axis) == axis.size for axis in window):
        return cast(maps, maps.dtype)
    padded = blank(window, maps, maps.shape[-1], fill)
    interior(window, padded)[...] = maps
    return padded


def cells(axis: Axis) -> list[slice]:
    """Returns, for each tap, the padded cell that it reads for every output."""
    reach = (axis.outputs - 1) * axis.stride + 1
    return [slice(tap, tap + reach, axis.stride) for tap in range(0, axis.extent, axis.dilation)]


def taps(window: Window, padded: Array) -> Iterator[Array]:
    """Gives, for each tap in row order, a view of the cell that it reads for every output."""
    rows, columns = map(cells, window)
    return (padded[:, row, column] for row in rows for column in columns)


def unfolded(window: Window, maps: Array, order: str) -> Array:
    """Views every window. `order` names the axes: sample n, output y and x, tap i and j, channel c."""
    padded, (rows, columns) = pad(window, maps), window
    count, height, width, channels = padded.shape
    axes = {
        "n": (count, height * width * channels),
        "y": (rows.outputs, rows.stride * width * channels),
        "x": (columns.outputs, columns.stride * channels),
        "i": (rows.kernel, rows.dilation * width * channels),
        "j": (columns.kernel, columns.dilation * channels),
        "c": (channels, 1),
    }
    return strided(padded, *zip(*(axes[name] for name in order), strict=True))


def mirrored(window: Window) -> Window | None:
    """Returns any window over the errors that gathers each input's share, with flipped weights."""
    if any(axis.stride > 1 or max(axis.before, axis.after) >= axis.extent for axis in window):
        return None
    axes = (
        Axis(a.outputs, a.kernel, 1, a.extent - 1 - a.before, a.extent - 1 - a.after, dilation=a.dilation)
        for a in window
    )
    return Window(*axes)


def by_rows(maps: Array) -> Array:
    """Reshapes to (count, height, width x channels). NumPy is slow over a short last axis."""
    return maps.reshape(*maps.shape[:-2], -1)


def along_row(by_channel: Array, width: int) -> Array:
    """Repeats them to meet `by_rows`."""
    *outer, channels = by_channel.shape
    row = empty(by_channel, (*outer, width, channels))
    row[...] = by_channel[..., None, :]
    return by_rows(row)


def channel_totals(maps: Array, top: int) -> Array:
    """Integers by sample and channel, of values up to `top`."""
    count, height, width, channels = maps.shape
    pixels = widened(maps, bound := top * height * width).reshape(count, -1, channels)
    if bound > exact_limit(pixels):
        return integers(pixels).sum(axis=1)
    return integers(full(pixels, (height * width,), 1) @ pixels)


def channel_products(first: Array, second: Array, top: int) -> Array:
    """Does the same for the products of two tensors."""
    xp, (count, height, width, channels) = library(first), first.shape
    rows = (by_rows(widened(maps, top * top * height)) for maps in (first, second))
    return channel_totals(
        xp.einsum("nyr,nyr->nr", *rows).reshape(count, 1, width, channels), top * top * height
    )


def _padded_size(axis: Axis) -> int:
    return axis.before + max(axis.size, axis.end(axis.outputs - 1))
