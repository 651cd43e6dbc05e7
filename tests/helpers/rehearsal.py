"""The scale policy and the reference, stepped by hand on chosen batches."""

import numpy as np

from gradchain.host.data import Samples
from gradchain.host.scales.policy import ScalePolicy
from gradchain.host.settings import Settings
from gradchain.host.start.weights import he_normal
from gradchain.hwgen.graph import Network
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.protocol.batch import BatchResult, Header
from gradchain.sim.reference import ReferenceDevice


def random_samples(rng: np.random.Generator, network: Network, count: int, scale: float = 1) -> Samples:
    channels, height, width = network.input_shape
    images = scale * rng.standard_normal((count, height, width, channels))
    return Samples(images, rng.integers(network.classes, size=count))


def random_weights(rng: np.random.Generator, network: Network) -> dict:
    """He-normal, with biases that are mostly positive so that few ReLUs start dead."""
    weights = he_normal(network, int(rng.integers(2**32)))
    for name, values in weights.items():
        if name.endswith((".weight", ".running_var")) and values.ndim == 1:
            weights[name] = rng.uniform(0.5, 1.5, values.shape)
        elif values.ndim == 1:
            weights[name] = rng.normal(0.2, 0.2, values.shape)
    return weights


class Rehearsal:
    def __init__(
        self, network: Network, precision: Precision, settings: Settings, weights: dict, first: Samples
    ) -> None:
        self._rate = settings.lr
        self.policy = ScalePolicy(network, precision, settings, weights, first)
        self.device = ReferenceDevice(network, precision, trace=True)
        self.device.load(self.policy.initial_state)

    def train(self, batch: Samples) -> tuple[Header, BatchResult]:
        header = self.policy.training_header(len(batch), self._rate, batch.peak())
        result = self._run(header, batch)
        self.policy.observe(result)
        return header, result

    def evaluate(self, batch: Samples) -> tuple[Header, BatchResult]:
        header = self.policy.evaluation_header(len(batch))
        return header, self._run(header, batch)

    def weights(self) -> dict:
        states = self.device.export()
        return {name: np.ldexp(states[name].master, at.master) for name, at in self.policy.parameters.items()}

    def _run(self, header: Header, batch: Samples) -> BatchResult:
        self.device.submit(header, *self.policy.operands(header, batch))
        return self.device.result()
