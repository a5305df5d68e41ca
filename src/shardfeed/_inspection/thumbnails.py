"""Small pictures of a feature's values, with their masks and boxes, to embed in a page."""

from __future__ import annotations

import base64
import io

import numpy as np

from .._arrays import Array, BytesArray
from .._schema.codec import codec_of
from .._schema.specs import Mask
from .boxes import Boxes
from .charts import COLOURS
from .features import Feature
from .markup import Markup, tag
from .pixels import as_pixels, is_picture_shape, pillow_image
from .tally import real_numbers

_MOST_SIDE = 256
# Up to here a picture is shown enlarged, where JPEG's losses would show.
_LOSSLESS_SIDE = 96
_MOST_INSTANCES = 100
# For each id. 0 is the background, and is clear.
_MASK_COLOURS = np.array(
    [[*bytes.fromhex(COLOURS[n % len(COLOURS)][1:]), 255 * (n > 0)] for n in range(256)], "uint8"
)


def shows_pictures(feature: Feature) -> bool:
    """Encoded images, or arrays with the shape of one. A list of vectors that varies in length is none."""
    if feature.images or feature.is_mask or feature.column is None:
        return feature.column is not None
    shape = feature.shape[1:] if shows_frames(feature) else feature.shape
    plausible = len(shape) == 3 or feature.dtype == "uint8" or (None not in shape and len(set(shape)) == 1)
    return plausible and is_picture_shape(shape) and real_numbers(feature.values) is not None


def shows_frames(feature: Feature) -> bool:
    """Whether a record has a list of them."""
    if feature.images and feature.column is not None:
        return bool(feature.lengths.max() > 1)
    return len(feature.shape) == 4 and feature.dtype == "uint8"


def thumbnail(
    feature: Feature, row: int, frame: int = 0, boxes: Boxes | None = None, mask: Feature | None = None
) -> Markup | None:
    """SVG that fills its container. None if the row has no picture. Of a list, it shows one `frame`."""
    value = None if feature.column is None else feature.column[row]
    if value is not None and shows_frames(feature):
        value = value[frame] if len(value) else None
    if (pixels := _coloured(value) if feature.is_mask else as_pixels(value, feature.spec)) is None:
        return None
    height, width = (100 * side / max(pixels.shape[:2]) for side in pixels.shape[:2])
    shapes = [_image(pixels if feature.is_mask else pixels[..., :3], width, height)]
    if mask is not None and mask.column is not None and (colours := _coloured(mask.column[row])) is not None:
        shapes.append(tag("g", _image(colours, width, height), opacity=0.6))
    found = boxes.of(row, *pixels.shape[:2]) if boxes else []
    names = sorted({box.name for box in found})
    for left, top, right, bottom, name in found:
        colour = COLOURS[(1 + names.index(name)) % len(COLOURS)]
        x, y, across, down = left * width, top * height, abs(right - left) * width, abs(bottom - top) * height
        shapes.append(tag("rect", class_="box", x=x, y=y, width=across, height=down, stroke=colour))
        shapes.append(tag("text", name, class_="box", x=x + 1.5, y=y + 7))
    return tag("svg", shapes, viewBox=f"0 0 {width:.5g} {height:.5g}", role="img", aria_label=feature.name)


def _coloured(value: object) -> Array | None:
    """RGBA: a colour for each id of a mask, or for each of a list of masks."""
    if isinstance(value, BytesArray):
        ids = None
        for number, data in enumerate(value[:_MOST_INSTANCES], 1):
            if (one := _ids(data)) is not None and (ids is None or ids.shape == one.shape):
                ids = np.where(one > 0, np.uint8(number), np.uint8(0) if ids is None else ids)
    else:
        ids = _ids(value)
    return None if ids is None else _MASK_COLOURS[ids]


def _ids(value: object) -> Array | None:
    ids = codec_of(Mask()).preview(value) if isinstance(value, bytes) else real_numbers(value)
    return None if ids is None or not ids.size else ids.reshape(ids.shape[:2]).astype(np.uint8)


def _image(pixels: Array, width: float, height: float) -> Markup:
    picture, small = pillow_image(pixels), max(pixels.shape[:2]) <= _LOSSLESS_SIDE
    picture.thumbnail((_MOST_SIDE, _MOST_SIDE))
    kind, file = "png" if small or picture.mode == "RGBA" else "jpeg", io.BytesIO()
    picture.save(file, kind, quality=85)
    url = f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
    rendering = f"image-rendering:{'pixelated' if small else 'auto'}"
    return tag("image", href=url, width=width, height=height, preserveAspectRatio="none", style=rendering)
