"""Turns arrays of images, as people lay them out, into what the network takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data.labels import Where
from gradchain.host.data.options import Bits, Resize
from gradchain.host.data.pictures import Pictures, resized, too_shallow
from gradchain.host.data.rows import Rows, parts_of
from gradchain.hwgen.graph import Network, Shape
from gradchain.hwgen.support.errors import InputError


def as_input(
    images: NDArray[Any], network: Network, resize: Resize | None, bits: Bits, where: Where
) -> NDArray[Any]:
    """Returns pixels with that many bits or finite floats, of the network's size, with channels last."""
    shape = Shape(*network.input_shape)
    if (network.real_targets or bits == 16) and shape.pixels == 1 and images.dtype.kind in "bui":
        images = images.astype(np.float64)  # a vector's whole numbers are counts, and not pixels
    if shape.size == 1 and images.ndim == 1:
        images = images[:, None]
    images = _checked(images, bits, where)
    if (laid_out := _channels_last(images, shape)) is not None:
        return laid_out
    if resize and (laid_out := _of_any_size(images, shape.channels)) is not None:
        return resized(laid_out, shape, resize)
    raise InputError(
        f"{where(0)} has shape {images.shape[1:]}, but {network.name} takes samples of {shape}. "
        f"Give samples of that shape{'' if resize else ', set resize to crop or stretch'}, "
        "or use a model that fits the data."
    )


def are_deep(images: Rows) -> bool:
    """Says whether they are all 16-bit pixels. An array's whole numbers are bytes if they all fit one."""
    if isinstance(images, Pictures):
        return images.are_deep()
    may_be = images.dtype.kind == "u" and images.dtype.itemsize == 2 and bool(images.shape)
    return may_be and any((images[part] > 255).any() for part in parts_of(images))


def _checked(images: NDArray[Any], bits: Bits, where: Where) -> NDArray[Any]:
    if images.dtype == np.uint8 and bits == 16:
        raise too_shallow(where(0))
    if images.dtype == np.uint8 or not images.size:
        return images
    if images.dtype.kind not in "buif":
        raise InputError(
            f"{where(0)} holds {images.dtype}, not real numbers. Convert it to float32 or uint8."
        )
    rows = images.reshape(len(images), -1)
    if images.dtype.kind == "f":
        if not (finite := np.isfinite(rows).all(axis=1)).all():
            raise InputError(
                f"{where(int(finite.argmin()))} holds NaN or infinity. "
                "Remove that sample or fill in its values."
            )
        return images
    kind = np.iinfo(np.uint16 if bits == 16 else np.uint8)
    if (beyond := (rows.min(axis=1) < 0) | (rows.max(axis=1) > kind.max)).any():
        sample = int(beyond.argmax())
        raise InputError(
            f"{where(sample)} holds integers from {rows[sample].min()} to {rows[sample].max()}, which are "
            f"not {'16-bit pixels' if bits == 16 else 'bytes'}. Give all of the images one type: uint8, "
            "uint16, or floats of about -1 to 1."
        )
    return images.astype(kind.dtype)


def _channels_last(images: NDArray[Any], shape: Shape) -> NDArray[Any] | None:
    """Where both orders fit, channels come first, as in the network's input shape."""
    channels, height, width = shape
    given = images.shape[1:]
    if given == shape:
        return images.transpose(0, 2, 3, 1)
    if given == (height, width, channels):
        return images
    # With one channel or one pixel there is only one order.
    if (channels == 1 and given == (height, width)) or (
        1 in (channels, shape.pixels) and given == (shape.size,)
    ):
        return images.reshape(-1, height, width, channels)
    return None


def _of_any_size(images: NDArray[Any], channels: int) -> NDArray[Any] | None:
    if images.ndim == 3 and images.size:
        return images[..., None]
    if images.ndim == 4 and images.size:
        for count in (channels, 1):
            if images.shape[1] == count:
                return images.transpose(0, 2, 3, 1)
            if images.shape[3] == count:
                return images
    return None
