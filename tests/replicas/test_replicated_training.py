"""Replicas give the bits of one chain, in one process and under mpiexec."""

import json
import signal
from contextlib import closing

import numpy as np
import pytest
from cluster.launching import mpiexec
from equality import Shadowed, growing_data
from graphs import random_graph
from networks import random_network
from placing import generate_with, random_storage

import gradchain
from gradchain.devices import DeviceChoice
from gradchain.host.replicas.device import ReplicatedDevice
from gradchain.host.replicas.layout import RankLayout
from gradchain.host.training.loop import Settings, train
from gradchain.hwgen.graph import Conv, Dense, Dropout, Flatten, Network, ReLU
from gradchain.sim.reference import ReferenceDevice, ReferenceReplica

LAYERS = (Conv("conv", 3, 3), ReLU("relu"), Flatten("flatten"), Dropout("drop"), Dense("fc", 4))
SMALL = Network("small", (2, 5, 5), LAYERS)
# Neither the batch nor the lags divide evenly, and an epoch's last batch has one sample.
OPTIONS = {"boards": 2, "max_dsp": 24, "batch_size": 7, "lag": 3, "dense_lag": 5}
SAMPLES, EPOCHS, LAG_WARMUP = 22, 2, 2

# One replica fails while the others wait for its sums.
FAILING = """
import os
from gradchain import RunError
from gradchain.cli import main
from gradchain.sim.reference import ReferenceReplica

def fail(self):
    raise RunError("The card is on fire.")
if os.environ["PMI_RANK"] == "1":
    ReferenceReplica.sums = fail
main()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    np.savez(folder / "data.npz", **growing_data(SMALL, SAMPLES))
    for replicas in (1, 2, 4):
        design = gradchain.generate(SMALL, replicas=replicas, out=folder / f"design{replicas}", **OPTIONS)
        assert len(design.manifest.boards) == 2
    gradchain.train(
        folder / "design1",
        data=folder / "data.npz",
        device="reference",
        epochs=EPOCHS,
        lag_warmup=LAG_WARMUP,
        out=folder / "alone",
    )
    return folder


def weights(run):
    return (run / "weights.safetensors").read_bytes()


def launch(folder, out, ranks, replicas, *options, program=("-m", "gradchain")):
    arguments = (
        folder / f"design{replicas}",
        "--data",
        folder / "data.npz",
        "--epochs",
        EPOCHS,
        f"--lag-warmup={LAG_WARMUP}",
        "--out",
        out,
    )
    return mpiexec(ranks, *program, "train", *arguments, "--json", *options)


@pytest.mark.parametrize(
    ("device", "ranks", "replicas"),
    [
        ("reference", 2, 2),
        pytest.param("reference", 4, 4, marks=pytest.mark.slow),
        pytest.param("emulator", 2, 2, marks=pytest.mark.slow),
        pytest.param("emulator", 4, 4, marks=pytest.mark.slow),
        pytest.param("emulator", 4, 2, marks=pytest.mark.slow, id="two ranks for each replica"),
        pytest.param("emulator", 2, 4, marks=pytest.mark.slow, id="two replicas on each rank"),
    ],
)
def test_ranks_give_the_bits_of_one_chain(folder, tmp_path, device, ranks, replicas):
    done = launch(folder, tmp_path, ranks, replicas, "--device", device, "--check-steps", "5")
    assert done.returncode == 0, done.stderr
    assert weights(tmp_path) == weights(folder / "alone")
    assert len(json.loads(done.stdout).get("links") or ()) == (2 * replicas if device == "emulator" else 0)


@pytest.mark.slow
def test_a_failing_replica_ends_the_job_and_is_named(folder, tmp_path):
    done = launch(folder, tmp_path, 3, 4, "--device", "reference", program=("-c", FAILING))
    # The job is aborted with status 1, but the launcher may first see a rank that it has killed.
    assert done.returncode in (1, signal.SIGKILL)
    assert "Rank 1 on" in done.stderr and "The card is on fire." in done.stderr
    assert "Traceback" not in done.stderr


def test_a_run_resumes_with_other_counts_of_replicas(folder, tmp_path):
    common = {"data": folder / "data.npz", "out": tmp_path, "lag_warmup": LAG_WARMUP}
    gradchain.train(folder / "design4", device="reference", steps=2, **common)
    gradchain.train(folder / "design1", device="reference", steps=3, resume=True, **common)
    gradchain.train(folder / "design2", steps=4 * EPOCHS, resume=True, check_steps=2, **common)
    assert weights(tmp_path) == weights(folder / "alone")


def in_one_process(replicas, opener):
    return ReplicatedDevice(RankLayout(replicas, ("here",)), opener, opener, None)


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_on_the_reference(seed):
    rng = np.random.default_rng(seed)
    drawn = iter(lambda: random_graph(rng), None)
    network = next(network for network in drawn if not any(node.tracks for node in network.nodes))
    replicas, batch, precision = (
        int(rng.integers(2, 6)),
        int(rng.integers(2, 10)),
        ("int8", "int16")[seed % 2],
    )
    lag, dense_lag = map(int, rng.integers(batch + 1, size=2))
    settings = Settings(batch_size=batch, lag=lag, dense_lag=dense_lag, lr=0.003)
    data = growing_data(network, 4 * batch + 1, seed)
    devices = (
        ReferenceDevice(network, precision),
        in_one_process(replicas, lambda *_: ReferenceReplica(network, precision)),
    )
    one, many = (train(device, network, precision, data, settings) for device in devices)
    assert one.epochs == many.epochs
    for name, state in one.checkpoint.states.items():
        np.testing.assert_equal(vars(many.checkpoint.states[name]), vars(state))


@pytest.mark.slow
def test_stores_and_wide_sums_at_the_planned_depths(tmp_path):
    rng = np.random.default_rng(2000)
    network, batch = random_network(rng), int(rng.integers(3, 9))
    lag, dense_lag = map(int, rng.integers(batch + 1, size=2))
    options = {"batch_size": batch, "lag": lag, "dense_lag": dense_lag}
    hardware = {"boards": int(rng.integers(1, 4)), "precision": "int16", "replicas": 3}
    design = generate_with(network, random_storage(network, rng), tmp_path, **options, **hardware)
    with closing(DeviceChoice("emulator", exact=True).open(design, None)) as device:
        data, settings = growing_data(network, 4 * batch + 1, 0), Settings(lr=0.003, **options)
        train(Shadowed(device, design.manifest), network, "int16", data, settings)


def test_replicas_that_drift_apart_are_caught():
    class Faulty(ReferenceReplica):
        def take_total(self, total):
            super().take_total(2 * total)

    device = in_one_process(2, lambda _, number, __: (ReferenceReplica, Faulty)[number](SMALL, "int8"))
    with pytest.raises(gradchain.RunError, match="no longer hold the same weights"):
        train(device, SMALL, "int8", growing_data(SMALL, SAMPLES), Settings(batch_size=7))


@pytest.mark.parametrize(("ranks", "replicas"), [(1, 3), (3, 3), (3, 7), (7, 3), (8, 2)])
def test_every_replica_has_one_feeder(ranks, replicas):
    layout = RankLayout(replicas, ("here",) * ranks)
    fed = [(replica, rank) for rank in range(ranks) for replica in layout.fed_by(rank)]
    assert fed == [(replica, layout.ranks(replica)[0]) for replica in range(replicas)]
    assert {rank for replica in range(replicas) for rank in layout.ranks(replica)} == set(range(ranks))


def test_cards_are_never_taken_twice(folder, tmp_path):
    common = {"data": folder / "data.npz", "device": "xrt"}
    with pytest.raises(gradchain.InputError, match="Replicas 0 and 1 would both take the first cards"):
        gradchain.train(folder / "design2", **common)
    cluster = tmp_path / "cluster.toml"
    for cards, refusal in (
        ((0, 1), "lists 2 boards, and the design has 4"),
        ((0, 1, 2, 0), "board 3 takes card 0"),
    ):
        cluster.write_text("".join(f"[[board]]\ncard = {card}\n" for card in cards))
        with pytest.raises(gradchain.InputError, match=refusal):
            gradchain.train(folder / "design2", cluster=cluster, **common)


@pytest.mark.slow
def test_the_benches_check_the_exchange(folder, tmp_path):
    verification = gradchain.verify(
        folder / "design2", only=["*_export", "*_import", "*_gather", "*_deal"], out=tmp_path
    )
    assert verification.passed and not verification.failed
