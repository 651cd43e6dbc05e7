"""Builds many lowered kernels into one Verilator program, beside the C++ that they came from."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gradchain import sim
from gradchain.hwgen.lower import library, lower
from gradchain.hwgen.render import TEMPLATES
from gradchain.sim.tools import VERILATOR, Requirement, ensure_tool


@dataclass(frozen=True)
class Case:
    name: str
    source: str
    depth: int | None = None  # of its output, if not the default


class Outcome(NamedTuple):
    expected: int
    matched: int
    wrong: int
    taken: int
    cycles: int


def run_tool(requirement: Requirement, folder: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    tool = ensure_tool(requirement)
    command = [str(tool.path), *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=tool.environment, capture_output=True, errors="replace", timeout=600
    )


class Bench:
    def __init__(self, folder: Path, cases: Sequence[Case]) -> None:
        self.folder, self.modules = folder, {}
        for case in cases:
            (folder / f"{case.name}.cpp").write_text(case.source)
            self.modules[case.name] = lower(folder / f"{case.name}.cpp")
        files = library() | {f"{name}.sv": module.verilog for name, module in self.modules.items()}
        files |= {"top.sv": _top(cases), "cases.h": _list(cases)}
        for name, text in files.items():
            (folder / name).write_text(text)

    def lint(self) -> str:
        return run_tool(VERILATOR, self.folder, "--lint-only", "-Wall", "top.sv").stderr

    def build(self, *more: object) -> None:
        includes = [TEMPLATES / "include", Path(sim.__file__).parent / "emulator" / "include", self.folder]
        flags = "-std=c++17 -fwrapv -w -DGRADCHAIN_EMULATOR " + " ".join(f"-I{folder}" for folder in includes)
        built = run_tool(
            VERILATOR,
            self.folder,
            *("--cc", "--exe", "--build", "-Wno-fatal", "-Wno-lint"),
            *("--x-assign", "unique", "--output-split", 0),
            *("-CFLAGS", flags, "-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0", "--top-module", "top"),
            *("top.sv", Path(__file__).with_name("bench.cpp"), *more),
        )
        assert built.returncode == 0, built.stderr[-4000:]

    def run(self, traffic: str, beats: int) -> dict[str, Outcome]:
        command = [str(self.folder / "obj_dir" / "Vtop"), traffic, str(beats)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
        return {name: Outcome(*map(int, counts)) for name, *counts in map(str.split, lines.splitlines())}


def _top(cases: Sequence[Case]) -> str:
    signals = {"x_tdata": "input logic [63:0]", "x_tvalid": "input logic", "x_tready": "output logic"}
    signals |= {"y_tdata": "output logic [255:0]", "y_tvalid": "output logic", "y_tready": "input logic"}
    ports = "".join(f", {kind} {name}[{len(cases)}]" for name, kind in signals.items())
    instances = "".join(
        f"  {case.name} {f'#(.Y_DEPTH({case.depth}))' if case.depth else ''} case{index} (.clk, .rst"
        + "".join(f", .{name}({name}[{index}])" for name in signals)
        + ");\n"
        for index, case in enumerate(cases)
    )
    return f"module top (input logic clk, input logic rst{ports});\n{instances}endmodule\n"


def _list(cases: Sequence[Case]) -> str:
    sources = "".join(f'namespace of_{case.name} {{\n#include "{case.name}.cpp"\n}}\n' for case in cases)
    entries = ", ".join(f'{{"{case.name}", of_{case.name}::{case.name}}}' for case in cases)
    return f"{sources}const Case CASES[] = {{{entries}}};\n"
