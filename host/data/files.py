"""Tells what kind of data lies at a path, and reads it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gradchain.host.data.folders import TESTING, TRAINING, names_part, read_class_folders
from gradchain.host.data.idx import read_idx_folder
from gradchain.host.data.npz import is_zip, read_npz
from gradchain.host.data.options import DataOptions
from gradchain.host.data.rows import Labelled, TableLayout
from gradchain.host.data.tables import is_table, read_table
from gradchain.hwgen.graph import Network, Shape
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.paths import user_path

_CHOICES = "Give `digits`, a folder of class folders of images, a folder of IDX files, an .npz or a .csv."
_DIGITS_TEST_EVERY = 5


def read_path(
    source: str | Path, network: Network, options: DataOptions, like: TableLayout
) -> list[Labelled]:
    """Returns the training set, and then the test set if there is one."""
    if source == "digits":
        return _read_digits()
    path = user_path(source)
    with reading(path, _CHOICES):
        if path.is_dir():
            return _read_folder(path, network, options, like)
        if is_table(path.name):
            return [read_table(path, network, options, like)]
        if not is_zip(path):
            raise InputError(f"{path} is not an .npz or .csv file, or it was cut short. {_CHOICES}")
        return read_npz(path)


@contextmanager
def reading(path: Path, choices: str) -> Iterator[None]:
    """Refuses a path that is missing, or of which any part cannot be read."""
    try:
        if not path.exists():
            raise InputError(f"There is no data at {path}. {choices}")
        yield
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path} ({error.strerror}). Check its permissions."
        ) from None


def _read_folder(folder: Path, network: Network, options: DataOptions, like: TableLayout) -> list[Labelled]:
    if found := read_idx_folder(folder):
        return found
    if found := read_class_folders(folder, Shape(*network.input_shape), options.resize):
        return found
    tables = [path for path in folder.iterdir() if is_table(path.name) and not path.name.startswith(".")]
    train, test = ([path for path in tables if names_part(path.name, words)] for words in (TRAINING, TESTING))
    if len(train) == 1 and len(test) <= 1 and train != test:
        first = read_table(train[0], network, options, like)
        return [first, *(read_table(path, network, options, first.layout) for path in test)]
    raise InputError(
        f"{folder} holds neither IDX files, a train.csv, nor two or more class folders of images, directly "
        f"or in a folder `train`. {_CHOICES}"
    )


def _read_digits() -> list[Labelled]:
    # Importing scikit-learn takes about a second.
    from sklearn.datasets import load_digits  # type: ignore[import-untyped]

    digits = load_digits()
    images = digits.images.astype(np.uint8)
    test = np.arange(len(images)) % _DIGITS_TEST_EVERY == 0
    return [Labelled(images[part], digits.target[part], "digits", "digits") for part in (~test, test)]
