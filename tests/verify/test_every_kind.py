"""The kernels of every registered layer pass their benches, without being listed."""

import numpy as np
import pytest
from graphs import graph_around

import gradchain
from gradchain.hwgen.graph import LAYERS


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in LAYERS.all() if not (kind.implicit or kind.reshapes)])
def test_its_kernels_pass_their_benches(kind, tmp_path):
    network = graph_around(np.random.default_rng(0), kind)
    design = gradchain.generate(network, precision="int8", max_dsp=100, batch_size=4, out=tmp_path)
    name = network.layers[-3].name
    only = [
        kernel.name for kernel in design.manifest.kernels if kernel.layer == name and not kernel.transport
    ]
    verification = gradchain.verify(design, only=only, seed=7)
    assert not verification.failures and verification.passed >= len(only) > 0
