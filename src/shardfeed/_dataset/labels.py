"""The values of a feature as numbers, for `groups` and for a split's `stratify` and `by`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, Batch, BytesArray, Column, RaggedArray
from .._base.errors import SchemaError
from .._schema.rows import Rows
from .scans import Piece, row_hashes, scan

_MOST_CLASSES = 65536


def class_codes(parts: Sequence[Rows], name: str, classes: dict[Any, int]) -> Iterator[Array]:
    """Yield, in pieces, the number of each row's value. `classes` gains each value as it first occurs."""
    for rows in parts:
        pieces = scan(rows.select([name]), f"Reading {name}", lambda batch, _: _distinct(name, batch[name]))
        for values, inverse in pieces:
            found = [classes.setdefault(value, len(classes)) for value in values]
            if len(classes) > _MOST_CLASSES:
                problem = f"{name!r} has over {_MOST_CLASSES:,} different values."
                raise SchemaError(problem, "Group by a class label instead.")
            yield np.array(found, np.uint16)[inverse]


def gathered(pieces: Iterator[Array], size: int) -> Array:
    """Return pieces of codes as one array, without holding them all twice."""
    codes = np.empty(size, np.uint16)
    start = 0
    for piece in pieces:
        codes[start : start + len(piece)] = piece
        start += len(piece)
    return codes


def _distinct(name: str, column: Column) -> tuple[list[Any], Array]:
    """Return a column's different values as they first occur, and each row's number among those."""
    optional = isinstance(column, RaggedArray) and column.shapes is None and column.lengths.max() <= 1
    one_string = isinstance(column, BytesArray) and len(column.shape) == 1
    if not (optional or one_string or isinstance(column, np.ndarray)):
        raise SchemaError(
            f"Cannot group by {name!r}: it needs one value, or one row of numbers, in each record."
        )
    _, firsts, inverse = np.unique(row_hashes(name, column), return_index=True, return_inverse=True)
    order = firsts.argsort()
    values = [next(iter(row), None) if optional else row for row in column[firsts[order]].tolist()]
    return list(map(_as_key, values)), order.argsort()[inverse]


def _as_key(value: object) -> object:
    """Return a row's value as a dict's key. NaN becomes None, as a missing value is, and several values a tuple."""
    if isinstance(value, list):
        return tuple(np.ravel(value).tolist())
    is_nan = value != value
    return None if is_nan else value


def value_hashes(rows: Rows) -> Iterator[Piece]:
    """Yield the `hashes` of the values of rows that have one feature. Two values that collide only stay in one part.

    Each item of a list is a value, and a piece with longer lists has their `counts`. An empty list is one value.
    """
    (name,) = rows.schema

    def hashed(batch: Batch, start: int) -> Piece:
        column = batch[name]
        hashes = row_hashes(name, column)
        if not isinstance(column, RaggedArray) or column.shapes is not None or column.lengths.max() <= 1:
            return {"hashes": hashes}
        counts = column.lengths.clip(1)
        items = hashes.repeat(counts)
        item_hashes = row_hashes(name, column.values)[column.offsets[0] : column.offsets[-1]]
        items[(column.lengths > 0).repeat(counts)] = item_hashes
        return {"hashes": items, "counts": counts}

    return scan(rows, f"Reading {name}", hashed)
