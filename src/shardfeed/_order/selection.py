"""Selections map a dataset's positions to the ids of stored records. Most compute that and store nothing."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from .. import _core
from .._arrays import Array, offsets_of


class Selection(ABC):
    size: int
    scattered: bool = True  # Whether it leaves out records between those that it keeps.
    repeats: bool = False  # Whether it goes round its records more than once.

    @abstractmethod
    def ids(self, positions: Array) -> Array:
        """For contiguous int64 positions, all in range."""

    @abstractmethod
    def signature(self) -> tuple[object, ...]:
        """Plain values that decide `ids`. Saved loader states depend on these."""


class Span(Selection):
    def __init__(self, span: range) -> None:
        self.span, self.size, self.scattered = span, len(span), abs(span.step) != 1

    def ids(self, positions: Array) -> Array:
        scaled = positions if self.span.step == 1 else positions * self.span.step
        return scaled + self.span.start if self.span.start else scaled

    def signature(self) -> tuple[object, ...]:
        return "span", self.span.start, self.span.step, self.size


class Within(Selection):
    """`inner` picks among the positions of `outer`."""

    def __init__(self, outer: Selection, inner: Selection) -> None:
        self.outer, self.inner, self.size = outer, inner, inner.size
        self.scattered, self.repeats = outer.scattered or inner.scattered, outer.repeats or inner.repeats

    def ids(self, positions: Array) -> Array:
        return self.outer.ids(self.inner.ids(positions))

    def signature(self) -> tuple[object, ...]:
        return "within", self.outer.signature(), self.inner.signature()


def within(outer: Selection, inner: Selection) -> Selection:
    if isinstance(outer, Span) and isinstance(inner, Span):
        first = outer.span.start + inner.span.start * outer.span.step
        step = outer.span.step * inner.span.step
        return Span(range(first, first + step * inner.size, step))
    return Within(outer, inner)


class Sample(Selection):
    """`count` of `total` positions, picked at random but kept in order; or all the others."""

    def __init__(self, total: int, count: int, key: int, others: bool = False) -> None:
        self._arguments = total, count, key, others
        self.size = total - count if others else count

    def ids(self, positions: Array) -> Array:
        return _core.subset(positions, *self._arguments)

    def signature(self) -> tuple[object, ...]:
        return "sample", *self._arguments


class Mask(Selection):
    """The positions whose bit is set, the lowest bit of each byte first."""

    def __init__(self, bits: Array) -> None:
        groups = np.zeros((-(-len(bits) // 64), 64), np.uint8)
        groups.ravel()[: len(bits)] = bits
        ones = np.array([byte.bit_count() for byte in range(256)], np.uint8)
        self._words = groups.ravel().view(np.int64)
        self._before = offsets_of(ones[groups].sum(axis=1, dtype=np.int64))
        self.size = int(self._before[-1])

    def ids(self, positions: Array) -> Array:
        return _core.select_bits(positions, self._words, self._before)

    def signature(self) -> tuple[object, ...]:
        return "mask", hashlib.sha256(self._words.data).hexdigest()


class Listed(Selection):
    def __init__(self, ids: Array) -> None:
        self._ids, self.size = np.array(ids, np.int64), len(ids)

    def ids(self, positions: Array) -> Array:
        return self._ids[positions]

    def signature(self) -> tuple[object, ...]:
        return "listed", hashlib.sha256(self._ids.data).hexdigest()


class Chain(Selection):
    """One part after another."""

    def __init__(self, parts: Sequence[Selection]) -> None:
        self._parts, self._starts = list(parts), offsets_of([part.size for part in parts])
        self.size, self.scattered = int(self._starts[-1]), any(part.scattered for part in parts)
        self.repeats = any(part.repeats for part in parts)

    def ids(self, positions: Array) -> Array:
        if (positions[1:] < positions[:-1]).any():
            rising = np.argsort(positions, kind="stable")
            ids = np.empty_like(positions)
            ids[rising] = self.ids(positions[rising])
            return ids
        bounds = positions.searchsorted(self._starts)
        pieces = [
            self._parts[part].ids(positions[bounds[part] : bounds[part + 1]] - self._starts[part])
            for part in np.flatnonzero(np.diff(bounds))
        ]
        return np.concatenate(pieces) if pieces else positions

    def signature(self) -> tuple[object, ...]:
        return "chain", *(part.signature() for part in self._parts)


class Cycle(Selection):
    """The positions up to `period`, again and again."""

    scattered, repeats = False, True

    def __init__(self, period: int, size: int) -> None:
        self._period, self.size = period, size

    def ids(self, positions: Array) -> Array:
        return positions % self._period

    def signature(self) -> tuple[object, ...]:
        return "cycle", self._period, self.size


class Interleave(Selection):
    """Two parts, each in its own order, spread evenly through each other."""

    def __init__(self, first: Selection, second: Selection) -> None:
        self._first, self._second, self.size = first, second, first.size + second.size
        self.scattered, self.repeats = first.scattered or second.scattered, first.repeats or second.repeats

    def ids(self, positions: Array) -> Array:
        if not len(positions):
            return positions
        seconds_before = _core.scale(positions, self._second.size, self.size)
        is_second = _core.scale(positions + 1, self._second.size, self.size) > seconds_before
        ids = np.empty_like(positions)
        ids[is_second] = self._second.ids(seconds_before[is_second])
        ids[~is_second] = self._first.ids((positions - seconds_before)[~is_second])
        return ids

    def signature(self) -> tuple[object, ...]:
        return "interleave", self._first.signature(), self._second.signature()
