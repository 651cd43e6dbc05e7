"""Parses a kernel's file piece by piece. Most pieces recur, and parsing is the slowest part of tracing."""

import re
from functools import lru_cache
from pathlib import Path

from pycparser import c_ast, c_parser  # type: ignore[import-untyped]

from gradchain.hwgen.lower.integers import TYPES
from gradchain.hwgen.lower.source import words

_REMEMBERED_PIECES = 4096
_PRAGMA = re.compile(r"#pragma \w+ \w+")
_TYPE = re.compile(rf"\b(?:{'|'.join(name for name in TYPES if name != 'int')})\b")


def split(source: Path, include_folder: Path) -> list[tuple[str, str]]:
    """What is at file scope, with the kernel last: each function's head and body, or else a declaration."""
    text = _PRAGMA.sub("", " ".join(words(source, [include_folder])))
    pieces, start, opened, depth = [], 0, 0, 0
    for mark in re.finditer(r"[{};]", text):
        if mark[0] == "{":
            opened, depth = opened if depth else mark.start(), depth + 1
        elif mark[0] == "}":
            depth -= 1
            if not depth and (head := text[start:opened].strip()).endswith(")"):
                pieces.append((head, text[opened : mark.end()]))
                start = mark.end()
        elif not depth:
            pieces.append(("", text[start : mark.end()].strip()))
            start = mark.end()
    return sorted(pieces, key=lambda piece: piece[0].startswith("void "))


def parse_piece(text: str) -> c_ast.Node:
    prelude = "".join(f"typedef int {name};" for name in set(_TYPE.findall(text)))
    return c_parser.CParser().parse(prelude + text).ext[-1]


@lru_cache(maxsize=_REMEMBERED_PIECES)
def parse_shared(text: str) -> c_ast.Node:
    """The result must not be changed."""
    return parse_piece(text)
