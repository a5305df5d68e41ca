"""The origin of a row: the stored records that it is made of, each known by one number across several datasets."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from .._arrays import Array, offsets_of
from .._catalog.history import History, ShardKey
from .._order.selection import Selection, Span, Spans, pieces_of
from .._schema.rows import Rows
from .joining import Joined
from .labels import value_hashes
from .records import Records, Stored
from .scans import cached
from .steps import INDEX, RECORD
from .views import Forwarded, Picked


def views_in(roots: Iterable[Rows]) -> Iterator[Rows]:
    """Yield these rows and all that they are made from, each once, from the first to the last."""
    waiting = list(roots)[::-1]
    seen: set[int] = set()
    while waiting:
        rows = waiting.pop()
        if id(rows) not in seen:
            seen.add(id(rows))
            yield rows
            waiting += reversed(rows.made_from)


def records_in(roots: Iterable[Rows]) -> list[Stored]:
    return [rows for rows in views_in(roots) if isinstance(rows, Stored)]


def holds_steps(records: Stored) -> TypeGuard[Records]:
    """Return whether these are steps that were written with `convert`, so that an episode is their true origin."""
    return isinstance(records, Records) and RECORD in records.full_schema and INDEX in records.full_schema


class Origin(NamedTuple):
    """The records that some rows are made of.

    Of the rows that were asked about, number `rows[i]` holds some of the record `numbers[i]`.
    """

    rows: Array
    numbers: Array


class NumberedShards:
    """A number for every record of some shards. A shard that two datasets hold counts once.

    Shard `i` has the numbers from `starts[i]` on. Neighbours as written get consecutive numbers, and a number is left
    out between two datasets.

    Shard `i` is in `cohorts[i]`. A cohort is the records that one conversion or append brought: it is 0 for every
    dataset's first conversion, and each append has a higher one.
    """

    def __init__(self, histories: Sequence[History]) -> None:
        self.size = 0
        self.datasets = 0
        self.has_shared = False
        self.starts_in: dict[int, list[int]] = {}  # For each history, by its `id`.
        starts: dict[ShardKey, int] = {}
        cohorts = []
        appends: dict[tuple[int, int], int] = {}  # From (dataset, append) to its cohort.
        for history in histories:
            size_before = self.size
            keys = history.keys()
            for key, shard in zip(keys, history.shards, strict=True):
                if key in starts:
                    self.has_shared = True
                    continue
                starts[key] = self.size
                self.size += shard.records
                append = self.datasets, shard.append
                cohorts.append(appends.setdefault(append, len(appends) + 1) if shard.append else 0)
            self.starts_in[id(history)] = [starts[key] for key in keys]
            if self.size > size_before:
                self.size += 1
                self.datasets += 1
        self.starts = np.array([*starts.values()])
        self.cohorts = np.array(cohorts)
        self.dataset_of_cohort = {cohort: dataset for (dataset, _), cohort in appends.items()}


class Numbering:
    """Numbers from 0 up to `size` for the records under some views."""

    def __init__(self, roots: Iterable[Rows]) -> None:
        self.histories = list({id(one): one for rows in records_in(roots) for one in rows.histories}.values())
        self.has_appends = any(history.has_appends for history in self.histories)
        self._tables: dict[tuple[int, str], Selection] = {}
        self._episodes: dict[int, Array] = {}

    @functools.cached_property
    def shards(self) -> NumberedShards:
        """Number the shards on first use. The usual split needs no numbers, and so does no work for each shard."""
        return NumberedShards(self.histories)

    @property
    def size(self) -> int:
        return self.shards.size

    def cohorts(self, numbers: Array) -> Array:
        cohorts: Array = self.shards.cohorts[self.shards.starts.searchsorted(numbers, "right") - 1]
        return cohorts

    def of_ids(self, records: Stored) -> Selection:
        """Return the mapping from an id in these shards to its record's number."""
        return self._table(records, "readable")

    def of_written(self, records: Records) -> Selection:
        """Return the mapping from an id in `Records.as_written` to its record's number."""
        return self._table(records, "written")

    def _table(self, records: Stored, which: str) -> Selection:
        key = id(records.histories), which
        if key not in self._tables:
            runs = [
                (first + run.start, len(run))
                for history in records.histories
                for first, shard in zip(self.shards.starts_in[id(history)], history.shards, strict=True)
                for run in (shard.kept if which == "readable" else [range(shard.records)])
            ]
            self._tables[key] = Spans(*np.array(runs, np.int64).reshape(-1, 2).T)
        return self._tables[key]

    def origin(self, rows: Rows, ids: Array) -> Origin:
        """Return the records that these rows are made of.

        Arrays that were joined have no origin, and a stored step has that of its episode's first.
        """
        if isinstance(rows, Stored):
            stored = rows.selection.ids(ids)
            stored = self._first_steps(rows)[stored].astype(np.int64) if holds_steps(rows) else stored
            return Origin(np.arange(len(ids)), self.of_ids(rows).ids(stored))
        owners, numbers = [], []
        for base, base_ids, made in rows.made_of(ids):
            inner = self.origin(base, base_ids)
            if len(inner.rows):
                owners.append(made[inner.rows])
                numbers.append(inner.numbers)
        if len(owners) == 1:
            return Origin(owners[0], numbers[0])
        return Origin(np.concatenate([ids[:0], *owners]), np.concatenate([ids[:0], *numbers]))

    def _first_steps(self, records: Records) -> Array:
        """Return, for each id in these shards, the first id of its dataset that has the same episode."""
        if id(records.shards) not in self._episodes:
            firsts = np.empty(records.shards.records, np.min_scalar_type(records.shards.records))
            bounds = offsets_of([history.readable for history in records.histories]).tolist()
            for start, stop in itertools.pairwise(bounds):
                _find_first_steps(records, range(start, stop), firsts)
            self._episodes[id(records.shards)] = firsts
        return self._episodes[id(records.shards)]

    def is_shared(self, parts: Sequence[Rows]) -> bool:
        """Return whether any record is in two of these rows."""
        plain = [records for rows in parts for records in _rising_records(rows)]
        histories = [id(one) for records in plain if records is not None for one in records.histories]
        is_each_once = None not in plain and len(set(histories)) == len(histories)
        if is_each_once and (len(histories) < 2 or not self.shards.has_shared):
            return False
        seen = np.zeros(self.size, bool)
        for rows in parts:
            for ids in pieces_of(len(rows)):
                origin = self.origin(rows, ids)
                if seen[origin.numbers].any() or _has_shared_record(origin):
                    return True
                seen[origin.numbers] = True
        return False


