"""Knows a report on disk, and writes one without losing anything else."""

import os
from pathlib import Path

from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import write_whole
from gradchain.hwgen.support.paths import nearest_existing

REPORT_FILE = "report.html"
OPENING = '<!DOCTYPE html>\n<html lang="en" data-gradchain-report'
_SUFFIXES = (".html", ".htm")


def is_report(path: Path) -> bool:
    if path.suffix.lower() not in _SUFFIXES or not os.path.isfile(path):
        return False
    try:
        with path.open(encoding="ascii", errors="replace") as file:
            return file.read(len(OPENING)) == OPENING
    except OSError:
        return False


def report_file(out: Path) -> Path:
    """Returns the report's path, given a file or a folder. Refuses what can be refused before the work."""
    path = out / REPORT_FILE if os.path.isdir(out) else out
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} is neither a folder nor an .html file. Name one of those for the report.")
    if os.path.lexists(path) and not is_report(path):
        raise InputError(
            f"{path} exists and is not a report, so it is not overwritten. Name another file with --out."
        )
    nearest = nearest_existing(Path(os.path.realpath(path)).parent)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write to {nearest}. Name another file for the report with --out.")
    return path


def write_report(page: str, path: Path) -> None:
    target = Path(os.path.realpath(report_file(path)))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_whole(target, page.encode())
    except OSError as error:
        raise InputError(
            f"Cannot write {path} ({error.strerror}). Name another file for the report with --out."
        ) from None
