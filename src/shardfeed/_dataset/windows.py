"""`Dataset.windows`: a row for each run of neighbouring rows."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from .._arrays import Array, expand_ranges, offsets_of
from .._base.errors import whole_number
from .._schema.rows import Footprint, Rows
from .fetched import Parsed
from .scans import Piece, cached, row_hashes, scan
from .steps.columns import alike_footprint, stacked, window_spec
from .views import View


class Windows(View):
    """Row `starts[g] + k` is the `length` rows of `base` from `firsts[g] + k * stride`, all in one group."""

    def __init__(self, base: Rows, length: int, stride: int, within: str | None) -> None:
        base.expect_fixed("windows")
        self._length = length = whole_number("length", length, 1)
        self._stride = stride = min(whole_number("stride", stride, 1), len(base) + 1)
        schema = {name: window_spec(name, spec, length) for name, spec in base.schema.items()}
        self._firsts = np.zeros(1, np.int64)
        if within is not None:
            keys = base.select([within])
            pieces = cached(keys, "changes", functools.partial(_changes, keys, within))
            self._firsts = np.concatenate([self._firsts, *(piece["rows"] for piece in pieces)])
        spare = np.diff(self._firsts, append=len(base)) - min(length, len(base) + 1)
        self._starts = offsets_of((spare // stride + 1).clip(0))
        groups = hashlib.sha256(self._firsts.data).hexdigest()
        super().__init__("windows", [base], int(self._starts[-1]), groups, length, stride)
        self.name, self.schema = f"the windows of {base.name}", schema
        self.leak = (
            "A random split of windows puts neighbouring rows into each part, so they leak. Split the rows "
            "first, by time (ds[:n] and ds[n:]) or with by=, and then call windows() on each part."
        )

    @functools.cached_property
    def footprint(self) -> Footprint:
        base = self.base.footprint
        row_bytes = (base.row_bytes + base.parsed_row_bytes) * self._length
        return alike_footprint(base, row_bytes, direct=base.block_rows == 1)

    def _first_rows(self, ids: Array) -> Array:
        groups = self._starts.searchsorted(ids, "right") - 1
        rows: Array = self._firsts[groups] + (ids - self._starts[groups]) * self._stride
        return rows

    def _sources(self, ids: Array) -> Iterable[tuple[Rows, Array]]:
        return ((self.base, first + np.arange(self._length)) for first in self._first_rows(ids))

    def fetch(self, ids: Array, density: float = 1.0) -> Parsed:
        # Rows that several windows share are read and parsed once.
        firsts, inverse = np.unique(self._first_rows(ids), return_inverse=True)
        fresh = np.minimum(np.diff(firsts, append=np.iinfo(np.int64).max), self._length)
        columns = self.base.parsed(expand_ranges(firsts, fresh))
        picks = (offsets_of(fresh)[inverse, None] + np.arange(self._length)).ravel()
        return Parsed.of({name: stacked(columns[name][picks], self._length) for name in columns}, len(ids))


def _changes(rows: Rows, name: str) -> Iterator[Piece]:
    """The rows whose value differs from the one before."""
    last, start = np.zeros(0, np.int64), 0
    for batch in scan(rows, f"Reading {name}", decoded=False):
        hashes = np.concatenate([last, row_hashes(name, batch[name])])
        yield {"rows": start + 1 + np.flatnonzero(hashes[1:] != hashes[:-1])}
        last, start = hashes[-1:], start + len(hashes) - 1
