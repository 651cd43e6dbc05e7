"""Writes a design's folder without ever losing someone's work."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from gradchain.hwgen.design.bitstreams import is_product
from gradchain.hwgen.design.checksums import digest
from gradchain.hwgen.design.origin import Origin, read_origin
from gradchain.hwgen.manifest import FILE_NAME, Manifest, read_manifest
from gradchain.hwgen.support.claim import claim
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import SCRATCH, move_files, remove_files, staged
from gradchain.hwgen.support.report_file import REPORT_FILE, is_report

# `verify` leaves these in a design. A new design makes them stale, so they are replaced with the rest.
RESULTS_FOLDER = "verification"
JUNIT_FILE = "junit.xml"
WAVEFORM_FOLDER = "waveforms"
# Holds the manifest while files come and go. The folder is then no design, and its files are still known.
_ASIDE = f"{SCRATCH}manifest"


class DesignFolder:
    """This is where a design is to go. Making one refuses what can be refused, and notes what is there."""

    def __init__(self, path: Path) -> None:
        self.path, self._found = path, _earlier_design(path)
        replaceable_files(path)

    def check_unchanged(self) -> None:
        """The design that was there at the start is the only one that the user meant to replace."""
        if _earlier_design(self.path) != self._found:
            raise InputError(
                f"Another command has written a design to {self.path} meanwhile. "
                "Name another folder, or run this again to replace it."
            )


def check_current(design: Path, manifest: Manifest) -> None:
    """Keeps what was made from one design out of the folder of the next."""
    if read_manifest(design) != manifest:
        raise InputError(f"Another command has changed the design in {design} meanwhile. Run this again.")


def replaceable_files(out: Path) -> list[Path]:
    """Lists the files of an untouched earlier design in `out`. What was built stays; the rest is refused."""
    try:
        if out.exists() and not out.is_dir():
            raise InputError(f"{out} is a file. Name a new or empty folder for the design.")
        earlier, present = _earlier_design(out), []
        # Each is checked as it is found, because `out` may be somebody's whole home folder.
        for path in out.rglob("*"):
            within = path.relative_to(out)
            if f"/{SCRATCH}" in f"/{within}" or (earlier and is_product(within.as_posix())):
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


def _check_replaceable(out: Path, path: Path, earlier: Origin | None) -> None:
    name = path.relative_to(out).as_posix()
    if earlier and _is_result(name):
        return
    if earlier is None or path.is_symlink() or not (name in earlier.files or name == FILE_NAME):
        raise InputError(
            f"{out} holds {name}, which gradchain did not generate. "
            "Name a new or empty folder, or move that file away."
        )
    if earlier.edited if name == FILE_NAME else digest(path.read_bytes()) != earlier.files[name]:
        doomed = "the design" if name == FILE_NAME else "that file"
        raise InputError(
            f"{path} has been edited since it was generated. "
            f"Name another folder, or delete {doomed} to give up the edits."
        )


def _is_result(name: str) -> bool:
    folder, _, file = name.rpartition("/")
    is_waveform = folder == f"{RESULTS_FOLDER}/{WAVEFORM_FOLDER}" and file.endswith(".vcd")
    return is_waveform or (folder, file) == (RESULTS_FOLDER, JUNIT_FILE)


def _earlier_design(folder: Path) -> Origin | None:
    """Reads a design of any format."""
    for place in (folder, folder / _ASIDE):
        with suppress(InputError):
            return read_origin(place)
    return None


def write_design(files: Mapping[str, str | bytes], out: Path | DesignFolder) -> None:
    """An earlier design stays whole until all of the new one is on the disk."""
    folder = out if isinstance(out, DesignFolder) else DesignFolder(out)
    try:
        with claim(folder.path, "generate"):
            folder.check_unchanged()
            stale = replaceable_files(folder.path)
            with staged(folder.path, files) as staging:
                _exchange(stale, files.keys(), staging, folder.path)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder.path}: {error.strerror}. "
            "Name a folder that you can write to and that has room."
        ) from None


def _exchange(stale: list[Path], names: Collection[str], staging: Path, out: Path) -> None:
    """Wherever this stops, the folder holds a whole design or no manifest, and can be generated again."""
    aside, earlier = out / _ASIDE, _earlier_design(out)
    # A command that was killed here may have emptied a layer's folder, and not yet removed it.
    folders = {(out / name).parent for name in earlier.files} if earlier else set()
    for path in folders.intersection(out.rglob("*")):
        with suppress(OSError):
            path.rmdir()
    if out / FILE_NAME in stale:
        move_files([FILE_NAME], out, aside)
    remove_files([path.relative_to(out).as_posix() for path in stale], out)
    move_files([FILE_NAME], staging, aside)
    move_files((name for name in names if name != FILE_NAME), staging, out)
    move_files([FILE_NAME], aside, out)
    aside.rmdir()
