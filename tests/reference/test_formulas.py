"""Rounding and the loss, against docs/arithmetic.md in Python's own integers and against PyTorch."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from gradchain.hwgen.losses.cross_entropy import CrossEntropy
from gradchain.hwgen.numbers import LOSS_BITS, MAX_LOGIT_EXPONENT, SALT_STEP, Factor, salt
from gradchain.hwgen.optimisers.sgd import SGDUpdate
from gradchain.hwgen.protocol.batch import ParameterState
from gradchain.hwgen.reference import rounding
from gradchain.hwgen.reference.noise import add_noise, noise


def mix(word):
    a, b = divmod(word % 2**32, 2**16)
    for turn in range(8):
        a = (((a >> 7 | a << 9) + b) ^ turn) % 2**16
        b = ((b << 2 | b >> 14) ^ a) % 2**16
    return a


@pytest.mark.parametrize("stride", [1, 3])
def test_noise_is_the_documented_hash(stride):
    samples = range(2**33, 2**33 + 9 * stride, stride)
    expected = [[mix(salt(7, "fc.error", n) + position) for position in range(12)] for n in samples]
    assert noise(7, "fc.error", samples, np.empty((9, 2, 3, 2))).reshape(9, 12).tolist() == expected


@pytest.mark.parametrize("like", [np.empty, torch.empty])
def test_noise_carries_into_the_high_half_and_wraps_at_32_bits(like):
    size, first = 150_000, salt(1, "map", 0)
    sample = (2**32 - 70_000 - first) * pow(SALT_STEP, -1, 2**32) % 2**32
    drawn = noise(1, "map", range(sample, sample + 2), like((2, size)))
    positions = [*range(0, size, 997), 4463, 4464, 69_999, 70_000, size - 1]
    for row in range(2):
        assert drawn[row, positions].tolist() == [mix(salt(1, "map", sample + row) + p) for p in positions]


@pytest.mark.parametrize("shift", [0, 1, 15, 16, 17, 40, 62])
def test_rounding_is_the_documented_formula(shift):
    rng = np.random.default_rng(shift)
    values = np.append(rng.integers(-(2**46), 2**46, 200) >> rng.integers(46, size=200), [-3, -1, 1, 3])
    drawn = rng.integers(2**16, size=len(values))
    pairs = [((v << 16) >> shift, n) for v, n in zip(values.tolist(), drawn.tolist(), strict=True)]
    rounded = np.floor(
        rounding.dithered(values * 1.0, shift, lambda v, bits: np.add(v, drawn >> 16 - bits, v))
    )
    assert rounded.tolist() == [(v + n) >> 16 for v, n in pairs]
    assert rounding.nearest(values, shift).tolist() == [(v + 0x8000) >> 16 for v, _ in pairs]


def test_stochastic_rounding_is_unbiased_across_samples_and_across_positions():
    values = np.full((1000, 1000), -300.0)
    rounded = np.floor(rounding.dithered(values, 10, partial(add_noise, 0, "fc.error", range(1000))))
    assert rounded.mean() == pytest.approx(-300 / 1024, abs=0.002)
    for axis in (0, 1):
        assert np.abs(rounded.mean(axis) + 300 / 1024).max() < 0.07


@pytest.mark.parametrize("classes", [2, 10, 1000])
@pytest.mark.parametrize("exponent", [-60, -14, -11, -8, 0, MAX_LOGIT_EXPONENT])
def test_the_loss_tables_error_is_bounded(classes, exponent):
    rng = np.random.default_rng(classes)
    logits, labels = rng.integers(-32767, 32768, (100, classes)), rng.integers(classes, size=100)
    losses, errors = CrossEntropy(classes).in_integers(logits, exponent, labels)
    real = torch.tensor(np.ldexp(logits, exponent), requires_grad=True)
    expected = functional.cross_entropy(real, torch.tensor(labels), reduction="none")
    expected.sum().backward()
    assert np.abs(np.ldexp(losses, -LOSS_BITS) - expected.detach().numpy()).max() < 0.004
    assert (
        np.abs(np.ldexp(errors, CrossEntropy(classes).sum_exponent(exponent)) - real.grad.numpy()).max()
        < 0.003
    )


def test_an_update_saturates_and_reports_the_peak_before_it():
    top, one, zero = 2**31 - 1, Factor.of(1), Factor.of(0)
    state = ParameterState(*np.array([[top, -top, 256], [-top, top, 0], [1, 2, 3], [4, 5, 6]]))
    update = SGDUpdate(0, one, zero, one, one, zero, master_shift=1, bank_shift=4)
    updated, peaks = update.apply(state, np.array([-(2**40), 2**40, 1280]), bank_bits=8)
    assert updated.velocity.tolist() == [-top, top, 1280]
    assert updated.master.tolist() == [top, -top, 246]
    assert updated.older.tolist() == [4, 5, 6]
    assert updated.newer.tolist() == [127, -127, 15]
    assert peaks == {"master": top, "velocity": top}
