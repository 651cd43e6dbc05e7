"""Cuts C++ into tokens that know their places and their brackets, and rewrites the text by those places.

Nothing here refuses a text. What is malformed is passed on, for a parser or a compiler to name its line.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

_COMMENT = r"//[^\n]*+(?:(?<=\\)\n[^\n]*+)*+|/\*(?s:.*?)\*/"
_QUOTED = r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])'"""
_DIRECTIVE = rf"#(?:[^\n/\\\"]++|{_COMMENT}|{_QUOTED}|\\\n|[^\n])*+"
_OPERATOR = r"<<=?|>>=?|[-+*/%&|^<>=!]=|\+\+|--|&&|\|\||::|->"
_TOKEN = re.compile(rf"((?:\s++|{_COMMENT}|{_DIRECTIVE})*+)(\d[\w.]*+|\w++|{_QUOTED}|{_OPERATOR}|.|\Z)")
_ASIDE = re.compile(f"{_COMMENT}|{_QUOTED}|{_DIRECTIVE}")
_COMMENT_OR_QUOTED = re.compile(f"{_COMMENT}|{_QUOTED}")
# These two pass over all that lies before the next mark, which is far quicker than making tokens of it.
_TO_BRACE, _TO_BRACE_OR_END = (
    re.compile(rf"""(?:[^{marks}/"'#]++|{_ASIDE.pattern}|[/"'])*+([{marks}]|\Z)""") for marks in ("{}", "{;")
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_REMEMBERED_TEXTS = 256


@dataclass(slots=True, eq=False, repr=False)
class Token:
    """An opening bracket stands for its whole group: it holds the `inner` tokens, and ends with the group."""

    text: str
    start: int
    end: int
    inner: Sequence["Token"] = ()
    next: "Token | None" = None  # It lies within the same brackets.

    def onward(self) -> Iterator["Token"]:
        """Yields the tokens that follow this one within the same brackets."""
        token = self.next
        while token:
            yield token
            token = token.next


class Edit(NamedTuple):
    start: int
    end: int
    text: str  # It takes the place of what lies between them.


class Directive(NamedTuple):
    word: str  # It is `include`, for example.
    rest: str  # It is on one line, without comments.
    start: int
    end: int  # The newline is not a part of it.

    @property
    def header(self) -> str | None:
        """Returns the file that an `#include` names, in either kind of quotes."""
        return self.rest[1:-1] if self.word == "include" else None

    @property
    def is_for_vitis(self) -> bool:
        return self.word == "pragma" and self.rest.upper().split()[:1] == ["HLS"]


class Call(NamedTuple):
    """A call is a use of a function or a macro."""

    name: str
    arguments: list[str]  # They are as they were written.
    start: int
    end: int
    brackets: Token


class Code:
    """Holds a file, or a part of one. It is cut into tokens only when a question needs them."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def directives(self) -> list[Directive]:
        found = []
        for aside in _ASIDE.finditer(self.text):
            if aside[0][0] == "#":
                line = uncommented(aside[0][1:]).replace("\\\n", " ")
                word, *rest = re.split(r"\b", " ".join(line.split()), maxsplit=2)[1:] or [""]
                found.append(Directive(word, "".join(rest).strip(), *aside.span()))
        return found

    @property
    def outermost(self) -> list[Token]:
        """Returns the tokens that lie within no brackets."""
        return _tokenised(self.text)[0]

    @property
    def tokens(self) -> list[Token]:
        """Returns every token, in the order of the text. Comments and directives are not tokens."""
        return _tokenised(self.text)[1]

    def find(self, *words: str) -> list[Token]:
        present = {word for word in words if word in self.text}
        return [token for token in self.tokens if token.text in present] if present else []

    def calls(self, *names: str) -> Iterator[Call]:
        for name in self.find(*names):
            if (brackets := name.next) and brackets.text == "(":
                arguments = [self.spelling(argument) for argument in separated(brackets.inner)]
                yield Call(name.text, arguments, name.start, brackets.end, brackets)

    def spelling(self, tokens: Sequence[Token]) -> str:
        return self.text[tokens[0].start : tokens[-1].end] if tokens else ""

    def line(self, place: int) -> int:
        return self.text.count("\n", 0, place) + 1

    def edited(self, edits: Iterable[Edit]) -> str:
        """Returns the text with the edits made. An edit that lies within another is dropped."""
        parts, done = [], 0
        for start, end, text in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
            if start >= done:
                parts += [self.text[done:start], text]
                done = end
        return "".join(parts) + self.text[done:]

    def essence(self) -> tuple[str, ...]:
        """Returns what two texts share if they differ only in layout, comments and pragmas for Vitis."""
        kept = [(it.start, f"#{it.word} {it.rest}") for it in self.directives if not it.is_for_vitis]
        return tuple(word for _, word in sorted(kept + [(token.start, token.text) for token in self.tokens]))


@lru_cache(maxsize=_REMEMBERED_TEXTS)
def _tokenised(text: str) -> tuple[list[Token], list[Token]]:
    """Returns the outermost tokens, and all of them. They are shared, and must not be changed."""
    run: list[Token] = []
    opened: list[tuple[str, list[Token]]] = []  # These runs wait, each for its own closing bracket.
    outermost, every, end, closing = run, [], 0, ""
    for gap, word in _TOKEN.findall(text):
        if not word:
            break
        start = end + len(gap)
        every.append(token := Token(word, start, end := start + len(word)))
        if word == closing:
            closing, run = opened.pop()
            run[-1].end = end
            continue
        if run:
            run[-1].next = token
        run.append(token)
        if word in _CLOSING:
            opened.append((closing, run))
            closing = _CLOSING[word]
            token.inner = run = []
    return outermost, every


def separated(tokens: Iterable[Token]) -> list[list[Token]]:
    """Splits tokens at their commas."""
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.text == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    return parts if parts != [[]] else []


def uncommented(text: str) -> str:
    """Turns each comment into a space, and keeps every line at its number."""
    return _COMMENT_OR_QUOTED.sub(_without_comment, text)


def _without_comment(found: re.Match[str]) -> str:
    return " " + "\n" * found[0].count("\n") if found[0].startswith("/") else found[0]


def outline(text: str) -> Iterator[tuple[str, str]]:
    """Yields each declaration at file scope as a head and a body, which only a function has.

    The parts join up to the whole text. Most of them recur from kernel to kernel, since sizes are constants
    at file scope, so a back end that remembers what it made of each part has few tokens to read.
    """
    start = at = 0
    while (mark := _TO_BRACE_OR_END.match(text, at)) and mark[1]:
        opened, at = mark.span(1)
        depth = int(mark[1] == "{")
        while depth and (brace := _TO_BRACE.match(text, at)):
            depth, at = depth + 1 if brace[1] == "{" else depth - 1, brace.end()
        if mark[1] == ";":
            yield text[start:at], ""
            start = at
        elif text.endswith(") ", 0, opened) or uncommented(text[start:opened]).rstrip().endswith(")"):
            yield text[start:opened], text[opened:at]
            start = at
    yield text[start:], ""
