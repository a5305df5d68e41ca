"""Opening TFRecord files as `Records`, with a schema that is stored, inferred or given."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import RaggedArray
from .._base.errors import CorruptRecordError, SchemaError, ShardfeedError, no_such_feature
from .._catalog.discover import Discovery, discover
from .._catalog.history import History, history_of
from .._catalog.opening import Opened, Opener
from .._order.selection import Chain, Selection, Span
from .._schema.codec import codec_of
from .._schema.decode import first_files
from .._schema.dtypes import KIND_NAMES
from .._schema.infer import RecordSurvey, name_payload
from .._schema.roles import expect_known_pictures, following_sizes
from .._schema.spec import Schema, Spec, features_line
from .._schema.specs import Sequence, VarLen, checked_features, read_as, stored_keys
from .._schema.specs.media import at_rate, lacks_rate, upright_by_default
from .._storage.files import StorageOptions
from .._tfrecord.indexing import IndexFolder
from .._tfrecord.shardset import ShardSet
from .dataset import Dataset
from .records import Records

if TYPE_CHECKING:
    from .._schema.descriptors import MessageLike

_ROWS_FOR_A_RATE = 4  # So many are tried, in case the first sounds are damaged.
_TRIED_FRAMES = 4


def open_dataset(folder: str, storage_options: StorageOptions) -> Dataset:
    """Open a dataset that has just been written."""
    return Dataset(open_records(discover(folder, None, storage_options), Opener(IndexFolder.default())))


def first_records(
    discovery: Discovery, count: int, skip_damage: bool, message: MessageLike | None = None
) -> tuple[Dataset, ShardfeedError | None]:
    """Return up to `count` records without indexing their files, and the fault that ended them early, if one did."""
    from .._catalog.peek import Peek

    opener = Peek(IndexFolder.default(), skip_damage, wanted=count)
    return Dataset(open_records(discovery, opener, message=message))[:count], next(iter(opener.faults), None)


def open_records(
    discovery: Discovery,
    opener: Opener,
    features: Mapping[str, Spec] | None = None,
    cache_bytes: int | None = None,
    message: MessageLike | None = None,
) -> Records:
    """Open the files that were discovered, and apply the user's `features`."""
    features = checked_features(features or {})
    parts = []
    groups = _datasets_in(discovery, opener.open(discovery))
    for group, history in groups:
        folder = group[0].found.path.rpartition("/")[0]
        name = folder if folder and len(groups) > 1 else discovery.name
        if cache_bytes is not None:
            _add_cache(group, cache_bytes)
        records = _described(name, group, message)
        as_written = Span(range(history.written)) if len(records) == records.shards.records else None
        parts.append(
            replace(records, skips_damage=opener.skip_damage, histories=(history,), as_written=as_written)
        )
    if len(parts) > 1:
        return _folders_as_one(parts, features)
    if not parts:
        return Records(discovery.name, ShardSet([]), Span(range(0)), {}, {})
    return with_features(parts[0], features)


def _datasets_in(discovery: Discovery, all_opened: list[Opened]) -> list[tuple[list[Opened], History]]:
    """Return the runs of shards that share one manifest, or have none, each with its history."""
    opened = {id(one.found): one for one in all_opened}
    shards = {key: one.shard for key, one in opened.items()}
    runs = [list(run) for _, run in itertools.groupby(discovery.files, lambda found: id(found.manifest))]
    groups = [[opened[id(found)] for found in run if id(found) in opened] for run in runs]
    has_gaps = bool(discovery.gaps) or not all(groups)
    return [
        (group, history_of(run, shards, has_gaps)) for run, group in zip(runs, groups, strict=True) if group
    ]


def _folders_as_one(parts: list[Records], features: Schema) -> Records:
    from .._catalog.merging import readable_together
    from .stacking import concat_rows

    # Folders of independent writers may differ by a key that one never saw, or a length that it saw constant.
    common = readable_together([part.schema for part in parts if len(part)])
    parts = [_with_schema(part, common) for part in parts]
    rows = concat_rows([with_features(part, features) for part in parts])
    if not isinstance(rows, Records):
        advice = "Open each by itself, and pass them to sf.concat, which renumbers the labels."
        raise SchemaError(f"The folders in {rows.name} number their classes differently.", advice)
    return rows


def _add_cache(group: list[Opened], cache_bytes: int) -> None:
    for opened in group:
        if opened.shard.file.cost.waits:
            from .._storage.remote import with_cache

            file, index_file = opened.shard.file, opened.shard.index_file
            index_file = index_file and with_cache(index_file, cache_bytes)
            opened.shard = replace(opened.shard, file=with_cache(file, cache_bytes), index_file=index_file)


def _described(name: str, group: list[Opened], message: MessageLike | None) -> Records:
    """Return the records of shards that share one manifest, or have none."""
    manifest = group[0].found.manifest
    shards = ShardSet([opened.shard for opened in group])
    foreign = manifest is None or manifest.foreign
    bare = Records(name, shards, _selection(group), {}, {}, foreign=foreign)
    if manifest is not None:
        records = replace(
            _with_schema(bare, manifest.schema),
            class_names=manifest.class_names,
            opaque=manifest.opaque,
            sampled=manifest.sampled,
            shuffled_on_disk=manifest.shuffled,
        )
    else:
        records = _inferred(bare, group) if message is None else bare
    if message is not None:
        from .payloads import as_messages

        return as_messages(records, message)
    if records.opaque and not records.schema:
        from .._schema.messages import PAYLOAD_SCHEMA

        return _with_schema(records, PAYLOAD_SCHEMA)
    return records


