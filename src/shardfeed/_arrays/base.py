"""What the three array types share: offsets, indexing, and the way to Arrow."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias, overload

import numpy as np

from .. import _core

Array: TypeAlias = np.ndarray[Any, Any]


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    """Return where each row starts, and where the last ends. Lengths [2, 0, 3] give [0, 2, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def expand_ranges(starts: Array, lengths: Array) -> Array:
    """Return the numbers in some ranges, end to end. Starts [10, 4] and lengths [2, 3] give [10, 11, 4, 5, 6]."""
    return _core.expand_ranges(
        np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(lengths, np.int64)
    )


def row_of(offsets: Array, value: int) -> int:
    """Return the row that holds the flat value at index `value`."""
    return int(np.searchsorted(offsets, value, "right")) - 1


def first_true(mask: Array) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def as_bytes(array: Array) -> Array:
    """Return an array's bytes as flat uint8, without a copy if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def pick(offsets: Array, rows: slice | Array) -> tuple[slice | Array, Array]:
    """Return the indices of some rows' flat values, and the offsets that those rows have once taken."""
    if isinstance(rows, slice):
        kept = offsets[rows.start : rows.stop + 1]
        first = int(kept[0])
        return slice(first, int(kept[-1])), kept - first
    lengths = offsets[rows + 1] - offsets[rows]
    return expand_ranges(offsets[rows], lengths), offsets_of(lengths)


class Indexed:
    """The base of the array types. It indexes rows as NumPy does: by an integer, a slice, integers or a mask."""

    __slots__ = ()

    def __len__(self) -> int:
        raise NotImplementedError

    def _row(self, row: int) -> Any:
        raise NotImplementedError

    def _take(self, rows: slice | Array) -> Self:
        raise NotImplementedError

    def to_arrow(self) -> Any:
        raise NotImplementedError

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> Any: ...
    @overload
    def __getitem__(self, key: slice | Array | Sequence[int]) -> Self: ...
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
        rows = np.asarray(key)
        if rows.dtype.kind == "i" and rows.ndim == 1 and rows.size and 0 <= rows.min() <= rows.max() < count:
            # Unlike the general case below, this takes a time that does not grow with `count`.
            return self._take(rows.astype(np.int64, copy=False))
        return self._take(np.arange(count)[key])

    def __iter__(self) -> Iterator[Any]:
        return map(self._row, range(len(self)))


def arrow_column(column: Array | Indexed) -> Any:
    """Return any column as an Arrow array. Dimensions after the first become fixed-size lists."""
    import pyarrow as pa

    if isinstance(column, Indexed):
        return column.to_arrow()
    return nested(pa.array(column.reshape(-1)), column.shape)


def nested(flat: Any, shape: tuple[int, ...]) -> Any:
    """Wrap a flat Arrow array in fixed-size lists, so that it has this shape."""
    import pyarrow as pa

    for axis in reversed(range(1, len(shape))):
        kind = pa.list_(flat.type, shape[axis])
        flat = pa.Array.from_buffers(kind, math.prod(shape[:axis]), [None], children=[flat])
    return flat
