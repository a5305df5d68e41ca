"""Random numbers that belong to a row, whichever batch, rank or machine serves it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .keys import ROW_DRAWS, TRANSFORM, derive_key

Keys = NDArray[np.uint64]

# Odd numbers with no pattern in their bits. They set rows apart, and then the draws of one row.
_ROW_STEP, _DRAW_STEP = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1B54A32D192ED03)
# SplitMix64's last step: each shift is followed by a multiplication, but for the last.
_ROUNDS = (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)), (np.uint64(27), np.uint64(0x94D049BB133111EB))
_LAST_SHIFT, _SPARE_BITS = np.uint64(31), np.uint64(11)


class _Seed(np.random.bit_generator.ISpawnableSeedSequence):
    """A key that is well mixed already. NumPy's `SeedSequence` would take longer to mix it than a small batch takes."""

    def __init__(self, key: int) -> None:
        self._key = key
        self._parent: np.random.SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        words = [_core.mix(self._key ^ number) for number in range(n_words)]
        return np.array(words, np.uint64).astype(dtype, copy=False)

    def spawn(self, n_children: int) -> Any:
        self._parent = self._parent or np.random.SeedSequence(self._key)
        return self._parent.spawn(n_children)


class BatchRng(np.random.Generator):
    """The `rng` that transforms get: a Generator for the batch that also knows its rows.

    `positions` are the rows' places in the epoch. The Generator's own draws depend on the first of them, and so
    on the step and the rank. Those of `row_keys` and `row_uniforms` depend on each row's own position.
    """

    def __init__(self, seed: int, epoch: int, positions: NDArray[np.int64]) -> None:
        first = int(positions[0]) if len(positions) else 0
        super().__init__(np.random.PCG64(_Seed(derive_key(TRANSFORM, seed, epoch, first))))  # type: ignore[arg-type]
        self._seed, self._epoch, self._positions = seed, epoch, positions
        self._transform = self._calls = 0

    @functools.cached_property
    def _epoch_key(self) -> int:
        return derive_key(self._seed, self._epoch)

    @functools.cached_property
    def _row_steps(self) -> Keys:
        return self._positions.astype(np.uint64) * _ROW_STEP

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        return np.random.Generator(self.bit_generator).spawn(n_children)  # The children have no rows.

    def begin(self, transform: int) -> None:
        """The transform at this place in the list is about to draw."""
        self._transform, self._calls = transform, 0

    def next_counters(self, rows: int) -> Keys:
        """A different number for each row, which is not yet scrambled."""
        key = np.uint64(derive_key(ROW_DRAWS, self._epoch_key, self._transform, self._calls))
        self._calls += 1
        if rows != len(self._row_steps):  # An earlier transform changed the rows, so they have no positions.
            return self.integers(2**64, size=rows, dtype=np.uint64)
        return self._row_steps + key


def _counters(rng: np.random.Generator, rows: int) -> Keys:
    if isinstance(rng, BatchRng):
        return rng.next_counters(rows)
    return rng.integers(2**64, size=rows, dtype=np.uint64)


def row_keys(rng: np.random.Generator, rows: int) -> Keys:
    """A seed for each row. Each call gives new ones."""
    return _scrambled(_counters(rng, rows))


def row_uniforms(rng: np.random.Generator, rows: int, count: int) -> NDArray[np.float64]:
    """`count` numbers from 0 up to 1 for each row. They do not depend on NumPy's version."""
    bits = _scrambled(_counters(rng, rows)[:, None] + _draw_steps(count))
    return (bits >> _SPARE_BITS) * 2.0**-53


def symmetric_beta(
    alphas: NDArray[np.float64], first: NDArray[np.float64], second: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Numbers of the distribution Beta(alpha, alpha), each from two of `row_uniforms`.

    NumPy's method takes a varying count of draws. This one makes Student's t with 2 * alpha degrees of freedom by
    the polar method, whose sine of the arctangent has that distribution on the range from -1 to 1.
    """
    power, cosine = (1 - first) ** (1 / alphas), np.cos(2 * np.pi * second)
    shares: NDArray[np.float64] = 0.5 + 0.5 * np.sin(np.arctan2(cosine * np.sqrt(1 - power), np.sqrt(power)))
    return shares


@functools.lru_cache
def _draw_steps(count: int) -> Keys:
    return np.arange(count, dtype=np.uint64) * _DRAW_STEP


def _scrambled(values: Keys) -> Keys:
    """It works in place, since for a batch's few values each call into NumPy costs more than its arithmetic."""
    for shift, factor in _ROUNDS:
        values ^= values >> shift
        values *= factor
    values ^= values >> _LAST_SHIFT
    return values