def _inferred(bare: Records, group: list[Opened]) -> Records:
    """Return the records with the schema that a survey of their files found, and what TFDS's metadata adds."""
    surveys = [(opened, opened.survey) for opened in group if opened.survey and opened.survey.records]
    strangers = [opened for opened, survey in surveys if not survey.holds_examples]
    if strangers and len(strangers) == len(surveys):
        first = np.array([0])
        return replace(bare, opaque=name_payload(next(bare.payloads(bare.fetch(first), first))))
    if strangers:
        problem = f"{strangers[0].found.path} does not hold Examples, though other files in {bare.name} do."
        raise SchemaError(problem, "Open it on its own, and the others by a pattern that leaves it out.")
    survey = RecordSurvey.merged(survey for _, survey in surveys)
    tfds = group[0].found.tfds
    records = replace(_with_schema(bare, survey.schema()), misfits=survey.misfits())
    if tfds is None or any(opened.found.tfds != tfds for opened in group):
        return records
    schema = tfds.schema(survey, bare.name)
    class_names = {key: classes for key, classes in tfds.class_names.items() if key in schema}
    return replace(_with_schema(records, schema), schema=schema, class_names=class_names)


def _selection(group: list[Opened]) -> Selection:
    """Select all the records of these shards, or only the kept ones if a split was sliced."""
    spans = [range(0)]
    first = 0
    for opened in group:
        start, stop = first + opened.kept.start, first + opened.kept.stop
        if not spans[-1]:
            spans.pop()
        elif spans[-1].stop == start:  # Spans that touch become one.
            start = spans.pop().start
        spans.append(range(start, stop))
        first += opened.shard.records
    return Span(spans[0]) if len(spans) == 1 else Chain(list(map(Span, spans)))


def _with_schema(records: Records, specs: Schema) -> Records:
    return replace(records, schema=records.schema | specs, full_schema=records.full_schema | specs)


def _keys(records: Records) -> dict[str, Spec]:
    return {key: spec for name, spec in records.schema.items() for key in stored_keys(name, spec)}


def with_features(records: Records, features: Schema) -> Records:
    """Apply the user's specs, and try them on the first record, so that a mistake shows before training."""
    given = Schema()
    keys = _keys(records) if features else {}
    for name, spec in features.items():
        for key in stored_keys(name, spec):
            if key not in keys and records.shards.records and not records.sampled:
                raise no_such_feature(key, keys, records.name)
        if name in records.schema:
            _expect_same_place(records, name, spec)
        given[name] = read_as(name, records.schema.get(name), spec, records.name)
    expect_known_pictures(features, records.full_schema | given, records.name)
    schema = records.schema
    if records.foreign:
        schema = {name: upright_by_default(spec, False) for name, spec in schema.items()}
        given = {name: upright_by_default(spec, False) for name, spec in given.items()}
    schema = following_sizes(schema, given)
    result = _with_schema(records, schema)
    result = _with_schema(result, _with_rates(result))
    if len(result) and features:
        with contextlib.suppress(CorruptRecordError):  # No fault of the specs, and reading will report it.
            _try_first(result.select(features))
    return result


def _with_rates(records: Records) -> Schema:
    """Return the specs of sound that has no rate, each with that of its first file. Any other rate is then refused."""
    specs = {name: spec for name, spec in records.schema.items() if lacks_rate(spec)}
    if not specs:
        return {}
    from .._media.samples import BadSound
    from .._media.sound import rate_of

    first_rows = np.arange(min(len(records), _ROWS_FOR_A_RATE))
    for name, spec in specs.items():
        with contextlib.suppress(ShardfeedError):  # Reading reports damage, and a missing extra.
            for data in first_files(records.select([name]).parsed(first_rows)[name]).values():
                with contextlib.suppress(BadSound):
                    specs[name] = at_rate(spec, rate_of(data), resample=False)
                    break
    return specs


def _try_first(records: Records) -> None:
    first = np.array([0])
    batch = records.parsed(first)
    for name, spec in records.schema.items():
        if codec_of(spec).item.media and records.skips_damage:
            del batch[name]
        elif codec_of(spec).item.media and isinstance(column := batch[name], RaggedArray):
            # An episode has hundreds of frames, and a few of them show a wrong spec as well as all would.
            batch[name] = RaggedArray(column.values[:_TRIED_FRAMES], column.offsets.clip(0, _TRIED_FRAMES))
    with records.explaining(first):
        records.decode(batch)


def _expect_same_place(records: Records, name: str, spec: Spec) -> None:
    """Raise if a spec asks for a feature list where there is a feature of the context, or the reverse.

    A feature list and a feature of the context may share a name, and each reads the other as absent.
    """
    stored = codec_of(records.schema[name])
    wanted = codec_of(spec)
    if wanted.form == "steps" and stored.form != "steps" and wanted.inner:
        line = features_line(name, wanted.inner.spec)
        raise SchemaError(f"{name!r} in {records.name} is not a feature list.", f"Pass {line}.")
    if stored.form == "steps" and wanted.form != "steps" and wanted.layout != "sparse":
        context = replace(records, schema={name: VarLen(KIND_NAMES[wanted.kind])}, narrowed=True)
        if not (len(records) and len(context.read(np.array([0]))[name][0])):
            line = features_line(name, Sequence(spec))
            raise SchemaError(f"{name!r} in {records.name} is a feature list.", f"Pass {line}.")
