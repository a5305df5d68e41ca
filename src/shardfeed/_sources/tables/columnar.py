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
from ..._base.units import KiB
from ..base import JOB_BYTES, SourceContext, SourceRows
from .features import FEATURE_OVERHEAD, NUMBER_TYPE_IDS, STRING_TYPES, ArrowData, Features, may_hold_nulls
from .huggingface import declared_by
from .partitions import Partitions
from .sections import CountedJob, SectionedSource

PROBE_ROWS = 16  # So many rows are read first, to see how large rows are.
_MOST_CAUTIOUS_ROWS = 256
# Each column of a job costs some Python, so the jobs of a wide table are larger.
_COLUMN_JOB_BYTES, _WIDEST_JOB_BYTES = 12 * KiB, 3 * JOB_BYTES


def job_rows(names: Sequence[str], size: int, rows: int) -> int:
    """Say how many rows make a job, where `rows` of these columns take `size` bytes."""
    keys = sum(map(len, names)) + FEATURE_OVERHEAD * len(names)
    job_bytes = min(max(JOB_BYTES, _COLUMN_JOB_BYTES * len(names)), _WIDEST_JOB_BYTES)
    return max(1, int(job_bytes / (1 + keys + size / max(rows, 1))))


def cautious_rows(step: int) -> int:
    """Say how many rows to decode at once where any might be far larger than those that gave `step`."""
    return min(step, max(PROBE_ROWS, step // 32), _MOST_CAUTIOUS_ROWS)


def gathered(batches: Iterable[ArrowData]) -> Iterator[ArrowData]:
    """Join small batches into tables of about half a job."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size() + FEATURE_OVERHEAD * batch.num_rows * batch.num_columns
        if size >= JOB_BYTES // 2:
            yield pa.Table.from_batches(held).combine_chunks()
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


class JobCutter:
    """A cutter of batches with one schema into jobs, by the real bytes of their rows, which may be very uneven."""

    def __init__(self, schema: ArrowData) -> None:
        self.schema, self._names = schema, schema.names
        types = schema.types
        self._uneven = [at for at, kind in enumerate(types) if kind.id not in NUMBER_TYPE_IDS]
        self._even_row_bytes = sum(kind.byte_width for kind in types if kind.id in NUMBER_TYPE_IDS)
        coded = [at for at in self._uneven if pa.types.is_dictionary(types[at])]
        self._coded_strings = [at for at in coded if types[at].value_type in STRING_TYPES]

    def slices(self, batch: ArrowData) -> Iterator[tuple[ArrowData, float]]:
        """Give slices that are not too large for a job, each with its size as a share of one."""
        step = job_rows(self._names, self._size(batch), len(batch))
        if len(batch) <= 1 or len(batch) < 1.5 * step:
            yield batch, len(batch) / step
        else:
            for start in range(0, len(batch), step):
                yield from self.slices(batch.slice(start, step))

    def _size(self, batch: ArrowData) -> int:
        size = self._even_row_bytes * len(batch)
        if self._uneven:
            uneven = batch.select(self._uneven)
            size += uneven.nbytes - uneven.slice(0, 0).nbytes  # Less what all rows share.
        for column in map(batch.column, self._coded_strings):
            for chunk in getattr(column, "chunks", [column]):
                size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices), min_count=0).as_py()
        return int(size)


class Batches(ABC):
    """One file or object of a table. Unless it says otherwise, each batch is a section."""

    path: str
    schema: ArrowData
    seekable = True

    @abstractmethod
    def read(self, first: int, names: list[str], threaded: bool = False) -> Iterator[ArrowData]:
        """Give batches with at least these columns, from the section `first` on."""

    def survey(
        self, names: list[str], nulls_in: Callable[[ArrowData], set[str]]
    ) -> tuple[list[int], set[str]]:
        """Give each section's length, and the features with nulls."""
        found = [(len(batch), nulls_in(batch)) for batch in self.read(0, names)]
        return [rows for rows, _ in found], set().union(*(nulls for _, nulls in found))


class ArrowSource(SectionedSource):
    """Files or objects as one table. They need the same columns, in any order, and in types that widen to one."""

    def __init__(
        self, name: str, inputs: Sequence[Batches], partitions: Partitions, context: SourceContext
    ) -> None:
        super().__init__(name, partitions, context)
        self._inputs = inputs
        self._threaded = context.threads > 1
        self.seekable = all(one_input.seekable for one_input in inputs)
        wanted = partitions.choose(inputs[0].schema.names, context.select, name)
        if len(set(wanted)) < len(wanted):
            twice = max(wanted, key=wanted.count)
            raise SchemaError(f"{name} has two columns named {twice!r}.", "Rename one.")
        self._types = _common_types(inputs, wanted, context.select)
        self._names: list[str] = self._types.names
        hints, classes = declared_by(inputs[0].schema, name)
        self._hints = hints | self._hints
        self._sections: list[tuple[int, int]] = []  # Each one's input, and its number in that.
        counts: list[int] = []
        jobs = (partial(self._survey, one_input) for one_input in inputs)
        with Progress("Scanning", len(inputs), "files", context.progress) as progress:
            for at, (rows, nullable) in enumerate(run_in_order(jobs, context.threads)):
                self._sections += [(at, section) for section in range(len(rows))]
                self._nullable |= nullable
                counts += rows
                progress.advance(1)
        self._count(counts)
        self._settle_schema(self._types)
        self.class_names = {key: names for key, names in classes.items() if key in self.schema}
        for one_input in inputs[1:]:
            _, theirs = declared_by(one_input.schema, one_input.path)
            if odd := [key for key, names in self.class_names.items() if theirs.get(key, names) != names]:
                problem = (
                    f"{one_input.path} and {inputs[0].path} number the classes of {odd[0]!r} differently."
                )
                raise SchemaError(problem, "Convert them apart.")

    def _unified(self, one_input: Batches, batch: ArrowData) -> ArrowData:
        """Give a batch as a table, in the types that all inputs share. It may have only some of the columns."""
        if batch.schema.equals(self._types):
            return batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch])
        held = set(batch.schema.names)
        fields = [field for field in self._types if field.name in held]
        columns = []
        for field in fields:
            column = batch.column(field.name)
            try:
                columns.append(column if column.type == field.type else column.cast(field.type))
            except pa.ArrowException as error:
                problem = f"{field.name!r} in {one_input.path} does not fit {field.type}, as other files need"
                raise SchemaError(f"{problem}: {error}") from error
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def _survey(self, one_input: Batches) -> tuple[list[int], set[str]]:
        counts, nullable = one_input.survey(self._names, partial(self._nulls_in, one_input))
        if widened := self._widened(one_input.schema):  # A file's statistics know nothing of those nulls.
            nullable.update(*(self._nulls_in(one_input, batch) for batch in one_input.read(0, widened)))
        return counts, nullable

    def _widened(self, schema: ArrowData) -> list[str]:
        """Give the nested columns whose type other files have widened.

        A struct gains nulls for the fields that it lacks.
        """
        if schema.equals(self._types):
            return []
        nested = {field.name: field.type for field in self._types if field.type.num_fields}
        return [one.name for one in schema if one.name in nested and one.type != nested[one.name]]

    def _nulls_in(self, one_input: Batches, batch: ArrowData) -> set[str]:
        """Name the features that have nulls in this batch."""
        widened = self._widened(batch.schema)
        columns = zip(batch.schema.names, batch.columns, strict=True)
        unsure = [name for name, column in columns if name in widened or may_hold_nulls(column)]
        if not unsure:
            return set()
        batch = batch.select(unsure)
        tables = (self._unified(one_input, rows) for rows, _ in JobCutter(batch.schema).slices(batch))
        return set().union(*(Features(table, (), self._select, self._hints).with_nulls for table in tables))

    def _slices(self, section: int) -> Iterator[tuple[Batches, ArrowData, float]]:
        """Give all rows from the start of this section on, as `JobCutter.slices` does, each slice with its input."""
        first_input, first = self._sections[section]
        cutter = None
        for one_input in self._inputs[first_input:]:
            for batch in one_input.read(first, self._names, self._threaded):
                if cutter is None or not batch.schema.equals(cutter.schema):
                    cutter = JobCutter(batch.schema)
                yield from ((one_input, rows, share) for rows, share in cutter.slices(batch))
            first = 0

    def _counted_jobs(self, section: int) -> Iterator[CountedJob]:
        """Gather small batches into one job, also if they come from several files."""
        held, rows, size = [], 0, 0.0
        for one_input, batch, share in self._slices(section):
            held.append((one_input, batch))
            # A few rows may keep a large dictionary in memory.
            size += max(share, batch.get_total_buffer_size() / JOB_BYTES)
            rows += len(batch)
            if size >= 0.5:
                yield rows, partial(self._read, held)
                held, rows, size = [], 0, 0.0
        if held:
            yield rows, partial(self._read, held)

    def _read(self, batches: list[tuple[Batches, ArrowData]]) -> SourceRows:
        features = self._features(
            *((self._unified(one_input, batch), one_input.path) for one_input, batch in batches)
        )
        if not features.with_nulls <= self._nullable:
            one_input = next(
                one_input
                for one_input, batch in batches
                if not self._nulls_in(one_input, batch) <= self._nullable
            )
            raise SourceError(f"{one_input.path} has nulls where its statistics say none.", "Write it again.")
        return features.rows


def _common_types(inputs: Sequence[Batches], names: list[str], select: Sequence[str] | None) -> ArrowData:
    types = pa.schema([inputs[0].schema.field(name) for name in names])
    for one_input in inputs[1:]:
        if one_input.schema.equals(inputs[0].schema):
            continue
        ours, theirs = set(names), set(one_input.schema.names)
        odd = ours - theirs if select else ours ^ theirs
        if odd:
            raise SchemaError(
                f"{one_input.path} and {inputs[0].path} differ in the columns {listing(sorted(odd))}.",
                "Convert them apart, or name the columns that they share with select=[...] (--select).",
            )
        own = pa.schema([one_input.schema.field(name) for name in names])
        try:
            types = pa.unify_schemas([types, own], promote_options="permissive")
        except pa.ArrowException as error:
            raise SchemaError(
                f"{one_input.path} has other types than the files before it: {error}"
            ) from error
    return types
