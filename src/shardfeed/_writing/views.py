"""A view as a source: steps, packs, joins and the like are written as they read, with pictures still encoded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .._arrays import Array, Batch, BytesArray, Column, RaggedArray, SparseArray
from .._base.errors import SchemaError
from .._dataset.records import Records
from .._schema.codec import codec_of
from .._schema.rows import Rows
from .._schema.spec import nested_specs
from .._schema.specs import Raw, Schema, Spec, VarLen, sparse_spec, spec_for
from .._schema.specs.marked import MarkedCodec
from .._sources.base import Source, SourceRows, fingerprint_of, row_spans


class ViewSource(Source):
    """Any view's rows as a source. A view that `is_computed` has no schema yet, and is written by `ComputedView`."""

    checks_files = True

    def __init__(self, view: Rows, select: Sequence[str] | None) -> None:
        view = view.settled("convert")
        self.view = view = view if select is None else view.select(select)
        self.name, self.rows, self.class_names = view.name, len(view), view.class_names
        self.foreign = _has_foreign_records(view)
        # A function may be made for batches of one size, so it is not called on a sample. See `computed.py`.
        self.is_computed = bool(view.functions and self.rows)
        if view.functions and not self.rows:
            self.schema = dict(view.schema)
        elif not view.functions:
            self.schema = self.stored_schema(view.parsed(np.arange(min(len(view), 1))))
            self.fingerprint = fingerprint_of([], view.identity)

    def stored_schema(self, sample: Batch) -> Schema:
        """Give the specs that store the view's features, going by a sample of its rows."""
        specs = self.view.schema.items()
        return {name: _with_role(spec, self._stored_spec(name, sample[name])) for name, spec in specs}

    def meaningful_specs(self, sample: Batch) -> Schema:
        """Give the specs that cannot be learnt from values: those of pictures, sounds, JSON and features with roles."""
        return {
            name: spec
            for name, spec in self.stored_schema(sample).items()
            if codec_of(spec).item.is_encoded or spec != self._stored_spec(name, sample[name])
        }

    def specs_of_nested_lists(self, sample: Batch) -> Schema:
        """Give the specs of lists of lists, whose values `flat_batch` turns into lists of strings."""
        return {name: spec for name, spec in self.stored_schema(sample).items() if _is_nested(sample[name])}

    def _stored_spec(self, name: str, column: Column) -> Spec:
        """Give the spec that stores a column of this form, without any role."""
        codec = codec_of(self.view.schema[name])
        item = codec.item
        if isinstance(column, SparseArray):
            return sparse_spec(name, column.dtype, column.size)
        values = column.values if isinstance(column, RaggedArray) else column
        assert not isinstance(values, SparseArray)
        if isinstance(values, RaggedArray):
            # A list of lists is a list of strings, each the bytes of one.
            if isinstance(values.values, np.ndarray) and values.shapes is None:
                return VarLen(Raw(values.dtype, (None, *values.values.shape[1:])))
        elif item.is_encoded and isinstance(values, BytesArray):
            # Each row has one file, or a list of files.
            list_depth = len(values.shape) - 1 if values is column else len(values.shape)
            if list_depth <= 1:
                return VarLen(item.spec) if list_depth else item.spec
        elif not isinstance(column, RaggedArray):
            return spec_for(values.dtype, values.shape[1:])
        else:
            key = None if column.shapes is None else f"{name}/shape"
            while key in self.view.schema:
                key = f"{key}_"
            if codec.layout == "open" and not codec.inner and isinstance(values, np.ndarray):
                return Raw(values.dtype, shape_from=key)
            rest = values.shape[1:] if column.shapes is None else (0,) * (column.shapes.shape[1] - 1)
            return spec_for(values.dtype, (None, *rest), key)
        problem = f"{name!r} in {self.name} is nested more deeply than a record can hold."
        raise SchemaError(problem, "Name the other features with select=.")

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        return (functools.partial(self._rows, ids) for ids in row_spans(self.view, start, stop))

    def _rows(self, ids: Array) -> SourceRows:
        return SourceRows(flat_batch(self.view.parsed(ids)))


def _with_role(read: Spec, stored: Spec) -> Spec:
    """Give the `stored` spec the role of the spec that the view is `read` by."""
    marked = (codec for codec in map(codec_of, nested_specs(read)) if isinstance(codec, MarkedCodec))
    return next(marked, codec_of(stored)).with_role(stored)


def _has_foreign_records(rows: Rows) -> bool:
    return (isinstance(rows, Records) and rows.foreign) or any(map(_has_foreign_records, rows.bases))


def flat_batch(batch: Batch) -> Batch:
    """Turn each list of lists into a list of strings, each the bytes of one inner list."""
    return {name: _flat(column) for name, column in batch.items()}


def _is_nested(column: Column) -> bool:
    return isinstance(column, RaggedArray) and isinstance(column.values, RaggedArray)


def _flat(column: Column) -> Column:
    if not (isinstance(column, RaggedArray) and isinstance(inner := column.values, RaggedArray)):
        return column
    values = np.ascontiguousarray(inner.values)
    strings = BytesArray(values.reshape(-1).view(np.uint8), inner.offsets * values[:1].nbytes)
    return RaggedArray(strings, column.offsets)
