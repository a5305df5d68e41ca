"""Which rows go into which shard. Every engine follows this same plan, and so writes the same bytes.

The rows are cut into pieces of one length, each reckoned to fill a shard. Where sizes are even, a piece is a
shard. Otherwise a shard ends early if it grows too large, and goes on into the next piece while it is too small.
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


class _Stretch(NamedTuple):
    """Frames that follow those of the stretch before."""

    frames: Iterable[Packed]
    skipped: list[str]
    next_piece: int | None  # If it ends a piece.


@dataclass(frozen=True)
class ShardPlan:
    encoder: Encoder
    folder: ShardFolder
    piece_rows: int
    permute_seed: int | None = None  # If set, each piece is shuffled inside.

    @property
    def pieces(self) -> int:
        return max(-(-self.encoder.source.rows // self.piece_rows), 1)

    @property
    def _shard_bytes(self) -> range:
        return range(max(self.folder.shard_bytes // 2, 1), self.folder.shard_bytes * 3 // 2 + 1)

    def rows_of(self, first_piece: int, end_piece: int) -> range:
        return range(self.encoder.source.rows)[first_piece * self.piece_rows : end_piece * self.piece_rows]

    def write(
        self, done: Written, threads: int, advance: Callable[[int], None]
    ) -> Generator[Written, None, None]:
        """The shards that follow those that are `done`."""
        with Pool(threads) as pool:
            stretches = self._stretches(range(done.next_piece, self.pieces), pool, advance)
            if self.permute_seed is not None:
                stretches = made_ahead(stretches)
            yield from self._into_shards(stretches, len(done.entries), pool)

    def spread(self, done: Written, executor: Executor, scratch: str) -> Generator[Written, None, None]:
        """As `write`, with a task for each piece. Each writes its own shard, for as long as those fit."""
        if not self.encoder.source.seekable:
            (all_written,) = executor.run([functools.partial(self._write_rest, done)])
            yield from all_written
            return
        piece, shard = done.next_piece, len(done.entries)
        numbers = range(piece, self.pieces)
        tasks = [functools.partial(self._write_alone, n, self.folder, n - piece + shard) for n in numbers]
        with contextlib.closing(executor.run(tasks)) as results:
            for written in results:
                if not self._stands(written):
                    break
                piece, shard = piece + 1, shard + 1
                yield written
        # From the first that did not fit, the cluster only encodes, and the shards are cut here.
        aside = dataclasses.replace(self.folder, path=scratch, compression=None, durable=False)
        tasks = [functools.partial(self._write_alone, n, aside, n) for n in range(piece, self.pieces)]
        with Pool(1) as pool, contextlib.closing(executor.run(tasks)) as results:
            stretches = (_Stretch(_read_back(aside, each), each.skipped, each.next_piece) for each in results)
            yield from self._into_shards(stretches, shard, pool)

    def _stands(self, written: Written) -> bool:
        """Whether one process would have made this shard too. How a shuffle's runs are cut never shows."""
        size, last = written.entries[0].data_bytes, written.next_piece == self.pieces
        fits = 0 < size < self._shard_bytes.stop if last else size in self._shard_bytes
        return fits or self.permute_seed is not None

    def _write_rest(self, done: Written) -> list[Written]:
        return list(self.write(done, 1, lambda _: None))

    def _write_alone(self, piece: int, folder: ShardFolder, shard: int) -> Written:
        """As one task of a cluster, which gives each task one core."""
        with Pool(1) as pool, ShardWriter(folder, pool, _UNLIMITED, shard) as shards:
            skipped = []
            for stretch in self._stretches(range(piece, piece + 1), pool, lambda _: None):
                for part in stretch.frames:
                    shards.add(*part)
                skipped += stretch.skipped
            return Written(shards.finish(), skipped, piece + 1)

    def _stretches(self, numbers: range, pool: Pool, advance: Callable[[int], None]) -> Iterator[_Stretch]:
        """The threads work on across the end of a piece."""
        spans = (self.rows_of(number, number + 1) for number in numbers)
        results = self.encoder.run(spans, pool, numbers.start * self.piece_rows)

        def parts(left: int) -> Iterator[EncodedRecords]:
            while left:
                encoded = next(results)
                left -= encoded.rows
                advance(encoded.rows)
                yield encoded

        for number in numbers:
            left = len(self.rows_of(number, number + 1))
            if self.permute_seed is None:
                yield from (_Stretch([encoded.packed], encoded.skipped, None) for encoded in parts(left))
                yield _Stretch([], [], number + 1)
            else:
                key = derive_key(RUNS, self.permute_seed, number)
                yield from _permuted(parts(left), left, key, number + 1, pool)

    def _into_shards(self, stretches: Iterable[_Stretch], first_shard: int, pool: Pool) -> Iterator[Written]:
        told, skipped = 0, list[str]()
        with ShardWriter(self.folder, pool, self._shard_bytes[-1], first_shard) as shards:
            for frames, skipped_here, next_piece in stretches:
                for part in frames:
                    shards.add(*part)
                skipped += skipped_here
                last = next_piece == self.pieces
                if next_piece is not None and (shards.open_bytes >= self._shard_bytes.start or last):
                    shards.cut()
                    entries = shards.finish() if last and not first_shard else shards.entries
                    yield Written(entries[told:], skipped, next_piece)
                    told, skipped = len(entries), []


def _read_back(folder: ShardFolder, written: Written) -> Iterator[Packed]:
    entry = written.entries[0]
    if (file := folder.store.file(join(folder.path, entry.name))) is None or file.size != entry.file_bytes:
        raise SourceError(f"{folder.path} has changed while it was being written.")
    for run in walk(file):
        if isinstance(run, Damage):
            raise run.error(file.path)
        yield np.array(run.data), np.append(run.starts, len(run.data))
    folder.store.delete(join(folder.path, entry.name))


def _permuted(
    parts: Iterator[EncodedRecords], rows: int, key: int, next_piece: int, pool: Pool
) -> Iterator[_Stretch]:
    """All at once, unless the records are so much larger than foreseen that they have to go in groups."""
    skipped: list[str] = []

    def frames() -> Iterator[_core.Frames]:
        for encoded in parts:
            skipped.extend(encoded.skipped)
            yield encoded.frames

    for group in regrouped(frames(), _MOST_PERMUTED_BYTES):
        rows -= len(group)
        permuted = pool.map(_permuting_jobs(group, key))
        if rows == len(skipped):
            yield _Stretch(permuted, skipped, next_piece)
            return
        yield _Stretch(permuted, [], None)
        key = derive_key(key)
    yield _Stretch([], skipped, next_piece)


def _permuting_jobs(group: _core.Frames, key: int) -> Iterator[Callable[[], Packed]]:
    count = len(group)
    step = max(JOB_BYTES * count // int(group.offsets()[-1]), 1)

    def job(start: int) -> Packed:
        return packed(group.take(_core.permute(np.arange(start, min(start + step, count)), count, key)))

    return (functools.partial(job, start) for start in range(0, count, step))
