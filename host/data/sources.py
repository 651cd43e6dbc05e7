"""Tells what form the data has, and finds its training and test sets."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from gradchain.host.data.files import read_path
from gradchain.host.data.labels import Classes
from gradchain.host.data.npz import ARRAY_NAMES, pick_arrays
from gradchain.host.data.options import DataOptions
from gradchain.host.data.pytorch import TorchSplit, as_array, is_dataset
from gradchain.host.data.rows import Labelled, TableLayout
from gradchain.hwgen.graph import Network
from gradchain.hwgen.support.errors import InputError


class _Indexable(Protocol):
    def __getitem__(self, index: int, /) -> Any: ...


# `digits`, a path, arrays, a PyTorch Dataset or DataLoader, or a pair of those: docs/data.md has each form.
DataSource = str | os.PathLike[str] | Iterable[Any] | _Indexable


Found = Labelled | TorchSplit


def find_sets(
    source: Any, name: str, network: Network, options: DataOptions, like: TableLayout
) -> list[Found]:
    """Returns the training set, and then any test set. A table is read `like` an earlier one."""
    if isinstance(source, str | os.PathLike):
        return [*read_path(source if isinstance(source, str) else Path(source), network, options, like)]
    if type(source) in (list, tuple):
        if len(source) == 2 and all(map(_is_a_set, source)):
            train = find_sets(source[0], name, network, options, like)[0]
            return [train, find_sets(source[1], "test_data", network, options, layout_of(train))[0]]
        if len(source) in (2, 4) and not is_dataset(source):
            source = dict(zip(ARRAY_NAMES, source, strict=False))
    if isinstance(source, Mapping):
        return [*pick_arrays(name, source, lambda key: as_array(source[key], f"{name}: {key}"))]
    if not is_dataset(source):
        raise InputError(
            f"Cannot take data from this {type(source).__name__}. Give `digits`, a path, a PyTorch Dataset "
            f"or DataLoader, or arrays: {', '.join(ARRAY_NAMES)}, of which the last two may be left out."
        )
    return [TorchSplit(name, source, Classes(network), options.resize)]


def layout_of(found: Found) -> TableLayout:
    return found.layout if isinstance(found, Labelled) else TableLayout()


def _is_a_set(part: Any) -> bool:
    """Tells a set from an array, and from one sample with its label."""
    if isinstance(part, tuple) and len(part) == 2 and hasattr(part[0], "__array__"):
        return hasattr(part[1], "__len__") and bool(as_array(part[1], "data").shape)
    return isinstance(part, str | os.PathLike) or is_dataset(part)
