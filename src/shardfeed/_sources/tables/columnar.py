"""Tables that carry their own types, and come as Arrow's batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ..._base.errors import SchemaError, SourceError, listing
from ..._base.progress import Progress
from ..._base.threads import run_in_order
from ..base import JOB_BYTES, SourceContext, SourceRows
from .features import FEATURE_OVERHEAD, STRING_TYPES, ArrowData, Features
from .huggingface import declared_by
from .partitions import Partitions
from .pieces import Part, PieceSource

PROBE_ROWS = 16


def job_rows(names: Sequence[str], size: int, rows: int) -> int:
    """How many rows make a job, where `rows` of these columns take `size` bytes."""
    keys = sum(len(name) + FEATURE_OVERHEAD for name in names)
    return max(1, int(JOB_BYTES / (1 + keys + size / max(rows, 1))))


def sip_rows(step: int) -> int:
    """How many rows to decode at once where any might be far larger than those that gave `step`."""
    return min(step, max(PROBE_ROWS, step // 32), 256)


def gathered(batches: Iterable[ArrowData]) -> Iterator[ArrowData]:
    """Small batches, joined up to a job's size."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size() + FEATURE_OVERHEAD * batch.num_rows * batch.num_columns
        if size >= JOB_BYTES // 2:
            yield pa.Table.from_batches(held).combine_chunks()
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def job_slices(batch: ArrowData) -> Iterator[ArrowData]:
    """Cut by the real bytes of its rows, which may be very uneven."""
    size = batch.nbytes - batch.slice(0, 0).nbytes  # Less what all rows share.
    for column in batch.columns:
        if pa.types.is_dictionary(column.type) and column.type.value_type in STRING_TYPES:
            for chunk in getattr(column, "chunks", [column]):
                size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices), min_count=0).as_py()
    step = job_rows(batch.schema.names, size, len(batch))
    if len(batch) <= 1 or len(batch) < 1.5 * step:
        yield batch
    else:
        for start in range(0, len(batch), step):
            yield from job_slices(batch.slice(start, step))


class Batches(ABC):
    """One file or object of a table. Unless it says otherwise, each batch is a piece."""

    path: str
    schema: ArrowData
    seekable = True

    @abstractmethod
    def read(self, first: int, names: list[str], threaded: bool = False) -> Iterator[ArrowData]:
        """Batches with at least these columns, from the piece `first` on."""

    def survey(
        self, names: list[str], nulls_in: Callable[[ArrowData], set[str]]
    ) -> tuple[list[int], set[str]]:
        """Each piece's length, and the features with nulls."""
        found = [(len(batch), nulls_in(batch)) for batch in self.read(0, names)]
        return [rows for rows, _ in found], set().union(*(nulls for _, nulls in found))


class ArrowSource(PieceSource):
    """Parts with the same columns, in any order, and in types that widen to one."""

    def __init__(
        self, name: str, parts: Sequence[Batches], partitions: Partitions, context: SourceContext
    ) -> None:
        super().__init__(name, partitions, context)
        self._inputs, self._threaded = parts, context.threads > 1
        self.seekable = all(part.seekable for part in parts)
        wanted = partitions.choose(parts[0].schema.names, context.select, name)
        if len(set(wanted)) < len(wanted):
            twice = max(wanted, key=wanted.count)
            raise SchemaError(f"{name} has two columns named {twice!r}.", "Rename one.")
        self._types = _common_types(parts, wanted, context.select)
        hints, classes = declared_by(parts[0].schema, name)
        self._hints = hints | self._hints
        self._pieces: list[tuple[int, int]] = []  # Each one's part, and its number in that.
        counts: list[int] = []
        jobs = (partial(part.survey, self._types.names, partial(self._nulls_in, part)) for part in parts)
        with Progress("Scanning", len(parts), "files", context.progress) as progress:
            for at, (rows, nullable) in enumerate(run_in_order(jobs, context.threads)):
                self._pieces += [(at, piece) for piece in range(len(rows))]
                self._nullable |= nullable
                counts += rows
                progress.advance(1)
        self._count(counts)
        self._settle_schema(self._types)
        self.class_names = {key: names for key, names in classes.items() if key in self.schema}
        for part in parts[1:]:
            _, theirs = declared_by(part.schema, part.path)
            if odd := [key for key, names in self.class_names.items() if theirs.get(key, names) != names]:
                problem = f"{part.path} and {parts[0].path} number the classes of {odd[0]!r} differently."
                raise SchemaError(problem, "Convert them apart.")

    def _unified(self, part: Batches, batch: ArrowData) -> ArrowData:
        columns, held = {}, set(batch.schema.names)
        for field in filter(lambda field: field.name in held, self._types):
            column = batch.column(field.name)
            try:
                columns[field.name] = column if column.type == field.type else column.cast(field.type)
            except pa.ArrowException as error:
                problem = f"{field.name!r} in {part.path} does not fit {field.type}, as other files need"
                raise SchemaError(f"{problem}: {error}") from error
        return pa.table(columns)

    def _nulls_in(self, part: Batches, batch: ArrowData) -> set[str]:
        tables = (self._unified(part, rows) for rows in job_slices(batch))
        return set().union(*(Features(table, (), self._select, self._hints).with_nulls for table in tables))

    def _parts(self, piece: int) -> Iterator[Part]:
        first_part, first = self._pieces[piece]
        for part in self._inputs[first_part:]:
            for batch in part.read(first, self._types.names, self._threaded):
                yield from ((len(rows), partial(self._read, part, rows)) for rows in job_slices(batch))
            first = 0

    def _read(self, part: Batches, batch: ArrowData) -> SourceRows:
        features = self._features(self._unified(part, batch), part.path)
        if not features.with_nulls <= self._nullable:
            raise SourceError(f"{part.path} has nulls where its statistics say none.", "Write it again.")
        return features.rows


def _common_types(parts: Sequence[Batches], names: list[str], select: Sequence[str] | None) -> ArrowData:
    types = pa.schema([parts[0].schema.field(name) for name in names])
    for part in parts[1:]:
        if odd := {*names} - {*part.schema.names} if select else {*names} ^ {*part.schema.names}:
            raise SchemaError(
                f"{part.path} and {parts[0].path} differ in the columns {listing(sorted(odd))}.",
                "Convert them apart, or name the columns that they share with select=[...] (--select).",
            )
        own = pa.schema([part.schema.field(name) for name in names])
        try:
            types = pa.unify_schemas([types, own], promote_options="permissive")
        except pa.ArrowException as error:
            raise SchemaError(f"{part.path} has other types than the files before it: {error}") from error
    return types
