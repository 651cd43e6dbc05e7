"""Proves with Yosys and z3, for runs of any length, that credits never overflow a demux's buffer."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import jinja2
import pytest

from gradchain.hwgen.kernels.base import place
from gradchain.hwgen.kernels.links import Demux, Mux
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.lower import lower
from gradchain.hwgen.render import render, render_kernel
from gradchain.sim.tools import YOSYS, ensure_tool


def sources(regions):
    """Flits of one lane and a tag keep the proof small. No count depends on a flit's data."""
    flits, grants = Stream("flits", 0, "uint32_t", 2, 1), Stream("grants", 0, "uint32_t", 1, 1)
    common = ([flits] * len(regions), flits, grants, grants, regions)
    return {
        "mux.cpp": render_kernel(place("mux", Mux(*common), 0)),
        "demux.cpp": render_kernel(place("demux", Demux(*common, backlog=None, wire=0, carried=()), 0)),
        "link.h": render("include/link.h"),
        "arithmetic.h": render("include/arithmetic.h.j2"),
    }


def verdict(folder, regions, cpp, *, mode, depth, limits=None):
    """The solver's, on "no channel's buffer ever holds more than its limit"."""
    for name, text in cpp.items():
        (folder / name).write_text(text)
    files = {f"{name}.sv": lower(folder / f"{name}.cpp").verilog for name in ("mux", "demux")}
    own = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    files["credits.sv"] = own.get_template("credits.sv.j2").render(
        regions=regions,
        limits=limits or regions,
        count_bits=max(regions).bit_length(),
        mux_latency=int(re.search(r"\.LATENCY\((\d+)\)", files["mux.sv"])[1]),
        lemmas=mode == "prove",
    )
    script = own.get_template("credits.ys.j2").render(files=list(files))
    for name, text in (files | {"credits.ys": script}).items():
        (folder / name).write_text(text)
    ensure_tool(YOSYS).run(folder, "-q", "credits.ys")
    start = solve(folder, "--presat", "-t", depth)
    return solve(folder, "-i", "-t", depth) if mode == "prove" and start == "PASSED" else start


def solve(folder, *options):
    """Uses the checker that came with Yosys, since that of another release may not read its model."""
    checker = ensure_tool(YOSYS).path.resolve().with_name("yosys-smtbmc")
    command = [checker, "-s", "z3", "--unroll", "--noprogress", *map(str, options), "credits.smt2"]
    # This Python's scripts include z3.
    environment = os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    print(done.stdout[-3000:], done.stderr[-3000:])
    return re.search(r"Status: (\w+)", done.stdout)[1]


@pytest.mark.parametrize("regions", [(512,), (128, 32, 32)], ids=str)
def test_credits_never_overflow_a_buffer(tmp_path, regions):
    assert verdict(tmp_path, regions, sources(regions), mode="prove", depth=6) == "PASSED"


def test_induction_finds_an_overflow_that_lies_beyond_the_first_cycles(tmp_path):
    assert verdict(tmp_path, (512,), sources((512,)), mode="prove", depth=6, limits=(511,)) == "FAILED"


def test_a_buffer_can_fill_so_the_proof_is_not_vacuous(tmp_path):
    assert verdict(tmp_path, (4,), sources((4,)), mode="bmc", depth=16, limits=(3,)) == "FAILED"


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("link.h", "(granted ^ 4)", "(granted + 5) % 8"),
        ("demux.cpp", "quarters(left[c],", "quarters(arrived[c],"),
    ],
    ids=["one quarter too many", "granted on arrival"],
)
def test_a_planted_fault_overflows_a_buffer(tmp_path, file, right, wrong):
    cpp = sources((4,))
    assert cpp[file].count(right) == 1
    cpp[file] = cpp[file].replace(right, wrong)
    assert verdict(tmp_path, (4,), cpp, mode="bmc", depth=20) == "FAILED"
