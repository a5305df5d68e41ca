"""Parquet and Arrow files, as batches."""

from __future__ import annotations

import contextlib
import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..._arrays import RaggedArray
from ..._base.errors import SourceError
from ..._base.magic import MAGIC_BYTES, format_of
from ..._base.threads import run_in_order
from ..._base.units import KiB, MiB, format_bytes
from ..._storage.files import File
from ..base import MOST_HELD_BYTES
from .columnar import PROBE_ROWS, Batches, cautious_rows, gathered, job_rows
from .features import ArrowData, Features

_MOST_AT_ONCE = 64 * MiB
_NUMBER_BYTES = 8
# Handing the columns of a smaller batch to Arrow's threads costs more than it saves.
_SMALL_BATCH_BYTES = 256 * KiB
_LATEST = 2**63 // 1000  # In microseconds, the last time that nanoseconds can hold.


def batches_of(files: list[File], format: str, threads: int) -> Sequence[Batches]:
    if format == "arrow":
        return list(run_in_order((partial(ArrowFile, file) for file in files), threads))
    parquets = list(run_in_order((partial(ParquetFile, file) for file in files), threads))
    if any(run_in_order((parquet.overflows_nanoseconds for parquet in parquets), threads)):
        return list(run_in_order((partial(ParquetFile, file, "us") for file in files), threads))
    return parquets


