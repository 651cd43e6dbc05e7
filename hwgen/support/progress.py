"""Lets long work tell its caller how far it has come."""

from collections.abc import Callable

# Told how many parts are done, and how many there are.
CountProgress = Callable[[int, int], None]


def no_progress(*_: object) -> None:
    """Serves a caller who is not listening."""
