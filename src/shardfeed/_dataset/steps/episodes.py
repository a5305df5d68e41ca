"""The two ways to get steps out of records: by reading them whole, and by reading pieces of them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import Self, TypeAlias

import numpy as np

from ... import _core
from ..._arrays import Array, Batch, RaggedArray, column_bytes, offsets_of
from ..._base.errors import RowError
from ..._schema.codec import codec_of
from ..._schema.dtypes import dtype_name, is_string
from ..._schema.parse import Parser
from ..._schema.rows import ROW_FAULTS, Rows
from ..._schema.spec import Schema, Spec
from ..._schema.specs import Fixed, Hashed, Raw, Sequence, Tensor, VarLen
from ..._tfrecord.footprint import footprint_of
from ..._tfrecord.pieces import FEATURES, RAW, TENSOR, VALUES, WHOLE, Pieces, Track
from ..records import Records
from ..scans import Piece, cached, scan
from .columns import all_steps, count_steps

# For each feature: the steps to read, a line for each row; or None for a feature that is not by step.
Wanted: TypeAlias = Mapping[str, Array | None]
_SAMPLE_RECORDS = 4


class WholeEpisodes:
    """Works on any Rows. `along` has the spec of one step of each feature that varies by step."""

    def __init__(self, rows: Rows, along: Schema) -> None:
        self.rows, self.along, self.footprint = rows, along, rows.footprint

    def count(self) -> Array:
        """The steps of each record."""
        rows, along = self.rows.select(self.along), self.along

        def counts(batch: Batch, start: int) -> Piece:
            try:
                return {"steps": count_steps(batch, along)}
            except RowError as fault:
                raise rows.explain(fault, start + np.arange(fault.row + 1)) from None

        pieces = cached(rows, "steps", lambda: scan(rows, "Counting steps", counts, decoded=False))
        return np.concatenate([np.zeros(0, np.int64), *(piece["steps"] for piece in pieces)])

    def select(self, names: list[str]) -> Self:
        narrow: Self = copy.copy(self)
        narrow.rows = self.rows if len(names) == len(self.rows.schema) else self.rows.select(names)
        return narrow

    def whole_bytes(self, by_step: bool = False) -> float:
        """What is read whole of each record, on average; or only of the features that vary `by_step`."""
        return 0 if by_step and not self.along.keys() & self.rows.schema else self.rows.footprint.row_bytes

    def item_bytes(self) -> dict[str, float]:
        """The mean size of a step of each feature, or of its whole value if it is not by step."""
        sizes, counts = dict.fromkeys(self.rows.schema, 0), dict.fromkeys(self.rows.schema, 0)
        for record in range(0, len(self.rows), max(len(self.rows) // _SAMPLE_RECORDS, 1)):
            for name, column in self.rows.parsed(np.array([record])).items():
                items = all_steps(column, codec_of(self.along[name]))[0] if name in self.along else column
                sizes[name] += column_bytes(items)
                counts[name] += len(items)
        return {name: size / max(counts[name], 1) for name, size in sizes.items()}

    def read(self, records: Array, wanted: Wanted) -> Batch:
        """Parsed columns, with a row for each step that is wanted."""
        distinct, inverse = np.unique(records, return_inverse=True)
        return self._pick(self.rows.parsed(distinct), inverse, wanted)

    def _pick(self, whole: Batch, rows: Array, wanted: Wanted) -> Batch:
        batch = {}
        for name, column in whole.items():
            if (steps := wanted[name]) is None:
                batch[name] = column[rows]
            else:
                values, offsets = all_steps(column, codec_of(self.along[name]))
                batch[name] = values[(offsets[rows, None] + steps).ravel()]
        return batch


class CutEpisodes(WholeEpisodes):
    """Reads only the pieces that hold the wanted steps. A feature that cannot be cut is one piece."""

    rows: Records

    def __init__(self, rows: Records, along: Schema) -> None:
        self.rows, self.along = rows, along
        self._piece_specs: Schema = {}
        self._tracks: dict[str, range] = {}
        tracks: list[Track] = []
        for name, spec in sorted(rows.schema.items()):
            codec, form = codec_of(spec), WHOLE
            if name in along and (cut := _cut(spec)):
                form, self._piece_specs[name] = cut
            requests = codec.requests(name, rows.full_schema)[: None if form == WHOLE else 1]
            item_bytes = np.dtype(codec.dtype).itemsize if form == TENSOR else 1
            self._tracks[name] = range(len(tracks), len(tracks) + len(requests))
            tracks += [Track(one.key, one.is_list, form, one.kind, item_bytes) for one in requests]
        ids = rows.selection.ids(np.arange(len(rows)))
        numbers = np.unique(rows.shards.first_ids.searchsorted(ids, "right") - 1).tolist()
        rule = repr([(name, _counting_rule(rows.schema[name])) for name in sorted(along)])
        self._pieces = Pieces(rows.shards, numbers, tracks, functools.partial(_count, rows, along), rule)
        self.footprint = footprint_of(self._pieces.shards, 1)

    def count(self) -> Array:
        ids = self.rows.selection.ids(np.arange(len(self.rows)))
        for row in np.flatnonzero(self._pieces.steps[ids] < 0):
            if self._pieces.steps[ids[row]] < 0:
                self._raise_fault(np.array([row]))
                self._pieces.rebuild(int(ids[row]))
        steps: Array = self._pieces.steps[ids]
        return steps

    def _raise_fault(self, records: Array) -> None:
        """Whole records say best what is wrong with them."""
        for record in np.unique(records)[:, None]:
            try:
                count_steps(
                    self.rows.parsed(record), {n: s for n, s in self.along.items() if n in self.rows.schema}
                )
            except RowError as fault:
                raise self.rows.explain(fault, record) from None

    def _bytes(self, name: str) -> int:
        return sum(self._pieces.track_bytes[track] for track in self._tracks[name])

    def whole_bytes(self, by_step: bool = False) -> float:
        names = self.rows.schema.keys() - self._piece_specs.keys()
        return sum(map(self._bytes, names & self.along.keys() if by_step else names)) / self._pieces.records

    def item_bytes(self) -> dict[str, float]:
        steps, records = max(self._pieces.total_steps, 1), self._pieces.records
        return {
            name: self._bytes(name) / (steps if name in self.along else records) for name in self.rows.schema
        }

    def read(self, records: Array, wanted: Wanted) -> Batch:
        try:
            return self._read(self.rows.selection.ids(records), wanted)
        except ROW_FAULTS:
            self._raise_fault(records)
            raise

    def _read(self, ids: Array, wanted: Wanted) -> Batch:
        pieces, asked, places = self._pieces, [], {}
        for name, steps in wanted.items():
            if steps is not None and name in self._piece_specs:
                track = self._tracks[name][0]
                shifts = pieces.shifts[ids, track, None]
                keys, inverse = np.unique(
                    ((ids[:, None] << 32) + (steps >> shifts)).ravel(), return_inverse=True
                )
                asked.append(np.stack([keys >> 32, np.full(len(keys), track), keys & 0xFFFFFFFF]))
                places[name] = inverse, (steps - (steps >> shifts << shifts)).ravel()
        whole = {name: self.rows.schema[name] for name in wanted if name not in places}
        whole_tracks = np.array([track for name in whole for track in self._tracks[name]], np.int64)
        distinct, rows = np.unique(ids, return_inverse=True)
        asked.append(np.reshape(np.broadcast_arrays(distinct[:, None], whole_tracks, 0), (3, -1)))
        # One call for all features, so that requests to a store overlap.
        data, offsets = pieces.read(*np.concatenate(asked, axis=1))
        bounds, batch = offsets_of([part.shape[1] for part in asked]).tolist(), {}
        for number, (name, (inverse, within)) in enumerate(places.items()):
            (owners, _, numbers), track = asked[number], self._tracks[name][0]
            size = np.int64(1) << pieces.shifts[owners, track].astype(np.int64)
            counts = np.minimum(size, pieces.steps[owners] - numbers * size)
            own = offsets[bounds[number] : bounds[number + 1] + 1]
            frames = _core.frame_pieces(pieces.tracks[track], data, own, counts)
            parser = Parser({name: self._piece_specs[name]}, {}, False)
            single = (counts == 1).all()  # Then the frames can be put in order, which copies nothing.
            lists = parser.parse(frames.take(inverse) if single else frames)[name]
            assert isinstance(lists, RaggedArray)
            batch[name] = lists.values if single else lists.values[lists.offsets[inverse] + within]
        if whole:
            frames = _core.frame_entries(
                [pieces.tracks[t] for t in whole_tracks], data, offsets[bounds[-2] :]
            )
            batch |= self._pick(Parser(whole, self.rows.full_schema, False).parse(frames), rows, wanted)
        return batch


def _cut(spec: Spec) -> tuple[int, Spec] | None:
    """How a feature is cut, and the spec that reads a piece. One with other options than these is not cut."""
    codec = codec_of(spec)
    dtype, rest = codec.dtype, (codec.shape or ())[1:]
    if isinstance(spec, Sequence):
        return FEATURES, spec
    if isinstance(spec, Hashed) or (codec.inner and spec == VarLen(codec.inner.spec)):
        return VALUES, spec
    if not codec.shape or 0 in rest or rest.count(None) > 1:
        return None
    if isinstance(spec, Fixed) and spec == Fixed(dtype, codec.shape):
        return VALUES, VarLen(dtype, shape=rest)
    if isinstance(spec, VarLen) and spec == VarLen(dtype, shape=rest, shape_from=spec.shape_from):
        return VALUES, VarLen(dtype, shape=rest)
    if isinstance(spec, Raw) and spec == Raw(dtype, codec.shape, spec.shape_from):
        return RAW, VarLen(Raw(dtype, rest))
    if spec == Tensor(dtype, codec.shape) and not is_string(dtype):
        return TENSOR, VarLen(Raw(dtype, rest))
    return None


def _counting_rule(spec: Spec) -> object:
    """What of a spec decides its count of steps. The size of a picture does not, so it needs no new scan."""
    codec = codec_of(spec)
    return "items" if codec.inner else (dtype_name(codec.dtype), codec.shape)


def _count(rows: Records, along: Schema, frames: _core.Frames) -> Array:
    """-1 for a record that does not fit. That is an error only for a dataset that holds it."""
    try:
        return count_steps(rows.parse(frames), along)
    except RowError:
        if len(frames) == 1:
            return np.array([-1])
    return np.concatenate([_count(rows, along, frames.slice(row, row + 1)) for row in range(len(frames))])
