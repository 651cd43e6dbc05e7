"""floats.h gives the bits of the reference's floats, which are NumPy's."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from gradchain.hwgen.numbers import SMALLEST_FLOAT_EXPONENT, largest
from gradchain.hwgen.reference import floats
from gradchain.hwgen.render import render
from gradchain.sim.compiler import find_compiler

COUNT = 200_000
SMALLEST = 127 + SMALLEST_FLOAT_EXPONENT  # biased


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    """Calls a function on arrays, which hold floats as their bits. Undefined behaviour traps."""
    folder = tmp_path_factory.mktemp("floats")
    for name in ("arithmetic.h", "floats.h"):
        (folder / name).write_text(render(f"include/{name}.j2"))
    flags = ["-O1", "-shared", "-fPIC", "-I.", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    find_compiler().run([*flags, str(Path(__file__).with_name("floats.cpp")), "-o", "floats.so"], folder, "")
    library = ctypes.CDLL(str(folder / "floats.so"))

    def call(name, first, second=0, bits=0):
        a, b = (np.ascontiguousarray(each, np.int64) for each in np.broadcast_arrays(first, second))
        out = np.empty_like(a)
        library[f"each_{name}"](len(a), a.ctypes, b.ctypes, bits, out.ctypes)
        return out

    return call


def bits_of(values):
    return values.view(np.uint32)


def patterns(rng, bits):
    """Random above a random place, and all zeros or all ones below it: those make ties and long carries."""
    low = (1 << rng.integers(0, bits + 1, COUNT)) - 1
    drawn = rng.integers(0, 1 << bits, COUNT)
    return np.where(rng.random(COUNT) < 0.6, drawn & ~low, drawn | low)


def drawn_floats(rng, biased):
    words = rng.integers(0, 2, COUNT) << 31 | biased.clip(0, 250) << 23 | patterns(rng, 23)
    return floats.flushed(np.where(rng.random(COUNT) < 0.02, 0, words).astype(np.uint32).view(np.float32))


def exponents(rng):
    """Half of them are near the threshold."""
    return SMALLEST + np.where(rng.random(COUNT) < 0.5, *rng.integers(0, [[4], [200]], (2, COUNT)))


def test_sums(header):
    rng = np.random.default_rng(1)
    biased = exponents(rng)
    gaps = rng.integers(-1, 2, COUNT) * rng.integers(0, rng.choice([2, 40, 200], COUNT))
    a, b = drawn_floats(rng, biased), drawn_floats(rng, biased + gaps)
    near = (bits_of(-a) + rng.integers(-3, 4, COUNT)).astype(np.uint32).view(np.float32)
    b = np.where((rng.random(COUNT) < 0.1) & (a != 0), floats.flushed(np.nan_to_num(near)), b)
    sums, exact = floats.plus(a, b), a.astype(float) + b
    ties = (np.abs(exact - sums) == np.spacing(np.abs(sums)) / 2) & (sums != 0)
    for cases in (ties, (exact == 0) & (a != 0), (exact != 0) & (sums == 0), (a == 0) & (b == 0)):
        assert cases.sum() > 50
    np.testing.assert_array_equal(header("plus", bits_of(a), bits_of(b)), bits_of(sums))
    np.testing.assert_array_equal(header("minus", bits_of(a), bits_of(b)), bits_of(floats.plus(a, -b)))
    a, b = np.abs(a), np.abs(b)
    np.testing.assert_array_equal(header("plus_positive", bits_of(a), bits_of(b)), bits_of(floats.plus(a, b)))


def test_products(header):
    rng = np.random.default_rng(2)
    biased = rng.integers(SMALLEST, 180, COUNT)
    wanted = np.where(
        rng.random(COUNT) < 0.5, *rng.integers([[SMALLEST - 3], [-80]], [[30], [220]], (2, COUNT))
    )
    a, b = drawn_floats(rng, biased), drawn_floats(rng, wanted - biased + 127)
    b[:1000] = (bits_of(np.abs(b[:1000])) & 0x7FFF80 | 120 << 23).view(np.float32)
    a[:1000] = np.float32(2.0**SMALLEST_FLOAT_EXPONENT) / b[:1000]
    products, exact = floats.times(a, b), a.astype(float) * b
    assert np.any((np.abs(exact) < 2.0**SMALLEST_FLOAT_EXPONENT) & (products != 0))  # rounded up to it
    np.testing.assert_array_equal(header("times", bits_of(a), bits_of(b)), bits_of(products))


def test_functions_of_one_float(header):
    rng = np.random.default_rng(3)
    a = drawn_floats(rng, exponents(rng) + rng.integers(0, 12, COUNT))
    np.testing.assert_array_equal(header("negated", bits_of(a)), bits_of(floats.flushed(-a)))
    for by in (7, 10):
        np.testing.assert_array_equal(
            header("lessened", bits_of(a), bits=by), bits_of(floats.shifted(a, -by))
        )
    a = np.abs(a[a != 0])
    np.testing.assert_array_equal(header("inverse_root", bits_of(a)), bits_of(floats.inverse_root(a)))


@pytest.mark.parametrize("bits", [9, 16, 23, 24, 25, 26, 27, 30, 31, 32, 33, 45, 49])
def test_conversions(header, bits):
    rng = np.random.default_rng(bits)
    whole = (patterns(rng, bits - 1) >> rng.integers(0, bits, COUNT)) * rng.choice([-1, 1], COUNT)
    for exponent in (-400, SMALLEST_FLOAT_EXPONENT - bits + 2, SMALLEST_FLOAT_EXPONENT - 1, 0, 32):
        expected = floats.to_float(whole, exponent)
        np.testing.assert_array_equal(header("to_float", whole, exponent, bits), bits_of(expected))
    a = drawn_floats(rng, rng.integers(SMALLEST, 210, COUNT))
    for exponent in (-300, -110, 0, 300):
        expected = floats.to_fixed(a, exponent, bits)
        np.testing.assert_array_equal(header("to_fixed", bits_of(a), exponent, bits), expected)
    assert {0, 1, -1, largest(bits), -largest(bits)} < set(floats.to_fixed(a, 0, bits))
