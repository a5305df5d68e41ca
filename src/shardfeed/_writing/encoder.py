"""A source's rows as frames, once selected, cast and made to fit what is declared."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._arrays import Column, RaggedArray
from .._base.errors import RowError, SchemaError, UsageError, no_such_feature
from .._base.threads import Pool
from .._base.units import KiB
from .._catalog.manifest import Manifest
from .._catalog.merging import expect_fit, merged_classes, stored_alike
from .._schema.cast import cast_column, cast_spec
from .._schema.codec import codec_of
from .._schema.decode import first_files, strings_of
from .._schema.dtypes import INT64, as_dtype
from .._schema.encode import encode
from .._schema.roles import as_drawn, expect_known_pictures
from .._schema.spec import for_each_feature
from .._schema.specs import Image, Json, Schema, Spec, expect_distinct_keys, spec_for
from .._sources.base import Source, SourceRows
from .._sources.builder import too_large
from .._sources.declared import Declared
from .._sources.media import FileChecks
from .._sources.values import BadValue
from .datasets import DatasetSource
from .shards import Packed, packed

# The size of a record is estimated at so many spots in the source, each from at most so many jobs and bytes.
_SAMPLE_SPOTS, _SAMPLE_JOBS, _SAMPLE_BYTES = 16, 64, 256 * KiB
_SAMPLE_FILES = 16
# A first row of this size, and this many times as large as a later one, is not taken for typical.
_GIANT_BYTES, _GIANT_RATIO = 64 * KiB, 1024
# An integer takes 1 to 10 bytes. Each of the six lengths around a feature's values takes 1 to 5.
_INTEGER_GROWTH, _LENGTHS_GROWTH = 9, 6 * 4


class EncodedRecords(NamedTuple):
    """The result of one job: its records, and the reason for each row that it skipped."""

    frames: _core.Frames
    packed: Packed
    skipped: list[str]

    @property
    def rows(self) -> int:
        return len(self.frames) + len(self.skipped)


class Encoder:
    """A source with the schema and class names that its dataset will have, and the jobs that encode its rows.

    It can be pickled, since a cluster's tasks run it too.
    """

    # This makes a last change to the frames. It adds the reason for each row that it leaves out to the list.
    rewrite: Callable[[_core.Frames, list[str]], _core.Frames] | None = None

    def __init__(self, source: Source, select: Sequence[str] | None, declared: Declared) -> None:
        self.source = source
        self._copied = isinstance(source, DatasetSource)  # Stored records keep their bytes.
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
        if self._copied:  # Text that is JSON keeps its bytes too.
            self.schema |= {name: Json() for name in declared.json_names if name in self.schema}
        self._renumbered: dict[str, list[int]] = {}  # For each label, the new number of each old one.
        for name in declared.class_names.keys() & source.class_names.keys() & self.schema.keys():
            # The same names in another order renumber the labels. Other names only rename the classes.
            if set(source.class_names[name]) <= set(declared.class_names[name]):
                self._renumber(name, source.class_names[name], declared.class_names[name])
        if not self._copied:
            self._declare(self._declared)
        # Files that a source has checked are checked again only if they are to be read in another way.
        unchecked = self._declared.features.keys() if source.checks_files else self.schema.keys()
        self._files = FileChecks({name: spec for name, spec in self.schema.items() if name in unchecked})
        if self._files.names:
            self._learn_from_files()

    def _learn_from_files(self) -> None:
        """Let the first pictures and sounds fill in what their specs leave open, such as a mode or a rate."""
        sample: dict[str, dict[int, bytes]] = {name: {} for name in self._files.names}
        start = 0
        for job in self.source.jobs(0, min(self.source.rows, _SAMPLE_FILES)):
            rows = job()
            for name, files in sample.items():
                files |= {start + row: data for row, data in first_files(rows.columns.get(name)).items()}
            start += len(rows)
        items = {
            name: codec_of(spec).item.spec
            for name, spec in self.schema.items()
            if name not in self._declared.features
        }
        without_mode = [name for name, item in items.items() if isinstance(item, Image) and item.mode is None]
        self._files.learn(sample, without_mode)
        self.schema = self._files.settled(self.schema)

    def _renumber(self, name: str, old: tuple[str, ...], new: tuple[str, ...]) -> None:
        """Move a label from the classes `old` to `new`.

        From (cat, dog) to (ant, dog, cat), the numbers become [2, 1].
        """
        if self._copied:
            merged_classes({name: old}, {name: new}, self.source.name)
        places = {each: number for number, each in enumerate(new)}
        # Two classes may have one name, so one that is in its place stays there.
        moves = [n if new[n : n + 1] == (each,) else places[each] for n, each in enumerate(old)]
        self._renumbered[name] = [moves[n] for n in self._renumbered.get(name, range(len(old)))]
        self.class_names[name] = new

    def _declare(self, declared: Declared) -> None:
        """Apply the user's class names, casts and specs to the schema, and check that the result can be written."""
        schema = self.schema
        for name in declared.class_names.keys() & schema.keys():
            if (codec := codec_of(schema[name])).dtype is str:
                schema[name] = spec_for("int64", codec.shape or ())
        for name in (declared.cast.keys() & schema.keys()) - declared.features.keys():
            schema[name] = cast_spec(name, schema[name], as_dtype(declared.cast[name]))
        for name in declared.features.keys() - schema.keys():
            if not declared.may_be_absent(name):
                raise no_such_feature(name, schema, self.source.name)
        schema |= {name: _keeping_roles(spec, schema.get(name)) for name, spec in declared.features.items()}
        expect_known_pictures(declared.features, self.source.schema, self.source.name)
        expect_distinct_keys(schema)
        codecs = for_each_feature(codec_of, schema).values()
        if (size := sum(codec.bulk_bytes for codec in codecs)) > _core.MOST_PAYLOAD_BYTES:
            raise too_large(f"A row of {self.source.name}", size)

    def append_to(self, base: Manifest, where: str) -> None:
        """Fit the schema to the dataset `base`.

        Labels take its numbers for their classes, and new classes go at the end.
        """
        if not self._copied:
            for name in self.schema.keys() & base.schema.keys():
                old, new = codec_of(base.schema[name]), codec_of(self.schema[name])
                same_rank = new.shape is not None and len(old.shape or new.shape) == len(new.shape)
                if len(old.shape_keys) == 1 and stored_alike(old, new) and same_rank:
                    self.schema[name] = old.spec  # These records must carry their shapes too.
            for name in self.class_names.keys() & base.class_names.keys():
                stored, added = base.class_names[name], dict.fromkeys(self.class_names[name])
                for known in stored:
                    added.pop(known, None)
                classes = (*stored, *added)
                self._renumber(name, self.class_names[name], classes)
        if not self.source.opaque:  # Their schemas are compared as they are stored, at the end.
            expect_fit(base.schema, as_drawn(self.schema), where)
        merged_classes(base.class_names, self.class_names, where)

    def _encode(self, job: Callable[[], SourceRows]) -> EncodedRecords:
        rows = job()
        frames = self._frames(rows) if rows.frames is None else rows.frames
        skipped = list(rows.skipped)
        frames = frames if self.rewrite is None else self.rewrite(frames, skipped)
        return EncodedRecords(frames, packed(frames), skipped)

    def _frames(self, rows: SourceRows) -> _core.Frames:
        declared = self._declared
        columns = {name: rows.columns[name] for name in self.schema if name in rows.columns}
        for name in {*declared.cast, *declared.class_names, *self._renumbered} & columns.keys():
            try:
                columns[name] = self._fitted(name, columns[name], rows)
            except RowError as error:
                raise RowError(error.row, f"{name!r}: {error.problem}", error.advice) from None
            except BadValue as error:
                raise SchemaError(f"{name!r} in {self.source.name}: {error}") from None
        for name in filter(columns.__contains__, self._files.names):
            self._check_files(name, columns[name], rows)
        schema = {name: self.schema[name] for name in columns}
        return encode(schema, columns, rows.present, len(rows))

    def _check_files(self, name: str, column: Column, rows: SourceRows) -> None:
        strings, owners = strings_of(column)
        try:
            self._files.check(name, strings)
        except RowError as error:
            row, naming = int(owners[error.row]), rows.columns.get(self.source.naming_feature or "")
            which = "" if naming is None else f" of {naming[row]}"
            raise RowError(row, f"{name!r}{which}: {error.problem}", error.advice) from None

    def _fitted(self, name: str, column: Column, rows: SourceRows) -> Column:
        """Give a column as it is stored: encoded, numbered, checked and cast."""
        declared, present = self._declared, rows.present.get(name)
        column = declared.column(name, column, present)
        if name in self._renumbered:
            column = _renumbered(column, self._renumbered[name])
        if name in declared.features:
            declared.expect_shapes(name, column, present)
        return cast_column(column, declared.cast[name]) if name in declared.cast else column

    def run(self, spans: Iterable[range], pool: Pool | None, first_row: int) -> Iterator[EncodedRecords]:
        """Encode the rows of `spans`, in order, on the pool or else on this thread.

        The spans follow each other from `first_row`, and no result reaches across the end of one.
        """
        each = (job for span in spans for job in self.source.jobs(span.start, span.stop))
        jobs = (functools.partial(self._encode, job) for job in each)
        try:
            for encoded in (job() for job in jobs) if pool is None else pool.map(jobs, pool.threads + 2):
                first_row += encoded.rows
                yield encoded
        except RowError as error:
            raise row_error(self.source.name, first_row, error) from None

    def record_bytes(self, enough_bytes: int = 0) -> float:
        """Estimate the mean size of a record, from the same rows whatever the machine.

        A rough one serves if all the records together surely take no more than `enough_bytes`.
        """
        source = self.source
        known = source.record_bytes()
        changed = self._declared.cast or self.rewrite or self.schema.keys() != source.schema.keys()
        if known is not None and not changed:
            return known
        if not source.rows:
            return 1.0
        usual = self._mean_bytes([range(1)])
        growth = self._most_growth()
        if growth == 0 or (usual + growth) * source.rows <= enough_bytes:
            return usual
        if usual > _GIANT_BYTES:  # A sample of so few rows, with this one among them, could be far off.
            later = min(source.rows // 2, source.rows if source.seekable else _SAMPLE_JOBS)
            other = self._mean_bytes([range(later, later + 1)])
            usual = other if usual > _GIANT_RATIO * other else usual
        step = max(int(_SAMPLE_BYTES // usual), 1)
        spots = _SAMPLE_SPOTS if source.seekable and known is None else 1
        starts = sorted({source.rows * spot // spots for spot in range(spots)})
        if step * spots >= source.rows:  # The spots would cover all rows, in more jobs than those need.
            return self._mean_bytes([range(source.rows)])
        return self._mean_bytes(range(*ends)[:step] for ends in itertools.pairwise([*starts, source.rows]))

    def _most_growth(self) -> float:
        """Bound the bytes by which one record may exceed another.

        There is a bound only if all features have fixed shapes.
        """
        if self._copied or self.rewrite is not None:
            return math.inf
        growth = 0
        for codec in for_each_feature(codec_of, self.schema).values():
            if not codec.plain or codec.default is not None or codec.shape_keys:
                return math.inf
            if codec.kind == INT64 and codec.stored_shape is not None:
                growth += _INTEGER_GROWTH * math.prod(codec.stored_shape) + _LENGTHS_GROWTH
            elif not codec.bulk_bytes:
                return math.inf
        return growth

    def _mean_bytes(self, spans: Iterable[range]) -> float:
        size = count = 0
        for span in spans:
            # A few jobs are plenty, where the rows turn out far larger than the first.
            for encoded in itertools.islice(self.run([span], None, span.start), _SAMPLE_JOBS):
                size += len(encoded.packed[0])
                count += len(encoded.frames)
        return max(size, 1) / max(count, 1)


def row_error(source_name: str, first_row: int, fault: RowError) -> SchemaError:
    return SchemaError(f"Row {first_row + fault.row} of {source_name}: {fault.problem}", fault.advice)


def _keeping_roles(declared: Spec, own: Spec | None) -> Spec:
    """Fill in what the `declared` spec leaves open from what the source knows of its pictures, masks and boxes."""
    is_same_kind = own is not None and type(codec_of(own).item.spec) is type(codec_of(declared).item.spec)
    return codec_of(declared).reading(own) if own is not None and is_same_kind else declared


def _renumbered(column: Column, numbers: list[int]) -> Any:
    """Replace each label `n` by `numbers[n]`. A label of -1 stands for none, and stays."""
    if isinstance(column, RaggedArray):
        return RaggedArray(_renumbered(column.values, numbers), column.offsets, column.shapes)
    if numbers == list(range(len(numbers))):
        return column
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "iu":
        raise BadValue("its classes are in another order than the dataset's, and it is no label to renumber.")
    if (wrong := column[(column < -1) | (column >= len(numbers))]).size:
        raise BadValue(f"it is {wrong[0]}, but it has {len(numbers):,} classes, so it cannot be renumbered.")
    return cast_column(np.array([*numbers, -1])[column], column.dtype)
