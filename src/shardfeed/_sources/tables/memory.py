"""Tables that are Python objects: Arrow's, DataFrames, and Hugging Face datasets."""

from __future__ import annotations

import importlib
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from ..._base.errors import SchemaError, SourceError, UsageError, listing
from ..._base.units import format_bytes
from ..._storage.paths import find_files
from ..base import MOST_HELD_BYTES, Source, SourceContext
from ..declared import json_texts
from .columnar import PROBE_ROWS, ArrowSource, Batches, JobCutter, gathered, job_rows
from .features import ArrowData, selected
from .huggingface_rows import HuggingFaceRows, with_files
from .partitions import Partitions
from .typed_files import ArrowFile, parquet_fragments


def open_in_memory(value: ArrowData, kind: str, context: SourceContext) -> Source:
    """Open a table object. `kind` is the package and class that it was recognised by."""
    match kind:
        case "pyarrow.RecordBatchReader":
            write = partial(_write_stream, value.schema, value)
            return _spooled("the stream of record batches", write, context)
        case "pyarrow.dataset.Scanner":
            write = partial(_write_stream, value.projected_schema, _within_limit(value))
            return _spooled("the Arrow scanner", write, context)
        case "pyarrow.dataset.Dataset":
            if fragments := parquet_fragments(value):
                return ArrowSource("the Arrow dataset", fragments, Partitions(), context)
            # A scanner does not wait for its consumer, so it gets one thread and the quickest consumer there is.
            names = selected(value.schema.names, context.select, "the Arrow dataset")
            scanner = value.scanner(columns=names, batch_readahead=0, fragment_readahead=0, use_threads=False)
            return open_in_memory(scanner, "pyarrow.dataset.Scanner", context)
        case "polars.LazyFrame":
            oldest = importlib.import_module("polars").CompatLevel.oldest()
            return _spooled("the LazyFrame", partial(value.sink_ipc, compat_level=oldest), context)
        case "datasets.IterableDataset":
            schema = value.features.arrow_schema
            tables = value.with_format("arrow").iter(4 * PROBE_ROWS)
            batches = gathered(batch for one in tables for batch in with_files(one.cast(schema)).to_batches())
            return _spooled("the IterableDataset", partial(_write_stream, schema, batches), context)
        case "datasets.DatasetDict" | "datasets.IterableDatasetDict":
            advice = f"Convert one at a time, such as data[{next(iter(value), 'train')!r}]."
            raise UsageError(f"This Hugging Face dataset has the splits {listing(map(str, value))}.", advice)
        case "datasets.Dataset":
            whole: Batches = HuggingFaceRows(value)
        case "pandas.DataFrame":
            whole = _TableInMemory(_from_pandas(value, context), "the DataFrame")
        case "polars.DataFrame":
            whole = _TableInMemory(value.to_arrow(), "the DataFrame")
        case _:
            whole = _TableInMemory(value, "the table")
    return ArrowSource(whole.path, [whole], Partitions(), context)


class _TableInMemory(Batches):
    """An Arrow table, cut into sections of about a job each."""

    def __init__(self, table: ArrowData, name: str) -> None:
        self._table, self.schema, self.path = table, table.schema, name
        self._step = job_rows(table.schema.names, table.get_total_buffer_size(), len(table))

    def survey(
        self, names: list[str], nulls_in: Callable[[ArrowData], set[str]]
    ) -> tuple[list[int], set[str]]:
        rows = len(self._table)
        counts = [min(self._step, rows - start) for start in range(0, rows, self._step)]
        return counts, nulls_in(self._table.select(names)) if rows else set()

    def read(self, first: int, names: list[str], threaded: bool = False) -> Iterator[ArrowData]:
        table = self._table.select(names)
        for start in range(first * self._step, len(table), self._step):
            yield table.slice(start, self._step)


