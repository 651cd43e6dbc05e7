"""A folder with one folder of images for each class."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gradchain.host.data.labels import Named
from gradchain.host.data.options import Resize
from gradchain.host.data.pictures import Pictures, is_picture
from gradchain.host.data.rows import Labelled
from gradchain.hwgen.graph import Shape

# Words in the names of a data set's parts.
TRAINING, TESTING, _VALIDATION = "train(ing)?", "test(ing)?", "val(id|idation)?"
_MOST_PARTS = 4  # more folders than this are classes, whatever some of them are called


def names_part(name: str, words: str) -> bool:
    """As `train` does in `train`, `seg_train` and `Train set.csv`."""
    return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()))


def read_class_folders(root: Path, shape: Shape, resize: Resize | None) -> list[Labelled]:
    """Nothing, unless two or more class folders have images in them."""
    inside = sorted((path for path in _shown(root) if path.is_dir()), key=lambda path: len(path.name))
    training = [path for path in inside if names_part(path.name, TRAINING)]
    testing = [path for words in (TESTING, _VALIDATION) for path in inside if names_part(path.name, words)]
    # A class may be called `train` or `train station`, too.
    split = training and (training[0].name.lower() in ("train", "training") or testing or len(inside) == 1)
    train = _read(training[0], shape, resize, fewest=2) if split else None
    if not train:
        are_parts = training and testing and len(inside) <= _MOST_PARTS
        whole = None if are_parts else _read(root, shape, resize, fewest=2)
        return [whole] if whole else []
    # Contests ship a test folder with no classes in it, beside a validation folder that has them.
    test = next(filter(None, (_read(path, shape, resize, fewest=1) for path in testing)), None)
    return [train, test] if test else [train]


def _read(folder: Path, shape: Shape, resize: Resize | None, *, fewest: int) -> Labelled | None:
    files: list[str] = []
    sizes: Counter[str] = Counter()
    strays: list[str] = []
    for entry in _shown(folder):
        if not entry.is_dir():
            strays.append(entry.name)
            continue
        name = entry.name
        for file in _files(entry):
            picture = is_picture(file)
            (files if picture else strays).append(file.removeprefix(f"{folder}{os.sep}"))
            sizes[name] += picture
        if not sizes[name]:
            strays.append(f"{name}/")
            sizes.pop(name, None)
    if len(sizes) < fewest:
        return None
    note = f"{folder}: passed over {len(strays):,} that are not images in a class folder, as {strays[:3]}."
    labels = Named(np.repeat(np.arange(len(sizes), dtype=np.int32), list(sizes.values())), list(sizes))
    images = Pictures(str(folder), files, shape, resize)
    return Labelled(images, labels, str(folder), str(folder), (note,) if strays else ())


def picture_files(folder: Path) -> list[str]:
    """At any depth, in the order of their paths."""
    return list(filter(is_picture, _files(folder)))


def _shown(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not _hidden(path.name))


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Links are followed, unless they lead round in a circle."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as entries:
        found = sorted((entry.path, entry.is_dir()) for entry in entries if not _hidden(entry.name))
    for path, is_folder in found:
        yield from _files(Path(path), (*above, real)) if is_folder else (path,)
