"""examples/own_layer. It registers a layer, so it runs in processes of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gradchain
from gradchain.hwgen.support.errors import InputError

TESTS = Path(__file__).parents[1]
EXAMPLE = TESTS.parent / "examples/own_layer"
PLUGIN = {
    "GRADCHAIN_PLUGINS": "softshrink",
    "PYTHONPATH": os.pathsep.join(map(str, (EXAMPLE, TESTS / "helpers"))),
}


def python(folder, *arguments, env=PLUGIN):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_trains_on_the_emulator_and_opens_again_with_its_module(tmp_path):
    python(tmp_path, EXAMPLE / "train.py", env={})
    run = json.loads((tmp_path / "run/run.json").read_text())
    assert run["test_accuracy"] > 0.85
    assert {"name": "2", "inputs": [], "lambd": 0.1, "kind": "softshrink"} in run["network"]["layers"]
    for stored in ("design", "run"):
        with pytest.raises(InputError, match=r"2 is a layer of the kind 'softshrink'.*Import the module"):
            gradchain.predict(tmp_path / stored, "digits")
    python(tmp_path, "-m", "gradchain", "predict", "run", "--data", "digits", "--device", "reference")


_ON_BOARDS = """
from pathlib import Path
import numpy as np, onnx.parser
from equality import growing_data, train_shadowed
from placing import generate_with, random_storage
from softshrink import Softshrink
from gradchain.hwgen.graph import Conv, Dense, Flatten, MaxPool, Network
from gradchain.hwgen.importers import import_model

onnx.save(onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
net (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
    h = MatMul(x, w)
    y = Shrink <lambd = 0.25, bias = 0.25> (h)
}'''), "net.onnx")
assert import_model("net.onnx").network.layers[-1].lambd == 0.25

layers = (Conv("a", 12, 3), Softshrink("b", 0.1), MaxPool("c", 2), Softshrink("d"))
network = Network("net", (3, 8, 8), (*layers, Flatten("e"), Dense("f", 3)))
for seed, precision in enumerate(("int16", "int8")):
    storage = random_storage(network, np.random.default_rng(seed)) if seed else None
    options = dict(boards=3, precision=precision, batch_size=4, max_dsp=60)
    design = generate_with(network, storage, Path(precision), **options)
    train_shadowed(design, growing_data(network, 17), exact=True, epochs=2, lr=0.003)
"""


@pytest.mark.slow
def test_it_passes_the_registrys_tests_and_the_benches_without_being_listed(tmp_path):
    files = ("reference/test_graphs.py", "graph/test_registry.py", "verify/test_every_kind.py")
    assert "3 passed" in python(
        tmp_path, "-m", "pytest", *(TESTS / file for file in files), "-k", "Softshrink"
    )
    python(tmp_path, "-c", _ON_BOARDS)
    python(tmp_path, EXAMPLE / "train.py")
    python(tmp_path, "-m", "gradchain", "verify", "design", "--only", "*2_*ward*")
