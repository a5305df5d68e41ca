"""`convert`: from any source to a finished dataset."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from typing import Any

from .. import __version__, _core
from .._base.errors import UsageError, warn, whole_number
from .._base.executor import Executor
from .._base.progress import Progress, is_watched
from .._base.threads import Pool, thread_count
from .._base.units import MiB, counted
from .._catalog.destination import Destination, Target
from .._catalog.manifest import Manifest
from .._dataset.dataset import Dataset, rows_of
from .._dataset.opening import open_dataset
from .._dataset.splitting import would_overlap
from .._loading.options import Transform, transform_list
from .._schema.binding import bound
from .._schema.codec import codec_of
from .._schema.dtypes import DType
from .._schema.roles import as_drawn
from .._schema.specs import Json, Spec
from .._sources.base import Source, SourceContext, fingerprint_of
from .._sources.declared import Declared
from .._storage.files import PathLike, StorageOptions, join
from .._tfrecord.sink import DEFAULT_SHARD_BYTES
from .datasets import DatasetSource
from .encoder import Encoder
from .engines import executor_for
from .meaning import Meaning
from .plan import Plan
from .recognize import recognize, stored_records
from .records import RecordWriter
from .shrinking import Shrunk
from .transformed import Transformed
from .views import ViewSource

# Shuffling on disk takes two passes. The first writes runs of this size, each permuted in memory. The second
# fills each window with a block from every stretch of those, and permutes again.
_RUN_BYTES = 64 * MiB
_MOST_LEFT_OUT_SHOWN = 10


def convert(
    source: Any,
    dest: PathLike,
    *,
    shard_bytes: int | str = DEFAULT_SHARD_BYTES,
    compression: str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    append: bool = False,
    engine: str = "local",
    select: Sequence[str] | None = None,
    split: str | None = None,
    cast: Mapping[str, Any] | None = None,
    features: Mapping[str, Spec] | None = None,
    class_names: Mapping[str, Sequence[str]] | None = None,
    transform: Transform | Sequence[Transform] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Write `source` to the folder `dest` as TFRecord shards of about `shard_bytes`, and open them.

    `source` is a path, glob or list of paths; a mapping of names to array-likes; a table; an iterable of
    dicts, or anything with a length and indexing; a Dataset; an `ImageFolder` or a `Csv`.
    Without `shuffle`, record `i` is row `i` of the source. `append` adds to the dataset in `dest`.
    `select` names the features to read, and `split` the part of a folder. `transform(batch, rng)` changes them.
    `cast` then gives the types to store features as, `features` their specs, and `class_names` their classes.
    After an interruption, the same call carries on from the finished shards.
    """
    conversion = Conversion(
        Target.of(dest, storage_options, shard_bytes, compression, overwrite, append),
        SourceContext(storage_options, thread_count(threads), progress, checked_select(select), split),
        Declared.of(cast, features, class_names),
        executor_for(engine),
        bool(shuffle),
        whole_number("seed", seed, 0) if shuffle or transform else 0,
        transform_list(transform),
    )
    dataset = conversion.run(source)
    if conversion.skipped:
        warn("\n  ".join([f"Skipped {counted(len(conversion.skipped), 'row')}:", *conversion.skipped]))
    if (is_watched() if progress is None else progress) and (lines := conversion.left_out()):
        print(*lines, sep="\n", file=sys.stderr)
    return dataset


def checked_select(select: Sequence[str] | None) -> tuple[str, ...] | None:
    names = None if select is None else (select,) if isinstance(select, str) else tuple(dict.fromkeys(select))
    if names == ():
        raise UsageError("select needs at least one feature's name.")
    return names


def _classes_for_text(source: Source, base: Manifest) -> dict[str, tuple[str, ...]]:
    """The classes of the labels that the dataset has as numbers, and the source as text."""
    return {
        name: classes
        for name, classes in base.class_names.items()
        if name in source.schema and codec_of(source.schema[name]).dtype is str
    }


