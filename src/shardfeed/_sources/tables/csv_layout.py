"""Finding a CSV file's delimiter, its header and the start of its rows, from its first lines."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from ..._base.errors import SchemaError, SourceError, listing, warn
from ..._base.units import counted
from .csv_dialect import Dialect, Row
from .csv_values import USUAL_MARKS
from .formats import name_suffix
from .options import Csv
from .text import TextFault, TextFile, count_lines, last_line_end

_SAMPLE_ROWS = 100
_SAMPLE_CELLS = 10_000
_MOST_TITLE_ROWS = 30
_HEADER_ADVICE = (
    "Pass header=True (--header) if it names the columns, or header=False (--no-header) if it is data."
)
_SKIP_ADVICE = "If lines above the table are no part of it, pass their number as skip_rows (--skip-rows)."

# Numbers, dates and truth values, however they are spelled: what a column is seldom named.
_VALUE = re.compile(r"[-+\u2212($€£]*[.,]?\d[\d.,:/\-\s'TZ+]*([eE][-+]?\d+)?[%)]?|(?i:true|false|[-+]?inf)")
_IDENTIFIER = re.compile("[a-z][a-z0-9_]*")
_COMMON_NAME = re.compile(
    r"(?i)(.*[\W_])?(id|name|text|label|class|category|title|file(name)?|path|url|type|value|description|image"
    r"|question|answer|input|output|source|target|sentence|prompt|review|sentiment|comment|city|country)s?\d*"
)


@dataclass
class Layout:
    dialect: Dialect
    start: int  # The offset of the first row of data.
    names: list[str]
    header: list[str] | None  # As the file has it.
    unnamed: frozenset[str]  # Dropped if they turn out empty, as after a delimiter that ends each line.
    row_bytes: float  # The mean of the first rows.

    @property
    def named(self) -> int:
        """How many cells a row needs."""
        return max((at + 1 for at, name in enumerate(self.names) if name not in self.unnamed), default=1)


def find_layout(text: TextFile, options: Csv, first: Layout | None) -> Layout | None:
    """None for a file with no rows at all. `first` is that of the table's first file, for the others."""
    head, whole = text.head(_SAMPLE_ROWS + (options.skip_rows or 0))
    head = head if whole else head[: last_line_end(head)]
    try:
        codec = "cp1252" if text.utf8(head)[1] == "cp1252" else "utf-8"
    except TextFault as fault:
        raise text.error(0, fault) from None
    if head.count(0) * 20 > len(head) and text.encoding is None:
        raise SourceError(f"{text.path} does not look like text. If it is, pass its encoding (--encoding).")
    line = options.skip_rows or 0
    start = sum(map(len, head.splitlines(keepends=True)[:line]))
    delimiter = options.delimiter
    if hint := re.compile(rb'"?sep=([ -~\t])"?(\r\n|\r|\n)').match(head, start):
        delimiter, start, line = delimiter or hint[1].decode(), hint.end(), line + 1
    dialect = first.dialect if first and not hint else _dialect(text, head[start:], delimiter, options.quote)
    if not whole:
        head = head[: start + dialect.last_row_end(head[start:] + b" ")] or head
    rows = _first_rows(dialect, head, line, start)
    if not rows:
        if not whole:
            raise SourceError(f"{text.path} has no row in its first {counted(count_lines(head), 'line')}.")
        return None
    cells = [[cell.decode(codec).strip() for cell in row.cells] for row in rows]
    top, has_header = _Top(text.path, rows, cells, options).find(first)
    header = cells[top] if has_header else None
    names, unnamed = _names(f"{text.path}, line {rows[top].line + 1}", cells[top], header, options, first)
    if header is None and not options.names and not first and not any(row[-1] for row in cells):
        unnamed = frozenset(names[-1:])
    start = rows[top].end if has_header else rows[top].start
    row_bytes = max(len(names), (rows[-1].end - start) / max(1, len(rows) - top - has_header))
    return Layout(dialect, start, names, header, unnamed, row_bytes)


def _first_rows(dialect: Dialect, head: bytes, line: int = 0, start: int = 0) -> list[Row]:
    rows: list[Row] = []
    for row in itertools.islice(dialect.rows(head, line, start), _SAMPLE_ROWS):
        rows.append(row)
        if len(rows) > 10 and len(rows) * len(row.cells) > _SAMPLE_CELLS:
            break
    return rows


