"""One shard, and the ways in which its frames are reached."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import NamedTuple

from .. import _core
from .._arrays import Array
from .._base.units import MiB
from .._storage import cache
from .._storage.files import File
from .._storage.local import LocalFile
from . import copies
from .damage import OTHER_RECORDS, Damage
from .index import Index, read_index
from .indexing import IndexFolder, Summary
from .inflate import DamagedStream, InflatingFile, inflate_quickly
from .sink import ShardEntry

# For all of a dataset's compressed shards that have no inflated copy; each takes 40 KiB.
_SPREAD_CURSORS = 1024
_RECENT_CURSORS = 1536


class OpenShard(NamedTuple):
    """The core reads a local plain file itself. Otherwise `file` supplies the bytes."""

    map: _core.ShardMap
    file: File | None = None
    segments: tuple[Array, Array] | None = None  # For our gzip: the inflated and the packed offsets.

    @property
    def memory(self) -> int:
        return self.map.memory + (0 if self.segments is None else 2 * self.segments[0].nbytes)


@dataclass(frozen=True)
class Shard:
    """A description, which pickles. Its records are the intact ones, numbered without gaps."""

    file: File
    compression: str | None
    records: int
    data_bytes: int
    data_crc: int
    frame_bytes: int
    indexes: IndexFolder  # Where its index is, unless it has an `index_file`.
    index_file: File | None = None
    index: Index | None = None  # Only if there was nowhere to store it.
    damage: tuple[Damage, ...] = ()
    ending: bytes = b""  # What a manifest says that the file ends with.

    @classmethod
    def described(
        cls, file: File, compression: str | None, facts: Summary | ShardEntry, indexes: IndexFolder
    ) -> Shard:
        return cls(
            file, compression, facts.records, facts.data_bytes, facts.data_crc32c, facts.frame_bytes, indexes
        )

    @property
    def is_stream(self) -> bool:
        """Whether it is compressed with no places to start inflating from."""
        return self.compression is not None and self.index_file is None

    def number_in_file(self, record: int) -> int:
        for damage in self.damage:
            record += damage.lost if damage.record <= record else 0
        return record

    def open(self, dataset_bytes: int) -> OpenShard:
        index, file = self._load_index(), self.file
        segments = None if index.packed_offsets is None else (index.offsets, index.packed_offsets)
        if self.compression is not None and segments is None:
            file = self._inflated(self.compression, dataset_bytes)
        marks = index.records, index.offsets, index.frame_bytes
        if isinstance(file, LocalFile) and segments is None:
            return OpenShard(_core.ShardMap(*marks, os.fsencode(file.absolute), file.size, file.modified_ns))
        return OpenShard(_core.ShardMap(*marks, b"", 0, -1), file, segments)

    def _load_index(self) -> Index:
        index, file = self.index, self.file
        # In an object store this would double the requests of a rank that touches each shard once.
        if self.ending and not file.cost.waits and file.read(file.size - len(self.ending), 8) != self.ending:
            index = None  # A scan will tell damage from another shard of the same size.
        elif self.index_file is not None:
            index = read_index(self.index_file, self.data_crc)
        elif self.frame_bytes:
            index = Index.uniform(self.records, self.frame_bytes)
        index = index or self.indexes.index(self.file, self.data_crc)
        if index is None:
            summary, index, _ = self.indexes.build(self.file, False, self.data_bytes)
            if new := [damage for damage in summary.damage if damage not in self.damage]:
                raise new[0].error(file.path)
            if summary.data_crc32c != self.data_crc:
                raise OTHER_RECORDS.error(file.path)
        return index

    def _inflated(self, compression: str, dataset_bytes: int) -> File:
        recent = 4 + _RECENT_CURSORS * self.data_bytes // max(dataset_bytes, 1)
        slow = InflatingFile(self.file, compression, max(MiB // 4, dataset_bytes // _SPREAD_CURSORS), recent)
        with cache.one_at_a_time(cache.cache_key(self.file)):
            copy = copies.find_copy(self.file)
            if copy is not None and copy.size >= self.data_bytes:
                return copy
            pieces = (piece for piece, _ in inflate_quickly(self.file, compression))
            if self.damage:
                pieces = (slow.read(at, 4 * MiB) for at in range(0, self.data_bytes, 4 * MiB))
            try:
                copy = copies.save_copy(self.file, pieces, self.data_bytes)
            except DamagedStream:
                copy = None  # The slow way finds the record at which it broke.
        return copy if copy is not None and copy.size >= self.data_bytes else slow
