"""Each layer's sums against autograd, which is exact on small integers in float64."""

import numpy as np
import pytest
import torch
import torch_referee
from networks import random_network
from rehearsal import Rehearsal, random_samples, random_weights
from torch_referee import channels_first

from gradchain.host.settings import Settings
from gradchain.hwgen.graph import AvgPool, Conv, Dense, Flatten, MaxPool, Network
from gradchain.hwgen.layers.average_pool import average_forward, average_weights
from gradchain.hwgen.layers.max_pool import max_backward, max_forward
from gradchain.hwgen.numbers import largest, operand_bits
from gradchain.hwgen.reference.convolution import convolution


def placed(layer, *shape):
    return Network("one", shape, (layer, Flatten("flatten"), Dense("fc", 2))).nodes[0]


def one_map(rows):
    return np.array(rows, np.float32)[None, :, :, None]


@pytest.mark.parametrize("seed", range(80))
def test_every_traced_sum_is_autograds(seed):
    rng = np.random.default_rng(seed)
    network, precision = random_network(rng), ("int8", "int16")[seed % 2]
    batch = random_samples(rng, network, 5)
    settings = Settings(batch_size=5, lag=2, dense_lag=3, lr=0.1)
    run = Rehearsal(network, precision, settings, random_weights(rng, network), batch)
    run.train(batch)  # so that the two banks differ
    banks = run.device.export()
    header, _ = run.train(batch)
    trace = run.device.traces[-1]

    inputs = ["input", *(node.output_tensor for node in network.nodes[:-1])]
    errors = [*(node.error_tensor for node in network.nodes[1:]), "loss_error"]
    for node, input_name, error_name in zip(network.nodes, inputs, errors, strict=True):
        x = channels_first(trace[input_name]).requires_grad_()
        if node.weighted:
            state, lagging = banks[node.weight], header.lagging(node)
            older, newer = (torch.tensor(w * 1.0, requires_grad=True) for w in (state.older, state.newer))
            y = torch.cat(
                [torch_referee.layer(node, x[:lagging], older), torch_referee.layer(node, x[lagging:], newer)]
            )
        else:
            y = torch_referee.layer(node, x)
        expected = {node.output_tensor + ".sums" * node.rounds_output: y.detach()}
        if error_name in trace:
            error = channels_first(trace[error_name])
            y.backward(error)
            if node.needs_backward:
                expected[node.error_tensor + ".sums" * node.rounds_error] = x.grad
            if node.weighted:
                np.testing.assert_array_equal(trace[f"{node.weight}.gradient"], older.grad + newer.grad)
            if node.bias:
                np.testing.assert_array_equal(trace[f"{node.bias}.gradient"], error.sum((0, 2, 3)))
        for name, values in expected.items():
            if isinstance(node.layer, AvgPool):
                actual = channels_first(trace[name]) / 2 ** average_weights(node)[0]
                assert (actual - values).norm() <= 1e-3 * values.norm(), name
            else:
                assert torch.equal(channels_first(trace[name]), values), name


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_sums_stay_exact_far_beyond_the_mantissa(precision):
    rng = np.random.default_rng(0)
    top = largest(operand_bits(precision))
    size = 3001

    def nearly_full(*shape):
        return rng.integers(top - 3, top, shape, endpoint=True)

    def held(values):
        return values.astype(np.float32 if precision == "int8" else np.float64)

    wide_in = convolution(placed(Conv("conv", 2, 1), size, 1, 1), top)
    x, weight = nearly_full(2, 1, 1, size), nearly_full(2, size, 1, 1)
    np.testing.assert_array_equal(wide_in.forward(weight)(held(x)), x @ weight[:, :, 0, 0].T)

    weight = nearly_full(size, 2, 1, 1)
    for stride in (1, 2):  # gathered, and scattered
        wide_out = convolution(placed(Conv("conv", size, 1, stride), 2, 1, 1), top)
        np.testing.assert_array_equal(wide_out.backward(weight)(held(x)), x @ weight[:, :, 0, 0])

    whole_map = convolution(placed(Conv("conv", 2, (size, 1), groups=2), 2, size, 1), top)
    x, weight = nearly_full(1, size, 1, 2), nearly_full(2, 1, size, 1)
    assert (
        whole_map.forward(weight)(held(x)).ravel().tolist()
        == (x[0, :, 0].T * weight[:, 0, :, 0]).sum(1).tolist()
    )
    tall = convolution(placed(Conv("conv", 2, 1, groups=2), 2, size, 1), top)
    assert tall.gradient(held(x), held(x)).ravel().tolist() == (x * x).sum((0, 1, 2)).tolist()

    # Over 2^23 products of 30 bits, in one sample.
    large_map = convolution(placed(Conv("conv", 1, 1), 1, size, size), top)
    x = np.broadcast_to(held(np.array(top)), (1, size, size, 1))
    assert large_map.gradient(x, x).item() == top**2 * size**2


def test_a_stride_reads_the_right_window_and_leaves_unread_cells_no_gradient():
    picks = np.eye(9, dtype=np.int64).reshape(9, 1, 3, 3)
    conv = Conv("conv", 9, 3, stride=2)
    windows = convolution(placed(conv, 1, 7, 7), 127).forward(picks)(one_map(np.arange(49).reshape(7, 7)))
    assert windows[0, 0, 1].tolist() == [2, 3, 4, 9, 10, 11, 16, 17, 18]
    errors = convolution(placed(conv, 1, 8, 8), 127).backward(picks)(np.ones_like(windows))[0, :, :, 0]
    assert errors[:7, :7].all() and not errors[7].any() and not errors[:, 7].any()


def test_padding_never_wins():
    node = placed(MaxPool("pool", 3, 2, padding=1), 1, 2, 2)
    outputs, winners = max_forward(node, one_map([[-1, -1], [-1, -1]]), 127)
    assert (outputs.item(), winners.item()) == (-1, 4)


def test_the_first_of_a_tie_wins():
    node = placed(MaxPool("pool", 2), 1, 2, 2)
    outputs, winners = max_forward(node, one_map([[1, 2], [2, 2]]), 127)
    assert max_backward(node, np.ones_like(outputs), winners).ravel().tolist() == [0, 1, 0, 0]


def test_the_shares_of_a_cell_that_wins_several_windows_add_up():
    node = placed(MaxPool("pool", 3, 2), 1, 5, 5)
    centre = one_map(np.pad([[1]], 2))
    outputs, winners = max_forward(node, centre, 127)
    np.testing.assert_array_equal(max_backward(node, np.ones_like(outputs), winners), 4 * centre)


@pytest.mark.parametrize(("include", "average"), [(True, 0.25), (False, 1)])
def test_count_include_pad(include, average):
    node = placed(AvgPool("pool", 2, 2, padding=1, count_include_pad=include), 1, 2, 2)
    sums = average_forward(node, one_map([[1, 1], [1, 1]]))
    assert (sums / 2 ** average_weights(node)[0]).ravel().tolist() == [average] * 4
