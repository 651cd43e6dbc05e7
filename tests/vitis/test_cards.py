"""The host's side of Alveo cards: with stand-ins for the cards, and with XRT in its no-op mode."""

import json
import os
import subprocess
import sys
from ipaddress import IPv4Address
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pyopencl as cl
import pytest
from vitis.projects import make, small_design
from vitis.xclbin import metadata_xclbin

import gradchain
from gradchain.host.cards.link_cores import vnx_steps
from gradchain.host.cards.opening import Card, find_cards
from gradchain.host.cards.xrt import Xrt
from gradchain.host.cards.xrt_call import UnitRun
from gradchain.host.cluster.file import Address, Cluster, End, Place, load_cluster


def pretend_built(folder):
    (folder / f"{folder.name}.xclbin").write_bytes(metadata_xclbin(folder))
    (folder / f"{folder.name}.xclbin.identity").write_text(make(folder, "-s", "identity").stdout)


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return small_design(tmp_path_factory.mktemp("design"), "u55c")


class Machine(Xrt):
    def devices(self):
        names = ("xilinx_u250_gen3x16", "xilinx_u55c_gen3x16", "xilinx_u55c_gen3x16")
        return [
            SimpleNamespace(name=name, bus=f"0000:{bus}:00.1")
            for name, bus in zip(names, ("01", "81", "A1"), strict=True)
        ]

    def address(self, device):
        return device.bus


def buses(design, *cards):
    cluster = Cluster(tuple(Place(card=card) for card in cards))
    found = find_cards(design.path, design.manifest, Machine(design.manifest), cluster, range(2))
    return [card.device.bus[5:7] for card in found]


def test_boards_take_the_cards_that_are_named_or_else_those_of_their_kind(design):
    assert buses(design, None, None) == ["81", "A1"]
    assert buses(design, None, 1) == ["A1", "81"]
    assert buses(design, "a1:00.1", "0000:81:00.1") == ["A1", "81"]
    for cards, message in (((3, None), "not on this machine"), ((1, "81:00.1"), "taken")):
        with pytest.raises(gradchain.InputError, match=f"{message}.*0: xilinx_u250"):
            buses(design, *cards)


def test_vnx_gets_its_addresses_and_one_socket():
    end = End(Address(IPv4Address("10.71.3.2"), 50001), Address(IPv4Address("10.71.3.1"), 50002))
    steps = vnx_steps(0, end)
    # The offsets are those of VNx's NetLayers/template.xml, with 16 sockets.
    assert {step[2]: step[3] for step in steps if step[0] == "write"} == {
        0x10: 0x0A470302,
        0x14: 0x0200,
        0x18: 0x0A470302,
        0x1C: 0x0A470301,
        0x820: 0x0A470301,
        0x8A0: 50002,
        0x920: 50001,
        0x9A0: 1,
    }


def test_a_port_with_no_carrier_is_named(tmp_path):
    design = small_design(tmp_path, "u55c")
    vendor = Machine(design.manifest)
    card = Card(tmp_path, 1, design.manifest.boards[1], vendor.devices()[1], tmp_path / "board1.xclbin")
    with pytest.raises(gradchain.InputError, match=r"make -C .* build/card_setup"):
        vendor.reset(card)
    program = tmp_path / "build/card_setup"
    program.parent.mkdir()
    program.write_text('#!/bin/bash\necho "${@: -4:1}"\nexit 3\n')
    program.chmod(0o755)
    with pytest.raises(gradchain.RunError, match="QSFP 0 of board 1 has no link to the previous board"):
        vendor.connect(card, load_cluster(None, 2))


@pytest.fixture
def data(tmp_path):
    images, labels = np.random.default_rng(0).standard_normal((6, 3, 3, 3)), np.arange(6) % 3
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    return tmp_path / "data.npz"


