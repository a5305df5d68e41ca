"""Which of a table's rows are no data: a last row of totals, notes below that, and subtotals.

Each is known by two signs. One sign alone may be chance.

    row          signs                                                     with two    with one
    totals       the label `Total`; each number that is its column's sum   left out    an error
    a note       it starts as notes do; a blank line sets it off           left out    a warning, for the first
    a subtotal   a label such as `East Total`; it is its group's sum       an error    data

A row of nothing but numbers has at most one sign, however many of them add up. Totals that other rows follow are an
error, with two signs. Each error says how to keep the row or to leave it out.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

import pyarrow.compute as pc

from ..._base.errors import SourceError, warn
from .csv_dialect import Row
from .csv_header import VALUE, set_off_rows
from .features import ArrowData

LAST_ROWS = 20  # `footer_rows` needs to see so many.
FIRST_ROWS = 2000  # `refuse_subtotals` looks at so many.
_TOTAL = re.compile(r"(?i)(grand |sub[- ]?)?totals?:?|sum:?")
# Spreadsheets name a group's total after it, as in `East Total`.
_SUBTOTAL = re.compile(r"(?i)(\S+ ){0,2}(sub-?)?totals?:?( \S+){0,2}|sum:?")
_NOTE = re.compile(r"(?i)(data )?(sources?|notes?)\b.|[*©#]|.*: ")
_SIGNS = "$€£¥%' \u00a0\u202f"
_AS_PYTHON_WRITES = {
    ".": str.maketrans("\u2212", "-", f",{_SIGNS}"),
    ",": str.maketrans("\u2212,", "-.", f".{_SIGNS}"),
}
_MOST_COLUMNS_ADDED = 8
_MOST_ROWS_BELOW_TOTALS = 3
# With fewer, a table such as 1, 2, 3 would add up.
_FEWEST_ADDENDS = 3
# Sheets add up before they round, so a total may differ a little from the sum of what is printed.
_ROUNDING = 1e-4
_ADVICE = "Pass skip_footer={} (--skip-footer) to end the table above it, or skip_footer={} if it is data."


class ReadAbove(Protocol):
    """A way to read the rest of a table, which only a row that may hold totals needs."""

    def __call__(self, columns: list[int], row: int) -> Iterable[list[ArrowData]]:
        """Give these columns' cells, as text and a section at a time, in all rows above one of the last ones."""


def footer_rows(
    rows: list[Row], read_above: ReadAbove, place: Callable[[Row], str], left_out: list[str]
) -> int:
    """Say how many of a table's last `rows` to leave out. Each gets a line in `left_out`."""
    notes = _notes(rows, place)
    last = len(rows) - notes - 1
    totals = 0
    # A few rows, such as averages, may follow the totals.
    labels = [_label(row.cells)[1] for row in rows]
    labelled = [
        at
        for at in range(max(last - _MOST_ROWS_BELOW_TOTALS, 1), last)
        if _TOTAL.fullmatch(labels[at]) and labels.count(labels[at]) == 1
    ]
    for at in [last, *labelled[-1:]] if last > 0 else ():
        signs = _signs_of_totals(rows[: at + 1], partial(read_above, row=at))
        if signs > 1 and at == last:
            left_out.append(f"{place(rows[at])}, a row of totals: {rows[at].shown}")
            totals = 1
            break
        if signs > 1 or (signs and at == last):
            raise SourceError(
                f"{place(rows[at])} may be a row of totals: {rows[at].shown}.",
                _ADVICE.format(len(rows) - at, notes),
            )
    left_out += (f"{place(row)}, a note: {row.shown}" for row in rows[last + 1 :])
    return totals + notes


def may_have_subtotals(text: bytes) -> bool:
    """Look quickly for the words of a subtotal, which spares most tables being parsed in Python."""
    return re.search(rb"total|sum[^a-z]", text.lower()) is not None


def refuse_subtotals(rows: Iterable[Row], place: Callable[[Row], str]) -> None:
    """Stop at a row that is labelled as a total, and adds up the rows between it and the next such, up or down."""
    totals: list[Row] = []
    groups: list[list[Row]] = [[]]  # The rows before, between and after those.
    for row in itertools.islice(rows, FIRST_ROWS):
        if any(map(_SUBTOTAL.fullmatch, row.cells)):
            totals.append(row)
            groups.append([])
        else:
            groups[-1].append(row)
    for row, (above, below) in zip(totals, itertools.pairwise(groups), strict=True):
        for side, group in {"above": above, "below": below}.items():
            if _adds_up(row, group):
                raise SourceError(
                    f"{place(row)} is a subtotal of the {len(group):,} rows {side} it: {row.shown}.",
                    "Remove such rows, or pass subtotals='keep' in sf.Csv (--subtotals keep) if they are data.",
                )


