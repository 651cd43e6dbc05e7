"""Orders a module's statements for the reader, and quotes the C++ that they come from."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from gradchain.hwgen.frontend.errors import NOWHERE, Location
from gradchain.hwgen.frontend.parser import read_source
from gradchain.hwgen.frontend.tokens import uncommented

Row = tuple[str, ...]

_LONGEST_QUOTATION = 100
_DIGITS = re.compile(r"\d+")
# This matches all but printable ASCII, and what a Verilog preprocessor or `Signals.resolve` would act on.
_UNSAFE = re.compile(r"[^ -~]|[`\\]")


class Listing:
    def __init__(self, source: Path, lines: Sequence[Location]) -> None:
        self._source = source
        self._ranks = {where: rank for rank, where in enumerate([*lines, NOWHERE])}
        self._code = cache(lambda path: uncommented(read_source(path)).split("\n"))

    def by_line(self, groups: Mapping[Location, Iterable[Row]]) -> Iterator[tuple[str, list[Row]]]:
        """Yields each line's quotation and its sorted rows, in the order that the step runs the lines."""
        for where in sorted(groups, key=self._ranks.__getitem__):
            yield self._quotation(where), in_natural_order(groups[where])

    def _quotation(self, where: Location) -> str:
        if where == NOWHERE:
            return "Enables and clears, from the branches that set the state"
        path = Path(where.file)
        place = where.line if path == self._source else f"In {path.name}, {where.line}"
        text = f"{place}: {self._code(path)[where.line - 1]}"
        return _UNSAFE.sub("?", textwrap.shorten(text, _LONGEST_QUOTATION, placeholder=" ..."))


def in_natural_order(rows: Iterable[Row]) -> list[Row]:
    """Sorts rows by their first parts, with lane 9 before lane 10."""
    return sorted(rows, key=lambda row: _DIGITS.sub(lambda digits: digits[0].zfill(8), row[0]))
