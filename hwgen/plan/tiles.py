"""The cheapest tile that does a slice's work within the period."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.graph import Axis, Node, Window
from gradchain.hwgen.plan.netlist import ceil_div
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.sweep import make_sweep, strip_columns

Grid = NDArray[np.int64]

# Keeps the widest stream, a side of 32-bit sums, within the 4,096 bits that Vitis allows.
MAX_SIDE_BITS = 1024
# Prices in DSPs, at about half of what a board's own proportions give, since DSPs run out first.
_PORT_BIT, _ACCUMULATOR, _BANK = 0.012, 0.15, 0.25


class Tile(NamedTuple):
    """sums[n][m] = the sum over k of a[k][m] * b[k][n]."""

    m: int
    n: int
    k: int

    def dsps(self, products_per_dsp: int) -> int:
        return ceil_div(self.m, products_per_dsp) * self.n * self.k


@cache
def _sides(extent: int, most: int) -> Grid:
    """The smallest side for each number of steps that covers `extent`."""
    sides = np.unique(-(-extent // np.arange(1, extent + 1)))
    return sides[sides <= most]


@cache
def _strip_counts(axis: Axis, backward: bool, most: int) -> Grid:
    width = axis.size if backward else axis.outputs
    counts = {ceil_div(width, strip_columns(axis, int(n), backward=backward)) for n in _sides(width, most)}
    return np.array(sorted(counts))


@lru_cache(maxsize=1024)
def _group_cycles(window: Window, summed: int, backward: bool, most: int) -> tuple[Grid, Grid, Grid]:
    """Strips, summed lanes, and for each pair the cycles that one group of channels takes."""
    strips, lanes = _strip_counts(window.columns, backward, most), _sides(summed, most)
    words = -(-summed // lanes)
    cycles = [
        # An output cannot finish until the one before has drained, which takes a cycle for each strip.
        sum(count * np.maximum(taps * words, n + 1) for taps, count in sweep.taps.items())
        for n in strips.tolist()
        for sweep in [make_sweep(window, n, backward=backward)]
    ]
    return strips[:, None], lanes[None, :], np.array(cycles)


def _cheapest(m: Grid, n: Grid, k: Grid, price: NDArray[np.float64], legal: NDArray[np.bool_]) -> Tile | None:
    if not legal.any():
        return None
    best = np.unravel_index(np.where(legal, price, np.inf).argmin(), legal.shape)
    return Tile(*(int(np.broadcast_to(side, legal.shape)[best]) for side in (m, n, k)))


def convolution_tile(
    request: Request, node: Node, channels: int, period: int, *, backward: bool, words: int, groups: int
) -> Tile | None:
    """For `channels` results. A pixel may come in at most `words` beats and leave in at most `groups`."""
    summed = (node.output if backward else node.input).channels
    most = MAX_SIDE_BITS // request.bits
    n, k, cycles = _group_cycles(node.window, summed, backward, most)
    passes = np.minimum(period // cycles, groups)
    m = -(-channels // np.maximum(passes, 1))
    price = (
        -(-m // request.products_per_dsp) * n * k
        + _PORT_BIT * request.bits * k * (m + n)
        + _ACCUMULATOR * m * n
        + _BANK * (n + (m if backward else k))
    )
    return _cheapest(m, n, k, price, (passes > 0) & (m <= most) & (-(-summed // k) <= words))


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
) -> Tile | None:
    """Inputs may come in at most `words` beats and errors in `groups`. TM is a multiple of `grain`."""
    most = MAX_SIDE_BITS // request.bits
    k, n = _strip_counts(node.window.columns, False, most)[:, None], _sides(inputs, most)[None, :]
    cycles = node.output.height * -(-node.output.width // k) * node.window.taps * -(-inputs // n)
    passes = np.minimum(period // cycles, groups)
    m = -(-outputs // (np.maximum(passes, 1) * grain)) * grain
    sum_bits = request.sum_bits(node.output.pixels * request.batch_size)
    price = (
        -(-m // request.products_per_dsp) * n * k
        + _PORT_BIT * (request.bits * k * (m + n) + sum_bits * m * n)
        + 2 * _ACCUMULATOR * m * n
        + 2 * _BANK * k
    )
    return _cheapest(m, n, k, price, (passes > 0) & (m <= most) & (-(-inputs // n) <= words))
