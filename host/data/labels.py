"""Turns labels, as people write them, into what the loss takes."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data.rows import Indices
from gradchain.hwgen.graph import Network
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.wording import first_few

# Says, for a message, where a batch's sample came from.
Where = Callable[[int], str]

_MOST_NAMED = 12


class Named:
    """Presents text labels as the rows of an array, with each distinct one stored once."""

    def __init__(self, codes: Indices, names: Sequence[Any]) -> None:
        self._codes, self._names = codes, np.array(names)
        self.shape: tuple[int, ...] = codes.shape
        self.dtype: np.dtype[Any] = self._names.dtype

    def __getitem__(self, indices: Indices, /) -> NDArray[Any]:
        return self._names[self._codes[indices]]


def is_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OSTU"


def texts(labels: NDArray[Any]) -> list[str]:
    """Returns them in one spelling, since macOS writes an accent apart from its letter."""
    found = (x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in labels.ravel().tolist())
    return [unicodedata.normalize("NFC", text) for text in found]


def number_in(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None


@dataclass(frozen=True)
class Classes:
    """Takes labels as numbers, one-hot rows or text, and matches them by name. Or it takes real targets."""

    network: Network
    names: tuple[str, ...] | None = None  # without them, each class's name is its number
    numbered_as: tuple[str, ...] | None = None  # what a source's numbers stand for, if it says so itself

    @classmethod
    def named(cls, network: Network, what: str, found: Iterable[str]) -> "Classes":
        """Numbers them in sorted order, as torchvision's ImageFolder does."""
        names = tuple(sorted(set(found)))
        if len(names) > network.classes:
            raise InputError(
                f"{what} has {len(names):,} classes ({_some(names)}), but {network.name} has "
                f"{network.classes}. Give the network an output for each class."
            )
        return cls(network, names)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(self.network.classes)

    def encode(self, labels: NDArray[Any], where: Where) -> NDArray[Any]:
        if self.network.real_targets:
            return self._targets(labels, where)
        classes, row = self.network.classes, labels.shape[1:]
        allowed = f"a whole number from 0 to {classes - 1}"
        if is_text(labels.dtype) and row in ((), (1,)):
            return self._look_up(texts(labels), where)
        if labels.dtype.kind not in "buif" or row not in ((), (1,), (classes,)):
            raise InputError(
                f"{where(0)} is {labels.dtype} of shape {row}. Make each label {allowed}, "
                f"a class's name, or a one-hot row of {classes}."
            )
        if row == (classes,):
            valid = ((labels == 1).sum(axis=1) == 1) & ((labels == 0).sum(axis=1) == classes - 1)
            if not valid.all():
                raise InputError(f"{where(int(valid.argmin()))} is not one-hot. Give it one 1 among zeros.")
            labels = labels.argmax(axis=1)
        labels = labels.ravel()
        if self.names and not self.numbered_as:
            return self._look_up(texts(labels), where)
        valid = (labels >= 0) & (labels < classes) & (labels == np.floor(labels))
        if not valid.all():
            sample = int(valid.argmin())
            is_real = bool(np.floor(labels[sample]) < labels[sample])
            raise InputError(
                f"{where(sample)} is {labels[sample]}, but {self.network.name} has {classes} classes. "
                f"Make each label {allowed}." + " For real values, use --loss mse." * is_real
            )
        if (own := self.numbered_as) and own != self.names:
            numbers = labels.astype(int).tolist()
            return self._look_up([own[at] if at < len(own) else f"number {at}" for at in numbers], where)
        return labels.astype(self.dtype)

    def _targets(self, labels: NDArray[Any], where: Where) -> NDArray[np.float64]:
        outputs, row = self.network.classes, labels.shape[1:]
        if labels.dtype.kind not in "buif" or math.prod(row) != outputs:
            raise InputError(
                f"{where(0)} is {'text' if is_text(labels.dtype) else labels.dtype} of shape {row}, but "
                f"{self.network.name} predicts {outputs} value(s). Give each sample that many numbers, or "
                "for classes use the loss cross-entropy."
            )
        targets = labels.astype(np.float64).reshape(len(labels), outputs)
        if not (finite := np.isfinite(targets).all(axis=1)).all():
            raise InputError(f"{where(int(finite.argmin()))} holds NaN or infinity. Remove that sample.")
        return targets

    @cached_property
    def _numbers(self) -> dict[str | float | None, int]:
        """Maps each class's name, and the number that only its name spells, as 007 and 7.0 spell 7."""
        names = self.names or tuple(map(str, range(self.network.classes)))
        spellings = Counter(map(number_in, names))
        found: dict[str | float | None, int] = {}
        for number, name in enumerate(names):
            found[unicodedata.normalize("NFC", name)] = number
            if (value := number_in(name)) is not None and spellings[value] == 1:
                found[value] = number
        return found

    def _look_up(self, labels: list[str], where: Where) -> NDArray[Any]:
        numbers = self._numbers
        found = [numbers[label] if label in numbers else numbers.get(number_in(label)) for label in labels]
        if None in found:
            sample = found.index(None)
            known = _some(self.names) if self.names else f"0 to {self.network.classes - 1}"
            raise InputError(
                f"{where(sample)} has the class {labels[sample]!r}, which is not among the training set's "
                f"({known}). Give each label as the training set names it."
            )
        return np.array(found, self.dtype)


def _some(names: Sequence[str]) -> str:
    return first_few(list(map(repr, names)), _MOST_NAMED)
