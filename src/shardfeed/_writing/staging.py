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
from .._base.errors import SchemaError, SourceError, listing
from .._base.executor import Executor
from .._base.threads import Pool
from .._catalog.destination import Destination
from .._catalog.manifest import Manifest
from .._catalog.merging import merged_spec, reads, specs_by_name
from .._dataset.records import Records
from .._order.selection import Span
from .._schema.codec import Request, codec_of
from .._schema.dtypes import key_bytes
from .._schema.lists import Lists
from .._schema.rows import Rows
from .._schema.specs import Schema, Spec, expect_distinct_keys, spec_for
from .._sources.base import SourceRows, row_spans
from .._storage.files import join
from .._tfrecord.indexing import IndexFolder
from .._tfrecord.shard import Shard, ShardEntry
from .._tfrecord.shardset import ShardSet
from .._tfrecord.sink import ShardFolder
from .shards import ShardWriter, encoding_jobs


class Staged(NamedTuple):
    """A finished shard that waits for its name. All its records were written by one `schema`."""

    folder: ShardFolder
    entry: ShardEntry
    schema: Schema
    nulls: frozenset[str] = frozenset()  # The features that no row has.


def stage(staging: ShardFolder, blocks: Iterable[tuple[Schema, SourceRows]]) -> list[Staged]:
    """Write blocks of rows as shards, starting a new one wherever the schema changes.

    Each attempt has a folder of its own, so one that is run twice leaves nothing in the way.
    """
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


def assemble(
    destination: Destination, staged: list[Staged], facts: Manifest, executor: Executor, what: str
) -> None:
    """Commit staged shards as one dataset, with a schema that reads them all.

    `facts` holds the class names, and the specs of features that no shard has a value of. `what` is the word for the
    shards' origins in errors: "parts" or "blocks".
    """
    schema = facts.schema | _common_schema(staged, what)
    expect_distinct_keys(schema)
    lacking = [shard for shard in staged if _shapes_lacking(shard, schema)]
    tasks = [functools.partial(_with_shapes, shard, schema) for shard in lacking]
    rewritten = dict(zip(map(id, lacking), executor.run(tasks), strict=True))
    staged = [new for shard in staged for new in rewritten.get(id(shard), [shard])]
    final = destination.shard_folder
    entries = [shard.entry for shard in staged] or ShardWriter(final, Pool(1), 0).finish()
    manifest = dataclasses.replace(facts, schema=schema, shards=entries, compression=final.compression)
    destination.commit(manifest, [shard.folder.path for shard in staged])


def _common_schema(staged: list[Staged], what: str) -> Schema:
    common = {}
    for name, specs in specs_by_name([shard.schema for shard in staged]).items():
        if None in specs and name.endswith("/present"):
            raise SchemaError(f"Only some {what} have {name!r}.", "Fill or drop the nulls inside lists.")
        # A column of nulls says nothing of its type.
        typed = list(dict.fromkeys(shard.schema.get(name) for shard in staged if name not in shard.nulls))
        if any(name in shard.nulls for shard in staged):
            typed.append(_spec_with_nulls(typed))
        candidates = typed if any(typed) else list(filter(None, specs))[:1]
        if (spec := merged_spec(name, candidates)) is None:
            raise SchemaError(
                f"{name!r} differs between {what}: {listing(map(repr, filter(None, typed)), 4)}.",
                "Give it one type in all of them.",
            )
        common[name] = spec
    return common


def _spec_with_nulls(typed: list[Spec | None]) -> Spec | None:
    """Give the spec that stands for shards of nulls, beside those with these specs. None stands for an absent key."""
    only = codec_of(typed[0]) if len(typed) == 1 and typed[0] else None
    if only is None or only.layout != "dense" or not only.shape:
        return None
    return spec_for(only.dtype, (None, *only.shape))  # An array that may be null is a list of one or none.


def _shapes_lacking(shard: Staged, schema: Schema) -> Schema:
    """Give the features that the shard stored without the shapes that the common `schema` needs."""
    written = {name: spec for name, spec in shard.schema.items() if name not in shard.nulls}
    return {name: schema[name] for name, spec in written.items() if not reads(schema[name], spec)}


def _with_shapes(shard: Staged, schema: Schema) -> list[Staged]:
    """Write a shard again with a shape in each record. Its tensors all had one shape, but other shards' differ."""
    folder, entry = shard.folder, shard.entry
    wanted = shard.schema | _shapes_lacking(shard, schema)
    file, *index = (folder.store.file(join(folder.path, name)) for name in entry.files)
    if file is None:
        raise SourceError(f"{folder.path} has gone while it was being written.")
    stored = Shard.described(file, folder.compression, entry, IndexFolder.default())
    shards = ShardSet([dataclasses.replace(stored, index_file=next(iter(index), None))])
    records = Records(file.path, shards, Span(range(entry.records)), shard.schema, shard.schema)
    return stage(folder, ((wanted, stored_rows(records, ids)) for ids in row_spans(records, 0, len(records))))


def stored_rows(records: Rows, positions: Array) -> SourceRows:
    """Give a parsed batch, and what a batch does not tell: which of its empty rows are absent rather than empty."""
    with records.explaining(positions):
        frames = records.fetch(positions)
        rows = SourceRows(records.parse(frames))
    maybe_absent = {}
    for name, column in rows.columns.items():
        codec = codec_of(records.schema[name])
        one_list = codec.plain or (codec.form == "items" and codec.inner)
        if one_list and isinstance(column, RaggedArray) and not np.diff(column.offsets).all():
            maybe_absent[name] = Request(key_bytes(name), codec.kind)
    if maybe_absent and isinstance(records, Records) and isinstance(frames, _core.Frames):
        parsed = _core.Parser(list(maybe_absent.values()), False, []).parse(frames, Lists)
        for name, lists in zip(maybe_absent, parsed, strict=True):
            if lists.absent_rows is not None:
                rows.present[name] = np.ones(len(positions), bool)
                rows.present[name][lists.absent_rows] = False
    return rows
