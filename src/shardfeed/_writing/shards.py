"""The shard writer: frames in, numbered shards out. Conversions, Writers and clusters all write through it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

from .. import _core
from .._arrays import Array, column_bytes, row_of
from .._base.errors import RowError, SchemaError
from .._base.threads import Pool
from .._schema.encode import encode
from .._schema.specs import Schema
from .._sources.base import JOB_BYTES, SourceRows, job_spans
from .._tfrecord.shard import ShardEntry
from .._tfrecord.sink import ShardFolder, ShardSink

T = TypeVar("T")
Packed = tuple[Array, Array]  # Frames end to end, and where each starts and the last ends.


class ShardWriter:
    """A writer of frames into the shards of a folder, numbered from `first`.

    A shard never exceeds `most_bytes`, unless one record does. Leaving the `with` block throws away the open shard.
    """

    def __init__(self, folder: ShardFolder, pool: Pool, most_bytes: int, first: int = 0) -> None:
        self.entries: list[ShardEntry] = []
        self._folder, self._pool, self._most_bytes, self._first = folder, pool, most_bytes, first
        self._sink: ShardSink | None = None

    @property
    def open_bytes(self) -> int:
        return 0 if self._sink is None else self._sink.data_bytes

    def add(self, data: Array, offsets: Array) -> None:
        """Append packed frames, and start a new shard whenever the open one is full."""
        while len(offsets) > 1:
            sink = self._open_sink()
            end = offsets[0] + self._most_bytes - sink.data_bytes
            fewest = 0 if sink.records else 1  # An empty shard takes a record of any size.
            fitting = max(row_of(offsets, end), fewest)
            sink.add(data, offsets[: fitting + 1])
            offsets = offsets[fitting:]
            if len(offsets) > 1:
                self.cut()

    def cut(self) -> None:
        """Finish the open shard, if there is one."""
        if self._sink is not None:
            self.entries.append(self._sink.finish())
            self._sink = None

    def finish(self) -> list[ShardEntry]:
        """Finish the open shard, and give them all. There is at least one, even for a dataset without records."""
        if not self.entries:
            self._open_sink()
        self.cut()
        return self.entries

    def _open_sink(self) -> ShardSink:
        if self._sink is None:
            self._sink = ShardSink(self._folder, self._first + len(self.entries), self._pool)
        return self._sink

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._sink is not None:
            self._sink.discard()


def packed(frames: _core.Frames) -> Packed:
    return frames.packed(), frames.offsets()


def encoding_jobs(schema: Schema, rows: SourceRows, count: int, first: int) -> Iterator[Callable[[], Packed]]:
    """Give jobs of about `JOB_BYTES` that encode `count` rows. Errors number the rows from `first`."""

    def encoded(span: slice) -> Packed:
        some = rows[span]
        try:
            return packed(encode(schema, some.columns, some.present, span.stop - span.start))
        except RowError as error:
            problem = f"Record {first + span.start + error.row}: {error.problem}"
            raise SchemaError(problem, error.advice) from None

    def size(start: int, stop: int) -> int:
        return sum(column_bytes(column[start:stop]) for column in rows.columns.values())

    total = sum(map(column_bytes, rows.columns.values()))
    spans = job_spans(0, count, total // count, size) if total > JOB_BYTES and count else [(0, count)]
    return (functools.partial(encoded, slice(start, stop)) for start, stop in spans if start < stop)


def regrouped(all_frames: Iterable[_core.Frames], most_bytes: int) -> Iterator[_core.Frames]:
    """Give the same frames in groups of up to `most_bytes`, however they were cut before."""
    group: list[_core.Frames] = []
    room = most_bytes
    for frames in all_frames:
        while len(frames):
            offsets = frames.offsets()
            count = max(row_of(offsets, room), 0 if group else 1)
            if count:
                group.append(frames.slice(0, count))
            frames = frames.slice(count, len(frames))
            room -= int(offsets[count])
            if len(frames):
                yield _core.Frames.join(group)
                group, room = [], most_bytes
    if group:
        yield _core.Frames.join(group)


def in_batches(all_frames: Iterable[_core.Frames], size: int) -> Iterator[_core.Frames]:
    """Give the same frames, `size` at a time but for the last."""
    group: list[_core.Frames] = []
    room = size
    for frames in all_frames:
        start = 0
        while start < len(frames):
            stop = min(start + room, len(frames))
            group.append(frames.slice(start, stop))
            room -= stop - start
            start = stop
            if not room:
                yield _core.Frames.join(group)
                group, room = [], size
    if group:
        yield _core.Frames.join(group)


def made_ahead(items: Iterator[T]) -> Iterator[T]:
    """Give the items, making each on a thread while the one before is used. So a shuffle reads while it writes."""
    with Pool(1, patience=5) as pool:
        made = pool.map(itertools.repeat(functools.partial(next, items, None)), ahead=1)
        yield from iter(made.__next__, None)
