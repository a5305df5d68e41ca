"""How often each value occurs, in bounded memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray
from .._base.units import KiB

MOST_DISTINCT = 100_000
LONGEST_LISTED_BYTES = 1 * KiB


def _largest(counts: Array, most: int | None) -> Array:
    """Mark the `most` largest counts. Of equal ones, the first win."""
    if most is None or most >= len(counts):
        return np.ones(len(counts), bool)
    # Most counts are equal, which makes `np.partition` many times slower than this.
    first_left_out = np.sort(counts)[-most - 1]
    marked: Array = counts > first_left_out
    marked[np.flatnonzero(counts == first_left_out)[: most - np.count_nonzero(marked)]] = True
    return marked


class Counts:
    """A count of each value, exact up to `MOST_DISTINCT` values. Past that it has lower bounds for the commonest.

    A string is known by its 64-bit hash. Its text is kept apart, and looked up only at the end.
    """

    def __init__(self) -> None:
        self.keys: Array = np.empty(0)  # Rising.
        self.counts: Array = np.empty(0, np.int64)
        self.overflowed = False
        self._texts: list[tuple[Array, BytesArray]] = []
        self._texts_held = 0
        self._unlisted = False  # Whether some string was too long to keep its text.

    @property
    def exact(self) -> bool:
        return not (self.overflowed or self._unlisted)

    def add_numbers(self, values: Array) -> None:
        if values.dtype == np.uint8:
            counts = np.bincount(values)
            self._add(counts.nonzero()[0], counts[counts > 0])
        else:
            self._add(*np.unique(values, return_counts=True))

    def add_strings(self, strings: BytesArray) -> None:
        hashes = _core.hash_strings(np.ascontiguousarray(strings.data), np.ascontiguousarray(strings.offsets))
        keys, rows, counts = np.unique(hashes, return_index=True, return_counts=True)
        short = np.diff(strings.offsets)[rows] <= LONGEST_LISTED_BYTES
        self._unlisted |= not short.all()
        listed = self._add(keys, counts) & short
        self._list(keys[listed], strings[rows[listed]])

    def merge(self, other: Counts) -> None:
        self._unlisted |= other._unlisted
        if len(other.keys):
            new = self._add(other.keys, other.counts)
            for keys, texts in other._texts:
                places, listed = other._find(keys)
                listed[listed] = new[places[listed]]
                self._list(keys[listed], texts[listed])
        self.overflowed |= other.overflowed

    def _list(self, keys: Array, texts: BytesArray) -> None:
        """Keep the texts of new keys, and now and then drop those whose keys have lost their place."""
        if len(keys):
            self._texts.append((keys, texts))
            self._texts_held += len(keys)
        if self._texts_held > 2 * MOST_DISTINCT:
            kept = [(self._find(keys)[1], keys, texts) for keys, texts in self._texts]
            self._texts = [(keys[held], texts[held]) for held, keys, texts in kept if held.any()]
            self._texts_held = sum(len(keys) for keys, _ in self._texts)

    def _find(self, keys: Array) -> tuple[Array, Array]:
        """Say where each key belongs, and whether it is there."""
        places = self.keys.searchsorted(keys)
        if not len(self.keys):
            return places, np.zeros(len(keys), bool)
        return places, self.keys[np.minimum(places, len(self.keys) - 1)] == keys

    def _add(self, keys: Array, counts: Array) -> Array:
        """Add the counts of rising keys, and say which of them were new."""
        if not len(self.keys) and len(keys) <= MOST_DISTINCT:
            self.keys, self.counts = keys, counts
            return np.ones(len(keys), bool)
        self.keys = self.keys.astype(keys.dtype, copy=False)
        places, known = self._find(keys)
        self.counts[places[known]] += counts[known]
        # Once the table is full, a value has to repeat within a batch to be worth a place.
        fewest = 2 if self.overflowed else 1
        new: Array = ~known & (counts >= fewest)
        if new.any():
            self._insert(places[new], keys[new], counts[new])
        if len(self.keys) > MOST_DISTINCT:
            kept = _largest(self.counts, MOST_DISTINCT)
            self.keys, self.counts, self.overflowed = self.keys[kept], self.counts[kept], True
        return new

    def _insert(self, places: Array, keys: Array, counts: Array) -> None:
        """Put keys and their counts before these rising places. `np.insert` would sort the places, twice."""
        targets = places + np.arange(len(places))
        is_old = np.ones(len(self.keys) + len(keys), bool)
        is_old[targets] = False

        def woven(old: Array, new: Array) -> Array:
            both = np.empty(len(is_old), old.dtype)
            both[is_old], both[targets] = old, new
            return both

        self.keys, self.counts = woven(self.keys, keys), woven(self.counts, counts)

    def commonest(self, most: int | None) -> list[list[Any]]:
        """Give [value, count] pairs, with ties in order of value. Bytes that are not UTF-8 become surrogates."""
        if not (self._texts or self._unlisted):
            places = np.flatnonzero(_largest(self.counts, most))
            order = places[np.argsort(-self.counts[places], kind="stable")]
            return list(map(list, zip(self.keys[order].tolist(), self.counts[order].tolist(), strict=True)))
        least = 0
        if most and most < len(self.counts) and not self._unlisted:
            least = int(np.partition(self.counts, -most)[-most])
        found: dict[bytes, int] = {}
        for keys, texts in self._texts:
            places, held = self._find(keys)
            held[held] = self.counts[places[held]] >= least
            strings = BytesArray(texts.data, texts.offsets)[held].tolist()
            found.update(zip(strings, self.counts[places[held]].tolist(), strict=True))
        ranked = sorted(found.items(), key=lambda pair: (-pair[1], pair[0]))[:most]
        return [[text.decode(errors="surrogateescape"), count] for text, count in ranked]
