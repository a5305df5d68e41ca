"""An Excel workbook's first sheet, as the CSV that it would be saved as."""

from __future__ import annotations

import contextlib
import csv
import datetime
import io
import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..._base.errors import ShardfeedError, SourceError, listing, require, warn
from ..._storage.files import File
from .formats import WORKBOOKS, name_suffix
from .text import TextFile

_ROWS_AT_ONCE = 100


def csv_text(file: File, encoding: str | None = None, nameable: bool = False) -> TextFile:
    return Workbook(file) if name_suffix(file) in WORKBOOKS else TextFile(file, encoding, nameable)


class Workbook(TextFile):
    delimiter, start, seekable = ",", 0, False

    def __init__(self, file: File) -> None:
        self.file, self.path, self._opened = file, file.path, False

    def _utf8_blocks(self, size: int, errors: str = "strict") -> Iterator[bytes]:
        text, rows = io.StringIO(), self._rows()
        writer = csv.writer(text)
        # A sheet leaves out the empty cells that end a row, and only the rows below show how many there are.
        ahead = list(itertools.islice(rows, _ROWS_AT_ONCE))
        width = max([2, *map(len, ahead)])
        for row in itertools.chain(ahead, rows):
            writer.writerow(row + [""] * (width - len(row)))
            if text.tell() >= size:
                yield text.getvalue().encode()
                text.truncate(text.seek(0))
        yield text.getvalue().encode()

    def _rows(self) -> Iterator[list[str]]:
        openpyxl = require("openpyxl", "xlsx", "Reading an Excel workbook")
        try:
            with self.file.open() as stream:
                with warnings.catch_warnings(action="ignore"):  # They are about styles.
                    book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
                with contextlib.closing(book):
                    yield from map(_cells, self._first_sheet(book))
        except (ShardfeedError, Warning, MemoryError):
            raise
        except Exception as error:  # Those of zipfile, of the XML parser and of openpyxl.
            problem = f"Cannot read {self.path} as an Excel workbook ({error})."
            raise SourceError(problem, "Save it again as .xlsx without a password, or as CSV.") from error

    def _first_sheet(self, book: Any) -> Iterable[Sequence[object]]:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs state too few, which would cut the table.
        sheets = [sheet for sheet in sheets if any(set(row) - {None} for row in sheet.values)]
        if len(sheets) > 1 and not self._opened:
            warn(
                f"Only the first sheet of {self.path} is read, of {listing(one.title for one in sheets)}. "
                "For another, convert pandas.read_excel(path, sheet_name=...)."
            )
        self._opened = True
        return sheets[0].values if sheets else ()


def _cells(values: Sequence[object]) -> list[str]:
    filled = max((at + 1 for at, value in enumerate(values) if value is not None), default=0)
    return list(map(_spelled, values[:filled]))


def _spelled(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
