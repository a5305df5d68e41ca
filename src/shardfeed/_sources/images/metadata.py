"""A table beside pictures or sounds, such as `metadata.csv`: a row for each file, whose columns become features."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..._arrays import RaggedArray
from ..._arrays.joining import join_columns
from ..._base.errors import SchemaError, SourceError, UsageError, listing
from ..._schema.codec import codec_of
from ..._storage.files import File
from ..base import Source, SourceContext, SourceRows, fingerprint_of
from ..tables import open_table_files, table_format
from ..tables.options import CsvOptions
from ..tables.siblings import widened
from .annotations import MediaNames, box_columns, first_lines, is_metadata, leave_out, refuse_boxes
from .found import TableColumns
from .labels import label_text
from .options import ImageOptions
from .table import LABEL_HEADINGS

_ROWS_JUDGED = 100


class MetadataTable:
    """One table of files. `folder` is the one that it lies in, and `media` has the files that its rows may name."""

    def __init__(self, file: File, folder: str, media: MediaNames, context: SourceContext) -> None:
        self.file, self._folder, self._media = file, folder, media
        format = table_format(file) or "csv"
        options = CsvOptions(file.path)
        if format in ("csv", "text"):
            first = first_lines(file)[0]
            format = "csv"
            options.header = not media.is_named_in(first)
            if not options.header and "|" in first:  # Speech corpora keep transcripts so, and quote nothing.
                options.delimiter, options.quote = "|", ""
        self._open = functools.partial(
            open_table_files, [file], format, dataclasses.replace(context, select=None), options
        )
        self.source = self._open()

    def share_types(self, others: Iterable[Source]) -> None:
        """Widen the columns' types to hold those of the other tables too."""
        self.source = widened(self.source, list(others), self._open)

    @functools.cached_property
    def rows(self) -> SourceRows:
        if not self.source.rows:
            raise SourceError(f"{self.file.path} has no rows.", "Fill it in, or remove it.")
        return _joined([job() for job in self.source.jobs(0, self.source.rows)])

    def cells(self, name: str, stop: int | None = None) -> list[str | None]:
        """Give a column as text, with None for a cell that is missing or is neither text nor a whole number."""
        column = self.rows.columns[name][:stop]
        if isinstance(column, RaggedArray):
            return [label_text(row[0]) if len(row) == 1 else None for row in column.tolist()]
        return list(map(label_text, column.tolist()))

    @functools.cached_property
    def key(self) -> str:
        """The column that names the most files. Among equals, text is likelier than a row's number."""

        def score(name: str) -> tuple[bool, int, bool, bool]:
            cells = set(filter(None, self.cells(name, _ROWS_JUDGED)))
            named = sum(bool(self._media.candidates(cell, self._folder)) for cell in cells)
            return (
                name == "file_name",
                named,
                codec_of(self.source.schema[name]).dtype is str,
                name != "index",
            )

        return max(self.source.schema, key=score)

    def names(self) -> list[str]:
        """Give the file of each row."""
        names = []
        for row, cell in enumerate(self.cells(self.key), 1):
            if cell is None:
                raise SourceError(f"Row {row:,} of {self.file.path} has no {self.key!r}.", "Fill it in.")
            names.append(self._media.find(cell, self._folder, self.file.path))
        return names

    def label_column(self, wanted: object) -> str | None:
        """Name the column of labels, if there is one.

        A table of labels has them under a usual heading, or in its only other column. Metadata has them only under
        `label`.
        """
        others = [name for name in self.source.schema if name not in (self.key, "index")]
        by_heading = {name.lower(): name for name in others}
        if isinstance(wanted, str):
            if wanted.lower() not in by_heading:
                raise UsageError(f"{self.file.path} has no column {wanted!r}. It has: {listing(others)}.")
            return by_heading[wanted.lower()]
        if "label" in by_heading or is_metadata(self.file.path):
            return by_heading.get("label")
        usual = [name for name in others if LABEL_HEADINGS.fullmatch(name.lower())]
        if len(usual) != 1 and len(others) == 1:
            cells = self.cells(others[0])
            # Sentences that never recur are captions.
            are_captions = len(set(cells)) == len(cells) and any(" " in (cell or "") for cell in cells)
            usual = [] if are_captions else others
        return usual[0] if len(usual) == 1 else None

    def labels(self, wanted: object) -> list[str] | None:
        """Give every row's label, or None unless every row has one. In that case the column stays as it is."""
        column = self.label_column(wanted)
        cells = self.cells(column) if column else [None]
        return None if None in cells else list(filter(None, cells))


def other_columns(
    tables: list[MetadataTable],
    rows: list[int],
    medium: str,
    options: ImageOptions,
    select: Sequence[str] | None,
) -> TableColumns:
    """Give these rows of the tables, put end to end, with all columns but those that become `path` and `label`."""
    schemas = []
    for table in tables:
        is_label = options.labels is False or table.labels(options.labels) is not None
        taken = table.key, table.label_column(options.labels) if is_label else None
        wanted = (name for name in table.source.schema if name not in taken and _is_selected(name, select))
        schemas.append({name: table.source.schema[name] for name in wanted})
    schema, where = schemas[0], tables[0].file.path
    for table, other in zip(tables, schemas, strict=True):
        if odd := [name for name in schema | other if schema.get(name) != other.get(name)]:
            problem = f"{table.file.path} and {where} differ in the columns {listing(odd)}."
            raise SchemaError(
                problem, "Convert them apart, or name the features to keep with select= (--select)."
            )
    if clash := schema.keys() & {medium, "path"}:
        raise SchemaError(
            f"{where} has a column {min(clash)!r}, which is a feature of each file.", "Rename it."
        )
    if medium == "image" and select is None:
        refuse_boxes((name for name in schema if not codec_of(schema[name]).shape), where)
    if options.size is not None and (boxes := box_columns(schema)):
        problem = (
            f"The boxes in {where} ({listing(boxes, 4)}) would not follow their pictures to another size."
        )
        raise SchemaError(problem, f"Leave out size= (--size). {leave_out(medium)}")
    row_groups = [TableColumns(schema, table.rows, "").take(range(table.source.rows)) for table in tables]
    digest = fingerprint_of(table.file for table in tables)
    return TableColumns(schema, TableColumns(schema, _joined(row_groups), digest).take(rows), digest)


def _is_selected(name: str, select: Sequence[str] | None) -> bool:
    return select is None or any(f"{name}/".startswith(f"{one}/") for one in select)


def _joined(row_groups: list[SourceRows]) -> SourceRows:
    columns: dict[str, Any] = {
        name: join_columns([some.columns[name] for some in row_groups]) for name in row_groups[0].columns
    }
    present = {
        name: np.concatenate([some.present.get(name, np.ones(len(some), bool)) for some in row_groups])
        for name in {name for some in row_groups for name in some.present}
    }
    return SourceRows(columns, present)
