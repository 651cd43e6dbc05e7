"""Parses a kernel and its headers as C, with pycparser.

What kernel.h provides is respelt, on the same lines, as C that no kernel may contain. `Stream<T, N> &port`
becomes `volatile T port[N]`, and the rest is in the tables below. The emulator's hints become what they are
in hardware. The only pragma that is kept puts a RAM in UltraRAM, and becomes `#pragma ultra name`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from pycparser import c_ast, c_parser  # type: ignore[import-untyped]

from gradchain.hwgen.frontend.declarations import PROMISES, Macro, Ram, hints
from gradchain.hwgen.frontend.errors import Location, LoweringError
from gradchain.hwgen.frontend.tokens import Code, Directive, Edit, outline, uncommented
from gradchain.hwgen.support.errors import InputError

_REMEMBERED_PARTS = 4096
_RESERVED = ("volatile", "register", "while")
_TYPES = ("bool", *(f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)))
_WORDS = {"static_assert": "_Static_assert", "EVERY_CYCLE": "while (EVERY_CYCLE)"}
_MACROS = {
    "RAM": Macro(list(Ram._fields), Code("register type name shape = distance")),
    **{promise: Macro(["size"], Code(f"enum {{ {promise} = (size) }}")) for promise in PROMISES},
    **hints(),
}


def parse(path: Path, include_folders: Sequence[Path]) -> c_ast.FileAST:
    reader = _Preprocessor(include_folders)
    try:
        return c_ast.FileAST(parse_text("\n".join(reader.lines(path))))
    except c_parser.ParseError as error:
        found = re.fullmatch(r"(.*?):(\d+)(?::\d+)?: (.*)", str(error), re.DOTALL)
        where = _marked(found[1], int(found[2])) if found else reader.last
        detail = found[3] if found else str(error).rpartition(": ")[2]
        raise LoweringError(where, f"this is not in the kernels' subset of C ({detail})") from None


def parse_text(text: str) -> list[c_ast.Node]:
    """Returns the declarations in some preprocessed text, or raises pycparser's own error."""
    types = [f"typedef int {name};" for name in _TYPES if name in text]
    return list(c_parser.CParser().parse(f"{''.join(types)}\n{text}\n").ext[len(types) :])


def preprocessed(path: Path, include_folders: Sequence[Path]) -> str:
    """Returns the code that `parse` would see, without its layout and its line numbers."""
    lines = (line for line in _Preprocessor(include_folders).lines(path) if not line.startswith("# "))
    return " ".join(f"\n{it}\n" if it.startswith("#") else " ".join(it.split()) for it in lines if it.strip())


