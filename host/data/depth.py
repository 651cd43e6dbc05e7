"""Reads image files with more than 8 bits in a channel, which Pillow would cut down or clip."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, PLANAR_CONFIGURATION

from gradchain.hwgen.support.extras import require_extra

WHITE = 2**16 - 1
_FAINT = 2**14  # a narrower range may be a 12- or 14-bit sensor's, and not a dark picture's
_LUMA = (0.299, 0.587, 0.114)  # as in Pillow's conversion to grey


def is_grey(picture: Image.Image) -> bool:
    """Says whether it is grey and deep. Pillow itself holds such pictures whole."""
    return picture.mode.startswith("I") or picture.mode == "F"


def is_deep(picture: Image.Image) -> bool:
    """Only the header is read. Colour counts only until Pillow has decoded it, and so cut it to 8 bits."""
    if is_grey(picture):
        return True
    if picture.mode not in ("RGB", "RGBA") or not (tiles := getattr(picture, "tile", None)):
        return False
    arguments = tiles[0][3]
    if picture.format == "PPM":
        return isinstance(arguments[-1], int) and arguments[-1] > 255
    return _tags(picture).get(BITSPERSAMPLE, (8,))[0] == 16 or str(arguments).endswith(";16B")


def levels(picture: Image.Image) -> NDArray[np.uint16]:
    """Returns it upright, with channels last, and scaled so that the file's brightest level is `WHITE`."""
    tags = _tags(picture)
    if not is_grey(picture):
        planes = [Image.fromarray(plane) for plane in np.moveaxis(np.atleast_3d(_colour(picture)), -1, 0)]
        for plane in planes:
            plane.info["exif"] = picture.getexif().tobytes()
        return np.dstack([np.asarray(ImageOps.exif_transpose(plane)) for plane in planes])
    grey = stored_grey(picture)
    if tags.get(BITSPERSAMPLE) == (12,):
        grey = np.round(grey * (WHITE / 4095)).astype(np.uint16)
    return ~grey if tags.get(PHOTOMETRIC_INTERPRETATION) == 0 else grey


def stored_grey(picture: Image.Image) -> NDArray[np.uint16]:
    grey = np.atleast_3d(np.asarray(ImageOps.exif_transpose(picture)))
    if picture.mode == "F" or grey.min() < 0 or grey.max() > WHITE:
        raise ValueError("its pixels are not whole numbers from 0 to 65,535")
    return grey.astype(np.uint16)


def with_channels(pixels: NDArray[np.uint16], channels: int) -> NDArray[np.float64]:
    """Returns grey, colour or colour with alpha. Without alpha, the picture lies on a white page."""
    has_alpha = pixels.shape[-1] in (2, 4)
    colour, alpha = (pixels[..., :-1], pixels[..., -1:]) if has_alpha else (pixels, WHITE)
    found = np.broadcast_to(colour, (*pixels.shape[:2], 3)).astype(np.float64)
    if channels == 4:
        return np.dstack([found, np.broadcast_to(alpha, (*pixels.shape[:2], 1))])
    found = WHITE - (WHITE - found) * (alpha / WHITE)
    return found if channels == 3 else (found * _LUMA).sum(axis=-1, keepdims=True)


def check_spares_low_byte(pixels: NDArray[np.uint16]) -> None:
    colour = pixels[..., :-1] if pixels.shape[-1] in (2, 4) else pixels
    if 0 < np.ptp(colour) < _FAINT and (colour % 257).any():
        raise ValueError(
            f"it has 16 bits but only spans {colour.min():,} to {colour.max():,}, which does not fit "
            "training images of 8 bits; give all of the images one depth"
        )


def _tags(picture: Image.Image) -> Any:
    return getattr(picture, "tag_v2", {})


def _colour(picture: Any) -> NDArray[np.uint16]:
    (decoder, _, offset, arguments), (width, height) = picture.tile[0], picture.size
    picture.fp.seek(0)
    content = picture.fp.read()
    if picture.format in ("PNG", "TIFF"):
        require_extra("imagecodecs", f"Reading a colour {picture.format} file of 16 bits")
        import imagecodecs

        if picture.format == "PNG":
            return np.asarray(imagecodecs.png_decode(content))
        found = np.asarray(imagecodecs.tiff_decode(content))
        found = np.moveaxis(found, 0, -1) if picture.tag_v2.get(PLANAR_CONFIGURATION) == 2 else found
        return found[..., : len(picture.mode)]
    count = height * width * 3
    if decoder == "ppm_plain":
        stored = np.array(content[offset:].split()[:count], np.uint16)
    else:
        stored = np.frombuffer(content, ">u2", count, offset)
    scaled = np.round(stored * (WHITE / arguments[-1])).clip(0, WHITE)
    return np.asarray(scaled, np.uint16).reshape(height, width, 3)
