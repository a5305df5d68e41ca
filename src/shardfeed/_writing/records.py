"""Records, batches or payloads as they come, into shards."""

from __future__ import annotations

import dataclasses
import struct
from typing import Any

import numpy as np

from .. import _core
from .._arrays import offsets_of
from .._base.errors import SchemaError, no_such_feature, warn
from .._base.threads import Pool
from .._catalog.manifest import Manifest
from .._catalog.merging import merged_classes
from .._schema.infer import Survey, name_payload, too_many_features
from .._schema.specs import expect_distinct_keys
from .._sources.base import JOB_BYTES, SourceRows
from .._sources.builder import Builder
from .._sources.declared import Declared
from .._tfrecord.sink import ShardFolder
from .shards import ShardWriter, encoding_jobs

_MOST_PENDING_RECORDS = 4096


class RecordWriter(ShardWriter):
    """`accept` and `accept_batch` refuse without changing anything. Any other failure may have lost records."""

    def __init__(self, folder: ShardFolder, pool: Pool, declared: Declared, base: Manifest | None) -> None:
        super().__init__(folder, pool, folder.shard_bytes)
        self._declared = declared
        if base is not None and not base.opaque:
            classes = merged_classes(base.class_names, declared.class_names, "what is appended to")
            self._declared = dataclasses.replace(declared, existing=base.schema, class_names=classes)
        self.builder = Builder(self._declared.for_writing())
        self._batch: SourceRows | None = None
        self._batch_rows = 0
        self._payloads: list[bytes] = []
        self._payload_bytes = 0
        self._survey = _core.Survey()
        self._looks: str | None = None  # What the payloads look like, once there are any.

    def accept(self, record: Any) -> None:
        if not isinstance(record, bytes | bytearray | memoryview) and not hasattr(
            record, "SerializeToString"
        ):
            self._expect_one_kind(self._looks)
            self.builder.add(record)
            return
        self._expect_one_kind(self.builder.count)
        payload = record.SerializeToString() if hasattr(record, "SerializeToString") else bytes(record)
        if len(payload) > _core.MOST_PAYLOAD_BYTES:
            raise SchemaError(f"A payload has {len(payload):,} bytes, and the limit is 2 GiB.")
        self._looks = self._looks or name_payload(payload)
        length = struct.pack("<Q", len(payload))
        crcs = [struct.pack("<I", _core.masked_crc(part)) for part in (length, payload)]
        self._payloads.append(b"".join([length, crcs[0], payload, crcs[1]]))
        self._payload_bytes += len(payload) + 64

    def accept_batch(self, batch: Any) -> None:
        """Nothing may be pending."""
        self._expect_one_kind(self._looks)
        self._batch, self._batch_rows = self.builder.add_batch(batch)

    def _expect_one_kind(self, others: object) -> None:
        if others:
            raise SchemaError("A dataset's records are either all dicts or all payloads of bytes.")

    @property
    def is_full(self) -> bool:
        held = self.builder.pending_bytes + self._payload_bytes
        return self.builder.pending >= _MOST_PENDING_RECORDS or held >= JOB_BYTES

    def flush(self) -> None:
        if self._payloads:
            data, offsets = b"".join(self._payloads), offsets_of([len(frame) for frame in self._payloads])
            self._payloads, self._payload_bytes = [], 0
            try:
                self._survey.add_frames(data, offsets[:-1], 0, 1)
            except _core.Fault:
                raise too_many_features("The payloads hold") from None
            self.add(np.frombuffer(data, np.uint8), offsets)
        count = self.builder.pending or self._batch_rows
        rows = self.builder.take() if self.builder.pending else self._batch
        self._batch, self._batch_rows = None, 0
        if rows is not None:
            expect_distinct_keys(schema := self.builder.schema())
            schema = {name: spec for name, spec in schema.items() if name in rows.columns}
            jobs = list(encoding_jobs(schema, rows, count, self.builder.count - count))
            for frames in self._pool.map(jobs) if len(jobs) > 1 else (job() for job in jobs):
                self.add(*frames)

    def manifest(self) -> Manifest:
        """Finish the shards. Payloads that are Examples get the schema that `open` would infer."""
        self.flush()
        schema, opaque, declared = self.builder.schema(), None, self._declared
        if self._looks is not None:
            survey = Survey.from_core(self._survey)
            examples = survey.holds_examples and not survey.strangers
            schema, opaque = (survey.schema() | declared.features, None) if examples else ({}, self._looks)
        class_names = {name: classes for name, classes in declared.class_names.items() if name in schema}
        return Manifest(schema, self.finish(), self._folder.compression, class_names, opaque=opaque)

    def warn_of_unused(self, manifest: Manifest) -> None:
        for option, names in (("cast", self._declared.cast), ("class_names", self._declared.class_names)):
            for name in sorted(names.keys() - manifest.schema.keys()):
                if manifest.records:
                    warn(
                        f"{option} had no effect: {no_such_feature(name, manifest.schema, 'the records written')}"
                    )
