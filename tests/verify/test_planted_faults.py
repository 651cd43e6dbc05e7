"""A fault in each kind of kernel, many in one design: each must be named, and no sound bench fail."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from assorted import CURVES, EVERY_LAYER
from command_line import command
from placing import generate_with
from vcd.reader import TokenKind, tokenize
from verify.small import generate

import gradchain
from gradchain.hwgen.graph import Dense, Dropout, Flatten, Network
from gradchain.hwgen.plan.storage import Storage, Store
from gradchain.hwgen.render import TEMPLATES
from gradchain.hwgen.rtl.mover import mover_module


class Fault(NamedTuple):
    template: str
    sound: str  # a regular expression
    faulty: str
    run: str = "training"  # one that must find it
    says: str = "should have"
    name: str = ""  # picks among the template's kernels


READS, WRITES = "bursts_until_a_refused_read", "bursts_until_a_refused_write"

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
    Fault("kernels/regroup", r"built\[l\];", "-built[l];"),
    Fault("kernels/relu", r"value\[l\] > 0", "value[l] >= 0"),
    Fault("kernels/relu_backward", r"WRITE\(results", "error[0] |= !positive[0]; WRITE(results"),
    Fault("kernels/round", r"salt \+= SALT_STEP", "salt += 1", name="loss_round"),
    # Keeps evaluation's samples too.
    Fault("kernels/stash", r"order\[TRAINING\] != 0", "true"),
    Fault("kernels/update", r"ahead = master\[l\] -", "ahead = master[l] +", name="fc_update"),
    # These six are on different streams, and are sought where the wire does not need the two after them.
    Fault("link/pack", r"\[l\] = beat\[l\]", "[l] = beat[l] ^ 1", "starved", name="update"),
    Fault("link/unpack", r"beat\[l\] = held\[0\]", "beat[l] = ~held[0]", "starved", name="board1_reports"),
    Fault("link/split", r"placed\(beat\[i\]", "placed(beat[0]", "starved", name="board0_commands"),
    Fault("link/join", r"i \* BITS / 32", "0", "starved", name="link0to1_reports"),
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

# A store shares a bench with the kernels around it, so no two of these spoil the same bench in one run.
STORE_FAULTS = (
    Fault("kernels/accumulate", r">> \(8 \* b\)", ">> (7 * b)", name="fc2"),
    Fault("kernels/convolve", r"if \(block_used\) block = !block;", "block ^= block_filled;", name="fc2_f"),
    Fault("kernels/dropout", r"salt \+= SALT_STEP", "salt += 1", name="forward"),
    Fault("kernels/gradient", r"totals\[n\]\[m\] = 0", "totals[n][m] = 1", name="fc1"),
    Fault("kernels/transpose", r"\] & kept", "] & kept & -2", name="fc1"),
    Fault("kernels/untile", r"send_half \* TN", "fill_half * TN", name="fc1"),
    Fault("stores/banks", r"= bank \* BANK", "= spare * BANK", name="fc2_backward"),
    Fault("stores/queue", r"read_slot \* BURST", r"\g<0> + 1", name="fc2_stash"),
    Fault("stores/ram", r"\[l\] = word\[l\]", "[l] = word[l] | 1", name="fc3_forward"),
    # In the Verilog: a read overtakes a write, a write overtakes a read, and each kind of error is ignored.
    Fault(
        "stores/mover",
        r"!overlapping\[!is_write\]",
        "!(is_write && overlapping[READ])",
        READS,
        name="fc1_stash",
    ),
    Fault(
        "stores/mover",
        r"!overlapping\[!is_write\]",
        "(is_write || !overlapping[WRITE])",
        READS,
        name="fc3_stash",
    ),
    Fault(
        "stores/mover", r" \|\| \(dram_bvalid && dram_bresp\[1\]\)", "", WRITES, "stayed low", "fc1_forward"
    ),
    Fault(
        "stores/mover", r"\(dram_rvalid && dram_rresp\[1\]\) \|\| ", "", READS, "stayed low", "fc2_forward"
    ),
)

# A normalisation's kernels share a bench, so each of their faults is in another layer.
GRAPH_FAULTS = (
    Fault("kernels/affine", r"\+ offsets", "- offsets", name="fixed_forward"),
    Fault("kernels/branches", r"\(0 \* SHIFT_BITS\)", "SHIFT_BITS", name="concat"),
    # Only a value at the cap differs.
    Fault("kernels/capped_relu", r"< order\[CAP\]", "<= order[CAP]"),
    Fault("kernels/statistics", r"c_from = SLOPE", "c_from = SPARE", name="plain_drift"),
    Fault("kernels/leaky_relu", r"\* LEAK", "* (LEAK + 1)", name="backward"),
    Fault("kernels/statistics", r"c_negative = true", "c_negative = false", name="first_moments"),
    # Only this run loads two banks that differ.
    Fault("kernels/preload", r"heard\[NEWER\]", "heard[OLDER]", "extreme_operands", name="fc"),
    Fault(
        "kernels/response",
        r"l - AFTER; c <= CENTRE \+ l \+ BEFORE",
        "l - BEFORE; c <= CENTRE + l + AFTER",
        name="backward",
    ),
)
CURVE_FAULTS = (
    Fault("kernels/pointwise", r" \+ HALF", "", name="first_forward"),
    # These two differ only in a tail.
    Fault("kernels/pointwise", r"in_tail \? TAIL", "in_tail ? 0", name="swish_backward"),
    Fault("kernels/pointwise", r"above : below", "below : above", name="tanh_forward"),
)
EXCHANGE_FAULTS = (
    Fault("kernels/export_sums", r"WRITE\(words", "word[0] += 1; WRITE(words"),
    Fault("kernels/import_sums", r"\+ \(word\[2 \* p\] >> 31\)", ""),
    Fault("kernels/turns", r"WRITE\(merged", "word[1] ^= 1; WRITE(merged", name="gather"),
    Fault("kernels/squared_error", r"miss \* miss", "miss * (int16_t)(miss | 1)"),
)


def victim(design, fault):
    fitting = [k for k in design.manifest.kernels if k.template == fault.template and fault.name in k.name]
    assert fitting, f"the design has no kernel for {fault}"
    return fitting[0]


def spoilt(source, fault):
    text, count = re.subn(fault.sound, fault.faulty, source, count=1)
    assert count, f"there is nothing to match {fault}"
    return text


def plant(design, faults):
    """Gives the faults by their kernels' names. A mover has no C++ that is lowered, so it is only named."""
    planted = {}
    for fault in faults:
        kernel = victim(design, fault)
        assert kernel.name not in planted
        planted[kernel.name] = fault
        if not kernel.dram:
            path = design.path / kernel.file
            path.write_text(spoilt(path.read_text(), fault))
    return planted


