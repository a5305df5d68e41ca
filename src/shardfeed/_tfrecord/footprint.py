"""Estimates what some shards cost to read at random. Released orders depend on these figures."""

from __future__ import annotations

from .._base.units import KiB
from .._schema.rows import Footprint
from .index import SEGMENT_BYTES, estimate_index_bytes, mark_spacing
from .shard import Shard
from .shardset import INDEX_MEMORY_BYTES, ShardSet

_SMALL_ROW_BYTES = 8 * KiB
_UNEVEN_RATIO = 4  # Rows are uneven if one may be over this many times the mean.


def footprint_of(shards: ShardSet, share: float) -> Footprint:
    """Return the footprint of records that lie in this `share` of the shards, from 0 to 1."""
    row_bytes = -(-shards.data_bytes // max(shards.records, 1))
    metered = [shard for shard in shards.shards if shard.file.cost.metered]
    seekable = [shard for shard in metered if not shard.is_stream]
    fetched_bytes = sum(shard.file.size for shard in seekable)
    indexes = sum(estimate_index_bytes(one.records, one.data_bytes) for one in metered if not one.frame_bytes)
    # This share of the indexes does not fit in memory, and is fetched again whenever it is needed.
    misses = max(1 - INDEX_MEMORY_BYTES / max(indexes * share, 1), 0)
    return Footprint(
        row_bytes,
        # A direct read only waits, so blocks are fetched beside the threads that parse.
        shards.cost._replace(requests=2) if shards.direct and row_bytes < _SMALL_ROW_BYTES else shards.cost,
        len(shards.shards),
        shards.data_bytes,
        stream_bytes=sum(shard.data_bytes for shard in shards.shards if shard.is_stream),
        waste_bytes=max((_waste(shard, shards.data_bytes, row_bytes) for shard in seekable), default=0),
        stays_cached=all(shard.file.cost.cache_bytes >= fetched_bytes for shard in seekable),
        index_bytes_again=misses * indexes / max(len(shards.shards), 1),
        uneven=shards.most_bytes > _UNEVEN_RATIO * row_bytes,
    )


def _waste(shard: Shard, dataset_bytes: int, row_bytes: int) -> int:
    """Return the unwanted bytes that a read brings, since it starts and ends on marks, and in a cache on pages."""
    if shard.compression:
        spacing = SEGMENT_BYTES
    else:
        spacing = 0 if shard.frame_bytes else mark_spacing(shard.data_bytes, dataset_bytes)
    return (spacing if spacing > row_bytes else 0) + shard.file.cost.page_bytes
