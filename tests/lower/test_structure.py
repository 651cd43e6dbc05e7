"""What the hardware looks like, where values alone cannot tell."""

import json
import os
import re
import subprocess
import sys
from collections import Counter

import pytest
from lower.bench import run_tool
from lower.programs import WINDOW, kernel, random_kernel, tile_kernel

from gradchain.hwgen.lower import Memory, Port, library, lower
from gradchain.sim.tools import YOSYS

WIDE = """void wide(Stream<int32_t, 32> &x, Stream<int32_t, {}> &y) {{
  {} EVERY_CYCLE {{ int32_t in[32]; READ(x, in); {} }} }}"""


@pytest.fixture
def lowered(tmp_path):
    def lower_text(source):
        (tmp_path / "kernel.cpp").write_text(source)
        return lower(tmp_path / "kernel.cpp")

    return lower_text


def step(body, state=""):
    return kernel("k", state, f"int16_t in[4]; READ(x, in); int32_t out[8] = {{}}; {body} WRITE(y, out);")


def test_ports_follow_the_signature_even_if_sizes_switch_them_off(lowered):
    module = lowered(
        "void k(Stream<bool, 3> &flags, Stream<uint16_t, 2> &spare, Stream<bool, 3> &copies) { EVERY_CYCLE {"
        "bool a[3]; uint16_t b[2]; READ(flags, a); if (false) READ(spare, b); WRITE(copies, a); } }"
    )
    assert module.ports == (
        Port("flags", "input", "bool", 3, 1),
        Port("spare", "input", "uint16_t", 2, 16),
        Port("copies", "output", "bool", 3, 1),
    )
    assert "logic [2:0] flags_tdata" in module.verilog
    assert f"parameter int {module.ports[2].depth_parameter} = 2" in module.verilog


def test_promised_types_narrow_a_ram_and_a_variable_lane_cuts_it_into_banks(lowered):
    module = lowered(
        step(
            "for (int k = 0; k < 2; k++) for (int m = 0; m < 3; m++) out[3 * k + m] = ram[in[0] & 63][k][m];"
            "for (int m = 0; m < 3; m++) ram[in[1] & 63][in[2] & 1][m] = in[3] >> (11 + m);",
            "RAM(INT(5), ram, [100][2][3], 1);",
        )
    )
    assert module.memories == (Memory("ram_bank0", 100, 15, False), Memory("ram_bank1", 100, 15, False))


def test_a_constant_factor_takes_no_multiplier(lowered):
    module = lowered(step("out[0] = in[0] * 12345; out[1] = -77 * in[1];"))
    assert module.multipliers == 0
    assert " * " not in re.sub("//.*", "", module.verilog)


def test_ranges_fold_comparisons(lowered):
    module = lowered(step("UINT(4) a = in[0] & 7; int b = in[1] > 9 ? 9 : in[1]; out[0] = a < 8 && b < 10;"))
    assert "32'd1}" in module.verilog


def test_lanes_share_one_logarithmic_shifter(lowered):
    body = "int32_t out[32]; for (int l = 0; l < 32; l++) out[l] = in[(l + in[0]) & 31]; WRITE(y, out);"
    module = lowered(WIDE.format(32, "", body))
    assert len(re.findall(r"\] \?", module.verilog)) == 32 * 5
    assert module.longest_path_ns <= 5.5


@pytest.mark.parametrize("update", ["s[0] += in[l];", "if (in[l] > s[0]) s[0] = in[l];"])
def test_a_reduction_into_state_leaves_one_operation_in_the_loop(lowered, update):
    module = lowered(
        WIDE.format(1, "int32_t s[1] = {};", f"for (int l = 0; l < 32; l++) {update} WRITE(y, s);")
    )
    assert module.longest_path_ns <= 5.5
    assert module.depth <= 8


def test_a_table_and_a_late_choice_leave_the_loop_that_decides_a_read(lowered):
    module = lowered(kernel("k", *WINDOW))
    assert module.longest_path_ns <= 7.5  # the table, two choices and a register


def test_a_clamp_narrows_a_factor_through_a_cast(lowered):
    body = (
        "int64_t v = (int64_t)in[0] << (in[1] & 31);"
        "out[0] = (v > 9999 ? 9999 : v < -9999 ? -9999 : (int32_t)v) * in[2];"
    )
    assert lowered(step(body)).multipliers == 1


def test_polling_for_room_never_stalls_the_step(lowered):
    module = lowered(
        kernel("k", "", "int16_t a[4]; int32_t b[8] = {}; if (ROOM(y) && POLL(x, a)) WRITE(y, b);")
    )
    assert "assign fire = !rst;" in module.verilog


def test_a_large_tile_packs_two_products_in_each_multiplier(lowered):
    assert lowered(tile_kernel("k", 16, 16, 16)).multipliers == 16**3 // 2


def test_output_does_not_depend_on_hashing(tmp_path):
    (tmp_path / "k.cpp").write_text(random_kernel("k", 1))
    code = "import pathlib, gradchain.hwgen.lower as l; print(l.lower(pathlib.Path('k.cpp')).verilog)"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
    assert str(tmp_path).encode() not in first


def test_shallow_fifos_take_lut_ram_and_deep_ones_only_the_blocks_that_they_need(tmp_path):
    (tmp_path / "stream_fifo.sv").write_text(library()["stream_fifo.sv"])
    (tmp_path / "top.sv").write_text(
        "module top; (* keep *) stream_fifo #(36, 20, 3) shallow ();"
        "(* keep *) stream_fifo #(36, 5000, 3) deep (); endmodule"
    )
    script = (
        "read_verilog -sv stream_fifo.sv top.sv; synth_xilinx -top top -run :map_ffram; "
        "delete =A:blackbox =A:whitebox; write_json top.json"
    )
    assert run_tool(YOSYS, tmp_path, "-q", "-p", script).returncode == 0
    modules = json.loads((tmp_path / "top.json").read_text())["modules"]
    rams = {
        name: Counter(
            part["type"] for part in modules[cell["type"]]["cells"].values() if "RAM" in part["type"]
        )
        for name, cell in modules["top"]["cells"].items()
    }
    assert set(rams["shallow"]) == {"RAM32M"}
    assert rams["deep"]["RAMB36E1"] + rams["deep"]["RAMB18E1"] / 2 == 5  # of 1,024 words each
