import json
import os

import numpy as np
import pytest
import safetensors
import torch
import torch_referee
from host.recorder import TINY, Recorder

from gradchain.host.data import load_data
from gradchain.host.device import interface as devices
from gradchain.host.saving.folder import RunFolder
from gradchain.host.start.weights import he_normal
from gradchain.host.training.loop import Settings, train
from gradchain.hwgen.protocol.commands import BATCHES_IN_FLIGHT
from gradchain.hwgen.support.errors import InputError, RunError


@pytest.fixture(scope="module")
def digits():
    return load_data("digits", TINY)


def run_tiny(data, *, device=None, progress=None, weights=None, out=None, **settings):
    device = device or Recorder()
    folder = out and RunFolder(out)
    return train(device, TINY, "int8", data, Settings(**settings), progress, weights=weights, folder=folder)


def ten_samples(scale=1.0):
    images = scale * np.random.default_rng(0).standard_normal((10, 8, 8))
    return images, range(10), images, range(10)


def test_tiny_learns_digits_and_its_saved_weights_do_as_well_in_pytorch(digits, tmp_path):
    out = tmp_path / "runs" / "first"
    run = run_tiny(digits, epochs=8, lr=0.03, schedule="cosine", out=out)
    assert run.test_accuracy > 0.95

    assert sorted(os.listdir(out)) == [
        "checkpoint.safetensors",
        "metrics.jsonl",
        "run.json",
        "weights.safetensors",
    ]
    summary = json.loads((out / "run.json").read_text())
    assert (summary["format"], summary["test_accuracy"], len(summary["epochs"])) == (2, run.test_accuracy, 8)
    with safetensors.safe_open(out / "weights.safetensors", "pt") as file:
        assert file.metadata() == {"gradchain_format": "1"}
        saved = {name: file.get_tensor(name) for name in TINY.parameters}
    torch.testing.assert_close(run.state_dict(), saved, rtol=0, atol=0)
    test = next(digits.test_batches(360))
    images = (test.images - summary["normalisation"]["mean"]) / summary["normalisation"]["deviation"]
    predicted = (
        torch_referee.logits(TINY, saved, torch_referee.channels_first(images).float()).argmax(1).numpy()
    )
    assert (predicted == test.labels).mean() == pytest.approx(run.test_accuracy, abs=0.01)


def test_short_batches_count_and_each_epoch_is_shuffled_and_evaluated():
    device, reports = Recorder(), []
    run = run_tiny(ten_samples(), device=device, progress=reports.append, steps=7, batch_size=4)
    evaluation = [(False, 4), (False, 4), (False, 2)]
    epoch = [(True, 4), (True, 4), (True, 2), *evaluation]
    sent = [(h.training, h.count) for h, _ in device.batches]
    assert sent[:13] == [*epoch, *epoch, (True, 4)] and sent[-3:] == evaluation
    assert 0 < sum(count for _, count in sent[13:-3]) < run.images  # which fit the last exponents
    assert [h.first_sample for h, _ in device.batches if h.training] == [0, 4, 8, 10, 14, 18, 20]
    order = [label for header, labels in device.batches if header.training for label in labels]
    assert sorted(order[:10]) == sorted(order[10:20]) == list(range(10))
    assert order[:10] != order[10:20]
    assert device.most_under_way == BATCHES_IN_FLIGHT
    assert [report.step for report in reports] == [1, 2, 3, 3, 4, 5, 6, 6, 7, 7]
    assert (reports[-1].epoch, reports[-1].epochs, reports[-1].test_accuracy) == (3, 3, run.test_accuracy)
    assert run.images == 24


def test_the_bits_depend_on_the_seed_and_not_on_when_results_arrive(digits, monkeypatch):
    overlapped = run_tiny(digits, steps=50, lr=0.05).weights()
    monkeypatch.setattr(devices, "BATCHES_IN_FLIGHT", 1)
    np.testing.assert_equal(run_tiny(digits, steps=50, lr=0.05).weights(), overlapped)
    assert (run_tiny(digits, steps=50, lr=0.05, seed=1).weights()["fc.bias"] != overlapped["fc.bias"]).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lr": 1000}, "the logits overflowed"),
        ({"lr": 1}, "every ReLU after conv2 has died"),
        ({"lr": 0.3, "schedule": "cosine"}, "every ReLU after conv2 has died"),
        ({"lr": 10, "steps": 3}, "the loss rose to"),
        ({"schedule": lambda step: 100 if 90 < step < 95 else 1, "seed": 1}, "no better than guessing"),
    ],
)
def test_divergence_stops_the_run_and_saves_no_weights(digits, tmp_path, settings, cause):
    with pytest.raises(RunError, match=rf"diverged by step \d+: .*{cause}.* learning rate lower than"):
        run_tiny(digits, out=tmp_path / "run", **{"steps": 180} | settings)
    assert set(os.listdir(tmp_path / "run")) <= {"checkpoint.safetensors", "metrics.jsonl"}


@pytest.mark.parametrize("settings", [{"lr": 0}, {"momentum": 0}, {"batch_size": 1, "lr": 0.001}])
def test_a_run_that_merely_cannot_learn_finishes(digits, settings):
    images, labels = digits.train.images, np.random.default_rng(0).permutation(digits.train.labels)
    data = images, labels, images[:20], labels[:20]
    assert run_tiny(data, steps=600 if "batch_size" in settings else 60, **settings).loss > 2


@pytest.mark.parametrize("scale", [0, 1e-4, 30])
def test_unusual_magnitudes_train(scale):
    run = run_tiny(ten_samples(scale), epochs=30, lr=1e-5)
    assert run.weights()["fc.bias"].any() or scale == 0
    assert run.epochs[-1].loss <= 1.001 * run.epochs[0].loss


@pytest.mark.parametrize(
    ("scale", "cause"), [(1e-30, "rounds to nothing"), (1e9, "logits"), (1e300, "input")]
)
def test_magnitudes_that_cannot_train_are_refused(scale, cause):
    with pytest.raises(InputError, match=f"{cause}.*Scale the data"):
        run_tiny(ten_samples(scale))


def test_training_starts_from_given_weights():
    given = he_normal(TINY, 5)
    for name, kept in run_tiny(ten_samples(), weights=given, lr=0).weights().items():
        np.testing.assert_allclose(kept, given[name], atol=1e-6)
    for change, message in (
        ({"extra": 1}, "differ in extra"),
        ({"fc.bias": np.zeros(3)}, r"fc.bias has shape \(3,\)"),
        ({"fc.bias": np.full(10, np.nan)}, "fc.bias holds NaN"),
    ):
        with pytest.raises(InputError, match=message):
            run_tiny(ten_samples(), weights=given | change)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (".", "already holds weights.safetensors"),
        ("weights.safetensors", "is not a folder"),
        ("weights.safetensors/run", "is not a folder"),
        ("x" * 300, "Cannot write to"),
    ],
)
def test_an_unusable_folder_is_refused_before_training(tmp_path, out, message):
    (tmp_path / "weights.safetensors").write_text("mine")
    device = Recorder()
    with pytest.raises(InputError, match=message):
        run_tiny(ten_samples(), device=device, out=tmp_path / out)
    assert not device.batches
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_full_disk_leaves_no_partial_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(RunError, match="No space left on device"):
        run_tiny(ten_samples(), out=tmp_path)
    assert os.listdir(tmp_path) == ["metrics.jsonl"]
