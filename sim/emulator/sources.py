"""Gathers the text to compile: a design's files as they are on disk, and a table of its ports."""

import posixpath
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import get_args

from gradchain.hwgen.boards import Board
from gradchain.hwgen.frontend.tokens import Code, Edit
from gradchain.hwgen.manifest import DspType, Manifest
from gradchain.hwgen.render import BUILT_IN, TEMPLATES
from gradchain.hwgen.support.errors import InputError
from gradchain.sim.emulator.ports import port_table

HERE = Path(__file__).parent
INCLUDE_FOLDER = "include"
PRIMITIVES = f"{INCLUDE_FOLDER}/kernel.h"
PORT_TABLE = "gradchain_design.cpp"
# The headers are rendered for 16 bits, and for 8 with each way of packing a DSP.
ARITHMETIC_FORMS = {
    (None, 16),
    *((Board.model_construct(dsp_type=it).packing, 8) for it in get_args(DspType)),
}


class Sources:
    """Each file is read once, so what is hashed is what is compiled."""

    def __init__(self, design: Path, manifest: Manifest, *, exact: bool) -> None:
        self.design = design
        self.exact = exact
        self._find = cache(self._search)
        self._includes: dict[str, list[str]] = {}
        self.texts = {PORT_TABLE: port_table(manifest, exact=exact)}
        self.read(PRIMITIVES)

    def closure(self, file: str) -> dict[str, str]:
        """Returns the text of a file, and of all that it includes from the design."""
        found: dict[str, str] = {}
        waiting = [file]
        while waiting:
            name = waiting.pop()
            if name not in found:
                found[name] = self.read(name)
                if name not in self._includes:
                    named = filter(None, (directive.header for directive in Code(found[name]).directives))
                    headers = (self._find(header, posixpath.dirname(name)) for header in named)
                    self._includes[name] = list(filter(None, headers))
                waiting += self._includes[name]
        return found

    @property
    def has_built_in_headers(self) -> bool:
        """Says whether the arithmetic's headers are those that gradchain's own templates give."""
        return all(
            Code(self.read(name)).essence() in _built_in_forms(name)
            for name in (f"{INCLUDE_FOLDER}/{path.stem}" for path in TEMPLATES.glob(f"{INCLUDE_FOLDER}/*.j2"))
            if (self.design / name).is_file()
        )

    def _search(self, header: str, own_folder: str) -> str | None:
        for folder in (own_folder, INCLUDE_FOLDER):
            name = posixpath.normpath(posixpath.join(folder, header))
            if name in self.texts or (self.design / name).is_file():
                return name
        return None

    def read(self, name: str) -> str:
        if name not in self.texts:
            if posixpath.isabs(name) or ".." in name.split("/"):
                raise InputError(f"{name} lies outside the design {self.design}. Move it into the design.")
            try:
                text = (self.design / name).read_text("utf-8-sig", errors="replace")
            except OSError as error:
                raise InputError(
                    f"Cannot read {self.design / name} ({error.strerror}). Generate the design again."
                ) from None
            self.texts[name] = _with_plain_choices(text) if self.exact else text
        return self.texts[name]


@cache
def _built_in_forms(header: str) -> set[tuple[str, ...]]:
    texts = (BUILT_IN.render(f"{header}.j2", packing=how, bits=bits) for how, bits in ARITHMETIC_FORMS)
    return {Code(text).essence() for text in texts}


def write_texts(texts: Mapping[str, str], folder: Path) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def _with_plain_choices(text: str) -> str:
    """Puts a unary plus before both results of every `?:`. Lane in checked_ram.h says why."""
    code, edits, open_choices = Code(text), [], 0
    for mark in code.find("?", ":"):
        if mark.text == "?" or open_choices:
            open_choices += 1 if mark.text == "?" else -1
            edits.append(Edit(mark.end, mark.end, " + "))
    return code.edited(edits)
