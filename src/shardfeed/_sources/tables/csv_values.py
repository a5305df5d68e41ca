"""What the cells of a CSV column can mean, and their values once one meaning is settled."""

from __future__ import annotations

import bisect
import functools
import math
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._arrays import Array
from ..._base.errors import RowError
from ..._schema.dtypes import DType, dtype_name
from .features import ArrowData, string_buffers

SHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
# In a column of numbers these, in any case, can only mean a missing cell. In text they may be real: NA is Namibia.
USUAL_MARKS = ("na", "n/a", "<na>", "null", "none", "\\n", "?", *map(str.lower, SHEET_ERRORS))
EXACT_IN_FLOAT = 2**53

_LONGEST_INTEGER = 21  # No integer of 64 bits has more characters, with its sign.
_MINUS_SIGN = "\u2212"
_GROUP_SPACES = "'\u00a0\u202f"
_NOT_FINITE = "[-+]?(?i:nan|inf|infinity)"


class CellReading(NamedTuple):
    """One way to read a column. `grouped` numbers may have a mark between their thousands."""

    kind: str  # "bool", "int64", "uint64" or "float64"
    decimal: str = "."
    grouped: bool = False


BOOL, INT64, UINT64, FLOAT64 = (CellReading(kind) for kind in ("bool", "int64", "uint64", "float64"))
# These are in order of preference. The first three need no decimal mark.
READINGS = (
    INT64,
    UINT64,
    BOOL,
    FLOAT64,
    CellReading("float64", ","),
    *(CellReading(kind, decimal, True) for kind in ("int64", "float64") for decimal in ".,"),
)
UNMARKED = frozenset(READINGS[:3])


def _group_marks(reading: CellReading) -> str:
    """Give the marks that may stand between thousands, apart from a plain space."""
    return ("." if reading.decimal == "," else ",") + _GROUP_SPACES


@functools.cache
def _pattern(reading: CellReading, declared: bool) -> re.Pattern[str]:
    """Give the cells that a reading takes. In a column `declared` numeric, `007` is a number and `12.0` an integer."""
    if reading == BOOL:
        return re.compile("(?i)true|false|yes|no|t|f|y|n|1|0" if declared else "(?i)true|false")
    point = re.escape(reading.decimal)
    whole = "[0-9]+" if declared else "0|[1-9][0-9]*"
    if reading.grouped:
        marks = _group_marks(reading) + (" " if declared else "")
        whole += f"|[1-9][0-9]{{0,2}}([{marks}][0-9]{{3}})+"
    if reading.kind == "float64":
        number = f"(({whole})({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?"
        return re.compile(f"[-+{_MINUS_SIGN}]?{number}|{_NOT_FINITE}")
    # Three zeros may be thousands, so are left to the readings that must agree on a decimal mark.
    zeros = "0*" if reading.grouped else "(0{0,2}|0{4,})"
    fraction = f"({point}{zeros})?" if declared else ""
    return re.compile(f"[-+{_MINUS_SIGN}]?({whole}){fraction}")


def readings_of(cell: str, declared: bool) -> frozenset[CellReading]:
    """Give the readings that take a cell. Those that were not asked for must give its value exactly."""
    fits = (one for one in READINGS if _pattern(one, declared).fullmatch(cell))
    return frozenset(one for one in fits if declared or one == BOOL or _is_exact(cell, one))


def _is_exact(cell: str, reading: CellReading) -> bool:
    # A plus before many digits starts a telephone number, and no program writes the exponent of 12e03.
    if re.fullmatch(r"\+[0-9]{7,}|[0-9]+[eE]0[0-9]+", cell):
        return False
    text = re.sub(f"[{_group_marks(reading)}+]", "", cell)
    text = text.replace(",", ".").replace(_MINUS_SIGN, "-")
    if not text.lstrip("-").isdigit():
        return text[-1].isalpha() or not math.isinf(float(text))
    if len(text) > _LONGEST_INTEGER or (reading == UINT64 and text[0] == "-"):
        return False
    if reading.kind == "float64":
        return abs(int(text)) <= EXACT_IN_FLOAT
    return bool(np.iinfo(reading.kind).min <= int(text) <= np.iinfo(reading.kind).max)


