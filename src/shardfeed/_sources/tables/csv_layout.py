"""Finding a CSV file's delimiter, its header and the start of its rows, from its first lines."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from typing import NamedTuple

from ..._base.errors import SchemaError, SourceError, listing, warn
from ..._base.units import counted
from .csv_dialect import Dialect, Row
from .csv_header import SKIP_ADVICE, VALUE, find_header
from .formats import name_suffix
from .options import CsvOptions
from .text import TextFile, count_lines

_FEWEST_ROWS, _SAMPLE_ROWS = 10, 100
_SAMPLE_CELLS = 5_000


class Layout(NamedTuple):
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


def first_rows(
    text: TextFile, options: CsvOptions, known: Dialect | None = None
) -> tuple[Dialect, list[Row]]:
    """A file's dialect, and the rows that its layout is judged by."""
    line, delimiter = options.skip_rows or 0, text.delimiter or options.delimiter
    head, whole = text.head(_SAMPLE_ROWS + line)
    if head.count(0) * 20 > len(head) and options.encoding is None and text.seekable:
        raise SourceError(f"{text.path} does not look like text.", "If it is, save it as UTF-8.")
    start = sum(map(len, head.splitlines(keepends=True)[:line])) or text.start
    if hint := re.compile(rb'"?sep=([ -~\t])"?(\r\n|\r|\n)').match(head, start):
        delimiter, start, line, known = delimiter or hint[1].decode(), hint.end(), line + 1, None
    quote = '"' if options.quote is None else options.quote
    dialect = known or Dialect(delimiter or _delimiter(text, head[start:], quote), quote)
    # Many TSV files quote nothing, which shows when a cell merely starts with a quotation.
    if not known and options.quote is None and dialect.delimiter == b"\t" and dialect.misquoted(head[start:]):
        dialect = Dialect("\t", "")
    if not whole:
        head = head[: start + dialect.last_row_end(head[start:] + b" ")] or head
    rows = _sample(dialect, head, line, start)
    if not rows and not whole:
        raise SourceError(f"{text.path} has no row in its first {counted(count_lines(head), 'line')}.")
    return dialect, rows


def _sample(dialect: Dialect, head: bytes, line: int = 0, start: int = 0) -> list[Row]:
    rows = dialect.rows(head, line, start)
    sample = list(itertools.islice(rows, _FEWEST_ROWS))
    width = max((len(row.cells) for row in sample), default=1)
    return [*sample, *itertools.islice(rows, min(_SAMPLE_ROWS - _FEWEST_ROWS, _SAMPLE_CELLS // width))]


def _delimiter(text: TextFile, head: bytes, quote: str) -> str:
    """The one that cuts the most rows, where a row cut like most others counts twice.

    Among equals, a file named as a TSV has tabs, and otherwise the most numbers decide.
    """
    named = "\t" if name_suffix(text.file) in ("tsv", "tab") else ","
    merits = {}
    for delimiter in filter(lambda one: one.encode() in head, "\t;,|"):
        rows = [row.cells for row in _sample(Dialect(delimiter, quote), head)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        # After commas, tabs only line the columns up.
        aligned = delimiter == "\t" and all(cell.endswith((",", ";")) for row in rows for cell in row[:-1])
        if not widths or aligned:
            continue
        ((width, alike),) = widths.most_common(1)
        if 2 * alike > len(rows) or len(rows[0]) > 1:
            numbers = sum(bool(VALUE.fullmatch(cell)) for row in rows[-_FEWEST_ROWS:] for cell in row) / width
            merits[delimiter] = (widths.total() + alike) / len(rows), delimiter == named == "\t", numbers
    best = max(merits, key=merits.__getitem__, default=named)
    if rivals := [one for one in merits if one != best and merits[one] == merits[best]]:
        warn(
            f"{text.path} is cut at {best!r}, though {rivals[0]!r} fits as well. See delimiter (--delimiter)."
        )
    return best


def find_layout(text: TextFile, options: CsvOptions, first: Layout | None) -> Layout | None:
    """None for a file with no rows at all. `first` is that of the table's first file, for the others."""
    dialect, rows = first_rows(text, options, first.dialect if first else None)
    if not rows:
        return None
    if options.header is False or (first and first.header is None and not options.names):
        top, has_header = 0, False
    else:
        top, has_header = find_header(text.path, rows, options, first.header if first else None)
    where, cells, body = f"{text.path}, line {rows[top].line + 1}", rows[top].cells, rows[top + has_header :]
    header = cells if has_header else None
    if has_header and len(cells) > 1 and _has_row_names(cells, body):
        cells = ["", *cells]
        if not first and not options.names:
            warn(f"{where} has no name for one column. As R writes row names so, the first becomes 'index'.")
    words = [row.cells[0].split() for row in rows if len(row.cells) == 1]
    spaced = len(words) == len(rows) > 1 and len(set(map(len, words))) == 1 and len(words[0]) > 1
    if spaced and not first and not options.delimiter and any(map(VALUE.fullmatch, words[-1])):
        warn(
            f"{text.path} is read as one column. If spaces part its cells, pass delimiter='space' (--delimiter)."
        )
    if first and (header is None or header == first.header):
        names, unnamed = first.names, first.unnamed
    elif first and first.header and options.names:
        renamed = dict(zip(first.header, first.names, strict=False))
        names, unnamed = [renamed[cell] for cell in cells if cell in renamed], first.unnamed
    else:
        names, unnamed = _names(where, cells, has_header, options.names)
    if header is None and not options.names and not first and not any(row.cells[-1] for row in rows):
        unnamed = frozenset(names[-1:])
    start = rows[top].end if has_header else rows[top].start
    row_bytes = max(len(names), (rows[-1].end - start) / max(1, len(body)))
    return Layout(dialect, start, names, header, unnamed, row_bytes)


def _has_row_names(header: list[str], body: list[Row]) -> bool:
    """Whether every row has a cell more than the header, the last one filled and the first one its own."""
    longer = all(len(row.cells) == len(header) + 1 and row.cells[-1] for row in body)
    return longer and len({row.cells[0] for row in body}) == len(body) > 1


def _names(
    where: str, cells: list[str], header: bool, own: list[str] | None
) -> tuple[list[str], frozenset[str]]:
    if own and (len(cells) < len(own) or any(cells[len(own) :])):
        raise SchemaError(
            f"{where} has {counted(len(cells), 'cell')}, but names (--names) has {len(own):,}: {listing(cells, 6)}.",
            f"Check the names and the delimiter (--delimiter). {SKIP_ADVICE}",
        )
    given = [*own, *cells[len(own) :]] if own else cells if header else [""] * len(cells)
    # pandas and R leave the column of row names unnamed.
    spare = ["index" if header and "index" not in given else "column_1"]
    spare += [f"column_{at + 1}" for at in range(1, len(given))]
    names = [name or other for name, other in zip(given, spare, strict=True)]
    if len(set(names)) < len(names):
        raise SchemaError(
            f"{where}: two columns are named {Counter(names).most_common(1)[0][0]!r}.",
            "To rename them, pass names=[...] (--names) with header=True (--header). "
            f"If the line is data, pass header=False (--no-header). {SKIP_ADVICE}",
        )
    unnamed = (name for name, cell in zip(names, given, strict=True) if not cell)
    return names, frozenset(unnamed if header or own else ())
