"""Which rows go into which shard. Every engine follows this same plan, and so writes the same bytes.

The rows are cut into *planned shards* of one length, each reckoned to fill a shard. Where records are of even size,
each becomes one shard. Otherwise a shard ends early at 1.5 times `shard_bytes`, and goes on into the next planned
shard while it has less than half. With `shard_bytes=100`:

    bytes of the planned shards    | 100 | 30 | 90 |   220    |
    bytes of the written shards    | 100 |   120   | 150 | 70 |

A conversion can resume wherever both kinds end together. `Written` names the planned shard that starts there.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import _core
from .._base.errors import SourceError
from .._base.executor import Executor
from .._base.keys import RUNS, derive_key
from .._base.threads import Pool
from .._base.units import MiB
from .._catalog.destination import Written
from .._sources.base import JOB_BYTES
from .._storage.files import join
from .._tfrecord.damage import Damage
from .._tfrecord.sink import ShardFolder
from .._tfrecord.walk import walk
from .encoder import EncodedRecords, Encoder
from .shards import Packed, ShardWriter, made_ahead, packed, regrouped

_MOST_PERMUTED_BYTES = 192 * MiB
_UNLIMITED = 2**62


class _FrameSpan(NamedTuple):
    """Some frames, which follow those of the span before, and the rows that were skipped among them."""

    frames: Iterable[Packed]
    skipped: list[str]
    next_planned: int | None  # The planned shard that follows, if this span ends one.


@dataclass(frozen=True)
class ShardPlan:
    """The rows of an encoder, cut into planned shards of `shard_rows`, and the ways to write them into `folder`."""

    encoder: Encoder
    folder: ShardFolder
    shard_rows: int
    permute_seed: int | None = None  # With this, each planned shard is shuffled inside.

    @property
    def planned_shards(self) -> int:
        return max(-(-self.encoder.source.rows // self.shard_rows), 1)

    @property
    def _shard_bytes(self) -> range:
        """The sizes that a shard may have: from half of `shard_bytes` to one and a half times it."""
        return range(max(self.folder.shard_bytes // 2, 1), self.folder.shard_bytes * 3 // 2 + 1)

    def rows_of(self, first: int, end: int) -> range:
        """Give the rows of the planned shards from `first` to just before `end`."""
        return range(self.encoder.source.rows)[first * self.shard_rows : end * self.shard_rows]

    def write(
        self, done: Written, threads: int, advance: Callable[[int], None]
    ) -> Generator[Written, None, None]:
        """Write the shards that follow those that are `done`, on this machine. `advance` is told each count of rows."""
        with Pool(threads) as pool:
            frame_spans = self._frame_spans(range(done.next_planned, self.planned_shards), pool, advance)
            if self.permute_seed is not None:
                frame_spans = made_ahead(frame_spans)
            yield from self._into_shards(frame_spans, len(done.entries), pool)

    def spread(self, done: Written, executor: Executor, scratch: str) -> Generator[Written, None, None]:
        """Do as `write` does, with a task for each planned shard.

        Each writes its own shard, for as long as those fit.
        """
        if not self.encoder.source.seekable:
            (all_written,) = executor.run([functools.partial(self._write_rest, done)])
            yield from all_written
            return
        planned, shard = done.next_planned, len(done.entries)
        numbers = range(planned, self.planned_shards)
        tasks = [functools.partial(self._write_alone, n, self.folder, n - planned + shard) for n in numbers]
        with contextlib.closing(executor.run(tasks)) as results:
            for written in results:
                if not self._is_final(written):
                    break
                planned += 1
                shard += 1
                yield written
        # From the first that did not fit, the cluster only encodes, and the shards are cut here.
        aside = dataclasses.replace(self.folder, path=scratch, compression=None, durable=False)
        tasks = [
            functools.partial(self._write_alone, n, aside, n) for n in range(planned, self.planned_shards)
        ]
        with Pool(1) as pool, contextlib.closing(executor.run(tasks)) as results:
            frame_spans = (
                _FrameSpan(_read_back(aside, each), each.skipped, each.next_planned) for each in results
            )
            yield from self._into_shards(frame_spans, shard, pool)

    def _is_final(self, written: Written) -> bool:
        """Say whether one process would have made this same shard, so that it can stay."""
        if self.permute_seed is not None:  # How a shuffle's runs are cut never shows in the dataset.
            return True
        size = written.entries[0].data_bytes
        if written.next_planned == self.planned_shards:
            return 0 < size < self._shard_bytes.stop
        return size in self._shard_bytes

    def _write_rest(self, done: Written) -> list[Written]:
        return list(self.write(done, 1, lambda _: None))

    def _write_alone(self, planned: int, folder: ShardFolder, shard: int) -> Written:
        """Write one planned shard as the file number `shard`. This is a cluster's task, and so has one core."""
        with Pool(1) as pool, ShardWriter(folder, pool, _UNLIMITED, shard) as shards:
            skipped = []
            for span in self._frame_spans(range(planned, planned + 1), pool, lambda _: None):
                for data, offsets in span.frames:
                    shards.add(data, offsets)
                skipped += span.skipped
            return Written(shards.finish(), skipped, planned + 1)

    def _frame_spans(
        self, numbers: range, pool: Pool, advance: Callable[[int], None]
    ) -> Iterator[_FrameSpan]:
        """Encode these planned shards, in order. The threads work on across the end of each."""
        spans = (self.rows_of(number, number + 1) for number in numbers)
        results = self.encoder.run(spans, pool, numbers.start * self.shard_rows)

        def next_rows(left: int) -> Iterator[EncodedRecords]:
            while left:
                encoded = next(results)
                left -= encoded.rows
                advance(encoded.rows)
                yield encoded

        for number in numbers:
            left = len(self.rows_of(number, number + 1))
            if self.permute_seed is None:
                yield from (
                    _FrameSpan([encoded.packed], encoded.skipped, None) for encoded in next_rows(left)
                )
                yield _FrameSpan([], [], number + 1)
            else:
                key = derive_key(RUNS, self.permute_seed, number)
                yield from _permuted(next_rows(left), left, key, number + 1, pool)

    def _into_shards(
        self, frame_spans: Iterable[_FrameSpan], first_shard: int, pool: Pool
    ) -> Iterator[Written]:
        """Write the frames, and report the finished shards each time that one ends together with a planned shard."""
        reported = 0
        skipped: list[str] = []
        with ShardWriter(self.folder, pool, self._shard_bytes[-1], first_shard) as shards:
            for frames, skipped_here, next_planned in frame_spans:
                for data, offsets in frames:
                    shards.add(data, offsets)
                skipped += skipped_here
                last = next_planned == self.planned_shards
                if next_planned is not None and (shards.open_bytes >= self._shard_bytes.start or last):
                    shards.cut()
                    entries = shards.finish() if last and not first_shard else shards.entries
                    yield Written(entries[reported:], skipped, next_planned)
                    reported = len(entries)
                    skipped = []


