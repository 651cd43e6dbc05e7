import inspect
import json

import numpy as np
import pytest
import typer
from command_line import command
from safetensors.numpy import load_file

import gradchain
from gradchain.cli import app
from gradchain.designing import _job
from gradchain.devices import DeviceChoice
from gradchain.hwgen.graph import Dense, Network
from gradchain.hwgen.plan.request import make_request


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return gradchain.generate("tiny", boards=2, out=tmp_path_factory.mktemp("design")).path


def test_the_demo_learns_the_digits():
    done = command("demo", "--json")
    assert json.loads(done.stdout)["test_accuracy"] > 0.95
    assert "loss" in done.stderr
    assert "samples/s" in done.stderr


def test_plan_prints_a_table_or_json():
    options = ("plan", "lenet5", "--board", "vc709", "--boards", 3)
    answer, table = json.loads(command(*options, "--json").stdout), command(*options).stdout
    assert [{"dsp", "bram", "uram", "lut"} <= board.keys() for board in answer["boards"]] == [True] * 3
    assert (
        f"Predicted: {answer['images_per_second']:,.0f} samples/s, {answer['gops_per_board']:,.0f} GOPS"
        in table
    )
    assert answer["limit"] in table
    assert "conv1 forward" in table


def test_devices_save_the_same_file(design, tmp_path):
    for device in ("emulator", "reference"):
        options = ("--steps", 50, "--device", device, "--out", tmp_path / device, "--json")
        done = command("train", design, "--data", "digits", *options)
        assert {"test_accuracy", "images_per_second", "loss"} <= json.loads(done.stdout).keys()
    saved = [tmp_path / device / "weights.safetensors" for device in ("emulator", "reference")]
    assert saved[0].read_bytes() == saved[1].read_bytes()
    assert np.abs(load_file(saved[0])["fc.bias"]).max() > 0


def test_a_diverging_run_stops_and_says_so(design, tmp_path):
    done = command(
        "train", design, "--data", "digits", "--lr", 50, "--epochs", 20, "--out", tmp_path, status=1
    )
    assert "diverged" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--device", "gpu"), "no device named 'gpu'"),
        (("--batch-size", 64), "generated for 32 at most"),
        (("--lag", 17), "generated for 16 at most"),
        (("--data", "missing.npz"), "missing.npz"),
        (("--lr", "nan"), "lr is nan"),
    ],
)
def test_train_refuses(options, message, design, tmp_path):
    done = command(
        "train", design, "--data", "digits", "--out", tmp_path / "run", *options, "--json", status=2
    )
    assert message in done.stderr
    assert not done.stdout
    assert not (tmp_path / "run").exists()


def test_other_refusals(design, tmp_path):
    assert "one of: tiny, lenet5" in command("plan", "lenet", status=2).stderr
    assert (
        "is not a design"
        in command("train", tmp_path, "--data", "digits", "--out", tmp_path / "run", status=2).stderr
    )
    assert "already holds" in command("train", design, "--data", "digits", "--out", design, status=2).stderr
    missing = command(
        "train", design, "--data", "digits", "--out", tmp_path / "run", status=2, CXX="no-such-compiler"
    )
    assert "no-such-compiler" in missing.stderr


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    with pytest.raises(gradchain.InputError, match="~design is not a design"):
        gradchain.train("~design", data="digits")


def test_a_smaller_batch_takes_its_own_lag(design):
    trained = gradchain.train(design, data="digits", device="reference", steps=2, batch_size=8)
    assert trained.settings.lags == (4, 4)


def test_a_lag_that_is_no_number_is_refused(design):
    with pytest.raises(gradchain.InputError, match="lag is '1'"):
        gradchain.train(design, data="digits", device="reference", lag="1")


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_a_command_has_its_functions_defaults(name):
    keywords = {}
    for function in (make_request, _job, getattr(gradchain, name)):
        keywords |= inspect.signature(function).parameters
    for option in typer.main.get_command(app).commands[name].params:
        if option.name in keywords and option.default is not None:
            assert option.default == keywords[option.name].default, option.name


def test_the_data_is_judged_before_a_device_is_built(design, monkeypatch, caplog):
    images = np.random.default_rng(0).standard_normal((40, 8, 8))
    run = gradchain.train(design, data=(images, np.arange(40) % 10), device="reference")
    caplog.clear()
    monkeypatch.setattr(DeviceChoice, "open", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        gradchain.train(design, data=(images, np.arange(40) % 10))
    assert "are held out" in caplog.text
    images[39, 0, 0] = np.nan
    with pytest.raises(gradchain.InputError, match=r"data\[39\] holds NaN"):
        gradchain.predict(run, images)


def test_a_run_that_ends_at_chance_says_so(design, caplog):
    gradchain.train(design, data="digits", device="reference", steps=30)
    assert not caplog.text
    gradchain.train(design, data="digits", device="reference", steps=3, lr=0)
    assert "no better than always naming the commonest class" in caplog.text


@pytest.mark.parametrize("function", [gradchain.predict, gradchain.compare])
def test_a_mistyped_folder_may_have_been_a_run(function, tmp_path):
    with pytest.raises(gradchain.InputError, match="rnu is neither a design nor a run"):
        function(tmp_path / "rnu", data="digits")


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    (folder / "set.csv").write_text("a,b,label\n0.5,1,Zoë\n1,0.5,Noël\n", encoding="utf-8")
    design = gradchain.generate(Network("net", (2, 1, 1), (Dense("fc", 2),)), out=folder / "design")
    return gradchain.train(design, data=folder / "set.csv", device="reference", out=folder / "run").folder


def test_a_name_that_the_locale_lacks_is_spelt_out(table_run):
    inputs = table_run.with_name("set.csv")
    done = command("predict", table_run, inputs, "--device", "reference", PYTHONIOENCODING="ascii")
    assert done.stdout.count("o\\xeb") == 2


def test_comparing_a_run_finds_its_columns_by_heading(table_run, tmp_path):
    (tmp_path / "swapped.csv").write_text("b,a,label\n1,0.5,Zoë\n0.5,1,Noël\n", encoding="utf-8")
    swapped = gradchain.compare(table_run, data=tmp_path / "swapped.csv")
    assert swapped == gradchain.compare(table_run, data=table_run.with_name("set.csv"))
