"""`Dataset.steps`: a row for each step inside the records."""

from __future__ import annotations

import functools
import hashlib
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from ..._arrays import Array, Batch, offsets_of
from ..._arrays.joining import join_columns, take_rows
from ..._base.errors import RowError, SchemaError, ShardfeedError, UsageError, listing, warn, whole_number
from ..._base.units import KiB, MiB, format_bytes
from ..._order.order import Ranges
from ..._order.selection import Selection, Spans
from ..._schema.budget import runs_of_sizes, widening_bytes
from ..._schema.codec import codec_of
from ..._schema.rows import Footprint, Ingredients, RowFault, Rows, Sliceable, fault_at, row_at_fault
from ..._schema.specs import Fixed, Schema
from ..fetched import InParts, merged
from ..records import Records
from ..views import Picked, Renamed, View
from .columns import agreed_steps, overlapping_footprint, stacked, step_spec, window_spec, zeroed
from .episodes import CutEpisodes, StepRuns, WholeEpisodes
from .offsets import StepRows, WindowOffsets

RECORD = "step/record"
INDEX = "step/index"
MASK = "/mask"
_NUMBERING_BYTES = 16  # A row's RECORD and INDEX.
_EDGES = "repeat", "zero", "drop"
_MOST_OFFSETS = 65536
_LONGEST_RECORD = 2**31  # In steps, since a record holds at most so many bytes.
# Up to this size, reading all of a record for one step of it costs about as little as reading pieces.
_SMALL_RECORD_BYTES = 16 * KiB
_MOST_READ_BYTES = 32 * MiB  # Of the records that a fetch reads at once, and their rows.
# Reading this much for each step is worth a warning, unless the loader can hold all the data.
_SLOW_BYTES = 256 * KiB
_SMALL_DATA_BYTES = 256 * MiB


