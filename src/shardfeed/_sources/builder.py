"""Turning records and batches into columns, and learning their schema on the way."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._arrays import BytesArray, RaggedArray, SparseArray, offsets_of, row_shapes, shaped_rows
from .._base.errors import RowError, SchemaError
from .._schema.cast import cast_column
from .._schema.dtypes import DType, dtype_name, is_string
from .._schema.specs import Schema, Spec, VarLen, nullable_spec, sparse_spec, spec_for
from .base import SourceRows
from .declared import Declared, stored_type
from .values import (
    BadValue,
    array_column,
    as_numpy,
    checked_rows,
    flattened,
    is_scipy_sparse,
    is_table_part,
    list_array,
    sparse_rows,
    table_part,
    text_column,
)

_INT64, _FLOAT64 = np.dtype("int64"), np.dtype("float64")


class _Value(NamedTuple):
    """One record's value, or a whole column."""

    data: Any
    dtype: DType
    shape: tuple[int, ...]  # Of one record; for a sparse row, its size.
    loose: bool = False  # Python's numbers, which take any type that holds them exactly.


@dataclass(frozen=True)
class _Feature:
    """What has been seen of a feature. How its values are stored never changes; how they are shaped may."""

    dtype: Any = None  # None while only nulls and empty lists have come.
    shape: tuple[int, ...] = ()
    sparse: bool = False
    loose: bool = False
    length_varies: bool = False  # Also if it is sometimes absent.
    shape_varies: bool = False

    def spec(self, name: str) -> Spec:
        if self.dtype is None:
            return VarLen(bytes)
        if self.sparse:
            return sparse_spec(name, self.dtype, self.shape[0])
        if not self.length_varies and not self.shape_varies:
            return spec_for(self.dtype, self.shape)
        if not self.shape:
            return nullable_spec(self.dtype)
        return spec_for(self.dtype, (None, *self.shape[1:]), f"{name}/shape" if self.shape_varies else None)

    def with_shape(self, shape: tuple[int, ...]) -> _Feature:
        if shape == self.shape:
            return self
        if len(shape) != len(self.shape) or self.sparse:
            raise BadValue(f"its shape is {shape}, but was {self.shape} before. Reshape it to match.")
        # With an empty dimension, the count of values does not give the length.
        varies = self.shape_varies or shape[1:] != self.shape[1:] or 0 in shape[1:]
        return dataclasses.replace(self, length_varies=True, shape_varies=varies)


