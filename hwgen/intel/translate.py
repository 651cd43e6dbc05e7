"""Respells a kernel's C++ as Intel's OpenCL C, keeping its lines and comments.

templates/intel/kernel.cl.j2 gives the kernels' macros their meaning there. Left to do here is what a macro
cannot: the signature, constants at file scope, unrolling, and the names that OpenCL C keeps for itself.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gradchain.hwgen.errors import InputError

Edit = tuple[int, int, str]  # the text from one place up to another, and what takes its place

_COMMENT_OR_STRING = re.compile(r'//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_DIRECTIVE = re.compile(r"(?m)^[ \t]*#.*\n?")
_INNERMOST = re.compile(r"\([^()\[\]{}]*\)|\[[^()\[\]{}]*\]|\{[^()\[\]{}]*\}")
_RESERVED = re.compile(
    r"\b(kernel|channel|pipe|global|local|constant|private|generic|read_only|write_only|read_write"
    r"|half|restrict|vec_step|u(char|short|int|long))\b"
)
_RESPELLINGS: tuple[tuple[re.Pattern[str] | str, str], ...] = (
    (_RESERVED, r"gc_\g<0>"),
    (r"\bfor\b", "UNROLLED for"),
    (r"\bstatic_assert\b", "_Static_assert"),
    (r"(?i)\b(\d\w*l)l(u?)\b", r"\1\2"),  # `long` has 64 bits, and `long long` is reserved
)
_STREAM_USE = re.compile(r"\b(READ|POLL|WRITE|ROOM)(\s*\(\s*)(\w+)")
_WITH_CREDITS = {"READ": "READ_AND_CREDIT", "POLL": "POLL_AND_CREDIT", "WRITE": "WRITE_AND_DEBIT"}
_DISTANCE = re.compile(r"\bRAM\s*\([^;]*?,\s*(\w+)\s*,\s*\[[^;]*\]\s*,([^;]*)\)\s*;")


@dataclass(frozen=True)
class Translation:
    text: str
    names: tuple[str, ...]  # declared at file scope
    guards: tuple[str, ...]  # macros that it defines
    includes: tuple[str, ...]  # as the C++ names them


@dataclass
class _Directives:
    """What becomes of a file's lines for the preprocessor."""

    edits: list[Edit] = field(default_factory=list)
    guards: list[str] = field(default_factory=list)
    includes: list[str] = field(default_factory=list)
    ending: str = ""  # of the file


