"""`mix`: datasets spread through each other in proportion to weights."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .._base.errors import UsageError, listing, warn, whole_number
from .._base.keys import REDRAW, SPLIT, derive_key
from .._base.units import KiB
from .._order.selection import Chain, Cycle, Interleave, Runs, Sample, Selection, Span, within
from .._schema.rows import Footprint, Rows
from .combining import selected, together
from .joining import Columns, Joined
from .records import Records
from .views import Picked, View, digest, expect_fixed

# A source is gone through in runs of neighbours, so that an epoch reads little but its own share of it.
_RUN_BYTES = 128 * KiB
_FEWEST_RUNS = 64


def mix_rows(
    parts: Sequence[Rows],
    weights: Sequence[float] | None,
    length: int | None,
    seed: int,
    redraw: bool,
    source: str | None,
    keys: Sequence[Any] | None,
) -> Rows:
    whole, selections = together(parts)
    counts = _counts(parts, weights, length)
    for part in parts:
        expect_fixed(part, "Each part of a mix")
    if source is not None and (not isinstance(source, str) or source in whole.schema):
        raise UsageError(f"source names a new feature, so it cannot be {source!r}.", "Pick another name.")
    short = [
        (part, count)
        for part, count, weight in zip(parts, counts, _weights(parts, weights), strict=True)
        if weight and count < len(part)
    ]
    if short and not redraw:
        unseen = sum(len(part) - count for part, count in short)
        warn(
            f"Every epoch of this mix serves the same records, so {unseen:,} of those in "
            f"{listing(dict.fromkeys(part.name for part, _ in short), 3)} are never seen. "
            "Pass redraw=True to go on through them from epoch to epoch."
        )
    if isinstance(whole, Records) and not redraw and source is None:
        return selected(
            whole, _interleaved([_resized(*pair, seed) for pair in zip(selections, counts, strict=True)])
        )
    names = {} if source is None or keys is None else {source: tuple(map(str, keys))}
    sources = None if source is None else Columns({source: np.arange(len(parts))}, names)
    row_bytes = [part.footprint.row_bytes for part in parts]
    return Mix(whole, selections, counts, row_bytes, seed, redraw, sources)


def _weights(parts: Sequence[Rows], weights: Sequence[float] | None) -> list[float]:
    given = [1.0] * len(parts) if weights is None else np.ravel(weights).astype(float).tolist()
    if len(given) != len(parts) or not all(0 <= weight < math.inf for weight in given) or not any(given):
        raise UsageError(
            f"Pass one weight for each of the {len(parts)} datasets, none negative, not {given}."
        )
    return given


def _counts(parts: Sequence[Rows], weights: Sequence[float] | None, length: int | None) -> list[int]:
    """How many rows each part gives to an epoch."""
    given = _weights(parts, weights)
    most = max(given)
    shares = [Fraction(weight / most).limit_denominator(10**9) for weight in given]
    total = sum(shares)
    shares = [share / total for share in shares]
    for part, share in zip(parts, shares, strict=True):
        if share and not len(part):
            raise UsageError(
                f"{part.name} has no records to fill its share of the mix.", "Give it a weight of 0."
            )
    if length is None:
        length = max(math.ceil(len(part) / share) for part, share in zip(parts, shares, strict=True) if share)
    length = whole_number("length", length, 0)
    counts = [math.floor(share * length) for share in shares]
    for number in sorted(range(len(parts)), key=lambda n: -(shares[n] * length % 1))[: length - sum(counts)]:
        counts[number] += 1
    return counts


def _resized(selection: Selection, count: int, seed: int) -> Selection:
    """Whole repeats, then a random sample for the rest, so no record comes twice more often than another."""
    size = selection.size
    if count == size or not count:
        return selection if count else Span(range(0))
    rest = count % size
    repeats: list[Selection] = [Cycle(size, count - rest)] if count > size else []
    sample = [Sample(size, rest, derive_key(SPLIT, seed, size, count))] if rest else []
    return within(selection, Chain([*repeats, *sample]))


def _redrawn(selection: Selection, count: int, epoch: int, row_bytes: int, key: int) -> Selection:
    """The `epoch`th `count` rows of an endless stream that goes through them all, in a new order each time."""
    size, run = (
        selection.size,
        max(min(_RUN_BYTES // max(row_bytes, 1), min(count, selection.size) // _FEWEST_RUNS), 1),
    )
    if not count:
        return Span(range(0))
    (first, start), (last, stop) = divmod(epoch * count, size), divmod((epoch + 1) * count, size)

    def of_round(number: int, rows: range) -> Selection:
        return within(Runs(size, run, derive_key(key, number)), Span(rows))

    if first == last:
        return within(selection, of_round(first, range(start, stop)))
    whole = Cycle(size, (last - first - 1) * size)
    pieces = [of_round(first, range(start, size)), whole, of_round(last, range(stop))]
    return within(selection, Chain([piece for piece in pieces if piece.size]))


def _interleaved(parts: Sequence[Selection]) -> Selection:
    parts = [part for part in parts if part.size] or [Span(range(0))]
    half = len(parts) // 2
    return Interleave(_interleaved(parts[:half]), _interleaved(parts[half:])) if half else parts[0]


class Mix(View):
    """A mix that is more than a selection of stored records: of views, or redrawn, or with its sources."""

    def __init__(
        self,
        whole: Rows,
        selections: Sequence[Selection],
        counts: Sequence[int],
        row_bytes: Sequence[int],
        seed: int,
        redraw: bool,
        sources: Columns | None,
    ) -> None:
        self._whole, self._selections, self._counts, self._row_bytes = whole, selections, counts, row_bytes
        self._seed, self._redraw, self._sources = seed, redraw, sources
        self._epoch = 0
        self._names: list[str] | None = None
        super().__init__(self._drawn(regrouped=False))
        self._fingerprint = digest("mix", self.base.fingerprint, seed, redraw)

    def _drawn(self, regrouped: bool) -> Rows:
        shares = enumerate(zip(self._selections, self._counts, self._row_bytes, strict=True))
        parts = [
            _redrawn(selection, count, self._epoch, row_bytes, derive_key(REDRAW, self._seed, number))
            if self._redraw
            else _resized(selection, count, self._seed)
            for number, (selection, count, row_bytes) in shares
        ]
        arrange = Chain if regrouped else _interleaved
        rows = selected(self._whole, arrange(parts))
        if self._sources is not None:
            numbers = [within(Span(range(n, n + 1)), Cycle(1, count)) for n, count in enumerate(self._counts)]
            rows = Joined(
                [rows, Picked(self._sources, arrange(numbers))], [*rows.schema, *self._sources.schema]
            )
        return rows if self._names is None else rows.select(self._names)

    def _with(self, **changes: Any) -> Rows:
        twin: Mix = copy.copy(self)
        vars(twin).update(changes)
        vars(twin).pop("_unfinished", None)
        View.__init__(twin, twin._drawn(regrouped=False))
        return twin

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    @property
    def footprint(self) -> Footprint:
        if isinstance(self._whole, Records) and not self._redraw:
            return self._whole.footprint  # Naming the sources leaves the order as it is without them.
        row_bytes = -(-int(np.dot(self._counts, self._row_bytes)) // max(len(self), 1)) or 1
        footprint = self.base.footprint
        uneven = footprint.uneven or max(self._row_bytes) > 4 * row_bytes
        return footprint._replace(row_bytes=row_bytes, uneven=uneven, regroups=True)

    @property
    def repeats(self) -> bool:
        over = (count > one.size for count, one in zip(self._counts, self._selections, strict=True))
        return any(over) or any(one.repeats for one in self._selections) or self._whole.repeats

    @property
    def redraws(self) -> bool:
        return self._redraw

    def for_epoch(self, epoch: int) -> Rows:
        return self._with(_epoch=epoch) if self._redraw else self

    def regrouped(self) -> Rows:
        return self._drawn(regrouped=True)

    def select(self, names: Iterable[str]) -> Rows:
        return self._with(_names=self.known(names))
