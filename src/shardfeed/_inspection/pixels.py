"""From a stored value to pixels to show."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray
from .._schema.codec import codec_of
from .._schema.specs import Image, Shape, Spec
from .tally import real_numbers

if TYPE_CHECKING:
    from PIL import Image as Pillow

_CHANNELS = (1, 3, 4)
_SMALLEST_SIDE = 8
_BLOCK_VALUES = 1 << 20


def is_picture_shape(shape: Shape) -> bool:
    """Say whether a shape is (height, width), with or without channels at either end."""
    if len(shape) == 3:
        if shape[2] in _CHANNELS:
            shape = shape[:2]
        elif shape[0] in _CHANNELS:
            shape = shape[1:]
    return len(shape) == 2 and all(side is None or side >= _SMALLEST_SIDE for side in shape)


def as_pixels(value: object, spec: Spec) -> Array | None:
    """Give a record's value as uint8 (height, width, channels), or None if it is no picture. A list gives its first."""
    while isinstance(value, BytesArray | RaggedArray) and len(value):
        value = value[0]
    if isinstance(value, bytes):
        item = codec_of(spec).item
        pixels = (item if item.media else codec_of(Image())).preview(value)
    elif (pixels := real_numbers(value)) is not None and not is_picture_shape(pixels.shape):
        return None
    if pixels is None:
        return None
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    is_as_it_looks = pixels.dtype == np.uint8 and (isinstance(value, bytes) or pixels.max() > 1)
    return pixels if is_as_it_looks else _stretched(pixels)


def _stretched(pixels: Array) -> Array:
    """Scale values to uint8, from black for the least to white for the greatest."""

    def halves() -> Iterator[Array]:
        """Give the values halved, since their span may overflow, and a block at a time, since float64 is large."""
        for block in np.array_split(pixels, min(len(pixels), 1 + pixels.size // _BLOCK_VALUES)):
            yield np.nan_to_num(block.astype(np.float64) / 2, posinf=0, neginf=0)

    ends = np.array([(block.min(), block.max()) for block in halves()])
    return np.concatenate(
        [((block - ends.min()) / (np.ptp(ends) or 1) * 255).astype(np.uint8) for block in halves()]
    )


def pillow_image(pixels: Array) -> Pillow.Image:
    from PIL import Image as Pillow

    return Pillow.fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
