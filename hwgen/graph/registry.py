"""Finds layer types and losses by the names that stored networks give them."""

import inspect
import os
import pkgutil
from functools import cached_property
from importlib import import_module
from typing import Generic, TypeVar

from gradchain.hwgen.support.errors import InputError

# It lists users' modules, with commas between them, for processes that would not import them otherwise.
PLUGINS = "GRADCHAIN_PLUGINS"

Entry = TypeVar("Entry")
Own = TypeVar("Own", bound=type)


class Registry(Generic[Entry]):
    """Holds classes by their `kind`. Every module of `package` is imported before the first look-up."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._entries: dict[str, type[Entry]] = {}

    def register(self, entry: Own) -> Own:
        """Decorates a class, and refuses one that is unfinished."""
        if inspect.isabstract(entry):
            missing = ", ".join(sorted(vars(entry)["__abstractmethods__"]))
            raise TypeError(f"{entry.__name__} is unfinished. Define its {missing}.")
        if not isinstance(kind := vars(entry).get("kind"), str):
            raise TypeError(f"{entry.__name__} has no kind of its own. Give it one, as text.")
        # A module that is run again, as in a notebook, replaces its own classes.
        if (taken := self._entries.get(kind, entry)).__module__ != entry.__module__ or (
            taken.__name__ != entry.__name__
        ):
            raise TypeError(f"{taken.__name__} already has the kind {kind!r}. Give {entry.__name__} another.")
        self._entries[kind] = entry
        return entry

    @cached_property
    def kinds(self) -> dict[str, type[Entry]]:
        for module in pkgutil.iter_modules(import_module(self._package).__path__):
            import_module(f"{self._package}.{module.name}")
        return self._entries

    def all(self) -> list[type[Entry]]:
        """Returns them in the order of their kinds, which does not depend on what was imported first."""
        return [self.kinds[kind] for kind in sorted(self.kinds)]


def import_plugins() -> None:
    """It runs as a model or a stored network is read. By then, all that a plugin imports is ready."""
    for name in os.environ.get(PLUGINS, "").replace(",", " ").split():
        try:
            import_module(name)
        except ImportError as error:
            raise InputError(
                f"{PLUGINS} names {name}, which cannot be imported ({error}). Put its folder in PYTHONPATH."
            ) from None
