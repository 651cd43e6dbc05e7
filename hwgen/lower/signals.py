"""Works out which bits of each signal each stage needs.

Shifts, truncations and negations are only wiring, so they never get a signal: a use of one is a use
of some bits of the node beneath. A value is delayed only as far, and only as wide, as it is used.
"""

import re
from dataclasses import dataclass

from gradchain.hwgen.lower.node import WIRING, Node, Op

_DECIMAL_BITS = 20


@dataclass(frozen=True)
class Signal:
    """A signal is bits high..low of a node, as they are in one stage."""

    name: str
    high: int
    low: int

    @property
    def mask(self) -> int:
        return (2 << self.high) - (1 << self.low)

    @property
    def declaration(self) -> str:
        return (
            f"logic {self.name}" if self.high == self.low else f"logic [{self.high}:{self.low}] {self.name}"
        )

    def part(self, high: int, low: int) -> str:
        if (high, low) == (self.high, self.low):
            return self.name
        return f"{self.name}[{high}]" if high == low else f"{self.name}[{high}:{low}]"

    def parts(self, mask: int) -> list[str]:
        runs = re.finditer("1+", f"{mask:b}"[::-1])
        return [self.part(run.end() - 1, run.start()) for run in runs]


def literal(value: int, width: int) -> str:
    """Spells a value in decimal, unless it is so large that it is more likely a pattern of bits."""
    if width == 1:
        return f"1'b{value & 1}"
    if -(1 << min(width - 1, _DECIMAL_BITS)) < value < 0:
        return f"-{width}'d{-value}"
    value %= 1 << width
    return f"{width}'d{value}" if value < 1 << _DECIMAL_BITS else f"{width}'h{value:x}"


def negation(bit: str) -> str:
    return bit[1:] if bit.startswith("!") else f"!{bit}"


def concatenation(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else "{" + ", ".join(parts) + "}"


class Signals:
    """Records each use of a signal. Its width is known only after the last, so the text has placeholders."""

    def __init__(self) -> None:
        self.used: dict[Node, dict[int, int]] = {}  # Each stage has a mask of the bits in use.
        self.declared: dict[tuple[Node, int], Signal] = {}
        self._references: list[tuple[Node, int, int, int]] = []

    def bits(self, node: Node, low: int, count: int, stage: int) -> list[str]:
        """Returns the parts that make up some bits of a value, high first. Past its width is its sign."""
        if node.is_constant:
            return [literal(node.lo >> low, count)]
        width = node.width
        if low + count > width:
            inside = max(0, width - low)
            if node.lo >= 0:
                extension = literal(0, count - inside)
            else:
                (sign,) = self.bits(node, width - 1, 1, stage)
                extension = f"{{{count - inside}{{{sign}}}}}" if count - inside > 1 else sign
            return [extension, *(self.bits(node, low, inside, stage) if inside else [])]
        if node.op not in WIRING:
            masks = self.used.setdefault(node, {})
            masks[stage] = masks.get(stage, 0) | ((1 << count) - 1) << low
            self._references.append((node, stage, low + count - 1, low))
            return [f"`{len(self._references) - 1}`"]
        operand = node.operands[0]
        if node.op is Op.NOT:
            (bit,) = self.bits(operand, 0, 1, stage)
            return [negation(bit)]
        zeros = min(count, max(0, node.number - low))
        moved = self.bits(operand, low + zeros - node.number, count - zeros, stage) if zeros < count else []
        return [*moved, literal(0, zeros)] if zeros else moved

    def needed_from(self, node: Node, stage: int) -> int:
        """Returns the bits that this stage or a later one uses."""
        needed = 0
        for when, mask in self.used.get(node, {}).items():
            if when >= stage:
                needed |= mask
        return needed

    def resolve(self, text: str) -> str:
        return re.sub(r"`(\d+)`", self._reference, text)

    def _reference(self, placeholder: re.Match[str]) -> str:
        node, stage, high, low = self._references[int(placeholder[1])]
        return self.declared[node, stage].part(high, low)
