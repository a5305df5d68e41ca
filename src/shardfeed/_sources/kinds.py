"""Learning a feature's spec from its values, and joining those into a column."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, Column, RaggedArray, SparseArray, offsets_of, row_shapes, shaped_rows
from .._base.errors import RowError, SchemaError
from .._schema.cast import cast_column
from .._schema.dtypes import DType, dtype_name, is_string
from .._schema.specs import Spec, VarLen, nullable_spec, sparse_spec, spec_for
from .usual import Usual
from .values import (
    UNEVEN,
    BadValue,
    array_column,
    as_numpy,
    checked_rows,
    from_frame_or_series,
    is_frame_or_series,
    is_scipy_sparse,
    list_array,
    sparse_rows,
    text_column,
)

_STRINGS = str, bytes
_EXACT_IN_FLOAT = 2**53
_INT64, _FLOAT64 = np.dtype("int64"), np.dtype("float64")


class Kind(NamedTuple):
    """What some values have shown of their feature. How it is stored never changes; how it is shaped may."""

    dtype: Any = None  # None while only nulls and empty lists have come.
    shape: tuple[int, ...] = ()  # Of one record; for a sparse row, its size.
    loose: bool = False  # Python's numbers, which take any type that holds them exactly.
    sparse: bool = False
    length_varies: bool = False  # Also if it is sometimes absent.
    shape_varies: bool = False

    def spec(self, name: str) -> Spec:
        if self.dtype is None:
            return VarLen(bytes)
        if self.sparse:
            return sparse_spec(name, self.dtype, self.shape[0])
        if not self.length_varies:
            return spec_for(self.dtype, self.shape)
        if not self.shape:
            return nullable_spec(self.dtype)
        return spec_for(self.dtype, (None, *self.shape[1:]), f"{name}/shape" if self.shape_varies else None)

    def merged(self, other: Kind) -> Kind:
        """Give the kind that covers the values of both, or raise `BadValue` if there is none."""
        length_varies = self.length_varies or other.length_varies
        if self.dtype is None or other.dtype is None:
            return (other if self.dtype is None else self)._replace(length_varies=length_varies)
        if other.sparse != self.sparse:
            raise BadValue("it is sparse in some records and dense in others. Use one form.")
        if other.dtype != self.dtype:
            raise BadValue(
                f"it is {dtype_name(other.dtype)}, but was {dtype_name(self.dtype)} before. Give it one type "
                "in all records, or name a type that holds them all in cast=."
            )
        shape, shape_varies = other.shape, self.shape_varies or other.shape_varies
        if shape != self.shape:
            if len(shape) != len(self.shape) or self.sparse:
                raise BadValue(f"its shape is {shape}, but was {self.shape} before. Reshape it to match.")
            # With an empty dimension, the count of values does not give the length.
            length_varies = True
            shape_varies = shape_varies or shape[1:] != self.shape[1:] or 0 in shape[1:]
        return Kind(self.dtype, self.shape, self.loose, self.sparse, length_varies, shape_varies)

    def unwritten(self) -> Kind:
        """Forget the first record's shape, if every record will carry its own. That is sound until one is written.

        The spec is then the same whichever record came first.
        """
        return self._replace(shape=(0,) * len(self.shape)) if self.shape_varies else self

    def usual(self) -> Usual:
        """Give the values that `admit` takes as they are, with no change to this kind."""
        shape = self.shape
        if self.shape_varies:
            shape = (-1,) * len(shape)
        elif self.length_varies and shape and 0 not in shape[1:]:
            shape = (-1, *shape[1:])
        return Usual.of(None if self.sparse else self.dtype, shape, self.length_varies)

    def is_same(self, other: Kind) -> bool:
        """Compare two kinds. `==` alone would not do, since NumPy takes a dtype of None for float64."""
        return self.dtype is other.dtype and self == other

    def admit(self, data: Any, kind: Kind, earlier: Sequence[Any] | None) -> tuple[Any, Kind]:
        """Give a value of the given `kind` in this one's type, and the kind that covers both.

        `earlier` holds the feature's values so far, or is None once any has been written.
        """
        if self.is_same(kind):
            return data, self
        if self.dtype is None or kind.dtype is None or kind.dtype == self.dtype:
            return data, self.merged(kind)
        # Python's 0 and then 0.5 are one feature, as long as the 0 can still change.
        widens = self.loose and (self.dtype, kind.dtype) == (_INT64, _FLOAT64)
        if (
            widens
            and earlier is not None
            and all(np.all(np.abs(value) <= _EXACT_IN_FLOAT) for value in earlier)
        ):
            return data, self._replace(dtype=_FLOAT64).merged(kind)
        if kind.loose and (fitted := _exactly(data, self.dtype)) is not None:
            data, kind = fitted, kind._replace(dtype=self.dtype)
        return data, self.merged(kind)


UNSEEN, ABSENT = Kind(), Kind(length_varies=True)
_TEXT, _BYTES, _INT, _FLOAT = Kind(str), Kind(bytes), Kind(_INT64, loose=True), Kind(_FLOAT64, loose=True)


def _is_plain_array(given: Any) -> bool:
    return type(given) is np.ndarray and given.dtype.kind in "iufb" and given.dtype.isnative


def record_value(given: Any) -> tuple[Any, Kind]:
    """Give one record's value as a scalar, an array or a sparse row, which may share the caller's memory."""
    if type(given) is float or (type(given) is int and -(2**63) <= given < 2**63):
        return given, _FLOAT if type(given) is float else _INT
    if _is_plain_array(given):
        return given, Kind(given.dtype, given.shape)
    if given is None or (isinstance(given, list | tuple) and not given):
        return None, ABSENT
    if isinstance(given, str):
        if not given.isascii():
            text_column([given], str)  # Refuses lone surrogates now, while the record can still be named.
        return given, _TEXT
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given), _BYTES
    if type(given) is int and not 0 <= given < 2**64:
        raise BadValue("it is an integer of more than 64 bits. Store it as text.")
    if isinstance(given, RaggedArray):
        raise BadValue(UNEVEN)
    if isinstance(given, SparseArray) or is_scipy_sparse(given):
        row = checked_rows(given) if isinstance(given, SparseArray) else sparse_rows(given)
        if len(row) != 1:
            raise BadValue(
                f"it is a sparse matrix of {len(row)} rows, but a record holds one. Use write_batch."
            )
        return row, column_kind(row, None)
    if isinstance(given, list | tuple):
        array, loose = list_array(given)
    else:
        array = given if isinstance(given, BytesArray) else array_column(given)
        loose = type(given) in (bool, int, complex)
    if isinstance(array, BytesArray) and not array.shape:
        return array.reshape((1,))[0], Kind(array.dtype)
    return array, Kind(array.dtype, array.shape, loose)


def batch_column(given: Any) -> tuple[Column | Values, Array | None, Kind]:
    """Give a feature's values for many records, the mask of present rows if any is null, and their kind."""
    if _is_plain_array(given) and given.ndim:
        return given, None, Kind(given.dtype, given.shape[1:])
    present = None
    if is_frame_or_series(given):
        given, present = from_frame_or_series(given)
    if is_scipy_sparse(given):
        given = sparse_rows(given)
    elif isinstance(given, RaggedArray | SparseArray):
        given = checked_rows(given)
    elif not isinstance(given, BytesArray | list | tuple):
        if isinstance(given, str | bytes) or (array := np.asanyarray(as_numpy(given))).ndim == 0:
            raise BadValue("it is a single value, but a batch has one for each record.")
        objects = array.dtype == object and array.ndim == 1 and len(array)
        given = array.tolist() if objects else array_column(array)
    if not isinstance(given, list | tuple):
        return given, present, column_kind(given, present)
    if given and set(map(type, given)) <= {int, float, bool}:
        with contextlib.suppress(BadValue):  # One by one, they may find a type, or else the row to blame.
            numbers, loose = list_array(given)
            return numbers, None, Kind(numbers.dtype, loose=loose)
    values, kind = Values.of(given)
    return values, None, kind


