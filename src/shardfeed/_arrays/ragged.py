"""`RaggedArray`: rows that differ in length or shape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from .. import _core
from .._base.errors import SchemaError
from .base import Array, Indexed, arrow_column, as_bytes, offsets_of, pick
from .strings import BytesArray

if TYPE_CHECKING:
    import pyarrow

C = TypeVar("C", bound=Array | Indexed)
#: What a row can be padded with.
PadValue = complex | bytes | str | np.generic


class RaggedArray(Indexed):
    """Rows of different lengths. Row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `values` is a NumPy array, a `BytesArray` or another `RaggedArray`. Where rows differ in more than their
    first dimension, `values` is flat and `shapes[i]` is the shape of row `i`; otherwise `shapes` is None.

        tokens = sf.RaggedArray(np.array([1, 2, 3]), np.array([0, 2, 3]))
        tokens[0]  # array([1, 2])
        tokens.pad()  # array([[1, 2], [3, 0]])
    """

    __module__ = "shardfeed"
    __slots__ = ("offsets", "shapes", "values")

    def __init__(
        self, values: Array | BytesArray | RaggedArray, offsets: Array, shapes: Array | None = None
    ) -> None:
        self.values = values
        self.offsets = offsets
        self.shapes = shapes

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def dtype(self) -> np.dtype[Any] | type[bytes] | type[str]:
        """The type of the values: a NumPy dtype, `bytes` or `str`."""
        return self.values.dtype

    @property
    def lengths(self) -> Array:
        """The length of each row."""
        return np.diff(self.offsets) if self.shapes is None else self.shapes[:, 0]

    def _row(self, row: int) -> Any:
        values = self.values[int(self.offsets[row]) : int(self.offsets[row + 1])]
        if self.shapes is None or isinstance(values, RaggedArray):
            return values
        return values.reshape(tuple(self.shapes[row].tolist()))

    def _take(self, rows: slice | Array) -> Self:
        where, offsets = pick(self.offsets, rows)
        return type(self)(self.values[where], offsets, None if self.shapes is None else self.shapes[rows])

    def tolist(self) -> list[Any]:
        """Return the rows as Python lists, such as `[[1, 2], [3]]`."""
        if self.shapes is not None:
            return [row.tolist() for row in self]
        return _core.list_of_lists(self.values.tolist(), np.ascontiguousarray(self.offsets, np.int64))

    def pad(
        self, length: int | None = None, value: PadValue | None = None, *, truncate: bool = False
    ) -> Array:
        """Return a dense array, with each row filled up to `length` (default: the longest) with `value`.

        `value` defaults to zero or the empty string. A longer row is an error unless `truncate` is set.

            tokens.pad(3, -1)  # array([[1, 2, -1], [3, -1, -1]])
        """
        length = int(self.lengths.max(initial=0)) if length is None else length
        padded = padded_rows(self, np.full(len(self), length), value, truncate)
        return padded.reshape(len(self), length, *padded.shape[1:])

    def to_dense(self, value: PadValue | None = None) -> Array:
        """Return a dense array as wide as the longest row. `rows.to_dense(-1)` is `rows.pad(value=-1)`."""
        return self.pad(value=value)

    def to_arrow(self) -> pyarrow.Array:
        """Return the rows as Arrow lists, as in `pyarrow.table({"tokens": tokens.to_arrow()})`."""
        import pyarrow as pa

        values = arrow_column(self.values)
        if self.shapes is None:
            return pa.LargeListArray.from_arrays(pa.array(self.offsets), values)
        for axis in reversed(range(self.shapes.shape[1])):
            lengths = np.repeat(self.shapes[:, axis], self.shapes[:, :axis].prod(axis=1))
            values = pa.LargeListArray.from_arrays(pa.array(offsets_of(lengths)), values)
        return values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise TypeError("A RaggedArray has rows of different lengths. Call .pad() for a NumPy array.")

    def __repr__(self) -> str:
        name = getattr(self.dtype, "__name__", self.dtype)
        return f"RaggedArray({len(self):,} rows, dtype={name}, {len(self.values):,} values)"


def padded_rows(column: RaggedArray, widths: Array, value: Any, truncate: bool, left: bool = False) -> Array:
    """Return the rows end to end, each filled up to its width with `value`. With `left`, the filling comes first."""
    lengths = column.lengths
    if not truncate and (lengths > widths).any():
        row = int((lengths - widths).argmax())
        raise SchemaError(
            f"Row {row} has {lengths[row]:,} values, more than the {widths[row]:,} to pad to. "
            "Pass a larger length, or truncate=True to cut such rows."
        )
    if value is None:
        value = column.dtype() if isinstance(column.dtype, type) else np.zeros((), column.dtype)
    inner = column.values
    values = inner.pad(value=value) if isinstance(inner, RaggedArray) else np.asarray(inner)
    text_for_numbers = isinstance(value, str | bytes) and values.dtype != object
    inexact = (
        values.dtype.kind in "iub"
        and not text_for_numbers
        and np.asarray(value).astype(values.dtype) != value
    )
    if text_for_numbers or inexact:
        raise SchemaError(f"Cannot pad {values.dtype} values with {value!r}. Pick a value of that type.")
    offsets = np.ascontiguousarray(column.offsets, np.int64)
    if column.shapes is not None:
        values = _with_one_inner_shape(column, values.dtype, value)
        offsets = offsets_of(lengths)
    filling = np.empty((1, *values.shape[1:]), values.dtype)
    filling.fill(value)
    if values.dtype.hasobject or not filling.size:
        # The core copies only bytes. So it pads the items' indices with -1, which then picks the filling.
        numbers = padded_rows(RaggedArray(np.arange(len(values)), offsets), widths, -1, True, left)
        return np.asarray(np.concatenate([values, filling])[numbers])
    padded = _core.pad_rows(as_bytes(values), as_bytes(filling), offsets, widths.astype(np.int64), left)
    return padded.view(values.dtype).reshape(-1, *values.shape[1:])


def _with_one_inner_shape(column: RaggedArray, dtype: np.dtype[Any], value: Any) -> Array:
    """Return rows that have shapes of their own end to end, with every axis but the first filled up to the largest."""
    assert column.shapes is not None
    starts = offsets_of(column.lengths).tolist()
    values = np.empty((starts[-1], *column.shapes[:, 1:].max(axis=0, initial=0).tolist()), dtype)
    values.fill(value)
    for start, row in zip(starts, map(np.asarray, column), strict=False):
        values[start:][tuple(map(slice, row.shape))] = row
    return values


def shaped_rows(values: Array | BytesArray, shapes: Array) -> RaggedArray:
    """Cut flat values into rows of the given shapes. `shapes` is (rows, rank), with a rank of at least 1."""
    return RaggedArray(values, offsets_of(shapes.prod(axis=1)), shapes)


def as_lists(column: Array | BytesArray | RaggedArray) -> RaggedArray:
    """Return a dense column as a ragged one with rows of equal length. It needs two dimensions, unless it is empty."""
    if isinstance(column, RaggedArray):
        return column
    count, length, *inner = column.shape if len(column.shape) > 1 else (len(column), 0)
    return RaggedArray(column.reshape((count * length, *inner)), np.arange(count + 1) * length)


def row_shape(column: Array | BytesArray | RaggedArray) -> tuple[int | None, ...]:
    """Return the shape of a row, with None for each ragged level. Rows with `shapes` of their own count as flat."""
    return (None, *row_shape(column.values)) if isinstance(column, RaggedArray) else column.shape[1:]


def row_shapes(column: Array | BytesArray | RaggedArray) -> Array:
    """Return every row's own shape, as an array of (rows, rank)."""
    if not isinstance(column, RaggedArray):
        return np.tile(np.array(column.shape[1:], np.int64), (len(column), 1))
    if column.shapes is not None:
        return column.shapes
    inner = np.tile(np.array(row_shape(column.values), np.int64), (len(column), 1))
    return np.column_stack([column.lengths, inner])


def dense_if_uniform(column: C) -> C | Array | BytesArray:
    """Return a ragged column as a dense one if all its rows share one shape. Otherwise return it unchanged."""
    if not isinstance(column, RaggedArray) or isinstance(column.values, RaggedArray) or not len(column):
        return column
    shapes = column.lengths[:, None] if column.shapes is None else column.shapes
    if (shapes != shapes[0]).any():
        return column
    return column.values.reshape((len(column), *shapes[0].tolist(), *column.values.shape[1:]))
