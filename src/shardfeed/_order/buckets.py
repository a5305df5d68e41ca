"""Steps made of rows of about one length. Saved loader states depend on the exact results.

Rows arrive in an epoch's usual order and wait in their buckets, and a bucket that is full becomes a step. What
still waits at the end is cut into steps from the longest down. So the steps' sizes depend only on how many rows
each bucket has, and are the same in every epoch.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, expand_ranges, offsets_of
from .._base.errors import UsageError
from .order import BlockOrder

# Each bucket's longest row is at most a 25th longer than its shortest, which pads a batch by about 2%.
_GROWTH = 25
_PIECE_ROWS = 1 << 20


class Buckets(NamedTuple):
    """A dataset's rows, sorted into buckets by their lengths."""

    numbers: Array  # Each row's bucket.
    widths: Array  # Each bucket's longest row. They rise.


def find_buckets(lengths: Array, most: int | None) -> Buckets:
    """Sort rows into buckets of about one length. With `most`, neighbours are merged until there are only so many."""
    bounds = [0]
    while bounds[-1] < int(lengths.max(initial=0)):
        bounds.append(bounds[-1] + 1 + bounds[-1] // _GROWTH)
    pieces = [slice(start, start + _PIECE_ROWS) for start in range(0, len(lengths), _PIECE_ROWS)]
    counts, widths = np.zeros((2, len(bounds)), np.int64)
    for piece in pieces:
        found, times = np.unique(lengths[piece], return_counts=True)
        np.add.at(counts, np.searchsorted(bounds, found), times)
        np.maximum.at(widths, np.searchsorted(bounds, found), found.astype(np.int64))
    counts, widths = counts[counts > 0], widths[counts > 0]
    if most is not None and most < len(widths):
        widths = _least_padding(counts, widths, most)
    numbers = np.empty(len(lengths), np.min_scalar_type(len(widths)))
    for piece in pieces:
        numbers[piece] = widths.searchsorted(lengths[piece])
    return Buckets(numbers, widths)


def _least_padding(counts: Array, widths: Array, most: int) -> Array:
    """Return the `most` widths that pad these buckets least, by dynamic programming.

    After `k` rounds, `best[j]` is the fewest padded values with which `k + 1` widths cover the buckets up to `j`.
    """
    before = offsets_of(counts).astype(np.float64)
    # costs[i, j] is for the buckets from i to j as one.
    costs = np.where(np.tri(len(counts), k=-1, dtype=bool), np.inf, (before[1:] - before[:-1, None]) * widths)
    best = costs[0]
    choices = []
    for _ in range(most - 1):
        totals = best[:-1, None] + costs[1:]
        best = totals.min(axis=0)
        choices.append(totals.argmin(axis=0))
    chosen = [len(widths) - 1]
    for choice in reversed(choices):
        chosen.append(int(choice[chosen[-1]]))
    return widths[chosen[::-1]]


class BucketSteps(NamedTuple):
    """The rows of an epoch, cut into steps.

    Step `s` is `sequence[starts[s]:starts[s + 1]]`, and `buckets[s]` is that of its longest row.
    """

    sequence: Array
    starts: Array
    buckets: Array


def leftover_steps(counts: Array, capacities: Array) -> tuple[list[int], list[int]]:
    """Return the size and the bucket of each step that is cut from what fills no step of its own bucket."""
    ends = (counts % capacities)[::-1].cumsum()
    sizes, buckets = [], []
    done = 0
    while len(ends) and done < ends[-1]:
        buckets.append(len(counts) - 1 - int(ends.searchsorted(done, "right")))
        sizes.append(min(int(capacities[buckets[-1]]), int(ends[-1]) - done))
        done += sizes[-1]
    return sizes, buckets


def plan_steps(arriving: Array, numbers: Array, capacities: Array, key: int | None) -> BucketSteps:
    """Cut the rows `arriving`, whose buckets are `numbers`, into steps.

    A step has its bucket's capacity, but for the last. `key` shuffles the steps that are cut from what is left over.
    With a capacity of 2 for both buckets:

        arriving   a b c d e f
        numbers    0 1 1 0 0 1
        steps      [b c] [a d] [f e]      the full ones as they fill, and then the rest from the longest down
    """
    counts = np.bincount(numbers, minlength=len(capacities))
    waiting = numbers.argsort(kind="stable")  # The places in `arriving`, bucket by bucket.
    firsts = offsets_of(counts)[:-1]
    full = counts // capacities
    # The full steps. Each starts somewhere in `waiting`, and comes when its last row has arrived.
    buckets = np.repeat(np.arange(len(counts)), full)
    starts = firsts[buckets] + expand_ranges(0 * full, full) * capacities[buckets]
    filled = waiting[starts + capacities[buckets] - 1].argsort()
    starts, buckets = starts[filled], buckets[filled]
    # The steps of what is left over.
    left = waiting[expand_ranges((firsts + full * capacities)[::-1], (counts % capacities)[::-1])]
    left_sizes, left_buckets = (np.array(values, np.int64) for values in leftover_steps(counts, capacities))
    turns = np.arange(len(left_sizes))
    if key is not None and len(turns) > 1:
        turns[:-1] = _core.permute(turns[:-1], len(turns) - 1, key)
    sizes = np.concatenate([capacities[buckets], left_sizes[turns]])
    bounds = offsets_of(sizes)
    sequence = np.empty_like(arriving)
    step = max(_PIECE_ROWS // int(capacities.max(initial=1)), 1)
    for first in range(0, len(starts), step):
        some = slice(first, min(first + step, len(starts)))
        rows = waiting[expand_ranges(starts[some], sizes[some])]
        sequence[bounds[first] : bounds[first] + len(rows)] = arriving[rows]
    rows = left[expand_ranges(offsets_of(left_sizes)[turns], left_sizes[turns])]
    sequence[bounds[len(starts)] :] = arriving[rows]
    return BucketSteps(sequence, bounds, np.concatenate([buckets, left_buckets[turns]]))


def steps_in_order(rows: Array, numbers: Array, size: int) -> BucketSteps:
    """Return steps of `size` rows, taken as they come, for results that must line up with the records."""
    starts = np.arange(0, len(rows), size)
    buckets = np.maximum.reduceat(numbers, starts) if len(rows) else numbers
    return BucketSteps(rows, np.append(starts, len(rows)), buckets)


def topped_up(steps: BucketSteps, fewest: int) -> BucketSteps:
    """Move rows from the largest steps to the last until it has `fewest`, so that every rank gets one."""
    sizes = np.diff(steps.starts)
    buckets = steps.buckets.copy()
    if not len(sizes) or sizes[-1] >= fewest:
        return steps
    moved: list[int] = []
    for donor in (-sizes).argsort(kind="stable")[:fewest]:
        given = min(fewest - sizes[-1], sizes[donor] - fewest)
        if given > 0:
            moved += range(steps.starts[donor + 1] - given, steps.starts[donor + 1])
            sizes[donor] -= given
            sizes[-1] += given
            buckets[-1] = max(buckets[-1], buckets[donor])
    sequence = np.concatenate([np.delete(steps.sequence, moved), steps.sequence[moved]])
    return BucketSteps(sequence, offsets_of(sizes), buckets)


def with_step_count(steps: BucketSteps, count: int, fewest: int) -> BucketSteps:
    """Return exactly `count` steps of at least `fewest` rows, made by halving the largest.

    Steps beyond the count are dropped. So this is only for rows that are redrawn, which come round again.
    """
    starts, buckets = steps.starts[: count + 1], steps.buckets[:count]
    while len(buckets) < count:
        sizes = np.diff(starts)
        halved = (-sizes).argsort(kind="stable")[: count - len(buckets)]
        halved = np.sort(halved[sizes[halved] >= 2 * fewest])
        if not len(halved):
            problem = f"These rows cannot fill {count:,} steps on {fewest} ranks."
            raise UsageError(problem, "Pass a larger batch_tokens, or batch_size in its place.")
        starts = np.insert(starts, halved + 1, starts[halved] + sizes[halved] // (2 * fewest) * fewest)
        buckets = np.insert(buckets, halved + 1, buckets[halved])
    return BucketSteps(steps.sequence[: starts[-1]], starts, buckets)


class ListedOrder(BlockOrder):
    """The rows of `sequence`, from the position `first` on, in windows of `window_rows`.

    Without those there is one window, of all the `size` rows that the dataset has.
    """

    def __init__(self, sequence: Array, first: int, size: int, window_rows: int | None) -> None:
        self._sequence = sequence
        self._first = first
        self._size = size
        self.is_one_window = window_rows is None
        self._window_rows = window_rows or max(size, 1)
        self._tables = functools.lru_cache(3)(self._make_tables)

    def window_start(self, window: int) -> int:
        if self.is_one_window:
            return window * self._size
        return self._first + min(window * self._window_rows, len(self._sequence))

    def window_at(self, position: int) -> int:
        return (position - self._first) // self._window_rows

    def _make_tables(self, window: int) -> tuple[Array, Array]:
        """Return its rows in rising order, and for each of its positions, which of those it serves."""
        rows = self._sequence[window * self._window_rows :][: self._window_rows]
        rising = rows.argsort()
        slots = np.empty(len(rows), np.min_scalar_type(len(rows)))
        slots[rising] = np.arange(len(rows))
        return rows[rising], slots

    def blocks(self, window: int) -> tuple[Array, Array]:
        if self.is_one_window:
            return np.array([0]), np.array([self._size])
        rows = self._tables(window)[0].astype(np.int64)
        return rows, np.ones(len(rows), np.int64)

    def slots(self, window: int, positions: Array) -> Array:
        if self.is_one_window:
            return self.rows(positions)
        return np.asarray(self._tables(window)[1][positions - self.window_start(window)], np.int64)

    def rows(self, positions: Array) -> Array:
        return np.asarray(self._sequence[positions - self._first], np.int64)
