"""`Dataset.join`: the features of several datasets, or of arrays in memory, side by side."""

from __future__ import annotations

import copy
import functools
import mmap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, Batch, Column, SparseArray, column_bytes
from .._arrays.checksum import column_checksum
from .._arrays.plain import as_column
from .._base.cost import DISK
from .._base.errors import SchemaError, UsageError, listing
from .._schema.computed import ComputedForm, computed_spec
from .._schema.rows import Fetched, Footprint, Ingredients, Rows, Sliceable
from .._schema.specs import Spec
from .fetched import Parsed, SideBySide
from .records import Stored, digest
from .views import Picked, Renamed, View, combined_footprint


class MemoryColumns(View):
    """Columns in memory, of one length. Nothing may change them."""

    name = "the joined arrays"

    def __init__(self, columns: Batch, class_names: Mapping[str, tuple[str, ...]]) -> None:
        super().__init__("columns", (), len(next(iter(columns.values()))))
        self._columns = columns
        self.class_names = class_names
        self.schema = {name: _spec_of(name, column) for name, column in columns.items()}

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(
            [(name, _spec_of(name, one), column_checksum(one)) for name, one in self._columns.items()]
        )

    @functools.cached_property
    def identity(self) -> str:
        return digest(self.fingerprint, self.schema)

    @functools.cached_property
    def footprint(self) -> Footprint:
        row_bytes = sum(column_bytes(self._columns[name]) for name in self.schema) // max(len(self), 1)
        return Footprint(max(row_bytes, 1), DISK, 0, 0, shuffled_on_disk=True)

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        return Parsed.of({name: self._columns[name][ids] for name in self.schema}, len(ids))


def _spec_of(name: str, column: Column) -> Spec:
    try:
        return computed_spec(name, ComputedForm.of(column))
    except SchemaError as error:
        raise SchemaError(f"Cannot join {name!r}: {error.problem}", error.advice) from None


def _unchanging(column: Column) -> Column:
    """Return a copy, unless nobody can write to it, as with an array that `np.load` has mapped for reading."""
    array: Any = column
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    if isinstance(array, mmap.mmap | bytes) and memoryview(array).readonly:
        return column
    return np.array(column) if isinstance(column, np.ndarray) else copy.deepcopy(column)


def _columns_of(arrays: Mapping[str, Any], rows: Rows) -> MemoryColumns:
    """Return a user's arrays, which are to stand beside `rows`."""
    if not isinstance(arrays, Mapping) or not arrays or not all(isinstance(name, str) for name in arrays):
        raise UsageError(f"join takes a Dataset, or a dict from names to arrays, not {arrays!r:.80}.")
    columns = {}
    for name, given in arrays.items():
        try:
            columns[name] = _unchanging(given if isinstance(given, SparseArray) else as_column(given))
        except SchemaError as error:
            raise SchemaError(f"Cannot join {name!r}: {error.problem}", error.advice) from None
        _expect_same_length(rows, repr(name), len(columns[name]))
    return MemoryColumns(columns, {})


def _expect_same_length(rows: Rows, other: str, length: int) -> None:
    if length != len(rows):
        raise SchemaError(
            f"{rows.name} has {len(rows):,} rows and {other} has {length:,}, but join pairs them by their place.",
            "Join before you split or filter, or take the same rows of both.",
        )


class Joined(View):
    """The features of several Rows of one length, side by side."""

    def __init__(self, sides: Sequence[Rows]) -> None:
        super().__init__("joined", sides, len(sides[0]))
        self._origins = _distinct_origins(sides)
        self.schema = {name: spec for side in sides for name, spec in side.schema.items()}
        self.class_names = {name: classes for side in sides for name, classes in side.class_names.items()}

    @functools.cached_property
    def footprint(self) -> Footprint:
        return combined_footprint(self.bases, sum(side.footprint.row_bytes for side in self.bases))

    @property
    def untouched(self) -> Collection[str]:
        return self.schema

    @property
    def made_from(self) -> Sequence[Rows]:
        return self._origins

    def made_of(self, ids: Array) -> Iterable[Ingredients]:
        return (Ingredients(side, ids, np.arange(len(ids))) for side in self.made_from)

    def _rows_to_blame(self, ids: Array) -> Iterable[tuple[Rows, Array]]:
        return ((side, ids) for side in self.bases)

    def sizes(self, ids: Array) -> Array:
        return functools.reduce(np.add, (side.sizes(ids) for side in self.bases))

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        return SideBySide(tuple(side.fetch(ids, density) for side in self.bases))

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, SideBySide)
        batch: Batch = {}
        for side, rows in zip(self.bases, fetched.sides, strict=True):
            batch |= side.parse(rows)
        return {name: batch[name] for name in self.schema}


def _distinct_origins(sides: Iterable[Rows]) -> list[Rows]:
    """Return what the sides' rows come from, each once, so that joining a dataset to itself in a loop adds nothing."""
    found: dict[object, Rows] = {}
    for side in sides:
        while isinstance(side, Renamed):
            side = side.base
        for one in side.made_from if isinstance(side, Joined) else [side]:
            if not isinstance(one.base if isinstance(one, Picked) else one, MemoryColumns):
                key = (id(one.histories), id(one.selection)) if isinstance(one, Stored) else id(one)
                found.setdefault(key, one)
    return list(found.values())


def join(rows: Rows, other: Rows | Mapping[str, Any]) -> Rows:
    rows = rows.settled("join")
    other = other.settled("join") if isinstance(other, Rows) else _columns_of(other, rows)
    _expect_same_length(rows, other.name, len(other))
    if shared := [name for name in other.schema if name in rows.schema]:
        problem = f"Both {rows.name} and {other.name} have {listing(shared)}."
        raise SchemaError(problem, "Call rename() or select() on one of them first.")
    sides: list[Rows] = []
    for side in (rows, other):
        # Flat, so that joining in a loop does not nest. A selection from a join keeps its own fingerprint.
        sides += side.bases if isinstance(side, Joined) and side.is_whole else [side]
    return Joined(sides)
