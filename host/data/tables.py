"""Reads a CSV file with one sample on each line: its values or its image's path, and its label."""

import csv
import gzip
import re
import zlib
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gradchain.host.data.columns import LABEL_HEADINGS, Columns
from gradchain.host.data.labels import Named
from gradchain.host.data.options import DataOptions
from gradchain.host.data.pictures import Pictures
from gradchain.host.data.rows import FileRows, Labelled, Rows, TableLayout, parts_of, spool
from gradchain.host.data.sheet import MISSING, Line, Sheet, plain
from gradchain.hwgen.graph import Network, Shape
from gradchain.hwgen.support.errors import InputError


def is_table(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def read_table(path: Path, network: Network, options: DataOptions, like: TableLayout) -> Labelled:
    targets, codes, names = array("d"), array("i"), dict[str, int]()

    def labelled(line: Line) -> Line:
        """Takes each line's label as it passes, since the file is read only once."""
        if network.real_targets:
            targets.extend(sheet.numbers(line, labels))
        elif (name := line[1][labels[0]].strip()).lower() in MISSING:
            raise InputError(f"{path}, line {line[0]} has no label. Give it one or remove it.")
        else:
            codes.append(names.setdefault(name, len(names)))
        return line

    with _opened(path, network, options, like) as (sheet, columns):
        values, labels = columns.for_training()
        images = _inputs(sheet, map(labelled, sheet.lines), values, columns.files, network, options)
    numbers, is_guess = list(map(sheet.number, names)), columns.guessed and values and not like.end
    if is_guess and numbers == [0]:
        raise columns.no_label("the one that could is always 0, like the corner of an image")
    if (
        not sheet.headings
        and numbers[1:]
        and None not in numbers[1:]
        and (numbers[0], codes.count(0)) == (None, 1)
    ):
        raise InputError(f"{path} may start with headings that are numbers. Give it ones that are words.")
    kept: Rows = np.reshape(targets, (-1, len(labels)))
    if not network.real_targets:
        kept = Named(np.asarray(codes), list(names) if None in numbers else numbers)
    over_values, over_labels = (
        tuple(sheet.headings[at] for at in part if sheet.headings) for part in (values, labels)
    )
    layout = TableLayout(
        over_values, over_labels, ("first" if labels[0] < values[0] else "last") if values else ""
    )
    guessed = f"{path}: the last {len(labels)} column(s) are the targets."
    said = (guessed,) if is_guess and network.real_targets else ()
    return Labelled(images, kept, f"{path}: rows", f"{path}: labels", said, layout, bool(values))


def read_table_inputs(path: Path, network: Network, options: DataOptions, like: TableLayout) -> Rows:
    """Reads only the values or the images. Results are matched to them in order, so no row may be empty."""
    with _opened(path, network, options, like) as (sheet, columns):
        found = _inputs(sheet, sheet.lines, columns.for_predicting(), columns.files, network, options)
    for number, cells in sheet.gaps:
        if number > sheet.headings_line and (len(cells) > 1 or sheet.width == 1):
            raise InputError(f"{path}, line {number} is empty, so it has no result. Fill it in or remove it.")
    return found


@contextmanager
def _opened(
    path: Path, network: Network, options: DataOptions, like: TableLayout
) -> Iterator[tuple[Sheet, Columns]]:
    known = {"class", "category", *map(plain, (*like.values, *like.labels, str(options.label_column or "")))}
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as text:
            sheet = Sheet(path, text, lambda word: word in known or re.fullmatch(LABEL_HEADINGS, word))
            yield sheet, Columns(sheet, network, options.label_column, like)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as CSV UTF-8.") from None
    except (csv.Error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Save it again as CSV UTF-8.") from None
    sheet.check_marks()


def _inputs(
    sheet: Sheet,
    lines: Iterator[Line],
    at: list[int],
    files: int | None,
    network: Network,
    options: DataOptions,
) -> Rows:
    """Pictures, or bytes if every value is one, or else floats."""
    shape = Shape(*network.input_shape)
    if files is not None:
        paths = [cells[files].strip().replace("\\", "/") for _, cells in lines]
        return Pictures(str(sheet.path.parent), paths, shape, options.resize)
    file = spool(sheet.numbers(line, at).tobytes() for line in lines)
    floats = FileRows(file, 0, (file.seek(0, 2) // (8 * shape.size), *shape), np.dtype(np.float64))
    if any((part != part.clip(0, 255).round()).any() for part in map(floats.__getitem__, parts_of(floats))):
        return floats
    narrowed = (floats[part].astype(np.uint8).tobytes() for part in parts_of(floats))
    return FileRows(spool(narrowed), 0, floats.shape, np.dtype(np.uint8))
