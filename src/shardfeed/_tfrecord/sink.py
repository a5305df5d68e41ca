"""Writes one shard and its index."""

from __future__ import annotations

import contextlib
import functools
import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .. import _core
from .._arrays import Array
from .._base.errors import UsageError
from .._base.threads import Pool, Task
from .._base.units import MiB
from .._storage.files import Store, join
from .index import FINE_DATASET_BYTES, SEGMENT_BYTES, Index, IndexBuilder, first_in_cell
from .shard import ShardEntry, shard_name

DEFAULT_SHARD_BYTES = 256 * MiB

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03"
_LAST_BLOCK = b"\x03\x00"  # This is an empty deflate block, marked as the last.
_LEVEL = 2
_RAW_BITS = -15  # This tells the library to write no header and no trailer.


def checked_compression(compression: str | None) -> str | None:
    name = str(compression or "none").lower()
    if name not in ("none", "gzip"):
        raise UsageError(f"compression must be None or 'gzip', not {compression!r}.")
    return None if name == "none" else name


@dataclass(frozen=True)
class ShardFolder:
    """Says where and how a dataset's shards are written. It can be pickled."""

    store: Store
    path: str
    shard_bytes: int
    compression: str | None
    durable: bool


class _Abandoned(Exception):
    """Leaves a store's `create` block as a failure, so that the file never appears."""


class ShardSink:
    """Writes a shard, which appears only on `finish`. Its bytes do not depend on how the frames were cut into calls."""

    def __init__(self, folder: ShardFolder, number: int, pool: Pool) -> None:
        self._folder = folder
        self._name = shard_name(number, folder.compression)
        self._index_name = f"part-{number:05d}.index"
        self._marks = IndexBuilder(fine=number * folder.shard_bytes < FINE_DATASET_BYTES)
        self._size = self._crc = self._data_crc = 0
        self._ending = b""
        self._exit = contextlib.ExitStack()
        self._stream = self._exit.enter_context(
            folder.store.create(join(folder.path, self._name), folder.durable)
        )
        self._gzip = _Gzip(self._write, pool) if folder.compression else None

    @property
    def records(self) -> int:
        return self._marks.records

    @property
    def data_bytes(self) -> int:
        return self._marks.end

    def add(self, data: Array, offsets: Array) -> None:
        """Append frames. Frame `i` is `data[offsets[i]:offsets[i + 1]]`."""
        data = data[offsets[0] : offsets[-1]]
        starts = offsets[:-1] + (self.data_bytes - offsets[0])
        if self._gzip is None:
            self._write(data)
        else:
            self._data_crc = _core.crc32c(data, self._data_crc)
            self._gzip.add(data, starts, self.records)
        self._marks.add(data, starts)

    def _write(self, data: bytes | Array) -> None:
        self._crc = _core.crc32c(data, self._crc)
        self._stream.write(data if isinstance(data, bytes) else data.data)
        self._size += len(data)
        self._ending = (self._ending + bytes(data[-8:]))[-8:]

    def finish(self) -> ShardEntry:
        index = self._marks.finish()
        if self._gzip is not None:
            index = self._gzip.finish(self.records).with_witnesses(index.witnesses)
        data_crc = self._crc if self._gzip is None else self._data_crc
        indexed = self.records > 0
        if indexed:
            path = join(self._folder.path, self._index_name)
            content = index.to_bytes({"data_crc32c": data_crc})
            self._folder.store.write_whole(path, content, self._folder.durable)
        self._exit.close()
        facts = self.records, self._size, self._crc, self.data_bytes, data_crc, index.frame_bytes
        return ShardEntry(self._name, *facts, self._index_name if indexed else None, self._ending.hex())

    def discard(self) -> None:
        """Throw the shard away, unless it was finished."""
        self._exit.__exit__(_Abandoned, _Abandoned(), None)


class _Gzip:
    """Writes one gzip member, fully flushed at each mark. Segments then compress, and later inflate, on their own."""

    def __init__(self, write: Callable[[bytes], None], pool: Pool) -> None:
        from isal import isal_zlib

        self._library = isal_zlib
        self._write = write
        self._pool = pool
        self._records: list[int] = []
        self._offsets: list[int] = []
        self._packed_offsets = [len(_GZIP_HEADER)]
        self._open_segment = bytearray()
        self._last_start = -1
        self._size = 0
        self._crc = 0
        self._running: deque[Task[list[bytes]]] = deque()
        write(_GZIP_HEADER)

    def add(self, data: Array, starts: Array, first_record: int) -> None:
        if not len(starts):
            return
        marked = first_in_cell(starts, SEGMENT_BYTES, self._last_start)
        self._records += (marked + first_record).tolist()
        self._offsets += starts[marked].tolist()
        first, *others = (piece.data for piece in np.split(data, starts[marked] - self._size))
        self._open_segment += first
        if others:
            self._submit([memoryview(self._open_segment), *others[:-1]])
            self._open_segment = bytearray(others[-1])
        self._crc = self._library.crc32(data.data, self._crc)
        self._last_start = int(starts[-1])
        self._size += len(data)

    def _submit(self, segments: list[memoryview]) -> None:
        self._running.append(self._pool.submit(functools.partial(self._compress, segments)))
        self._drain(self._pool.threads)

    def _compress(self, segments: list[memoryview]) -> list[bytes]:
        packed = []
        for segment in filter(len, segments):
            deflater = self._library.compressobj(_LEVEL, self._library.DEFLATED, _RAW_BITS)
            packed.append(deflater.compress(segment) + deflater.flush(self._library.Z_FULL_FLUSH))
        return packed

    def _drain(self, keep: int) -> None:
        while len(self._running) > keep:
            packed = self._running.popleft().result()
            for segment in packed:
                self._packed_offsets.append(self._packed_offsets[-1] + len(segment))
            self._write(b"".join(packed))

    def finish(self, records: int) -> Index:
        self._submit([memoryview(self._open_segment)])
        self._drain(0)
        self._write(_LAST_BLOCK + struct.pack("<II", self._crc, self._size % 2**32))
        marks = np.array([*self._records, records]), np.array([*self._offsets, self._size])
        return Index(*marks, 0, np.array(self._packed_offsets))
