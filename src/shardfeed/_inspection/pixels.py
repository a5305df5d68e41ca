"""From a stored value to pixels to show. `shardfeed head` uses this too, so it imports little."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import Array
from .._media import BadImage, decode_image
from .._schema.codec import codec_of
from .._schema.specs import Fixed, Image, Sequence, Spec, VarLen

CHANNELS = (1, 3, 4)
SMALLEST_SIDE = 8


def undecoded_spec(spec: Spec) -> Spec:
    """It reads images as the bytes that are stored, and anything else as `spec` does."""
    if not isinstance(codec_of(spec).item.spec, Image):
        return spec
    if isinstance(spec, Sequence):
        return Sequence(undecoded_spec(spec.spec))
    return VarLen(bytes) if isinstance(spec, VarLen) else Fixed(bytes)


def is_upright(spec: Spec | None) -> bool:
    """Whether reading by this spec applies EXIF rotation."""
    return spec is not None and isinstance(item := codec_of(spec).item.spec, Image) and item.upright


def decoded(data: bytes, upright: bool) -> Array | None:
    """RGB at its own size, or None if it is no image."""
    try:
        return decode_image(data, upright=upright)
    except BadImage:
        return None


def channels_last(array: Array) -> Array:
    """From (height, width), or with the channels at either end."""
    if array.ndim == 2:
        return array[..., None]
    return array if array.shape[2] in CHANNELS else array.transpose(1, 2, 0)


def stretched(array: Array) -> Array:
    """As uint8, from black for the least to white for the greatest."""
    # The span of the values themselves may overflow.
    halves = np.nan_to_num(array.astype(np.float64) / 2, posinf=0, neginf=0)
    return np.asarray((halves - halves.min()) / (np.ptp(halves) or 1) * 255).astype(np.uint8)


def pillow_image(pixels: Array) -> Any:
    from PIL import Image as Pillow

    return Pillow.fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
