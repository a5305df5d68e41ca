"""The names of a table's columns, from its header or from the user."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ..._base.errors import SchemaError, listing
from ..._base.units import counted
from .csv_dialect import Row
from .csv_header import SKIP_ADVICE, find_header
from .options import CsvOptions


class Heading(NamedTuple):
    names: list[str]
    header: list[str] | None  # As the file has it.
    unnamed: frozenset[str]  # Dropped if they turn out empty, as after a delimiter that ends each line.
    titles: list[Row]

    @property
    def rows_above(self) -> int:
        return len(self.titles) + (self.header is not None)

    def left_out(self, place: str) -> list[str]:
        return [f"{place} {row.line + 1:,}, a title: {row.shown}" for row in self.titles]

    @property
    def named(self) -> int:
        """How many cells a row needs."""
        return max((at + 1 for at, name in enumerate(self.names) if name not in self.unnamed), default=1)


def find_heading(place: str, rows: list[Row], options: CsvOptions, first: Heading | None) -> Heading:
    """`place` and a number name a row. `first` is the heading of the table's first file, for the others."""
    if options.header is False or (first and first.header is None and not options.names):
        top, has_header = 0, False
    else:
        top, has_header = find_header(place, rows, options, first.header if first else None)
    cells = rows[top].cells
    header = cells if has_header else None
    if first and (header is None or header == first.header):
        return Heading(first.names, header, first.unnamed, rows[:top])
    if has_header and len(cells) > 1 and _has_row_names(cells, rows[top + 1 :]):
        cells = ["", *cells]
    if first and first.header and options.names:
        renamed = dict(zip(first.header, first.names, strict=False))
        names, unnamed = [renamed[cell] for cell in cells if cell in renamed], first.unnamed
    else:
        names, unnamed = _names(f"{place} {rows[top].line + 1}", cells, has_header, options.names)
    if header is None and not options.names and not any(row.cells[-1] for row in rows):
        unnamed = frozenset(names[-1:])
    return Heading(names, header, unnamed, rows[:top])


def _has_row_names(header: list[str], body: list[Row]) -> bool:
    """R starts each row with a name of its own, which has no cell in the header."""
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
