"""Steps through branches, normalisation, groups and frozen layers, against PyTorch's autograd."""

from functools import partial

import numpy as np
import pytest
import torch
import torch_referee
from graphs import graph_around
from reference.measured_graphs import measured_graph
from rehearsal import Rehearsal, random_samples, random_weights

from gradchain.host.settings import Settings
from gradchain.hwgen.graph import LAYERS, Conv, Dense, Flatten, Network, Norm, Pointwise, torch_model
from gradchain.hwgen.layers.norm import reference as norm
from gradchain.hwgen.layers.pointwise.functions import FUNCTIONS
from gradchain.hwgen.numbers import moment_shift
from gradchain.hwgen.reference.statistics import running_buffers

SETTLED = 16384  # After so many samples, the statistics' window has stopped growing.


@pytest.fixture(autouse=True)
def given_statistics(monkeypatch):
    """Statistics that fit the data would hardly move, and would cancel the gradient of a bias before them.

    So both sides start from drawn ones, late in a run. test_statistics.py checks a run's start.
    """
    monkeypatch.setattr(norm, "measured_moments", lambda inputs, exponent, top, before: before)
    monkeypatch.setattr(
        norm, "moment_shift", lambda seen, steady: moment_shift(SETTLED + seen, steady=steady)
    )


def misses(seed, steps, *, same_choices=True, network=None):
    """The tensors that some step at int16 leaves further from PyTorch's than 3% of how far that has moved.

    Dropout's masks are always the reference's. With `same_choices`, so are ReLUs' masks and pools' winners.
    """
    rng = np.random.default_rng(seed)
    network = network or measured_graph(rng)
    before = random_weights(rng, network)
    settings = Settings(batch_size=16, lag=0, lr=0.002, momentum=0.9, weight_decay=0.01)
    batches = [random_samples(rng, network, count) for count in (16, 16, 16, 11)[:steps]]
    run = Rehearsal(network, "int16", settings, before, batches[0])
    expected, drifts = torch_model.tensors(network, before), {}
    sgd = torch.optim.SGD([expected[name] for name in network.trained], 0.002, 0.9, weight_decay=0.01)
    dropouts = [node.mask_tensor for node in network.nodes if node.layer.drops]
    for batch in batches:
        run.train(batch)
        images, trace = torch_referee.channels_first(batch.images), run.device.traces[-1]
        choices = trace if same_choices else {name: trace[name] for name in dropouts}
        logits = torch_referee.logits(
            network, expected, images, choices, training=True, drifts=drifts, seen=SETTLED
        )
        sgd.zero_grad()
        torch_model.summed_loss(network, logits, batch.labels).backward()
        for name in network.trained:
            expected[name].grad /= len(batch)
        sgd.step()
        for name, actual in (run.weights() | running_buffers(network, run.device.export())).items():
            step = expected[name].detach().numpy() - before[name]
            distance = np.linalg.norm(actual - before[name] - step)
            if distance > 0.03 * np.linalg.norm(step) + 3e-7:
                yield name, step.ndim, distance


@pytest.mark.parametrize("seed", range(80))
def test_each_step_at_int16_is_within_3_percent_of_pytorchs(seed):
    assert not list(misses(seed, steps=4))


@pytest.mark.parametrize("kind", [kind for kind in LAYERS.all() if not kind.implicit])
def test_every_registered_layer_passes_pytorchs_gradients_back(kind):
    """A near tie, or a step that cancels, goes away with other weights and samples. A fault does not."""
    for seed in range(10):
        network = graph_around(np.random.default_rng(seed), kind)
        tries = (list(misses(10 * seed + again, steps=2, network=network)) for again in range(3))
        assert [] in tries, network


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_pointwise_function_does_so_first_after_a_normalisation_and_last(function):
    first, middle, last = (Pointwise(name, function) for name in ("first", "middle", "last"))
    layers = (first, Conv("conv", 4, 3), Norm("norm"), middle, Flatten("flat"), Dense("fc", 3), last)
    assert not list(misses(0, steps=4, network=Network("net", (2, 5, 5), layers)))


@pytest.mark.slow
def test_a_miss_is_rare_and_comes_from_a_near_tie_or_a_sum_that_cancels():
    """No precision rules either out: each only gets rarer."""
    one_step = partial(misses, steps=1)
    missed = [seed for seed in range(1000) if any(one_step(seed, same_choices=False))]
    assert len(missed) <= 25
    remaining = [(seed, *miss) for seed in missed for miss in one_step(seed)]
    assert len({seed for seed, *_ in remaining}) <= 10
    # These have one sum for each channel. The distance is as small as ever: it is the step that vanishes.
    for seed, name, axes, distance in remaining:
        assert axes == 1 and distance < 5e-6, (seed, name)
