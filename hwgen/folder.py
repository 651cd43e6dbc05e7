"""Writes a design's folder without ever losing someone's work."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from gradchain.hwgen.bitstreams import is_product
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.manifest import FILE_NAME, Manifest, read_manifest
from gradchain.hwgen.report.files import REPORT_FILE, is_report
from gradchain.hwgen.seal import digest, is_edited

# What `verify` leaves in a design. A new design makes it stale, so it is replaced with the rest.
RESULTS_FOLDER = "verification"
JUNIT_FILE = "junit.xml"
WAVEFORM_FOLDER = "waveforms"
_STAGING_FOLDER = ".gradchain-partial"  # left behind only if a write was killed


def replaceable_files(out: Path) -> list[Path]:
    """The files of an untouched earlier design in `out`. What was built stays; the rest is refused."""
    try:
        if out.exists() and not out.is_dir():
            raise InputError(f"{out} is a file. Name a new or empty folder for the design.")
        earlier, present = _earlier_design(out), []
        # Each is checked as it is found, because `out` may be somebody's whole home folder.
        for path in out.rglob("*"):
            within = path.relative_to(out)
            if within.parts[0] == _STAGING_FOLDER or (earlier and is_product(within.as_posix())):
                continue
            if is_report(path):
                # The design's own is about to be stale. Any other stays.
                present += [path] if earlier and path == out / REPORT_FILE else []
                continue
            if path.is_symlink() or not path.is_dir():
                _check_replaceable(out, path, earlier)
                present.append(path)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or out}: {error.strerror}. Name a new or empty folder."
        ) from None
    return sorted(present)


def _check_replaceable(out: Path, path: Path, earlier: Manifest | None) -> None:
    name = path.relative_to(out).as_posix()
    if earlier and _is_result(name):
        return
    if earlier is None or path.is_symlink() or not (name in earlier.files or name == FILE_NAME):
        raise InputError(
            f"{out} holds {name}, which gradchain did not generate. "
            "Name a new or empty folder, or move that file away."
        )
    if is_edited(earlier) if name == FILE_NAME else digest(path.read_bytes()) != earlier.files[name]:
        doomed = "the design" if name == FILE_NAME else "that file"
        raise InputError(
            f"{path} has been edited since it was generated. "
            f"Name another folder, or delete {doomed} to give up the edits."
        )


def _is_result(name: str) -> bool:
    folder, _, file = name.rpartition("/")
    is_waveform = folder == f"{RESULTS_FOLDER}/{WAVEFORM_FOLDER}" and file.endswith(".vcd")
    return is_waveform or (folder, file) == (RESULTS_FOLDER, JUNIT_FILE)


def _earlier_design(folder: Path) -> Manifest | None:
    try:
        return read_manifest(folder)
    except InputError:
        return None


def write_design(files: Mapping[str, str | bytes], out: Path) -> None:
    """An earlier design stays whole until all of the new one is on the disk."""
    stale, staging = replaceable_files(out), out / _STAGING_FOLDER
    shutil.rmtree(staging, ignore_errors=True)
    try:
        for name, content in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_bytes(content.encode() if isinstance(content, str) else content)
        # The manifest is the last to go and the first to come, so an interrupted move can be replaced.
        for path in sorted(stale, key=lambda path: path.name == FILE_NAME):
            path.unlink()
            for folder in path.relative_to(out).parents[:-1]:
                if not any((out / folder).iterdir()):
                    (out / folder).rmdir()
        for name in sorted(files, key=lambda name: name != FILE_NAME):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(out / name)
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror}. Name a folder that you can write to and that has room."
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
