"""`synth` on whole designs."""

import json
import shutil

import pytest
from command_line import command
from placing import generate_with

import gradchain
from gradchain import InputError
from gradchain.hwgen.graph import Conv, Dense, Flatten, MaxPool, Network, ReLU
from gradchain.hwgen.plan.storage import Storage
from gradchain.sim.synthesis import Usage, Yosys

# bench/fit_costs.py never sees it.
HELD_OUT = Network(
    "held_out",
    (2, 20, 20),
    (
        Conv("conv", 10, kernel=5, bias=False),
        ReLU("relu"),
        MaxPool("pool", 2),
        Flatten("flatten"),
        Dense("fc", 7),
    ),
)


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return gradchain.generate(HELD_OUT, max_dsp=48, out=tmp_path_factory.mktemp("design"))


@pytest.fixture
def one_lut_each(monkeypatch):
    monkeypatch.setattr(Yosys, "count", lambda self, job: Usage(lut=1))


def test_the_plan_predicts_a_network_that_it_was_not_fitted_to(design):
    done = command("synth", design.path, "--json")
    (board,), (planned,) = json.loads(done.stdout)["boards"], design.summary.boards
    assert board["dsp"] == pytest.approx(planned.dsp, rel=0.02)
    assert 0.8 * planned.bram <= board["bram"] <= 1.1 * planned.bram
    assert board["lut"] == pytest.approx(planned.lut, rel=0.25)
    assert min(board["dsp"], board["bram"]) > 10
    assert (board["uram"], board["planned"]["lut"]) == (0, planned.lut)
    assert "Synthesising" in done.stderr

    # A second run finds every result in the cache.
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Yosys, "_run")
        assert gradchain.synth(design).model_dump(mode="json")["boards"] == [board]
    assert f"{board['lut']:,}" in command("synth", design.path).stdout


def test_each_kernel_and_each_entering_stream_counts_on_its_own_board(tmp_path, one_lut_each):
    design = gradchain.generate("tiny", boards=2, max_dsp=64, out=tmp_path)
    heard = []
    (board,) = gradchain.synth(design, boards=[1], progress=lambda *counts: heard.append(counts)).boards
    kernels = [kernel.name for kernel in design.manifest.kernels if kernel.board == 1]
    assert [part.name for part in board.kernels][:-1] == kernels
    assert (board.board, board.lut) == (1, len(kernels) + 1)
    assert heard == sorted(heard) and heard[-1] == (board.lut, board.lut)


def test_a_dram_mover_is_synthesised_too(tmp_path):
    design = generate_with(HELD_OUT, {"conv": Storage(stash="dram"), "fc": Storage()}, tmp_path, max_dsp=48)
    (mover,) = (kernel.name for kernel in design.manifest.kernels if kernel.dram)
    count = Yosys.count
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Yosys, "count", lambda self, job: count(self, job) if job.top == mover else Usage())
        (board,) = gradchain.synth(design).boards
    assert board.lut > 100


def test_a_kernel_that_cannot_be_lowered_is_refused(design, tmp_path, one_lut_each):
    copy = shutil.copytree(design.path, tmp_path / "copy")
    source = copy / design.manifest.kernels[0].file
    source.write_text(f"{source.read_text()}\nint stray;\n")
    with pytest.raises(InputError, match=f"{source.name}:.* stray is at file scope"):
        gradchain.synth(copy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boards": [1]}, "has no board 1. Choose from 0 to 0."),
        ({"boards": [-1]}, "has no board -1"),
        ({"jobs": 0}, "The number of jobs is 0. Give 1 or more."),
    ],
)
def test_bad_options_are_refused(design, options, message):
    with pytest.raises(InputError, match=message):
        gradchain.synth(design, **options)
