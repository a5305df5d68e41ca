"""Tables as sources: CSV, JSON Lines, Parquet, Arrow and DataFrames. pyarrow loads only when one is read."""

from __future__ import annotations

import sys
from typing import Any

from ..._schema.specs import Schema
from ..._storage.files import File
from ..base import Source, SourceContext, SourceRows
from .formats import table_format
from .options import Csv

__all__ = ["Csv", "arrow_rows", "is_table", "open_table", "open_table_files", "table_format"]

_TABLE_TYPES = {
    "pyarrow": ("Table", "RecordBatch", "RecordBatchReader"),
    "pandas": ("DataFrame",),
    "polars": ("DataFrame",),
}


def is_table(value: Any) -> bool:
    return any(
        isinstance(value, getattr(sys.modules.get(module), name, ()))
        for module, names in _TABLE_TYPES.items()
        for name in names
    )


def open_table(value: Any, context: SourceContext) -> Source:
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
    from .columnar import ArrowFileSource, ParquetSource

    return ParquetSource(files, context) if format == "parquet" else ArrowFileSource(files, context)


def arrow_rows(table: Any, schema: Schema | None = None) -> tuple[Schema, SourceRows]:
    """One Arrow table's features. With `schema`, they are made to fit it, or `SchemaError` is raised."""
    from .features import fitted_features, table_features

    return table_features(table) if schema is None else (schema, fitted_features(table, schema))
