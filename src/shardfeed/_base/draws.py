"""Random numbers that belong to a row, whichever batch, rank or machine serves it.

They are counter-based: draw `d` of the row at position `p` is SplitMix64's mix of

    key + p * _ROW_STEP + d * _DRAW_STEP

where the key is a hash of the seed, the epoch, the transform's place in its list, and how often it has drawn.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .keys import ROW_DRAWS, TRANSFORM, derive_key

Keys = NDArray[np.uint64]

# Odd numbers with no pattern in their bits. They set rows apart, and then the draws of one row.
_ROW_STEP = np.uint64(0x9E3779B97F4A7C15)
_DRAW_STEP = np.uint64(0xD1B54A32D192ED03)
# SplitMix64's mix is two rounds of (shift, factor), and then one more shift.
_ROUNDS = (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)), (np.uint64(27), np.uint64(0x94D049BB133111EB))
_LAST_SHIFT = np.uint64(31)
_SPARE_BITS = np.uint64(11)  # A float64 holds 53 of the 64 bits.


class _Seed(np.random.bit_generator.ISpawnableSeedSequence):
    """Seeds a NumPy generator from a key that is well mixed already.

    NumPy's `SeedSequence` would take longer to mix the key again than a small batch takes to make.
    """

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
        """Note that the transform at this place in the list is about to draw."""
        self._transform, self._calls = transform, 0

    def next_counters(self, rows: int) -> Keys:
        """Return a different counter for each row. Scrambling them gives the random bits."""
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
    """Draw a 64-bit seed for each row. Each call gives new ones."""
    return _scrambled(_counters(rng, rows))


def row_uniforms(rng: np.random.Generator, rows: int, count: int) -> NDArray[np.float64]:
    """Draw numbers in [0, 1), of shape (rows, count). They do not depend on NumPy's version."""
    bits = _scrambled(_counters(rng, rows)[:, None] + _draw_steps(count))
    return (bits >> _SPARE_BITS) * 2.0**-53


def symmetric_beta(
    alphas: NDArray[np.float64], first: NDArray[np.float64], second: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Turn pairs of numbers from `row_uniforms` into numbers of the distribution Beta(alpha, alpha).

    NumPy's method takes a varying count of draws. This one makes Student's t with 2 * alpha degrees of freedom by
    the polar method, whose sine of the arctangent has that distribution on the range from -1 to 1.
    """
    power = (1 - first) ** (1 / alphas)
    cosine = np.cos(2 * np.pi * second)
    shares: NDArray[np.float64] = 0.5 + 0.5 * np.sin(np.arctan2(cosine * np.sqrt(1 - power), np.sqrt(power)))
    return shares


@functools.lru_cache
def _draw_steps(count: int) -> Keys:
    return np.arange(count, dtype=np.uint64) * _DRAW_STEP


def _scrambled(values: Keys) -> Keys:
    """Apply SplitMix64's mix. It works in place, since for a few values an allocation outweighs the arithmetic."""
    for shift, factor in _ROUNDS:
        values ^= values >> shift
        values *= factor
    values ^= values >> _LAST_SHIFT
    return values
