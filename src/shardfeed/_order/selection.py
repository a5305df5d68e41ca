"""Selections map a dataset's positions to the ids of stored records. Most compute that and store nothing."""

from __future__ import annotations

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from .. import _core
from .._arrays import Array, offsets_of
from .._base.keys import derive_key


class Selection(ABC):
    size: int
    scattered: bool = True  # Whether it leaves out records between those that it keeps.
    repeats: bool = False  # Whether it goes round its records more than once.
    strands: int = 1  # How many runs of records take turns among neighbouring positions.
    # The `repr` of plain values that decide `ids`. Saved loader states depend on it. It is text, so that
    # selections that were stacked in a loop need no recursion.
    signature: str

    @abstractmethod
    def ids(self, positions: Array) -> Array:
        """For contiguous int64 positions, all in range."""

    def regrouped(self) -> Selection:
        """The same records, with its strands one after another."""
        return self


def _signed(kind: str, *parts: Selection) -> str:
    return f"({kind!r}, {', '.join(part.signature for part in parts)})"


class Span(Selection):
    def __init__(self, span: range) -> None:
        self.span, self.size, self.scattered = span, len(span), abs(span.step) != 1
        self.signature = repr(("span", span.start, span.step, self.size))

    def ids(self, positions: Array) -> Array:
        scaled = positions if self.span.step == 1 else positions * self.span.step
        return scaled + self.span.start if self.span.start else scaled


class Within(Selection):
    """`inner` picks among the positions of `outer`. `stages` are all such, from the outermost in."""

    def __init__(self, outer: Selection, inner: Selection) -> None:
        self.stages: tuple[Selection, ...] = (*_stages(outer), *_stages(inner))
        self.size, self.signature = inner.size, _signed("within", outer, inner)
        self.scattered, self.repeats = outer.scattered or inner.scattered, outer.repeats or inner.repeats
        self.strands = max(outer.strands, inner.strands)

    def ids(self, positions: Array) -> Array:
        for stage in reversed(self.stages):
            positions = stage.ids(positions)
        return positions

    def regrouped(self) -> Selection:
        return functools.reduce(Within, [*self.stages[:-1], self.stages[-1].regrouped()])


def _stages(selection: Selection) -> tuple[Selection, ...]:
    return selection.stages if isinstance(selection, Within) else (selection,)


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
        self.size, self.signature = total - count if others else count, repr(("sample", *self._arguments))

    def ids(self, positions: Array) -> Array:
        return _core.subset(positions, *self._arguments)


class Mask(Selection):
    """The positions whose bit is set, the lowest bit of each byte first."""

    def __init__(self, bits: Array) -> None:
        groups = np.zeros((-(-len(bits) // 64), 64), np.uint8)
        groups.ravel()[: len(bits)] = bits
        ones = np.array([byte.bit_count() for byte in range(256)], np.uint8)
        self._words = groups.ravel().view(np.int64)
        self._before = offsets_of(ones[groups].sum(axis=1, dtype=np.int64))
        self.size = int(self._before[-1])
        self.signature = repr(("mask", hashlib.sha256(self._words.data).hexdigest()))

    def ids(self, positions: Array) -> Array:
        return _core.select_bits(positions, self._words, self._before)


def packed_bits(pieces: Iterable[Array]) -> Array:
    """For a `Mask`, from its truths in pieces of any length."""
    packed, rest = [], np.zeros(0, bool)
    for piece in pieces:
        whole, rest = np.split(np.concatenate([rest, piece]), [(len(rest) + len(piece)) // 8 * 8])
        packed.append(np.packbits(whole, bitorder="little"))
    return np.concatenate([*packed, np.packbits(rest, bitorder="little")])


class Listed(Selection):
    def __init__(self, ids: Array) -> None:
        self._ids, self.size = np.array(ids, np.int64), len(ids)
        self.signature = repr(("listed", hashlib.sha256(self._ids.data).hexdigest()))

    def ids(self, positions: Array) -> Array:
        return self._ids[positions]


class Chain(Selection):
    """One part after another. A part that is itself a chain is spliced in, so that a loop builds no depth."""

    def __init__(self, parts: Sequence[Selection]) -> None:
        self.parts: list[Selection] = []
        sizes, shifts = [], []
        for part in parts:
            *outer, inner = _stages(part)
            spans = [one.span for one in outer if isinstance(one, Span) and one.span.step == 1]
            if isinstance(inner, Chain) and len(spans) == len(outer):
                self.parts += inner.parts
                sizes.append(np.diff(inner.starts))
                shifts.append(inner.shifts + sum(span.start for span in spans))
            else:
                self.parts.append(part)
                sizes.append(np.array([part.size]))
                shifts.append(np.zeros(1, np.int64))
        self.starts: Array = offsets_of(np.concatenate(sizes))
        self.shifts: Array = np.concatenate(shifts)
        self.size, self.signature = int(self.starts[-1]), _signed("chain", *parts)
        self.scattered = any(part.scattered for part in parts)
        self.repeats = any(part.repeats for part in parts)
        self.strands = max(part.strands for part in parts)

    def ids(self, positions: Array) -> Array:
        if (positions[1:] < positions[:-1]).any():
            rising = np.argsort(positions, kind="stable")
            ids = np.empty_like(positions)
            ids[rising] = self.ids(positions[rising])
            return ids
        bounds = positions.searchsorted(self.starts)
        pieces = [
            self.parts[part].ids(positions[bounds[part] : bounds[part + 1]] - self.starts[part])
            + self.shifts[part]
            for part in np.flatnonzero(np.diff(bounds))
        ]
        return np.concatenate(pieces) if pieces else positions


class Cycle(Selection):
    """The positions up to `period`, again and again."""

    scattered, repeats = False, True

    def __init__(self, period: int, size: int) -> None:
        self._period, self.size, self.signature = period, size, repr(("cycle", period, size))

    def ids(self, positions: Array) -> Array:
        return positions % self._period


class Runs(Selection):
    """All positions, as runs of `run` neighbours in a random order."""

    scattered = False

    def __init__(self, size: int, run: int, key: int) -> None:
        self.size, self._run, self._key, self.signature = size, run, key, repr(("runs", size, run, key))

    def ids(self, positions: Array) -> Array:
        runs, (number, place) = self.size // self._run, np.divmod(positions, self._run)
        whole = number < runs
        number[whole] = _core.permute(number[whole], runs, self._key)
        # Turning them moves the runs' edges, and the short run that comes last.
        ids: Array = (number * self._run + place + derive_key(self._key, 1) % self.size) % self.size
        return ids


class Interleave(Selection):
    """Two parts, each in its own order, spread evenly through each other."""

    def __init__(self, first: Selection, second: Selection) -> None:
        self._first, self._second, self.size = first, second, first.size + second.size
        self.scattered, self.repeats = first.scattered or second.scattered, first.repeats or second.repeats
        self.strands, self.signature = first.strands + second.strands, _signed("interleave", first, second)

    def ids(self, positions: Array) -> Array:
        if not len(positions):
            return positions
        seconds_before = _core.scale(positions, self._second.size, self.size)
        is_second = _core.scale(positions + 1, self._second.size, self.size) > seconds_before
        ids = np.empty_like(positions)
        ids[is_second] = self._second.ids(seconds_before[is_second])
        ids[~is_second] = self._first.ids((positions - seconds_before)[~is_second])
        return ids

    def regrouped(self) -> Selection:
        return Chain([self._first.regrouped(), self._second.regrouped()])