class _LimitedReads:
    """A stream that refuses a huge read. Arrow asks for a record batch or a page in one, so that tells in time."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream, self._path = stream, path

    def __getattr__(self, name: str) -> object:
        if name == "read_buffer":  # Arrow would prefer it to `read`.
            raise AttributeError(name)
        return getattr(self._stream, name)

    def read(self, size: int = -1) -> bytes:
        if size > MOST_HELD_BYTES:
            raise SourceError(
                f"{self._path} has a record batch or a page of {format_bytes(size)}, and the limit is "
                f"{format_bytes(MOST_HELD_BYTES)}.",
                "Save it again with fewer rows in each. Or, for an Arrow file, pass "
                "pyarrow.feather.read_table(path, memory_map=True) to sf.convert.",
            )
        return self._stream.read(size)


@contextlib.contextmanager
def _opened(file: File, reader: Callable[..., ArrowData]) -> Iterator[ArrowData]:
    try:
        with file.open() as stream:
            yield reader(_LimitedReads(stream, file.path))
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"Cannot read {file.path}, which may be damaged or cut short: {error}") from error


class ParquetFile(Batches):
    """A Parquet file as batches. A section is a row group, which is streamed, since it may be larger than memory."""

    def __init__(self, file: File, int96_unit: str = "ns") -> None:
        self._file, self.path = file, file.path
        self._reader = partial(
            pq.ParquetFile,
            buffer_size=64 * KiB,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        )
        with _opened(file, self._reader) as reader:
            self.schema, self._groups = reader.schema_arrow, reader.num_row_groups
            leaves = list(map(reader.schema.column, range(len(reader.schema))))
        self._int96 = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
        # These map a stored column's number to its path: for those that may have nulls, and those that may be large.
        self._optional = {at: leaf.path for at, leaf in enumerate(leaves) if leaf.max_definition_level}
        self._uneven = {at: leaf.path for at, leaf in enumerate(leaves) if _may_be_large(leaf)}

    def overflows_nanoseconds(self) -> bool:
        """Say whether it has Spark's timestamps beyond the years 1677 to 2262, which nanoseconds cannot hold."""
        if not self._int96:
            return False
        with _opened(self._file, partial(self._reader, coerce_int96_timestamp_unit="us")) as reader:
            for batch in reader.iter_batches(columns=self._int96, use_threads=False):
                for column in Features(batch).rows.columns.values():
                    times = np.asarray(column.values if isinstance(column, RaggedArray) else column)
                    if times.dtype == "datetime64[us]" and (abs(times.view(np.int64)) > _LATEST).any():
                        return True
        return False

    def survey(
        self, names: list[str], nulls_in: Callable[[ArrowData], set[str]]
    ) -> tuple[list[int], set[str]]:
        """Count the rows and find the nulls from the file's statistics, and read only what those cannot tell."""
        counts, nullable = list[int](), set[str]()
        flat = {one.name for one in self.schema if not getattr(one.type, "storage_type", one.type).num_fields}
        wanted = set(names)
        optional = {at: path for at, path in self._optional.items() if _owners(path, wanted)}
        with _opened(self._file, self._reader) as reader:
            metadata = reader.metadata
            for group in range(reader.num_row_groups):
                facts = metadata.row_group(group)
                unsure = set()
                counts.append(facts.num_rows)
                for at, path in optional.items():
                    known = facts.column(at).statistics
                    nulls = known.null_count if known is not None and known.has_null_count else None
                    if nulls and path in flat:
                        nullable.add(path)
                    elif nulls != 0:
                        unsure |= _owners(path, wanted)
                if unread := sorted(unsure - (nullable & flat)):
                    nullable.update(*map(nulls_in, self._batches(reader, [group], unread, False)))
        return counts, nullable

    def read(self, first: int, names: list[str], threaded: bool = False) -> Iterator[ArrowData]:
        return self.read_groups(range(first, self._groups), names, threaded)

    def read_groups(self, groups: Iterable[int], names: list[str], threaded: bool) -> Iterator[ArrowData]:
        with _opened(self._file, self._reader) as reader:
            yield from self._batches(reader, groups, names, threaded)

    def _batches(
        self, reader: ArrowData, groups: Iterable[int], names: list[str], threaded: bool
    ) -> Iterator[ArrowData]:
        """Read these row groups.

        Neighbours whose rows are surely small are read together, since each start costs much.
        """
        metadata, wanted = reader.metadata, set(names)
        uneven = [at for at, path in self._uneven.items() if _owners(path, wanted)]
        small: list[int] = []
        most_bytes = 0

        def read_small() -> Iterator[ArrowData]:
            if small:
                step = job_rows(names, _NUMBER_BYTES * len(names), 1)
                yield from reader.iter_batches(step, small, names, use_threads=threaded)

        for group in groups:
            facts = metadata.row_group(group)
            if not facts.num_rows:
                continue
            size = sum(_most_bytes(facts.column(at)) for at in uneven)
            if most_bytes + size > _MOST_AT_ONCE:
                yield from read_small()
                small, most_bytes = [], 0
            if size > _MOST_AT_ONCE:
                yield from self._careful_batches(reader, group, names, uneven, threaded)
            else:
                small.append(group)
                most_bytes += size
        yield from read_small()

    def _careful_batches(
        self, reader: ArrowData, group: int, names: list[str], uneven: list[int], threaded: bool
    ) -> Iterator[ArrowData]:
        """Read a row group that may be large once it is decoded, a few rows at a time."""
        facts = reader.metadata.row_group(group)
        probe = next(reader.iter_batches(PROBE_ROWS, [group], names, use_threads=False))
        stated = job_rows(names, facts.total_byte_size, facts.num_rows)
        step = min(stated, job_rows(names, probe.nbytes, len(probe)))
        varied = [
            chunk
            for chunk in map(facts.column, uneven)
            if chunk.physical_type == "BYTE_ARRAY" or chunk.num_values > facts.num_rows
        ]
        # Nothing says where in a large group its long rows lie, and a dictionary holds a long value only once.
        large = sum(max(one.total_uncompressed_size, one.num_values) for one in varied) > _MOST_AT_ONCE
        coded = [one.path_in_schema for one in varied if _has_large_dictionary(one)]
        longest = self._longest_entry(reader, group, coded) if coded else 1
        safe = min(cautious_rows(step) if large else step, max(1, _MOST_AT_ONCE // 2 // longest))
        batches = reader.iter_batches(safe, [group], names, use_threads=threaded and safe == step)
        yield from batches if safe == step else gathered(batches)

    def _longest_entry(self, reader: ArrowData, group: int, paths: list[str]) -> int:
        """Give the longest value in these columns' dictionaries. The first row comes with the whole of each."""
        with_dictionaries = partial(self._reader, metadata=reader.metadata, read_dictionary=paths)
        with _opened(self._file, with_dictionaries) as coded:
            arrays = next(coded.iter_batches(1, [group], paths, use_threads=False)).columns
        longest = 1
        while arrays:
            array = arrays.pop()
            if pa.types.is_dictionary(array.type):
                longest = max(longest, pc.max(pc.binary_length(array.dictionary)).as_py() or 0)
            elif array.type.num_fields:
                arrays += array.flatten() if pa.types.is_struct(array.type) else [array.values]
        return longest


def _owners(path: str, names: set[str]) -> set[str]:
    """Give those of the names that a stored column may belong to. Its path has dots, and so may a name."""
    return names.intersection(
        itertools.accumulate(path.split("."), "{}.{}".format) if "." in path else [path]
    )


def _may_be_large(leaf: ArrowData) -> bool:
    return bool(leaf.max_repetition_level or leaf.physical_type.endswith("BYTE_ARRAY"))


def _most_bytes(chunk: ArrowData) -> int:
    """Bound a column chunk's size once it is decoded. Through a dictionary, each string might be all that is stored."""
    is_strings = chunk.physical_type.endswith("BYTE_ARRAY")
    return int(chunk.num_values * (2 * _NUMBER_BYTES + (chunk.total_uncompressed_size if is_strings else 0)))


def _has_large_dictionary(chunk: ArrowData) -> bool:
    packed = chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)
    unpacked = packed + chunk.total_uncompressed_size - chunk.total_compressed_size
    return bool(chunk.physical_type == "BYTE_ARRAY" and packed and unpacked > 16 * KiB)


def parquet_fragments(dataset: ArrowData) -> Sequence[Batches]:
    """Give the files of a `pyarrow.dataset`, whose own scanner would hold whole row groups.

    The list is empty unless all of them are Parquet.
    """
    arrow = importlib.import_module("pyarrow.dataset")
    condition = None
    try:
        files = list(dataset.get_fragments())
    except ValueError:
        # It has a filter, which no public call gives back. If pyarrow keeps that elsewhere, its scanner serves.
        options = getattr(dataset, "_scan_options", {})
        if list(options) != ["filter"] or not hasattr(dataset, "_get_fragments"):
            return []
        condition = options["filter"]
        files = list(dataset._get_fragments(condition))  # noqa: SLF001
    if not all(isinstance(file, arrow.ParquetFileFragment) for file in files):
        return []
    return [_Fragment(file, dataset.schema, condition) for file in files]


class _Fragment(Batches):
    """The rows of a dataset's Parquet file that meet `condition`, in the dataset's `schema`."""

    seekable = False

    def __init__(self, file: ArrowData, schema: ArrowData, condition: ArrowData) -> None:
        self._file, self.path, self.schema, self._condition = file, file.path, schema, condition

    def read(self, first: int, names: list[str], threaded: bool = False) -> Iterator[ArrowData]:
        try:
            yield from itertools.islice(self._tables(names), first, None)
        except (pa.ArrowException, OSError) as error:
            raise SourceError(f"Cannot read {self.path}: {error}") from error

    def _tables(self, names: list[str]) -> Iterator[ArrowData]:
        file, condition = self._file, self._condition
        keys = importlib.import_module("pyarrow.dataset").get_partition_keys(file.partition_expression)
        # A condition's text has the names of its columns, unless it goes by their places.
        text = "" if condition is None else str(condition)
        types = pa.schema(
            one for one in self.schema if one.name in names or one.name in text or "FieldPath" in text
        )
        groups = file.row_groups if condition is None else file.subset(condition, self.schema).row_groups
        parquet = ParquetFile(file, file.format.read_options.coerce_int96_timestamp_unit)
        stored = [name for name in types.names if name in parquet.schema.names and name not in keys]
        for batch in parquet.read_groups(
            [one.id for one in groups], stored or parquet.schema.names[:1], False
        ):
            columns = [
                batch[one.name]
                if one.name in stored
                else pa.repeat(pa.scalar(keys.get(one.name), one.type), len(batch))
                for one in types
            ]
            table = pa.table(columns, names=types.names).cast(types)
            yield table if condition is None else table.filter(condition)


class ArrowFile(Batches):
    """An Arrow IPC file or stream, Feather among them."""

    def __init__(self, file: File) -> None:
        self._file, self.path = file, file.path
        self.seekable = format_of(file.read(0, MAGIC_BYTES)) == "arrow"
        self._reader = pa.ipc.open_file if self.seekable else pa.ipc.open_stream
        with _opened(file, self._reader) as reader:
            self.schema = reader.schema
            has_small_batches = self.seekable and file.size < reader.num_record_batches * _SMALL_BATCH_BYTES
        self._threaded = not has_small_batches

    def read(self, first: int, names: list[str], threaded: bool = False) -> Iterator[ArrowData]:
        options = pa.ipc.IpcReadOptions(use_threads=self._threaded)
        with _opened(self._file, partial(self._reader, options=options)) as reader:
            batches: Iterator[ArrowData] = (
                map(reader.get_batch, range(first, reader.num_record_batches))
                if self.seekable
                else itertools.islice(reader, first, None)
            )
            for batch in batches:
                batch.validate(full=True)  # Nothing else in the format would expose damaged offsets.
                yield _only(batch, names)


def _only(batch: ArrowData, names: list[str]) -> ArrowData:
    """Keep only these columns.

    If they are a small share of the batch they are copied, so that the rest can be freed.
    """
    if batch.schema.names == names:
        return batch
    kept = batch.select(names)
    if 2 * kept.get_total_buffer_size() > batch.get_total_buffer_size():
        return kept
    return pa.RecordBatch.from_arrays([pa.concat_arrays([one]) for one in kept.columns], schema=kept.schema)
