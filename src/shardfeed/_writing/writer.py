"""The Writer: a dataset from records or batches, as they come."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

from .._base.errors import UsageError, no_such_feature, warn
from .._base.threads import Pool, thread_count
from .._base.units import parse_bytes
from .._catalog.destination import Destination
from .._catalog.manifest import Manifest
from .._schema.dtypes import DType, as_dtype
from .._schema.specs import expect_distinct_keys
from .._sources.base import JOB_BYTES, SourceRows
from .._sources.builder import Builder
from .._storage.files import PathLike, StorageOptions
from .._storage.paths import store_for
from .._tfrecord.sink import DEFAULT_SHARD_BYTES, checked_compression
from .shards import ShardWriter, encoding_jobs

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
        self._builder = Builder(self._cast)
        self._exit = contextlib.ExitStack()
        self._pool = self._exit.enter_context(Pool(thread_count(threads)))
        self._destination = self._exit.enter_context(
            Destination(*store_for(dest, storage_options), overwrite, None)
        )
        self._folder = self._destination.shard_folder(*settings)
        self._shards = self._exit.enter_context(ShardWriter(self._folder, self._pool, settings[0]))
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
            self._destination.commit(Manifest(schema, self._shards.finish(), self._folder.compression))
        self._state = "closed"
        self._exit.close()
        if self._builder.count:
            for name in self._cast.keys() - schema.keys():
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
            jobs = list(encoding_jobs(schema, rows, count, self._builder.count - count))
            for frames in self._pool.map(jobs) if len(jobs) > 1 else (job() for job in jobs):
                self._shards.add(*frames)
