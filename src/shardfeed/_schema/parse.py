"""Parses Examples in memory into columns."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _core
from .._arrays import Array, Batch
from .._base.errors import FeatureError, RowError
from .._base.units import KiB
from .codec import AnyCodec, Misfit, Request, codec_of
from .dtypes import INT64, KIND_DTYPES, KIND_NAMES, DType, is_string, key_name
from .infer import RecordSurvey
from .joins import BagsJoin, Join, JoinMember
from .lists import Lists
from .spec import Schema, features_line, known_sizes
from .specs import VarLen

_LEAST_BULK_BYTES = 16 * KiB
_OFFSET_BYTES = 8


class Bulk(NamedTuple):
    """A feature so large that it pays to read it straight into its batch."""

    name: str
    key: bytes
    kind: int
    array_bytes: int


@dataclass(frozen=True)
class BulkRows:
    """Records whose bulk feature was read apart: a row of its bytes for each, and their frames without it."""

    arrays: Array
    rest: _core.Frames

    def __len__(self) -> int:
        return len(self.rest)

    def slice(self, start: int, stop: int) -> BulkRows:
        return BulkRows(self.arrays[start:stop], self.rest.slice(start, stop))


class BatchParser:
    """Reads the features of `schema`, and leaves the rest of the work to `decode`. Any thread may use it.

    `known` holds the dataset's other features too. With `strict`, a key that no feature reads is an error.
    `joins` read further features, and their arrays end the batch.
    """

    def __init__(
        self, schema: Schema, known: Schema, strict: bool, joins: Sequence[tuple[Join, list[JoinMember]]] = ()
    ) -> None:
        self._requests: list[Request] = []
        # The requests that are answered a second time, by a copy. Copies end the answers, at places -1, -2...
        self._copied: list[int] = []
        # Parsing a chunk empties the processor's cache, so hundreds of like columns had better share a codec.
        alike: dict[str, AnyCodec] = {}
        codecs = {name: alike.setdefault(repr(spec), codec_of(spec)) for name, spec in schema.items()}
        # Sparse features ask first, so that others can copy their lists. See `_ask`.
        sparse_lists: dict[Request, int] = {}
        places = {
            name: [self._ask(request, codec, sparse_lists) for request in codec.requests(name, known)]
            for name, codec in sorted(codecs.items(), key=lambda item: item[1].layout != "sparse")
        }
        self._features = [(name, codec, tuple(places[name])) for name, codec in codecs.items()]
        requests = list(self._requests)
        core_joins = []
        for join, members in joins:
            numbered = [(len(requests) + place, *member[1:]) for place, member in enumerate(members)]
            core_joins.append((isinstance(join, BagsJoin), numbered))
            requests += [member.request for member in members]
        self._parser = _core.Parser(requests, strict, self._copied[::-1], core_joins)
        self._schema, self._known, self._strict, self._joins = schema, known, strict, joins

    def joining(self, joins: Sequence[Join]) -> BatchParser | None:
        """Return a parser that gives the joins' arrays in place of their features, or None if the core cannot.

        That parser explains no fault. Parse the same records with this one for the explanation.
        """
        rest = dict(self._schema)
        with_members = []
        for join in joins:
            members = []
            for place, name in enumerate(join.features):
                member = join.member(place, rest.pop(name)) if name in rest else None
                if member is None:
                    return None
                members.append(member)
            if not rest.keys().isdisjoint(join.outputs):
                return None
            with_members.append((join, members))
        outputs = [name for join in joins for name in join.outputs]
        if len(set(outputs)) != len(outputs):
            return None
        return BatchParser(rest, self._known, self._strict, with_members)

    def _ask(self, request: Request, codec: AnyCodec, sparse_lists: dict[Request, int]) -> int:
        """Add a request, and return the place that its answer will have.

        A sparse feature's two lists are often features too. They are then parsed once, and copied, so that
        changing one column leaves the other alone.
        """
        for_any_spec = request._replace(absent_is_empty=False)
        if codec.layout == "sparse":
            request = for_any_spec
            sparse_lists.setdefault(request, len(self._requests))
        elif for_any_spec in sparse_lists:
            self._copied.append(sparse_lists[for_any_spec])
            return -len(self._copied)
        self._requests.append(request)
        return len(self._requests) - 1

    def _request_at(self, place: int) -> Request:
        return self._requests[place if place >= 0 else self._copied[~place]]

    @property
    def parsed_row_bytes(self) -> int:
        """What a parsed row takes beyond its stored bytes, whatever the record holds: an absent key costs too."""
        # Each key has an offset in the chunk, and another in the batch or among the absent rows.
        offsets = 2 * _OFFSET_BYTES * len(self._requests)
        return offsets + sum(_unstored_bytes(codec) for _, codec, _ in self._features)

    @functools.cached_property
    def bulk(self) -> Bulk | None:
        """The largest feature that can be read straight into its batch, if any. No other may read its key."""
        keys = [self._request_at(place).key for _, _, places in self._features for place in places]
        bulks = []
        for name, codec, places in self._features:
            key = self._request_at(places[0]).key
            if codec.bulk_bytes >= _LEAST_BULK_BYTES and keys.count(key) == 1:
                bulks.append(Bulk(name, key, codec.kind, codec.bulk_bytes))
        return max(bulks, key=lambda bulk: bulk.array_bytes, default=None)

    @functools.cached_property
    def _without_bulk(self) -> BatchParser:
        rest = {name: spec for name, spec in self._schema.items() if not self.bulk or name != self.bulk.name}
        return BatchParser(rest, self._known, self._strict)

    def parse(self, frames: _core.Frames | BulkRows) -> Batch:
        """Parse records into columns. It raises `RowError`, or the core's `Fault` for a damaged record."""
        if isinstance(frames, BulkRows):
            assert self.bulk is not None
            codec = codec_of(self._schema[self.bulk.name])
            columns = self._without_bulk.parse(frames.rest)
            shape = len(frames), *known_sizes(codec.shape or ())
            columns[self.bulk.name] = frames.arrays.view(codec.dtype).reshape(shape)
            return {name: columns[name] for name in self._schema}
        try:
            parsed = self._parser.parse(frames, Lists)
        except _core.Fault as fault:
            if fault.args[0] == "payload_crc" or self._joins:
                raise
            raise self._explain(frames, *fault.args) from None
        joined: list[Any] = [parsed.pop() for _ in self._joins]
        batch: Batch = {}
        for name, codec, places in self._features:
            try:
                if len(places) == 1:  # This case only saves time, which matters for wide records.
                    batch[name] = codec.build(parsed[places[0]])
                else:
                    batch[name] = codec.build(*(parsed[place] for place in places))
            except RowError as error:
                if isinstance(error, Misfit):
                    error.advice = f"To read it, pass {features_line(name, error.better)} to sf.open."
                raise FeatureError(name, error.row, error.problem, error.advice) from None
        for join, members in self._joins:
            batch |= join.columns(joined.pop(), len(frames), members)
        return batch

    def _explain(self, frames: _core.Frames, code: str, row: int, number: int, key: bytes) -> RowError:
        if code == "malformed":
            return RowError(row, "it is not a valid Example.", "ds.records() gives each record's bytes.")
        if code == "unknown_key":
            name = key_name(key)
            seen = RecordSurvey.of(frames.slice(row, row + 1)).schema(loose=True)
            line = features_line(name, seen.get(name, VarLen(bytes)))
            problem = "it was in none of the records that the schema was inferred from."
            return FeatureError(name, row, problem, f"Pass {line} to sf.open, or leave it out with select().")
        name, codec, wanted = next(
            (name, codec, request.kind)
            for name, codec, places in self._features
            for request in map(self._request_at, places)
            if request.key == key and (code != "wrong_kind" or request.kind != number)
        )
        dtype: DType
        if code == "not_utf8":
            problem, dtype = "it is not UTF-8 text.", bytes
        else:
            holder = "it" if key_name(key) == name else repr(key_name(key))
            found, read = KIND_NAMES[number], KIND_NAMES[wanted]
            problem = f"{holder} holds {found} values, but {codec.spec!r} reads {read}."
            dtype = KIND_DTYPES[number]
        line = features_line(name, codec.retyped(key_name(key), dtype) or VarLen(dtype))
        advice = f"If all records are like this one, pass {line} to sf.open."
        return FeatureError(name, row, problem, f"{advice} Otherwise leave it out with select().")


def _unstored_bytes(codec: AnyCodec) -> int:
    """Return what parsing adds to a row of fixed shape. A default is not stored, and an integer may be one byte."""
    if codec.layout != "dense" or (codec.default is None and codec.kind != INT64):
        return 0
    each = 16 if is_string(codec.dtype) else max(codec.dtype.itemsize, 8)
    return each * math.prod(known_sizes(codec.shape or ()))
