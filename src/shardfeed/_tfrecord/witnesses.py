"""Witnesses: the stored CRCs of some of a shard's records, which tell that shard from any other.

A frame's own CRCs prove only that it is intact. The core also compares each record that it reads with its
witness, if it has one. That takes no knowledge of any other read, so it works alike on ranks, in workers and on
every store.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._arrays import Array

MOST_WITNESSES = 4096
CRC_BYTES = 4
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # This is its fractional part, in 64 bits.


class Witnesses(NamedTuple):
    """The numbers of some of a shard's records, and the CRC of each one's payload."""

    records: Array  # They are int64, and rise.
    crcs: Array  # They are uint32, masked as in the frames.

    @classmethod
    def of_last(cls, records: int, ending: bytes) -> Witnesses:
        """Return the one witness that the last bytes of a plain shard give."""
        return cls(np.array([records - 1]), np.array([int.from_bytes(ending[-CRC_BYTES:], "little")], "u4"))


NO_WITNESSES = Witnesses(np.zeros(0, np.int64), np.zeros(0, np.uint32))


class WitnessChooser:
    """Chooses witnesses from runs of frames, which come in order. How they are cut into runs makes no difference.

    A record is chosen if the fraction of its number times the golden ratio is under a limit, which is halved
    whenever too many are. That spreads them evenly, and yet with no fixed step, which could miss every record of
    a class that comes at a fixed step too.
    """

    def __init__(self) -> None:
        self._limit = 2**64 - 1
        self._chosen = self._last = NO_WITNESSES

    def add(self, first_record: int, data: Array, ends: Array) -> None:
        """Add a run of frames. That of record `first_record + i` ends at `data[ends[i]]`."""
        rows = self._under_limit(np.arange(first_record, first_record + len(ends)))
        while len(self._chosen.records) + len(rows) > MOST_WITNESSES:
            self._limit //= 2
            rows = rows[self._under_limit(rows + first_record)]
            kept = self._under_limit(self._chosen.records)
            self._chosen = Witnesses(self._chosen.records[kept], self._chosen.crcs[kept])
        rows = np.append(rows, len(ends) - 1)
        crcs = data[ends[rows, None] + np.arange(-CRC_BYTES, 0)].view("<u4").ravel()
        records = rows + first_record
        self._chosen = _joined(self._chosen, Witnesses(records[:-1], crcs[:-1]))
        self._last = Witnesses(records[-1:], crcs[-1:])

    def _under_limit(self, records: Array) -> Array:
        return np.flatnonzero(records.view(np.uint64) * _GOLDEN_RATIO <= np.uint64(self._limit))

    def finish(self) -> Witnesses:
        """Return the witnesses. The last record is always among them."""
        if np.array_equal(self._chosen.records[-1:], self._last.records):
            return self._chosen
        return _joined(self._chosen, self._last)


def _joined(first: Witnesses, second: Witnesses) -> Witnesses:
    return Witnesses(np.append(first.records, second.records), np.append(first.crcs, second.crcs))
