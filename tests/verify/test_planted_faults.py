"""A fault in each kind of kernel, all in one design: each must be named, and no sound kernel blamed."""

import json
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from vcd.reader import TokenKind, tokenize
from verify.small import command, generate

from gradchain.hwgen.render import TEMPLATES


class Fault(NamedTuple):
    template: str
    sound: str  # a regular expression
    faulty: str
    run: str = "training"  # one that must find it
    says: str = "should have"
    name: str = ""  # picks among the template's kernels


FAULTS = (
    Fault("kernels/avg_pool", r"total\[l\] = 0", "total[l] = 1"),
    Fault("kernels/bias_gradient", "first_pixel = sums_due", "first_pixel = false"),
    Fault("kernels/collect", "= !round_done", "= round_done"),
    # Only the largest sums need their top bit.
    Fault("kernels/convolve", r"(SUM_BITS = \d+)", r"\1 - 1", "extreme_operands", name="conv_forward"),
    Fault("kernels/convolve", "spare = !bank", "spare = bank", name="fc_backward"),
    Fault("kernels/dispatch", "address == 1", "address == 65535", says="stalled after 0 of"),
    Fault("kernels/fork", r"WRITE\(out_1", "beat[0] ^= 1; WRITE(out_1"),
    # Right if the RAM starts as zeros.
    Fault("kernels/gradient", "first_row = true", "first_row = false"),
    Fault("kernels/loss", "c == guess", "c != guess"),
    # Only ties differ.
    Fault("kernels/max_pool", "value > best", "value >= best"),
    Fault("kernels/max_pool_backward", r"\] == ky", "] != ky"),
    Fault("kernels/merge", r"\|= part", "= ~part"),
    Fault("kernels/regroup", r"padding \? 0 : built\[l\]", "padding ? 0 : -built[l]"),
    Fault("kernels/relu", r"value\[l\] > 0", "value[l] >= 0"),
    Fault("kernels/relu_backward", r"error\[l\] : 0", "error[l] : 1"),
    Fault("kernels/round", r"salt \+= SALT_STEP", "salt += 1", name="loss_round"),
    # Keeps evaluation's samples too.
    Fault("kernels/stash", r"order\[TRAINING\] != 0", "true"),
    Fault("kernels/update", r"ahead = master\[l\] -", "ahead = master[l] +", name="fc_update"),
    # These six are on different streams, and are sought where the wire does not need the two after them.
    Fault("link/pack", r"\[l\] = beat\[l\]", "[l] = beat[l] ^ 1", "starved", name="update"),
    Fault("link/unpack", r"beat\[l\] = held\[0\]", "beat[l] = ~held[0]", "starved", name="board1_reports"),
    Fault("link/split", r"placed\(beat\[i\]", "placed(beat[0]", "starved", name="board0_commands"),
    Fault("link/join", r"i \* BITS / 32", "0", "starved", name="far_reports"),
    Fault(
        "link/mux", r"= held\[turn\]\[l\]", r"\g<0> ^ (turn == CHANNELS - 1)", "starved", name="0to1_bundle"
    ),
    Fault(
        "link/demux",
        r"(?s)(room\[(\d+)\][^\n]*// labels.*= buffer\[address\]\[l\])",
        r"\1 ^ (served == \2)",
        "starved",
        name="0to1_bundle",
    ),
    Fault("link/send", r"if \(going_back\) next = acked;", "", "faulty_wire", "stalled", name="0to1"),
    Fault("link/receive", "sum == claimed", "true", "faulty_wire", name="1to0"),
    Fault("link/monitor", r"status\[REPORT_NAKS\]\+\+", "status[REPORT_DAMAGED]++", "clean_wire"),
)


def plant(design, fault):
    fitting = [k for k in design.manifest.kernels if k.template == fault.template and fault.name in k.name]
    assert fitting, f"the design has no kernel for {fault}"
    kernel = fitting[0]
    path = design.path / kernel.file
    text, count = re.subn(fault.sound, fault.faulty, path.read_text(), count=1)
    assert count, f"{kernel.name} has no {fault.sound}"
    path.write_text(text)
    return kernel.name


def blamed(problem):
    return set(problem.partition(", port ")[0].split(" or "))


def test_every_kind_of_kernel_has_a_fault():
    kinds = {path.relative_to(TEMPLATES).as_posix() for path in TEMPLATES.glob("*/*.cpp.j2")}
    assert {f"{fault.template}.cpp.j2" for fault in FAULTS} == kinds - {"top/board.cpp.j2"}


def test_each_fault_is_found_and_named(tmp_path):
    design = generate(tmp_path / "design")
    planted = {plant(design, fault): fault for fault in FAULTS}
    assert len(planted) == len(FAULTS)

    done = command("verify", design.path, "--seed", 7, "--out", tmp_path / "out", "--json", status=1)
    answer = json.loads(done.stdout)
    failures = answer["failures"]
    problems = [(failure["run"], problem) for failure in failures for problem in failure["problems"]]
    missed = [
        name
        for name, fault in planted.items()
        if not any(run == fault.run and name in blamed(text) and fault.says in text for run, text in problems)
    ]
    assert not missed
    assert {failure["run"] for failure in failures if failure["bench"] == "chain"} == {
        "training_on_faulty_wires",
        "lag_0",
    }
    assert not [text for _, text in problems if not blamed(text) & planted.keys()]

    assert len(list(ElementTree.parse(tmp_path / "out" / "junit.xml").iter("failure"))) == answer["failed"]
    assert all(Path(failure["waveform"]).is_file() for failure in failures)
    assert_waveform_shows_the_wrong_word(next(it for it in failures if it["bench"] == "relu_backward"))


def assert_waveform_shows_the_wrong_word(failure):
    numbers = re.search(
        r"port results: word (\d+).* cycle (\d+), has 1 in lane (\d+)", failure["problems"][0]
    )
    word, cycle, lane = map(int, numbers.groups())
    names, values = {}, {}
    with open(failure["waveform"], "rb") as file:
        for token in tokenize(file):
            if token.kind is TokenKind.VAR:
                names[token.data.id_code] = token.data.reference
            elif token.kind is TokenKind.CHANGE_TIME and token.data > cycle:
                break
            elif token.kind in (TokenKind.CHANGE_VECTOR, TokenKind.CHANGE_SCALAR):
                values[names[token.data.id_code]] = token.data.value
    assert (values["results_tvalid"], values["results_word"]) == ("1", word)
    assert values["results_tdata"] >> 8 * lane & 0xFF == 1