def problems_in(design, only):
    failures = gradchain.verify(design, only=list(only), seed=7).failures
    return [(failure.run, problem) for failure in failures for problem in failure.problems]


def blamed(problem):
    return set(problem.partition(", port ")[0].split(" or "))


def assert_found(planted, problems):
    missed = [
        name
        for name, fault in planted.items()
        if not any(run == fault.run and name in blamed(text) and fault.says in text for run, text in problems)
    ]
    assert not missed
    assert not [text for _, text in problems if not blamed(text) & planted.keys()]


def test_every_kind_of_kernel_has_a_fault():
    kinds = {path.relative_to(TEMPLATES).as_posix() for path in TEMPLATES.glob("*/*.cpp.j2")}
    faults = FAULTS + STORE_FAULTS + GRAPH_FAULTS + CURVE_FAULTS + EXCHANGE_FAULTS
    assert {f"{fault.template}.cpp.j2" for fault in faults} == kinds - {"top/board.cpp.j2"}


def test_each_fault_is_found_and_named(tmp_path):
    design = generate(tmp_path / "design")
    planted = plant(design, FAULTS)

    done = command("verify", design.path, "--seed", 7, "--out", tmp_path / "out", "--json", status=1)
    answer = json.loads(done.stdout)
    failures = answer["failures"]
    problems = [(failure["run"], problem) for failure in failures for problem in failure["problems"]]
    assert_found(planted, problems)
    assert {failure["run"] for failure in failures if failure["bench"] == "chain"} == {
        "training_on_faulty_wires",
        "lag_0",
    }

    assert len(list(ElementTree.parse(tmp_path / "out" / "junit.xml").iter("failure"))) == answer["failed"]
    assert all(Path(failure["waveform"]).is_file() for failure in failures)
    assert_waveform_shows_the_wrong_word(next(it for it in failures if it["bench"] == "relu_backward"))


def test_each_fault_in_a_store_is_found_and_named(tmp_path, monkeypatch):
    fc1, fc2, fc3 = (Dense(f"fc{number}", 6 - number, bias=False) for number in (1, 2, 3))
    layers = (Flatten("flatten"), fc1, Dropout("drop"), fc2, fc3)
    dram, lent = Store("dram", 2), Store("neighbour", 2)
    storage = {
        "fc1": Storage(dram, dram, lent, stash="dram"),
        "fc2": Storage(dram, lent, lent, stash="dram"),
        "fc3": Storage(forward=lent, stash="dram"),
    }
    design = generate_with(Network("stored", (1, 1, 6), layers), storage, tmp_path, batch_size=4, max_dsp=40)
    planted = plant(design, STORE_FAULTS)

    def mover(source, kernel, manifest):
        module, fault = mover_module(source, kernel, manifest), planted.get(kernel.name)
        return replace(module, verilog=spoilt(module.verilog, fault)) if fault else module

    monkeypatch.setattr("gradchain.hwgen.rtl.kernels.mover_module", mover)
    problems = problems_in(design, planted)
    assert_found(planted, problems)
    # These have checks of their own, so no neighbour shares the blame.
    for name, fault in planted.items():
        if fault.template in ("stores/mover", "stores/ram", "stores/queue"):
            assert {name} in [blamed(text) for _, text in problems]


@pytest.mark.slow
def test_each_fault_in_a_branch_or_a_normalisation_is_found_and_named(tmp_path):
    design = gradchain.generate(EVERY_LAYER, precision="int8", max_dsp=130, batch_size=4, out=tmp_path)
    planted = plant(design, GRAPH_FAULTS)
    sound = ["depthwise_forward_?", "depthwise_gradient_?", "response_forward", "add_forward", "*_load"]
    assert_found(planted, problems_in(design, [*planted, *sound]))


@pytest.mark.slow
def test_each_fault_in_a_pointwise_function_is_found_and_named(tmp_path):
    design = gradchain.generate(CURVES, precision="int16", max_dsp=130, batch_size=4, out=tmp_path)
    planted = plant(design, CURVE_FAULTS)
    sound = ["swish_forward_?", "tanh_backward", "gelu_forward_?", "last_forward_?", "last_backward"]
    assert_found(planted, problems_in(design, [*planted, *sound]))


@pytest.mark.slow
@pytest.mark.parametrize("fault", EXCHANGE_FAULTS, ids=lambda fault: fault.template)
def test_each_fault_in_a_replica_or_the_squared_error_is_found_and_named(fault, tmp_path):
    network = Network("line", (2, 1, 1), (Dense("fc", 3),), "mse")
    design = gradchain.generate(network, precision="int8", replicas=2, batch_size=4, out=tmp_path)
    planted = plant(design, [fault])
    assert_found(planted, problems_in(design, planted))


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
