"""What the results of a conversion's transforms keep of their input's roles and class names.

A feature keeps its role for as long as it keeps its name and its form, as it does in a loader. A label keeps its
class names for as long as no transform gives any row another label.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray, row_shape
from .._base.errors import ShardfeedError
from .._dataset.scans import row_hashes
from .._loading.options import Transform
from .._schema.codec import codec_of
from .._schema.roles import follower_in, pictures_in
from .._schema.specs import Boxes, Image, Json, Mask, Schema, Spec, VarLen, spec_for
from .._schema.specs.marked import PaddingMark
from .._sources.declared import Declared

ClassNames = Mapping[str, tuple[str, ...]]


class Meaning:
    """The roles and class names of a source, which its transforms' results inherit. See `Inherited`."""

    def __init__(self, schema: Schema, class_names: ClassNames, foreign: bool) -> None:
        self._schema, self._class_names, self.foreign = schema, class_names, foreign
        self._relabelled: set[str] = set()
        self._declared_json: frozenset[str] = frozenset()

    def note_relabelled(self, names: set[str]) -> None:
        self._relabelled |= names

    def added_to(self, declared: Declared) -> Declared:
        """Give `declared` with this inheritance.

        JSON that the source has is stored only if the transforms give it back.
        """
        self._declared_json = declared.json_names.intersection(self._schema)
        features = {name: spec for name, spec in declared.features.items() if name not in self._declared_json}
        return replace(declared, features=features, inherited=self)

    def class_names(self) -> ClassNames:
        """Give the class names of the labels that no transform has changed so far."""
        return {name: classes for name, classes in self._class_names.items() if name not in self._relabelled}

    def specs_for(self, batch: Mapping[str, Any]) -> Schema:
        """Give the specs that the features inherit, judged by the transforms' first result."""
        specs = {name: self._spec_for(name, batch) for name in self._schema if name in batch}
        return {name: spec for name, spec in specs.items() if spec is not None}

    def _spec_for(self, name: str, batch: Mapping[str, Any]) -> Spec | None:
        """Give one feature's spec with its role, or None if it has none or its form no longer suits it."""
        spec, column = self._schema[name], batch[name]
        if isinstance(spec, Json):
            holds_objects = isinstance(column, list) or getattr(column, "dtype", None) == np.dtype(object)
            return spec if holds_objects or name in self._declared_json else None
        if not isinstance(column, np.ndarray | RaggedArray) or isinstance(column.dtype, type):
            return None
        shape = _shape_of_a_row(column)
        if isinstance(spec, PaddingMark):
            return spec if shape == codec_of(spec).shape and column.dtype == codec_of(spec).dtype else None
        follower = follower_in(spec)
        if follower is None or follower.of not in (None, *batch):
            return None
        if isinstance(follower, Mask):
            is_list = codec_of(spec).inner is not None
            rank = 3 if is_list else 2
            if column.dtype in (np.uint8, np.uint16) and len(shape) == rank:
                return VarLen(Mask(of=follower.of)) if is_list else Mask(of=follower.of)
        elif shape[-1:] == (4,) and len(shape) <= 2:  # It is still one box, or a list of boxes.
            count_varies = len(shape) == 2 and codec_of(spec).layout != "dense"
            stored = spec_for(column.dtype, (None, 4) if count_varies else shape)
            return replace(follower, stored=stored, drawn_at=self._size_read_at(follower, batch))
        return None

    def _size_read_at(self, boxes: Boxes, batch: Mapping[str, Any]) -> tuple[int, int] | None:
        """Give the size at which the boxes' picture was seen, if the picture goes back to its file's bytes."""
        for name in [boxes.of] if boxes.of else pictures_in(self._schema):
            picture = self._schema.get(name)
            if isinstance(picture, Image) and isinstance(batch.get(name), BytesArray):
                return picture.size
        return None


def _shape_of_a_row(column: Array | RaggedArray) -> tuple[int | None, ...]:
    if isinstance(column, RaggedArray) and column.shapes is not None:
        return tuple(None for _ in range(column.shapes.shape[1]))
    if isinstance(column, RaggedArray) and isinstance(column.values, RaggedArray):
        return (None, *_shape_of_a_row(column.values))
    return row_shape(column)


def transformed_and_relabelled(
    transform: Transform, batch: Any, rng: Any, labels: Sequence[str]
) -> tuple[Any, set[str]]:
    """Give the transform's result, and those of the `labels` that it has changed."""
    # A transform may change an array in place.
    before = {**batch, **{name: copy.deepcopy(batch[name]) for name in labels if name in batch}}
    result = transform(batch, rng)
    kept = {name for name in labels if isinstance(result, Mapping) and _keeps_labels(name, before, result)}
    return result, set(labels) - kept


def _keeps_labels(name: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Say whether every row still has its label.

    Where rows were dropped, those that are left must be among the old ones, in order and with all their values.
    """
    if not all(isinstance(batch.get(name), np.ndarray | RaggedArray) for batch in (before, after)):
        return False
    names = [name] if len(before[name]) == len(after[name]) else [one for one in before if one in after]
    keys = []
    for one in names:
        with contextlib.suppress(ShardfeedError, AttributeError, TypeError):  # Not every column has hashes.
            keys.append((row_hashes(one, before[one]).tolist(), row_hashes(one, after[one]).tolist()))
            continue
        if one == name:
            return False
    old_rows, new_rows = (zip(*columns, strict=False) for columns in zip(*keys, strict=True))
    # `old_rows` is an iterator, so each search goes on from the last match. That is what checks the order.
    return all(row in old_rows for row in new_rows)
