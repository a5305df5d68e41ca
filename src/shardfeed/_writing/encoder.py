"""A source's rows as frames, once selected, cast and made to fit what is declared."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._arrays import Column, RaggedArray
from .._base.errors import RowError, SchemaError, UsageError, no_such_feature
from .._base.threads import Pool
from .._base.units import MiB
from .._catalog.manifest import Manifest
from .._catalog.merging import expect_fit, merged_classes, stored_alike
from .._schema.cast import cast_column, cast_spec
from .._schema.codec import codec_of
from .._schema.dtypes import as_dtype
from .._schema.encode import encode
from .._schema.specs import Schema, expect_distinct_keys, spec_for
from .._sources.base import Source, SourceRows
from .._sources.declared import Declared
from .._sources.values import BadValue
from .datasets import DatasetSource

_SAMPLE_SPOTS = 16
_SAMPLE_BYTES = MiB // 4


class Encoded(NamedTuple):
    frames: _core.Frames
    skipped: list[str]


class Encoder:
    """It pickles."""

    def __init__(self, source: Source, select: Sequence[str] | None, declared: Declared) -> None:
        self.source, self._copied = source, isinstance(source, DatasetSource)
        if declared.cast and self._copied:
            raise UsageError("Records that exist already keep their bytes, so cast does not apply to them.")
        for name in [*(select or ()), *declared.cast, *declared.class_names]:
            if name not in source.schema:
                raise no_such_feature(name, source.schema, source.name)
        names = source.schema if select is None or self._copied else select
        self.schema: Schema = {name: source.schema[name] for name in names}
        classes = {**source.class_names, **declared.class_names}
        self.class_names = {name: each for name, each in classes.items() if name in self.schema}
        self._declared = Declared() if self._copied else declared.for_writing()
        self._renumbered: dict[str, list[int]] = {}
        for name in declared.class_names.keys() & source.class_names.keys() & self.schema.keys():
            # The same names in another order renumber the labels. Other names only rename the classes.
            if set(source.class_names[name]) <= set(declared.class_names[name]):
                self._renumber(name, source.class_names[name], declared.class_names[name])
        if not self._copied:
            self._declare(self._declared)

    def _renumber(self, name: str, old: tuple[str, ...], new: tuple[str, ...]) -> None:
        if self._copied:
            merged_classes({name: old}, {name: new}, self.source.name)
        places = {each: number for number, each in enumerate(new)}
        self._renumbered[name] = [places[old[n]] for n in self._renumbered.get(name, range(len(old)))]
        self.class_names[name] = new

    def _declare(self, declared: Declared) -> None:
        schema = self.schema
        for name in declared.class_names.keys() & schema.keys():
            if (codec := codec_of(schema[name])).dtype is str:
                schema[name] = spec_for("int64", codec.shape or ())
        for name in (declared.cast.keys() & schema.keys()) - declared.features.keys():
            schema[name] = cast_spec(name, schema[name], as_dtype(declared.cast[name]))
        for name in declared.features.keys() - schema.keys():
            if not declared.may_be_absent(name):
                raise no_such_feature(name, schema, self.source.name)
        schema |= declared.features
        expect_distinct_keys(schema)

    def append_to(self, base: Manifest, where: str) -> None:
        """A source that names its classes takes the dataset's numbers for them, and adds the new at the end."""
        if not self._copied:
            for name in self.schema.keys() & base.schema.keys():
                old, new = codec_of(base.schema[name]), codec_of(self.schema[name])
                if len(old.shape_keys) == 1 and stored_alike(old, new) and new.shape is not None:
                    self.schema[name] = (
                        old.spec if len(old.shape or new.shape) == len(new.shape) else new.spec
                    )
            for name in self.class_names.keys() & base.class_names.keys():
                classes = tuple(dict.fromkeys([*base.class_names[name], *self.class_names[name]]))
                self._renumber(name, self.class_names[name], classes)
        if not self.source.opaque:  # Their schemas are compared as they are stored, at the end.
            expect_fit(base.schema, self.schema, where)
        merged_classes(base.class_names, self.class_names, where)

    def _encode(self, job: Callable[[], SourceRows]) -> Encoded:
        rows, declared = job(), self._declared
        if rows.frames is not None:
            return Encoded(rows.frames, rows.skipped)
        columns = {name: rows.columns[name] for name in self.schema if name in rows.columns}
        for name in {*declared.cast, *declared.class_names, *self._renumbered} & columns.keys():
            try:
                columns[name] = self._fitted(name, columns[name], rows)
            except RowError as error:
                raise RowError(error.row, f"{name!r}: {error.problem}", error.advice) from None
            except BadValue as error:
                raise SchemaError(f"{name!r} in {self.source.name}: {error}") from None
        schema = {name: self.schema[name] for name in columns}
        return Encoded(encode(schema, columns, rows.present, len(rows)), rows.skipped)

    def _fitted(self, name: str, column: Column, rows: SourceRows) -> Column:
        declared, present = self._declared, rows.present.get(name)
        column = declared.column(name, column, present)
        if name in self._renumbered:
            column = _renumbered(column, self._renumbered[name])
        if name in declared.features:
            declared.expect_shapes(name, column, present)
        return cast_column(column, declared.cast[name]) if name in declared.cast else column

    def run(self, start: int, stop: int, pool: Pool | None) -> Iterator[Encoded]:
        jobs = (functools.partial(self._encode, job) for job in self.source.jobs(start, stop))
        try:
            for encoded in (job() for job in jobs) if pool is None else pool.map(jobs):
                start += len(encoded.frames) + len(encoded.skipped)
                yield encoded
        except RowError as error:
            where = f"Row {start + error.row} of {self.source.name}"
            raise SchemaError(f"{where}: {error.problem}", error.advice) from None

    def record_bytes(self) -> float:
        """An estimate, from the same rows whatever the machine."""
        source = self.source
        changed = bool(self._declared.cast) or self.schema.keys() != source.schema.keys()
        if not changed and (known := source.record_bytes()) is not None:
            return known
        if not source.rows:
            return 1.0
        step = max(_SAMPLE_BYTES // self._sample([(0, 1)])[0], 1)
        spots = _SAMPLE_SPOTS if source.seekable and source.record_bytes() is None else 1
        starts = sorted({source.rows * spot // spots for spot in range(spots)})
        size, count = self._sample(
            [(a, min(a + step, b)) for a, b in itertools.pairwise([*starts, source.rows])]
        )
        return size / count

    def _sample(self, ranges: list[tuple[int, int]]) -> tuple[int, int]:
        size = count = 0
        for start, stop in ranges:
            # A few jobs are plenty, where the rows turn out far larger than the first.
            for part in itertools.islice(self.run(start, stop, None), 64):
                size, count = size + int(part.frames.offsets()[-1]), count + len(part.frames)
        return max(size, 1), max(count, 1)


def _renumbered(column: Column, numbers: list[int]) -> Any:
    """A label of -1 stands for none, and stays."""
    if isinstance(column, RaggedArray):
        return RaggedArray(_renumbered(column.values, numbers), column.offsets, column.shapes)
    if numbers == list(range(len(numbers))):
        return column
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "iu":
        raise BadValue("its classes are in another order than the dataset's, and it is no label to renumber.")
    return cast_column(np.array([*numbers, -1])[column], column.dtype)
