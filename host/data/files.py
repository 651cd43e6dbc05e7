"""The four arrays of a data set, from where users keep them."""

import gzip
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.paths import user_path

Arrays = dict[str, NDArray[Any]]

ARRAY_NAMES = ("x_train", "y_train", "x_test", "y_test")
_CHOICES = "Give `digits`, a folder of IDX files or an .npz file."
_DAMAGE = (OSError, EOFError, zlib.error, zipfile.BadZipFile)

_DIGITS_TEST_EVERY = 5

_GZIP_MAGIC = b"\x1f\x8b"
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_NAME = re.compile(
    r"(?:[^.].*[-_.])?(?P<split>train|test|t10k)[-_.](?P<kind>images|labels)"
    r"(?:[-_.]idx\d?)?(?:[-_.](?:ubyte|int))?(?:\.gz)?",
    re.IGNORECASE,
)
_USUAL_IDX_NAMES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}


def read_arrays(source: str | Path) -> Arrays:
    if source == "digits":
        return _read_digits()
    path = user_path(source)
    try:
        if path.is_dir():
            return {name: _read_idx(file) for name, file in _find_idx(path).items()}
        if not path.exists():
            raise InputError(f"There is no data at {path}. {_CHOICES}")
        return _read_npz(path)
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Check its permissions.") from None


def pick_arrays(source: str, arrays: Mapping[str, ArrayLike]) -> Arrays:
    if missing := [name for name in ARRAY_NAMES if name not in arrays]:
        raise InputError(
            f"{source} has no {' or '.join(missing)}: it holds {', '.join(map(str, arrays)) or 'nothing'}. "
            f"Give four arrays, named {', '.join(ARRAY_NAMES)}."
        )
    try:
        return {name: np.asarray(arrays[name]) for name in ARRAY_NAMES}
    except ValueError as error:
        raise InputError(f"Cannot read {source} ({error}). Give rectangular arrays of numbers.") from None


def _read_digits() -> Arrays:
    # Importing scikit-learn takes about a second.
    from sklearn.datasets import load_digits  # type: ignore[import-untyped]

    digits = load_digits()
    images = digits.images.astype(np.uint8)
    test = np.arange(len(images)) % _DIGITS_TEST_EVERY == 0
    parts = images[~test], digits.target[~test], images[test], digits.target[test]
    return dict(zip(ARRAY_NAMES, parts, strict=True))


def _read_npz(path: Path) -> Arrays:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise InputError(f"{path} is not an .npz file, or it was cut short. {_CHOICES}")
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                return pick_arrays(str(path), archive)
        except (*_DAMAGE, ValueError) as error:
            raise InputError(f"{path} is damaged ({error}). Save it again with numpy.savez.") from None


def _find_idx(folder: Path) -> dict[str, Path]:
    found: dict[str, list[Path]] = {name: [] for name in ARRAY_NAMES}
    for path in sorted(folder.iterdir()):
        if (match := _IDX_NAME.fullmatch(path.name)) and path.is_file():
            axis = "x" if match["kind"].lower() == "images" else "y"
            found[f"{axis}_{'train' if match['split'].lower() == 'train' else 'test'}"].append(path)
    if missing := [_USUAL_IDX_NAMES[name] for name, paths in found.items() if not paths]:
        raise InputError(
            f"{folder} has no {' or '.join(missing)}, gzipped or not. Name the folder that holds all four "
            "IDX files."
        )
    for paths in found.values():
        # torchvision leaves each file both gzipped and not.
        if len({path.name.lower().removesuffix(".gz").replace(".", "-") for path in paths}) > 1:
            raise InputError(
                f"{folder} holds more than one data set: {', '.join(path.name for path in paths)}. "
                "Give each a folder of its own."
            )
    return {name: paths[0] for name, paths in found.items()}


def _read_idx(path: Path) -> NDArray[Any]:
    content = path.read_bytes()
    remedy = "Download or copy it again."
    if content.startswith(_GZIP_MAGIC):
        try:
            content = gzip.decompress(content)
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged or was cut short ({error}). {remedy}") from None
    try:
        zero, code, dimensions = struct.unpack_from(">HBB", content)
        shape = struct.unpack_from(f">{dimensions}I", content, 4)
    except struct.error:
        raise InputError(f"{path} has no whole IDX header. {remedy}") from None
    if zero or code not in _IDX_TYPES:
        raise InputError(f"{path} is not an IDX file: it starts with {content[:4]!r}. {remedy}")
    start, dtype = 4 + 4 * dimensions, np.dtype(_IDX_TYPES[code])
    expected = start + math.prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise InputError(f"{path} holds {len(content):,} bytes, but its header means {expected:,}. {remedy}")
    return np.frombuffer(content, dtype, offset=start).reshape(shape)
