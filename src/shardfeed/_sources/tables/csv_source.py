"""CSV files as a source. A first pass reads every cell, so that a type holds for the whole table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow as pa

from ..._arrays import Array
from ..._base.errors import RowError, SourceError, UsageError, warn
from ..._base.units import KiB
from ..._schema.dtypes import dtype_name
from ..._storage.files import File
from ..base import JOB_BYTES, Source, SourceContext, fingerprint_of
from .csv_columns import CellFacts, Column, examine_columns, settle_columns, start_columns, stray_warning
from .csv_dialect import Row
from .csv_header import repeats
from .csv_layout import CsvLayout, find_layout
from .features import FEATURE_OVERHEAD, ArrowData, one_array
from .footer import LAST_ROWS, footer_rows, may_have_subtotals, refuse_subtotals
from .formats import is_workbook
from .options import CsvOptions
from .partitions import Partitions
from .pieces import TextPiece, TextSource, files_name
from .text import TextFault, TextFile, count_lines
from .workbook import WorkbookSource

# Each column of a piece costs some Python, so pieces of a wide table are larger than a job should be.
_FEWEST_ROWS = 2000
_MOST_JOBS_IN_A_PIECE = 3
_MOST_WARNINGS = 5


def open_csv(
    files: list[File], options: CsvOptions, partitions: Partitions, context: SourceContext
) -> Source:
    """Delimited files, or else workbooks, which take the same options."""
    workbooks = [file for file in files if is_workbook(file)]
    if len(workbooks) == len(files):
        return WorkbookSource(files, options, partitions, context)
    other = next(file for file in files if not is_workbook(file))
    if workbooks:
        raise SourceError(
            f"{workbooks[0].path} is a workbook and {other.path} is text, so they cannot make one table.",
            "Convert one kind, and add the other with append=True (--append).",
        )
    if options.sheet or options.formulas:
        raise UsageError(
            f"sheet (--sheet) and formulas (--formulas) are for workbooks, and {other.path} is text."
        )
    return CsvSource(files, options, partitions, context)


class CsvSource(TextSource):
    def __init__(
        self, files: list[File], options: CsvOptions, partitions: Partitions, context: SourceContext
    ) -> None:
        texts, self._layouts, name = list[TextFile](), list[CsvLayout](), files_name(files)
        for text in (TextFile(file, options.encoding, nameable=True) for file in files):
            if layout := find_layout(text, options, self._layouts[0] if texts else None):
                texts.append(text)
                self._layouts.append(layout)
                context.left_out.extend(layout.heading.left_out(f"{text.path}, line"))
        if not texts:
            raise SourceError(f"{name} is empty: it has no header and no rows.", "Check how it was saved.")
        super().__init__(texts, partitions, context)
        heading = self._layouts[0].heading
        self._options, self._nulls, self._left_out = options, ["", *options.missing], context.left_out
        self._tidy: set[tuple[int, int]] = set()  # The pieces that Arrow can take as they are.
        wanted = partitions.choose(heading.names, context.select, name)
        self._columns = start_columns(wanted, heading.names, options, context.stored_types, name)
        self._scan(context)
        spare = heading.unnamed - set(context.select or ())
        self._columns = [one for one in self._columns if one.name not in spare or one.is_used]
        settle_columns(self._columns, options.decimal, self._layouts[0].dialect.delimiter, name)
        self._nullable = {column.name for column in self._columns if column.nullable}
        self._parsed_types = {column.name: column.parsed_type for column in self._columns}
        self._settle_schema(
            pa.field(one.name, one.parsed(pa.nulls(0, one.parsed_type)).type) for one in self._columns
        )
        self.fingerprint = fingerprint_of(files, options.given())

    def record_bytes(self) -> float:
        sizes = (len(one.name.encode()) + FEATURE_OVERHEAD - 4 + one.stored_bytes() for one in self._columns)
        return sum(sizes) + 3

    def _all_pieces(self, file: int) -> Iterator[tuple[int, bytes]]:
        layout, size = self._layouts[file], _piece_bytes(self._layouts[0])
        return self._texts[file].pieces(layout.start, size, layout.dialect.last_row_end)

    def _cut(self, file: int) -> Iterator[tuple[int, bytes]]:
        layout = self._layouts[file]
        for offset, data in self._without_footer(file):
            if offset == layout.start and not self._options.keeps_subtotals and may_have_subtotals(data):
                refuse_subtotals(layout.dialect.rows(data), partial(self._place, file, offset, data))
            yield offset, data

    def _place(self, file: int, offset: int, data: bytes, row: Row) -> str:
        """For a row of the piece `data`, which starts at `offset`."""
        return self._texts[file].place(offset, count_lines(data[: row.start]))

    def _without_footer(self, file: int) -> Iterator[tuple[int, bytes]]:
        """The last two pieces are joined, since the very last may be too short to show a footer."""
        held: list[tuple[int, bytes]] = []
        for piece in self._all_pieces(file):
            held.append(piece)
            if len(held) > 2:
                yield held.pop(0)
        if held:
            offset, data = held[0][0], b"".join(data for _, data in held)
            if end := self._footer_start(file, offset, data):
                yield offset, data[:end]

    def _footer_start(self, file: int, offset: int, data: bytes) -> int:
        """Where the table ends in its last piece, which starts at `offset`."""
        layout, text, count = self._layouts[file], self._texts[file], self._options.skip_footer
        if count == 0:
            return len(data)
        # Only a little is read in Python, unless the user counts the rows.
        judged = len(data) if count else KiB // 2 + int(LAST_ROWS * layout.row_bytes)
        start = layout.dialect.last_row_end(data.rstrip(layout.dialect.filler)[:-judged])
        rows = list(layout.dialect.rows(data, start=start))
        if count is None:
            rows = rows[-LAST_ROWS:]
            above = partial(self._columns_above, file, [offset + row.start for row in rows])
            count = footer_rows(rows, above, partial(self._place, file, offset, data), self._left_out)
        if count > len(rows):
            raise UsageError(f"skip_footer (--skip-footer) can be at most {len(rows):,} for {text.path}.")
        return rows[-count].start if count else len(data)

    def _columns_above(
        self, file: int, offsets: list[int], columns: list[int], row: int
    ) -> Iterator[list[ArrowData]]:
        """Some columns' cells in all rows before the one at `offsets[row]`."""
        names = self._layouts[file].heading.names
        types = {names[at]: pa.string() for at in columns if at < len(names)}
        absent = [pa.nulls(0, pa.string())] * (len(columns) - len(types))  # The row is too long.
        for offset, whole in self._all_pieces(file):
            if offset < offsets[row]:
                data = _without_headers(self._layouts[file], whole[: offsets[row] - offset])
                try:
                    yield self._cells(file, data, self._layouts[file].dialect.tidied(data), types) + absent
                except TextFault as fault:
                    raise self._texts[file].error(offset, fault) from None

    def _scan(self, context: SourceContext) -> None:
        warnings = 0
        for piece, data, (cells, findings, tidy) in self._survey(self._examine, context):
            if tidy:
                self._tidy.add((piece.file, piece.offset))
            for column, part, found in zip(self._columns, cells, findings, strict=True):
                row = column.add(part, found)
                if row is None or (column.declared is None and warnings == _MOST_WARNINGS):
                    continue
                place = self._texts[piece.file].place(piece.offset, *self._locate(piece, data, column, row))
                if column.declared is not None:
                    problem = f"{part[row].as_py()[:60]!r} does not fit {dtype_name(column.declared)}."
                    raise SourceError(f"{place}: {problem}", column.misfit_advice)
                warnings += 1
                warn(stray_warning(place, part[row].as_py(), column.name))

    def _examine(self, file: int, data: bytes) -> tuple[int, tuple[list[ArrowData], list[CellFacts], bool]]:
        rows = _without_headers(self._layouts[file], data)
        tidied = self._layouts[file].dialect.tidied(rows)
        cells = self._cells(file, rows, tidied, {column.name: pa.string() for column in self._columns})
        if self._options.quote is None:
            _refuse_swallowed_rows(self._layouts[file], rows, len(cells[0]))
        return len(cells[0]), (cells, examine_columns(self._columns, cells), tidied is data)

    def _cells(
        self, file: int, data: bytes, tidied: bytes | Array, types: Mapping[str, ArrowData]
    ) -> list[ArrowData]:
        layout = self._layouts[file]
        dialect, names = layout.dialect, layout.heading.names
        absent = set(types) - set(names)  # Another file's unnamed columns.
        strays = {name: pa.string() for name in layout.heading.unnamed - set(self._layouts[0].heading.names)}
        own = {name: kind for name, kind in types.items() if name not in absent} | strays
        try:
            table = dialect.parse(tidied, names, own, self._nulls)
        except pa.ArrowInvalid:
            evened = dialect.evened(data, names, layout.heading.named)
            table = dialect.parse(dialect.tidied(evened), names, own, self._nulls)
        if any(table.column(name).null_count < len(table) for name in strays):
            problem = "from here on, a column that the first file lacks has values."
            raise TextFault(0, problem, "Name it in both.")
        columns = dict(zip(table.schema.names, table.columns, strict=True))
        return [
            pa.nulls(len(table), kind) if name in absent else one_array(columns[name])
            for name, kind in types.items()
        ]

    def _parse(self, piece: TextPiece, data: bytes) -> ArrowData:
        layout, tidy = self._layouts[piece.file], (piece.file, piece.offset) in self._tidy
        rows = data if tidy else _without_headers(layout, data)
        cells = self._cells(
            piece.file, rows, rows if tidy else layout.dialect.tidied(rows), self._parsed_types
        )
        values = {}
        for column, part in zip(self._columns, cells, strict=True):
            try:
                values[column.name] = column.with_default(column.parsed(part))
            except RowError as error:
                line, label = self._locate(piece, data, column, error.row)
                raise TextFault(line, error.problem, column.misfit_advice, label) from None
        return pa.table(values)

    def _locate(self, piece: TextPiece, data: bytes, column: Column, row: int) -> tuple[int, str]:
        layout = self._layouts[piece.file]
        line = layout.dialect.line_of(_without_headers(layout, data), row)
        return line, f"{layout.heading.names.index(column.name) + 1} ({column.name!r})"


