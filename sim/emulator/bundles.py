"""Compiles many kernels in one file, and each only once whatever it is called.

Starting the compiler, and the templates that all kernels use, cost as much as the kernels themselves.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from gradchain.sim.store import content_key

_MOST_KERNELS = 24  # in a bundle
# OWN_FILE in runtime.cpp, whose messages put the kernel's file in its place. It goes into the C++ as it is,
# because a recent clang allows no numeric escape in a #line.
_OWN_FILE = "\x01"

_COMMENT_LINE = re.compile(r"(?m)^//.*(?<!\\)$")
_DEFINITION = re.compile(r"\n(void (\w+)\([^;{]*\)) \{")
_QUOTED_INCLUDE = re.compile(r'(?m)^#include "([^"]+)"$')
# Macros and file-scope checks would reach the bundle's other kernels.
_UNSHAREABLE = re.compile(r"(?m)^\s*#\s*(define|undef|pragma\s+(GCC|clang))|^\S.*\b(U?INT|COUNTER)\s*\(.*=")


@dataclass(frozen=True)
class SharedKernel:
    symbol: str  # a hash of all that it is built from
    common: tuple[str, ...]  # the headers that a file takes only once
    text: str


@dataclass(frozen=True)
class Bundle:
    symbols: tuple[str, ...]
    text: str

    @property
    def name(self) -> str:
        return content_key(*self.symbols)


def signature(name: str, text: str) -> str | None:
    """As the kernel's definition spells it."""
    return next((found[1] for found in _DEFINITION.finditer(text) if found[2] == name), None)


def shared_kernel(name: str, text: str, headers: Mapping[str, str], settings: str) -> SharedKernel | None:
    """`headers` are all that it includes, by the names it uses. Nothing if it must be compiled alone."""
    own = (header for file, header in headers.items() if file not in ("kernel.h", "hints.h"))
    if any(map(_reaches_others, (text, *own))):
        return None
    included = _QUOTED_INCLUDE.findall(text)
    if not headers.keys() >= set(included):
        return None
    common = tuple(file for file in included if "#pragma once" in headers[file])
    before, _, after = _COMMENT_LINE.sub("", text).partition(f"void {name}(")
    symbol = f"kernel_{content_key(settings, before, after, *headers.values())}"
    # Two bundles in the cache may hold one kernel, so it is weak.
    renamed = f'{before}extern "C" [[gnu::weak]] void {symbol}({after}'
    return SharedKernel(symbol, common, f'namespace of_{symbol} {{\n#line 1 "{_OWN_FILE}"\n{renamed}\n}}\n')


@lru_cache(maxsize=32)  # the headers
def _reaches_others(text: str) -> bool:
    return bool(_UNSHAREABLE.search(text))


def bundled(kernels: Iterable[SharedKernel], cores: int) -> Iterator[Bundle]:
    alike: dict[tuple[str, ...], list[SharedKernel]] = defaultdict(list)
    for kernel in sorted(set(kernels), key=lambda kernel: (-len(kernel.text), kernel.symbol)):
        alike[kernel.common].append(kernel)
    # Two bundles or more for each core, so that the cores finish together.
    size = min(_MOST_KERNELS, 1 + sum(map(len, alike.values())) // (2 * cores))
    for common, members in alike.items():
        count = -(-len(members) // size)
        for first in range(count):
            yield _bundle(common, members[first::count])


def _bundle(common: Sequence[str], members: Sequence[SharedKernel]) -> Bundle:
    includes = (f'#include "{file}"\n' for file in common)
    return Bundle(
        tuple(kernel.symbol for kernel in members), "".join([*includes, *(kernel.text for kernel in members)])
    )


def calling(file: str, text: str, symbols: Mapping[str, str]) -> str:
    """A top level that calls its shared kernels, given by name, by their symbols."""
    text = re.sub(r"(?m)^void (\w+)\(", lambda it: f'extern "C" {it[0]}' if it[1] in symbols else it[0], text)
    names = (f"#define {name} {symbol}\n" for name, symbol in symbols.items())
    return "".join(['#include "kernel.h"\n', *names, f'#line 1 "{file}"\n', text])
