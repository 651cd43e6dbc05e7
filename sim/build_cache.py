"""Keeps one part of the cache, whose files are named by the hash of all that they were built from."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import NO_ROOM
from gradchain.sim.cache import cache_folder, checksum

MOST_BYTES = 512 << 20
# Another process may be about to link or load whatever it has used this recently.
GRACE_SECONDS = 3600


def content_key(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class BuildCache:
    """Needs no lock: a file appears whole, by renaming, and two builds of one name are interchangeable.

    Beside each file lies an empty one that is named by its checksum. Without that it counts as missing, and
    so is built again.
    """

    def __init__(self, part: str = "emulator") -> None:
        self.folder = cache_folder() / part
        self._checked: set[str] = set()  # many kernels share one file

    def has(self, name: str) -> bool:
        """Says whether the file is there, as it was added. Asking counts as a use."""
        if name in self._checked:
            return True
        try:
            stamp = self._stamp(self.folder / name)
        except OSError:
            return False
        if not stamp.exists():
            return False
        with suppress(OSError):  # a cache may be read-only
            os.utime(self.folder / name)
            os.utime(stamp)
        self._checked.add(name)
        return True

    def add(self, built: Path) -> None:
        self._stamp(built).touch()
        built.replace(self.folder / built.name)

    def _stamp(self, path: Path) -> Path:
        return self.folder / f"{path.name}.{checksum(path)}"

    def point(self, alias: str, name: str, workspace: Path) -> None:
        """Record that the file called `name` holds `alias`."""
        (workspace / alias).write_text(name, "ascii")
        self.add(workspace / alias)

    def follow(self, alias: str) -> str | None:
        """Returns the name of the file that holds `alias`, if it is there."""
        if not self.has(alias):
            return None
        name = (self.folder / alias).read_text("ascii")
        return name if self.has(name) else None

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """Yields an empty folder, from which files can be added."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            workspace = tempfile.TemporaryDirectory(prefix="building-", dir=self.folder)
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            with workspace as folder:
                yield Path(folder)
        except OSError as error:
            if error.errno in NO_ROOM:
                raise self._unwritable(error) from None
            raise
        self.trim()

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot write to the cache at {self.folder} ({error.strerror}). "
            "Set GRADCHAIN_CACHE to a folder that you can write and that has room."
        )

    def trim(self) -> None:
        """Remove the files used longest ago until the rest fit, and the workspaces of killed builds."""
        entries = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += status.st_size
            if time.time() - status.st_mtime < GRACE_SECONDS:
                continue
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif total > MOST_BYTES:
                with suppress(OSError):
                    path.unlink()
