"""`convert`: from any source to a finished dataset."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from numpy.typing import DTypeLike

from .. import __version__, _core
from .._base.errors import SourceError, UsageError, warn, whole_number
from .._base.executor import Executor
from .._base.progress import Progress, is_watched
from .._base.threads import Pool, thread_count
from .._base.units import MiB, counted
from .._catalog.destination import Destination, Target
from .._catalog.manifest import WORK_FOLDER, Manifest
from .._dataset.dataset import Dataset, rows_of
from .._dataset.opening import open_dataset
from .._dataset.splitting import would_overlap
from .._loading.options import Transform, transform_list
from .._schema.codec import codec_of
from .._schema.dtypes import DType
from .._schema.roles import as_drawn
from .._schema.specs import Json, Spec
from .._sources.base import Source, SourceContext, SourceOptions, fingerprint_of
from .._sources.declared import Declared
from .._storage.files import PathLike, StorageOptions, join
from .._storage.locking import LOCK_NAME
from .._tfrecord.sink import DEFAULT_SHARD_BYTES
from .computed import ComputedView
from .datasets import DatasetSource
from .encoder import Encoder
from .engines import executor_for, executor_for_functions
from .functions import Unknown
from .plan import ShardPlan
from .recipe import Recipe
from .recognize import recognize, stored_records
from .records import RecordWriter
from .shrinking import Shrunk
from .transformed import Transformed
from .unclosed import free_folder
from .views import ViewSource

# Shuffling on disk takes two passes. The first writes runs of this size, each permuted in memory. The second
# fills each window with a block from every stretch of those, and permutes again.
_RUN_BYTES = 64 * MiB
_MOST_LEFT_OUT_SHOWN = 10

# A survey looks through a source to learn its rows and schema. It can be slow, so it is put off until it is needed.
Survey = Callable[[], Source | Iterable[Any]]


class SupportsIndexing(Protocol):
    """An array, a table, a group of arrays, or another library's dataset."""

    def __getitem__(self, key: Any, /) -> object: ...


class SupportsToTable(Protocol):
    """One of pyarrow's datasets or scanners."""

    def to_table(self) -> object: ...


Convertible: TypeAlias = (
    "PathLike | Dataset | SourceOptions | Iterable[object] | SupportsIndexing | SupportsToTable"
)


