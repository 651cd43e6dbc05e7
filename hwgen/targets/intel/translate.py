"""Respells a kernel's C++ as Intel's OpenCL C, keeping its lines and comments.

templates/intel/kernel.cl.j2 gives the kernels' macros their meaning there. This module does what a macro
cannot: the signature, constants at file scope, unrolling, and the names that OpenCL C keeps for itself.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gradchain.hwgen.frontend.declarations import STREAM_USES, declared, hints, rams, statements
from gradchain.hwgen.frontend.tokens import Code, Edit, Token
from gradchain.hwgen.support.errors import InputError

_RESERVED = """
    kernel channel pipe global local constant private generic read_only write_only read_write
    half restrict vec_step uchar ushort uint ulong
"""
_RESPELT = {word: f"gc_{word}" for word in _RESERVED.split()}
_RESPELT |= {"for": "UNROLLED for", "static_assert": "_Static_assert"}
_WITH_CREDITS = {"READ": "READ_AND_CREDIT", "POLL": "POLL_AND_CREDIT", "WRITE": "WRITE_AND_DEBIT"}


@dataclass(frozen=True)
class Translation:
    text: str
    names: tuple[str, ...]  # It declares these at file scope.
    guards: tuple[str, ...]  # It defines these macros.
    includes: tuple[str, ...]  # They are named as in the C++.


class Source:
    """Translates one file in the kernels' subset of C. `name` is its path in the design."""

    def __init__(self, name: str, text: str) -> None:
        self._name, self._code = name, Code(text)

    @property
    def asks_room(self) -> set[str]:
        return {port for call in self._code.calls("ROOM") for port in call.arguments}

    def as_header(self) -> Translation:
        return self._translate([], None)

    def as_kernel(
        self, name: str, streams: Mapping[str, str], credited: set[str], outputs: set[str]
    ) -> Translation:
        """`streams` are by port, and so are `outputs`. A credited stream is one whose `ROOM` is asked."""
        code = self._code
        heads = (it for it in statements(code.outermost) if [word.text for word in it[:2]] == ["void", name])
        function = next((it for it in heads if it[-1].text == "{"), None)
        step = next(iter(code.find("EVERY_CYCLE")), None)
        if not function or not step or not step.next or step.next.text != "{":
            raise InputError(
                f"{self._name} lacks `void {name}(...)` with an EVERY_CYCLE. Correct its template."
            )
        ends = [(port in outputs, stream) for port, stream in streams.items() if stream in credited]
        opening = f"AUTORUN void {name}(void) {{\n  KERNEL_STATE;" + "".join(
            f"\n  {'DEBITS' if writes else 'CREDITS'}({stream});" for writes, stream in ends
        )
        distances = "".join(
            f"#pragma ivdep array({_RESPELT.get(ram.name, ram.name)}) safelen({ram.distance})\n  "
            for ram in rams(code)
            if ram.distance != "1"
        )
        collecting = "".join(f"\n    COLLECT_CREDIT({stream});" for writes, stream in ends if writes)
        edits = [
            Edit(function[0].start, function[-1].start + 1, opening),
            Edit(step.start, step.next.start + 1, f"{distances}EVERY_CYCLE {{{collecting}"),
        ]
        for use in code.calls(*STREAM_USES):
            if (port := "".join(use.arguments[:1])) not in streams:
                raise InputError(
                    f"{self._name}:{code.line(use.start)}: {port} is not one of its streams "
                    f"({', '.join(streams)}). Correct its template."
                )
            macro = _WITH_CREDITS.get(use.name, use.name) if streams[port] in credited else use.name
            edits.append(Edit(use.start, use.brackets.inner[0].end, f"{macro}({streams[port]}"))
        return self._translate(edits, name)

    def _translate(self, edits: list[Edit], kernel: str | None) -> Translation:
        code, names, guards, includes, ending = self._code, [], [], [], ""
        for statement in statements(code.outermost):
            names += [_RESPELT.get(name.text, name.text) for name in declared(statement)]
            edits += _constant(statement)
        for directive in code.directives:
            line = len(code.text[: directive.start].rstrip(" \t")), directive.end + 1
            if directive.is_for_vitis or directive.header == "kernel.h":
                edits.append(Edit(*line, ""))
            elif directive.header and directive.rest.startswith('"'):
                includes.append(directive.header)
                edits.append(Edit(*line, f'#include "{opencl_name(directive.header)}"\n'))
            elif (directive.word, directive.rest) == ("pragma", "once"):
                # A header is needed once for each kernel, and a board's kernels are compiled as one file.
                guards.append(guard := re.sub(r"\W", "_", f"gc_{self._name}").upper())
                edits.append(Edit(*line, f"#ifndef {guard}\n#define {guard}\n"))
                ending = "\n#endif\n"
            elif directive.word == "define":
                guards += [name.text for name in Code(directive.rest).tokens[:1]]
        text = code.edited([*edits, *_respellings(code)]) + ending
        own = tuple(name for name in dict.fromkeys(names) if name != kernel)
        return Translation(text, own, tuple(guards), tuple(includes))


def opencl_name(path: str) -> str:
    return f"{path.rpartition('.')[0]}.cl"


def hint_definitions() -> Iterator[str]:
    """Yields the emulator's hints as macros of OpenCL C."""
    for name, (parameters, body) in hints().items():
        yield f"#define {name}({', '.join(parameters)}) {body.edited(_respellings(body))}".rstrip()


def _respellings(code: Code) -> Iterator[Edit]:
    for token in code.tokens:
        if token.text in _RESPELT:
            yield Edit(token.start, token.end, _RESPELT[token.text])
        elif token.text[0].isdigit() and (at := token.text.lower().find("ll")) > 0:
            yield Edit(token.start + at + 1, token.start + at + 2, "")  # OpenCL's `long` has 64 bits already


def _constant(statement: list[Token]) -> list[Edit]:
    """In C no `const` may size an array, and OpenCL gives tables an address space of their own."""
    words, start, last = [token.text for token in statement], statement[0].start, statement[-1]
    at = int(words[0] == "static")
    if words[at] != "const" or last.text != ";":
        return []
    if words[at + 1] == "int" and "{" not in words:
        return [Edit(start, statement[at + 1].end, "enum {"), Edit(last.start, last.end, " };")]
    return [Edit(start, statement[at].end, "__constant")]
