"""Which of a table's first rows is its header, and what its columns are named.

A header is a row that is unlike those below it. Titles are passed over first: a row gives way to a fuller one below
it that is not plainly data. The row that is left gets a `Verdict`, from the first of these rules that applies.

If some column below it is mostly numbers or dates, only its cells above those columns count:

    all are words                                          ABOVE_VALUES, or UNSURE if one comes again below
    years in order, or dates, above other numbers          ABOVE_VALUES
    numbers that count up by 1, beside words               ABOVE_VALUES
    some words and some numbers, or only such a count      UNSURE
    any other numbers                                      DATA

If all below it is text:

    one of its cells comes again below                     UNSURE, or LIKE_THE_REST if it has a usual heading
    it has a usual heading, such as `label` or `user_id`   NAMES
    all are names, and one is plainer than its column      NAMES
    anything else                                          LIKE_THE_REST

ABOVE_VALUES and NAMES are taken for the header. LIKE_THE_REST is taken for it too, and DATA is not; both come with a
warning, since they can be read the other way. UNSURE is an error that asks for `header=`.
"""

from __future__ import annotations

import enum
import functools
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from ..._base.errors import SchemaError, SourceError, listing, warn
from ..._base.units import counted
from .csv_dialect import Row
from .csv_values import USUAL_MARKS
from .options import CsvOptions

_SKIP_ADVICE = "If lines above the table are no part of it, pass their number as skip_rows (--skip-rows)."
_ADVICE = "Pass header=True (--header) if it names the columns, or header=False (--no-header) if it is data."
MOST_TITLE_ROWS = 30
_LONGEST_PERIOD = 10  # Columns that are named for years lie at most so many years apart.

# This matches numbers, dates and truth values, however they are spelled. A column is seldom named so.
VALUE = re.compile(r"[-+\u2212($€£]*[.,]?\d[\d.,:/\-\s'TZ+]*([eE][-+]?\d+)?[%)]?|(?i:true|false|[-+]?inf)")
_YEAR = re.compile(r"(1[89]|20)\d\d|2100")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}")
_NAME = re.compile(r"\w+([ -]\w+){0,2}")
# These are the usual headings. No rule of form tells `name,city` from `ann,lyon`.
_HEADINGS = frozenset({
    "answer", "article", "category", "city", "class", "comment", "country", "description", "english", "file",
    "filename", "id", "image", "input", "instruction", "label", "message", "name", "output", "path", "premise",
    "prompt", "question", "response", "review", "sentence", "sentiment", "source", "src", "summary", "target",
    "text", "title", "tweet", "type", "url", "value",
})  # fmt: skip


class Verdict(enum.Enum):
    """What a row is, going by the rows below it."""

    ABOVE_VALUES = enum.auto()  # It is a header, with words where the others have numbers.
    NAMES = enum.auto()  # It is a header, in a table of text.
    LIKE_THE_REST = enum.auto()  # It is text like the others, and only its place makes it the header.
    UNSURE = enum.auto()
    DATA = enum.auto()

    @property
    def is_header(self) -> bool:
        return self in (Verdict.ABOVE_VALUES, Verdict.NAMES)


class _Form(enum.IntEnum):
    """How a cell is written, from the plainest up."""

    IDENTIFIER = 0  # As `home_city`.
    TITLE = 1  # As `Home City`.
    OTHER_TEXT = 2


class Heading(NamedTuple):
    """All that stands above a table's data, and the names that its columns get."""

    names: list[str]
    header: list[str] | None  # As the file has it.
    unnamed: frozenset[str]  # Dropped if they turn out empty, as after a delimiter that ends each line.
    titles: list[Row]

    @property
    def rows_above(self) -> int:
        return len(self.titles) + (0 if self.header is None else 1)

    def left_out(self, place: str) -> list[str]:
        return [f"{place} {row.line + 1:,}, a title: {row.shown}" for row in self.titles]

    @property
    def named(self) -> int:
        """How many cells a row needs."""
        return max((at + 1 for at, name in enumerate(self.names) if name not in self.unnamed), default=1)


