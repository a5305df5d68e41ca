"""What the decoders of all formats share: their result, their fault, the pixel limit and EXIF rotation."""

from __future__ import annotations

import struct
from typing import NamedTuple, TypeAlias

from .._arrays import Array

Size: TypeAlias = tuple[int, int]
Data: TypeAlias = bytes | memoryview

# 16,384 squared. The largest camera sensors give 200 million.
MOST_PIXELS = 1 << 28

CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}

_ORIENTATION_TAG = 0x0112


class BadImage(Exception):
    """Its message is a clause, such as "it is empty". Whoever knows where the image is from adds that."""


class Picture(NamedTuple):
    """Pixels as they are stored, not yet turned upright.

    After scaled decoding, the last row and column may stick out of the picture's `height` and `width`.
    """

    pixels: Array
    height: float
    width: float
    orientation: int


def check_pixels(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise BadImage(
            f"it is {height:,} by {width:,} pixels, and the limit is {MOST_PIXELS:,} pixels in all"
        )
    if height < 1 or width < 1:
        raise BadImage(f"its header gives a size of {height} by {width} pixels")


def exif_orientation(exif: Data) -> int:
    """From 1 (upright) to 8. Broken metadata is common and leaves the pixels whole, so it counts as 1."""
    tiff = exif[6:] if exif[:4] == b"Exif" else exif
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (entries,) = struct.unpack_from(order + "H", tiff, directory)
        for at in range(directory + 2, directory + 2 + 12 * entries, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, at)
            if tag == _ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, at + 8)
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1


def stored_size(size: Size, orientation: int) -> Size:
    """The size that becomes `size` when it is turned upright."""
    return (size[1], size[0]) if orientation > 4 else size


def turned(pixels: Array, orientation: int) -> Array:
    """Upright, as a view."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
