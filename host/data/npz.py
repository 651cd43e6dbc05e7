"""Reads named arrays from an .npz file, or from memory."""

import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from gradchain.host.data.rows import FileRows, Labelled, Rows, pieces, spool
from gradchain.hwgen.support.errors import InputError

ARRAY_NAMES = ("x_train", "y_train", "x_test", "y_test")
# A lone set's images and labels may have these names.
_LONE_NAMES = (("x", "y"), ("images", "labels"))
_INPUT_NAMES = ("x", "images", "inputs", "x_test", "x_train")
# A member's local header ends with the lengths of the two fields that lie between it and the data.
_LOCAL_HEADER = struct.Struct("<26xHH")


def pick_arrays(source: str, names: Collection[str], read: Callable[[str], Rows]) -> list[Labelled]:
    spelt = {str(name).lower(): name for name in names}
    pairs = [pair for pair in (ARRAY_NAMES[:2], ARRAY_NAMES[2:]) if spelt.keys() & pair]
    pairs = pairs or [pair for pair in _LONE_NAMES if spelt.keys() >= set(pair)][:1] or [ARRAY_NAMES[:2]]
    if missing := [name for pair in pairs for name in pair if name not in spelt]:
        raise InputError(
            f"{source} has no {' or '.join(missing)}: it holds {', '.join(map(str, names)) or 'nothing'}. "
            "Give arrays named x_train and y_train, and x_test and y_test if there is a test set."
        )
    return [Labelled(read(spelt[x]), read(spelt[y]), f"{source}: {x}", f"{source}: {y}") for x, y in pairs]


def input_name(source: str, names: Collection[str]) -> str:
    """Returns the array to predict from."""
    spelt = {str(name).lower(): name for name in names}
    found = [spelt[name] for name in _INPUT_NAMES if name in spelt]
    if not found and len(names) != 1:
        raise InputError(
            f"{source} holds {', '.join(map(str, names)) or 'nothing'}. Give one array, or name the inputs x."
        )
    return (found or list(names))[0]


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:  # given a path, zipfile takes a file that it cannot open for another kind
        return zipfile.is_zipfile(file)


def read_npz(path: Path) -> list[Labelled]:
    with _arrays(path) as (names, read):
        return pick_arrays(str(path), names, read)


def read_npz_inputs(path: Path) -> Rows:
    with _arrays(path) as (names, read):
        return read(input_name(str(path), names))


@contextmanager
def _arrays(path: Path) -> Iterator[tuple[Collection[str], Callable[[str], Rows]]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            yield members, lambda name: _member(path, archive, members[name])
    except (EOFError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Save it again with numpy.savez.") from None


def _member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Rows:
    with archive.open(info) as member:
        first_version = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, by_columns, dtype = read_header(member)
        if dtype.hasobject:
            raise InputError(
                f"{path}: {info.filename} holds pickled objects, which are never loaded. "
                "Save arrays of numbers, and text labels with `.astype(str)`."
            )
        start = member.tell()
        if info.file_size != start + math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{info.filename} is not as long as its header says")
        if by_columns:  # a sample is spread over the whole file
            return np.frombuffer(member.read(), dtype).reshape(shape, order="F")
        if info.compress_type != zipfile.ZIP_STORED:
            return FileRows(spool(pieces(member)), 0, shape, dtype)
        for _ in pieces(member):  # reading to the end checks the CRC
            pass
    file = path.open("rb")
    file.seek(info.header_offset)
    gap = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
    return FileRows(file, file.tell() + gap + start, shape, dtype)
