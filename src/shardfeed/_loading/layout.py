"""Choosing how an epoch is shuffled, from what its rows cost to read. A state stores the layout that it had."""

from __future__ import annotations

from .._base.cost import DISK, NETWORK
from .._base.units import GiB, KiB, MiB
from .._order.order import EXACT, Layout
from .._schema.budget import ROW_OVERHEAD_BYTES
from .._schema.rows import SHORT_BLOCK_ROWS, Rows

MOST_STRETCHES = 4096
# Keeps a rank's traffic within 1.2 times its share.
_BYTES_FOR_EACH_WASTED = 8
_STREAM_STRETCHES = 512
# Compressed data of this size may not fit the cache. The order cannot depend on whether it does.
_LARGE_STREAM_BYTES = 4 * GiB
# These are for orders that must be the same on every store.
_LONE_ROW_BYTES = 16 * KiB  # Rows from this size on are worth a request each.
_TINY_BYTES = MiB  # So little data needs no blocks.
_FEWEST_LANE_STRETCHES = 64
_LANE_STRETCHES = 512
_LANES_IN_A_BLOCK = 6
_SHARING_ROW_BYTES = 64  # The arrays of numbers with which a fetch finds what its rows share.


def fits(rows: Rows, buffer_bytes: int) -> bool:
    """Return whether all the rows fit the buffer at once."""
    plainly = len(rows) * (rows.footprint.row_bytes + ROW_OVERHEAD_BYTES) <= buffer_bytes
    return plainly or fits_by_sharing(rows, buffer_bytes)


def fits_by_sharing(rows: Rows, buffer_bytes: float) -> bool:
    """Return whether the rows overlap, and fit if one fetch brings them all."""
    shared_bytes = rows.footprint.shared_bytes
    return bool(shared_bytes) and shared_bytes + len(rows) * _SHARING_ROW_BYTES <= buffer_bytes


def is_large(rows: Rows) -> bool:
    """Return whether reading rows one by one, at random, is about as fast as reading blocks."""
    footprint = rows.footprint
    return footprint.one_by_one or (
        footprint.block_rows == 1 and 2 * footprint.row_bytes > footprint.cost.block_bytes
    )


def is_read_once(rows: Rows, buffer_bytes: int) -> bool:
    """Return whether a lone loader keeps the rows in memory from one epoch to the next."""
    return fits_by_sharing(rows, buffer_bytes) or (fits(rows, buffer_bytes) and not is_large(rows))


def is_stream(rows: Rows) -> bool:
    """Return whether so much must be inflated from its start that blocks have to follow each other."""
    return rows.footprint.stream_bytes > _LARGE_STREAM_BYTES


def window_capacity(rows: Rows, buffer_bytes: int) -> int:
    """Return how many rows a window can have. It gets half the buffer, as one is served while the next loads."""
    return max(buffer_bytes // 2 // (rows.footprint.row_bytes + ROW_OVERHEAD_BYTES), 1)


def choose_layout(rows: Rows, buffer_bytes: int, world_size: int) -> Layout:
    """Return the layout of a shuffle with `batch_size`: exact where that is cheap, and otherwise windows of blocks."""
    footprint = rows.footprint
    cost = footprint.cost
    # Each rank would fetch the whole of a small dataset, which only a network makes dear.
    if fits(rows, buffer_bytes) and (world_size == 1 or not cost.metered):
        return EXACT
    if is_stream(rows):
        layout = window_layout(
            rows, buffer_bytes, world_size, cost.block_bytes, fewest=_STREAM_STRETCHES, most=_STREAM_STRETCHES
        )
        return layout._replace(in_sequence=True)
    if is_large(rows):
        return EXACT
    layout = window_layout(rows, buffer_bytes, world_size, cost.block_bytes, cost.fewest_blocks)
    window_rows = len(rows) // layout.windows
    stretches = layout.stretches
    # What one rank fetches in vain stays in the cache for the block that it belongs to.
    if footprint.waste_bytes and not (world_size == 1 and footprint.stays_cached):
        affordable = window_rows * footprint.row_bytes // (_BYTES_FOR_EACH_WASTED * footprint.waste_bytes)
        stretches = min(stretches, affordable)
    layout = layout._replace(stretches=max(min(stretches, window_rows // footprint.block_rows), 1))
    return EXACT if len(rows) < 2 * layout.windows * layout.stretches else layout


def portable_layout(rows: Rows, buffer_bytes: int) -> Layout:
    """Return a layout for one reader of all the rows, which does not depend on their store."""
    if fits(rows, buffer_bytes) or rows.footprint.row_bytes >= _LONE_ROW_BYTES:
        return EXACT
    return window_layout(rows, buffer_bytes, 1, NETWORK.block_bytes, DISK.fewest_blocks)


def lane_layout(rows: Rows, buffer_bytes: int, lanes: int) -> Layout:
    """Return a layout for a `LaneOrder`, which depends on neither the store nor the world size."""
    row_bytes = rows.footprint.row_bytes
    steps = len(rows) // lanes
    window_steps = min(window_capacity(rows, buffer_bytes) // lanes, steps)
    tiny = len(rows) * row_bytes <= _TINY_BYTES and fits(rows, buffer_bytes)
    if tiny or window_steps < 1:
        return EXACT
    windows = -(-steps // window_steps)
    if rows.footprint.block_rows > SHORT_BLOCK_ROWS and lanes > 1:
        return EXACT if fits(rows, buffer_bytes) else Layout(windows, _wide_lanes(rows, windows, lanes))
    if window_steps < 2 or (row_bytes >= _LONE_ROW_BYTES and not is_stream(rows)):
        return EXACT
    window_bytes = len(rows) // windows * row_bytes
    # A read starts and ends on an index's marks, which are further apart in larger data.
    least_block_bytes = min(max(rows.footprint.stored_bytes // 1024, 2 * KiB), DISK.block_bytes)
    affordable = max(min(window_bytes // least_block_bytes, _LANE_STRETCHES), _FEWEST_LANE_STRETCHES)
    stretches = min(max(window_bytes // NETWORK.block_bytes, affordable), MOST_STRETCHES)
    return Layout(windows, lanes * max(min(stretches // lanes, steps // windows // 2), 1))


def _wide_lanes(rows: Rows, windows: int, batch_size: int) -> int:
    """Return how many lanes share a batch's slots, each at least two wide.

    Their blocks are shorter than the best, so that more ranks have lanes of their own. A rank then has room for
    the blocks of several windows, which join up.
    """
    most = _LANES_IN_A_BLOCK * (len(rows) // windows) // rows.footprint.block_rows
    return max(
        (count for count in range(1, min(most, batch_size // 2) + 1) if batch_size % count == 0), default=1
    )


def window_layout(
    rows: Rows, buffer_bytes: int, world_size: int, block_bytes: int, fewest: int, most: int = MOST_STRETCHES
) -> Layout:
    """Return windows that fit the buffer, each of `fewest` to `most` blocks of about `block_bytes`."""
    # Each rank gets whole windows, so none is read twice.
    capacity = window_capacity(rows, buffer_bytes)
    windows = min(-(-len(rows) // (capacity * world_size)) * world_size, len(rows))
    size = len(rows) // max(windows, 1)
    stretches = min(max(size * rows.footprint.row_bytes // block_bytes, fewest), most, size)
    return Layout(windows, stretches) if windows > 1 else EXACT
