"""Tells Vitis HLS two things that the kernels take for granted, and that it would otherwise only weigh up."""

from collections.abc import Iterator
from functools import lru_cache

from gradchain.hwgen.frontend.declarations import declared, statements
from gradchain.hwgen.frontend.tokens import Code, Edit, Token, outline

_REMEMBERED_BODIES = 1024


def with_directives(source: str) -> str:
    """An array that is not a RAM is registers, and a function that takes an array is part of its caller."""
    return "".join(head + (body and _body(body, _is_inlined(Code(head)))) for head, body in outline(source))


def _is_inlined(head: Code) -> bool:
    return bool(head.find("inline") and head.find("["))


@lru_cache(maxsize=_REMEMBERED_BODIES)
def _body(text: str, inlined: bool) -> str:
    code = Code(text)
    inlining = [_after(code, 1, "  ", ["inline"])] if inlined else []
    blocks = code.find("{") if "[" in text else []
    return code.edited([*inlining, *(edit for block in blocks for edit in _partitions(code, block))])


def _partitions(code: Code, block: Token) -> Iterator[Edit]:
    for statement in statements(block.inner):
        if arrays := [name.text for name in declared(statement) if name.next and name.next.text == "["]:
            line = code.text[code.text.rfind("\n", 0, statement[0].start) + 1 : statement[0].start]
            pragmas = [f"array_partition variable={name} type=complete dim=0" for name in arrays]
            edit = _after(code, statement[-1].end, line.removesuffix(line.lstrip()), pragmas)
            if not code.text[edit.start :].lstrip().startswith("#pragma HLS"):  # A template may choose.
                yield edit


def _after(code: Code, place: int, indent: str, pragmas: list[str]) -> Edit:
    """Puts pragmas on lines of their own after a place, and after the comment that may end its line."""
    lines = "".join(f"\n{indent}#pragma HLS {pragma}" for pragma in pragmas)
    rest = code.text[place:].partition("\n")[0]
    if rest.lstrip()[:2] in ("", "//"):
        return Edit(place + len(rest), place + len(rest), lines)
    return Edit(place, place, f"{lines}\n{indent}")
