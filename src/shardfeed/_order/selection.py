"""Selections map a dataset's positions to the ids of stored records. Most compute that and store nothing."""

from __future__ import annotations

import copy
import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .. import _core
from .._arrays import Array, offsets_of
from .._base.keys import derive_key

# A longer signature is replaced by its hash. States of release 0.1 hashed the whole text, however long.
_LONGEST_SIGNATURE = 1 << 16
_ABRIDGED = "abridged"
# Each level of nesting can double the calls that `ids` makes, and adds to the recursion of a pickle.
_DEEPEST = 12
_PIECE_ROWS = 1 << 18  # A multiple of 8, so that masks can be packed a piece at a time.


def pieces_of(size: int) -> Iterator[Array]:
    """Yield the positions up to `size`, in arrays of bounded length."""
    return (np.arange(start, min(start + _PIECE_ROWS, size)) for start in range(0, size, _PIECE_ROWS))


class Selection(ABC):
    """A mapping from the positions `0` to `size - 1` to ids."""

    size: int
    scattered: bool = True  # Whether it leaves out records between those that it keeps.
    interleaved_sources: int = 1  # How many datasets of a mix take turns among neighbouring positions.
    depth: int = 0  # How many concats and mixes are nested in it.
    # The `repr` of plain values that decide `ids`. Saved loader states depend on it.
    signature: str

    @abstractmethod
    def ids(self, positions: Array) -> Array:
        """Return the ids at these positions, which are a contiguous int64 array and all in range."""

    def rises(self) -> bool:
        """Return whether each id is known to be above the one before, so that none comes twice."""
        return False

    def regrouped(self) -> Selection:
        """Return a selection of the same records, with its interleaved sources one after another."""
        return self

    def all_ids(self) -> Iterator[Array]:
        return map(self.ids, pieces_of(self.size))

    @property
    def is_abridged(self) -> bool:
        """Return whether its signature is not the text that release 0.1 gave it."""
        return _ABRIDGED in self.signature


def abridged(*facts: object) -> str:
    """Return a signature of fixed size."""
    return repr((_ABRIDGED, hashlib.sha256(repr(facts).encode()).hexdigest()))


def _signed(kind: str, *parts: Selection) -> str:
    signature = f"({kind!r}, {', '.join(part.signature for part in parts)})"
    return signature if len(signature) <= _LONGEST_SIGNATURE else abridged(signature)


class Span(Selection):
    """The ids of a `range`."""

    def __init__(self, span: range) -> None:
        self.span = span
        self.size = len(span)
        self.scattered = abs(span.step) != 1
        self.signature = repr(("span", span.start, span.step, self.size))

    def ids(self, positions: Array) -> Array:
        scaled = positions if self.span.step == 1 else positions * self.span.step
        return scaled + self.span.start if self.span.start else scaled

    def rises(self) -> bool:
        return self.span.step > 0


NOTHING = Span(range(0))


class Spans(Selection):
    """Runs of consecutive ids, end to end."""

    scattered = False

    def __init__(self, starts: Array, lengths: Array) -> None:
        self._starts, self._lengths = starts[lengths > 0], lengths[lengths > 0]
        self._offsets = offsets_of(self._lengths)
        self.size = int(self._offsets[-1])
        self.signature = repr(
            ("spans", hashlib.sha256(np.append(self._starts, self._offsets).data).hexdigest())
        )

    def ids(self, positions: Array) -> Array:
        runs = self._offsets.searchsorted(positions, "right") - 1
        ids: Array = self._starts[runs] + positions - self._offsets[runs]
        return ids

    def rises(self) -> bool:
        return bool((self._starts[1:] >= (self._starts + self._lengths)[:-1]).all())


class Within(Selection):
    """Selections in a row, each of which picks among the positions of the one before."""

    def __init__(self, stages: Sequence[Selection], signature: str) -> None:
        self.stages = tuple(stages)
        self.size = stages[-1].size
        self.signature = signature
        self.scattered = any(stage.scattered for stage in stages)
        self.interleaved_sources = max(stage.interleaved_sources for stage in stages)
        self.depth = max(stage.depth for stage in stages)

    def ids(self, positions: Array) -> Array:
        for stage in reversed(self.stages):
            positions = stage.ids(positions)
        return positions

    def rises(self) -> bool:
        return all(stage.rises() for stage in self.stages)

    def regrouped(self) -> Selection:
        return Within([*self.stages[:-1], self.stages[-1].regrouped()], abridged("regrouped", self.signature))


