"""Transforms that scale or expand values."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray
from .._base.errors import SchemaError, UsageError, warn, whole_number
from .._media.painting import Levels
from .._media.pending import Pending
from .base import (
    OPTIONAL,
    BatchTransform,
    Describable,
    as_values,
    expect_kind,
    number_range,
    with_its_padding_mark,
)


@dataclass(frozen=True)
class Standardize(BatchTransform):
    """`(value - mean) / std`, as float32. Each is a number, or a list as long as the last axis.

    With `clip`, results are kept between `-clip` and `clip`.
    """

    mean: Any
    std: Any = 1.0
    _: KW_ONLY
    clip: float | None = field(default=None, metadata=OPTIONAL)

    _takes_pictures = by_row = True

    def _check_options(self) -> None:
        mean, std = moments(self.mean, self.std)
        if self.clip is not None and not (isinstance(self.clip, Real) and 0 < float(self.clip) < 1e30):
            raise UsageError(f"clip must be a number above 0, not {self.clip!r:.80}.")
        self._set(mean=mean, std=std, clip=self.clip and float(self.clip))

    @classmethod
    def fit(
        cls,
        dataset: Describable,
        feature: str,
        *,
        by_column: bool = False,
        quantiles: tuple[float, float] | None = None,
        clip: float | None = None,
    ) -> Self:
        """From one pass over a dataset. `by_column` takes each place on the last axis by itself.

        Padding that a `NAME/mask` or `NAME/segment` marks is left out.
        With two `quantiles`, such as (0.01, 0.99), those become -1 and 1, whatever the outliers beyond them.
        """
        levels = () if quantiles is None else number_range("quantiles", quantiles, 0, 1)
        facts = with_its_padding_mark(dataset, feature).describe(quantiles=levels)[feature]
        mean, std, ends = (facts.get(key + "_by_column" * by_column) for key in ("mean", "std", "quantiles"))
        if levels:
            low, high = (np.array(ends and ends[str(level)], float) for level in levels)
            mean, std = low / 2 + high / 2, high / 2 - low / 2
        mean, std = np.array([mean, std], float)  # None becomes NaN.
        if not np.isfinite([mean, std]).all():
            needs = "finite numbers" + " in columns of a fixed count" * by_column
            raise SchemaError(f"Standardize needs {needs}, which {feature!r} does not hold.")
        # Rounding can leave a constant column with a deviation just above zero.
        flat = std <= 1e-14 * np.abs(mean)
        if flat.any():
            where = f" in {flat.sum():,} of its {flat.size:,} columns" if by_column else ""
            where += " between those quantiles" * bool(levels)
            warn(f"{feature!r} never varies{where}, so Standardize only subtracts the mean there.")
        return cls(feature, mean, np.where(flat, 1.0, std), clip=clip)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        mean, std = np.broadcast_arrays(self.mean, self.std)
        return mean, std

    def _column(self, column: Any) -> Any:
        mean, std = self._moments
        is_dense_bytes = isinstance(column, np.ndarray) and column.dtype == np.uint8 and column.size
        if is_dense_bytes and column.ndim > 3 and column.shape[-1] <= 4:
            column = Pending.decoded(column)
        # The core does the same sums for pictures, in one pass.
        if isinstance(column, Pending) and column.levels is None and column.nesting.has_channels:
            fits = column.source.dtype == np.uint8 and mean.shape in ((), (column.source.channels,))
            if fits and not self.clip and not column.nesting.channels_first:
                return column.leveled(Levels(mean, std, np.dtype(np.float32)))
        return self._nested(as_values(column))

    def _nested(self, column: Array | BytesArray | RaggedArray) -> Array | RaggedArray:
        if not isinstance(column, RaggedArray):
            return self._values(column)
        width = self._moments[0].shape
        if not width or column.shapes is None:
            return RaggedArray(self._nested(column.values), column.offsets, column.shapes)
        if (column.shapes[:, -1] != width[0]).any():
            raise SchemaError(f"it has {width[0]:,} means, but some rows have another last axis.")
        values = self._values(np.reshape(column.values, (-1, *width)))
        return RaggedArray(values.ravel(), column.offsets, column.shapes)

    def _values(self, values: Any) -> Array:
        expect_kind(values, "iubf", "numbers", "")
        mean, std = self._moments
        if mean.ndim and values.size and values.shape[1:][-1:] != mean.shape:
            raise SchemaError(
                f"it has {len(mean):,} means, for a last axis, but a row's shape is {values.shape[1:]}."
            )
        if not values.size:
            return np.zeros(values.shape, np.float32)
        # Wide values are centred before they are narrowed, or timestamps would lose their last digits.
        exact = np.result_type(values.dtype, np.float32)
        shape = values.shape
        if mean.ndim and values.ndim > 2:  # NumPy is slow over a short last axis, such as colours.
            values = values.reshape(*shape[:-2], -1)
            mean, std = np.tile(mean, shape[-2]), np.tile(std, shape[-2])
        centred = np.subtract(values, mean.astype(exact), dtype=exact)
        centred /= std.astype(exact)
        if self.clip:
            centred.clip(-self.clip, self.clip, out=centred)
        result: Array = centred.astype(np.float32, copy=False).reshape(shape)
        return result


@dataclass(frozen=True)
class OneHot(BatchTransform):
    """Each integer from 0 to `size - 1` as `size` float32 values, on a new last axis."""

    size: int

    by_row = True

    def _check_options(self) -> None:
        self._set(size=whole_number("size", self.size, 1))

    def _column(self, column: Any) -> Any:
        if isinstance(column, RaggedArray) and column.shapes is not None:
            shapes = np.column_stack([column.shapes, np.full(len(column), self.size)])
            return RaggedArray(self._values(column.values).ravel(), column.offsets * self.size, shapes)
        return super()._column(column)

    def _values(self, values: Any) -> Array:
        expect_kind(values, "iub", "integers", " Lookup and Hash turn strings into integers.")
        for extreme in (int(values.min()), int(values.max())) if math.prod(values.shape) else ():
            if not 0 <= extreme < self.size:
                raise SchemaError(f"expected values from 0 to {self.size - 1:,}, but found {extreme}.")
        hot = np.zeros((*values.shape, self.size), np.float32)
        np.put_along_axis(hot, np.asarray(values, np.intp)[..., None], 1, axis=-1)
        return hot


def moments(given_mean: object, given_std: object) -> list[float | tuple[float, ...]]:
    """A mean and a deviation, checked."""
    mean, std = _finite("mean", given_mean), _finite("std", given_std)
    if (std <= 0).any():
        raise UsageError(f"std must be above 0, not {std.min()}.", "Give 1 for a column that never varies.")
    if mean.ndim and std.ndim and len(mean) != len(std):
        raise UsageError(f"mean has {len(mean):,} values, but std has {len(std):,}.")
    return [tuple(moment.tolist()) if moment.ndim else float(moment) for moment in (mean, std)]


def _finite(name: str, value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or array.ndim > 1 or not array.size or not np.isfinite(array).all():
        raise UsageError(f"{name} must be a finite number, or a list of them, not {value!r:.80}.")
    return array.astype(np.float64)
