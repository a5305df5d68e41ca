"""Joins columns of one kind, and takes rows from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from . import Array, BytesArray, Column, RaggedArray, SparseArray, as_bytes, expand_ranges, offsets_of
from .ragged import row_shapes, shaped_rows


def join_columns(columns: Sequence[Any]) -> Any:
    """Concatenate the rows of one or more columns."""
    columns = [column for column in columns if len(column)] or columns[:1]
    first = columns[0]
    if len(columns) == 1:
        return first
    if not any(isinstance(column, RaggedArray) for column in columns):
        if isinstance(first, SparseArray):
            indices = [one.indices for one in columns]
            values = [one.values for one in columns]
            return SparseArray(np.concatenate(indices), join_columns(values), _offsets(columns), first.size)
        if all(column.shape[1:] == first.shape[1:] for column in columns):
            if isinstance(first, np.ndarray):
                return np.concatenate(columns)
            data = np.concatenate([one.data[one.offsets[0] : one.offsets[-1]] for one in columns])
            return BytesArray(
                data, _offsets(columns), first.dtype, (sum(map(len, columns)), *first.shape[1:])
            )
    elif all(isinstance(column, RaggedArray) and column.shapes is None for column in columns):
        values = [one.values[one.offsets[0] : one.offsets[-1]] for one in columns]
        if len({getattr(one, "shape", ())[1:] for one in values}) == 1:
            return RaggedArray(join_columns(values), _offsets(columns))
    # A feature of open shape is dense in one batch and ragged in the next.
    flat = [getattr(one, "values", one).reshape((-1,)) for one in columns]
    shapes = np.concatenate([row_shapes(column) for column in columns])
    if shapes.shape[1] == 1:
        return RaggedArray(join_columns(flat), offsets_of(shapes[:, 0]))
    return shaped_rows(join_columns(flat), shapes)


def _offsets(columns: Sequence[Any]) -> Array:
    return offsets_of(np.concatenate([np.diff(column.offsets) for column in columns]))


def take_rows(column: Column, rows: Array) -> Column:
    """Return `column[rows]`. For short rows, NumPy's `take` is several times quicker than its indexing."""
    taken: Column = column.take(rows, axis=0) if isinstance(column, np.ndarray) else column[rows]
    return taken


def gather_rows(
    columns: Sequence[Column], taken: Sequence[Array], placed: Sequence[Array], run: int = 1
) -> Column:
    """Build one column, whose rows `placed[i]` are the rows `taken[i]` of `columns[i]`.

    With a `run`, each entry moves that many consecutive rows, and the places count whole runs. With a run of 2,
    taken [5] and placed [1] move rows 5 and 6 to rows 2 and 3.
    """
    first = columns[0]
    count = run * sum(map(len, placed))
    arrays = [column for column in columns if isinstance(column, np.ndarray)]
    if len(arrays) == len(columns) and len({(array.dtype, array.shape[1:]) for array in arrays}) == 1:
        assert isinstance(first, np.ndarray)
        row_bytes = first.itemsize * math.prod(first.shape[1:])
        run_bytes = run * row_bytes
        out = _core.pooled_bytes(count * row_bytes)
        for array, rows, places in zip(arrays, taken, placed, strict=True):
            sizes = np.full(len(rows), run_bytes)
            _core.copy_runs(as_bytes(array), rows * row_bytes, sizes, out, places * run_bytes)
        return out.view(first.dtype).reshape(count, *first.shape[1:])

    def each_row(firsts: Array) -> Array:
        return expand_ranges(firsts, np.full(len(firsts), run))

    joined: Column = join_columns([one[each_row(rows)] for one, rows in zip(columns, taken, strict=True)])
    if len(columns) == 1:
        return joined
    order = np.empty(count, np.int64)
    order[each_row(run * np.concatenate(placed))] = np.arange(count)
    return joined[order]
