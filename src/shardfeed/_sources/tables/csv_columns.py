"""Settling each CSV column's type from all of its cells.

A column starts with every way of reading it (`READINGS`) as a candidate, and each cell strikes out those that do not
fit it. The first that is left gives the type. If none is left, the column is text.

Cells are judged by their *shapes*, in which every digit but a leading zero is a 1. So `12.5` and `98.1` are both
`11.1`, and a million numbers need only a few looks. Where the digits matter, as near the limit of int64, the cells
themselves are read.

Text that may be numbers reads two ways, and gets a warning: a few stray words among many numbers, a decimal comma
that could be a list, and amounts with a currency or percent sign.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.errors import RowError, SchemaError, SourceError, listing, no_such_feature, warn
from ..._base.units import counted
from ..._schema.dtypes import DType, dtype_name, is_string
from . import csv_values as spelling
from .csv_values import BOOL, FLOAT64, INT64, READINGS, UNMARKED, CellReading, readings_of, values_of
from .features import ArrowData, string_buffers
from .options import CsvOptions, is_column_type

T = TypeVar("T")

# Codes with leading zeros and integers of many digits are text by design, and need no warning.
_CODE = re.compile("[-+]?[0-9]+([eE]0[0-9]+)?")
_AMOUNT = re.compile("-?[$€£¥] ?-?[0-9][0-9.,]*|-?[0-9][0-9.,]* ?[$€£¥%]|-?1{1,3}( [01]11)+([.,][01]+)?")
# Whether these fit depends on their digits: integers near a limit, and exponents.
_DIGITS_MATTER = re.compile(r"\D?(\d\D?){16,}|.*[eE]\+?\d{3,}")
_MOST_ODD_SHAPES = 50
_NUMBERS_FOR_EACH_STRAY = 20
_CELLS_AT_ONCE = 16_000


class CellFacts(NamedTuple):
    """What some cells show of their column."""

    fits: frozenset[CellReading]
    plain: bool = True  # Arrow could parse them as numbers directly.
    marks: bool = False  # Some are marks for a missing value, such as NA.
    values: bool = False  # Some are values.
    digits_matter: bool = False


@functools.lru_cache(4096)
def _facts_of_shape(shape: str | None, declared: bool) -> CellFacts:
    if shape is None:
        return CellFacts(frozenset(READINGS))
    if shape.lower() in spelling.USUAL_MARKS:
        return CellFacts(frozenset(READINGS), plain=False, marks=True)
    fits = readings_of(shape, declared)
    whole = any(one.kind != "float64" for one in fits)
    digits_matter = not declared and (whole or "e" in shape.lower()) and bool(_DIGITS_MATTER.fullmatch(shape))
    plain = re.fullmatch(r"-?\d+" if whole and declared else r"-?\d[-+.\deE]*", shape) is not None
    return CellFacts(fits, plain, False, True, digits_matter)


@dataclass
class CsvColumn:
    """What is known of a column so far, and then how it is read."""

    name: str
    declared: DType | None
    default: str | None
    candidates: frozenset[CellReading]
    stored: bool = False  # Whether `declared` is the type in the dataset that is appended to.
    beside: DType | None = None  # The type of a sheet's cells that are not text.
    rows: int = 0
    empty: int = 0
    marks: bool = False  # This and `plain` are as in `CellFacts`, for all cells so far.
    filled: bool = False  # Whether any cell is a value.
    text_bytes: int = 0
    plain: bool = True
    amounts: bool = False  # Whether it is text only because of currency signs or the like.
    # `settle` sets the rest.
    dtype: DType = str
    reading: CellReading | None = None
    fill: ArrowData = None

    @classmethod
    def start(cls, name: str, declared: DType | None, default: str | None, decimal: str | None) -> CsvColumn:
        readings = [one for one in READINGS if one in UNMARKED or decimal in (None, one.decimal)]
        if declared is not None:
            kind = "" if is_string(declared) else declared.kind
            wanted = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}.get(kind)
            readings = [one for one in readings if one.kind == wanted]
            if decimal == "," and wanted == "int64":
                readings.remove(INT64)  # It would take 12.0, with a point.
        return cls(name, declared, default, frozenset(readings))

    def start_with(self, dtype: DType) -> None:
        """Narrow the candidates for a sheet's column that has cells of this type already.

        Its text must fit beside them.
        """
        fitting = {"b": {"bool"}, "i": {"int64", "float64"}, "f": {"float64"}}
        kinds = () if is_string(dtype) else fitting.get(dtype.kind, ())
        self.candidates = frozenset(one for one in self.candidates if one.kind in kinds)
        self.beside = dtype

    @property
    def misfit_advice(self) -> str:
        if self.stored:
            return (
                "That is its type in the dataset. Fix the cell, name it in missing (--missing) if it marks a "
                "missing value, or convert the old and new files together with overwrite=True (--overwrite)."
            )
        return "Fix the cell, change types (--types), or name it in missing (--missing) if it marks a missing value."

    @property
    def is_used(self) -> bool:
        """Whether it has a cell, or the user has spoken of it."""
        return self.empty < self.rows or self.declared is not None or self.default is not None

    @property
    def nullable(self) -> bool:
        return self.default is None and bool(self.empty or (self.marks and not is_string(self.dtype)))

    def shapes(self, cells: ArrowData) -> ArrowData:
        kind = "" if self.declared is None or is_string(self.declared) else self.declared.kind
        return cells if kind == "b" else spelling.shapes_of(cells, all_zeros=kind in ("i", "u"))

    def _facts_of_shapes(
        self, cells: ArrowData, shapes: ArrowData, distinct: ArrowData
    ) -> Iterator[CellFacts]:
        """Judge each of the `distinct` shapes.

        It is lazy, since a column of words has many, and its first few settle it.
        """
        declared = self.declared is not None
        for start in range(0, len(distinct), _MOST_ODD_SHAPES):
            for shape in distinct[start : start + _MOST_ODD_SHAPES].to_pylist():
                found = _facts_of_shape(shape, declared)
                if found.digits_matter:
                    alike = cells.filter(pc.equal(shapes, shape))
                    # Among integers of one shape, the last in the alphabet is the largest.
                    largest = alike.to_pylist() if "e" in shape.lower() else [pc.max(alike).as_py()]
                    fits = found.fits.intersection(*(readings_of(one, False) for one in largest))
                    found = found._replace(fits=fits)
                yield found

    def examine(self, cells: ArrowData, shapes: ArrowData = None) -> CellFacts:
        """Say what some cells show. It changes nothing, so it may run on any thread.

        Candidates only shrink, so those that it starts from include all that will be left.
        """
        fits = self.candidates
        plain, marks, values = True, False, False
        if not fits:
            dtype = self.beside if self.declared is None else self.declared
            if dtype is None or is_string(dtype):
                return CellFacts(fits, False)
            unmarked = spelling.without_marks(cells).null_count
            return CellFacts(fits, False, unmarked > cells.null_count, unmarked < len(cells))
        if self.stored and _first_code(cells, self.declared) is not None:
            return CellFacts(frozenset())
        shapes = self.shapes(cells) if shapes is None else shapes
        for found in self._facts_of_shapes(cells, shapes, shapes.unique()):
            if not fits <= found.fits:
                fits &= found.fits
            plain = plain and found.plain
            marks = marks or found.marks
            values = values or found.values
            if not fits:
                break
        return CellFacts(fits, plain, marks, values)

    def add(self, cells: ArrowData, found: CellFacts) -> int | None:
        """Take in a section's cells. Give the row of a cell that has just ended a run of numbers, if one has."""
        before = self.candidates
        numbers = self.rows - self.empty if self.filled else 0
        self.candidates = before & found.fits
        self.rows += len(cells)
        self.empty += cells.null_count
        self.plain &= found.plain
        self.marks |= found.marks
        self.filled |= found.values
        offsets = string_buffers(cells)[1]
        self.text_bytes += int(offsets[-1] - offsets[0])
        return self._odd_row(cells, before, numbers) if before and not self.candidates else None

    def _odd_row(self, cells: ArrowData, fits: frozenset[CellReading], numbers: int) -> int | None:
        """Give the first cell that misfits a declared type, or else a stray word among numbers."""
        if self.stored and (code := _first_code(cells, self.declared)) is not None:
            return code
        shapes = self.shapes(cells)
        odd: dict[str, int] = {}  # The shapes that fit no candidate, and how often each comes.
        distinct, counts = shapes.value_counts().flatten()
        for shape, count, found in zip(
            distinct, counts, self._facts_of_shapes(cells, shapes, distinct), strict=True
        ):
            if fits & found.fits:
                fits &= found.fits
                if found.values:
                    numbers += count.as_py()
            elif len(odd) < _MOST_ODD_SHAPES:
                odd[shape.as_py()] = count.as_py()
            else:
                break
        if self.declared is not None:
            return int(pc.index(shapes, next(iter(odd))).as_py())
        self.amounts = all(map(_AMOUNT.fullmatch, odd))
        words = [shape for shape in odd if not _CODE.fullmatch(shape)]
        if self.amounts or not words or len(odd) == _MOST_ODD_SHAPES:
            return None
        strays = cells.filter(pc.is_in(shapes, pa.array(list(odd))))
        return int(pc.index(shapes, words[0]).as_py()) if is_stray(strays, numbers) else None

    @property
    def decimals(self) -> set[str]:
        """The decimal marks that would read it, if it needs one."""
        return set() if self.candidates & UNMARKED else {one.decimal for one in self.candidates}

    def settle(self, decimal: str | None, where: str) -> None:
        """Choose the type.

        `decimal` is the mark that this column uses, and None leaves one that needs a mark as text.
        """
        readings = [
            one for one in READINGS if one in self.candidates and (one in UNMARKED or one.decimal == decimal)
        ]
        if self.declared is not None:
            self.dtype, self.reading = self.declared, next(iter(readings), None)
        elif self.beside is not None and not self.candidates:
            self.dtype = str if self.filled else self.beside
        else:
            blank = not self.filled and self.beside is None
            if blank and self.default is None:
                readings = []
            if readings and self.default is not None:
                readings = self._with_default(readings, blank)
            self.reading = next(iter(readings), None)
            self.dtype = np.dtype(self.reading.kind) if self.reading else str
        if self.default is not None:
            self.fill = self._default_value(where)

    def _with_default(self, readings: list[CellReading], blank: bool) -> list[CellReading]:
        """Keep the readings that also hold the default.

        So a default of 0.5 makes a column of integers one of floats.
        """
        kinds = {one.kind for one in readings_of(self.default or "", False) & {*UNMARKED, FLOAT64}}
        kept = [one for one in readings if one.kind in kinds]
        return kept if kept or blank else readings

    def _default_value(self, where: str) -> ArrowData:
        cells = pa.array([self.default])
        if is_string(self.dtype):
            return cells[0] if self.dtype is str else cells.cast(pa.binary())[0]
        # A default is written as Python writes it, or else as the file would.
        for reading in (CellReading(self.reading.kind), self.reading) if self.reading else (None,):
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

    def parsed(self, cells: ArrowData) -> ArrowData:
        """Give cells of text in the column's type. One beyond the range of a declared type raises `RowError`."""
        if self.dtype is bytes:
            return cells.cast(pa.binary())
        if self.dtype is str or cells.type != pa.string():
            return cells
        return values_of(spelling.without_marks(cells) if self.marks else cells, self.reading, self.dtype)

    def with_default(self, values: ArrowData) -> ArrowData:
        return values.fill_null(self.fill) if self.default is not None and values.null_count else values

    def stored_bytes(self) -> float:
        """Estimate what one of its values takes in a record."""
        if is_string(self.dtype):
            return self.text_bytes / max(self.rows, 1) + 2
        if self.dtype.kind in "iu" and self.dtype.name != "uint64":
            return max(1.0, 0.5 * self.text_bytes / max(self.rows, 1)) + 2
        return 2 + (1 if self.reading == BOOL else int(self.dtype.itemsize))