def _stages(selection: Selection) -> tuple[Selection, ...]:
    return selection.stages if isinstance(selection, Within) else (selection,)


def _is_plain_span(selection: Selection) -> bool:
    return isinstance(selection, Span) and selection.span.step == 1


def within(outer: Selection, inner: Selection) -> Selection:
    """Return what `inner` picks among the positions of `outer`."""
    if isinstance(outer, Span) and isinstance(inner, Span):
        first = outer.span.start + inner.span.start * outer.span.step
        step = outer.span.step * inner.span.step
        return Span(range(first, first + step * inner.size, step))
    *stages, last = _stages(outer)
    if isinstance(last, Chain) and isinstance(inner, Span) and _is_plain_span(inner) and inner.size:
        return Within([*stages, last.sliced(inner.span)], _signed("within", outer, inner))
    return Within([*stages, last, *_stages(inner)], _signed("within", outer, inner))


class RandomSubset(Selection):
    """`count` of `total` positions, picked at random but kept in order; or all the others."""

    def __init__(self, total: int, count: int, key: int, others: bool = False) -> None:
        self._arguments = total, count, key, others
        self.size = total - count if others else count
        self.signature = repr(("sample", *self._arguments))

    def ids(self, positions: Array) -> Array:
        return _core.subset(positions, *self._arguments)

    def rises(self) -> bool:
        return True


