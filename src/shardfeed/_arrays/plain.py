"""Plain lists and NumPy strings, as a request to a served model holds them, made into a batch's columns."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import numpy as np

from .._base.errors import SchemaError, listing
from . import Array, BytesArray, RaggedArray, SparseArray, dense_if_uniform, offsets_of, shaped_rows


def as_column(given: Any) -> Array | BytesArray | RaggedArray:
    """An array of numbers, a BytesArray, or a RaggedArray of those. Nested lists of one shape are dense."""
    if isinstance(given, BytesArray | RaggedArray):
        return given
    if isinstance(given, SparseArray):
        raise SchemaError("it is sparse. Call .to_dense() on it first.")
    if isinstance(given, list | tuple):
        return _from_list(given)
    array = np.asarray(given)
    if not array.ndim:
        raise SchemaError(f"expected a value for each record, but found {given!r:.60}. Put it in a list.")
    return _from_list(array.tolist()) if array.dtype.kind in "OSTU" else array


def _from_list(items: list[Any] | tuple[Any, ...]) -> Array | BytesArray | RaggedArray:
    kinds = set(map(type, items))
    if not kinds:
        return np.zeros(0, np.int64)
    if all(issubclass(kind, str | bytes) for kind in kinds):
        return _strings(items, str if all(issubclass(kind, str) for kind in kinds) else bytes)
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        numbers = np.asarray(items)
        # NumPy turns integers that no one type holds into floats or objects.
        if numbers.dtype.kind not in "iub" and all(issubclass(kind, int | np.integer) for kind in kinds):
            raise SchemaError("its integers fit no one 64-bit type.")
        return numbers
    if not all(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
        found = listing(sorted(kind.__name__ for kind in kinds))
        raise SchemaError(
            f"expected numbers, strings or lists of them, but found {found}. "
            "Where values can be missing, each row is a list of one value or none."
        )
    if kinds == {np.ndarray} and all(row.dtype.kind in "iubf" and row.ndim == items[0].ndim for row in items):
        with contextlib.suppress(ValueError):
            return np.stack(items)
        shapes = np.array([row.shape for row in items], np.int64)
        flat = np.concatenate([row.ravel() for row in items if row.size] or [items[0].ravel()])
        return (
            shaped_rows(flat, shapes) if shapes.shape[1] > 1 else RaggedArray(flat, offsets_of(shapes[:, 0]))
        )
    values = _from_list(list(itertools.chain.from_iterable(items)))
    return dense_if_uniform(RaggedArray(values, offsets_of(list(map(len, items)))))


def _strings(items: Any, dtype: type[bytes] | type[str]) -> BytesArray:
    import pyarrow as pa

    try:
        _, offsets, data = pa.array(items, pa.large_binary()).buffers()
    except UnicodeError as error:
        raise SchemaError(f"it holds text that is not valid Unicode: {error}.") from None
    bounds = np.frombuffer(offsets, np.int64, len(items) + 1)
    return BytesArray(np.frombuffer(data, np.uint8, int(bounds[-1])), bounds, dtype)
