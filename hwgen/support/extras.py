"""Refuses work that needs an optional package."""

from importlib.util import find_spec
from typing import Literal

from gradchain.hwgen.support.errors import InputError

# Each extra is named after the module that it brings.
Extra = Literal["torch", "onnx", "tensorboard", "imagecodecs"]


def require_extra(extra: Extra, work: str) -> None:
    if not find_spec(extra):
        raise InputError(f"{work} needs {extra}. Run `pip install 'gradchain[{extra}]'`.")
