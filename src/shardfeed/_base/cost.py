"""What reading from a store costs. Code that reads takes its sizes from here, and never asks where files are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .units import KiB, MiB


class ReadCost(NamedTuple):
    """The sizes of reads that suit one kind of store.

    `block_bytes`, `fewest_blocks`, `metered` and the cache's sizes decide shuffle orders. Changing the values
    below changes those orders.
    """

    requests: int  # How many small requests to keep in flight.
    read_bytes: int  # The largest single read.
    piece_bytes: int  # How much of a window one job loads.
    block_bytes: int  # From this size on, reading at random is about as fast as reading in order.
    fewest_blocks: int  # A window can afford to be cut into this many blocks, however small it is.
    metered: bool  # Whether it is costly to fetch bytes that are not used.
    cache_bytes: int = 0  # The size of the local cache that reads go through, if any.
    page_bytes: int = 0  # Such a cache fetches whole pages.

    @property
    def waits(self) -> bool:
        """Whether a read mostly waits for the store, so that more threads than cores are of use."""
        return self.requests > 1

    def through_cache(self, cache_bytes: int, page_bytes: int) -> ReadCost:
        """Return this cost for reads through a local cache, which serves blocks as a disk does."""
        cached = self._replace(cache_bytes=cache_bytes, page_bytes=page_bytes)
        return cached._replace(block_bytes=DISK.block_bytes, fewest_blocks=DISK.fewest_blocks)


DISK = ReadCost(
    requests=1,
    read_bytes=256 * KiB,  # A read should still be in the processor's cache when its frames are walked.
    piece_bytes=16 * MiB,
    block_bytes=64 * KiB,
    fewest_blocks=1024,
    metered=False,
)
NETWORK = ReadCost(
    requests=16,
    read_bytes=4 * MiB,
    piece_bytes=8 * MiB,
    block_bytes=256 * KiB,
    fewest_blocks=256,
    metered=True,
)
# Over a network, a record of this size is worth a request of its own.
LONE_RECORD_BYTES = 16 * KiB
# Smaller records share a request if the unwanted bytes between them are no more than this.
WIDEST_GAP_BYTES = 64 * KiB


def slowest(costs: Iterable[ReadCost]) -> ReadCost:
    """Return the cost of the slowest store, which is the one to plan by when data lies in several."""
    return max(set(costs), key=lambda cost: (cost.block_bytes, cost.metered, -cost.cache_bytes), default=DISK)
