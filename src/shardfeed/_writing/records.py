"""Writing records, batches or payloads into shards as they come, and learning their schema on the way."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any

from .. import _core
from .._arrays import Batch, BytesArray, column_bytes
from .._arrays.joining import join_columns
from .._base.errors import SchemaError, SourceError, no_such_feature, warn
from .._base.progress import Progress
from .._base.threads import Pool
from .._catalog.manifest import Manifest
from .._catalog.merging import merged_classes
from .._schema.infer import RecordSurvey, name_payload, too_many_features
from .._schema.roles import expect_known_pictures
from .._schema.specs import Schema, expect_distinct_keys
from .._sources.base import JOB_BYTES, SourceContext, SourceRows
from .._sources.builder import Builder, copied, too_large
from .._sources.declared import Declared
from .._sources.values import as_record, flattened
from .._tfrecord.sink import ShardFolder
from .shards import ShardWriter, encoding_jobs, packed

# Encoding and writing a smaller batch alone costs more than copying it does, so it waits for others.
_SMALL_BATCH_BYTES = JOB_BYTES // 16
# These are about what Python's objects take beside their data.
_COLUMN_OVERHEAD_BYTES, _PAYLOAD_OVERHEAD_BYTES = 256, 64


@dataclasses.dataclass
class _SmallBatches:
    """Copies of batches that follow each other, and that are stored alike."""

    schema: Schema
    revision: int  # The builder's, when it gave that schema.
    first_record: int
    batches: list[Batch] = dataclasses.field(default_factory=list)
    size: int = 0


class RecordWriter(ShardWriter):
    """A shard writer for records whose schema is not known beforehand.

    Writing takes two steps: `accept` and then `flush`, or `accept_batch` and then `write_batch`. The first step
    refuses bad values without changing anything. A failure in the second may have lost records.
    """

    def __init__(self, folder: ShardFolder, pool: Pool, declared: Declared, base: Manifest | None) -> None:
        super().__init__(folder, pool, folder.shard_bytes)
        self._declared = declared
        if base is not None and not base.opaque:
            classes = merged_classes(base.class_names, declared.class_names, "what is appended to")
            features = {
                name: spec
                for name, spec in declared.features.items()
                if name in declared.stated or name not in base.schema
            }
            self._declared = dataclasses.replace(
                declared, features=features, existing=base.schema, class_names=classes
            )
        self.builder = Builder(self._declared.for_writing())
        self._batch: SourceRows | None = None
        self._batch_rows = 0
        self._small: _SmallBatches | None = None
        self._payloads: list[bytes] = []
        self._payload_bytes = 0
        self._survey = _core.Survey()
        self._payload_kind: str | None = None  # What the payloads look like, once there are any.

    def accept(self, record: Any) -> bool:
        """Take one record or payload, and say whether it is time to `flush`."""
        if type(record) is dict and self._payload_kind is None:
            return self.builder.add(record)
        payload = record.SerializeToString() if hasattr(record, "SerializeToString") else record
        if not isinstance(payload, bytes | bytearray | memoryview):
            self._expect_one_kind(self._payload_kind)
            return self.builder.add(record)
        self._expect_one_kind(self.builder.count)
        if (size := memoryview(payload).nbytes) > _core.MOST_PAYLOAD_BYTES:
            raise too_large("A payload", size)
        self._payloads.append(bytes(payload))
        self._payload_bytes += size + _PAYLOAD_OVERHEAD_BYTES
        self._payload_kind = self._payload_kind or name_payload(self._payloads[-1])
        return self._payload_bytes >= JOB_BYTES

    def accept_batch(self, batch: Any) -> None:
        """Check one batch.

        No record may be pending, and `write_batch` must follow before the caller has its arrays back.
        """
        self._expect_one_kind(self._payload_kind)
        if (inherited := self._declared.inherited) is not None and not self.builder.count:
            specs = inherited.specs_for(batch) if self._declared.existing is None else {}
            self._declared = self._declared.with_defaults(specs, {})
            self.builder = Builder(self._declared.for_writing())
        self._batch, self._batch_rows = self.builder.add_batch(batch)

    def accept_all(self, records: Iterable[Any], context: SourceContext) -> None:
        """Write every record of an iterable, with only the selected features."""
        select = context.select
        seen: dict[str, None] = {}  # The names of all features, in order, for the error about a wrong one.
        total = len(records) if isinstance(records, Sized) else None
        with Progress("Converting", total, show=context.progress) as bar:
            for given in records:
                record = as_record(given) if isinstance(given, tuple) else given
                if select is not None and isinstance(record, Mapping):
                    features = flattened(record, self._declared.json_names)
                    seen |= dict.fromkeys(features)
                    record = {name: features[name] for name in select if name in features}
                if self.accept(record):
                    self.flush()
                bar.advance(1)
        if total is None and not (self.builder.count or self._payload_kind):
            raise SourceError("The iterable gave no records.", "A generator can be consumed only once.")
        for name in select or ():
            if seen and name not in seen:
                raise no_such_feature(name, seen, "the records")

    def _expect_one_kind(self, others: object) -> None:
        """Refuse a dict after payloads, or the reverse. `others` is true if the other kind has been written."""
        if others:
            raise SchemaError("A dataset's records are either all dicts or all payloads of bytes.")

    @property
    def has_pending_records(self) -> bool:
        return bool(self.builder.pending or self._payloads)

    def write_batch(self) -> None:
        """Write the batch that was accepted, or keep a copy of it if it is small."""
        rows, count, small = self._batch, self._batch_rows, self._small
        self._batch = None
        assert rows is not None
        columns = rows.columns
        size = sum(map(column_bytes, columns.values()))
        if not (count and columns) or rows.present or size > _SMALL_BATCH_BYTES:
            self.flush()
            self._write(self._schema_of(columns), rows, count, self.builder.count - count)
            return
        if small is None or small.revision != self.builder.revision or small.schema.keys() != columns.keys():
            self.flush()
            small = _SmallBatches(self._schema_of(columns), self.builder.revision, self.builder.count - count)
            self._small = small
        small.batches.append({name: copied(column) for name, column in columns.items()})
        small.size += size + _COLUMN_OVERHEAD_BYTES * len(columns)
        if small.size >= min(JOB_BYTES, self._folder.shard_bytes):
            self.flush()

    def flush(self) -> None:
        """Encode and write all that is pending: small batches, payloads and records."""
        if (small := self._small) is not None:
            self._small = None
            rows = SourceRows(
                {name: join_columns([one[name] for one in small.batches]) for name in small.schema}
            )
            self._write(small.schema, rows, len(rows), small.first_record)
        if self._payloads:
            strings = BytesArray.from_list(self._payloads)
            self._payloads = []
            self._payload_bytes = 0
            data, offsets = packed(_core.frame_payloads(strings.data, strings.offsets))
            try:
                self._survey.add_frames(data, offsets[:-1])
            except _core.Fault:
                raise too_many_features("The payloads hold") from None
            self.add(data, offsets)
        if count := self.builder.pending:
            rows = self.builder.take()
            self._write(self._schema_of(rows.columns), rows, count, self.builder.count - count)

    def _schema_of(self, columns: Batch) -> Schema:
        schema = self.builder.schema()
        expect_distinct_keys(schema)
        return {name: spec for name, spec in schema.items() if name in columns}

    def _write(self, schema: Schema, rows: SourceRows, count: int, first_record: int) -> None:
        jobs = list(encoding_jobs(schema, rows, count, first_record))
        for frames in self._pool.map(jobs) if len(jobs) > 1 else (job() for job in jobs):
            self.add(*frames)

    def commit(self, save: Callable[[Manifest], None], foreign: bool = False) -> None:
        """Finish the shards, and hand their manifest to `save`.

        Payloads that are Examples get the schema that `open` would infer.
        """
        self.flush()
        declared = self._declared
        schema = self.builder.schema()
        opaque = None
        if self._payload_kind is not None:
            survey = RecordSurvey.from_core(self._survey)
            if survey.holds_examples and not survey.strangers:
                schema = survey.schema() | declared.features
            else:
                schema, opaque = {}, self._payload_kind
        expect_known_pictures(declared.features, schema, "what was written")
        inherited = declared.inherited
        known = {**(inherited.class_names() if inherited else {}), **declared.class_names}
        class_names = {name: classes for name, classes in known.items() if name in schema}
        foreign = foreign or (inherited.foreign if inherited else self._payload_kind is not None)
        entries, compression = self.finish(), self._folder.compression
        manifest = Manifest(schema, entries, compression, class_names, opaque=opaque, foreign=foreign)
        save(manifest)
        if manifest.records:
            _warn_of_unused_names(declared, manifest.schema)


def _warn_of_unused_names(declared: Declared, schema: Schema) -> None:
    """Warn of a name that no record had. It may be misspelt, or belong to a feature that is seldom present."""
    for option, names in (("cast", declared.cast), ("class_names", declared.class_names)):
        for name in sorted(names.keys() - schema.keys()):
            warn(f"{option} had no effect: {no_such_feature(name, schema, 'what was written')}")
