"""The timed simulation follows the design, and names what limits it."""

import json
import shutil

import numpy as np
import pytest
from placing import generate_with
from rtl.designs import edit
from typer.testing import CliRunner

import gradchain
from gradchain import InputError, RunError
from gradchain.cli.commands import app
from gradchain.hwgen.graph import Conv, Dense, Flatten, MaxPool, Network, ReLU
from gradchain.hwgen.plan.storage import Storage, Store
from gradchain.sim.timed import simulate

LAYERS = (Conv("conv", 8, 3, 1, 1), ReLU("relu"), MaxPool("pool", 2), Flatten("flatten"), Dense("fc", 10))
NETWORK = Network("timed", (4, 24, 24), LAYERS)
BATCH = 16


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    storage = {"conv": Storage(stash="dram"), "fc": Storage(forward=Store("dram", 2))}
    folder = tmp_path_factory.mktemp("design")
    return generate_with(NETWORK, storage, folder, boards=2, max_dsp=20, batch_size=BATCH)


def quickly(design, **changes):
    return simulate(design.path, design.manifest.model_copy(update=changes), grain=100, batches=3)


@pytest.fixture(scope="module")
def usual(design):
    return quickly(design)


@pytest.fixture
def copy(design, tmp_path):
    return gradchain.Design.open(shutil.copytree(design.path, tmp_path / "copy"))


def source(design, template):
    kernel = next(kernel for kernel in design.manifest.kernels if kernel.template == template)
    return kernel.name, design.path / kernel.file


def test_a_coarse_grain_agrees_with_single_cycles(design, usual):
    exact = gradchain.simulate(design, grain=np.int64(1), batches=np.int64(3))  # as a sweep gives them
    assert usual.cycles_per_batch == pytest.approx(exact.cycles_per_batch, rel=0.01)
    for name, time in exact.kernels.items():
        assert usual.kernels[name].busy == pytest.approx(time.busy, abs=0.03), name


def test_the_kernel_that_sets_the_pace_is_busy_and_others_wait(usual):
    assert usual.kernels[usual.critical_path[0].name].busy > 0.9
    assert usual.kernels["conv_update_0"].starved > 0.9
    assert max(time.blocked for time in usual.kernels.values()) > 0.5


def test_without_lag_the_pipeline_drains(design, usual):
    assert (
        quickly(design, lag=0, dense_lag=0).cycles_per_batch > usual.cycles_per_batch + design.summary.period
    )


@pytest.mark.parametrize("kind", ["link", "host", "DRAM"])
def test_what_is_given_half_of_its_need_takes_twice_as_long(design, usual, kind):
    def load(result):
        return {"link": max(result.links.values()), "host": result.host, "DRAM": max(result.dram.values())}[
            kind
        ]

    def halved(record, field):
        return record.model_copy(update={field: getattr(record, field) * load(usual) / 2})

    if kind == "DRAM":
        budget = halved(design.summary.budget, "dram_gbps")
        slow = quickly(design, summary=design.summary.model_copy(update={"budget": budget}))
    else:
        slow = quickly(design, surroundings=halved(design.manifest.surroundings, f"{kind}_gbps"))
    assert slow.cycles_per_batch == pytest.approx(2 * usual.cycles_per_batch, rel=0.1)
    assert slow.limit.startswith(f"{kind}: ")
    assert load(slow) == pytest.approx(1, abs=0.05)


def test_it_times_the_code_on_disk(copy):
    name, path = source(copy, "kernels/update")
    edit(path, "WORDS < DISTANCE ? DISTANCE - WORDS : 1", "5000000")
    result = quickly(copy)
    assert result.cycles_per_batch == pytest.approx(5_000_000, rel=0.001)
    assert result.limit.startswith(f"kernel: {name} sets the pace for 100%")


def test_overlapping_pools_are_traced_although_no_two_columns_are_alike():
    layers = (Conv("conv", 8, 1), MaxPool("pool", 3, 2), MaxPool("rest", 39), Flatten("flat"), Dense("fc", 2))
    network = Network("pooled", (1, 79, 79), layers)
    result = gradchain.simulate(network, max_dsp=60, grain=100, batches=3)
    assert result.images_per_second == pytest.approx(result.predicted_images_per_second, rel=0.05)


def test_a_deadlock_names_the_full_stream(design):
    streams = tuple(
        stream.model_copy(update={"depth": min(stream.depth, 2)}) for stream in design.manifest.streams
    )
    with pytest.raises(RunError, match=r"^Deadlock in batch 1: .*\w+ finds \w+ full"):
        quickly(design, streams=streams)


@pytest.mark.parametrize(
    ("template", "right", "wrong", "message"),
    [
        ("kernels/stash", "order[TRAINING] != 0", "value[0] != 0", r"depends on data \(in_tdata\)"),
        ("kernels/round", " IDLE();", " peak = 0;", "polls, but does not say what it does at once"),
        ("kernels/stash", "READ(in, value)", "READ(in value)", r"\.cpp:\d+: this is not in"),
    ],
)
def test_a_kernel_that_cannot_be_traced_is_refused(copy, template, right, wrong, message):
    name, path = source(copy, template)
    edit(path, right, wrong)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        quickly(copy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grain": 0}, "A grain of 0 cycles"),
        ({"grain": 1.5}, "A grain of 1.5 cycles"),
        ({"batches": 2}, "Ask for 3 or more"),
        ({"batches": 3.5}, "in whole numbers"),
        ({"boards": 4}, "is a design, so its boards cannot change"),
    ],
)
def test_bad_options_are_refused(design, options, message):
    with pytest.raises(InputError, match=message):
        gradchain.simulate(str(design.path), **options)


def test_the_command_takes_a_design_or_a_model(design, usual):
    coarse = ["--grain", "100", "--batches", "3"]
    table = CliRunner().invoke(app, ["simulate", str(design.path), *coarse], catch_exceptions=False)
    assert f"Limit: {usual.limit}." in table.stdout

    done = CliRunner().invoke(
        app, ["simulate", "tiny", "--max-dsp", "60", *coarse, "--json"], catch_exceptions=False
    )
    answer = json.loads(done.stdout)
    predicted = gradchain.plan("tiny", max_dsp=60)
    assert answer["images_per_second"] == pytest.approx(predicted.images_per_second, rel=0.05)
    assert answer["gops_per_board"] == pytest.approx(predicted.gops_per_board, rel=0.05)
