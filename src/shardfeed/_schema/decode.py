"""From records in memory to a batch."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _core
from .._arrays import Array, Batch, RaggedArray, dense_if_uniform
from .._base.errors import RowError
from .._base.units import KiB
from .columns import Misfit, build_column, like
from .dtypes import BYTES, INT64, KIND_DTYPES, KIND_NAMES, is_string, key_bytes, key_name, list_kind
from .infer import Survey
from .lists import Lists
from .specs import (
    Fixed,
    Hashed,
    Image,
    Raw,
    Schema,
    Sequence,
    Sparse,
    Spec,
    Tensor,
    VarLen,
    features_line,
    shape_keys,
    stored_keys,
)

_LEAST_BULK_BYTES = 16 * KiB


class FeatureError(RowError):
    def __init__(self, name: str, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.name = name


class _Request(NamedTuple):
    key: bytes
    kind: int
    is_list: bool = False
    utf8: bool = False
    buckets: int = 0


def stored_kind(spec: Spec) -> int:
    """The kind of list that holds a feature's values."""
    spec = innermost(spec)
    if isinstance(spec, Fixed | VarLen) or (isinstance(spec, Sparse) and not spec.raw):
        return list_kind(spec.dtype) or BYTES
    return BYTES


def _inner(spec: Spec) -> Spec | None:
    inner = spec.spec if isinstance(spec, Sequence) else getattr(spec, "dtype", None)
    return inner if isinstance(inner, Spec) else None


def innermost(spec: Spec) -> Spec:
    """The spec of one step or item, for a feature that is a list of those."""
    inner = _inner(spec)
    return spec if inner is None else innermost(inner)


def _requests(name: str, spec: Spec, known: Mapping[str, Spec]) -> list[_Request]:
    item = innermost(spec)
    key = spec.value_key if isinstance(spec, Sparse) else name
    utf8 = isinstance(item, Fixed | VarLen | Sparse) and item.dtype is str
    buckets = item.buckets if isinstance(item, Hashed) else 0
    values = _Request(key_bytes(key), stored_kind(spec), isinstance(spec, Sequence), utf8, buckets)
    if isinstance(spec, Sparse):
        return [_Request(key_bytes(spec.index_key), INT64), values]
    raw_shapes = [key for key in shape_keys(spec) if key in known and stored_kind(known[key]) == BYTES]
    return [values, *(_Request(key_bytes(k), BYTES if k in raw_shapes else INT64) for k in shape_keys(spec))]


def shape_is_open(spec: Spec) -> bool:
    """Whether only the data can say if a batch is dense or ragged."""
    item = innermost(spec)
    return (
        item.size is None
        if isinstance(item, Image)
        else isinstance(item, Raw | Tensor) and item.shape is None
    )


def _settled(spec: Spec, column: Any) -> Any:
    inner = _inner(spec)
    return (
        dense_if_uniform(column)
        if inner is None
        else RaggedArray(_settled(inner, column.values), column.offsets)
    )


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


def _bulk_of(schema: Schema) -> Bulk | None:
    keys = [key for name, spec in schema.items() for key in stored_keys(name, spec)]
    bulks = [
        Bulk(name, key_bytes(name), stored_kind(spec), spec.dtype.itemsize * math.prod(spec.shape))
        for name, spec in schema.items()
        if (isinstance(spec, Raw) and not spec.shape_from)
        or (isinstance(spec, Fixed) and spec.dtype == "float32")
        if spec.shape and None not in spec.shape and keys.count(name) == 1
    ]
    largest = max(bulks, key=lambda bulk: bulk.array_bytes, default=None)
    return largest if largest is not None and largest.array_bytes >= _LEAST_BULK_BYTES else None


