"""Cuts names to fit a chart's margin."""

from functools import cache

from matplotlib.font_manager import findfont
from matplotlib.ft2font import FT2Font

from gradchain.hwgen.report.page import visible

SIZE = 11  # pixels


@cache
def _font() -> FT2Font:
    """It comes with matplotlib, and is as wide as any that a browser is likely to choose."""
    return FT2Font(findfont("DejaVu Sans"))


@cache
def _advance(character: str) -> float:
    font = _font()
    if not font.get_char_index(ord(character)):
        return 1.2 * SIZE  # an ideograph or an emoji, most likely
    font.set_size(SIZE, 72)
    return font.load_char(ord(character)).linearHoriAdvance / 2**16


def width(name: str) -> float:
    return sum(map(_advance, visible(name)))


def shortened(name: str, room: float) -> str:
    """Drops the middle of a name that is too long, since layers of one block differ only at the end."""
    name = visible(name)
    if width(name) <= room:
        return name
    for kept in range(min(len(name) - 1, int(room / _advance("i"))), 0, -1):
        head = kept // 4
        if width(short := f"{name[:head]}…{name[head - kept :]}") <= room:
            return short
    return "…"
