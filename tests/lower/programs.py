"""Seeded random kernels that keep the rules and whose C++ has one meaning."""

import random

from gradchain.hwgen.boards import Packing
from gradchain.hwgen.render import render

DSP48E1 = Packing(17, 4)
TYPES = ["bool", "int", *(f"{sign}int{bits}_t" for bits in (8, 16, 32, 64) for sign in ("", "u"))]
OPERATORS = ["+", "-", "+", "-", "&", "|", "^", "^", "<", "<=", ">", ">=", "==", "!=", "&&", "||"]
LITERALS = [
    "0",
    "1",
    "7u",
    "255",
    "0x7fffffff",
    "0x80000000",
    "0xffffffffu",
    "2147483648",
    "5LL",
    "017",
    "-1",
]

# State and step, with a table and arithmetic in the loop that decides whether to read.
WINDOW = (
    f"const uint8_t NEEDS[200] = {{{', '.join(str(row * row % 7) for row in range(200))}}};"
    "COUNTER(200) y_at = 3; COUNTER(200) mark = 0; UINT(6) rows = 0;",
    """int16_t in[4] = {}; int32_t out[8] = {y_at, rows};
    bool enough = rows >= NEEDS[y_at], filling = rows < 20;
    rows += 2 * filling - (enough ? NEEDS[y_at] : 0);
    READ(x, in);
    if (filling) WRITE(y, out);
    if (enough) { if (NEXT(y_at, 200)) y_at = mark; }
    mark = in[0] & 127;""",
)


def kernel(name: str, state: str, step: str, file_scope: str = "") -> str:
    """Every case has the same streams, so that one bench drives them all."""
    return (
        f'#include "kernel.h"\n{file_scope}\n'
        f"void {name}(Stream<int16_t, 4> &x, Stream<int32_t, 8> &y) {{\n"
        f"{state}\nEVERY_CYCLE {{\n{step}\n}}\n}}\n"
    )