def column_kind(column: Column, present: Array | None) -> Kind:
    if not isinstance(column, RaggedArray):
        return Kind(column.dtype, column.shape[1:], sparse=isinstance(column, SparseArray))
    if present is not None and column.shapes is None:  # This is how a scalar with nulls comes.
        return Kind(column.dtype, length_varies=True)
    kind = ABSENT
    shapes = row_shapes(column) if present is None else row_shapes(column)[present]
    for shape in np.unique(shapes, axis=0).tolist() or [(0, *np.shape(column.values[:0])[1:])]:
        kind = kind.merged(Kind(column.dtype, tuple(shape)))
    return kind


def cast_value(data: Any, dtype: DType) -> Any:
    """Cast one record's value, or a whole column."""
    try:
        if isinstance(data, str | bytes):
            return cast_column(text_column([data], type(data)), dtype)[0]
        return cast_column(np.asarray(data) if isinstance(data, int | float) else data, dtype)
    except (RowError, SchemaError) as error:
        raise BadValue(f"{error.problem} {error.advice}".rstrip()) from None


def _exactly(data: Any, dtype: DType) -> Any:
    """Give numbers as another type of number, or None if that would change any."""
    if is_string(dtype) or dtype.kind not in "iufc":
        return None
    try:
        cast = cast_value(data, dtype)
    except BadValue:
        return None
    before, after = (np.asarray(getattr(column, "values", column)) for column in (data, cast))
    return cast if np.array_equal(after.astype(before.dtype), before, equal_nan=True) else None


