"""Trained weights are told from fresh ones. PyTorch makes both."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import init

from gradchain.host.start.weights import he_normal
from gradchain.hwgen.graph.builtin import BUILTINS
from gradchain.hwgen.importers import import_model
from gradchain.hwgen.precision.pretrained import looks_trained

SHAPE = (1, 8, 8)
INITIALISERS = {
    "default": None,
    "kaiming normal": partial(init.kaiming_normal_, mode="fan_out"),
    "kaiming uniform": init.kaiming_uniform_,
    "xavier normal": init.xavier_normal_,
    "xavier uniform": init.xavier_uniform_,
    "wide truncated normal": partial(init.trunc_normal_, std=0.02),
    "Keras's truncated normal": partial(init.trunc_normal_, std=0.1, a=-0.2, b=0.2),
    "orthogonal": init.orthogonal_,
}


def cnn(norm):
    layers = [nn.Conv2d(1, 8, 3, padding=1), norm(8), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), norm(16)]
    return nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(256, 10))


def mlp(norm):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 32, bias=False), norm(32), nn.ReLU(), nn.Linear(32, 10))


MODELS = {
    "cnn": partial(cnn, nn.Identity),
    "cnn with BatchNorm": partial(cnn, nn.BatchNorm2d),
    "mlp": partial(mlp, nn.Identity),
    "mlp with BatchNorm": partial(mlp, nn.BatchNorm1d),
    "mlp with plain BatchNorm": partial(mlp, partial(nn.BatchNorm1d, affine=False)),
}


def fresh(model, initialiser, seed):
    torch.manual_seed(seed)
    module = MODELS[model]()
    for layer in module:
        if INITIALISERS[initialiser] and isinstance(layer, nn.Conv2d | nn.Linear):
            INITIALISERS[initialiser](layer.weight)
            if layer.bias is not None and seed % 2:
                init.zeros_(layer.bias)
    return module


def train(module, steps):
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = (images.float().reshape(-1, *SHAPE) - 5) / 6
    optimiser = torch.optim.SGD(module.parameters(), 0.02, 0.9)
    for batch in torch.randint(len(images), (steps, 32)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(images[batch]), labels[batch]).backward()
        optimiser.step()
    return module


def state(module):
    return {name: values.float().numpy() for name, values in module.state_dict().items()}


def network_of(model):
    return import_model(MODELS[model](), SHAPE).network


@pytest.mark.parametrize("model", MODELS)
def test_fresh_models_are_fresh(model):
    network = network_of(model)
    for initialiser in INITIALISERS:
        for seed in range(6):
            assert not looks_trained(network, state(fresh(model, initialiser, seed))), (initialiser, seed)


@pytest.mark.parametrize("model", MODELS)
def test_one_epoch_shows(model):
    network = network_of(model)
    for seed, initialiser in enumerate(["default", "kaiming normal", "default", "xavier uniform"]):
        assert looks_trained(network, state(train(fresh(model, initialiser, seed), 56))), initialiser


def test_what_people_do_to_a_fresh_model_leaves_it_fresh():
    network, module = network_of("cnn with BatchNorm"), fresh("cnn with BatchNorm", "default", 0)
    for dummy in (torch.zeros(2, *SHAPE), 255 * torch.rand(2, *SHAPE), torch.randn(4, *SHAPE)):
        module(dummy)
    init.normal_(module[1].weight, 1, 0.02)
    init.zeros_(module[4].weight)
    init.zeros_(module[-1].weight)
    init.constant_(module[-1].bias, -4.6)
    assert not looks_trained(network, state(module))
    assert not looks_trained(network, state(module.bfloat16()))


def test_a_new_head_does_not_hide_a_trained_body():
    module = train(fresh("cnn", "default", 0), 56)
    module[-1].reset_parameters()
    assert looks_trained(network_of("cnn"), state(module))


def test_weights_alone_show_it():
    module = train(fresh("mlp", "default", 1), 200)
    init.zeros_(module[-1].bias)
    assert looks_trained(network_of("mlp"), state(module))


def test_our_own_starting_weights_are_fresh():
    network = BUILTINS["tiny"]
    weights = he_normal(network, 0)
    assert not looks_trained(network, None)
    assert not looks_trained(network, weights)
    name = next(iter(network.parameters))
    assert looks_trained(network, weights | {name: np.abs(weights[name])})
