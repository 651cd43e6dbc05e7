"""A CSV file with one sample on each line: its values or its image's path, and its label."""

import math
from array import array
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numpy as np

from gradchain.host.data.columns import LABEL_HEADINGS, Columns
from gradchain.host.data.labels import Named
from gradchain.host.data.options import DataOptions
from gradchain.host.data.pictures import Pictures
from gradchain.host.data.rows import FileRows, Labelled, Rows, parts_of, spool
from gradchain.host.data.sheet import MISSING, Line, Sheet, open_sheet
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph import Network, Shape


def is_table(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def read_table(path: Path, network: Network, options: DataOptions) -> Labelled:
    with _opened(path, network, options, labelled=True) as sheet:
        columns = Columns(sheet, network, options.label_column)
        values, labels = columns.for_training()
        kept = _Targets(sheet, labels) if network.regresses else _Labels(sheet, labels[0])
        images = _inputs(sheet, map(kept.keep, sheet.lines), values, network, options)
    headings = sheet.headings_of(values) if sheet.files is None else ()
    names = f"{path}: rows", f"{path}: {kept.title}"
    found = Labelled(images, kept.rows(), *names, columns=headings, written_as_text=sheet.files is None)
    guessed = columns.are_guessed(labels)
    if isinstance(kept, _Targets):
        note = f"{path}: the last {len(labels)} column(s) are taken as the targets."
        return replace(
            found, notes=(note,) if guessed and values else (), target_columns=sheet.headings_of(labels)
        )
    # A column that was only guessed, and is always 0, is more likely a blank corner of the image.
    if guessed and sheet.files is None and kept.numbers == [0]:
        raise columns.no_label()
    return found


def read_table_inputs(path: Path, network: Network, options: DataOptions, headings: Sequence[str]) -> Rows:
    """Only the values or the images. `headings` are those of the values that the network was trained on."""
    with _opened(path, network, options, labelled=False) as sheet:
        columns = Columns(sheet, network, options.label_column)
        values = columns.for_predicting(headings) if sheet.files is None else []
        return _inputs(sheet, sheet.lines, values, network, options)


def _opened(
    path: Path, network: Network, options: DataOptions, *, labelled: bool
) -> AbstractContextManager[Sheet]:
    headings = {*LABEL_HEADINGS} - {"y"}  # which may as well be a sample's label
    if options.label_column is not None:
        headings.add(str(options.label_column).lower())
    return open_sheet(path, math.prod(network.input_shape), headings, labelled=labelled)


class _Labels:
    """Takes each line's label as it passes, since the file is read only once."""

    title = "labels"

    def __init__(self, sheet: Sheet, column: int) -> None:
        self._sheet, self._column = sheet, column
        self._codes, self._names = array("i"), dict[str, int]()

    @property
    def numbers(self) -> list[float | None]:
        """Of each distinct label."""
        return list(map(self._sheet.number, self._names))

    def keep(self, line: Line) -> Line:
        number, cells = line
        if (name := cells[self._column].strip()).lower() in MISSING:
            raise InputError(f"{self._sheet.path}, line {number} has no label. Give it one or remove it.")
        self._codes.append(self._names.setdefault(name, len(self._names)))
        return line

    def rows(self) -> Rows:
        numbers = self.numbers
        return Named(np.asarray(self._codes), list(self._names) if None in numbers else numbers)


class _Targets:
    """The same for real values."""

    title = "targets"

    def __init__(self, sheet: Sheet, columns: list[int]) -> None:
        self._sheet, self._columns, self._values = sheet, columns, array("d")

    def keep(self, line: Line) -> Line:
        self._values.extend(self._sheet.numbers(line, self._columns))
        return line

    def rows(self) -> Rows:
        return np.reshape(self._values, (-1, len(self._columns)))


def _inputs(
    sheet: Sheet, lines: Iterator[Line], columns: list[int], network: Network, options: DataOptions
) -> Rows:
    shape = Shape(*network.input_shape)
    if sheet.files is None:
        return _values(sheet, lines, columns, shape)
    paths = [cells[sheet.files].strip().replace("\\", "/") for _, cells in lines]
    return Pictures(str(sheet.path.parent), paths, shape, options.resize)


def _values(sheet: Sheet, lines: Iterator[Line], columns: list[int], shape: Shape) -> Rows:
    """Bytes if every value is one, or else floats."""
    count, only_bytes = 0, True

    def rows() -> Iterator[bytes]:
        nonlocal count, only_bytes
        for line in lines:
            values = sheet.numbers(line, columns)
            only_bytes = only_bytes and bool((values == values.clip(0, 255).round()).all())
            count += 1
            yield values.tobytes()

    floats = FileRows(spool(rows()), 0, (count, *shape), np.dtype(np.float64))
    if not only_bytes:
        return floats
    narrowed = (floats[part].astype(np.uint8).tobytes() for part in parts_of(floats))
    return FileRows(spool(narrowed), 0, floats.shape, np.dtype(np.uint8))
