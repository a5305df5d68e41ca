"""Which of a table's first rows is its header. docs/tables.md states these rules."""

from __future__ import annotations

import functools
import itertools
import re
import statistics
from typing import Literal

from ..._base.errors import SchemaError, SourceError, listing, warn
from .csv_dialect import Row
from .csv_values import USUAL_MARKS
from .options import CsvOptions

SKIP_ADVICE = "If lines above the table are no part of it, pass their number as skip_rows (--skip-rows)."
_ADVICE = "Pass header=True (--header) if it names the columns, or header=False (--no-header) if it is data."
_MOST_TITLE_ROWS = 30

# Numbers, dates and truth values, however they are spelled: what a column is seldom named.
VALUE = re.compile(r"[-+\u2212($€£]*[.,]?\d[\d.,:/\-\s'TZ+]*([eE][-+]?\d+)?[%)]?|(?i:true|false|[-+]?inf)")
_YEAR = re.compile(r"(1[89]|20)\d\d|2100")
_IDENTIFIER = re.compile("[a-z][a-z0-9_]*")
_COMMON_NAME = re.compile(
    r"(?i)(.*[\W_])?(id|name|text|label|class|category|title|file(name)?|path|url|type|value|description|image"
    r"|question|answer|input|output|source|target|sentence|prompt|review|sentiment|comment|city|country)s?\d*"
)

# What shows a row to be a header: the values below it, its wording, or only its place.
Verdict = Literal["values", "wording", "place", "unsure", "data"]
_PLAINLY_HEADER = ("values", "wording")


def find_header(
    path: str, rows: list[Row], options: CsvOptions, expected: list[str] | None
) -> tuple[int, bool]:
    """The row that starts the table, and whether it is a header. `expected` is an earlier file's."""
    searched = rows[: _MOST_TITLE_ROWS if options.skip_rows is None else 1]
    for at, row in enumerate(searched):
        if expected and sorted(filter(None, row.cells)) == sorted(filter(None, expected)):
            return at, True
        if options.names and not expected and _folded(row.cells) == _folded(options.names):
            return at, True
    if expected:
        raise SchemaError(
            f"{path}, line {rows[0].line + 1}: expected the first file's header ({listing(expected)}), "
            f"and found {listing(rows[0].cells)}.",
            "Files that make one table need the same columns.",
        )
    absent = {"nan", *USUAL_MARKS, *(mark.lower() for mark in options.missing)}
    table = [["" if cell.lower() in absent else cell for cell in row.cells] for row in rows]
    after_blank = [False, *(row.start > above.end for above, row in itertools.pairwise(rows))]
    top, verdict, doubtful = _top(table, after_blank, len(searched))
    where, shown = f"{path}, line {rows[top].line + 1}", listing(rows[top].cells, 6)
    if doubtful and options.skip_rows is None and not options.names:
        warn(
            f"{where} is taken for the header: {shown}. Confirm or correct that with skip_rows (--skip-rows)."
        )
    if options.header:
        return top, True
    if options.names:
        if verdict == "values" and len(table[top]) >= len(options.names):
            raise SourceError(f"{where} looks like a header, but not like names: {shown}.", _ADVICE)
        return 0, False
    if verdict == "unsure":
        raise SourceError(f"{where} may be a header or a row of data: {shown}.", f"{_ADVICE} {SKIP_ADVICE}")
    if verdict == "place":
        warn(f"{where} is taken for the header, though it could be data: {shown}. {_ADVICE}")
    if verdict == "data" and len({len(row) for row in table[:2]}) == 1:
        warn(
            f"{where} looks like data, so the columns are named column_1, column_2 and so on. Name them "
            "with names=[...] (--names), or pass header=True (--header) if that line is the header."
        )
    return top, verdict != "data"


def _folded(cells: list[str]) -> list[str]:
    return [cell.casefold() for cell in cells if cell]


