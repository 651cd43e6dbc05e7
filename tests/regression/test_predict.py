"""Forward-only designs, and predictions from inputs as users have them."""

import csv
import io
import json

import numpy as np
import pytest
import torch
from assorted import EVERY_LAYER
from equality import growing_data
from files.disk import room_for
from PIL import Image
from regression.regressors import NETWORK, X, Y, fit
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from typer.testing import CliRunner

import gradchain
from gradchain.cli import app
from gradchain.cli.predict import _table, _write
from gradchain.host.prediction.loop import Prediction
from gradchain.hwgen.graph import Conv, Dense, Flatten, Network, ReLU

SHADES = Network(
    "shades", (1, 4, 4), (Conv("conv", 3, (3, 3)), ReLU("relu"), Flatten("flat"), Dense("fc", 2))
)


def on_reference(*arguments, **options):
    return gradchain.predict(*arguments, device="reference", **options)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Two class folders, their pixels, and a saved run."""
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    pixels = np.concatenate([rng.integers(low, low + 100, (12, 4, 4), np.uint8) for low in (0, 150)])
    for number, image in enumerate(pixels):
        path = folder / "images" / ("dark", 'light, "very"')[number // 12] / f"{number:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    fit(folder / "images", SHADES, "int8", epochs=12, lr=0.05, batch_size=8).save(folder / "run")
    return folder, pixels


def test_the_emulator_trains_and_predicts_the_references_bits(tmp_path):
    design = gradchain.generate(
        NETWORK, precision="int8", batch_size=8, max_dsp=32, out=tmp_path / "training"
    )
    run = gradchain.train(design, data=(X[:50], Y[:50]), steps=9, check_steps=10, exact=True)
    forward = gradchain.generate(run, boards=2, max_dsp=2, batch_size=64, out=tmp_path / "forward")
    manifest = forward.manifest
    assert len(manifest.boards) == 2 and "labels" not in manifest.from_host
    assert {kernel.endpoint.command for kernel in manifest.kernels if kernel.endpoint} == {
        "PreloadCommand",
        "ConvolveCommand",
        "RoundOutputCommand",
    }
    emulated = gradchain.predict(forward, X, exact=True)
    assert emulated.values.shape == Y.shape and emulated.values.std() > 0.1
    assert np.array_equal(emulated.values, on_reference(design, X, run=run).values)
    with pytest.raises(gradchain.InputError, match="is forward-only"):
        gradchain.train(forward, data=(X, Y))
    with pytest.raises(gradchain.InputError, match="Give --run"):
        gradchain.predict(design, X)
    with pytest.raises(gradchain.InputError, match="which is not the network"):
        gradchain.predict(design, X, run=fit((X, Y), precision="int16", steps=1))


def test_a_prediction_is_the_runs_own_evaluation_with_every_kind_of_layer():
    data = growing_data(EVERY_LAYER, 16)
    run = fit(data, EVERY_LAYER, "int8", steps=4, batch_size=4)
    logits = torch.tensor(on_reference(run, data["x_test"]).values)
    loss = nn.functional.cross_entropy(logits, torch.tensor(data["y_test"]))
    assert loss.item() == pytest.approx(run.test_loss, abs=2e-3)


def test_a_model_needs_no_training_to_predict_as_pytorch_does(tmp_path):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 5))
    net(3 * torch.randn(64, 1, 4, 4))  # moves the statistics
    net.eval().requires_grad_(False)
    design = gradchain.generate(
        net, input_shape=(1, 4, 4), forward_only=True, precision="int16", out=tmp_path
    )
    x = torch.randn(50, 1, 4, 4)
    assert np.abs(on_reference(design, x).values - net(x).numpy()).max() < 2e-3
    assert not on_reference(design, x).saturated
    assert on_reference(design, x, calibration=x / 10).saturated["input"] > 2
    pixels = (x.sigmoid() * 255).byte()
    with pytest.raises(gradchain.InputError, match="Give --mean and --std"):
        on_reference(design, pixels)
    scaled = on_reference(design, pixels, mean=0.5, std=0.25)
    assert np.abs(scaled.values - net((pixels / 255 - 0.5) / 0.25).numpy()).max() < 2e-3


def test_every_form_of_the_inputs_gives_the_same_classes(pictures, tmp_path):
    folder, pixels = pictures
    run = gradchain.Run.load(folder / "run")
    expected = on_reference(run, folder / "images")
    assert expected.names == ["dark"] * 12 + ['light, "very"'] * 12
    np.save(tmp_path / "a.npy", pixels)
    np.savez(tmp_path / "b.npz", pixels)
    np.savetxt(tmp_path / "c.csv", pixels.reshape(24, -1), "%d", ",")
    np.savetxt(tmp_path / "d.csv", np.column_stack([expected.classes, pixels.reshape(24, -1)]), "%d", ",")
    labelled = TensorDataset(torch.tensor(pixels), torch.zeros(24))
    in_memory = (pixels, pixels.tolist(), 1.0 * pixels, list(map(Image.fromarray, pixels)), {"x": pixels})
    for source in (*tmp_path.iterdir(), expected.files, *in_memory, labelled, DataLoader(labelled, 5)):
        assert np.array_equal(on_reference(run, source).values, expected.values)
    for one in (expected.files[13], pixels[13], Image.fromarray(pixels[13])):
        assert np.array_equal(on_reference(run, one).values, expected.values[13:14])
    for bad, message in ((pixels / 255, "trained on bytes"), (pixels[:0], "empty"), (X, "has shape")):
        with pytest.raises(gradchain.InputError, match=message):
            on_reference(run, bad)


def test_a_tables_columns_are_found_by_the_headings_that_training_had(tmp_path):
    def save(name, header, rows):
        np.savetxt(tmp_path / name, rows, delimiter=",", header=header, comments="")
        return tmp_path / name

    run = fit(
        save("train.csv", "a,b,c,up,down", np.column_stack([X, Y])),
        steps=3,
        options={"label_column": "up,down"},
    )
    found = on_reference(run, save("new.csv", "c,other,a,b", X[:, [2, 0, 0, 1]]))
    assert np.array_equal(found.values, on_reference(run, X).values) and found.output_names == ("up", "down")
    with pytest.raises(gradchain.InputError, match="no column 'b'"):
        on_reference(run, save("other.csv", "a,d,c", X))


def test_names_that_a_spreadsheet_would_run_stay_text():
    names = ("=1+1", "@SUM(A1)", "-A1", "+1+1", " =1", "\tx", "a\r=1", "-1", "a-b")
    classes = Prediction(np.eye(9), True, names, ("=a.png",) * 9, {}, 1)
    rows = list(csv.DictReader(io.StringIO(_table(classes), newline="")))
    assert [row["name"] for row in rows] == [*(f"'{name}" for name in names[:6]), *names[6:]]
    assert {row["file"] for row in rows} == {"'=a.png"}
    assert (
        _table(Prediction(np.array([[-1.5, -1e-9]]), False, ("=a", "b"), None, {}, 1))
        == "'=a,b\n-1.5,-1e-09\n"
    )


@pytest.mark.parametrize("name", ["p.csv", "p.npy", "p.json"])
def test_a_full_disk_leaves_no_part_of_the_results(tmp_path, name):
    result = Prediction(np.ones((999, 2)), False, None, None, {}, 1)
    with room_for(1000), pytest.raises(gradchain.InputError, match="Cannot write"):
        _write(result, tmp_path / name)
    assert not list(tmp_path.iterdir())
    _write(result, tmp_path / name)
    with pytest.raises(gradchain.InputError, match="File exists"):  # as for the slower of two commands
        _write(result, tmp_path / name)


def test_the_command_line_goes_from_a_run_to_a_table(pictures, tmp_path):
    def command(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    folder, _ = pictures
    assert "gradchain predict" in command("generate", folder / "run", "--out", tmp_path / "design")
    line = ("predict", tmp_path / "design", folder / "images", "--device", "reference")
    answer = json.loads(command(*line, "--json", "--out", tmp_path / "classes.csv"))
    rows = list(csv.DictReader((tmp_path / "classes.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == answer["names"] == [row["file"].split("/")[-2] for row in rows]
    with pytest.raises(gradchain.InputError, match="exists already"):
        command(*line, "--out", tmp_path / "classes.csv")
