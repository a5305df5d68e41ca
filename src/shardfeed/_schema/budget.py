"""Cuts rows into runs that fit a budget of bytes. It goes by their real sizes where the mean says too little."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Iterator

import numpy as np

from .._arrays import Array, offsets_of
from .codec import codec_of
from .dtypes import INT64
from .rows import Rows

# What a row in memory costs beyond its bytes.
ROW_OVERHEAD_BYTES = 24
# A list of integers is guessed to grow by this many times its stored size when it is parsed.
_INTEGER_GROWTH = 3


def mean_bytes(rows: Rows) -> int:
    """Return the mean memory of a row that has been fetched and parsed."""
    return rows.footprint.row_bytes + rows.footprint.parsed_row_bytes + ROW_OVERHEAD_BYTES


def widening_bytes(rows: Rows) -> int:
    """Estimate what lists of integers add to `mean_bytes`. An integer is stored in a few bytes, and parsed to eight."""
    codecs = map(codec_of, rows.schema.values())
    widens = any(
        codec.layout == "sparse" or (codec.layout == "ragged" and codec.kind == INT64) for codec in codecs
    )
    return _INTEGER_GROWTH * rows.footprint.row_bytes if widens else 0


def runs_within(
    items: range, most_bytes: float, size: Callable[[int, int], float], longest: int
) -> Iterator[range]:
    """Cut the items into runs that are as long as fits `most_bytes`, with from 1 to `longest` items in each.

    `size(start, stop)` gives a run's bytes. Sizes [3, 3, 9, 1] and a budget of 6 give [3, 3], [9] and [1].
    """
    start = items.start
    while start < items.stop:
        stop = min(start + longest, items.stop)
        if size(start, stop) > most_bytes:
            fitting = bisect.bisect_right(
                range(start + 1, stop), most_bytes, key=functools.partial(size, start)
            )
            stop = start + max(fitting, 1)
        yield range(start, stop)
        start = stop


def runs_of_sizes(sizes: Array, most_bytes: float) -> Iterator[range]:
    """Cut items into runs as `runs_within` does, where all their sizes are at hand."""
    before = offsets_of(sizes)
    return runs_within(
        range(len(sizes)), most_bytes, lambda start, stop: before[stop] - before[start], len(sizes)
    )


def row_runs(
    rows: Rows, usual_bytes: int, most_rows: int | None = None, among: range | None = None
) -> Iterator[range]:
    """Cut all the rows, or the range `among`, into runs of about `usual_bytes` and at most twice that."""
    among = range(len(rows)) if among is None else among
    step = max(min(usual_bytes // mean_bytes(rows), most_rows or len(among)), 1)
    for start in among[::step]:
        by_mean = range(start, min(start + step, among.stop))
        if not rows.footprint.uneven:
            yield by_mean
            continue
        for run in runs_of_sizes(rows.sizes(np.arange(by_mean.start, by_mean.stop)), 2 * usual_bytes):
            yield by_mean[run.start : run.stop]
