"""A CSV file with one sample on each line: its values or its image's path, and its label."""

import csv
import gzip
import math
import re
import zlib
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data.labels import Named
from gradchain.host.data.options import DataOptions
from gradchain.host.data.pictures import Pictures, is_picture
from gradchain.host.data.rows import FileRows, Labelled, Rows, parts_of, spool
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph import Network, Shape

_LABEL_HEADINGS = ("label", "labels", "class", "target", "category", "y")
_ROW_NUMBER_HEADINGS = ("", "id", "index", "unnamed: 0")
_MISSING = ("", "nan", "n/a", "#n/a", "na", "null")
_LINES_SAMPLED = 200
_FEWEST_NUMBERED = 4  # cells 0, 1, 2 and so on, for a line to be taken as headings
_MOST_COMMENT_CELLS = 7  # a longer line after a # is NumPy's way to write headings

Line = tuple[int, list[str]]  # its number in the file, and its cells


def is_table(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def read_table(path: Path, network: Network, options: DataOptions) -> Labelled:
    with _opened(path, network, options) as (table, lines):
        return table.read(lines)


def read_table_inputs(path: Path, network: Network, options: DataOptions, headings: Sequence[str]) -> Rows:
    """Only the values or the images. `headings` are those of the values that the network was trained on."""
    with _opened(path, network, options) as (table, lines):
        return table.read_inputs(lines, headings)


@contextmanager
def _opened(path: Path, network: Network, options: DataOptions) -> Iterator[tuple["_Table", Iterator[Line]]]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "rt", encoding="utf-8-sig", newline=""
        ) as file:
            start = list(islice(file, _LINES_SAMPLED))
            delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in start))
            reader = csv.reader(chain(start, file), delimiter=delimiter, skipinitialspace=True)
            lines = ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
            yield _Table(path, network, options, decimal_commas=delimiter == ";"), lines
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as CSV UTF-8.") from None
    except (csv.Error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Save it again as CSV UTF-8.") from None


def _headings_of(columns: list[int], headings: list[str]) -> tuple[str, ...]:
    return tuple(headings[column] for column in columns) if headings else ()


@dataclass
class _Table:
    path: Path
    network: Network
    options: DataOptions
    decimal_commas: bool

    def read(self, lines: Iterator[Line]) -> Labelled:
        headings, start, files, lines = self._layout(lines, fewest=self._size + 1)
        columns = self._columns(headings, start, files)
        if self.network.regresses:
            return self._read_targets(headings, lines, files, columns)
        label = self._label_column(headings, start, columns)
        columns.remove(label)

        codes, names = array("i"), dict[str, int]()

        def labelled() -> Iterator[Line]:
            for number, cells in lines:
                if (name := cells[label].strip()).lower() in _MISSING:
                    raise InputError(f"{self.path}, line {number} has no label. Give it one or remove it.")
                codes.append(names.setdefault(name, len(names)))
                yield number, cells

        images = self._images(labelled(), files, columns)
        numbers = [self._number(name) for name in names]
        labels = Named(np.asarray(codes), list(names) if None in numbers else numbers)
        # A column that was only guessed, and never changes, is more likely a blank corner of the image.
        named = self.options.label_column is not None or (headings and headings[label] in _LABEL_HEADINGS)
        if not named and files is None and numbers == [0]:
            raise self._no_label_column()
        order = _headings_of(columns, headings) if files is None else ()
        return Labelled(images, labels, f"{self.path}: rows", f"{self.path}: labels", columns=order)

    def read_inputs(self, lines: Iterator[Line], wanted: Sequence[str]) -> Rows:
        headings, start, files, lines = self._layout(lines, fewest=self._size)
        if files is not None:
            return self._images(lines, files, [])
        if wanted and len(set(wanted)) == len(wanted) and set(wanted) & set(headings):
            if missing := [heading for heading in wanted if heading not in headings]:
                raise InputError(f"{self.path} has no column {missing[0]!r}, which training had. Add it.")
            return self._images(lines, None, [headings.index(heading) for heading in wanted])
        columns = self._filled(headings, start, None, self._size)
        if len(columns) == self._size + self._labels:
            dropped = (
                self._target_columns(headings, columns)
                if self.network.regresses
                else [self._label_column(headings, start, columns)]
            )
            columns = [column for column in columns if column not in dropped]
        if len(columns) != self._size:
            raise InputError(
                f"{self.path} has {len(columns)} columns of data, but {self.network.name} takes "
                f"{self._size} values. Give those, or an image's path."
            )
        return self._images(lines, None, columns)

    def _read_targets(
        self, headings: list[str], lines: Iterator[Line], files: int | None, columns: list[int]
    ) -> Labelled:
        wanted, targets = self._target_columns(headings, columns), array("d")
        columns = [column for column in columns if column not in wanted]

        def labelled() -> Iterator[Line]:
            for number, cells in lines:
                targets.extend(self._row(number, cells, wanted))
                yield number, cells

        images = self._images(labelled(), files, columns)
        guessed = self.options.label_column is None and not self._headed_targets(headings, wanted)
        note = f"{self.path}: the last {len(wanted)} column(s) are taken as the targets."
        return Labelled(
            images,
            np.reshape(targets, (-1, len(wanted))),
            f"{self.path}: rows",
            f"{self.path}: targets",
            (note,) if guessed and columns else (),
            _headings_of(columns, headings) if files is None else (),
            _headings_of(wanted, headings),
        )

    def _headed_targets(self, headings: list[str], columns: list[int]) -> list[int]:
        """Those with headings such as `target` or `y1`, if there are as many as the network has outputs."""
        found = [
            c for c in columns if headings and re.fullmatch(r"(target|label|output)s?[ _]?\d*", headings[c])
        ]
        found = found or [c for c in columns if headings and re.fullmatch(r"y_?\d*", headings[c])]
        # In x, y, z it is a coordinate.
        return found if len(found) == self._labels and "z" not in headings else []

    def _target_columns(self, headings: list[str], columns: list[int]) -> list[int]:
        count = self._labels
        if self.options.label_column is None:
            found = self._headed_targets(headings, columns) or columns[-count:]
        else:
            asked = str(self.options.label_column).strip().lower()
            known = {"first": columns[:count], "last": columns[-count:]}
            known |= {headings[column]: [column] for column in columns if headings}
            names = [asked] if asked in known else [name.strip() for name in asked.split(",")]
            if missing := [name for name in names if name not in known]:
                raise InputError(
                    f"{self.path} has no column {missing[0]!r}. Give headings, or first or last."
                )
            found = list(dict.fromkeys(column for name in names for column in known[name]))
        if len(found) != count:
            raise InputError(
                f"{self.path}: {len(found)} column(s) are targets, but {self.network.name} has {count} "
                "output(s). Name a column for each, with commas between."
            )
        return found

    def _layout(
        self, lines: Iterator[Line], fewest: int
    ) -> tuple[list[str], list[Line], int | None, Iterator[Line]]:
        """The headings, the first lines, the column of images' paths, and then every line."""
        headings, start = self._start(lines)
        width = len(headings) or len(start[0][1])
        start = [self._of_width(line, width, fewest) for line in start]
        files = next((column for column, cell in enumerate(start[0][1]) if is_picture(cell.strip())), None)
        return headings, start, files, chain(start, (self._of_width(line, width, fewest) for line in lines))

    def _images(self, lines: Iterator[Line], files: int | None, columns: list[int]) -> Rows:
        shape = Shape(*self.network.input_shape)
        if files is None:
            return self._values(lines, columns, shape)
        paths = [cells[files].strip().replace("\\", "/") for _, cells in lines]
        return Pictures(str(self.path.parent), paths, shape, self.options.resize)

    def _start(self, lines: Iterator[Line]) -> tuple[list[str], list[Line]]:
        """The headings, if there are any, and the first lines of samples. Titles are passed over."""
        start = list(islice(lines, _LINES_SAMPLED))
        while start and self._is_title(start[0][1]):
            del start[0]
        headings = []
        if start and self._is_header(start[0][1]):
            headings = [cell.strip().lower() for cell in start.pop(0)[1]]
        if not start:
            raise InputError(
                f"{self.path} has no samples. Give each a line with its label and values, "
                "separated by commas, semicolons or tabs."
            )
        return headings, start

    def _is_title(self, cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell.strip()]
        lone = len(filled) == 1 and self._number(filled[0]) is None and not is_picture(filled[0])
        return lone or (cells[0].startswith("#") and len(filled) <= min(self._size - 1, _MOST_COMMENT_CELLS))

    def _is_header(self, cells: list[str]) -> bool:
        cells = [cell.strip().lower() for cell in cells]
        if any(map(is_picture, cells)):
            return False
        words = [cell for cell in cells if self._number(cell) is None and cell not in _MISSING]
        counted = [cell for cell in cells if cell.isdecimal()]
        # pandas heads unnamed columns with their numbers.
        numbered = len(counted) >= _FEWEST_NUMBERED and counted == [
            str(number) for number in range(len(counted))
        ]
        wanted = {*_LABEL_HEADINGS} - {"y"} | {str(self.options.label_column).lower()}  # y may be a label
        return len(words) > 1 or numbered or any(word in wanted for word in words)

    def _of_width(self, line: Line, width: int, fewest: int) -> Line:
        number, cells = line
        if min(fewest, width) <= len(cells) <= width:
            return number, cells + [""] * (width - len(cells))
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{self.path}, line {number} has {len(cells)} columns, but the first line has {width}. "
                "Complete or remove it."
            )
        return number, cells[:width]

    def _filled(self, headings: list[str], start: list[Line], files: int | None, wanted: int) -> list[int]:
        """The columns without blank ones and row numbers, if there are more than wanted."""
        columns = [c for c in range(len(start[0][1])) if c != files]
        if files is not None or len(columns) > wanted:
            columns = [c for c in columns if any(cells[c].strip() for _, cells in start)]
        if headings and (files is not None or len(columns) > wanted):
            columns = [c for c in columns if headings[c] not in _ROW_NUMBER_HEADINGS]
        return columns

    def _columns(self, headings: list[str], start: list[Line], files: int | None) -> list[int]:
        """Those that may hold values or the label."""
        columns = self._filled(headings, start, files, self._size + self._labels)
        if not columns or (files is None and len(columns) != self._size + self._labels):
            label = f"{self._labels} target(s)" if self.network.regresses else "a label"
            raise InputError(
                f"{self.path} has {len(columns)} columns of data, but {self.network.name} takes "
                f"{self._size} values and {label}. Give those, or an image's path and {label}."
            )
        return columns

    def _label_column(self, headings: list[str], start: list[Line], columns: list[int]) -> int:
        ends = {"first": columns[0], "last": columns[-1]}
        by_heading = {headings[column]: column for column in columns} if headings else {}
        if (asked := self.options.label_column) is not None:
            if (found := (ends | by_heading).get(str(asked).strip().lower())) is None:
                raise InputError(f"{self.path} has no column {asked!r}. Give a heading, or first or last.")
            return found
        likely = [by_heading[name] for name in _LABEL_HEADINGS if name in by_heading][:1]
        if len(columns) == 1:
            likely = columns
        seen = {column: {self._number(cells[column]) for _, cells in start} for column in ends.values()}
        likely = likely or [column for column, values in seen.items() if values == {None}]
        if not likely:
            # A corner pixel is often always 0, but so is the label at the top of a sorted file.
            whole_file = len(start) < _LINES_SAMPLED - 1
            likely = [c for c, values in seen.items() if values <= set(range(self.network.classes))]
            varied = [c for c in likely if len(seen[c]) > (1 if whole_file else self.network.classes // 2)]
            if len(varied) == 1 and all(len(seen[c]) == 1 for c in likely if c not in varied):
                likely = varied
        if len(likely) != 1:
            raise self._no_label_column()
        return likely[0]

    def _no_label_column(self) -> InputError:
        return InputError(
            f"{self.path}: cannot tell which column holds the labels, since neither end alone has names or "
            f"whole numbers from 0 to {self.network.classes - 1}. Head it `label`, or set the label column "
            "to its heading, first or last."
        )

    def _values(self, lines: Iterator[Line], columns: list[int], shape: Shape) -> Rows:
        """Bytes if every value is one, or else floats."""
        count, only_bytes = 0, True

        def rows() -> Iterator[bytes]:
            nonlocal count, only_bytes
            for number, cells in lines:
                values = self._row(number, cells, columns)
                only_bytes = only_bytes and bool((values == values.clip(0, 255).round()).all())
                count += 1
                yield values.tobytes()

        floats = FileRows(spool(rows()), 0, (count, *shape), np.dtype(np.float64))
        if not only_bytes:
            return floats
        narrowed = (floats[part].astype(np.uint8).tobytes() for part in parts_of(floats))
        return FileRows(spool(narrowed), 0, floats.shape, np.dtype(np.uint8))

    def _row(self, number: int, cells: list[str], columns: list[int]) -> NDArray[np.float64]:
        try:
            values = np.array([cells[column] for column in columns], np.float64)
        except ValueError:
            values = np.array([self._number(cells[column]) for column in columns], np.float64)
        if not (finite := np.isfinite(values)).all():
            column = columns[finite.argmin()]
            raise InputError(
                f"{self.path}, line {number}, column {column + 1} holds {cells[column]!r}. "
                "Give a plain number, or remove the line."
            )
        return values

    def _number(self, cell: str) -> float | None:
        try:
            value = float(cell.replace(",", ".") if self.decimal_commas else cell)
        except ValueError:
            return None
        return value if math.isfinite(value) else None

    @property
    def _labels(self) -> int:
        """How many columns they take."""
        return self.network.classes if self.network.regresses else 1

    @property
    def _size(self) -> int:
        return math.prod(self.network.input_shape)