class BitMask(Selection):
    """The positions whose bit is set, the lowest bit of each byte first."""

    def __init__(self, bits: Array) -> None:
        # The core finds a position's group of 64 bytes by the count of set bits before it, and then its bit.
        groups = np.zeros((-(-len(bits) // 64), 64), np.uint8)
        groups.ravel()[: len(bits)] = bits
        ones = np.array([byte.bit_count() for byte in range(256)], np.uint8)
        self._words = groups.ravel().view(np.int64)
        self._before = offsets_of(ones[groups].sum(axis=1, dtype=np.int64))
        self.size = int(self._before[-1])
        self.signature = mask_signature(bits)

    def ids(self, positions: Array) -> Array:
        return _core.select_bits(positions, self._words, self._before)

    def rises(self) -> bool:
        return True


def mask_signature(bits: Array) -> str:
    hashed = hashlib.sha256(np.ascontiguousarray(bits).data)
    hashed.update(bytes(-len(bits) % 64))
    return repr(("mask", hashed.hexdigest()))


def mask_of(pieces: Iterable[Array]) -> BitMask:
    """Return the mask of these truths, which come in pieces of any length."""
    packed = []
    rest = np.zeros(0, bool)  # The truths that fill no whole byte yet.
    for piece in pieces:
        whole, rest = np.split(np.concatenate([rest, piece]), [(len(rest) + len(piece)) // 8 * 8])
        packed.append(np.packbits(whole, bitorder="little"))
    return BitMask(np.concatenate([*packed, np.packbits(rest, bitorder="little")]))


def truths_of(size: int, selections: Iterable[Selection]) -> Array:
    """Return, for each of `size` ids, whether one of these selections has it."""
    truths = np.zeros(size, bool)
    for selection in selections:
        for ids in selection.all_ids():
            truths[ids] = True
    return truths


class Listed(Selection):
    """The ids in an array of any integer type. The array is kept, and not copied."""

    def __init__(self, ids: Array, signature: str | None = None) -> None:
        self._ids = ids
        self.size = len(ids)
        self.signature = signature or repr(("listed", hashlib.sha256(ids.astype(np.int64).data).hexdigest()))

    def ids(self, positions: Array) -> Array:
        return self._ids[positions].astype(np.int64, copy=False)

    def rises(self) -> bool:
        return bool((self._ids[1:] > self._ids[:-1]).all())


def shallow(selection: Selection) -> Selection:
    """Return the same selection, written out if a loop has nested it deeply."""
    if selection.depth <= _DEEPEST:
        return selection
    return Listed(np.concatenate([np.zeros(0, np.int64), *selection.all_ids()]), selection.signature)


class Chain(Selection):
    """One part after another. Chains within it are spliced in, so that cutting and joining in a loop adds no depth.

    The position `starts[i] + k` has the id `parts[i].ids(skips[i] + k) + shifts[i]`.
    """

    def __init__(self, parts: Sequence[Selection]) -> None:
        self.parts: list[Selection] = []
        sizes, skips, shifts = [], [], []
        for part in parts:
            *outer, inner = _stages(part)
            if isinstance(inner, Chain) and all(map(_is_plain_span, outer)):
                self.parts += inner.parts
                sizes.append(np.diff(inner.starts))
                skips.append(inner.skips)
                shifts.append(inner.shifts + sum(one.span.start for one in outer if isinstance(one, Span)))
            else:
                self.parts.append(part)
                sizes.append(np.array([part.size]))
                skips.append(np.zeros(1, np.int64))
                shifts.append(np.zeros(1, np.int64))
        self.starts: Array = offsets_of(np.concatenate(sizes))
        self.skips: Array = np.concatenate(skips)
        self.shifts: Array = np.concatenate(shifts)
        self.size = int(self.starts[-1])
        self.signature = _signed("chain", *parts)
        self.scattered = any(part.scattered for part in parts)
        self.interleaved_sources = max(part.interleaved_sources for part in parts)
        self.depth = 1 + max(part.depth for part in self.parts)

    def sliced(self, span: range) -> Chain:
        """Return the chain of these consecutive positions."""
        first = int(self.starts.searchsorted(span.start, "right")) - 1
        stop = int(self.starts.searchsorted(span.stop))
        part = copy.copy(self)
        part.parts = self.parts[first:stop]
        part.shifts = self.shifts[first:stop]
        part.skips = self.skips[first:stop] + (span.start - self.starts[first:stop]).clip(0)
        part.starts = self.starts[first : stop + 1].clip(span.start, span.stop) - span.start
        part.size = len(span)
        part.signature = abridged(self.signature, span)
        return part

    def ids(self, positions: Array) -> Array:
        if (positions[1:] < positions[:-1]).any():
            rising = np.argsort(positions, kind="stable")
            ids = np.empty_like(positions)
            ids[rising] = self.ids(positions[rising])
            return ids
        bounds = positions.searchsorted(self.starts)
        moves = self.skips - self.starts[:-1]
        pieces = [
            self.parts[part].ids(positions[bounds[part] : bounds[part + 1]] + moves[part]) + self.shifts[part]
            for part in np.flatnonzero(np.diff(bounds))
        ]
        return np.concatenate(pieces) if pieces else positions

    def rises(self) -> bool:
        joints = self.starts[(self.starts > 0) & (self.starts < self.size)]
        if not all(part.rises() for part in self.parts):
            return False
        return bool((self.ids(joints) > self.ids(joints - 1)).all())


class Cycle(Selection):
    """The positions up to `period`, again and again."""

    scattered = False

    def __init__(self, period: int, size: int) -> None:
        self._period = period
        self.size = size
        self.signature = repr(("cycle", period, size))

    def ids(self, positions: Array) -> Array:
        return positions % self._period


class Runs(Selection):
    """All positions, as runs of `run` neighbours in a random order."""

    scattered = False

    def __init__(self, size: int, run: int, key: int) -> None:
        self.size = size
        self._run = run
        self._key = key
        self.signature = repr(("runs", size, run, key))

    def ids(self, positions: Array) -> Array:
        runs = self.size // self._run
        number, place = np.divmod(positions, self._run)
        whole = number < runs
        number[whole] = _core.permute(number[whole], runs, self._key)
        # Turning them moves the runs' edges, and the short run that comes last.
        ids: Array = (number * self._run + place + derive_key(self._key, 1) % self.size) % self.size
        return ids


class Interleave(Selection):
    """Two parts, each in its own order, spread evenly through each other."""

    def __init__(self, first: Selection, second: Selection, depth: int) -> None:
        self._first, self._second = first, second
        self.size = first.size + second.size
        self.scattered = first.scattered or second.scattered
        self.interleaved_sources = first.interleaved_sources + second.interleaved_sources
        self.depth = depth
        self.signature = _signed("interleave", first, second)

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


def interleaved(parts: Sequence[Selection]) -> Selection:
    """Return any number of parts, spread evenly through each other."""
    parts = [part for part in parts if part.size] or [NOTHING]
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    depth = 1 + max(part.depth for part in parts)
    return Interleave(interleaved(parts[:half]), interleaved(parts[half:]), depth)


def composed(size: int, stages: Iterable[Selection]) -> Selection:
    """Return what is left of `size` positions when each stage has picked from the one before."""
    whole: Selection = Span(range(size))
    return functools.reduce(within, stages, whole)
