"""Which rows of its datasets a mix or a sample takes in each epoch. All arithmetic; nothing is read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from .. import _core
from .._arrays import Array, as_bytes
from .._base.keys import derive_key
from .selection import Cycle, RandomSubset, Runs, Selection, Span, within

# Adding this again and again, modulo 1, spreads points over the interval as evenly as any step can.
GOLDEN_STEP = (math.sqrt(5) - 1) / 2
_PRECISION = 2**40


def rows_before(rates: Sequence[Fraction], epoch: int) -> list[int]:
    """Return how many rows each dataset has given before this epoch, at these mean rows for each epoch.

    Every epoch takes the whole part of each rate. The rows that this leaves unfilled go to the datasets in
    proportion to their fractions. So rates of 99.6 and 0.4 give 100 and 0, then 99 and 1, and 2 in five epochs.
    """
    wholes = [math.floor(rate) for rate in rates]
    fractions = [math.ceil((rate - whole) * _PRECISION) for rate, whole in zip(rates, wholes, strict=True)]
    extras = _shared_out(epoch * (round(sum(rates)) - sum(wholes)), fractions)
    return [epoch * whole + extra for whole, extra in zip(wholes, extras, strict=True)]


def _shared_out(total: int, weights: list[int]) -> list[int]:
    """Divide `total` in proportion to the weights.

    It goes by halves, since rounding each share alone could make one fall when the total grows.
    """
    if not total or len(weights) == 1:
        return [total] * len(weights)
    first, second = weights[: len(weights) // 2], weights[len(weights) // 2 :]
    to_first = (2 * total * sum(first) + sum(weights)) // (2 * sum(weights))
    return _shared_out(to_first, first) + _shared_out(total - to_first, second)


def repeats(size: int, times: int) -> list[Selection]:
    return [Cycle(size, times * size)] if times else []


def fixed_rest(size: int, count: int, key: int) -> list[Selection]:
    """Return the rows that whole repeats leave of `count`, as one random subset."""
    return [RandomSubset(size, count % size, key)] if count % size else []


def stream(size: int, wanted: range, run: int, key: int) -> list[Selection]:
    """Return the part `wanted` of an endless stream of rows.

    The stream goes through all `size` rows again and again, in runs, and in a new order each time.
    """
    first, start = divmod(wanted.start, size)
    last, stop = divmod(wanted.stop, size)

    def of_round(number: int, rows: range) -> Selection:
        return within(Runs(size, run, derive_key(key, number)), Span(rows))

    if first == last:
        pieces = [of_round(first, range(start, stop))]
    else:
        between = repeats(size, last - first - 1)
        pieces = [of_round(first, range(start, size)), *between, of_round(last, range(stop))]
    return [piece for piece in pieces if piece.size]


class Weighted(Selection):
    """`size` rising ids, drawn in proportion to the weights whose running sums are `totals`.

    The weights are laid end to end and cut into `size` equal parts, and each part gives one draw. That draw's
    place in its part moves by the golden step in each epoch, so even the lightest row comes in its turn.
    """

    def __init__(self, totals: Array, size: int, key: int, epoch: int) -> None:
        self._totals = totals
        self.size = size
        self._key = key
        self._phase = epoch * GOLDEN_STEP % 1
        self.signature = repr(("weighted", _core.crc32c(as_bytes(totals)), size, key, epoch))

    def ids(self, positions: Array) -> Array:
        places = (_core.permute(positions, _PRECISION, self._key) / _PRECISION + self._phase) % 1
        total = self._totals[-1]
        points = np.minimum((positions + places) * (total / self.size), np.nextafter(total, 0))
        ids: Array = self._totals.searchsorted(points, "right")
        return ids


class Permuted(Selection):
    """All positions, in a random order."""

    def __init__(self, size: int, key: int) -> None:
        self.size = size
        self._key = key
        self.signature = repr(("permuted", size, key))

    def ids(self, positions: Array) -> Array:
        return _core.permute(positions, self.size, self._key)
