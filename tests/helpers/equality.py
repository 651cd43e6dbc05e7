"""Trains on a device and on the reference at once, and holds them to the same bits."""

from contextlib import closing

import numpy as np

from gradchain.host.chain.device import ChainDevice
from gradchain.host.training.loop import Settings, train
from gradchain.sim.emulator import open_emulator
from gradchain.sim.reference import ReferenceDevice


class Shadowed:
    """A device whose every answer is compared with the reference's."""

    def __init__(self, device, manifest):
        self.device, self.reference = device, ReferenceDevice(manifest.network, manifest.precision)
        self.headers = []

    def load(self, state):
        self.device.load(state)
        self.reference.load(state)

    def submit(self, header, samples, labels):
        self.headers.append(header)
        self.device.submit(header, samples, labels)
        self.reference.submit(header, samples, labels)

    def result(self):
        result = self.device.result()
        assert result == self.reference.result()
        return result

    def export(self):
        state, expected = self.device.export(), self.reference.export()
        assert state.keys() == expected.keys()
        for name in expected:
            for part, values in vars(expected[name]).items():
                np.testing.assert_array_equal(vars(state[name])[part], values, err_msg=f"{name} {part}")
        return state


def growing_data(network, count, seed=0):
    """Samples of very different sizes, so that exponents change and some values saturate."""
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(count + 5, *network.input_shape)) * 2 ** rng.uniform(
        -3, 1.5, (count + 5, 1, 1, 1)
    )
    labels = rng.integers(network.classes, size=count + 5)
    return {
        "x_train": samples[:count],
        "y_train": labels[:count],
        "x_test": samples[count:],
        "y_test": labels[count:],
    }


def train_shadowed(design, data, *, exact=False, weights=None, **settings):
    """The run, and the headers that it sent."""
    manifest = design.manifest
    settings = {
        "batch_size": manifest.batch_size,
        "lag": manifest.lag,
        "dense_lag": manifest.dense_lag,
    } | settings
    with closing(ChainDevice(manifest, open_emulator(design.path, manifest, exact=exact))) as chain:
        device = Shadowed(chain, manifest)
        run = train(device, manifest.network, manifest.precision, data, Settings(**settings), weights=weights)
    return run, device.headers
