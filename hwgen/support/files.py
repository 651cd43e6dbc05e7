"""Reads users' settings, and writes files that must never be left in part."""

import errno
import os
import secrets
import shutil
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.locks import held

# Begins the name of all that a command keeps in a folder only while it works. That is in nobody's way.
SCRATCH = ".gradchain-"
_PARTIAL = f"{SCRATCH}partial"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the {kind} file {path}: {error.strerror}. Check its path.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Correct it and save it as UTF-8.") from None


def write_whole(path: Path, content: bytes, *, new: bool = False) -> None:
    """The file has its old content or its new, whenever the program or the machine stops.

    Of the commands that write one `new` file, all but the first get FileExistsError.
    """
    with whole_file(path, new=new) as file:
        write_all(file, content)


def write_together(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes a few files, of which none appears until all are on the disk. The last appears last."""
    with ExitStack() as stack:
        for name in reversed(list(files)):
            file = stack.enter_context(whole_file(folder / name))
            write_all(file, files[name])
            os.fsync(file.fileno())
        (folder / list(files)[-1]).unlink(missing_ok=True)


@contextmanager
def whole_file(path: Path, *, new: bool = False) -> Iterator[FileIO]:
    """Yields an empty file, which takes the path's place if the block ends well."""
    partial = path.absolute().with_name(f"{_PARTIAL}-{secrets.token_hex(8)}")
    with held(partial, wait=True) as file, ExitStack() as naming:
        yield file
        os.fsync(file.fileno())
        if new:
            naming.enter_context(held(partial.with_name(f"{SCRATCH}naming"), wait=True))
            if os.path.lexists(path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
        partial.replace(path)
    with suppress(OSError):  # not every file system can sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_all(file: FileIO, content: bytes) -> None:
    rest = memoryview(content)
    while rest:  # a disk that is filling up takes part of a write
        rest = rest[file.write(rest) :]


@contextmanager
def staged(folder: Path, files: Mapping[str, str | bytes]) -> Iterator[Path]:
    """Writes many files out of sight in a claimed folder, so that a full disk is met before any change."""
    staging = folder / _PARTIAL
    try:
        for name, content in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(content.encode() if isinstance(content, str) else content)
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def move_files(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(target / name)


def remove_files(names: Collection[str], folder: Path) -> None:
    """Removes files, and the folders within `folder` that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    # In reverse order, a folder comes after those within it.
    for inner in sorted({folder / it for name in names for it in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # It holds something else.
            inner.rmdir()


def remove_leftovers(folder: Path) -> None:
    """Removes what killed commands left in a claimed folder. A file that is still being written stays."""
    shutil.rmtree(folder / _PARTIAL, ignore_errors=True)
    for path in folder.glob(f"{_PARTIAL}-*"):
        with suppress(OSError), held(path):
            pass
