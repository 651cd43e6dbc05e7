"""Says what a piece of a design takes of a board."""

from collections.abc import Iterable

from gradchain.hwgen.kernels.stream import value

_NEARLY_NONE = 1e-9


@value
class Resources:
    dsp: int = 0
    bram: float = 0  # 36 Kb blocks
    uram: int = 0
    lut: int = 0
    dram: float = 0  # bytes a cycle
    update_dram: float = 0  # the same, while updates that are spread over samples run
    lent: float = 0  # 36 Kb blocks that any board may provide

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.dsp + other.dsp,
            self.bram + other.bram,
            self.uram + other.uram,
            self.lut + other.lut,
            self.dram + other.dram,
            self.update_dram + other.update_dram,
            self.lent + other.lent,
        )

    @staticmethod
    def total(parts: Iterable["Resources"]) -> "Resources":
        dsp = uram = lut = 0
        bram: float = 0
        dram = update_dram = lent = bram
        for part in parts:
            dsp += part.dsp
            bram += part.bram
            uram += part.uram
            lut += part.lut
            dram += part.dram
            update_dram += part.update_dram
            lent += part.lent
        return Resources(dsp, bram, uram, lut, dram, update_dram, lent)

    def __sub__(self, other: "Resources") -> "Resources":
        return self + other * -1

    def __mul__(self, factor: float) -> "Resources":
        return Resources(
            int(self.dsp * factor),
            self.bram * factor,
            int(self.uram * factor),
            int(self.lut * factor),
            self.dram * factor,
            self.update_dram * factor,
            self.lent * factor,
        )

    def at_least(self, other: "Resources") -> "Resources":
        return Resources(*map(max, vars(self).values(), vars(other).values()))

    def share_of(self, budget: "Resources") -> float:
        """Returns its share of whichever resource it takes most of."""
        return max(
            _NEARLY_NONE,
            self.dsp / max(budget.dsp, _NEARLY_NONE),
            self.bram / max(budget.bram, _NEARLY_NONE),
            self.lut / max(budget.lut, _NEARLY_NONE),
            self.dram / max(budget.dram, _NEARLY_NONE),
            self.update_dram / max(budget.update_dram, _NEARLY_NONE),
        )

    def fits(self, budget: "Resources") -> bool:
        return (
            self.dsp <= budget.dsp
            and self.bram <= budget.bram
            and self.uram <= budget.uram
            and self.lut <= budget.lut
            and self.dram <= budget.dram
            and self.update_dram <= budget.update_dram
        )
