"""What a release wrote still opens, resumes and predicts. write.py made each archive, with that release."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import gradchain

REFERENCE = {"device": "reference"}


@pytest.fixture(autouse=True, params=["format1"])
def unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def read(path):
    return json.loads(Path(path).read_text())


def images():
    return np.load("images.npz")["x_test"]


def predicted(name):
    return np.load("predicted.npz")[name]


@pytest.mark.parametrize("folder", ["finished", "table_run"])
def test_a_run_opens_whole(folder):
    run, summary = gradchain.Run.load(folder), read(f"{folder}/run.json")
    now = json.loads(json.dumps(run.summary()))
    for key in summary.keys() - {"format"}:
        assert summary[key] == now[key] or summary[key].items() <= now[key].items(), key
    weights = safetensors.numpy.load_file(f"{folder}/weights.safetensors")
    np.testing.assert_equal({name: values.numpy() for name, values in run.state_dict().items()}, weights)
    assert run.finished and run.metrics()[-1]["test_loss"] == summary["test_loss"]
    assert f"{run.steps}" in gradchain.report(folder).read_text()


@pytest.mark.parametrize("subject", ["finished", "from_run"])
def test_a_run_and_its_forward_only_design_predict_the_same_bits(subject):
    assert np.array_equal(gradchain.predict(subject, images(), **REFERENCE).values, predicted("finished"))


def test_a_forward_only_design_runs_on_the_emulator():
    found = gradchain.predict("from_model", images(), mean=0.5, std=0.3)
    assert np.array_equal(found.values, predicted("from_model"))


def test_a_table_run_predicts_the_same_bits_and_goes_on():
    assert np.array_equal(
        gradchain.predict("table_run", "table.csv", **REFERENCE).values, predicted("table_run")
    )
    before = gradchain.Run.load("table_run")
    run = gradchain.train(
        "table_design", data="table.csv", epochs=6, out="table_run", resume=True, **REFERENCE
    )
    assert run.epochs[0] == before.epochs[0] and run.test_loss < before.test_loss
    assert (run.precision, run.normalisation) == ("int8", None)


def test_a_design_keeps_its_choices_and_weights():
    then, weights = (
        read("design/manifest.json"),
        safetensors.numpy.load_file("design/starting_weights.safetensors"),
    )
    design = gradchain.Design.open("design")
    now = read("design/manifest.json")
    assert now["format"] > then["format"] and len(now["boards"]) == len(then["boards"])
    assert all(now[key] == then[key] for key in ("network", "precision", "batch_size", "lag", "dense_lag"))
    assert all(np.array_equal(values, weights[name]) for name, values in design.weights().items())
    left = {path for path in Path("design").rglob("*") if path.is_file() or not any(path.iterdir())}
    assert left == {Path("design", name) for name in (*now["files"], "manifest.json")}


@pytest.mark.parametrize(
    ("folder", "epochs", "device"), [("stopped", 2, "emulator"), ("finished", 3, "reference")]
)
def test_a_run_resumes(folder, epochs, device):
    before = gradchain.Run.load(folder)
    run = gradchain.train(
        "design",
        data="images.npz",
        epochs=epochs,
        out=folder,
        resume=True,
        device=device,
        check_steps=2 * (device == "emulator"),
    )
    assert run.steps == before.steps + 8 and run.epochs[0] == before.epochs[0]
    assert run.loss < before.loss and run.test_accuracy > 0.9
    assert gradchain.Run.load(folder).summary() == run.summary()