def value_bytes(data: Any) -> int:
    """Estimate the memory that one value takes."""
    if isinstance(data, _STRINGS):
        return len(data)
    if type(data) is np.ndarray:
        return sum(map(value_bytes, data.flat)) if data.dtype.hasobject else data.nbytes
    if isinstance(data, SparseArray):
        return 16 * len(data.indices)  # An index and a value take 8 bytes each.
    return len(data.data) if isinstance(data, BytesArray) else int(getattr(data, "nbytes", 8))


@dataclass
class Values:
    """One feature's values, each from one record. They are joined only when a range of records is asked for.

    A list of strings is a `BytesArray`, or an array of objects.
    """

    data: list[Any] = field(default_factory=list)
    rows: list[int] | range = field(default_factory=list)  # The records that have one.

    def add(self, row: int, data: Any) -> None:
        assert isinstance(self.rows, list)
        self.rows.append(row)
        self.data.append(data)

    def clear(self) -> None:
        """Empty the lists in place, since the core appends to them too."""
        assert isinstance(self.rows, list)
        self.rows.clear()
        self.data.clear()

    @classmethod
    def of(cls, items: Sequence[Any]) -> tuple[Values, Kind]:
        """Take a list with an item for each record, and learn its kind. Arrays and strings are not copied."""
        if set(map(type, items)) in ({str}, {bytes}):
            return cls(list(items), range(len(items))), Kind(type(items[0]))
        items = list(items)
        data: list[Any] = []
        rows: list[int] = []
        seen, usual = UNSEEN, Usual()
        row = 0
        # Python looks at one item, and the core then takes all that follow it and teach nothing new.
        while row < len(items):
            try:
                value, kind = seen.admit(*record_value(items[row]), data)
            except BadValue as error:
                raise BadValue(f"in row {row}, {error}") from None
            if value is not None:
                data.append(value)
                rows.append(row)
            if not kind.is_same(seen):
                seen, usual = kind, kind.usual()
            row = _core.add_usual_values(items, row + 1, usual, data, rows)
        return cls(data, rows), seen

    def span(self, start: int, stop: int) -> slice:
        """Say where in `data` the values of these records are."""
        return slice(bisect.bisect_left(self.rows, start), bisect.bisect_left(self.rows, stop))

    def column(self, kind: Kind, start: int, stop: int) -> tuple[Column, Array | None]:
        """Join the values of these records into a column, and give the mask of present rows if any is absent."""
        dtype = bytes if kind.dtype is None else kind.dtype
        span = self.span(start, stop)
        given = self.data[span]
        mask = None
        if len(given) < stop - start:
            mask = np.zeros(stop - start, bool)
            mask[np.array(self.rows[span], np.int64) - start] = True
        if not kind.shape:
            flat = text_column(given, dtype) if is_string(dtype) else np.array(given, dtype)
            return flat if mask is None else RaggedArray(flat, offsets_of(mask)), mask
        flat, own_shapes = _joined([row.values for row in given] if kind.sparse else given, dtype, kind)
        if not kind.sparse and mask is None and given and (own_shapes == own_shapes[0]).all():
            return flat.reshape((len(given), *given[0].shape)), None
        # This is (records, rank): a sparse row's length or an array's shape, with a length of 0 where it is absent.
        shapes = np.tile(np.array([0, *kind.shape[1:]], np.int64), (stop - start, 1))
        shapes[... if mask is None else mask] = own_shapes
        if kind.sparse:
            indices, _ = _joined([row.indices for row in given], _INT64, kind)
            return SparseArray(indices, flat, offsets_of(shapes[:, 0]), kind.shape[0]), mask
        return shaped_rows(flat, shapes), mask


def _joined(arrays: list[Any], dtype: DType, kind: Kind) -> tuple[Any, Array]:
    """Give the arrays' values end to end, and their shapes as an array of (arrays, rank)."""
    flat: Array | BytesArray
    if is_string(dtype):
        flat = text_column([string for array in arrays for string in array.reshape((-1,)).tolist()], dtype)
        shapes = np.array([array.shape for array in arrays], np.int64)
    else:
        flat, shapes = _core.join_arrays(arrays, dtype, len(kind.shape))
    return flat, shapes.reshape(len(arrays), len(kind.shape))
