"""From records in memory to columns."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .. import _core
from .._arrays import Array, Batch
from .._base.errors import FeatureError, RowError
from .._base.units import KiB
from .codec import AnyCodec, Misfit, Request, codec_of
from .dtypes import KIND_DTYPES, KIND_NAMES, DType, key_name
from .infer import Survey
from .lists import Lists
from .spec import Schema, Spec, features_line, known_sizes
from .specs import VarLen

_LEAST_BULK_BYTES = 16 * KiB


class Bulk(NamedTuple):
    """A feature so large that it pays to read it straight into its batch."""

    name: str
    key: bytes
    kind: int
    array_bytes: int


@dataclass(frozen=True)
class Lifted:
    """Stands in for frames: their bulk feature's bytes, a row for each, and the frames without it."""

    arrays: Array
    rest: _core.Frames

    def __len__(self) -> int:
        return len(self.rest)

    def slice(self, start: int, stop: int) -> Lifted:
        return Lifted(self.arrays[start:stop], self.rest.slice(start, stop))


class Parser:
    """Reads the features of `schema`, and leaves the rest of the work to `decode`. Any thread may use it.

    `known` holds the dataset's other features too. With `strict`, a key that no feature reads is an error.
    """

    def __init__(self, schema: Schema, known: Mapping[str, Spec], strict: bool) -> None:
        self._features: list[tuple[str, AnyCodec, int, int]] = []  # With the range of their requests.
        self._requests: list[Request] = []
        self._brief: list[bool] = []
        for name, spec in schema.items():
            codec, first = codec_of(spec), len(self._requests)
            self._requests += codec.requests(name, known)
            self._features.append((name, codec, first, len(self._requests)))
            # Offsets that the column will hold anyway are cheaper from C++ than from NumPy.
            self._brief += [codec.brief] * (len(self._requests) - first)
        self._parser = _core.Parser(list(self._requests), strict)
        self._schema, self._known, self._strict = schema, known, strict

    @functools.cached_property
    def bulk(self) -> Bulk | None:
        keys = [request.key for request in self._requests]
        bulks = [
            Bulk(name, keys[first], codec.kind, codec.bulk_bytes)
            for name, codec, first, _ in self._features
            if codec.bulk_bytes >= _LEAST_BULK_BYTES and keys.count(keys[first]) == 1
        ]
        return max(bulks, key=lambda bulk: bulk.array_bytes, default=None)

    @functools.cached_property
    def _without_bulk(self) -> Parser:
        rest = {name: spec for name, spec in self._schema.items() if not self.bulk or name != self.bulk.name}
        return Parser(rest, self._known, self._strict)

    def parse(self, frames: _core.Frames | Lifted) -> Batch:
        """Raises `RowError`, or the core's `Fault` for a damaged record."""
        if isinstance(frames, Lifted):
            assert self.bulk is not None
            codec = codec_of(self._schema[self.bulk.name])
            columns = self._without_bulk.parse(frames.rest)
            shape = len(frames), *known_sizes(codec.shape or ())
            columns[self.bulk.name] = frames.arrays.view(codec.dtype).reshape(shape)
            return {name: columns[name] for name in self._schema}
        try:
            parsed = list(map(Lists._make, self._parser.parse(frames, self._brief)))
        except _core.Fault as fault:
            if fault.args[0] == "payload_crc":
                raise
            raise self._explain(frames, *fault.args) from None
        batch: Batch = {}
        for name, codec, first, end in self._features:
            try:
                batch[name] = codec.build(parsed[first], parsed[first + 1 : end])
            except RowError as error:
                if isinstance(error, Misfit):
                    error.advice = f"To read it, pass {features_line(name, error.better)} to sf.open."
                raise FeatureError(name, error.row, error.problem, error.advice) from None
        return batch

    def _explain(self, frames: _core.Frames, code: str, row: int, number: int, key: bytes) -> RowError:
        if code == "malformed":
            return RowError(row, "it is not a valid Example.", "ds.records() gives each record's bytes.")
        if code == "unknown_key":
            name = key_name(key)
            seen = Survey.of(frames.slice(row, row + 1)).schema(loose=True)
            line = features_line(name, seen.get(name, VarLen(bytes)))
            problem = "it was in none of the records that the schema was inferred from."
            return FeatureError(name, row, problem, f"Pass {line} to sf.open, or leave it out with select().")
        name, codec, wanted = next(
            (name, codec, request.kind)
            for name, codec, first, end in self._features
            for request in self._requests[first:end]
            if request.key == key and (code != "wrong_kind" or request.kind != number)
        )
        dtype: DType
        if code == "not_utf8":
            problem, dtype = "it is not UTF-8 text.", bytes
        else:
            holder = "it" if key_name(key) == name else repr(key_name(key))
            problem = (
                f"{holder} holds {KIND_NAMES[number]} values, but {codec.spec!r} reads {KIND_NAMES[wanted]}."
            )
            dtype = KIND_DTYPES[number]
        line = features_line(name, codec.retyped(key_name(key), dtype) or VarLen(dtype))
        advice = (
            f"If all records are like this one, pass {line} to sf.open. Otherwise leave it out with select()."
        )
        return FeatureError(name, row, problem, advice)
