"""The names and comments that lead from a waveform back to the C++."""

import re

import pytest

from gradchain.hwgen.lower import lower

HEADER = "static inline int scaled(int value, int by) {\n  return value >> (by & 3);\n}\n"
SOURCE = """#include "kernel.h"
#include "scaled.h"
enum { COUNT, SHIFT, FIELDS };
void k(Stream<uint8_t, 2> &command, Stream<int8_t, 2> &x, Stream<int16_t, 2> &y) {
  uint8_t order[FIELDS] = {0};
  bool running = false;
  COUNTER(10) beat = 0;
  EVERY_CYCLE {
    if (running) {
      int8_t in[2];
      int16_t out[2];
      READ(x, in);
      for (int l = 0; l < 2; l++) {
        int16_t square = in[l] * in[l];  // verilator lint_off, `0`
        out[l] = scaled(square, order[SHIFT]) + beat;
      }
      WRITE(y, out);
      if (NEXT(beat, 10)) running = false;
    } else {
      READ(command, order);
      running = order[COUNT] != 0;
    }
  }
}
"""


def lowered(folder, source=SOURCE, **saved_as):
    (folder / "scaled.h").write_text(HEADER, **saved_as)
    (folder / "k.cpp").write_text(source, **saved_as)
    return lower(folder / "k.cpp").verilog


@pytest.fixture(scope="module")
def verilog(tmp_path_factory):
    return lowered(tmp_path_factory.mktemp("kernel"))


@pytest.mark.parametrize(
    "statement",
    [
        r"square_l1_s\d <= .*x_tdata_s\d\[15:8\].* \* ",
        r"out_1_shift2_s\d <?= order_shift_s\d\[1\] \?",
        r"order_count_is_0_s0 = command_tdata\[7:0\] == 8'd0;",
        r"beat_next_s0 = beat_s0 \+ 4'd1;",
        r"running_s0 <= running_next_s0;",
    ],
)
def test_a_name_says_what_its_signal_holds(verilog, statement):
    assert re.search(statement, verilog)


def test_logic_stands_under_the_line_that_it_comes_from(verilog):
    assert re.search(r"// 14: int16_t square = in\[l\] \* in\[l\];\n +square_l0_.*\n +square_l1_", verilog)
    assert re.search(r"// In scaled\.h, 2: return value >> \(by & 3\);\n.*out_0_shift", verilog)


def test_a_quotation_means_nothing_to_a_tool(tmp_path):
    source = SOURCE.replace("int16_t square", 'static_assert(1, "`0` \\\\ \u00e9"); int16_t square')
    verilog = lowered(tmp_path, source, encoding="utf-8")
    assert '// 14: static_assert(1, "?0? ?? ?"); int16_t square' in verilog
    assert "lint_off" not in verilog


def test_a_long_name_breaks_no_comment_into_code(verilog, tmp_path):
    def code(text):
        return re.sub("//.*", "", text).lower().split()

    name = "long" * 16
    renamed = lowered(tmp_path, re.sub(r"\by\b", name, SOURCE))
    assert code(re.sub(name, "y", renamed, flags=re.IGNORECASE)) == code(verilog)


def test_a_source_saved_on_windows_gives_the_same_module(verilog, tmp_path):
    assert lowered(tmp_path, encoding="utf-8-sig", newline="\r\n") == verilog
