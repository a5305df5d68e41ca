"""Settling each CSV column's type from all of its cells."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.errors import RowError, SchemaError, SourceError
from ..._schema.dtypes import DType, dtype_name, is_string
from . import csv_values as spelling
from .csv_values import BOOL, FLOAT64, INT64, READINGS, UNMARKED, Reading, readings_of, values_of
from .features import ArrowData, string_buffers

# Codes with leading zeros and integers of many digits are text by design, and need no warning.
_CODE = re.compile("[-+]?[0-9]+([eE]0[0-9]+)?")
_AMOUNT = re.compile("-?[$€£¥] ?-?[0-9][0-9.,]*|-?[0-9][0-9.,]* ?[$€£¥%]|-?1{1,3}( [01]11)+([.,][01]+)?")
# Whether these fit depends on their digits: integers near a limit, and exponents.
_DELICATE = re.compile(r"\D?(\d\D?){16,}|.*[eE]\+?\d{3,}")
_MOST_ODD_SHAPES = 50
_CELLS_AT_ONCE = 16_000


class Findings(NamedTuple):
    """What some cells show of their column."""

    fits: frozenset[Reading]
    plain: bool = True  # Arrow could parse them as numbers directly.
    marks: bool = False
    values: bool = False
    delicate: bool = False


@functools.lru_cache(4096)
def _findings(shape: str | None, declared: bool) -> Findings:
    if shape is None:
        return Findings(frozenset(READINGS))
    if shape.lower() in spelling.USUAL_MARKS:
        return Findings(frozenset(READINGS), plain=False, marks=True)
    fits = readings_of(shape, declared)
    whole = any(one.kind != "float64" for one in fits)
    delicate = not declared and (whole or "e" in shape.lower()) and bool(_DELICATE.fullmatch(shape))
    plain = re.fullmatch(r"-?\d+" if whole and declared else r"-?\d[-+.\deE]*", shape) is not None
    return Findings(fits, plain, False, True, delicate)


@dataclass
class Column:
    """What is known of a column so far, and then how it is read."""

    name: str
    declared: DType | None
    default: str | None
    candidates: frozenset[Reading]
    rows: int = 0
    empty: int = 0
    marks: bool = False
    filled: bool = False
    text_bytes: int = 0
    plain: bool = True
    amounts: bool = False
    dtype: DType = str
    reading: Reading | None = None
    fill: ArrowData = None

    @classmethod
    def start(cls, name: str, declared: DType | None, default: str | None, decimal: str | None) -> Column:
        readings = [one for one in READINGS if one in UNMARKED or decimal in (None, one.decimal)]
        if declared is not None:
            kind = "" if is_string(declared) else declared.kind
            wanted = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}.get(kind)
            readings = [one for one in readings if one.kind == wanted]
            if decimal == "," and wanted == "int64":
                readings.remove(INT64)  # It would take 12.0, with a point.
        return cls(name, declared, default, frozenset(readings))

    @property
    def nullable(self) -> bool:
        return self.default is None and bool(self.empty or (self.marks and not is_string(self.dtype)))

    def shapes(self, cells: ArrowData) -> ArrowData:
        kind = "" if self.declared is None or is_string(self.declared) else self.declared.kind
        return cells if kind == "b" else spelling.shapes_of(cells, all_zeros=kind in ("i", "u"))

    def _each(self, cells: ArrowData, shapes: ArrowData, distinct: ArrowData) -> Iterator[Findings]:
        """Lazily, since a column of words has a shape for every word, and its first few settle it."""
        declared = self.declared is not None
        for start in range(0, len(distinct), _MOST_ODD_SHAPES):
            for shape in distinct[start : start + _MOST_ODD_SHAPES].to_pylist():
                if (found := _findings(shape, declared)).delicate:
                    alike = cells.filter(pc.equal(shapes, shape))
                    # Among integers of one shape, the last in the alphabet is the largest.
                    largest = alike.to_pylist() if "e" in shape.lower() else [pc.max(alike).as_py()]
                    found = Findings(
                        found.fits.intersection(*(readings_of(one, False) for one in largest)), *found[1:]
                    )
                yield found

    def examine(self, cells: ArrowData, shapes: ArrowData = None) -> Findings:
        """Changes nothing, so may run on any thread: candidates only shrink, and those seen here include the rest."""
        fits, plain, marks, values = self.candidates, True, False, False
        if not fits:
            dated = self.declared is not None and not is_string(self.declared)
            return Findings(
                fits, False, dated and spelling.without_marks(cells).null_count > cells.null_count
            )
        shapes = self.shapes(cells) if shapes is None else shapes
        for found in self._each(cells, shapes, shapes.unique()):
            fits, plain = fits if fits <= found.fits else fits & found.fits, plain and found.plain
            marks, values = marks or found.marks, values or found.values
            if not fits:
                break
        return Findings(fits, plain, marks, values)

    def add(self, cells: ArrowData, found: Findings) -> int | None:
        """Take in a piece. Returns the row of a cell that has just ended a run of numbers, if one has."""
        before, numbers = self.candidates, (self.rows - self.empty) * self.filled
        self.candidates = before & found.fits
        self.rows += len(cells)
        self.empty += cells.null_count
        self.plain &= found.plain
        self.marks |= found.marks
        self.filled |= found.values
        offsets = string_buffers(cells)[1]
        self.text_bytes += int(offsets[-1] - offsets[0])
        return self._odd_row(cells, before, numbers) if before and not self.candidates else None

    def _odd_row(self, cells: ArrowData, fits: frozenset[Reading], numbers: int) -> int | None:
        """None for a column that is text anyway: one with more words than numbers, and not just one word."""
        shapes, odd = self.shapes(cells), dict[str, int]()
        distinct, counts = shapes.value_counts().flatten()
        for shape, count, found in zip(distinct, counts, self._each(cells, shapes, distinct), strict=True):
            if fits & found.fits:
                fits, numbers = fits & found.fits, numbers + count.as_py() * found.values
            elif len(odd) < _MOST_ODD_SHAPES:
                odd[shape.as_py()] = count.as_py()
            else:
                break
        if self.declared is None:
            self.amounts = all(map(_AMOUNT.fullmatch, odd))
            words = [shape for shape in odd if not _CODE.fullmatch(shape)]
            lone = len(odd) == 1 and not re.search("[0-9]", next(iter(odd)))
            many = numbers > sum(odd.values())
            if self.amounts or not words or not (many or (numbers and lone)):
                return None
            return int(pc.index(shapes, words[0]).as_py())
        return int(pc.index(shapes, next(iter(odd))).as_py())

    @property
    def decimals(self) -> set[str]:
        """The decimal marks that would read it, if it needs one."""
        return set() if self.candidates & UNMARKED else {one.decimal for one in self.candidates}

    def settle(self, decimal: str | None, where: str) -> None:
        """`decimal` is the mark that this column uses; None leaves one that needs a mark as text."""
        readings = [
            one for one in READINGS if one in self.candidates and (one in UNMARKED or one.decimal == decimal)
        ]
        if self.declared is not None:
            self.dtype, self.reading = self.declared, next(iter(readings), None)
        else:
            blank = not self.filled
            if blank and self.default is None:
                readings = []
            if readings and self.default is not None:
                readings = self._with_default(readings, blank)
            self.reading = next(iter(readings), None)
            self.dtype = np.dtype(self.reading.kind) if self.reading else str
        if self.default is not None:
            self.fill = self._default_value(where)

    def _with_default(self, readings: list[Reading], blank: bool) -> list[Reading]:
        """A default of 0.5 makes a column of integers one of floats."""
        kinds = {one.kind for one in readings_of(self.default or "", False) & {*READINGS[:4]}}
        kept = [one for one in readings if one.kind in kinds]
        return kept if kept or blank else readings

    def _default_value(self, where: str) -> ArrowData:
        cells = pa.array([self.default])
        if is_string(self.dtype):
            return cells[0] if self.dtype is str else cells.cast(pa.binary())[0]
        # A default is written as Python writes it, or else as the file would.
        for reading in (Reading(self.reading.kind), self.reading) if self.reading else (None,):
            if reading is None or reading in readings_of(self.default or "", True):
                try:
                    return values_of(cells, reading, self.dtype)[0]
                except RowError:
                    break
        raise SchemaError(
            f"The default {self.default!r} does not fit the column {self.name!r} of {where}, which holds "
            f"{dtype_name(self.dtype)}.",
            "Change defaults (--defaults), or set its type in types (--types).",
        )

    @property
    def parsed_type(self) -> ArrowData:
        """What to ask of Arrow's parser: numbers if it would get them right, and otherwise text."""
        direct = self.plain and self.reading in (INT64, FLOAT64) and self.dtype == self.reading.kind
        return pa.from_numpy_dtype(self.dtype) if direct else pa.string()

    def values(self, cells: ArrowData) -> ArrowData:
        """Raises `RowError` for a cell beyond the range of a declared type."""
        if self.dtype is bytes:
            cells = cells.cast(pa.binary())
        elif self.dtype is not str and cells.type == pa.string():
            cells = values_of(
                spelling.without_marks(cells) if self.marks else cells, self.reading, self.dtype
            )
        return cells.fill_null(self.fill) if self.default is not None and cells.null_count else cells

    def stored_bytes(self) -> float:
        """Roughly what its value takes in a record."""
        if is_string(self.dtype):
            return self.text_bytes / max(self.rows, 1) + 2
        if self.dtype.kind in "iu" and self.dtype.name != "uint64":
            return max(1.0, 0.5 * self.text_bytes / max(self.rows, 1)) + 2
        return 2 + (1 if self.reading == BOOL else int(self.dtype.itemsize))