def find_heading(place: str, rows: list[Row], options: CsvOptions, first: Heading | None) -> Heading:
    """Find the titles and the header among a file's first rows.

    `place` and a number name a row in messages. `first` is the heading of the table's first file, for the others.
    """
    if options.header is False or (first and first.header is None and not options.names):
        top, has_header = 0, False
    else:
        top, has_header = _header_row(place, rows, options, first.header if first else None)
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
    """Say whether each row starts with a name of its own that has no cell in the header, as R writes them."""
    longer = all(len(row.cells) == len(header) + 1 and row.cells[-1] for row in body)
    return longer and len({row.cells[0] for row in body}) == len(body) > 1


def _names(
    where: str, cells: list[str], header: bool, own: list[str] | None
) -> tuple[list[str], frozenset[str]]:
    """Give each column's name, and those of the names that were made up. `own` are the user's."""
    if own and (len(cells) < len(own) or any(cells[len(own) :])):
        raise SchemaError(
            f"{where} has {counted(len(cells), 'cell')}, but names (--names) has {len(own):,}: {listing(cells, 6)}.",
            f"Check the names and the delimiter (--delimiter). {_SKIP_ADVICE}",
        )
    if own:
        given = [*own, *cells[len(own) :]]
    elif header:
        given = cells
    else:
        given = [""] * len(cells)
    # pandas and R leave the column of row names unnamed.
    spare = ["index" if header and "index" not in given else "column_1"]
    spare += [f"column_{at + 1}" for at in range(1, len(given))]
    names = [name or other for name, other in zip(given, spare, strict=True)]
    if len(set(names)) < len(names):
        raise SchemaError(
            f"{where}: two columns are named {Counter(names).most_common(1)[0][0]!r}.",
            "To rename them, pass names=[...] (--names) with header=True (--header). "
            f"If the line is data, pass header=False (--no-header). {_SKIP_ADVICE}",
        )
    unnamed = (name for name, cell in zip(names, given, strict=True) if not cell)
    return names, frozenset(unnamed if header or own else ())


def _header_row(
    place: str, rows: list[Row], options: CsvOptions, expected: list[str] | None
) -> tuple[int, bool]:
    """Give the row that starts the table, and whether it is a header. `expected` is an earlier file's."""
    searched = rows[: MOST_TITLE_ROWS if options.skip_rows is None else 1]
    for at, row in enumerate(searched):
        if expected and sorted(filter(None, row.cells)) == sorted(filter(None, expected)):
            return at, True
        if options.names and not expected and _folded(row.cells) == _folded(options.names):
            return at, True
    if expected:
        raise SchemaError(
            f"{place} {rows[0].line + 1}: expected the first file's header ({listing(expected)}), "
            f"and found {listing(rows[0].cells)}.",
            "Files and sheets that make one table need the same columns.",
        )
    return _judged_header_row(place, rows, options, len(searched))


def _judged_header_row(place: str, rows: list[Row], options: CsvOptions, searched: int) -> tuple[int, bool]:
    """Do as `_header_row` does, by the rules at the top of this file, among the first `searched` rows."""
    sample = _FirstRows(rows, options.missing)
    top = sample.first_below_titles(searched)
    verdict = sample.verdict(top)
    where = f"{place} {rows[top].line + 1}"
    shown = listing(rows[top].cells, 6)
    is_left_to_us = options.skip_rows is None and not options.names
    may_be_misplaced = is_left_to_us and sample.may_start_elsewhere(top, searched)
    if may_be_misplaced:
        warn(
            f"{where} is taken for the header: {shown}. Confirm or correct that with skip_rows (--skip-rows)."
        )
    if options.header:
        return top, True
    if options.names:
        if verdict is Verdict.ABOVE_VALUES and len(rows[top].cells) >= len(options.names):
            raise SourceError(f"{where} looks like a header, but not like names: {shown}.", _ADVICE)
        return 0, False
    if verdict is Verdict.UNSURE:
        raise SourceError(f"{where} may be a header or a row of data: {shown}.", f"{_ADVICE} {_SKIP_ADVICE}")
    if verdict is Verdict.LIKE_THE_REST and not may_be_misplaced:
        warn(f"{where} is taken for the header, though it could be data: {shown}. {_ADVICE}")
    if verdict is Verdict.DATA:
        warn(
            f"{where} looks like data, so the columns are named column_1, column_2 and so on. Name them "
            "with names=[...] (--names), or pass header=True (--header) if that line is the header."
        )
    return top, verdict is not Verdict.DATA