def shapes_of(cells: ArrowData, all_zeros: bool) -> ArrowData:
    """Give the cells with a 1 for every digit but a zero that leads others: `-20.05` becomes `-11.01`.

    A column of numbers has few shapes. `all_zeros` keeps every zero where there are decimal marks, so that `12.00`
    still shows as a whole number.
    """
    data, offsets = string_buffers(cells)
    digits, zeros = data - np.uint8(ord("0")) < 10, data == ord("0")
    if not all_zeros or not ((data == ord(".")) | (data == ord(","))).any():
        leading = np.concatenate([[True], ~digits])
        leading[offsets.astype(np.intp)] = True
        zeros &= leading[:-1]
    # Where `replaced` is 1, subtracting a byte's distance from "1" leaves that digit.
    replaced = (digits ^ zeros).view(np.uint8)
    return _with_bytes(cells, data - (data - np.uint8(ord("1"))) * replaced)


def _with_bytes(cells: ArrowData, data: Array) -> ArrowData:
    buffers = [*cells.buffers()[:2], pa.py_buffer(data)]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, cells.null_count, cells.offset)


def without_marks(cells: ArrowData) -> ArrowData:
    marked = pc.is_in(pc.ascii_lower(cells), pa.array(USUAL_MARKS))
    return pc.if_else(marked, pa.scalar(None, pa.string()), cells) if marked.true_count else cells


def _normalised(cells: ArrowData, reading: CellReading) -> ArrowData:
    """Respell numbers as Arrow parses them: with a decimal point, and without marks between thousands."""
    text = string_buffers(cells)[0].tobytes()
    groups = _group_marks(reading) + " " if reading.grouped else ""
    for old, new in [*((mark, "") for mark in groups), (_MINUS_SIGN, "-"), ("+", "")]:
        if old.encode() in text:
            cells = pc.replace_substring(cells, old, new)
    if reading.decimal == ".":
        return cells
    data = string_buffers(cells)[0]
    return _with_bytes(cells, data + (data == ord(",")) * np.uint8(ord(".") - ord(",")))


def values_of(cells: ArrowData, reading: CellReading | None, dtype: DType) -> ArrowData:
    """Give cells that fit `reading`, or dates if that is None, as an Arrow array of `dtype`, or raise `RowError`."""
    kind = pa.from_numpy_dtype(dtype)

    def convert(some: ArrowData) -> ArrowData:
        if reading is None:
            return _dates(some, kind)
        if reading == BOOL:
            return pc.match_substring_regex(some, "^[tTyY1]")
        some = _normalised(some, reading)
        if np.dtype(dtype).kind != "f":
            try:
                return some.cast(kind)
            except pa.ArrowInvalid:
                return pc.replace_substring_regex(some, r"\.0*$", "").cast(kind)
        values = some.cast(pa.float64()).cast(kind)
        infinite = pc.is_inf(values.cast(pa.float64()))
        if infinite.true_count and pc.match_substring_regex(some.filter(infinite), "[0-9]").true_count:
            raise pa.ArrowInvalid("overflow")
        return values

    def fails(count: int) -> bool:
        try:
            convert(cells[: count + 1])
        except pa.ArrowInvalid:
            return True
        return False

    try:
        return convert(cells) if len(cells) else pa.nulls(0, kind)
    except pa.ArrowInvalid:
        row = bisect.bisect_left(range(len(cells)), True, key=fails)
        spelling = " Write dates as 2024-01-31 and times as 2024-01-31 12:30:00." if reading is None else ""
        raise RowError(
            row, f"{cells[row].as_py()[:60]!r} does not fit {dtype_name(dtype)}.{spelling}"
        ) from None


def _dates(cells: ArrowData, kind: ArrowData) -> ArrowData:
    zoned = (
        pa.types.is_timestamp(kind) and pc.match_substring_regex(cells, r":\d\d.*(Z|[-+][\d:]+)$").true_count
    )
    return cells.cast(pa.timestamp(kind.unit, "UTC")).cast(kind) if zoned else cells.cast(kind)
