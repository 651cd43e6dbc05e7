import re
from functools import cache

import numpy as np
import pytest
from networks import random_network
from placing import random_storage
from vitis.projects import small_plan

import gradchain
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.render import TEMPLATES
from gradchain.hwgen.targets.sources import design_files
from gradchain.hwgen.targets.vitis import link_rules, memory
from gradchain.hwgen.targets.vitis.directives import with_directives
from gradchain.hwgen.targets.vitis.project import cut_boards
from gradchain.hwgen.targets.vitis.rules import broken_rules


@cache
def project():
    plan = small_plan("u55c")
    return plan.request.board, next(cut_boards(plan)), design_files(plan)


DIE, LINK = "units/board0_die0.cpp", "link.cfg"
FAULTS = [
    (DIE, r"(  TASK\(board0_dispatch.*\n)", r"\1\1", "commands has 1 writers and 2 readers"),
    (DIE, r"  LEAVE\(reports,.*\n", "", "reports has 1 writers and 0 readers"),
    (DIE, r"  FIFO\(labels,.*\n", "", "uses labels, which it does not declare"),
    (DIE, r"TASK\(board0_dispatch", "TASK(other", "starts other"),
    (DIE, r"TASK\(board0_dispatch.*", "TASK();", "starts a task with no name"),
    (DIE, r"FIFO\(labels, uint16_t", "FIFO(labels, label_t", "labels has lanes of label_t"),
    (DIE, r"FIFO\(labels, uint16_t, 1,", "FIFO(labels, uint16_t, 392,", "labels is 6272 bits wide"),
    (DIE, r"(FIFO\(labels, uint16_t, 1,) \d+", r"\1 1", "labels has a depth of 1"),
    (DIE, r"Word<16>> &labels_port", "Word<4096>> &labels_port", "labels_port is 4096 bits wide"),
    (DIE, r"Word<16>> &labels_port", "Word<32>> &labels_port", "not a writer and a reader of one width"),
    ("units/board0_die2.cpp", r"(FIFO\(\w+_fetched_s, \w+, \d+,) \d+", r"\1 5", "needs two bursts"),
    (
        "01_conv/conv_forward_0.cpp",
        r"EVERY_CYCLE \{",
        "EVERY_CYCLE { x = weight_banks[7][0];",
        "one read port",
    ),
    (LINK, "nk=move_labels:", "nk=move_label:", "nk=move_label names no kernel"),
    (LINK, r"nk=board0_die0.*\n", "", "board0_die0 has no nk line"),
    (LINK, r"nk=cmac_1:1:cmac_1", "nk=cmac_1:1:" + "c" * 60, "longer than 63"),
    (LINK, "S_AXIS_sk2nl", "S_AXIS_app", "names networklayer_1.S_AXIS_app"),
    (LINK, r"stream_connect=move_labels.*\n", "", "move_labels.labels_port is connected 0 times"),
    (LINK, r"=(move_labels\.\w+):(\w+\.\w+)", r"=\2:\1", "not a writer and a reader"),
    (LINK, r"t=move_labels\.\w+:", "t=board0_die0.reports_port:", "leads back into its own unit"),
    (LINK, r":16\n", ":24\n", "depth of 24"),
    (LINK, r"HBM\[0\]", "HBM[32]", "a bank that is not there"),
    (LINK, r"HBM\[0\]", "DDR[0]", "a bank that is not there"),
    (LINK, r"sp=move_labels.*\n", "", "move_labels.memory has no sp line"),
    (LINK, "nk=move_labels:1:move_labels", "nk=move_labels:1", "the form nk=KERNEL:COUNT:NAMES"),
    (LINK, r"(stream_connect=[\w.]+):.*", r"\1", "the form stream_connect=WRITER:READER"),
    (LINK, r"\.memory:", ".memory ", "the form sp=ARGUMENT:BANK"),
    ("place.cfg", ":SLR", " SLR", "the form slr=UNIT:SLR"),
    ("place.cfg", "SLR1", "SLR3", "a die that is not there"),
]


