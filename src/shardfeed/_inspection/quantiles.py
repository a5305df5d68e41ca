"""Quantiles of a stream of rows, from a random sample that is halved whenever it outgrows its room."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._arrays import Array

MOST_ROWS, _MOST_VALUES = 100_000, 2_000_000
# If rows were any wider, the sample would have too few rows to say much of one column.
_MOST_COLUMNS = 4096
_MOST_LOOSE_ARRAYS = 256


class Quantiles:
    """A sample in which each row so far has had the same chance, `_share`, of being kept."""

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._kept: list[Array] = []
        self._rows = 0
        self._share = 1.0
        self._rng: np.random.Generator | None = None

    def merge(self, other: Quantiles) -> None:
        """Add another sample. Both are thinned to the smaller share, so that every row has the same chance."""
        if other._share < self._share:
            self._kept = [self._thinned(kept, other._share / self._share) for kept in self._kept]
            self._rows = sum(map(len, self._kept))
            self._share = other._share
        for kept in other._kept:
            self.add(kept, other._share)

    def add(self, rows: Array, share: float = 1.0) -> None:
        """Add rows of the shape (rows, columns), which may be that `share` of others.

        Once the count of columns changes, all values are kept as one column.
        """
        if rows.shape[1] > _MOST_COLUMNS or (self._kept and self._kept[0].shape[1] != rows.shape[1]):
            rows = rows.reshape(-1, 1)
        if self._kept and self._kept[0].shape[1] != rows.shape[1]:
            self._kept = [kept.reshape(-1, 1) for kept in self._kept]
            self._rows = sum(map(len, self._kept))
        self._kept.append(self._thinned(rows, self._share / share))
        self._rows += len(self._kept[-1])
        if len(self._kept) > _MOST_LOOSE_ARRAYS:
            self._kept = [np.concatenate(self._kept)]
        while self._rows > min(MOST_ROWS, _MOST_VALUES // rows.shape[1]):
            self._kept = [self._thinned(np.concatenate(self._kept), 0.5)]
            self._share /= 2
            self._rows = len(self._kept[0])

    def _thinned(self, rows: Array, share: float) -> Array:
        if share == 1:
            return rows.copy()  # A view would hold on to its whole batch.
        rng = self._rng = self._rng or np.random.default_rng(self._seed)
        return rows[rng.choice(len(rows), rng.binomial(len(rows), share), replace=False, shuffle=False)]

    def result(self, levels: Sequence[float], width: int | None) -> dict[str, list[float | None]] | None:
        """Give, for each level, the quantile of each of `width` columns. A width of 1 takes all values together."""
        if not (self._kept and levels and width) or width not in (1, self._kept[0].shape[1]):
            return None
        # They are halved, as the gap between two values may not fit a float.
        halves = np.concatenate(self._kept).reshape(-1, width).astype(np.float64) / 2
        finite = (column[np.isfinite(column)] for column in halves.T)
        columns = [(2 * np.quantile(c, levels)).tolist() if len(c) else [None] * len(levels) for c in finite]
        return {str(level): [column[n] for column in columns] for n, level in enumerate(levels)}
