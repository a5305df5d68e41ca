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
from .csv_columns import CellFacts, CsvColumn, examine_columns, settle_columns, start_columns, stray_warning
from .csv_dialect import Row
from .csv_header import repeats
from .csv_layout import CsvLayout, find_layout
from .features import FEATURE_OVERHEAD, ArrowData, one_array
from .footer import LAST_ROWS, footer_rows, may_have_subtotals, refuse_subtotals
from .formats import is_workbook
from .options import CsvOptions
from .partitions import Partitions
from .sections import TextSection, TextSource, files_name
from .text import TextFault, TextFile, count_lines
from .workbook import WorkbookSource

# Each column of a section costs some Python, so sections of a wide table are larger than a job should be.
_FEWEST_ROWS = 2000
_MOST_JOBS_IN_A_SECTION = 3
_MOST_WARNINGS = 5


def open_csv(
    files: list[File], options: CsvOptions, partitions: Partitions, context: SourceContext
) -> Source:
    """Open delimited files, or else workbooks, which take the same options."""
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
    """Delimited text files as one table."""

    def __init__(
        self, files: list[File], options: CsvOptions, partitions: Partitions, context: SourceContext
    ) -> None:
        name = files_name(files)
        texts: list[TextFile] = []
        self._layouts: list[CsvLayout] = []
        for text in (TextFile(file, options.encoding, nameable=True) for file in files):
            if layout := find_layout(text, options, self._layouts[0] if texts else None):
                texts.append(text)
                self._layouts.append(layout)
                context.left_out.extend(layout.heading.left_out(f"{text.path}, line"))
        if not texts:
            raise SourceError(f"{name} is empty: it has no header and no rows.", "Check how it was saved.")
        super().__init__(texts, partitions, context)
        heading = self._layouts[0].heading
        self._options, self._left_out = options, context.left_out
        self._nulls = ["", *options.missing]
        self._tidy: set[tuple[int, int]] = set()  # The sections that Arrow can take as they are.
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

    def _all_sections(self, file: int) -> Iterator[tuple[int, bytes]]:
        layout = self._layouts[file]
        size = _section_bytes(self._layouts[0])
        return self._texts[file].sections(layout.start, size, layout.dialect.last_row_end)

    def _cut(self, file: int) -> Iterator[tuple[int, bytes]]:
        layout = self._layouts[file]
        for offset, data in self._without_footer(file):
            if offset == layout.start and not self._options.keeps_subtotals and may_have_subtotals(data):
                refuse_subtotals(layout.dialect.rows(data), partial(self._place, file, offset, data))
            yield offset, data

    def _place(self, file: int, offset: int, data: bytes, row: Row) -> str:
        """Name a row of the section `data`, which starts at `offset`, for a message."""
        return self._texts[file].place(offset, count_lines(data[: row.start]))

    def _without_footer(self, file: int) -> Iterator[tuple[int, bytes]]:
        """Give a file's sections up to its footer.

        The last two are joined, as the very last may be too short to show it.
        """
        held: list[tuple[int, bytes]] = []
        for section in self._all_sections(file):
            held.append(section)
            if len(held) > 2:
                yield held.pop(0)
        if held:
            offset, data = held[0][0], b"".join(data for _, data in held)
            if end := self._footer_start(file, offset, data):
                yield offset, data[:end]

    def _footer_start(self, file: int, offset: int, data: bytes) -> int:
        """Say where the table ends in its last section, which starts at `offset`."""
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
        """Give some columns' cells in all rows before the one at `offsets[row]`."""
        names = self._layouts[file].heading.names
        types = {names[at]: pa.string() for at in columns if at < len(names)}
        absent = [pa.nulls(0, pa.string())] * (len(columns) - len(types))  # The row is too long.
        for offset, whole in self._all_sections(file):
            if offset < offsets[row]:
                data = _without_headers(self._layouts[file], whole[: offsets[row] - offset])
                try:
                    yield self._cells(file, data, self._layouts[file].dialect.tidied(data), types) + absent
                except TextFault as fault:
                    raise self._texts[file].error(offset, fault) from None

    def _scan(self, context: SourceContext) -> None:
        """Show every cell to its column, and stop or warn at one that ends a run of numbers."""
        warnings = 0
        for section, data, (cells, findings, tidy) in self._survey(self._examine, context):
            if tidy:
                self._tidy.add((section.file, section.offset))
            for column, column_cells, found in zip(self._columns, cells, findings, strict=True):
                row = column.add(column_cells, found)
                if row is None or (column.declared is None and warnings == _MOST_WARNINGS):
                    continue
                place = self._texts[section.file].place(
                    section.offset, *self._locate(section, data, column, row)
                )
                if column.declared is not None:
                    problem = (
                        f"{column_cells[row].as_py()[:60]!r} does not fit {dtype_name(column.declared)}."
                    )
                    raise SourceError(f"{place}: {problem}", column.misfit_advice)
                warnings += 1
                warn(stray_warning(place, column_cells[row].as_py(), column.name))

    def _examine(self, file: int, data: bytes) -> tuple[int, tuple[list[ArrowData], list[CellFacts], bool]]:
        """Give a section's count of rows, with its cells, what they show, and whether it needed no tidying."""
        rows = _without_headers(self._layouts[file], data)
        tidied = self._layouts[file].dialect.tidied(rows)
        cells = self._cells(file, rows, tidied, {column.name: pa.string() for column in self._columns})
        if self._options.quote is None:
            _refuse_swallowed_rows(self._layouts[file], rows, len(cells[0]))
        return len(cells[0]), (cells, examine_columns(self._columns, cells), tidied is data)

    def _cells(
        self, file: int, data: bytes, tidied: bytes | Array, types: Mapping[str, ArrowData]
    ) -> list[ArrowData]:
        """Parse a section into the columns in `types`. If its rows are uneven, they are evened out first."""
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

    def _parse(self, section: TextSection, data: bytes) -> ArrowData:
        layout = self._layouts[section.file]
        tidy = (section.file, section.offset) in self._tidy
        rows = data if tidy else _without_headers(layout, data)
        cells = self._cells(
            section.file, rows, rows if tidy else layout.dialect.tidied(rows), self._parsed_types
        )
        values = {}
        for column, column_cells in zip(self._columns, cells, strict=True):
            try:
                values[column.name] = column.with_default(column.parsed(column_cells))
            except RowError as error:
                line, label = self._locate(section, data, column, error.row)
                raise TextFault(line, error.problem, column.misfit_advice, label) from None
        return pa.table(values)

    def _locate(self, section: TextSection, data: bytes, column: CsvColumn, row: int) -> tuple[int, str]:
        """Give the line of a section's row, and the words that name the column."""
        layout = self._layouts[section.file]
        line = layout.dialect.line_of(_without_headers(layout, data), row)
        return line, f"{layout.heading.names.index(column.name) + 1} ({column.name!r})"


