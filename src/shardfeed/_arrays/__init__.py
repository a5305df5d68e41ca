"""The columns of a batch that NumPy has no type for: flat buffers plus offsets, as in Arrow."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeAlias

import numpy as np

from .._base.errors import SchemaError, require

Array: TypeAlias = "np.ndarray[Any, Any]"


def offsets_of(lengths: Any) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def expand_ranges(starts: Array, lengths: Array) -> Array:
    """`starts[0], starts[0] + 1, ...` for `lengths[0]` values, then the same for each other range."""
    offsets = offsets_of(lengths)
    values = np.repeat(starts - offsets[:-1], lengths)
    values += np.arange(len(values))
    return values


def row_of(offsets: Array, value: int) -> int:
    """The row that holds the flat value at this place."""
    return int(np.searchsorted(offsets, value, "right")) - 1


def _pick(offsets: Array, rows: slice | Array) -> tuple[slice | Array, Array]:
    """Where the values of some rows are, and those rows' new offsets."""
    if isinstance(rows, slice):
        kept = offsets[rows.start : rows.stop + 1]
        first = int(kept[0])
        return slice(first, int(kept[-1])), kept - first
    lengths = offsets[rows + 1] - offsets[rows]
    return expand_ranges(offsets[rows], lengths), offsets_of(lengths)


class _Rows:
    """Indexing as NumPy does it along the first axis: by an integer, a slice, integers or a mask."""

    __slots__ = ()

    def __len__(self) -> int:
        raise NotImplementedError

    def _row(self, row: int) -> Any:
        raise NotImplementedError

    def _take(self, rows: slice | Array) -> Self:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        count = len(self)
        if isinstance(key, slice):
            start, stop, step = key.indices(count)
            return self._take(slice(start, max(start, stop)) if step == 1 else np.arange(start, stop, step))
        if np.ndim(key) == 0:
            row = operator.index(key)
            if not -count <= row < count:
                raise IndexError(f"Row {row} is outside this {type(self).__name__} of {count} rows.")
            return self._row(row % count)
        if isinstance(key, tuple):
            raise IndexError(f"A {type(self).__name__} takes one index at a time: write a[i][j].")
        return self._take(np.arange(count)[key])

    def __iter__(self) -> Iterator[Any]:
        return map(self._row, range(len(self)))


