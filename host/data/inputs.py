"""Reads inputs with no labels, as users have them, for a prediction."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gradchain.host.data.files import read_path, reading
from gradchain.host.data.folders import picture_files
from gradchain.host.data.idx import read_idx_folder
from gradchain.host.data.images import are_deep, as_input
from gradchain.host.data.npz import input_name, is_zip, read_npz_inputs
from gradchain.host.data.options import Bits, DataOptions, Resize
from gradchain.host.data.pictures import Pictures, decoded_once, is_picture, pixels_of
from gradchain.host.data.pytorch import IMAGE_KEYS, as_array, is_indexed
from gradchain.host.data.rows import Indices, Rows, TableLayout, parts_of
from gradchain.host.data.samples import bits_of
from gradchain.host.data.tables import is_table, read_table_inputs
from gradchain.hwgen.graph import Network, Shape
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.paths import user_path
from gradchain.hwgen.support.progress import CountProgress, no_progress

_CHOICES = "Give image files or a folder of them, an .npz, an .npy, a .csv, or from Python an array."


@dataclass(frozen=True)
class Inputs:
    name: str
    rows: Rows
    network: Network
    resize: Resize | None
    bits: Bits
    files: tuple[str, ...] | None  # if they are images' files

    def __len__(self) -> int:
        return self.rows.shape[0]

    def take(self, indices: Indices) -> NDArray[Any]:
        """Returns them checked, with channels last."""
        return as_input(
            self.rows[indices], self.network, self.resize, self.bits, lambda i: f"{self.name}[{indices[i]}]"
        )

    def batches(self, size: int) -> Iterator[NDArray[Any]]:
        return (self.take(np.arange(at, min(at + size, len(self)))) for at in range(0, len(self), size))


def load_inputs(
    source: Any,
    network: Network,
    options: DataOptions,
    columns: Sequence[str] = (),
    progress: CountProgress = no_progress,
    bits: Bits | Literal["own"] = "own",
) -> Inputs:
    """Every input is checked. `columns` and `bits` are the headings and the depth that training had."""
    shape, name = Shape(*network.input_shape), "data"
    if isinstance(source, list | tuple) and source and all(map(_is_path, source)):
        source = source[0] if len(source) == 1 else list(map(os.fspath, source))
    rows: Rows
    if _is_path(source):
        name, rows = os.fspath(source), _read(source, network, options, columns)
    elif isinstance(source, list) and source and isinstance(source[0], str):
        if others := [file for file in source if not is_picture(file)]:
            raise InputError(
                f"{others[0]} is not an image. Give several images, or one file of another kind."
            )
        rows = Pictures("", [str(user_path(file)) for file in source], shape, options.resize)
    else:
        rows = _in_memory(source, shape, options.resize, 16 if bits == "own" else bits)
    if isinstance(rows, np.ndarray) and _is_one_sample(rows.shape, shape):
        rows = rows[None]
    if not rows.shape or not math.prod(rows.shape):
        raise InputError(f"{name} is empty. Give it one or more samples.")
    if bits == "own":
        bits = 16 if are_deep(rows) else 8
    files = None
    if isinstance(rows, Pictures):
        files, rows = tuple(map(rows.path, range(rows.shape[0]))), rows.with_bits(bits)
    inputs = Inputs(name, decoded_once(rows, progress), network, options.resize, bits, files)
    for part in parts_of(rows):
        inputs.take(part)
        progress(int(part[-1]) + 1, len(inputs))
    return inputs


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_one_sample(given: tuple[int, ...], shape: Shape) -> bool:
    if shape.pixels == 1:
        return given == ((shape.size,) if shape.size > 1 else ())
    return given in (shape, (*shape[1:], shape.channels)) or (shape.channels == 1 and given == shape[1:])


def _read(source: Any, network: Network, options: DataOptions, columns: Sequence[str]) -> Rows:
    if source == "digits":
        return read_path(source, network, options, TableLayout())[-1].images
    path, shape = user_path(source), Shape(*network.input_shape)
    with reading(path, _CHOICES):
        if path.is_dir():
            if found := read_idx_folder(path):
                return found[-1].images
            if files := picture_files(path):
                return Pictures("", files, shape, options.resize)
            raise InputError(f"{path} holds no images. {_CHOICES}")
        if is_picture(path.name):
            return Pictures("", [str(path)], shape, options.resize)
        if is_table(path.name):
            return read_table_inputs(path, network, options, TableLayout(tuple(columns)))
        if path.suffix.lower() == ".npy":
            return _read_npy(path)
        if not is_zip(path):
            raise InputError(f"{path} is of no known kind, or it was cut short. {_CHOICES}")
        return read_npz_inputs(path)


def _read_npy(path: Path) -> Rows:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged ({error}). Save an array of numbers with numpy.save.") from None


def _in_memory(source: Any, shape: Shape, resize: Resize | None, bits: Bits) -> NDArray[Any]:
    def array(item: Any) -> NDArray[Any]:
        if isinstance(item, Image.Image):
            return pixels_of(item, "in data", shape, resize, bits)
        return as_array(item, "data")

    def unlabelled(item: Any) -> NDArray[Any]:
        if isinstance(item, Mapping):
            item = next((item[key] for key in IMAGE_KEYS if key in item), item)
        elif (
            isinstance(item, tuple | list) and item and (isinstance(item[0], Image.Image) or np.ndim(item[0]))
        ):
            item = item[0]
        return array(item).copy()  # a source may fill the same buffer again

    if isinstance(source, Mapping):
        return array(source[input_name("data", source)])
    if isinstance(source, Image.Image | int | float) or hasattr(source, "__array__"):
        return array(source)
    if isinstance(source, list | tuple) and source and isinstance(source[0], list):
        return array(source)
    if is_indexed(source):
        items = [unlabelled(source[index]) for index in range(len(source))]
    elif hasattr(source, "__iter__"):
        items = [unlabelled(item) for item in source]
    else:
        raise InputError(f"Cannot take inputs from this {type(source).__name__}. {_CHOICES}")
    batched = getattr(source, "batch_sampler", None) is not None
    if {bits_of(item) for item in items} >= {8, 16}:  # one array would pass the bytes off as dark pixels
        raise InputError("data mixes images of 8 and 16 bits. Give all of the images one depth.")
    return as_array([row for item in items for row in item] if batched else items, "data")
