"""The errors by which the front end and the lowering refuse a kernel."""

from typing import NamedTuple

from gradchain.hwgen.errors import InputError


class Location(NamedTuple):
    file: str
    line: int


NOWHERE = Location("", 0)  # the place of logic that no statement spells out


class LoweringError(InputError):
    """The source breaks a rule for kernels, or uses something that the lowering does not model."""

    def __init__(self, where: Location, reason: str) -> None:
        super().__init__(where, reason)
        self.where, self.reason = where, reason

    def __str__(self) -> str:
        return f"{self.where.file}:{self.where.line}: {self.reason}"


class RuleError(Exception):
    """A breach found by code that does not know the line. The statement being run supplies it."""
