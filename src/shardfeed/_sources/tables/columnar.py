"""Tables that carry their own types: Parquet, Arrow files, and tables in memory."""

from __future__ import annotations

import contextlib
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from ..._base.errors import SchemaError, SourceError, listing
from ..._base.magic import MAGIC_BYTES, format_of
from ..._base.progress import Progress
from ..._base.threads import run_in_order
from ..._base.units import KiB
from ..._storage.files import File
from ..base import JOB_BYTES, SourceContext, SourceRows
from .features import FEATURE_OVERHEAD, ArrowData, Features, schema_of
from .pieces import Part, PieceSource, selected

_PROBE_ROWS = 16


def job_rows(names: Sequence[str], size: int, rows: int) -> int:
    """How many rows make a job, where `rows` of these columns take `size` bytes."""
    keys = sum(len(name) + FEATURE_OVERHEAD for name in names)
    return max(1, int(JOB_BYTES / (1 + keys + size / max(rows, 1))))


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

    def __init__(self, name: str, parts: Sequence[Batches], context: SourceContext) -> None:
        self.name, self._inputs, self._select, self._threaded = (
            name,
            parts,
            context.select,
            context.threads > 1,
        )
        self.seekable = all(part.seekable for part in parts)
        names = parts[0].schema.names
        folders = {key: values for key, values in _folder_columns(parts).items() if key not in names}
        wanted = selected([*names, *folders], context.select, name)
        if len(set(wanted)) < len(wanted):
            raise SchemaError(
                f"{name} has two columns named {max(wanted, key=wanted.count)!r}.", "Rename one."
            )
        self._folders = {key: values for key, values in folders.items() if key in wanted}
        self._types = _common_types(
            parts, [column for column in wanted if column not in folders], context.select
        )
        self._nullable = {key for key, values in self._folders.items() if values.null_count}
        self._pieces: list[tuple[int, int]] = []
        counts: list[int] = []
        jobs = (partial(part.survey, self._types.names, partial(self._nulls_in, part)) for part in parts)
        with Progress("Scanning", len(parts), "files", context.progress) as progress:
            for at, (rows, nullable) in enumerate(run_in_order(jobs, context.threads)):
                self._pieces += [(at, piece) for piece in range(len(rows))]
                self._nullable |= nullable
                counts += rows
                progress.advance(1)
        self._count(counts)
        fields = [*self._types, *(pa.field(key, values.type) for key, values in self._folders.items())]
        self.schema = schema_of(pa.schema(fields), self._nullable, self._select, name)

    def _unified(self, part: Batches, batch: ArrowData) -> dict[str, ArrowData]:
        columns, held = {}, set(batch.schema.names)
        for field in filter(lambda field: field.name in held, self._types):
            column = batch.column(field.name)
            try:
                columns[field.name] = column if column.type == field.type else column.cast(field.type)
            except pa.ArrowException as error:
                problem = (
                    f"{field.name!r} in {part.path} does not fit {field.type}, as other files need: {error}"
                )
                raise SchemaError(problem) from error
        return columns

    def _nulls_in(self, part: Batches, batch: ArrowData) -> set[str]:
        return Features(pa.table(self._unified(part, batch)), (), self._select).with_nulls

    def _parts(self, piece: int) -> Iterator[Part]:
        first_part, first = self._pieces[piece]
        for at in range(first_part, len(self._inputs)):
            for batch in self._inputs[at].read(
                first if at == first_part else 0, self._types.names, self._threaded
            ):
                step = job_rows(self._types.names, batch.nbytes // 2, len(batch))
                for start in range(0, len(batch), step):
                    yield min(step, len(batch) - start), partial(self._read, at, batch.slice(start, step))

    def _read(self, at: int, batch: ArrowData) -> SourceRows:
        columns = self._unified(self._inputs[at], batch)
        columns |= {key: pa.repeat(values[at], len(batch)) for key, values in self._folders.items()}
        features = Features(pa.table(columns), self._nullable, self._select)
        if not features.with_nulls <= self._nullable:
            problem = f"{self._inputs[at].path} has nulls where its statistics say none."
            raise SourceError(problem, "Write it again.")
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


@contextlib.contextmanager
def _opened(file: File, reader: Callable[..., ArrowData]) -> Iterator[ArrowData]:
    try:
        with file.open() as stream:
            yield reader(stream)
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"Cannot read {file.path}, which may be damaged or cut short: {error}") from error


