"""Decodes and resizes image files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from gradchain.host.data import depth
from gradchain.host.data.options import Bits, Resize
from gradchain.host.data.prefetch import prefetched
from gradchain.host.data.rows import FileRows, Indices, Rows, parts_of, size_of, spool
from gradchain.hwgen.graph import Shape
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.progress import CountProgress

_SUFFIXES = tuple(f".{end}" for end in "bmp gif jfif jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp".split())  # noqa: SIM905
# Whatever its name, a file meets only these decoders: some of Pillow's others run outside programs.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LARGEST_SPOOL = 2**30  # bytes


def is_picture(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


class Pictures:
    """Presents image files as the rows of an array, decoded when they are asked for."""

    def __init__(
        self, folder: str, files: Sequence[str], shape: Shape, resize: Resize | None, bits: Bits = 8
    ) -> None:
        self.shape: tuple[int, ...] = (len(files), *shape)
        self.dtype: np.dtype[Any] = np.dtype(np.uint16 if bits == 16 else np.uint8)
        self._folder, self._files, self._sample, self._resize = folder, files, shape, resize
        self._bits = bits

    def __getitem__(self, indices: Indices, /) -> NDArray[Any]:
        return np.stack([self._decode(self.path(index)) for index in indices.tolist()])

    def path(self, index: int) -> str:
        return os.path.join(self._folder, self._files[index])

    def with_bits(self, bits: Bits) -> "Pictures":
        return Pictures(self._folder, self._files, self._sample, self._resize, bits)

    def are_deep(self) -> bool:
        """Says whether every one has more than 8 bits."""
        for path in map(self.path, range(self.shape[0])):
            with _reading(path), Image.open(path, formats=_FORMATS) as picture:
                if not depth.is_deep(picture):
                    return False
        return True

    def _decode(self, path: str) -> NDArray[Any]:
        with _reading(path), Image.open(path, formats=_FORMATS) as picture:
            found = _pixels(picture, self._sample, self._resize, self._bits)
        if found.dtype != self.dtype:
            raise too_shallow(path)
        return found


def too_shallow(name: str) -> InputError:
    return InputError(
        f"{name} has 8 bits, but the training images have 16, and nothing says how the two scales compare. "
        "Give all of the images one depth."
    )


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise errors of many kinds
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is in no known format" if unknown else getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the image {name} ({cause}). Replace or remove it.") from None


def decoded_once(rows: Rows, progress: CountProgress) -> Rows:
    """Pictures go into a temporary file, unless they are too many. Other rows stay as they are."""
    if not isinstance(rows, Pictures) or size_of(rows) > _LARGEST_SPOOL:
        return rows

    def decoded() -> Iterator[bytes]:
        done = 0
        for images in prefetched(rows.__getitem__, parts_of(rows)):
            progress(done := done + len(images), rows.shape[0])
            yield images.tobytes()

    return FileRows(spool(decoded()), 0, rows.shape, rows.dtype)


def pixels_of(
    picture: Image.Image, name: str, shape: Shape, resize: Resize | None, bits: Bits
) -> NDArray[Any]:
    with _reading(name):
        picture.load()  # so that it is the same however often it is asked for
        return _pixels(picture, shape, resize, bits)


def _pixels(picture: Image.Image, shape: Shape, resize: Resize | None, bits: Bits) -> NDArray[Any]:
    """Returns it channels first, as a viewer shows it on white: in bytes, unless 16 `bits` can be had."""
    if shape.channels not in _MODES:
        raise InputError(
            f"The network takes {shape.channels} channels, but pictures give 1, 3 or 4. Give it arrays."
        )
    if depth.is_deep(picture) and (bits or depth.is_grey(picture)):
        deep = depth.levels(picture) if bits else depth.stored_grey(picture)
        if bits == 16:
            fitted = resized(depth.with_channels(deep, shape.channels)[None], shape, resize or "crop")[0]
            return np.asarray(fitted.round(), np.uint16).transpose(2, 0, 1)
        if bits == 8:
            depth.check_spares_low_byte(deep)
        top = (deep >> 8).astype(np.uint8)
        picture = Image.fromarray(top[..., 0] if top.shape[-1] == 1 else top)
    picture = ImageOps.exif_transpose(picture)
    if picture.has_transparency_data and shape.channels != 4:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = _fitted(picture.convert(_MODES[shape.channels]), shape, resize)
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


def resized(images: NDArray[Any], shape: Shape, resize: Resize) -> NDArray[Any]:
    """Takes and returns pixels or floats, with channels last. A lone channel is repeated."""
    planes = np.moveaxis(images if images.dtype == np.uint8 else images.astype(np.float32), -1, 1)
    fitted = np.array([[_fitted(Image.fromarray(p), shape, resize) for p in image] for image in planes])
    if images.dtype == np.uint16:
        fitted = fitted.round().astype(np.uint16)
    return np.moveaxis(fitted, 1, -1).repeat(shape.channels // images.shape[-1], axis=-1)


def _fitted(picture: Image.Image, shape: Shape, resize: Resize | None) -> Image.Image:
    size = (shape.width, shape.height)
    if picture.size == size:
        return picture
    if resize == "stretch":
        return picture.resize(size, Image.Resampling.BILINEAR)
    return ImageOps.fit(picture, size, Image.Resampling.BILINEAR)
