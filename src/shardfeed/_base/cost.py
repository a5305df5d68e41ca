"""What reading from a store costs. Code that reads takes its sizes from here, and never asks where files are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .units import KiB, MiB


class ReadCost(NamedTuple):
    """`block_bytes`, `fewest_blocks`, `metered` and the cache's sizes decide orders, so they cannot change."""

    requests: int  # How many small requests to keep in flight. Above 1, a read waits rather than works.
    read_bytes: int  # The largest single read.
    piece_bytes: int  # What one job loads of a window.
    block_bytes: int  # From this size on, reading at random is about as fast as reading in order.
    fewest_blocks: int  # What a window can afford to be cut into, however small it is.
    metered: bool  # A byte that is fetched and not used is dear.
    cache_bytes: int = 0  # The size of the local cache that reads go through, if any.
    page_bytes: int = 0  # Such a cache fetches whole pages.

    @property
    def waits(self) -> bool:
        return self.requests > 1

    def through_cache(self, cache_bytes: int, page_bytes: int) -> ReadCost:
        cached = self._replace(cache_bytes=cache_bytes, page_bytes=page_bytes)
        return cached._replace(block_bytes=DISK.block_bytes, fewest_blocks=DISK.fewest_blocks)


# A local read should still be in the processor's cache when its frames are walked.
DISK = ReadCost(1, 256 * KiB, 16 * MiB, 64 * KiB, 1024, metered=False)
NETWORK = ReadCost(16, 4 * MiB, 8 * MiB, 256 * KiB, 256, metered=True)
# Over a network, a record of this size is worth a request of its own. Smaller ones are read through gaps.
LONE_RECORD_BYTES, WIDEST_GAP_BYTES = 16 * KiB, 64 * KiB


def dearest(costs: Iterable[ReadCost]) -> ReadCost:
    """The cost to plan by, for data that lies in several stores."""
    return max(set(costs), key=lambda cost: (cost.block_bytes, cost.metered, -cost.cache_bytes), default=DISK)