def test_bitstreams_are_checked_before_any_card_is_sought(tmp_path, data):
    design = small_design(tmp_path / "design", "u55c")
    pretend_built(design.path / "board0")
    small_design(design.path, "u55c", clock_mhz=200)
    with pytest.raises(
        gradchain.InputError, match=r"board0\.xclbin was not built.*board1\.xclbin is missing"
    ):
        gradchain.train(design, data=data, device="xrt")


def test_the_remedy_for_a_missing_bitstream_can_be_pasted(tmp_path, data, monkeypatch):
    monkeypatch.setenv("XCL_EMULATION_MODE", "hw_emu")
    design = small_design(tmp_path / "my design", "u55c", boards=1)
    with pytest.raises(
        gradchain.InputError, match=r"hw_emu\.xclbin is missing.*make -C '.*my design' hw_emu`"
    ):
        gradchain.train(design, data=data, device="xrt")


def test_a_board_with_no_platform_is_neither_driven_nor_tested(tmp_path, data):
    design = small_design(tmp_path / "ip", "vc709")
    with pytest.raises(gradchain.InputError, match="VC709 has no Vitis platform"):
        gradchain.train(design, data=data, device="xrt")
    with pytest.raises(gradchain.InputError, match="VC709 has no Vitis platform"):
        gradchain.selftest(design)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (Mock(side_effect=RuntimeError("no such unit")), r"did not start on .*\(no such unit\)"),
        (Mock(return_value=Mock(command_execution_status=-5)), "probe ended with OpenCL's error -5"),
        (Mock(return_value=Mock(command_execution_status=1)), "probe has not ended after 0 s"),
    ],
)
def test_a_unit_that_fails_gives_no_answer(launch, message, monkeypatch):
    for name in ("CommandQueue", "Buffer", "Kernel", "enqueue_copy"):
        monkeypatch.setattr(cl, name, Mock())
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", launch)
    with pytest.raises(gradchain.RunError, match=message):
        UnitRun(Mock(), "probe", 64).answer(0)


@pytest.mark.slow
def test_the_calls_suit_debians_xrt(tmp_path, data, design):
    """In its no-op mode XRT checks every call against the xclbin's metadata, and computes nothing."""
    single = small_design(tmp_path / "design", "u55c", boards=1)
    for folder in (single.path / "board0", single.path / "selftest", design.path / "board0"):
        pretend_built(folder)
    (tmp_path / "xilinx.icd").write_text("libxilinxopencl.so.2\n")
    (tmp_path / "lib").symlink_to(next(Path("/usr/lib").glob("*/libxrt_noop.so.2")).parent)
    (tmp_path / "include").symlink_to("/usr/include")
    env = os.environ | {
        "XILINX_XRT": str(tmp_path),
        "OCL_ICD_VENDORS": str(tmp_path),
        "XCL_EMULATION_MODE": "noop",
    }
    built = make(single, "build/card_setup", env=env)
    assert built.returncode == 0, built.stdout

    def run(*command):
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    done = run(sys.executable, Path(__file__).with_name("xrt_session.py"), single.path, data)
    assert done.returncode == 0, done.stdout + done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])
    assert "is not this design's board0" in seen.pop("refusal")
    assert seen == {
        "memory units": sum(kernel.dram is not None for kernel in single.manifest.kernels),
        "reads": [1, 1_100_000, 5],
        "still running": 0,
        "probes": {"HBM31": False, "HBM23": False, "HBM15": False, "HBM7": False},
        "doctor": True,
    }

    # XRT finds the link cores by the host's names for them, and the no-op card then refuses the access.
    setup = (single.path / "build/card_setup", design.path / "board0/board0.xclbin", "0")
    for step in vnx_steps(1, load_cluster(None, 2).card_ends(0)["next"])[-2:]:
        assert "Operation not permitted" in run(*setup, *map(str, step)).stderr
    assert "Operation not permitted" not in run(*setup, "write", "cmac_0:{cmac_0}", "0", "0").stderr
