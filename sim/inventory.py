"""Tells whether a fetched tool's thousands of files are as they were installed, without reading them all."""

import json
import os
from contextlib import suppress
from pathlib import Path

from gradchain.hwgen.support.files import SCRATCH, write_whole
from gradchain.sim.cache import checksum

_INVENTORY = "inventory.json"

_Entries = dict[str, tuple[list[int], str]]  # by a file's path: its status, and its checksum


def take_inventory(folder: Path) -> None:
    entries: _Entries = {}
    for parent, _, names in os.walk(folder):
        if os.path.basename(parent) == "__pycache__":  # Python writes those anew
            continue
        for path in (Path(parent, name) for name in names if not name.startswith((SCRATCH, _INVENTORY))):
            if path.is_file():
                entries[str(path.relative_to(folder))] = _status(path), checksum(path)
    _write(folder, entries)


def is_intact(folder: Path) -> bool:
    """Only a file whose size, date or mode has changed is read."""
    # A tool that an earlier release fetched has none, and may be on a machine with no network.
    if not (folder / _INVENTORY).exists():
        with suppress(OSError):
            if os.access(folder, os.W_OK):
                take_inventory(folder)
        return True
    try:
        entries: _Entries = dict(json.loads((folder / _INVENTORY).read_bytes()))
        touched: _Entries = {}
        for name, (status, expected) in entries.items():
            if (now := _status(f"{folder}/{name}")) != status:
                if checksum(folder / name) != expected:
                    return False
                touched[name] = now, expected
    except (OSError, ValueError, TypeError):
        return False
    if touched:  # as by copying
        with suppress(OSError):
            _write(folder, entries | touched)
    return True


def _status(path: str | Path) -> list[int]:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_mode]


def _write(folder: Path, entries: _Entries) -> None:
    write_whole(folder / _INVENTORY, json.dumps(entries).encode())
