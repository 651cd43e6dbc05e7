"""Prints how many Xilinx LUTs an Intel ALM stands for: python bench/alms.py WORK_FOLDER [--only KIND...]

Each row is one kernel, as `gradchain synth` counts it and as Yosys's synth_intel_alm maps it. The ALMs are
the fewest that could hold its cells. Intel's board files assume such a ratio.
"""

import argparse
import json
import math
from collections.abc import Iterator
from pathlib import Path

from common import Cells, print_table
from kinds import ASSORTED, synthesised
from samples import Sample, planned_kernels

from gradchain.hwgen.lower import Module, library
from gradchain.sim.tools import YOSYS, ensure_tool

# Those that take most of a design's logic.
KINDS = ("convolve", "gradient", "round", "regroup", "update", "moments", "drift")
FLIP_FLOPS = 4  # in an ALM
# The share of an ALM's logic that a cell takes: it has one function of six inputs, or two smaller ones.
SHARES = {f"MISTRAL_{cell}": 0.5 for cell in ("ALUT2", "ALUT3", "ALUT4", "ALUT5", "ALUT_ARITH", "MLAB")}
SHARES["MISTRAL_ALUT6"] = 1


def alms(module: Module, parameters: dict[str, int], folder: Path) -> int:
    (folder / "top.sv").write_text("".join([*library().values(), module.verilog]))
    chosen = "".join(f" -chparam {name} {value}" for name, value in parameters.items())
    script = (
        f"read_verilog -sv -defer top.sv; hierarchy -top {module.name}{chosen}; "
        "synth_intel_alm -noiopad; tee -o cells.json stat -json"
    )
    ensure_tool(YOSYS).run(folder, "-qq", "-p", script)
    cells = json.loads((folder / "cells.json").read_text())["design"]["num_cells_by_type"]
    logic = sum(share * cells.get(cell, 0) for cell, share in SHARES.items())
    return math.ceil(max(logic, cells["MISTRAL_FF"] / FLIP_FLOPS))


def rows(samples: list[Sample], kinds: list[str]) -> Iterator[Cells]:
    all_luts = all_alms = 0
    for kind in kinds:
        own = [sample for sample in samples if sample.kind == kind]
        sample = own[len(own) // 2]
        lowered = sample.lowered()
        luts, count = synthesised(*lowered, sample.request.board.dsp_type).lut, alms(*lowered, sample.folder)
        all_luts, all_alms = all_luts + luts, all_alms + count
        yield f"`{kind}`", luts, count, f"{luts / count:.2f}"
    yield "Together", all_luts, all_alms, f"{all_luts / all_alms:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    samples = planned_kernels(options.work / "arria10", ASSORTED, board="arria10", max_dsp=400)
    headings = ["Kernel", "Xilinx LUTs", "ALMs", "LUTs for each ALM"]
    print_table("LUTs and ALMs (synthesised)", headings, rows(samples, options.only))


if __name__ == "__main__":
    main()
