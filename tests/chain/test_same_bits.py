"""The emulated chain trains to the reference's bits, however the network is cut."""

import numpy as np
import pytest
from equality import growing_data, train_shadowed
from networks import random_network

import gradchain
from gradchain.hwgen.graph import AvgPool, Conv, Dense, Flatten, MaxPool, Network, ReLU


def is_cut(design):
    return any(" in " in name or " out " in name for board in design.summary.boards for name in board.slices)


@pytest.mark.parametrize(("boards", "max_dsp"), [(1, 200), (2, 80), (3, 60), (5, 40)])
def test_tiny_on_any_number_of_boards(boards, max_dsp, tmp_path):
    design = gradchain.generate("tiny", boards=boards, max_dsp=max_dsp, batch_size=8, out=tmp_path)
    assert len(design.manifest.boards) == boards
    assert is_cut(design) == (boards > 1)
    data = growing_data(design.manifest.network, 51)
    weights = []
    for lags in ({"lag": 0, "dense_lag": 0}, {}):
        run, headers = train_shadowed(design, data, exact=True, epochs=2, lr=0.02, weight_decay=0.01, **lags)
        assert {(header.training, header.count) for header in headers} >= {(True, 8), (True, 3), (False, 5)}
        assert len({tuple(header.exponents.values()) for header in headers}) > 2
        weights.append(run.states["conv1.weight"].master)
    assert not np.array_equal(*weights)


def test_lenet5_in_fast_mode(tmp_path):
    design = gradchain.generate("lenet5", boards=3, out=tmp_path)
    assert is_cut(design)
    train_shadowed(design, growing_data(design.manifest.network, 150), epochs=2)


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_awkward_layers(precision, tmp_path):
    layers = (
        AvgPool("smooth", 2, 1),
        Conv("strided", 11, (3, 5), (2, 3), (1, 0, 2, 2)),
        ReLU("relu"),
        MaxPool("overlapping", 3, 2, 1, ceil_mode=True),
        Conv("skipping", 19, 1, 2, bias=False),
        AvgPool("padded", 2, 1, 1, count_include_pad=False),
        Conv("phased", 7, 3, 2, 2),
        Flatten("flatten"),
        Dense("fc", 3),
    )
    network = Network("awkward", (3, 14, 23), layers)
    design = gradchain.generate(
        network, board="u55c", boards=3, precision=precision, batch_size=4, out=tmp_path
    )
    train_shadowed(design, growing_data(network, 18), exact=True, epochs=2)


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_and_board_counts(seed, tmp_path):
    rng = np.random.default_rng(seed)
    network, batch_size = random_network(rng), int(rng.integers(1, 7))
    lag, dense_lag = map(int, rng.integers(0, batch_size, 2, endpoint=True))
    design = gradchain.generate(
        network,
        board=str(rng.choice(["vc709", "u55c"])),
        boards=int(rng.integers(1, 6)),
        max_dsp=int(rng.choice([150, 300, 2000])),
        precision=str(rng.choice(["int8", "int16"], p=[0.7, 0.3])),
        batch_size=batch_size,
        lag=lag,
        dense_lag=dense_lag,
        out=tmp_path,
    )
    data = growing_data(network, 4 * batch_size + 1, seed)
    train_shadowed(design, data, exact=True, epochs=2, lr=0.003, weight_decay=0.02, seed=seed)
