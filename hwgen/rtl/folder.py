"""Keeps the Verilog in a design's folder, which is derived from the C++ beside it and must never disagree."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from gradchain.hwgen.design.checksums import digest, is_edited, manifest_text, sealed
from gradchain.hwgen.design.folder import check_current, write_design
from gradchain.hwgen.manifest import FILE_NAME, Manifest, read_manifest
from gradchain.hwgen.render import render
from gradchain.hwgen.rtl.design import DesignRtl
from gradchain.hwgen.support.claim import claim
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import move_files, remove_files, staged

VERILOG_FOLDER = "rtl"


def open_rtl(design: Path, manifest: Manifest) -> DesignRtl:
    """Opens a design for checks, and refuses one whose Verilog is not what its C++ now lowers to."""
    rtl = DesignRtl(design, manifest)
    if _listed(manifest):
        for name, text in _verilog(rtl).items():
            path = design / name
            if not path.is_file() or path.read_bytes() != text.encode():
                raise InputError(
                    f"{path} is not what the design's C++ lowers to, so a check would not cover it. "
                    f"Make edits in the C++, then run `gradchain lower {design}`."
                )
    return rtl


def with_verilog(files: Mapping[str, str]) -> dict[str, str]:
    """Returns a design's files with their Verilog added."""
    with TemporaryDirectory() as scratch:
        design = Path(scratch)
        write_design(files, design)
        try:
            return {**files, **_verilog_and_manifest(design, read_manifest(design))}
        except InputError as error:
            message = str(error).replace(f"{design}/", "")
            raise InputError(f"{message}\nTo read that file, generate with --target vitis.") from None


def rewrite_verilog(design: Path, manifest: Manifest) -> None:
    """Writes the Verilog of the C++ as it now is. Verilog that someone has edited is not overwritten."""
    try:
        with claim(design, "lower"):
            check_current(design, manifest)
            files, earlier = _verilog_and_manifest(design, manifest), _listed(manifest)
            _check_unedited(design, files, earlier)
            with staged(design, files) as staging:
                remove_files(earlier.keys() - files.keys(), design)
                move_files(files, staging, design)  # the manifest is the last
    except OSError as error:
        raise InputError(
            f"Cannot write to {design}: {error.strerror}. "
            "Make room, or copy the design to a folder of your own."
        ) from None


def _check_unedited(design: Path, files: Mapping[str, str], earlier: Mapping[str, str]) -> None:
    for name in sorted({*files, *earlier} - {FILE_NAME}):
        path = design / name
        known = (earlier.get(name), digest(files.get(name, "")))
        if path.exists() and digest(path.read_bytes()) not in known:
            raise InputError(
                f"{path} is not as gradchain wrote it. Move the edits into the C++, and delete that file."
            )


def _listed(manifest: Manifest) -> dict[str, str]:
    return {
        name: hashed
        for name, hashed in manifest.files.items()
        if name.startswith(f"{VERILOG_FOLDER}/") and ".." not in name
    }


def _verilog(rtl: DesignRtl) -> dict[str, str]:
    files: dict[str, str] = {}
    # A module lies in a folder like that of the C++ that it is named after.
    folders = {f"{group.name}.sv": f"{group.source.parent.name}/" for group in rtl.distinct}
    for board in rtl.manifest.boards:
        modules = {folders.get(name, "") + name: text for name, text in rtl.board_files(board).items()}
        files |= modules | {f"{board.name}.f": render("rtl/files.f.j2", name=board.name, files=modules)}
    return {f"{VERILOG_FOLDER}/{name}": text for name, text in files.items()}


def _verilog_and_manifest(design: Path, manifest: Manifest) -> dict[str, str]:
    files, earlier = _verilog(DesignRtl(design, manifest)), _listed(manifest)
    hashes = {name: hashed for name, hashed in manifest.files.items() if name not in earlier}
    hashes |= {name: digest(text) for name, text in files.items()}
    updated = manifest.model_copy(update={"files": dict(sorted(hashes.items()))})
    # A new seal would hide the user's edits from `generate`.
    return files | {FILE_NAME: manifest_text(updated if is_edited(manifest) else sealed(updated))}
