"""Makes a batch's columns from plain lists and NumPy strings, such as a request to a served model holds."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._base.errors import SchemaError, listing
from . import Array, BytesArray, RaggedArray, SparseArray, as_lists, dense_if_uniform, offsets_of, shaped_rows

_LISTS = (list, tuple, np.ndarray, BytesArray)
_OWN_COLUMNS = (BytesArray, RaggedArray)
_ONE_PLAIN_TYPE = ({str}, {int}, {float})
_NUMBERS = (int, float, np.number, np.bool_)
_MARKS_OF_PANDAS = ("NAType", "NaTType")


def is_missing(value: Any, nan: bool = True) -> bool:
    """Whether a value is None, or pandas' NA or NaT. With `nan`, NaN counts too."""
    if isinstance(value, float):
        return nan and value != value
    return value is None or type(value).__name__ in _MARKS_OF_PANDAS


def holds_lists(rows: Sequence[Any]) -> bool:
    return any(issubclass(kind, _LISTS) for kind in set(map(type, rows)))


def lists_column(rows: Sequence[Any]) -> RaggedArray:
    """Make a ragged column, even if the rows have one length.

    A lone value becomes a list of one, and a missing value an empty list.
    """
    rows = [row if isinstance(row, _LISTS) else () if is_missing(row) else (row,) for row in rows]
    if set(map(type, rows)) == {np.ndarray}:
        return as_lists(_from_list(rows))
    return _ragged(rows)


def plain_column(given: Any) -> Array | BytesArray | RaggedArray:
    """Make a column as `as_column` does, but a ragged one if values are missing, as a dataset's column would be."""
    if isinstance(given, list | tuple):
        kinds = set(map(type, given))
        if kinds in _ONE_PLAIN_TYPE:  # This case only saves time.
            return _from_list(given)
        has_gaps = any(kind is type(None) or kind.__name__ in _MARKS_OF_PANDAS for kind in kinds)
        if has_gaps or (float in kinds and str in kinds):  # Among text, NaN is how pandas marks a gap.
            return lists_column(given)
    return as_column(given)


def as_column(given: Any) -> Array | BytesArray | RaggedArray:
    """Make an array of numbers, a BytesArray, or a RaggedArray of those. Nested lists of one shape become dense."""
    if isinstance(given, _OWN_COLUMNS):
        return given
    if isinstance(given, SparseArray):
        raise SchemaError("it is sparse. Call .to_dense() on it first.")
    if isinstance(given, list | tuple):
        return _from_list(given)
    array = np.asarray(given)
    if not array.ndim:
        raise SchemaError(f"expected a value for each record, but found {given!r:.60}. Put it in a list.")
    return _from_list(array.tolist()) if array.dtype.kind in "OSTU" else array


def _from_list(items: Sequence[Any]) -> Array | BytesArray | RaggedArray:
    kinds = set(map(type, items))
    if not kinds:
        return np.zeros(0, np.int64)
    if kinds == {str}:  # This case only saves time.
        return strings_column(items, str)
    if kinds in ({float}, {np.int64}, {np.datetime64}):
        return np.array(items)
    if all(issubclass(kind, str | bytes) for kind in kinds):
        return strings_column(items, str if all(issubclass(kind, str) for kind in kinds) else bytes)
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        numbers = np.asarray(items)
        # NumPy turns integers that no one type holds into floats or objects.
        if numbers.dtype.kind not in "iub" and all(issubclass(kind, int | np.integer) for kind in kinds):
            raise SchemaError("its integers fit no one 64-bit type.")
        return numbers
    if not all(issubclass(kind, _LISTS) for kind in kinds):
        found = listing(sorted(kind.__name__ for kind in kinds))
        raise SchemaError(
            f"expected numbers, strings or lists of them, but found {found}. "
            "Where values can be missing, each row is a list of one value or none."
        )
    if kinds == {np.ndarray} and all(row.dtype.kind in "iubf" and row.ndim == items[0].ndim for row in items):
        return _from_arrays(items)
    return dense_if_uniform(_ragged(items))


def _from_arrays(rows: Sequence[Array]) -> Array | RaggedArray:
    """Make a column from numeric arrays of one rank. It is dense if they have one shape."""
    with contextlib.suppress(ValueError):
        return np.stack(rows)
    shapes = np.array([row.shape for row in rows], np.int64)
    flat = np.concatenate([row.ravel() for row in rows if row.size] or [rows[0].ravel()])
    if shapes.shape[1] > 1:
        return shaped_rows(flat, shapes)
    return RaggedArray(flat, offsets_of(shapes[:, 0]))


def _ragged(rows: Sequence[Any]) -> RaggedArray:
    lists = (row.tolist() if isinstance(row, BytesArray) else row for row in rows)
    items = list(itertools.chain.from_iterable(lists))
    if not items:  # An empty array among the rows still tells the type.
        for row in rows:
            if isinstance(row, BytesArray | np.ndarray):
                return RaggedArray(as_column(row)[:0], _offsets(rows))
    return RaggedArray(_from_list(items), _offsets(rows))


def _offsets(items: Sequence[Any]) -> Array:
    """Return the offsets of these lists. For a request's few items, this is several times as quick as `offsets_of`."""
    return np.fromiter(itertools.accumulate(map(len, items), initial=0), np.int64, len(items) + 1)


def strings_column(items: Sequence[Any], dtype: type[bytes] | type[str]) -> BytesArray:
    try:
        data, offsets = _core.pack_strings(list(items))
    except UnicodeError as error:
        raise SchemaError(f"it holds text that is not valid Unicode: {error}.") from None
    return BytesArray(data, offsets, dtype, (len(items),))