def _dialect(text: TextFile, head: bytes, delimiter: str | None, quote: str | None) -> Dialect:
    mark = '"' if quote is None else quote
    if delimiter is None:
        named = "\t" if name_suffix(text.file) in ("tsv", "tab") else ","
        # On a tie the rarer character wins: `1,5;2,5` has decimal commas.
        scores = {one: _score(Dialect(one, mark), head) for one in "\t;,|" if one.encode() in head}
        best = max(scores, key=lambda one: scores[one] + 0.1 * (one == named == "\t"), default=named)
        delimiter = best if scores.get(best, 0) > 0.5 else named
    # Many TSV files quote nothing, which shows when a cell merely starts with a quotation.
    if quote is None and delimiter == "\t" and Dialect(delimiter, mark).misquoted(head):
        mark = ""
    return Dialect(delimiter, mark)


def _score(dialect: Dialect, head: bytes) -> float:
    """The share of rows that the delimiter cuts alike, and a little more if it cuts the first so."""
    rows = _first_rows(dialect, head)
    # After commas, tabs only line the columns up.
    if dialect.delimiter == b"\t" and all(
        cell.endswith((b",", b";")) for row in rows for cell in row.cells[:-1]
    ):
        return 0.0
    widths = [len(row.cells) for row in rows]
    counts = Counter(width for width in widths if width > 1)
    if not counts:
        return 0.0
    width, count = counts.most_common(1)[0]
    return count / len(widths) + (0.3 if widths[0] == width else 0.2 if widths[0] > 1 else 0)


class _Top:
    """Which of the first rows starts the table, and whether it is a header."""

    def __init__(self, path: str, rows: list[Row], cells: list[list[str]], options: Csv) -> None:
        self._path, self._rows, self._cells, self._options = path, rows, cells, options
        self._absent = {"", "nan", "NaN", *USUAL_MARKS, *options.missing}

    def find(self, first: Layout | None) -> tuple[int, bool]:
        options = self._options
        if options.header is False or (first and first.header is None and not options.names):
            return 0, False
        searched = self._cells[: _MOST_TITLE_ROWS if options.skip_rows is None else 1]
        known = (first and first.header) or options.names
        for at, cells in enumerate(searched if known else ()):
            if first and first.header and sorted(filter(None, cells)) == sorted(filter(None, first.header)):
                return at, True
            if options.names and not first and _folded(cells) == _folded(options.names):
                return at, True
        if first and first.header:
            raise SchemaError(
                f"{self._where(0)}: expected the first file's header ({listing(first.header)}), and found "
                f"{listing(self._cells[0])}. Files that make one table need the same columns."
            )
        top = self._title_rows() if options.skip_rows is None else 0
        if top and self._verdict(top) not in ("header", "likely"):
            top = 0
        return top, options.header or self._is_header(top)

    def _is_header(self, top: int) -> bool:
        verdict, where, shown = self._verdict(top), self._where(top), listing(self._cells[top], 6)
        if self._options.names:
            if (
                verdict == "header"
                and self._under_text(top)
                and len(self._cells[top]) >= len(self._options.names)
            ):
                raise SourceError(
                    f"{where} looks like a header, but not like names: {shown}. {_HEADER_ADVICE}"
                )
            return False
        if verdict == "unsure":
            raise SourceError(
                f"{where} may be a header or a row of data: {shown}. {_HEADER_ADVICE} {_SKIP_ADVICE}"
            )
        if verdict == "likely":
            warn(f"{where} is taken for the header, though it could be data: {shown}. {_HEADER_ADVICE}")
        if verdict == "data" and self._even(top):
            warn(
                f"{where} looks like data, so the columns are named column_1, column_2 and so on. Name them "
                "with names=[...] (--names), or pass header=True (--header) if that line is the header."
            )
        return verdict != "data"

    def _title_rows(self) -> int:
        """How many rows at the top are too short or too empty to be part of the table."""
        extents = [max((at + 1 for at, cell in enumerate(cells) if cell), default=0) for cells in self._cells]
        filled = [sum(map(bool, cells)) for cells in self._cells]
        usual = Counter(reversed(extents)).most_common(1)[0][0]
        for at, cells in enumerate(self._cells[:-1][:_MOST_TITLE_ROWS]):
            fullest = max(filled[at + 1 : at + _MOST_TITLE_ROWS])
            sparse = (bool(cells[0]) or len(cells) > 2) and filled[at] + (not cells[0]) < fullest
            if not (
                len(cells) < usual or (sparse and (filled[at] <= 2 or self._verdict(at + 1) == "header"))
            ):
                return at
            if len(cells) >= usual and self._under_text(at) and not self._under_text_later(at):
                return at
        return 0

    def _under_text_later(self, top: int) -> bool:
        return any(self._under_text(at) for at in range(top + 1, min(len(self._cells) - 1, _MOST_TITLE_ROWS)))

    def _columns(self, top: int) -> list[tuple[str, list[str]]]:
        """Each cell of a row, with the values below it."""
        below = self._cells[top + 1 :]
        return [
            (cell, [row[at] for row in below if at < len(row) and row[at] not in self._absent])
            for at, cell in enumerate(self._cells[top])
        ]

    def _over_values(self, top: int) -> list[str]:
        """The cells of a row that stand above columns of numbers or dates."""
        return [
            cell
            for cell, below in self._columns(top)
            if cell not in self._absent
            and 2 * sum(bool(_VALUE.fullmatch(value)) for value in below) > len(below)
        ]

    def _under_text(self, top: int) -> bool:
        return any(not _VALUE.fullmatch(cell) for cell in self._over_values(top))

    def _verdict(self, top: int) -> Literal["header", "likely", "unsure", "data"]:
        cells, over_values = self._cells[top], self._over_values(top)
        numbers = [cell for cell in over_values if _VALUE.fullmatch(cell)]
        # Columns may be numbered, or be years.
        counting = all(re.fullmatch("[0-9]{1,4}", cell) for cell in numbers) and all(
            int(after) == int(before) + 1 for before, after in itertools.pairwise(numbers)
        )
        if len(numbers) < len(over_values):
            return "header" if not numbers or (counting and len(numbers) > 1) else "unsure"
        if numbers:
            return "unsure" if counting and len(numbers) > 1 else "data"
        if len(self._cells) == top + 1 and any(map(_VALUE.fullmatch, cells)):
            return "data"
        columns = [(cell, below) for cell, below in self._columns(top) if cell]
        common = sum(bool(_COMMON_NAME.fullmatch(cell)) for cell, _ in columns)
        if any(cell in below for cell, below in columns):
            return "likely" if 2 * common > len(columns) else "unsure"
        # A column that keeps to a few values, none of them the one on top, has been given a name.
        odd = any(len(below) >= 20 and min(Counter(below).values()) >= 5 for _, below in columns)
        # So has one whose values look nothing like a row of identifiers above them.
        if all(_IDENTIFIER.fullmatch(cell) for cell, _ in columns):
            odd = odd or any(
                len(below) > 1 and not any(map(_IDENTIFIER.fullmatch, below)) for _, below in columns
            )
        return "header" if odd or 2 * common >= len(columns) or len(self._cells) == top + 1 else "likely"

    def _even(self, top: int) -> bool:
        return len({len(cells) for cells in self._cells[top : top + 2]}) == 1

    def _where(self, row: int) -> str:
        return f"{self._path}, line {self._rows[row].line + 1}"


