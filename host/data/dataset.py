"""A data set, checked against the network that it will train."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradchain.host.data.files import ARRAY_NAMES, Arrays, pick_arrays, read_arrays
from gradchain.host.data.samples import Normalisation, Samples
from gradchain.hwgen.batch import Integers
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph import Network, Shape

# `digits`, a path, or x_train, y_train, x_test and y_test: by name, or in that order.
DataSource = str | os.PathLike[str] | Mapping[str, ArrayLike] | Sequence[ArrayLike]


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Samples
    test: Samples


def load_data(source: DataSource, network: Network) -> Dataset:
    name, arrays = _read(source)
    x_train, x_test = (_images(f"{name}: {key}", arrays[key], network) for key in ("x_train", "x_test"))
    if (x_train.dtype == np.uint8) != (x_test.dtype == np.uint8):
        raise InputError(
            f"{name}: x_train holds {x_train.dtype} and x_test {x_test.dtype}, but bytes are normalised "
            "and floats are not. Give both the same type."
        )
    y_train, y_test = (
        _labels(f"{name}: {key}", arrays[key], len(images), network)
        for key, images in (("y_train", x_train), ("y_test", x_test))
    )
    normalisation = Normalisation.of(x_train) if x_train.dtype == np.uint8 else None
    return Dataset(name, Samples(x_train, y_train, normalisation), Samples(x_test, y_test, normalisation))


def _read(source: DataSource) -> tuple[str, Arrays]:
    if isinstance(source, str):
        return source, read_arrays(source)
    if isinstance(source, os.PathLike):
        return os.fspath(source), read_arrays(Path(source))
    if isinstance(source, Sequence) and len(source) == len(ARRAY_NAMES):
        source = dict(zip(ARRAY_NAMES, source, strict=True))
    if not isinstance(source, Mapping):
        raise InputError(
            f"Cannot take data from this {type(source).__name__}. Give `digits`, a path, or four arrays: "
            f"{', '.join(ARRAY_NAMES)}."
        )
    return "data", pick_arrays("data", source)


def _images(what: str, array: NDArray[Any], network: Network) -> NDArray[Any]:
    if array.size == 0:
        raise InputError(f"{what} is empty. Give it one or more samples.")
    images = _channels_last(what, array, network)
    if images.dtype.kind not in "buif":
        raise InputError(f"{what} holds {images.dtype}, not real numbers. Convert it to float32 or uint8.")
    # A NaN or an infinity shows in these, at no cost in memory.
    low, high = images.min(), images.max()
    if images.dtype.kind != "f":
        if low < 0 or high > np.iinfo(np.uint8).max:
            raise InputError(
                f"{what} holds integers from {low} to {high}, which are not bytes. "
                "Convert them to floats of about -1 to 1."
            )
        return images.astype(np.uint8, copy=False)
    if not np.isfinite([low, high]).all():
        sample = np.isfinite(images).all(axis=(1, 2, 3)).argmin()
        raise InputError(f"{what}[{sample}] holds NaN or infinity. Remove that sample or fill in its values.")
    return images


def _channels_last(what: str, array: NDArray[Any], network: Network) -> NDArray[Any]:
    """Where both orders fit, channels come first, as in the network's input shape."""
    shape = Shape(*network.input_shape)
    channels, height, width = shape
    given = array.shape[1:]
    if given == shape:
        return array.transpose(0, 2, 3, 1)
    if given == (height, width, channels):
        return array
    # With one channel or one pixel there is only one order.
    if (channels == 1 and given == (height, width)) or (
        1 in (channels, shape.pixels) and given == (shape.size,)
    ):
        return array.reshape(-1, height, width, channels)
    raise InputError(
        f"{what} has shape {array.shape}, but {network.name} takes samples of {shape}. "
        f"Give an array of shape (N, {channels}, {height}, {width}), or a model that fits the data."
    )


def _labels(what: str, array: NDArray[Any], count: int, network: Network) -> Integers:
    allowed = f"a whole number from 0 to {network.classes - 1}"
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{what} has shape {array.shape}, but there are {count} images. Give each one label, {allowed}."
        )
    if array.dtype.kind not in "buif":
        raise InputError(f"{what} holds {array.dtype}, not numbers. Make each label {allowed}.")
    labels = array.reshape(count)
    valid = np.isin(labels, np.arange(network.classes))
    if not valid.all():
        sample = valid.argmin()
        raise InputError(
            f"{what}[{sample}] is {labels[sample]}, but {network.name} has {network.classes} classes. "
            f"Make each label {allowed}."
        )
    return labels.astype(np.int64)
