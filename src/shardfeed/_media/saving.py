"""Encodes pixels as files, and resizes picture files."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import simplejpeg

from .._arrays import Array
from . import modes, pillow, stored
from .batch import IDS, STORED, decode_image, header
from .picture import BadImage, Data, Size, stored_size

_LONGEST_JPEG_SIDE = 65_500
_LEAST_QUALITY_WITH_FULL_COLOUR = 90
_MOST_PNG_BANDS = {"uint8": 4, "uint16": 1, "bool": 1}  # Pillow can write no more than these.


def as_jpeg(pixels: Array, quality: int) -> bytes:
    if max(pixels.shape) > _LONGEST_JPEG_SIDE:
        raise BadImage("it is too long for a JPEG, so it needs store='png' (--store png)")
    if pixels.shape[2] == 1:
        return bytes(simplejpeg.encode_jpeg(pixels, quality, "GRAY", "Gray"))
    # At high quality, halving the colour's resolution would be the largest loss by far.
    subsampling = "444" if quality >= _LEAST_QUALITY_WITH_FULL_COLOUR else "420"
    return bytes(simplejpeg.encode_jpeg(pixels, quality, "RGB", subsampling))


def as_png(pixels: Array) -> bytes:
    bands = pixels.shape[2]
    if bands > _MOST_PNG_BANDS.get(pixels.dtype.name, 0):
        raise BadImage(f"it has {bands} bands of {pixels.dtype}, which cannot be written as a PNG")
    return png_of(pixels)


def png_of(picture: Any) -> bytes:
    """Encode a Pillow image, or pixels that Pillow can hold, as a PNG."""
    from PIL.Image import fromarray

    if isinstance(picture, np.ndarray):
        picture = fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture)
    stream = io.BytesIO()
    picture.save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def size_of(data: Data, upright: bool) -> Size:
    """Return the height and width that a file decodes to, from its header."""
    return stored_size(*header(data, upright))


def covering(own: Size, size: Size) -> Size:
    """Return the least size of the same aspect that covers `size`, but never more than the picture's `own`."""
    scale = min(max(size[0] / own[0], size[1] / own[1]), 1)
    return max(round(own[0] * scale), 1), max(round(own[1] * scale), 1)


def resized(data: Data, size: Size, upright: bool, is_mask: bool, quality: int) -> bytes:
    """Resize a file. A JPEG stays one. Any other becomes a PNG with the same bands and bits, or palette and ids."""
    name = pillow.known_format(data)
    with pillow.explained(name):
        image = pillow.opened(io.BytesIO(data), name)
    if name == "JPEG" and not is_mask:
        return as_jpeg(decode_image(data, size, "L" if image.mode == "L" else "RGB", upright), quality)
    if not is_mask:
        return as_png(decode_image(data, size, _mode_that_keeps(image, data), upright))
    from PIL.Image import Resampling
    from PIL.ImageOps import exif_transpose

    stored.expect_mask(data)
    if image.mode not in ("P", "RGB", "RGBA"):
        return as_png(np.ascontiguousarray(decode_image(data, size, IDS, upright)))
    with pillow.explained(name):
        image = pillow.loaded(data, name)
        return png_of((exif_transpose(image) if upright else image).resize(size[::-1], Resampling.NEAREST))


def _mode_that_keeps(image: Any, data: Data) -> str:
    """Return the mode to decode in, so that a resized PNG looks the same.

    A PNG would show four inks as colour and alpha. And "RGBA" keeps hidden colours from bleeding into the
    rest.
    """
    if image.mode in ("CMYK", "YCbCr"):
        return "RGB"
    is_drawing = image.format != "TIFF" and image.mode in ("RGBA", "P") and image.has_transparency_data
    return "RGBA" if is_drawing and modes.depth_of(image, data)[1] <= 8 else STORED
