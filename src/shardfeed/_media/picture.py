"""What the decoders of all formats share: their result, their fault, the pixel limit and EXIF rotation."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias, overload

from .._arrays import Array

Size: TypeAlias = tuple[int, int]
Data: TypeAlias = bytes | memoryview

# This is 16,384 squared. The largest camera sensors give 200 million.
MOST_PIXELS = 1 << 28

# The mode for a user who named none. It gives RGB, and refuses a file that holds more than that can show.
PLAIN = "plain"
CHANNELS = {PLAIN: 3, "L": 1, "RGB": 3, "RGBA": 4}


class BadImage(Exception):
    """A picture cannot be decoded. The message is a clause, such as "it is empty", and the caller says where."""


class WouldLoseValues(BadImage):
    """The file is whole, but holds more than the way of reading it keeps."""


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


@overload
def is_transposed(orientation: int) -> bool: ...
@overload
def is_transposed(orientation: Array) -> Array: ...
def is_transposed(orientation: int | Array) -> bool | Array:
    """Whether an EXIF orientation swaps rows and columns, as 5 to 8 do."""
    return orientation > 4


def stored_size(size: Size, orientation: int) -> Size:
    """Return the size that becomes `size` when it is turned upright."""
    return (size[1], size[0]) if is_transposed(orientation) else size


def turned(pixels: Array, orientation: int) -> Array:
    """Return a view of the pixels that is upright."""
    if is_transposed(orientation):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
