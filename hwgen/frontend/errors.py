"""Defines the errors by which the front end and the lowering refuse a kernel."""

from typing import NamedTuple

from gradchain.hwgen.support.errors import InputError


class Location(NamedTuple):
    file: str
    line: int


NOWHERE = Location("", 0)  # Logic that no statement spells out has this place.


class LoweringError(InputError):
    """The source breaks a rule for kernels, or uses something that the lowering does not model."""

    def __init__(self, where: Location, reason: str) -> None:
        super().__init__(where, reason)
        self.where, self.reason = where, reason

    def __str__(self) -> str:
        return f"{self.where.file}:{self.where.line}: {self.reason}"


class RuleError(Exception):
    """The code that found this breach does not know its line. The statement being run supplies it."""