class Builder:
    """A record or batch that is refused leaves the builder as it was."""

    def __init__(self, declared: Declared | None = None) -> None:
        self.count = 0
        self.pending_bytes = 0
        self._declared = declared = declared or Declared()
        self._checked = bool(declared.codecs or declared.class_names)
        self._features: dict[str, _Feature] = {}
        self._pending: list[dict[str, Any]] = []

    @property
    def pending(self) -> int:
        return len(self._pending)

    def schema(self) -> Schema:
        learnt = {name: feature.spec(name) for name, feature in self._features.items()}
        return learnt | {name: codec.spec for name, codec in self._declared.codecs.items()}

    def untyped(self) -> list[str]:
        """The features that have had no value."""
        return [
            n for n, seen in self._features.items() if seen.dtype is None and n not in self._declared.codecs
        ]

    def is_loose(self, name: str) -> bool:
        return self._features[name].loose

    def add(self, record: Any) -> None:
        """Copies the values, since the caller may reuse its arrays."""
        if not isinstance(record, Mapping):
            raise SchemaError(
                f"Record {self.count} is a {type(record).__name__}, but a record is a dict of features."
            )
        values, features, size = {}, {}, 0
        record = flattened(record)
        record |= {name: None for name in self._declared.codecs if name not in record}
        for name, given in record.items():
            try:
                value = _record_value(self._declared.value(name, given) if self._checked else given)
                if self._checked:
                    self._declared.expect_shape(
                        name, value and value.shape, isinstance(value and value.data, SparseArray)
                    )
                    if (
                        value is None
                        and name not in self._declared.codecs
                        and self._declared.existing is not None
                    ):
                        continue
                features[name], value = self._admit(name, value)
            except BadValue as error:
                raise SchemaError(f"{name!r} in record {self.count}: {error}") from None
            if value is not None:
                values[name] = value.data
                size += _bytes_of(value.data)
        self._accept(features, 1)
        self._pending.append(values)
        self.pending_bytes += size

    def take(self) -> SourceRows:
        """The pending records, with a column for each feature whose type is known."""
        pending, self._pending, self.pending_bytes = self._pending, [], 0
        rows = SourceRows()
        for name, feature in self._features.items():
            if feature.dtype is not None:
                values = [record.get(name) for record in pending]
                rows.columns[name] = _joined(values, feature)
                if any(value is None for value in values):
                    rows.present[name] = np.array([value is not None for value in values])
        return rows

    def add_batch(self, batch: Any) -> tuple[SourceRows, int]:
        """The batch as columns, and its length. Nothing may be pending."""
        if not isinstance(batch, Mapping) or not flattened(batch):
            raise SchemaError(f"A batch is a dict of arrays, one for each feature, not {batch!r:.80}.")
        rows, features, lengths = SourceRows(), {}, {}
        for name, given in flattened(batch).items():
            try:
                column, present, loose = self._declared_column(name, given)
                lengths[name] = len(present if column is None else column)
                if column is not None:
                    features[name], rows.columns[name] = self._admit_column(name, column, present, loose)
                elif lengths[name]:
                    features[name] = self._admit(name, None)[0]
                else:
                    features[name] = self._features.get(name) or _Feature()
            except BadValue as error:
                raise SchemaError(f"{name!r} in the batch from record {self.count}: {error}") from None
            if present is not None:
                rows.present[name] = present
        if len(set(lengths.values())) > 1:
            raise SchemaError(
                f"The batch from record {self.count} has features of different lengths: {lengths}."
            )
        count = next(iter(lengths.values()))
        for name in self._declared.codecs.keys() - rows.columns.keys():
            if count and not self._declared.may_be_absent(name):
                raise SchemaError(
                    f"{name!r} is declared, but the batch from record {self.count} has no values of it."
                )
        if count or not self.count:
            self._accept(features, count)
        return rows, count

    def _declared_column(self, name: str, given: Any) -> tuple[Any, Any, bool]:
        declared = self._declared
        if not self._checked:
            return _batch_column(name, given)
        listed = isinstance(given, list | tuple)
        column, present, loose = _batch_column(
            name, [declared.value(name, v) for v in given] if listed else given
        )
        if column is not None:
            column = column if listed else declared.column(name, column, present)
            declared.expect_shapes(name, column, present)
        return column, present, loose

    def _accept(self, features: dict[str, _Feature], count: int) -> None:
        if features.keys() != self._features.keys():
            absent = {name: self._features[name] for name in self._features if name not in features}
            features |= {name: dataclasses.replace(old, length_varies=True) for name, old in absent.items()}
        if self.pending == self.count:
            # Nothing is written yet, so all records will carry their shapes. The spec then need not hold the
            # first one's, and is the same for every such dataset.
            for name, feature in features.items():
                if feature.shape_varies and any(feature.shape):
                    features[name] = dataclasses.replace(feature, shape=(0,) * len(feature.shape))
        self._features.update(features)
        self.count += count

    def _admit(self, name: str, value: _Value | None) -> tuple[_Feature, _Value | None]:
        feature = self._features.get(name) or _Feature(length_varies=self.count > 0)
        if value is None:
            return dataclasses.replace(feature, length_varies=True), None
        if name in self._declared.cast:
            value = _converted(value, self._declared.cast[name], exact=False)
        if feature.dtype is None and name in self._declared.codecs:
            dtype, sparse = stored_type(self._declared.codecs[name]), isinstance(value.data, SparseArray)
            feature = _Feature(dtype, value.shape, sparse, False, feature.length_varies)
        sparse = isinstance(value.data, SparseArray)
        if feature.dtype is None:
            return _Feature(value.dtype, value.shape, sparse, value.loose, feature.length_varies), value
        if sparse != feature.sparse:
            raise BadValue("it is sparse in some records and dense in others. Use one form.")
        if value.dtype != feature.dtype:
            if self._can_widen(name, feature, value):
                feature = dataclasses.replace(feature, dtype=_FLOAT64)
            elif (converted := _fitted(value, feature.dtype)) is not None:
                value = converted
            else:
                raise BadValue(
                    f"it is {dtype_name(value.dtype)}, but was {dtype_name(feature.dtype)} before. Give it one type "
                    f"in all records, or pass cast={{{name!r}: '...'}} with a type that holds them all."
                )
        return feature.with_shape(value.shape), value

    def _can_widen(self, name: str, feature: _Feature, value: _Value) -> bool:
        """Python's 0 and then 0.5 are one feature, as long as the 0 has not been written yet."""
        if not (
            feature.loose
            and feature.dtype == _INT64
            and value.dtype == _FLOAT64
            and self.pending == self.count
        ):
            return False
        return all(np.all(np.abs(record.get(name, 0)) <= 2**53) for record in self._pending)

    def _admit_column(self, name: str, column: Any, present: Any, loose: bool) -> tuple[_Feature, Any]:
        if isinstance(column, SparseArray):
            shapes: list[tuple[int, ...]] = [(column.size,)]
        elif isinstance(column, RaggedArray):
            distinct = np.unique(row_shapes(column if present is None else column[present]), axis=0)
            # A row of one value or none is how a scalar with nulls comes.
            nullable = present is not None and column.shapes is None
            shapes = (
                [()]
                if nullable
                else list(map(tuple, distinct.tolist())) or [(0, *np.shape(column.values[:0])[1:])]
            )
        else:
            shapes = [column.shape[1:]]
        feature, value = self._admit(name, _Value(column, column.dtype, shapes[0], loose))
        for shape in shapes[1:]:
            feature = feature.with_shape(shape)
        assert value is not None
        return dataclasses.replace(
            feature, length_varies=feature.length_varies or isinstance(column, RaggedArray)
        ), value.data