@dataclass
class Conversion:
    """The checked options of one conversion and, once it has run, what a summary needs."""

    target: Target
    context: SourceContext
    declared: Declared
    executor: Executor
    shuffle: bool
    seed: int
    transforms: Sequence[Transform] = ()
    skipped: list[str] = field(default_factory=list)
    resumed: int = 0
    records_before: int = 0

    def run(self, given: Any) -> Dataset:
        target = self.target
        target.refuse_existing()  # Before a survey of the source that may take long.
        if isinstance(given, Dataset):
            given = Dataset(rows_of(given).settled("convert"))
        try:
            folder, json_names = target.store.absolute(target.folder), self.declared.json_names
            base = target.manifest() if target.append and not self.transforms else None
            context = dataclasses.replace(
                self.context, destination=folder, json_names=json_names, stored_types=self._stored_types(base)
            )
            shrunk = given if isinstance(given, Shrunk) else None
            features = {} if self.transforms else self.declared.features
            source = recognize(shrunk.given if shrunk else given, context, features)
            if base is not None and isinstance(source, Source):
                self.declared = self.declared.with_defaults({}, _classes_for_text(source, base))
            self._convert(source, shrunk)
        finally:
            _core.empty_pool()
        return open_dataset(target.folder, storage_options=self.context.storage_options)

    def left_out(self) -> list[str]:
        """The summary's lines about what the source held beside its data."""
        things = list(dict.fromkeys(self.context.left_out))
        lines = [f"Left out {thing}." for thing in things[:_MOST_LEFT_OUT_SHOWN]]
        if len(things) > len(lines):
            lines.append(f"Left out {len(things) - len(lines):,} more.")
        return lines

    def _stored_types(self, base: Manifest | None) -> dict[str, DType]:
        """The types of the features that are stored as the source gives them, with no cast or numbering."""
        if base is None:
            return {}
        changed = {*self.declared.cast, *self.declared.class_names, *base.class_names}
        codecs = {name: codec_of(spec) for name, spec in base.schema.items() if name not in changed}
        return {name: codec.dtype for name, codec in codecs.items() if codec.plain}

    def _convert(self, source: Source | Iterable[Any], shrunk: Shrunk | None) -> None:
        if not self.executor.local and not isinstance(source, Source):
            raise UsageError("An iterable can only be consumed in one process.", "Use engine='local' for it.")
        if not self.executor.local and self.transforms:
            advice = "Use engine='local', or map_batches between shardfeed.ray's read and write."
            raise UsageError("A conversion with a transform runs in one process.", advice)
        encoder = self._encoder(source) if isinstance(source, Source) else None
        if shrunk is not None and encoder is not None:
            shrunk.apply(encoder, self.declared.features)
        plan = None if self.transforms or encoder is None else self._fingerprint(encoder)
        copied = isinstance(source, DatasetSource) and not self.transforms
        features = (self.declared if copied else self.declared.for_writing()).stated
        with Destination(self.target, plan, features) as final:
            if final.complete:
                return
            if isinstance(source, DatasetSource | ViewSource):
                final.overlaps = functools.partial(would_overlap, source.view)
            self.records_before = final.base.records if final.base else 0
            if not isinstance(source, Source):
                encoder = self._pass(source, final, last=not (self.shuffle or self.transforms))
            if encoder is not None and self.transforms:
                encoder = self._pass(encoder, final, last=not self.shuffle)
            if encoder is None:
                return
            if final.base is not None:
                encoder.append_to(final.base, final.name)
            if self.shuffle:
                runs = Destination(self._aside(final, "runs"), plan)
                if runs.target.manifest() is None:
                    with runs:
                        self._write(encoder, runs, final)
                encoder = self._reread(runs, self.seed)
            self._write(encoder, final, final)

    def _encoder(self, source: Source) -> Encoder:
        if not self.transforms:
            return Encoder(source, self.context.select, self.declared)
        return Encoder(source, self.context.select, self._before_transforms(source.schema))

    def _before_transforms(self, names: Iterable[str]) -> Declared:
        """What is declared is for their results. But JSON that is kept whole must be so from the start."""
        return Declared(features=dict.fromkeys(sorted(self.declared.json_names.intersection(names)), Json()))

    def _fingerprint(self, encoder: Encoder) -> str | None:
        if encoder.source.fingerprint is None:
            return None
        target, seed = self.target, self.seed if self.shuffle else None
        layout = target.shard_bytes, target.compression, target.append, seed
        features = encoder.schema, dict(encoder.source.class_names), encoder.class_names, encoder.rewrite
        # Another release may make other bytes from the same source, so it does not carry this one's work on.
        return fingerprint_of([], __version__, encoder.source.fingerprint, layout, features)

    def _aside(self, final: Destination, name: str) -> Target:
        return Target(final.store, join(final.work, name), _RUN_BYTES)

    def _pass(self, given: Iterable[Any] | Encoder, final: Destination, last: bool) -> Encoder | None:
        """Write an iterable, or a transform's results. Unless that is all, they are the source of the next pass."""
        context, name = self.context, "transformed" if isinstance(given, Encoder) else "records"
        place = nullcontext(final) if last else Destination(self._aside(final, name), None)
        with place as destination, Pool(context.threads) as pool:
            if isinstance(given, Encoder):
                meaning = Meaning(given.schema, given.class_names, given.source.foreign)
                transforms = meaning.watching(bound(self.transforms, given.schema))
                self.skipped = Transformed(given, transforms, self.seed).write(
                    destination, pool, meaning.added_to(self.declared), final.base, context.progress
                )
            else:
                declared, base = self.declared, final.base
                if self.transforms:
                    declared, base = self._before_transforms(declared.features), None
                with RecordWriter(destination.shard_folder, pool, declared, base) as writer:
                    writer.accept_all(given, context)
                    writer.commit(destination.commit)
        return None if last else self._reread(destination)

    def _reread(self, written: Destination, seed: int | None = None) -> Encoder:
        records = stored_records([written.folder], SourceContext(self.context.storage_options), {})
        return Encoder(DatasetSource(records, None, seed), None, Declared())

    def _write(self, encoder: Encoder, destination: Destination, final: Destination) -> None:
        source, done, folder = encoder.source, destination.receipts(), destination.shard_folder
        piece_rows = max(int(folder.shard_bytes / max(encoder.record_bytes(), 1)), 1)
        plan = Plan(encoder, folder, piece_rows, None if destination is final else self.seed)
        self.resumed += len(done.entries)
        label = "Shuffling" if self.shuffle and destination is final else "Converting"
        rows = len(plan.rows_of(done.next_piece, plan.pieces))
        with Progress(label, rows, show=self.context.progress) as bar:
            if self.executor.local:
                results = plan.write(done, self.context.threads, bar.advance)
            else:
                results = plan.spread(done, self.executor, join(destination.work, "uneven"))
            entries, skipped, piece = list(done.entries), list(done.skipped), done.next_piece
            with closing(results):
                for written in results:
                    bar.advance(0 if self.executor.local else len(plan.rows_of(piece, written.next_piece)))
                    destination.save_receipts(len(entries), written)
                    entries += written.entries
                    skipped += written.skipped
                    piece = written.next_piece
        source.check()
        self.skipped = final.note_skipped(skipped or self.skipped)
        shuffled = self.shuffle or (isinstance(source, DatasetSource) and source.stays_shuffled)
        facts = encoder.class_names, shuffled, source.opaque, source.sampled
        manifest = Manifest(
            as_drawn(encoder.schema), entries, folder.compression, *facts, foreign=source.foreign
        )
        destination.commit(manifest)
