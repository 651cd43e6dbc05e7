"""Each normalisation and dropout trains in the mode that its module or file gives it."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as f
from torch_models import Custom, stirred

import gradchain
from gradchain import ImportNotice, InputError
from gradchain.hwgen.graph import Dropout
from gradchain.hwgen.importers import import_model

pytestmark = pytest.mark.filterwarnings("ignore::gradchain.ImportNotice")
OLDER = {"dynamo": False, "training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
ALL = {"a", "b", "c", "d"}


class Net(nn.Module):
    """Its `train` keeps the layers named in `resting` in eval mode."""

    def __init__(self, resting=""):
        super().__init__()
        self.first, self.last, self.resting = nn.Linear(4, 5), nn.Linear(5, 3), resting
        self.a, self.b, self.c, self.d = (
            nn.BatchNorm1d(5),
            nn.BatchNorm1d(5),
            nn.Dropout(0.1),
            nn.Dropout(0.2),
        )
        stirred(self)

    def forward(self, x):
        return self.last(self.d(self.c(self.b(self.a(self.first(x)).relu()))))

    def train(self, mode=True):
        super().train(mode)
        return with_modes(self, self.resting, False)


def with_modes(module, names, training):
    for name in names:
        getattr(module, name).train(training)
    return module


def training(model, shape=4, **task):
    nodes = import_model(model, shape, **task).network.nodes
    return {node.name for node in nodes if node.tracks or isinstance(node.layer, Dropout)}


def between(function, **parts):
    return Custom(
        lambda m, x: m.last(function(m, m.first(x))), first=nn.Linear(4, 5), last=nn.Linear(5, 3), **parts
    )


def normalising(mode):
    def normalise(m, x):
        return f.batch_norm(x, m.bn.running_mean, m.bn.running_var, m.bn.weight, m.bn.bias, mode(m))

    return between(normalise, bn=nn.BatchNorm1d(5))


@pytest.mark.parametrize("resting", ["", "a", "b", "c", "ab", "ad", "cd", "abc", "bcd", "abcd"])
def test_a_modules_layers_keep_their_modes_however_they_got_them(resting):
    expected = ALL - set(resting)
    assert training(with_modes(Net(), resting, False)) == expected
    assert training(Net(resting)) == training(Net(resting).eval()) == expected
    assert training(with_modes(Net().eval(), expected, True)) == (expected or ALL)


def test_a_new_head_does_not_make_a_model_in_eval_mode_a_mixed_one():
    module = Net().eval()
    module.last = nn.Linear(5, 2)
    assert training(module) == ALL


@pytest.mark.parametrize(
    ("options", "resting"),
    [
        *(
            (OLDER | {"opset_version": opset}, resting)
            for opset in (9, 12, 15)
            for resting in ("", "a", "bc")
        ),
        (OLDER, "ab"),
        *(pytest.param({"optimize": False}, resting, marks=pytest.mark.slow) for resting in ("", "a", "abc")),
    ],
)
def test_a_files_layers_keep_their_modes(export, options, resting):
    path = export(with_modes(Net(), resting, False), (4,), **options)
    assert training(path) == ALL - set(resting)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("node__native_batch_norm_legit_functional__0", "off", {"a"}),
        ("node__native_batch_norm_legit_no_training__0", "on", {"dropout"}),
        ("node__native_batch_norm_legit_no_training__0", "off", {"a", "dropout"}),
    ],
)
def test_modes_as_the_newer_exporter_writes_them(written, first, second, expected):
    body = f"""
        p = Constant <value_float=0.25> () on = Constant <value=bool {{1}}> () off = Not(on)
        v = Constant <value_floats=[1.0, 2.0, 3.0, 4.0]> ()
        [{first}] n = BatchNormalization <training_mode=0> (x, g, b, m, v)
        d = Dropout(n, p, {second}) y = Gemm(d, w)
    """
    found = training(written(body, "N,4", g=(4,), b=(4,), m=(4,), w=(4, 3)))
    assert {"a" if name == first else name for name in found} == expected


def test_a_file_wholly_in_eval_mode_trains_its_normalisations(export):
    assert training(export(Net().eval(), (4,), **OLDER)) == {"a", "b"}


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (between(lambda m, x: f.dropout(x, 0.5, m.training)), {"dropout"}),
        (between(lambda m, x: f.dropout(x, 0.5, False)), set()),
        (between(lambda m, x: f.dropout(x, 0.0)), set()),
        (normalising(lambda m: m.training), {"bn"}),
        (normalising(lambda m: False), set()),
    ],
)
def test_functions_keep_their_modes(module, expected):
    assert training(module) == training(module.eval()) == expected


class Stubborn(nn.Dropout):
    def train(self, mode=True):
        return self


class Looping(nn.Linear):
    def train(self, loader, epochs):
        raise NotImplementedError


@pytest.mark.parametrize("forward_only", [False, True])
@pytest.mark.parametrize(
    ("module", "message"),
    [
        (between(lambda m, x: f.dropout(x, 0.5)), "dropout: it drops values in eval mode too"),
        (between(lambda m, x: torch.dropout(x, 0.5, True)), "dropout: it drops values in eval mode too"),
        (between(lambda m, x: m.mc(x), mc=Stubborn()), "mc: it drops values in eval mode too"),
        (
            between(lambda m, x: f.dropout2d(x[..., None, None], 0.5, not m.training).flatten(1)),
            "eval mode too",
        ),
        (normalising(lambda m: True), "batch_norm: it uses each batch's own statistics in eval mode too"),
        (between(lambda m, x: m.bn(x), bn=nn.BatchNorm1d(5, track_running_stats=False).eval()), "bn: track_"),
        (Looping(4, 3), r"Looping.eval\(\) fails"),
    ],
)
def test_what_the_hardware_would_run_otherwise_is_refused(module, message, forward_only):
    with pytest.raises(InputError, match=message):
        import_model(module, 4, forward_only=forward_only)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"momentum": 0}, "keeps the running statistics still"),
        ({"track_running_stats": False}, "track_running"),
    ],
)
def test_batch_statistics_without_running_ones_are_refused(export, settings, message):
    module = between(lambda m, x: m.bn(x), bn=nn.BatchNorm1d(5, **settings))
    for model in (module, export(module, (4,), **OLDER)):
        with pytest.raises(InputError, match=message):
            import_model(model, 4)


def test_a_forward_only_design_refuses_monte_carlo_dropout_but_not_a_model_in_training(export):
    sampling = with_modes(Net().eval(), "c", True)
    for model in (sampling, export(sampling, (4,), **OLDER)):
        with pytest.raises(InputError, match=r"c: .* a forward-only design never drops"):
            import_model(model, 4, forward_only=True)
    for model in (Net(), export(Net(), (4,), **OLDER)):
        assert import_model(model, 4, forward_only=True).network.forward_only
    with pytest.warns(ImportNotice, match="never drops"):
        import_model(export(between(lambda m, x: f.dropout(x)), (4,), **OLDER), forward_only=True)


def test_a_dropout_alone_in_eval_mode_gets_a_notice():
    with pytest.warns(ImportNotice, match=r"^c: in eval mode, so nothing"):
        import_model(with_modes(Net(), "c", False), 4)


def test_an_import_leaves_the_module_and_every_generator_alone():
    def draws():
        return torch.rand(1).item(), random.random(), np.random.random()

    def seed():
        torch.manual_seed(1), random.seed(1), np.random.seed(1)

    module = with_modes(Net("a"), "c", False)
    before, drawing = copy.deepcopy(module), between(lambda m, x: (draws(), x)[1])
    seed()
    expected = draws()
    seed()
    imported = import_model(module, 4)
    with pytest.raises(InputError, match="draws random numbers"):
        import_model(drawing, 4)
    assert draws() == expected
    assert [inner.training for inner in module.modules()] == [inner.training for inner in before.modules()]
    assert all(parameter.requires_grad for parameter in module.parameters())
    np.testing.assert_equal(
        imported.layout.state(imported.weights), {k: v.numpy() for k, v in before.state_dict().items()}
    )
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("source", ["module", "file"])
def test_a_normalisation_in_eval_mode_keeps_its_statistics_and_trains_as_in_pytorch(export, tmp_path, source):
    layers = [nn.BatchNorm2d(2), nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten()]
    # A Dropout that keeps nearly everything shows that the file is for training.
    module = stirred(
        nn.Sequential(*layers, nn.Linear(12, 5), nn.BatchNorm1d(5), nn.Dropout(1e-6), nn.Linear(5, 3))
    )
    with_modes(module, "026", False)
    model = module if source == "module" else export(module, (2, 4, 4), **OLDER)
    exact = {"precision": "int16", "lag": 0, "batch_size": 8}
    design = gradchain.generate(model, input_shape=(2, 4, 4), out=tmp_path / "design", **exact)
    x, labels = torch.randn(8, 2, 4, 4), torch.arange(8) % 3
    one_step = {"steps": 1, "lr": 0.1, "momentum": 0.0, "weight_decay": 0.0, "holdout": 0}
    trained = gradchain.train(
        design, data=(x.numpy(), labels.numpy()), device="reference", **one_step
    ).weights()
    f.cross_entropy(module(x), labels).backward()
    for name, parameter in module.named_parameters():
        step = -0.1 * parameter.grad.numpy()
        np.testing.assert_allclose(
            trained[name] - parameter.detach().numpy(), step, atol=0.02 * abs(step).max()
        )
    for name in design.manifest.network.buffers:
        np.testing.assert_array_equal(trained[name], module.get_buffer(name))
