"""Fast mode's vector forms, for shapes that reach each kind of block and remainder."""

import ctypes
import zlib
from itertools import product

import numpy as np
import pytest
from compilers import second_compiler

import gradchain
from gradchain.hwgen.render import render
from gradchain.sim.compiler import find_compiler
from gradchain.sim.emulator.build import HEADERS
from gradchain.sim.emulator.sources import Sources

SHAPES = [
    (1, 1, 1),
    (1, 19, 2),
    (2, 1, 19),
    (2, 2, 7),
    (2, 5, 9),
    (3, 7, 3),
    (6, 11, 9),
    (7, 3, 1),
    (13, 2, 5),
]
TILES = [("tile", *shape, bits) for shape in (*SHAPES, (16, 1, 3), (10, 8, 2)) for bits in (8, 16)]
TILES += [("depthwise", *shape, bits) for shape in ((3, 2, 1), (14, 3, 5)) for bits in (8, 16)]
# Lanes, the sums' bits, whether there are biases, and the results' bits.
ROUNDINGS = [(2, 32, False, 8), (13, 32, False, 16), (6, 31, True, 8), (8, 20, True, 16)]

TILE = """
namespace tile{index} {{
const int TM = {m}, TN = {n}, TK = {k};
#include <vector_{kind}.h>
typedef int{bits}_t T;
typedef int{sum_bits}_t Sums[TM];
extern "C" void weigh{index}(T (*a)[TM], T (*b)[{lanes}], T *kept, Sums *sums) {{
  weigh_strips(a, b, kept, sums);
}}
}}
"""
DEPTHWISE_SUM = """
namespace tile{index} {{
extern "C" void sum{index}(T (*a)[TM], T (*b)[TM], T *kept, Sums *sums) {{
  sum_strips(a, kept, b, kept, sums);
}}
}}
"""
ROUNDING = """
extern "C" int round{index}(int *sums, int16_t *biases, int bias_shift, int shift, int place,
                            int{bits}_t *out) {{
  int highest = -1;
  gradchain::round_word<{lanes}, {sum_bits}, {biased} * 16, !{biased}, {rectified}>(
      sums, biases, bias_shift, shift, place, out, highest);
  return highest;
}}
"""
OTHERS = """
extern "C" int noise(uint32_t key) { return mix(key); }
extern "C" uint32_t crc(uint32_t before, const uint32_t *word) { return gradchain::crc32<16>(before, word); }
"""


@pytest.fixture(scope="module", params=["native", "portable", pytest.param("second", marks=pytest.mark.slow)])
def library(request, tmp_path_factory):
    native, folder = request.param != "portable", tmp_path_factory.mktemp("vectors")
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "second":
            patch.setenv("CXX", second_compiler())
        compiler = find_compiler()
    parts = ["#include <vector_forms.h>", render("include/arithmetic.h.j2"), OTHERS]
    for index, (kind, m, n, k, bits) in enumerate(TILES):
        text, lanes = (TILE, n) if kind == "tile" else (TILE + DEPTHWISE_SUM, m)
        parts.append(
            text.format(index=index, kind=kind, m=m, n=n, k=k, lanes=lanes, bits=bits, sum_bits=4 * bits)
        )
    for index, (lanes, sum_bits, biased, bits) in enumerate(ROUNDINGS):
        sizes = {"lanes": lanes, "sum_bits": sum_bits, "biased": int(biased), "bits": bits}
        parts.append(ROUNDING.format(index=index, rectified=int(biased and bits == 8), **sizes))
    (folder / "forms.cpp").write_text("\n".join(parts))
    flags = ["-std=c++17", "-O1", "-fwrapv", "-shared", "-fPIC", *(compiler.native_flags if native else ())]
    compiler.run([*flags, f"-I{HEADERS}", "forms.cpp", "-o", "forms.so"], folder, "the vector forms")
    return ctypes.CDLL(str(folder / "forms.so"))


