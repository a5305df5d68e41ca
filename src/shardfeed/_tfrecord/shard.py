"""One shard, and the ways in which its frames are reached."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .. import _core
from .._arrays import Array
from .._base.errors import SourceError
from .._base.units import MiB
from .._storage import cache
from .._storage.files import File
from .._storage.local import LocalFile, LocalStore, changed_error
from . import copies
from .damage import OTHER_RECORDS, Damage
from .index import FINE_DATASET_BYTES, Index, read_index
from .indexing import IndexFolder
from .inflate import DamagedStream, InflatingFile, inflate_quickly
from .scan import Summary, scan_file

# How a shard that may have been replaced is held against its CRC: before it is read, or as it is.
Doubt = Literal["check", "tally"]

# For all of a dataset's compressed shards that have no inflated copy; each takes 40 KiB.
_SPREAD_CURSORS = 1024
_RECENT_CURSORS = 1536


def shard_name(number: int, compression: str | None) -> str:
    return f"part-{number:05d}.tfrecord" + (".gz" if compression else "")


@dataclass(frozen=True)
class ShardEntry:
    """`file_bytes` and `crc32c` are the file's; `data_bytes` and `data_crc32c` are of the frames in it."""

    name: str
    records: int
    file_bytes: int
    crc32c: int
    data_bytes: int
    data_crc32c: int
    frame_bytes: int  # If not 0, every frame has this size, and the shard needs no index.
    index: str | None
    ending: str  # The file's last 8 bytes in hex, which hold a CRC. It tells shards of one size apart.

    @property
    def files(self) -> list[str]:
        return [self.name] if self.index is None else [self.name, self.index]

    def numbered(self, number: int) -> ShardEntry:
        name = shard_name(number, "gzip" if self.name.endswith(".gz") else None)
        return dataclasses.replace(self, name=name, index=self.index and f"part-{number:05d}.index")


class OpenShard(NamedTuple):
    """The core reads a local plain file itself. Otherwise `file` supplies the bytes."""

    map: _core.ShardMap
    file: File | None = None
    segments: tuple[Array, Array] | None = None  # For our gzip: the inflated and the packed offsets.
    watched: LocalFile | None = None  # The local file behind `file`, as it was when it was checked.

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
    doubt: Doubt | None = None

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
        local = self._checked(file) if isinstance(file, LocalFile) else None
        if index.packed_offsets is not None:
            return OpenShard(index.mapped(), file, (index.offsets, index.packed_offsets), local)
        if self.compression is not None:
            file = self._inflated(self.compression, dataset_bytes)
            if isinstance(file, LocalFile):  # Noting its use alters a copy's change time.
                return OpenShard(index.mapped(file.absolute, file.size, file.modified_ns))
        elif local is not None:
            return OpenShard(self._mapped(index, local))
        return OpenShard(index.mapped(), file, None, local)

    def stored_index(self) -> Index | None:
        """Its index, if that can be had without a scan."""
        index = self.index
        if self.index_file is not None:
            index = read_index(self.index_file, self.data_crc)
        elif self.frame_bytes:
            index = Index.uniform(self.records, self.frame_bytes)
        return self._fitting(index) or self._fitting(self.indexes.index(self.file, self.data_crc))

    def _fitting(self, index: Index | None) -> Index | None:
        return index if index and index.spans(self.records, self.data_bytes) else None

    def _checked(self, file: LocalFile) -> LocalFile:
        now = file.again()
        touched = now.changed_ns != file.changed_ns
        # The `ending` of a gzip shard holds the CRC of all that is in it.
        doubted = self.doubt == "check" and not self.compression
        if (touched or doubted) and _holds_other_records(now, self.data_crc):
            raise changed_error(file.path) if touched else OTHER_RECORDS.error(file.path)
        return now

    def _mapped(self, index: Index, file: LocalFile) -> _core.ShardMap:
        """A tally that differs fails the read as a change does, so the shard is opened again, here."""
        mapped = index.mapped(file.absolute, file.size, file.modified_ns, file.changed_ns)
        if self.doubt == "tally":
            tally = _tally_of(file.identity, file.size, self.data_crc)
            if not tally.differs():
                mapped.report_to(tally)
            elif _holds_other_records(file, self.data_crc):
                raise OTHER_RECORDS.error(file.path)
        return mapped

    def _load_index(self) -> Index:
        file, ending = self.file, self.ending
        # In an object store this would double the requests of a rank that touches each shard once.
        odd = ending and not file.cost.waits and file.read(file.size - len(ending), 8) != ending
        # A scan will tell damage from another shard of the same size.
        index = self._fitting(self.indexes.index(file, self.data_crc)) if odd else self.stored_index()
        if index is None:
            fine = self.data_bytes <= FINE_DATASET_BYTES
            summary, index, _ = self.indexes.build(file, fine, skip=bool(self.damage))
            if new := set(summary.damage) - set(self.damage):
                raise min(new).error(file.path)
            if summary.data_crc32c != self.data_crc or not self._fitting(index):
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


def _holds_other_records(file: LocalFile, data_crc: int) -> bool:
    """It reads the file, once on each machine. False for a damaged one, since reading will name the record."""
    key = f"{cache.cache_key(file)}-{data_crc:08x}"
    with cache.one_at_a_time(key):
        if os.path.exists(note := os.path.join(cache.cache_folder("checked"), key)):
            return False
        summary, _ = scan_file(file)
        if summary.data_crc32c != data_crc and not summary.damage:
            return True
        with contextlib.suppress(SourceError):
            LocalStore().write_whole(note, b"")
    return False


@functools.lru_cache(maxsize=1 << 16)
def _tally_of(identity: str, size: int, data_crc: int) -> _core.Tally:
    """All of a process's Datasets share it, so that a training part and a held-out part add up to the file."""
    return _core.Tally(size, data_crc)


os.register_at_fork(after_in_child=_tally_of.cache_clear)  # A thread of the parent's may have held one.
