"""The Dataset: what users hold. Each view is imported when it is called, so that a program starts soon."""

from __future__ import annotations

import fnmatch
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from .. import _core
from .._arrays import Array, Batch, Column
from .._base.errors import UsageError, listing, whole_number
from .._base.threads import run_in_order
from .._base.units import MiB, counted, format_bytes, parse_bytes
from .._loading.loader import Loader
from .._loading.options import Names, Options, Transform, one_size, output_names, transform_list
from .._order.selection import BitMask, Listed, Selection, Span
from .._schema.binding import bound
from .._schema.budget import row_runs
from .._schema.rows import Rows
from .._schema.specs import Spec
from .records import Records

if TYPE_CHECKING:
    import numpy.typing as npt

    from .._loading.ranks import Group

_SHOWN_FEATURES = 30  # In a `repr`.
_SHOWN_CLASSES = 5


class Dataset:
    """Records with a schema and a length. It is immutable and picklable. Get one from `open` or `convert`.

        ds = sf.open("data/")
        train, validation = ds.split(0.9, 0.1)
        for batch in train.loader(32, shuffle=True):
            ...

    Methods that return a Dataset return a view, which copies no records.
    """

    __module__ = "shardfeed"

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def schema(self) -> dict[str, Spec]:
        """The spec of each feature, by name, as in `{"label": sf.Fixed("int64")}`."""
        return dict(self._rows.schema)

    @property
    def class_names(self) -> dict[str, list[str]]:
        """The names of the classes of each label feature that has them, as in `{"label": ["cat", "dog"]}`."""
        return {name: list(classes) for name, classes in self._rows.class_names.items()}

    def __repr__(self) -> str:
        records = self._rows
        size = f"{counted(records.footprint.shards, 'file')}, {format_bytes(records.footprint.stored_bytes)}"
        lines = [f"Dataset {listing([records.name])}: {counted(len(self), 'record')} (from {size})"]
        if isinstance(records, Records) and records.opaque:
            lines.append(f"  not Examples: {listing([records.opaque])}")
        for name, spec in list(records.schema.items())[:_SHOWN_FEATURES]:
            classes = records.class_names.get(name)
            named = "" if classes is None else f", classes: {listing(classes, _SHOWN_CLASSES)}"
            lines.append(f"  {listing([name])}: {spec!r}{named}")
        if len(records.schema) > _SHOWN_FEATURES:
            lines.append(f"  and {len(records.schema) - _SHOWN_FEATURES:,} more features")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from .._inspection.notebook import notebook_view

        return str(notebook_view(self._rows))

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice | list[int] | Array) -> Dataset: ...
    def __getitem__(self, key: Any) -> Any:
        """Return one record as a dict, or a Dataset for a slice, a list of ids or a boolean mask.

        For example:

            ds[0]["label"]
            first_thousand = ds[:1000]
        """
        if isinstance(key, slice):
            return self._picked(Span(range(len(self))[key]))
        if isinstance(key, str):
            raise UsageError(f"A Dataset is indexed by record. For one feature, use ds.select({key!r}).")
        if np.ndim(key) == 0:
            return {name: column[0] for name, column in self.read([operator.index(key)]).items()}
        if np.asarray(key).dtype == bool and np.shape(key) == (len(self),):
            return self._picked(BitMask(np.packbits(key, bitorder="little")))
        return self._picked(Listed(self._positions(key)))

    def _picked(self, selection: Selection) -> Dataset:
        from .views import pick

        return Dataset(pick(self._rows, selection))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield each record as a dict. A loader is far faster."""
        for span in row_runs(self._rows, MiB, 256):
            yield from self.__getitems__(span)

    def __getitems__(self, ids: Sequence[int]) -> list[dict[str, Any]]:
        """Return these records as dicts, from one read. PyTorch's `DataLoader` calls it for each batch."""
        batch = self.read(ids)
        records: list[dict[str, Any]] = [{} for _ in ids]
        for name, column in batch.items():
            for record, value in zip(records, column, strict=True):
                record[name] = value
        return records

    def _positions(self, ids: Any) -> Array:
        """Return any kind of ids as an int64 array, checked, with negative ones counted from the end."""
        if isinstance(ids, slice | range):
            span = range(len(self))[ids] if isinstance(ids, slice) else ids
            ids = np.arange(span.start, span.stop, span.step)
        given = np.asarray(list(ids) if isinstance(ids, Iterator) else ids)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise UsageError(
                f"Record ids are a list of integers, not {given.dtype} values of shape {given.shape}."
            )
        for extreme in (int(given.min(initial=0)), int(given.max(initial=0))):
            if given.size and not -len(self) <= extreme < len(self):
                raise IndexError(f"There is no record {extreme} in {self._rows.name}: it has {len(self):,}.")
        positions = given.astype(np.int64)
        positions[positions < 0] += len(self)
        return positions

    def read(self, ids: Iterable[int] | Array | slice) -> Batch:
        """Return these records, in this order, as a batch: a dict of arrays.

        For example:

            batch = ds.read([0, 5, 2])
        """
        return self._rows.read(self._positions(ids))

    def records(self) -> Iterator[bytes]:
        """Yield each record's payload as it is stored, in order and checksummed, whatever it holds.

        For example:

            examples = [tf.train.Example.FromString(payload) for payload in ds.records()]
        """
        records = records_of(self)

        def fetch(span: range) -> tuple[_core.Frames, Array]:
            positions = np.arange(span.start, span.stop)
            return records.fetch(positions), positions

        jobs = (functools.partial(fetch, span) for span in row_runs(records, 2 * MiB, 16384))
        for frames, positions in run_in_order(jobs, 2):
            yield from records.payloads(frames, positions)

    def select(self, *names: str) -> Dataset:
        """Keep only these features, or those that match a pattern. The others are not parsed.

        For example:

            ds.select("label", "steps/*")
        """
        if not (chosen := self._matching(names)):
            raise UsageError("select() needs at least one feature's name.")
        return Dataset(self._rows.select(chosen))

    def _matching(self, names: Sequence[Any]) -> list[str]:
        """Return the features that some names and patterns mean. They come one by one, or as one list.

        What matches nothing is kept, so that the caller refuses it by name.
        """
        if len(names) == 1 and isinstance(names[0], Iterable) and not isinstance(names[0], str):
            names = tuple(names[0])
        known = self._rows.schema
        found = []
        for name in names:
            is_pattern = isinstance(name, str) and name not in known
            matches = [one for one in known if fnmatch.fnmatchcase(one, name)] if is_pattern else []
            found += matches or [name]
        return found

    def column(self, name: str) -> Column:
        """Return one feature of every row, in memory, as a batch would hold it.

        For example:

            counts = np.bincount(ds.column("label"))
        """
        from .scans import read_column

        return read_column(self._rows, name)

    def filter(self, fn: Callable[[dict[str, Any]], npt.ArrayLike], *names: str) -> Dataset:
        """Keep the rows where `fn(batch)` is true.

            good = ds.filter(lambda batch: batch["score"] > 0.5, "score")

        `fn` is called now, and returns one truth for each row. If `names` are given, only those features are read.
        """
        from .filtering import filter_rows

        return Dataset(filter_rows(self._rows, fn, self._matching(names)))

    def map(self, fn: Callable[[dict[str, Any]], Mapping[str, object]], *names: str) -> Dataset:
        """Return the same rows, with the features that `fn(batch)` returns added or replaced.

        It is called whenever rows are read, on any number of them and from any thread, with only `names` if any are
        given. One call on a few rows, now, tells the types. Return an array for a dense feature, and a list of lists
        or arrays for a ragged one.

            ds.map(lambda batch: {"area": batch["width"] * batch["height"]}, "width", "height")
        """
        from .mapping import map_rows

        return Dataset(map_rows(self._rows, fn, self._matching(names)))

    def rename(self, mapping: Mapping[str, str]) -> Dataset:
        """Return the same rows, with features renamed from old to new.

        For example:

            ds.rename({"image/encoded": "image"})
        """
        from .blends import rename

        return Dataset(rename(self._rows, mapping))

    def join(self, other: Dataset | Mapping[str, npt.ArrayLike | Column | Sequence[object]]) -> Dataset:
        """Put row `i` beside row `i` of another Dataset, or of arrays by name, of the same length.

            ds.join({"weight": np.ones(len(ds))})

        Arrays are copied.
        """
        from .joining import join

        return Dataset(join(self._rows, rows_of(other) if isinstance(other, Dataset) else other))

    def steps(
        self,
        along: str | Iterable[str],
        windows: Mapping[str, Iterable[int]] | None = None,
        *,
        edges: str = "repeat",
        stride: int = 1,
    ) -> Dataset:
        """Make a row of each step inside the records, with `step/record` and `step/index`.

            episodes.steps("steps", {"steps/action": range(16)})

        `along` is a prefix or a list of names: the features whose first axis is time. The others repeat.
        `windows` gives a feature its offsets in time: it gains an axis, and a `NAME/mask` that is false outside
        the record. There, `edges` says to "repeat" the nearest step, give "zero", or "drop" the row.
        """
        from .remaking import steps_of

        return Dataset(steps_of(self._rows, along, {} if windows is None else windows, edges, stride))

    def windows(self, length: int, *, stride: int = 1, within: str | None = None) -> Dataset:
        """Make a row of each run of `length` neighbouring rows.

            readings.windows(24, within="sensor")

        A window never crosses a gap in the stored records, or a change in the feature `within`.
        """
        from .windows import Windows

        return Dataset(Windows(self._rows, length, stride, within))

    def pack(
        self,
        features: str | Sequence[str],
        length: int,
        *,
        split: bool = False,
        truncate: bool = False,
        pad: Mapping[str, float] | None = None,
        seed: int = 0,
    ) -> Dataset:
        """Pack several records into each row of `length` values, which has `NAME`, `NAME/segment` and `NAME/position`.

            ds.pack(["tokens", "labels"], 2048, pad={"labels": -100})

        A longer record is an error, unless `truncate` drops its end, or `split` cuts records so that every row
        but the last is full. `pad` gives a feature's padding, in place of 0. `seed` decides which records share
        a row.
        """
        from .packing import Packing
        from .remaking import pack_of

        names = self._matching([features])
        packing = Packing(names, length, bool(split), bool(truncate), {} if pad is None else pad, seed)
        return Dataset(pack_of(self._rows, packing))

    def describe(
        self, *, top: int | None = 10, quantiles: Iterable[float] = (0.01, 0.5, 0.99)
    ) -> dict[str, dict[str, Any]]:
        """Return a JSON-able dict of statistics for each feature, from one pass in bounded memory.

            ds.describe()["age"]["mean"]

        `count` is of values, `missing` of records with none; `nan` and `inf` count values that are set aside.
        `min`, `max`, `mean` and `std` are over all values, and `mean_by_column` and `std_by_column` for each
        place on the last axis. `top` lists the commonest as [value, count]: all of them if `top` is None.
        It and `distinct` are `exact` for up to 100,000 different values of up to 1 KiB each.
        `quantiles` and `quantiles_by_column` are keyed by level, as in "0.01". Large data gives them from a sample.
        """
        from .._inspection.describe import describe

        return describe(self._rows, top, quantiles)

    def split(
        self, *fractions: float, seed: int = 0, stratify: str | None = None, by: str | None = None
    ) -> tuple[Dataset, ...]:
        """Return random parts that share no stored record and together hold them all, each in its stored order.

            train, validation = ds.split(0.9, 0.1, stratify="label")

        Steps, packed rows and mixes are cut by the records that they are made of. The same seed gives the same
        parts, and a record keeps its part when the dataset grows.
        `stratify` names a feature whose every value is shared out in those fractions; that reads it once.
        `by` names one whose every value goes to one part, so the fractions are met only as nearly as that allows.
        """
        from .splitting import split

        return tuple(map(Dataset, split(self._rows, fractions, seed, stratify, by)))

    def folds(
        self, k: int, *, seed: int = 0, stratify: str | None = None, by: str | None = None
    ) -> list[tuple[Dataset, Dataset]]:
        """Return `k` pairs of (train, validation) for cross-validation. Each record is validated in one of them.

            for train, validation in ds.folds(5):
                ...

        The validation parts are those of a `split` into `k` equal fractions, with the same options.
        """
        from .splitting import folds

        return [(Dataset(train), Dataset(held)) for train, held in folds(self._rows, k, seed, stratify, by)]

    def groups(self, name: str) -> dict[Any, Dataset]:
        """Return a Dataset for each value of a feature, in order of value. `mix` can then balance them.

        For example:

            balanced = sf.mix(ds.groups("label"))
        """
        from .grouping import groups

        return {value: Dataset(part) for value, part in groups(self._rows, name).items()}

    def sample(
        self, weights: str | Sequence[float] | Array, *, length: int | None = None, seed: int = 0
    ) -> Dataset:
        """Draw `length` rows in proportion to `weights`, anew in each epoch. By default there are as many as now.

            ds.sample("weight", length=100_000)

        `weights` names a feature, or has a number for each row. A row with a weight of 0 never comes.
        """
        from .sampling import sample

        return Dataset(sample(self._rows, weights, length, seed))

    def loader(
        self,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        batch_tokens: int | None = None,
        bucket_by: str | None = None,
        max_shapes: int | None = None,
        shuffle: bool | None = None,
        seed: int = 0,
        drop_last: bool = False,
        equal_steps: bool = True,
        x: Names = None,
        y: Names = None,
        sample_weight: str | None = None,
        transform: Transform | Sequence[Transform] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        group: Group | None = None,
        threads: int | None = None,
        buffer_bytes: int | str = 256 * MiB,
    ) -> Loader:
        """Return a Loader, which reads batches ahead on threads.

            for x, y in ds.loader(32, shuffle=True, x="image", y="label"):
                ...

        A batch is a dict, or else `x`, `(x, y)` or `(x, y, sample_weight)` if those are named.

        `batch_size` is one rank's. `global_batch_size` is that of all ranks together, and makes each step the
        same on any number of them. `bucket_by` names a list, and puts rows of about one length in a batch.
        `batch_tokens` then bounds rows times the longest row, and `max_shapes` the shapes that `Pad` makes.
        `shuffle` defaults to shuffling where Keras, Lightning or the Transformers Trainer is training, and to
        stored order elsewhere. With `equal_steps=False`, ranks may differ by a step, as evaluation allows.
        `transform(batch, rng)`, or each of a list of them, runs on the threads before `x` and `y` are taken.
        `rank` and `world_size` default to those of a framework that is set up, or to torchrun's variables.
        Under model parallelism, `group` is the torch process group, or device mesh, of the data-parallel ranks.
        `buffer_bytes` bounds the records held for shuffling.
        """
        rows = self._rows
        if max_shapes is not None and bucket_by is None:
            raise UsageError("max_shapes limits the shapes of buckets.", "Name the feature with bucket_by.")
        if max_shapes is not None and batch_tokens is not None:
            # Epochs of other rows are brought to one count of steps by halving some, which makes more shapes.
            rows = rows.settled("max_shapes with batch_tokens")
        unit, size = one_size(
            {"batch_size": batch_size, "global_batch_size": global_batch_size, "batch_tokens": batch_tokens},
            bucket_by,
        )
        options = Options(
            size,
            parse_bytes("buffer_bytes", buffer_bytes),
            shuffle=None if shuffle is None else bool(shuffle),
            seed=whole_number("seed", seed, 0),
            drop_last=bool(drop_last),
            equal_steps=bool(equal_steps),
            transforms=bound(transform_list(transform), rows.schema),
            outputs=output_names(x, y, sample_weight),
            threads=threads,
            unit=unit,
            max_shapes=None if max_shapes is None else whole_number("max_shapes", max_shapes, 1),
            measure=None if bucket_by is None else functools.partial(_lengths_of, names=[bucket_by]),
        )
        if rows.may_misfit:
            _expect_fit(rows, options)
        return Loader(rows, options, rank, world_size, group)


def _expect_fit(rows: Rows, options: Options) -> None:
    """Raise now if a record does not fit the spec of a feature that the loader will read."""
    from .scans import expect_fit

    named = [name for names in options.outputs for name in ([names] if isinstance(names, str) else names)]
    served = rows.select(named) if named and not options.transforms else rows
    if served.may_misfit:
        expect_fit(served.pool)


def _lengths_of(rows: Rows, names: list[str]) -> Array:
    from .scans import lengths_of

    return lengths_of(rows, names)


def rows_of(dataset: Dataset) -> Rows:
    return dataset._rows  # noqa: SLF001 (the one way in, for other folders)


def records_of(dataset: Dataset) -> Records:
    """Return the stored records that a Dataset is, for work that needs those. Any other view is refused."""
    rows = rows_of(dataset).as_listed()
    if not isinstance(rows, Records):
        raise UsageError(
            f"This view of {rows.name} makes its rows as they are read, so they are not stored records.",
            "Use the dataset that it came from, or write it with sf.convert.",
        )
    return rows