def convert(
    source: Convertible,
    dest: PathLike,
    *,
    shard_bytes: int | str = DEFAULT_SHARD_BYTES,
    compression: str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    append: bool = False,
    engine: Literal["local", "ray"] = "local",
    select: Sequence[str] | None = None,
    split: str | None = None,
    cast: Mapping[str, DTypeLike] | None = None,
    features: Mapping[str, Spec] | None = None,
    class_names: Mapping[str, Sequence[str]] | None = None,
    transform: Transform | Sequence[Transform] | None = None,
    batch_size: int | None = None,
    processes: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Write `source` to the folder `dest` as TFRecord shards, and open them.

        ds = sf.convert({"image": images, "label": labels}, "data/")
        ds = sf.convert("sales.csv", "sales/", cast={"price": "float32"}, shuffle=True)

    The same call again finds the dataset done, waits for another process that is making it, or carries on from
    the shards that an interrupted one finished.

    Args:
        source: A path, glob or list of paths; a mapping of names to arrays; a table; an iterable of dicts, or anything
            with a length and indexing; a Dataset; an `ImageFolder` or a `Csv`.
        shard_bytes: About how large a shard is, as a number or as text such as "256MB".
        compression: "gzip", or None for plain shards.
        shuffle: Whether to store the rows in a random order, drawn from `seed`. Otherwise record `i` is row `i`.
        overwrite: Whether to replace a dataset that is in `dest`.
        append: Whether to add to a dataset that is in `dest`.
        engine: "ray" spreads the work over a Ray cluster, and writes the same bytes.
        select: The names of the features to read.
        split: The split to read, of a folder that has several.
        transform: A function `(batch, rng) -> batch`, or a list of them, that changes the rows on their way in.
        cast: The type to store a feature as, by its name. It applies after `transform`, as the next two do.
        features: The spec that a feature must fit, by its name.
        class_names: The classes of a label, by its name.
        batch_size: How many rows a transform, or the function of a mapped view, gets at a time.
        processes: How many processes run that function.
        threads: How many threads do all other work.
        progress: Whether to show a progress bar. By default there is one in a terminal or a notebook.
        storage_options: Credentials and other settings for a URL's store, as fsspec takes them.
    """
    conversion = Conversion(
        Target.of(dest, storage_options, shard_bytes, compression, overwrite, append),
        SourceContext(storage_options, thread_count(threads), progress, checked_select(select), split),
        Declared.of(cast, features, class_names),
        executor_for(engine),
        bool(shuffle),
        whole_number("seed", seed, 0) if shuffle or transform else 0,
        transform_list(transform),
        None if batch_size is None else whole_number("batch_size", batch_size, 1),
        executor_for_functions(engine, thread_count(threads), processes),
    )
    dataset = conversion.run(source)
    conversion.report_left_out()
    return dataset


def checked_select(select: Sequence[str] | None) -> tuple[str, ...] | None:
    """Give the names in `select`, each once. A lone string is one name."""
    if select is None:
        return None
    names = (select,) if isinstance(select, str) else tuple(dict.fromkeys(select))
    if not names:
        raise UsageError("select needs at least one feature's name.")
    return names


def _is_computed(source: object) -> bool:
    return isinstance(source, ViewSource) and source.is_computed


def _classes_for_text(source: Source, base: Manifest) -> dict[str, tuple[str, ...]]:
    """Give the classes of the labels that the dataset has as numbers, and the source as text."""
    return {
        name: classes
        for name, classes in base.class_names.items()
        if name in source.schema and codec_of(source.schema[name]).dtype is str
    }


def _refusal(target: Target, recipe: Recipe | None, why_unknown: str, found: Manifest) -> SourceError:
    """Make the error for a dataset that is in the way. `why_unknown` says why this call has no recipe."""
    advice = target.exists_error().advice
    if recipe is not None and found.made_from:
        return SourceError(
            f"{target.name} already holds a dataset, made with {recipe.differences(found.made_from[0])}.",
            advice,
        )
    why_unknown = why_unknown or "it does not say what it was made from"
    problem = f"{target.name} already holds a dataset, which may not be this one: {why_unknown}."
    return SourceError(problem, f"To use it as it is, call sf.open. {advice}")


@dataclass
class Conversion:
    """The checked options of one conversion and, once it has run, what a summary needs.

    The rows go through up to four stages. The last that is needed writes the dataset, and each earlier one writes a
    scratch dataset in the work folder, which is the source of the next.

        stage                  is needed for                      is done by
        learning the schema    an iterable, or a mapped view      `_write_learning_schema`
        transforming           `transform=`                       `_write_learning_schema`
        shuffled runs          `shuffle=True`                     `_write`
        planned shards         a shuffle, or if no other stage    `_write`
    """

    target: Target
    context: SourceContext
    declared: Declared
    executor: Executor
    shuffle: bool = False
    seed: int = 0
    transforms: Sequence[Transform] = ()
    batch_size: int | None = None
    function_executor: Executor = field(default_factory=Executor)
    # This is called with the estimated size of all records before any is written, and gives the progress bar's label.
    prepare: Callable[[int], str] = lambda size: "Converting"
    skipped: list[str] = field(default_factory=list)
    resumed: int = 0  # How many shards an interrupted call had finished.
    records_before: int = 0
    was_done: bool = False

    def run(self, given: Any, survey: Survey | None = None) -> Dataset:
        """Convert the source and open the dataset. A caller that may have surveyed it already passes its `survey`."""
        target = self.target
        free_folder(target.store.absolute(target.folder))
        if isinstance(given, Dataset):
            given = Dataset(rows_of(given).settled("convert"))
        try:
            self._run_once(given, survey or functools.cache(lambda: self.survey(given)))
        finally:
            _core.empty_pool()
        return open_dataset(target.folder, storage_options=self.context.storage_options)

    def report_left_out(self) -> None:
        """Tell a caller in Python of the rows that were skipped at its request, and of the files that were left out."""
        if self.skipped:
            warn("\n  ".join([f"Skipped {counted(len(self.skipped), 'row')}:", *self.skipped]))
        shows_progress = is_watched() if self.context.progress is None else self.context.progress
        if shows_progress and (lines := self.left_out()):
            print(*lines, sep="\n", file=sys.stderr)

    def left_out(self) -> list[str]:
        """Give the summary's lines about what the source held beside its data."""
        things = list(dict.fromkeys(self.context.left_out))
        lines = [f"Left out {thing}." for thing in things[:_MOST_LEFT_OUT_SHOWN]]
        if len(things) > len(lines):
            lines.append(f"Left out {len(things) - len(lines):,} more.")
        return lines

    def _run_once(self, given: Any, survey: Survey) -> None:
        """Convert unless that is done already.

        Of several processes with one recipe, one converts and the others wait.
        """
        target = self.target
        recipe: Recipe | None = None
        why_unknown = ""
        try:
            recipe = self.recipe(given, survey)
        except Unknown as unknown:
            why_unknown = str(unknown)
        before = target.manifest()
        if self._finds_done(recipe, why_unknown, before):
            self._tidy()
            return
        with target.locked(recipe.text if recipe else ""):
            was_cut_short = Destination(target, None).settle()
            now = target.manifest()
            if self._finds_done(recipe, why_unknown, now, is_new=was_cut_short or now != before):
                return
            self._convert(survey(), given if isinstance(given, Shrunk) else None, recipe)

    def recipe(self, given: Any, survey: Survey) -> Recipe:
        """Hash all that decides the result.

        A source or a transform that cannot be recognised again raises `Unknown`.
        """
        target, context = self.target, self._source_context()
        shrunk = None
        if isinstance(given, Shrunk):
            shrunk = repr(given)
            given = given.given
        is_batched = self.transforms or (isinstance(given, Dataset) and rows_of(given).functions)
        layout = target.shard_bytes, target.compression, target.append, self.shuffle, self.seed
        reading = context.select, context.split, shrunk, self.batch_size if is_batched else None
        return Recipe.of(given, context, (layout, reading, self.declared), list(self.transforms), survey)

    def _finds_done(
        self, recipe: Recipe | None, why_unknown: str, found: Manifest | None, is_new: bool = False
    ) -> bool:
        """Say whether the dataset that was `found` is this call's result, and refuse one that is in the way.

        `is_new` says that it was finished since this call began.
        """
        target = self.target
        if found is None:
            return False
        if recipe is not None:
            # Equal values may well be meant twice, as the same files hardly are.
            repeats = target.overwrite or (target.append and not recipe.is_of_files)
            is_latest = is_new and found.made_from[-1:] == (recipe.text,)
            self.was_done = is_latest if repeats else recipe.text in found.made_from
        if not (self.was_done or target.overwrite or target.append):
            raise _refusal(target, recipe, why_unknown, found)
        return self.was_done

    def _tidy(self) -> None:
        """Remove what a kill left just after the commit, if that can be done at once."""
        store, folder = self.target.store, self.target.folder
        with suppress(SourceError):
            if store.list(join(folder, WORK_FOLDER)) is not None or store.file(join(folder, LOCK_NAME)):
                with self.target.locked():
                    Destination(self.target, None).settle()

    def _source_context(self) -> SourceContext:
        folder = self.target.store.absolute(self.target.folder)
        return dataclasses.replace(self.context, destination=folder, json_names=self.declared.json_names)

    def survey(self, given: Any) -> Source | Iterable[Any]:
        """Look through what the user gave.

        The result is a `Source`, or an iterable whose schema shows as it is read.
        """
        base = self.target.manifest() if self.target.append and not self.transforms else None
        context = dataclasses.replace(self._source_context(), stored_types=self._stored_types(base))
        features = {} if self.transforms else self.declared.features
        source = recognize(given.given if isinstance(given, Shrunk) else given, context, features)
        if base is not None and isinstance(source, Source) and not _is_computed(source):
            self.declared = self.declared.with_defaults({}, _classes_for_text(source, base))
        return source

    def _stored_types(self, base: Manifest | None) -> dict[str, DType]:
        """Give the types of the features that are stored as the source gives them, with no cast or numbering."""
        if base is None:
            return {}
        changed = {*self.declared.cast, *self.declared.class_names, *base.class_names}
        codecs = {name: codec_of(spec) for name, spec in base.schema.items() if name not in changed}
        return {name: codec.dtype for name, codec in codecs.items() if codec.plain}

    def _convert(self, source: Source | Iterable[Any], shrunk: Shrunk | None, recipe: Recipe | None) -> None:
        """Run the stages that the class's docstring lists."""
        if not self.executor.local and not isinstance(source, Source):
            raise UsageError("An iterable can only be consumed in one process.", "Use engine='local' for it.")
        # An iterable, or a view that calls a function, shows its schema only as it is read.
        encoder = self._encoder(source) if isinstance(source, Source) and not _is_computed(source) else None
        if shrunk is not None and encoder is not None:
            shrunk.apply(encoder, self.declared.features)
        plan = None if self.transforms or encoder is None else self._fingerprint(encoder)
        copied = isinstance(source, DatasetSource) and not self.transforms
        features = (self.declared if copied else self.declared.for_writing()).stated
        with Destination(self.target, plan, features) as final:
            final.recipe = recipe.text if recipe else None
            if isinstance(source, DatasetSource | ViewSource):
                final.overlaps = functools.partial(would_overlap, source.view)
            self.records_before = final.base.records if final.base else 0
            if encoder is None:
                encoder = self._write_learning_schema(
                    source, final, last=not (self.shuffle or self.transforms)
                )
            if encoder is not None and self.transforms:
                encoder = self._write_learning_schema(encoder, final, last=not self.shuffle)
            if encoder is None:
                return
            if final.base is not None:
                encoder.append_to(final.base, final.name)
            if self.shuffle:
                runs = Destination(self._scratch_target(final, "runs"), plan)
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
        """Give what is declared of the transforms' input: only JSON that is kept whole, as it must be from the start.

        All else that the user declared is about their results.
        """
        return Declared(features=dict.fromkeys(sorted(self.declared.json_names.intersection(names)), Json()))

    def _fingerprint(self, encoder: Encoder) -> str | None:
        """Hash all that decides the shards' bytes, so that a later call can carry on. None means that it cannot."""
        if encoder.source.fingerprint is None:
            return None
        target = self.target
        seed = self.seed if self.shuffle else None
        layout = target.shard_bytes, target.compression, target.append, seed
        features = encoder.schema, dict(encoder.source.class_names), encoder.class_names, encoder.rewrite
        # Another release may make other bytes from the same source, so it does not carry this one's work on.
        return fingerprint_of([], __version__, encoder.source.fingerprint, layout, features)

    def _scratch_target(self, final: Destination, name: str) -> Target:
        return Target(final.store, join(final.work, name), _RUN_BYTES)

    def _write_learning_schema(self, given: Any, final: Destination, last: bool) -> Encoder | None:
        """Write an iterable, a mapped view or the transforms' results, whose schema shows only as they come.

        The `last` stage commits the dataset and gives None. Any other gives the encoder for the next stage.
        """
        context = self.context
        name = "transformed" if isinstance(given, Encoder) else "records"
        place = nullcontext(final) if last else Destination(self._scratch_target(final, name), None)
        declared, base = self.declared, final.base
        executor = self.function_executor
        if self.transforms and not isinstance(given, Encoder):
            names = given.view.schema if isinstance(given, ViewSource) else declared.features
            declared, base = self._before_transforms(names), None
        with place as destination, Pool(context.threads) as pool:
            if isinstance(given, Encoder):
                transformed = Transformed(given, self.transforms, self.seed, self.batch_size)
                self.skipped = transformed.write(
                    destination, pool, executor, declared, base, context.progress
                )
            elif isinstance(given, ViewSource):
                computed = ComputedView(given, self.batch_size)
                computed.write(destination, pool, executor, declared, base, context.progress)
            else:
                with RecordWriter(destination.shard_folder, pool, declared, base) as writer:
                    writer.accept_all(given, context)
                    writer.commit(destination.commit)
        return None if last else self._reread(destination)

    def _reread(self, written: Destination, seed: int | None = None) -> Encoder:
        """Make a scratch dataset the source of the next stage. With a `seed`, it is read in a shuffled order."""
        records = stored_records([written.folder], SourceContext(self.context.storage_options), {})
        return Encoder(DatasetSource(records, None, seed), None, Declared())

    def _write(self, encoder: Encoder, destination: Destination, final: Destination) -> None:
        """Write the planned shards that `destination` still lacks, and commit it.

        It is the `final` one, or else holds the runs of a shuffle.
        """
        source, folder = encoder.source, destination.shard_folder
        done = destination.receipts()
        record_bytes = max(encoder.record_bytes(folder.shard_bytes), 1)
        shard_rows = max(int(folder.shard_bytes / record_bytes), 1)
        plan = ShardPlan(encoder, folder, shard_rows, None if destination is final else self.seed)
        self.resumed += len(done.entries)
        is_shuffling = self.shuffle and destination is final
        label = "Shuffling" if is_shuffling else self.prepare(int(record_bytes * source.rows))
        rows = len(plan.rows_of(done.next_planned, plan.planned_shards))
        with Progress(label, rows, show=self.context.progress) as bar:
            if self.executor.local:
                results = plan.write(done, self.context.threads, bar.advance)
            else:
                results = plan.spread(done, self.executor, join(destination.work, "uneven"))
            entries, skipped = list(done.entries), list(done.skipped)
            planned = done.next_planned
            with closing(results):
                for written in results:
                    if not self.executor.local:  # A local plan moves the bar itself, after each job.
                        bar.advance(len(plan.rows_of(planned, written.next_planned)))
                    destination.save_receipts(len(entries), written)
                    entries += written.entries
                    skipped += written.skipped
                    planned = written.next_planned
        source.check()
        self.skipped = final.note_skipped(skipped or self.skipped)
        shuffled = self.shuffle or (isinstance(source, DatasetSource) and source.stays_shuffled)
        facts = encoder.class_names, shuffled, source.opaque, source.sampled
        manifest = Manifest(
            as_drawn(encoder.schema), entries, folder.compression, *facts, foreign=source.foreign
        )
        destination.commit(manifest)
