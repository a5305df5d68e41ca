"""Warnings for an epoch that will fetch more, or be less mixed, than one would expect."""

from __future__ import annotations

import math
from typing import Protocol, runtime_checkable

from .._base.cost import LONE_RECORD_BYTES, WIDEST_GAP_BYTES
from .._base.errors import warn
from .._base.units import format_bytes
from .._order.order import EXACT, Layout
from .._order.selection import Selection
from .._schema.rows import Rows

_MOST_TRAFFIC = 1.2
_MOST_MIXING_SCORE = 1.2
_MOST_INDEX_TRAFFIC = 0.2
_WELL_MIXED_STRETCHES = 1024
_MOST_CUTS = 8  # Of a run that is cheap to read.


@runtime_checkable
class _HasSelection(Protocol):
    """Rows that are picked from others. Their classes are in `_dataset`, which this folder may not import."""

    selection: Selection


def warn_of_traffic(rows: Rows, world_size: int) -> None:
    """Warn if an epoch will fetch far more than its rows' size."""
    footprint = rows.footprint
    if not footprint.cost.metered or not len(rows):
        return
    if footprint.stream_bytes and world_size > 1:
        warn(
            f"{rows.name} has compressed shards that can only be read from their start. So each machine fetches "
            f"all that it touches, up to {world_size} times a rank's share, and keeps them inflated "
            f"({format_bytes(footprint.stream_bytes)}). `shardfeed convert --compression gzip` makes shards "
            "that can be read in parts."
        )
    read_in_place = not (footprint.stream_bytes or footprint.cost.cache_bytes)
    if read_in_place and (times := _traffic(rows)) > _MOST_TRAFFIC:
        warn(
            f"The records of {rows.name} lie scattered among others, so an epoch fetches about {times:.1f} times "
            "their size. Convert them to a dataset of their own, take a slice of shuffled data (ds[:n]), or pass "
            "cache_bytes to sf.open."
        )


def _traffic(rows: Rows) -> float:
    """Return the bytes fetched for each that is used, if the rows were picked at random."""
    if not (isinstance(rows, _HasSelection) and rows.selection.scattered):
        return max(map(_traffic, rows.bases), default=1)
    size = rows.footprint.row_bytes
    between = rows.footprint.stored_bytes / max(len(rows), 1) - size
    if not 0 < size < LONE_RECORD_BYTES or between <= 0:
        return 1
    # A read goes through the short gaps, and starts afresh on a mark after the others.
    long = math.exp(-WIDEST_GAP_BYTES / between)
    return 1 + (between - long * (between + WIDEST_GAP_BYTES - rows.footprint.waste_bytes)) / size


def warn_of_short_blocks(rows: Rows, layout: Layout) -> None:
    """Warn if a shuffled epoch's blocks cut up the runs in which packed rows are cheap to fetch."""
    cost = rows.footprint.cost
    blocks = layout.windows * layout.stretches
    uncached = cost.metered and not cost.cache_bytes
    if uncached and layout != EXACT and _cheap_run(rows) * blocks > _MOST_CUTS * len(rows):
        warn(
            f"This order takes the packed rows of {rows.name} a few at a time, so an epoch fetches several times "
            "their size. Convert them to a dataset of their own, or pass cache_bytes to sf.open."
        )


def _cheap_run(rows: Rows) -> int:
    return max([rows.footprint.block_rows, *map(_cheap_run, rows.bases)])


def warn_of_blocks(rows: Rows, layout: Layout, batch_size: int) -> None:
    """Warn if a shuffled epoch's blocks would leave sorted data poorly mixed, or have indexes fetched again."""
    footprint = rows.footprint
    cost = footprint.cost
    uncached = cost.metered and not cost.cache_bytes
    coarse = uncached or layout.in_sequence or (cost.metered and layout.stretches < _WELL_MIXED_STRETCHES)
    window_rows = max(len(rows) // layout.windows, 1)
    block_rows = 1 if layout == EXACT else window_rows / layout.stretches
    # If every block held one label, and the stretches did nothing to balance them.
    score = 1 + (batch_size - 1) * (block_rows - 1) / window_rows
    if coarse and score > _MOST_MIXING_SCORE and not footprint.shuffled_on_disk:
        remedies = ", or pass a larger buffer_bytes" if cost.metered else ""
        remedies += ", or cache_bytes to sf.open" if uncached else ""
        warn(
            f"{rows.name} is read in large blocks, {layout.stretches} at a time. If its records "
            f"are sorted, batches of {batch_size} may be less mixed than they should be (a mixing score "
            f"of up to {score:.1f}, where 1 is perfect). Convert it with shuffle=True (--shuffle){remedies}."
        )
    traffic = footprint.index_bytes_again / max(block_rows * footprint.row_bytes, 1)
    if traffic > _MOST_INDEX_TRAFFIC:
        warn(
            f"The indexes of {rows.name} do not all fit in memory, and fetching them again will add about "
            f"{traffic:.0%} to an epoch's traffic. Convert it with a smaller shard_bytes, or give each rank "
            "a slice of it."
        )