class BytesArray(_Rows):
    """Strings of any length. String `i`, in C order, is `data[offsets[i]:offsets[i + 1]]`.

    `dtype` is `bytes`, or `str` for UTF-8 text.
    """

    __module__ = "shardfeed"
    __slots__ = ("data", "dtype", "offsets", "shape")

    def __init__(
        self, data: Array, offsets: Array, dtype: type = bytes, shape: tuple[int, ...] | None = None
    ) -> None:
        self.data = data
        self.offsets = offsets
        self.dtype = dtype
        self.shape = (len(offsets) - 1,) if shape is None else shape

    @classmethod
    def from_list(cls, values: Iterable[bytes | str]) -> BytesArray:
        """Build one from Python strings. It holds text if they are all `str`."""
        given = list(values)
        strings = [value.encode() if isinstance(value, str) else value for value in given]
        dtype = str if given and all(isinstance(value, str) for value in given) else bytes
        data = np.frombuffer(bytearray().join(strings), np.uint8)
        return cls(data, offsets_of([len(string) for string in strings]), dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, shape: tuple[int, ...]) -> BytesArray:
        count = len(self.offsets) - 1
        return BytesArray(self.data, self.offsets, self.dtype, np.broadcast_to(0, count).reshape(shape).shape)

    def _row(self, row: int) -> Any:
        if len(self.shape) > 1:
            return self._take(slice(row, row + 1)).reshape(self.shape[1:])
        value = self.data[self.offsets[row] : self.offsets[row + 1]].tobytes()
        return value.decode() if self.dtype is str else value

    def _take(self, rows: slice | Array) -> Self:
        width = math.prod(self.shape[1:])
        strings: slice | Array
        if isinstance(rows, slice):
            count, strings = rows.stop - rows.start, slice(rows.start * width, rows.stop * width)
        else:
            count, strings = len(rows), (rows[:, None] * width + np.arange(width)).ravel()
        where, offsets = _pick(self.offsets, strings)
        return type(self)(self.data[where], offsets, self.dtype, (count, *self.shape[1:]))

    def _strings(self) -> list[Any]:
        data = self.data.tobytes()
        strings = [data[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]
        return [string.decode() for string in strings] if self.dtype is str else strings

    def tolist(self) -> list[Any]:
        return self._strings() if len(self.shape) == 1 else list(self.to_numpy().tolist())

    def to_numpy(self) -> Array:
        """An object array. NumPy's own string types would drop trailing zero bytes."""
        strings = np.empty(len(self.offsets) - 1, object)
        strings[:] = self._strings()
        return strings.reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.to_numpy() if dtype is None else self.to_numpy().astype(dtype)

    def to_arrow(self) -> Any:
        pa = _pyarrow()
        kind = pa.large_string() if self.dtype is str else pa.large_binary()
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return _nest(pa.Array.from_buffers(kind, len(self.offsets) - 1, buffers), self.shape)

    def __repr__(self) -> str:
        return f"BytesArray(shape={self.shape}, dtype={self.dtype.__name__}, {len(self.data):,} bytes)"


class RaggedArray(_Rows):
    """Rows of different lengths. Row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `values` is a NumPy array, a `BytesArray` or another `RaggedArray`. Where rows differ in more than their
    first dimension, `values` is flat and `shapes[i]` is the shape of row `i`; otherwise `shapes` is None.
    """

    __module__ = "shardfeed"
    __slots__ = ("offsets", "shapes", "values")

    def __init__(self, values: Any, offsets: Array, shapes: Array | None = None) -> None:
        self.values = values
        self.offsets = offsets
        self.shapes = shapes

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def lengths(self) -> Array:
        """The length of each row."""
        return np.diff(self.offsets) if self.shapes is None else self.shapes[:, 0]

    def _row(self, row: int) -> Any:
        values = self.values[int(self.offsets[row]) : int(self.offsets[row + 1])]
        return values if self.shapes is None else values.reshape(tuple(self.shapes[row].tolist()))

    def _take(self, rows: slice | Array) -> Self:
        where, offsets = _pick(self.offsets, rows)
        return type(self)(self.values[where], offsets, None if self.shapes is None else self.shapes[rows])

    def tolist(self) -> list[Any]:
        if self.shapes is not None:
            return [row.tolist() for row in self]
        values = self.values.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def pad(self, length: int | None = None, value: Any = None, *, truncate: bool = False) -> Array:
        """A dense array, with each row filled up to `length` (default: the longest) with `value`.

        `value` defaults to zero or the empty string. A longer row is an error unless `truncate` is set.
        """
        lengths = self.lengths
        longest = int(lengths.max(initial=0))
        length = longest if length is None else length
        if longest > length and not truncate:
            raise SchemaError(
                f"Row {int(lengths.argmax())} has {longest:,} values, more than the {length:,} to pad to. "
                "Pass a larger length, or truncate=True to cut such rows."
            )
        if value is None:
            value = self.dtype() if isinstance(self.dtype, type) else np.zeros((), self.dtype)
        nested = isinstance(self.values, RaggedArray)
        values = self.values.pad(value=value) if nested else np.asarray(self.values)
        text_for_numbers = isinstance(value, str | bytes) and values.dtype != object
        if text_for_numbers or (
            values.dtype.kind in "iub" and np.asarray(value).astype(values.dtype) != value
        ):
            raise SchemaError(f"Cannot pad {values.dtype} values with {value!r}. Pick a value of that type.")
        inner = (
            values.shape[1:] if self.shapes is None else self.shapes[:, 1:].max(axis=0, initial=0).tolist()
        )
        padded = np.empty((len(self), length, *inner), values.dtype)
        padded.fill(value)
        if self.shapes is not None:
            for target, row in zip(padded, self, strict=True):
                kept = np.asarray(row)[:length]
                target[tuple(map(slice, kept.shape))] = kept
            return padded
        if longest > length:
            values = values[expand_ranges(self.offsets[:-1], np.minimum(lengths, length))]
        padded[np.arange(length) < lengths[:, None]] = values
        return padded

    def to_dense(self, value: Any = None) -> Array:
        """The same as `pad(value=value)`."""
        return self.pad(value=value)

    def to_arrow(self) -> Any:
        pa = _pyarrow()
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


class SparseArray(_Rows):
    """A matrix of `size` columns in CSR form, with each row's entries in the order they were stored.

    Row `i` has `values[offsets[i]:offsets[i + 1]]` at the same stretch of `indices`. Entries that share an
    index add up, as in SciPy. An integer index gives a matrix of one row.
    """

    __module__ = "shardfeed"
    __slots__ = ("indices", "offsets", "size", "values")

    def __init__(self, indices: Array, values: Any, offsets: Array, size: int) -> None:
        self.indices = indices
        self.values = values
        self.offsets = offsets
        self.size = size

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.size

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def _row(self, row: int) -> Self:
        return self._take(slice(row, row + 1))

    def _take(self, rows: slice | Array) -> Self:
        where, offsets = _pick(self.offsets, rows)
        return type(self)(self.indices[where], self.values[where], offsets, self.size)

    def tolist(self) -> list[list[tuple[int, Any]]]:
        """Each row as a list of (index, value) pairs."""
        pairs = list(zip(self.indices.tolist(), self.values.tolist(), strict=True))
        return [pairs[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def to_dense(self) -> Array:
        values = np.asarray(self.values)
        dense = np.full(self.shape, self.dtype(), object) if values.dtype == object else None
        dense = np.zeros(self.shape, values.dtype) if dense is None else dense
        np.add.at(dense, (np.repeat(np.arange(len(self)), np.diff(self.offsets)), self.indices), values)
        return dense

    def to_scipy(self) -> Any:
        sparse = require("scipy.sparse", "sparse", "SparseArray.to_scipy")
        # SciPy sorts indices in place, which must not disturb this array.
        return sparse.csr_matrix((self.values, self.indices, self.offsets), shape=self.shape, copy=True)

    def to_arrow(self) -> Any:
        lists = [RaggedArray(part, self.offsets).to_arrow() for part in (self.indices, self.values)]
        return _pyarrow().StructArray.from_arrays(lists, names=["indices", "values"])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise TypeError("A SparseArray is not dense. Call .to_dense() or .to_scipy().")

    def __repr__(self) -> str:
        name = getattr(self.dtype, "__name__", self.dtype)
        return f"SparseArray(shape={self.shape}, dtype={name}, {len(self.indices):,} values)"


Column: TypeAlias = "Array | BytesArray | RaggedArray | SparseArray"
Batch: TypeAlias = dict[str, Any]


def shaped_rows(values: Any, shapes: Array) -> RaggedArray:
    """Flat values as rows of the given shapes, which has one line a row and at least one column."""
    return RaggedArray(values, offsets_of(shapes.prod(axis=1)), shapes)


def row_shapes(column: Array | BytesArray | RaggedArray) -> Array:
    """One line for each row."""
    if not isinstance(column, RaggedArray):
        return np.tile(np.array(column.shape[1:], np.int64), (len(column), 1))
    if column.shapes is not None:
        return column.shapes
    inner = np.tile(np.array(column.values.shape[1:], np.int64), (len(column), 1))
    return np.column_stack([column.lengths, inner])


def dense_if_uniform(column: Any) -> Any:
    """A NumPy array where all rows of a ragged column share one shape; otherwise the column itself."""
    if not isinstance(column, RaggedArray) or isinstance(column.values, RaggedArray) or not len(column):
        return column
    shapes = column.lengths[:, None] if column.shapes is None else column.shapes
    if (shapes != shapes[0]).any():
        return column
    return column.values.reshape((len(column), *shapes[0].tolist(), *column.values.shape[1:]))


def column_bytes(column: Column) -> int:
    """About what its rows take in memory, or once encoded."""
    if isinstance(column, np.ndarray):
        return column.nbytes + 16 * len(column)
    return column.offsets.nbytes + (
        len(column.data) if isinstance(column, BytesArray) else column_bytes(column.values)
    )


def arrow_column(column: Column) -> Any:
    """Any column as an Arrow array. Dimensions after the first become fixed-size lists."""
    if isinstance(column, np.ndarray):
        return _nest(_pyarrow().array(column.reshape(-1)), column.shape)
    return column.to_arrow()


def _nest(flat: Any, shape: tuple[int, ...]) -> Any:
    pa = _pyarrow()
    for axis in reversed(range(1, len(shape))):
        kind = pa.list_(flat.type, shape[axis])
        flat = pa.Array.from_buffers(kind, math.prod(shape[:axis]), [None], children=[flat])
    return flat


def _pyarrow() -> Any:
    import pyarrow

    return pyarrow
