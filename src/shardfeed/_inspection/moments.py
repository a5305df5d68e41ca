"""Means and deviations of a stream of rows, without the cancellation or overflow of summing squares."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import Array

# The float64 copy of a block should stay in the processor's cache.
_BLOCK_VALUES = 1 << 16
_EXACT_IN_FLOAT = 2.0**53


class Moments:
    """The count, mean and deviation of the finite values in each column. Each has the shape (columns,).

    The mean is kept less `origin`, which is 0 except for huge integers.
    """

    def __init__(self, first_row: Array) -> None:
        # Counting from the first row keeps the small differences between huge integers, such as times.
        huge = np.abs(first_row.astype(np.float64)) > _EXACT_IN_FLOAT
        self.origin = np.where(huge & (first_row.dtype.kind in "iu"), first_row, np.zeros_like(first_row))
        self.count, self.mean, self.std = np.zeros((3, len(first_row)))

    @property
    def width(self) -> int:
        return len(self.count)

    def add(self, rows: Array, all_finite: bool) -> None:
        """Add rows of the shape (rows, columns)."""
        step = max(_BLOCK_VALUES // self.width, 16)
        for start in range(0, len(rows), step):
            block = _offsets(rows[start : start + step].T, self.origin[:, None])
            weights = None if all_finite else np.isfinite(block)
            self._merge(*_of_block(block, weights, wide=rows.dtype == np.float64))

    def merge(self, other: Moments) -> None:
        """Add the moments of other rows of the same columns."""
        self._merge(other.count, other.mean + _offsets(other.origin, self.origin), other.std)

    def _merge(self, count: Any, mean: Array, std: Array) -> None:
        """Add another group's moments. The variance of both is the mean of theirs, plus that of their means.

        With the shares `old` and `new`, it is `old * a**2 + new * b**2 + old * new * gap**2`. For [0, 0] and [2, 2]
        that is 0 + 0 + 4 / 4 = 1. `hypot`, and halving the gap, keep the squares from overflowing.
        """
        if not self.count.any():
            self.count, self.mean, self.std = self.count + count, np.where(count, mean, 0.0), std
            return
        total = np.maximum(self.count + count, 1)
        old, new = self.count / total, count / total
        both = np.sqrt(old * new)
        within = np.hypot(np.sqrt(old) * self.std, np.sqrt(new) * std)
        half_gap = mean / 2 - self.mean / 2
        self.std = np.hypot(within, 2 * both * half_gap)
        self.mean = self.mean + new * half_gap + new * half_gap
        self.count = self.count + count

    def pooled(self) -> Moments:
        """Give the moments of all the columns' values together, as one column."""
        if self.width == 1:
            return self
        shared = self.origin[:1] if self.origin.all() else np.zeros_like(self.origin[:1])
        result = Moments(shared)
        shares = self.count / max(self.count.sum(), 1)
        means = self.mean + _offsets(self.origin, shared)
        mean = means[0] if (means == means[0]).all() else shares @ means
        spread = np.hypot(self.std / 2, means / 2 - mean / 2) * np.sqrt(shares)
        result.count[0], result.mean[0], result.std[0] = self.count.sum(), mean, 2 * np.hypot.reduce(spread)
        return result

    def means(self) -> list[Any]:
        """Give each column's mean, or None for a column with no finite value."""
        return list(np.where(self.count > 0, (self.mean + self.origin).astype(object), None).tolist())  # type: ignore[call-overload]

    def stds(self) -> list[Any]:
        return list(np.where(self.count > 0, self.std.astype(object), None).tolist())  # type: ignore[call-overload]


def _offsets(values: Array, origin: Array) -> Array:
    """Give a new float64 array of `values - origin`, rounded only once."""
    if not origin.any():
        return values.astype(np.float64, order="C")
    above = (values - origin).astype(np.uint64).astype(np.float64)
    below = (origin - values).astype(np.uint64).astype(np.float64)
    return np.where(values >= origin, above, -below)


def _of_block(block: Array, finite: Array | None, wide: bool) -> tuple[Any, Array, Array]:
    """Give the count, mean and deviation of each line of `block`, which it overwrites."""
    count = block.shape[1] if finite is None else finite.sum(axis=1)
    if finite is not None:
        block[~finite] = 0
    scale = np.ones(len(block))
    if wide:  # Squares of float64 values may overflow or vanish, and scaling by a power of two is exact.
        scale = np.ldexp(1.0, np.frexp(np.abs(block).max(axis=1))[1] - 1)
        block /= scale[:, None]
    divisor = np.maximum(count, 1)
    mean = block.sum(axis=1) / divisor
    # Rounding leaves a constant column a little off its mean, which would give it a deviation.
    for _ in range(2 if wide else 1):
        centred = block - mean[:, None]
        if finite is not None:
            centred *= finite
        mean += centred.sum(axis=1) / divisor
    return count, mean * scale, np.sqrt(np.einsum("ij,ij->i", centred, centred) / divisor) * scale
