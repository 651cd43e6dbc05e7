"""The bits do not depend on the array library, the width of its floats or how samples are grouped."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from graphs import random_graph
from rehearsal import Rehearsal, random_samples, random_weights

from gradchain.host.settings import Settings
from gradchain.hwgen.graph import AvgPool, Conv, Dense, Flatten, MaxPool, Network, Norm, ReLU
from gradchain.hwgen.layers.norm import reference as normalisation
from gradchain.hwgen.reference import Reference, arrays, convolution, floats
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.sim.accelerators import check_accelerator
from gradchain.sim.reference import ReferenceDevice

# Its sums are too long for single precision, and its maps span several of the hash's high halves.
_WIDE = Network(
    "wide",
    (1, 24, 24),
    (
        Conv("expand", 130, 1),
        Norm("norm"),
        ReLU("relu", cap=6),
        MaxPool("max", 3, 4),
        Conv("long", 130, 3, padding=1),
        AvgPool("average", 3, 1),
        Flatten("flatten"),
        Dense("fc", 3),
    ),
)


class AsOnAGpu(torch.overrides.TorchFunctionMode):
    """Fails whatever works only because this PyTorch device is the host, or could use TF32."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        assert name != "__array__"
        if name in ("asarray", "tensor", "empty", "full", "zeros", "arange"):
            assert "device" in kwargs
        else:
            assert not any(isinstance(argument, np.ndarray) for argument in args), name
        if name in ("matmul", "einsum"):
            assert {argument.dtype for argument in args[-2:]} == {torch.float64}
        return function(*args, **kwargs)


def history(seed, accelerator=None):
    """Everything that two updates and an evaluation give. The second batch saturates."""
    rng = np.random.default_rng(seed)
    network, precision = _WIDE if seed < 2 else random_graph(rng, 6), ("int8", "int16")[seed % 2]
    settings = Settings(batch_size=5, lag=2, dense_lag=3, lr=0.05, weight_decay=0.01)
    run = Rehearsal(
        network, precision, settings, random_weights(rng, network), random_samples(rng, network, 5)
    )
    run.device = ReferenceDevice(network, precision, trace=True, accelerator=accelerator)
    run.device.load(run.policy.initial_state)
    results = [run.train(random_samples(rng, network, 5, scale))[1] for scale in (1, 20)]
    results.append(run.evaluate(random_samples(rng, network, 3))[1])
    return results, run.device.traces, {name: vars(state) for name, state in run.device.export().items()}


@pytest.mark.parametrize("seed", range(16))
def test_pytorchs_doubles_and_groups_of_one_sample_give_numpys_bits(seed, monkeypatch):
    expected = history(seed)
    with AsOnAGpu():
        actual = history(seed, "cpu")
    np.testing.assert_equal(actual, expected)
    if seed >= 2:
        monkeypatch.setattr(arrays, "_CACHED_VALUES", 16)
    monkeypatch.setattr(convolution, "_PRODUCT_VALUES", 0)
    monkeypatch.setattr(convolution, "_PRODUCT_PIXELS", 0)
    np.testing.assert_equal(history(seed), expected)


def test_a_running_value_is_flushed_at_the_very_sample_that_makes_it_too_small():
    state, drives = floats.flushed([2.0**-98, 1]), np.zeros((5, 2), np.float32)
    drives[3, 0] = 2.0**-100
    met, last = normalisation._trail(state, floats.flushed(0.5), drives)
    assert met[:, 0].tolist() == [2.0**-98, 2.0**-99, 2.0**-100, 0, 2.0**-100]
    assert last.tolist() == [0, 2.0**-5]


@pytest.mark.parametrize(
    ("name", "gpus", "message"),
    [
        ("tpu", 1, "no accelerator named 'tpu'. Give cuda"),
        ("cuda:01", 2, "no accelerator named 'cuda:01'"),
        (True, 1, "no accelerator named True"),
        ("cuda", 0, "finds no GPU.*drop the accelerator"),
        ("cuda:2", 2, "no cuda:2: PyTorch finds 2 GPUs"),
    ],
)
def test_an_accelerator_that_is_not_there_is_refused(name, gpus, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    with pytest.raises(InputError, match=message):
        check_accelerator(name)
    if gpus:
        check_accelerator(f"cuda:{gpus - 1}")


@pytest.mark.parametrize(
    ("accelerator", "fault"), [(None, MemoryError), ("cpu", torch.cuda.OutOfMemoryError)]
)
def test_running_out_of_memory_fails_the_run_with_a_remedy(accelerator, fault, monkeypatch):
    monkeypatch.setattr(Reference, "run", Mock(side_effect=fault))
    with pytest.raises(RunError, match=r"out of memory on .* smaller batch"):
        history(2, accelerator)
