"""Compiles many kernels in one file, and each only once whatever it is called.

Starting the compiler, and the templates that all kernels use, cost as much as the kernels themselves.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from gradchain.hwgen.frontend.declarations import PROMISES
from gradchain.hwgen.frontend.tokens import Code, outline
from gradchain.hwgen.support.sizes import ceil_div
from gradchain.sim.build_cache import content_key

_MOST_KERNELS = 24  # A bundle holds at most this many.
# This is OWN_FILE in runtime.cpp, whose messages put the kernel's file in its place. The C++ has it as it is,
# because a recent clang allows no numeric escape in a #line.
_OWN_FILE = "\x01"

_COMMENT_LINE = re.compile(r"(?m)^//.*(?<!\\)$")
_PRIMITIVES = ("kernel.h", "hints.h")  # their macros are the same for every kernel


@dataclass(frozen=True)
class SharedKernel:
    symbol: str  # It is a hash of all that the kernel is built from.
    prototype: str
    common: tuple[str, ...]  # A file takes these headers only once.
    text: str


@dataclass(frozen=True)
class Bundle:
    symbols: tuple[str, ...]
    text: str

    @property
    def name(self) -> str:
        return content_key(*self.symbols)


def signature(name: str, text: str) -> str | None:
    """Returns the kernel's signature as its definition spells it."""
    heads = (head.rpartition(f"void {name}(") for head, body in outline(text) if body)
    return next((opening + rest.rstrip() for _, opening, rest in heads if opening), None)


def shared_kernel(
    name: str, spelt: str, text: str, headers: Mapping[str, str], settings: str
) -> SharedKernel | None:
    """Returns None if the kernel must be compiled alone. `headers` are all that it includes, by name."""
    own = (header for file, header in headers.items() if file not in _PRIMITIVES)
    if any(map(_reaches_others, (text, *own))):
        return None
    included = [it.header for it in Code(text).directives if it.header and it.rest.startswith('"')]
    if not headers.keys() >= set(included):
        return None
    common = tuple(file for file in included if "#pragma once" in headers[file])
    before, _, after = _COMMENT_LINE.sub("", text).partition(f"void {name}(")
    symbol = f"kernel_{content_key(settings, before, after, *headers.values())}"
    # Two bundles in the cache may hold one kernel, so it is weak.
    renamed = f'{before}extern "C" [[gnu::weak]] void {symbol}({after}'
    scoped = f'namespace of_{symbol} {{\n#line 1 "{_OWN_FILE}"\n{renamed}\n}}\n'
    return SharedKernel(symbol, spelt.replace(f" {name}(", f" {symbol}(", 1), common, scoped)


@lru_cache(maxsize=32)  # The headers recur.
def _reaches_others(text: str) -> bool:
    """Macros, a compiler's pragmas and promises at file scope would reach a bundle's other kernels."""
    return any(
        directive.word in ("define", "undef") or directive.rest.startswith(("GCC", "clang"))
        for directive in Code(text).directives
    ) or any(Code(head).find(*PROMISES) for head, body in outline(text) if not body)


def bundled(kernels: Iterable[SharedKernel], cores: int) -> Iterator[Bundle]:
    alike: dict[tuple[str, ...], list[SharedKernel]] = defaultdict(list)
    for kernel in sorted(set(kernels), key=lambda kernel: (-len(kernel.text), kernel.symbol)):
        alike[kernel.common].append(kernel)
    # Two bundles or more for each core, so that the cores finish together.
    size = min(_MOST_KERNELS, 1 + sum(map(len, alike.values())) // (2 * cores))
    for common, members in alike.items():
        count = ceil_div(len(members), size)
        for first in range(count):
            yield _bundle(common, members[first::count])


def _bundle(common: Sequence[str], members: Sequence[SharedKernel]) -> Bundle:
    includes = (f'#include "{file}"\n' for file in common)
    return Bundle(
        tuple(kernel.symbol for kernel in members), "".join([*includes, *(kernel.text for kernel in members)])
    )


def calling(file: str, text: str, kernels: Mapping[str, SharedKernel]) -> str:
    """Returns a top level that calls its shared kernels, which are given by name, by their symbols."""
    # The board's own prototypes take their linkage from these, which come first.
    names = (f'#define {name} {it.symbol}\nextern "C" {it.prototype};\n' for name, it in kernels.items())
    return "".join(['#include "kernel.h"\n', *names, f'#line 1 "{file}"\n', text])
