"""Which rows go into which shard, and how one shard is written. Every engine runs this same code."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array
from .._base.errors import RowError, SchemaError, UsageError, no_such_feature
from .._base.keys import RUNS, derive_key
from .._base.threads import Pool
from .._base.units import MiB
from .._schema.cast import cast_column, cast_spec
from .._schema.dtypes import DType
from .._schema.encode import encode
from .._schema.specs import Schema, expect_distinct_keys
from .._sources.base import JOB_BYTES, Source, SourceRows
from .._tfrecord.sink import ShardEntry, ShardFolder
from .datasets import DatasetSource
from .shards import ShardWriter, packed

_SAMPLE_SPOTS = 16
_SAMPLE_BYTES = MiB // 4
_MOST_PERMUTED_BYTES = 192 * MiB


class Encoded(NamedTuple):
    frames: _core.Frames
    skipped: list[str]


class Encoder:
    """A source's rows as frames, once selected and cast. It pickles."""

    def __init__(self, source: Source, select: Sequence[str] | None, cast: Mapping[str, DType]) -> None:
        self.source, self._cast = source, cast
        copied = isinstance(source, DatasetSource)
        if cast and copied:
            raise UsageError("Records that exist already keep their bytes, so cast does not apply to them.")
        for name in [*(select or ()), *cast]:
            if name not in source.schema:
                raise no_such_feature(name, source.schema, source.name)
        self.schema: Schema = (
            dict(source.schema) if select is None or copied else {n: source.schema[n] for n in select}
        )
        self.schema |= {
            name: cast_spec(name, self.schema[name], cast[name]) for name in cast if name in self.schema
        }
        if not copied:
            expect_distinct_keys(self.schema)

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], Encoded]]:
        return (functools.partial(self._encode, job) for job in self.source.jobs(start, stop))

    def _encode(self, job: Callable[[], SourceRows]) -> Encoded:
        rows = job()
        if rows.frames is not None:
            return Encoded(rows.frames, rows.skipped)
        columns = {name: rows.columns[name] for name in self.schema}
        for name in self._cast.keys() & columns.keys():
            try:
                columns[name] = cast_column(columns[name], self._cast[name])
            except RowError as error:
                raise RowError(error.row, f"{name!r}: {error.problem}") from None
        return Encoded(encode(self.schema, columns, rows.present, len(rows)), rows.skipped)

    def run(
        self, start: int, stop: int, run_jobs: Callable[[Iterator[Callable[[], Encoded]]], Iterator[Encoded]]
    ) -> Iterator[Encoded]:
        try:
            for encoded in run_jobs(self.jobs(start, stop)):
                start += len(encoded.frames) + len(encoded.skipped)
                yield encoded
        except RowError as error:
            raise SchemaError(f"Row {start + error.row} of {self.source.name}: {error.problem}") from None

    def record_bytes(self) -> float:
        """An estimate, from the same rows whatever the machine."""
        source = self.source
        changed = bool(self._cast) or self.schema.keys() != source.schema.keys()
        if not changed and (known := source.record_bytes()) is not None:
            return known
        if not source.rows:
            return 1.0
        step = max(_SAMPLE_BYTES // self._sample([(0, 1)])[0], 1)
        spots = _SAMPLE_SPOTS if source.seekable and source.record_bytes() is None else 1
        starts = sorted({source.rows * spot // spots for spot in range(spots)})
        size, count = self._sample(
            [(a, min(a + step, b)) for a, b in itertools.pairwise([*starts, source.rows])]
        )
        return size / count

    def _sample(self, ranges: list[tuple[int, int]]) -> tuple[int, int]:
        parts = [
            part.frames
            for start, stop in ranges
            for part in self.run(start, stop, lambda jobs: (job() for job in jobs))
        ]
        return max(sum(int(frames.offsets()[-1]) for frames in parts), 1), max(sum(map(len, parts)), 1)


class Written(NamedTuple):
    number: int
    entry: ShardEntry
    skipped: list[str]


@dataclass(frozen=True)
class Plan:
    """Shards hold fixed numbers of rows, so that any of them can be written without the others."""

    encoder: Encoder
    folder: ShardFolder
    rows_per_shard: int
    permute_seed: int | None = None  # If set, each shard is shuffled inside.

    @property
    def shards(self) -> int:
        return max(-(-self.encoder.source.rows // self.rows_per_shard), 1)

    def rows_of(self, number: int) -> range:
        return range(self.encoder.source.rows)[
            number * self.rows_per_shard : (number + 1) * self.rows_per_shard
        ]

    def write(self, number: int, pool: Pool, advance: Callable[[int], None] | None = None) -> Written:
        rows, skipped = self.rows_of(number), []

        def parts() -> Iterator[_core.Frames]:
            for encoded in self.encoder.run(rows.start, rows.stop, pool.map):
                skipped.extend(encoded.skipped)
                if advance is not None:
                    advance(len(encoded.frames) + len(encoded.skipped))
                yield encoded.frames

        frames = parts()
        if self.permute_seed is not None:
            frames = _permuted(frames, derive_key(RUNS, self.permute_seed, number))
        with ShardWriter(self.folder, pool, 2**62, number) as shards:
            for part in frames:
                shards.add(*packed(part))
            return Written(number, shards.finish()[0], skipped)

    def write_all(self, numbers: Sequence[int]) -> list[Written]:
        """As one task of a cluster, which gives each task one core."""
        with Pool(1) as pool:
            return [self.write(number, pool) for number in numbers]


def _permuted(parts: Iterator[_core.Frames], key: int) -> Iterator[_core.Frames]:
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
                yield from _permuted_group(group, _MOST_PERMUTED_BYTES - room, key)
                group, room, key = [], _MOST_PERMUTED_BYTES, derive_key(key)
    yield from _permuted_group(group, _MOST_PERMUTED_BYTES - room, key)


def _permuted_group(group: list[_core.Frames], size: int, key: int) -> Iterator[_core.Frames]:
    frames = _core.Frames.join(group)
    step = max(JOB_BYTES * len(frames) // max(size, 1), 1)
    for start in range(0, len(frames), step):
        yield frames.take(_core.permute(np.arange(start, min(start + step, len(frames))), len(frames), key))
