"""Loads a data set, and checks it against the network that it will train."""

import os
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data import notes, standardising
from gradchain.host.data.augment import augmented
from gradchain.host.data.images import are_deep
from gradchain.host.data.labels import Classes, number_in
from gradchain.host.data.options import Bits, DataOptions
from gradchain.host.data.pytorch import TorchSplit
from gradchain.host.data.rows import Labelled, TableLayout
from gradchain.host.data.samples import Normalisation, Samples
from gradchain.host.data.sources import DataSource, Found, find_sets, layout_of
from gradchain.host.data.split import Batches, Split, Traversal
from gradchain.host.data.stored import StoredSplit, classes_of, stored
from gradchain.host.data.survey import MOST_SAMPLES, Survey, survey
from gradchain.hwgen.graph import Network, Shape
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.progress import CountProgress, no_progress
from gradchain.hwgen.support.wording import printable


class Earlier(Protocol):
    """Holds what a run recorded of its training data."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def target_names(self) -> tuple[str, ...] | None: ...

    @property
    def class_names(self) -> tuple[str, ...] | None: ...

    @property
    def pixel_bits(self) -> Bits: ...


@dataclass(frozen=True)
class Dataset:
    name: str
    options: DataOptions
    train: Split
    test: Split | None
    survey: Survey  # of the training set
    test_survey: Survey | None
    normalisation: Normalisation | None
    target_normalisation: Normalisation | None
    class_names: tuple[str, ...] | None
    columns: tuple[str, ...]  # a table's headings
    target_names: tuple[str, ...] | None
    pixel_bits: Bits  # that images were read with
    notes: tuple[str, ...]  # what the user should know about how it was read

    @property
    def fingerprint(self) -> dict[str, int | str | None]:
        """Returns what a resume compares, by what a message calls each part."""
        parts: dict[str, int | str | None] = {}
        for role, found in (("training", self.survey), ("test", self.test_survey)):
            if found:
                parts[f"the number of {role} samples"] = found.count
                parts |= {f"the {role} {part}": digest for part, digest in found.digests.items()}
        return parts

    @property
    def count(self) -> int | None:
        """Counts the training samples in an epoch. A long stream may not say."""
        return self.survey.count

    def seen_labels(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Returns them as the loss sees them. Classes are kept in few bits, and devices take 64."""
        if targets := self.target_normalisation:
            return np.asarray((labels - targets.mean) / targets.deviation)
        return labels.astype(np.result_type(labels, np.int64))

    def peak(self) -> float:
        return replace(self.survey.extremes, normalisation=self.normalisation).peak()

    def batches(self, size: int, seed: int = 0, epoch: int = 0, start: int = 0) -> Batches:
        """Returns an epoch's training batches, from sample `start` on."""
        crop, flip = self.options.crop, self.options.flip
        with closing(
            self.train.batches(Traversal(size, seed, epoch, self.options.shuffle, start))
        ) as batches:
            for number, batch in enumerate(batches):
                if crop or flip:
                    batch = augmented(batch, crop, flip, [seed, epoch, start + number * size, 1])
                yield self._served(batch)

    def test_batches(self, size: int) -> Batches:
        if self.test:
            with closing(self.test.batches(Traversal(size))) as batches:
                yield from map(self._served, batches)

    def first(self, size: int, seed: int = 0) -> Samples:
        with closing(self.batches(size, seed)) as batches:
            return next(batches)

    def _served(self, batch: Samples) -> Samples:
        return Samples(batch.images, self.seen_labels(batch.labels), self.normalisation)