def _without_headers(layout: CsvLayout, data: bytes) -> bytes:
    """The rows, with blank lines in place of any that repeat the header: `data` itself if none does."""
    if len(layout.heading.names) < 2 or not layout.header_text or layout.header_text not in data:
        return data
    kept, start = [], 0
    for row in layout.dialect.rows(data):
        if repeats(layout.heading.header, row.cells):
            kept += [data[start : row.start], b"\r\n" * count_lines(row.text)]
            start = row.end
    return b"".join([*kept, data[start:]]) if kept else data


def _refuse_swallowed_rows(layout: CsvLayout, data: bytes, rows: int) -> None:
    """In a TSV file that quotes nothing, two stray marks would make one cell of the lines between them."""
    tabs = len(layout.heading.names) - 1
    if layout.dialect.delimiter != b"\t" or b'"' not in data or data.count(b"\t") <= rows * tabs:
        return
    for row in layout.dialect.rows(data):
        lines = [line for line in data[row.start : row.end].splitlines() if line]
        if len(lines) > 1 and all(line.count(b"\t") == tabs for line in lines):
            problem = f"a quotation mark makes one row of {len(lines):,} lines that each look like a row."
            advice = "If the file quotes nothing, pass quote='none' (--quote none), and otherwise quote='\"'."
            raise TextFault(row.line, problem, advice)


def _piece_bytes(layout: CsvLayout) -> int:
    """Enough text to make a job's worth of records, which repeat every column's name."""
    record = layout.row_bytes + sum(len(name) + FEATURE_OVERHEAD for name in layout.heading.names)
    rows = min(max(JOB_BYTES / record, _FEWEST_ROWS), _MOST_JOBS_IN_A_PIECE * JOB_BYTES / record)
    return min(max(KiB, int(rows * layout.row_bytes)), JOB_BYTES)
