"""Saying what an epoch will fetch over a network, where that is well over the rows that it serves."""

from __future__ import annotations

import math
from typing import Protocol, runtime_checkable

from .._base.cost import LONE_RECORD_BYTES, WIDEST_GAP_BYTES
from .._base.errors import warn
from .._base.units import format_bytes
from .._order.selection import Selection
from .._schema.rows import Rows

_MOST_TRAFFIC = 1.2


@runtime_checkable
class _Selected(Protocol):
    selection: Selection


def warn_of_traffic(rows: Rows, world_size: int) -> None:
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
    elif (
        not (footprint.stream_bytes or footprint.cost.cache_bytes)
        and (times := _traffic(rows)) > _MOST_TRAFFIC
    ):
        warn(
            f"The records of {rows.name} lie scattered among others, so an epoch fetches about {times:.1f} times "
            "their size. Convert them to a dataset of their own, take a slice of shuffled data (ds[:n]), or pass "
            "cache_bytes to sf.open."
        )


def _traffic(rows: Rows) -> float:
    """The bytes fetched for each that is used, if the rows were picked at random."""
    if not (isinstance(rows, _Selected) and rows.selection.scattered):
        return max(map(_traffic, rows.bases), default=1)
    size = rows.footprint.row_bytes
    between = rows.footprint.stored_bytes / max(len(rows), 1) - size
    if not 0 < size < LONE_RECORD_BYTES or between <= 0:
        return 1
    # A read goes through the short gaps, and starts afresh on a mark after the others.
    long = math.exp(-WIDEST_GAP_BYTES / between)
    return 1 + (between - long * (between + WIDEST_GAP_BYTES - rows.footprint.waste_bytes)) / size
