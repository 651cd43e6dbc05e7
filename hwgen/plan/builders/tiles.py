"""Finds the cheapest tile that does a slice's work within the period."""

from functools import cache, lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.graph import Axis, Node, Window
from gradchain.hwgen.kernels.scan import make_scan, strip_columns
from gradchain.hwgen.kernels.tiles import Tile
from gradchain.hwgen.plan.circuit import TooSlowError
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.support.sizes import MAX_LINK_BITS, ceil_div

Grid = NDArray[np.int64]

# Keeps the widest stream, a side of 32-bit sums, within the 4,096 bits that Vitis allows.
_MAX_SIDE_BITS = 1024
# Prices in DSPs, at about half of what a board's own proportions give, since DSPs run out first.
_PORT_BIT = 0.012  # that a RAM gives or takes in each cycle
_ACCUMULATOR = 0.15
_BANK = 0.25  # of RAM, with a write address of its own
_ROUNDED_LANE = 2
_BLOCK_BIT = 3e-5  # held in RAM
_FETCHED_BIT = 1.5  # from a store, in each cycle
_REFILL_LOAD = 0.9  # the most of a period that blocks of weights may take to arrive


def _covering(count: int, sizes: Grid) -> Grid:
    """Applies `ceil_div` with each size."""
    return -(-count // sizes)


@cache
def _sides(extent: int, most: int) -> Grid:
    """Returns the smallest side for each number of steps that covers `extent`."""
    sides = np.unique(_covering(extent, np.arange(1, extent + 1)))
    return sides[sides <= most]


@cache
def _strip_counts(axis: Axis, backward: bool, most: int) -> Grid:
    width = axis.size if backward else axis.outputs
    counts = {ceil_div(width, strip_columns(axis, int(n), backward=backward)) for n in _sides(width, most)}
    return np.array(sorted(counts))


@lru_cache(maxsize=1024)
def _group_cycles(
    window: Window, summed: int, backward: bool, most: int, grain: int
) -> tuple[Grid, Grid, Grid]:
    """Strips, summed lanes, and for each pair the cycles that one group of channels takes."""
    strips = _strip_counts(window.columns, backward, most)
    lanes = grain * _sides(ceil_div(summed, grain), most // grain)
    words = _covering(summed, lanes)
    cycles = [
        # An output cannot finish until the one before has drained, which takes a cycle for each strip.
        sum(count * np.maximum(taps * words, n) for taps, count in scan.taps.items())
        for n in strips.tolist()
        for scan in [make_scan(window, n, backward=backward)]
    ]
    return strips[:, None], lanes[None, :], np.array(cycles)


def _cheapest(m: Grid, n: Grid, k: Grid, price: NDArray[np.float64], legal: NDArray[np.bool_]) -> Tile:
    """The sides are grids that broadcast to the shape of `legal`."""
    if not legal.any():
        raise TooSlowError
    row, column = divmod(int(np.where(legal, price, np.inf).argmin()), legal.shape[1])
    return Tile(*(int(side[row % side.shape[0], column % side.shape[1]]) for side in (m, n, k)))


def convolution_tile(
    request: Request,
    node: Node,
    channels: int,
    period: int,
    *,
    backward: bool,
    words: int,
    groups: int,
    pass_rows: int | None,
    grain: int,
) -> Tile:
    """Finds one for `channels` results. A pixel comes in `words` beats at most, and leaves in `groups`.

    With `pass_rows`, weights come from a store for each pass. TK is a multiple of `grain`.
    """
    shape, summed = (node.input, node.group_outputs) if backward else (node.output, node.group_inputs)
    most = _MAX_SIDE_BITS // request.bits
    n, k, cycles = _group_cycles(node.window, summed, backward, most, grain)
    # Each pair of TN and TK has time for so many groups of channels, and they give the least TM.
    turns = np.minimum(period // cycles, groups)
    m = _covering(channels, np.maximum(turns, 1))
    steps = _covering(summed, k)
    legal = (turns > 0) & (m <= most) & (steps <= words)
    price = (
        -(-m // request.products_per_dsp) * n * k
        + _PORT_BIT * request.bits * k * (m + n)
        + _ACCUMULATOR * m * n
        + _BANK * (n + (m if backward or pass_rows else k))
    )
    if pass_rows:
        # A block comes one channel's word in a cycle, and a word that straddles two of the store's takes two.
        store_lanes = MAX_LINK_BITS // request.bits
        straddles = (np.gcd(k, store_lanes) < np.minimum(k, store_lanes)) * k / store_lanes
        beats = np.maximum(k / store_lanes, 1) + straddles
        blocks = _covering(channels, m) * shape.height / pass_rows
        legal &= blocks * node.window.taps * steps * m * beats <= _REFILL_LOAD * period
        fetched = steps * (k if backward else np.ceil(m * k / store_lanes) * store_lanes / m)
        price += _BLOCK_BIT * 2 * node.window.taps * steps * k * m * request.bits
        price += _FETCHED_BIT * blocks * m * node.window.taps * fetched * request.bits / period
    return _cheapest(m, n, k, price, legal)


def depthwise_tile(
    request: Request, node: Node, channels: int, period: int, *, backward: bool, words: int, groups: int
) -> Tile:
    """Its sums are short, so rounding costs as much as making them. TM is a number of drained words."""
    most, (strips, drained) = MAX_LINK_BITS // request.bits, _drains(node.window, backward)
    tiles = []
    for (n, parts), cycles in zip(product(strips, range(1, node.window.taps + 1)), drained, strict=True):
        turns = min(period // cycles, words, groups // parts)
        if not turns:
            continue
        lanes = ceil_div(channels, turns * parts)
        if (m := parts * lanes) <= most:
            each = ceil_div(n, request.products_per_dsp) + (_PORT_BIT * request.bits + _ACCUMULATOR) * n
            tiles.append((m * each + _BANK * n + _ROUNDED_LANE * lanes, Tile(m, n, 1)))
    if not tiles:
        raise TooSlowError
    return min(tiles)[1]


@lru_cache(maxsize=256)
def _drains(window: Window, backward: bool) -> tuple[list[int], list[int]]:
    """Strips, and a group's cycles for each number of them and of the words that a strip drains in."""
    strips = _strip_counts(window.columns, backward, window.taps).tolist()
    pairs = product(strips, range(1, window.taps + 1))
    return strips, [make_scan(window, n, backward=backward).cycles(least=n * parts) for n, parts in pairs]


def gradient_tile(
    request: Request,
    node: Node,
    inputs: int,
    outputs: int,
    period: int,
    *,
    words: int,
    groups: int,
    grain: int,
    pass_rows: int | None,
) -> Tile:
    """Inputs may come in at most `words` beats and errors in `groups`. TM is a multiple of `grain`.

    With `pass_rows`, totals leave for a store after each pass.
    """
    most = _MAX_SIDE_BITS // request.bits
    k, n = _strip_counts(node.window.columns, False, most)[:, None], _sides(inputs, most)[None, :]
    columns = _covering(node.output.width, k)
    steps = _covering(inputs, n)
    cycles = node.output.height * columns * node.window.taps * steps
    turns = np.minimum(period // cycles, min(groups, words) if node.depthwise else groups)
    m = _covering(outputs, np.maximum(turns, 1) * grain) * grain
    legal = (turns > 0) & (m <= most) & (steps <= words)
    price = (
        (m if node.depthwise else -(-m // request.products_per_dsp)) * n * k
        + _PORT_BIT * request.bits * k * (m + n)
        + 2 * _ACCUMULATOR * m * n
        + 2 * _BANK * k
    )
    if pass_rows:
        legal &= (n < pass_rows * columns) | (n == 1)
        price += _BLOCK_BIT * 2 * n * outputs * request.bits
    else:
        price += _PORT_BIT * request.sum_bits(node.output.pixels * request.batch_size) * m * n
    return _cheapest(m, n, k, price, legal)
