"""Random numbers that belong to a row, whichever batch, rank or machine serves it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .keys import ROW_DRAWS, derive_key

Keys = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class BatchRng(np.random.Generator):
    """The `rng` that a loader gives its transforms: a Generator for the batch that also knows its rows.

    `positions` are the rows' places in the epoch.
    """

    def __init__(self, stream: int, epoch_key: int, positions: NDArray[np.int64], by_row: bool) -> None:
        super().__init__(np.random.PCG64(stream))
        self.by_row = by_row
        self._epoch_key, self._positions = epoch_key, positions
        self._transform = self._calls = 0
        self.rows = len(positions)
        self.permuted_sizes: set[int] = set()
        self._fresh = self.bit_generator.state if by_row else None

    def _derived(self, stream: int, positions: NDArray[np.int64]) -> BatchRng:
        derived = BatchRng(stream, self._epoch_key, positions, self.by_row)
        derived.begin(self._transform)
        return derived

    def fork(self) -> BatchRng:
        """One for the same rows, of which `used` can be asked."""
        return self._derived(0, self._positions)

    def for_each_row(self) -> Iterator[BatchRng]:
        for row, position in enumerate(self._positions.tolist()):
            stream = derive_key(ROW_DRAWS, self._epoch_key, self._transform, 2**63, position)
            yield self._derived(stream, self._positions[row : row + 1])

    @property
    def used(self) -> bool:
        """Whether anything was drawn that is not a row's own."""
        spawned = getattr(self.bit_generator.seed_seq, "n_children_spawned", 0)
        return bool(spawned) or self.bit_generator.state != self._fresh

    def permutation(self, x: Any, axis: int = 0) -> Any:
        self.permuted_sizes.add(int(x) if np.ndim(x) == 0 else len(x))
        return super().permutation(x, axis)

    def begin(self, transform: int) -> None:
        """The transform at this place in the list is about to draw."""
        self._transform, self._calls = transform, 0

    def next_keys(self, rows: int) -> Keys:
        key = np.uint64(derive_key(ROW_DRAWS, self._epoch_key, self._transform, self._calls))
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