def examine_columns(columns: Sequence[Column], cells: Sequence[ArrowData]) -> list[Findings]:
    """In a wide table the calls cost more than the cells, so short columns get their shapes together."""
    rows, shapes = len(cells[0]), dict[int, ArrowData]()
    alike = [at for at, column in enumerate(columns) if column.candidates and column.declared is None]
    step = 1 + _CELLS_AT_ONCE // (rows + 1)
    for group in (alike[start : start + step] for start in range(0, len(alike), step)):
        joined = spelling.shapes_of(pa.concat_arrays([cells[at] for at in group]), all_zeros=False)
        shapes |= {at: joined.slice(number * rows, rows) for number, at in enumerate(group)}
    return [column.examine(cells[at], shapes.get(at)) for at, column in enumerate(columns)]


def settle_columns(columns: Sequence[Column], decimal: str | None, delimiter: bytes, where: str) -> list[str]:
    """Give each column its type. Returns those left as text that a decimal comma would make numbers."""
    # A column shows which mark the file uses if it has fractions that only one mark explains.
    shown = {
        mark
        for column in columns
        if len(column.decimals) == 1 and all(one.kind == "float64" for one in column.candidates)
        for mark in column.decimals
    }
    doubtful = []
    for column in columns:
        marks = column.decimals
        mark: str | None = decimal or "."
        if decimal is None and marks and marks != {"."}:
            mark = _decimal_mark(column, shown, delimiter, where)
            doubtful += [column.name] if mark is None else []
        column.settle(mark, where)
    return doubtful


def _decimal_mark(column: Column, shown: set[str], delimiter: bytes, where: str) -> str | None:
    """For a column that a decimal comma would read. None if it had better stay text."""
    commas = shown == {","} and delimiter != b","
    points = FLOAT64 in column.candidates
    if column.decimals == {","}:
        if commas or (delimiter == b";" and not shown):
            return ","
        # Between commas, or beside decimal points, `1,5` may as well be a list.
        if column.declared is None:
            return None
        if np.dtype(column.declared).kind == "f":
            return ","
    elif commas:
        return ","
    elif shown == {"."} or (points and (delimiter == b"," or (delimiter != b";" and not shown))):
        return "."
    example = "1.234" if points or column.decimals == {","} else "1,234"
    raise SourceError(
        f"{where}, column {column.name!r}: its numbers are written like {example}, whose mark may start a "
        "fraction or end the thousands.",
        "Pass decimal='.' or decimal=',' (--decimal), or keep it as text "
        f"with types={{{column.name!r}: 'str'}} (--types).",
    )
