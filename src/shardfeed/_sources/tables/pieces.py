"""What all tables share: rows that come in pieces of known lengths."""

from __future__ import annotations

import bisect
import itertools
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ..._base.errors import SourceError
from ..._base.progress import Progress
from ..._base.threads import run_in_order
from ..._storage.files import File
from ..base import Source, SourceContext, SourceRows
from .features import ArrowData, Features, Hints, schema_of
from .partitions import Partitions
from .text import TextFault, TextFile

T = TypeVar("T")
# A number of rows, and the job that reads them.
Part: TypeAlias = tuple[int, Callable[[], SourceRows]]


class PieceSource(Source):
    """A table that can be entered at the start of any piece, and keeps its place between calls of `jobs`."""

    def __init__(self, name: str, partitions: Partitions, context: SourceContext) -> None:
        self.name, self._partitions, self._select = name, partitions, context.select
        self._nullable: set[str] = set()
        self._hints: Hints = {}

    def _settle_schema(self, fields: Iterable[ArrowData]) -> None:
        self._nullable |= self._partitions.nullable
        fields = [*fields, *self._partitions.fields]
        self.schema = schema_of(fields, self._nullable, self._select, self._hints, self.name)

    def _features(self, table: ArrowData, path: str) -> Features:
        return Features(self._partitions.added(table, path), self._nullable, self._select, self._hints)

    def _count(self, piece_rows: Iterable[int]) -> None:
        self._starts = [0, *itertools.accumulate(piece_rows)]
        self.rows = self._starts[-1]
        self._paused: dict[int, tuple[int, Part, Iterator[Part]]] = {}

    @abstractmethod
    def _parts(self, piece: int) -> Iterator[Part]:
        """All rows from the start of this piece on, cut in any way."""

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        if start >= stop:
            return
        if paused := self._paused.pop(start, None):
            first, (count, job), parts = paused
        else:
            piece = bisect.bisect_right(self._starts, start) - 1
            first, parts = self._starts[piece], self._parts(piece)
            count, job = next(parts)
        while True:
            if first + count > stop and not isinstance(job, _Shared):
                job = _Shared(job)
            if first + count >= stop and stop < self.rows:
                self._paused = {stop: (first, (count, job), parts)}
            low, high = max(start - first, 0), min(stop - first, count)
            if low < high:
                yield job if high - low == count else partial(_sliced, job, slice(low, high))
            first += count
            if first >= stop:
                return
            count, job = next(parts)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_paused": {}}


class _Shared:
    """A job that runs once, though several shards take rows from it."""

    def __init__(self, job: Callable[[], SourceRows]) -> None:
        self._job = job
        self._rows: SourceRows | None = None
        self._lock = threading.Lock()

    def __call__(self) -> SourceRows:
        with self._lock:
            if self._rows is None:
                self._rows = self._job()
            return self._rows


def _sliced(job: Callable[[], SourceRows], rows: slice) -> SourceRows:
    whole = job()
    return SourceRows(
        {name: column[rows] for name, column in whole.columns.items()},
        {name: mask[rows] for name, mask in whole.present.items()},
    )


class TextPiece(NamedTuple):
    file: int
    offset: int
    length: int
    rows: int


class TextSource(PieceSource):
    """Text files, which a first pass cuts into pieces that all threads examine."""

    _texts: list[TextFile]

    def _survey(
        self,
        cut: Callable[[int], Iterable[tuple[int, bytes]]],
        examine: Callable[[int, bytes], tuple[int, T]],
        context: SourceContext,
    ) -> Iterator[tuple[TextPiece, bytes, T]]:
        """`cut(file)` gives offsets and pieces. `examine(file, piece)` gives rows and findings, or a `TextFault`."""
        texts, faults = self._texts, list[SourceError]()

        def run(file: int, offset: int, data: bytes) -> tuple[TextPiece, bytes, T]:
            try:
                rows, found = examine(file, data)
            except TextFault as fault:
                raise texts[file].error(offset, fault) from None
            return TextPiece(file, offset, len(data), rows), data, found

        def jobs() -> Iterator[Callable[[], tuple[TextPiece, bytes, T]]]:
            try:
                yield from (partial(run, file, *piece) for file in range(len(texts)) for piece in cut(file))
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
        return self._features(table, text.path).rows


def files_name(files: Sequence[File]) -> str:
    return files[0].path if len(files) == 1 else f"{files[0].path} and {len(files) - 1:,} more"
