"""The statistics of one feature, gathered column by column."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, Column, RaggedArray, SparseArray, as_lists, offsets_of
from .counts import Counts
from .moments import Moments
from .quantiles import Quantiles

_BLOCK_VALUES = _MOST_COLUMNS = 1 << 19


def flat_values(column: Column) -> tuple[Array | BytesArray, Array, int | None]:
    """Give all values in one flat array, how many each row has, and the size of a last axis that all rows share."""
    if isinstance(column, RaggedArray | SparseArray):
        values, inner, width = flat_values(column.values)
        if isinstance(column.values, RaggedArray):
            lengths = np.diff(offsets_of(inner)[column.offsets])
        else:
            lengths = np.diff(column.offsets) * math.prod(column.values.shape[1:])
        if isinstance(column, RaggedArray) and column.shapes is not None and column.shapes.shape[1] > 1:
            widths = np.unique(column.shapes[lengths > 0, -1])
            width = int(widths[0]) if len(widths) == 1 else None
        return values, lengths, width
    lengths = np.full(len(column), math.prod(column.shape[1:]))
    last_axis = column.shape[-1] if len(column.shape) > 1 else None
    return column.reshape((math.prod(column.shape),)), lengths, last_axis


def without_padding(column: Column, mark: Column | None) -> Column:
    """Drop a column's padding. `mark` has a list for each row, which is false or 0 where its first axis is padding."""
    if mark is None or isinstance(column, SparseArray) or isinstance(mark, SparseArray):
        return column
    lists, marks = as_lists(column), as_lists(mark)
    if lists.shapes is not None or not np.array_equal(lists.offsets, marks.offsets):
        return column
    is_real = np.asarray(marks.values) != 0
    return RaggedArray(lists.values[is_real], offsets_of(is_real)[lists.offsets])


def real_numbers(values: object) -> Array | None:
    """Give values in a type that NumPy computes with, or None if they have no order. Times count in their own unit."""
    if not isinstance(values, np.ndarray):
        return None
    if values.dtype.kind in "iub" or values.dtype in (np.float32, np.float64):
        return values
    if values.dtype.kind in "mM":
        return values.view(np.int64)
    if values.dtype.name.startswith(("float16", "bfloat", "float8")):
        return values.astype(np.float32)
    if values.dtype.kind == "f" and values.dtype.itemsize > 8:
        return values.astype(np.float64)
    return values if values.dtype.kind in "biuf" else None


def _pooled(moments: Moments | None) -> Moments | None:
    return None if moments is None else moments.pooled()


