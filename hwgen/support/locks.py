"""Locks files that exist only while a command holds them. The system frees a killed command's locks."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from weakref import WeakSet

_opened: WeakSet[FileIO] = WeakSet()


@contextmanager
def held(path: Path, *, wait: bool = False) -> Iterator[FileIO]:
    """Unless it may wait, it raises BlockingIOError while another thread or process holds the file."""
    while True:
        with FileIO(path, "r+", opener=_create) as file:
            _opened.add(file)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise
            except OSError:  # some network file systems have no locks
                pass
            if not _is_at(path, file):  # its last holder removed it meanwhile
                continue
            try:
                yield file
            finally:
                with suppress(OSError):
                    if not file.closed and _is_at(path, file):
                        path.unlink()
            return


def _create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o666)


def _is_at(path: Path, file: FileIO) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def _let_go() -> None:
    """A forked worker, such as a DataLoader's, may outlive a killed command, and would keep its locks."""
    for file in _opened:
        file.close()


os.register_at_fork(after_in_child=_let_go)
