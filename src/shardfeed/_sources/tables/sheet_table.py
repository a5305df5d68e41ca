"""The table in one sheet. Its titles, header and footer are found by the rules for CSV."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from ..._base.errors import SourceError
from .csv_dialect import Row
from .csv_header import Heading, find_heading, repeats
from .csv_layout import sample_of
from .features import ArrowData
from .footer import FIRST_ROWS, LAST_ROWS, footer_rows, refuse_subtotals
from .options import CsvOptions
from .sheet_cells import TEXT, Cells, as_text, cells_of
from .sheets import Sheet, SheetRow, Uncalculated, spelled

_BLOCK_ROWS = 2000


class Block(NamedTuple):
    """Some rows of one sheet."""

    path: str
    sheet: str
    lines: list[int]
    columns: dict[str, Cells]  # Only those that hold something here.

    def place(self, row: int, name: str) -> str:
        return f"{self.path}, sheet {self.sheet!r}, row {self.lines[row] + 1:,}, column {name!r}"


class SheetTable:
    """The rows of data in one sheet, between its header and its footer."""

    def __init__(self, sheet: Sheet, options: CsvOptions, first: Heading | None) -> None:
        self._sheet, self._options = sheet, options
        self._place = f"{sheet.path}, sheet {sheet.title!r}, row"
        self._names: dict[int, str] = {}
        self.blocks: list[Block] = []
        self.left_out: list[str] = []
        # For each column and each thing that was saved in place of a result, the first such cell.
        self._uncalculated: dict[tuple[str, int | None], str] = {}
        rows, ahead = itertools.tee(row for row in sheet.rows() if row.line >= (options.skip_rows or 0))
        sample = _padded(sample_of(map(text_row, ahead)))
        del ahead  # Or it would keep every row.
        self.heading = find_heading(self._place, sample, options, first) if sample else None
        if self.heading:
            self._names = dict(enumerate(self.heading.names))
            self.left_out += self.heading.left_out(self._place)
            self._read(itertools.islice(rows, self.heading.rows_above, None), self.heading)

    def _read(self, rows: Iterator[SheetRow], heading: Heading) -> None:
        """Cut the rows into blocks. The last few are held back, since they may be a footer."""
        footer = self._options.skip_footer
        held: list[SheetRow] = []
        first = list(itertools.islice(rows, FIRST_ROWS))
        for row in itertools.chain(first, rows):
            if not repeats(heading.header, row.cells.values()):
                held.append(row)
            if len(held) == _BLOCK_ROWS + LAST_ROWS + (footer or 0):
                self.blocks.append(self._block(held[:_BLOCK_ROWS]))
                del held[:_BLOCK_ROWS]
        if footer is None:
            last = _padded([text_row(row) for row in held[-LAST_ROWS:]])
            above = partial(self._columns_above, held, len(held) - len(last))
            footer = footer_rows(last, above, self._place_of, self.left_out)
        if len(held) > footer:
            self.blocks.append(self._block(held[: len(held) - footer]))
        if not self._options.keeps_subtotals:
            kept = sum(len(block.lines) for block in self.blocks)
            refuse_subtotals(map(text_row, first[:kept]), self._place_of)

    def _place_of(self, row: Row) -> str:
        return f"{self._place} {row.line + 1:,}"

    def _columns_above(
        self, held: list[SheetRow], skipped: int, columns: list[int], row: int
    ) -> Iterator[list[ArrowData]]:
        names = list(map(self._name, columns))
        for block in self.blocks:
            yield [as_text(block.columns.get(name) or {TEXT: pa.nulls(0, TEXT)}) for name in names]
        yield [pa.array([spelled(one.cells.get(at, "")) for one in held[: skipped + row]]) for at in columns]

    def _name(self, column: int) -> str:
        return self._names.get(column) or f"column_{column + 1}"

    def _block(self, rows: list[SheetRow]) -> Block:
        block = Block(self._sheet.path, self._sheet.title, [row.line for row in rows], {})
        missing = set(self._options.missing)
        for column in sorted({column for row in rows for column in row.cells}):
            name = self._name(column)
            values = [row.cells.get(column) for row in rows]
            for row, value in enumerate(values):
                if isinstance(value, Uncalculated):
                    self._uncalculated.setdefault((name, value.saved), block.place(row, name))
                    values[row] = value.saved
                elif missing and value is not None and spelled(value) in missing:
                    values[row] = None
            block.columns[name] = cells_of(values)
        return block

    def refuse_uncalculated(self, names: set[str]) -> None:
        """Stop at a formula without a result in these columns.

        A result of 0 is believed if some formula has another.
        """
        for (name, saved), place in self._uncalculated.items():
            if name in names and (saved is None or not self._sheet.has_results):
                raise SourceError(
                    f"{place}: the formula has {'no result' if saved is None else '0 for a result'}, as when a "
                    "program writes a workbook without calculating it.",
                    "Save the workbook from Excel or LibreOffice, or leave the column out with select=[...] "
                    "(--select). To take the cells as they are, pass formulas='saved' in sf.Csv (--formulas).",
                )


def text_row(row: SheetRow) -> Row:
    cells = [""] * (max(row.cells) + 1)
    for at, value in row.cells.items():
        cells[at] = spelled(value).strip()
    return Row(row.line, row.line, row.line + 1, cells)


def _padded(rows: list[Row]) -> list[Row]:
    width = max((len(row.cells) for row in rows), default=0)
    return [row._replace(cells=row.cells + [""] * (width - len(row.cells))) for row in rows]
