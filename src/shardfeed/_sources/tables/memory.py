"""Arrow tables, DataFrames and streams of record batches."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from ..._base.errors import SchemaError, SourceError
from ..._storage.paths import find_files
from ..base import JOB_BYTES, Source, SourceContext
from .columnar import ArrowFile, ArrowSource, Batches, job_rows
from .features import ArrowData
from .pieces import selected


def open_in_memory(value: ArrowData, context: SourceContext) -> Source:
    if isinstance(value, pa.RecordBatchReader):
        return _spooled(value, context)
    if isinstance(value, pa.Table | pa.RecordBatch):
        return ArrowSource("the table", [_Table(value)], context)
    table = value.to_arrow() if hasattr(value, "to_arrow") else _from_pandas(value, context.select)
    return ArrowSource("the DataFrame", [_Table(table)], context)


class _Table(Batches):
    def __init__(self, table: ArrowData) -> None:
        self._table, self.schema, self.path = table, table.schema, "the table"
        self._step = job_rows(table.schema.names, table.get_total_buffer_size(), len(table))

    def read(self, first: int, names: list[str], threaded: bool = False) -> Iterator[ArrowData]:
        for start in range(first * self._step, len(self._table), self._step):
            yield self._table.slice(start, self._step)


def _spooled(reader: ArrowData, context: SourceContext) -> Source:
    """A stream can be read only once, and its length and nulls are needed first, so it goes to a file."""
    handle, path = tempfile.mkstemp(prefix="shardfeed-", suffix=".arrows")
    try:
        with os.fdopen(handle, "wb") as stream, pa.ipc.new_stream(stream, reader.schema) as writer:
            for batch in reader:
                step = max(1, JOB_BYTES * len(batch) // max(batch.get_total_buffer_size(), 1))
                writer.write_table(pa.Table.from_batches([batch]), max_chunksize=step)
        source = ArrowSource("the stream of record batches", [ArrowFile(*find_files(path))], context)
    except BaseException as error:
        os.unlink(path)
        if isinstance(error, OSError):
            raise SourceError(f"Cannot copy the stream of record batches to {path}: {error}.") from error
        raise
    weakref.finalize(source, os.unlink, path)
    return source


def _from_pandas(frame: ArrowData, select: Sequence[str] | None) -> ArrowData:
    columns = [
        (
            "/".join(str(part) for part in label if part != "") if isinstance(label, tuple) else str(label),
            series,
        )
        for label, series in frame.items()
    ]
    index, taken, levels = frame.index, dict(columns), []
    # An unnamed index of integers only numbers the rows of some earlier frame.
    if index.nlevels > 1 or index.name is not None or (index.dtype.kind not in "iu" and len(index)):
        for level, label in enumerate(index.names):
            name = str(label) if label is not None else "index" if index.nlevels == 1 else f"index_{level}"
            values = index.get_level_values(level).to_series()
            if name not in taken or not np.array_equal(values.to_numpy(), taken[name].to_numpy()):
                levels.append((name, values))
    wanted = set(selected([name for name, _ in levels + columns], select, "the DataFrame"))
    kept = [(name, series) for name, series in levels + columns if name in wanted]
    return pa.Table.from_arrays([_from_series(*pair) for pair in kept], names=[name for name, _ in kept])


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
