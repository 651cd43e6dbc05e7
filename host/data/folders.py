"""Reads a folder with one folder of images for each class."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from gradchain.host.data.labels import Named
from gradchain.host.data.options import Resize
from gradchain.host.data.pictures import Pictures, is_picture
from gradchain.host.data.rows import Labelled
from gradchain.hwgen.graph import Shape
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.wording import first_few

# Words in the names of a data set's parts.
TRAINING, TESTING = "train(ing)?|trainval|trn", "test(ing|s)?|tst"
_VALIDATION = "val(s|id|idate|idation|idating)?|dev|eval(uation)?|hold ?out|held ?out"
_PARTS = f"{TRAINING}|{TESTING}|{_VALIDATION}|unlabell?ed|pred(ict|iction|ictions)?"
_FILLERS = "(data)?set|data|split|images?|imgs?"
_ALSO_CLASSES = ("train", "valid", "dev", "pred")  # beside bus or invalid


def names_part(name: str, words: str) -> bool:
    """Finds a part's word, as `train` is in `seg_train`, `TrainImages`, `train2017` and `Train set.csv`."""
    return _beside(name, words) is not None


def _beside(name: str, words: str) -> str | None:
    """Returns what a name says besides that part of a data set, if it has the part's word."""
    spaced = " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    rest, count = re.subn(rf"\b({words})({_FILLERS})?\b", "", spaced)
    return " ".join(re.sub(rf"\b({_FILLERS})\b", "", rest).split()) if count else None


def read_class_folders(root: Path, shape: Shape, resize: Resize | None) -> list[Labelled]:
    """Returns nothing, unless two or more class folders have images in them."""
    inside = sorted((path for path in _shown(root) if path.is_dir()), key=lambda path: len(path.name))
    # Parts are named alike, as seg_train and seg_test are, and bullet train and test tube are not.
    rests = {path: rest for path in inside if (rest := _beside(path.name, _PARTS)) is not None}
    alike = Counter(rests.values())
    parts = [path for path, rest in rests.items() if not rest or alike[rest] > 1 or len(inside) == 1]
    training = [path for path in parts if names_part(path.name, TRAINING)]
    sets = {path: each for path in training if (each := _read(path, shape, resize, fewest=2))}
    if not sets:
        if len(inside) > 1 and (len(parts) > 1 or any(p.name.lower() not in _ALSO_CLASSES for p in parts)):
            raise InputError(
                f"{root} has {first_few([path.name for path in parts], 4)}, named as parts of a data set and "
                "not as classes. Put two or more class folders of images in a folder `train`."
            )
        whole = _read(root, shape, resize, fewest=2)
        return [whole] if whole else []
    chosen = next(iter(sets))
    if len(sets) > 1 and chosen.name.lower() not in ("train", "training"):
        raise InputError(f"{root} has several training sets, as {chosen.name}. Give one of them as the data.")
    # Contests ship a test folder with no classes in it, beside a validation folder that has them.
    testing = [path for words in (TESTING, _VALIDATION) for path in inside if names_part(path.name, words)]
    tests = (_read(path, shape, resize, fewest=1) for path in testing if path not in training)
    found = [sets[chosen], *islice(filter(None, tests), 1)]
    if others := [path.name for path in inside if str(path) not in (part.images_name for part in found)]:
        note = f"{root}: passed over the folder(s) {first_few(others, 4)}."
        found[0] = replace(found[0], notes=(*found[0].notes, note))
    return found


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
    """Lists them at any depth, in the order of their paths."""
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