class Source:
    """One file in the kernels' subset of C. `name` is its path in the design."""

    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text
        self._uncommented = _COMMENT_OR_STRING.sub(_blank, text)
        self._code = _DIRECTIVE.sub(_blank, self._uncommented)  # every character keeps its place

    @property
    def asks_room(self) -> set[str]:
        return {port for macro, _, port in _STREAM_USE.findall(self._code) if macro == "ROOM"}

    def as_header(self) -> Translation:
        return self._translate([], None)

    def as_kernel(
        self, name: str, streams: Mapping[str, str], credited: set[str], outputs: set[str]
    ) -> Translation:
        """`streams` are by port, and so are `outputs`. A credited stream is one whose `ROOM` is asked."""
        signature = re.search(rf"\bvoid\s+{name}\s*\([^{{;]*\{{", self._code)
        step = re.search(r"\bEVERY_CYCLE\s*\{", self._code)
        if not signature or not step:
            raise InputError(
                f"{self._name} lacks `void {name}(...)` with an EVERY_CYCLE. Correct its template."
            )
        ends = [(port in outputs, stream) for port, stream in streams.items() if stream in credited]
        opening = f"AUTORUN void {name}(void) {{\n  KERNEL_STATE;" + "".join(
            f"\n  {'DEBITS' if writes else 'CREDITS'}({stream});" for writes, stream in ends
        )
        distances = "".join(
            f"#pragma ivdep array({_spelt(ram)}) safelen({distance.strip()})\n  "
            for ram, distance in _DISTANCE.findall(self._code)
            if distance.strip() != "1"
        )
        collecting = "".join(f"\n    COLLECT_CREDIT({stream});" for writes, stream in ends if writes)
        edits = [(*signature.span(), opening), (*step.span(), f"{distances}EVERY_CYCLE {{{collecting}")]
        for use in _STREAM_USE.finditer(self._code):
            macro, bracket, port = use.groups()
            if port not in streams:
                line = self._code.count("\n", 0, use.start()) + 1
                raise InputError(
                    f"{self._name}:{line}: {port} is not one of its streams ({', '.join(streams)}). "
                    "Correct its template."
                )
            macro = _WITH_CREDITS.get(macro, macro) if streams[port] in credited else macro
            edits.append((*use.span(), macro + bracket + streams[port]))
        return self._translate(edits, name)

    def _translate(self, edits: list[Edit], kernel: str | None) -> Translation:
        names: list[str] = []
        for start, end in self._declarations():
            names += _declared(self._code[start:end])
            edits += self._constant(start, end)
        directives = self._directives()
        edits += directives.edits
        for pattern, respelt in _RESPELLINGS:
            edits += [(*found.span(), found.expand(respelt)) for found in re.finditer(pattern, self._code)]
        declared = tuple(_spelt(name) for name in dict.fromkeys(names) if name != kernel)
        text = _edited(self._text, edits) + directives.ending
        return Translation(text, declared, tuple(directives.guards), tuple(directives.includes))

    def _directives(self) -> _Directives:
        found = _Directives()
        for line in _DIRECTIVE.finditer(self._uncommented):
            written = self._text[line.start() : line.end()]  # with its strings
            if re.search(r'pragma\s+HLS\b|include\s*"kernel\.h"', written):
                found.edits.append((*line.span(), ""))
            elif included := re.search(r'include\s*"([^"]+)"', written):
                found.includes.append(included[1])
                found.edits.append((*line.span(), f'#include "{opencl_name(included[1])}"\n'))
            elif re.search(r"pragma\s+once\b", line[0]):
                # Once for each kernel, and all of a board's kernels are compiled as one file.
                guard = re.sub(r"\W", "_", f"gc_{self._name}").upper()
                found.guards.append(guard)
                found.edits.append((*line.span(), f"#ifndef {guard}\n#define {guard}\n"))
                found.ending = "\n#endif\n"
            elif defined := re.search(r"#\s*define\s+(\w+)", line[0]):
                found.guards.append(defined[1])
        return found

    def _declarations(self) -> Iterator[tuple[int, int]]:
        """Where each one at file scope lies. A function's ends with its body, and any other's with `;`."""
        depth = start = 0
        for mark in re.finditer(r"[{};]", self._code):
            depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
            if depth == 0 and (mark[0] == ";" or re.match(r"[^={]*\)\s*\{", self._code[start : mark.end()])):
                yield start, mark.end()
                start = mark.end()

    def _constant(self, start: int, end: int) -> list[Edit]:
        """In C no `const` may size an array, and OpenCL gives tables an address space of their own."""
        opening = re.compile(r"\s*((?:static\s+)?const)\b(\s+int\b)?").match(self._code, start, end)
        if not opening or self._code[end - 1] != ";":
            return []
        if opening[2] and "{" not in self._code[start:end]:
            return [(opening.start(1), opening.end(), "enum {"), (end - 1, end, " };")]
        return [(*opening.span(1), "__constant")]


def opencl_name(path: str) -> str:
    return f"{path.rpartition('.')[0]}.cl"


def _blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0])


def _spelt(name: str) -> str:
    return _RESERVED.sub(r"gc_\g<0>", name)


def _declared(declaration: str) -> list[str]:
    if enum := re.match(r"\s*enum\b\s*(\w*)\s*\{(.*)\}", declaration, re.DOTALL):
        tag = [enum[1]] if enum[1] else []
        return tag + re.findall(r"(?:^|,)\s*(\w+)", _unbracketed(enum[2]))
    if re.match(r"\s*static_assert\b", declaration):
        return []
    if declaration.endswith("}"):
        return re.findall(r"\w+", _unbracketed(declaration))[-1:]
    return re.findall(r"(\w+)\s*=(?!=)", _unbracketed(declaration))


def _unbracketed(code: str) -> str:
    while (shorter := _INNERMOST.sub(" ", code)) != code:
        code = shorter
    return code


def _edited(text: str, edits: list[Edit]) -> str:
    """An edit that lies within another is dropped."""
    parts, done = [], 0
    for start, end, new in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if start >= done:
            parts += [text[done:start], new]
            done = end
    return "".join(parts) + text[done:]
