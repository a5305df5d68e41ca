"""What all tables share: rows that come in pieces of known lengths."""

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
# A number of rows, and the job that reads them.
Part: TypeAlias = tuple[int, Callable[[], SourceRows]]


class PieceSource(Source):
    """A table that can be entered at the start of any piece, and keeps its place between calls of `jobs`."""

    def __init__(self, name: str, partitions: Partitions, context: SourceContext) -> None:
        self.name, self._partitions, self._select = name, partitions, context.select
        self._nullable: set[str] = set()
        stored = context.stored_types.items()
        self._hints: Hints = {name: dtype for name, dtype in stored if isinstance(dtype, np.dtype)}
        self._hints |= dict.fromkeys(context.json_names, Json())

    def _settle_schema(self, fields: Iterable[ArrowData]) -> None:
        self._nullable |= self._partitions.nullable
        fields = [*fields, *self._partitions.fields]
        empty = pa.table([pa.nulls(0, one.type) for one in fields], names=[one.name for one in fields])
        self.schema = Features(empty, self._nullable, self._select, self._hints).schema
        if not self.schema:
            raise SchemaError(f"{self.name} has no columns to convert.")

    def _features(self, *stretches: tuple[ArrowData, str]) -> Features:
        """Each stretch is some rows, and the path of their file. Several must be tables with one schema."""
        tables = [self._partitions.added(table, path) for table, path in stretches]
        table = tables[0] if len(tables) == 1 else pa.concat_tables(tables)
        return Features(table, self._nullable, self._select, self._hints)

    def _count(self, piece_rows: Iterable[int]) -> None:
        self._starts = [0, *itertools.accumulate(piece_rows)]
        self.rows = self._starts[-1]
        # Where the last call of `jobs` stopped, if one has: the last part's first row, that part, and those after it.
        self._paused: list[tuple[int, Part, Iterator[Part]]] = []

    @abstractmethod
    def _parts(self, piece: int) -> Iterator[Part]:
        """All rows from the start of this piece on, cut in any way."""

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        if start >= stop:
            return
        piece = bisect.bisect_right(self._starts, start) - 1
        first = self._starts[piece]
        # Several shards may take rows from one part.
        parts: Iterator[Part] = ((count, cache(job)) for count, job in self._parts(piece))
        held: list[Part] = []
        # Entering a piece means reading all of it that comes before, so a part that reaches it is the better start.
        for paused_row, part, later in self._take_paused():
            if paused_row <= start and paused_row + part[0] >= first:
                first, held, parts = paused_row, [part], later
        for count, job in itertools.chain(held, parts):
            if first + count >= stop and stop < self.rows:
                self._paused = [(first, (count, job), parts)]
            low, high = max(start - first, 0), min(stop - first, count)
            if low < high:
                yield job if high - low == count else partial(_sliced, job, slice(low, high))
            first += count
            if first >= stop:
                return
        raise SourceError(f"{self.name} has changed since its rows were counted.", "Convert it again.")

    def _take_paused(self) -> list[tuple[int, Part, Iterator[Part]]]:
        """Only one caller gets it, even of several threads."""
        try:
            return [self._paused.pop()]
        except IndexError:
            return []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_paused": []}


def _sliced(job: Callable[[], SourceRows], rows: slice) -> SourceRows:
    return job()[rows]


class TextPiece(NamedTuple):
    file: int
    offset: int
    length: int
    rows: int


class TextSource(PieceSource):
    """Text files, which a first pass cuts into pieces that all threads examine."""

    def __init__(self, texts: list[TextFile], partitions: Partitions, context: SourceContext) -> None:
        files = [text.file for text in texts]
        super().__init__(files_name(files), partitions, context)
        self._texts, self.fingerprint = texts, fingerprint_of(files)

    def _cut(self, file: int) -> Iterator[tuple[int, bytes]]:
        """The offset and the bytes of each piece of a file."""
        return self._texts[file].pieces(self._texts[file].start, MiB // 2, last_line_end)

    def _survey(
        self, examine: Callable[[int, bytes], tuple[int, T]], context: SourceContext
    ) -> Iterator[tuple[TextPiece, bytes, T]]:
        """`examine(file, piece)` gives rows and findings, or raises `TextFault`."""
        texts, faults = self._texts, list[SourceError]()

        def run(file: int, offset: int, data: bytes) -> tuple[TextPiece, bytes, T]:
            try:
                rows, found = examine(file, data)
            except TextFault as fault:
                raise texts[file].error(offset, fault) from None
            return TextPiece(file, offset, len(data), rows), data, found

        def jobs() -> Iterator[Callable[[], tuple[TextPiece, bytes, T]]]:
            try:
                for file in range(len(texts)):
                    yield from (partial(run, file, *piece) for piece in self._cut(file))
            except SourceError as error:
                faults.append(error)  # It waits for the pieces before it, whose faults come first.

        self._pieces: list[TextPiece] = []
        total = sum(text.file.size for text in texts) if all(text.seekable for text in texts) else None
        with Progress("Scanning", total, "bytes", context.progress) as progress:
            for piece, data, found in run_in_order(jobs(), context.threads):
                self._pieces.append(piece)
                progress.advance(piece.length)
                yield piece, data, found
        if faults:
            raise faults[0]
        self._count(piece.rows for piece in self._pieces)
        self.seekable = all(text.seekable for text in texts)

    @abstractmethod
    def _parse(self, piece: TextPiece, data: bytes) -> ArrowData:
        """A piece as a table. May raise `TextFault`."""

    def _parts(self, piece: int) -> Iterator[Part]:
        return ((one.rows, partial(self._read, one, read)) for one, read in self._readers(piece))

    def _readers(self, piece: int) -> Iterator[tuple[TextPiece, Callable[[], bytes]]]:
        for file, group in itertools.groupby(self._pieces[piece:], lambda piece: piece.file):
            pieces = list(group)
            readers = self._texts[file].readers([(piece.offset, piece.length) for piece in pieces])
            yield from zip(pieces, readers, strict=True)

    def _read(self, piece: TextPiece, read: Callable[[], bytes]) -> SourceRows:
        text = self._texts[piece.file]
        try:
            table = self._parse(piece, read())
        except TextFault as fault:
            raise text.error(piece.offset, fault) from None
        if len(table) != piece.rows:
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
        return count_lines(data) + (not data.endswith((b"\n", b"\r"))), None

    def _parse(self, piece: TextPiece, data: bytes) -> ArrowData:
        return pa.table({"text": pa.array(data.splitlines(), pa.string())})


def files_name(files: Sequence[File]) -> str:
    return files[0].path if len(files) == 1 else f"{files[0].path} and {len(files) - 1:,} more"
