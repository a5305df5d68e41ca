"""Excel workbooks as a source. They are read once, and held as Arrow's arrays."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ..._base.errors import RowError, SourceError, warn
from ..._schema.dtypes import DType, dtype_name, is_string
from ..._storage.files import File
from ..base import SourceContext, SourceRows, fingerprint_of
from .csv_columns import is_stray, settle_columns, start_columns, stray_warning
from .csv_values import without_marks
from .features import ArrowData
from .formats import is_workbook
from .options import CsvOptions
from .partitions import Partitions
from .sections import CountedJob, SectionedSource, files_name
from .sheet_cells import TEXT, cells_as, common_dtype
from .sheet_table import Block, SheetTable, text_row
from .sheets import SheetRow, Uncalculated, chosen_sheets, open_sheets
from .text import TextFile

_SHEET_ADVICE = "Name one with sheet=NAME in sf.Csv (--sheet), or join them as one table with sheet='all'."
_ONE_SHEET_ADVICE = "Save the one that holds the table as a file of its own."


class _TypedBlock(NamedTuple):
    """A block whose cells have their columns' types."""

    path: str
    rows: int
    columns: dict[str, ArrowData]  # Only those that hold something here.

    def has_gaps(self, name: str) -> bool:
        return name not in self.columns or self.columns[name].null_count > 0


class WorkbookSource(SectionedSource):
    """The chosen sheets of some workbooks as one table. A section is a block of one sheet's rows."""

    def __init__(
        self, files: list[File], options: CsvOptions, partitions: Partitions, context: SourceContext
    ) -> None:
        super().__init__(files_name(files), partitions, context)
        self.fingerprint = fingerprint_of(files, options.given())
        tables = _read_sheets(files, options)
        if not tables or (heading := tables[0].heading) is None:
            raise SourceError(
                f"{self.name} is empty: it has no header and no rows.", "Check how it was saved."
            )
        context.left_out.extend(line for table in tables for line in table.left_out)
        blocks = [block for table in tables for block in table.blocks]
        used = dict.fromkeys(name for block in blocks for name in block.columns)
        named = {*options.types, *options.defaults, *(context.select or ())}
        spare = heading.unnamed if heading.header or options.names else set(heading.names)
        names = [name for name in heading.names if name not in spare or name in used or name in named]
        names = partitions.choose(list(dict.fromkeys([*names, *used])), context.select, self.name)
        for table in tables:
            table.refuse_uncalculated(set(names))
        self._columns = start_columns(
            names, [*heading.names, *used], options, context.stored_types, self.name
        )
        self._settle_types(blocks, options.decimal)
        self._blocks = list(map(self._values, blocks))
        self._nullable = {
            column.name
            for column in self._columns
            if column.default is None and any(block.has_gaps(column.name) for block in self._blocks)
        }
        self._count(block.rows for block in self._blocks)
        self._settle_schema(pa.field(column.name, _arrow_type(column.dtype)) for column in self._columns)

    def _settle_types(self, blocks: list[Block], decimal: str | None) -> None:
        for column in self._columns:
            filled = [(block, block.columns[column.name]) for block in blocks if column.name in block.columns]
            kinds = {kind for _, cells in filled for kind in cells}
            if column.declared is None and kinds:
                # Text stays text, unless it stands among other cells or `decimal` says that it holds numbers.
                if kinds != {TEXT}:
                    column.start_with(common_dtype(kinds - {TEXT}))
                elif decimal is None:
                    column.start_with(str)
            for block, texts in ((block, cells[TEXT]) for block, cells in filled if TEXT in cells):
                row = column.add(texts, column.examine(texts))
                if row is not None and column.declared is not None:
                    problem = f"{texts[row].as_py()[:60]!r} does not fit {dtype_name(column.declared)}."
                    raise SourceError(f"{block.place(row, column.name)}: {problem}", column.misfit_advice)
        settle_columns(self._columns, decimal, b",", self.name)
        for column in self._columns:
            if column.declared is None and column.dtype is str and not column.amounts:
                _warn_of_stray(column.name, blocks)

    def _values(self, block: Block) -> _TypedBlock:
        values = {}
        for column in (column for column in self._columns if block.columns.get(column.name)):
            try:
                arrays = [
                    column.parsed(cells_as(array, column.dtype))
                    for array in block.columns[column.name].values()
                ]
            except RowError as error:
                place = block.place(error.row, column.name)
                raise SourceError(f"{place}: {error.problem}", column.misfit_advice) from None
            values[column.name] = pc.coalesce(*arrays)
        return _TypedBlock(block.path, len(block.lines), values)

    def _counted_jobs(self, section: int) -> Iterator[CountedJob]:
        return ((block.rows, partial(self._read, block)) for block in self._blocks[section:])

    def _read(self, block: _TypedBlock) -> SourceRows:
        columns = {}
        for column in self._columns:
            values = block.columns.get(column.name, pa.nulls(block.rows, _arrow_type(column.dtype)))
            columns[column.name] = column.with_default(values)
        return self._features((pa.table(columns), block.path)).rows


def _read_sheets(files: list[File], options: CsvOptions) -> list[SheetTable]:
    """Read the chosen sheets, and give those that have any rows."""
    tables: list[SheetTable] = []
    for file in files:
        with open_sheets(file, check_formulas=options.formulas is None) as sheets:
            for sheet in chosen_sheets(sheets, options.sheet, _SHEET_ADVICE):
                table = SheetTable(sheet, options, tables[0].heading if tables else None)
                if table.heading:
                    tables.append(table)
    return tables


def _arrow_type(dtype: DType) -> ArrowData:
    if is_string(dtype):
        return TEXT if dtype is str else pa.binary()
    return pa.from_numpy_dtype(dtype)


def _warn_of_stray(name: str, blocks: list[Block]) -> None:
    """Warn if a column has become text because of a stray word among cells of another type."""
    others = 0
    words: list[ArrowData] = []
    first = ""
    for block in blocks:
        for kind, array in block.columns.get(name, {}).items():
            if kind != TEXT:
                others += len(array) - array.null_count
                continue
            texts = without_marks(array)
            if texts.null_count < len(texts):
                first = first or block.place(pc.index(texts.is_valid(), True).as_py(), name)
                words.append(texts.drop_null())
    if words:
        odd = pa.concat_arrays(words)
        if is_stray(odd, others):
            warn(stray_warning(first, odd[0].as_py(), name))


def csv_text(file: File) -> TextFile:
    """Open a table whose cells are all wanted as text, such as one of paths and labels."""
    return _SheetAsText(file) if is_workbook(file) else TextFile(file)


class _SheetAsText(TextFile):
    """A workbook's only sheet, spelled as CSV with the same line numbers."""

    delimiter, start, seekable, unit = ",", 0, False, "row"

    def __init__(self, file: File) -> None:
        self.file, self.path = file, file.path
        text, lines = io.StringIO(), 0
        with open_sheets(file) as sheets:
            for sheet in chosen_sheets(sheets, None, _ONE_SHEET_ADVICE):
                for row in sheet.rows():
                    filled = {at: value for at, value in row.cells.items() if value != Uncalculated(None)}
                    text.write("\r\n" * (row.line - lines))
                    csv.writer(text).writerow(text_row(SheetRow(row.line, {0: ""} | filled)).cells)
                    lines = row.line + 1
        self._data = text.getvalue().encode()

    def _utf8_blocks(self, size: int, errors: str = "strict") -> Iterator[bytes]:
        return (self._data[start : start + size] for start in range(0, len(self._data), size))
