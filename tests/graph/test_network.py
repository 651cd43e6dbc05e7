from itertools import product

import numpy as np
import pytest
import torch
from torch import nn

from gradchain.hwgen.graph import AvgPool, Axis, Conv, Dense, Dropout, Flatten, MaxPool, Network, ReLU
from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.support.errors import InputError

HEAD = (Flatten("flatten"), Dense("fc", 2))


@pytest.mark.parametrize(
    ("shape", "layers", "message"),
    [
        ((8, 8), HEAD, r"input shape is \(8, 8\). Give three"),
        ((1, 0, 8), HEAD, "three positive sizes"),
        ((1, 4, 4), (ReLU("fc"), *HEAD), "2 layers are named 'fc'"),
        (784, HEAD, "input shape is 784"),
        ((1, 4.0, 4), HEAD, "three positive sizes"),
        ((1, 4, 4), (nn.ReLU(), *HEAD), r"ReLU\(\) is not a layer"),
        ((1, 4, 4), (ReLU, *HEAD), "is not a layer"),
        ((1, 4, 4), (Conv(1, 6, 3), *HEAD), "1 is not a name"),
        ((1, 4, 4), (Conv("conv", 2, 3, stride=None), *HEAD), "conv: stride is None"),
        ((1, 4, 4), (Conv("conv", 2, 3, bias=None), *HEAD), "conv: bias is None. Give True or False"),
        ((1, 4, 4), (Dropout("drop", "0.5"), *HEAD), "drop: p is '0.5'"),
        ((2, 1, 1), (), "nothing to train"),
        ((2, 4, 4), (MaxPool("pool", 4),), "nothing to train"),
        ((1, 4, 4), (Conv("conv", 2, 3),), "conv: the network's output is 2x2x2"),
        ((4, 1, 1), (Dense("fc", 1),), "fc: the network's output is 1x1x1.*give it two outputs"),
        ((1, 4, 4), (Conv("conv", 0, 3), *HEAD), "conv: it has 0 output channels"),
        ((1, 4, 4), (Conv("conv", 2.0, 3), *HEAD), "conv: channels is 2.0. Give an int."),
        ((1, 4, 4), (Conv("conv", 2, (3, 3, 3)), *HEAD), r"conv: kernel is \(3, 3, 3\).*a tuple of 2"),
        ((1, 4, 4), (Conv("conv", 2, 3, padding="same"), *HEAD), "conv: padding is 'same'.*a tuple of 4"),
        ((1, 4, 4), (Conv("conv", 2, 3, stride=0), *HEAD), "conv: kernel 3, stride 0"),
        ((1, 4, 4), (MaxPool("pool", 0), *HEAD), "pool: kernel 0"),
        ((1, 4, 4), (Conv("conv", 2, 3, padding=(0, -1)), *HEAD), r"conv: .*padding \(-1, -1\)"),
        ((1, 4, 4), (Conv("conv", 2, (1, 5)), *HEAD), "conv: a kernel of 5 does not fit its 1x4x4 input"),
        ((1, 4, 4), (AvgPool("pool", 2, padding=2), *HEAD), "pool: padding of 2 .* nothing to pool"),
        ((1, 4, 4), (Dense("fc", 2),), "fc: its input is a 1x4x4 map. Flatten it first"),
        ((1, 4, 4), (*HEAD, Conv("conv", 2, 1)), "conv: its input is already flat"),
    ],
)
def test_refusals(shape, layers, message):
    with pytest.raises(InputError, match=message):
        Network("bad", shape, layers)


def test_an_unknown_name_lists_the_models():
    with pytest.raises(InputError, match=r"no model named 'lenet'.*lenet5"):
        builtin("lenet")


def test_lists_and_arrays_do_for_tuples():
    network = Network("net", np.array([1, 4, 4]), list(HEAD))
    assert repr(network) == repr(Network("net", (1, 4, 4), HEAD))


def test_window_counts_are_pytorchs():
    for size, kernel, stride, padding, ceil_mode in product(*[range(1, 6)] * 3, range(3), (False, True)):
        if 2 * padding > kernel:
            continue
        try:
            expected = nn.MaxPool2d(kernel, stride, padding, ceil_mode=ceil_mode)(torch.ones(1, size, size))
        except RuntimeError:
            expected = torch.ones(0)
        axis = Axis(size, kernel, stride, padding, padding, ceil_mode)
        assert max(axis.outputs, 0) == expected.shape[-1], axis


def test_padding_may_differ_by_side():
    conv = Network("net", (1, 6, 6), (Conv("conv", 1, 3, 2, padding=(0, 1, 2, 0)), *HEAD)).nodes[0]
    assert conv.output == (1, 3, 3)
    assert [axis.start(0) for axis in conv.window] == [0, -2]


def test_parameters_have_pytorchs_names_and_shapes():
    network = Network("net", (3, 6, 5), (Conv("0", 4, (3, 2), bias=False), Flatten("1"), Dense("2", 7)))
    module = nn.Sequential(nn.Conv2d(3, 4, (3, 2), bias=False), nn.Flatten(), nn.Linear(64, 7))
    assert network.parameters == {name: tuple(value.shape) for name, value in module.state_dict().items()}


def test_the_first_layer_has_no_backward_operations():
    assert builtin("lenet5").operations == 4 * 117_600 + 6 * (240_000 + 48_000 + 10_080 + 840)


def test_a_squared_error_takes_one_output_but_no_map():
    assert Network("net", (4, 1, 1), (Dense("fc", 1),), "mse").classes == 1
    with pytest.raises(InputError, match=r"output is 1x2x2, but the loss needs a vector\. End with a dense"):
        Network("net", (1, 4, 4), (Conv("conv", 1, 3),), "mse")