def _read_back(folder: ShardFolder, written: Written) -> Iterator[Packed]:
    """Give the frames of a scratch shard, and then delete it."""
    entry = written.entries[0]
    if (file := folder.store.file(join(folder.path, entry.name))) is None or file.size != entry.file_bytes:
        raise SourceError(f"{folder.path} has changed while it was being written.")
    for run in walk(file):
        if isinstance(run, Damage):
            raise run.error(file.path)
        yield np.array(run.data), np.append(run.starts, len(run.data))
    folder.store.delete(join(folder.path, entry.name))


def _permuted(
    results: Iterator[EncodedRecords], rows: int, key: int, next_planned: int, pool: Pool
) -> Iterator[_FrameSpan]:
    """Shuffle one planned shard: all at once, or in groups if its records are far larger than foreseen."""
    skipped: list[str] = []

    def frames() -> Iterator[_core.Frames]:
        for encoded in results:
            skipped.extend(encoded.skipped)
            yield encoded.frames

    for group in regrouped(frames(), _MOST_PERMUTED_BYTES):
        rows -= len(group)
        permuted = pool.map(_permuting_jobs(group, key))
        if rows == len(skipped):
            yield _FrameSpan(permuted, skipped, next_planned)
            return
        yield _FrameSpan(permuted, [], None)
        key = derive_key(key)
    yield _FrameSpan([], skipped, next_planned)


def _permuting_jobs(group: _core.Frames, key: int) -> Iterator[Callable[[], Packed]]:
    count = len(group)
    step = max(JOB_BYTES * count // int(group.offsets()[-1]), 1)

    def job(start: int) -> Packed:
        return packed(group.take(_core.permute(np.arange(start, min(start + step, count)), count, key)))

    return (functools.partial(job, start) for start in range(0, count, step))