def test_the_tiles_give_numpys_sums(library):
    random = np.random.default_rng(0)
    for index, (kind, m, n, k, bits) in enumerate(TILES):
        largest, dtype = 2 ** (bits - 1) - 1, f"int{bits}"
        ranges = (np.arange(-largest, largest + 1), [-largest, largest], [-largest])
        for values, masks in product(ranges, ([-1], [-1, 0])):
            # Loads may pass the operands' end, and must make nothing of what they find there.
            a, b = (
                random.choice(values, (64, lanes)).astype(dtype) for lanes in (m, n if kind == "tile" else m)
            )
            kept, sums = random.choice(masks, 64).astype(dtype), np.full((n + 1, m), 99, f"int{4 * bits}")
            wide = b.astype(np.int64)
            library[f"weigh{index}"](a.ctypes, b.ctypes, kept.ctypes, sums.ctypes)
            expected = (
                (wide[:k] & kept[:n]).T @ a[:k] if kind == "tile" else (wide & kept[:, None])[:n] * a[0]
            )
            assert np.array_equal(sums[:n], expected) and (sums[n] == 99).all(), TILES[index]
            if kind == "depthwise":
                library[f"sum{index}"](a.ctypes, b.ctypes, kept.ctypes, sums.ctypes)
                assert np.array_equal(sums[0], ((wide & kept[:, None]) * a)[:k].sum(0)), TILES[index]


def test_rounding_in_32_bits_gives_what_unbounded_integers_do(library):
    random = np.random.default_rng(0)
    for (index, (lanes, sum_bits, biased, bits)), shift in product(enumerate(ROUNDINGS), [*range(64)] * 4):
        most, largest = 2 ** (sum_bits - 1), 2 ** (bits - 1) - 1
        sums = random.choice(
            [-most, most - 1, *random.integers(-most, most, 3) >> random.integers(24)], lanes
        )
        biases = random.choice([-32768, 32767, *random.integers(-32768, 32768, 2)], lanes) * biased
        bias_shift, place = (
            int(random.choice([1, *random.integers(1, 64, 2)])),
            int(random.integers(2**32)) | 0xFFF8,
        )
        rounded = [
            (((total + (bias << 16 >> bias_shift)) << 16 >> shift) + noise) >> 16
            for lane, (total, bias) in enumerate(zip(sums.tolist(), biases.tolist(), strict=True))
            for noise in [2**15 if biased else library.noise(place + lane)]
        ]
        rounded = np.maximum(rounded, 0) if biased and bits == 8 else np.array(rounded)
        given, out = (sums.astype(np.int32), biases.astype(np.int16)), np.full(lanes + 1, 99, f"int{bits}")
        peak = library[f"round{index}"](
            *(part.ctypes for part in given), bias_shift, shift, place, out.ctypes
        )
        assert out.tolist() == [*rounded.clip(-largest, largest), 99]
        assert peak == min(abs(rounded).max(), 2**31 - 1)


def test_the_crc_is_zlibs(library):
    words, crc = np.random.default_rng(0).integers(2**32, size=(5, 16), dtype=np.uint32), -1
    for word in words:
        crc = library.crc(crc, word.ctypes)
    assert ~crc % 2**32 == zlib.crc32(words)


@pytest.mark.parametrize("options", [{"board": "vc709"}, {"board": "520n", "precision": "int16"}])
def test_vectors_serve_a_generated_design_until_its_arithmetic_is_edited(tmp_path, options):
    manifest = gradchain.generate("tiny", max_dsp=60, out=tmp_path, **options).manifest
    assert Sources(tmp_path, manifest, exact=False).has_built_in_headers
    header = tmp_path / "include/arithmetic.h"
    header.write_text(header.read_text().replace("turn < 8", "turn < 7"))
    assert not Sources(tmp_path, manifest, exact=False).has_built_in_headers
