"""One bad kernel for each rule. The line that ends in `//!` must get the blame."""

import pytest
from lower.programs import kernel

from gradchain.hwgen.lower import LoweringError, lower
from gradchain.hwgen.support.errors import InputError


def bad(step="", state="", file_scope=""):
    moves = f"int16_t in[4]; READ(x, in); int32_t out[8] = {{}};\n{step}\nWRITE(y, out);"
    return kernel("bad", state, moves, file_scope)


def whole(signature, body="EVERY_CYCLE { bool a[1]; READ(x, a); }"):
    return f"{signature} //!\n{{ {body} }}"


RAM = "RAM(int16_t, ram, [8], 8);"
REFUSALS = {
    "#define is not supported": bad(file_scope="#define N 4 //!"),
    "#if is not supported": bad(file_scope="#if 0 //!\n#endif"),
    "#endif has no #ifdef": bad(file_scope="#endif //!"),
    "this #ifdef has no #endif": bad(file_scope="#ifndef A //!"),
    'only #include "..." is supported, not <math.h>': bad(file_scope="#include <math.h> //!"),
    "cannot find missing.h in": bad(file_scope='#include "missing.h" //!'),
    "bad.cpp includes itself": '#include "bad.cpp" //!',
    "`GUARD` is not supported here": bad("out[0] = GUARD; //!", file_scope="#define GUARD"),
    "this is not in the kernels' subset of C": bad("out[0] = std::max(1, 2); //!"),
    "held is not a RAM, so it cannot be in UltraRAM": bad(
        state="int held = 0;\n#pragma HLS bind_storage variable=held impl=uram //!"
    ),
    "this file has no kernel": "const int N = 1; //!",
    "count is at file scope, so it must be const": bad(file_scope="int count = 0; //!"),
    "a file has one kernel, so f must be `static inline`": bad(file_scope="int f() { return 1; } //!"),
    "f is defined twice": bad(file_scope="static void f() {}\nstatic void f(int a) {} //!"),
    "`typedef` is not supported": bad(file_scope="typedef int word; //!"),
    "BIG does not fit in an int": bad(file_scope="enum { BIG = 0x80000000 }; //!"),
    'static_assert failed: "no"': bad(file_scope='static_assert(1 > 2, "no"); //!'),
    "k must end with EVERY_CYCLE": whole("void k(Stream<bool, 1> &x)", ""),
    "SystemVerilog cannot have a module called fork": whole("void fork(Stream<bool, 1> &x)"),
    "a kernel takes only streams, so n must be": whole("void k(Stream<bool, 1> &x, int n)"),
    "stream X is declared twice, ignoring case": whole("void k(Stream<bool, 1> &x, Stream<bool, 1> &X)"),
    "stream z is neither read nor written": whole("void k(Stream<bool, 1> &x, Stream<bool, 1> &z)"),
    "stream x is both read and written": whole(
        "void k(Stream<bool, 1> &x)", "EVERY_CYCLE { ROOM(x); POLL(x); }"
    ),
    "stream x is used twice in a step": bad("READ(x, in); //!"),
    "stream y needs a whole int32_t[8]": bad("WRITE(y, in); //!"),
    "ROOM(y) comes after the stream's WRITE": bad("WRITE(y, out);\nROOM(y); //!"),
    "the first argument of READ must be one of the kernel's streams": bad("READ(in, in); //!"),
    "NEXT takes 2 arguments, not 1": bad("NEXT(in[0]); //!"),
    "NEXT is a macro, so its arguments must not change anything": bad("NEXT(in[0], in[1]++); //!"),
    "only declarations may come before EVERY_CYCLE": bad(state="int a = 0;\na++; //!"),
    "the state a needs an initialiser": bad(state="int a[2]; //!"),
    "the initialiser of the state a must be constant": bad(state="bool a = ROOM(y); //!"),
    "a `static` variable is not supported": bad("static int a = 0; //!"),
    "a needs an initialiser": bad("const int a; //!"),
    "this initialiser has too many elements": bad("int a[2] = {1, 2, 3}; //!"),
    "an initialiser must put braces round every row": bad("int a[2][2] = {{1, 2}, 3, 4}; //!"),
    "an array's size must be constant": bad("int a[in[0]]; //!"),
    "an array's size must be at least 1, not 0": bad("int a[0]; //!"),
    "a must have 1 to 1048576 elements": bad("int a[1 << 30]; //!"),
    "out is declared twice": bad("int out; //!"),
    "the type `unsigned` is not supported": bad("unsigned a = 0; //!"),
    "INT takes 1 to 64, not 65": bad("INT(65) a = 0; //!"),
    "this value can never fit in COUNTER(4)": bad(state="COUNTER(4) a = 4; //!"),
    "a pointer is not supported": bad("int16_t *a = in; //!"),
    "a struct is not supported": bad("struct { int a; } b; //!"),
    "the operator `sizeof` is not supported": bad("out[0] = sizeof(in); //!"),
    "the comma operator is not supported": bad("out[0] = (1, 2); //!"),
    "1.5 is not an integer": bad("out[0] = 1.5; //!"),
    "18446744073709551616 does not fit in 64 bits": bad("out[0] = 18446744073709551616; //!"),
    "`while` is not supported here": bad("while (in[0]) in[0]--; //!"),
    "`break` is not supported": bad("for (int l = 0; l < 2; l++)\nbreak; //!"),
    "`switch` is not supported": bad("switch (in[0]) {} //!"),
    "a loop's bounds must be constant": bad("for (int l = 0; l < in[0]; l++) {} //!"),
    "this loop has not ended after 65536 turns": bad("for (int l = 0; 1;) ; //!"),
    "`/` takes two constants, or a power of two on its right": bad("out[0] = in[0] / 3; //!"),
    "the left of `%` may be negative": bad("out[0] = in[0] % 4; //!"),
    "division by zero": bad("out[0] = 1 / 0; //!"),
    "a shift of int must be by 0 to 31 places, not 32": bad("out[0] = in[0] << 32; //!"),
    "a is not a declared variable": bad("out[0] = a; //!"),
    "a[1] is read before it is set": bad("int a[2]; a[0] = 1;\nout[0] = a[1]; //!"),
    "index 4 is outside in, which has 4 entries": bad("out[0] = in[4]; //!"),
    "in has too many indices": bad("out[0] = in[0][0]; //!"),
    "in is an array, but a number is needed here": bad("out[0] = in; //!"),
    "in is an array; assign to its elements": bad("in = 0; //!"),
    "N is const": bad("N = 2; //!", file_scope="const int N = 1;"),
    "a is changed and used in an order that C leaves open": bad("out[0] = NEXT(a, 3) + a; //!", "int a = 0;"),
    "abs is not a `static inline` function": bad("out[0] = abs(in[0]); //!"),
    "f calls itself": bad("f();", file_scope="static inline void f() {\nf(); //!\n}"),
    "f takes 1 arguments, not 2": bad("f(1, 2); //!", file_scope="static inline void f(int a) {}"),
    "f has no value": bad("out[0] = f(); //!", file_scope="static inline void f() {}"),
    "f must end by returning a value": bad("f();", file_scope="static inline int f() {} //!"),
    "in does not have the type of a": bad("f(in); //!", file_scope="static inline void f(int8_t a[4]) {}"),
    "a `return` before the end of a function is not supported": bad(
        "f(in[0]);", file_scope="static inline int f(int a) {\nif (a) return 1; //!\nreturn 2; }"
    ),
    "a RAM must be declared with the kernel's state": bad(f"{RAM} //!"),
    "RAM ram needs a depth, and a distance of at least 1": bad(state="RAM(int, ram, [8], 0); //!"),
    "RAM ram is read but never written": bad("out[0] = ram[0];", f"{RAM} //!"),
    "RAM ram is read at a second address": bad("out[0] = ram[0];\nout[1] = ram[1]; //!", RAM),
    "RAM ram is read after it is written": bad("ram[0] = 1;\nout[1] = ram[1]; //!", RAM),
    "a lane of RAM ram is written twice": bad("ram[0] = 1;\nram[1] = 1; //!", RAM),
    "what is written to RAM ram depends on what is read from it, so it needs a distance of 3, not 2": bad(
        "out[0] = ram[in[0] & 127]++;", "RAM(int16_t, ram, [128], 2); //!"
    ),
    "a product of two variables lies in a loop of state": bad(
        "a = a * in[0]; //!\nout[0] = a;", "int a = 1;"
    ),
    "a read of a RAM lies in a loop of state": bad(
        "a = ram[a & 7]; //!\nram[0] = in[0]; out[0] = a;", f"{RAM} int a = 0;"
    ),
    "a product of two variables decides whether a stream moves": kernel(
        "bad",
        "int16_t in[4] = {};",
        "READ(x, in); int32_t a[8] = {}; ROOM(y);\nif (in[0] * in[1]) WRITE(y, a); //!",
    ),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusal_names_the_line_and_the_rule(tmp_path, reason):
    path = tmp_path / "bad.cpp"
    path.write_text(REFUSALS[reason])
    (line,) = [number for number, text in enumerate(REFUSALS[reason].split("\n"), 1) if text.endswith("//!")]
    with pytest.raises(LoweringError) as refusal:
        lower(path)
    assert str(refusal.value).startswith(f"{path}:{line}: {reason}")


def test_lines_survive_comments_includes_and_macros_that_span_lines(tmp_path):
    header = tmp_path / 'a "quoted"\n100%41 \\ folder' / "sizes.h"
    header.parent.mkdir()
    header.write_text("/* two\nlines */\n#ifdef FAST\n#error\n#else\nconst int N = 1 / 1;\n#endif\n")
    path = tmp_path / "bad.cpp"
    source = bad("out[0] = 1 / 0;", "RAM(INT(3 +\n4), ram,\n[N], 1);", '#include "sizes.h"')
    path.write_text(source.replace("Stream<int16_t, 4> &x", "Stream<int16_t,\n4>\n&x"))
    with pytest.raises(LoweringError) as refusal:
        lower(path, [header.parent])
    assert refusal.value.where == (str(path), path.read_text().split("\n").index("out[0] = 1 / 0;") + 1)
    header.write_text(header.read_text().replace("1 / 1", "1 / 0"))
    with pytest.raises(LoweringError) as refusal:
        lower(path, [header.parent])
    assert refusal.value.where == (str(header), 6)


def test_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="Cannot read the kernel source"):
        lower(tmp_path / "absent.cpp")
