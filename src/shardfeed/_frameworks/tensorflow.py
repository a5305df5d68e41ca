"""`Loader.tf()`, and columns as TensorFlow's tensors."""

from __future__ import annotations

import contextlib
import itertools
import os
import weakref
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from .._arrays import Array, RaggedArray, SparseArray, offsets_of
from .._base.errors import UsageError, warn
from .._loading.cursor import Cursor
from .._loading.pipeline import Pipeline
from .._loading.ranks import keras_distribution
from .forms import Form, changed, expect_same_names, form_of, survey
from .leaves import coordinates, map_columns, named_columns
from .quirks.tensorflow import input_context, restore_malloc, untuned_options


class Signature:
    """Takes a loader's batches apart into plain arrays, and puts those together again as tensors."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._outputs = pipeline.options.outputs
        self.sample, self.forms = survey(pipeline)
        self._names = [name for name, _ in named_columns(self._outputs, self.sample)]
        self._specs = [spec for form in self.forms for spec in _part_specs(form)]
        self.dtypes = [dtype for dtype, _ in self._specs]

    def columns(self, batch: Any) -> list[Any]:
        """Its columns, once they are known to be as declared."""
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

    def put_together(self, parts: list[Any]) -> Any:
        for part, (_, shape) in zip(parts, self._specs, strict=True):
            part.set_shape(shape)
        remaining = iter(parts)
        return self._nest(
            _assemble(form, [next(remaining) for _ in _part_specs(form)]) for form in self.forms
        )

    def for_keras(self, batch: Any) -> Any:
        """Dense numbers stay arrays, which Keras converts itself."""
        return self._nest(map(_for_keras, self.forms, self.columns(batch)))

    def sample_for_keras(self, number: int) -> Any:
        """Keras fixes each size that its first two batches share, so these share none that varies."""
        columns = self.columns(self.sample)
        for i, form in enumerate(self.forms):
            if form.kind == "dense" and None in form.shape[1:]:
                shape = [len(columns[i]), *(number + 1 if size is None else size for size in form.shape[1:])]
                columns[i] = np.full(shape, b"" if form.dtype.hasobject else 0, form.dtype)
        return self._nest(map(_for_keras, self.forms, columns))


def _for_keras(form: Form, column: Any) -> Any:
    if form.kind == "dense" and not form.dtype.hasobject:
        return column
    specs, parts = _part_specs(form), _parts(form, column)
    return _assemble(form, [tf.constant(part, dtype) for (dtype, _), part in zip(specs, parts, strict=True)])


def _part_specs(form: Form) -> list[tuple[Any, Any]]:
    dtype = tf.string if form.dtype.hasobject else tf.as_dtype(form.dtype)
    if form.kind == "dense":
        return [(dtype, form.shape)]
    if form.kind == "sparse":
        return [(dtype, [None]), (tf.int64, [None, 2]), (tf.int64, [])]
    outer = (tf.int64, [None if form.shape[0] is None else form.shape[0] + 1])
    return [(dtype, [None, *form.shape[form.levels + 1 :]]), outer, *[(tf.int64, [None])] * (form.levels - 1)]


def _parts(form: Form, column: Any) -> list[Array]:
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
    """TensorFlow's sparse operations need each row's entries in order, and no index twice."""
    (rows, indices), values = coordinates(column), _plain(column.values)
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


def _assemble(form: Form, parts: list[Any]) -> Any:
    values, *rest = parts
    if form.kind == "dense":
        return values
    if form.kind == "ragged":
        return tf.RaggedTensor.from_nested_row_splits(values, rest, validate=False)
    indices, rows = rest
    rows = rows if form.shape[0] is None else tf.constant(form.shape[0], tf.int64)
    return tf.SparseTensor(indices, values, tf.stack([rows, tf.constant(form.shape[1], tf.int64)]))


def dataset(cursor: Cursor) -> Any:
    """A generator for the start and end of each epoch, and one bare call for each batch.

    A generator for the batches too would check and convert each one again, in Python.
    """
    if (context := input_context()) is not None and context.num_input_pipelines > 1:
        cursor.ranks.tell((context.input_pipeline_id, context.num_input_pipelines))
    if context is not None or "TF_CONFIG" in os.environ or tf.distribute.has_strategy():
        cursor.runs_ahead = (
            "tf.distribute reads ahead, so resuming from this state would skip some batches. Save the count of "
            "steps instead, and resume with loader.set_epoch(epoch, step=step)."
        )
    world_size = cursor.settle().world_size
    signature = Signature(cursor.pipeline)
    epochs: dict[int, Generator[list[Array], None, None]] = {}
    numbers = itertools.count()

    def one_epoch() -> Iterator[tuple[int, int]]:
        restore_malloc()
        if cursor.settle().world_size != world_size:
            raise UsageError(
                f"This tf.data.Dataset was made for a world size of {world_size}, and that has changed.",
                "Call loader.tf() after setting up the processes.",
            )
        progress, number = cursor.claim(), next(numbers)
        with contextlib.closing(cursor.serve(signature.take_apart, progress)) as epochs[number]:
            try:
                yield number, progress.steps - progress.step
            finally:
                del epochs[number]

    def next_parts(number: Any) -> list[Array]:
        return next(epochs[int(number)])

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def next_batch(number: Any) -> Any:
        return signature.put_together(tf.numpy_function(next_parts, [number], signature.dtypes))

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def steps(number: Any, count: Any) -> Any:
        return tf.data.Dataset.from_tensors(number).repeat(count)

    scalar = tf.TensorSpec((), tf.int64)
    starts = tf.data.Dataset.from_generator(one_epoch, output_signature=(scalar, scalar))
    # TensorFlow keeps every Python function that it was given for good, and so the loader.
    weakref.finalize(starts, cursor.pipeline.feed.release)
    batches = _of_length(starts.flat_map(steps), cursor.epochs.steps).map(next_batch)
    options = untuned_options()
    # Ranks have their shares already. Otherwise tf.distribute takes each worker's part of every batch.
    policies = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if world_size > 1 else policies.DATA
    if world_size > 1 and getattr(keras_distribution(), "auto_shard_dataset", False):
        warn(
            "keras.distribution shards a tf.data.Dataset, and this one is a rank's share already, so a model "
            "would miss records. Use loader.keras(), or set the distribution's auto_shard_dataset to False."
        )
    return batches.with_options(options)


def _of_length(steps: Any, length: int) -> Any:
    """Declare the cardinality. `assert_cardinality` would refuse the shorter rest of a resumed epoch.

    Repeating nothing for ever counts as infinite, yet ends at once, and `take` makes that a number.
    """
    nothing = tf.data.Dataset.range(0).filter(tf.autograph.experimental.do_not_convert(lambda _: False))
    return steps.concatenate(nothing.repeat()).take(length)
