"""Exact mode: each check fires on the first bad value and not before, and correct kernels compute as in C."""

import re

import numpy as np
import pytest
from compilers import second_compiler
from emulator.designs import UNIT, exchange

from gradchain.hwgen.support.errors import RunError


@pytest.fixture(params=["first", pytest.param("second", marks=pytest.mark.slow)])
def compiler(request, monkeypatch):
    if request.param == "second":
        monkeypatch.setenv("CXX", second_compiler())


# Lane 0 picks a line and lane 1 is its operand. The first line of a step is line 7.
PROMISES = {
    "constants": "static inline int first(const int8_t w[2][3]) { return w[0][0]; } "
    "static inline int same(UINT(3) x) { return x; }",
    "state": "INT(5) small = 0; UINT(32) wide[2] = {0}; COUNTER(3) count = 0; int8_t plain[4] = {0}; "
    "RAM(INT(9), sums, [6][2], 1); RAM(int8_t, weights, [4][2][3], 3);",
    "step": """
        READ(in, beat); int pick = beat[0], x = beat[1];
        if (pick == 0) small = x;
        if (pick == 1) wide[1] += x;
        if (pick == 2) count++;
        if (pick == 3) beat[1] = same(x);
        if (pick == 4) sums[0][1] = x;
        if (pick == 5) beat[1] = sums[x][0];
        if (pick == 6) beat[1] = weights[0][x][0];
        if (pick == 7) plain[x] = 1;
        if (pick == 8) beat[1] = plain[0] >> x;
        if (pick == 9) weights[x][1][2] = 5;
        if (pick == 10) beat[1] = weights[x][1][2];
        if (pick == 11) beat[1] = first(weights[x]);
        WRITE(out, beat);
    """,
}
WAIT = [-1, 0]
TOO_SOON = "weights[2] is read 2 steps after it was written, but its declared distance is 3"
BREACHES = [
    ([[0, -16], [0, 15], [0, 16]], f"{UNIT}:8: 16 is outside the promised range -16..15"),
    ([[0, -17]], f"{UNIT}:8: -17 is outside the promised range -16..15"),
    (
        [[1, 2**31 - 1], [1, 2**31 - 1], [1, 1], [1, 1]],
        f"{UNIT}:9: {2**32} is outside the promised range 0..",
    ),
    ([[2, 0], [2, 0], [2, 0]], f"{UNIT}:10: 3 is outside the promised range 0..2"),
    ([[3, 7], [3, -1]], f"{UNIT}:11: -1 is outside the promised range 0..7"),
    ([[4, 255], [4, 256]], f"{UNIT}:12: 256 is outside the promised range -256..255"),
    ([[5, 5], [5, 6]], "address 6 of sums is outside 0..5"),
    ([[5, 0], [5, -1]], "address -1 of sums is outside 0..5"),
    ([[6, 1], [6, 2]], "lane 2 of weights is outside 0..1"),
    ([[7, 3], [7, -2]], f"{UNIT}:15: array index -2 is out of range"),
    ([[8, 31], [8, 32]], f"{UNIT}:16: shift count 32 is out of range"),
    ([[9, 2], [9, 2], [10, 1], WAIT, [10, 2], [9, 2], WAIT, [10, 2]], TOO_SOON),
    ([[9, 2], [11, 3], WAIT, [11, 2], [9, 2], WAIT, [11, 2]], TOO_SOON),
]


@pytest.mark.parametrize(("beats", "message"), BREACHES)
def test_a_broken_promise_names_the_kernel_the_place_and_the_value(start, compiler, beats, message):
    streams = start(exact=True, **PROMISES)
    exchange(streams, np.array(beats)[:-1])
    with pytest.raises(RunError, match="^" + re.escape(f"unit: {message}")):
        exchange(streams, beats[-1:])


def test_a_constant_is_held_to_its_promise(start):
    with pytest.raises(RunError, match=f"{UNIT}:2: 9 is outside the promised range 0..7"):
        exchange(start(exact=True, constants="const UINT(3) TABLE[2] = {7, 9};"), [[0, 0]])


def test_ram_starts_with_the_same_random_contents_each_time_and_within_its_type(start):
    design = {
        "step": "READ(in, beat); beat[1] = flags[beat[0]]; beat[0] = small[beat[0]]; WRITE(out, beat);",
        "state": "RAM(INT(3), small, [200], 1); RAM(bool, flags, [200], 1);",
    }
    addresses = [[address, 0] for address in range(200)]
    first, second = (exchange(start(exact=True, **design), addresses) for _ in range(2))
    assert set(first[:, 0]) == set(range(-4, 4))
    assert set(first[:, 1]) == {0, 1}
    assert np.array_equal(first, second)


@pytest.mark.parametrize("exact", [False, True], ids=["fast", "exact"])
def test_promised_integers_and_ram_compute_as_native_integers(start, compiler, exact):
    state = (
        "RAM(INT(48), sums, [4][2], 1); RAM(int32_t, words, [4][2], 1); COUNTER(4) at = 0; bool warm = false;"
    )
    step = """
        READ(in, beat);
        int8_t none = 0;
        int64_t before = warm ? (int64_t)sums[at][0] : 0;  // a comment: is it left alone?
        int32_t previous = !warm ? none : words[at][1];
        UINT(8) low = beat[0] & 255;
        INT(20) product = low * low;
        product -= low++;
        sums[at][0] = before + ((int64_t)beat[1] << 12);
        for (int l = 0; l < 2; l++) words[at][l] = beat[l];
        beat[0] = product + low;
        beat[1] = (before >> 16) + previous;
        if (NEXT(at, 4)) warm = true;
        WRITE(out, beat);
    """
    beats = np.random.default_rng(0).integers([0, -(2**28)], [255, 2**28], (40, 2))

    earlier = np.vstack([np.zeros((1, 4), int), beats[:-4, 1].reshape(-1, 4)])
    expected = [beats[:, 0] ** 2 + 1, ((earlier.cumsum(axis=0) >> 4) + earlier).ravel()]
    assert np.array_equal(exchange(start(step, state=state, exact=exact), beats), np.transpose(expected))


def test_whole_ram_words_go_to_and_from_streams(start):
    step = """
        if (NEXT(phase, 2)) { WRITE(out, words[1]); }
        else if (PEEK) { READ(in, words[1]); WRITE(out, words[1]); }
        else READ(in, words[1]);
    """
    state = "RAM(int32_t, words, [2][2], 1); COUNTER(2) phase = 0;"
    streams = start(step, state=state, constants="const bool PEEK = false;", exact=True)
    assert exchange(streams, [[1, 2], [3, 4]]).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(RunError, match=r"words\[1\] is read 0 steps after it was written"):
        exchange(start(step, state=state, constants="const bool PEEK = true;", exact=True), [[1, 2]])
