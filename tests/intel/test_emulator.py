"""Intel's own compiler and emulator judge the OpenCL C."""

import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from equality import Shadowed, growing_data, train_shadowed

import gradchain
from gradchain.host.chain.device import ChainDevice
from gradchain.host.training.loop import Settings, train
from gradchain.hwgen.design.folder import write_design
from gradchain.hwgen.graph import AvgPool, Conv, Dense, Dropout, Flatten, Network, ReLU
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.plan.storage import Storage, Store
from gradchain.hwgen.render import Templates
from gradchain.hwgen.support.errors import RunError
from gradchain.hwgen.targets.intel import with_intel
from gradchain.hwgen.targets.sources import design_files
from gradchain.sim.intel import open_intel_emulator
from gradchain.sim.intel.runtime import environment

pytestmark = pytest.mark.slow

SMALL = Network("small", (4, 1, 1), (Dense("fc", 3),))
# All that C++ allows in a kernel and OpenCL C spells otherwise.
AWKWARD_RELU = """{% extends "gradchain/kernels/relu.cpp.j2" %}
{% block constants %}
#include "arithmetic.h"
const int LANES = {{ kernel.inputs.pixels.lanes }}, ZERO = (LANES - 1) * 0 /* ; } */;
static const int FLOORS[2] = {ZERO, 1};
const uint64_t SIGN = 1ull << 63;
enum Side { BELOW, ABOVE = BELOW + 1 };
static_assert(ABOVE == 1, "for a local; {");
static inline bool step(int64_t half) { return ((uint64_t)-half & SIGN) != 0; }
{% endblock %}
{% block step %}
{{ kernel.inputs.pixels.type }} global[LANES];
READ( pixels, global);
bool constant[LANES];
for (int channel = 0; channel < LANES; channel++) {
  INT(40) local = global[channel] * (1LL << 20);
  constant[channel] = step(local);
  if (!constant[channel]) global[channel] = FLOORS[BELOW];
}
WRITE(results, global);
{% if "masks" in kernel.outputs %}
WRITE(masks, constant);
{% endif %}
{% endblock %}
"""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return gradchain.generate(
        "tiny", board="520n", boards=2, batch_size=4, out=tmp_path_factory.mktemp("a b")
    )


def shadow(design, count):
    manifest = design.manifest
    settings = Settings(
        batch_size=manifest.batch_size, lag=manifest.lag, dense_lag=manifest.dense_lag, epochs=1
    )
    with closing(ChainDevice(manifest, open_intel_emulator(design.path, manifest))) as chain:
        data = growing_data(manifest.network, count)
        train(Shadowed(chain, manifest), manifest.network, manifest.precision, data, settings)


def test_tiny_on_two_520n_trains_to_the_references_bits(tiny):
    assert len(tiny.manifest.boards) == 2
    data = growing_data(tiny.manifest.network, 22)
    run, expected = (
        gradchain.train(tiny, data=data, epochs=1, device=d) for d in ("intel-emulator", "reference")
    )
    assert (run.loss, run.test_accuracy) == (expected.loss, expected.test_accuracy)
    weights = {name: np.asarray(values) for name, values in run.state_dict().items()}
    np.testing.assert_equal(weights, {name: np.asarray(w) for name, w in expected.state_dict().items()})
    assert weights["conv1.bias"].any()  # it starts as zeros, and its errors come from the other board


def test_the_same_design_runs_on_gradchains_emulator(tiny):
    train_shadowed(tiny, growing_data(tiny.manifest.network, 10), exact=True)


def test_int16_with_stores_in_dram_and_a_users_template_on_three_boards(tmp_path):
    layers = (
        Conv("conv1", 3, 3, 2, 1),
        ReLU("relu"),
        Conv("conv2", 4, 3, 1, 1),
        AvgPool("pool", 2),
        Flatten("flatten"),
        Dropout("drop"),
        Dense("fc", 5),
    )
    network, rows = Network("stored", (2, 8, 8), layers), Store("dram", 2)
    storage = {"conv1": Storage(), "conv2": Storage(rows, rows, rows), "fc": Storage(masters="dram")}
    (tmp_path / "own").mkdir()
    (tmp_path / "own/relu.cpp.j2").write_text(AWKWARD_RELU)
    request = make_request(network, board="520n", boards=3, precision="int16", batch_size=4, max_dsp=24)
    files = design_files(make_plan(request, storage), Templates(tmp_path / "own"))
    write_design(with_intel(files, None), tmp_path / "design")
    design = gradchain.Design.open(tmp_path / "design")
    assert len(design.manifest.boards) == 3 and any(kernel.dram for kernel in design.manifest.kernels)
    assert any("FLOORS" in text for text in files.values())
    shadow(design, 10)


def test_channels_as_shallow_as_on_a_card(tmp_path):
    design = gradchain.generate("tiny", board="520n", boards=2, batch_size=2, out=tmp_path)
    macros = tmp_path / "include/kernel.cl"
    before, deeper, after = macros.read_text().partition("((beats) + 1024)")
    assert deeper
    macros.write_text(f"{before}(beats){after}")
    shadow(design, 6)


def test_a_kernel_with_megabytes_of_state(tmp_path):
    network = Network("wide", (784, 1, 1), (Dense("fc1", 640), Dense("fc2", 2)))
    storage = {"fc1": Storage(), "fc2": Storage()}
    plan = make_plan(make_request(network, board="520n", batch_size=2, max_dsp=400), storage)
    write_design(with_intel(design_files(plan), None), tmp_path)
    shadow(gradchain.Design.open(tmp_path), 2)


def test_faults_name_their_board(tmp_path):
    design = gradchain.generate(SMALL, precision="int8", board="520n", out=tmp_path)
    with closing(open_intel_emulator(design.path, design.manifest)) as streams:
        pending = streams.read("reports", 1)
        streams._boards[0].process.kill()
        with pytest.raises(RunError, match="SIGKILL on board0"):
            pending.wait()
    with next(tmp_path.glob("board0/*/fc_forward_0.cl")).open("a") as source:
        source.write("nonsense\n")
    with pytest.raises(RunError, match=r"(?s)failed on board0.*fc_forward_0\.cl.*nonsense"):
        open_intel_emulator(design.path, design.manifest)


def test_what_aoc_would_get_passes_intels_front_end(tiny):
    """Compiled but not started, as its kernels would never rest."""
    script = """
import os, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices())
for board in ("board0", "board1"):
    program = cl.Program(context, open(f"{board}/{board}.cl").read()).compile(["-I", "include", "-I", board])
    print(program.get_build_info(context.devices[0], cl.program_build_info.LOG), flush=True)
os._exit(0)
"""
    log = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tiny.path, env=environment(1), text=True
    )
    assert set(re.findall(r"warning: (.*)", log)) == {"'#pragma ivdep' is used in FPGA emulator environment"}


def test_the_cards_host_with_the_emulator_for_a_card(tmp_path):
    design = gradchain.generate(SMALL, precision="int8", board="520n", batch_size=4, out=tmp_path / "design")
    (tmp_path / "aocl").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/programmed\n')
    (tmp_path / "aocl").chmod(0o755)
    variables = environment(len(design.manifest.kernels))
    variables |= {"PATH": f"{tmp_path}:{variables['PATH']}"}
    script = Path(__file__).with_name("as_card.py")
    for step in ("build", "train"):
        subprocess.run(
            [sys.executable, script, step], cwd=design.path, env=variables, check=True, timeout=300
        )
    assert (
        tmp_path / "programmed"
    ).read_text() == f"program acl0 {design.path.resolve()}/board0/board0.aocx\n"
