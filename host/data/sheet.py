"""Cuts the text of a CSV file into lines of cells of one width under their headings."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import chain, islice, takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data.labels import number_in
from gradchain.host.data.pictures import is_picture
from gradchain.hwgen.support.errors import InputError

MISSING = ("", "nan", "n/a", "#n/a", "na", "null")
LINES_SAMPLED = 200
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")

Line = tuple[int, list[str]]  # its number in the file, and its cells


def plain(heading: str) -> str:
    """Spells a heading as headings are compared. NumPy writes a # before the first."""
    return unicodedata.normalize("NFC", heading).strip().lstrip("# ").lower()


class Sheet:
    """The file is read once, as `lines` are taken. `is_known` tells a heading that is expected."""

    def __init__(self, path: Path, text: Iterator[str], is_known: Callable[[str], object]) -> None:
        top = list(islice(text, LINES_SAMPLED))
        delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in top))
        self.path, self._is_known, self._mark = path, is_known, "," if delimiter == ";" else "."
        self.gaps: list[Line] = []  # the empty lines that have a filled one after them
        self._seen: dict[tuple[str, str], str] = {}  # where a point and a comma first had each meaning
        lines = self._filled(chain(top, text), delimiter)
        start = list(islice(lines, LINES_SAMPLED))
        titles = len(list(takewhile(lambda line: self._is_title(line[1]), start)))
        head = next((at for at in range(len(start[: titles + 1])) if self._is_header(start[at:])), None)
        self.headings_line, headings = (0, []) if head is None else start[head]
        # With no headings below it, a lone word among empty cells may as well be a sample.
        skipped = len(list(takewhile(lambda line: not line[1][1:] or line[1][0][:1] == "#", start[:titles])))
        if not (start := start[skipped if head is None else head + 1 :]):
            raise InputError(f"{path} has no samples. Give each a line, with commas, semicolons or tabs.")
        self.headings, first = list(map(plain, headings)), headings or start[0][1]
        self.width, self._fewest = len(first), 1 + max(at for at, cell in enumerate(first) if cell.strip())
        self.start = list(zip(*(self._of_width(line)[1] for line in start), strict=True))  # by column
        self._digits = [max(len(cell) * cell.isdecimal() for cell in column) for column in self.start]
        self.lines = map(self._of_width, chain(start, lines))

    def number(self, cell: str) -> float | None:
        return number_in(cell.replace(self._mark, "."))

    def numbers(self, line: Line, columns: list[int]) -> NDArray[np.float64]:
        cells = [line[1][column] for column in columns]
        try:
            values = np.array(cells, np.float64)
        except ValueError:
            values = np.array(list(map(self.number, cells)), np.float64)
        if not (finite := np.isfinite(values)).all():
            place = self._place(line, columns[finite.argmin()])
            raise InputError(f"{self.path}, {place}. Give a plain number, under one line of headings.")
        for mark in ".,":
            if (mark, "decimal") not in self._seen and mark in "".join(cells):
                for column in (column for column in columns if mark in line[1][column]):
                    if (key := (mark, self._meaning(mark, line[1][column], column))) not in self._seen:
                        self._seen[key] = self._place(line, column)
        return values

    def check_marks(self) -> None:
        """Runs once every line is read, since one 0.5 anywhere shows what the point in 1.200 is."""
        if len(places := {mark: place for (mark, _), place in self._seen.items()}) > 1:
            cause = f"has numbers with points and with commas: {' and '.join(places.values())}"
        elif (found := {why: at for (_, why), at in self._seen.items()}).keys() - {"usual"} == {"either"}:
            cause = f"may have thousands separators or decimals: {found['either']}"
        else:
            return
        raise InputError(
            f"{self.path} {cause}. Save it with no thousands separators and one decimal mark, "
            "and with more or fewer than three decimals."
        )

    def _meaning(self, mark: str, cell: str, column: int) -> str:
        """A bare whole number in the same column, as 950, puts 1.200 in doubt."""
        if not _THOUSANDS.fullmatch(cell):
            return "decimal"
        in_doubt = self._digits[column] >= (1 if cell.endswith("0") else 3)
        return "either" if in_doubt or mark != self._mark else "usual"

    def _place(self, line: Line, column: int) -> str:
        return f"line {line[0]}, column {column + 1} holds {line[1][column]!r}"

    def _filled(self, text: Iterator[str], delimiter: str) -> Iterator[Line]:
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
        empty: list[Line] = []
        for cells in reader:
            if any(map(str.strip, cells)):
                self.gaps += empty
                empty.clear()
                yield reader.line_num, cells
            else:
                empty.append((reader.line_num, cells))

    def _is_value(self, cell: str) -> bool:
        return self.number(cell) is not None or is_picture(cell.strip())

    def _is_word(self, cell: str) -> bool:
        return (
            any(map(str.isalpha, cell)) and not self._is_value(cell) and cell.strip().lower() not in MISSING
        )

    def _is_title(self, cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell.strip()]
        is_comment = cells[0].startswith("#") and not any(map(self._is_value, cells))
        return is_comment or (len(filled) == 1 and self._is_word(filled[0]))

    def _is_header(self, lines: list[Line]) -> bool:
        """Says whether the first of these lines holds the headings of the rest."""
        (number, cells), below = lines[0], lines[:2][-1][1]
        if any(is_picture(cell.strip()) for cell in cells):
            return False
        words = [at for at, cell in enumerate(cells) if self._is_word(cell)]
        filled = [at for at, cell in enumerate(below) if cell.strip()]
        if self._is_title(cells):
            return filled in (words, [0, *words]) and bool(words) and any(map(self._is_value, below))
        over_values = [at for at in words if at in filled and not self._is_word(below[at])]
        # A word that comes again in its column is a class, whatever it says.
        once = [cells[at] for at in words if all(c[at : at + 1] != [cells[at]] for _, c in lines[1:])]
        if set(filled) <= set(words) or len(over_values) > 1 or any(map(self._is_known, map(plain, once))):
            return True
        # pandas heads unnamed columns 0, 1, 2 and so on, and others head them with years or wavelengths.
        if not (counted := self._counted(cells)) or self._counted(below):
            return False
        if counted == list(range(len(counted))) and (len(counted) > 3 or not cells[0]):
            return True
        raise InputError(
            f"{self.path}, line {number} counts up from {counted[0]:g}, so it may hold headings or a sample. "
            "Give the file headings that are words."
        )

    def _counted(self, cells: list[str]) -> list[float]:
        """Returns its numbers, if they rise too evenly or too long for measurements."""
        found = [value for value in map(self.number, cells) if value is not None]
        steps = set(np.diff(found).tolist())
        is_regular = cells == ["0", "1"] or len(found) >= (3 if len(steps) == 1 else 10)
        return found if is_regular and min(steps) > 0 else []

    def _of_width(self, line: Line) -> Line:
        (number, cells), width = line, self.width
        if len(cells) < self._fewest or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{self.path}, line {number} has {len(cells)} columns, but the first line has {width}. "
                "Give every line the same columns, and leave no remarks above the headings."
            )
        return number, cells[:width] + [""] * (width - len(cells))
