"""Random numbers that belong to a row, whichever batch, rank or machine serves it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .keys import ROW_DRAWS, TRANSFORM, derive_key

Keys = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class BatchRng(np.random.Generator):
    """The `rng` that transforms get: a Generator for the batch that also knows its rows.

    `positions` are the rows' places in the epoch. The Generator's own draws depend on the first of them, and so
    on the step and the rank. Those of `row_keys` and `row_uniforms` depend on each row's own position.
    """

    def __init__(self, seed: int, epoch: int, positions: NDArray[np.int64]) -> None:
        first = int(positions[0]) if len(positions) else 0
        super().__init__(np.random.PCG64(derive_key(TRANSFORM, seed, epoch, first)))
        self._seed, self._epoch, self._positions = seed, epoch, positions
        self._transform = self._calls = 0

    def begin(self, transform: int) -> None:
        """The transform at this place in the list is about to draw."""
        self._transform, self._calls = transform, 0

    def next_keys(self, rows: int) -> Keys:
        epoch_key = derive_key(self._seed, self._epoch)
        key = np.uint64(derive_key(ROW_DRAWS, epoch_key, self._transform, self._calls))
        self._calls += 1
        positions = self._positions
        if rows != len(positions):  # An earlier transform changed the rows, so they have no positions.
            return self.integers(2**64, size=rows, dtype=np.uint64)
        return _scrambled(key + positions.astype(np.uint64) * _GOLDEN)


def row_keys(rng: np.random.Generator, rows: int) -> Keys:
    """A seed for each row. Each call gives new ones."""
    if isinstance(rng, BatchRng):
        return rng.next_keys(rows)
    return rng.integers(2**64, size=rows, dtype=np.uint64)


def row_uniforms(rng: np.random.Generator, rows: int, count: int) -> NDArray[np.float64]:
    """`count` numbers from 0 up to 1 for each row. They do not depend on NumPy's version."""
    bits = _scrambled(row_keys(rng, rows)[:, None] + np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN)
    return (bits >> np.uint64(11)) * 2.0**-53


def _scrambled(values: Keys) -> Keys:
    """SplitMix64's last step."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
