"""Parquet and Arrow files, which carry their own types."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from ..._base.errors import SchemaError, SourceError, listing
from ..._base.progress import Progress
from ..._base.threads import run_in_order
from ..._base.units import KiB
from ..._storage.files import File
from ..base import JOB_BYTES, SourceContext, SourceRows, fingerprint_of
from .features import FEATURE_OVERHEAD, features_with_nulls, schema_of, table_features
from .pieces import Part, PieceSource, files_name, selected

_PROBE_ROWS = 16


def job_rows(names: Sequence[str], size: int, rows: int) -> int:
    """How many rows make a job, where `rows` of these columns take `size` bytes."""
    keys = sum(len(name) + FEATURE_OVERHEAD for name in names)
    return max(1, int(JOB_BYTES / (1 + keys + size / max(rows, 1))))


@contextlib.contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"Cannot read {file.path}, which may be damaged or cut short: {error}") from error


class _TypedFiles(PieceSource):
    """Files with the same columns, in any order, and in types that widen to one."""

    def _settle_columns(
        self, files: list[File], schemas: list[Any], context: SourceContext, name: str
    ) -> None:
        self._files, self._select = files, context.select
        self._nullable: set[str] = set()
        self.fingerprint = fingerprint_of(files)
        self._folders = {
            key: values for key, values in _folder_columns(files).items() if key not in schemas[0].names
        }
        self._nullable |= {key for key, values in self._folders.items() if values.null_count}
        wanted = selected([*schemas[0].names, *self._folders], context.select, name)
        self._folders = {key: values for key, values in self._folders.items() if key in wanted}
        self._stored = [column for column in wanted if column not in self._folders]
        if len(set(wanted)) < len(wanted):
            raise SchemaError(f"{name} has two columns named {max(wanted, key=wanted.count)!r}. Rename one.")
        self._types = pa.schema([schemas[0].field(column) for column in self._stored])
        for file, schema in zip(files, schemas, strict=True):
            odd = (
                set(self._stored) - set(schema.names) if context.select else {*schema.names} ^ {*self._stored}
            )
            if odd:
                raise SchemaError(
                    f"{file.path} and {files[0].path} differ in the columns {listing(sorted(odd))}. "
                    "Convert them apart, or name the columns that they share with select=[...] (--select)."
                )
            own = pa.schema([schema.field(column) for column in self._stored])
            try:
                self._types = pa.unify_schemas([self._types, own], promote_options="permissive")
            except pa.ArrowException as error:
                raise SchemaError(f"{file.path} has other types than the files before it: {error}") from error

    def _settle_schema(self) -> None:
        fields = [*self._types, *(pa.field(key, values.type) for key, values in self._folders.items())]
        self.schema = schema_of(pa.schema(fields), self._nullable, self._select, self.name)

    def _unified(self, file: int, batch: Any, names: Sequence[str]) -> dict[str, Any]:
        columns = {}
        for name in names:
            column, kind = batch.column(name), self._types.field(name).type
            try:
                columns[name] = column if column.type == kind else column.cast(kind)
            except pa.ArrowException as error:
                path = self._files[file].path
                raise SchemaError(
                    f"{name!r} in {path} does not fit {kind}, as other files need: {error}"
                ) from error
        return columns

    def _nulls_in(self, file: int, batch: Any, names: Sequence[str]) -> set[str]:
        return features_with_nulls(pa.table(self._unified(file, batch, names)), self._select)

    def _read(self, file: int, batch: Any) -> SourceRows:
        columns = self._unified(file, batch, self._stored)
        columns |= {key: pa.repeat(values[file], len(batch)) for key, values in self._folders.items()}
        schema, rows = table_features(pa.table(columns), self._nullable, self._select)
        if schema != self.schema:
            raise SourceError(
                f"{self._files[file].path} has nulls where its statistics say none. Write it again."
            )
        return rows


class ParquetSource(_TypedFiles):
    """A piece is a row group, which is streamed, since it may be larger than memory."""

    def __init__(self, files: list[File], context: SourceContext) -> None:
        schemas = list(run_in_order((partial(_parquet_schema, file) for file in files), context.threads))
        self._settle_columns(files, schemas, context, files_name(files))
        self._threaded = context.threads > 1
        self._groups: list[tuple[int, int]] = []
        counts: list[int] = []
        jobs = (partial(self._survey, file) for file in range(len(files)))
        with Progress("Scanning", sum(file.size for file in files), "bytes", context.progress) as progress:
            for file, (rows, nullable) in enumerate(run_in_order(jobs, context.threads)):
                self._groups += [(file, group) for group in range(len(rows))]
                self._nullable |= nullable
                counts += rows
                progress.advance(files[file].size)
        super().__init__(files_name(files), counts)
        self._settle_schema()

    def _survey(self, file: int) -> tuple[list[int], set[str]]:
        """Each row group's length, and the features with nulls: from statistics where those can tell."""
        counts: list[int] = []
        nullable: set[str] = set()
        flat = {
            field.name
            for field in self._types
            if not getattr(field.type, "storage_type", field.type).num_fields
        }
        with _parquet(self._files[file]) as reader:
            for group in range(reader.num_row_groups):
                facts, unsure = reader.metadata.row_group(group), set()
                counts.append(facts.num_rows)
                for chunk in map(facts.column, range(facts.num_columns)):
                    path, known = chunk.path_in_schema, chunk.statistics
                    nulls = known.null_count if known is not None and known.has_null_count else None
                    if path in flat and nulls:
                        nullable.add(path)
                    elif nulls != 0:
                        unsure |= {name for name in self._stored if f"{path}.".startswith(f"{name}.")}
                names = sorted(unsure - (nullable & flat))
                for batch in _batches(reader, group, names) if names else ():
                    nullable |= self._nulls_in(file, batch, names)
        return counts, nullable

    def _parts(self, piece: int) -> Iterator[Part]:
        first_file, first_group = self._groups[piece]
        for file in range(first_file, len(self._files)):
            with _parquet(self._files[file]) as reader:
                for group in range(first_group if file == first_file else 0, reader.num_row_groups):
                    for batch in _batches(reader, group, self._stored, self._threaded):
                        yield len(batch), partial(self._read, file, batch)