class Tally:
    """The running statistics of one feature: its counts, ranges, moments, quantiles and commonest values.

    `levels` are those of the quantiles that are wanted. Tallies that will be merged need different seeds.
    """

    def __init__(self, levels: Sequence[float] = (), counts_values: bool = True, seed: int = 0) -> None:
        self._levels = levels
        self._quantiles = Quantiles(seed)
        self._counts_values = counts_values
        self._totals = dict.fromkeys(("count", "missing", "nan", "inf"), 0)
        self._ranges: dict[str, tuple[Any, Any]] = {}
        self._moments: Moments | None = None
        self._by_column = True  # Each place on the last axis has its own figures, until that axis varies.
        self._counts = Counts()

    def add(self, column: Column, padding_mark: Column | None = None) -> None:
        if (
            isinstance(column, np.ndarray)
            and isinstance(padding_mark, np.ndarray)
            and padding_mark.shape == column.shape
        ):
            # These places are the columns too, and each keeps its own figures.
            self.add_lengths(np.count_nonzero(padding_mark, axis=1))
            self.add_values(column.ravel(), column.shape[1], padding_mark.ravel() != 0)
            return
        values, lengths, width = flat_values(without_padding(column, padding_mark))
        self.add_lengths(lengths)
        self.add_values(values, width)

    def add_lengths(self, lengths: Array) -> None:
        self._totals["missing"] += len(lengths) - int(np.count_nonzero(lengths))
        self._widen("_length", lengths)

    def add_values(self, values: Array | BytesArray, width: int | None, is_real: Array | None = None) -> None:
        """Add flat values, a block at a time, as the work takes many times their memory.

        `width` is the size of their last axis, if all share one. `is_real` is false for padding.
        """
        self._totals["count"] += len(values) if is_real is None else int(is_real.sum())
        width = width if width and width <= _MOST_COLUMNS else None
        step = _BLOCK_VALUES - _BLOCK_VALUES % (width or 1)
        for start in range(0, len(values), step):
            block = values[start : start + step]
            if isinstance(block, BytesArray):
                self._widen("_bytes", np.diff(block.offsets))
                if self._counts_values:
                    self._counts.add_strings(block)
            elif (numbers := real_numbers(block)) is not None:
                self._add_numbers(numbers, width, None if is_real is None else is_real[start : start + step])

    def _add_numbers(self, values: Array, width: int | None, is_real: Array | None) -> None:
        finite = real = values if is_real is None else values[is_real]
        if real.dtype.kind == "f" and not np.isfinite(real).all():
            finite = real[np.isfinite(real)]
            nans = int(np.isnan(real).sum())
            self._totals["nan"] += nans
            self._totals["inf"] += len(real) - len(finite) - nans
        if is_real is not None:
            values = np.where(is_real, values, np.nan)
        self._widen("", finite.view(np.uint8) if finite.dtype == bool else finite)
        if self._counts_values:
            self._counts.add_numbers(finite)
        if self._by_column and (width is None or (self._moments and self._moments.width != width)):
            self._by_column = False
            self._moments = _pooled(self._moments)
        rows = values.reshape(-1, width if width and self._by_column else 1)
        self._moments = self._moments or Moments(rows[0])
        self._moments.add(rows, all_finite=finite is values)
        if self._levels:
            self._quantiles.add(rows)

    def merge(self, other: Tally) -> None:
        """Add the figures of the rows that come next. `other` is used up."""
        for key, total in other._totals.items():
            self._totals[key] += total
        for suffix, ends in other._ranges.items():
            seen = (*ends, *self._ranges.get(suffix, ()))
            self._ranges[suffix] = min(seen), max(seen)
        self._counts.merge(other._counts)
        self._quantiles.merge(other._quantiles)
        ours, theirs = self._moments, other._moments
        self._by_column &= other._by_column and (ours is None or theirs is None or ours.width == theirs.width)
        if not self._by_column:
            ours, theirs = _pooled(ours), _pooled(theirs)
        if ours and theirs:
            ours.merge(theirs)
        self._moments = ours or theirs

    def _widen(self, suffix: str, values: Array) -> None:
        """Widen the range that is reported as `min` and `max` with this suffix, so that it holds these values."""
        if len(values):
            seen = (values.min().item(), values.max().item(), *self._ranges.get(suffix, ()))
            self._ranges[suffix] = min(seen), max(seen)

    def result(self, top: int | None) -> dict[str, Any]:
        result: dict[str, Any] = dict(self._totals)
        for suffix in ("", "_length", "_bytes"):
            result["min" + suffix], result["max" + suffix] = self._ranges.get(suffix, (None, None))
        pooled = _pooled(self._moments)
        columns = self._moments if self._by_column else None
        overall = self._quantiles.result(self._levels, 1) or {}
        return result | {
            "mean": pooled.means()[0] if pooled else None,
            "std": pooled.stds()[0] if pooled else None,
            "mean_by_column": columns.means() if columns else None,
            "std_by_column": columns.stds() if columns else None,
            "quantiles": {level: values[0] for level, values in overall.items()} or None,
            "quantiles_by_column": self._quantiles.result(self._levels, columns.width if columns else None),
            "distinct": len(self._counts.keys),
            "top": self._counts.commonest(top),
            "exact": self._counts.exact,
        }
