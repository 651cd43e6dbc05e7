"""Fast mode runs hand-written vector forms in place of some templates' C, so the two must give the same bits.

If you edit one of those templates and this fails, make the same change in sim/emulator/include.
"""

import ctypes
from itertools import product

import numpy as np
import pytest

from gradchain.hwgen.kernels.crc import CRC_TAPS
from gradchain.hwgen.render import TEMPLATES, render
from gradchain.sim.compiler import find_compiler
from gradchain.sim.emulator.build import HEADERS
from gradchain.sim.emulator.sources import ARITHMETIC_FORMS

TRIALS = 150
ROOM = 4096  # Each array is this long, since the vector forms may load past an operand's end.
TILE_SHAPES = [(1, 1, 1), (5, 3, 19), (8, 4, 9)]
# Each has lanes, the sums' bits, the biases' lift, and whether it is stochastic and rectified.
ROUNDINGS = [(2, 32, 0, 1, 0), (13, 24, 0, 0, 1), (6, 31, 16, 0, 1), (8, 20, 16, 0, 0), (9, 20, 16, 1, 0)]


def tiles():
    forms = sorted(ARITHMETIC_FORMS, key=repr)
    for header, (packing, bits), (m, n, k) in product(("tile", "depthwise"), forms, TILE_SHAPES):
        template, largest, kind = f"include/{header}.h.j2", 2 ** (bits - 1) - 1, f"int{bits}"
        code = f"const int TM = {m}, TN = {n}, TK = {k};\n{render(template, packing=packing, bits=bits)}"
        code += f"typedef {kind}_t T, (*A)[TM], (*B)[{'TN' if header == 'tile' else 'TM'}];"
        code += f"typedef int{4 * bits}_t (*Sums)[TM];"
        values, masks = (kind, -largest, largest), (kind, -1, 0)
        yield template, code, "weigh_strips((A)a, (B)b, (T *)c, (Sums)out)", [values, values, masks]
        yield (
            template,
            code,
            "sum_strips((A)a, (T *)c, (B)b, (T *)c + TK, (Sums)out)",
            [values, values, masks],
        )


def roundings():
    for sizes, bits in product(ROUNDINGS, (8, 16)):
        template, most = "include/rounding.h.j2", 2 ** (sizes[1] - 1)
        code = "const int LANES = {}, SUM_BITS = {}, BIAS_LIFT = {}, STOCHASTIC = {}, RECTIFIED = {};\n"
        biases = ("int16", -32768, 32767) if sizes[2] else ("int16", 0, 0)
        call = f"""const uint32_t *word = (uint32_t *)c;
            *(int32_t *)out = round_to_{bits}(
                (int32_t *)a, (int16_t *)b, word[0] % 67, word[1] % 67, word[2], (int{bits}_t *)out + 4)"""
        operands = [("int32", -most, most - 1), biases, ("uint32", 0, 2**32 - 1)]
        yield template, code.format(*sizes) + render(template), call, operands


def crcs():
    code = render("link/crc.j2", crc_taps=CRC_TAPS)
    call = "*(uint32_t *)out = crc_after(*(uint32_t *)a, (uint32_t *)b)"
    yield "link/crc.j2", code, call, [("uint32", 0, 2**32 - 1)] * 3


@pytest.fixture(scope="module")
def cases():
    return [*tiles(), *roundings(), *crcs()]


def compiled(cases, folder, name, *flags):
    parts = ['#include "kernel.h"', render("include/arithmetic.h.j2"), '#include "link.h"']
    for number, (_, code, call, _) in enumerate(cases):
        function = f'extern "C" void run{number}(void *a, void *b, void *c, void *out) {{ {call}; }}'
        parts.append(f"namespace case{number} {{\n{code}\n{function}\n}}")
    (folder / f"{name}.cpp").write_text("\n".join(parts))
    flags += ("-std=c++17", "-w", "-fwrapv", "-shared", "-fPIC", "-DGRADCHAIN_EMULATOR")
    folders = (f"-I{HEADERS}", f"-I{TEMPLATES / 'include'}")
    find_compiler().run([*flags, *folders, f"{name}.cpp", "-o", f"{name}.so"], folder, name)
    return ctypes.CDLL(str(folder / f"{name}.so"))


def drawn(random, kind, least, most):
    """Returns values of any size, or small ones, or the range's ends alone."""
    values = random.integers(least, most, 256, endpoint=True)
    forms = (
        values,
        values,
        values >> random.integers(most.bit_length() + 1),
        np.where(values % 2, least, most),
    )
    return np.resize(forms[random.integers(len(forms))].astype(kind), ROOM)


def test_each_vector_form_gives_its_templates_bits(cases, tmp_path):
    written = compiled(cases, tmp_path, "written")
    vectors = compiled(cases, tmp_path, "vectors", "-DGRADCHAIN_VECTORS", *find_compiler().native_flags)
    random = np.random.default_rng(0)
    for number, (template, _, call, operands) in enumerate(cases):
        results = np.zeros((2, TRIALS, 512), np.uint8)
        for trial in range(TRIALS):
            given = [drawn(random, *operand) for operand in operands]
            for library, result in zip((written, vectors), results, strict=True):
                library[f"run{number}"](*(array.ctypes for array in given), result[trial].ctypes)
        assert results.any() and np.array_equal(*results), f"{template} and its vector form differ in {call}"


def test_every_template_that_has_a_vector_form_is_compared(cases):
    files = (path for path in TEMPLATES.rglob("*") if path.suffix in (".j2", ".h"))
    replaced = {path for path in files if "GRADCHAIN_VECTORS" in path.read_text("utf-8")}
    assert replaced == {TEMPLATES / template for template, *_ in cases}
