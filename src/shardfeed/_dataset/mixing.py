"""`mix`: datasets spread through each other in proportion to weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from .._base.errors import UsageError, listing, warn, whole_number
from .._base.keys import REDRAW, SPLIT, derive_key
from .._base.units import KiB
from .._order.selection import Chain, Cycle, Interleave, Runs, Sample, Selection, Span, within
from .._schema.rows import SHORT_BLOCK_ROWS, Footprint, Rows
from .combining import parts_of, selected, together
from .dataset import Dataset
from .joining import Columns, Joined
from .records import Records
from .views import Forwarded, Picked

# A source is gone through in runs of neighbours, so that an epoch reads little but its own share of it.
_RUN_BYTES = 128 * KiB
_FEWEST_RUNS = 64
_FEWEST_LONG_RUNS = 4  # Those of packed rows are each a sample of their whole source.


class Share(NamedTuple):
    """What one dataset gives to an epoch."""

    selection: Selection
    rows: int
    row_bytes: int
    block_rows: int


def mix(
    datasets: Iterable[Dataset] | Mapping[Any, Dataset],
    weights: Sequence[float] | Mapping[Any, float] | None = None,
    *,
    length: int | None = None,
    seed: int = 0,
    redraw: bool = False,
    source: str | None = None,
) -> Dataset:
    """Datasets spread through each other in proportion to `weights`, which default to equal.

    The default `length` is the shortest that holds every record, so the others repeat to fill their shares.
    Where a share is not a whole number of repeats, `seed` picks the records for the rest, once. With `redraw`,
    each epoch instead goes on through each dataset, and repeats nothing until that is used up.
    `source` names a new feature: the number of each row's dataset, with a dict's keys as its class names.
    """
    if isinstance(weights, Mapping):
        if not isinstance(datasets, Mapping) or datasets.keys() != weights.keys():
            raise UsageError(f"Weights by key, {list(weights)}, need a dict of datasets with the same keys.")
        weights = [weights[key] for key in datasets]
    seed, parts = whole_number("seed", seed, 0), parts_of(datasets)
    whole, selections = together(parts)
    given = [1.0] * len(parts) if weights is None else np.ravel(weights).astype(float).tolist()
    counts = _counts(parts, given, length)
    for part in parts:
        part.expect_fixed("Each part of a mix")
    if source is not None and (not isinstance(source, str) or source in whole.schema):
        raise UsageError(f"source names a new feature, so it cannot be {source!r}.", "Pick another name.")
    short = {n: len(part) - counts[n] for n, part in enumerate(parts) if given[n] and counts[n] < len(part)}
    if short and not redraw:
        warn(
            f"Every epoch of this mix serves the same records, so {sum(short.values()):,} of those in "
            f"{listing(dict.fromkeys(parts[number].name for number in short), 3)} are never seen. "
            "Pass redraw=True to go on through them from epoch to epoch."
        )
    if isinstance(whole, Records) and not redraw and source is None:
        resized = [_resized(*pair, seed) for pair in zip(selections, counts, strict=True)]
        return Dataset(selected(whole, _interleaved(resized)))
    sources = None
    if source is not None:
        classes = {source: tuple(map(str, datasets))} if isinstance(datasets, Mapping) else {}
        sources = Columns({source: np.arange(len(parts))}, classes)
    shares = [
        Share(selection, count, part.footprint.row_bytes, part.footprint.block_rows)
        for selection, count, part in zip(selections, counts, parts, strict=True)
    ]
    return Dataset(Mix(whole, shares, seed, bool(redraw), sources))


def _counts(parts: Sequence[Rows], weights: list[float], length: int | None) -> list[int]:
    """How many rows each part gives to an epoch."""
    if len(weights) != len(parts) or not all(0 <= one < math.inf for one in weights) or not any(weights):
        raise UsageError(
            f"Pass one weight for each of the {len(parts)} datasets, none negative, not {weights}."
        )
    most = max(weights)
    shares = [Fraction(weight / most).limit_denominator(10**9) for weight in weights]
    total = sum(shares)
    shares = [share / total for share in shares]
    for part, share in zip(parts, shares, strict=True):
        if share and not len(part):
            problem = f"{part.name} has no records to fill its share of the mix."
            raise UsageError(problem, "Give it a weight of 0.")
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


def _redrawn(share: Share, epoch: int, key: int) -> Selection:
    """The `epoch`th share of an endless stream that goes through them all, in a new order each time."""
    selection, count, size = share.selection, share.rows, share.selection.size
    run = max(min(_RUN_BYTES // max(share.row_bytes, 1), min(count, size) // _FEWEST_RUNS), 1)
    run = max(run, min(share.block_rows, size // _FEWEST_LONG_RUNS))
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


class Mix(Forwarded):
    """A mix that is more than a selection of stored records: of views, or redrawn, or with its sources."""

    keeps_rows = True

    def __init__(
        self, whole: Rows, shares: list[Share], seed: int, redraw: bool, sources: Columns | None
    ) -> None:
        self._whole, self._shares, self._seed, self._numbers = whole, shares, seed, sources
        self._epoch: int | None = 0 if redraw else None
        self._selected = False
        drawn = self._drawn(_interleaved)
        super().__init__("mix", [drawn], len(drawn), seed, redraw)
        self.redraws = redraw
        self.repeats |= any(share.rows > share.selection.size for share in shares)

    def _drawn(self, arrange: Callable[[list[Selection]], Selection]) -> Rows:
        parts = [
            _resized(share.selection, share.rows, self._seed)
            if self._epoch is None
            else _redrawn(share, self._epoch, derive_key(REDRAW, self._seed, number))
            for number, share in enumerate(self._shares)
        ]
        rows = selected(self._whole, arrange(parts))
        if self._numbers is not None:
            numbers = [within(Span(range(n, n + 1)), Cycle(1, part.size)) for n, part in enumerate(parts)]
            sources = Picked(self._numbers, arrange(numbers))
            sources.repeats = False  # Only the numbers do, and they are no records.
            rows = Joined([rows, sources])
        return rows.select(self.schema) if self._selected else rows

    @functools.cached_property
    def footprint(self) -> Footprint:
        if isinstance(self._whole, Records) and not self.redraws:
            return self._whole.footprint  # Naming the sources leaves the order as it is without them.
        row_bytes = -(-sum(share.rows * share.row_bytes for share in self._shares) // max(len(self), 1)) or 1
        uneven = self.base.footprint.uneven or any(one.row_bytes > 4 * row_bytes for one in self._shares)
        footprint = self.base.footprint._replace(row_bytes=row_bytes, uneven=uneven, regroups=True)
        block_rows = min((share.block_rows for share in self._shares if share.rows), default=1)
        if block_rows <= SHORT_BLOCK_ROWS:
            return footprint
        # Left interleaved, even a few long blocks hold every source in its proportion.
        return footprint._replace(block_rows=block_rows, regroups=False)

    def for_epoch(self, epoch: int) -> Rows:
        if not self.redraws:
            return self
        twin: Mix = self._over(())
        twin._epoch = epoch
        twin.bases = [twin._drawn(_interleaved)]
        return twin

    def regrouped(self) -> Rows:
        return self._drawn(Chain)

    def select(self, names: Iterable[str]) -> Self:
        twin: Self = super().select(names)
        twin._selected = True
        return twin
