"""Settling each CSV column's type from all of its cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.errors import RowError, SchemaError, SourceError
from ..._schema.dtypes import DType, dtype_name, is_string
from .csv_values import (
    BOOL,
    FLOAT64,
    INT64,
    READINGS,
    UNMARKED,
    Reading,
    comma_fits,
    fitting,
    misfits,
    plain_fits,
    values_of,
    without_marks,
)
from .features import string_buffers

# Codes with leading zeros and integers of many digits are text by design, and need no warning.
_CODE = r"^[-+]?[0-9]+$"
_AMOUNT = r"^(-?[$€£¥] ?-?[0-9][0-9.,]*|-?[0-9][0-9.,]* ?[$€£¥%])$"
_WIDE = 32


class Findings(NamedTuple):
    """What one piece shows of one column."""

    fits: frozenset[Reading]
    plain: bool  # Arrow could parse these cells as numbers directly.
    empty: int
    marks: int = 0


@dataclass
class Column:
    """What is known of a column so far, and then how it is read."""

    name: str
    declared: DType | None
    default: str | None
    candidates: frozenset[Reading]
    rows: int = 0
    empty: int = 0
    marks: int = 0
    text_bytes: int = 0
    plain: bool = True
    amounts: bool = False
    dtype: DType = str
    reading: Reading | None = None
    fill: Any = field(default=None, repr=False)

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
    def dated(self) -> bool:
        return self.declared is not None and not is_string(self.declared) and self.declared.kind == "M"

    @property
    def nullable(self) -> bool:
        return self.default is None and bool(self.empty or (self.marks and not is_string(self.dtype)))

    def examine(self, cells: Any, candidates: frozenset[Reading]) -> Findings:
        """Changes nothing, so may run on any thread. Beyond `candidates`, the findings say nothing."""
        if not candidates and not self.dated:
            return Findings(candidates, False, cells.null_count)
        if (fits := self._plain_fits(cells, candidates)) is not None:
            return Findings(fits, True, cells.null_count)
        values = without_marks(cells)
        marks = values.null_count - cells.null_count
        fits = self._plain_fits(values, candidates) if marks else None
        if fits is None and Reading("float64", ",") in candidates:
            fits = comma_fits(values)
        if fits is None or not fits & candidates:
            fits = fitting(values, candidates, self.declared is not None)
        return Findings(fits, False, cells.null_count, marks)

    def seems_plain(self, whole: bool) -> bool:
        candidates = self.candidates
        return self.plain and bool(candidates - {BOOL}) and (INT64 in candidates) == whole

    def _plain_fits(self, cells: Any, candidates: frozenset[Reading]) -> frozenset[Reading] | None:
        if INT64 not in candidates and FLOAT64 not in candidates:
            return None
        # A failing cast is slow, so a column of which nothing is known is first tried on a few cells.
        if BOOL in candidates and len(cells) > 32 and plain_fits(cells[:32]) is None:
            return None
        fits = plain_fits(cells)
        # A declared integer takes spellings that the quick way knows only as floats, such as 12.0.
        return fits if fits and {INT64, FLOAT64} & fits & candidates else None

    def add(self, cells: Any, found: Findings) -> tuple[int, str] | None:
        """Take in a piece. Returns the row and the cell, if one has just ended a run of numbers."""
        before, numbers = self.candidates, self.rows - self.empty - self.marks
        self.candidates = before & found.fits
        self.rows += len(cells)
        self.empty += found.empty
        self.marks += found.marks
        self.plain = self.plain and found.plain
        offsets = string_buffers(cells)[1]
        self.text_bytes += int(offsets[-1] - offsets[0])
        if self.candidates or not before:
            return None
        values, declared = without_marks(cells), self.declared is not None
        if not declared and not numbers and not found.fits and not _has_numbers(values):
            return None
        masks = [misfits(values, one, declared) for one in READINGS if one in before]
        wrong = min(masks, key=lambda mask: mask.true_count)
        row = pc.index(wrong, True).as_py()
        if not declared:
            self.amounts = not numbers and bool(
                pc.all(pc.match_substring_regex(values[:100], _AMOUNT)).as_py()
            )
            words = pc.and_not(wrong, pc.match_substring_regex(values, _CODE))
            numbers += len(values) - values.null_count - wrong.true_count
            if not words.true_count or numbers <= wrong.true_count:
                return None
            row = pc.index(words, True).as_py()
        return row, cells[row].as_py()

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
            blank = self.rows == self.empty + self.marks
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
        kinds = {one.kind for one in fitting(pa.array([self.default]), READINGS[:4], False)}
        kept = [one for one in readings if one.kind in kinds]
        return kept if kept or blank else readings

    def _default_value(self, where: str) -> Any:
        cells = pa.array([self.default])
        if is_string(self.dtype):
            return cells[0] if self.dtype is str else cells.cast(pa.binary())[0]
        # A default is written as Python writes it, or else as the file would.
        for reading in (Reading(self.reading.kind), self.reading) if self.reading else (None,):
            if reading is None or not misfits(cells, reading, declared=True).true_count:
                try:
                    return values_of(cells, reading, self.dtype)[0]
                except RowError:
                    break
        raise SchemaError(
            f"The default {self.default!r} does not fit the column {self.name!r} of {where}, which holds "
            f"{dtype_name(self.dtype)}. Change defaults (--defaults), or set its type in types (--types)."
        )

    @property
    def parsed_type(self) -> Any:
        """What to ask of Arrow's parser: numbers if it would get them right, and otherwise text."""
        direct = self.plain and self.reading in (INT64, FLOAT64) and self.dtype == self.reading.kind
        return pa.from_numpy_dtype(self.dtype) if direct else pa.string()

    def values(self, cells: Any) -> Any:
        """Raises `RowError` for a cell beyond the range of a declared type."""
        if self.dtype is bytes:
            cells = cells.cast(pa.binary())
        elif self.dtype is not str and cells.type == pa.string():
            cells = values_of(without_marks(cells) if self.marks else cells, self.reading, self.dtype)
        return cells.fill_null(self.fill) if self.default is not None and cells.null_count else cells

    def stored_bytes(self) -> float:
        """Roughly what its value takes in a record."""
        if is_string(self.dtype):
            return self.text_bytes / max(self.rows, 1) + 2
        if self.dtype.kind in "iu" and self.dtype.name != "uint64":
            return max(1.0, 0.5 * self.text_bytes / max(self.rows, 1)) + 2
        return 2 + (1 if self.reading == BOOL else int(self.dtype.itemsize))


