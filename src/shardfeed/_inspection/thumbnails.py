"""Small pictures of a feature's values, with their boxes, to embed in a page."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array
from .charts import COLOURS
from .features import Feature
from .markup import Markup, tag
from .pixels import as_pixels, is_picture_shape, pillow_image
from .tally import flat_values, real_numbers
from .text import value_text

_MOST_SIDE = 256
# Up to here a picture is shown enlarged, where JPEG's losses would show.
_LOSSLESS_SIDE = 96
_BOX_KEYS = tuple(f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax"))
_BOX_NAME_KEYS = ("image/object/class/text", "image/object/class/label")
_MOST_BOXES = 100


class Box(NamedTuple):
    """Its edges are shares of the picture's width and height."""

    left: float
    top: float
    right: float
    bottom: float
    name: str


def shows_pictures(feature: Feature) -> bool:
    """Encoded images, or arrays with the shape of one. A list of vectors that varies in length is none."""
    if feature.images or feature.column is None:
        return feature.images is not None
    shape = feature.shape
    plausible = len(shape) == 3 or feature.dtype == "uint8" or (None not in shape and len(set(shape)) == 1)
    return plausible and is_picture_shape(shape) and real_numbers(feature.values) is not None


def boxes_of(features: Mapping[str, Feature], name: str, row: int) -> list[Box]:
    """By the keys of TensorFlow's Object Detection API."""

    def values(key: str) -> list[Any]:
        column = features[key].column if key in features else None
        found = [] if column is None else flat_values(column[row : row + 1])[0].tolist()
        return [
            value.decode(errors="surrogateescape") if isinstance(value, bytes) else value for value in found
        ]

    edges = [values(key) for key in _BOX_KEYS]
    if (
        "mask" in name
        or len({len(edge) for edge in edges}) > 1
        or not all(isinstance(e, float) for edge in edges for e in edge)
    ):
        return []
    count = len(edges[0])
    names = next((found for found in map(values, _BOX_NAME_KEYS) if len(found) == count), [""] * count)
    texts = [value_text(name) if name != "" else "" for name in names]
    boxes = [Box(*box) for box in zip(*edges, texts, strict=True) if np.isfinite(box[:4]).all()]
    return boxes[:_MOST_BOXES]


def thumbnail(feature: Feature, row: int, boxes: list[Box] | None = None) -> Markup | None:
    """SVG that fills its container. None if the row has no picture. Of a list, it shows the first."""
    if feature.column is None or (pixels := as_pixels(feature.column[row], feature.spec)) is None:
        return None
    height, width = (100 * side / max(pixels.shape[:2]) for side in pixels.shape[:2])
    small = max(pixels.shape[:2]) <= _LOSSLESS_SIDE
    rendering = f"image-rendering:{'pixelated' if small else 'auto'}"
    shapes = [tag("image", href=_data_url(pixels, small), width=width, height=height, style=rendering)]
    names = sorted({box.name for box in boxes or ()})
    for left, top, right, bottom, name in boxes or ():
        colour = COLOURS[(1 + names.index(name)) % len(COLOURS)]
        x, y, across, down = left * width, top * height, abs(right - left) * width, abs(bottom - top) * height
        shapes.append(tag("rect", class_="box", x=x, y=y, width=across, height=down, stroke=colour))
        shapes.append(tag("text", name, class_="box", x=x + 1.5, y=y + 7))
    return tag("svg", shapes, viewBox=f"0 0 {width:.5g} {height:.5g}", role="img", aria_label=feature.name)


def _data_url(pixels: Array, lossless: bool) -> str:
    picture = pillow_image(pixels[..., :3])
    picture.thumbnail((_MOST_SIDE, _MOST_SIDE))
    kind, file = "png" if lossless else "jpeg", io.BytesIO()
    picture.save(file, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