class Steps(View):
    """A row for each step inside the records of its base.

    Row `starts[r] + k` is step `first + k * stride` of record `r`, which has `lengths[r]` steps.

    Its `step/record` is `r`, or else `record_numbers[r]`.
    """

    def __init__(
        self,
        base: Rows,
        along: str | Iterable[str],
        windows: Mapping[str, Iterable[int]],
        edges: str,
        stride: int,
        record_numbers: Array | None = None,
    ) -> None:
        if edges not in _EDGES:
            raise UsageError(f"edges must be 'repeat', 'zero' or 'drop', not {edges!r}.")
        if not isinstance(windows, Mapping):
            example = "{'action': range(16)}"
            raise UsageError(f"windows maps a feature to its offsets, as in {example}, not {windows!r}.")
        stride = min(whole_number("stride", stride, 1), _LONGEST_RECORD)
        specs = {name: step_spec(name, base.schema[name]) for name in _names_along(base, along)}
        self._windows = {name: _offsets(specs, name, windows[name]) for name in base.known(windows)}
        schema = _schema(base, specs, self._windows, edges)
        self._episodes = _episodes(base, specs)
        self._edges = edges
        self._stride = stride
        counts = {next(iter(one.along)): one.count() for one in self._episodes if one.along}
        try:
            self._lengths = agreed_steps(counts)
        except RowError as fault:
            raise fault_at(f"row {fault.row} of {base.name}", fault) from None
        # With "drop", a row's windows must lie inside its record. For 10 steps, the offsets [-1, 0, 2] and a stride
        # of 2, the rows are the steps 2, 4 and 6. Both divisions round up.
        needed = np.concatenate([[0], *self._windows.values()]) if edges == "drop" else np.zeros(1, np.int64)
        self._first = -(int(needed.min()) // stride) * stride
        rows_of_each = -((self._first + needed.max() - self._lengths) // stride)
        self._starts = offsets_of(rows_of_each.clip(0))
        lengths = hashlib.sha256(self._lengths.data).hexdigest()
        offsets = sorted((name, offsets.tolist()) for name, offsets in self._windows.items())
        super().__init__("steps", [base], int(self._starts[-1]), lengths, offsets, edges, stride)
        self.name = f"the steps of {base.name}"
        self.schema = schema
        self._record_numbers = record_numbers
        self._zeros = offsets_of(self._lengths + 1)  # The number of each record's first step: see offsets.py.
        # Features with the same offsets share one `WindowOffsets`, and so the arithmetic.
        shared_offsets = functools.cache(lambda offsets: WindowOffsets(np.array(offsets)))
        self._offsets_of = {name: shared_offsets(tuple(self._windows.get(name, [0]))) for name in specs}
        self.settings = (
            list(specs),
            record_numbers is not None and hashlib.sha256(record_numbers.data).hexdigest(),
        )

    @functools.cached_property
    def footprint(self) -> Footprint:
        widths = {name: len(offsets) for name, offsets in self._windows.items()}
        mask_bytes = sum(width for name, width in widths.items() if name + MASK in self.schema)
        row_bytes = float(_NUMBERING_BYTES + mask_bytes)
        for episodes in self._episodes:
            row_bytes += sum(size * widths.get(name, 1) for name, size in episodes.item_bytes().items())
        parts = [episodes.footprint for episodes in self._episodes] or [self.base.footprint]
        direct = all(one.whole_bytes(by_step=True) <= _SMALL_RECORD_BYTES for one in self._episodes)
        uneven = any(episodes.is_uneven for episodes in self._episodes)
        largest = max(parts, key=lambda part: part.stored_bytes)
        shared_bytes = sum(map(_parsed_bytes, (episodes.rows for episodes in self._episodes)))
        # The steps of several reads are copied as they are joined.
        return overlapping_footprint(largest, int(row_bytes), 2 * shared_bytes, direct, uneven)

    def _bases_for(self, names: list[str]) -> Sequence[Rows]:
        """Keep the base whole, since rows are read through `_episodes`, which `select` narrows."""
        return self.bases

    def select(self, names: Iterable[str]) -> Self:
        narrower: Self = super().select(names)
        wanted = (
            (one, [name for name in one.rows.schema if name in narrower.schema]) for one in self._episodes
        )
        narrower._episodes = [episodes.select(own) for episodes, own in wanted if own]
        return narrower

    def _locate(self, ids: Array) -> StepRows:
        records = self._starts.searchsorted(ids, "right") - 1
        steps = self._first + (ids - self._starts[records]) * self._stride
        return StepRows(records, steps, self._zeros[records], self._lengths[records] - 1)

    def made_of(self, ids: Array) -> Iterable[Ingredients]:
        return [Ingredients(self.base, self._locate(ids).records, np.arange(len(ids)))]

    def places(self, ids: Array) -> Array:
        places: Array = ids + self._locate(ids).records
        return places

    def counts(self) -> Array:
        """Return how many rows each record gives."""
        return np.diff(self._starts)

    def rows_of(self, records: Selection) -> Selection:
        """Return all the rows that these records give."""
        ids = np.concatenate([np.zeros(0, np.int64), *records.all_ids()])
        return Spans(self._starts[ids], self._starts[ids + 1] - self._starts[ids])

    def sizes(self, ids: Array) -> Array:
        rows, sizes = self._locate(ids), np.full(len(ids), self.footprint.row_bytes)
        for episodes in (one for one in self._episodes if one.is_uneven):
            wanted = {name: self._offsets_of[name].nearest(rows) for name in episodes.along}
            sizes += episodes.excess_bytes(rows.records, rows.lasts + 1, wanted).astype(np.int64)
        return sizes

    def fetch(self, ids: Array, density: float = 1.0) -> InParts[_Read]:
        """Read each step once, however many windows it is in, and for a few records at a time."""
        rising = np.sort(ids)
        records, counts = np.unique(self._locate(rising).records, return_counts=True)
        sizes = counts * self.footprint.row_bytes + sum(one.whole_sizes(records) for one in self._episodes)
        before = offsets_of(counts)
        runs = runs_of_sizes(sizes.astype(np.int64), _MOST_READ_BYTES)
        reads = [self._read(rising[before[run.start] : before[run.stop]]) for run in runs]
        return InParts.at(_Read.join(reads or [self._read(rising)]), ids)

    def _read(self, ids: Array) -> _Read:
        rows = self._locate(ids)
        names = [name for one in self._episodes for name in one.along]
        records = np.unique(rows.records)
        columns = Batch()
        steps = {window: window.needed(rows) for window in map(self._offsets_of.__getitem__, names)}
        runs = {}
        for window, needed in steps.items():
            owners = self._zeros[records].searchsorted(needed.starts, "right") - 1
            runs[window] = StepRuns(owners, needed.starts - self._zeros[records[owners]], needed.lengths)
        for episodes in self._episodes:
            columns |= episodes.read(records, {name: runs[self._offsets_of[name]] for name in episodes.along})
        return _Read(columns, records, steps)

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, InParts)
        placed = fetched.by_part()
        batches = [self._rows(fetched.parts[number], fetched.places[rows]) for number, rows in placed.items()]
        return merged(batches, list(placed.values()), self.schema)

    def _rows(self, read: _Read, ids: Array) -> Batch:
        """Return these rows, copied out of the steps that were read."""
        rows = self._locate(ids)
        numbers = rows.records if self._record_numbers is None else self._record_numbers[rows.records]
        batch: Batch = {RECORD: numbers, INDEX: rows.steps}
        places: dict[WindowOffsets | None, Array] = {
            one: one.places(rows, steps) for one, steps in read.steps.items()
        }
        if read.columns.keys() - self._offsets_of.keys():
            places[None] = read.records.searchsorted(rows.records)
        for name, column in read.columns.items():
            batch[name] = take_rows(column, places[self._offsets_of.get(name)])
        for name, offsets in self._windows.items():
            if name in self.schema or name + MASK in self.schema:
                batch[name + MASK] = mask = self._offsets_of[name].mask(rows)
            if name in self.schema:
                if self._edges == "zero" and not mask.all():
                    batch[name] = zeroed(batch[name], ~mask.ravel(), codec_of(self.schema[name]).item)
                batch[name] = stacked(batch[name], len(offsets))
        return batch

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        rows = self._locate(ids)
        if isinstance(fault, RowError):
            fault.problem = f"step {rows.steps[row_at_fault(fault)]}: {fault.problem}"
        return self.base.explain(fault, rows.records)


class _Read(NamedTuple):
    """The steps that one fetch has read.

    Each column has a row for each of the `steps` of its offsets or, if it has none, for each of the `records`.
    """

    columns: Batch
    records: Array
    steps: dict[WindowOffsets, Ranges]

    @classmethod
    def join(cls, reads: Sequence[_Read]) -> _Read:
        """Join reads, each of which has later records than the one before."""
        if len(reads) == 1:
            return reads[0]
        columns = {name: join_columns([read.columns[name] for read in reads]) for name in reads[0].columns}
        steps = {}
        for window in reads[0].steps:
            starts = np.concatenate([read.steps[window].starts for read in reads])
            steps[window] = Ranges(starts, np.concatenate([read.steps[window].lengths for read in reads]))
        return cls(columns, np.concatenate([read.records for read in reads]), steps)


def _parsed_bytes(records: Rows) -> int:
    """Return at most how many bytes all these records take once they are parsed."""
    stored = int(records.sizes(np.arange(len(records))).sum())
    return stored + len(records) * (records.footprint.parsed_row_bytes + widening_bytes(records))


def _names_along(rows: Rows, along: str | Iterable[str]) -> list[str]:
    """Return the features whose first axis is time.

    A prefix ends at a `/`, unless it ends in punctuation itself: "steps" leaves out "steps_taken".
    """
    if isinstance(along, str):
        prefix = along + "/" if along[-1:].isalnum() else along.removesuffix("*")
        if names := [name for name in rows.schema if name == along or name.startswith(prefix)]:
            return names
        raise SchemaError(
            f"No feature of {rows.name} is {along!r} or starts with {prefix!r}. It has: {listing(rows.schema)}."
        )
    names = list(along) if isinstance(along, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"along is a prefix, such as 'steps', or a list of names, not {along!r}.")
    return rows.known(names)


def _offsets(specs: Schema, name: str, given: Iterable[int]) -> Array:
    if name not in specs:
        raise UsageError(f"{name!r} cannot have a window, as it does not vary by step.", "Add it to `along`.")
    try:
        offsets = list(map(operator.index, itertools.islice(given, _MOST_OFFSETS + 1)))
    except TypeError:
        offsets = []
    if not 0 < len(offsets) <= _MOST_OFFSETS or max(map(abs, offsets)) > _LONGEST_RECORD:
        raise UsageError(
            f"The window of {name!r} must be 1 to {_MOST_OFFSETS:,} offsets in steps, such as [-1, 0] or "
            f"range(16), not {given!r:.80}."
        )
    return np.array(offsets, np.int64)


def _schema(rows: Rows, specs: Schema, windows: Mapping[str, Array], edges: str) -> Schema:
    schema = rows.schema | specs
    added: Schema = {}
    for name, offsets in windows.items():
        if edges == "zero" and codec_of(specs[name]).item.media == "sound":
            raise UsageError(
                f"{name!r} is encoded sound, so it cannot be padded with zeros.",
                f"Pass edges='repeat', and multiply by {name + MASK!r}.",
            )
        schema[name] = window_spec(name, specs[name], len(offsets))
        added[name + MASK] = Fixed(bool, (len(offsets),))
    added |= {RECORD: Fixed("int64"), INDEX: Fixed("int64")}
    if taken := [name for name in added if name in schema]:
        raise SchemaError(
            f"steps() adds {listing(taken)}, which {rows.name} has already.", "Rename that first."
        )
    return schema | added


def _stored_parts(rows: Rows) -> Iterator[tuple[Records, dict[str, str]]]:
    """Yield the stored records that are these same rows, each with the stored name of each feature."""
    if isinstance(rows, Records):
        yield rows, {name: name for name in rows.schema}
    elif isinstance(rows, Picked):
        yield from ((records.pick(rows.selection), names) for records, names in _stored_parts(rows.base))
    elif isinstance(rows, Renamed):
        for records, names in _stored_parts(rows.base):
            yield records, {new: names[old] for new, old in rows.old_names.items() if old in names}
    elif isinstance(rows, View) and (untouched := rows.untouched):
        for records, names in itertools.chain.from_iterable(map(_stored_parts, rows.bases)):
            if kept := {name: stored for name, stored in names.items() if name in untouched}:
                yield records if len(kept) == len(names) else records.select(kept.values()), kept


def _episodes(rows: Rows, specs: Schema) -> list[WholeEpisodes]:
    """Return the readers of these rows' features.

    Features that large Examples hold are read in pieces, whatever views lie between. The rest come whole.
    """
    found: list[WholeEpisodes] = []
    others = list(rows.schema)
    for records, names in _stored_parts(rows):
        along = {name: specs[name] for name in names if name in specs}
        if along and len(rows) and records.record_bytes > _SMALL_RECORD_BYTES and not records.opaque:
            found.append(CutEpisodes(records, names, along))
            others = [name for name in others if name not in names]
    if others:
        along = {name: specs[name] for name in others if name in specs}
        found.append(WholeEpisodes(rows.select(others) if found else rows, along))
    whole_bytes = sum(episodes.whole_bytes(by_step=True) for episodes in found)
    if whole_bytes > _SLOW_BYTES and whole_bytes * len(rows) > _SMALL_DATA_BYTES:
        warn(
            f"Some features of {rows.name} cannot be read a step at a time, so shuffled steps will be slow: each "
            f"short run of them reads {format_bytes(int(whole_bytes))}. Give each tensor a shape in sf.open, "
            "call steps() on each dataset before combining them, or select() fewer features."
        )
    return found