def load_data(
    source: DataSource,
    network: Network,
    options: DataOptions | None = None,
    test: DataSource | None = None,
    progress: CountProgress | None = None,
    like: Earlier | None = None,
) -> Dataset:
    """`test` replaces any test set that `source` holds. `like` fixes the columns, classes and depth."""
    options, read = options or DataOptions(), progress or no_progress
    shape = Shape(*network.input_shape)
    _check_crop(options.crop, shape)
    layout = TableLayout(like.columns, like.target_names or ()) if like else TableLayout()
    found = find_sets(source, "data", network, options, layout)
    layout = layout_of(found[0])
    if test is not None:
        found = [found[0], find_sets(test, "test_data", network, options, layout)[-1]]
    classes = _classes(found[0], network, like)
    bits = like.pixel_bits if like else _bits(found[0])
    splits = [_split(part, classes, options, bits, read) for part in found]
    said = [note for part in found if isinstance(part, Labelled) for note in part.notes]
    said += notes.on_class_names(classes.names or ())
    splits = _with_holdout(splits, options.holdout, said)
    surveys = [survey(split, shape.size, read) for split in splits]
    # Measurements in two tables share a scale, whether or not one has only small whole numbers.
    if shape.pixels > 1 or not all(isinstance(part, Labelled) and part.written_as_text for part in found):
        _check_same_type(splits, surveys)

    normalisation = _normalisation(splits[0], surveys[0], options, shape, said)
    targets = None
    if network.real_targets and options.standardise:
        targets = standardising.of_columns([surveys[0].labels])
    for split, each in zip(splits, surveys, strict=True):
        said += notes.on_repeating(split, each)
    tested = len(splits) > 1
    return Dataset(
        name=os.fspath(source) if isinstance(source, str | os.PathLike) else "data",
        options=options,
        train=splits[0],
        test=splits[1] if tested else None,
        survey=surveys[0],
        test_survey=surveys[1] if tested else None,
        normalisation=normalisation,
        target_normalisation=targets,
        class_names=classes.names,
        columns=layout.values,
        target_names=layout.labels or None if network.real_targets else None,
        pixel_bits=bits,
        notes=tuple(said),
    )


def _check_crop(crop: int, shape: Shape) -> None:
    if crop >= min(shape.height, shape.width):
        raise InputError(
            f"crop is {crop}, which could move a {shape.height}x{shape.width} image out of sight. "
            "Give the most pixels that an image may move by, and not the size to cut out."
        )


def _check_same_type(splits: list[Split], surveys: list[Survey]) -> None:
    if len({each.bits for each in surveys}) > 1:
        kind = "16-bit pixels" if 16 in (each.bits for each in surveys) else "bytes"
        raise InputError(
            f"One of {splits[0].name} and {splits[1].name} holds {kind} and the other floats, but {kind} "
            "are normalised and floats are not. Give both the same type."
        )


def _normalisation(
    train: Split, found: Survey, options: DataOptions, shape: Shape, said: list[str]
) -> Normalisation | None:
    """Returns that of the inputs. Where the user chose none, any doubt about their scale joins `said`."""
    if given := options.normalisation(shape.channels, found.bits):
        return given
    if options.standardise:
        return standardising.of_inputs(train)
    if found.bits:
        return Normalisation.of(found.level_counts)
    if shape.pixels > 1:  # training gives each of a table's columns a scale of its own
        said += notes.on_size(found.extremes.peak())
    return None


def _classes(train: Found, network: Network, like: Earlier | None) -> Classes:
    """The training set's labels name the classes for both sets."""
    own = classes_of(train, network) if isinstance(train, Labelled) else train.found_classes(MOST_SAMPLES)
    if like is None:
        return own
    if like.class_names != (own.names and tuple(map(printable, own.names))):
        own = Classes(network, like.class_names)
    # A run has numbered its classes already, so numbers may stand for those that have other names.
    return own if _are_numbers(own.names) else replace(own, numbered_as=own.names)


def _are_numbers(names: tuple[str, ...] | None) -> bool:
    return None not in map(number_in, names or ())


def _bits(train: Found) -> Bits:
    return 16 if (are_deep(train.images) if isinstance(train, Labelled) else train.are_deep()) else 8


def _split(found: Found, classes: Classes, options: DataOptions, bits: Bits, read: CountProgress) -> Split:
    if isinstance(found, TorchSplit):
        return found.taking(classes, bits)
    # Outside PyTorch, a label 10 means the class that is called 10, wherever that one sorts.
    if _are_numbers(classes.names):
        classes = replace(classes, numbered_as=None)
    return stored(found, classes, options.resize, bits, read)


def _with_holdout(splits: list[Split], share: float | None, said: list[str]) -> list[Split]:
    train = splits[0]
    if len(splits) > 1 or not isinstance(train, StoredSplit):
        if share:
            cause = "has a test set already" if len(splits) > 1 else "is not split: use test_data"
            raise InputError(f"holdout is {share:g}, but the data {cause}. Leave holdout out.")
        return splits
    rest, held = train.divided(defaults.HOLDOUT if share is None else share)
    if not held.count:
        return splits
    said.append(
        f"The data has no test set, so {held.count:,} of its {train.count:,} samples are held out as one."
    )
    return [rest, held]
