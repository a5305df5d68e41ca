"""Reading a CSV of paths and labels, however it was saved."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._base.errors import SourceError, UsageError, listing
from ..._base.units import counted
from .names import named_as_image

_LABEL_HEADINGS = re.compile(r"(?:labels?|class|category|target|y)(?:[ _-]?(?:name|id|idx|index))?")
_PATH_HEADINGS = re.compile(r"(?:image|img|file)?[ _-]?(?:path|file|name)|image|img")
_ROWS_BEFORE_DATA = 20


class _Layout(NamedTuple):
    delimiter: str
    first_line: int
    first_image_line: int
    path_column: int
    heading: list[str]
    width: int
    path_exists: bool

    @property
    def merit(self) -> tuple[int, bool, bool]:
        """Names hold spaces, so a space is the delimiter only if that finds a file or an earlier row."""
        return -self.first_image_line, self.path_exists, self.width > 1 and self.delimiter != " "


def read_table(
    data: bytes, where: str, labels: Any, exists: Callable[[str], bool]
) -> Iterator[tuple[str, str | None]]:
    """Each row's path and label. `labels` names the label column, or is False for none."""
    data = _as_utf8(data, where)
    layouts = (_layout(data, where, delimiter, exists) for delimiter in ",;\t| ")
    layout = max(filter(None, layouts), key=lambda layout: layout.merit, default=None)
    if layout is None:
        raise SourceError(
            f"No cell in the first rows of {where} is the path of an image. "
            "Expected a CSV with a path and a label in each row."
        )
    column = None if labels is False else _label_column(layout, where, labels)
    for line, cells in _rows(data, where, layout.delimiter):
        if line < layout.first_line or cells == layout.heading:
            continue
        if len(cells) > layout.width:
            raise SourceError(
                f"{where}, line {line}: {counted(len(cells), 'cell')}, but {layout.width} were expected. "
                f"Put quotes around a cell that holds {layout.delimiter!r}."
            )
        cells += [""] * (layout.width - len(cells))
        path, label = cells[layout.path_column], None if column is None else cells[column]
        if not path or label == "":
            raise SourceError(
                f"{where}, line {line}: the {'label' if path else 'path'} is missing. Fill it in."
            )
        yield path, label and label.replace("\N{NO-BREAK SPACE}", " ")


def _as_utf8(data: bytes, where: str) -> bytes:
    if data.startswith(b"\x1f\x8b"):
        import gzip
        import zlib

        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise SourceError(f"{where} is a damaged gzip file ({error}). Fetch it again.") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-32" if data.startswith(codecs.BOM_UTF32_LE) else "utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.rstrip("\x1a").encode()
    raise SourceError(f"{where} is neither an image nor text. Save a list of paths and labels as CSV.")


def _rows(data: bytes, where: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, with their line numbers, without spare spaces and trailing empty cells."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip().strip("\ufeff\u200b") for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if any("\n" in cell for cell in cells) and any(map(_holds_rows, cells)):
                raise csv.Error("a quote is not closed")
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise SourceError(
            f"{where}, line {reader.line_num}: {error}. Check the quotes up to there."
        ) from None


def _holds_rows(cell: str) -> bool:
    """An open quote makes one cell of the rows that follow it."""
    return any(map(named_as_image, re.split(r"[,;|\s]+", cell.partition("\n")[2])))


def _layout(data: bytes, where: str, delimiter: str, exists: Callable[[str], bool]) -> _Layout | None:
    """The first row that names an image shows the columns. The data starts there, or after a heading."""
    above: list[tuple[int, list[str]]] = []
    rows = _rows(data, where, delimiter)
    for line, cells in itertools.islice(rows, _ROWS_BEFORE_DATA):
        existing = [n for n, cell in enumerate(cells) if cell and exists(cell)]
        if found := existing or [n for n, cell in enumerate(cells) if named_as_image(cell)]:
            # A title is shorter than the rows.
            full = [row for row in above if len(row[1]) >= min(len(cells), 2)]
            headings = [row for row in full if _is_heading(row[1])] or full[-1:]
            heading_line, heading = headings[-1] if headings else (line - 1, [])
            named = [n for n in found if n < len(heading) and _PATH_HEADINGS.fullmatch(heading[n].lower())]
            width = max(len(cells), len(heading))
            if width == 1 and not heading:
                width = len(next(rows, (0, cells))[1])  # The first row may only lack its label.
            return _Layout(
                delimiter, heading_line + 1, line, (named or found)[0], heading, width, bool(existing)
            )
        above.append((line, cells))
    return None


def _is_heading(cells: list[str]) -> bool:
    return any(
        _PATH_HEADINGS.fullmatch(cell.lower()) or _LABEL_HEADINGS.fullmatch(cell.lower()) for cell in cells
    )


def _label_column(layout: _Layout, where: str, wanted: str | None) -> int | None:
    heading = [cell.lower() for cell in layout.heading] + [""] * (layout.width - len(layout.heading))
    if wanted is not None:
        if wanted.lower() not in heading:
            raise UsageError(f"{where} has no column {wanted!r}. It has: {listing(layout.heading)}.")
        return heading.index(wanted.lower())
    others = [n for n in range(layout.width) if n != layout.path_column]
    if layout.heading:
        # pandas writes its row numbers under an empty heading.
        others = [n for n in others if n > 0 or heading[n] not in ("", "unnamed: 0")]
        exact = [n for n in others if heading[n] == "label"]
        others = exact or [n for n in others if _LABEL_HEADINGS.fullmatch(heading[n])] or others
    if len(others) > 1:
        found = (
            f"the columns {listing(layout.heading)}" if layout.heading else f"{layout.width} unnamed columns"
        )
        raise SourceError(
            f"{where} has {found}, and it is unclear which holds the labels. "
            "Head that one 'label', or name it with labels= (--labels)."
        )
    return others[0] if others else None