def _first_code(cells: ArrowData, dtype: DType | None) -> int | None:
    """Give the row of the first cell that would lose something as a number, as 00123 would."""
    suspects = pc.match_substring_regex(cells, r"^([-+]?0\d|\+\d{7}|-?\d{16})\d*$")
    kind = "float64" if np.dtype(dtype).kind == "f" else None
    for row in pc.indices_nonzero(suspects).to_pylist():
        if not any(kind in (None, one.kind) for one in readings_of(cells[row].as_py(), False)):
            return int(row)
    return None


def is_stray(words: ArrowData, numbers: int) -> bool:
    """Say whether some words among numbers may be typing errors or marks. If not, the column is simply text."""
    if numbers >= _NUMBERS_FOR_EACH_STRAY * len(words):
        return True
    # One word such as `unknown` may well fill most of a column of numbers.
    is_mark = not re.search("[0-9]", words[0].as_py())
    return len(words.unique()) == 1 and numbers > (0 if is_mark else len(words))


def stray_warning(place: str, word: str, name: str) -> str:
    return (
        f"{place}: {word[:60]!r} is unlike the column's other values, so all of it is text. "
        "If that marks a missing value, name it in missing (--missing). If the row is a title, units or totals, "
        "see skip_rows (--skip-rows) and skip_footer (--skip-footer). To confirm text, pass "
        f"types={{{name!r}: 'str'}} (--types)."
    )