_parquet = partial(pq.ParquetFile, buffer_size=64 * KiB, pre_buffer=False, page_checksum_verification=True)


class ParquetFile(Batches):
    """A piece is a row group, which is streamed, since it may be larger than memory."""

    def __init__(self, file: File) -> None:
        self._file, self.path = file, file.path
        with _opened(file, _parquet) as reader:
            self.schema = reader.schema_arrow

    def survey(
        self, names: list[str], nulls_in: Callable[[ArrowData], set[str]]
    ) -> tuple[list[int], set[str]]:
        """From statistics, where those can tell."""
        counts, nullable = list[int](), set[str]()
        flat = {one.name for one in self.schema if not getattr(one.type, "storage_type", one.type).num_fields}
        with _opened(self._file, _parquet) as reader:
            for group in range(reader.num_row_groups):
                facts, unsure = reader.metadata.row_group(group), set()
                counts.append(facts.num_rows)
                for chunk in map(facts.column, range(facts.num_columns)):
                    path, known = chunk.path_in_schema, chunk.statistics
                    nulls = known.null_count if known is not None and known.has_null_count else None
                    if path in flat and nulls:
                        nullable.add(path)
                    elif nulls != 0:
                        unsure |= {name for name in names if f"{path}.".startswith(f"{name}.")}
                if unread := sorted(unsure - (nullable & flat)):
                    nullable.update(*map(nulls_in, _group_batches(reader, group, unread, False)))
        return counts, nullable

    def read(self, first: int, names: list[str], threaded: bool = False) -> Iterator[ArrowData]:
        with _opened(self._file, _parquet) as reader:
            for group in range(first, reader.num_row_groups):
                yield from _group_batches(reader, group, names, threaded)


def _group_batches(reader: ArrowData, group: int, names: list[str], threaded: bool) -> Iterator[ArrowData]:
    facts = reader.metadata.row_group(group)
    if not facts.num_rows:
        return
    step = job_rows(names, facts.total_byte_size, facts.num_rows)
    # The stored size says little of long values that a dictionary holds once.
    probe = next(reader.iter_batches(_PROBE_ROWS, [group], names, use_threads=False))
    step = min(step, job_rows(names, probe.nbytes, len(probe)))
    yield from reader.iter_batches(step, [group], names, use_threads=threaded)


class ArrowFile(Batches):
    """An Arrow IPC file or stream, Feather among them."""

    def __init__(self, file: File) -> None:
        self._file, self.path = file, file.path
        self.seekable = format_of(file.read(0, MAGIC_BYTES)) == "arrow"
        self._reader = pa.ipc.open_file if self.seekable else pa.ipc.open_stream
        with _opened(file, self._reader) as reader:
            self.schema = reader.schema

    def read(self, first: int, names: list[str], threaded: bool = False) -> Iterator[ArrowData]:
        with _opened(self._file, self._reader) as reader:
            batches: Iterator[ArrowData] = (
                map(reader.get_batch, range(first, reader.num_record_batches))
                if self.seekable
                else itertools.islice(reader, first, None)
            )
            for batch in batches:
                batch.validate(full=True)  # Nothing else in the format would expose damaged offsets.
                yield batch


def _folder_columns(parts: Sequence[Batches]) -> dict[str, ArrowData]:
    """The columns that are kept only in folder names such as `year=2024`, with a value for each file."""
    paths = [part.path.split("/")[:-1] for part in parts]
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))
    found = [dict(name.split("=", 1) for name in path[shared:] if "=" in name[1:]) for path in paths]
    columns = {}
    for key in dict.fromkeys(key for folders in found for key in folders):
        given = [folders.get(key) for folders in found]
        texts = [None if text in (None, "__HIVE_DEFAULT_PARTITION__") else unquote(text) for text in given]
        whole = all(text is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
        columns[unquote(key)] = pa.array(texts, pa.string()).cast(pa.int64() if whole else pa.string())
    return columns
