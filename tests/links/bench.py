"""Lowers the links of a chain, and builds them into one Verilator program with bench.cpp."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lower.bench import run_tool

from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.lower import library, lower
from gradchain.hwgen.plan.links.routes import Links, Route
from gradchain.hwgen.render import TEMPLATES, render, render_kernel
from gradchain.sim.tools import VERILATOR

SIGNALS = ("tdata", "tvalid", "tready")


class Bench:
    def __init__(self, folder: Path, links: Links, routes: Sequence[Route]) -> None:
        self.folder = folder
        files = library() | {"chain.sv": _chain(links), "ports.h": _ports(links, routes)}
        (folder / "arithmetic.h").write_text(render("include/arithmetic.h.j2"))
        for kernel in links.kernels:
            source = folder / f"{kernel.name}.cpp"
            source.write_text(render_kernel(kernel))
            files[f"{kernel.name}.sv"] = lower(source, [TEMPLATES / "include"]).verilog
        for name, text in files.items():
            (folder / name).write_text(text)
        built = run_tool(
            VERILATOR,
            folder,
            *("--cc", "--exe", "--build", "-j", 2, "--x-assign", "unique", "--top-module", "chain"),
            *("-CFLAGS", f"-I{folder}", "-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0"),
            *("chain.sv", Path(__file__).with_name("bench.cpp")),
        )
        assert built.returncode == 0, built.stderr[-4000:]

    def run(self, settings: Mapping[str, float]) -> Any:
        command = [str(self.folder / "obj_dir" / "Vchain"), *(f"{k}={v}" for k, v in settings.items())]
        return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=300).stdout)


def _chain(links: Links) -> str:
    """Every board's kernels in one module. A stream that lacks its writer or its reader is a port."""
    read = {stream.name: stream for kernel in links.kernels for stream in kernel.inputs.values()}
    written = {stream.name: stream for kernel in links.kernels for stream in kernel.outputs.values()}
    ports, nets = ["input logic clk", "input logic rst"], []
    for name, stream in (read | written).items():
        signals = (
            f"logic [{stream.bits - 1}:0] {name}_tdata",
            f"logic {name}_tvalid",
            f"logic {name}_tready",
        )
        if name in read and name in written:
            nets += [f"{signal};" for signal in signals]
        else:
            ways = ("input", "input", "output") if name in read else ("output", "output", "input")
            ports += [f"{way} {signal}" for way, signal in zip(ways, signals, strict=True)]
    body = "\n".join([*nets, *map(_instance, links.kernels)])
    return f"module chain ({', '.join(ports)});\n{body}\nendmodule\n"


def _instance(kernel: Kernel) -> str:
    depths = ", ".join(f".{port.upper()}_DEPTH({stream.depth})" for port, stream in kernel.outputs.items())
    ports = {**kernel.inputs, **kernel.outputs}.items()
    wiring = "".join(f", .{port}_{end}({stream.name}_{end})" for port, stream in ports for end in SIGNALS)
    return f"{kernel.name} #({depths}) the_{kernel.name} (.clk, .rst{wiring});"


def _ports(links: Links, routes: Sequence[Route]) -> str:
    def port(stream: Stream) -> str:
        return f"PORT({stream.name}, {stream.bits})"

    sources = ", ".join(f'{{{port(route.source)}, "{route.source.name}"}}' for route in routes)
    sinks = ", ".join(f'{{{port(sink)}, "{route.source.name}"}}' for route in routes for sink in route.sinks)
    wires = ", ".join(f'{{"{wire.name}", {port(wire.source)}, {port(wire.sink)}}}' for wire in links.wires)
    return (
        f"std::vector<End> sources{{{sources}}}, sinks{{{sinks}}};\nstd::vector<Wire> wires{{{wires}}};\n"
        f"Port commands = {port(*links.from_host)}, reports = {port(*links.to_host)};\n"
    )
