"""The Dataset: what users hold."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np

from .._arrays import Array, Batch
from .._base.errors import UsageError, listing, warn, whole_number
from .._base.threads import run_in_order
from .._base.units import MiB, counted, format_bytes, parse_bytes
from .._loading.loader import Loader
from .._loading.options import Names, Options, Transform, output_names, transform_list
from .._order.selection import Listed, Mask, Span
from .._schema.specs import Spec
from .combining import concat_records, mix_records
from .records import Records
from .splitting import split_at_random, split_by_value, split_stratified


class Dataset:
    """Records with a schema and a length. It is immutable and picklable. Get one from `open` or `convert`."""

    __module__ = "shardfeed"

    def __init__(self, records: Records) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    @property
    def schema(self) -> dict[str, Spec]:
        return dict(self._records.schema)

    @property
    def class_names(self) -> dict[str, list[str]]:
        """For each label feature that has them, the name of each class by its number."""
        return {name: list(classes) for name, classes in self._records.class_names.items()}

    def __repr__(self) -> str:
        records = self._records
        size = f"{counted(len(records.shards.shards), 'shard')}, {format_bytes(records.shards.data_bytes)}"
        lines = [f"Dataset {listing([records.name])}: {counted(len(self), 'record')} (from {size})"]
        if records.opaque:
            lines.append(f"  not Examples: {records.opaque}; see records()")
        for name, spec in list(records.schema.items())[:30]:
            classes = (
                f", classes: {listing(records.class_names[name], 5)}" if name in records.class_names else ""
            )
            lines.append(f"  {listing([name])}: {spec!r}{classes}")
        if len(records.schema) > 30:
            lines.append(f"  and {len(records.schema) - 30:,} more features")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from .._inspection.notebook import notebook_view

        return str(notebook_view(self._records))

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice | list[int] | Array) -> Dataset: ...
    def __getitem__(self, key: Any) -> Any:
        """One record as a dict; or, for a slice, a list of ids or a boolean mask, a Dataset."""
        if isinstance(key, slice):
            return Dataset(self._records.pick(Span(range(len(self))[key])))
        if isinstance(key, str):
            raise UsageError(f"A Dataset is indexed by record. For one feature, use ds.select({key!r}).")
        if np.ndim(key) == 0:
            return {name: column[0] for name, column in self.read([operator.index(key)]).items()}
        if np.asarray(key).dtype == bool and np.shape(key) == (len(self),):
            return Dataset(self._records.pick(Mask(np.packbits(key, bitorder="little"))))
        return Dataset(self._records.pick(Listed(self._positions(key))))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Each record as a dict. A loader is far faster."""
        size = max(min(MiB // max(self._records.record_bytes, 1), 256), 1)
        for start in range(0, len(self), size):
            batch = self.read(range(start, min(start + size, len(self))))
            for row in range(min(size, len(self) - start)):
                yield {name: column[row] for name, column in batch.items()}

    def _positions(self, ids: Any) -> Array:
        if isinstance(ids, slice | range):
            span = range(len(self))[ids] if isinstance(ids, slice) else ids
            ids = np.arange(span.start, span.stop, span.step)
        given = np.asarray(list(ids) if isinstance(ids, Iterator) else ids)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise UsageError(
                f"Record ids are a list of integers, not {given.dtype} values of shape {given.shape}."
            )
        for extreme in (int(given.min()), int(given.max())) if given.size else ():
            if not -len(self) <= extreme < len(self):
                raise IndexError(
                    f"There is no record {extreme} in {self._records.name}: it has {len(self):,}."
                )
        positions = given.astype(np.int64)
        positions[positions < 0] += len(self)
        return positions

    def read(self, ids: Iterable[int] | Array | slice) -> Batch:
        """These records, in this order, as a batch: a dict of arrays."""
        return self._records.read(self._positions(ids))

    def records(self) -> Iterator[bytes]:
        """Each record's payload as it is stored, in order and checksummed, whatever it holds."""
        records = self._records
        size = max(min(2 * MiB // max(records.record_bytes, 1), 16384), 1)
        starts = range(0, len(self), size)
        jobs = (functools.partial(records.fetch, np.arange(at, min(at + size, len(self)))) for at in starts)
        for start, frames in zip(starts, run_in_order(jobs, 2), strict=True):
            yield from records.payloads(frames, np.arange(start, start + len(frames)))

    def select(self, *names: str) -> Dataset:
        """Only these features. The others are checksummed, but not parsed."""
        if len(names) == 1 and isinstance(names[0], Iterable) and not isinstance(names[0], str):
            names = tuple(names[0])
        if not names:
            raise UsageError("select() needs at least one feature's name.")
        return Dataset(self._records.select(names))

    def describe(self, *, top: int | None = 10) -> dict[str, dict[str, Any]]:
        """For each feature, a JSON-able dict of statistics, from one pass in bounded memory.

        `count` is of values, `missing` of records with none; `nan` and `inf` count values that are set aside.
        `min`, `max`, `mean` and `std` are over all values, and `mean_by_column` and `std_by_column` for each
        place on the last axis. `top` lists the commonest as [value, count]: all of them if `top` is None.
        It and `distinct` are `exact` for up to 100,000 different values of up to 1 KiB each.
        """
        from .._inspection.describe import describe

        return describe(self._records, top)

    def split(self, *fractions: float, seed: int = 0, stratify: str | None = None) -> tuple[Dataset, ...]:
        """Disjoint random parts that hold every record, each in its stored order. The same for the same seed.

        `stratify` names a feature whose every value is shared out in those fractions; that reads it once.
        """
        seed = whole_number("seed", seed, 0)
        if self._records.repeats:
            warn("This dataset repeats records, so the parts of its split share some. Split first, then mix.")
        if stratify is None:
            parts = split_at_random(self._records, fractions, seed)
        else:
            parts = split_stratified(self._records, fractions, seed, stratify)
        if len(self) and any(share and not len(part) for share, part in zip(fractions, parts, strict=True)):
            warn(f"Splitting {counted(len(self), 'record')} by {fractions} leaves a part empty.")
        return tuple(map(Dataset, parts))

    def groups(self, name: str) -> dict[Any, Dataset]:
        """A Dataset for each value of a feature, in order of value. `mix` can then balance them."""
        return {value: Dataset(part) for value, part in split_by_value(self._records, name).items()}

    def loader(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        x: Names = None,
        y: Names = None,
        sample_weight: str | None = None,
        transform: Transform | Sequence[Transform] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        buffer_bytes: int | str = 256 * MiB,
    ) -> Loader:
        """Batches, read ahead on threads: dicts, or `x`, `(x, y)` or `(x, y, sample_weight)` if those are named.

        `transform(batch, rng)`, or each of a list of them, runs on the threads before `x` and `y` are taken.
        `rank` and `world_size` default to torchrun's variables, or to those of a framework that is set up.
        `buffer_bytes` bounds the records held for shuffling.
        """
        self._records.expect_examples()
        options = Options(
            whole_number("batch_size", batch_size, 1),
            parse_bytes("buffer_bytes", buffer_bytes),
            shuffle=bool(shuffle),
            seed=whole_number("seed", seed, 0),
            drop_last=bool(drop_last),
            transforms=transform_list(transform),
            outputs=output_names(x, y, sample_weight),
            threads=threads,
        )
        return Loader(self._records, options, rank, world_size)


def rows_of(dataset: Dataset) -> Records:
    return dataset._records


def records_of(dataset: Dataset) -> Records:
    """For work that needs the stored records themselves."""
    return rows_of(dataset)


def _records_of(datasets: Iterable[Dataset] | Mapping[Any, Dataset]) -> list[Records]:
    given = [datasets] if isinstance(datasets, Dataset) else datasets
    parts = list(given.values() if isinstance(given, Mapping) else given)
    if not all(isinstance(part, Dataset) for part in parts):
        raise UsageError("Expected a list of Datasets. To combine files, pass their paths to sf.open.")
    return [rows_of(part) for part in parts]


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """One dataset after another. Their schemas must agree."""
    return Dataset(concat_records(_records_of(datasets)))


def mix(
    datasets: Iterable[Dataset] | Mapping[Any, Dataset],
    weights: Sequence[float] | Mapping[Any, float] | None = None,
    *,
    length: int | None = None,
    seed: int = 0,
) -> Dataset:
    """Datasets spread through each other in proportion to `weights`, which default to equal.

    The default `length` is the shortest that holds every record, so the others repeat to fill their shares.
    Where a share is not a whole number of repeats, `seed` picks the records for the rest, once.
    """
    if isinstance(weights, Mapping):
        if not isinstance(datasets, Mapping) or datasets.keys() != weights.keys():
            raise UsageError(f"Weights by key, {list(weights)}, need a dict of datasets with the same keys.")
        weights = [weights[key] for key in datasets]
    return Dataset(mix_records(_records_of(datasets), weights, length, whole_number("seed", seed, 0)))
