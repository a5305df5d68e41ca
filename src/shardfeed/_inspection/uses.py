"""What the records seem to be for: episodes to step through, boxes on a picture, or sparse rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._arrays import Array
from .._schema import specs
from .._schema.dtypes import BYTES
from .._schema.roles import follower_in
from .._schema.specs import Sparse
from .features import Feature
from .tally import real_numbers

Form = Literal["sides", "shares", "corners", "sizes"]

_SIDE_KEYS = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
_BOX_NAME = re.compile(r"(?<![a-z])b?box(es)?$", re.IGNORECASE)
_LARGEST_FRACTION = 1.01  # A box may reach a little beyond its picture.
_FORMS: dict[tuple[str, str], Form] = {
    ("xyxy", "pixels"): "corners",
    ("xywh", "pixels"): "sizes",
    ("yxyx", "fractions"): "shares",
    ("xyxy", "fractions"): "sides",
}
_INDEX_WORD = re.compile(r"(idx|idxs|index|indexes|indices|ids)$", re.IGNORECASE)
_VALUE_WORDS = ("values", "value", "vals", "val", "weights")


class Episodes(NamedTuple):
    """The features that hold each record's steps."""

    along: str | list[str]  # As `Dataset.steps` takes it.
    names: list[str]
    steps: Array  # How many each record has.


class BoxFeatures(NamedTuple):
    """The features that hold boxes, and the `form` of their numbers.

    "sides"      (left, top, right, bottom) as fractions, as in the Object Detection API's four lists
    "shares"     (top, left, bottom, right) as fractions, as in TFDS
    "corners"    (left, top, right, bottom) in pixels
    "sizes"      (left, top, width, height) in pixels, as in COCO
    """

    lists: dict[str, Feature]
    form: Form
    drawn_at: tuple[int, int] | None = None  # The size that pixels count in, if not the file's own.

    def corners(self, row: int, height: int, width: int) -> Array:
        """Give (left, top, right, bottom) for each box of a record, as fractions of its picture's size."""
        edges = np.array([feature.row_values(row) for feature in self.lists.values()], float).T.reshape(-1, 4)
        height, width = self.drawn_at or (height, width)
        if self.form == "shares":
            return edges[:, [1, 0, 3, 2]]
        if self.form == "sizes":
            edges[:, 2:] += edges[:, :2]
        return edges if self.form == "sides" else edges / [width, height, width, height]


def find_episodes(features: Sequence[Feature]) -> Episodes | None:
    """Find RLDS's `steps`, or else a SequenceExample's feature lists, if they agree in length."""
    steps = [feature for feature in features if feature.name.startswith("steps/")]
    members = steps or [feature for feature in features if feature.codec.form == "steps"]
    lengths = [feature.first_axis for feature in members if feature.first_axis is not None]
    if not members or len(lengths) < len(members) or np.ptp(lengths, axis=0).any() or not lengths[0].any():
        return None
    names = [feature.name for feature in members]
    return Episodes("steps" if steps else names, names, lengths[0])


def find_boxes(features: Sequence[Feature]) -> BoxFeatures | None:
    """Find the four lists of sides, or a feature whose spec is `Boxes`, or one that is named so and has fours."""
    numbers = {f.name: f for f in features if len(f.values) and real_numbers(f.values) is not None}
    sides = {key: numbers[key] for key in _SIDE_KEYS if key in numbers}
    if len(sides) == 4 and not np.ptp([side.lengths for side in sides.values()], axis=0).any():
        return BoxFeatures(sides, "sides")
    for name, feature in numbers.items():
        spec = follower_in(feature.spec)
        if not isinstance(spec, specs.Boxes):
            continue
        if form := _FORMS.get((spec.order or "xyxy", spec.units or "pixels")):
            return BoxFeatures({name: feature}, form, getattr(feature.spec, "size", spec.drawn_at))
    for name, feature in numbers.items():
        if _BOX_NAME.search(name) and not (feature.lengths % 4).any():
            if (feature.stats["max"] or 0) <= _LARGEST_FRACTION:
                return BoxFeatures({name: feature}, "shares")
            edges = np.reshape(feature.values, (-1, 4))
            return BoxFeatures({name: feature}, "sizes" if (edges[:, 2:] < edges[:, :2]).any() else "corners")
    return None


def lists_by_length(features: Sequence[Feature]) -> list[list[Feature]]:
    """Give the lists that need padding, with those that have the same length in each record together."""
    groups: dict[bytes, list[Feature]] = {}
    for feature in features:
        if feature.first_axis is not None and feature.padding_share:
            groups.setdefault(feature.first_axis.astype(np.int64).tobytes(), []).append(feature)
    return list(groups.values())


def find_sparse(features: Sequence[Feature]) -> dict[str, Sparse]:
    """Find lists that pair up as indices and values, and give each pair a name and a spec of the least size that
    fits.
    """
    lists = {
        feature.name: feature
        for feature in features
        if feature.codec.kind != BYTES
        and feature.codec.inner is None
        and feature.codec.layout != "sparse"
        and len(feature.shape) == 1
    }
    found = {}
    for name, indices in lists.items():
        if not _INDEX_WORD.search(name) or indices.dtype != "int64" or not indices.stats["count"]:
            continue
        partners = (lists.get(_INDEX_WORD.sub(word, name)) for word in _VALUE_WORDS)
        if (values := next(filter(None, partners), None)) is None or indices.stats["min"] < 0:
            continue
        if np.array_equal(indices.lengths, values.lengths):
            stem = _INDEX_WORD.sub("", name).rstrip("/_.-") or "sparse"
            if all(feature.name != stem for feature in features) and indices.stats["max"] < 2**62:
                found[stem] = Sparse(name, values.name, values.dtype, indices.stats["max"] + 1)
    return found