def _has_numbers(cells: Any) -> bool:
    """A glance, which spares a column of words the search for its odd cell."""
    return bool(pc.match_substring_regex(cells.drop_null()[:100], "[0-9]|^(?i:true|false)$").true_count)


def examine_columns(columns: Sequence[Column], cells: Sequence[Any]) -> list[Findings]:
    """Candidates only shrink, so those seen here include all that are left when this piece is added."""
    found: dict[int, Findings] = {}
    # In a wide table the calls cost more than the cells, so columns that seem alike are examined as one.
    if len(columns) >= _WIDE:
        for whole in (True, False):
            alike = [at for at, column in enumerate(columns) if column.seems_plain(whole)]
            for start in range(0, len(alike), _WIDE):
                group = alike[start : start + _WIDE]
                fits = plain_fits(pa.concat_arrays([cells[at] for at in group]))
                # What fits all fits each. A column that would lose a candidate needs a look of its own.
                for at in group:
                    if (
                        fits is not None
                        and fits >= columns[at].candidates - {BOOL}
                        and cells[at].null_count < len(cells[at])
                    ):
                        found[at] = Findings(fits, True, cells[at].null_count)
    return [found.get(at) or one.examine(cells[at], one.candidates) for at, one in enumerate(columns)]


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
        "fraction or end the thousands. Pass decimal='.' or decimal=',' (--decimal), or keep it as text "
        f"with types={{{column.name!r}: 'str'}} (--types)."
    )
