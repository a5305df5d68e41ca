"""The sheets of an Excel workbook, as rows of Python's values. openpyxl does the reading."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..._base.errors import SourceError, listing, require
from ..._base.units import MiB, format_bytes
from ..._storage.files import File
from ..base import MOST_HELD_BYTES
from .csv_values import SHEET_ERRORS

# XML cannot hold control characters, so a workbook spells them out: a carriage return is _x000D_.
_ESCAPE = re.compile("_x00([01][0-9A-F]|5F)_")
_FORMULA_TAG = re.compile(rb"[<:]f[\s>/]")
_RECALCULATE = re.compile(rb'fullCalcOnLoad="(1|true)"')


class Uncalculated(NamedTuple):
    """A formula that may never have been calculated. Programs save None or 0 in place of its result."""

    saved: int | None


class SheetRow(NamedTuple):
    """One row of a sheet that holds something."""

    line: int  # From 0.
    # Only the filled ones, by column, so that a far cell costs no more than a near one.
    cells: dict[int, Any]


class Sheet:
    """One sheet.

    `formulas` is the same sheet with its formulas in place of their results, if those are to be checked.
    """

    def __init__(self, path: str, values: Any, formulas: Any, zero_may_be_unset: bool) -> None:
        self.path, self.title = path, str(values.title)
        self.hidden = values.sheet_state != "visible"
        self.has_results = False  # Whether a formula that was read had a result other than 0.
        self._values, self._formulas, self._zero_may_be_unset = values, formulas, zero_may_be_unset

    def rows(self) -> Iterator[SheetRow]:
        """Give the rows that hold something."""
        with _reading(self.path):
            rows = self._saved_rows() if self._formulas is None else self._checked_rows()
            for line, values in enumerate(rows):
                cells = {at: _cleaned(value) for at, value in enumerate(values) if value is not None}
                if cells := {at: value for at, value in cells.items() if value != ""}:
                    yield SheetRow(line, cells)

    def _saved_rows(self) -> Iterator[Sequence[Any]]:
        self._values.reset_dimensions()  # Some programs state too few, which would cut the table.
        yield from self._values.values

    def _checked_rows(self) -> Iterator[Sequence[Any]]:
        self._values.reset_dimensions()
        self._formulas.reset_dimensions()
        for saved, written in zip(self._values.rows, self._formulas.rows, strict=True):
            yield [
                self._result(cell) if other.data_type == "f" else cell.value
                for cell, other in zip(saved, written, strict=True)
            ]

    def _result(self, cell: Any) -> Any:
        # A result that is empty text has a type of its own.
        if cell.data_type == "n" and (cell.value is None or (cell.value == 0 and self._zero_may_be_unset)):
            return Uncalculated(cell.value)
        self.has_results = True
        return cell.value


def _cleaned(value: Any) -> Any:
    """Unescape and strip a cell of text. An error such as #DIV/0! is no value, so it becomes an empty cell."""
    if not isinstance(value, str):
        return value
    if value in SHEET_ERRORS:
        return ""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value).strip(" \t")


def spelled(value: object) -> str:
    """Give a cell as text."""
    if isinstance(value, Uncalculated):
        return "0"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


@contextlib.contextmanager
def open_sheets(file: File, check_formulas: bool = True) -> Iterator[list[Sheet]]:
    openpyxl = require("openpyxl", "xlsx", "Reading an Excel workbook")
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="openpyxl")  # They are about styles and extensions.

        def load(data_only: bool) -> list[Any]:
            stream = stack.enter_context(file.open())
            book = openpyxl.load_workbook(stream, read_only=True, data_only=data_only)
            stack.callback(book.close)
            return list(book.worksheets)

        with _reading(file.path):
            _refuse_huge(file)
            values = load(data_only=True)
            # openpyxl shows formulas or their results, so a workbook that has any is read twice, side by side.
            checked = check_formulas and _holds(file, "worksheets/", _FORMULA_TAG)
            formulas = load(data_only=False) if checked else [None] * len(values)
            zero_may_be_unset = checked and _holds(file, "workbook.xml", _RECALCULATE)
        yield [Sheet(file.path, *pair, zero_may_be_unset) for pair in zip(values, formulas, strict=True)]


def _refuse_huge(file: File) -> None:
    """Refuse a workbook with too much XML. Its cells are held in memory, where they take less than that."""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        size = sum(member.file_size for member in archive.infolist() if member.filename.endswith(".xml"))
    if size > MOST_HELD_BYTES:
        raise SourceError(
            f"{file.path} unpacks to {format_bytes(size)}, and the limit is {format_bytes(MOST_HELD_BYTES)}.",
            "Save its table as CSV, which has no limit.",
        )


def _holds(file: File, name_text: str, pattern: re.Pattern[bytes]) -> bool:
    """Say whether the pattern occurs in the members of the workbook whose names hold `name_text`."""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        for name in (name for name in archive.namelist() if name_text in name):
            with archive.open(name) as member:
                blocks = itertools.chain([b""], iter(partial(member.read, MiB), b""))
                if any(pattern.search(before[-32:] + block) for before, block in itertools.pairwise(blocks)):
                    return True
    return False


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (SourceError, MemoryError):
        raise
    except Exception as error:  # Those of zipfile, of the XML parser and of openpyxl.
        problem = f"Cannot read {path} as an Excel workbook ({error})."
        raise SourceError(problem, "Save it again as .xlsx without a password, or as CSV.") from error


def chosen_sheets(sheets: list[Sheet], names: list[str] | None, advice: str) -> list[Sheet]:
    """Give the sheets with these names, or the only one that shows anything. `advice` says how to choose."""
    by_title = {sheet.title: sheet for sheet in sheets}
    if names is not None and (names != ["all"] or "all" in by_title):
        for name in names:
            if name not in by_title:
                raise SourceError(f"{sheets[0].path} has no sheet {name!r}.", f"It has: {listing(by_title)}.")
        return [by_title[name] for name in names]
    filled = [sheet for sheet in sheets if not sheet.hidden and next(sheet.rows(), None)]
    if names is None and len(filled) > 1:
        titles = listing(repr(sheet.title) for sheet in filled)
        raise SourceError(f"{filled[0].path} has {len(filled):,} sheets: {titles}.", advice)
    return filled