def start_columns(
    wanted: list[str], names: list[str], options: CsvOptions, stored: Mapping[str, DType], where: str
) -> list[CsvColumn]:
    """Start the `wanted` of a table's columns. `stored` has their types in a dataset that is appended to."""
    types = _by_name("types", options.types, names, where)
    defaults = _by_name("defaults", options.defaults, names, where)
    columns = []
    for name in wanted:
        is_stored = name not in types and name in stored and is_column_type(stored[name])
        dtype = stored[name] if is_stored else types.get(name)
        columns.append(CsvColumn.start(name, dtype, defaults.get(name), options.decimal))
        columns[-1].stored = is_stored
    return columns


def _by_name(option: str, given: Mapping[str | int, T], names: list[str], where: str) -> dict[str, T]:
    for key in given:
        if isinstance(key, int) and not 0 <= key < len(names):
            raise SchemaError(
                f"{option} (--{option}) has more entries than the {counted(len(names), 'column')} of {where}."
            )
        if not isinstance(key, int) and key not in names:
            raise SchemaError(f"{option} (--{option}): {no_such_feature(str(key), names, where)}")
    return {names[key] if isinstance(key, int) else key: value for key, value in given.items()}


def examine_columns(columns: Sequence[CsvColumn], cells: Sequence[ArrowData]) -> list[CellFacts]:
    """Examine one section of each column.

    Short ones get their shapes together, as the calls cost more than the cells.
    """
    rows = len(cells[0])
    shapes: dict[int, ArrowData] = {}
    alike = [at for at, column in enumerate(columns) if column.candidates and column.declared is None]
    step = 1 + _CELLS_AT_ONCE // (rows + 1)
    for group in (alike[start : start + step] for start in range(0, len(alike), step)):
        joined = spelling.shapes_of(pa.concat_arrays([cells[at] for at in group]), all_zeros=False)
        shapes |= {at: joined.slice(number * rows, rows) for number, at in enumerate(group)}
    return [column.examine(cells[at], shapes.get(at)) for at, column in enumerate(columns)]


