"""`Windows`: a row for each run of neighbouring rows."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._arrays import Array, Batch, Column, expand_ranges, offsets_of
from .._arrays.joining import join_columns
from .._base.errors import ShardfeedError, whole_number
from .._schema.rows import Footprint, RowFault, Rows, Sliceable, row_at_fault
from .._schema.spec import Schema
from .fetched import Parsed
from .scans import Piece, cached, scan
from .steps.columns import stacked, window_spec
from .steps.view import made_footprint
from .views import digest, expect_fixed


@dataclass(frozen=True, eq=False)
class Windows(Rows):
    """Row `starts[g] + k` is the `length` rows of `base` from `firsts[g] + k * stride`, all in one group."""

    name: str
    schema: Schema
    class_names: Mapping[str, tuple[str, ...]]
    base: Rows
    length: int
    stride: int
    firsts: Array
    starts: Array

    def __post_init__(self) -> None:
        vars(self).update(skips_damage=self.base.skips_damage)

    def __len__(self) -> int:
        return int(self.starts[-1])

    @functools.cached_property
    def fingerprint(self) -> str:
        groups = hashlib.sha256(self.firsts.data).hexdigest()
        return digest("windows", self.base.fingerprint, groups, self.length, self.stride)

    @functools.cached_property
    def footprint(self) -> Footprint:
        base = self.base.footprint
        row_bytes = (base.row_bytes + base.parsed_row_bytes) * self.length
        return made_footprint(base._replace(parsed_row_bytes=0), row_bytes, direct=base.block_rows == 1)

    @property
    def bases(self) -> Sequence[Rows]:
        return (self.base,)

    @property
    def leak(self) -> str:
        return (
            "A random split of windows puts neighbouring rows into each part, so they leak. Split the rows "
            "first, by time (ds[:n] and ds[n:]) or with by=, and then call windows() on each part."
        )

    def select(self, names: Iterable[str]) -> Windows:
        base = self.base.select(names)
        schema = {name: self.schema[name] for name in base.schema}
        return dataclasses.replace(self, base=base, schema=schema, class_names=base.class_names)

    def _first_rows(self, ids: Array) -> Array:
        groups = self.starts.searchsorted(ids, "right") - 1
        rows: Array = self.firsts[groups] + (ids - self.starts[groups]) * self.stride
        return rows

    def fetch(self, ids: Array, density: float = 1.0) -> Parsed:
        # Rows that several windows share are read and parsed once.
        firsts, inverse = np.unique(self._first_rows(ids), return_inverse=True)
        fresh = np.minimum(np.diff(firsts, append=np.iinfo(np.int64).max), self.length)
        columns = self.base.parsed(expand_ranges(firsts, fresh))
        picks = (offsets_of(fresh)[inverse, None] + np.arange(self.length)).ravel()
        return Parsed.of(
            {name: stacked(column[picks], self.length) for name, column in columns.items()}, len(ids)
        )

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, Parsed)
        return fetched.batch()

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        """Only decoding is left to fail, and the rows themselves can say which of them it is."""
        firsts = self._first_rows(ids)
        try:
            self.base.read(firsts[row_at_fault(fault)] + np.arange(self.length))
        except ShardfeedError as error:
            return error
        return self.base.explain(fault, firsts)


def windows_of(rows: Rows, length: int, stride: int, within: str | None) -> Windows:
    expect_fixed(rows, "windows")
    length = whole_number("length", length, 1)
    stride = min(whole_number("stride", stride, 1), len(rows) + 1)
    schema = {name: window_spec(name, spec, length) for name, spec in rows.schema.items()}
    firsts = np.zeros(1, np.int64)
    if within is not None:
        keys = rows.select([within])
        pieces = cached(keys, "changes", functools.partial(_changes, keys, within))
        firsts = np.concatenate([firsts, *(piece["rows"] for piece in pieces)])
    spare = np.diff(firsts, append=len(rows)) - min(length, len(rows) + 1)
    starts = offsets_of((spare // stride + 1).clip(0))
    return Windows(
        f"the windows of {rows.name}", schema, rows.class_names, rows, length, stride, firsts, starts
    )


def _changes(rows: Rows, name: str) -> Iterator[Piece]:
    """The rows whose value differs from the one before."""
    last: list[Column] = []
    start = 0
    for batch in scan(rows, f"Reading {name}", decoded=False):
        column = join_columns([*last, batch[name]])
        if isinstance(column, np.ndarray):
            after, before = column[1:], column[:-1]
            differs = (after != before) & ((after == after) | (before == before))  # NaN is one value.
            changed = differs.any(axis=tuple(range(1, differs.ndim)))
        else:
            changed = np.array([one != other for one, other in itertools.pairwise(column.tolist())], bool)
        yield {"rows": start + 1 + np.flatnonzero(changed)}
        last, start = [column[-1:]], start + len(column) - 1
