"""A small regressor and its data."""

import numpy as np

from gradchain.host.data import DataOptions, load_data
from gradchain.host.training.loop import Settings, train
from gradchain.hwgen.graph import Dense, Network, ReLU
from gradchain.sim.reference import ReferenceDevice

NETWORK = Network("pair", (3, 1, 1), (Dense("hidden", 8), ReLU("relu"), Dense("last", 2)), "mse")
X = np.random.default_rng(0).uniform(-1, 1, (300, 3))
Y = np.column_stack([np.abs(X[:, 0]) + X[:, 1], X[:, 2] - 0.5 * X[:, 0]])


def fit(data, network=NETWORK, precision="int16", options=None, weights=None, folder=None, **settings):
    dataset = load_data(data, network, DataOptions(**options or {}))
    device = ReferenceDevice(network, precision)
    return train(device, network, precision, dataset, Settings(**settings), weights=weights, folder=folder)
