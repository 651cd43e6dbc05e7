"""Designs with DRAM movers: their Verilog, and training on it."""

from contextlib import closing

import pytest
from equality import Shadowed, growing_data
from lower.bench import run_tool
from placing import generate_with
from rtl.designs import edit

import gradchain
from gradchain import InputError
from gradchain.host.training.loop import Settings, train
from gradchain.hwgen.graph import Dense, Flatten, Network, ReLU
from gradchain.hwgen.plan.storage import Storage, Store
from gradchain.hwgen.render import TEMPLATES
from gradchain.sim.tools import VERILATOR
from gradchain.sim.verilator.device import VerilatorDevice

# Its two banks of weights fill more than a 4 KB page, and its masks are bool.
NETWORK = Network("stored", (1, 1, 64), (Flatten("flatten"), Dense("fc", 40, bias=False), ReLU("relu")))
STORAGE = {"fc": Storage(forward=Store("dram", 1), notes="dram")}


def generate(out, templates=None):
    return generate_with(NETWORK, STORAGE, out, templates, batch_size=2, max_dsp=24)


def test_movers_are_clean_under_lint_and_train_no_slower_than_planned(tmp_path):
    design = gradchain.lower(generate(tmp_path))
    done = run_tool(VERILATOR, tmp_path, "--lint-only", "-Wall", "-F", "rtl/board0.f")
    assert (done.returncode, done.stderr) == (0, "")

    manifest, summary = design.manifest, design.summary
    settings = Settings(batch_size=2, lag=manifest.lag, dense_lag=manifest.dense_lag, steps=6)
    with closing(VerilatorDevice(design.path, manifest)) as device:
        train(Shadowed(device, manifest), NETWORK, manifest.precision, growing_data(NETWORK, 16), settings)
        cycles = [arrival.cycle for arrival in device.arrivals if arrival.training]
    assert (cycles[-1] - cycles[-4]) / 3 <= 2 * summary.clock_mhz * 1e6 / summary.images_per_second


def test_an_edited_mover_is_refused(tmp_path):
    design = generate(tmp_path)
    mover = next(kernel for kernel in design.manifest.kernels if kernel.dram)
    edit(tmp_path / mover.file, "[l] = word[l];", "[l] = 0;")
    with pytest.raises(InputError, match=rf"{mover.name}\.cpp is not gradchain's own mover"):
        gradchain.verify(design, only=mover.name)


def test_a_mover_from_the_users_template_is_refused(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/mover.cpp.j2").write_text((TEMPLATES / "stores/mover.cpp.j2").read_text())
    edit(tmp_path / "own/mover.cpp.j2", "[l] = word[l];", "[l] = 0;")
    with pytest.raises(InputError, match="is not gradchain's own mover"):
        gradchain.lower(generate(tmp_path / "design", tmp_path / "own"))
