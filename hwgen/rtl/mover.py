"""Renders the DRAM mover, the one kernel whose Verilog is written by hand and not lowered from its C++."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gradchain.hwgen.frontend.parser import read_source
from gradchain.hwgen.frontend.tokens import Code
from gradchain.hwgen.kernels.stream import lane_bits
from gradchain.hwgen.lower import Module, Port
from gradchain.hwgen.manifest import Dram, Kernel, Manifest, Stream
from gradchain.hwgen.render import render
from gradchain.hwgen.rtl.buses import DramPort
from gradchain.hwgen.support.errors import InputError


@dataclass(frozen=True)
class _Described:
    """Holds what the mover's C++ template asks of a kernel."""

    name: str
    board: int
    dram: Dram
    inputs: dict[str, Stream]
    outputs: dict[str, Stream]


def _ports(direction: Literal["input", "output"], streams: dict[str, Stream]) -> list[Port]:
    return [Port(port, direction, it.type, it.lanes, lane_bits(it.type)) for port, it in streams.items()]


def mover_module(source: Path, kernel: Kernel, manifest: Manifest) -> Module:
    """Refuses any C++ but gradchain's own, for which alone the Verilog stands."""
    assert kernel.dram
    streams = manifest.streams_by_name()
    inputs, outputs = (
        {port: streams[name] for port, name in ports.items()} for ports in (kernel.inputs, kernel.outputs)
    )
    described = _Described(kernel.name, kernel.board, kernel.dram, inputs, outputs)
    if Code(read_source(source)).essence() != Code(render("stores/mover.cpp.j2", kernel=described)).essence():
        raise InputError(
            f"{source} is not gradchain's own mover, and the Verilog would not follow it: a mover is "
            "written for each target. Restore that file, or generate the design again without your template."
        )
    word = inputs["written"]
    dram = DramPort("dram", word, kernel.dram.words)
    return Module(
        name=kernel.name,
        verilog=render("rtl/mover.sv.j2", name=kernel.name, word_bits=word.bits, dram=dram),
        ports=(*_ports("input", inputs), *_ports("output", outputs)),
        # These describe a lowered pipeline, and a mover has none.
        depth=0,
        memories=(),
        multipliers=0,
        flip_flops=0,
        longest_path_ns=0,
    )
