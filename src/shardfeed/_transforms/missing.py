"""`Fill`: a value for the rows that have none."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, Column, RaggedArray, as_lists, first_true, offsets_of
from .._arrays.joining import join_columns
from .._base.errors import SchemaError, UsageError
from .._media.pending import Draft, Pending
from .base import BatchTransform, Rng, as_values, for_each_feature
from .requests import UNKNOWN, Input, Inputs

_Value = bool | int | float | str | bytes


@dataclass(frozen=True)
class Fill(BatchTransform):
    """Gives a dense column, with `value` where a row has none, and in place of NaN.

    `value` is one number or string, or a list with one for each feature. A type that cannot hold it is widened.

        T.Fill(["age", "city"], [0, "unknown"])
    """

    value: Any

    by_row = True

    def _check_options(self) -> None:
        self._set(value=for_each_feature("value", self.value, self.features, _checked))

    def inputs(self, later: Inputs) -> Inputs:
        return later | {name: _filled(later.get(name, UNKNOWN)) for name in self.features}

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        result = dict(batch)
        for place, name in enumerate(self.features):
            value = self.value[place] if isinstance(self.value, tuple) else self.value
            with self._reading(batch, name) as given:
                result[name] = _dense(as_values(given, like=value), value)
        return result


def _filled(known: Input) -> Input:
    return known._replace(is_filled=True, is_list=False)


def _checked(value: Any) -> _Value:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, _Value) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        raise UsageError(f"value must be a number or a string, or one for each feature, not {value!r:.80}.")
    return value


def _dense(column: Array | BytesArray | RaggedArray, value: _Value) -> Array | BytesArray:
    if isinstance(column.dtype, type) != isinstance(value, str | bytes):
        raise SchemaError(
            f"cannot fill {'strings' if isinstance(column.dtype, type) else 'numbers'} with {value!r}."
        )
    # Rows that all have one value, or all none, may come as a matrix.
    if not isinstance(column, RaggedArray) and column.shape[1:] in ((0,), (1,)):
        column = as_lists(column)
    if not isinstance(column, RaggedArray):
        return column if isinstance(column, BytesArray) else _without_nan(column, value)
    values, offsets = column.values, column.offsets
    lengths = offsets[1:] - offsets[:-1]
    if column.shapes is not None or isinstance(values, RaggedArray):
        raise SchemaError("its rows differ in shape.", "Use Pad.")
    if (row := first_true(lengths > 1)) is not None:
        raise SchemaError(
            f"row {row} has {lengths[row]:,} values, and not one or none.", "For lists, use Pad."
        )
    values = values[offsets[0] : offsets[-1]]
    if isinstance(values, BytesArray):
        return values if len(values) == len(lengths) else _with_strings(values, lengths, value)
    values = _without_nan(values, value)
    dense = np.full((len(lengths), *values.shape[1:]), value, values.dtype)
    dense[lengths > 0] = values
    return dense


def _with_strings(values: BytesArray, lengths: Array, value: Any) -> BytesArray:
    filling = BytesArray.from_list([value] * math.prod(values.shape[1:])).reshape((1, *values.shape[1:]))
    both: BytesArray = join_columns([values, filling])
    both = BytesArray(both.data, both.offsets, values.dtype, both.shape)
    return both[np.where(lengths > 0, offsets_of(lengths)[:-1], len(values))]


def _without_nan(values: Array, value: Any) -> Array:
    """In a type that holds `value`, whether or not these rows need it."""
    kind = values.dtype.kind
    if kind not in "biuf":
        raise SchemaError(f"expected numbers or strings, but found {values.dtype}.")
    if kind == "f":
        if math.isfinite(value) and abs(value) > float(np.finfo(values.dtype).max):
            values = values.astype(np.float64)
        return np.where(np.isnan(values), values.dtype.type(value), values)
    least, most = (0, 1) if kind == "b" else (np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
    if not (float(value).is_integer() and abs(value) < 2**63):
        return values.astype(np.float64)
    return values if least <= value <= most else values.astype(np.promote_types(values.dtype, np.int64))
