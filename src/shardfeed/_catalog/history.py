"""What an opened dataset was when it was written: which append brought each shard, and what has been lost since."""

from __future__ import annotations

import bisect
import collections
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._tfrecord.damage import PROBLEMS
from .._tfrecord.shard import Shard
from .discover import FoundShard

# A shard's count of records, its CRC, and how many shards just like it come earlier in its dataset.
ShardKey = tuple[int, int, int]


class WrittenShard(NamedTuple):
    """A shard as it was written, and which of its records are left."""

    records: int  # This includes those that are lost.
    crc: int
    append: int  # The number of the append that brought it, or 0 for the first conversion.
    kept: tuple[range, ...]  # The numbers of its records that can be read.
    is_present: bool = True


@dataclass(frozen=True)
class History:
    """All of a dataset's shards as they were written.

    A record's number counts through these, so neither an append nor a lost record changes it.
    """

    shards: tuple[WrittenShard, ...]
    is_counted: bool = True  # It is known how many records each damaged range or missing file held.
    is_shuffled: bool = False
    is_overlapping: bool = False  # Several of its records were made from one record of another dataset.

    @functools.cached_property
    def written(self) -> int:
        return sum(shard.records for shard in self.shards)

    @functools.cached_property
    def readable(self) -> int:
        return sum(len(run) for shard in self.shards for run in shard.kept)

    @functools.cached_property
    def has_losses(self) -> bool:
        return not self.is_counted or self.readable < self.written

    @functools.cached_property
    def has_appends(self) -> bool:
        return any(shard.append for shard in self.shards)

    def keys(self) -> list[ShardKey]:
        """Return a key for each shard, which tells the same shard in two datasets, whatever paths opened those."""
        seen = collections.Counter[tuple[int, int]]()
        keys = []
        for shard in self.shards:
            keys.append((shard.records, shard.crc, seen[shard.records, shard.crc]))
            seen[shard.records, shard.crc] += 1
        return keys

    def earlier(self) -> list[int]:
        """Return the numbers of the dataset's appends, the newest first."""
        return sorted({shard.append for shard in self.shards} - {0}, reverse=True)

    def before(self, append: int) -> History:
        return replace(self, shards=tuple(shard for shard in self.shards if shard.append < append))


def history_of(files: Sequence[FoundShard], shards: dict[int, Shard], has_gaps: bool) -> History:
    """Return the history of files that share one manifest, or have none. `shards` has the opened ones, by `id`."""
    manifest = files[0].manifest
    numbers = {entry.name: number for number, entry in enumerate(manifest.shards)} if manifest else {}
    written = []
    is_counted = not has_gaps
    for found in files:
        shard = shards.get(id(found))
        kept = (found.expected_records or 0, ()) if shard is None else _kept(shard, found.expected_records)
        if kept is None:
            assert shard is not None
            kept = shard.records, (range(shard.records),)
            is_counted = False
        records, runs = kept
        append = 0
        crc = shard.data_crc if shard else 0
        if manifest is not None and found.entry is not None:
            append = bisect.bisect_right(manifest.earlier, numbers[found.entry.name])
            crc = found.entry.data_crc32c
        written.append(WrittenShard(records, crc, append, runs, is_present=shard is not None))
    if manifest is None:
        return History(tuple(written), is_counted)
    return History(tuple(written), is_counted, manifest.shuffled, manifest.overlapping)


def _kept(shard: Shard, expected: int | None) -> tuple[int, tuple[range, ...]] | None:
    """Return how many records a shard had, and the numbers of those that are left, or None if that cannot be told.

    A damaged payload is one record. A range without a readable header may have been any number, which only
    a count of the whole shard can settle, and only for one such range. If 10 were expected, and 7 are intact
    around such a range at record 4, then it held 3, and the runs are range(0, 4) and range(7, 10).
    """
    vague = [damage for damage in shard.damage if damage.lost and damage.problem != PROBLEMS["payload_crc"]]
    known = shard.records + sum(damage.lost for damage in shard.damage)
    unexplained = 0 if expected is None else expected - known
    if (vague and expected is None) or unexplained < 0 or (unexplained and len(vague) > 1):
        return None
    runs = []
    start = shift = 0
    for damage in shard.damage:
        runs.append(range(start, damage.record + shift))
        if damage in vague:
            shift += unexplained
        start = damage.record + damage.lost + shift
    runs.append(range(start, known + shift))
    return known + unexplained, tuple(run for run in runs if run)
