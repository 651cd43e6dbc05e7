"""However a run is stopped, it goes on to the bits of one that was not."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.numpy
from equality import growing_data

import gradchain
from gradchain.host.data import load_data
from gradchain.host.health.metrics import read_metrics
from gradchain.host.saving import CHECKPOINT_FILE
from gradchain.host.saving.folder import RunFolder
from gradchain.host.saving.stopping import Stopped
from gradchain.host.training.loop import Settings, Trainer
from gradchain.hwgen.graph import Dense, Flatten, Network
from gradchain.hwgen.support.defaults import LAG_WARMUP
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.sim.reference import ReferenceDevice

# Six steps in an epoch, of which the last is shorter than the lag.
SETTINGS = {"epochs": 3, "lr": 0.003, "weight_decay": 0.01, "batch_size": 8, "crop": 1, "flip": True}
SETTINGS["lag_warmup"] = 8  # Runs stop both within it and after it.


@pytest.fixture(scope="module")
def designs(tmp_path_factory):
    return {n: gradchain.generate("tiny", boards=n, out=tmp_path_factory.mktemp("design")) for n in (2, 3)}


@pytest.fixture(scope="module")
def data(designs, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "set.npz"
    np.savez(path, **growing_data(designs[2].manifest.network, 43))
    return path


@pytest.fixture(scope="module")
def train(designs, data):
    def train(out, boards=2, **changes):
        given = {"data": data, "device": "reference"} | SETTINGS | changes
        return gradchain.train(designs[boards], out=out, **given)

    return train


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"))


def outcome(folder):
    """All but the timings."""
    run = gradchain.Run.load(folder)
    assert run.finished
    return {
        "weights": (folder / "weights.safetensors").read_bytes(),
        "states": {name: [a.tolist() for a in vars(state).values()] for name, state in run.states.items()},
        "policy": run.checkpoint.record.policy,
        "calibrated": run.checkpoint.record.calibrated,
        "watch": run.checkpoint.record.watch,
        "epochs": run.epochs,
        "metrics": [line | {"images_per_second": None} for line in run.metrics()],
    }


def at_report(number, action):
    reports = iter(range(1, 10**6))
    return lambda _: next(reports) == number and action()


@pytest.mark.parametrize("report", [1, 3, 6, 7, 8, 13, 18])
def test_a_signal_saves_a_checkpoint(train, unbroken, tmp_path, report):
    number = signal.SIGTERM if report % 2 else signal.SIGINT
    with pytest.raises(Stopped, match="--resume") as stop:
        train(tmp_path, progress=at_report(report, lambda: [signal.raise_signal(number) for _ in range(2)]))
    assert stop.value.signal_number == number
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    stopped = gradchain.Run.load(tmp_path)
    assert not stopped.finished
    assert stopped.steps == read_metrics(tmp_path)[-1]["step"]
    train(tmp_path, resume=True, epochs=None)
    assert outcome(tmp_path) == outcome(unbroken.folder)


def test_a_chain_is_checkpointed_after_every_step_with_no_change_to_its_bits(train, unbroken, tmp_path):
    saved = []

    def note(_):
        if (tmp_path / CHECKPOINT_FILE).exists():
            saved.append(gradchain.Run.load(tmp_path).steps)
        if saved[-1:] == [9]:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train(tmp_path, device="emulator", checkpoint_minutes=0, progress=note)
    assert set(saved) == set(range(1, 10))
    train(tmp_path, device="emulator", checkpoint_minutes=0, resume=True)
    assert outcome(tmp_path) == outcome(unbroken.folder)


def test_a_restored_trainer_has_every_field_of_the_policy_and_the_watch(designs, data, tmp_path):
    """Fails when either gains state that its `save` leaves out."""
    network, found = designs[2].manifest.network, []
    for resume in (False, True):
        with RunFolder(tmp_path, resume=resume) as folder:
            trainer = Trainer(network, "int8", load_data(data, network), Settings(steps=20), None, folder)
            if not resume:
                trainer.run(ReferenceDevice(network, "int8"))
        parts = vars(trainer._policy) | vars(trainer._watch)
        found.append({name: part for name, part in parts.items() if name not in ("initial_state", "_shifts")})
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("first", [{"epochs": 1}, {"steps": 4}, {"steps": 6}, {"epochs": 3}])
def test_a_finished_run_can_be_made_longer(train, unbroken, tmp_path, first):
    train(tmp_path, **first)
    assert train(tmp_path, boards=3, resume=True).epochs == unbroken.epochs
    assert outcome(tmp_path) == outcome(unbroken.folder)


def test_a_run_that_began_with_no_warm_up_of_its_lag_goes_on_without(train, tmp_path):
    train(tmp_path / "broken", epochs=1, lag_warmup=0)
    with pytest.raises(InputError, match="lag_warmup was 0 and is now 5"):
        train(tmp_path / "broken", resume=True, lag_warmup=5)
    train(tmp_path / "broken", resume=True, lag_warmup=LAG_WARMUP)
    assert outcome(tmp_path / "broken") == outcome(train(tmp_path / "whole", lag_warmup=0).folder)


def test_resuming_where_there_is_no_checkpoint_starts_afresh(train, unbroken, tmp_path, caplog):
    (tmp_path / "metrics.jsonl").write_text('{"kind":"ru')
    (tmp_path / ".partial").write_text("cut short")
    train(tmp_path, resume=True)
    assert "starts afresh" in caplog.text
    assert outcome(tmp_path) == outcome(unbroken.folder)


def test_resuming_a_finished_run_says_that_nothing_is_left(train, tmp_path, caplog):
    train(tmp_path, steps=1)
    train(tmp_path, steps=2, resume=True)
    assert "all its steps" not in caplog.text
    assert train(tmp_path, steps=2, resume=True).steps == 2
    assert "all its steps" in caplog.text


def changed(data, name, change):
    arrays = dict(np.load(data))
    return {"data": arrays | {name: change(arrays[name])}}


def test_each_difference_is_named_and_nothing_is_touched(train, unbroken, data, tmp_path):
    folder = unbroken.folder
    before = {path: path.read_bytes() for path in folder.iterdir()}
    shorter = {name: array[1:] for name, array in np.load(data).items()}
    for changes, message in [
        ({"lr": 0.1, "seed": 2}, "lr was 0.003 and is now 0.1; seed was 0 and is now 2"),
        ({"lag": 1}, "lag was 4 and is now 1"),
        ({"schedule": "cosine"}, "schedule was 'constant' and is now 'cosine'"),
        ({"flip": False}, "flip was True and is now False"),
        ({"epochs": 2}, "epochs is 2, but it has reached epoch 3"),
        ({"steps": 17}, "steps is 17, but it has made 18"),
        (
            changed(data, "x_train", lambda x: np.where(x == x.max(), 0, x)),
            ": the training images differ. Give",
        ),
        (changed(data, "y_test", lambda y: 9 - y), ": the test labels differ. Give"),
        ({"data": shorter}, "the number of training samples was 43 and is now 42"),
        ({"resume": False}, "already holds checkpoint.safetensors.*--resume"),
    ]:
        with pytest.raises(InputError, match=message):
            train(folder, **{"resume": True} | changes)
    other = Network("tiny", (1, 8, 8), (Flatten("flatten"), Dense("fc", 10)))
    design = gradchain.generate(other, precision="int16", out=tmp_path)
    with pytest.raises(InputError, match=r"network had Conv\(name='conv1'.*precision was 'int8'"):
        gradchain.train(design, data=data, out=folder, resume=True, **SETTINGS)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_schedule_may_change_only_in_what_is_still_to_come(train, tmp_path):
    train(tmp_path / "cosine", epochs=1, schedule="cosine")
    with pytest.raises(InputError, match="spans 6 steps, and would now span 12"):
        train(tmp_path / "cosine", epochs=2, schedule="cosine", resume=True)
    train(tmp_path / "own", epochs=1, schedule=lambda step: 1)
    with pytest.raises(InputError, match="other rates for the 6 steps"):
        train(tmp_path / "own", epochs=2, schedule=lambda step: step < 5, resume=True)
    assert train(tmp_path / "own", epochs=2, schedule=lambda step: step < 6, resume=True).steps == 12


def test_two_runs_cannot_share_a_folder(train, tmp_path):
    def intrude():
        with pytest.raises(InputError, match="Another run is using"):
            train(tmp_path, resume=True)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train(tmp_path, progress=at_report(8, intrude))


def test_a_damaged_or_newer_checkpoint_is_refused(train, unbroken, tmp_path):
    content = (unbroken.folder / CHECKPOINT_FILE).read_bytes()
    for damaged, message in [
        (content[:-9], "is damaged"),
        (content[:-1] + bytes([content[-1] ^ 1]), "checksum is wrong"),
        (content.replace(rb"\"step\":18", rb"\"step\":17"), "checksum is wrong"),
        (content.replace(rb'"order":"[\"c', rb'"order":"[\"d'), "checksum is wrong"),
        (content.replace(b'"gradchain_format":"2"', b'"gradchain_format":"3"'), "has format 3"),
        (safetensors.numpy.save({"x": np.zeros(1)}), "is not a checkpoint"),
    ]:
        (tmp_path / CHECKPOINT_FILE).write_bytes(damaged)
        with pytest.raises(InputError, match=message):
            train(tmp_path, resume=True)


def test_a_run_loads_from_its_folder_and_can_be_saved_later(train, unbroken, tmp_path):
    assert gradchain.Run.load(unbroken.folder).summary() == unbroken.summary()
    train(None, epochs=1).save(tmp_path)
    assert train(tmp_path, resume=True).epochs == unbroken.epochs
    assert [line["step"] for line in read_metrics(tmp_path) if line["kind"] == "step"] == [*range(7, 19)]


@pytest.mark.parametrize(("report", "room"), [(1, 900), (9, 4000), (9, 12_000), (21, 12_000)])
def test_a_full_disk_keeps_the_last_checkpoint(train, unbroken, tmp_path, report, room):
    """Beyond the limit on a file's size, the system cuts writes short and fails them, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = at_report(report, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1])))
    try:
        with pytest.raises(RunError, match=r"Cannot write to .*--resume"):
            train(tmp_path, progress=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert set(os.listdir(tmp_path)) == {"metrics.jsonl"} | ({CHECKPOINT_FILE} if report > 7 else set())
    train(tmp_path, resume=True, device="emulator")
    assert outcome(tmp_path) == outcome(unbroken.folder)


@pytest.mark.slow
def test_a_run_killed_at_random_moments_resumes_on_other_board_counts(train, designs, data, tmp_path):
    out, rng, longer = tmp_path / "killed", random.Random(0), {"epochs": 40, "lr": 0.001}
    train(tmp_path / "unbroken", **longer)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in (SETTINGS | longer).items()]
    options[options.index("--flip=True")] = "--flip"

    def start(boards):
        command = [sys.executable, "-m", "gradchain", "train", designs[boards], "--data", data, "--out", out]
        command += [*options, "--resume", "--checkpoint-minutes=0.00005", "--json"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def written():
        return (out / "metrics.jsonl").stat().st_size if (out / "metrics.jsonl").exists() else 0

    saved = []
    for number, stop in enumerate([*[signal.SIGKILL] * 7, signal.SIGTERM]):
        goal = written() + rng.randrange(1, 5000)
        with start(2 + number % 2) as process:
            while written() < goal and process.poll() is None:
                time.sleep(0.001)
            time.sleep(rng.uniform(0, 0.005))
            process.send_signal(stop)
            errors = process.communicate()[1]
        assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop), errors
        saved.append(gradchain.Run.load(out).steps if (out / CHECKPOINT_FILE).exists() else 0)
    assert f"Stopped after step {saved[-1]}." in errors
    assert len(set(saved)) > 3

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (written() + 3000, limits[1]))
    try:
        full = start(3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write to" in full.communicate()[1]
    assert full.returncode == 1

    assert json.loads(start(2).communicate()[0])["steps"] == 240
    assert outcome(out) == outcome(tmp_path / "unbroken")

    assert sorted(os.listdir(out)) == sorted(os.listdir(tmp_path / "unbroken"))
