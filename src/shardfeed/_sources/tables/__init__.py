"""Tables as sources: CSV, JSON, text, Excel, Parquet, Arrow and table objects.

Every kind is read as Arrow tables, a section at a time (`sections.py`), whose columns then become features
(`features.py`). pyarrow loads only when a table is read.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Collection
from typing import Any

from ..._schema.specs import Schema
from ..._storage.files import File
from ..base import Source, SourceContext, SourceOptions, SourceRows, fingerprint_of
from ..finding import SourceFiles, source_files
from .formats import name_suffix, table_format
from .options import CsvOptions

__all__ = ["Csv", "arrow_rows", "is_table", "open_split", "open_table", "open_table_files", "table_format"]

_TABLE_TYPES = {
    "pyarrow": ("Table", "RecordBatch", "RecordBatchReader"),
    "pandas": ("DataFrame",),
    "polars": ("DataFrame", "LazyFrame"),
    "pyarrow.dataset": ("Dataset", "Scanner"),
    "datasets": ("Dataset", "IterableDataset", "DatasetDict", "IterableDatasetDict"),
}


class Csv(CsvOptions, SourceOptions):
    """CSV or TSV files, or Excel workbooks, as one table for `convert` or `open`.

        ds = sf.convert(sf.Csv("sales.csv", types={"zip": "str"}, missing=["-"]), "data/")
        ds = sf.open(sf.Csv("rows.txt", names=["id", "text"], delimiter="tab"))

    Whatever is not given is worked out from the files.

    Args:
        path: A file, glob, folder or list.
        names: The names of the columns.
        header: Whether the first row holds names.
        types: A dtype for some columns, by name, or a list with an entry for each column.
        defaults: The value of a missing cell, by name or in a list likewise.
        missing: The marks that stand for a missing cell, beside an empty one.
        delimiter: One character, or "tab", "comma", "semicolon", "space" or "pipe".
        decimal: The decimal mark, "." or ",".
        quote: The quotation mark, or "none".
        encoding: The name of the text's encoding, such as "cp1252".
        skip_rows: How many lines lie above the table.
        skip_footer: How many rows of totals and notes lie below it.
        subtotals: "keep" takes rows of subtotals for data.
        sheet: A sheet's name, a list of them, or "all".
        formulas: "saved" accepts formulas that were never calculated.
    """

    __module__ = "shardfeed"

    def to_source(self, context: SourceContext) -> Source:
        return open_split(source_files(self.path, context), "csv", self, context)


def _kind_of(value: object) -> str | None:
    """Name the package and class of a table object, or give None for any other value."""
    for module, names in _TABLE_TYPES.items():
        for name in names:
            known = getattr(sys.modules.get(module), name, None)
            if isinstance(known, type) and isinstance(value, known):
                return f"{module}.{name}" if module != "datasets" or _holds_arrow(value, known) else None
    return None


def _holds_arrow(value: Any, known: type) -> bool:
    """Say whether a Hugging Face dataset can be read as Arrow.

    A transform that is set on it, or rows of unknown features, show only by iterating.
    """
    # Many projects have a module of their own named `datasets`.
    if not known.__module__.startswith(("datasets.arrow_", "datasets.iterable_", "datasets.dataset_dict")):
        return False
    return isinstance(value, dict) or (
        bool(value.features) and getattr(value, "format", {}).get("type") != "custom"
    )


def is_table(value: object) -> bool:
    return _kind_of(value) is not None


def open_table(value: object, context: SourceContext) -> Source:
    from .memory import open_in_memory

    return open_in_memory(value, _kind_of(value) or "", context)


def open_split(found: SourceFiles, format: str, options: CsvOptions, context: SourceContext) -> Source:
    """Give the chosen files as a table, with types that also hold the other splits of their folder."""
    from .siblings import open_with_siblings

    if context.stored_types:  # An append takes the dataset's types instead.
        found = found._replace(siblings={})
    endings = {name_suffix(file) for file in found.files} if found.siblings and format != "text" else set()
    siblings = {
        split: alike
        for split, files in found.siblings.items()
        if (alike := [file for file in files if name_suffix(file) in endings])
    }

    def open_one(files: list[File], context: SourceContext, texts: Collection[str]) -> Source:
        return open_table_files(files, format, context, options, texts)

    return open_with_siblings(open_one, found.files, siblings, context)


def open_table_files(
    files: list[File],
    format: str,
    context: SourceContext,
    options: CsvOptions | None = None,
    texts: Collection[str] = (),
) -> Source:
    """Open files as one table, in the `format` that `table_format` gave.

    Only CSV takes more from `options` than the path, and reads the columns in `texts` as text.
    """
    from .columnar import ArrowSource
    from .csv_source import open_csv
    from .jsonl import JsonLinesSource
    from .partitions import Partitions
    from .sections import LinesSource, files_name
    from .typed_files import batches_of

    options = copy.copy(options or CsvOptions([file.path for file in files]))
    partitions = Partitions(files, options.path)
    if format == "csv":
        options.types = options.types | {name: str for name in texts if name not in partitions.names}
        return open_csv(files, options, partitions, context)
    if format == "text":
        return LinesSource(files, partitions, context)
    if format == "jsonl":
        return JsonLinesSource(files, partitions, context)
    source = ArrowSource(files_name(files), batches_of(files, format, context.threads), partitions, context)
    source.fingerprint = fingerprint_of(files)
    return source


def arrow_rows(table: object) -> tuple[Schema, SourceRows]:
    """Give one Arrow table's features."""
    from .features import Features

    features = Features(table)
    return features.schema, features.rows
