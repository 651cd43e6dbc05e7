"""MODEL as users give it, and the weights that a design keeps."""

import json
from importlib import util

import numpy as np
import pytest
import torch
from command_line import command
from safetensors.torch import load_file
from sklearn.datasets import load_digits
from torch import nn
from torch_models import Residual, stirred

import gradchain
from gradchain import InputError
from gradchain.hwgen.importers import import_model
from gradchain.hwgen.importers.stored import WEIGHTS_FILE
from gradchain.hwgen.support import extras

SOURCE = """
from torch import nn
from neighbour import CLASSES

print("chatter")

def make():
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Dropout(), nn.Flatten(), nn.Linear(72, CLASSES))
    net[1].eval()
    return net

def broken():
    return 1 / 0

def number():
    return 3

if __name__ == "__main__":
    raise SystemExit("the script's own training")
"""

pytestmark = pytest.mark.filterwarnings("ignore::gradchain.ImportNotice")


@pytest.fixture
def script(tmp_path):
    (tmp_path / "neighbour.py").write_text("CLASSES = 10\n")
    (tmp_path / "my net.py").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "my net.py"


def test_the_command_line_takes_a_python_file(script, tmp_path):
    options = ["--input-shape", "1,8,8", "--out", tmp_path / "design", "--json"]
    done = command("generate", f"{script}:make", *options)
    assert json.loads(done.stdout)["images_per_second"] > 0
    assert [line for line in done.stderr.splitlines() if not line.startswith("Generating: ")] == [
        "chatter",
        "gradchain: Dropout 1: in eval mode, so nothing is dropped. To train with it, call train().",
    ]
    # Another process draws the same weights, and writes the same bytes.
    again = gradchain.generate(f"{script}:make", input_shape=(1, 8, 8), out=tmp_path / "again")
    assert again.manifest == gradchain.Design.open(tmp_path / "design").manifest


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        ("{}:make", None, "Give --input-shape C,H,W"),
        ("{}:make", "1,1,8,8", "without the batch"),
        ("{}:make", "1,0,8", "The input shape is '1,0,8'"),
        ("{}:make", (3, 99_999, 99_999), "a tensor may hold"),
        ("{}", 4, "Say which function or class"),
        ("{}:mkae", 4, "no function or class named 'mkae'.*it defines make, broken, number"),
        ("{}:broken", 4, "net.py:13: ZeroDivisionError"),
        ("{}:number", 4, "returned int"),
        ("absent.py:make", 4, "There is no file absent.py"),
        ("absent.onnx", None, "Cannot read absent.onnx"),
        ("model.pt", None, "saved weights or a pickle"),
        ("lenet", None, "no model named 'lenet'.*file.onnx.*lenet5"),
        ("tiny", "3,8,8", "tiny takes 1x8x8, not 3x8x8"),
    ],
)
def test_a_model_that_cannot_be_had_is_refused(script, model, shape, message):
    with pytest.raises(InputError, match=message):
        gradchain.plan(model.format(script), input_shape=shape)


@pytest.mark.parametrize(("model", "extra"), [("m.onnx", "onnx"), ("m.py:make", "torch")])
def test_a_missing_extra_is_named(monkeypatch, model, extra):
    monkeypatch.setattr(extras, "find_spec", lambda name: None if name == extra else util.find_spec(name))
    with pytest.raises(InputError, match=rf"pip install 'gradchain\[{extra}\]'"):
        import_model(model, 4)


def test_a_design_keeps_its_weights_and_notices_a_change(tmp_path):
    module = nn.Linear(4, 3)
    design = gradchain.generate(module, input_shape=4, out=tmp_path)
    np.testing.assert_array_equal(design.weights()["linear.weight"], module.weight.detach())
    assert design.imported().layout.state(design.weights()).keys() == {"weight", "bias"}
    stored = (tmp_path / WEIGHTS_FILE).read_bytes()
    (tmp_path / WEIGHTS_FILE).write_bytes(stored[:-4] + bytes(4))
    with pytest.raises(InputError, match="has changed since it was generated"):
        design.weights()
    (tmp_path / WEIGHTS_FILE).write_bytes(stored)
    assert gradchain.generate(design.manifest.network, out=tmp_path).weights() is None
    assert not (tmp_path / WEIGHTS_FILE).exists()


def test_names_from_a_model_stay_text_and_training_starts_from_its_weights(tmp_path):
    module = nn.Sequential()
    layers = {
        '/a"*/\n#error': nn.Conv2d(1, 2, 3),
        "int": nn.ReLU(),
        "class": nn.Identity(),
        "{{ 1 }}": nn.Flatten(),
    }
    for name, layer in {**layers, "a/b": nn.Linear(72, 10)}.items():
        module.add_module(name, layer)
    module.register_buffer("spare", torch.arange(3))
    design = gradchain.generate(module, input_shape=(1, 8, 8), out=tmp_path / "design")
    sources = [path for path in design.path.rglob("*") if path.is_file() and path.suffix in (".cpp", ".h")]
    assert sources and not any("\n#error" in path.read_text() for path in sources)
    run = gradchain.train(design, data="digits", device="reference", steps=1, lr=1e-3, out=tmp_path / "run")
    before = {name: values.clone() for name, values in module.state_dict().items()}
    module.load_state_dict(gradchain.Run.load(run.folder).state_dict())
    torch.testing.assert_close(dict(module.state_dict()), before, rtol=0, atol=0.01)
    assert not torch.equal(module.state_dict()["a/b.bias"], before["a/b.bias"])


def test_a_fine_tuned_module_scores_in_pytorch_as_it_did_in_training(tmp_path):
    stem = stirred(nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU())).requires_grad_(False)
    module = nn.Sequential(stem, Residual(4, 4, 1), nn.Flatten(), nn.Linear(144, 10), nn.LogSoftmax(1))
    before = {name: values.clone() for name, values in module.state_dict().items()}
    digits = load_digits()
    x, y = (digits.images[:, None] / 8 - 0.6).astype(np.float32), digits.target
    np.savez(tmp_path / "data.npz", x_train=x[300:], y_train=y[300:], x_test=x[:300], y_test=y[:300])
    design = gradchain.generate(module, input_shape=(1, 8, 8), precision="int16", out=tmp_path / "design")
    gradchain.train(design, data=tmp_path / "data.npz", device="reference", steps=30, out=tmp_path / "run")

    module.load_state_dict(load_file(tmp_path / "run/weights.safetensors"))
    accuracy = (module.eval()(torch.tensor(x[:300])).argmax(1).numpy() == y[:300]).mean()
    assert accuracy > 0.5
    assert accuracy == pytest.approx(gradchain.Run.load(tmp_path / "run").test_accuracy, abs=0.005)
    moved = {name for name, values in module.state_dict().items() if not torch.allclose(values, before[name])}
    assert moved == {name for name in before if not name.startswith("0.") and "num_batches" not in name}
