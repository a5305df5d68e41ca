"""A dataset folder as a Ray Data sink.

Each attempt at a task writes into a folder of its own, inside the destination's work folder. Only the
attempts that Ray reports as finished are moved into place, so a retry leaves nothing behind.
"""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from ray.data import Datasink
from ray.data.block import BlockAccessor
from ray.exceptions import RayTaskError

from .. import _core
from .._base.errors import RowError, SchemaError, ShardfeedError, SourceError
from .._base.threads import Pool, run_in_order
from .._catalog.destination import Destination
from .._catalog.manifest import Manifest, ShardEntry, shard_name
from .._dataset.records import Records
from .._order.selection import Span
from .._schema.encode import encode
from .._schema.specs import Schema, expect_distinct_keys, shape_keys
from .._sources.base import JOB_BYTES, SourceRows
from .._sources.tables import arrow_rows
from .._storage.files import join
from .._tfrecord.indexing import IndexFolder
from .._tfrecord.shard import Shard
from .._tfrecord.shardset import ShardSet
from .._tfrecord.sink import ShardFolder, ShardSink
from .blocks import stored_rows
from .executor import run_on_ray
from .schemas import common_schema

_REMOTE_MOVES = 16


class _Piece(NamedTuple):
    schema: Schema
    nulls: frozenset[str]  # The features that no row has.
    frames: _core.Frames


@dataclass(frozen=True)
class _Staged:
    """A finished shard that waits for its name. All its records were written by one `schema`."""

    folder: ShardFolder
    entry: ShardEntry
    schema: Schema
    nulls: frozenset[str]


@dataclass(frozen=True)
class _Written:
    """Not a tuple, which Ray would take apart on its way through pandas."""

    task: int
    shards: list[_Staged]


class ShardfeedDatasink(Datasink):  # type: ignore[misc]
    def __init__(self, staging: ShardFolder) -> None:
        self._staging = staging
        self.staged: list[_Staged] = []

    def write(self, blocks: Iterable[Any], ctx: Any) -> _Written:
        tables = (BlockAccessor.for_block(block).to_arrow() for block in blocks)
        return _Written(ctx.task_idx, _stage(self._staging, (p for table in tables for p in _pieces(table))))

    def on_write_complete(self, write_result: Any) -> None:
        in_order = sorted(write_result.write_returns, key=lambda written: written.task)
        self.staged = [shard for written in in_order for shard in written.shards]


