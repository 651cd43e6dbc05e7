"""Says where each board's bitstream lies, and hashes the sources that it was built from."""

import re
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Literal

from gradchain.hwgen.manifest import Manifest, Target, TopLevel
from gradchain.hwgen.support.errors import InputError

BUILD_FOLDER = "build"  # in the design and in each board's folder
SELF_TEST = "selftest"  # a folder like a board's
IDENTITY_CHARACTERS = 64

State = Literal["missing", "stale", "current"]

_PRODUCT = re.compile(
    rf"((board\d+|{SELF_TEST})/)?{BUILD_FOLDER}(/.*)?"  # which may be a link to a larger disk
    rf"|(?P<board>board\d+|{SELF_TEST})/(?P=board)(/.*|(\.\w+)?\.(xclbin|aocx|aoco|aocr|zip)(\.identity)?)"
    r"|slurm-[\w.]+\.out",
    re.DOTALL,
)


def is_product(name: str) -> bool:
    """Says whether a vendor's tools made a path in a design. Those took hours, and are never deleted."""
    return _PRODUCT.fullmatch(name) is not None


def sources(files: Iterable[str], board: str, target: Target) -> list[str]:
    """Lists a bitstream's sources: its board's folder, the headers, and the folder named as the target."""
    return sorted(file for file in files if file.partition("/")[0] in (board, "include", target))


def identity(design: Path, manifest: Manifest, board: TopLevel) -> str:
    """Hashes the sources as they are on disk. A Makefile does the same by `sha256sum SOURCES | sha256sum`."""
    try:
        lines = [
            f"{sha256((design / file).read_bytes()).hexdigest()}  {file}\n"
            for file in sources(manifest.files, board.name, manifest.target)
        ]
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename} ({error.strerror}). Generate the design again."
        ) from None
    return sha256("".join(lines).encode()).hexdigest()


def bitstream_state(bitstream: Path, wanted: str) -> State:
    """Goes by the identity that the build wrote beside it."""
    stamp = bitstream.with_name(f"{bitstream.name}.identity")
    if not bitstream.is_file():
        return "missing"
    return "current" if stamp.is_file() and stamp.read_bytes().strip() == wanted.encode() else "stale"
