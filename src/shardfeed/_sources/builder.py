"""Turning records and batches into columns, and learning their schema on the way."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, Column, RaggedArray, SparseArray
from .._base.errors import RowError, SchemaError
from .._schema.decode import first_files, strings_of
from .._schema.infer import too_many_features
from .._schema.specs import Schema
from .base import JOB_BYTES, SourceRows
from .declared import Declared, stored_type
from .kinds import (
    ABSENT,
    UNSEEN,
    Kind,
    Values,
    batch_column,
    cast_value,
    column_kind,
    record_value,
    value_bytes,
)
from .media import FileChecks
from .usual import Usual
from .values import BadValue, as_numpy, flattened

_MOST_PENDING_RECORDS = 4096
# A column has an entry even for the records that lack the feature.
_MOST_PENDING_CELLS = 2**20

_BatchLayout: TypeAlias = list[tuple[str, np.dtype[Any], tuple[int, ...]]]  # Names, types and shapes of rows.


class Builder:
    """A collector of records, which learns their schema and gives them back as columns.

    A record or batch that is refused leaves the builder as it was. Most records teach nothing new, and the core keeps
    those by itself (see `usual.py`). It is told each time that a feature's kind changes.
    """

    def __init__(self, declared: Declared) -> None:
        self.count = 0  # All the records so far.
        self.pending = self._pending_bytes = 0  # Those that have not been taken yet.
        self._declared = declared
        self._checked = bool(declared.codecs or declared.class_names)
        self._files = FileChecks({name: codec.spec for name, codec in declared.codecs.items()})
        self._kinds: dict[str, Kind] = {}
        self._always_present: set[str] = set()  # The features that every record has named.
        self._values: dict[str, Values] = defaultdict(Values)
        self.revision = 0  # It rises whenever the way that records are stored may have changed.
        self._most_pending = _MOST_PENDING_RECORDS
        self._usual = _core.UsualRecords(as_numpy, _core.MOST_PAYLOAD_BYTES)
        for name in declared.codecs:
            self._usual.describe(name, Usual(), [], [])
        self._usual_batch: _BatchLayout | None = None

    def schema(self) -> Schema:
        learnt = {name: kind.spec(name) for name, kind in self._kinds.items()}
        return learnt | self._files.settled(
            {name: codec.spec for name, codec in self._declared.codecs.items()}
        )

    def untyped(self) -> list[str]:
        """Give the features that have had no value."""
        declared = self._declared.codecs
        return [name for name, kind in self._kinds.items() if kind.dtype is None and name not in declared]

    def add(self, record: Any) -> bool:
        """Copy a record's values, since the caller may reuse its arrays. Say whether it is time to `take` them."""
        size = self._usual.add(record, self.pending)
        if size < 0:
            size = self._add_unusual(record)
        self.count += 1
        self.pending += 1
        self._pending_bytes += size
        return self.pending >= self._most_pending or self._pending_bytes >= JOB_BYTES

    def _add_unusual(self, record: Any) -> int:
        """Check and keep a record that the core would not take, and give the bytes of its values."""
        if not isinstance(record, Mapping):
            found = type(record).__name__
            raise SchemaError(f"Record {self.count} is a {found}, but a record is a dict of features.")
        declared = self._declared
        is_dict = type(record) is dict
        record = flattened(record, declared.json_names)
        if not is_dict and (size := self._usual.add(record, self.pending)) >= 0:
            return size
        record |= {name: None for name in declared.codecs if name not in record}
        values, kinds = {}, {}
        for name, given in record.items():
            try:
                data, kind = record_value(declared.value(name, given) if self._checked else given)
                if self._checked:
                    declared.expect_shape(name, None if data is None else kind.shape, kind.sparse)
                    self._check_files(name, data)
                if data is not None:
                    values[name], kinds[name] = self._admit(name, data, kind)
                elif declared.existing is None or name in declared.codecs:
                    _, kinds[name] = self._admit(name, data, kind)
            except BadValue as error:
                raise SchemaError(f"{name!r} in record {self.count}: {error}") from None
        size = sum(map(value_bytes, values.values()))
        limit = _core.MOST_PAYLOAD_BYTES
        if size > limit and sum(map(_least_bytes, values.values())) > limit:
            raise too_large(f"Record {self.count}", size)
        self._accept(kinds)
        self._learn_from_files(values)
        for name, data in values.items():
            self._values[name].add(self.pending, copied(data))
        return size

    def take(self) -> SourceRows:
        """Hand over the pending records, with a column for each feature whose type is known."""
        rows = SourceRows()
        for name, kind in self._kinds.items():
            if kind.dtype is not None:
                rows.put(name, *self._values[name].column(kind, 0, self.pending))
        for values in self._values.values():
            values.clear()
        self.pending = self._pending_bytes = 0
        return rows

    def add_batch(self, batch: Any) -> tuple[SourceRows, int]:
        """Check a batch, and give it as columns, with its length. No record may be pending."""
        layout = _layout_of(batch)
        if layout is not None and layout == self._usual_batch:
            count = len(next(iter(batch.values())))
            self.count += count
            return SourceRows(dict(batch)), count
        rows, count = self._add_unusual_batch(batch)
        # Another batch of these types and shapes can teach nothing, unless its values have to be looked at.
        if layout is not None and count and all(rows.columns.get(name) is batch[name] for name in batch):
            self._usual_batch = None if any(map(self._declared.changes, batch)) else layout
        return rows, count

    def _add_unusual_batch(self, batch: Any) -> tuple[SourceRows, int]:
        if not isinstance(batch, Mapping) or not (features := flattened(batch, self._declared.json_names)):
            raise SchemaError(f"A batch is a dict of arrays, one for each feature, not {batch!r:.80}.")
        where = f"the batch from record {self.count}"
        rows = SourceRows()
        kinds, lengths = {}, {}
        for name, given in features.items():
            try:
                column, present, kind = self._column(name, given)
                lengths[name] = len(column)
                self._check_files(name, column)
                column, kinds[name] = self._admit(name, column, kind)
            except BadValue as error:
                raise SchemaError(f"{name!r} in {where}: {error}") from None
            if kind.dtype is not None:
                rows.put(name, column, present)
        if len(set(lengths.values())) > 1:
            raise SchemaError(f"The features in {where} have different lengths: {lengths}.")
        count = next(iter(lengths.values()))
        for name in self._declared.codecs.keys() - rows.columns.keys():
            if count and not self._declared.may_be_absent(name):
                raise SchemaError(f"{name!r} is declared, but {where} has no values of it.")
        if count or not self.count:
            self._accept(kinds)
            self.count += count
            self._learn_from_files(rows.columns)
        return rows, count

    def _check_files(self, name: str, data: Any) -> None:
        if name in self._files.names and data is not None:
            try:
                self._files.check(name, [data] if isinstance(data, bytes) else strings_of(data)[0])
            except RowError as error:
                raise BadValue(f"{error.problem} {error.advice}") from None

    def _learn_from_files(self, accepted: Mapping[str, Any]) -> None:
        for name in self._files.without_rate & accepted.keys():
            data = accepted[name]
            self._files.learn({name: {0: data} if isinstance(data, bytes) else first_files(data)})

    def _column(self, name: str, given: Any) -> tuple[Column, Array | None, Kind]:
        """Give one feature of a batch as a column, with the mask of its present rows and its kind."""
        declared = self._declared
        if name in declared.json_names and isinstance(given, np.ndarray):
            given = given.tolist()
        listed = isinstance(given, list | tuple)
        if listed and declared.changes(name):
            given = [declared.value(name, item) for item in given]
        column, present, kind = batch_column(given)
        if isinstance(column, Values):
            column, present = column.column(kind, 0, len(given))
        if kind.dtype is None:
            return column, present, kind
        if not listed and declared.changes(name):
            column = declared.column(name, column, present)
            kind = column_kind(column, present)
        declared.expect_shapes(name, column, present)
        return column, present, kind

    def _admit(self, name: str, data: Any, kind: Kind) -> tuple[Any, Kind]:
        """Give a value as it is stored, and the kind that covers it and all before it. Nothing is changed yet."""
        declared = self._declared
        seen = self._kinds.get(name, ABSENT if self.count else UNSEEN)
        if kind.dtype is not None and name in declared.cast:
            data = cast_value(data, declared.cast[name])
            kind = kind._replace(dtype=declared.cast[name], loose=False)
        if kind.dtype is not None and seen.dtype is None and name in declared.codecs:
            seen = seen.merged(kind._replace(dtype=stored_type(declared.codecs[name]), loose=False))
        unwritten = self._values[name].data if self.pending == self.count else None
        return seen.admit(data, kind, unwritten)

    def _accept(self, kinds: dict[str, Kind]) -> None:
        """Take on the kinds of a record or batch that has passed all checks.

        A feature that it lacks may now be absent.
        """
        if self.pending == self.count:
            kinds = {name: kind.unwritten() for name, kind in kinds.items()}
        if self._always_present != kinds.keys():
            if len(self._kinds) + sum(name not in self._kinds for name in kinds) > _core.MOST_FEATURES:
                raise too_many_features("The records hold")
            for name in self._always_present - kinds.keys():
                self._learn(name, self._kinds[name].merged(ABSENT))
            self._always_present = self._always_present & kinds.keys() if self.count else set(kinds)
        for name, kind in kinds.items():
            self._learn(name, kind)

    def _learn(self, name: str, kind: Kind) -> None:
        if name in self._kinds and kind.is_same(self._kinds[name]):
            return
        self._kinds[name] = kind
        self.revision += 1
        self._most_pending = min(_MOST_PENDING_RECORDS, math.ceil(_MOST_PENDING_CELLS / len(self._kinds)))
        values = self._values[name]
        assert isinstance(values.rows, list)
        self._usual.describe(name, self._declared.narrowed(name, kind.usual()), values.data, values.rows)


def _layout_of(batch: Any) -> _BatchLayout | None:
    """Give the names, types and row shapes of a dict of NumPy arrays of one length. Any other batch gives None."""
    if type(batch) is not dict:
        return None
    layout, lengths = [], set()
    for name, column in batch.items():
        if type(column) is not np.ndarray or not (shape := column.shape):
            return None
        layout.append((name, column.dtype, shape[1:]))
        lengths.add(shape[0])
    return layout if len(lengths) == 1 else None


def too_large(record: str, size: int) -> SchemaError:
    problem = f"{record} would take {size:,} bytes, and the limit is 2 GiB."
    return SchemaError(problem, "Cut it into several records.")


def _least_bytes(data: Any) -> int:
    """Give the fewest bytes that a value can take in a record, where a small integer takes only one."""
    listed = isinstance(data, np.ndarray) and data.dtype in (np.int32, np.int64)
    return int(data.size) if listed else value_bytes(data)


def copied(data: Any) -> Any:
    """Give a value or a column that shares no memory with the caller's."""
    if isinstance(data, np.ndarray):
        return data.copy()
    return data[np.arange(len(data))] if isinstance(data, BytesArray | RaggedArray | SparseArray) else data
