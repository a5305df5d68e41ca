"""Reads parts of records, called pieces, each checked by a CRC of its own. native/pieces.h has the idea.

Each shard gets a piece index, which docs/format.md describes. Only its tail is held in memory. Entries are
read as they are needed, like the pieces.

    blocks    for each record: an entry (place, size, CRC) for each piece of each track, then any pieces kept here
    tail      each record's steps, where each record's block starts, each track's bytes, and the shifts
    footer    magic, version and a CRC

A track is one key of the records, and each of its pieces holds 2 ** shift steps.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, offsets_of
from .._base.errors import SourceError, warn
from .._base.progress import Progress
from .._base.threads import raise_if_stopped, run_in_order, thread_count
from .._base.units import MiB
from .._storage import cache
from .._storage.files import File, Store, join, read_across
from .._storage.local import LocalFile, LocalStore, PrivateStore, changed_error
from .index import Index
from .scan import Advance, unreported
from .shardset import ShardSet

# These are the forms in which a track's steps can be stored.
WHOLE, VALUES, FEATURES, RAW, TENSOR = range(5)

_MAGIC = b"SFPIECES"
_VERSION = 1
_FOOTER = struct.Struct("<8sII")  # Magic, version, and the CRC of the index's key and its tail.
_ENTRY = np.dtype([("place", "<i8"), ("size", "<u4"), ("crc", "<u4")])
_SCAN_BYTES = 8 * MiB


class Track(NamedTuple):
    """How one key is cut."""

    key: bytes
    is_list: bool
    form: int
    kind: int
    item_bytes: int = 1


class _Unreadable(Exception):
    """A range could not be read, or (`damaged`) is not what its entry says."""

    def __init__(self, row: int, damaged: bool) -> None:
        self.row = row
        self.damaged = damaged


class Pieces:
    """Finds or builds the piece indexes of the shards with these `numbers`, and reads by them. It can be pickled.

    `count` gives the steps of some records, or -1 for one that cannot be cut. `rule` says how it counts.
    """

    def __init__(
        self,
        shards: ShardSet,
        numbers: Sequence[int],
        tracks: Sequence[Track],
        count: Callable[[_core.Frames], Array],
        rule: str,
    ) -> None:
        # Our own gzip can start inflating only between records, so it too is read through an inflated copy.
        plain = [
            dataclasses.replace(one, index_file=None) if one.compression else one for one in shards.shards
        ]
        self.shards = ShardSet(plain) if any(one.compression for one in plain) else shards
        self.tracks = list(tracks)
        self._count = count
        self._recipe = repr((_VERSION, list(map(tuple, tracks)), rule))
        self._is_whole = np.array([track.form == WHOLE for track in tracks])
        self.steps = np.zeros(shards.records, np.int64)
        self._blocks = np.zeros(shards.records, np.int64)  # Where each record's block starts in its index.
        self.shifts = np.zeros((shards.records, len(tracks)), np.uint8)
        self._files: dict[int, tuple[LocalFile, int]] = {}  # Each shard's index, and the CRC of its tail.
        found = [(number, self._find(number)) for number in numbers]
        missing = [number for number, tail in found if tail is None]
        with Progress("Indexing steps", sum(plain[n].data_bytes for n in missing), "bytes") as progress:
            jobs = (functools.partial(self._provide, number, False, progress.advance) for number in missing)
            threads = max(thread_count(None), min(self.shards.cost.requests, 8))
            found += zip(missing, run_in_order(jobs, threads), strict=True)
        track_bytes = np.zeros(len(tracks), np.int64)
        for number, tail in found:
            if tail is not None:
                track_bytes += self._adopt(number, *tail)
        self.track_bytes = track_bytes.tolist()
        self.records = sum(plain[number].records for number in numbers)
        self.total_steps = int(self.steps.clip(0).sum())

    def _key(self, number: int) -> str:
        shard = self.shards.shards[number]
        facts = shard.file.name, shard.records, shard.data_bytes, shard.data_crc, self._recipe
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:40]

    def _paths(self, number: int) -> tuple[Store, str, list[str]]:
        """Return the store and path where a shard's index is shared, and the local paths that it may be read from."""
        folder = self.shards.shards[number].indexes
        name = self._key(number) + ".pieces"
        shared = join(folder.folder, name)
        own = join(cache.cache_folder(cache.INDEXES), name)
        return folder.store, shared, [shared, own] if isinstance(folder.store, LocalStore) else [own]

    def _tail(self, number: int, file: File) -> bytes | None:
        """Read an index's tail. Return None if it is damaged, impossible or of an unknown version."""
        count = self.shards.shards[number].records
        # A record has two int64 and a byte for each track, and each track has an int64.
        size = count * (16 + len(self.tracks)) + 8 * len(self.tracks)
        ending = file.read(max(file.size - size - _FOOTER.size, 0), size + _FOOTER.size)
        tail = ending[:size]
        if ending[size:] != self._footer(number, tail):
            return None
        steps, blocks = np.frombuffer(tail, "<i8", 2 * count).reshape(2, count)
        possible = (steps >= -1) & (steps <= _core.MOST_PAYLOAD_BYTES) & (blocks >= 0) & (blocks <= file.size)
        return tail if possible.all() else None

    def _footer(self, number: int, tail: bytes) -> bytes:
        return _FOOTER.pack(_MAGIC, _VERSION, _core.crc32c(self._key(number).encode() + tail))

    def _find(self, number: int) -> tuple[LocalFile, bytes] | None:
        for path in self._paths(number)[2]:
            with contextlib.suppress(SourceError):
                file = LocalStore().file(path)
                tail = self._tail(number, file) if file else None
                if file and tail:
                    return file, tail
        return None

    def _adopt(self, number: int, file: LocalFile, tail: bytes) -> Array:
        """Load a shard's tail into the arrays of all records, and return the bytes of each of its tracks."""
        start, stop = self.shards.first_ids[number : number + 2].tolist()
        count = stop - start
        tracks = len(self.tracks)
        numbers = np.frombuffer(tail, "<i8", 2 * count + tracks)
        self.steps[start:stop], self._blocks[start:stop] = numbers[: 2 * count].reshape(2, count)
        self.shifts[start:stop] = np.frombuffer(tail, np.uint8, offset=numbers.nbytes).reshape(count, tracks)
        self._files[number] = file, _core.crc32c(tail)
        return numbers[2 * count :]

    def _provide(self, number: int, afresh: bool, advance: Advance = unreported) -> tuple[LocalFile, bytes]:
        """Fetch or build an index, unless another process just has."""
        store, shared, paths = self._paths(number)
        with cache.one_at_a_time(self._key(number)):
            found = None if afresh else self._find(number)
            if found:
                return found
            remote = None if afresh or shared in paths else store.file(shared)
            fetched = remote if remote is not None and self._tail(number, remote) else None
            if fetched is not None:
                path = self._save(number, functools.partial(_copy, fetched))
            else:
                path = self._save(number, functools.partial(self._scan, number, advance=advance))
            file = LocalStore().file(path)
            tail = None if file is None else self._tail(number, file)
            if file is None or tail is None:
                raise changed_error(path)
            if shared not in paths and not fetched:
                with contextlib.suppress(SourceError), store.create(shared) as stream:
                    _copy(file, stream)
            return file, tail

    def _places(self, number: int) -> Iterator[tuple[Store, str]]:
        """Yield where an index may be written, the best first. Someone else's index_dir may be read-only."""
        store, shared, paths = self._paths(number)
        if isinstance(store, LocalStore) and shared != paths[-1]:
            yield store, shared
        yield PrivateStore(), paths[-1]
        with contextlib.suppress(OSError):
            yield PrivateStore(), join(cache.temporary_folder(), paths[-1].rpartition("/")[2])

    def _save(self, number: int, write: Callable[[BinaryIO], None]) -> str:
        """Write an index in the first place that takes all of it, and return its path."""
        refusals = []
        for store, path in self._places(number):
            try:
                with store.create(path) as stream:
                    write(stream)
                return path
            except SourceError as error:
                if not error.problem.startswith(f"Cannot write {path}"):
                    raise  # It is reading that failed.
                refusals.append(error.problem)
        raise SourceError(
            f"steps has nowhere to keep its index of {self.shards.shards[number].file.path}. {refusals[0]}",
            "Set SHARDFEED_CACHE to a folder with room.",
        )

    def _scan(self, number: int, stream: BinaryIO, advance: Advance) -> None:
        """Read all of a shard's records, and write their piece index."""
        shard = self.shards.shards[number]
        first = int(self.shards.first_ids[number])
        steps, blocks = np.zeros((2, shard.records), "<i8")
        shifts = np.zeros((shard.records, len(self.tracks)), np.uint8)
        track_bytes = np.zeros(len(self.tracks), "<i8")
        # Frames lie end to end, except where damage was skipped.
        stride = 1 if shard.damage else max(_SCAN_BYTES * shard.records // max(shard.data_bytes, 1), 1)
        position = written = 0
        for start in range(0, shard.records, stride):
            raise_if_stopped()
            rows = np.arange(start, min(start + stride, shard.records))
            frames = self.shards.fetch(rows + first, 0)
            offsets = frames.offsets() + (self.shards.offset_of(first + start) if shard.damage else position)
            try:
                steps[rows] = self._count(frames)
            except _core.Fault:
                self._check_records((rows + first).tolist())
                raise changed_error(shard.file.path) from None
            good = np.flatnonzero(steps[rows] >= 0)
            new_blocks, starts, new_shifts, sizes = _core.cut_records(
                frames.take(good), self.tracks, steps[rows[good]], offsets[good], written
            )
            stream.write(new_blocks.tobytes())
            blocks[rows[good]] = starts
            shifts[rows[good]] = new_shifts.reshape(-1, len(self.tracks))
            track_bytes += sizes
            advance(int(offsets[-1]) - position)
            position = int(offsets[-1])
            written += len(new_blocks)
        tail = b"".join(part.tobytes() for part in (steps, blocks, track_bytes, shifts))
        stream.write(tail + self._footer(number, tail))

    def _check_records(self, records: Iterable[int]) -> None:
        """Raise the user's error if one of these records is damaged, or if its file has changed."""
        for record in records:
            try:
                self.shards.fetch(np.array([record]), 0).check()
            except _core.Fault:
                raise self.shards.payload_error(record) from None

    def rebuild(self, record: int) -> None:
        """Scan this record's shard again, as `count` now takes a record that it once refused."""
        number = int(self.shards.first_ids.searchsorted(record, "right")) - 1
        self._adopt(number, *self._provide(number, afresh=True))

    def _locate(self, records: Array, tracks: Array, pieces: Array) -> tuple[Array, Array]:
        """Return each piece's shard, and where its entry is in that shard's index."""
        distinct, inverse = np.unique(records, return_inverse=True)
        # `counts` is (distinct records, tracks): the steps over 2 ** shift, rounded up. 10 steps at shift 2
        # make 3 pieces.
        counts = np.where(self._is_whole, 1, -(-self.steps[distinct, None] >> self.shifts[distinct]))
        before = (counts.cumsum(axis=1) - counts)[inverse, tracks]
        entries = self._blocks[records] + _ENTRY.itemsize * (before + pieces)
        return self.shards.first_ids.searchsorted(records, "right") - 1, entries

    def sizes(self, records: Array, tracks: Array, pieces: Array) -> Array:
        """Return the sizes of the pieces that `read` would give, or zeros if an index is unreadable, which it mends."""
        numbers, entry_offsets = self._locate(records, tracks, pieces)
        touched, which = np.unique(numbers, return_inverse=True)
        try:
            return self._entries(touched, which, entry_offsets)["size"].astype(np.int64)
        except _Unreadable:
            return np.zeros(len(records), np.int64)

    def _entries(self, touched: Array, which: Array, offsets: Array) -> Array:
        """Read entries. Entry `i` is at `offsets[i]` in the index of the shard `touched[which[i]]`."""
        maps = self._index_maps(touched)
        sizes = np.full(len(which), _ENTRY.itemsize)
        return _read_ranges(maps, [None] * len(maps), which, offsets, sizes)[0].view(_ENTRY)

    def _index_maps(self, numbers: Array) -> list[_core.ShardMap]:
        indexes = (self._files[number][0] for number in numbers.tolist())
        return [_map_of(file.absolute, file.size, file.modified_ns) for file in indexes]

    def read(self, records: Array, tracks: Array, pieces: Array) -> tuple[Array, Array]:
        """Read and check piece `pieces[i]` of `tracks[i]` of `records[i]`, for each `i`. Return bytes and offsets.

        An index that is gone or damaged is built again, once.
        """
        numbers, entries = self._locate(records, tracks, pieces)
        tried: set[tuple[int, bool]] = set()
        while True:
            try:
                return self._read(numbers, entries)
            except _Unreadable as failure:
                number = int(numbers[failure.row])
                damaged = failure.damaged
                record = int(records[failure.row])
            if damaged or (number, damaged) in tried:
                self._check_records([record])
            self.shards.reopen()  # It may be only an inflated copy that went.
            file, crc = self._files[number]
            if (number, damaged) in tried:
                raise SourceError(f"Cannot read {file.path}.", "Check its disk, or set another index_dir.")
            tried.add((number, damaged))
            if damaged:
                warn(f"{file.path}, an index of steps, is damaged, so it is being built again.")
            file, tail = self._provide(number, afresh=damaged)
            if _core.crc32c(tail) != crc:
                raise changed_error(file.path)
            self._files[number] = file, crc

    def _read(self, numbers: Array, entry_offsets: Array) -> tuple[Array, Array]:
        touched, which = np.unique(numbers, return_inverse=True)
        indexes = [self._files[number][0] for number in touched.tolist()]
        maps = self._index_maps(touched)
        entries = self._entries(touched, which, entry_offsets)
        files: list[File | None] = [None] * len(maps)
        starts = entries["place"] >> 1
        in_index = entries["place"] & 1  # If set, the piece is stored in the index, and not in the shard.
        sizes = entries["size"].astype(np.int64)
        shard_sizes = [self.shards.shards[number].data_bytes for number in touched.tolist()]
        limits = np.array([shard_sizes, [file.size for file in indexes]])
        _expect((starts >= 0) & (starts + sizes <= limits[in_index, which]))
        # The shards that are read from follow the indexes in `maps`.
        needed, places = np.unique(which[in_index == 0], return_inverse=True)
        which[in_index == 0] = len(maps) + places
        for opened in self.shards.opened(touched[needed].tolist()):
            maps.append(opened.map)
            files.append(opened.file)
        data, offsets = _read_ranges(maps, files, which, starts, sizes)
        _expect(_core.piece_crcs(data, offsets, entry_offsets) == entries["crc"])
        return data, offsets


def _expect(intact: Array) -> None:
    if not intact.all():
        raise _Unreadable(int(intact.argmin()), damaged=True)


@functools.lru_cache(maxsize=16384)
def _map_of(path: str, size: int, modified_ns: int) -> _core.ShardMap:
    """Return all that the core needs to read a file that holds no records."""
    return Index.uniform(0, 0).mapped(path, size, modified_ns)


def _read_ranges(
    maps: list[_core.ShardMap], files: list[File | None], which: Array, starts: Array, sizes: Array
) -> tuple[Array, Array]:
    """Read ranges end to end, and return their bytes and offsets. Ranges that touch are read as one run.

    The core reads range `i` from `maps[which[i]]`, unless `files` has a file at that place to supply it.
    """
    offsets = offsets_of(sizes)
    data = _core.pooled_bytes(int(offsets[-1]))
    follows = (which[1:] == which[:-1]) & (starts[1:] == starts[:-1] + sizes[:-1])
    firsts = np.flatnonzero(np.append(True, ~follows)[: len(which)])

    which, starts = which[firsts], starts[firsts]
    bounds = np.append(offsets[firsts], len(data))
    try:
        _core.read_ranges(maps, which, starts, bounds, data)
    except _core.Fault as fault:
        raise _Unreadable(int(firsts[fault.args[1]]), damaged=False) from None
    if any(file is not None for file in files):
        # They are read in rising order, for the sake of a file that can only be inflated forwards.
        order = np.lexsort((starts, which)).tolist()
        requests = {}
        for run in order:
            file = files[which[run]]
            if file is not None:
                requests[run] = file, int(starts[run]), int(bounds[run + 1] - bounds[run])
        for run, content in zip(requests, read_across(list(requests.values())), strict=True):
            if len(content) != requests[run][2]:
                raise _Unreadable(int(firsts[run]), damaged=False)
            data[bounds[run] : bounds[run + 1]] = np.frombuffer(content, np.uint8)
    return data, offsets


def _copy(file: File, stream: BinaryIO) -> None:
    for block in file.blocks():
        stream.write(block)
