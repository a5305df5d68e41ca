"""Finding a CSV file's delimiter, its header and the start of its rows, from its first lines."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..._base.errors import SourceError, warn
from ..._base.units import counted
from .csv_dialect import Dialect, Row
from .csv_header import MOST_TITLE_ROWS, VALUE, Heading, find_heading
from .formats import name_suffix
from .options import CsvOptions
from .text import TextFile, count_lines

_FEWEST_ROWS, _SAMPLE_ROWS = 10, 100
_SAMPLE_CELLS = 5_000
_BYTES_FOR_EACH_ZERO = 20  # A file with more zero bytes than one in so many is not text.


class CsvLayout(NamedTuple):
    """How one file is read: its dialect, its heading, and where its data starts."""

    dialect: Dialect
    heading: Heading
    start: int  # The offset of the first row of data.
    row_bytes: float  # The mean of the first rows.
    header_text: bytes


def first_rows(
    text: TextFile, options: CsvOptions, known: Dialect | None = None
) -> tuple[Dialect, list[Row]]:
    """Give a file's dialect, and the rows that its layout is judged by."""
    line = options.skip_rows or 0
    delimiter = text.delimiter or options.delimiter
    head, whole = text.head(_SAMPLE_ROWS + line)
    if head.count(0) * _BYTES_FOR_EACH_ZERO > len(head) and options.encoding is None:
        raise SourceError(f"{text.path} does not look like text.", "If it is, save it as UTF-8.")
    start = sum(map(len, head.splitlines(keepends=True)[:line])) or text.start
    if hint := re.compile(rb'"?sep=([ -~\t])"?(\r\n|\r|\n)').match(head, start):
        # Excel's first line may name the delimiter.
        delimiter = delimiter or hint[1].decode()
        start = hint.end()
        line += 1
        known = None
    quote = '"' if options.quote is None else options.quote
    dialect = known or Dialect(delimiter or _delimiter(text, head[start:], quote), quote)
    # Many TSV files quote nothing, which shows when a cell merely starts with a quotation.
    if not known and options.quote is None and dialect.delimiter == b"\t" and dialect.misquoted(head[start:]):
        dialect = Dialect("\t", "")
    if not whole:
        head = head[: start + dialect.last_row_end(head[start:] + b" ")] or head
    # A later file of a table only has to show where its header is.
    rows = sample_of(itertools.islice(dialect.rows(head, line, start), MOST_TITLE_ROWS if known else None))
    if not rows and not whole:
        raise SourceError(f"{text.path} has no row in its first {counted(count_lines(head), 'line')}.")
    return dialect, rows


def sample_of(rows: Iterator[Row]) -> list[Row]:
    """Give the first rows: fewer of them if they are wide."""
    sample = list(itertools.islice(rows, _FEWEST_ROWS))
    width = max((len(row.cells) for row in sample), default=1)
    return [*sample, *itertools.islice(rows, min(_SAMPLE_ROWS - _FEWEST_ROWS, _SAMPLE_CELLS // width))]


def _delimiter(text: TextFile, head: bytes, quote: str) -> str:
    """Choose the delimiter that cuts the most rows, where a row that is cut like most others counts twice.

    Among equals, a file named as a TSV has tabs, and otherwise the most numbers decide.
    """
    named = "\t" if name_suffix(text.file) in ("tsv", "tab") else ","
    scores = {}
    for delimiter in filter(lambda one: one.encode() in head, "\t;,|"):
        rows = [row.cells for row in sample_of(Dialect(delimiter, quote).rows(head))]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        # After commas, tabs only line the columns up.
        aligned = delimiter == "\t" and all(cell.endswith((",", ";")) for row in rows for cell in row[:-1])
        if not widths or aligned:
            continue
        ((width, alike),) = widths.most_common(1)
        if 2 * alike > len(rows) or len(rows[0]) > 1:
            numbers = sum(bool(VALUE.fullmatch(cell)) for row in rows[-_FEWEST_ROWS:] for cell in row) / width
            scores[delimiter] = (widths.total() + alike) / len(rows), delimiter == named == "\t", numbers
    best = max(scores, key=scores.__getitem__, default=named)
    if rivals := [one for one in scores if one != best and scores[one] == scores[best]]:
        warn(
            f"{text.path} is cut at {best!r}, though {rivals[0]!r} fits as well. See delimiter (--delimiter)."
        )
    return best


def find_layout(text: TextFile, options: CsvOptions, first: CsvLayout | None) -> CsvLayout | None:
    """Find a file's layout, or None if it has no rows at all. `first` is that of the table's first file, if another."""
    dialect, rows = first_rows(text, options, first.dialect if first else None)
    if not rows:
        return None
    heading = find_heading(f"{text.path}, line", rows, options, first.heading if first else None)
    words = [row.cells[0].split() for row in rows if len(row.cells) == 1]
    spaced = len(words) == len(rows) > 1 and len(set(map(len, words))) == 1 and len(words[0]) > 1
    if spaced and not first and not options.delimiter and any(map(VALUE.fullmatch, words[-1])):
        warn(
            f"{text.path} is read as one column. If spaces part its cells, pass delimiter='space' (--delimiter)."
        )
    body = rows[heading.rows_above :]
    header = rows[heading.rows_above - 1] if heading.header else None
    start = header.end if header else body[0].start
    row_bytes = max(len(heading.names), (rows[-1].end - start) / max(1, len(body)))
    return CsvLayout(dialect, heading, start, row_bytes, header.text.strip(dialect.filler) if header else b"")
