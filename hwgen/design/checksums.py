"""Computes the hashes by which a design's files and its manifest are known to be as generated."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from gradchain.hwgen.manifest import FILE_NAME, Manifest
from gradchain.hwgen.support.errors import InputError

_Content = TypeVar("_Content", bound=str | bytes)


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def sealed(manifest: Manifest) -> Manifest:
    return manifest.model_copy(update={"seal": digest(manifest.model_dump_json(exclude={"seal"}))})


def is_edited(manifest: Manifest) -> bool:
    return manifest.seal != sealed(manifest).seal


def manifest_text(manifest: Manifest) -> str:
    return manifest.model_dump_json(indent=1) + "\n"


def with_files(files: Mapping[str, _Content], added: Mapping[str, _Content]) -> dict[str, _Content | str]:
    """Adds files to a design's, and lists them in its manifest."""
    manifest = Manifest.model_validate_json(files[FILE_NAME])
    hashes = manifest.files | {name: digest(content) for name, content in added.items()}
    listed = manifest.model_copy(update={"files": dict(sorted(hashes.items()))})
    return {**files, **added, FILE_NAME: manifest_text(sealed(listed))}


def check_unchanged(design: Path, manifest: Manifest, name: str, remedy: str) -> None:
    path = design / name
    try:
        if digest(path.read_bytes()) != manifest.files[name]:
            raise InputError(f"{path} has changed since it was generated. {remedy}")
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). {remedy}") from None
