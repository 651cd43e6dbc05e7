"""What Yosys makes of single modules."""

import json
from collections import Counter

import pytest
from lower.bench import run_tool
from lower.programs import kernel, tile_kernel

from gradchain import RunError
from gradchain.hwgen.boards import load_board
from gradchain.hwgen.frontend.parser import preprocessed
from gradchain.hwgen.lower import library, lower
from gradchain.hwgen.plan.cost.memory import ram, ultra_ram
from gradchain.sim.synthesis import Job, Yosys
from gradchain.sim.tools import YOSYS

STORE = kernel(
    "store",
    "RAM(int16_t, deep, [9000][3], 1);\n#pragma HLS bind_storage variable=deep type=ram_s2p impl=uram\n"
    "RAM(int8_t, other, [5000], 1);\n#pragma HLS bind_storage variable=other type=ram_s2p\n",
    """int16_t in[4]; READ(x, in); int32_t out[8];
    for (int l = 0; l < 8; l++) out[l] = deep[in[0] & 16383][l % 3] * 65536 + (uint16_t)in[l % 4];
    out[0] = (INT(27))(out[0] >> 5) * other[in[1] & 8191];
    for (int l = 0; l < 3; l++) deep[in[2] & 16383][l] = in[l];
    other[in[3] & 8191] = in[0];
    WRITE(y, out);""",
)


def job(folder, source, depth=2, ultra=False):
    (folder / "kernel.cpp").write_text(source)
    module = lower(folder / "kernel.cpp")
    files = library() | {f"{module.name}.sv": module.verilog}
    return Job(module.name, files, module.ports[1].fifo_parameters(depth, ultra))


def stock_cells(folder, job, family):
    (folder / "all.sv").write_text("".join(job.files.values()))
    parameters = "".join(f" -chparam {name} {value}" for name, value in job.parameters.items())
    script = (
        f"read_verilog -sv all.sv; hierarchy -top {job.top}{parameters}; "
        f"synth_xilinx -family {family} -flatten -noiopad; tee -o cells.json stat -json"
    )
    assert run_tool(YOSYS, folder, "-q", "-p", script).returncode == 0
    return Counter(json.loads((folder / "cells.json").read_text())["design"]["num_cells_by_type"])


@pytest.mark.parametrize("name", ["vc709", "u55c"])
def test_each_dsp_takes_two_int8_products(tmp_path, name):
    board = load_board(name)
    assert Yosys(board.dsp_type).count(job(tmp_path, tile_kernel("k", 4, 2, 5, board.packing))).dsp == 20


def test_luts_agree_with_synth_xilinx(tmp_path):
    tile = job(tmp_path, tile_kernel("k", 4, 2, 5))
    cells = stock_cells(tmp_path, tile, "xc7")
    luts = 4 * cells["RAM32M"] + sum(n for cell, n in cells.items() if cell.startswith(("LUT", "INV", "SRL")))
    usage = Yosys("DSP48E1").count(tile)
    assert (usage.dsp, usage.lut) == (cells["DSP48E1"], pytest.approx(luts, rel=0.1))


def test_marked_rams_and_fifos_take_ultraram_as_planned_and_as_synth_xilinx_says(tmp_path):
    store = job(tmp_path, STORE, depth=4000, ultra=True)
    usage, cells = Yosys("DSP48E2").count(store), stock_cells(tmp_path, store, "xcup")
    assert usage.uram == cells["URAM288"] == ultra_ram(9000, 48).uram + ultra_ram(4000, 256).uram
    assert usage.bram == cells["RAMB36E2"] + cells["RAMB18E2"] / 2 == ram(5000, 8).bram
    assert usage.dsp == cells["DSP48E2"] == 1


def test_a_kernel_in_ultraram_differs_from_its_twin(tmp_path):
    (tmp_path / "ultra.cpp").write_text(STORE)
    (tmp_path / "block.cpp").write_text(STORE.replace(" impl=uram", ""))
    assert preprocessed(tmp_path / "ultra.cpp", []) != preprocessed(tmp_path / "block.cpp", [])


def test_results_are_shared_across_names_but_not_across_depths_or_families(tmp_path):
    first, renamed = (job(tmp_path, tile_kernel(name, 2, 1, 1)) for name in ("first", "second"))
    deeper, key = job(tmp_path, tile_kernel("first", 2, 1, 1), depth=3), Yosys("DSP48E1").key
    assert key(first) == key(renamed)
    assert len({key(first), key(deeper), Yosys("DSP48E2").key(first)}) == 3


def test_a_failure_names_the_module():
    with pytest.raises(RunError, match=r"Yosys cannot synthesise broken: .*syntax error"):
        Yosys("DSP48E1").count(Job("broken", {"broken.sv": "module broken (; endmodule"}, {}))
