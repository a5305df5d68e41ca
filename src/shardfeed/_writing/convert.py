"""`convert`: from any source to a finished dataset."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

from .. import _core
from .._base.errors import SourceError, UsageError, no_such_feature, warn, whole_number
from .._base.executor import Executor
from .._base.progress import Progress
from .._base.threads import Pool, thread_count
from .._base.units import MiB, counted, parse_bytes
from .._catalog.destination import Destination, refuse_existing
from .._catalog.manifest import FORMAT_VERSION, MANIFEST, Manifest
from .._dataset.dataset import Dataset, records_of
from .._dataset.opening import open as open_dataset
from .._schema.dtypes import DType
from .._sources.base import SourceContext, fingerprint_of
from .._sources.values import flattened
from .._storage.files import PathLike, StorageOptions, Store, join
from .._storage.paths import store_for
from .._tfrecord.sink import DEFAULT_SHARD_BYTES, checked_compression
from .datasets import DatasetSource
from .engines import executor_for
from .plan import Encoder, Plan, Written
from .recognize import recognize
from .writer import Writer, checked_cast

# Shuffling on disk takes two passes. The first writes runs of this size, each permuted in memory. The second
# fills each window with a block from every stretch of those, and permutes again.
_RUN_BYTES = 64 * MiB


def convert(
    source: Any,
    dest: PathLike,
    *,
    shard_bytes: int | str = DEFAULT_SHARD_BYTES,
    compression: str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    engine: str = "local",
    select: Sequence[str] | None = None,
    cast: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Write `source` to the folder `dest` as TFRecord shards of about `shard_bytes`, and open them.

    `source` is a path, glob or list of paths; a mapping of names to array-likes; a table; an iterable of
    dicts; a Dataset; an `ImageFolder` or a `Csv`. Without `shuffle`, record `i` is row `i` of the source.
    `select` names the features to keep, and `cast` maps features to the types to store them as.
    After an interruption, the same call carries on from the finished shards.
    """
    context = SourceContext(storage_options, thread_count(threads), progress, checked_select(select))
    conversion = Conversion(
        context,
        parse_bytes("shard_bytes", shard_bytes),
        checked_compression(compression),
        whole_number("seed", seed, 0) if shuffle else None,
        executor_for(engine),
        checked_cast(cast),
    )
    dataset = conversion.run(source, dest, overwrite)
    if conversion.skipped:
        warn("\n  ".join([f"Skipped {counted(len(conversion.skipped), 'row')}:", *conversion.skipped]))
    return dataset


def checked_select(select: Sequence[str] | None) -> tuple[str, ...] | None:
    names = None if select is None else (select,) if isinstance(select, str) else tuple(dict.fromkeys(select))
    if names == ():
        raise UsageError("select needs at least one feature's name.")
    return names