def settle_columns(columns: Sequence[CsvColumn], decimal: str | None, delimiter: bytes, where: str) -> None:
    """Give each column its type, and warn of those that stay text though they may hold numbers."""
    # A column shows which mark the file uses if it has fractions that only one mark explains.
    shown = {
        mark
        for column in columns
        if len(column.decimals) == 1 and all(one.kind == "float64" for one in column.candidates)
        for mark in column.decimals
    }
    undecided = []
    for column in columns:
        marks = column.decimals
        mark: str | None = decimal or "."
        if decimal is None and marks and marks != {"."}:
            mark = _decimal_mark(column, shown, delimiter, where)
            if mark is None:
                undecided.append(column.name)
        column.settle(mark, where)
    if undecided:
        warn(
            f"{where}: {listing(map(repr, undecided))} stays text, though it may hold numbers written like "
            "1.234,5. If so, pass decimal=',' (--decimal ,). Pass decimal='.' to keep it as text."
        )
    if amounts := [column.name for column in columns if column.amounts and column.dtype is str]:
        warn(
            f"{where}: {listing(map(repr, amounts))} stays text, since its numbers have a currency or "
            f"percent sign, or spaces. Remove the signs, or give it a type: types={{{amounts[0]!r}: 'str'}} "
            "(--types) keeps the text, and 'float64' reads spaces between thousands."
        )


def _decimal_mark(column: CsvColumn, shown: set[str], delimiter: bytes, where: str) -> str | None:
    """Choose the mark of a column that a decimal comma would read, or None if it had better stay text.

    `shown` has the marks that the table's other columns prove. Where either mark could be meant, the user is asked.
    """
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
