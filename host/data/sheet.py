"""The text of a CSV file, as lines of cells of one width under their headings."""

import csv
import gzip
import math
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data.pictures import is_picture
from gradchain.hwgen.errors import InputError

MISSING = ("", "nan", "n/a", "#n/a", "na", "null")
_LINES_SAMPLED = 200
_FEWEST_NUMBERED = 4  # cells 0, 1, 2 and so on, for a line to be taken as headings
_MOST_COMMENT_CELLS = 7  # a longer line after a # is NumPy's way to write headings

Line = tuple[int, list[str]]  # its number in the file, and its cells


@contextmanager
def open_sheet(
    path: Path, values: int, label_headings: Collection[str], *, labelled: bool
) -> Iterator["Sheet"]:
    """A sample has that many `values`. One of `label_headings` is enough to make a line the headings."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            start = list(islice(file, _LINES_SAMPLED))
            delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in start))
            reader = csv.reader(chain(start, file), delimiter=delimiter, skipinitialspace=True)
            lines = ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
            yield Sheet(
                path, lines, values, label_headings, labelled=labelled, decimal_commas=delimiter == ";"
            )
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as CSV UTF-8.") from None
    except (csv.Error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Save it again as CSV UTF-8.") from None


class Sheet:
    def __init__(
        self,
        path: Path,
        lines: Iterator[Line],
        values: int,
        label_headings: Collection[str],
        *,
        labelled: bool,
        decimal_commas: bool,
    ) -> None:
        self.path, self._values, self._decimal_commas = path, values, decimal_commas
        self._first_with: dict[str, str] = {}  # for a point and a comma, where a number first had one
        start = list(islice(lines, _LINES_SAMPLED))
        while start and self._is_title(start[0][1]):
            del start[0]
        self.headings: list[str] = []  # in lower case
        if start and self._is_header(start[0][1], label_headings):
            self.headings = [cell.strip().lower() for cell in start.pop(0)[1]]
        if not start:
            raise InputError(
                f"{path} has no samples. Give each a line with its label and values, "
                "separated by commas, semicolons or tabs."
            )
        self.width = len(self.headings) or len(start[0][1])
        self._fewest = min(values + labelled, self.width)  # cells in a line: spare ones may be left off
        start = list(map(self._of_width, start))
        self.start = [cells for _, cells in start]  # to guess the columns' meaning from
        self.is_short = len(start) < _LINES_SAMPLED - 1  # so `start` is all of it
        self.lines = chain(start, map(self._of_width, lines))  # every sample, once
        # The column that holds images' paths.
        self.files = next((at for at, cell in enumerate(self.start[0]) if is_picture(cell.strip())), None)

    def headings_of(self, columns: list[int]) -> tuple[str, ...]:
        return tuple(self.headings[column] for column in columns) if self.headings else ()

    def numbers(self, line: Line, columns: list[int]) -> NDArray[np.float64]:
        number, cells = line
        try:
            values = np.array([cells[column] for column in columns], np.float64)
        except ValueError:
            values = np.array([self.number(cells[column]) for column in columns], np.float64)
        if not (finite := np.isfinite(values)).all():
            column = columns[finite.argmin()]
            raise InputError(
                f"{self.path}, line {number}, column {column + 1} holds {cells[column]!r}. "
                "Give a plain number, or remove the line."
            )
        if self._decimal_commas:
            self._check_one_decimal_mark(line, columns)
        return values

    def number(self, cell: str) -> float | None:
        try:
            value = float(cell.replace(",", ".") if self._decimal_commas else cell)
        except ValueError:
            return None
        return value if math.isfinite(value) else None

    def _check_one_decimal_mark(self, line: Line, columns: list[int]) -> None:
        """Beside 2,5, the cell 1.065 is more likely over a thousand than under two."""
        number, cells = line
        for mark in ".,":
            if mark not in self._first_with and (marked := [at for at in columns if mark in cells[at]]):
                self._first_with[mark] = f"line {number}, column {marked[0] + 1} holds {cells[marked[0]]!r}"
        if len(self._first_with) > 1:
            raise InputError(
                f"{self.path} has numbers with points and with commas: "
                f"{' and '.join(self._first_with.values())}. "
                "Save it with one decimal mark and no thousands separators."
            )

    def _is_title(self, cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell.strip()]
        lone = len(filled) == 1 and self.number(filled[0]) is None and not is_picture(filled[0])
        return lone or (
            cells[0].startswith("#") and len(filled) <= min(self._values - 1, _MOST_COMMENT_CELLS)
        )

    def _is_header(self, cells: list[str], label_headings: Collection[str]) -> bool:
        cells = [cell.strip().lower() for cell in cells]
        if any(map(is_picture, cells)):
            return False
        words = [cell for cell in cells if self.number(cell) is None and cell not in MISSING]
        counted = [cell for cell in cells if cell.isdecimal()]
        # pandas heads unnamed columns with their numbers.
        numbered = len(counted) >= _FEWEST_NUMBERED and counted == [
            str(number) for number in range(len(counted))
        ]
        return len(words) > 1 or numbered or any(word in label_headings for word in words)

    def _of_width(self, line: Line) -> Line:
        (number, cells), width = line, self.width
        if self._fewest <= len(cells) <= width:
            return number, cells + [""] * (width - len(cells))
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{self.path}, line {number} has {len(cells)} columns, but the first line has {width}. "
                "Complete or remove it."
            )
        return number, cells[:width]
