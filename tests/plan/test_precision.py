"""`--precision auto` keeps int8 for the models that it is safe for."""

import json
import sys

import numpy as np
import pytest
import torch
from torch import nn

import gradchain
from gradchain import cli
from gradchain.hwgen.graph import Dense, Flatten, Network
from gradchain.hwgen.graph.builtin import BUILTINS
from gradchain.hwgen.importers import import_model
from gradchain.hwgen.precision.choice import choose_precision

IMAGE = (1, 6, 6)
TABLE = Network("table", (4, 1, 1), (Dense("fc", 3),))


def cnn():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3))


def stepped():
    net = cnn()
    nn.functional.cross_entropy(net(torch.randn(8, *IMAGE)), torch.arange(8) % 3).backward()
    torch.optim.SGD(net.parameters(), 0.01).step()
    return net


def part_frozen():
    net = cnn()
    net[0].requires_grad_(False)
    return net


@pytest.mark.parametrize(
    ("model", "options", "precision", "reason"),
    [
        (cnn, {}, "int8", "from scratch"),
        (stepped, {}, "int16", "trained already"),
        (part_frozen, {}, "int16", "frozen"),
        (cnn, {"forward_only": True}, "int16", "as they are"),
        (cnn, {"loss": "mse", "precision": "auto"}, "int16", "real values"),
        (lambda: nn.Linear(4, 3), {"input_shape": 4}, "int16", "not images"),
        (stepped, {"precision": "int8"}, "int8", "asked for, although the weights are trained"),
        (cnn, {"precision": "int16"}, "int16", "asked for"),
    ],
)
def test_the_plan_says_what_it_chose_and_why(model, options, precision, reason):
    summary = gradchain.plan(model(), **{"input_shape": IMAGE, **options})
    assert summary.precision == precision
    assert reason in summary.precision_reason and reason in summary._repr_html_()


@pytest.mark.parametrize("name", BUILTINS)
@pytest.mark.parametrize("forward_only", [False, True])
def test_the_built_ins_stay_at_int8(name, forward_only):
    assert choose_precision("auto", import_model(name, forward_only=forward_only).network).precision == "int8"


def test_a_design_from_a_run_has_the_runs_precision(tmp_path):
    data = (np.random.default_rng(0).standard_normal((32, *IMAGE), np.float32), np.arange(32) % 3) * 2
    design = gradchain.generate(cnn(), input_shape=IMAGE, out=tmp_path)
    run = gradchain.train(design, data=data, device="reference", steps=1)
    assert design.manifest.precision == gradchain.plan(run, precision="auto").precision == "int8"
    with pytest.raises(gradchain.InputError, match="run's precision is int8"):
        gradchain.plan(run, precision="int16")


@pytest.mark.parametrize("mode", [[], ["--sweep"], ["--split"]])
def test_the_command_line_shows_it(mode, monkeypatch, capsys):
    def answer(*options):
        monkeypatch.setattr(sys, "argv", ["gradchain", "plan", "tiny", "--loss", "mse", *mode, *options])
        with pytest.raises(SystemExit, match="0"):
            cli.main()
        return capsys.readouterr().out

    parsed = json.loads(answer("--json"))
    assert parsed["precision"] == "int16"
    assert f"The precision is int16, because {parsed['precision_reason']}." in answer()


@pytest.mark.parametrize("options", [{"max_dsp": 1}, {}])
def test_a_refusal_names_int8_only_if_the_user_did_not_choose(options):
    layers = (Flatten("flat"), Dense("fc", 1))
    network = Network("wide", (64, 128, 128), layers, "mse") if not options else TABLE
    with pytest.raises(gradchain.InputError, match=r"int16 by default, because .*--precision int8 .*risk"):
        gradchain.plan(network, **options)
    with pytest.raises(gradchain.InputError) as refusal:
        gradchain.plan(network, precision="int16", **options)
    assert "by default" not in str(refusal.value)


def test_another_word_is_refused():
    with pytest.raises(gradchain.InputError, match="Choose auto, int8 or int16"):
        gradchain.plan(TABLE, precision="fp16")
