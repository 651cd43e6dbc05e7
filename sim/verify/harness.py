"""Writes one top level that holds every kernel under test, with a joint in each stream."""

import re
from collections.abc import Sequence

from gradchain.hwgen.manifest import Kernel
from gradchain.hwgen.render import TEMPLATES, render
from gradchain.hwgen.rtl import DesignRtl
from gradchain.sim.verify.job import Harness
from gradchain.sim.verify.simulator import TOP, build_simulator

_PARTS = TEMPLATES / "rtl" / "bench"
# A kernel with a tile says in its step's `computing` whether the tile fires.
_COMPUTING = "computing_s0"
_TILE = re.compile(r'#include "(tile|depthwise)\.h"')


def build_harness(rtl: DesignRtl, kernels: Sequence[Kernel], *, optimise: bool, trace: bool) -> Harness:
    read = {name for kernel in kernels for name in kernel.inputs.values()}
    written = {name for kernel in kernels for name in kernel.outputs.values()}
    streams = tuple(name for name in rtl.buses if name in read or name in written)
    wires = [wire for wire in rtl.manifest.wires if wire.source in written]
    tiles = tuple(kernel.name for kernel in kernels if _has_tile(rtl, kernel))
    top = render(
        "rtl/bench/harness.sv.j2",
        name=TOP,
        rtl=rtl,
        buses=[rtl.buses[name] for name in streams],
        read=read | {wire.source for wire in wires},
        written=written | {wire.sink for wire in wires},
        wires=wires,
        kernels=[(kernel, _connections(kernel)) for kernel in kernels],
        tiles=tiles,
        computing=_COMPUTING,
    )
    parts = {path.name: path.read_text("utf-8") for path in sorted(_PARTS.glob("*.sv"))}
    drams = [rtl.drams[kernel.name] for kernel in kernels if kernel.dram]
    parts |= {f"dram_joint_{it.bits}.sv": render("rtl/bench/dram_joint.sv.j2", dram=it) for it in drams}
    files = rtl.kernel_files(kernels) | parts | {f"{TOP}.sv": top}
    program = build_simulator(files, optimise=optimise, trace=trace)
    return Harness(
        program, streams, tuple(wire.name for wire in wires), tiles, tuple(it.name for it in drams)
    )


def _connections(kernel: Kernel) -> list[tuple[str, str]]:
    sides = (("read", kernel.inputs), ("written", kernel.outputs))
    return [(port, f"{name}_{side}") for side, ports in sides for port, name in ports.items()]


def _has_tile(rtl: DesignRtl, kernel: Kernel) -> bool:
    source = (rtl.design / kernel.file).read_text("utf-8")
    return bool(_TILE.search(source) and re.search(rf"\b{_COMPUTING}\b", rtl.module(kernel).verilog))
