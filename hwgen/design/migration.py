"""A design of an earlier format migrates by being generated again, never over anyone's edits or builds."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from gradchain.hwgen.design.bitstreams import BUILD_FOLDER, is_product
from gradchain.hwgen.design.checksums import digest, with_files
from gradchain.hwgen.design.origin import Origin, read_origin
from gradchain.hwgen.manifest import FILE_NAME, FORMAT
from gradchain.hwgen.support.claim import claim
from gradchain.hwgen.support.errors import InputError, log
from gradchain.hwgen.support.files import move_files, remove_files, staged, write_whole

Files = Mapping[str, str | bytes]

_WEIGHTS = ".safetensors"  # These files have formats of their own, and pass on unchanged.


def migrate(design: Path, generated: Callable[[Origin], Files]) -> None:
    """Puts today's files in the place of the old ones, which it keeps in an archive. All else stays."""
    try:
        with claim(design, "migration", wait=True):
            origin = read_origin(design)
            if origin.format < FORMAT:  # or another command has just done it
                _migrate(design, origin, generated)
    except OSError as error:
        raise _refusal(design, f"it cannot be changed ({error.strerror})") from None


def _migrate(design: Path, origin: Origin, generated: Callable[[Origin], Files]) -> None:
    check_templates(design, origin, _new_folder(design), given=False)
    present = [path.relative_to(design).as_posix() for path in design.rglob("*")]
    # The design's own build folder has only test vectors and the like.
    if built := [name for name in present if is_product(name) and not name.startswith(BUILD_FOLDER)]:
        raise _refusal(design, f"{min(built)} was built from it")
    try:
        files = generated(origin)
    except InputError as error:
        raise _refusal(design, f"its own options fail: {str(error).rstrip('.')}") from None
    if edited := _edited(design, origin, files):
        raise _refusal(design, f"{edited[0]} has been edited")
    sources = [name for name in present if name in origin.files and not name.endswith(_WEIGHTS)]
    archive = f"format{origin.format}.zip"
    added: Files = {archive: _archive(design, archive, sources)}
    # The archive is the first to arrive.
    _replace(design, {**added, **with_files(files, added)}, sources)
    notice = (
        f"An earlier release wrote {design}, so it has been generated again. {archive} has its old sources."
    )
    log.warning("%s", " ".join([notice, *_unknown_templates(design, origin)]))


def stored_weights(design: Path, origin: Origin) -> dict[str, bytes]:
    """Returns the starting weights, and what a run trained."""
    found = {
        path.name: path.read_bytes() for path in design.glob(f"*{_WEIGHTS}") if path.name in origin.files
    }
    for name, hashed in origin.files.items():
        if name.endswith(_WEIGHTS) and digest(found.get(name, b"")) != hashed:
            raise InputError(
                f"{design / name} is missing, or has changed since it was generated. "
                "Put it back, or generate the design again from the model or the run."
            )
    return found


def check_templates(design: Path, origin: Origin, out: Path, *, given: bool) -> None:
    if origin.templates and not given:
        raise InputError(
            f"{design} was made with your own {', '.join(origin.templates)}. To generate it again, "
            f"run `{_command(design, out)} --templates FOLDER`."
        )


def left_behind(design: Path, origin: Origin, files: Files, *, templates_given: bool) -> list[str]:
    """Returns what the user may have put into a design, and `files` lack."""
    edited = [name for name in _edited(design, origin, files) if name in origin.files]
    lines = [f"The new design lacks the edits to {_some(edited)} in {design}."] if edited else []
    return lines if templates_given else lines + _unknown_templates(design, origin)


def _unknown_templates(design: Path, origin: Origin) -> list[str]:
    """Every source differs between releases, so no file can show whether a user's templates made it."""
    notice = (
        f"The earlier release did not record whether {design} was made with --templates. "
        f"If it was, run `{_command(design, _new_folder(design))} --templates FOLDER`."
    )
    return [notice] if origin.templates is None else []


def _edited(design: Path, origin: Origin, files: Files) -> list[str]:
    """Lists files that are neither as they were generated, nor as an interrupted migration left them."""
    return [FILE_NAME] * origin.edited + [
        name
        for name in sorted({*origin.files, *files} - {FILE_NAME})
        if (design / name).is_file()
        and digest((design / name).read_bytes()) not in (origin.files.get(name), digest(files.get(name, "")))
    ]


def _archive(design: Path, name: str, sources: list[str]) -> bytes:
    """The same design always gives the same bytes, so copies on several hosts stay alike."""
    if (design / name).exists():
        with suppress(BadZipFile, KeyError), ZipFile(design / name) as earlier:
            if earlier.read(FILE_NAME) == (design / FILE_NAME).read_bytes():  # from an interrupted migration
                return (design / name).read_bytes()
        raise _refusal(design, f"{name} is in the way")
    with ZipFile(packed := BytesIO(), "w") as archive:
        for source in sorted([FILE_NAME, *sources]):
            archive.writestr(ZipInfo(source), (design / source).read_bytes(), ZIP_DEFLATED)
    return packed.getvalue()


def _replace(design: Path, files: Files, old: list[str]) -> None:
    """The weights never move and the manifest comes last, so an interrupted migration can start again."""
    sources = {
        name: text for name, text in files.items() if name != FILE_NAME and not name.endswith(_WEIGHTS)
    }
    with staged(design, sources) as staging:
        move_files(sources, staging, design)
    remove_files(set(old) - files.keys(), design)
    manifest = files[FILE_NAME]
    write_whole(design / FILE_NAME, manifest.encode() if isinstance(manifest, str) else manifest)


def _refusal(design: Path, cause: str) -> InputError:
    return InputError(
        f"An earlier release wrote {design}, so it has to be generated again, and {cause}. "
        f"Run `{_command(design, _new_folder(design))}`, which takes other options too, and use that folder."
    )


def _command(design: Path, out: Path) -> str:
    return shlex.join(["gradchain", "generate", str(design), "--out", str(out)])


def _new_folder(design: Path) -> Path:
    return Path(f"{design.resolve().name}-format{FORMAT}")


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more files" if len(names) > 3 else "")
