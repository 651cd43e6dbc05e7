"""The Verilog in a design's folder, and the distinct kernels behind it."""

import re
import shutil

import pytest
from lower.bench import run_tool
from rtl.designs import edit, one_board, two_boards

import gradchain
from gradchain import Design, InputError
from gradchain.hwgen.rtl import distinct_kernels, open_rtl
from gradchain.sim.tools import VERILATOR

RELU = "board0/02_relu/relu_forward_0.cpp"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return one_board(tmp_path_factory.mktemp("design"), target="verilog")


@pytest.fixture
def design(original, tmp_path):
    return Design.open(shutil.copytree(original.path, tmp_path / "design"))


def check(design):
    return open_rtl(design.path, Design.open(design).manifest)


def contents(folder):
    """Less the numbers of the quoted lines, which one target's pragmas move."""
    return {
        path.name: re.sub(rb"(// (In \S+, )?)\d+:", rb"\1", path.read_bytes()) for path in folder.rglob("*.*")
    }


def test_every_board_is_clean_under_lint_and_says_where_its_streams_go(tmp_path):
    design = two_boards(tmp_path, target="verilog")
    for board in design.manifest.boards:
        done = run_tool(VERILATOR, tmp_path, "--lint-only", "-Wall", "-F", f"rtl/{board.name}.f")
        assert (done.returncode, done.stderr) == (0, "")
    top = (design.verilog / "board1.sv").read_text()
    assert (
        "from the wire link0to1 to link0to1_receive.wire\n    input  logic [511:0] link0to1_rx_tdata" in top
    )


def test_lowering_later_gives_the_same_verilog_which_can_be_replaced(original, tmp_path):
    lowered = gradchain.lower(one_board(tmp_path))
    assert contents(lowered.verilog) == contents(original.verilog)
    for design in (lowered, original):
        source = (design.path / RELU).read_text().splitlines()
        quoted = re.findall(r"// (\d+): (\S+)", (design.verilog / "02_relu/relu_forward_0.sv").read_text())
        assert quoted and all(source[int(number) - 1].split()[0] == word for number, word in quoted)
    assert not one_board(tmp_path).verilog.exists()


def test_only_code_tells_kernels_apart(tmp_path):
    design = two_boards(tmp_path)

    def senders():
        groups = distinct_kernels(tmp_path, design.manifest)
        return {group.key: len(group.instances) for group in groups if group.name.endswith("_send")}

    together, source = senders(), tmp_path / "board1/links/link1to0_send.cpp"
    assert list(together.values()) == [2]
    edit(source, "uint16_t stored = 0;", "/* new */\n\nuint16_t  stored = 0;")
    assert senders() == together
    edit(tmp_path / "include/link.h", "FRAME = 24", "FRAME = 22")
    assert list(senders().values()) == [2]
    assert senders() != together
    edit(source, "stored = 0", "stored = 1")
    assert list(senders().values()) == [1, 1]


def test_stale_verilog_is_refused_until_it_is_lowered_again(design):
    check(design)
    edit(design.path / RELU, "value[l] > 0;", "value[l] > 1;")
    with pytest.raises(InputError, match=r"relu_forward_0\.sv is not what .* run `gradchain lower "):
        check(design)
    check(gradchain.lower(design))


def test_edited_verilog_is_neither_trusted_nor_overwritten(design):
    edit(design.verilog / "board0.sv", "endmodule", "endmodule // mine")
    with pytest.raises(InputError, match=r"board0\.sv is not what the design's C\+\+ lowers to"):
        check(design)
    with pytest.raises(InputError, match=r"board0\.sv is not as gradchain wrote it"):
        gradchain.lower(design)
    assert "// mine" in (design.verilog / "board0.sv").read_text()


@pytest.mark.parametrize(
    ("file", "right", "wrong", "message"),
    [
        ("board0/board0.cpp", "TASK(relu_forward_0,", "TASK(other,", "its wiring comes from the manifest"),
        (RELU, "void relu_forward_0", "void other", "defines other. Name its kernel relu_forward_0 again"),
        (RELU, "&pixels,", "&pixels, Stream<bool, 1> &more,", r"relu_forward_0\.cpp:\d+: stream more is"),
        (RELU, "masks", "flags", r"does not have the ports .* output masks \(bool x \d+\)"),
    ],
)
def test_edits_that_the_verilog_cannot_follow_are_refused(design, file, right, wrong, message):
    (design.path / file).write_text((design.path / file).read_text().replace(right, wrong))
    with pytest.raises(InputError, match=message):
        check(design)


def test_an_unknown_target_is_refused(tmp_path):
    with pytest.raises(InputError, match="no target named 'vhdl'"):
        one_board(tmp_path, target="vhdl")
