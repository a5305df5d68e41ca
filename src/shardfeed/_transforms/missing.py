"""`Fill`: a value for the rows that have none."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, Column, RaggedArray, as_lists, first_true
from .._base.errors import SchemaError, UsageError
from .._media.pending import Draft, Pending
from .._schema.dtypes import integer_limits
from .base import BatchTransform, Rng, as_matrix, as_values, option_per_feature
from .requests import UNKNOWN, Input, Inputs

_Value = bool | int | float | str | bytes
_FILLED = Input(is_list=False, is_filled=True)


@dataclass(frozen=True)
class Fill(BatchTransform):
    """Make a dense column, with `value` where a row has none, and in place of NaN.

    `value` is one number or string, or a list with one for each feature. A type that cannot hold it is widened.

        T.Fill(["age", "city"], [0, "unknown"])
    """

    value: _Value | Sequence[_Value]

    by_row = True

    def _check_options(self) -> None:
        self._set(value=option_per_feature("value", self.value, self.features, _checked))

    def inputs(self, later: Inputs) -> Inputs:
        return later | {name: _filled(later.get(name, UNKNOWN)) for name in self.features}

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        if isinstance(self.value, (int, float)):
            matrix = as_matrix(batch, self.features)
            if matrix is not None:
                return {**batch, **dict(zip(self.features, _without_nan(matrix, self.value), strict=True))}
        return super().draft(batch, rng)

    @cached_property
    def _own_values(self) -> dict[str, _Value]:
        values = [self.value] * len(self.features) if isinstance(self.value, _Value) else self.value
        return dict(zip(self.features, values, strict=True))

    def _transformed(self, name: str, given: object) -> Array | BytesArray:
        value = self._own_values[name]
        return _dense(as_values(given, like=value), value)


def _filled(known: Input) -> Input:
    return _FILLED if known is UNKNOWN else known._replace(is_filled=True, is_list=False, needs=None)


def _checked(value: Any) -> _Value:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, _Value) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        raise UsageError(f"value must be a number or a string, or one for each feature, not {value!r:.80}.")
    return value


def _dense(column: Array | BytesArray | RaggedArray, value: _Value) -> Array | BytesArray:
    """Return a column whose rows have one value or none as a dense one, with `value` in the gaps."""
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
    if column.shapes is not None or isinstance(values, RaggedArray):
        raise SchemaError("its rows differ in shape.", "Use Pad.")
    lengths = offsets[1:] - offsets[:-1]
    start, stop = int(offsets[0]), int(offsets[-1])
    if np.count_nonzero(lengths) != stop - start:
        row = first_true(lengths > 1)
        raise SchemaError(
            f"row {row} has {lengths[row]:,} values, and not one or none.", "For lists, use Pad."
        )
    if stop - start != len(values):
        values = values[start:stop]
    if isinstance(values, BytesArray):
        return values if len(values) == len(lengths) else _with_strings(values, lengths, value)
    values = _without_nan(values, value)
    dense = np.full((len(lengths), *values.shape[1:]), value, values.dtype)
    dense[lengths > 0] = values
    return dense


def _with_strings(values: BytesArray, lengths: Array, value: Any) -> BytesArray:
    """Return a string for each row, with `value` where its length is 0.

    `value` is appended to the strings, and each row then takes its own string or that last one.
    """
    if len(values.shape) > 1:
        raise SchemaError("its rows are lists of lists.", "Use Pad.")
    filling, _ = _core.pack_strings([value])
    data = np.concatenate([values.data[: values.offsets[-1]], filling])
    offsets = np.concatenate([values.offsets, [len(data)]])
    taken = np.where(lengths, lengths.cumsum() - 1, len(values))
    return BytesArray(*_core.take_pieces(data, offsets, taken), values.dtype, (len(lengths),))


def _without_nan(values: Array, value: Any) -> Array:
    """Return the values with `value` in place of NaN, in a type that holds it whether or not these rows need it."""
    kind = values.dtype.kind
    if kind not in "biuf":
        raise SchemaError(f"expected numbers or strings, but found {values.dtype}.")
    if kind == "f":
        if value and math.isfinite(value) and abs(value) > float(np.finfo(values.dtype).max):
            values = values.astype(np.float64)
        return np.where(np.isnan(values), values.dtype.type(value), values)
    if not (float(value).is_integer() and abs(value) < 2**63):
        return values.astype(np.float64)
    least, most = integer_limits(values.dtype)
    return values if least <= value <= most else values.astype(np.promote_types(values.dtype, np.int64))
