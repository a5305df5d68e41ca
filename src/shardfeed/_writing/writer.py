"""The Writer: a dataset from records or batches, as they come."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Self

from .. import _core
from .._arrays import Array, column_bytes
from .._base.errors import RowError, SchemaError, UsageError, no_such_feature, warn
from .._base.threads import Pool, thread_count
from .._base.units import parse_bytes
from .._catalog.destination import Destination
from .._catalog.manifest import Manifest, ShardEntry
from .._schema.dtypes import DType, as_dtype
from .._schema.encode import encode
from .._schema.specs import Schema, expect_distinct_keys
from .._sources.base import JOB_BYTES, SourceRows
from .._sources.builder import Builder
from .._storage.files import PathLike, StorageOptions
from .._storage.paths import store_for
from .._tfrecord.sink import DEFAULT_SHARD_BYTES, ShardSink, checked_compression

_MOST_PENDING_RECORDS = 4096


def checked_cast(cast: Mapping[str, Any] | None) -> dict[str, DType]:
    if not isinstance(cast, Mapping | None):
        raise UsageError(f"cast maps features to types, as in {{'price': 'float32'}}, not {cast!r}.")
    return {name: as_dtype(dtype) for name, dtype in (cast or {}).items()}


class Writer:
    """Writes a dataset to the folder `dest`, learning its schema from what is written.

    The dataset exists once the `with` block ends without an exception, or `close` is called. A feature may
    vary in shape, or be absent or None; it then reads back ragged. `cast` maps features to the types to
    store them as. One thread at a time may use it.
    """

    __module__ = "shardfeed"

    def __init__(
        self,
        dest: PathLike,
        *,
        shard_bytes: int | str = DEFAULT_SHARD_BYTES,
        compression: str | None = None,
        overwrite: bool = False,
        cast: Mapping[str, Any] | None = None,
        threads: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        settings = parse_bytes("shard_bytes", shard_bytes), checked_compression(compression)
        self._cast = checked_cast(cast)
        self._builder, self._entries = Builder(self._cast), list[ShardEntry]()
        self._sink: ShardSink | None = None
        self._exit = contextlib.ExitStack()
        self._pool = self._exit.enter_context(Pool(thread_count(threads)))
        self._destination = self._exit.enter_context(
            Destination(*store_for(dest, storage_options), overwrite, None)
        )
        self._folder = self._destination.shard_folder(*settings)
        self._state = "open"

    def write(self, record: Mapping[str, Any]) -> None:
        """Add one record: a dict of numbers, strings and arrays."""
        self._expect_open()
        self._builder.add(record)
        if self._builder.pending >= _MOST_PENDING_RECORDS or self._builder.pending_bytes >= JOB_BYTES:
            self._flush()

    def write_batch(self, batch: Mapping[str, Any]) -> None:
        """Add many records: a dict of arrays of one length. Far faster than `write`."""
        self._expect_open()
        self._flush()
        self._write_rows(*self._builder.add_batch(batch))

    def close(self) -> None:
        """Finish the dataset."""
        if self._state == "closed":
            return
        self._expect_open()
        self._flush()
        with self._failing_for_good():
            schema = self._builder.schema()
            if self._sink is not None or not self._entries:
                self._entries.append(self._open_sink().finish())
            self._destination.commit(Manifest(schema, self._entries, self._folder.compression))
        self._state = "closed"
        self._exit.close()
        for name in self._cast.keys() - schema.keys() if self._builder.count else ():
            warn(f"cast had no effect: {no_such_feature(name, schema, 'the records written')}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon(error)

    def _expect_open(self) -> None:
        if self._state != "open":
            raise UsageError(f"The Writer for {self._destination.name} has {self._state}. Start another.")

    def _abandon(self, error: BaseException) -> None:
        if self._state == "open":
            self._state = "failed"
            if self._sink is not None:
                self._sink.discard()
            self._exit.__exit__(type(error), error, None)

    @contextlib.contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        """Accepted records may be lost by an error in here, so the dataset must not be finished after one."""
        try:
            yield
        except BaseException as error:
            self._abandon(error)
            raise

    def _flush(self) -> None:
        if count := self._builder.pending:
            with self._failing_for_good():
                self._write_rows(self._builder.take(), count)

    def _write_rows(self, rows: SourceRows, count: int) -> None:
        with self._failing_for_good():
            schema = {name: spec for name, spec in self._builder.schema().items() if name in rows.columns}
            expect_distinct_keys(self._builder.schema())
            step = max(JOB_BYTES * count // max(sum(map(column_bytes, rows.columns.values())), 1), 1)
            first = self._builder.count - count
            jobs = [
                functools.partial(_encoded, schema, rows, slice(start, min(start + step, count)), first)
                for start in range(0, count, step)
            ]
            for data, offsets in self._pool.map(jobs) if len(jobs) > 1 else (job() for job in jobs):
                self._append(data, offsets)

    def _append(self, data: Array, offsets: Array) -> None:
        while len(offsets) > 1:
            sink = self._open_sink()
            room = self._folder.shard_bytes - sink.data_bytes
            fitting = max(int(offsets.searchsorted(offsets[0] + room, "right")) - 1, 0 if sink.records else 1)
            sink.add(data, offsets[: fitting + 1])
            offsets = offsets[fitting:]
            if len(offsets) > 1:
                self._entries.append(sink.finish())
                self._sink = None

    def _open_sink(self) -> ShardSink:
        if self._sink is None:
            self._sink = ShardSink(self._folder, len(self._entries), self._pool)
        return self._sink


def _encoded(schema: Schema, rows: SourceRows, part: slice, first_record: int) -> tuple[Array, Array]:
    columns = {name: column[part] for name, column in rows.columns.items()}
    present = {name: mask[part] for name, mask in rows.present.items()}
    try:
        frames: _core.Frames = encode(schema, columns, present, part.stop - part.start)
    except RowError as error:
        raise SchemaError(f"Record {first_record + part.start + error.row}: {error.problem}") from None
    return frames.packed(), frames.offsets()
