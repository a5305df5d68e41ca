"""What the native parser gives for one key: a list of values for each row."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, row_of
from .._base.errors import RowError
from .dtypes import DType, NumberType, is_string
from .spec import Default

# From here on, as with token ids, a check of the range alone saves several passes and their fresh pages.
_MANY_VALUES = 4096


class Lists(NamedTuple):
    values: Array  # float32, int64, or the strings' bytes end to end.
    rows: int
    row_offsets: Array | None  # None if every row has `longest_row` values.
    longest_row: int  # -1 beside offsets, as `longest_string` is.
    string_offsets: Array | None  # None if every string has `longest_string` bytes.
    longest_string: int
    absent_rows: Array | None
    step_offsets: Array | None  # For a feature list: which rows belong to each record.

    def offsets(self) -> Array:
        return np.arange(self.rows + 1) * self.longest_row if self.row_offsets is None else self.row_offsets

    def total(self) -> int:
        return self.rows * self.longest_row if self.row_offsets is None else int(self.row_offsets[-1])

    def strings(self) -> Array:
        """The offsets of the strings."""
        if self.string_offsets is None:
            return np.arange(self.total() + 1) * self.longest_string
        return self.string_offsets

    def in_rows(self, rows: int, length: int) -> Lists:
        """The same values, cut anew."""
        return self._replace(rows=rows, row_offsets=None, longest_row=length, absent_rows=None)

    def typed(self, dtype: DType) -> Array | BytesArray:
        """All values, flat, as `dtype`. One that does not fit is an error."""
        if is_string(dtype):
            return BytesArray(self.values, self.strings(), dtype)
        if self.values.dtype == dtype:
            return self.values
        if dtype == np.uint64:
            return self.values.view(dtype)  # TFDS and others store the bit pattern.
        values, misfit = narrowed(self.values, dtype)
        if misfit is not None:
            raise RowError(
                row_of(self.offsets(), misfit),
                f"the value {self.values[misfit]} does not fit {dtype}.",
                f"Read it as {self.values.dtype}.",
            )
        return values

    def raw(self, dtype: NumberType) -> tuple[Array, Array]:
        """The strings' bytes as numbers, and the rows' offsets among those."""
        offsets = self.strings()[self.offsets()]
        if (offsets % dtype.itemsize).any():
            row = int((offsets % dtype.itemsize != 0).argmax()) - 1
            problem = f"{offsets[row + 1] - offsets[row]:,} bytes are not a whole number of {dtype} values."
            raise RowError(row, problem, "Check the dtype.")
        return self.values.view(dtype), offsets // dtype.itemsize

    def dense(
        self, values: Array | BytesArray, shape: tuple[int, ...], default: Default
    ) -> Array | BytesArray:
        """Flat `values` of the rows that are present, shaped, with the default in the other rows."""
        if self.absent_rows is None:
            return values.reshape((self.rows, *shape))
        filler = np.array(default, object if isinstance(values, BytesArray) else values.dtype)
        filler = np.broadcast_to(filler, math.prod(shape))
        if isinstance(values, BytesArray):
            extra = BytesArray.from_list(filler)
            offsets = np.concatenate([values.offsets, extra.offsets[1:] + values.offsets[-1]])
            values = BytesArray(np.concatenate([values.data, extra.data]), offsets, values.dtype)
        else:
            values = np.concatenate([values, filler])
        present = np.ones(self.rows, bool)
        present[self.absent_rows] = False
        count = self.rows - len(self.absent_rows)
        return values.reshape((count + 1, *shape))[np.where(present, np.cumsum(present) - 1, count)]


def narrowed(values: Array, dtype: NumberType) -> tuple[Array, int | None]:
    """Numbers as another type, and the flat place of the first that changes, other than a float that is rounded."""
    if values.dtype.kind in "iu" and dtype.kind in "iu" and values.size >= _MANY_VALUES:
        limits = np.iinfo(dtype.name)
        if limits.min <= int(values.min()) and int(values.max()) <= limits.max:
            result = _core.pooled_bytes(values.size * dtype.itemsize).view(dtype).reshape(values.shape)
            result[...] = values
            return result, None
    source = values.real if values.dtype.kind == "c" and dtype.kind != "c" else values
    with np.errstate(all="ignore"):
        result = source.astype(dtype)
        if {values.dtype.kind, dtype.kind} & set("mMV") and "bfloat16" not in (values.dtype.name, dtype.name):
            wrong = (result.astype(values.dtype) != values) & (values == values)  # NaT equals nothing.
        elif dtype.kind in "iub" or values.dtype.kind in "iub":
            wrong = (result.real.astype(values.dtype) != values) | ((result.real < 0) != (source < 0))
        else:
            wrong = np.isinf(result) & ~np.isinf(source)
            if source is not values:
                wrong |= values.imag != 0
    return result, int(wrong.argmax()) if wrong.any() else None


@contextlib.contextmanager
def faults_by_row(offsets: Array, noun: str) -> Iterator[None]:
    """Turn a fault in a flat item into one in the row that holds it."""
    try:
        yield
    except RowError as error:
        row = row_of(offsets, error.row)
        error.row, error.problem = row, f"{noun} {error.row - offsets[row]}: {error.problem}"
        raise
