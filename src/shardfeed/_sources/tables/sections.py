"""What all tables share: rows that come in sections of known lengths.

A *section* is a run of rows at whose start reading can begin: some lines of text, a row group, or a record batch. A
first pass counts the rows of each. Sections are then cut or joined into jobs, and a job is sliced where a shard ends.
"""

from __future__ import annotations

import bisect
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from ..._base.errors import SchemaError, SourceError
from ..._base.progress import Progress
from ..._base.threads import run_in_order
from ..._base.units import MiB
from ..._schema.specs import Json
from ..._storage.files import File
from ..base import Source, SourceContext, SourceRows, fingerprint_of
from .features import ArrowData, Features, Hints
from .partitions import Partitions
from .text import TextFault, TextFile, count_lines, last_line_end

T = TypeVar("T")
# This is a number of rows, and the job that reads them.
CountedJob: TypeAlias = tuple[int, Callable[[], SourceRows]]


class SectionedSource(Source):
    """A table that can be entered at the start of any section, and keeps its place between calls of `jobs`."""

    def __init__(self, name: str, partitions: Partitions, context: SourceContext) -> None:
        self.name, self._partitions, self._select = name, partitions, context.select
        self._nullable: set[str] = set()
        stored = context.stored_types.items()
        self._hints: Hints = {name: dtype for name, dtype in stored if isinstance(dtype, np.dtype)}
        self._hints |= dict.fromkeys(context.json_names, Json())

    def _settle_schema(self, fields: Iterable[ArrowData]) -> None:
        """Set the schema from the columns' Arrow types, once it is known which of them have nulls."""
        self._nullable |= self._partitions.nullable
        fields = [*fields, *self._partitions.fields]
        empty = pa.table([pa.nulls(0, one.type) for one in fields], names=[one.name for one in fields])
        self.schema = Features(empty, self._nullable, self._select, self._hints).schema
        if not self.schema:
            raise SchemaError(f"{self.name} has no columns to convert.")

    def _features(self, *with_paths: tuple[ArrowData, str]) -> Features:
        """Turn tables into features. Each comes with the path of its file, and all must have one schema."""
        tables = [self._partitions.added(table, path) for table, path in with_paths]
        table = tables[0] if len(tables) == 1 else pa.concat_tables(tables)
        return Features(table, self._nullable, self._select, self._hints)

    def _count(self, section_rows: Iterable[int]) -> None:
        self._starts = [0, *itertools.accumulate(section_rows)]
        self.rows = self._starts[-1]
        # If a call of `jobs` has stopped, this has its last job's first row, that job, and the jobs after it.
        self._paused: list[tuple[int, CountedJob, Iterator[CountedJob]]] = []

    @abstractmethod
    def _counted_jobs(self, section: int) -> Iterator[CountedJob]:
        """Give jobs for all rows from the start of this section on, cut in any way."""

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        if start >= stop:
            return
        section = bisect.bisect_right(self._starts, start) - 1
        first = self._starts[section]
        # Several shards may take rows from one job.
        counted_jobs: Iterator[CountedJob] = (
            (count, cache(job)) for count, job in self._counted_jobs(section)
        )
        held: list[CountedJob] = []
        # Entering a section means reading all of it that comes before, so a job that reaches it is the better start.
        for paused_row, last, later in self._take_paused():
            if paused_row <= start and paused_row + last[0] >= first:
                first, held, counted_jobs = paused_row, [last], later
        for count, job in itertools.chain(held, counted_jobs):
            if first + count >= stop and stop < self.rows:
                self._paused = [(first, (count, job), counted_jobs)]
            low, high = max(start - first, 0), min(stop - first, count)
            if low < high:
                yield job if high - low == count else partial(_sliced, job, slice(low, high))
            first += count
            if first >= stop:
                return
        raise SourceError(f"{self.name} has changed since its rows were counted.", "Convert it again.")

    def _take_paused(self) -> list[tuple[int, CountedJob, Iterator[CountedJob]]]:
        """Take the place where the last call stopped. Only one caller gets it, even of several threads."""
        try:
            return [self._paused.pop()]
        except IndexError:
            return []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_paused": []}


def _sliced(job: Callable[[], SourceRows], rows: slice) -> SourceRows:
    return job()[rows]