def _find_first_steps(records: Records, ids: range, firsts: Array) -> None:
    schema = {RECORD: records.full_schema[RECORD]}
    episodes = dataclasses.replace(records, selection=Span(ids), schema=schema, class_names={}, narrowed=True)
    known: dict[int, int] = {}  # From the hash of an episode's number to its first id.
    start = ids.start
    for piece in cached(episodes, "values", functools.partial(value_hashes, episodes)):
        values, places, inverse = np.unique(piece["hashes"], return_index=True, return_inverse=True)
        pairs = zip(values.tolist(), (places + start).tolist(), strict=True)
        firsts[start : start + len(inverse)] = np.array([known.setdefault(*pair) for pair in pairs])[inverse]
        start += len(inverse)


def _rising_records(rows: Rows) -> list[Stored | None]:
    """Return the stored records under rows that plainly take each at most once. None stands for any that may not."""
    if isinstance(rows, Stored):
        return [rows if rows.selection.rises() and not holds_steps(rows) else None]
    if isinstance(rows, Picked) and not rows.selection.rises():
        return [None]
    if isinstance(rows, Forwarded | Joined):
        return [records for base in rows.made_from for records in _rising_records(base)]
    return [None]


def _has_shared_record(origin: Origin) -> bool:
    if (origin.numbers[1:] > origin.numbers[:-1]).all():
        return False
    order = origin.numbers.argsort()
    numbers, rows = origin.numbers[order], origin.rows[order]
    return bool(((numbers[1:] == numbers[:-1]) & (rows[1:] != rows[:-1])).any())
