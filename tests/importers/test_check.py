"""Faults planted in the importer, which its check must find whatever the model's weights are."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch_models import Custom, Residual

from gradchain import InputError
from gradchain.hwgen.importers import import_model, operations

pytestmark = pytest.mark.filterwarnings("ignore::gradchain.ImportNotice")
SHAPE = (2, 6, 6)
OLDER = {"dynamo": False, "training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}


def zeroed():
    """Every parameter is 0, so its outputs show nothing."""
    parts = {
        "conv": nn.Conv2d(2, 2, (2, 3), padding=1),
        "held": nn.BatchNorm2d(2).eval(),
        "cap": nn.ReLU6(),
        "block": Residual(2, 2, 1),
        "pool": nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        "leak": nn.LeakyReLU(0.1),
        "flat": nn.Flatten(),
        "drop": nn.Dropout(0.25),
        "hidden": nn.Linear(24, 24),
        "norm": nn.BatchNorm1d(24),
        "out": nn.Linear(24, 3),
    }
    module = nn.Sequential()
    for name, part in parts.items():
        module.add_module(name, part)
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


def plant(monkeypatch, layer, change):
    """`change` takes the imported layer and its weights, and returns others."""
    apply = operations.apply

    def faulty(made, inputs, weights=None):
        made, weights = change(made, weights) if made.name == layer else (made, weights)
        return apply(made, inputs, weights)

    monkeypatch.setattr(operations, "apply", faulty)


def setting(**wrong):
    return lambda layer, weights: (replace(layer, **wrong), weights)


def weight(part, change):
    return lambda layer, weights: (
        layer,
        weights | {part: weights[part]._replace(values=change(weights[part].values))},
    )


@pytest.mark.parametrize("source", ["module", "file"])
@pytest.mark.parametrize(
    ("layer", "change", "mode"),
    [
        ("conv", setting(padding=(2, 0, 1, 1)), "training"),
        (
            "conv",
            lambda layer, weights: (replace(layer, bias=False), {"weight": weights["weight"]}),
            "training",
        ),
        ("held", setting(fixed=False), "training"),
        ("held", setting(eps=1e-3), "training"),
        ("cap", setting(cap=None), "training"),
        ("block.conv2", weight("weight", lambda values: values.swapaxes(2, 3)), "training"),
        ("block.bn2", setting(fixed=True), "training"),
        ("block.bn2", weight("running_mean", lambda values: -values), "eval"),
        ("leak", setting(slope=0.11), "training"),
        ("pool", setting(count_include_pad=True), "training"),
        ("drop", setting(p=0.2), "training"),
        ("hidden", weight("weight", lambda values: values.T), "training"),
        ("norm", setting(fixed=True), "training"),
        ("norm", setting(eps=1e-4), "eval"),
        ("out", weight("bias", lambda values: 2 * values), "training"),
    ],
)
def test_a_fault_is_found_at_its_layer_and_in_its_mode(export, monkeypatch, source, layer, change, mode):
    model = zeroed() if source == "module" else export(zeroed(), SHAPE, **OLDER)
    plant(monkeypatch, layer, change)
    with pytest.raises(InputError, match=f"^{layer}: in {mode} mode, .* does not compute"):
        import_model(model, SHAPE)


def test_without_a_fault_it_is_imported_with_its_own_weights(export):
    for model in (zeroed(), export(zeroed(), SHAPE, **OLDER)):
        imported = import_model(model, SHAPE)
        assert not any(imported.weights[name].any() for name in imported.network.parameters)


def test_a_lost_dropout_is_found_at_its_reader(export, monkeypatch):
    monkeypatch.setattr(operations, "dropout", lambda name, x, p: x)
    for model in (zeroed(), export(zeroed(), SHAPE, **OLDER)):
        with pytest.raises(InputError, match=r"^hidden: in training mode"):
            import_model(model, SHAPE)


@pytest.mark.parametrize(
    ("function", "loss", "place"),
    [
        (lambda m, x: m.out(m.fc(x) * (1 if m.training else 0.5)), "cross-entropy", "out"),
        (lambda m, x: m.out((m.fc if m.training else m.averaged)(x)), "cross-entropy", "fc"),
        (lambda m, x: m.out(x) if m.training else m.out(x).relu(), "mse", "Its output"),
        (lambda m, x: m.out(x) if m.training else m.out(x).softmax(1), "mse", "Its output"),
    ],
)
def test_zeros_do_not_hide_another_forward_pass_in_eval_mode(function, loss, place):
    module = Custom(function, fc=nn.Linear(4, 4), averaged=nn.Linear(4, 4), out=nn.Linear(4, 3))
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    with pytest.raises(InputError, match=f"^{place}: in eval mode"):
        import_model(module, 4, loss)


def test_a_classifier_may_end_in_a_softmax_only_in_eval_mode():
    module = Custom(lambda m, x: m.out(x) if m.training else m.out(x).softmax(1), out=nn.Linear(4, 3))
    assert import_model(module, 4).network.classes == 3
