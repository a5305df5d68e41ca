"""Tables as sources: CSV, JSON, text, Excel, Parquet, Arrow and table objects. pyarrow loads only when one is read."""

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
    """CSV or TSV files, or Excel workbooks, as one table. Whatever is not given is worked out from the files.

    `path` is a file, glob, folder or list. `names` names the columns, and `header` says whether the first
    row holds names. `types` and `defaults` map column names to a dtype and to the value of a missing cell;
    either may be a list with an entry for each column. `missing` lists marks that mean a missing cell.
    `decimal` is "." or ",". `quote` is the quotation mark, or "none". `skip_rows` counts the lines above the
    table, and `skip_footer` the rows below it. `subtotals="keep"` takes rows of subtotals for data.
    `sheet` is a sheet's name, a list of them or "all". `formulas="saved"` accepts formulas that were never calculated.
    """

    __module__ = "shardfeed"

    def to_source(self, context: SourceContext) -> Source:
        return open_split(source_files(self.path, context), "csv", self, context)


def _kind_of(value: object) -> str | None:
    for module, names in _TABLE_TYPES.items():
        for name in names:
            known = getattr(sys.modules.get(module), name, None)
            if isinstance(known, type) and isinstance(value, known):
                return f"{module}.{name}" if module != "datasets" or _holds_arrow(value, known) else None
    return None


def _holds_arrow(value: Any, known: type) -> bool:
    """A transform that is set on a dataset, or rows of unknown features, show only by iterating."""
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
    """The chosen files as a table, with types that also hold the other splits of their folder."""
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
    """`format` is what `table_format` gave. Only CSV takes more from `options` than the path, and `texts` as text."""
    from .columnar import ArrowSource
    from .csv_source import open_csv
    from .jsonl import JsonLinesSource
    from .partitions import Partitions
    from .pieces import LinesSource, files_name
    from .typed_files import batches_of

    options = copy.copy(options or CsvOptions([file.path for file in files]))
    partitions = Partitions(files, options.path)
    if format == "csv":
        options.types = options.types | {name: str for name in texts if name not in partitions.names}
        return open_csv(files, options, partitions, context)
    if format in ("jsonl", "text"):
        return (LinesSource if format == "text" else JsonLinesSource)(files, partitions, context)
    source = ArrowSource(files_name(files), batches_of(files, format, context.threads), partitions, context)
    source.fingerprint = fingerprint_of(files)
    return source


def arrow_rows(table: object) -> tuple[Schema, SourceRows]:
    """One Arrow table's features."""
    from .features import Features

    features = Features(table)
    return features.schema, features.rows