class TextSection(NamedTuple):
    """Some whole rows of a text file: the file's number, their place in its UTF-8 text, and their count."""

    file: int
    offset: int
    length: int
    rows: int


class TextSource(SectionedSource):
    """Text files, which a first pass cuts into sections that all threads examine."""

    def __init__(self, texts: list[TextFile], partitions: Partitions, context: SourceContext) -> None:
        files = [text.file for text in texts]
        super().__init__(files_name(files), partitions, context)
        self._texts, self.fingerprint = texts, fingerprint_of(files)

    def _cut(self, file: int) -> Iterator[tuple[int, bytes]]:
        """Give the offset and the bytes of each section of a file."""
        return self._texts[file].sections(self._texts[file].start, MiB // 2, last_line_end)

    def _survey(
        self, examine: Callable[[int, bytes], tuple[int, T]], context: SourceContext
    ) -> Iterator[tuple[TextSection, bytes, T]]:
        """Make the first pass, and give each section with its bytes and what was found in it.

        `examine(file, data)` runs on the threads. It gives the count of rows and its findings, or raises `TextFault`.
        """
        texts = self._texts
        faults: list[SourceError] = []

        def run(file: int, offset: int, data: bytes) -> tuple[TextSection, bytes, T]:
            try:
                rows, found = examine(file, data)
            except TextFault as fault:
                raise texts[file].error(offset, fault) from None
            return TextSection(file, offset, len(data), rows), data, found

        def jobs() -> Iterator[Callable[[], tuple[TextSection, bytes, T]]]:
            try:
                for file in range(len(texts)):
                    yield from (partial(run, file, *section) for section in self._cut(file))
            except SourceError as error:
                faults.append(error)  # It waits for the sections before it, whose faults come first.

        self._sections: list[TextSection] = []
        total = sum(text.file.size for text in texts) if all(text.seekable for text in texts) else None
        with Progress("Scanning", total, "bytes", context.progress) as progress:
            for section, data, found in run_in_order(jobs(), context.threads):
                self._sections.append(section)
                progress.advance(section.length)
                yield section, data, found
        if faults:
            raise faults[0]
        self._count(section.rows for section in self._sections)
        self.seekable = all(text.seekable for text in texts)

    @abstractmethod
    def _parse(self, section: TextSection, data: bytes) -> ArrowData:
        """Give a section as an Arrow table, or raise `TextFault`."""

    def _counted_jobs(self, section: int) -> Iterator[CountedJob]:
        return ((one.rows, partial(self._read, one, read)) for one, read in self._readers(section))

    def _readers(self, section: int) -> Iterator[tuple[TextSection, Callable[[], bytes]]]:
        for file, group in itertools.groupby(self._sections[section:], lambda section: section.file):
            sections = list(group)
            readers = self._texts[file].readers([(section.offset, section.length) for section in sections])
            yield from zip(sections, readers, strict=True)

    def _read(self, section: TextSection, read: Callable[[], bytes]) -> SourceRows:
        text = self._texts[section.file]
        try:
            table = self._parse(section, read())
        except TextFault as fault:
            raise text.error(section.offset, fault) from None
        if len(table) != section.rows:
            raise SourceError(f"{text.path} has changed since its rows were counted.", "Convert it again.")
        return self._features((table, text.path)).rows


class LinesSource(TextSource):
    """Plain text, with a record for each line."""

    def __init__(self, files: list[File], partitions: Partitions, context: SourceContext) -> None:
        super().__init__(list(map(TextFile, files)), partitions, context)
        partitions.choose(["text"], context.select, self.name)
        for _ in self._survey(self._examine, context):
            pass
        self._settle_schema([pa.field("text", pa.string())])

    def _examine(self, file: int, data: bytes) -> tuple[int, None]:
        lines = count_lines(data)
        if not data.endswith((b"\n", b"\r")):
            lines += 1
        return lines, None

    def _parse(self, section: TextSection, data: bytes) -> ArrowData:
        return pa.table({"text": pa.array(data.splitlines(), pa.string())})


def files_name(files: Sequence[File]) -> str:
    return files[0].path if len(files) == 1 else f"{files[0].path} and {len(files) - 1:,} more"