def _pieces(table: Any) -> Iterator[_Piece]:
    if not table.num_rows:
        return
    schema, rows = arrow_rows(table)
    expect_distinct_keys(schema)
    nulls = frozenset(name for name, present in rows.present.items() if not present.any())
    step = max(JOB_BYTES * table.num_rows // max(table.nbytes, 1), 1)
    for start in range(0, table.num_rows, step):
        part = slice(start, start + step)
        columns = {name: column[part] for name, column in rows.columns.items()}
        present = {name: mask[part] for name, mask in rows.present.items()}
        yield _Piece(schema, nulls, _encoded(schema, SourceRows(columns, present)))


def _encoded(schema: Schema, rows: SourceRows) -> _core.Frames:
    try:
        return encode(schema, rows.columns, rows.present, len(next(iter(rows.columns.values()))))
    except RowError as error:
        raise SchemaError(f"A row cannot be written: {error.problem}") from None


def _stage(staging: ShardFolder, pieces: Iterator[_Piece]) -> list[_Staged]:
    work = staging.path.rpartition("/")[0]
    if not staging.store.remote and not os.path.isdir(work):
        raise SourceError(
            f"A Ray worker cannot see {os.path.dirname(work)}. Write to a URL or a shared folder."
        )
    folder = dataclasses.replace(staging, path=join(staging.path, os.urandom(8).hex()))
    staged: list[_Staged] = []
    piece = next(pieces, None)
    with Pool(1) as pool:
        while piece is not None:
            schema, nulls = piece.schema, piece.nulls
            with ShardSink(folder, len(staged), pool) as sink:
                while piece is not None and (piece.schema, piece.nulls) == (schema, nulls):
                    frames, offsets = piece.frames, piece.frames.offsets()
                    room = folder.shard_bytes - sink.data_bytes
                    fitting = max(int(offsets.searchsorted(room, "right")) - 1, 0 if sink.records else 1)
                    head = frames.slice(0, fitting)
                    sink.add(head.packed(), head.offsets())
                    if fitting < len(frames):
                        piece = piece._replace(frames=frames.slice(fitting, len(frames)))
                        break
                    piece = next(pieces, None)
                staged.append(_Staged(folder, sink.finish(), schema, nulls))
    return staged


def write_dataset(dataset: Any, destination: Destination, shard_bytes: int, compression: str | None) -> None:
    final = destination.shard_folder(shard_bytes, compression)
    staging = dataclasses.replace(final, path=join(destination.work, "attempts"))
    sink, options = ShardfeedDatasink(staging), dataset.context.execution_options
    before, options.preserve_order = options.preserve_order, True
    try:
        dataset.write_datasink(sink)
    except RayTaskError as error:
        raise error.cause if isinstance(error.cause, ShardfeedError) else error from None
    finally:
        options.preserve_order = before
    _commit(destination, staging, final, sink.staged)


def _commit(
    destination: Destination, staging: ShardFolder, final: ShardFolder, staged: list[_Staged]
) -> None:
    schema = common_schema([(shard.schema, shard.nulls) for shard in staged])
    expect_distinct_keys(schema)
    lacking = [shard for shard in staged if _shapes_lacking(shard, schema)]
    tasks = [functools.partial(_with_shapes, staging, shard, schema) for shard in lacking]
    rewritten = dict(zip(map(id, lacking), run_on_ray(tasks), strict=True))
    staged = [new for shard in staged for new in rewritten.get(id(shard), [shard])]
    moves = [functools.partial(_move, shard, final, number) for number, shard in enumerate(staged)]
    entries = list(run_in_order(moves, _REMOTE_MOVES if final.store.remote else 1))
    if not entries:
        with Pool(1) as pool, ShardSink(final, 0, pool) as sink:
            entries = [sink.finish()]
    destination.commit(Manifest(schema, entries, final.compression))


def _shapes_lacking(shard: _Staged, schema: Schema) -> Schema:
    return {
        name: spec
        for name, spec in schema.items()
        if shape_keys(spec) and not shape_keys(shard.schema[name]) and name not in shard.nulls
    }


def _with_shapes(staging: ShardFolder, shard: _Staged, schema: Schema) -> list[_Staged]:
    """Its tensors had one shape, so it stored none. Other blocks' differ, so each record needs its own."""
    folder, entry, wanted = shard.folder, shard.entry, shard.schema | _shapes_lacking(shard, schema)
    file, *index = (folder.store.file(join(folder.path, name)) for name in entry.files)
    if file is None:
        raise SourceError(f"{folder.store.display(folder.path)} has gone while it was being written.")
    stored = Shard.described(file, folder.compression, entry, IndexFolder.default())
    shards = ShardSet([dataclasses.replace(stored, index_file=next(iter(index), None))])
    records = Records(file.path, shards, Span(range(entry.records)), shard.schema, shard.schema)
    steps = np.array_split(np.arange(entry.records), min(entry.data_bytes // JOB_BYTES + 1, entry.records))
    return _stage(
        staging, (_Piece(wanted, shard.nulls, _encoded(wanted, stored_rows(records, s))) for s in steps)
    )


def _move(shard: _Staged, final: ShardFolder, number: int) -> ShardEntry:
    index = shard.entry.index and f"part-{number:05d}.index"
    entry = dataclasses.replace(shard.entry, name=shard_name(number, final.compression), index=index)
    for old, new in zip(shard.entry.files, entry.files, strict=True):
        final.store.move(join(shard.folder.path, old), join(final.path, new))
    return entry
