"""Joins shards end to end, with one id for each record, and fetches records by id."""

from __future__ import annotations

import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, offsets_of
from .._base.cost import slowest
from .._base.errors import CorruptRecordError, ShardfeedError, SourceError, warn
from .._base.threads import run_in_order
from .._base.units import KiB, MiB, format_bytes
from .._storage import cache
from .._storage.files import read_across
from .._storage.local import LocalFile, changed_error
from .._storage.memory import outgrows_memory
from .damage import OTHER_RECORDS, PROBLEMS, Damage
from .index import estimate_index_bytes
from .inflate import InflatingFile, inflate_segments
from .shard import OpenShard, Shard

INDEX_MEMORY_BYTES = 256 * MiB
_QUICK_INDEX_BYTES = 8 * MiB


class _OpenShards:
    """One process's loaded indexes, the least recently used first."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.shards: OrderedDict[int, OpenShard] = OrderedDict()
        self.memory = 0
        self.lock = threading.Lock()
        self.warned = False


class ShardSet:
    """The shards of a dataset. It can be pickled, survives a fork, and may be used from any thread."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = list(shards)
        self.first_ids = offsets_of([shard.records for shard in shards])
        self.records = int(self.first_ids[-1])
        self.data_bytes = sum(shard.data_bytes for shard in shards)
        self.cost = slowest(shard.file.cost for shard in shards)
        self._open = _OpenShards()

    @classmethod
    def joined(cls, sets: Sequence[ShardSet]) -> ShardSet:
        """Join sets end to end. No Python runs for each shard, so that joining in a loop stays cheap."""
        if len(sets) == 1:
            return sets[0]
        whole = cls([])
        for one in sets:
            whole.shards += one.shards
        whole.first_ids = offsets_of(np.concatenate([np.diff(one.first_ids) for one in sets]))
        whole.records = int(whole.first_ids[-1])
        whole.data_bytes = sum(one.data_bytes for one in sets)
        whole.cost = slowest(one.cost for one in sets if one.shards)
        return whole

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardSet, (self.shards,)

    def fetch(self, ids: Array, gap_bytes: int) -> _core.Frames:
        """Read the records with these ids, which must be sorted. Reads less than `gap_bytes` apart are joined."""
        return self._gather(ids, gap_bytes)[0]

    def sizes(self, ids: Array) -> Array:
        """Estimate each record's bytes by the indexes alone. The ids may come in any order."""
        if self._one_size:
            return np.full(len(ids), self._one_size)
        if (ids[1:] < ids[:-1]).any():
            touched = np.unique(self.first_ids.searchsorted(ids, "right") - 1).tolist()
        else:
            touched = self._touched(ids)
        return _core.frame_sizes([shard.map for shard in self.opened(touched)], self.first_ids[touched], ids)

    @functools.cached_property
    def _one_size(self) -> int:
        """The size that every frame has, or 0 if they differ."""
        sizes = {shard.frame_bytes for shard in self.shards if shard.records}
        return sizes.pop() if len(sizes) == 1 else 0

    @functools.cached_property
    def most_bytes(self) -> int:
        """An upper bound on `sizes`. It is a shard's whole size where the indexes cannot be read quickly."""
        varying = [shard for shard in self.shards if not shard.frame_bytes]
        index_bytes = sum(
            4 * KiB + estimate_index_bytes(shard.records, shard.data_bytes) for shard in varying
        )
        most = max((shard.frame_bytes for shard in self.shards), default=0)
        for shard in varying:
            waits = self.cost.waits or shard.indexes.store.cost.waits
            quick = index_bytes <= _QUICK_INDEX_BYTES and not waits
            index = shard.stored_index() if quick else None
            most = max(most, index.mapped().most_frame_size() if index else shard.data_bytes)
        return most

    @functools.cached_property
    def direct(self) -> bool:
        """Whether large reads bypass the page cache."""
        return not self.cost.waits and outgrows_memory(self.data_bytes)

    def reopen(self) -> None:
        """Drop the loaded indexes, as a local file seems to have changed. If its records have, the next read raises."""
        self._open = _OpenShards()

    def read_bulk(
        self, ids: Array, key: bytes, kind: int, array_bytes: int
    ) -> tuple[Array, _core.Frames] | None:
        """Read one large array from each record, and the records without it. Return None if that does not work."""
        rising = ids.argsort()
        gather, _ = self._plan(ids[rising], 0, 1)
        try:
            return gather.read_bulk(rising, key, kind, array_bytes)
        except _core.Fault:
            return None

    def locate(self, record_id: int) -> tuple[Shard, int]:
        """Return a record's shard, and its number in that file."""
        number = int(np.searchsorted(self.first_ids, record_id, "right")) - 1
        shard = self.shards[number]
        return shard, shard.number_in_file(record_id - int(self.first_ids[number]))

    def offset_of(self, record_id: int) -> int:
        """Return where a record's frame starts in its shard, inflated. This reads the record."""
        return self._gather(np.array([record_id]), 0)[1].last_offset

    def payload_error(self, record_id: int) -> CorruptRecordError:
        shard, record = self.locate(record_id)
        return self._damaged(shard, Damage(record, self.offset_of(record_id), PROBLEMS["payload_crc"]))

    def _damaged(self, shard: Shard, damage: Damage) -> CorruptRecordError:
        shard.indexes.forget(shard.file)
        return damage.error(shard.file.path)

    def _replaced(self, shard: Shard, record: int, offset: int) -> ShardfeedError:
        """Return the error for a record that is intact, but is not the one that its witness tells of."""
        shard.indexes.forget(shard.file)
        file = shard.file
        if not shard.ending or (isinstance(file, LocalFile) and file.was_touched()):
            return changed_error(file.path)
        return OTHER_RECORDS._replace(record=record, offset=offset).error(file.path)

    def _touched(self, rising: Array) -> list[int]:
        """Return the numbers of the shards that hold these sorted ids."""
        if len(rising) <= len(self.shards):
            return list(dict.fromkeys((self.first_ids.searchsorted(rising, "right") - 1).tolist()))
        bounds = rising.searchsorted(self.first_ids)
        return list((bounds[1:] != bounds[:-1]).nonzero()[0].tolist())

    def _plan(self, ids: Array, gap_bytes: int, most_bytes: int) -> tuple[_core.Gather, list[OpenShard]]:
        touched = self._touched(ids)
        opened = self.opened(touched)
        maps = tuple(shard.map for shard in opened)
        return _core.Gather(maps, self.first_ids[touched], ids, gap_bytes, most_bytes), opened

    def _gather(self, ids: Array, gap_bytes: int, retries: int = 3) -> tuple[_core.Frames, _core.Gather]:
        gather, opened = self._plan(ids, gap_bytes, self.cost.read_bytes)
        supplied = _supply(gather, opened) if any(shard.file is not None for shard in opened) else []
        try:
            return gather.run(supplied, self.direct), gather
        except _core.Fault as fault:
            code, row, number, _ = fault.args
        shard, _ = self.locate(int(ids[row]))
        if code == "other_record":
            raise self._replaced(shard, shard.number_in_file(gather.damaged_record), number)
        if code in PROBLEMS:
            problem = "its compressed data is damaged" if shard.compression else PROBLEMS[code]
            raise self._damaged(shard, Damage(shard.number_in_file(gather.damaged_record), number, problem))
        if code == "io":
            raise SourceError(f"Cannot read {shard.file.path}: {os.strerror(number)}.")
        if not retries:
            raise changed_error(shard.file.path)
        # It may be only an inflated copy that went.
        self.reopen()
        return self._gather(ids, gap_bytes, retries - 1)

    def opened(self, numbers: list[int]) -> list[OpenShard]:
        """Return these shards with their indexes loaded."""
        if self._open.process != os.getpid():
            self._open = _OpenShards()
        state = self._open
        with state.lock:
            found = {number: state.shards[number] for number in numbers if number in state.shards}
            for number in found:
                state.shards.move_to_end(number)
        if missing := [number for number in numbers if number not in found]:
            jobs = [functools.partial(self.shards[number].open, self.data_bytes) for number in missing]
            fresh = run_in_order(jobs, self.cost.requests) if self.cost.waits else (job() for job in jobs)
            for number, opened in zip(missing, fresh, strict=True):
                found[number] = self._remember(state, number, opened)
        return [found[number] for number in numbers]

    def _remember(self, state: _OpenShards, number: int, opened: OpenShard) -> OpenShard:
        with state.lock:
            if number in state.shards:
                return state.shards[number]
            state.shards[number] = opened
            state.memory += opened.memory
            while state.memory > INDEX_MEMORY_BYTES:
                state.memory -= state.shards.popitem(last=False)[1].memory
            must_warn = isinstance(opened.file, InflatingFile) and not state.warned
            state.warned |= must_warn
        if must_warn:
            again = ", and each shuffled epoch fetches it twice or more" if self.cost.metered else ""
            warn(
                f"{self.shards[number].file.path} is compressed, and its inflated copy does not fit in "
                f"{cache.cache_folder(cache.INFLATED)}, so it is read more slowly{again}. All copies would take "
                f"{format_bytes(self.data_bytes)}. Raise SHARDFEED_CACHE_BYTES, move SHARDFEED_CACHE to a "
                "larger disk, or run `shardfeed convert --compression gzip` once for shards that need no copy."
            )
        return opened


def _supply(gather: _core.Gather, opened: list[OpenShard]) -> list[bytes]:
    """Make the reads that the core cannot do itself, and return their bytes."""
    requests = []
    packed = []
    for number, offset, length in gather.reads():
        file, segments = opened[number].file, opened[number].segments
        if file is not None:
            if segments is not None:
                # In our gzip, a read starts and ends on marks, which have packed offsets too.
                inflated_offsets, packed_offsets = segments
                offset, end = packed_offsets[
                    inflated_offsets.searchsorted((offset, offset + length))
                ].tolist()
                length = end - offset
            requests.append((file, offset, length))
            packed.append(segments is not None)
    pieces = zip(read_across(requests), packed, strict=True)
    return [inflate_segments(piece) if is_packed else piece for piece, is_packed in pieces]
