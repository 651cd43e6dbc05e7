"""Branches, normalisation, groups and frozen layers train to the reference's bits on the emulated chain."""

import numpy as np
import pytest
from assorted import EVERY_LAYER, with_hostile_names
from equality import growing_data, train_shadowed
from graphs import graph_of_every_kind, random_graph
from placing import generate_with, random_storage
from rehearsal import random_weights

import gradchain


def test_every_layer_under_hostile_names(tmp_path):
    network = with_hostile_names(EVERY_LAYER)
    design = gradchain.generate(network, precision="int8", max_dsp=130, batch_size=4, out=tmp_path)
    data, weights = growing_data(network, 17), random_weights(np.random.default_rng(0), network)
    run, _ = train_shadowed(design, data, weights=weights, exact=True, epochs=2, lr=0.003)
    moved = {name for name, values in run.weights().items() if not np.allclose(values, weights[name])}
    assert moved >= network.trained.keys()
    for path in tmp_path.rglob("*"):
        assert path.is_dir() or path.suffix == ".json" or b"#error" not in path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "precision"), [(0, "int8"), (1, "int16")])
def test_every_registered_layer(seed, precision, tmp_path):
    network = graph_of_every_kind(rng := np.random.default_rng(seed))
    design = gradchain.generate(network, precision=precision, batch_size=4, out=tmp_path)
    data, weights = growing_data(network, 17), random_weights(rng, network)
    train_shadowed(design, data, weights=weights, exact=True, epochs=2, lr=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_graphs(seed, tmp_path):
    rng = np.random.default_rng(seed)
    network, batch_size = random_graph(rng), int(rng.integers(1, 7))
    lag, dense_lag = map(int, rng.integers(0, batch_size, 2, endpoint=True))
    design = generate_with(
        network,
        random_storage(network, rng) if rng.random() < 0.3 else None,
        tmp_path,
        board=str(rng.choice(["vc709", "u55c"])),
        boards=int(rng.integers(1, 4)),
        precision=str(rng.choice(["int8", "int16"], p=[0.7, 0.3])),
        batch_size=batch_size,
        lag=lag,
        dense_lag=dense_lag,
    )
    data, weights = growing_data(network, 4 * batch_size + 1, seed), random_weights(rng, network)
    train_shadowed(
        design, data, weights=weights, exact=True, epochs=2, lr=0.003, weight_decay=0.02, seed=seed
    )
