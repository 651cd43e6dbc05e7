"""Seeds the generators that a user's data code draws from, and leaves the program's own draws alone."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np


class Randomness:
    """Keeps a private state for the global generators of Python, NumPy and PyTorch, and for `others`."""

    def __init__(self, seed: list[int], others: Sequence[Any] = ()) -> None:
        torch = sys.modules.get("torch")
        self._torch = [torch.default_generator, *others] if torch else []
        python, numpy, *rest = np.random.SeedSequence(seed).generate_state(2 + len(self._torch)).tolist()
        outside = self._read()
        random.seed(python)
        np.random.seed(numpy)
        for generator, number in zip(self._torch, rest, strict=True):
            generator.manual_seed(number)
        self._other = self._read()
        self._write(outside)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        outside = self._read()
        self._write(self._other)
        try:
            yield
        finally:
            self._other = self._read()
            self._write(outside)

    def _read(self) -> list[Any]:
        return [random.getstate(), np.random.get_state(), *(each.get_state() for each in self._torch)]

    def _write(self, states: list[Any]) -> None:
        random.setstate(states[0])
        np.random.set_state(states[1])
        for generator, state in zip(self._torch, states[2:], strict=True):
            generator.set_state(state)