def _without_headers(layout: CsvLayout, data: bytes) -> bytes:
    """Give the rows, with blank lines in place of any that repeat the header: `data` itself if none does."""
    if len(layout.heading.names) < 2 or not layout.header_text or layout.header_text not in data:
        return data
    kept, start = [], 0
    for row in layout.dialect.rows(data):
        if repeats(layout.heading.header, row.cells):
            kept += [data[start : row.start], b"\r\n" * count_lines(row.text)]
            start = row.end
    return b"".join([*kept, data[start:]]) if kept else data


def _refuse_swallowed_rows(layout: CsvLayout, data: bytes, rows: int) -> None:
    """Stop where two stray quotation marks, in a TSV file that quotes nothing, make one cell of many lines."""
    tabs = len(layout.heading.names) - 1
    if layout.dialect.delimiter != b"\t" or b'"' not in data or data.count(b"\t") <= rows * tabs:
        return
    for row in layout.dialect.rows(data):
        lines = [line for line in data[row.start : row.end].splitlines() if line]
        if len(lines) > 1 and all(line.count(b"\t") == tabs for line in lines):
            problem = f"a quotation mark makes one row of {len(lines):,} lines that each look like a row."
            advice = "If the file quotes nothing, pass quote='none' (--quote none), and otherwise quote='\"'."
            raise TextFault(row.line, problem, advice)


def _section_bytes(layout: CsvLayout) -> int:
    """Say how much text makes a job's worth of records, each of which repeats every column's name."""
    record = layout.row_bytes + sum(len(name) + FEATURE_OVERHEAD for name in layout.heading.names)
    rows = min(max(JOB_BYTES / record, _FEWEST_ROWS), _MOST_JOBS_IN_A_SECTION * JOB_BYTES / record)
    return min(max(KiB, int(rows * layout.row_bytes)), JOB_BYTES)
