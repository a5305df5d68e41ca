"""CSV files as a source. A first pass reads every cell, so that a type holds for the whole table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from ..._base.errors import RowError, SchemaError, SourceError, listing, no_such_feature, warn
from ..._base.units import KiB, counted
from ..._storage.files import File
from ..base import JOB_BYTES, SourceContext, SourceRows, fingerprint_of
from .csv_columns import Column, Findings, examine_columns, settle_columns
from .csv_layout import Layout, find_layout
from .csv_values import misfit_problem
from .features import FEATURE_OVERHEAD, schema_of, table_features
from .options import Csv
from .pieces import TextPiece, TextSource, files_name, selected
from .text import TextFault, TextFile, count_lines
from .text_survey import Examined, survey

# Each column of a piece costs some Python, so pieces of a wide table are larger than a job should be.
_FEWEST_ROWS = 2000
_MOST_JOBS_IN_A_PIECE = 3
_MOST_WARNINGS = 5
_TOTALS = re.compile(rb"(?i)(grand )?totals?:?|sum:?")


class CsvSource(TextSource):
    def __init__(self, files: list[File], options: Csv, context: SourceContext) -> None:
        name = files_name(files)
        texts, self._layouts = _layouts(files, options)
        if not texts:
            raise SourceError(f"{name} is empty: it has no header and no rows. Check how it was saved.")
        first = self._layouts[0]
        types = _by_name("types", options.types, first.names, name)
        defaults = _by_name("defaults", options.defaults, first.names, name)
        self._nulls = ["", *options.missing]
        self._tidy: set[tuple[int, int]] = set()  # The pieces that Arrow can take as they are.
        self._columns = [
            Column.start(column, types.get(column), defaults.get(column), options.decimal)
            for column in selected(first.names, context.select, name)
        ]
        super().__init__(name, texts, self._survey(texts, context))
        unused = first.unnamed - {*types, *defaults, *(context.select or ())}
        self._columns = [one for one in self._columns if one.name not in unused or one.empty < one.rows]
        if doubtful := settle_columns(self._columns, options.decimal, first.dialect.delimiter, name):
            warn(
                f"{name}: {listing(map(repr, doubtful))} stays text, though it may hold numbers written like "
                "1.234,5. If so, pass decimal=',' (--decimal ,). Pass decimal='.' to keep it as text."
            )
        if amounts := [column.name for column in self._columns if column.amounts and column.dtype is str]:
            warn(
                f"{name}: {listing(map(repr, amounts))} stays text, since its numbers have a currency or "
                f"percent sign. Remove those, or confirm text with types={{{amounts[0]!r}: 'str'}} (--types)."
            )
        self._nullable = {column.name for column in self._columns if column.nullable}
        self._parsed_types = {column.name: column.parsed_type for column in self._columns}
        kinds = [(one.name, one.values(pa.nulls(0, one.parsed_type)).type) for one in self._columns]
        self.schema = schema_of(pa.schema(kinds), self._nullable, None, name)
        self.fingerprint = fingerprint_of(files, options._options())

    def record_bytes(self) -> float:
        sizes = (len(one.name.encode()) + FEATURE_OVERHEAD - 4 + one.stored_bytes() for one in self._columns)
        return sum(sizes) + 3

    def _survey(self, texts: list[TextFile], context: SourceContext) -> list[TextPiece]:
        pieces: list[TextPiece] = []
        size, doubts = _piece_bytes(self._layouts[0]), 0
        last: Examined[Any] | None = None

        def cut(file: int) -> Iterator[tuple[int, bytes]]:
            layout = self._layouts[file]
            return texts[file].pieces(layout.start, size, layout.dialect.last_row_end)

        for piece in survey(texts, cut, self._examine, context):
            cells, findings, tidy = piece.result
            if tidy:
                self._tidy.add((piece.file, piece.offset))
            pieces.append(TextPiece(piece.file, piece.offset, piece.length, len(cells[0])))
            last = piece if len(cells[0]) else last
            for column, part, found in zip(self._columns, cells, findings, strict=True):
                odd = column.add(part, found)
                if odd is None or (column.declared is None and doubts == _MOST_WARNINGS):
                    continue
                fault = self._fault(piece.file, piece.data, column, RowError(odd[0], ""))
                place = texts[piece.file].place(piece.offset, fault.line, fault.column)
                if column.declared is not None:
                    raise SourceError(f"{place}: {misfit_problem(odd[1], column.declared)}")
                doubts += 1
                warn(
                    f"{place}: {odd[1][:60]!r} is unlike the column's other values, so all of it is text. "
                    "If that marks a missing value, name it in missing (--missing). If the line is a title, "
                    "units or totals, remove it or see skip_rows (--skip-rows). To confirm text, pass "
                    f"types={{{column.name!r}: 'str'}} (--types)."
                )
        if last is not None and not doubts:
            self._warn_of_totals(texts[last.file], last)
        return pieces

    def _examine(self, file: int, data: bytes) -> tuple[list[Any], list[Findings], bool]:
        tidied = self._layouts[file].dialect.tidied(data)
        cells = self._cells(file, data, tidied, {column.name: pa.string() for column in self._columns})
        return cells, examine_columns(self._columns, cells), tidied is data

    def _cells(self, file: int, data: bytes, tidied: Any, types: Mapping[str, Any]) -> list[Any]:
        layout = self._layouts[file]
        names = layout.names
        absent = set(types) - set(names)  # Another file's unnamed columns.
        own = {name: kind for name, kind in types.items() if name not in absent}
        strays = {name: pa.string() for name in layout.unnamed - set(self._layouts[0].names)}
        table = layout.dialect.parse(data, tidied, names, layout.named, own | strays, self._nulls)
        if any(table.column(name).null_count < len(table) for name in strays):
            raise TextFault(
                0, "from here on, a column that the first file lacks has values. Name it in both."
            )
        columns = dict(zip(table.schema.names, table.columns, strict=True))
        return [
            pa.nulls(len(table), kind) if name in absent else _one_array(columns[name])
            for name, kind in types.items()
        ]

    def _parse(self, piece: TextPiece, data: bytes) -> SourceRows:
        tidy = (piece.file, piece.offset) in self._tidy
        tidied = data if tidy else self._layouts[piece.file].dialect.tidied(data)
        cells = self._cells(piece.file, data, tidied, self._parsed_types)
        values = {}
        for column, part in zip(self._columns, cells, strict=True):
            try:
                values[column.name] = column.values(part)
            except RowError as error:
                raise self._fault(piece.file, data, column, error) from None
        return table_features(pa.table(values), self._nullable)[1]

    def _fault(self, file: int, data: bytes, column: Column, error: RowError) -> TextFault:
        layout = self._layouts[file]
        label = f"{layout.names.index(column.name) + 1} ({column.name!r})"
        return TextFault(layout.dialect.line_of(data, error.row), error.problem, label)

    def _warn_of_totals(self, text: TextFile, piece: Examined[Any]) -> None:
        dialect, data = self._layouts[piece.file].dialect, piece.data
        start = dialect.last_row_end(data.rstrip(b" \t\r\n" + dialect.delimiter))
        row = next(dialect.rows(data, start=start), None)
        label = next(filter(None, row.cells), b"") if row else b""
        if _TOTALS.fullmatch(label) and data.count(label) == 1:
            warn(
                f"{text.place(piece.offset, count_lines(data[:start]))} looks like a row of totals, and "
                "becomes a record. If it is not data, remove the line, or read the dataset as ds[:-1]."
            )


def _layouts(files: list[File], options: Csv) -> tuple[list[TextFile], list[Layout]]:
    texts: list[TextFile] = []
    layouts: list[Layout] = []
    for file in files:
        text = TextFile(file, options.encoding)
        if layout := find_layout(text, options, layouts[0] if layouts else None):
            texts.append(text)
            layouts.append(layout)
    return texts, layouts


def _by_name(option: str, given: Mapping[Any, Any], names: list[str], where: str) -> dict[str, Any]:
    for key in given:
        if isinstance(key, int) and not 0 <= key < len(names):
            raise SchemaError(
                f"{option} (--{option}) has more entries than the {counted(len(names), 'column')} of {where}."
            )
        if not isinstance(key, int) and key not in names:
            raise SchemaError(f"{option} (--{option}): {no_such_feature(str(key), names, where)}")
    return {names[key] if isinstance(key, int) else key: value for key, value in given.items()}


def _piece_bytes(layout: Layout) -> int:
    """Enough text to make a job's worth of records, which repeat every column's name."""
    record = layout.row_bytes + sum(len(name) + FEATURE_OVERHEAD for name in layout.names)
    rows = min(max(JOB_BYTES / record, _FEWEST_ROWS), _MOST_JOBS_IN_A_PIECE * JOB_BYTES / record)
    return min(max(KiB, int(rows * layout.row_bytes)), JOB_BYTES)


def _one_array(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
