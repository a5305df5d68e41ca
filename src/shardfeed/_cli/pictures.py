"""Finding the images among a dataset's features, and laying them out on a contact sheet."""

from __future__ import annotations

import dataclasses
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray
from .._dataset.dataset import Dataset
from .._inspection.pixels import (
    CHANNELS,
    SMALLEST_SIDE,
    channels_last,
    decoded,
    pillow_image,
    stretched,
    undecoded_spec,
)
from .._media.pillow import format_of
from .._schema.codec import codec_of
from .._schema.specs import Image, Spec

_CELL, _CAPTION, _GAP, _FONT = 160, 22, 8, 13
_MOST_COLUMNS = 8


def with_specs(dataset: Dataset, specs: Mapping[str, Spec]) -> Dataset:
    return Dataset(dataclasses.replace(dataset._records, schema=dataset.schema | dict(specs)))


def image_features(dataset: Dataset) -> list[str]:
    """The features that are decoded as images when they are read."""
    return [name for name, spec in dataset.schema.items() if isinstance(codec_of(spec).item.spec, Image)]


def undecoded(dataset: Dataset) -> Dataset:
    """With images left as the bytes that are stored."""
    return with_specs(dataset, {name: undecoded_spec(spec) for name, spec in dataset.schema.items()})


def is_encoded_image(value: Any) -> bool:
    return isinstance(value, bytes) and format_of(value) is not None and as_pixels(value) is not None


def as_pixels(value: Any, upright: bool = False) -> Array | None:
    """uint8 (height, width, channels), or None if the value is no picture. Of a list, the first."""
    if isinstance(value, BytesArray):
        return as_pixels(value[0], upright) if len(value) else None
    if isinstance(value, bytes):
        return decoded(value, upright)
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "iufb" or value.ndim not in (2, 3):
        return None
    pixels = channels_last(value)
    if pixels.shape[2] not in CHANNELS or min(pixels.shape[:2]) < SMALLEST_SIDE:
        return None
    return pixels if pixels.dtype == np.uint8 else stretched(pixels)


def contact_sheet(values: Sequence[Any], captions: Sequence[str], file_format: str, upright: bool) -> bytes:
    """Each value is decoded only when its turn comes, as photographs are large."""
    from PIL import Image as Pillow
    from PIL import ImageDraw, ImageFont

    columns = min(len(values), max(_MOST_COLUMNS, math.isqrt(len(values))))
    across, down = _CELL + _GAP, _CELL + _CAPTION + _GAP
    sheet = Pillow.new("RGB", (_GAP + columns * across, _GAP + -(-len(values) // columns) * down), "white")
    draw = ImageDraw.Draw(sheet)
    try:
        font: Any = ImageFont.truetype("DejaVuSans.ttf", _FONT)  # It has more alphabets than Pillow's own.
    except OSError:
        font = ImageFont.load_default(_FONT)
    for number, (value, caption) in enumerate(zip(values, captions, strict=True)):
        left, top = _GAP + number % columns * across, _GAP + number // columns * down
        draw.rectangle((left, top, left + _CELL - 1, top + _CELL - 1), "#eeeeee")
        if (pixels := as_pixels(value, upright)) is None:
            draw.text((left + _GAP, top + _GAP), "no readable image", "#b00020", font)
        else:
            picture = pillow_image(pixels).convert("RGBA")
            scale = _CELL / max(picture.size)
            size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
            picture = picture.resize(
                size, Pillow.Resampling.NEAREST if scale >= 2 else Pillow.Resampling.LANCZOS
            )
            sheet.paste(picture, (left + (_CELL - size[0]) // 2, top + (_CELL - size[1]) // 2), picture)
        while draw.textlength(caption, font) > _CELL:
            caption = caption[:-4] + "..."
        draw.text((left, top + _CELL + 3), caption, "black", font)
    output = io.BytesIO()
    sheet.save(output, file_format)
    return output.getvalue()
