"""Leaves arrays on disk, and reads them a few rows at a time."""

import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gradchain.hwgen.support.errors import InputError, RunError

Indices = NDArray[np.integer[Any]]

CHUNK_BYTES = 2**18
_INDEX_BYTES = 8

_T = TypeVar("_T")


class Rows(Protocol):
    """Has what is needed of an array. A NumPy array will do."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, indices: Indices, /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class TableLayout:
    """Says where a table had its values and its labels, so that a later table is read in the same way."""

    values: tuple[str, ...] = ()  # headings
    labels: tuple[str, ...] = ()
    end: str = ""  # first or last: where the labels are if a table has no headings


@dataclass(frozen=True)
class Labelled:
    """Holds images and labels as they were found, with what to call each in a message."""

    images: Rows
    labels: Rows
    images_name: str
    labels_name: str
    notes: tuple[str, ...] = ()
    layout: TableLayout = field(default_factory=TableLayout)
    written_as_text: bool = False  # so its values have no type, and are bytes only if they happen to be


class FileRows:
    """Takes over an open file. It reads and does not map, since mapped pages count as the process's own."""

    def __init__(self, file: IO[bytes], start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._file, self._start = file, start
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        weakref.finalize(self, file.close)

    def __getitem__(self, indices: Indices, /) -> NDArray[Any]:
        size, rows, descriptor = self._row_bytes, indices.tolist(), self._file.fileno()
        try:
            if rows and rows == list(range(rows[0], rows[0] + len(rows))):
                content = os.pread(descriptor, len(rows) * size, self._start + rows[0] * size)
            else:
                content = b"".join([os.pread(descriptor, size, self._start + row * size) for row in rows])
        except OSError as error:
            raise RunError(f"Cannot read {self._file.name} ({error.strerror}). Check its disk.") from None
        if len(content) != len(rows) * size:
            raise InputError(f"{self._file.name} was cut short while in use. Put it back as it was.")
        return np.frombuffer(content, self.dtype).reshape(len(rows), *self.shape[1:])


def size_of(rows: Rows) -> int:
    """Returns its size in bytes."""
    return math.prod(rows.shape) * rows.dtype.itemsize


def parts_of(rows: Rows) -> Iterator[Indices]:
    """Yields every row's index, in pieces that take little memory."""
    count, row_bytes = rows.shape[0], math.prod(rows.shape[1:]) * rows.dtype.itemsize
    size = max(CHUNK_BYTES // max(row_bytes, _INDEX_BYTES), 1)
    return (np.arange(first, min(first + size, count)) for first in range(0, count, size))


def pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def spool(content: Iterable[bytes]) -> IO[bytes]:
    """Makes a temporary file with no name, so that even a killed run leaves nothing behind."""
    file: IO[bytes] = _in_temporary_folder(lambda: tempfile.TemporaryFile())  # noqa: SIM115
    try:
        for piece in content:
            _in_temporary_folder(file.write, piece)
        _in_temporary_folder(file.seek, 0)
    except BaseException:
        with suppress(OSError):
            file.close()
        raise
    return file


def _in_temporary_folder(action: Callable[..., _T], *arguments: object) -> _T:
    try:
        return action(*arguments)
    except OSError as error:
        raise RunError(
            f"Cannot unpack the data into the temporary folder ({error.strerror}). "
            "Free some space, or set TMPDIR to a folder on a larger disk."
        ) from None
