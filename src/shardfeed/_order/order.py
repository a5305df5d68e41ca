"""The order of an epoch: a pure function from (seed, epoch, position) to a dataset's positions.

To keep the two apart, a position in the dataset is called a row here. Nothing in this file reads a file,
and saved loader states depend on its exact results.

The rows are cut into K equal stretches, and each stretch into one block for each window. A window takes one
block from every stretch, so it samples the whole dataset, and is permuted inside. One window with one
stretch is an exact permutation.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, expand_ranges
from .._base.keys import SHUFFLE, derive_key
from .._base.units import GiB, KiB
from .._dataset.records import Records
from .._tfrecord.index import SEGMENT_BYTES, estimate_index_bytes, mark_spacing
from .._tfrecord.shardset import INDEX_MEMORY_BYTES

# What a record in memory costs beyond its bytes.
RECORD_OVERHEAD_BYTES = 24
_BLOCK_BYTES = 64 * KiB
_FEWEST_STRETCHES, _MOST_STRETCHES = 1024, 4096
# Where each read is a request, or goes on inflating a stream, blocks are larger and fewer.
_COSTLY_BLOCK_BYTES = 256 * KiB
_FEWEST_COSTLY_STRETCHES = 256
# Keeps a rank's traffic within 1.2 times its share.
_BYTES_FOR_EACH_WASTED = 8
_STREAM_STRETCHES = 512
# Compressed data of this size may not fit the cache. The order cannot depend on whether it does.
_LARGE_STREAM_BYTES = 4 * GiB


class Layout(NamedTuple):
    windows: int = 1
    stretches: int = 1
    in_sequence: bool = False  # Each stretch gives its blocks one after another, from a random start.


EXACT = Layout()


def fits(records: Records, buffer_bytes: int) -> bool:
    return len(records) * (records.record_bytes + RECORD_OVERHEAD_BYTES) <= buffer_bytes


def is_large(records: Records) -> bool:
    """Whether reading records one by one, at random, is about as fast as reading blocks."""
    return 2 * records.record_bytes > (_COSTLY_BLOCK_BYTES if is_costly(records) else _BLOCK_BYTES)


def is_costly(records: Records) -> bool:
    return any(shard.file.costly for shard in records.shards.shards)


def choose_layout(records: Records, buffer_bytes: int, world_size: int) -> Layout:
    costly = is_costly(records)
    streams = (
        sum(shard.data_bytes for shard in records.shards.shards if shard.is_stream) > _LARGE_STREAM_BYTES
    )
    # Each rank would fetch the whole of a small dataset, which only a network makes dear.
    if fits(records, buffer_bytes) and (world_size == 1 or not records.shards.remote):
        return EXACT
    if is_large(records) and not streams:
        return EXACT
    block_bytes, fewest = (
        (_COSTLY_BLOCK_BYTES, _FEWEST_COSTLY_STRETCHES) if costly else (_BLOCK_BYTES, _FEWEST_STRETCHES)
    )
    if streams:
        return window_layout(
            records, buffer_bytes, world_size, block_bytes, _STREAM_STRETCHES, _STREAM_STRETCHES
        )._replace(in_sequence=True)
    layout = window_layout(records, buffer_bytes, world_size, block_bytes, fewest, _MOST_STRETCHES)
    if waste := _wasted_bytes(records, world_size):
        window_bytes = len(records) // layout.windows * records.record_bytes
        affordable = max(window_bytes // (_BYTES_FOR_EACH_WASTED * waste), 1)
        layout = layout._replace(stretches=min(layout.stretches, affordable))
    return EXACT if len(records) < 2 * layout.windows * layout.stretches else layout


def _wasted_bytes(records: Records, world_size: int) -> int:
    """What a block brings over the network beyond its own records, because reads start and end on marks."""
    shards = [shard for shard in records.shards.shards if shard.file.remote and not shard.is_stream]
    stored = sum(shard.file.size for shard in shards)
    if world_size == 1 and all(shard.file.cache_bytes >= stored for shard in shards):
        return 0  # It is kept for the block that it belongs to.
    waste = 0
    for shard in shards:
        if shard.compression:
            spacing = SEGMENT_BYTES
        else:
            spacing = 0 if shard.frame_bytes else mark_spacing(shard.data_bytes, records.shards.data_bytes)
        waste = max(waste, (spacing if spacing > records.record_bytes else 0) + shard.file.page_bytes)
    return waste


def index_traffic(records: Records, layout: Layout) -> float:
    """The bytes of indexes that a shuffled epoch fetches again and again, for each byte of its records."""
    shards = records.shards
    indexed = (shard for shard in shards.shards if shard.file.remote and not shard.frame_bytes)
    total = sum(estimate_index_bytes(shard.records, shard.data_bytes) for shard in indexed)
    used = total if records.selection.scattered else total * min(len(records) / max(shards.records, 1), 1)
    if used <= INDEX_MEMORY_BYTES:
        return 0
    block_records = 1 if layout == EXACT else len(records) / (layout.windows * layout.stretches)
    misses = 1 - INDEX_MEMORY_BYTES / used
    return misses * total / len(shards.shards) / (block_records * records.record_bytes)


def is_coarse(records: Records, layout: Layout) -> bool:
    """Whether the cost of reading has left a window fewer blocks than good mixing calls for."""
    few = records.shards.remote and layout.stretches < _FEWEST_STRETCHES
    return few or is_costly(records) or layout.in_sequence


def window_layout(
    records: Records, buffer_bytes: int, world_size: int, block_bytes: int, fewest: int, most: int
) -> Layout:
    # One window is served while the next loads. Each rank gets whole windows, so none is read twice.
    capacity = max(buffer_bytes // 2 // (records.record_bytes + RECORD_OVERHEAD_BYTES), 1)
    windows = min(-(-len(records) // (capacity * world_size)) * world_size, len(records))
    size = len(records) // max(windows, 1)
    stretches = min(max(size * records.record_bytes // block_bytes, fewest), most, size)
    return Layout(windows, stretches) if windows > 1 else EXACT


def worst_mixing_score(size: int, layout: Layout, batch_size: int) -> float:
    """The score if every block held one label, and the stretches did nothing to balance them."""
    window = max(size // layout.windows, 1)
    return 1.0 if layout == EXACT else 1 + (batch_size - 1) * (window / layout.stretches - 1) / window


class Order:
    def __init__(self, size: int, layout: Layout, seed: int, epoch: int) -> None:
        self.size, self.layout = size, layout
        self._key = derive_key(SHUFFLE, seed, epoch)
        self._window_size, self._longer_windows = divmod(size, layout.windows)

    def window_start(self, window: int) -> int:
        """The position at which a window starts. Sizes differ by one at most, so the last is as good as any."""
        return window * self._window_size + min(window, self._longer_windows)

    def window_at(self, position: int) -> int:
        longer = position // (self._window_size + 1)
        return (
            longer
            if longer < self._longer_windows
            else (position - self._longer_windows) // self._window_size
        )

    def blocks(self, window: int) -> tuple[Array, Array]:
        """The first row and the length of each of a window's blocks, in rising order."""
        windows, stretches, in_sequence = self.layout
        if windows == 1:
            return np.array([0]), np.array([self.size])
        cuts = _core.scale(np.arange(stretches + 1), self._window_size, stretches)
        lengths = np.diff(cuts)
        turn = (
            window
            if in_sequence
            else int(_core.permute(np.array([window]), windows, derive_key(self._key, 1))[0])
        )
        shifts = _core.permute(np.arange(stretches), 2**60, derive_key(self._key, 2))
        starts = cuts[:-1] * windows + (shifts + turn) % windows * lengths
        if window < self._longer_windows:
            starts, lengths = np.append(starts, windows * self._window_size + window), np.append(lengths, 1)
        # Turning all rows by a random amount moves the blocks' edges in every epoch.
        starts = (starts + derive_key(self._key, 3) % self.size) % self.size
        if (overhang := int((starts + lengths).max()) - self.size) > 0:
            lengths[(starts + lengths).argmax()] -= overhang
            starts, lengths = np.append(starts, 0), np.append(lengths, overhang)
        rising = starts.argsort()
        return starts[rising], lengths[rising]

    def slots(self, window: int, positions: Array) -> Array:
        """For positions in one window: which of its rows, counted through its blocks, each one serves."""
        start = self.window_start(window)
        size = self.window_start(window + 1) - start
        return _core.permute(
            positions - start if start else positions, size, derive_key(self._key, 0, window)
        )

    def rows(self, positions: Array) -> Array:
        """For rising positions."""
        if self.layout.windows == 1 or not len(positions):
            return self.slots(0, positions)
        pieces = []
        for window in range(self.window_at(int(positions[0])), self.window_at(int(positions[-1])) + 1):
            low, high = positions.searchsorted([self.window_start(window), self.window_start(window + 1)])
            pieces.append(expand_ranges(*self.blocks(window))[self.slots(window, positions[low:high])])
        return np.concatenate(pieces)
