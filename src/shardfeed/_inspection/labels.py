"""Finding the labels, counting their classes, and telling whether the records are in order of them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, SparseArray
from .._base.errors import UsageError, no_such_feature
from .._dataset.records import Records
from .features import Feature
from .tally import real_numbers
from .text import PAGE_LABEL_WIDTH, class_name, plain, value_text

_LABEL_NAME = re.compile(r"(?<![a-z])(labels?|class(es)?|targets?|category)(?![a-z])|^y$", re.IGNORECASE)
# Features with such names only stand beside a picture or an array of labels.
_HELPER_NAME = re.compile(r"[/_](shape|format|height|width)$", re.IGNORECASE)
_MOST_LABELS = 3
_MOST_CLASSES = 2000
_FEW_CLASSES = 20
_CHANCE = 1e-3  # An order that a shuffle would give less often than this is taken to be meant.
_LONGEST_TEXT_BYTES, _MOST_LABELS_IN_A_ROW = 200, 64


@dataclass
class Label:
    """One feature's labels in the sample, as codes into its different values."""

    name: str
    values: list[Any]  # The different ones, rising.
    names: list[str | None]
    codes: Array  # For each label in the sample, its place in `values`.
    rows: Array  # And the row of the sample that it is in.

    @property
    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.values))

    @property
    def has_classes(self) -> bool:
        """Whether its values are classes, rather than a quantity to predict."""
        if len(self.values) <= _FEW_CLASSES or any(self.names):
            return True
        repeats = 2 * len(self.values) <= len(self.codes) and len(self.values) <= _MOST_CLASSES
        return repeats and not isinstance(self.values[0], float)

    def caption(self, code: int) -> str:
        return self.names[code] or value_text(self.values[code], PAGE_LABEL_WIDTH)

    def class_text(self, code: int, width: int = 24) -> str:
        """Give a class's value, followed by its name if it has one."""
        name = self.names[code]
        return value_text(self.values[code], width) + (f" {plain(name, width)}" if name else "")

    def class_rows(self, most: int, width: int = 24) -> list[tuple[str, int]]:
        """Give each class with its count, or the commonest if there are too many."""
        rows = [(self.class_text(code, width), count) for code, count in enumerate(self.counts.tolist())]
        return rows if len(rows) <= most else sorted(rows, key=lambda row: -row[1])[:most]

    @property
    def order(self) -> str | None:
        """Either "sorted", or "grouped" if equal labels come in runs, where chance would not explain that."""
        if not np.diff(self.rows).all():  # A record has several.
            return None
        counts = self.counts
        total = len(self.codes)
        steps = np.diff(self.codes)
        if (steps >= 0).all() or (steps <= 0).all():
            # A shuffle comes out sorted with a chance of c1! * c2! * ... / total!, of which this is the logarithm.
            chance = sum(math.lgamma(count + 1) for count in counts.tolist()) - math.lgamma(total + 1)
            if chance < math.log(_CHANCE):
                return "sorted"
        # After a shuffle, the label would change about this often: 50 times for two classes of 50. Runs must
        # halve that, and lie 2.5 deviations below it.
        expected = total - (counts.astype(float) ** 2).sum() / total
        changes = np.count_nonzero(steps)
        if expected - changes <= max(expected / 2, 2.5 * math.sqrt(expected)):
            return None
        return "sorted" if changes == len(counts) - 1 else "grouped"


def find_labels(records: Records, features: list[Feature], wanted: str | None) -> list[Label]:
    """Give the label that is `wanted`, or else those named like labels, or else any that the records are ordered by."""
    by_name = {feature.name: feature for feature in features}
    if wanted is not None:
        if wanted not in by_name:
            raise no_such_feature(wanted, by_name, records.name)
        if (label := _label(by_name[wanted], by_name, records.class_names)) is None:
            raise UsageError(f"{wanted!r} holds no labels: those are numbers, short text or one-hot vectors.")
        return [label]
    helpers = {key for feature in features for key in feature.codec.shape_keys}
    named = [name for name in by_name if name in records.class_names]
    named += [name for name in by_name if _LABEL_NAME.search(name) and name not in named]
    named = [name for name in named if name not in helpers and not _HELPER_NAME.search(name)]
    named = [name for name in named if name not in map(_text_key, named)]
    labels = list(filter(None, (_label(by_name[name], by_name, records.class_names) for name in named)))
    if not labels:
        few = (
            f
            for f in features
            if f.name not in helpers and f.shape == () and 1 < f.stats["distinct"] <= _FEW_CLASSES
        )
        labels = [label for f in few if (label := _label(f, by_name, {})) and label.order]
    return labels[:_MOST_LABELS]


def _text_key(name: str) -> str | None:
    """Give the key under which ImageNet's and the Object Detection API's records keep the name of a class."""
    return name.removesuffix("label") + "text" if name.endswith("/label") else None


def _label(
    feature: Feature, others: Mapping[str, Feature], class_names: Mapping[str, Sequence[str]]
) -> Label | None:
    if (found := _labels_in(feature)) is None:
        return None
    labels, rows = found
    unique, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    values = unique.tolist()
    classes = class_names.get(feature.name, ())
    names = [class_name(value, classes) for value in values]
    text = others.get(_text_key(feature.name) or feature.name)
    texts = _labels_in(text) if text and text is not feature and text.holds == "text" else None
    if not classes and texts and np.array_equal(texts[1], rows):
        names = texts[0][first].tolist()
    return Label(feature.name, values, names, codes, rows)


def _labels_in(feature: Feature) -> tuple[Array, Array] | None:
    """Give each label and its row, or None if the feature's values cannot be labels."""
    column, stats = feature.column, feature.stats
    if column is None or isinstance(column, SparseArray) or len(feature.shape) > 1 or not stats["count"]:
        return None
    values, lengths = feature.values, feature.lengths
    if isinstance(values, BytesArray):
        if feature.holds != "text" or stats["max_bytes"] > _LONGEST_TEXT_BYTES:
            return None
        strings = BytesArray(values.data, values.offsets).tolist()
        labels = np.array([string.decode(errors="surrogateescape") for string in strings], object)
        return labels, np.repeat(np.arange(len(column)), lengths)
    if (numbers := real_numbers(values)) is None:
        return None
    if stats["min_length"] == stats["max_length"] > 1 and (stats["min"], stats["max"]) == (0, 1):
        matrix = numbers.reshape(len(column), -1)
        if stats["distinct"] == 2:  # One-hot, or several classes at once.
            rows, classes = (matrix == 1).nonzero()
            return classes, rows
    if stats["max_length"] > 1 and (
        numbers.dtype.kind == "f" or stats["count"] > _MOST_LABELS_IN_A_ROW * len(column)
    ):
        return None
    finite = np.isfinite(numbers)
    return (numbers[finite], np.repeat(np.arange(len(column)), lengths)[finite]) if finite.any() else None
