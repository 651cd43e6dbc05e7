"""Defines C's integer types and literals, and the types that promise a range."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from gradchain.hwgen.frontend.errors import RuleError


def limits(bits: int, signed: bool) -> tuple[int, int]:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)


def bits_for(lo: int, hi: int) -> int:
    """Returns the width that holds a range: two's complement if it goes below zero, else unsigned."""
    if lo >= 0:
        return max(1, hi.bit_length())
    return 1 + max((~lo).bit_length(), max(hi, 0).bit_length())


@dataclass(frozen=True)
class IntegerType:
    name: str = field(compare=False)
    lo: int
    hi: int
    promised: bool = False

    @cached_property
    def bits(self) -> int:
        return bits_for(self.lo, self.hi)

    @cached_property
    def promoted(self) -> "IntegerType":
        """Returns the type in which a value of this type computes."""
        if INT.holds(self.lo, self.hi):
            return INT
        return TYPES["int64_t"] if self.promised else self

    def holds(self, lo: int, hi: int) -> bool:
        return self.lo <= lo and hi <= self.hi


BOOL = IntegerType("bool", 0, 1)
INT = IntegerType("int", *limits(32, True))
TYPES = {"bool": BOOL, "int": INT} | {
    name: IntegerType(name, *limits(bits, signed))
    for bits in (8, 16, 32, 64)
    for name, signed in ((f"int{bits}_t", True), (f"uint{bits}_t", False))
}


def promise(macro: str, size: int) -> IntegerType:
    most = {"INT": 64, "UINT": 63, "COUNTER": 1 << 63}[macro]
    if not 1 <= size <= most:
        raise RuleError(f"{macro} takes 1 to {most}, not {size}")
    lo, hi = (0, size - 1) if macro == "COUNTER" else limits(size, macro == "INT")
    return IntegerType(f"{macro}({size})", lo, hi, promised=True)


def common_type(left: IntegerType, right: IntegerType) -> IntegerType:
    """Applies C's usual conversions to two promoted types: the wider wins, and then the unsigned."""
    return left if left.hi >= right.hi else right


def literal(text: str) -> tuple[int, IntegerType]:
    found = re.fullmatch(r"(0x[0-9a-f]+|0b[01]+|0[0-7]*|[1-9]\d*)(u?l{0,2}|l{1,2}u)", text.lower())
    if not found:
        raise RuleError(f"{text} is not an integer")
    digits, suffix = found.groups()
    value = int(digits, 8) if digits.isdigit() and digits[0] == "0" else int(digits, 0)
    # Only a decimal literal skips the unsigned types on its way to one that holds it.
    signs = ["u"] if "u" in suffix else ["", "u"] if digits[0] == "0" else [""]
    for bits in (64,) if "l" in suffix else (32, 64):
        for sign in signs:
            if (kind := TYPES[f"{sign}int{bits}_t"]).holds(value, value):
                return value, kind.promoted
    raise RuleError(f"{text} does not fit in 64 bits")