class Decoder:
    """Reads the features of `schema`. Any thread may use it.

    `known` holds the dataset's other features too. With `strict`, a key that no feature reads is an error.
    """

    def __init__(self, schema: Schema, known: Mapping[str, Spec], strict: bool) -> None:
        self._features: list[tuple[str, Spec, int, range]] = []
        self._requests: list[_Request] = []
        self._brief: list[bool] = []
        for name, spec in schema.items():
            first = len(self._requests)
            self._requests += _requests(name, spec, known)
            self._features.append((name, spec, first, range(first + 1, len(self._requests))))
            # Offsets that the column will hold anyway are cheaper from C++ than from NumPy.
            self._brief += [isinstance(spec, Fixed | Raw)] * (len(self._requests) - first)
        self._parser = _core.Parser(list(self._requests), strict)
        self._open_shapes = [(name, spec) for name, spec in schema.items() if shape_is_open(spec)]
        self.decodes_images = any(isinstance(innermost(spec), Image) for spec in schema.values())
        self._schema, self._known, self._strict = schema, known, strict

    @functools.cached_property
    def bulk(self) -> Bulk | None:
        return _bulk_of(self._schema)

    @functools.cached_property
    def _without_bulk(self) -> Decoder:
        rest = {name: spec for name, spec in self._schema.items() if not self.bulk or name != self.bulk.name}
        return Decoder(rest, self._known, self._strict)

    def decode(self, frames: _core.Frames | Lifted) -> Batch:
        """Raises `RowError`, or the core's `Fault` for a damaged record."""
        if isinstance(frames, Lifted):
            assert self.bulk is not None
            spec: Any = self._schema[self.bulk.name]
            columns = self._without_bulk.decode(frames.rest)
            columns[self.bulk.name] = frames.arrays.view(spec.dtype).reshape(len(frames), *spec.shape)
            return {name: columns[name] for name in self._schema}
        try:
            parsed = list(map(Lists._make, self._parser.parse(frames, self._brief)))
        except _core.Fault as fault:
            if fault.args[0] == "payload_crc":
                raise
            raise self._explain(frames, *fault.args) from None
        batch = {}
        for name, spec, first, others in self._features:
            try:
                batch[name] = build_column(spec, parsed[first], [parsed[i] for i in others] if others else ())
            except RowError as error:
                advice = error.advice(name, spec) if isinstance(error, Misfit) else ""
                raise FeatureError(name, error.row, error.problem + advice) from None
        return self._settle(batch)

    def cut(self, batch: Batch, bounds: list[int]) -> list[Batch]:
        """The batches that `decode` would have given for each stretch of the rows."""
        if len(bounds) == 2:
            return [batch]
        columns = batch.items()
        batches = [
            {name: column[rows] for name, column in columns} for rows in map(slice, bounds, bounds[1:])
        ]
        return list(map(self._settle, batches)) if self._open_shapes else batches

    def _settle(self, batch: Batch) -> Batch:
        for name, spec in self._open_shapes:
            batch[name] = _settled(spec, batch[name])
        return batch

    def _explain(self, frames: _core.Frames, code: str, row: int, number: int, key: bytes) -> RowError:
        if code == "malformed":
            return RowError(row, "it is not a valid Example. ds.records() gives each record's bytes.")
        if code == "unknown_key":
            name = key_name(key)
            line = features_line(name, _loose_spec(frames.slice(row, row + 1), name))
            problem = "it was in none of the records that the schema was inferred from."
            return FeatureError(
                name, row, f"{problem} Pass {line} to sf.open, or leave it out with select()."
            )
        name, spec, wanted = next(
            (name, spec, self._requests[i].kind)
            for name, spec, first, others in self._features
            for i in (first, *others)
            if self._requests[i].key == key and (code != "wrong_kind" or self._requests[i].kind != number)
        )
        if code == "not_utf8":
            problem, dtype = "it is not UTF-8 text.", bytes
        else:
            holder = "it" if key_name(key) == name else repr(key_name(key))
            problem = f"{holder} holds {KIND_NAMES[number]} values, but {spec!r} reads {KIND_NAMES[wanted]}."
            dtype = KIND_DTYPES[number]
        if isinstance(spec, Sparse) and key_name(key) == spec.value_key:
            better: Spec = Sparse(spec.index_key, spec.value_key, dtype, spec.size)
        elif isinstance(spec, Fixed) and dtype is bytes and not is_string(spec.dtype) and spec.shape:
            better = Raw(spec.dtype, spec.shape)
        else:
            better = Fixed(dtype, spec.shape) if isinstance(spec, Fixed) else like(spec, VarLen(dtype))
        advice = (
            f"If all records are like this one, pass {features_line(name, better)} to sf.open. "
            "Otherwise leave it out with select()."
        )
        return FeatureError(name, row, f"{problem} {advice}")


def _loose_spec(frame: _core.Frames, name: str) -> Spec:
    """A spec that reads this record's feature, and its absence from others."""
    survey = _core.Survey()
    survey.add_frames(frame.packed(), frame.offsets()[:1], 0, 1)
    for (found, is_list), facts in Survey.from_core(survey).facts.items():
        if found == name:
            spec = VarLen(KIND_DTYPES[facts.kind])
            return Sequence(spec) if is_list else spec
    return VarLen(bytes)
