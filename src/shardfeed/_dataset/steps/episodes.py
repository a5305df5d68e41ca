"""The two ways to get steps out of records: by reading them whole, and by reading pieces of them."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Mapping
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from ... import _core
from ..._arrays import Array, Batch, RaggedArray, column_bytes, expand_ranges, offsets_of
from ..._arrays.joining import take_rows
from ..._base.errors import RowError
from ..._order.order import Ranges
from ..._schema.codec import AnyCodec, codec_of
from ..._schema.decode import inflates
from ..._schema.dtypes import dtype_name, is_string
from ..._schema.parse import BatchParser
from ..._schema.rows import ROW_FAULTS, Rows
from ..._schema.spec import Schema, Spec
from ..._schema.specs import Raw, VarLen
from ..._tfrecord.footprint import footprint_of
from ..._tfrecord.pieces import FEATURES, RAW, TENSOR, VALUES, WHOLE, Pieces, Track
from ..records import Records, sampled
from ..scans import Piece, cached, scan
from ..views import Renamed
from .columns import all_steps, count_steps

# For each feature that varies by step: the steps that it takes, a line for each row.
Wanted: TypeAlias = Mapping[str, Array]
_USUAL_SPREAD = 2  # Up to so many times the mean size is nothing unusual, and budgets have room for it.
_FORMS = {"steps": FEATURES, "items": VALUES, "values": VALUES, "raw": RAW, "tensor": TENSOR}


class StepRuns(NamedTuple):
    """The steps that are wanted of some records.

    Run `i` is `lengths[i]` steps from `firsts[i]` on, of the record in the place `owners[i]`. They rise.
    """

    owners: Array
    firsts: Array
    lengths: Array


class WholeEpisodes:
    """A reader of steps that reads their records whole, and so works on any Rows.

    `along` has the spec of one step of each feature that varies by step.
    """

    def __init__(self, rows: Rows, along: Schema) -> None:
        self.rows = rows
        self.along = along
        self.footprint = rows.footprint

    def count(self) -> Array:
        """Return how many steps each record has."""
        rows = self.rows.select(self.along)
        along = self.along

        def counts(batch: Batch, start: int) -> Piece:
            with rows.explaining(start + np.arange(len(next(iter(batch.values()))))):
                return {"steps": count_steps(batch, along)}

        pieces = cached(rows, "steps", lambda: scan(rows, "Counting steps", counts, decoded=False))
        return np.concatenate([np.zeros(0, np.int64), *(piece["steps"] for piece in pieces)])

    def select(self, names: list[str]) -> Self:
        narrow: Self = copy.copy(self)
        narrow.rows = self.rows if len(names) == len(self.rows.schema) else self.rows.select(names)
        vars(narrow).pop("_usual_bytes", None)
        narrow.along = {name: spec for name, spec in self.along.items() if name in narrow.rows.schema}
        return narrow

    def whole_bytes(self, by_step: bool = False) -> float:
        """Return the mean bytes that are held whole of each record.

        With `by_step`, count only what is read whole of the features that vary by step.
        """
        if by_step:
            return self.rows.footprint.row_bytes if self.along else 0
        return self.rows.footprint.row_bytes + self.rows.footprint.parsed_row_bytes

    def whole_sizes(self, records: Array) -> Array:
        """Return the bytes that are held whole of each of these records."""
        if not self.rows.footprint.uneven:
            return np.full(len(records), self.whole_bytes())
        sizes: Array = self.rows.sizes(records) + self.rows.footprint.parsed_row_bytes
        return sizes

    @property
    def is_uneven(self) -> bool:
        """Return whether a row may hold far more than the mean."""
        return self.rows.footprint.uneven and bool(self._varying)

    @property
    def _varying(self) -> list[str]:
        """Return the features whose size can differ from row to row."""
        specs = (self.rows.schema | self.along).items()
        return [name for name, spec in specs if math.isinf(codec_of(spec).number_bytes)]

    def excess_bytes(self, records: Array, lengths: Array, wanted: Wanted) -> Array:
        """Return at most how many bytes each row holds beyond the usual. Its record has `lengths` steps.

        Only the record's size is known, and any one step may hold all that is unusual in that.
        """
        usual = self._usual_bytes
        expected = sum(size * (lengths if name in self.along else 1) for name, size in usual.items())
        copies = max(wanted[name].shape[1] if name in wanted else 1 for name in self._varying)
        excess: Array = copies * (self.rows.sizes(records) - _USUAL_SPREAD * expected).clip(0)
        return excess

    @functools.cached_property
    def _usual_bytes(self) -> dict[str, float]:
        return self.item_bytes()

    def item_bytes(self) -> dict[str, float]:
        """Return the mean size of a step of each feature, or of its whole value if it is not by step."""
        sizes, counts = dict.fromkeys(self.rows.schema, 0), dict.fromkeys(self.rows.schema, 0)
        for batch in sampled(self.rows):
            for name, column in batch.items():
                items = all_steps(column, codec_of(self.along[name]))[0] if name in self.along else column
                sizes[name] += column_bytes(items)
                counts[name] += len(items)
        return {name: size / max(counts[name], 1) for name, size in sizes.items()}

    def read(self, records: Array, runs: Mapping[str, StepRuns]) -> Batch:
        """Return parsed columns from these rising records.

        A feature has a row for each step of its `runs`, or if it has none, for each record.
        """
        return self._picked(self.rows.parsed(records), runs)

    def _picked(self, whole: Batch, runs: Mapping[str, StepRuns]) -> Batch:
        batch = dict(whole)
        for name in whole.keys() & runs.keys():
            values, offsets = all_steps(whole[name], codec_of(self.along[name]))
            owners, firsts, lengths = runs[name]
            batch[name] = take_rows(values, expand_ranges(offsets[owners] + firsts, lengths))
        return batch


class CutEpisodes(WholeEpisodes):
    """A reader of only the pieces that hold the wanted steps. A feature that cannot be cut is one piece.

    `stored_names` are the features' names in `records`.
    """

    def __init__(self, records: Records, stored_names: Mapping[str, str], along: Schema) -> None:
        self.rows = Renamed(records, stored_names)
        self.along = along
        self._records = records
        self._stored_names = stored_names
        self._piece_specs: Schema = {}
        self._tracks: dict[str, range] = {}
        tracks: list[Track] = []
        rules = []
        for stored, name in sorted((stored, name) for name, stored in stored_names.items()):
            codec = codec_of(records.schema[stored])
            form = WHOLE
            if name in along:
                # What decides the count of steps. The size of a picture does not, so it needs no new scan.
                rules.append((stored, "items" if codec.inner else (dtype_name(codec.dtype), codec.shape)))
                if codec.form and (piece := _piece_spec(codec)):
                    form = _FORMS[codec.form]
                    self._piece_specs[name] = piece
            requests = codec.requests(stored, records.full_schema)
            if form != WHOLE:
                requests = requests[:1]
            item_bytes = np.dtype(codec.dtype).itemsize if form == TENSOR else 1
            self._tracks[name] = range(len(tracks), len(tracks) + len(requests))
            tracks += [Track(one.key, one.is_list, form, one.kind, item_bytes) for one in requests]
        ids = records.selection.ids(np.arange(len(records)))
        numbers = np.unique(records.shards.first_ids.searchsorted(ids, "right") - 1).tolist()
        count = functools.partial(_count, self.rows, along)
        self._pieces = Pieces(records.shards, numbers, tracks, count, repr(rules))
        self.footprint = footprint_of(self._pieces.shards, 1)

    def count(self) -> Array:
        ids = self._records.selection.ids(np.arange(len(self.rows)))
        for row in np.flatnonzero(self._pieces.steps[ids] < 0):
            if self._pieces.steps[ids[row]] < 0:
                self._raise_fault(np.array([row]))
                self._pieces.rebuild(int(ids[row]))
        steps: Array = self._pieces.steps[ids]
        return steps

    def _raise_fault(self, records: Array) -> None:
        """Read these records whole, and raise what is wrong with them, since that names the fault best."""
        for record in np.unique(records)[:, None]:
            with self.rows.explaining(record):
                batch = self.rows.parsed(record)
                if self.along:
                    count_steps(batch, self.along)

    def _bytes(self, name: str) -> int:
        return sum(self._pieces.track_bytes[track] for track in self._tracks[name])

    def whole_bytes(self, by_step: bool = False) -> float:
        names = (self.along if by_step else self.rows.schema).keys() - self._piece_specs.keys()
        if not by_step and inflates({name: self.rows.schema[name] for name in names}):
            return super().whole_bytes()
        return sum(map(self._bytes, names)) / self._pieces.records

    def whole_sizes(self, records: Array) -> Array:
        uncut = [name for name in self._varying if name not in self._piece_specs]
        sizes = np.zeros(len(records))
        ids = self._records.selection.ids(records)
        if self.rows.footprint.uneven:
            for track in (track for name in uncut for track in self._tracks[name]):
                sizes += self._pieces.sizes(ids, np.full(len(ids), track), np.zeros_like(ids))
        return sizes.clip(self.whole_bytes())

    @property
    def is_uneven(self) -> bool:
        return bool(self._varying)

    def excess_bytes(self, records: Array, lengths: Array, wanted: Wanted) -> Array:
        """Go by the size of each piece, which the index has.

        Any one step of a piece may hold all that is unusual in it.
        """
        ids = self._records.selection.ids(records)
        excess = np.zeros(len(records))
        for name in self._varying:
            steps = wanted.get(name, np.zeros((len(ids), 1), np.int64))  # (rows, offsets)
            is_cut = name in self._piece_specs
            for track in self._tracks[name]:
                shifts = self._pieces.shifts[ids, track, None].astype(np.int64)
                owners, numbers, inverse = _distinct_pieces(ids, steps >> shifts if is_cut else 0 * steps)
                sizes = self._pieces.sizes(owners, np.full(len(owners), track), numbers)[inverse]
                if is_cut:
                    steps_held = 1 << shifts
                elif name in self.along:
                    steps_held = lengths[:, None]
                else:
                    steps_held = np.ones_like(shifts)
                expected = _USUAL_SPREAD * self._usual_bytes[name] * steps_held
                excess += (sizes.reshape(steps.shape) - expected).clip(0).sum(axis=1)
        return excess

    def item_bytes(self) -> dict[str, float]:
        if inflates(self.rows.schema):
            return super().item_bytes()
        steps = max(self._pieces.total_steps, 1)
        records = self._pieces.records
        return {
            name: self._bytes(name) / (steps if name in self.along else records) for name in self.rows.schema
        }

    def read(self, records: Array, runs: Mapping[str, StepRuns]) -> Batch:
        try:
            return self._read(self._records.selection.ids(records), runs)
        except ROW_FAULTS:
            self._raise_fault(records)
            raise

    def _read(self, ids: Array, runs: Mapping[str, StepRuns]) -> Batch:
        pieces = self._pieces
        asked = []  # Arrays of (3, pieces): each piece's record, track and number.
        places = {}
        for name in filter(self._piece_specs.__contains__, runs):
            track = self._tracks[name][0]
            owners, numbers, places[name] = _pieces_of(runs[name], pieces.shifts[ids, track].astype(np.int64))
            asked.append(np.stack([ids[owners], np.full(len(owners), track), numbers]))
        whole = {name: spec for name, spec in self.rows.schema.items() if name not in places}
        whole_tracks = np.array([track for name in whole for track in self._tracks[name]], np.int64)
        asked.append(np.reshape(np.broadcast_arrays(ids[:, None], whole_tracks, 0), (3, -1)))
        # One call for all features, so that requests to a store overlap.
        data, offsets = pieces.read(*np.concatenate(asked, axis=1))
        bounds = offsets_of([part.shape[1] for part in asked]).tolist()
        batch = {}
        for number, (name, (first_pieces, skipped)) in enumerate(places.items()):
            owners, _, numbers = asked[number]
            track = self._tracks[name][0]
            size = np.int64(1) << pieces.shifts[owners, track].astype(np.int64)
            counts = np.minimum(size, pieces.steps[owners] - numbers * size)
            own = offsets[bounds[number] : bounds[number + 1] + 1]
            frames = _core.frame_pieces(pieces.tracks[track], data, own, counts)
            lists = self._parse({name: self._piece_specs[name]}, frames)[name]
            assert isinstance(lists, RaggedArray)
            steps = expand_ranges(lists.offsets[first_pieces] + skipped, runs[name].lengths)
            batch[name] = lists.values if len(steps) == len(lists.values) else take_rows(lists.values, steps)
        if whole:
            tracks = [pieces.tracks[track] for track in whole_tracks]
            frames = _core.frame_entries(tracks, data, offsets[bounds[-2] :])
            batch |= self._picked(self._parse(whole, frames), runs)
        return batch

    def _parse(self, schema: Schema, frames: _core.Frames) -> Batch:
        stored = {self._stored_names[name]: spec for name, spec in schema.items()}
        batch = BatchParser(stored, self._records.full_schema, False).parse(frames)
        return dict(zip(schema, batch.values(), strict=True))


def _pieces_of(runs: StepRuns, shifts: Array) -> tuple[Array, Array, tuple[Array, Array]]:
    """Return the pieces that hold these runs, and where each run starts in them.

    The pieces of the record in place `i` have `2 ** shifts[i]` steps. The results are each piece's owner, its number in
    that record, and a pair: for each run, which of those pieces it starts in, and after how many steps. With pieces of
    4 steps, a run of the steps 6 to 9 needs the pieces 1 and 2, and starts 2 steps into the first of them.
    """
    owners, firsts, lengths = runs
    shifts = shifts[owners]
    # A piece's key has its owner in the upper 32 bits, and its number in the lower.
    lows, highs = ((owners << 32) + (steps >> shifts) for steps in (firsts, firsts + lengths - 1))
    needed = Ranges.covering(lows, highs + 1)
    keys = needed.between(0, needed.size)
    return keys >> 32, keys & 0xFFFFFFFF, (needed.index_of(lows), firsts - (firsts >> shifts << shifts))


def _distinct_pieces(ids: Array, numbers: Array) -> tuple[Array, Array, Array]:
    """Return each different piece's record and number, and which of those each of `numbers` is.

    `numbers` is (records, offsets).
    """
    keys, inverse = np.unique(((ids[:, None] << 32) + numbers).ravel(), return_inverse=True)
    return keys >> 32, keys & 0xFFFFFFFF, inverse


def _piece_spec(codec: AnyCodec) -> Spec | None:
    """Return what reads some steps of a feature, if it can be cut."""
    spec: Spec = codec.spec
    if codec.form in ("steps", "items"):
        return spec
    rest = (codec.shape or ())[1:]
    if not codec.shape or codec.default is not None or 0 in rest or rest.count(None) > 1:
        return None
    if codec.form == "values":
        return VarLen(codec.dtype, shape=rest)
    return None if is_string(codec.dtype) else VarLen(Raw(codec.dtype, rest))


def _count(rows: Rows, along: Schema, frames: _core.Frames) -> Array:
    """Return each record's count of steps, or -1 if it does not fit.

    That is an error only for a dataset that holds it.
    """
    if len(frames) == 1 or not inflates(rows.schema):
        with contextlib.suppress(RowError):
            return count_steps(rows.parse(frames), along)
    if len(frames) == 1:
        return np.array([-1])
    return np.concatenate([_count(rows, along, frames.slice(row, row + 1)) for row in range(len(frames))])