def _record_value(given: Any) -> _Value | None:
    if given is None:
        return None
    if isinstance(given, str):
        if not given.isascii():
            text_column([given], str)  # Refuses lone surrogates now, while the record can still be named.
        return _Value(given, str, ())
    if isinstance(given, bytes | bytearray | memoryview):
        return _Value(bytes(given), bytes, ())
    if type(given) is float or (type(given) is int and -(2**63) <= given < 2**63):
        return _Value(given, _FLOAT64 if type(given) is float else _INT64, (), True)
    if isinstance(given, SparseArray) or is_scipy_sparse(given):
        row = given[np.arange(len(given))] if isinstance(given, SparseArray) else sparse_rows(given.copy())
        if len(row) != 1:
            raise BadValue(
                f"it is a sparse matrix of {len(row)} rows, but a record holds one. Use write_batch."
            )
        return _Value(row, row.dtype, (row.size,))
    if isinstance(given, RaggedArray):
        raise BadValue("its rows differ in length. Pad them, or store the lengths as another feature.")
    if isinstance(given, list | tuple):
        if not given:
            return None
        array, loose = list_array(given)
    elif isinstance(given, BytesArray):
        array, loose = given[np.arange(len(given))], False
    elif type(given) is int and not 0 <= given < 2**64:
        raise BadValue("it is an integer of more than 64 bits. Store it as text.")
    else:
        array, loose = array_column(given), type(given) in (bool, int, complex)
        array = array.copy() if isinstance(array, np.ndarray) else array
    if isinstance(array, BytesArray) and not array.shape:
        return _Value(array.reshape((1,))[0], array.dtype, ())
    return _Value(array, array.dtype, array.shape, loose)