def _top(table: list[list[str]], after_blank: list[bool], searched: int) -> tuple[int, Verdict, bool]:
    """The first row that is no title, its verdict, and whether the choice is in doubt."""
    judged = functools.cache(lambda at: _verdict(table[at:]))
    filled = [1 + sum(map(bool, row[1:])) for row in table]  # pandas leaves the first column unnamed.
    usual = statistics.median_low(filled[len(filled) // 2 :])
    # In a file with a blank line after every row, none sets a row off.
    set_off = [
        blank and not all(after_blank[at + 1 : at + 3] or [False]) for at, blank in enumerate(after_blank)
    ]
    top, doubtful = 0, False
    for at in range(1, searched):
        # Pairs such as `Source,Survey` can be as full as a header with gaps.
        after_pairs = set_off[at] and at > top + 1 and filled[at] == filled[top] < len(table[at])
        if not (filled[at] > filled[top] or after_pairs) or judged(at) == "data":
            continue
        plain = judged(at) in _PLAINLY_HEADER
        too_short = len(table[top]) < max(len(table[at]) - 1, 2)
        half_empty = 2 * filled[top] <= filled[at] and (plain or filled[top] < usual)
        both_like_data = judged(at) == "unsure" and judged(top) in ("data", "unsure")
        if after_pairs and not plain:
            continue
        if too_short or ((set_off[at] or half_empty) and not both_like_data):
            top = at
        elif judged(at) == "values" or (plain and judged(top) not in _PLAINLY_HEADER):
            top, doubtful = at, len(table[top]) >= len(table[at])
    # Another table may lie above it or start below it, or it may itself be a title.
    doubtful |= sum(any(map(VALUE.fullmatch, row)) for row in table[:top]) > 2
    doubtful |= any(set_off[at] and judged(at) in _PLAINLY_HEADER for at in range(top + 1, searched - 1))
    doubtful |= top + 3 < searched and set_off[top + 2] and judged(top + 2) != "data"
    doubtful |= judged(top) in _PLAINLY_HEADER and 2 * filled[top] < usual
    return top, judged(top), doubtful


def _verdict(table: list[list[str]]) -> Verdict:
    """Whether the first of these rows names the columns of the others."""
    columns = [
        (cell, [row[at] for row in table[1:] if at < len(row) and row[at]])
        for at, cell in enumerate(table[0])
        if cell
    ]
    over_values = [(cell, below) for cell, below in columns if _mostly(VALUE, below)]
    numbers = [cell for cell, _ in over_values if VALUE.fullmatch(cell)]
    steps = set()
    if len(numbers) > 1 and all(re.fullmatch("[0-9]{1,4}", cell) for cell in numbers):
        steps = {int(after) - int(before) for before, after in itertools.pairwise(numbers)}
    in_order = steps and (steps <= {*range(1, 11)} or steps <= {*range(-10, 0)})
    years = [below for cell, below in over_values if _YEAR.fullmatch(cell)]
    if in_order and len(years) == len(numbers) and not any(_mostly(_YEAR, below) for below in years):
        return "values"
    if len(numbers) < len(over_values):
        return "values" if not numbers or steps == {1} else "unsure"
    if numbers or (len(table) == 1 and any(map(VALUE.fullmatch, table[0]))):
        return "unsure" if steps == {1} else "data"
    common = sum(bool(_COMMON_NAME.fullmatch(cell)) for cell, _ in columns)
    if any(cell in below for cell, below in columns):
        return "place" if 2 * common > len(columns) else "unsure"
    unlike = len(table) == 1 or any(
        len(below) > 1 and not any(map(_IDENTIFIER.fullmatch, below)) for _, below in columns
    )
    identifiers = unlike and all(_IDENTIFIER.fullmatch(cell) for cell, _ in columns)
    return "wording" if identifiers or 2 * common >= len(columns) else "place"


def _mostly(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in cells) > len(cells)