def read_source(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the kernel source {path}: {error}") from None


def location(syntax: c_ast.Node) -> Location:
    # pycparser leaves a few kinds of node without a position.
    placed = next(part for part in walk(syntax) if part.coord is not None)
    return _marked(placed.coord.file, placed.coord.line)


def walk(syntax: c_ast.Node) -> Iterator[c_ast.Node]:
    yield syntax
    for _, child in syntax.children():
        yield from walk(child)


class _Condition(NamedTuple):
    taken: bool
    opened: Location


class _Preprocessor:
    """Follows includes and conditions. The only macros that a kernel defines are empty include guards."""

    def __init__(self, include_folders: Sequence[Path]) -> None:
        self.include_folders = include_folders
        self.open_files: list[Path] = []
        self.included_once: set[Path] = set()
        self.guards: set[str] = set()
        self.last = Location("", 1)

    def lines(self, path: Path) -> Iterator[str]:
        code = Code(read_source(path))
        self.open_files.append(path.resolve())
        blanks: list[Edit] = []
        inserted: dict[int, list[str]] = {}
        conditions: list[_Condition] = []
        active, done = True, 0
        for directive in code.directives:
            where = Location(str(path), code.line(directive.start))
            blanks.append(_on_same_lines(code, directive.start if active else done, directive.end, ""))
            if directive.word in ("ifdef", "ifndef", "else", "endif"):
                self._branch(directive.word, directive.rest, where, conditions)
            elif active or directive.word.startswith(("if", "elif")):
                inserted[where.line] = self._follow(directive, path, where)
            active, done = all(taken for taken, _ in conditions), directive.end
        if conditions:
            raise LoweringError(conditions[-1].opened, "this #ifdef has no #endif")
        self.open_files.pop()
        code = Code(uncommented(code.edited(blanks)))
        for word in code.find(*_RESERVED, *self.guards):
            where = Location(str(path), code.line(word.start))
            raise LoweringError(where, f"`{word.text}` is not supported here")
        self.last = Location(str(path), code.line(len(code.text.rstrip())))
        yield _marker(path, 1)
        text = "".join(_respelt(part) for parts in outline(code.text) for part in parts)
        for number, line in enumerate(text.split("\n"), 1):
            yield from [*inserted[number], _marker(path, number + 1)] if inserted.get(number) else [line]

    def _follow(self, directive: Directive, path: Path, where: Location) -> list[str]:
        """Returns the lines that take a directive's place."""
        word, rest = directive.word, directive.rest
        if word == "include":
            return list(self._include(rest, path, where))
        if word == "define" and rest.isidentifier():
            self.guards.add(rest)
        elif word != "pragma":
            raise LoweringError(where, f"#{word} is not supported")
        elif rest == "once":
            self.included_once.add(path.resolve())
        elif directive.is_for_vitis and "bind_storage" in rest.lower():
            options = {key.lower(): value for key, value in re.findall(r"(\w+) ?= ?(\w+)", rest)}
            if options.get("impl", "").lower() == "uram" and "variable" in options:
                return [f"#pragma ultra {options['variable']}"]
        return []

    def _branch(self, word: str, macro: str, where: Location, conditions: list[_Condition]) -> None:
        if word in ("ifdef", "ifndef"):
            conditions.append(_Condition((macro in self.guards) == (word == "ifdef"), where))
        elif not conditions:
            raise LoweringError(where, f"#{word} has no #ifdef")
        else:
            taken, opened = conditions.pop()
            if word == "else":
                conditions.append(_Condition(not taken, opened))

    def _include(self, operand: str, parent: Path, where: Location) -> Iterator[str]:
        if not re.fullmatch(r'"[^"]+"', operand):
            raise LoweringError(where, f'only #include "..." is supported, not {operand}')
        name = operand[1:-1]
        if name == "kernel.h":
            return
        folders = [parent.parent, *self.include_folders]
        path = next((folder / name for folder in folders if (folder / name).is_file()), None)
        if path is None:
            raise LoweringError(where, f"cannot find {name} in {', '.join(map(str, folders))}")
        if path.resolve() in self.included_once:
            return
        if self.open_files.count(path.resolve()) > 1:  # a guard would have ended it by now
            raise LoweringError(where, f"{name} includes itself")
        yield from self.lines(path)


def _marker(path: Path, line: int) -> str:
    """The path is encoded, because a folder's name may hold anything."""
    return f'# {line} "{quote(bytes(path))}"'


def _marked(file: str, line: int) -> Location:
    return Location(os.fsdecode(unquote_to_bytes(file)), line)


def _on_same_lines(code: Code, start: int, end: int, text: str) -> Edit:
    """Returns an edit that leaves every later line at its number."""
    return Edit(start, end, text.replace("\n", " ") + "\n" * code.text.count("\n", start, end))


@lru_cache(maxsize=_REMEMBERED_PARTS)
def _respelt(text: str) -> str:
    """Respells the primitives. A malformed use of a macro stays as it is, for the parser to refuse."""
    code = Code(text)
    edits = [Edit(word.start, word.end, _WORDS[word.text]) for word in code.find(*_WORDS)]
    for call in code.calls(*_MACROS):
        if len(call.arguments) == len((macro := _MACROS[call.name]).parameters):
            expansion = macro.expanded([_respelt(argument) for argument in call.arguments])
            edits.append(_on_same_lines(code, call.start, call.end, expansion))
    for stream in code.find("Stream"):
        rest = list(stream.onward())
        closing = next((at for at, (a, b) in enumerate(pairwise(rest)) if a.text + b.text == ">&"), 0)
        if closing > 3 and (rest[0].text, rest[2].text) == ("<", ",") and (port := rest[closing + 1].next):
            edits.append(_on_same_lines(code, stream.start, port.start, f"volatile {rest[1].text} "))
            lanes = code.spelling(rest[3:closing]).replace("\n", " ")
            edits.append(Edit(port.start, port.end, f"{port.text}[{lanes}]"))
    return code.edited(edits)
