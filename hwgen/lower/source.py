"""Reads a kernel's C++ and parses it as C.

What kernel.h provides is respelt, on the same lines, as C that no kernel may contain:

    Stream<T, N> &port         volatile T port[N]
    RAM(T, name, [D], gap)     register T name[D] = gap
    INT(bits)                  enum { INT = (bits) }
    EVERY_CYCLE                while (EVERY_CYCLE)

The hints for the emulator become what they are in hardware. Of the pragmas,
only one that puts a RAM in UltraRAM is kept, as `#pragma ultra name`.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from pycparser import c_ast, c_parser  # type: ignore[import-untyped]

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.lower.errors import Location, LoweringError
from gradchain.hwgen.lower.integers import PROMISES, TYPES

_COMMENT_OR_STRING = re.compile(r'//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)\s*(.*?)\s*")
_RESERVED = frozenset({"volatile", "register", "while"})
_STREAM = re.compile(r"\bStream\s*<(\s*\w+\s*),([^;{}]*?)>(\s*)&(\s*\w+)")
_ULTRA = re.compile(r"HLS\s+bind_storage\b(?=.*\bimpl\s*=\s*uram\b).*\bvariable\s*=\s*(\w+).*", re.IGNORECASE)
_HINTS = {  # each one's number of arguments, and its meaning
    "EMULATOR_REPEATS_WHILE": (1, " "),
    "EMULATOR_REPEATS_PER_BEAT": (3, " "),
    "FOR_SOME": (4, "for (int {0} = 0; {0} < ({1}); {0}++)"),
    "WAS_WRITTEN": (1, "({})"),
    "DEEPER": (1, "({})"),
    "COPY_OVERLAP": (
        5,
        "for (int gc_l = 0; gc_l < ({1}); gc_l++) "
        "if (({4}) + gc_l >= 0 && ({4}) + gc_l < ({3})) {0}[gc_l] = {2}[({4}) + gc_l]",
    ),
}
_PRELUDE = "".join(f"typedef int {name};" for name in TYPES if name != "int")


def parse(path: Path, include_folders: Sequence[Path]) -> c_ast.FileAST:
    reader = _Reader(include_folders)
    text = "\n".join(reader.lines(path))
    try:
        tree: c_ast.FileAST = c_parser.CParser().parse(f"{_PRELUDE}\n{text}\n", str(path))
    except c_parser.ParseError as error:
        found = re.fullmatch(r"(.*?):(\d+)(?::\d+)?: (.*)", str(error), re.DOTALL)
        where = _marked(found[1], int(found[2])) if found else reader.last
        detail = found[3] if found else str(error).rpartition(": ")[2]
        raise LoweringError(where, f"this is not in the kernels' subset of C ({detail})") from None
    del tree.ext[: _PRELUDE.count(";")]
    return tree


def words(path: Path, include_folders: Sequence[Path]) -> list[str]:
    """The code that `parse` would see, split at white space. Comments and line numbers are gone."""
    lines = _Reader(include_folders).lines(path)
    return [word for line in lines if not line.startswith("# ") for word in line.split()]


def read_source(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read the kernel source {path}: {error}") from None


def code_lines(path: Path) -> list[str]:
    """A file's lines, without their comments."""
    return _COMMENT_OR_STRING.sub(_blank_comment, read_source(path)).split("\n")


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


class _Reader:
    """The preprocessor. The only macros are empty ones, for include guards."""

    def __init__(self, include_folders: Sequence[Path]) -> None:
        self.include_folders = include_folders
        self.open_files: list[Path] = []
        self.included_once: set[Path] = set()
        self.guards: set[str] = set()
        self.last = Location("", 1)

    def lines(self, path: Path) -> Iterator[str]:
        written = code_lines(path)
        self.open_files.append(path.resolve())
        code: list[str] = []
        includes: dict[int, list[str]] = {}
        conditions: list[_Condition] = []
        for number, line in enumerate(written, 1):
            where = Location(str(path), number)
            active = all(taken for taken, _ in conditions)
            directive = _DIRECTIVE.fullmatch(line)
            code.append(line if active and not directive else "")
            for word in re.findall(r'"[^"]*"|\w+', code[-1]):
                if word in _RESERVED or word in self.guards:
                    raise LoweringError(where, f"`{word}` is not supported here")
            if not directive:
                continue
            word, rest = directive.groups()
            if word in ("ifdef", "ifndef", "else", "endif"):
                self._branch(word, rest, where, conditions)
            elif word == "define" and active and rest.isidentifier():
                self.guards.add(rest)
            elif word.startswith(("if", "elif")) or (active and word not in ("pragma", "include")):
                raise LoweringError(where, f"#{word} is not supported")
            elif active and word == "include":
                includes[number] = list(self._include(rest, path, where))
            elif active and rest == "once":
                self.included_once.add(path.resolve())
            elif active and (ultra := _ULTRA.fullmatch(rest)):
                code[-1] = f"#pragma ultra {ultra[1]}"
        if conditions:
            raise LoweringError(conditions[-1].opened, "this #ifdef has no #endif")
        self.open_files.pop()
        self.last = Location(str(path), "\n".join(written).rstrip().count("\n") + 1)
        yield _marker(path, 1)
        for number, line in enumerate(_respell("\n".join(code)).split("\n"), 1):
            yield from [*includes[number], _marker(path, number + 1)] if number in includes else [line]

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
    """Encoded, because a folder's name may hold anything."""
    return f'# {line} "{quote(bytes(path))}"'


def _marked(file: str, line: int) -> Location:
    return Location(os.fsdecode(unquote_to_bytes(file)), line)


def _blank_comment(found: re.Match[str]) -> str:
    return found[0] if found[0].startswith('"') else " " + "\n" * found[0].count("\n")


def _respell(text: str) -> str:
    text = _STREAM.sub(r"volatile \1 \3\4[\2]", text)
    text = _replace_calls(text, "RAM", _ram)
    for promise in PROMISES:
        text = _replace_calls(text, promise, _promise)
    for hint in _HINTS:
        text = _replace_calls(text, hint, _hint)
    text = re.sub(r"\bstatic_assert\b", "_Static_assert", text)
    return re.sub(r"\bEVERY_CYCLE\b", "while (EVERY_CYCLE)", text)


def _ram(macro: str, arguments: list[str]) -> str | None:
    return "register {} {}{} = {}".format(*arguments) if len(arguments) == 4 else None


def _promise(macro: str, arguments: list[str]) -> str | None:
    return f"enum {{ {macro} = ({arguments[0]}) }}" if len(arguments) == 1 else None


def _hint(macro: str, arguments: list[str]) -> str | None:
    count, meaning = _HINTS[macro]
    if len(arguments) != count:
        return None
    lines = "".join(arguments).count("\n")
    return meaning.format(*(argument.replace("\n", " ") for argument in arguments)) + "\n" * lines


def _replace_calls(text: str, macro: str, replace: Callable[[str, list[str]], str | None]) -> str:
    """Expand each use of a macro. A malformed one stays, for the parser to refuse."""
    for call in reversed(list(re.finditer(rf"\b{macro}[ \t]*\(", text))):
        depth, start, arguments = 0, call.end(), []
        for mark in re.compile(r"[(),]").finditer(text, start):
            depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
            if depth < 0 or (depth == 0 and mark[0] == ","):
                arguments.append(text[start : mark.start()])
                start = mark.end()
            if depth < 0:
                if expansion := replace(macro, arguments):
                    text = text[: call.start()] + expansion + text[start:]
                break
    return text
