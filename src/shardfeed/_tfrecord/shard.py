"""One shard, and the ways in which its frames are reached."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

from .. import _core
from .._arrays import Array
from .._base.units import MiB
from .._storage import cache
from .._storage.files import File, read_across
from .._storage.local import LocalFile
from . import copies
from .damage import OTHER_RECORDS, Damage
from .index import FINE_DATASET_BYTES, Index, parse_index, read_index
from .indexing import IndexFolder
from .inflate import DamagedStream, InflatingFile, inflate_quickly
from .scan import Summary
from .witnesses import Witnesses

# All of a dataset's compressed shards that have no inflated copy share these cursors. Each takes 40 KiB.
_SPREAD_CURSORS = 1024
_RECENT_CURSORS = 1536


def shard_name(number: int, compression: str | None) -> str:
    return f"part-{number:05d}.tfrecord" + (".gz" if compression else "")


@dataclass(frozen=True)
class ShardEntry:
    """What a manifest says of a shard.

    `file_bytes` and `crc32c` are the file's; `data_bytes` and `data_crc32c` are those of the frames in it.
    """

    name: str
    records: int
    file_bytes: int
    crc32c: int
    data_bytes: int
    data_crc32c: int
    frame_bytes: int  # If not 0, every frame has this size.
    index: str | None  # Release 0.1 wrote none where `frame_bytes` tells where each frame is.
    ending: str  # The file's last 8 bytes in hex, which hold a CRC. It tells shards of one size apart.

    @property
    def files(self) -> list[str]:
        return [self.name] if self.index is None else [self.name, self.index]

    def numbered(self, number: int) -> ShardEntry:
        """Return the entry with its files renamed for this number."""
        name = shard_name(number, "gzip" if self.name.endswith(".gz") else None)
        index = f"part-{number:05d}.index" if self.index else self.index
        return dataclasses.replace(self, name=name, index=index)


class OpenShard(NamedTuple):
    """A shard with its index loaded. The core reads a local plain file itself; otherwise `file` supplies the bytes."""

    map: _core.ShardMap
    file: File | None = None
    segments: tuple[Array, Array] | None = None  # For our gzip: the inflated and the packed offsets.

    @property
    def memory(self) -> int:
        return self.map.memory + (0 if self.segments is None else 2 * self.segments[0].nbytes)


@dataclass(frozen=True)
class Shard:
    """Describes a shard, and can be pickled. Its records are the intact ones, numbered without gaps."""

    file: File
    compression: str | None
    records: int
    data_bytes: int
    data_crc: int
    frame_bytes: int
    indexes: IndexFolder  # Where its index is, unless it has an `index_file`.
    index_file: File | None = None
    index: Index | None = None  # It is held here only if there was nowhere to store it.
    damage: tuple[Damage, ...] = ()
    ending: bytes = b""  # What a manifest says that the file ends with.
    index_is_lost: bool = False  # A manifest names an `index_file` that is not there.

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
        """Turn a number among the intact records into one that also counts those lost to damage."""
        for damage in self.damage:
            if damage.record <= record:
                record += damage.lost
        return record

    def open(self, dataset_bytes: int) -> OpenShard:
        index = self._checked_index()
        file = self.file
        if index.packed_offsets is not None:
            return OpenShard(index.mapped(), file, (index.offsets, index.packed_offsets))
        if self.compression is not None:
            file = self._inflated(self.compression, dataset_bytes)
        if isinstance(file, LocalFile):
            return OpenShard(index.mapped(file.absolute, file.size, file.modified_ns))
        return OpenShard(index.mapped(), file)

    def stored_index(self) -> Index | None:
        """Return the shard's index, if that can be had without a scan."""
        own = read_index(self.index_file, self.data_crc) if self.index_file else None
        return self._fitting(own) or self._index_from_elsewhere()

    def _fitting(self, index: Index | None) -> Index | None:
        return index if index and index.spans(self.records, self.data_bytes) else None

    def _scanned_index(self) -> Index | None:
        return self._fitting(self.index) or self._fitting(self.indexes.index(self.file, self.data_crc))

    def _index_from_elsewhere(self) -> Index | None:
        """Return an index from an earlier scan, or else one for frames of one size, which has no witnesses."""
        if not self.frame_bytes or self.index_file is not None or self.index_is_lost:
            return self._scanned_index()
        # A shard with a manifest is not scanned in the usual course, so no index of it is worth looking for.
        scanned = None if self.ending else self._scanned_index()
        return scanned or Index.uniform(self.records, self.frame_bytes)

    def _checked_index(self) -> Index:
        """Return the shard's index, once the file is known to end as the manifest says."""
        ranges = [(self.file, self.file.size - len(self.ending), len(self.ending))] if self.ending else []
        if self.index_file is not None:
            ranges.append((self.index_file, 0, self.index_file.size))
        contents = read_across(ranges)  # They are read together, so that a store is waited for only once.
        if self.ending and contents[0] != self.ending:
            # A scan will tell damage from another shard of the same size.
            return self._scanned_index() or self._scan()
        own = parse_index(contents[-1], self.data_crc) if self.index_file else None
        index = self._fitting(own) or self._index_from_elsewhere() or self._scan()
        if self.ending and self.records and not (self.compression or len(index.witnesses.records)):
            # Release 0.1 stored no witnesses, but the shard's ending gives one.
            return index.with_witnesses(Witnesses.of_last(self.records, self.ending))
        return index

    def _scan(self) -> Index:
        fine = self.data_bytes <= FINE_DATASET_BYTES
        summary, index, _ = self.indexes.build(self.file, fine, skip=bool(self.damage))
        if new := set(summary.damage) - set(self.damage):
            raise min(new).error(self.file.path)
        if summary.data_crc32c != self.data_crc or not self._fitting(index):
            raise OTHER_RECORDS.error(self.file.path)
        return index

    def _inflated(self, compression: str, dataset_bytes: int) -> File:
        """Return an inflated copy from the cache, or if there is no room a file that inflates as it is read."""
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