def _folded(cells: list[str]) -> list[str]:
    return [cell.casefold() for cell in cells if cell]


def repeats(header: list[str] | None, row: Collection[object]) -> bool:
    """Say whether a row is the header again, as where files were joined. With only one column, it may be data."""
    names = [cell for cell in header or () if cell]
    if len(names) < 2 or names[-1] not in row:
        return False
    # A byte order mark comes along too, and hides the first cell's quotes from the parser.
    return [str(cell).lstrip("\ufeff").strip('"') for cell in row if cell != ""] == names


def set_off_rows(rows: list[Row]) -> list[bool]:
    """Say whether a blank line stands above each row. In a file with one after every row, that means nothing."""
    after_blank = [row.start > above.end for above, row in itertools.pairwise(rows)]
    spaced_out = len(after_blank) > 1 and all(after_blank[-3:])
    return [False, *(blank and not spaced_out for blank in after_blank)]


class _FirstRows:
    """The first rows of a file, with their missing cells emptied."""

    def __init__(self, rows: list[Row], missing: list[str]) -> None:
        absent = {"nan", *USUAL_MARKS, *(mark.lower() for mark in missing)}
        self._table = [["" if cell.lower() in absent else cell for cell in row.cells] for row in rows]
        # The first cell always counts, since pandas leaves the first column unnamed.
        self._filled = [1 + sum(map(bool, row[1:])) for row in self._table]
        self._usually_filled = statistics.median_low(self._filled[len(rows) // 2 :])
        self._set_off = set_off_rows(rows)
        self.verdict = functools.cache(lambda at: _verdict(self._table[at], self._table[at + 1 :]))

    def first_below_titles(self, searched: int) -> int:
        top = 0
        for at in range(1, searched):
            if self._is_title(top, at):
                top = at
        return top

    def _is_title(self, above: int, at: int) -> bool:
        """Say whether the row `above` gives way to the row `at`, which must be fuller and not plainly data."""
        if self._filled[at] <= self._filled[above] or self.verdict(at) is Verdict.DATA:
            return False
        # A header may be one cell short, as R writes it.
        too_short = len(self._table[above]) < max(len(self._table[at]) - 1, 2)
        if too_short or self.verdict(at) is Verdict.ABOVE_VALUES:
            return True
        if self.verdict(at) is Verdict.UNSURE and self.verdict(above) in (Verdict.UNSURE, Verdict.DATA):
            return False
        # A header that names only the first column would leave most rows with a cell too many.
        is_lone_cell = self._filled[above] == 1 and self._usually_filled > 1
        outranked = self.verdict(at).is_header and not self.verdict(above).is_header
        return self._set_off[at] or is_lone_cell or outranked

    def may_start_elsewhere(self, top: int, searched: int) -> bool:
        """Say whether a second header or table lies above the row `top`, or starts below it."""
        titles = self._table[:top]
        table_above = sum(any(map(VALUE.fullmatch, row)) for row in titles) > 2
        header_above = (
            top > 0
            and not self._set_off[top]
            and len(titles[-1]) >= len(self._table[top])
            and 2 * self._filled[top - 1] > self._filled[top]
        )
        header_below = any(
            self._set_off[at] and self._filled[at] > 1 and self.verdict(at).is_header
            for at in range(top + 1, searched - 1)
            if self._table[at] != self._table[top]
        )
        # A lone cell above full rows may be the title of a table that has no header.
        lone = self.verdict(top).is_header and self._filled[top] == 1 and self._usually_filled > 2
        return table_above or header_above or header_below or lone


def _verdict(row: list[str], below: list[list[str]]) -> Verdict:
    if not any(map(VALUE.fullmatch, row)):
        below = [other for other in below if not repeats(row, other)]
    columns = [
        (cell, [other[at] for other in below if at < len(other) and other[at]])
        for at, cell in enumerate(row)
        if cell
    ]
    if not below and any(map(VALUE.fullmatch, row)):
        return Verdict.DATA
    if not below and all(_form(cell) is _Form.IDENTIFIER for cell, _ in columns):
        return Verdict.NAMES
    over_values = [(cell, cells) for cell, cells in columns if _mostly(VALUE, cells)]
    return _above_values(over_values) if over_values else _among_text(columns)


def _above_values(columns: list[tuple[str, list[str]]]) -> Verdict:
    """Judge a row above numbers or dates. Each of `columns` is one of its cells, and the cells below that."""
    numbers = [cell for cell, _ in columns if VALUE.fullmatch(cell)]
    if not numbers:
        # A word that comes again among the numbers marks a missing one.
        return Verdict.UNSURE if any(cell in below for cell, below in columns) else Verdict.ABOVE_VALUES
    steps = set()
    if all(re.fullmatch("[0-9]{1,4}", cell) for cell in numbers):
        steps = {int(after) - int(before) for before, after in itertools.pairwise(numbers)}
    rises = all(0 < step <= _LONGEST_PERIOD for step in steps)
    falls = all(0 < -step <= _LONGEST_PERIOD for step in steps)
    in_order = bool(steps) and (rises or falls)
    period = _YEAR if in_order else _DATE
    periods = [cell for cell, below in columns if period.fullmatch(cell) and not _mostly(period, below)]
    if len(numbers) > 1 and numbers == periods:
        return Verdict.ABOVE_VALUES
    counts_up = steps == {1}
    if len(numbers) < len(columns):
        return Verdict.ABOVE_VALUES if counts_up else Verdict.UNSURE
    return Verdict.UNSURE if counts_up else Verdict.DATA


def _among_text(columns: list[tuple[str, list[str]]]) -> Verdict:
    """Judge a row in a table of text. Each of `columns` is one of its cells, and the cells below that."""
    headings = sum(_is_heading(cell) for cell, _ in columns)
    # Beside a sentence, a word such as `question` may be its label.
    has_sentence = any(len(cell.split()) > 3 for cell, _ in columns)
    has_heading = 2 * headings > len(columns) if has_sentence else headings > 0
    if any(cell in below for cell, below in columns):
        return Verdict.LIKE_THE_REST if has_heading else Verdict.UNSURE
    are_names = all(_NAME.fullmatch(cell) for cell, _ in columns)
    if has_heading or (are_names and any(_stands_out(cell, below) for cell, below in columns)):
        return Verdict.NAMES
    return Verdict.LIKE_THE_REST


def _is_heading(cell: str) -> bool:
    """Say whether a cell is a usual heading. It may be plural or numbered, or end a name such as `First Name`."""
    *before, last = re.split("[_ ]", cell.rstrip("0123456789"))
    if " " in cell and (len(before) > 1 or not last[:1].isupper() or last in ("City", "Country")):
        return False
    return last.lower() in _HEADINGS or last.lower().removesuffix("s") in _HEADINGS


def _stands_out(cell: str, below: list[str]) -> bool:
    """Say whether the cell is plainer than all below it. Above phrases, a mere word may be one that is short."""
    if len(below) < 2 or _form(cell) >= min(map(_form, below)):
        return False
    is_code = cell.isidentifier() and not cell.isalpha()  # As `v1` or `raw_post`.
    return is_code or not any(" " in other and _form(other) is _Form.OTHER_TEXT for other in below)


def _form(cell: str) -> _Form:
    if cell.isidentifier() and cell.islower():
        return _Form.IDENTIFIER
    if _NAME.fullmatch(cell) and (cell.isidentifier() or cell.istitle()):
        return _Form.TITLE
    return _Form.OTHER_TEXT


def _mostly(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in cells) > len(cells)