@dataclass
class Conversion:
    """The checked options of one conversion and, once it has run, what a summary needs."""

    context: SourceContext
    shard_bytes: int
    compression: str | None
    seed: int | None  # None for no shuffle.
    executor: Executor
    cast: Mapping[str, DType]
    skipped: list[str] = field(default_factory=list)
    resumed: int = 0

    def run(self, given: Any, dest: PathLike, overwrite: bool) -> Dataset:
        store, folder = store_for(dest, self.context.storage_options)
        refuse_existing(store, folder, overwrite)  # Before a survey of the source that may take long.
        try:
            self._convert(given, store, folder, overwrite)
        finally:
            _core.empty_pool()
        return open_dataset(folder, storage_options=self.context.storage_options)

    def _convert(self, given: Any, store: Store, folder: str, overwrite: bool) -> None:
        source = recognize(given, self.context)
        if source is None and not self.executor.local:
            raise UsageError("An iterable can only be consumed in one process. Use engine='local' for it.")
        if source is None and self.seed is None:
            self._write_records(given, folder, self.shard_bytes, self.compression, overwrite)
            return
        encoder = None if source is None else Encoder(source, self.context.select, self.cast)
        plan = None
        if encoder is not None and encoder.source.fingerprint is not None:
            options = (
                self.shard_bytes,
                self.compression,
                self.seed,
                encoder.schema,
                dict(encoder.source.class_names),
            )
            plan = fingerprint_of([], FORMAT_VERSION, encoder.source.fingerprint, *options)
        with Destination(store, folder, overwrite, plan) as destination:
            if destination.complete:
                return
            if encoder is None:
                self._write_records(given, join(destination.work, "records"), _RUN_BYTES, None, False)
                encoder = self._reread(join(destination.work, "records"), None)
            if self.seed is not None:
                runs = join(destination.work, "runs")
                if store.file(join(runs, MANIFEST)) is None:
                    with Destination(store, runs, False, plan) as first_pass:
                        self._write(encoder, first_pass, _RUN_BYTES, None, self.seed, destination)
                encoder = self._reread(runs, self.seed)
            self._write(encoder, destination, self.shard_bytes, self.compression, None, destination)

    def _reread(self, folder: str, seed: int | None) -> Encoder:
        records = records_of(open_dataset(folder, storage_options=self.context.storage_options))
        return Encoder(DatasetSource(records, None, seed), None, {})

    def _write(
        self,
        encoder: Encoder,
        destination: Destination,
        shard_bytes: int,
        compression: str | None,
        permute_seed: int | None,
        final: Destination,
    ) -> None:
        source, done = encoder.source, destination.receipts()
        rows_per_shard = max(math.floor(shard_bytes / max(encoder.record_bytes(), 1)), 1)
        plan = Plan(encoder, destination.shard_folder(shard_bytes, compression), rows_per_shard, permute_seed)
        self.resumed += len(done)
        todo = [number for number in range(plan.shards) if number not in done]
        label = "Shuffling" if self.seed is not None and permute_seed is None else "Converting"
        with Progress(
            label, sum(len(plan.rows_of(number)) for number in todo), show=self.context.progress
        ) as bar:
            for number, entry, skipped in self._execute(plan, todo, bar):
                destination.save_receipt(number, entry, skipped)
                done[number] = entry, skipped
        source.check()
        self.skipped = final.note_skipped([row for number in range(plan.shards) for row in done[number][1]])
        class_names = {
            name: classes for name, classes in source.class_names.items() if name in encoder.schema
        }
        entries, shuffled = [done[number][0] for number in range(plan.shards)], self.seed is not None
        destination.commit(
            Manifest(
                encoder.schema, entries, compression, class_names, shuffled, source.opaque, source.sampled
            )
        )

    def _execute(self, plan: Plan, numbers: list[int], bar: Progress) -> Iterator[Written]:
        if self.executor.local:
            with Pool(self.context.threads) as pool:
                for number in numbers:
                    yield plan.write(number, pool, bar.advance)
            return
        groups = [[number] for number in numbers] if plan.encoder.source.seekable else [numbers]
        for group in self.executor.run(functools.partial(plan.write_all, group) for group in groups):
            for written in group:
                bar.advance(len(plan.rows_of(written.number)))
                yield written

    def _write_records(
        self, records: Iterable[Any], folder: str, shard_bytes: int, compression: str | None, overwrite: bool
    ) -> None:
        context, seen = self.context, dict[str, None]()
        writer = Writer(
            folder,
            shard_bytes=shard_bytes,
            compression=compression,
            overwrite=overwrite,
            cast=self.cast,
            threads=context.threads,
            storage_options=context.storage_options,
        )
        with (
            writer,
            Progress(
                "Converting", len(records) if isinstance(records, Sized) else None, show=context.progress
            ) as bar,
        ):
            pending = iter(records)
            if not (first := list(itertools.islice(pending, 1))) and not isinstance(records, Sized):
                raise SourceError("The iterable gave no records. A generator can be consumed only once.")
            for record in itertools.chain(first, pending):
                if context.select is not None and isinstance(record, Mapping):
                    features = flattened(record)
                    seen |= dict.fromkeys(features)
                    record = {name: features[name] for name in context.select if name in features}
                writer.write(record)
                bar.advance(1)
            for name in context.select or ():
                if seen and name not in seen:
                    raise no_such_feature(name, seen, "the records")
