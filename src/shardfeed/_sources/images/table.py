"""Which columns of a table hold the paths of images, their labels and their masks.

The first row with a cell that names an image shows the column of paths. The heading is the row above with a usual
word, such as `path` or `label`. The labels are in the only other column, or else in the one with a usual heading.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..._base.errors import SourceError, UsageError, listing, warn
from ..._base.units import MiB, counted
from ..._storage.files import File
from ..tables.csv_dialect import Dialect, Row
from ..tables.csv_layout import first_rows
from ..tables.options import CsvOptions
from ..tables.text import TextFault
from ..tables.workbook import csv_text
from .annotations import refuse_boxes
from .found import ListedItem
from .names import named_as_image

LABEL_HEADINGS = re.compile(r"(?:labels?|class|category|target|y)(?:[ _-]?(?:name|id|idx|index))?")
_PATH_HEADINGS = re.compile(r"(?:image|img|file)?[ _-]?(?:path|file|name|id)|image|img")
_MASK_HEADINGS = re.compile(r".*(mask|seg|label|annotation|target|truth|gt).*")
_ROWS_BEFORE_DATA = 20
# Tables often hold ids, which are the files' names without one of these.
_ENDINGS = ("", ".jpg", ".png", ".jpeg", ".JPG", ".JPEG", ".PNG", ".tif", ".tiff", ".webp", ".bmp")


class _TableLayout(NamedTuple):
    """One way to read a table of images: its delimiter, where its rows start, and what its columns hold."""

    dialect: Dialect
    start: int
    # Names hold spaces, so a space separates cells only if that finds an earlier row or a file.
    score: tuple[int, bool]
    path_column: int
    heading: list[str]
    width: int
    ending: str
    mask_column: int | None


def read_table(
    file: File, labels: object, exists: Callable[[str], bool], select: Sequence[str] | None
) -> Iterator[ListedItem]:
    """Give an entry for each row. `labels` names the label column, or is False for none."""
    text = csv_text(file)
    samples = [first_rows(text, CsvOptions(file.path, delimiter=one)) for one in (None, "space")]
    for ending in _ENDINGS:
        layouts = filter(None, (_layout(*sample, exists, ending) for sample in samples))
        if layout := max(layouts, key=lambda layout: layout.score, default=None):
            break
    else:
        problem = f"No cell in the first rows of {file.path} is the path of an image."
        raise SourceError(
            problem,
            "Each row needs a path and a label. For ids without an extension, pass their folder as root= (--root).",
        )
    if layout.ending and layout.heading and not any(map(_is_heading, layout.heading)):
        warn(
            f"The rows of {file.path} up to {listing(layout.heading, 6)} name no file, and are taken for its "
            "header. If they are data, restore their images. If not, head the column of ids 'id'."
        )
    if select is None:
        refuse_boxes(layout.heading, file.path)
    column = None if labels is False else _label_column(layout, file.path, labels)
    for offset, data in text.sections(layout.start, MiB, layout.dialect.last_row_end):
        try:
            for row in layout.dialect.rows(data):
                if (cells := _cells(row)) and cells != layout.heading:
                    yield _entry(layout, row.line, cells, column)
        except TextFault as fault:
            raise text.error(offset, fault) from None


def _cells(row: Row) -> list[str]:
    cells = [cell.strip("\ufeff\u200b\x1a") for cell in row.cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _entry(layout: _TableLayout, line: int, cells: list[str], column: int | None) -> ListedItem:
    # An open quote makes one cell of the rows that follow it.
    later = [cell.partition("\n")[2] for cell in cells if "\n" in cell]
    if later and any(map(named_as_image, re.split(r"[,;|\s]+", " ".join(later)))):
        raise TextFault(line, "a quote is not closed.", "Close it.")
    if any("\0" in cell for cell in cells):
        raise TextFault(line, "a cell holds a zero byte.", "Save the table again.")
    if len(cells) > layout.width:
        advice = f"Put quotes around a cell that holds {layout.dialect.delimiter.decode()!r}."
        raise TextFault(line, f"{counted(len(cells), 'cell')}, but {layout.width} were expected.", advice)
    cells += [""] * (layout.width - len(cells))
    path, label = cells[layout.path_column], None if column is None else cells[column]
    mask = None if layout.mask_column is None else cells[layout.mask_column]
    for what, cell in {"path": path, "label": label, "mask": mask}.items():
        if cell == "":
            raise TextFault(line, f"the {what} is missing.", "Fill it in.")
    return ListedItem(path + layout.ending, label and label.replace("\N{NO-BREAK SPACE}", " "), mask)


def _layout(
    dialect: Dialect, rows: list[Row], exists: Callable[[str], bool], ending: str
) -> _TableLayout | None:
    """Find the columns from the first row that names an image. The data starts there, or after a heading."""
    table = [_cells(row) for row in rows[:_ROWS_BEFORE_DATA]]
    for at, cells in enumerate(table):
        existing = [n for n, cell in enumerate(cells) if cell and exists(cell + ending)]
        if found := existing or [n for n, cell in enumerate(cells) if named_as_image(cell)]:
            top = _heading_row(rows, table, at)
            start = rows[at].start if top is None else rows[top].end
            heading = [] if top is None else table[top]
            if top is not None and _is_data(heading, found[0], table[at:], exists):
                start, heading = rows[top].start, []
            named = [n for n in found if n < len(heading) and _PATH_HEADINGS.fullmatch(heading[n].lower())]
            path_column = (named or found)[0]
            # A first row of one cell may only lack its label.
            width = max(len(cells), len(heading), len(table[at : at + 2][-1]) if len(cells) == 1 else 0)
            score = -rows[at].line, bool(existing)
            mask_column = _mask_column(cells, heading, path_column)
            return _TableLayout(dialect, start, score, path_column, heading, width, ending, mask_column)
    return None


def _heading_row(rows: list[Row], table: list[list[str]], at: int) -> int | None:
    """Give the last row above `at` with a usual heading, or else the first of the full rows just above it."""
    full = [n for n in range(at) if len(table[n]) >= min(len(table[at]), 2)]  # A title is shorter.
    if known := [n for n in full if any(map(_is_heading, table[n]))]:
        return known[-1]
    top = full[-1] if full else None
    while top and top - 1 in full and rows[top - 1].line == rows[top].line - 1:
        top -= 1
    return top


def _is_data(cells: list[str], column: int, below: list[list[str]], exists: Callable[[str], bool]) -> bool:
    """Say whether a row that names no image is one like those below, whose path is empty or wrong."""
    if any(map(_is_heading, cells)):
        return False
    path = cells[column] if column < len(cells) else ""
    recurs = any(cell and cell == other for row in below for cell, other in zip(cells, row, strict=False))
    return recurs or not path or any(exists(path + ending) for ending in _ENDINGS)


def _mask_column(cells: list[str], heading: list[str], path_column: int) -> int | None:
    """Find the column of masks. A second picture is a mask if it is headed as one, or if the table has no headings."""
    for n, cell in enumerate(cells):
        is_second = named_as_image(cell) and not cells[path_column].endswith(cell)
        if is_second and (n >= len(heading) or _MASK_HEADINGS.fullmatch(heading[n].lower())):
            return n
    return None


def _is_heading(cell: str) -> bool:
    return bool(_PATH_HEADINGS.fullmatch(cell.lower()) or LABEL_HEADINGS.fullmatch(cell.lower()))


def _label_column(layout: _TableLayout, where: str, wanted: object) -> int | None:
    heading = [cell.lower() for cell in layout.heading] + [""] * (layout.width - len(layout.heading))
    if isinstance(wanted, str):
        if wanted.lower() not in heading:
            raise UsageError(f"{where} has no column {wanted!r}. It has: {listing(layout.heading)}.")
        return heading.index(wanted.lower())
    others = [n for n in range(layout.width) if n not in (layout.path_column, layout.mask_column)]
    if layout.heading:
        # pandas writes its row numbers under an empty heading. Beside an `x`, a `y` is a coordinate.
        others = [n for n in others if n > 0 or heading[n] not in ("", "unnamed: 0")]
        usual = [n for n in others if LABEL_HEADINGS.fullmatch(heading[n])]
        usual = [n for n in usual if heading[n] != "y" or all(heading[other] != "x" for other in others)]
        others = [n for n in others if heading[n] == "label"] or usual or others
    if len(others) > 1:
        found = (
            f"the columns {listing(layout.heading)}" if layout.heading else f"{layout.width} unnamed columns"
        )
        raise SourceError(
            f"{where} has {found}, and it is unclear which holds the labels.",
            "Head that one 'label', or name it with labels= (--labels).",
        )
    return others[0] if others else None
