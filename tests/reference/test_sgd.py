"""Whole steps under the scale policy, against torch.optim.SGD."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch_referee
from networks import random_network
from rehearsal import Rehearsal, random_samples, random_weights

from gradchain.host.settings import Settings
from gradchain.hwgen.graph import Dense, Network, torch_model
from gradchain.hwgen.numbers import LOSS_BITS


def summed_loss(network, parameters, batch, choices=()):
    logits = torch_referee.logits(network, parameters, torch_referee.channels_first(batch.images), choices)
    return torch_model.summed_loss(network, logits, batch.labels)


def torch_sgd(network, weights, settings, batches, traces):
    """With the lag and look-ahead of docs/arithmetic.md, which do nothing at lag 0."""
    masters = {name: torch.tensor(values) for name, values in weights.items()}
    sgd = torch.optim.SGD(
        masters.values(), settings.lr, settings.momentum, weight_decay=settings.weight_decay
    )
    ahead = 2 * settings.lag / settings.batch_size * settings.lr * settings.momentum
    older = newer = {name: values.clone().requires_grad_() for name, values in masters.items()}
    for batch, trace in zip(batches, traces, strict=True):
        for values in masters.values():
            values.grad = torch.zeros_like(values)
        for bank, span in ((older, slice(settings.lag)), (newer, slice(settings.lag, None))):
            choices = {name: values[span] for name, values in trace.items()}
            loss = summed_loss(network, bank, batch.take(span), choices) / len(batch)
            for name, gradient in zip(bank, torch.autograd.grad(loss, list(bank.values())), strict=True):
                masters[name].grad += gradient
        sgd.step()
        older = newer
        newer = {
            name: (values - ahead * sgd.state[values]["momentum_buffer"]).requires_grad_()
            for name, values in masters.items()
        }
    return masters


@pytest.mark.parametrize("seed", range(60))
def test_steps_at_int16_are_within_3_percent_of_pytorchs(seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng)
    weights = random_weights(rng, network)
    settings = Settings(batch_size=16, lag=(0, 0, 8)[seed % 3], lr=0.02, momentum=0.9, weight_decay=0.05)
    batches = [random_samples(rng, network, count) for count in (16, 16, 16, 16, 11)]
    run = Rehearsal(network, "int16", settings, weights, batches[0])
    for batch in batches:
        run.train(batch)

    expected = torch_sgd(network, weights, settings, batches, run.device.traces)
    for name, actual in run.weights().items():
        step = expected[name].numpy() - weights[name]
        assert np.linalg.norm(actual - weights[name] - step) < 0.03 * np.linalg.norm(step), name
    _, result = run.evaluate(batches[0])
    loss = summed_loss(network, expected, batches[0]).item()
    assert result.loss / 2**LOSS_BITS == pytest.approx(loss, rel=0.005)


def test_lag_and_look_ahead_follow_their_definition_when_they_matter():
    rng = np.random.default_rng(3)
    network = Network("line", (6, 1, 1), (Dense("fc", 3),))
    weights, batches = random_weights(rng, network), [random_samples(rng, network, 8) for _ in range(6)]
    settings = Settings(batch_size=8, lag=6, lr=0.5)
    run = Rehearsal(network, "int16", settings, weights, batches[0])
    for batch in batches:
        run.train(batch)
    lagged, exact = (
        torch_sgd(network, weights, replace(settings, lag=lag), batches, run.device.traces) for lag in (6, 0)
    )
    for name, actual in run.weights().items():
        assert np.linalg.norm(actual - lagged[name].numpy()) < 0.05 * (exact[name] - lagged[name]).norm()
