"""The rows of a Hugging Face dataset: an Arrow table and, after a shuffle or the like, numbers of its rows."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._arrays import Array, offsets_of
from ..._base.errors import SourceError
from ..._base.units import MiB
from ..._schema.budget import runs_within
from ..base import JOB_BYTES
from .columnar import PROBE_ROWS, Batches, cautious_rows, job_rows
from .features import ArrowData, may_hold_nulls
from .huggingface import declared_by
from .taking import BatchedTable

# Taking costs some Python for each stored batch that it touches, so the rows of many sections are taken together.
_MOST_TAKEN_BYTES = 64 * MiB
_ROWS_MEASURED_AT_ONCE = 2**20


class HuggingFaceRows(Batches):
    """A Hugging Face dataset as batches. Its own indexing is left aside, since that makes a batch of each row."""

    path = "the Hugging Face dataset"

    def __init__(self, dataset: ArrowData) -> None:
        shown = dataset.column_names if dataset.format["output_all_columns"] else dataset.format["columns"]
        # No public call gives the numbers of the rows. If `datasets` keeps them elsewhere, it takes the rows itself.
        self._dataset = dataset if "_indices" in vars(dataset) else dataset.flatten_indices()
        stored = dataset.features.arrow_schema
        self.schema = pa.schema([stored.field(name) for name in shown], stored.metadata)
        self._starts, self._bytes_before = self._sections(shown)

    def _table(self, names: list[str]) -> ArrowData:
        """Give these columns of the stored table, which may be mapped from files.

        Only the dataset is kept, since it is pickled as the paths of those files.
        """
        return self._dataset.data.table.select(names)

    def _chosen(self, start: int, stop: int) -> Array | None:
        """Give the table's rows that these rows of the dataset are, or None if they are the same."""
        indices = vars(self._dataset).get("_indices")
        if indices is None:
            return None
        return np.asarray(indices.table.column(0)[start:stop].to_numpy(), np.int64)

    def _sections(self, names: list[str]) -> tuple[list[int], Array]:
        """Give the row where each section starts and the last ends, and the bytes that are taken before each."""
        table, count = self._table(names), len(self._dataset)
        if not count:
            return [0], offsets_of([])
        batched = BatchedTable(table)
        longest = job_rows(names, 0, 1)
        if _has_files(self.schema):  # Those that it only names have no size yet.
            first = self._chosen(0, PROBE_ROWS)
            probe = with_files(
                table[:PROBE_ROWS] if first is None else next(batched.take(first, [0, len(first)]))
            )
            longest = cautious_rows(job_rows(names, probe.nbytes, len(probe)))
        if self._chosen(0, 0) is None:  # A slice costs nothing, however large its rows are.
            starts = [*range(0, count, min(longest, job_rows(names, table.nbytes, count))), count]
            return starts, np.zeros(len(starts), np.int64)
        starts, sizes = [0], []
        for start in range(0, count, _ROWS_MEASURED_AT_ONCE):
            rows = self._chosen(start, start + _ROWS_MEASURED_AT_ONCE)
            assert rows is not None
            before = offsets_of(batched.row_bytes(rows))
            for run in _runs(before, JOB_BYTES, longest):
                starts.append(start + run.stop)
                sizes.append(before[run.stop] - before[run.start])
        return starts, offsets_of(sizes)

    def survey(
        self, names: list[str], nulls_in: Callable[[ArrowData], set[str]]
    ) -> tuple[list[int], set[str]]:
        """Look for nulls only in the chosen rows, since a filter may have left out all the others."""
        columns = zip(names, self._table(names).columns, strict=True)
        unsure = [name for name, column in columns if may_hold_nulls(column)]
        nullable = set[str]().union(*map(nulls_in, self.read(0, unsure) if unsure else ()))
        return np.diff(self._starts).tolist(), nullable

    def read(self, first: int, names: list[str], threaded: bool = False) -> Iterator[ArrowData]:
        tables = self._stored_sections(first, self._table(names))
        return map(with_files, tables) if _has_files(self.schema) else tables

    def _stored_sections(self, first: int, table: ArrowData) -> Iterator[ArrowData]:
        """Give a table for each section from `first` on. That one is taken alone, since a sample wants no more."""
        batched = BatchedTable(table)
        before, starts = self._bytes_before, self._starts[first:]
        later = (range(run.start + 1, run.stop + 1) for run in _runs(before[first + 1 :], _MOST_TAKEN_BYTES))
        for sections in itertools.chain([range(1)] if len(starts) > 1 else [], later):
            bounds = starts[sections.start : sections.stop + 1]
            if (rows := self._chosen(bounds[0], bounds[-1])) is None:
                yield from (table[start:stop] for start, stop in itertools.pairwise(bounds))
            else:
                yield from batched.take(rows, [bound - bounds[0] for bound in bounds])


def _runs(bytes_before: Array, most_bytes: int, longest: int | None = None) -> Iterator[range]:
    items = range(len(bytes_before) - 1)
    return runs_within(
        items, most_bytes, lambda start, stop: bytes_before[stop] - bytes_before[start], longest or len(items)
    )


def _has_files(schema: ArrowData) -> bool:
    hints, _ = declared_by(schema, "The dataset")
    return any(not isinstance(hint, tuple) for hint in hints.values())


def _is_embedded(column: ArrowData) -> bool:
    """Say whether `datasets` would find no file to read and no path to shorten. It goes through the rows in Python."""
    if not pa.types.is_struct(column.type) or [field.name for field in column.type] != ["bytes", "path"]:
        return "bytes" not in str(column.type)
    data, paths = column.flatten()
    return not data.null_count and not pc.any(pc.match_substring_regex(paths, r"[/\\:]")).as_py()


def with_files(table: ArrowData) -> ArrowData:
    """Give a table with the bytes of the pictures and sounds that it only names."""
    if not len(table) or not _has_files(table.schema) or all(map(_is_embedded, table.columns)):
        return table
    try:
        return importlib.import_module("datasets.table").embed_table_storage(table)
    except OSError as error:
        problem = f"The dataset names a file that cannot be read: {error}."
        raise SourceError(problem, "Restore it, or filter it out.") from error