@pytest.mark.parametrize(("file", "old", "new", "message"), FAULTS)
def test_a_planted_fault_is_named(file, old, new, message):
    card, board, files = project()
    assert not list(broken_rules(card, board, files))
    text, planted = re.subn(old, new, files[f"board0/{file}"], count=1)
    assert planted
    assert message in "\n".join(broken_rules(card, board, files | {f"board0/{file}": text}))


def test_settings_may_be_spelt_as_the_linker_allows():
    card, board, files = project()
    text = files[f"board0/{LINK}"].replace("stream_connect=", "sc=")
    text = re.sub(r"(?m)^(nk|sc|sp)=(.*)", r"  \1 = \2  # mine", text)
    assert text.count("# mine") > 10
    assert not list(broken_rules(card, board, files | {f"board0/{LINK}": text}))


def test_a_bank_that_is_too_small_and_too_many_ports(monkeypatch):
    card, board, files = project()
    monkeypatch.setitem(memory.MAX_PORTS, "HBM", 4)
    monkeypatch.setattr(link_rules, "MAX_BUFFER_BYTES", 1)
    problems = "\n".join(broken_rules(card.model_copy(update={"dram_gib": 1e-7}), board, files))
    assert "from HBM[1] cannot hold" in problems and "XRT's largest buffer" in problems
    assert re.search(r"HBM has \d+ ports; the limit is 4", problems)


def test_arrays_that_are_not_rams_are_registers():
    source = """const int TABLE[2] = {1, 2};
static inline int dot(const int8_t a[N],
                      const int8_t b[N]) {
  INT(bits(N) + 1) sums[2][N] = {{0}};  // a remark
  int8_t left[N] = {a[0], b[0]}, right[N];
  RAM(int8_t, line, [8], 1);
  int first = left[0];
  int chosen[N];
  #pragma HLS array_reshape variable=chosen
}
"""
    lines = with_directives(source).splitlines()
    added = {
        lines[at - 1].split()[-1]: line.split()[2:4] for at, line in enumerate(lines) if line not in source
    }
    assert added == {
        "{": ["inline"],
        "remark": ["array_partition", "variable=sums"],
        "right[N];": ["array_partition", "variable=left"],
        "dim=0": ["array_partition", "variable=right"],
    }
    assert "variable=totals type=complete" in project()[2]["board0/01_conv/conv_forward_0.cpp"]


def test_generate_runs_the_checker_and_leaves_nothing(tmp_path):
    (tmp_path / "mine").mkdir()
    text = (TEMPLATES / "vitis/board/link.cfg.j2").read_text()
    (tmp_path / "mine/link.cfg.j2").write_text(text.replace(":16", ":3"))
    with pytest.raises(gradchain.InputError, match=r"(?s)would refuse board0.*depth of 3"):
        gradchain.generate("tiny", board="u280", templates=tmp_path / "mine", out=tmp_path / "design")
    assert not (tmp_path / "design").exists()


@pytest.mark.parametrize("platform", ["a b", "$(shell id)", "x\ninclude y", "-x", ""])
def test_a_platform_cannot_be_more_than_a_name(platform, tmp_path):
    with pytest.raises(gradchain.InputError, match="The platform is"):
        gradchain.generate("tiny", board="u280", platform=platform, out=tmp_path)


@pytest.mark.parametrize("seed", range(4))
def test_random_designs_keep_the_rules_and_give_each_store_its_own_words(seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng)
    request = make_request(network, board=("u55c", "u280", "u250", "v80")[seed], boards=2, batch_size=4)
    plan = make_plan(request, random_storage(network, rng))
    design_files(plan)
    groups = [unit.values["group"] for board in cut_boards(plan) for unit in board.units if unit.dram_bytes]
    served = sorted(mover.name for group in groups for mover in group.movers)
    assert served == sorted(kernel.name for kernel in plan.netlist.kernels if kernel.dram)
    for group in groups:
        assert list(np.diff(group.bases)) == [mover.dram.words for mover in group.movers]
