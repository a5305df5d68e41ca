"""Exact counts of any number of words, in bounded memory.

Counts that outgrow their room go to a temporary file, sorted into groups by their words' hashes. All counts of a word
are then in one group, so the groups are added up one at a time. A group that is still too large is divided again.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, as_bytes, offsets_of
from .._arrays.joining import join_columns
from .._arrays.words import word_parts
from .._base.errors import SourceError
from .._base.units import MiB

MOST_COUNTING_BYTES = 64 * MiB
_GROUP_BITS = 6
_GROUPS = 1 << _GROUP_BITS
_DEEPEST = 5  # The table itself goes by the upper half of a hash, which leaves the lower for groups.


class CountedWords(NamedTuple):
    """Some different words, and how often each came."""

    words: BytesArray
    counts: Array

    @classmethod
    def of(cls, values: Array | BytesArray) -> CountedWords:
        table = _core.WordTable()
        table.add(*word_parts(values), np.zeros(0, np.int64))
        return cls.in_table(table)

    @classmethod
    def in_table(cls, table: _core.WordTable) -> CountedWords:
        data, offsets, counts = table.contents()
        return cls(BytesArray(data, offsets), counts)

    def take(self, rows: Array | slice) -> CountedWords:
        return CountedWords(self.words[rows], self.counts[rows])


class Spool(contextlib.ExitStack):
    """A temporary file of counts, which is made only if it is needed."""

    _file: IO[bytes] | None = None

    def write(self, counted: CountedWords) -> int:
        """Append counts to the file, and give the place to `read` them from."""
        arrays = (
            np.array([len(counted.counts)], np.int64),
            counted.counts,
            counted.words.offsets,
            counted.words.data,
        )
        try:
            self._file = self._file or self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            place = self._file.seek(0, os.SEEK_END)
            self._file.writelines(as_bytes(array).data for array in arrays)
            self._file.flush()
        except OSError as error:
            raise SourceError(
                f"Counting so many different words needs a temporary file, which cannot be written: {error}.",
                "Set TMPDIR to a folder with room, or use Hash.",
            ) from None
        return place

    def read(self, place: int) -> CountedWords:
        assert self._file is not None
        self._file.seek(place)
        count = int(np.frombuffer(self._file.read(8), np.int64)[0])
        counts = np.frombuffer(self._file.read(8 * count), np.int64)
        offsets = np.frombuffer(self._file.read(8 * (count + 1)), np.int64)
        return CountedWords(
            BytesArray(np.frombuffer(self._file.read(offsets[-1]), np.uint8), offsets), counts
        )


class ExactCounts:
    """The counts of one feature. Its owner watches its `memory`, and tells it to `spill`."""

    def __init__(self, spool: Spool, depth: int = 0) -> None:
        self._spool, self._depth = spool, depth
        self._table = _core.WordTable()
        self._spilled: dict[int, list[int]] = {}  # For each group, its places in the spool.

    @property
    def memory(self) -> int:
        return self._table.memory

    def add(self, counted: CountedWords) -> None:
        self._table.add(*word_parts(counted.words), counted.counts)

    def _emptied(self) -> CountedWords:
        table, self._table = self._table, _core.WordTable()
        return CountedWords.in_table(table)

    def spill(self) -> None:
        """Move all counts to the spool, in groups. Each depth takes the next `_GROUP_BITS` bits of a word's hash."""
        counted = self._emptied()
        hashes = _core.hash_strings(*word_parts(counted.words))
        groups = (hashes >> (_GROUP_BITS * self._depth)).astype(np.uint8) % _GROUPS
        order = groups.argsort(kind="stable")
        starts = offsets_of(np.bincount(groups))
        for group in np.flatnonzero(np.diff(starts)).tolist():
            place = self._spool.write(counted.take(order[starts[group] : starts[group + 1]]))
            self._spilled.setdefault(group, []).append(place)

    def totals(self) -> Iterator[CountedWords]:
        """Give every word with its whole count, some at a time. No counts are left behind."""
        if not self._spilled:
            yield self._emptied()
            return
        self.spill()
        while self._spilled:
            group = ExactCounts(self._spool, self._depth + 1)
            for place in self._spilled.popitem()[1]:
                group.add(self._spool.read(place))
                if group.memory > MOST_COUNTING_BYTES and self._depth + 1 < _DEEPEST:
                    group.spill()
            yield from group.totals()


def commonest(counts: ExactCounts, top: int | None, are_integers: bool) -> list[bytes] | list[int]:
    """Give the `top` commonest words, or all. Those that are equally common are in order of value."""
    kept: list[CountedWords] = []
    for counted in counts.totals():
        kept.append(counted)
        if top is not None and sum(len(one.counts) for one in kept) > 2 * top:
            kept = [_first(_joined(kept), top, are_integers)]
    whole = _joined(kept)
    words = _first(whole, top or len(whole.counts), are_integers).words
    return list(words.data.view(np.int64).tolist()) if are_integers else words.tolist()


def _joined(groups: list[CountedWords]) -> CountedWords:
    return CountedWords(
        join_columns([one.words for one in groups]), np.concatenate([one.counts for one in groups])
    )


def _first(counted: CountedWords, top: int, are_integers: bool) -> CountedWords:
    if len(counted.counts) > top:
        counted = counted.take(np.flatnonzero(counted.counts >= np.partition(counted.counts, -top)[-top]))
    if are_integers:
        return counted.take(np.lexsort((counted.words.data.view(np.int64), -counted.counts))[:top])
    import pyarrow as pa
    import pyarrow.compute as pc

    # Millions of words may be equally common. Arrow sorts them without making an object of each.
    table = pa.table({"count": counted.counts, "word": counted.words.to_arrow()})
    order = pc.sort_indices(table, [("count", "descending"), ("word", "ascending")])
    return counted.take(order[:top].to_numpy().astype(np.int64))