def _adds_up(row: Row, group: list[Row]) -> bool:
    """Say whether one of the row's numbers is the sum of its column in the group."""
    for (column, cell), decimal in itertools.product(enumerate(row.cells), ".,"):
        total = _amount(cell, decimal)
        addends = _amounts(group, column, decimal) if total else []
        if len(addends) > 1 and math.isclose(sum(addends), total, rel_tol=_ROUNDING):
            return True
    return False


def _label(cells: list[str]) -> tuple[int, str]:
    """Give the first filled cell, and its place."""
    return next(((at, cell) for at, cell in enumerate(cells) if cell), (0, ""))


def _notes(rows: list[Row], place: Callable[[Row], str]) -> int:
    """Count the notes at the end: text in the first column alone, after a blank line, that starts as notes do."""
    first = len(rows)
    while first and _is_lone_text(rows[first - 1].cells):
        first -= 1
    if not first or len(rows[first - 1].cells) == 1:
        return 0
    set_off = set_off_rows(rows)
    for at in range(first, len(rows)):
        if set_off[at] and _NOTE.match(rows[at].cells[0]):
            return len(rows) - at
    for at in range(first, len(rows)):
        if _NOTE.match(rows[at].cells[0]):
            advice = _ADVICE.format(len(rows) - at, 0)
            warn(f"{place(rows[at])} looks like a note, and is taken for data. {advice}")
            break
    return 0


def _is_lone_text(cells: list[str]) -> bool:
    return bool(cells[0]) and not any(cells[1:]) and not VALUE.fullmatch(cells[0])


def _signs_of_totals(rows: list[Row], read_above: Callable[[list[int]], Iterable[list[ArrowData]]]) -> int:
    """Count the last row's signs of being totals: its label, and each number that is its column's sum."""
    cells = rows[-1].cells
    columns = [at for at, cell in enumerate(cells) if VALUE.fullmatch(cell)]
    if not columns:
        return 0
    label_column, label = _label(cells)
    # Where the word comes earlier too, it is one of the table's categories.
    labelled = bool(_TOTAL.fullmatch(label)) and not any(
        pc.equal(earlier, label).true_count for (earlier,) in read_above([label_column])
    )
    for decimal in ".,":
        amounts = ((at, _amount(cells[at], decimal)) for at in columns)
        totals = dict(itertools.islice((pair for pair in amounts if pair[1]), _MOST_COLUMNS_ADDED))
        needed = 1
        if not labelled:
            # Most of its numbers must add up. The last rows rule out nearly every table, which spares reading it.
            needed = len(totals) // 2 + 1
            totals = {at: total for at, total in totals.items() if _outweighs(total, rows[:-1], at, decimal)}
        if len(totals) < needed:
            continue
        sums = dict.fromkeys(totals, 0.0)
        for section in read_above(list(totals)):
            for at, column in zip(totals, section, strict=True):
                sums[at] += sum(_amount(cell, decimal) for cell in column.drop_null().to_pylist())
        matches = sum(math.isclose(sums[at], total, rel_tol=_ROUNDING) for at, total in totals.items())
        if matches >= needed:
            # Without a label or a gap it looks like any row of numbers, so only the user can tell.
            return int(labelled) + matches if len(columns) < len(cells) else 1
    return int(labelled)


def _outweighs(total: float, rows: list[Row], column: int, decimal: str) -> bool:
    """Say whether a number is large enough to be the sum of a column that ends in these rows."""
    addends = _amounts(rows, column, decimal)
    if len(addends) < _FEWEST_ADDENDS or max(map(abs, addends)) >= abs(total):
        return False
    return abs(total) >= abs(sum(addends)) * (1 - _ROUNDING)


def _amounts(rows: list[Row], column: int, decimal: str) -> list[float]:
    """Give a column's numbers, but for zeros."""
    cells = (row.cells[column] for row in rows if column < len(row.cells))
    return [amount for cell in cells if (amount := _amount(cell, decimal))]


def _amount(cell: str, decimal: str) -> float:
    """Give a cell as a number, without its currency and its marks between thousands. All else counts as 0."""
    try:
        number = float(cell.translate(_AS_PYTHON_WRITES[decimal]))
    except ValueError:
        return 0.0
    return number if math.isfinite(number) else 0.0
