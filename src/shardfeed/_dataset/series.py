"""Where the series in some rows start, so that a window holds only true neighbours.

Two rows are neighbours if their records were written one after the other. Two other arrangements are taken as
meant: every nth row, as in `ds[::2]`; and a whole table that is sorted by `within`, with each value's rows in their
stored order. Anything else between two rows is a gap, which ends a series.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from .._arrays import Array
from .._base.errors import SchemaError, UsageError
from .._order.selection import Span, pieces_of
from .._schema.rows import Rows
from .blends import Blend
from .origins import Numbering, holds_steps, records_in
from .packing import Packed
from .records import Stored
from .scans import Piece, cached, row_hashes, scan
from .steps import RECORD

# Views that make rows of their own number them from a multiple of this, beyond any record's number.
_VIEW_PLACES = 2**44


def series_starts(rows: Rows, within: str | None, length: int) -> tuple[Array, bool]:
    """Return the first row of each series, and whether any is cut short by a gap."""
    if isinstance(rows, Blend):
        raise UsageError(
            f"The rows of a mix or a sample of {rows.name} are not neighbours, so they make no windows.",
            "Call windows() on each dataset first, and then mix or sample.",
        )
    if within is None and RECORD in rows.schema and any(map(holds_steps, records_in([rows]))):
        within = RECORD
    starts = np.zeros(1, np.int64) if within is None else _value_starts(rows, within, length)
    if length == 1:
        return starts, False
    gaps = _gaps(rows, starts, within is not None)
    if not len(gaps):
        return starts, False
    with_gaps = np.union1d(starts, gaps)
    if 2 * _rows_in_windows(with_gaps, len(rows), length) < _rows_in_windows(starts, len(rows), length):
        raise SchemaError(
            f"Most rows of {rows.name} are in no run of {length:,} stored neighbours: it skips or reorders records in "
            f"{len(gaps):,} places, first before row {gaps[0]:,}, as a random split or a filter does.",
            "Call windows() first, and filter those. Split by time, as ds[:n] and ds[n:]. If the rows are a series "
            "as they stand, write them with sf.convert.",
        )
    return with_gaps, True


def _rows_in_windows(starts: Array, size: int, length: int) -> int:
    sizes = np.diff(starts, append=size)
    return int(sizes[sizes >= length].sum())


def _value_starts(rows: Rows, within: str, length: int) -> Array:
    """Return the first row, and those whose value differs from the one before."""
    keys = rows.select([within])
    pieces = list(cached(keys, "runs of values", functools.partial(_runs, keys, within)))
    if not pieces:
        return np.zeros(1, np.int64)
    starts, hashes = (np.concatenate([piece[part] for piece in pieces]) for part in ("starts", "hashes"))
    most_are_left_out = 2 * _rows_in_windows(starts, len(rows), length) < len(rows)
    if most_are_left_out and 2 * len(np.unique(hashes)) <= len(hashes):
        raise SchemaError(
            f"The values of {within!r} in {rows.name} take turns, so most rows are in no run of "
            f"{length:,} with one value.",
            f"If each value is one series, bring its rows together: ds[np.argsort(ds.column({within!r}).tolist(), "
            "kind='stable')]. If not, use a shorter window, or name a feature that numbers the runs.",
        )
    return starts


def _runs(rows: Rows, name: str) -> Iterator[Piece]:
    """Yield, in pieces, where each run of equal values starts, and the hash of its value."""
    last = None
    start = 0
    for batch in scan(rows, f"Reading {name}", decoded=False):
        hashes = row_hashes(name, batch[name])
        changes = np.flatnonzero(np.append(hashes[0] != last, hashes[1:] != hashes[:-1]))
        yield {"starts": start + changes, "hashes": hashes[changes]}
        last = hashes[-1]
        start += len(hashes)


def _gaps(rows: Rows, starts: Array, may_be_sorted: bool) -> Array:
    """Return the rows, other than `starts`, that are not the neighbours of the rows before them."""
    places = _Places(rows)
    if isinstance(rows, Stored) and isinstance(rows.selection, Span) and len(rows.histories) == 1:
        places.of(rows, starts[:0])  # It refuses records that were shuffled.
        if not rows.histories[0].has_losses:
            return starts[:0]
    gaps = [starts[:0]]
    strides: set[int] = set()  # The least and the greatest step between two rows, of each piece.
    lowest, highest = np.inf, -np.inf
    for ids in pieces_of(len(rows)):
        found = places.of(rows, np.append(max(ids[0] - 1, 0), ids))
        lowest, highest = min(lowest, found.min()), max(highest, found.max())
        inside = ~np.isin(ids, starts[starts.searchsorted(ids[0]) : starts.searchsorted(ids[-1], "right")])
        steps = np.diff(found)[inside]
        gaps.append(ids[inside][steps != 1])
        if len(steps):
            strides |= {int(steps.min()), int(steps.max())}
    is_even = len(strides) == 1 and 0 not in strides and len(rows) > 2
    is_sorted_table = may_be_sorted and min(strides, default=1) > 0 and highest - lowest + 1 == len(rows)
    return gaps[0] if is_even or is_sorted_table else np.concatenate(gaps)


class _Places:
    """A number for each row, such that neighbours' differ by one."""

    def __init__(self, rows: Rows) -> None:
        self._numbering = Numbering([rows])
        self._views: dict[str, int] = {}  # From a view's fingerprint to its multiple of `_VIEW_PLACES`.

    def of(self, rows: Rows, ids: Array) -> Array:
        if isinstance(rows, Stored):
            if any(history.is_shuffled for history in rows.histories):
                raise SchemaError(
                    f"{rows.name} was shuffled when it was converted, so its neighbours make no windows.",
                    "Convert it without shuffle=True. A loader shuffles the windows themselves.",
                )
            return self._numbering.of_ids(rows).ids(rows.selection.ids(ids))
        if isinstance(rows, Packed):
            raise UsageError(f"The packed rows of {rows.name} are in no order, so they make no windows.")
        if (own := rows.places(ids)) is not None:
            return own + _VIEW_PLACES * self._views.setdefault(rows.fingerprint, len(self._views) + 1)
        places = np.empty_like(ids)
        # Of the sides of a join, the first decides.
        for base, base_ids, made in reversed(list(rows.made_of(ids))):
            places[made] = self.of(base, base_ids)
        return places
