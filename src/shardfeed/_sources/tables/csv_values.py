"""What the cells of a CSV column can mean, and their values once one meaning is settled."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.errors import RowError
from ..._schema.dtypes import DType, dtype_name
from .features import string_buffers

# In a column of numbers these can only mean a missing cell. In text they may be real: NA is Namibia.
USUAL_MARKS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N", "?")
EXACT_IN_FLOAT = 2**53

_MINUS_SIGN = "\u2212"
_GROUP_SPACES = "'\u00a0\u202f"
_NOT_FINITE = "[-+]?(?i:nan|inf|infinity)"


class Reading(NamedTuple):
    """One way to read a column. `grouped` numbers may have a mark between their thousands."""

    kind: str  # "bool", "int64", "uint64" or "float64"
    decimal: str = "."
    grouped: bool = False


BOOL, INT64, UINT64, FLOAT64 = (Reading(kind) for kind in ("bool", "int64", "uint64", "float64"))
# In order of preference. The first three need no decimal mark.
READINGS = (
    INT64,
    UINT64,
    BOOL,
    FLOAT64,
    Reading("float64", ","),
    *(Reading(kind, decimal, True) for kind in ("int64", "float64") for decimal in ".,"),
)
UNMARKED = frozenset(READINGS[:3])
_FLOATS = frozenset(reading for reading in READINGS if reading.kind == "float64")
_INTEGERS = frozenset(READINGS) - {BOOL}
_POINTED = frozenset(reading for reading in _FLOATS if reading.decimal == ".")
_POINT_GROUPED = frozenset(reading for reading in READINGS if reading.grouped and reading.decimal == ",")


@functools.cache
def _pattern(reading: Reading, declared: bool) -> str:
    """Where the user has `declared` a column numeric, `007` is a number and `12.0` an integer."""
    if reading == BOOL:
        return "^(?i:true|false|yes|no|t|f|y|n|1|0)$" if declared else "^(?i:true|false)$"
    point = re.escape(reading.decimal)
    whole = "[0-9]+" if declared else "0|[1-9][0-9]*"
    if reading.grouped:
        whole += f"|[1-9][0-9]{{0,2}}([{'.' if reading.decimal == ',' else ','}{_GROUP_SPACES}][0-9]{{3}})+"
    if reading.kind != "float64":
        # Three zeros may be thousands, so are left to the readings that must agree on a decimal mark.
        zeros = "0*" if reading.grouped else "(0{0,2}|0{4,})"
        return f"^[-+{_MINUS_SIGN}]?({whole})" + (f"({point}{zeros})?$" if declared else "$")
    return f"^([-+{_MINUS_SIGN}]?(({whole})({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?|{_NOT_FINITE})$"


def without_marks(cells: Any) -> Any:
    marked = pc.is_in(cells, pa.array(USUAL_MARKS))
    return pc.if_else(marked, pa.scalar(None, pa.string()), cells) if marked.true_count else cells


def plain_fits(cells: Any) -> frozenset[Reading] | None:
    """The quick way, for plainly written numbers, which Arrow can parse directly. None for any others."""
    if cells.null_count == len(cells):
        return frozenset(READINGS)
    data, offsets = string_buffers(cells)
    starts, ends = offsets[:-1], offsets[1:]
    first = data.take(starts, mode="clip")
    starts = starts + (first == ord("-"))
    second = data.take(starts + 1, mode="clip")
    zero_first = data.take(starts, mode="clip") == ord("0")
    zero_led = zero_first & (ends - starts > 1) & (second != ord("."))
    if zero_led.any() or (first == ord("+")).any():
        return None
    # Failing is slow, cell by cell, so first look for what would make it fail.
    text = data[offsets[0] : offsets[-1]]
    if (text == ord(",")).any():
        return None
    points = bool((text == ord(".")).any())
    try:
        if not points:
            low, high = (bound.as_py() for bound in pc.min_max(cells.cast(pa.int64())).values())
            fits = _INTEGERS - ({UINT64} if low < 0 else set())
            return fits - _FLOATS if max(-low, high) > EXACT_IN_FLOAT else fits
        values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    if (np.abs(values) >= EXACT_IN_FLOAT).any():
        return None
    # If every point stands as in 1.234, they may all be marks between thousands.
    lengths = ends - starts
    dotted = (data.take(ends - 4, mode="clip") == ord(".")) & (lengths > 4) & (lengths < 8) & ~zero_first
    if np.count_nonzero(dotted) < np.count_nonzero(text == ord(".")):
        return _POINTED
    return None if text.max() > ord("9") else _POINTED | _POINT_GROUPED


def comma_fits(cells: Any) -> frozenset[Reading] | None:
    """`plain_fits` for numbers with a decimal comma."""
    text = _text(cells)
    if b"." in text or b"," not in text:
        return None
    fits = None if plain_fits(_pointed(cells[:32])) is None else plain_fits(_pointed(cells))
    return fits and frozenset(one._replace(decimal="," if one.decimal == "." else ".") for one in fits)


def _text(cells: Any) -> bytes:
    data, offsets = string_buffers(cells)
    return data[offsets[0] : offsets[-1]].tobytes()


def _pointed(cells: Any) -> Any:
    """With a point for every comma."""
    validity, offsets, _ = cells.buffers()
    data, starts = string_buffers(cells)
    data = data[: starts[-1]]
    swapped = data + (data == ord(",")) * np.uint8(ord(".") - ord(","))
    return pa.Array.from_buffers(
        cells.type, len(cells), [validity, offsets, pa.py_buffer(swapped)], offset=cells.offset
    )


def fitting(cells: Any, candidates: Collection[Reading], declared: bool) -> frozenset[Reading]:
    """The candidates that read every cell."""
    # Most wrong candidates fail on the first few cells.
    for part in (cells[:32], cells) if len(cells) > 1024 else (cells,):
        candidates = [reading for reading in candidates if not misfits(part, reading, declared).true_count]
    return frozenset(candidates)


def misfits(cells: Any, reading: Reading, declared: bool) -> Any:
    """A mask of the cells that are not spelled so, or whose value would not come out exact."""
    fits = pc.match_substring_regex(cells, _pattern(reading, declared))
    if reading != BOOL and not declared and fits.true_count:
        # A plus before many digits starts a telephone number.
        inexact = pc.and_(fits, pc.match_substring_regex(cells, r"^\+[0-9]{7,}$"))
        numbers = _normalised(pc.if_else(fits, cells, pa.scalar(None, pa.string())), reading)
        values = numbers.cast(pa.float64()).to_numpy(zero_copy_only=False)
        wrong = inexact.fill_null(False).to_numpy(zero_copy_only=False)
        if reading == UINT64:
            wrong |= np.signbit(values) & ~np.isnan(values)
        large = np.flatnonzero(np.abs(values) >= (EXACT_IN_FLOAT if reading.kind == "float64" else 2**63))
        wrong[large] |= np.array(
            [not _exact(text, reading) for text in numbers.take(large).to_pylist()], bool
        )
        fits = pc.and_not(fits, pa.array(wrong))
    return pc.invert(fits)


def _exact(text: str, reading: Reading) -> bool:
    digits = text.lstrip("-")
    if not digits.isdigit():
        return digits[0] in "iI" or abs(float(text)) != float("inf")
    if len(digits) > 20:
        return False
    if reading.kind == "float64":
        return int(digits) <= EXACT_IN_FLOAT
    bounds = np.iinfo(reading.kind)
    return bool(bounds.min <= int(text) <= bounds.max)


def _normalised(cells: Any, reading: Reading) -> Any:
    """Numbers as Arrow parses them."""
    text = _text(cells)
    groups = ("." if reading.decimal == "," else ",") + _GROUP_SPACES if reading.grouped else ""
    for old, new in [*((mark, "") for mark in groups), (_MINUS_SIGN, "-"), ("+", "")]:
        if old.encode() in text:
            cells = pc.replace_substring(cells, old, new)
    return _pointed(cells) if reading.decimal == "," else cells


def values_of(cells: Any, reading: Reading | None, dtype: DType) -> Any:
    """Cells that fit `reading`, or dates if that is None, as an Arrow array of `dtype`. Raises `RowError`."""
    kind = pa.from_numpy_dtype(dtype)

    def convert(part: Any) -> Any:
        if reading is None:
            return _dates(part, kind)
        if reading == BOOL:
            return pc.match_substring_regex(part, "^[tTyY1]")
        part = _normalised(part, reading)
        if np.dtype(dtype).kind != "f":
            try:
                return part.cast(kind)
            except pa.ArrowInvalid:
                return pc.replace_substring_regex(part, r"\.0*$", "").cast(kind)
        values = part.cast(pa.float64()).cast(kind)
        infinite = pc.is_inf(values.cast(pa.float64()))
        if infinite.true_count and pc.match_substring_regex(part.filter(infinite), "[0-9]").true_count:
            raise pa.ArrowInvalid("overflow")
        return values

    try:
        return convert(cells) if len(cells) else pa.nulls(0, kind)
    except pa.ArrowInvalid:
        row = _first_failure(cells, convert)
        spelling = " Write dates as 2024-01-31 and times as 2024-01-31 12:30:00." if reading is None else ""
        raise RowError(row, misfit_problem(cells[row].as_py(), dtype) + spelling) from None


def misfit_problem(cell: str, dtype: DType) -> str:
    return (
        f"{cell[:60]!r} does not fit {dtype_name(dtype)}. Fix the cell, change types (--types), "
        "or name it in missing (--missing) if it marks a missing value."
    )


def _dates(cells: Any, kind: Any) -> Any:
    zoned = (
        pa.types.is_timestamp(kind) and pc.match_substring_regex(cells, r":\d\d.*(Z|[-+][\d:]+)$").true_count
    )
    return cells.cast(pa.timestamp(kind.unit, "UTC")).cast(kind) if zoned else cells.cast(kind)


def _first_failure(cells: Any, convert: Callable[[Any], Any]) -> int:
    good, bad = 0, len(cells)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            convert(cells[:middle])
            good = middle
        except pa.ArrowInvalid:
            bad = middle
    return good
