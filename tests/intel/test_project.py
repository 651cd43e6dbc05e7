"""The project for aoc. A script stands in for aoc, so these check the Makefile and not the OpenCL C."""

import shutil
import subprocess

import pytest

import gradchain
from gradchain.hwgen.design.bitstreams import bitstream_state, identity
from gradchain.hwgen.graph import Dense, Network
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.targets.intel.translate import Source
from gradchain.sim.intel import open_intel_emulator

AOC = """#!/bin/sh
echo "$@" >> calls
for last; do :; done
echo "$@" > "$last"
test ! -e fail
"""
SMALL = Network("small", (4, 1, 1), (Dense("fc", 3),))


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    return gradchain.generate("tiny", board="520n", boards=3, out=tmp_path_factory.mktemp("intel"))


@pytest.fixture
def design(generated, tmp_path):
    return gradchain.Design.open(shutil.copytree(generated.path, tmp_path / "my design"))


def make(design, *words):
    """Whether it worked, and the arguments of each call of aoc."""
    (design.path / "aoc").write_text(AOC)
    (design.path / "calls").write_text("")
    done = subprocess.run(["make", "AOC=sh aoc", *words], cwd=design.path, capture_output=True)
    return done.returncode == 0, [call.split() for call in (design.path / "calls").read_text().splitlines()]


def states(design):
    return [
        bitstream_state(design.path / b.name / f"{b.name}.aocx", identity(design.path, design.manifest, b))
        for b in design.manifest.boards
    ]


def test_a_board_is_built_again_only_when_its_own_sources_differ(design):
    worked, calls = make(design, "hw")
    assert worked and [call[0] for call in calls] == [f"board{n}/board{n}.cl" for n in range(3)]
    wanted = identity(design.path, design.manifest, design.manifest.boards[0])
    assert {"-board=p520_max_sg280l", "-clock=300MHz", f"-DGRADCHAIN_IDENTITY={wanted}"} <= set(calls[0])
    assert states(design) == ["current"] * 3

    (design.path / "board0/board0.cl").touch()
    with (design.path / "board1/board1.cl").open("a") as source:
        source.write("// edited\n")
    before = (design.path / "board1/board1.aocx").read_text()
    (design.path / "fail").touch()
    assert not make(design)[0]
    assert (design.path / "board1/board1.aocx").read_text() == before
    assert states(design) == ["current", "stale", "current"]

    (design.path / "fail").unlink()
    assert [call[0] for call in make(design)[1]] == ["board1/board1.cl"]
    assert states(design) == ["current"] * 3

    # The bitstream of the earlier sources was kept.
    source = design.path / "board1/board1.cl"
    source.write_text(source.read_text().removesuffix("// edited\n"))
    assert make(design) == (True, []) and (design.path / "board1/board1.aocx").read_text() == before


def test_quartus_figures_are_held_to_the_plan(design):
    work = design.path / f"board0/build/{gradchain.builds(design).boards[0].identity[:12]}-300mhz/board0"
    work.mkdir(parents=True)

    def problems(dsp, clock):
        text = (
            f"ALUTs: 9\nDSP blocks: {dsp} / 5,760 ( 1 % )\nActual clock freq: {clock}\nKernel fmax: 301.2\n"
        )
        (work / "acl_quartus_report.txt").write_text(text)
        return "; ".join(gradchain.builds(design).boards[0].problems)

    assert problems(3, 299.999) == ""
    assert "clock is 212.5 MHz" in problems("5,000", 212.5) and "5,000 DSPs" in problems("5,000", 300)
    assert "cannot be read" in problems(3, "")


@pytest.mark.parametrize(("step", "flag"), [("report", "-rtl"), ("emulator", "-march=emulator")])
def test_the_cheap_steps_leave_no_bitstream(design, step, flag):
    worked, (call,) = make(design, step, "BOARDS=board2")
    assert worked and call[0] == "board2/board2.cl" and flag in call
    assert states(design) == ["missing"] * 3


def test_the_middle_board_uses_each_io_channel_once_and_as_the_cabling_says(generated):
    source = (generated.path / "board1/board1.cl").read_text()
    assert all(source.count(f'"kernel_{way}put_ch{n}"') == 1 for way in ("in", "out") for n in range(4))
    assert 'link1to2_out_half1 __attribute__((io("kernel_output_ch3")))' in source
    rows = (generated.path / "CABLING.md").read_text().splitlines()[-4:]
    assert rows == ["| 0 | 2 | 1 | 0 |", "| 0 | 3 | 1 | 1 |", "| 1 | 2 | 2 | 0 |", "| 1 | 3 | 2 | 1 |"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"link": "ethernet"}, "no Ethernet core"), ({"platform": "a; rm $(HOME)"}, "platform")],
)
def test_refusals_leave_no_files(tmp_path, options, complaint):
    with pytest.raises(InputError, match=complaint):
        gradchain.generate("tiny", board="520n", boards=2, out=tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_the_emulator_refuses_opencl_that_is_absent_or_stale(design, tmp_path):
    other = gradchain.generate(SMALL, board="520n", target="vitis", out=tmp_path / "other")
    with pytest.raises(InputError, match="--target intel"):
        open_intel_emulator(other.path, other.manifest)
    (design.path / "board0/01_conv1/conv1_forward_0.cpp").write_text("")
    with pytest.raises(InputError, match=r"conv1_forward_0\.cpp has been edited"):
        open_intel_emulator(design.path, design.manifest)


def test_cards_need_their_bitstreams_and_then_a_runtime(design):
    with pytest.raises(InputError, match=r"board0\.aocx is missing.*make -C"):
        gradchain.train(design, data="digits", steps=1, device="intel")
    make(design)
    with pytest.raises(InputError, match=r"no OpenCL platform.*intel-emulator"):
        gradchain.train(design, data="digits", steps=1, device="intel")


def test_a_ram_keeps_its_distance_and_comments_keep_their_words():
    text = """void k(Stream<int8_t, 1> &in) {
  RAM(INT(20), half, [8][2], 6);  // for the local kernel
  RAM(int8_t, line, [8], 1);
  EVERY_CYCLE { int8_t beat[1]; READ(in, beat); }
}"""
    translated = Source("k.cpp", text).as_kernel("k", {"in": "pixels"}, set(), set()).text
    assert translated.count("#pragma ivdep") == 1
    assert "#pragma ivdep array(gc_half) safelen(6)\n  EVERY_CYCLE" in translated
    assert "// for the local kernel" in translated
    with pytest.raises(InputError, match=r"k\.cpp:4: in is not one of its streams \(out\)"):
        Source("k.cpp", text).as_kernel("k", {"out": "pixels"}, set(), set())


@pytest.mark.parametrize(("board", "products"), [("520n", 2), ("arria10", 2), ("vc709", 1)])
def test_an_intel_dsp_takes_two_int16_products(board, products):
    assert make_request(SMALL, board=board, precision="int16").products_per_dsp == products
