"""Which rows go into which shard. Every engine follows this same plan, and so writes the same bytes.

The rows are cut into pieces of one length, each reckoned to fill a shard. Where sizes are even, a piece is a
shard. Otherwise a shard ends early if it grows too large, and goes on into the next piece while it is too small.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array
from .._base.errors import SourceError
from .._base.executor import Executor
from .._base.keys import RUNS, derive_key
from .._base.threads import Pool
from .._base.units import MiB
from .._catalog.destination import Written
from .._sources.base import JOB_BYTES
from .._storage.files import join
from .._tfrecord.damage import Damage
from .._tfrecord.scan import walk
from .._tfrecord.sink import ShardFolder
from .encoder import Encoder
from .shards import Packed, ShardWriter, packed

_MOST_PERMUTED_BYTES = 192 * MiB
_UNLIMITED = 2**62

# A piece's number, its frames, and the list that holds its skipped rows once those have all come.
Piece = tuple[int, Iterable[Packed], list[str]]


@dataclass(frozen=True)
class Plan:
    encoder: Encoder
    folder: ShardFolder
    piece_rows: int
    permute_seed: int | None = None  # If set, each piece is shuffled inside, and is a shard of whatever size.
    ahead: int = 0  # How many jobs' results may wait to be written, for a source that works in bursts.

    @property
    def pieces(self) -> int:
        return max(-(-self.encoder.source.rows // self.piece_rows), 1)

    @property
    def _shard_bytes(self) -> range:
        size = self.folder.shard_bytes
        return range(max(size // 2, 1), size * 3 // 2 + 1) if self.permute_seed is None else range(_UNLIMITED)

    def rows_of(self, first_piece: int, end_piece: int) -> range:
        return range(self.encoder.source.rows)[first_piece * self.piece_rows : end_piece * self.piece_rows]

    def write(
        self, done: Written, threads: int, advance: Callable[[int], None]
    ) -> Generator[Written, None, None]:
        """The shards that follow those that are `done`."""
        with Pool(1, patience=5) as scout, Pool(threads) as pool:
            pieces: Iterator[Piece] = (
                self._piece(number, pool, advance) for number in range(done.next_piece, self.pieces)
            )
            pieces = _made_ahead(pieces, scout, self.ahead) if self.ahead else pieces
            yield from self._into_shards(pieces, len(done.entries), pool)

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
                size, last = written.entries[0].data_bytes, written.next_piece == self.pieces
                if size not in self._shard_bytes and not (last and 0 < size < self._shard_bytes.stop):
                    break
                piece, shard = piece + 1, shard + 1
                yield written
        # From the first that did not fit, the cluster only encodes, and the shards are cut here.
        aside = dataclasses.replace(self.folder, path=scratch, compression=None, durable=False)
        tasks = [functools.partial(self._write_alone, n, aside, n) for n in range(piece, self.pieces)]
        with Pool(1) as pool, contextlib.closing(executor.run(tasks)) as results:
            pieces = ((each.next_piece - 1, _read_back(aside, each), each.skipped) for each in results)
            yield from self._into_shards(pieces, shard, pool)

    def _write_rest(self, done: Written) -> list[Written]:
        return list(self.write(done, 1, lambda _: None))

    def _write_alone(self, piece: int, folder: ShardFolder, shard: int) -> Written:
        """As one task of a cluster, which gives each task one core."""
        with Pool(1) as pool, ShardWriter(folder, pool, _UNLIMITED, shard) as shards:
            _, frames, skipped = self._piece(piece, pool, lambda _: None)
            for part in frames:
                shards.add(*part)
            return Written(shards.finish(), skipped, piece + 1)

    def _piece(self, number: int, pool: Pool, advance: Callable[[int], None]) -> Piece:
        rows, skipped = self.rows_of(number, number + 1), list[str]()

        def parts() -> Iterator[_core.Frames]:
            for encoded in self.encoder.run(rows.start, rows.stop, pool):
                skipped.extend(encoded.skipped)
                advance(len(encoded.frames) + len(encoded.skipped))
                yield encoded.frames

        if self.permute_seed is None:
            return number, map(packed, parts()), skipped
        return number, pool.map(_permuted(parts(), derive_key(RUNS, self.permute_seed, number))), skipped

    def _into_shards(self, pieces: Iterable[Piece], first_shard: int, pool: Pool) -> Iterator[Written]:
        told, skipped = 0, list[str]()
        with ShardWriter(self.folder, pool, self._shard_bytes[-1], first_shard) as shards:
            for number, frames, skipped_here in pieces:
                for part in frames:
                    shards.add(*part)
                skipped += skipped_here
                if shards.open_bytes >= self._shard_bytes.start or number + 1 == self.pieces:
                    shards.cut()
                    entries = (
                        shards.finish() if number + 1 == self.pieces and not first_shard else shards.entries
                    )
                    if len(entries) > told or number + 1 == self.pieces:
                        yield Written(entries[told:], skipped, number + 1)
                        told, skipped = len(entries), []


def _made_ahead(pieces: Iterator[Piece], scout: Pool, ahead: int) -> Iterator[Piece]:
    """A shuffle gathers much and then gives it all. With a thread between, the disk writes while it gathers."""

    def stream() -> Iterator[Any]:
        for number, frames, skipped in pieces:
            yield number, skipped
            yield from frames
            yield None

    items = scout.map(itertools.repeat(functools.partial(next, stream(), None)), ahead)
    while (start := next(items)) is not None:
        yield start[0], iter(items.__next__, None), start[1]


def _read_back(folder: ShardFolder, written: Written) -> Iterator[Packed]:
    entry = written.entries[0]
    if (file := folder.store.file(join(folder.path, entry.name))) is None or file.size != entry.file_bytes:
        raise SourceError(f"{folder.store.display(folder.path)} has changed while it was being written.")
    for run in walk(file):
        if isinstance(run, Damage):
            raise run.error(file.path)
        yield np.array(run.data), np.append(run.starts, len(run.data))
    folder.store.delete(join(folder.path, entry.name))


def _permuted(parts: Iterator[_core.Frames], key: int) -> Iterator[Callable[[], Packed]]:
    """All at once, unless the records are so much larger than foreseen that they have to go in groups."""
    group: list[_core.Frames] = []
    room = _MOST_PERMUTED_BYTES
    for frames in parts:
        while len(frames):
            offsets: Array = frames.offsets()
            count = max(int(offsets.searchsorted(room, "right")) - 1, 0 if group else 1)
            if count:
                group.append(frames.slice(0, count))
            frames, room = frames.slice(count, len(frames)), room - int(offsets[count])
            if len(frames):
                yield from _permuting_jobs(group, _MOST_PERMUTED_BYTES - room, key)
                group, room, key = [], _MOST_PERMUTED_BYTES, derive_key(key)
    yield from _permuting_jobs(group, _MOST_PERMUTED_BYTES - room, key)


def _permuting_jobs(group: list[_core.Frames], size: int, key: int) -> Iterator[Callable[[], Packed]]:
    frames = _core.Frames.join(group)
    step = max(JOB_BYTES * len(frames) // max(size, 1), 1)

    def job(start: int) -> Packed:
        places = np.arange(start, min(start + step, len(frames)))
        return packed(frames.take(_core.permute(places, len(frames), key)))

    return (functools.partial(job, start) for start in range(0, len(frames), step))
