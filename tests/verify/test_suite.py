"""What the benches cover, and what `verify` refuses. Nothing here is simulated."""

from unittest.mock import Mock

import numpy as np
import pytest
from placing import generate_with
from verify.small import generate

import gradchain
from gradchain.hwgen.graph import Dense, Flatten, Network
from gradchain.hwgen.plan.storage import Storage, Store
from gradchain.sim import doctor
from gradchain.sim.verify import runner, scenarios
from gradchain.sim.verify.expected import expected_words
from gradchain.sim.verify.suite import make_runs
from gradchain.sim.verify.topology import Topology


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("design"))


def benches(manifest, *only):
    return {bench.name: bench for run in make_runs(manifest, 1, only) for bench in run.benches}


@pytest.mark.parametrize("seed", range(5))
def test_training_has_five_updates_new_exponents_a_short_batch_and_an_evaluation(design, seed):
    batches = [round_ for round_ in scenarios.training(design.manifest, seed).rounds if round_.result]
    trained = [batch for batch in batches if batch.header.training]
    assert (len(trained), len(batches)) == (5, 6)
    assert trained[0].header.exponents["input"] < trained[-1].header.exponents["input"]
    assert any(batch.header.count < batch.header.lag for batch in trained)
    assert any(batch.header.count > batch.header.lag > 0 for batch in trained)
    for name in design.manifest.network.parameters:
        assert any(np.any(batch.trace[f"{name}.gradient"]) for batch in trained)


def test_every_kernel_has_a_bench_apart_from_the_chain(design):
    apart = [bench for name, bench in benches(design.manifest).items() if name != "chain"]
    assert {kernel.name for bench in apart for kernel in bench.kernels} == {
        kernel.name for kernel in design.manifest.kernels
    }
    assert all(bench.feeds and bench.expected for bench in apart)


def test_a_stream_that_the_reference_cannot_name_joins_its_kernels_in_one_bench(design):
    manifest = design.manifest
    sums = next(kernel for kernel in manifest.kernels if kernel.name == "conv_forward_0").outputs["sums"]
    streams = [it.model_copy(update={"content": None}) if it.name == sums else it for it in manifest.streams]
    (bench,) = benches(manifest.model_copy(update={"streams": tuple(streams)}), "conv_forward_0").values()
    assert [kernel.name for kernel in bench.kernels] == ["conv_forward_0", "conv_forward_0_round"]
    assert sums not in bench.feeds | bench.expected


def test_a_peak_covers_all_of_a_flat_tensor_that_is_taken_as_pixels(tmp_path):
    network = Network("wide", (1, 1, 2), (Flatten("flatten"), Dense("fc1", 512), Dense("fc2", 3)))
    group = Store("dram", 2)
    storage = {"fc1": Storage(), "fc2": Storage(group, group, group, masters="dram", update_samples=4)}
    manifest = generate_with(network, storage, tmp_path, batch_size=8, max_dsp=50).manifest
    topology = Topology(manifest)
    ports = next(kernel for kernel in manifest.kernels if kernel.name == "fc2_backward_0_round").outputs
    assert topology.streams[ports["results"]].content.positions > 1
    for seed in range(4):
        words = expected_words(topology, scenarios.without_lag(manifest, seed))
        assert words[ports["report"]].beats[:, 0].max() >= np.abs(words[ports["results"]].beats).max() > 0


def test_only_picks_kernels_boards_links_or_the_chain(design):
    manifest = design.manifest
    assert benches(manifest, "relu_b*d", "chain").keys() == {"relu_backward", "chain"}
    assert benches(manifest, "ch*").keys() == {"chain"}
    assert benches(manifest, "links").keys() == {
        "links",
        "link0to1_shims",
        "link0to1_monitor",
        "link1to0_monitor",
    }
    second = benches(manifest, "board1")
    assert all(any(kernel.board == 1 for kernel in bench.kernels) for bench in second.values())
    assert "board1_dispatch" in second and "chain" not in second


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "relu_backwards"}, r"matches 'relu_backwards' \(the nearest is relu_backward\)"),
        ({"seed": -1}, "The seed is -1. Give a whole number from 0"),
        ({"out": __file__, "only": "relu_backward"}, "Give --out another folder"),
    ],
)
def test_refusals(design, options, message):
    with pytest.raises(gradchain.InputError, match=message):
        gradchain.verify(design, **options)


def test_without_cocotb_it_gives_the_install_command(design, monkeypatch):
    monkeypatch.setattr(doctor, "_version", lambda package: None if package == "cocotb" else "99")
    with pytest.raises(gradchain.InputError, match=r"lacks cocotb>=.*pip install 'gradchain\[verify\]'"):
        gradchain.verify(design)


def test_a_users_file_among_the_results_is_not_replaced(tmp_path):
    generate(tmp_path)
    (tmp_path / "verification").mkdir()
    (tmp_path / "verification" / "notes.txt").touch()
    with pytest.raises(gradchain.InputError, match=r"holds verification/notes\.txt"):
        generate(tmp_path)


def test_only_its_own_earlier_waveforms_are_deleted(design, tmp_path, monkeypatch):
    (folder := tmp_path / "waveforms").mkdir()
    for name in ("mine.vcd", "mine.first.vcd", "chain.lag_0.vcd", "starved.vcd"):
        (folder / name).touch()
    monkeypatch.setattr(runner, "build_harness", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        gradchain.verify(design, only="relu_backward", out=tmp_path)
    assert {path.name for path in folder.iterdir()} == {"mine.vcd", "mine.first.vcd"}
