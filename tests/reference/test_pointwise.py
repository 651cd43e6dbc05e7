"""The pointwise functions' arithmetic, held to PyTorch at every input and exponent."""

import hashlib

import numpy as np
import pytest
import torch

from gradchain.hwgen.graph import Dense, Network, Pointwise
from gradchain.hwgen.layers.pointwise import _at_every_input
from gradchain.hwgen.layers.pointwise.functions import FACTOR_BITS, FUNCTIONS
from gradchain.hwgen.support.errors import InputError

LAYERS = [*(Pointwise("curve", name) for name in FUNCTIONS), Pointwise("curve", "elu", 0.3)]
every_function = pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.function)


def in_pytorch(layer, x):
    x = torch.tensor(x, requires_grad=True)
    (y := layer.in_torch(None, {}, x)).sum().backward()
    return y.detach().numpy(), x.grad.numpy()


@every_function
@pytest.mark.parametrize(
    ("bits", "exponents"), [(8, range(-110, 100)), (16, (-60, -20, -14, -11, -8, 3, 40))]
)
def test_the_worst_errors_of_values_and_slopes(layer, bits, exponents):
    """A value's error is a share of its input, so tiny ones stay accurate. Kinks are among the inputs."""
    tables, hard = layer.tables, layer.function.startswith("hard")
    for exponent in exponents:
        x = np.ldexp(np.arange(1.0 - 2 ** (bits - 1), 2 ** (bits - 1)), exponent)
        sums, slopes = _at_every_input(layer, exponent, bits)
        values, expected_slopes = in_pytorch(layer, x)
        unit = 2.0 ** tables.exponent(exponent)
        size = np.minimum(np.abs(x), 1) if tables.has_gains else 1
        # A gain's rounding grows with the input, but not in a tail.
        rounding = np.abs(x) * 2.0**-FACTOR_BITS * (np.abs(x) < 2**tables.reach) * tables.has_gains
        allowed = (4e-5 if hard else 1.2e-3) * size + rounding + unit / 2
        if layer.function == "selu":  # Its tail's slope is no whole number of units.
            allowed += 2e-5 * x.clip(0)
        assert (np.abs(sums * unit - values) <= allowed).all(), exponent
        assert np.abs(slopes * 2.0**-FACTOR_BITS - expected_slopes).max() < (5e-5 if hard else 3.5e-3)
        if layer.function in ("tanh", "sigmoid") and exponent > 4:
            assert (sums * unit == values.round(12)).all()


@every_function
def test_numpy_agrees_with_pytorch(layer):
    x = np.concatenate(
        [np.linspace(-50, 50, 2001), 10.0 ** np.arange(-30, 30), -(10.0 ** np.arange(-30, 30))]
    )
    np.testing.assert_allclose(layer.in_numpy(None, {}, x), in_pytorch(layer, x)[0], rtol=1e-8, atol=1e-8)


def test_the_tables_are_the_same_on_every_machine():
    text = repr([tuple(layer.tables) for layer in LAYERS])
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "63673dfada3043b8"


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Pointwise("1", "swish"), "Pointwise 1: function is 'swish'. Give one of sigmoid, tanh, silu"),
        (Pointwise("1", "silu", 2.0), "SiLU 1: alpha is 2.0, but only elu has one"),
        (Pointwise("1", "elu", -1.0), "ELU 1: alpha is -1.0. Give 0 to 16"),
    ],
)
def test_refusals(layer, message):
    with pytest.raises(InputError, match=message):
        Network("net", (2, 1, 1), (Dense("0", 2), layer))