@contextlib.contextmanager
def _parquet(file: File) -> Iterator[Any]:
    with file.open() as stream, _explained(file):
        yield pq.ParquetFile(stream, buffer_size=64 * KiB, pre_buffer=False, page_checksum_verification=True)


def _parquet_schema(file: File) -> Any:
    with _parquet(file) as reader:
        return reader.schema_arrow


def _batches(reader: Any, group: int, names: list[str], threaded: bool = False) -> Iterator[Any]:
    facts = reader.metadata.row_group(group)
    if not facts.num_rows:
        return
    step = job_rows(names, facts.total_byte_size, facts.num_rows)
    # The stored size says little of long values that a dictionary holds once.
    probe = next(reader.iter_batches(_PROBE_ROWS, [group], names, use_threads=False))
    step = min(step, job_rows(names, probe.nbytes, len(probe)))
    yield from reader.iter_batches(step, [group], names, use_threads=threaded)


class ArrowFileSource(_TypedFiles):
    """Arrow IPC files and streams, Feather among them. A piece is a record batch."""

    def __init__(self, files: list[File], context: SourceContext, name: str | None = None) -> None:
        schemas = []
        for file in files:
            with _ipc(file) as reader:
                schemas.append(reader.schema)
                self.seekable = self.seekable and isinstance(reader, pa.ipc.RecordBatchFileReader)
        name = name or files_name(files)
        self._settle_columns(files, schemas, context, name)
        self._batches: list[tuple[int, int]] = []
        counts = []
        with Progress("Scanning", None, "rows", context.progress) as progress:
            for at, file in enumerate(files):
                for number, batch in enumerate(_ipc_batches(file, 0)):
                    self._batches.append((at, number))
                    self._nullable |= self._nulls_in(at, batch, self._stored)
                    counts.append(len(batch))
                    progress.advance(len(batch))
        super().__init__(name, counts)
        self._settle_schema()

    def _parts(self, piece: int) -> Iterator[Part]:
        first_file, first_batch = self._batches[piece]
        for file in range(first_file, len(self._files)):
            for batch in _ipc_batches(self._files[file], first_batch if file == first_file else 0):
                step = job_rows(self._stored, batch.get_total_buffer_size(), len(batch))
                for start in range(0, len(batch), step):
                    part = batch.slice(start, step)
                    yield len(part), partial(self._read, file, part)


@contextlib.contextmanager
def _ipc(file: File) -> Iterator[Any]:
    with file.open() as stream, _explained(file):
        yield pa.ipc.open_file(stream) if file.read(0, 6) == b"ARROW1" else pa.ipc.open_stream(stream)


def _ipc_batches(file: File, first: int) -> Iterator[Any]:
    with _ipc(file) as reader:
        if isinstance(reader, pa.ipc.RecordBatchFileReader):
            batches = map(reader.get_batch, range(first, reader.num_record_batches))
        else:
            batches = (batch for number, batch in enumerate(reader) if number >= first)  # type: ignore[assignment]
        for batch in batches:
            batch.validate(full=True)  # Nothing else in the format would expose damaged offsets.
            yield batch


def _folder_columns(files: list[File]) -> dict[str, Any]:
    """The columns that are kept only in folder names such as `year=2024`, with a value for each file."""
    paths = [file.path.split("/")[:-1] for file in files]
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))
    found = [dict(name.split("=", 1) for name in path[shared:] if "=" in name[1:]) for path in paths]
    columns = {}
    for key in dict.fromkeys(key for folders in found for key in folders):
        given = [folders.get(key) for folders in found]
        texts = [None if text in (None, "__HIVE_DEFAULT_PARTITION__") else unquote(text) for text in given]
        whole = all(text is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
        columns[unquote(key)] = pa.array(texts, pa.string()).cast(pa.int64() if whole else pa.string())
    return columns