def _within_limit(scanner: ArrowData) -> Iterator[ArrowData]:
    """Give a scanner's batches, unless it takes too much memory. It may read whole files ahead."""
    before = pa.total_allocated_bytes()  # This comes first, since `to_batches` starts to read at once.
    for batch in scanner.to_batches():
        if pa.total_allocated_bytes() - before > MOST_HELD_BYTES:
            problem = f"Arrow's scanner has read more than {format_bytes(MOST_HELD_BYTES)} ahead."
            raise SourceError(problem, "Pass the paths of its files to sf.convert.")
        yield batch


def _write_stream(schema: ArrowData, batches: Iterable[ArrowData], path: str) -> None:
    with pa.ipc.new_stream(path, schema) as writer:
        cutter = JobCutter(schema)
        for batch in batches:
            for rows, _ in cutter.slices(batch):
                writer.write(rows)


def _spooled(name: str, write: Callable[[str], object], context: SourceContext) -> Source:
    """Copy what can be read only once to a temporary file, and open that. Its length and nulls are needed first."""
    handle, path = tempfile.mkstemp(prefix="shardfeed-", suffix=".arrow")
    os.close(handle)
    try:
        write(path)
        source = ArrowSource(name, [ArrowFile(*find_files(path))], Partitions(), context)
    except BaseException as error:
        os.unlink(path)
        if isinstance(error, OSError | pa.ArrowException):
            raise SourceError(f"Cannot copy {name} to {path}: {error}.") from error
        raise
    weakref.finalize(source, os.unlink, path)
    return source


def _from_pandas(frame: ArrowData, context: SourceContext) -> ArrowData:
    """Give a DataFrame as an Arrow table, with any index that holds data as its first columns."""
    columns = [(_column_name(label), series) for label, series in frame.items()]
    index = frame.index
    taken = dict(columns)
    levels = []
    # An unnamed index of integers only numbers the rows of some earlier frame.
    if index.nlevels > 1 or index.name is not None or (index.dtype.kind not in "iu" and len(index)):
        for level, label in enumerate(index.names):
            unnamed = "index" if index.nlevels == 1 else f"index_{level}"
            name = unnamed if label is None else str(label)
            values = index.get_level_values(level).to_series()
            if name not in taken or not np.array_equal(values.to_numpy(), taken[name].to_numpy()):
                levels.append((name, values))
    wanted = set(selected([name for name, _ in levels + columns], context.select, "the DataFrame"))
    kept = [(name, series) for name, series in levels + columns if name in wanted]
    arrays = [
        _as_json(name, series) if name in context.json_names else _from_series(name, series)
        for name, series in kept
    ]
    return pa.Table.from_arrays(arrays, names=[name for name, _ in kept])


def _column_name(label: object) -> str:
    return "/".join(str(level) for level in label if level != "") if isinstance(label, tuple) else str(label)


def _as_json(name: str, series: ArrowData) -> ArrowData:
    """Give a column as JSON's text, since Arrow would give each object the keys of all the others.

    A column of only text is JSON already.
    """
    values = [None if missing else value for value, missing in zip(series, series.isna(), strict=True)]
    is_text = all(isinstance(value, str | None) for value in values)
    return pa.array(values, pa.large_string()) if is_text else json_texts(name, values).to_arrow()


def _from_series(name: str, series: ArrowData) -> ArrowData:
    try:
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiu":
            return pa.array(np.asarray(series, series.dtype.newbyteorder("=")))  # NaN stays NaN.
        if str(series.dtype).startswith("period"):
            return pa.array(series.astype("string"))
        if series.dtype == object and len(series):
            first = series.iloc[0]
            if isinstance(first, np.ndarray) and first.ndim > 1:
                stacked = np.stack(series.to_numpy())
                return pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(stacked))
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise SchemaError(
            f"The column {name!r} of the DataFrame has no one type that a record can hold ({error}).",
            "Convert it, as with .astype(str), or leave it out with select=[...].",
        ) from error
