"""The kernels of branches, normalisation, frozen and pointwise layers, through each tool that reads them."""

import subprocess
import sys

import pytest
from assorted import CURVES, EVERY_LAYER, with_hostile_names
from lower.bench import run_tool

import gradchain
from gradchain.hwgen.plan.cost.totals import kernel_cost
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.rtl import DesignRtl
from gradchain.sim.intel.runtime import environment
from gradchain.sim.synthesis import Job, Yosys
from gradchain.sim.tools import VERILATOR

HOSTILE = with_hostile_names(EVERY_LAYER)
INT16 = {"precision": "int16", "max_dsp": 160, "batch_size": 4}
both_networks = pytest.mark.parametrize("network", [HOSTILE, CURVES], ids=["hostile", "curves"])


@pytest.mark.parametrize("board", ["u55c", "vc709"])
@both_networks
def test_amds_rules_hold(network, tmp_path, board):
    """`generate` refuses a project that breaks one."""
    gradchain.generate(network, board=board, out=tmp_path, **INT16)
    assert (tmp_path / "board0/Makefile").is_file()
    for path in tmp_path.rglob("*"):
        assert path.is_dir() or path.suffix in (".json", ".html") or b"#error" not in path.read_bytes()


@pytest.mark.slow
@both_networks
def test_intels_front_end_takes_them(network, tmp_path):
    design = gradchain.generate(network, board="520n", out=tmp_path, **INT16)
    script = """
import os, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices())
program = cl.Program(context, open("board0/board0.cl").read()).compile(["-I", "include", "-I", "board0"])
print(program.get_build_info(context.devices[0], cl.program_build_info.LOG), flush=True)
os._exit(0)
"""
    log = subprocess.check_output(
        [sys.executable, "-c", script], cwd=design.path, env=environment(1), text=True
    )
    assert [line for line in log.splitlines() if "warning:" in line and "ivdep" not in line] == []


@pytest.mark.slow
@both_networks
def test_the_verilog_is_clean_under_lint(network, tmp_path):
    gradchain.generate(network, target="verilog", out=tmp_path, **INT16)
    done = run_tool(VERILATOR, tmp_path, "--lint-only", "-Wall", "-F", "rtl/board0.f")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_the_normalisations_pass_their_benches_at_int16(tmp_path):
    design = gradchain.generate(EVERY_LAYER, out=tmp_path, **INT16)
    only = ["plain_moments_0", "fixed_moments_0", "response_forward", "response_backward", "concat_forward"]
    only += ["held_moments_0", "held_drift_0", "held_backward_0"]
    verification = gradchain.verify(design, only=only, seed=7)
    assert not verification.failures and verification.passed >= len(only)


@pytest.mark.slow
def test_the_plan_predicts_what_yosys_makes_of_them(tmp_path):
    """bench/fit_costs.py sees neither this network nor this precision."""
    design, request = (
        gradchain.generate(EVERY_LAYER, out=tmp_path, **INT16),
        make_request(EVERY_LAYER, **INT16),
    )
    planned = {kernel.name: kernel_cost(kernel) for kernel in make_plan(request).netlist.kernels}
    names = ["first_moments_0", "first_drift_0", "plain_backward_0", "response_forward", "response_backward"]
    names += [
        "depthwise_forward_0",
        "depthwise_gradient_0",
        "fixed_forward_0",
        "held_drift_0",
        "held_backward_0",
    ]
    rtl, kernels, luts = DesignRtl(design.path, design.manifest), design.manifest.kernels, 0
    for kernel in (kernel for kernel in kernels if kernel.name in names):
        job = Job(rtl.module(kernel).name, rtl.kernel_files([kernel]), rtl.parameters(kernel))
        usage, cost = Yosys(request.board.dsp_type).count(job), planned[kernel.name]
        assert (usage.dsp, usage.bram) == (cost.dsp, cost.bram), kernel.name
        luts += usage.lut
    assert luts == pytest.approx(sum(planned[name].lut for name in names), rel=0.2)
