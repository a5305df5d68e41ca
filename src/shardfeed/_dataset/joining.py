"""`Dataset.join`: the features of several datasets, or of arrays in memory, side by side."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, Batch, BytesArray, Column, RaggedArray, SparseArray, column_bytes
from .._arrays.joining import as_bytes
from .._arrays.plain import as_column
from .._base.cost import DISK
from .._base.errors import FeatureError, SchemaError, ShardfeedError, UsageError, listing
from .._base.units import MiB
from .._schema.rows import ROW_FAULTS, Fetched, Footprint, RowFault, Rows, Sliceable, row_at_fault
from .._schema.specs import Spec, VarLen, sparse_spec, spec_for
from .fetched import Abreast, Parsed
from .views import PartFault, combined_footprint, digest


class Columns(Rows):
    """Columns in memory, of one length. They are not copied."""

    name = "the joined arrays"

    def __init__(
        self, columns: Mapping[str, Column], class_names: Mapping[str, tuple[str, ...]] | None = None
    ) -> None:
        self._columns, self._all = columns, columns
        self.schema = {name: _spec_of(name, column) for name, column in columns.items()}
        self.class_names = {name: classes for name, classes in (class_names or {}).items() if name in columns}

    def __len__(self) -> int:
        return len(next(iter(self._all.values())))

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest([(name, _spec_of(name, one), _checksum(one)) for name, one in self._all.items()])

    @functools.cached_property
    def footprint(self) -> Footprint:
        row_bytes = sum(map(column_bytes, self._columns.values())) // max(len(self), 1)
        return Footprint(max(row_bytes, 1), DISK, 0, 0, shuffled_on_disk=True)

    def select(self, names: Iterable[str]) -> Rows:
        chosen = Columns({name: self._columns[name] for name in self.known(names)}, self.class_names)
        chosen._all = self._all
        return chosen

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        return Parsed.of({name: column[ids] for name, column in self._columns.items()}, len(ids))

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, Parsed)
        return fetched.batch()

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        return SchemaError(f"{self.name}, row {ids[row_at_fault(fault)]}: {getattr(fault, 'problem', fault)}")


def _spec_of(name: str, column: Column) -> Spec:
    if isinstance(column, SparseArray):
        return sparse_spec(name, column.dtype, column.size)
    if not isinstance(column, RaggedArray):
        return spec_for(column.dtype, column.shape[1:])
    if isinstance(column.values, RaggedArray):
        raise SchemaError(
            f"{name!r} holds lists of lists that differ in length.", "Pad or flatten the inner ones."
        )
    if column.shapes is not None:
        return spec_for(column.dtype, (None,) * column.shapes.shape[1], f"{name}/shape")
    inner = column.values.shape[1:]
    return (
        VarLen(column.dtype, shape=inner)
        if isinstance(column.dtype, type)
        else spec_for(column.dtype, (None, *inner))
    )


def _checksum(column: Any) -> int:
    if isinstance(column, BytesArray | RaggedArray | SparseArray):
        fields = (
            getattr(column, field, None) for field in ("data", "values", "indices", "offsets", "shapes")
        )
        return _core.crc32c(repr([_checksum(field) for field in fields if field is not None]).encode())
    crc, step = 0, max(16 * MiB // max(column[:1].nbytes, 1), 1)
    for start in range(0, len(column), step):
        crc = _core.crc32c(as_bytes(column[start : start + step]), crc)
    return crc


def columns_of(arrays: Mapping[str, Any], rows: Rows) -> Columns:
    """A user's arrays, which are to stand beside `rows`."""
    if not isinstance(arrays, Mapping) or not arrays or not all(isinstance(name, str) for name in arrays):
        raise UsageError(f"join takes a Dataset, or a dict from names to arrays, not {arrays!r:.80}.")
    columns = {}
    for name, given in arrays.items():
        try:
            columns[name] = given if isinstance(given, SparseArray) else as_column(given)
        except SchemaError as error:
            raise SchemaError(f"Cannot join {name!r}: {error.problem}", error.advice) from None
        _expect_same_length(rows, repr(name), len(columns[name]))
    return Columns(columns)


def _expect_same_length(rows: Rows, other: str, length: int) -> None:
    if length != len(rows):
        raise SchemaError(
            f"{rows.name} has {len(rows):,} rows and {other} has {length:,}, but join pairs them by their place.",
            "Join before you split or filter, or take the same rows of both.",
        )


class Joined(Rows):
    """`whole` are the sides before any `select`."""

    def __init__(self, sides: Sequence[Rows], names: Iterable[str], whole: Sequence[Rows] = ()) -> None:
        self.sides, self._whole, self.name = sides, whole or sides, (whole or sides)[0].name
        self.skips_damage = any(side.skips_damage for side in self._whole)
        specs = {name: spec for side in sides for name, spec in side.schema.items()}
        self.schema = {name: specs[name] for name in names}
        self.class_names = {name: classes for side in sides for name, classes in side.class_names.items()}

    def __len__(self) -> int:
        return len(self.sides[0])

    @property
    def bases(self) -> Sequence[Rows]:
        return self._whole

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest("joined", [side.fingerprint for side in self._whole])

    @functools.cached_property
    def footprint(self) -> Footprint:
        return combined_footprint(self.sides, sum(side.footprint.row_bytes for side in self.sides))

    def sizes(self, ids: Array) -> Array:
        return functools.reduce(np.add, (side.sizes(ids) for side in self.sides))

    def select(self, names: Iterable[str]) -> Rows:
        names = self.known(names)
        shares = [(side, [name for name in names if name in side.schema]) for side in self.sides]
        return Joined([side.select(share) for side, share in shares if share], names, self._whole)

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        return Abreast(tuple(side.fetch(ids, density) for side in self.sides))

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, Abreast)
        batch: Batch = {}
        for number, (side, rows) in enumerate(zip(self.sides, fetched.sides, strict=True)):
            try:
                batch |= side.parse(rows)
            except ROW_FAULTS as fault:
                raise PartFault(row_at_fault(fault), number, fault, np.arange(len(rows))) from None
        return {name: batch[name] for name in self.schema}

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        if isinstance(fault, PartFault):
            return self.sides[fault.part].explain(fault.fault, ids)
        name = fault.name if isinstance(fault, FeatureError) else None
        return next((side for side in self.sides if name in side.schema), self.sides[0]).explain(fault, ids)


def join(rows: Rows, other: Rows) -> Rows:
    _expect_same_length(rows, other.name, len(other))
    if shared := [name for name in other.schema if name in rows.schema]:
        raise SchemaError(
            f"Both {rows.name} and {other.name} have {listing(shared)}.",
            "Call rename() or select() on one of them first.",
        )
    # Flat, so that joining in a loop does not nest. A selection from a join keeps its own fingerprint.
    whole = [
        one.sides if isinstance(one, Joined) and one.sides is one.bases else [one] for one in (rows, other)
    ]
    return Joined([*whole[0], *whole[1]], [*rows.schema, *other.schema])
