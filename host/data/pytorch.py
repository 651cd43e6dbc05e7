"""Reads PyTorch's Datasets and DataLoaders, and whatever behaves like them. PyTorch itself is never imported.

They are read on the caller's thread, since their code may use global generators or fork workers.
The device has earlier batches to work on meanwhile.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gradchain.host.data.images import are_deep, as_input
from gradchain.host.data.labels import Classes, is_text, number_in, texts
from gradchain.host.data.options import Bits, Resize
from gradchain.host.data.pictures import pixels_of
from gradchain.host.data.randomness import Randomness
from gradchain.host.data.samples import Samples, bits_of
from gradchain.host.data.split import Batches, Traversal
from gradchain.hwgen.graph import Shape
from gradchain.hwgen.support.errors import InputError

IMAGE_KEYS = ("pixel_values", "image", "images", "img", "x")
_LABEL_KEYS = ("label", "labels", "target", "y")
_DEPTHS_LOOKED_AT = 256

Sample = tuple[str, Any, Any]  # where it came from, its image and its label


def as_array(values: Any, what: str) -> NDArray[Any]:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if str(values.dtype) == "torch.bfloat16":  # NumPy has no such type
            values = values.float()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"Cannot read {what} ({error}). Give rectangular arrays of numbers.") from None


def is_dataset(source: object) -> bool:
    if isinstance(source, str | bytes | Mapping) or hasattr(source, "__array__"):
        return False
    if type(source) in (list, tuple):
        assert isinstance(source, Sequence)
        return bool(source) and all(isinstance(item, tuple | Mapping) for item in source[:4])
    return isinstance(source, Iterable) or hasattr(source, "__getitem__")


def is_indexed(source: object) -> bool:
    """Says whether its samples can be asked for by number."""
    return (
        hasattr(source, "__getitem__") and isinstance(source, Sized) and not _is_a(source, "IterableDataset")
    )


def _is_a(source: object, kind: str) -> bool:
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(source, getattr(module, kind))


@dataclass(frozen=True)
class TorchSplit:
    name: str
    source: Any
    classes: Classes
    resize: Resize | None
    bits: Bits = 16  # so that nothing is cut down or refused until the training set's depth is known
    foreign = True

    def __post_init__(self) -> None:
        if isinstance(self.source, Iterator) and not _is_a(self.source, "IterableDataset"):
            raise InputError(
                f"{self.name} can be gone through only once. Give a Dataset, a DataLoader, or an object "
                "whose __iter__ starts afresh."
            )

    @property
    def count(self) -> int | None:
        source = self.source
        if is_indexed(source):
            return len(source)
        plain_loader = _is_a(source, "DataLoader") and source.batch_size is not None
        if (
            plain_loader
            and not _is_a(source.dataset, "IterableDataset")
            and isinstance(source.sampler, Sized)
        ):
            return len(source) * int(source.batch_size) if source.drop_last else len(source.sampler)
        return None

    @property
    def own_names(self) -> tuple[str, ...] | None:
        """Returns what its label numbers mean, if it has `classes` as torchvision's data sets do."""
        owner = self.source
        while not hasattr(owner, "classes") and hasattr(owner, "dataset"):  # a DataLoader or a Subset
            owner = owner.dataset
        names = getattr(owner, "classes", None)
        return tuple(map(str, names)) if isinstance(names, list | tuple) else None

    def found_classes(self, most: int) -> Classes:
        """Returns its own classes, or else the text labels among its first `most` samples."""
        network = self.classes.network
        if network.real_targets:
            return Classes(network)
        if self.own_names:
            return Classes(network, self.own_names, self.own_names)
        found: set[str] = set()
        for [(where, _, label)] in islice(self._groups(Traversal(1, shuffle=True)), most):
            if not is_text((label := as_array(label, where)).dtype):
                return Classes(network)
            found.update(texts(label))
        return Classes.named(network, self.name, found)

    def are_deep(self) -> bool:
        """Says whether its first images are all 16-bit pixels."""
        found = False
        for [(_, image, _)] in islice(self._groups(Traversal(1, shuffle=True)), _DEPTHS_LOOKED_AT):
            if bits_of(image) != 16:
                return False
            found = found or are_deep(image[None])
        return found

    def taking(self, classes: Classes, bits: Bits) -> "TorchSplit":
        """Gives it the training set's classes and depth. Its own names are matched to those classes."""
        own = self.own_names
        if own and (classes.names or None not in map(number_in, own)):
            classes = replace(classes, numbered_as=tuple(texts(np.array(own))))
        return replace(self, classes=classes, bits=bits)

    def batches(self, way: Traversal) -> Batches:
        return (self._batch(group) for group in self._groups(way))

    def _groups(self, way: Traversal) -> Iterator[list[Sample]]:
        return self._picked(way) if is_indexed(self.source) else self._streamed(way)

    def _picked(self, way: Traversal) -> Iterator[list[Sample]]:
        """Each batch has draws of its own, so a traversal can start anywhere."""
        for number, indices in enumerate(way.indices(len(self.source))):
            with Randomness([way.seed, way.epoch, way.start + number * way.size]).in_use():
                group = [self._sample(f"{self.name}[{i}]", self.source[i]) for i in indices.tolist()]
            yield group

    def _streamed(self, way: Traversal) -> Iterator[list[Sample]]:
        source = self.source
        batch_sampler = getattr(source, "batch_sampler", None)
        samplers = getattr(source, "sampler", None), batch_sampler, getattr(batch_sampler, "sampler", None)
        parts: list[Any] = [source, getattr(source, "dataset", None), *samplers]
        generators = [
            each for part in parts if hasattr(each := getattr(part, "generator", None), "get_state")
        ]
        for part in parts:
            if hasattr(part, "set_epoch"):
                part.set_epoch(way.epoch)
        randomness = Randomness([way.seed, way.epoch], generators)
        samples = islice(self._samples(batched=batch_sampler is not None), way.start, None)
        while True:
            with randomness.in_use():
                group = list(islice(samples, way.size))
            if not group:
                return
            yield group

    def _samples(self, *, batched: bool) -> Iterator[Sample]:
        for number, item in enumerate(self.source):
            where, images, labels = sample = self._sample(f"item {number} of {self.name}", item)
            if not batched and images.ndim < 4:
                yield sample
                continue
            if labels.shape[:1] != images.shape[:1]:
                raise InputError(
                    f"{where} has images of shape {images.shape} and labels of shape {labels.shape}. "
                    "Give each image one label."
                )
            yield from ((where, image, label) for image, label in zip(images, labels, strict=True))

    def _sample(self, where: str, item: Any) -> Sample:
        pair = []
        if isinstance(item, Mapping):
            for keys in (IMAGE_KEYS, _LABEL_KEYS):
                pair += [item[key] for key in keys if key in item][:1]
        elif isinstance(item, tuple | list):
            pair = list(item[:2])
        if len(pair) != 2:
            raise InputError(
                f"{where} is not an image with a label. Give pairs, or mappings with `image` and `label`."
            )
        image, label = pair
        if isinstance(image, Image.Image):
            image = pixels_of(image, where, Shape(*self.classes.network.input_shape), self.resize, self.bits)
        # Copied, since a source may fill the same buffer again.
        return where, as_array(image, where).copy(), as_array(label, where).copy()

    def _batch(self, group: list[Sample]) -> Samples:
        places, images, labels = zip(*group, strict=True)
        if len({(image.shape, image.dtype, label.shape) for _, image, label in group}) > 1:
            parts = [self._batch([sample]) for sample in group]
            if len({bits_of(part.images) for part in parts}) > 1:
                raise InputError(f"{self.name} mixes pixels and floats, near {places[0]}. Give one type.")
            return Samples.joined(parts)
        return Samples(
            as_input(np.stack(images), self.classes.network, self.resize, self.bits, places.__getitem__),
            self.classes.encode(np.stack(labels), lambda sample: f"The label of {places[sample]}"),
        )
