"""The units' C++, compiled and run."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from vitis.projects import STORAGE, make, small_design

from gradchain.host.cards.self_test import judge_link
from gradchain.hwgen.targets.vitis import memory
from gradchain.sim.compiler import find_compiler


def assert_passes(done):
    assert done.returncode == 0 and "Passed" in done.stdout, done.stdout[-3000:]


@pytest.mark.slow
def test_the_chain_of_units_gives_the_references_reports(tmp_path):
    small_design(tmp_path, "u55c", boards=2)
    assert_passes(make(tmp_path, "csim"))
    assert_passes(make(tmp_path, "csim-conv_forward_0"))

    for target, name in (("csim", "samples.bin"), ("csim-conv_forward_0", "conv_forward_0/pixels.bin")):
        path = tmp_path / "build/vectors" / name
        (np.fromfile(path, np.int8) // 2).tofile(path)
        done = make(tmp_path, target)
        assert done.returncode and "and the reference has" in done.stdout


@pytest.mark.slow
def test_vivado_ip_does_too_with_stores_that_share_a_port(tmp_path, monkeypatch):
    monkeypatch.setitem(memory.MAX_PORTS, "DDR", 1)
    small_design(tmp_path, "vc709", boards=1, storage=dict.fromkeys(STORAGE, STORAGE["fc"]))
    assert max(path.read_text().count("serve(") for path in tmp_path.glob("board0/units/*dram*")) > 1
    assert_passes(make(tmp_path, "csim"))


def test_the_self_tests_probes(tmp_path):
    small_design(tmp_path, "u55c")
    units = [f"selftest/units/{name}.cpp" for name in ("probe_link0", "probe_HBM31", "selftest_control")]
    flags = ["-Iinclude", "-Ivitis", "-Ibench/stand_in", f"-DIDENTITY={'1e' * 32}", "-o", "probes"]
    sources = [Path(__file__).with_name("probes.cpp"), "bench/stand_in/tasks.cpp", *units]
    subprocess.run([*find_compiler().command, "-std=c++17", *flags, *sources], cwd=tmp_path, check=True)
    lines = subprocess.check_output([tmp_path / "probes"], text=True).splitlines()
    clean, faulty, silent = ([int(word) for word in line.split()] for line in lines[:3])

    assert judge_link(4, 0, 5, clean).passed and clean[0] == 6 * 16
    assert "leads to board 5, and should lead to board 3" in judge_link(4, 0, 3, clean).detail
    assert faulty[1:3] == [1, 2] and not judge_link(4, 0, 5, faulty).passed
    assert "hears nothing" in judge_link(4, 0, 5, silent).detail
    assert lines[3:] == ["100", "1e" * 32]
