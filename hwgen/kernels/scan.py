"""Makes the tables by which a kernel walks a window over its line buffer, for line_buffer.j2.

A row of outputs is cut into strips that advance together, one for each pixel lane of the tile.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from gradchain.hwgen.graph import Axis, Window
from gradchain.hwgen.kernels.memory import Ram
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.support.sizes import ceil_div, signed_bits


class Reach(NamedTuple):
    """One output reads `taps` sources, from `first + skip`, which meets kernel position `tap`.

    Only a dilated window skips any, since `first` may never move back.
    """

    first: int
    taps: int
    tap: int
    skip: int = 0
    extent: int = 0  # from `first` to one past the last source


@dataclass(frozen=True)
class Scan:
    height: int  # of the source
    width: int
    kernel: tuple[int, int]
    tap_step: tuple[int, int]  # from one source to the next
    source_step: tuple[int, int]
    rows: tuple[Reach, ...]
    columns: tuple[Reach, ...]  # of one strip, counted from its first held column
    strips: int
    offset: int
    pitch: int
    span: int
    pass_rows: int  # output rows that are scanned several times before any source row is let go
    fold: int  # source pixels in a beat

    @cached_property
    def releases(self) -> tuple[int, ...]:
        """Returns source rows that the window leaves behind after each output row."""
        tops = [row.first for row in self.rows] + [self.height + self.rows[0].first]
        return tuple(after - before for before, after in pairwise(tops))

    @cached_property
    def ring(self) -> int:
        """Has enough rows for the next pass's windows to arrive while this one's are in use.

        Going back through a stride, a source row takes as long to arrive as several rows take to compute.
        """
        count = len(self.rows)
        reach = self.pass_rows - 1 + max(self.pass_rows, round(count / self.height))
        tops = [self.rows[y % count].first + y // count * self.height for y in range(count + reach)]
        ends = list(accumulate((top + self.rows[y % count].extent for y, top in enumerate(tops)), max))
        return max(ends[y + reach] - tops[y] for y in range(count))

    @property
    def dilated(self) -> bool:
        return self.source_step != (1, 1) or any(row.skip for row in self.rows)

    @property
    def misses(self) -> bool:
        """Says whether some window does not meet the source at all."""
        return not all(reach.taps for reach in self.rows + self.columns)

    @property
    def fold_bits(self) -> int:
        return self.fold.bit_length() - 1

    @property
    def stored_bits(self) -> int:
        return signed_bits(self.ring)

    @property
    def first_slot(self) -> int:
        """Returns the place in the ring of the first window's top row."""
        return self.rows[0].first % self.ring

    @cached_property
    def taps(self) -> dict[int, int]:
        """Counts how many of a strip's outputs have each number of taps."""
        outputs: Counter[int] = Counter()
        for height, rows in Counter(max(row.taps, 1) for row in self.rows).items():
            for width, columns in Counter(max(column.taps, 1) for column in self.columns).items():
                outputs[height * width] += rows * columns
        return outputs

    def line(self, name: str, source: Stream, lanes: tuple[int, ...], banked: int | None = None) -> Ram:
        """Returns the line buffer for a source. `banked` is the dimension that holds the strips, if any."""
        depth = self.ring * self.span * source.words // self.fold
        if self.fold > 1:
            lanes, banked = (self.fold, *lanes), banked and banked + 1
        return Ram(name, source.type, (depth, *lanes), banked=banked)

    def cycles(self, words: int = 1, least: int = 1) -> int:
        """Counts one sample's, if each tap takes `words` cycles and each output at least `least`."""
        return sum(outputs * max(taps * words, least) for taps, outputs in self.taps.items())


def _reach(axis: Axis, position: int, *, backward: bool, clipped: bool) -> Reach:
    if backward:
        size, (first, end), step = axis.outputs, axis.spanning(position), axis.steps_back[0]
    else:
        size, first, end, step = axis.size, axis.start(position), axis.end(position), axis.dilation
    if clipped:
        first, end = min(max(first, 0), size), min(end, size)
    for source in range(first, min(first + step, end)):
        cells = position - axis.start(source) if backward else source - axis.start(position)
        if cells % axis.dilation == 0:
            read = range(source, end, step)
            return Reach(first, len(read), cells // axis.dilation, source - first, read[-1] + 1 - first)
    return Reach(first, 0, 0)


def strip_columns(axis: Axis, strips: int, *, backward: bool) -> int:
    """Counts the outputs in a strip. Going backward, all strips must be in one phase of the stride."""
    if not backward:
        return ceil_div(axis.outputs, strips)
    return axis.size if strips == 1 else ceil_div(axis.size, strips * axis.stride) * axis.stride


@lru_cache(maxsize=4096)
def make_scan(
    window: Window,
    strips: int = 1,
    *,
    backward: bool = False,
    padded: bool = False,
    pass_rows: int = 1,
    fold: int = 1,
) -> Scan:
    """Taps in the padding are skipped where every strip can skip them, unless `padded` keeps them."""
    down, across = window
    height, width = (down.outputs, across.outputs) if backward else (down.size, across.size)
    rows = tuple(
        _reach(down, y, backward=backward, clipped=True)
        for y in range(down.size if backward else down.outputs)
    )
    clipped = strips == 1 and not padded
    count = strip_columns(across, strips, backward=backward)
    columns = [_reach(across, x, backward=backward, clipped=clipped) for x in range(count)]
    reading = [column for column in columns if column.taps]
    offset = 0 if clipped or not reading else reading[0].first // fold * fold
    span = max((column.first + column.extent - offset for column in reading), default=1)
    return Scan(
        height=height,
        width=width,
        # An adaptive pool that enlarges its map has more windows over a cell than cells in a window.
        kernel=(max(down.kernel, *(r.taps for r in rows)), max(across.kernel, *(c.taps for c in columns))),
        tap_step=(-down.steps_back[1], -across.steps_back[1]) if backward else (1, 1),
        source_step=(down.steps_back[0], across.steps_back[0])
        if backward
        else (down.dilation, across.dilation),
        rows=rows,
        columns=tuple(c._replace(first=c.first + c.skip - offset if c.taps else 0) for c in columns),
        strips=strips,
        offset=offset,
        pitch=count // across.stride if backward else count * across.stride,
        span=ceil_div(span, fold) * fold,
        pass_rows=pass_rows,
        fold=fold,
    )


@lru_cache(maxsize=1024)
def plain_scan(height: int, width: int, strips: int, pass_rows: int) -> Scan:
    """Visits each pixel once."""
    return make_scan(Window(Axis(height), Axis(width)), strips, padded=True, pass_rows=pass_rows)
