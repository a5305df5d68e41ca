"""Small pictures of a feature's values, with their masks and boxes, to embed in a page."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Sequence

import numpy as np

from .._arrays import Array, BytesArray
from .._schema.codec import codec_of
from .._schema.specs import Mask
from .charts import COLOURS
from .features import Feature
from .labels import Label
from .markup import Markup, tag
from .pixels import as_pixels, pillow_image
from .tally import real_numbers
from .text import width as text_width
from .uses import BoxFeatures

_MOST_SIDE = 256
# Up to here a picture is shown enlarged, where JPEG's losses would show.
_LOSSLESS_SIDE = 96
_MOST_OBJECTS = 100
# These measure a box's label, in hundredths of the picture's longer side.
_LETTER_WIDTH, _LINE_HEIGHT, _MARGIN = 3.2, 7.0, 1.5
# This has an RGBA colour for each id. 0 is the background, and is clear.
_MASK_COLOURS = np.array(
    [[*bytes.fromhex(COLOURS[n % len(COLOURS)][1:]), 255 if n else 0] for n in range(256)], "uint8"
)


def thumbnail(
    feature: Feature,
    row: int,
    frame: int = 0,
    mask: Feature | None = None,
    boxes: BoxFeatures | None = None,
    labels: Sequence[Label] = (),
) -> Markup | None:
    """Draw one row's picture as SVG that fills its container, or give None. Of a list, it shows one `frame`."""
    value = None if feature.column is None else feature.column[row]
    if value is not None and feature.shows_frames:
        value = value[frame] if len(value) else None
    pixels = _coloured(value) if feature.is_mask else as_pixels(value, feature.spec)
    if pixels is None:
        return None
    height, width = (100 * side / max(pixels.shape[:2]) for side in pixels.shape[:2])
    shapes = [_image(pixels if feature.is_mask else pixels[..., :3], width, height)]
    if mask is not None and mask.column is not None and (colours := _coloured(mask.column[row])) is not None:
        shapes.append(tag("g", _image(colours, width, height), opacity=0.6))
    if boxes:
        corners = boxes.corners(row, *pixels.shape[:2]) * [width, height, width, height]
        shapes += _outlines(corners, labels, row, width, height)
    return tag("svg", shapes, viewBox=f"0 0 {width:.5g} {height:.5g}", role="img", aria_label=feature.name)


def _outlines(
    corners: Array, labels: Sequence[Label], row: int, width: float, height: float
) -> Iterator[Markup]:
    """Draw the boxes. A label that has a value for each names them, and gives them its colours from the charts."""
    label = next((label for label in labels if (label.rows == row).sum() == len(corners)), None)
    codes = label.codes[label.rows == row].tolist() if label else [1] * len(corners)
    for box, code in zip(corners[:_MOST_OBJECTS].tolist(), codes, strict=False):
        if np.isfinite(box).all():
            (left, right), (top, bottom) = sorted(box[::2]), sorted(box[1::2])
            colour = COLOURS[code % len(COLOURS)]
            yield tag(
                "rect", class_="box", x=left, y=top, width=right - left, height=bottom - top, stroke=colour
            )
            if label:
                yield _box_label(label.caption(code), left, top, width, height)


def _box_label(text: str, left: float, top: float, width: float, height: float) -> Markup:
    """Put text in a box's top left corner, moved and if need be narrowed so that the picture holds all of it."""
    length = min(_LETTER_WIDTH * text_width(text), width - 2 * _MARGIN)
    x = min(max(left, 0) + _MARGIN, width - _MARGIN - length)
    y = min(max(top, 0) + _LINE_HEIGHT, height - _MARGIN)
    return tag("text", text, class_="box", x=x, y=y, textLength=length, lengthAdjust="spacingAndGlyphs")


def _coloured(value: object) -> Array | None:
    """Give RGBA pixels with a colour for each id of a mask, or for each of a list of masks."""
    if isinstance(value, BytesArray) or (isinstance(value, np.ndarray) and value.shape[2:] > (1,)):
        ids = None
        for number, mask in enumerate(value[:_MOST_OBJECTS], 1):
            if (one := _ids(mask)) is not None and (ids is None or ids.shape == one.shape):
                ids = np.where(one > 0, np.uint8(number), np.uint8(0) if ids is None else ids)
    else:
        ids = _ids(value)
    return None if ids is None else _MASK_COLOURS[ids]


def _ids(value: object) -> Array | None:
    ids = codec_of(Mask()).preview(value) if isinstance(value, bytes) else real_numbers(value)
    return None if ids is None or not ids.size else ids.reshape(ids.shape[:2]).astype(np.uint8)


def _image(pixels: Array, width: float, height: float) -> Markup:
    picture = pillow_image(pixels)
    small = max(pixels.shape[:2]) <= _LOSSLESS_SIDE
    picture.thumbnail((_MOST_SIDE, _MOST_SIDE))
    kind = "png" if small or picture.mode == "RGBA" else "jpeg"
    file = io.BytesIO()
    picture.save(file, kind, quality=85)
    url = f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
    rendering = f"image-rendering:{'pixelated' if small else 'auto'}"
    return tag("image", href=url, width=width, height=height, preserveAspectRatio="none", style=rendering)
