"""CSV files as a source. A first pass reads every cell, so that a type holds for the whole table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TypeVar

import pyarrow as pa

from ..._arrays import Array
from ..._base.errors import RowError, SchemaError, SourceError, listing, no_such_feature, warn
from ..._base.units import KiB, counted
from ..._schema.dtypes import dtype_name
from ..._storage.files import File
from ..base import JOB_BYTES, SourceContext, fingerprint_of
from .csv_columns import Column, Findings, examine_columns, settle_columns
from .csv_layout import Layout, find_layout
from .csv_values import MISFIT_ADVICE
from .features import FEATURE_OVERHEAD, ArrowData
from .options import CsvOptions
from .partitions import Partitions
from .pieces import TextPiece, TextSource, files_name
from .text import TextFault, TextFile, count_lines
from .workbook import csv_text

# Each column of a piece costs some Python, so pieces of a wide table are larger than a job should be.
_FEWEST_ROWS = 2000
_MOST_JOBS_IN_A_PIECE = 3
_MOST_WARNINGS = 5
_TOTALS = re.compile("(?i)(grand )?totals?:?|sum:?")
_NOTE = re.compile(r"(?i)(data )?(sources?|notes?)\b.|[*©]|.*: ")
T = TypeVar("T")


class CsvSource(TextSource):
    def __init__(
        self, files: list[File], options: CsvOptions, partitions: Partitions, context: SourceContext
    ) -> None:
        texts, self._layouts, name = list[TextFile](), list[Layout](), files_name(files)
        for text in (csv_text(file, options.encoding, nameable=True) for file in files):
            if layout := find_layout(text, options, self._layouts[0] if texts else None):
                texts.append(text)
                self._layouts.append(layout)
        if not texts:
            raise SourceError(f"{name} is empty: it has no header and no rows.", "Check how it was saved.")
        super().__init__(texts, partitions, context)
        first = self._layouts[0]
        types = _by_name("types", options.types, first.names, name)
        defaults = _by_name("defaults", options.defaults, first.names, name)
        self._nulls, self._quote_given = ["", *options.missing], options.quote is not None
        self._tidy: set[tuple[int, int]] = set()  # The pieces that Arrow can take as they are.
        self._columns = [
            Column.start(column, types.get(column), defaults.get(column), options.decimal)
            for column in partitions.choose(first.names, context.select, name)
        ]
        self._scan(context)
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
                f"percent sign, or spaces. Remove the signs, or give it a type: types={{{amounts[0]!r}: 'str'}} "
                "(--types) keeps the text, and 'float64' reads spaces between thousands."
            )
        self._nullable = {column.name for column in self._columns if column.nullable}
        self._parsed_types = {column.name: column.parsed_type for column in self._columns}
        self._settle_schema(
            pa.field(one.name, one.values(pa.nulls(0, one.parsed_type)).type) for one in self._columns
        )
        self.fingerprint = fingerprint_of(files, options.given())

    def record_bytes(self) -> float:
        sizes = (len(one.name.encode()) + FEATURE_OVERHEAD - 4 + one.stored_bytes() for one in self._columns)
        return sum(sizes) + 3

    def _cut(self, file: int) -> Iterator[tuple[int, bytes]]:
        layout, size = self._layouts[file], _piece_bytes(self._layouts[0])
        return self._texts[file].pieces(layout.start, size, layout.dialect.last_row_end)

    def _scan(self, context: SourceContext) -> None:
        doubts, last = 0, None
        for piece, data, (cells, findings, tidy) in self._survey(self._examine, context):
            if tidy:
                self._tidy.add((piece.file, piece.offset))
            last = (piece, data) if piece.rows else last
            for column, part, found in zip(self._columns, cells, findings, strict=True):
                row = column.add(part, found)
                if row is None or (column.declared is None and doubts == _MOST_WARNINGS):
                    continue
                line, label = self._locate(piece, data, column, row)
                place = self._texts[piece.file].place(piece.offset, line, label)
                odd = f"{place}: {part[row].as_py()[:60]!r}"
                if column.declared is not None:
                    raise SourceError(f"{odd} does not fit {dtype_name(column.declared)}.", MISFIT_ADVICE)
                doubts += 1
                warn(
                    f"{odd} is unlike the column's other values, so all of it is text. "
                    "If that marks a missing value, name it in missing (--missing). If the line is a title, "
                    "units or totals, remove it or see skip_rows (--skip-rows). To confirm text, pass "
                    f"types={{{column.name!r}: 'str'}} (--types)."
                )
        if last is not None and not doubts:
            self._warn_of_footer(*last)

    def _examine(self, file: int, data: bytes) -> tuple[int, tuple[list[ArrowData], list[Findings], bool]]:
        tidied = self._layouts[file].dialect.tidied(data)
        cells = self._cells(file, data, tidied, {column.name: pa.string() for column in self._columns})
        if not self._quote_given:
            _refuse_swallowed_rows(self._layouts[file], data, len(cells[0]))
        return len(cells[0]), (cells, examine_columns(self._columns, cells), tidied is data)

    def _cells(
        self, file: int, data: bytes, tidied: bytes | Array, types: Mapping[str, ArrowData]
    ) -> list[ArrowData]:
        layout = self._layouts[file]
        dialect, names = layout.dialect, layout.names
        absent = set(types) - set(names)  # Another file's unnamed columns.
        strays = {name: pa.string() for name in layout.unnamed - set(self._layouts[0].names)}
        own = {name: kind for name, kind in types.items() if name not in absent} | strays
        try:
            table = dialect.parse(tidied, names, own, self._nulls)
        except pa.ArrowInvalid:
            evened = dialect.evened(data, names, layout.named)
            table = dialect.parse(dialect.tidied(evened), names, own, self._nulls)
        if any(table.column(name).null_count < len(table) for name in strays):
            problem = "from here on, a column that the first file lacks has values."
            raise TextFault(0, problem, "Name it in both.")
        columns = dict(zip(table.schema.names, table.columns, strict=True))
        return [
            pa.nulls(len(table), kind) if name in absent else _one_array(columns[name])
            for name, kind in types.items()
        ]

    def _parse(self, piece: TextPiece, data: bytes) -> ArrowData:
        tidy = (piece.file, piece.offset) in self._tidy
        tidied = data if tidy else self._layouts[piece.file].dialect.tidied(data)
        cells = self._cells(piece.file, data, tidied, self._parsed_types)
        values = {}
        for column, part in zip(self._columns, cells, strict=True):
            try:
                values[column.name] = column.values(part)
            except RowError as error:
                line, label = self._locate(piece, data, column, error.row)
                raise TextFault(line, error.problem, MISFIT_ADVICE, label) from None
        return pa.table(values)

    def _locate(self, piece: TextPiece, data: bytes, column: Column, row: int) -> tuple[int, str]:
        layout = self._layouts[piece.file]
        return layout.dialect.line_of(data, row), f"{layout.names.index(column.name) + 1} ({column.name!r})"

    def _warn_of_footer(self, piece: TextPiece, data: bytes) -> None:
        dialect = self._layouts[piece.file].dialect
        start = dialect.last_row_end(data.rstrip(dialect.filler))
        cells = next(dialect.rows(data, start=start)).cells
        label, lone = next(filter(None, cells), ""), len(cells) > 1 and not any(cells[1:])
        totals = _TOTALS.fullmatch(label) and data.count(label.encode()) == 1
        if totals or (lone and _NOTE.match(label)):
            warn(
                f"{self._texts[piece.file].place(piece.offset, count_lines(data[:start]))} looks like "
                f"{'a row of totals' if totals else 'a note'}, and becomes a record. If it is not data, "
                "remove the line, or read the dataset as ds[:-1]."
            )


def _refuse_swallowed_rows(layout: Layout, data: bytes, rows: int) -> None:
    """In a TSV file that quotes nothing, two stray marks would make one cell of the lines between them."""
    tabs = len(layout.names) - 1
    if layout.dialect.delimiter != b"\t" or b'"' not in data or data.count(b"\t") <= rows * tabs:
        return
    for row in layout.dialect.rows(data):
        lines = [line for line in data[row.start : row.end].splitlines() if line]
        if len(lines) > 1 and all(line.count(b"\t") == tabs for line in lines):
            problem = f"a quotation mark makes one row of {len(lines):,} lines that each look like a row."
            advice = "If the file quotes nothing, pass quote='none' (--quote none), and otherwise quote='\"'."
            raise TextFault(row.line, problem, advice)


def _by_name(option: str, given: Mapping[str | int, T], names: list[str], where: str) -> dict[str, T]:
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


def _one_array(column: ArrowData) -> ArrowData:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