def _batch_column(name: str, given: Any) -> tuple[Any, Any, bool]:
    """A column, its mask of present rows if it has nulls, and whether its numbers were Python's.

    The column is None if it holds no value, and so shows no type.
    """
    if is_table_part(given):
        given, present = table_part(given)
        if present is not None:
            return checked_rows(given), present, False
    if isinstance(given, BytesArray):
        return given, None, False
    if isinstance(given, RaggedArray | SparseArray):
        return checked_rows(given), None, False
    if is_scipy_sparse(given):
        return sparse_rows(given), None, False
    if isinstance(given, str | bytes) or (
        not isinstance(given, list | tuple) and np.ndim(given := as_numpy(given)) == 0
    ):
        raise BadValue("it is a single value, but a batch has one for each record.")
    try:
        if not isinstance(given, list | tuple):
            return array_column(given), None, False
        if given and all(type(item) in (int, float, bool, str, bytes) for item in given):
            column, loose = list_array(given)
            return column, None, loose
    except BadValue:
        if getattr(getattr(given, "dtype", None), "kind", "O") != "O":
            raise
    builder = Builder()  # These have to be looked at one by one.
    for value in given:
        builder.add({name: value})
    rows = builder.take()
    if name not in rows.columns:
        return None, np.zeros(builder.count, bool), False
    return rows.columns[name], rows.present.get(name), builder.is_loose(name)


def _bytes_of(data: Any) -> int:
    if isinstance(data, SparseArray):
        return 16 * len(data.indices)
    data = data.data if isinstance(data, BytesArray) else data
    return len(data) if isinstance(data, str | bytes) else int(getattr(data, "nbytes", 8))


def _converted(value: _Value, dtype: DType, exact: bool) -> _Value:
    data = value.data
    if isinstance(data, str | bytes):
        data = cast_column(text_column([data], type(data)), dtype)[0]
        return _Value(data, dtype, ())
    try:
        source = np.asarray(data) if isinstance(data, int | float) else data
        data = cast_column(source, dtype)
    except (RowError, SchemaError) as error:
        raise BadValue(f"{error.problem} {error.advice}".rstrip()) from None
    before, after = (getattr(column, "values", column) for column in (source, data))
    if exact and not np.array_equal(after.astype(before.dtype), before, equal_nan=True):
        raise BadValue("it would be rounded.")
    return _Value(data, dtype, value.shape)


def _fitted(value: _Value, dtype: DType) -> _Value | None:
    """The value as the feature's type, if it has none of its own and loses nothing by that."""
    if not value.loose or is_string(dtype) or dtype.kind not in "iufc":
        return None
    try:
        return _converted(value, dtype, exact=True)
    except BadValue:
        return None


def _joined(values: list[Any], feature: _Feature) -> Any:
    dtype, given = feature.dtype, [value for value in values if value is not None]
    if feature.sparse:
        lengths = [0 if value is None else len(value.indices) for value in values]
        indices = np.concatenate([np.zeros(0, np.int64), *(row.indices for row in given)])
        data = np.concatenate([np.zeros(0, dtype), *(row.values for row in given)])
        return SparseArray(indices, data, offsets_of(lengths), feature.shape[0])
    if not feature.shape:
        flat = text_column(given, dtype) if is_string(dtype) else np.array(given, dtype)
        complete = len(given) == len(values)
        return flat if complete else RaggedArray(flat, offsets_of([value is not None for value in values]))
    if is_string(dtype):
        flat = text_column([string for value in given for string in value.reshape((-1,)).tolist()], dtype)
    else:
        flat = np.concatenate([np.zeros(0, dtype), *(value.ravel() for value in given)], dtype=dtype)
    shapes = [(0, *feature.shape[1:]) if value is None else value.shape for value in values]
    if len(given) == len(values) and len(set(shapes)) == 1:
        return flat.reshape((len(values), *shapes[0]))
    return shaped_rows(flat, np.array(shapes, np.int64).reshape(len(values), len(feature.shape)))
