"""Finds the machine's C++ compiler, and runs it."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gradchain.hwgen.support.errors import InputError, RunError

_REMEDY = (
    "Install g++ or clang (`apt install g++`, `dnf install gcc-c++` or `xcode-select --install`), "
    "or name a C++17 compiler in CXX."
)
_MOST_LINES = 40  # of the compiler's own words, in an error


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    native_flags: tuple[str, ...]  # that select this processor, if the compiler has any
    # Predefined under those flags: they tell its version, its target and the processor's features.
    macros: str

    @property
    def identity(self) -> str:
        """Goes into the keys of what it builds."""
        return f"{shlex.join(self.command)}\n{self.macros}"

    @property
    def is_clang(self) -> bool:
        return "__clang__" in self.macros

    def run(self, arguments: Sequence[str], folder: Path, subject: str) -> None:
        done = _run([*self.command, *arguments], folder)
        if done.returncode:
            words = "\n".join(done.stdout.splitlines()[:_MOST_LINES])
            raise RunError(f"{self.command[0]} could not build {subject}:\n{words}")


def find_compiler() -> Compiler:
    """Returns the compiler that CXX names, or else the first usual one on the path."""
    if chosen := os.environ.get("CXX", "").strip():
        try:
            program, *options = shlex.split(chosen)
        except ValueError as error:
            raise InputError(f"CXX is {chosen!r}, which is not a command ({error}). {_REMEDY}") from None
        if not (path := shutil.which(program)):
            raise InputError(f"CXX names {program!r}, which is not a program on this machine. {_REMEDY}")
        return _probe((os.path.abspath(path), *options))
    for program in ("g++", "clang++", "c++"):
        if path := shutil.which(program):
            return _probe((os.path.abspath(path),))
    raise InputError(f"This needs a C++ compiler, and there is none on the path. {_REMEDY}")


def _run(command: Sequence[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise InputError(f"Cannot run {command[0]} ({error.strerror}). {_REMEDY}") from None


@cache
def _probe(command: tuple[str, ...]) -> Compiler:
    for native_flags in (("-march=native",), ("-mcpu=native",), ()):
        done = _run([*command, *native_flags, "-std=c++17", "-dM", "-E", "-x", "c++", os.devnull])
        if done.returncode == 0 and "__cplusplus" in done.stdout:
            return Compiler(command, native_flags, "\n".join(sorted(done.stdout.splitlines())))
    raise InputError(
        f"{shlex.join(command)} does not work as a C++17 compiler. {_REMEDY}\n{done.stdout}".strip()
    )
