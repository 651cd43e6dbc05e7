"""Finds the folder for what can be built or fetched again, and tells when a file there is damaged."""

import os
import stat
import zlib
from pathlib import Path

import platformdirs

from gradchain.hwgen.support.paths import user_path


def cache_folder() -> Path:
    """Returns the folder named by GRADCHAIN_CACHE, or else the user's cache. It may not exist yet."""
    if chosen := os.environ.get("GRADCHAIN_CACHE"):
        return user_path(chosen).absolute()
    return platformdirs.user_cache_path("gradchain")


def checksum(path: Path) -> str:
    """Covers the content, and whether it may run. It is for damage and not forgery, so it can be quick."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        crc = status.st_mode & stat.S_IXUSR
        while part := file.read(1 << 20):
            crc = zlib.crc32(part, crc)
    return f"{status.st_size:x}-{crc:08x}"