class _Writer:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.has_functions = False

    def expression(self, depth: int, names: list[str], array: str) -> str:
        rng = self.rng
        if depth == 0:
            leaves = [*rng.choices(names, k=5), f"({rng.randint(-200, 200)})", f"({rng.choice(LITERALS)})"]
            return rng.choice([*leaves, f"{array}[{rng.randrange(4)}]"])
        a, b, c = (self.expression(rng.randrange(depth), names, array) for _ in range(3))
        bound, kind = rng.randint(1, 300), rng.choice(TYPES)
        forms = [
            *(f"({a} {symbol} {b})" for symbol in rng.sample(OPERATORS, 10)),
            f"({a} + {b} - {c} + {bound})",
            f"({a} ^ {b} ^ {c})",
            f"({a} > {b} ? {a} : {b})",
            f"({a} < {b} ? {b} : {c})",
            f"({a} & 1 ? {b} : {c})",
            f"(2 > {rng.randrange(4)} ? {a} : {b})",
            f"({a} > {bound} ? {bound} : {a} < -{bound} ? -{bound} : {a})",
            f"({a} < 0 ? -{a} : {a})",
            f"({a} {rng.choice(['<<', '>>'])} {rng.randrange(32)})",
            f"({a} {rng.choice(['<<', '>>'])} ({b} & {rng.choice([3, 21, 31])}))",
            f"((int64_t){a} {rng.choice(['<<', '>>'])} ({b} & 63))",
            f"({a} * {rng.choice([3, -7, 100, 255, 4096, 0x9E3779B9])})",
            f"((uint16_t){a} {rng.choice('/%')} {1 << rng.randrange(6)})",
            f"(({kind}){a})",
            f"((INT(9))(int8_t){a} + (UINT(3))({b} & 7))",
            f"({rng.choice('-~!')}{a})",
            f"{array}[{a} & 3]",
            f"{array}[({rng.randrange(4)} {rng.choice('+-')} {a}) & 3]",
            f"{array}[2 {rng.choice('+-')} (COUNTER(2))({a} & 1)]",
            f"SHORT[{a} & 3]",
            f"GRID[{a} & 1][({b} & 1) + ({c} & 1)]",
            f"LONG[(uint8_t){a}]",
        ]
        if self.has_functions:
            forms += [f"blend({a}, {b}, {array})"] * 2
        return rng.choice(forms)

    def statement(self, depth: int, targets: list[str], names: list[str], array: str) -> str:
        rng = self.rng
        target, value = rng.choice(targets), self.expression(2, names, array)
        if depth and rng.random() < 0.4:
            sides = [self.statement(depth - 1, targets, names, array) for _ in range(3)]
            return f"if ({value} & 1) {{\n{sides[0]}\n{sides[1]}\n}}" + rng.choice(
                ["", f" else {{ {sides[2]} }}"]
            )
        index = self.expression(1, names, array)
        return rng.choice(
            [
                *(f"{target} {symbol}= {value};" for symbol in ("", "", "+", "-", "^")),
                f"{array}[{index} & 3] {rng.choice(['=', '+='])} {value};",
                f"{array}[{rng.randrange(4)}]{rng.choice(['++', '--'])};",
                f"for (int l = 0; l < 4; l++) {target} {rng.choice('+-^')}= {array}[l];",
                f"for (int l = 3; l >= 0; --l) if ({array}[l] {rng.choice('<>')} {target})"
                f" {target} = {array}[l];",
                f"turn({array}, {index});",
            ]
        )

    def section(self, targets: list[str], names: list[str], array: str) -> str:
        return "\n".join(self.statement(2, targets, targets + names, array) for _ in range(3))

    def table(self, kind: str, size: int, bits: int) -> str:
        return "{" + ", ".join(f"({kind}){self.rng.getrandbits(bits)}" for _ in range(size)) + "}"

    def program(self, name: str) -> str:
        rng, kind = self.rng, lambda: self.rng.choice(TYPES)
        file_scope = f"""
enum {{ WIDTH = {rng.randint(1, 5)}, HEIGHT }};
const int WORDS = {rng.choice([5, 8, 70])};
const int SUMS = {rng.choice([12, 67])};
const uint32_t SHORT[] = {self.table("uint32_t", 4, 32)};
const int8_t GRID[2][3] = {{{self.table("int8_t", 3, 8)}, {self.table("int8_t", 2, 8)}}};
const int16_t LONG[256] = {self.table("int16_t", 256, 16)};
static inline void turn(int16_t lanes[4], uint8_t by) {{
  int16_t copy[4] = {{}};
  for (int l = 0; l < 4; l++) copy[l] = lanes[(l + by) & 3];
  for (int l = 0; l < 4; l++) lanes[l] = copy[l];
}}
static inline {kind()} blend({kind()} p, {kind()} q, const int16_t lanes[4]) {{
  p = {self.expression(1, ["p", "q"], "lanes")};
  return {self.expression(1, ["p", "q"], "lanes")};
}}"""
        self.has_functions = True
        # Sections a, b and c feed only later ones, which keeps products and RAM reads out of loops.
        state = "\n".join(f"{kind()} {section}0 = {rng.randrange(2)};" for section in "abc")
        state += f"""
int16_t in[4] = {{0}};
int16_t held[4] = {{1, -2}};
COUNTER(WIDTH) column = 0;
COUNTER(HEIGHT + 3) row = 0;
COUNTER(WORDS) word = 0;
COUNTER(2) pass = 0;
COUNTER(SUMS) slot = 0;
bool filled = false, summed = false;
RAM({rng.choice(["int16_t", "INT(16)", "int64_t"])}, words, [WORDS][2][2], 1);
RAM(uint16_t, sums, [SUMS], 12);"""
        first, second = ["a0", "a1"], ["b0", "b1", "b2"]
        address, bank = (f"(uint8_t){self.expression(1, first, 'own')}" for _ in range(2))
        body = f"""
int16_t own[4] = {{in[0], in[1], in[2], in[3]}};
{kind()} a1 = in[0];
{self.section(first, ["row"], "own")}
int at = {address};
int lane = {bank} & 1;
int16_t got[4] = {{0}};
if (filled)
  for (int l = 0; l < 4; l++) got[l] = words[at < WORDS ? at : (int)word][(lane + l / 2) & 1][l % 2];
if (!filled || own[3] & 1) for (int l = 0; l < 2; l++) words[word][filled ? lane : (int)pass][l] = own[l];
if (NEXT(word, WORDS) && NEXT(pass, 2)) filled = true;
{kind()} b1 = ({kind()})a0 * ({kind()})got[1] + (int8_t)got[2] * (int8_t)in[2];
{kind()} b2 = got[0];
{self.section(second, first, "got")}
uint16_t total = (summed ? sums[slot] : 0) + b1 + got[3];
sums[slot] = total;
summed = NEXT(slot, SUMS) || summed;
{kind()} c1 = total;
{self.section(["c0", "c1"], second, "held")}
int32_t out[8] = {{(int32_t)a0, (int32_t)b0, (int32_t)c0, (int32_t)b1, (int32_t)c1, total}};
out[6] = (a0 ^ (int64_t)b1 ^ b2 ^ c1) >> 32;
out[7] = held[row & 3] + b2;
if (row != 1 || c0 & 1) WRITE(y, out);
if (NEXT(column, WIDTH) && NEXT(row, HEIGHT + (in[1] & 3))) a0 = 1;"""
        if rng.random() < 0.5:
            return kernel(name, state, "if (column != 1 || row == 0) READ(x, in);" + body, file_scope)
        return kernel(name, state, f"if (ROOM(y) && POLL(x, in)) {{{body}\n}} else IDLE();", file_scope)


def random_kernel(name: str, seed: int) -> str:
    return _Writer(seed).program(name)


def tile_kernel(name: str, m: int, n: int, k: int, packing: Packing = DSP48E1) -> str:
    """The product's packed tile, on a window that slides over the input."""
    sizes = f"const int TM = {m};\nconst int TN = {n};\nconst int TK = {k};\n"
    step = """
int16_t in[4];
READ(x, in);
for (int k = TK - 1; k >= 0; k--) {
  for (int m = 0; m < TM; m++) a[k][m] = k ? a[k - 1][m] : operand(in[m % 2] >> m / 2);
  for (int n = 0; n < TN; n++) b[k][n] = k ? b[k - 1][n] : operand(in[2 + n % 2] >> n / 2);
}
int32_t sums[TN][TM];
tile(a, b, sums);
int32_t out[8] = {};
for (int n = 0; n < TN; n++)
  for (int m = 0; m < TM; m++) out[(n * TM + m) % 8] ^= sums[n][m];
WRITE(y, out);"""
    operand = "static inline int8_t operand(int8_t value) { return value < -127 ? -127 : value; }"
    tile = render("include/tile.h.j2", packing=packing, bits=8)
    return kernel(name, "int8_t a[TK][TM] = {}, b[TK][TN] = {};", step, f"{sizes}{tile}\n{operand}")
