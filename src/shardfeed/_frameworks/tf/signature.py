"""A loader's columns as TensorFlow's tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..._arrays import Array, RaggedArray, SparseArray, offsets_of
from ..._loading.epochs import Epochs
from ..columns import coordinates, map_columns, named_columns
from ..forms import TensorForm, changed, expect_same_names, form_of, survey


class Signature:
    """The tensors that a loader's batches become.

    It takes batches apart into plain arrays, and joins those as tensors.
    """

    def __init__(self, epochs: Epochs, parts: int = 1) -> None:
        self._outputs = epochs.options.outputs
        self.sample, self.forms = survey(epochs, parts)
        self._names = [name for name, _ in named_columns(self._outputs, self.sample)]
        self._specs = [spec for form in self.forms for spec in _part_specs(form)]
        self.dtypes = [dtype for dtype, _ in self._specs]

    def columns(self, batch: Any) -> list[Any]:
        """Return its columns, once they are known to be as declared."""
        named = named_columns(self._outputs, batch)
        expect_same_names(self._names, [name for name, _ in named])
        for form, (name, column) in zip(self.forms, named, strict=True):
            plain = form.kind == "dense" and type(column) is np.ndarray and column.dtype == form.dtype
            if plain and form.shape in (column.shape, (None, *column.shape[1:]) if column.ndim else ()):
                continue  # The usual case, told without making a Form.
            if not form.admits(found := form_of(name, column)):
                raise changed(name, form, found)
        return [column for _, column in named]

    def _nest(self, columns: Iterator[Any]) -> Any:
        return map_columns(self._outputs, lambda *_: next(columns), self.sample)

    def take_apart(self, batch: Any) -> list[Array]:
        return [part for parts in map(_parts, self.forms, self.columns(batch)) for part in parts]

    def plain_bytes(self) -> float:
        """Return the size of a batch of dense numbers whose rows have fixed shapes. Any other has no bound."""
        if any(form.kind != "dense" or form.dtype.hasobject or None in form.shape[1:] for form in self.forms):
            return math.inf
        return sum(part.nbytes for part in self.take_apart(self.sample))

    def put_together(self, parts: list[Any], is_bundle: bool) -> Any:
        for part, (_, shape) in zip(parts, self._specs, strict=True):
            part.set_shape([None, *shape] if is_bundle else shape)
        remaining = iter(parts)
        return self._nest(
            _assemble(form, [next(remaining) for _ in _part_specs(form)]) for form in self.forms
        )

    def for_keras(self, batch: Any) -> Any:
        """Return a batch as Keras takes it. Dense numbers stay arrays, which Keras converts itself."""
        return self._nest(map(_for_keras, self.forms, self.columns(batch)))

    def sample_for_keras(self, number: int) -> Any:
        """Return a batch for Keras to learn shapes from.

        Keras fixes each size that its first two batches share, so these share none that varies.
        """
        columns = self.columns(self.sample)
        for i, form in enumerate(self.forms):
            if form.kind == "dense" and None in form.shape[1:]:
                shape = [len(columns[i]), *(number + 1 if size is None else size for size in form.shape[1:])]
                columns[i] = np.full(shape, b"" if form.dtype.hasobject else 0, form.dtype)
        return self._nest(map(_for_keras, self.forms, columns))


def _for_keras(form: TensorForm, column: Any) -> Any:
    if form.kind == "dense" and not form.dtype.hasobject:
        return column
    specs, parts = _part_specs(form), _parts(form, column)
    return _assemble(form, [tf.constant(part, dtype) for (dtype, _), part in zip(specs, parts, strict=True)])


def _part_specs(form: TensorForm) -> list[tuple[Any, Any]]:
    """Return the type and shape of each plain array that a column of this form is taken apart into."""
    dtype = tf.string if form.dtype.hasobject else tf.as_dtype(form.dtype)
    if form.kind == "dense":
        return [(dtype, form.shape)]
    if form.kind == "sparse":
        return [(dtype, [None]), (tf.int64, [None, 2]), (tf.int64, [])]
    values = (dtype, [None, *form.shape[form.levels + 1 :]])
    outer_offsets = (tf.int64, [None if form.shape[0] is None else form.shape[0] + 1])
    inner_offsets = [(tf.int64, [None]) for _ in range(form.levels - 1)]
    return [values, outer_offsets, *inner_offsets]


def _parts(form: TensorForm, column: Any) -> list[Array]:
    if form.kind == "dense":
        return [_plain(column)]
    if form.kind == "sparse":
        return _sparse_parts(column)
    splits: list[Array] = []
    while isinstance(column, RaggedArray):
        if column.shapes is None:
            splits.append(column.offsets)
        else:
            for axis in range(column.shapes.shape[1]):
                splits.append(offsets_of(np.repeat(column.shapes[:, axis], column.shapes[:, :axis].prod(1))))
        column = column.values
    values = _plain(column)
    while len(splits) < form.levels:
        rows, length, *inner = values.shape
        splits.append(np.arange(rows + 1) * length)
        values = values.reshape(rows * length, *inner)
    return [values, *(np.asarray(offsets, np.int64) for offsets in splits)]


def _plain(column: Any) -> Array:
    values = np.asarray(column)
    return values.astype(object) if values.dtype.kind in "SUT" else values


def _sparse_parts(column: SparseArray) -> list[Array]:
    """Return a sparse column's values, indices and count of rows.

    TensorFlow's sparse operations need each row's entries in order, and no index twice.
    """
    rows, indices = coordinates(column)
    values = _plain(column.values)
    same_row = rows[1:] == rows[:-1]
    if (same_row & (indices[1:] <= indices[:-1])).any():
        if len(column) * column.size < 2**63:
            order = np.argsort(rows * column.size + indices, kind="stable")
        else:
            order = np.lexsort((indices, rows))
        indices, values = indices[order], values[order]
        repeats = same_row & (indices[1:] == indices[:-1])
        if repeats.any():
            firsts = np.flatnonzero(np.concatenate([[True], ~repeats]))
            rows, indices = rows[firsts], indices[firsts]
            values = np.add.reduceat(values, firsts, dtype=values.dtype)
    return [values, np.stack([rows, indices], axis=1, dtype=np.int64), np.array(len(column), np.int64)]


def _assemble(form: TensorForm, parts: list[Any]) -> Any:
    values, *rest = parts
    if form.kind == "dense":
        return values
    if form.kind == "ragged":
        return tf.RaggedTensor.from_nested_row_splits(values, rest, validate=False)
    indices, rows = rest
    rows = rows if form.shape[0] is None else tf.constant(form.shape[0], tf.int64)
    return tf.SparseTensor(indices, values, tf.stack([rows, tf.constant(form.shape[1], tf.int64)]))
