"""Tables as sources: CSV, JSON Lines, Parquet, Arrow and DataFrames. pyarrow loads only when one is read."""

from __future__ import annotations

import sys
from functools import partial

from ..._base.threads import run_in_order
from ..._schema.specs import Schema
from ..._storage.files import File
from ..base import Source, SourceContext, SourceOptions, SourceRows, fingerprint_of
from ..finding import source_files
from .formats import table_format
from .options import CsvOptions
from .pieces import files_name

__all__ = ["Csv", "arrow_rows", "is_table", "open_table", "open_table_files", "table_format"]

_TABLE_TYPES = {
    "pyarrow": ("Table", "RecordBatch", "RecordBatchReader"),
    "pandas": ("DataFrame",),
    "polars": ("DataFrame",),
}


class Csv(CsvOptions, SourceOptions):
    """CSV or TSV files, as one table. Whatever is not given is worked out from the files.

    `path` is a file, glob, folder or list. `names` names the columns, and `header` says whether the first
    row holds names. `types` and `defaults` map column names to a dtype and to the value of a missing cell;
    either may be a list with an entry for each column. `missing` lists marks that mean a missing cell.
    `decimal` is "." or ",". `quote` is the quotation mark, or "none". `skip_rows` counts the lines above the
    table.
    """

    __module__ = "shardfeed"

    def to_source(self, context: SourceContext) -> Source:
        from .csv_source import CsvSource

        return CsvSource(source_files(self.path, context), self, context)


def is_table(value: object) -> bool:
    return any(
        isinstance(value, getattr(sys.modules.get(module), name, ()))
        for module, names in _TABLE_TYPES.items()
        for name in names
    )


def open_table(value: object, context: SourceContext) -> Source:
    from .memory import open_in_memory

    return open_in_memory(value, context)


def open_table_files(files: list[File], format: str, context: SourceContext) -> Source:
    """`format` is what `table_format` gave for the files."""
    if format == "csv":
        from .csv_source import CsvSource

        return CsvSource(files, Csv([file.path for file in files]), context)
    if format == "jsonl":
        from .jsonl import JsonLinesSource

        return JsonLinesSource(files, context)
    from .columnar import ArrowFile, ArrowSource, ParquetFile

    jobs = (partial(ParquetFile if format == "parquet" else ArrowFile, file) for file in files)
    source = ArrowSource(files_name(files), list(run_in_order(jobs, context.threads)), context)
    source.fingerprint = fingerprint_of(files)
    return source


def arrow_rows(table: object) -> tuple[Schema, SourceRows]:
    """One Arrow table's features."""
    from .features import Features

    features = Features(table)
    return features.schema, features.rows
