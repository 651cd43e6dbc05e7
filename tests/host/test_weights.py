"""The check of the weights that a run starts from."""

import numpy as np
import pytest

from gradchain.host.start.weights import checked_weights
from gradchain.hwgen.graph import Dense, Network, Norm
from gradchain.hwgen.support.errors import InputError


def test_only_a_variance_cannot_be_negative():
    network = Network("net", (2, 1, 1), (Norm("norm"), Dense("fc", 2)))
    weights = {name: -np.ones(shape) for name, shape in (network.parameters | network.buffers).items()}
    with pytest.raises(InputError, match=r"norm\.running_var holds a negative variance"):
        checked_weights(network, weights)
    assert checked_weights(network, weights | {"norm.running_var": np.ones(2)}).keys() == weights.keys()
