"""Shards that were written without sight of each other, and how they become one dataset."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, RaggedArray
from .._base.errors import SourceError
from .._base.executor import Executor
from .._base.threads import Pool, run_in_order
from .._catalog.destination import Destination
from .._catalog.manifest import Manifest
from .._catalog.merging import common_schema
from .._dataset.records import Records
from .._order.selection import Span
from .._schema.codec import codec_of
from .._schema.dtypes import key_bytes
from .._schema.lists import Lists
from .._schema.rows import ROW_FAULTS
from .._schema.specs import Raw, Schema, VarLen, expect_distinct_keys, shape_keys
from .._sources.base import JOB_BYTES, SourceRows
from .._storage.files import join
from .._tfrecord.indexing import IndexFolder
from .._tfrecord.shard import Shard
from .._tfrecord.shardset import ShardSet
from .._tfrecord.sink import ShardEntry, ShardFolder
from .shards import ShardWriter, encoding_jobs


class Staged(NamedTuple):
    """A finished shard that waits for its name. All its records were written by one `schema`."""

    folder: ShardFolder
    entry: ShardEntry
    schema: Schema
    nulls: frozenset[str]  # The features that no row has.


def stage(staging: ShardFolder, blocks: Iterable[tuple[Schema, SourceRows]]) -> list[Staged]:
    """Each attempt has a folder of its own, so one that is run twice leaves nothing in the way."""
    folder = dataclasses.replace(staging, path=join(staging.path, os.urandom(8).hex()))
    staged: list[Staged] = []
    with Pool(1) as pool, ShardWriter(folder, pool, folder.shard_bytes) as shards:
        for (schema, nulls), alike in itertools.groupby(blocks, lambda block: (block[0], _nulls(block[1]))):
            expect_distinct_keys(schema)
            for _, rows in alike:
                for job in encoding_jobs(schema, rows, len(rows), 0):
                    shards.add(*job())
            shards.cut()
            staged += [Staged(folder, entry, schema, nulls) for entry in shards.entries[len(staged) :]]
    return staged


def _nulls(rows: SourceRows) -> frozenset[str]:
    return frozenset(name for name, present in rows.present.items() if not present.any())


def assemble(destination: Destination, final: ShardFolder, staged: list[Staged], executor: Executor) -> None:
    schema = common_schema([(shard.schema, shard.nulls) for shard in staged])
    expect_distinct_keys(schema)
    lacking = [shard for shard in staged if _shapes_lacking(shard, schema)]
    tasks = [functools.partial(_with_shapes, shard, schema) for shard in lacking]
    rewritten = dict(zip(map(id, lacking), executor.run(tasks), strict=True))
    staged = [new for shard in staged for new in rewritten.get(id(shard), [shard])]
    moves = [functools.partial(_move, shard, final, number) for number, shard in enumerate(staged)]
    entries = list(run_in_order(moves, final.store.cost.requests))
    destination.commit(
        Manifest(schema, entries or ShardWriter(final, Pool(1), 0).finish(), final.compression)
    )


def _shapes_lacking(shard: Staged, schema: Schema) -> Schema:
    return {
        name: spec
        for name, spec in schema.items()
        if shape_keys(spec) and not shape_keys(shard.schema[name]) and name not in shard.nulls
    }


def _with_shapes(shard: Staged, schema: Schema) -> list[Staged]:
    """Its tensors had one shape, so it stored none. Other blocks' differ, so each record needs its own."""
    folder, entry, wanted = shard.folder, shard.entry, shard.schema | _shapes_lacking(shard, schema)
    file, *index = (folder.store.file(join(folder.path, name)) for name in entry.files)
    if file is None:
        raise SourceError(f"{folder.store.display(folder.path)} has gone while it was being written.")
    stored = Shard.described(file, folder.compression, entry, IndexFolder.default())
    shards = ShardSet([dataclasses.replace(stored, index_file=next(iter(index), None))])
    records = Records(file.path, shards, Span(range(entry.records)), shard.schema, shard.schema)
    steps = np.array_split(np.arange(entry.records), min(entry.data_bytes // JOB_BYTES + 1, entry.records))
    return stage(folder, ((wanted, stored_rows(records, step)) for step in steps))


def _move(shard: Staged, final: ShardFolder, number: int) -> ShardEntry:
    entry = shard.entry.numbered(number)
    for old, new in zip(shard.entry.files, entry.files, strict=True):
        final.store.move(join(shard.folder.path, old), join(final.path, new))
    return entry


def stored_rows(records: Records, positions: Array) -> SourceRows:
    """A batch, and what a batch does not tell: which empty rows are absent rather than empty."""
    try:
        frames = records.fetch(positions)
        rows = SourceRows(records.decode(records.parse(frames)))
    except ROW_FAULTS as error:
        raise records.explain(error, positions) from None
    doubtful = {
        name: spec
        for name, spec in records.schema.items()
        if isinstance(spec, VarLen | Raw)
        and isinstance(column := rows.columns[name], RaggedArray)
        and not np.diff(column.offsets).all()
    }
    if doubtful:
        requests = [
            (key_bytes(name), codec_of(spec).kind, False, False, 0) for name, spec in doubtful.items()
        ]
        parsed = _core.Parser(requests, False).parse(frames, [True] * len(requests))
        for name, lists in zip(doubtful, map(Lists._make, parsed), strict=True):
            if lists.absent_rows is not None:
                rows.present[name] = np.ones(len(positions), bool)
                rows.present[name][lists.absent_rows] = False
    return rows
