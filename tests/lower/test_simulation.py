"""Lowered kernels against the same files compiled by g++, from random registers and RAM."""

import json
import re

import pytest
from lower.bench import Bench, Case, run_tool
from lower.programs import WINDOW, kernel, random_kernel, tile_kernel

from gradchain.sim.tools import YOSYS, ensure_tool

BEATS = 3000
FIFO_DEPTHS = [1, 2, 3, 64, 65, 1000]
READ = "int16_t in[4]; READ(x, in); int32_t out[8] = {};"
PRODUCT = "out[0] = in[0] * in[1] * (int8_t)in[2]; WRITE(y, out);"

DIRECTED = {
    "initialised_state": (
        "int16_t table[2][3] = {{5, -6, 7}, {8}}; uint8_t flat[2][2] = {1, 2, 3};",
        f"{READ} out[0] = table[in[0] & 1][in[1] & 2]++; out[1] = flat[in[2] & 1][in[3] & 1]; WRITE(y, out);",
    ),
    "unsigned_literals": (
        "",
        f"{READ} out[0] = in[0] < 0x80000000; out[1] = (in[1] | 0x80000000) >> 4; "
        "out[2] = in[2] < 2147483648; out[3] = (1 ? in[3] : 0u) >> 20; WRITE(y, out);",
    ),
    "short_circuits": (
        "COUNTER(3) a = 0; COUNTER(5) b = 0; uint8_t c = 0;",
        f"{READ} out[0] = in[0] > 0 || NEXT(a, 3); out[1] = in[1] > 0 ? NEXT(b, 5) : NEXT(c, in[2] & 7);"
        "out[2] = a; out[3] = b; out[4] = c; WRITE(y, out);",
    ),
    "poll_keeps_the_array": (
        "int16_t in[4] = {0}; int16_t last = 0;",
        "if (POLL(x, in)) { int32_t out[8] = {last}; WRITE(y, out); } else IDLE(); last = in[0];",
    ),
    "room_asked_a_step_early": (
        "bool had_room = false;",
        f"bool may = had_room; had_room = ROOM(y); if (may) {{ {READ} {PRODUCT} }}",
    ),
    "one_word_ram": (
        "RAM(bool, flag, [1], 1); bool is_set = false;",
        f"{READ} out[0] = is_set && flag[0]; flag[0] = in[0] * in[1] > 5; is_set = true; WRITE(y, out);",
    ),
    "lanes_with_their_own_addresses": (
        "RAM(COUNTER(100), ram, [128][2], 1); COUNTER(128) at = 0; bool is_full = false;",
        f"{READ} if (is_full) for (int l = 0; l < 2; l++) out[l] = ram[(at - (in[0] & 3)) & 127][l];"
        "ram[at][0] = in[1] & 63; ram[127 - at][1] = in[2] * in[3] & 31;"
        "is_full |= NEXT(at, 128); WRITE(y, out);",
    ),
    "shortened_window": WINDOW,
    "trees": (
        "int32_t total = 0; UINT(16) peak = 0;",
        f"{READ} INT(17) most = 0; int16_t least = in[0]; int8_t narrow = 0;"
        "for (int l = 0; l < 8; l++) { int16_t v = in[l % 4] ^ l * 4099; total += v * 65535; narrow -= v;"
        " if (v > most) most = v; least = least <= v ? least : v; }"
        "if (most > peak) peak = most; out[0] = total; out[1] = peak; out[2] = least; out[3] = narrow;"
        "for (int l = 0; l < 7; l++) if ((in[0] & 7) >= l && in[1] >> l & 1) out[4] = in[l % 4] + l;"
        "if ((in[3] & 15) == 0) peak = 0; WRITE(y, out);",
    ),
}
CASES = [
    *(Case(f"random_{seed}", random_kernel(f"random_{seed}", seed)) for seed in range(16)),
    *(Case(name, kernel(name, *parts)) for name, parts in DIRECTED.items()),
    *(Case(f"fifo_{depth}", kernel(f"fifo_{depth}", "", READ + PRODUCT), depth) for depth in FIFO_DEPTHS),
    Case("odd_tile", tile_kernel("odd_tile", 3, 2, 5)),
    Case("mapped_tile", tile_kernel("mapped_tile", 2, 2, 2)),
]
FAULTY = Case("faulty", kernel("faulty", "", f"{READ} out[0] = in[0] + in[1]; WRITE(y, out);"))


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("lowered"), [*CASES, FAULTY])


@pytest.fixture(scope="module")
def warnings(bench):
    return bench.lint()


@pytest.fixture(scope="module")
def mapped_cells(bench, warnings):
    """Replaces one tile, after the lint, by the netlist that Yosys makes of it."""
    script = (
        "read_verilog -sv -lib stream_fifo.sv; read_verilog -sv mapped_tile.sv; "
        "synth_xilinx -family xc7 -top mapped_tile -noiopad -noclkbuf; "
        "write_verilog -noattr mapped_tile.sv; write_json mapped_tile.json"
    )
    done = run_tool(YOSYS, bench.folder, "-q", "-p", script)
    assert done.returncode == 0, done.stderr
    return json.loads((bench.folder / "mapped_tile.json").read_text())["modules"]["mapped_tile"]["cells"]


@pytest.fixture(scope="module")
def outcomes(bench, mapped_cells):
    faulty = bench.folder / "faulty.sv"
    faulty.write_text(re.sub(r"\) \+ ", ") - ", faulty.read_text()))
    bench.build("-v", ensure_tool(YOSYS).path.resolve().parents[1] / "share/yosys/xilinx/cells_sim.v")
    return {traffic: bench.run(traffic, BEATS) for traffic in ("random", "eager", "bursts", "blocked")}


def test_lint_is_clean(warnings):
    assert warnings == ""


@pytest.mark.parametrize("name", [case.name for case in CASES])
def test_module_agrees_with_its_cpp(outcomes, name):
    for traffic in ("random", "eager", "bursts"):
        outcome = outcomes[traffic][name]
        assert (outcome.matched, outcome.wrong, outcome.taken) == (outcome.expected, 0, BEATS), traffic
        assert outcome.expected > BEATS // 3


def test_bench_sees_a_planted_fault(outcomes):
    assert outcomes["eager"]["faulty"].wrong > BEATS // 2


@pytest.mark.parametrize("depth", FIFO_DEPTHS)
def test_fifo_holds_its_depth_and_the_steps_in_flight(bench, outcomes, depth):
    stages = bench.modules[f"fifo_{depth}"].depth
    assert outcomes["blocked"][f"fifo_{depth}"].taken == depth + stages + 3


@pytest.mark.parametrize("name", ["odd_tile", *(f"fifo_{depth}" for depth in FIFO_DEPTHS)])
def test_a_step_starts_in_every_cycle(bench, outcomes, name):
    assert outcomes["eager"][name].cycles <= BEATS + bench.modules[name].depth + 1


def test_a_full_fifo_restarts_without_a_gap(outcomes):
    # The reader takes beats in every other hundred cycles, starting with the second.
    assert outcomes["bursts"]["fifo_2"].cycles == 2 * BEATS - 1


def test_yosys_puts_two_products_and_their_adder_in_each_dsp(mapped_cells):
    blocks = [cell for cell in mapped_cells.values() if cell["type"] == "DSP48E1"]
    assert len(blocks) == 2 * 2 * 2 // 2
    for block in blocks:
        assert int(block["parameters"]["MREG"], 2) == int(block["parameters"]["PREG"], 2) == 1
        assert block["connections"]["OPMODE"][4:] != ["0", "0", "0"]  # the adder has a second operand