def _folded(cells: list[str]) -> list[str]:
    return [cell.casefold() for cell in cells if cell]


def _names(
    where: str, cells: list[str], header: list[str] | None, options: Csv, first: Layout | None
) -> tuple[list[str], frozenset[str]]:
    if first and (header is None or header == first.header):
        return first.names, first.unnamed
    if first and first.header and header and options.names:
        renamed = dict(zip(first.header, first.names, strict=False))
        return [renamed[cell] for cell in header if cell in renamed], first.unnamed
    if options.names:
        if len(cells) < len(options.names) or any(cells[len(options.names) :]):
            raise SchemaError(
                f"{where} has {counted(len(cells), 'cell')}, but names (--names) has {len(options.names):,}: "
                f"{listing(cells, 6)}. Check the names and the delimiter (--delimiter). {_SKIP_ADVICE}"
            )
        cells = header = [*options.names, *cells[len(options.names) :]]
    given = header or [""] * len(cells)
    # pandas and R leave the column of row names unnamed.
    spare = ["index" if header and "index" not in header else "column_1"]
    spare += [f"column_{at + 1}" for at in range(1, len(given))]
    names = [name or other for name, other in zip(given, spare, strict=True)]
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise SchemaError(
            f"{where}: two columns are named {twice!r}. To rename them, pass names=[...] (--names) with "
            f"header=True (--header). If the line is data, pass header=False (--no-header). {_SKIP_ADVICE}"
        )
    unnamed = {name for name, cell in zip(names, given, strict=True) if not cell} if header else set()
    return names, frozenset(unnamed)
