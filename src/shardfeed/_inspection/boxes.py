"""Finding the boxes that belong on a record's picture."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from .._arrays import BytesArray
from .features import Feature
from .tally import flat_values, real_numbers
from .text import class_name, value_text

_SIDE_KEYS = [f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]
_NAME_KEYS = ("image/object/class/text", "image/object/class/label")
_BOX_NAME = re.compile(r"(?<![a-z])b?box(es)?$", re.IGNORECASE)
_MOST_BOXES = 100


class Box(NamedTuple):
    """Its edges are shares of the picture's width and height."""

    left: float
    top: float
    right: float
    bottom: float
    name: str


class Boxes:
    """The Object Detection API's four lists, or a feature named like `boxes` with four numbers for each."""

    def __init__(self, features: Mapping[str, Feature], class_names: Mapping[str, tuple[str, ...]]) -> None:
        self._features, self._class_names = features, class_names
        numbers = [
            name for name, f in features.items() if len(f.values) and real_numbers(f.values) is not None
        ]
        named = [
            name for name in numbers if _BOX_NAME.search(name) and not (features[name].lengths % 4).any()
        ]
        self.keys = _SIDE_KEYS if set(_SIDE_KEYS) <= set(numbers) else named[:1]
        self.form = "sides" if len(self.keys) != 1 else _form(features[self.keys[0]])

    def of(self, row: int, height: int, width: int) -> list[Box]:
        lists = [self._values(key, row) for key in self.keys]
        if len(set(map(len, lists))) != 1:
            return []
        edges = np.array(lists, float).T.reshape(-1, 4)
        if self.form == "sizes":
            edges[:, 2:] += edges[:, :2]
        if self.form != "sides":
            edges = (
                edges[:, [1, 0, 3, 2]] if self.form == "shares" else edges / [width, height, width, height]
            )
        beside = [
            self.keys[0].rpartition("/")[0] + "/" * ("/" in self.keys[0]) + end for end in ("label", "labels")
        ]
        key = next((key for key in (*_NAME_KEYS, *beside) if len(self._values(key, row)) == len(edges)), "")
        classes = self._class_names.get(key)
        names = [value_text(class_name(value, classes) or value) for value in self._values(key, row)]
        boxes = zip(*edges.T.tolist(), names or [""] * len(edges), strict=True)
        return [Box(*box) for box in boxes if np.isfinite(box[:4]).all()][:_MOST_BOXES]

    def _values(self, key: str, row: int) -> list[float | str]:
        column = self._features[key].column if key in self._features else None
        values = np.empty(0) if column is None else flat_values(column[row : row + 1])[0]
        if isinstance(values, BytesArray):
            return [
                value.decode(errors="surrogateescape") for value in BytesArray(values.data, values.offsets)
            ]
        return list(values.tolist())


def _form(feature: Feature) -> Literal["shares", "corners", "sizes"]:
    """TFDS's (top, left, bottom, right); or in pixels (left, top, right, bottom), or COCO's width and height."""
    if (feature.stats["max"] or 0) <= 1.01:
        return "shares"
    edges = np.reshape(feature.values, (-1, 4))
    return "sizes" if (edges[:, 2:] < edges[:, :2]).any() else "corners"
