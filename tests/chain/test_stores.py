"""Wherever the stores are, and however many rows a pass takes, the bits are the reference's."""

import numpy as np
import pytest
from equality import growing_data, train_shadowed
from networks import random_network
from placing import generate_with, random_storage

import gradchain
from gradchain.hwgen.graph import Conv, Dense, Dropout, Flatten, MaxPool, Network, ReLU
from gradchain.hwgen.plan.storage import Storage, Store

SMALL_ALEXNET = Network(
    "small",
    (3, 20, 24),
    (
        Conv("conv1", 5, 7, 4, 2),
        ReLU("relu1"),
        Conv("conv2", 13, 3, 1, 1),
        ReLU("relu2"),
        MaxPool("pool", 3, 2),
        Flatten("flatten"),
        Dropout("drop1"),
        Dense("fc1", 21),
        Dropout("drop2", 0.3),
        Dense("fc2", 4),
    ),
)


@pytest.mark.parametrize(("place", "precision"), [("dram", "int8"), ("neighbour", "int16")])
def test_every_store_away_from_its_tile(place, precision, tmp_path):
    rows = {"conv1": (5, 1, 1), "conv2": (1, 10, 5), "fc1": (4, 4, 2), "fc2": (2, 2, 8)}
    storage = {
        name: Storage(*(Store(place, r) for r in own), place, place, place) for name, own in rows.items()
    }
    design = generate_with(SMALL_ALEXNET, storage, tmp_path, boards=2, precision=precision, batch_size=8)
    kinds = {kernel.template for kernel in design.manifest.kernels}
    assert {"stores/mover" if place == "dram" else "stores/ram", "kernels/accumulate"} <= kinds
    train_shadowed(design, growing_data(SMALL_ALEXNET, 27), exact=True, epochs=2, weight_decay=0.01)


@pytest.mark.parametrize("store", [Store(), Store("dram", 10)])
def test_a_strided_first_layer_takes_several_pixels_at_once(store, tmp_path):
    layers = (Conv("conv", 4, 5, 4, (1, 1, 3, 2)), MaxPool("pool", 5), Flatten("flatten"), Dense("fc", 3))
    network = Network("strided", (3, 40, 48), layers)
    storage = {"conv": Storage(forward=store, sums=store), "fc": Storage()}
    design = generate_with(network, storage, tmp_path, batch_size=3)
    assert design.summary.period < 40 * 48
    train_shadowed(design, growing_data(network, 7), exact=True)


def test_an_update_spread_over_samples_and_pooled_errors_on_a_slow_link(tmp_path):
    layers = (
        Conv("conv1", 4, 3, padding=1),
        Conv("conv2", 6, 3, padding=1),
        ReLU("relu"),
        MaxPool("pool", 2),
        Flatten("flatten"),
        Dense("fc1", 256),
        ReLU("relu1"),
        Dropout("drop"),
        Dense("fc2", 9),
    )
    network, group = Network("spread", (1, 4, 4), layers), Store("dram", 2)
    storage = {"conv1": Storage(), "conv2": Storage(), "fc1": Storage()}
    storage["fc2"] = Storage(group, group, group, masters="dram", update_samples=4)
    design = generate_with(network, storage, tmp_path, boards=4, max_dsp=30, batch_size=8, link_gbps=0.1)
    names = {kernel.name for kernel in design.manifest.kernels}
    assert {"pool_backward_0", "fc2_gradient_0"} <= names
    assert any(stream.content and stream.content.taps_first for stream in design.manifest.streams)
    train_shadowed(design, growing_data(network, 27), exact=True, epochs=2)


def test_the_planner_puts_a_wide_dense_layer_in_dram_by_itself(tmp_path):
    network = Network("perceptron", (784, 1, 1), (Dense("fc1", 512), ReLU("relu"), Dense("fc2", 10)))
    design = gradchain.generate(network, precision="int8", out=tmp_path)
    assert "DRAM" in design.summary.stores["fc1"]
    train_shadowed(design, growing_data(network, 70))


@pytest.mark.parametrize("seed", range(3))
def test_random_networks_and_stores(seed, tmp_path):
    rng = np.random.default_rng(1000 + seed)
    network, batch_size = random_network(rng), int(rng.integers(1, 7))
    options = {"boards": int(rng.integers(1, 4)), "lag": int(rng.integers(batch_size + 1))}
    options["precision"] = str(rng.choice(["int8", "int16"]))
    design = generate_with(network, random_storage(network, rng), tmp_path, batch_size=batch_size, **options)
    train_shadowed(design, growing_data(network, 4 * batch_size + 1, seed), exact=True, epochs=2, lr=0.003)
