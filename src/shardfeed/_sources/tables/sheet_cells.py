"""The cells of a sheet's column, which keep their own types. Only cells of text are parsed, as CSV's are."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.errors import RowError
from ..._schema.dtypes import DType, dtype_name, is_string
from .features import ArrowData
from .sheets import spelled

# Some cells of one column. For each type among them there is an array, which is null at all the others.
Cells: TypeAlias = dict[ArrowData, ArrowData]

TEXT = pa.string()
_DAY, _MOMENT, _CLOCK, _SPAN = pa.date32(), pa.timestamp("ms"), pa.time32("ms"), pa.duration("ms")
_TYPES = {str: TEXT, bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_TYPES |= {datetime.date: _DAY, datetime.datetime: _MOMENT, datetime.time: _CLOCK, datetime.timedelta: _SPAN}
# The types that can share a column, and the dtype that holds them. The first that fits is taken.
_COLUMN_TYPES = (
    ({pa.bool_()}, "bool"),
    ({pa.int64()}, "int64"),
    ({pa.int64(), pa.float64()}, "float64"),
    ({_DAY}, "datetime64[D]"),
    ({_DAY, _MOMENT}, "datetime64[ms]"),
    ({_CLOCK, _SPAN}, "timedelta64[ms]"),
)


def cells_of(values: Sequence[Any]) -> Cells:
    """None is an empty cell."""
    by_type: dict[type, list[Any]] = defaultdict(lambda: [None] * len(values))
    for row, value in enumerate(values):
        # A sheet has one type for days and moments, and one for all numbers.
        if type(value) is datetime.datetime and value.time() == datetime.time():
            value = value.date()
        elif type(value) is int and not -(2**63) <= value < 2**63:
            value = float(value)
        if value is not None:
            by_type[type(value)][row] = value
    return {_TYPES[kind]: pa.array(part, _TYPES[kind]) for kind, part in by_type.items()}


def common_dtype(kinds: Collection[ArrowData]) -> DType:
    """The dtype that holds cells of all these types, which is `str` for unlike ones."""
    return next((np.dtype(name) for held, name in _COLUMN_TYPES if held >= set(kinds)), str)


def as_dtype(part: ArrowData, dtype: DType) -> ArrowData:
    """Cells of one type as another. Raises `RowError` for one whose value would change."""
    if part.type == TEXT:
        return part
    if is_string(dtype):
        return pa.array([None if value is None else spelled(value) for value in part.to_pylist()], TEXT)
    wanted, own = np.dtype(dtype), np.dtype(common_dtype([part.type]))
    if part.type == _CLOCK:
        part = part.cast(pa.int32()).cast(pa.int64()).cast(_SPAN)
    if wanted == own:
        return part
    filled = part.is_valid().to_numpy(zero_copy_only=False)
    values = part.drop_null().to_numpy(zero_copy_only=False)
    converted, fits = np.zeros(len(part), wanted), np.zeros(len(values), bool)
    if wanted.kind == own.kind or {wanted.kind, own.kind} <= set("biuf"):
        with np.errstate(all="ignore"):
            converted[filled] = values.astype(wanted)
        fits = np.isfinite(converted[filled]) if wanted.kind == "f" else converted[filled] == values
    if not fits.all():
        row = int(np.flatnonzero(filled)[fits.argmin()])
        raise RowError(row, f"{spelled(part[row].as_py())} does not fit {dtype_name(dtype)}.")
    return pa.array(converted, mask=~filled)


def as_text(cells: Cells) -> ArrowData:
    return pc.coalesce(*(as_dtype(part, str) for part in cells.values()))
