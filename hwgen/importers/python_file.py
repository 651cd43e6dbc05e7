"""Imports the module that a user's `file.py:callable` makes."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from traceback import extract_tb

import torch
from torch import nn

from gradchain.hwgen.graph.task import Task
from gradchain.hwgen.importers.model import Imported
from gradchain.hwgen.importers.torch_module import import_module
from gradchain.hwgen.support.errors import InputError


def import_python(path: Path, attribute: str, shape: tuple[int, ...], task: Task) -> Imported:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Name the Python file that defines the model.")
    with _as_a_script(path):
        with _blamed_on(path):
            names = runpy.run_path(str(path), run_name="gradchain_model")
        if not callable(maker := names.get(attribute)):
            own = (
                name for name, value in names.items() if getattr(value, "__module__", "") == names["__name__"]
            )
            raise InputError(
                f"{path} has no function or class named {attribute!r}. "
                f"Name one that returns a torch.nn.Module; it defines {', '.join(own) or 'none'}."
            )
        with _blamed_on(path):
            module = maker if isinstance(maker, nn.Module) else maker()
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{path}:{attribute} returned {type(module).__name__}. Return a torch.nn.Module."
            )
        # The class of a Sequential says nothing of the model.
        return import_module(module, shape, task, attribute if type(module) is nn.Sequential else "")


@contextmanager
def _as_a_script(path: Path) -> Iterator[None]:
    """It finds its neighbours, sees no arguments, and draws the same weights each time.

    What it prints goes to standard error, because standard output may be JSON.
    """
    search, arguments = sys.path, sys.argv
    sys.path, sys.argv = [str(path.resolve().parent), *search], [str(path)]
    try:
        with torch.random.fork_rng(devices=[]), redirect_stdout(sys.stderr):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        sys.path, sys.argv = search, arguments


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # the user's own code
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(path)]
        raise InputError(
            f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {str(error).rstrip('.')}. "
            "Make the file run, and its callable work without arguments."
        ) from error
