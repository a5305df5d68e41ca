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

# These are some cells of one column. For each type among them there is an array, which is null at all the others.
Cells: TypeAlias = dict[ArrowData, ArrowData]

TEXT = pa.string()
_DAY, _MOMENT, _CLOCK, _SPAN = pa.date32(), pa.timestamp("ms"), pa.time32("ms"), pa.duration("ms")
_TYPES = {str: TEXT, bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_TYPES |= {datetime.date: _DAY, datetime.datetime: _MOMENT, datetime.time: _CLOCK, datetime.timedelta: _SPAN}
# Each entry has the types that can share a column, and the dtype that holds them. The first that fits is taken.
_COLUMN_TYPES = (
    ({pa.bool_()}, "bool"),
    ({pa.int64()}, "int64"),
    ({pa.int64(), pa.float64()}, "float64"),
    ({_DAY}, "datetime64[D]"),
    ({_DAY, _MOMENT}, "datetime64[ms]"),
    ({_CLOCK, _SPAN}, "timedelta64[ms]"),
)


def cells_of(values: Sequence[Any]) -> Cells:
    """Sort a column's values by type. None is an empty cell."""
    by_type: dict[type, list[Any]] = defaultdict(lambda: [None] * len(values))
    for row, value in enumerate(values):
        # A sheet has one type for days and moments, and one for all numbers.
        if type(value) is datetime.datetime and value.time() == datetime.time():
            value = value.date()
        elif type(value) is int and not -(2**63) <= value < 2**63:
            value = float(value)
        if value is not None:
            by_type[type(value)][row] = value
    return {_TYPES[kind]: pa.array(array, _TYPES[kind]) for kind, array in by_type.items()}


def common_dtype(kinds: Collection[ArrowData]) -> DType:
    """Give the dtype that holds cells of all these types, which is `str` for unlike ones."""
    return next((np.dtype(name) for held, name in _COLUMN_TYPES if held >= set(kinds)), str)


def cells_as(array: ArrowData, dtype: DType) -> ArrowData:
    """Give cells of one type as another. One whose value would change raises `RowError`."""
    if array.type == TEXT:
        return array
    if is_string(dtype):
        return pa.array([None if value is None else spelled(value) for value in array.to_pylist()], TEXT)
    wanted, own = np.dtype(dtype), np.dtype(common_dtype([array.type]))
    if array.type == _CLOCK:
        array = array.cast(pa.int32()).cast(pa.int64()).cast(_SPAN)
    if wanted == own:
        return array
    filled = array.is_valid().to_numpy(zero_copy_only=False)
    values = array.drop_null().to_numpy(zero_copy_only=False)
    converted, fits = np.zeros(len(array), wanted), np.zeros(len(values), bool)
    if wanted.kind == own.kind or {wanted.kind, own.kind} <= set("biuf"):
        with np.errstate(all="ignore"):
            converted[filled] = values.astype(wanted)
        fits = np.isfinite(converted[filled]) if wanted.kind == "f" else converted[filled] == values
    if not fits.all():
        row = int(np.flatnonzero(filled)[fits.argmin()])
        raise RowError(row, f"{spelled(array[row].as_py())} does not fit {dtype_name(dtype)}.")
    return pa.array(converted, mask=~filled)


def as_text(cells: Cells) -> ArrowData:
    return pc.coalesce(*(cells_as(array, str) for array in cells.values()))
