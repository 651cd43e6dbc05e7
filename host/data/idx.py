"""Reads a folder of IDX files, as MNIST comes."""

import gzip
import math
import os
import re
import struct
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

import numpy as np

from gradchain.host.data.rows import FileRows, Labelled, pieces, spool
from gradchain.hwgen.support.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(
    r"(?:[^.].*[-_.])?(?P<split>train|test|t10k)[-_.](?P<kind>images|labels)"
    r"(?:[-_.]idx\d?)?(?:[-_.](?:ubyte|int))?(?:\.gz)?",
    re.IGNORECASE,
)
_USUAL_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_REMEDY = "Download or copy it again."


def read_idx_folder(folder: Path) -> list[Labelled]:
    """Returns the training set, the test set, both or neither: whichever are there."""
    found: list[list[Path]] = [[] for _ in _USUAL_NAMES]
    for path in sorted(folder.iterdir()):
        if (match := _NAME.fullmatch(path.name)) and path.is_file():
            found[2 * (match["split"].lower() != "train") + (match["kind"].lower() == "labels")].append(path)
    for index, paths in enumerate(found):
        if not paths and found[index ^ 1]:
            raise InputError(
                f"{folder} has no {_USUAL_NAMES[index]}, gzipped or not, to go with "
                f"{found[index ^ 1][0].name}. Put both in the folder."
            )
        # torchvision leaves each file both gzipped and not.
        if len({path.name.lower().removesuffix(".gz").replace(".", "-") for path in paths}) > 1:
            raise InputError(
                f"{folder} holds more than one data set: {', '.join(path.name for path in paths)}. "
                "Give each a folder of its own."
            )
    return [
        Labelled(_open(images[0]), _open(labels[0]), str(images[0]), str(labels[0]))
        for images, labels in (found[:2], found[2:])
        if images
    ]


def _open(path: Path) -> FileRows:
    with ExitStack() as unless_sound:
        file = unless_sound.enter_context(_unpacked(path))
        try:
            zero, code, dimensions = struct.unpack(">HBB", start := file.read(4))
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        except struct.error:
            raise InputError(f"{path} has no whole IDX header. {_REMEDY}") from None
        if zero or code not in _TYPES:
            raise InputError(f"{path} is not an IDX file: it starts with {start!r}. {_REMEDY}")
        offset, dtype = file.tell(), np.dtype(_TYPES[code])
        size, expected = os.fstat(file.fileno()).st_size, offset + math.prod(shape) * dtype.itemsize
        if size != expected:
            raise InputError(f"{path} holds {size:,} bytes, but its header means {expected:,}. {_REMEDY}")
        unless_sound.pop_all()
    return FileRows(file, offset, shape, dtype)


def _unpacked(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        if file.read(len(_GZIP_MAGIC)) != _GZIP_MAGIC:
            return path.open("rb")
    try:
        with gzip.open(path) as packed:
            return spool(pieces(cast(IO[bytes], packed)))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or was cut short ({error}). {_REMEDY}") from None
