"""Finds what a kernel's tokens declare: variables, functions, RAMs and hints."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from gradchain.hwgen.frontend.tokens import Code, Edit, Token, separated
from gradchain.hwgen.render import TEMPLATES

PROMISES = ("INT", "UINT", "COUNTER")
STREAM_USES = ("READ", "POLL", "WRITE", "ROOM")
_NOT_TYPES = ("else", "return", "do", "case", "goto")


class Ram(NamedTuple):
    type: str
    name: str
    shape: str
    distance: str


class Macro(NamedTuple):
    parameters: list[str]
    body: Code

    def expanded(self, arguments: Sequence[str]) -> str:
        given = dict(zip(self.parameters, arguments, strict=True))
        return self.body.edited(Edit(it.start, it.end, given[it.text]) for it in self.body.find(*given))


def statements(tokens: Iterable[Token]) -> Iterator[list[Token]]:
    """Splits a block or a file after each semicolon, and after each inner block or function."""
    statement: list[Token] = []
    for token in tokens:
        statement.append(token)
        if token.text == ";" or (token.text == "{" and not any(it.text in ("=", "enum") for it in statement)):
            yield statement
            statement = []


def declared(statement: Sequence[Token]) -> list[Token]:
    """Returns the names that a statement declares, which are none unless it opens with a type and a name."""
    words = []
    for token in statement:
        if token.text.isidentifier():
            words.append(token)
        elif not words or words[-1].text not in PROMISES:
            break
    if words and words[0].text == "enum":
        return words[1:] + [part[0] for it in statement for part in separated(it.inner) if part]
    if len(words) < 2 or words[0].text in _NOT_TYPES:
        return []
    return [words[-1], *(part[0] for part in separated(statement)[1:] if part)]


def rams(code: Code) -> list[Ram]:
    return [Ram(*call.arguments) for call in code.calls("RAM") if len(call.arguments) == len(Ram._fields)]


@cache
def hints() -> dict[str, Macro]:
    """Returns what each of the emulator's hints is in hardware, which is its last definition in hints.h."""
    header, found = Code((TEMPLATES / "include" / "hints.h").read_text("utf-8")), {}
    for line in (Code(directive.rest) for directive in header.directives if directive.word == "define"):
        call = next(line.calls(line.tokens[0].text))
        found[call.name] = Macro(call.arguments, Code(line.text[call.end :].strip()))
    return found
