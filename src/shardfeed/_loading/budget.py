"""Cutting work by the bytes that its rows really have, where the mean says too little."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from .._arrays import Array
from .._schema.codec import codec_of
from .._schema.dtypes import INT64
from .._schema.rows import Rows

# What a row in memory costs beyond its bytes.
ROW_OVERHEAD_BYTES = 24


def mean_bytes(rows: Rows) -> int:
    """Of a row that has been fetched and parsed."""
    return rows.footprint.row_bytes + rows.footprint.parsed_row_bytes + ROW_OVERHEAD_BYTES


def widening_bytes(rows: Rows) -> int:
    """What lists of any number of integers may add to that. Each is stored in a byte or a few, and parsed to eight."""
    codecs = map(codec_of, rows.schema.values())
    widens = any(
        codec.layout == "sparse" or (codec.layout == "ragged" and codec.kind == INT64) for codec in codecs
    )
    return 3 * rows.footprint.row_bytes if widens else 0


def cuts_within(sizes: Array, most_bytes: int) -> list[int]:
    """The bounds of runs that each hold at most `most_bytes`, or else one item."""
    ends, cuts = sizes.cumsum(), [0]
    while cuts[-1] < len(sizes):
        before = ends[cuts[-1] - 1] if cuts[-1] else 0
        cuts.append(max(int(ends.searchsorted(before + most_bytes, "right")), cuts[-1] + 1))
    return cuts


def even_ranges(rows: Rows, most_bytes: int, most_rows: int) -> Iterator[range]:
    """All the rows, in runs of about `most_bytes`."""
    step = max(min(most_bytes // mean_bytes(rows), most_rows), 1)
    for start in range(0, len(rows), step):
        stop = min(start + step, len(rows))
        cuts = [0, stop - start]
        if rows.footprint.uneven:
            cuts = cuts_within(rows.sizes(np.arange(start, stop)), 2 * most_bytes)
        yield from (range(start + first, start + end) for first, end in itertools.pairwise(cuts))
