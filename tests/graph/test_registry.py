"""Each layer has one home, and one that is unfinished is refused."""

import ast
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from graphs import graph_around, random_graph
from pydantic import TypeAdapter
from rehearsal import Rehearsal, random_samples, random_weights

from gradchain.host.settings import Settings
from gradchain.hwgen.graph import LAYERS, Dense, LeakyReLU, Network, Simple
from gradchain.hwgen.graph.layer import Rounding
from gradchain.hwgen.graph.loss import LOSSES, Loss
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.support.errors import InputError

ROOT = Path(__file__).parents[2]
PRODUCT = ("api", "host", "hwgen", "sim", "templates")
_NAMING = ast.Name | ast.Attribute | ast.alias | ast.ClassDef
KINDS = [kind for kind in LAYERS.all() if not kind.implicit]


@cache
def files_by_name():
    """A file holds its own name, the classes and templates that its code names, and its TOML tables."""
    files = defaultdict(set)
    for path in (path for folder in PRODUCT for path in (ROOT / folder).rglob("*.*")):
        names = [path.name.partition(".")[0]]
        if path.suffix == ".py":
            text = path.read_text()
            names += re.findall(r'"kernels/(\w+)"', text)
            # PyTorch's classes, such as nn.Dropout, are not gradchain's.
            named = (
                part for part in ast.walk(ast.parse(text.replace("nn.", "nn_"))) if isinstance(part, _NAMING)
            )
            words = (getattr(part, field, "") for part in named for field in ("id", "attr", "name"))
            names += [word for word in words if word[:1].isupper()]
        elif path.suffix == ".toml":
            names += re.findall(r"^\[(\w+)\]", path.read_text(), re.MULTILINE)
        elif path.suffix == ".pyc":
            continue
        for name in names:
            files[name].add(path.relative_to(ROOT).as_posix())
    return files


@pytest.mark.parametrize("kind", [kind for kind in LAYERS.all() if kind.__module__.startswith("gradchain.")])
def test_a_layer_is_named_in_few_files_and_never_by_the_planner_or_the_host(kind):
    """It counts names in code. Comments, messages and flags such as `absorbs_relu` do not count."""
    by_class = files_by_name()[kind.__name__]
    assert 1 <= len(files := by_class | files_by_name()[kind.kind]) <= 7, files
    assert not [file for file in by_class if file.startswith(("host/", "hwgen/plan/", "hwgen/reference/"))]


def test_nothing_after_the_import_asks_for_a_layers_kind_or_a_kernels_template():
    folders = ("host", "sim", "hwgen/plan", "hwgen/reference", "hwgen/report", "hwgen/rtl")
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert paths and not [
        path for path in paths if re.search(r"layer\.kind\b|\.template\b", path.read_text())
    ]


def test_the_random_graphs_hold_every_layer_and_survive_being_stored():
    rng, adapter = np.random.default_rng(0), TypeAdapter(Network)
    networks = [random_graph(rng) for _ in range(100)]
    assert {type(layer) for network in networks for layer in network.layers} == set(KINDS)
    assert [adapter.validate_json(adapter.dump_json(network)) for network in networks] == networks


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.reshapes])
def test_every_layer_gets_kernels_of_its_own(kind):
    network = graph_around(np.random.default_rng(0), kind)
    name = network.layers[-3].name
    kernels = make_plan(make_request(network, max_dsp=100)).netlist.kernels
    outputs = (stream for kernel in kernels if kernel.layer == name for stream in kernel.outputs.values())
    assert f"{name}.output" in {stream.content.tensor for stream in outputs if stream.content}


def test_an_unfinished_layer_or_loss_cannot_be_registered():
    @dataclass(frozen=True)
    class SiLU(Simple):
        kind: str = "silu"

    missing = (
        "backward_kernels, forward_kernels, in_integers, in_numpy, in_torch, random, rounding, saved, sum_"
    )
    with pytest.raises(TypeError, match=f"SiLU is unfinished. Define its {missing}"):
        LAYERS.register(SiLU)
    with pytest.raises(TypeError, match="Hinge is unfinished"):
        LOSSES.register(type("Hinge", (Loss,), {"kind": "hinge"}))


def test_a_layer_cannot_pass_for_another():
    class Other(LeakyReLU):
        pass

    with pytest.raises(InputError, match="a: Other is not registered"):
        Network("net", (2, 1, 1), (Other("a"), Dense("b", 2)))
    with pytest.raises(TypeError, match="Other has no kind of its own"):
        LAYERS.register(Other)
    Other.kind = "relu"
    with pytest.raises(TypeError, match="ReLU already has the kind 'relu'"):
        LAYERS.register(Other)


def test_a_layer_must_round_where_it_says_so(monkeypatch):
    monkeypatch.setattr(LeakyReLU, "rounding", lambda *_: Rounding(output=True, error=False))
    network = graph_around(rng := np.random.default_rng(0), LeakyReLU)
    with pytest.raises(TypeError, match="rounding says False for its error"):
        Rehearsal(network, "int8", Settings(), random_weights(rng, network), random_samples(rng, network, 4))
