"""The pointwise kernel gives the reference's bits for every function, wherever its layer stands."""

import numpy as np
import pytest
from assorted import CURVES, EVERY_CURVE
from equality import growing_data, train_shadowed
from placing import generate_with

import gradchain
from gradchain.hwgen.plan.storage import Storage, choices_of


@pytest.mark.parametrize(
    ("precision", "place"),
    [
        ("int8", "local"),
        pytest.param("int16", "dram", marks=pytest.mark.slow),
        pytest.param("int8", "neighbour", marks=pytest.mark.slow),
    ],
)
def test_it_trains_with_its_saved_inputs_anywhere(precision, place, tmp_path):
    storage = {stage[0].name: Storage(notes=place).within(choices_of(stage)) for stage in CURVES.stages}
    options = {"precision": precision, "batch_size": 4, "boards": 1 + (place == "neighbour"), "max_dsp": 200}
    design = generate_with(CURVES, storage, tmp_path, **options)
    stores = {k.template for k in design.manifest.kernels if k.name.startswith("swish_stash_0_store")}
    assert ("stores/mover" in stores, bool(stores)) == (place == "dram", place != "local")
    train_shadowed(design, growing_data(CURVES, 17), exact=True, epochs=2, lr=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_every_function_from_tiny_inputs_to_huge_ones(precision, tmp_path):
    design = gradchain.generate(EVERY_CURVE, precision=precision, batch_size=4, out=tmp_path)
    exponents, last = set(), np.random.default_rng(0).normal(0, 0.1, EVERY_CURVE.parameters["fc.weight"])
    for scale in 2.0 ** np.array([-40, -8, 0, 2, 4, 9, 16]):
        data = growing_data(EVERY_CURVE, 9)
        weights = {"spread.weight": np.eye(12) * scale, "fc.weight": last / max(scale, 1)}
        _, headers = train_shadowed(design, data, weights=weights, exact=True, epochs=1, lr=1e-15)
        exponents |= {header.exponents["spread.output"] for header in headers}
    assert min(exponents) < -40 and max(exponents) > 4
