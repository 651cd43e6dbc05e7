"""What the back ends make of a kernel must not depend on its layout."""

import pytest

from gradchain.hwgen.frontend.declarations import declared, statements
from gradchain.hwgen.frontend.parser import preprocessed
from gradchain.hwgen.frontend.tokens import Code, outline
from gradchain.hwgen.targets.intel.translate import Source
from gradchain.hwgen.targets.vitis.directives import with_directives

AWKWARD = """#include "kernel.h" /* a comment with { and ;
that runs on */
// #include "absent.h" \\
} is still a comment
const int A[2] = {1, 2}, B = 3; enum Colour { RED = (1, 2), GREEN };
static_assert(B, "} // {");
static inline
int first(const int a[2]) // of two
{ return a[0]; }
void k(Stream < int8_t , 2 > & in) {
RAM(INT(B + 1), line, [4][2], 2);
EVERY_CYCLE {
int n = 0, beat[2]; READ (in, beat); if (n) beat[0] = 1; else beat[1] = 2;
}}
"""


def test_the_outline_has_each_declaration_once_and_loses_nothing():
    parts = list(outline(AWKWARD))
    assert "".join(head + body for head, body in parts) == AWKWARD
    assert [body[:5] for _, body in parts] == ["", "", "", "{ ret", "{\nRAM", ""]
    names = [name.text for statement in statements(Code(AWKWARD).outermost) for name in declared(statement)]
    assert names == ["A", "B", "Colour", "RED", "GREEN", "first", "k"]
    assert [directive.header for directive in Code(AWKWARD).directives] == ["kernel.h"]


def test_pragmas_go_straight_after_what_they_describe():
    text = with_directives(AWKWARD)
    assert [directive.rest.split()[1:3] for directive in Code(text).directives[1:]] == [
        ["inline"],
        ["array_partition", "variable=beat"],
    ]
    assert "beat[2];\n#pragma" in text and Code(text).essence() == Code(AWKWARD).essence()


def test_opencl_keeps_the_comments_and_renames_the_streams():
    text = Source("k.cpp", AWKWARD).as_kernel("k", {"in": "pixels"}, set(), set()).text
    assert "// of two" in text and "READ(pixels, beat)" in text and "array(line) safelen(2)" in text


@pytest.mark.parametrize(
    "hint", ["EMULATOR_REPEATS_PER_BEAT(in, beat, f(1, 2))", "REPEAT_WHILE(n < 4 && POLL(in, beat))"]
)
def test_a_hint_reads_no_stream_in_hardware(hint, tmp_path):
    (tmp_path / "k.cpp").write_text(f"if (POLL(in, beat)) {hint} {{ n++; }}")
    assert preprocessed(tmp_path / "k.cpp", []) == "if (POLL(in, beat)) { n++; }"


@pytest.mark.parametrize("length", range(0, len(AWKWARD), 37))
def test_a_file_that_is_cut_short_passes_through_for_the_compiler_to_refuse(length):
    assert Code(with_directives(AWKWARD[:length])).essence() == Code(AWKWARD[:length]).essence()
