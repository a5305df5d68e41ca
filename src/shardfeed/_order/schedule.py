"""Which of an epoch's positions a rank serves, in which batches. All arithmetic; nothing is read."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Array, offsets_of
from .._base.errors import UsageError
from .._base.units import counted

Ranges = list[range]


class Stint(NamedTuple):
    """Some steps that all ranks took with the same settings. An epoch is one stint, unless it was resumed."""

    world_size: int
    batch_size: int
    drop_last: bool
    steps: int


def _cut(ranges: Ranges, start: int, stop: int) -> Ranges:
    """The positions from the `start`th to the `stop`th."""
    pieces = []
    for positions in ranges:
        if piece := positions[max(start, 0) : max(stop, 0)]:
            pieces.append(piece)
        start, stop = start - len(positions), stop - len(positions)
    return pieces


def step_count(records: int, stint: Stint) -> int:
    """The same on every rank."""
    fewest, most = records // stint.world_size, -(-records // stint.world_size)
    if stint.drop_last:
        return fewest // stint.batch_size
    steps = -(-most // stint.batch_size)
    if steps > fewest:
        raise UsageError(
            f"{counted(records, 'record')} cannot be shared among {stint.world_size} ranks in equally many "
            f"batches of at most {stint.batch_size} without repeating one. "
            "Use fewer ranks or a larger batch, or pass drop_last=True."
        )
    return steps


class Share:
    """One rank's part of what is left of an epoch. An index counts its positions from 0."""

    def __init__(self, left: Ranges, stint: Stint, rank: int) -> None:
        total = sum(map(len, left))
        self.batch_size, self.steps = stint.batch_size, step_count(total, stint)
        self.world_size = stint.world_size
        fewest, extra = divmod(total, stint.world_size)
        start = rank * fewest + min(rank, extra)
        self.ranges = _cut(left, start, start + fewest + (rank < extra))
        self.size = min(fewest + (rank < extra), self.steps * self.batch_size)
        self._starts = offsets_of([len(positions) for positions in self.ranges])
        self._shifts = np.array([positions.start for positions in self.ranges], np.int64) - self._starts[:-1]

    def first_index(self, step: int) -> int:
        """A rank that is one record short takes one from its last full batch, rather than lack a step."""
        return (
            self.size if step >= self.steps else min(step * self.batch_size, self.size - (self.steps - step))
        )

    def positions(self, indices: Array) -> Array:
        if len(self.ranges) == 1:
            return indices + int(self._shifts[0])
        return indices + self._shifts[self._starts.searchsorted(indices, "right") - 1]


def positions_left(size: int, stints: Sequence[Stint]) -> Ranges:
    left = [range(size)]
    for stint in stints:
        shares = [Share(left, stint, rank) for rank in range(stint.world_size)]
        left = [
            piece for share in shares for piece in _cut(share.ranges, share.first_index(stint.steps), size)
        ]
    return left


class Run:
    """The batches that one iterator serves: a share's steps from `first_step`, or every `stride`th of them."""

    def __init__(self, share: Share, first_step: int = 0, stride: int = 1) -> None:
        self._share, self._steps = share, range(first_step, share.steps, stride)
        self.batch_size, self.world_size = share.batch_size, share.world_size

    def __len__(self) -> int:
        return len(self._steps)

    def bounds(self, first: int, stop: int) -> list[int]:
        """Where the batches from `first` to `stop` start among their `positions`, and where the last ends."""
        bounds = list(range(0, (stop - first + 1) * self.batch_size, self.batch_size))
        for batch in range(max(first, stop - 2), stop):  # Only the last two can be short.
            step = self._steps[batch]
            size = self._share.first_index(step + 1) - self._share.first_index(step)
            bounds[batch - first + 1] = bounds[batch - first] + size
        return bounds

    def positions(self, first: int, stop: int) -> Array:
        """Those of the batches from `first` to `stop`. They rise."""
        steps, share = self._steps[first:stop], self._share
        if steps.step == 1 or len(steps) == 1:
            return share.positions(np.arange(share.first_index(steps[0]), share.first_index(steps[-1] + 1)))
        full = np.arange(steps[0], steps[-1], steps.step)[:, None] * self.batch_size + np.arange(
            self.batch_size
        )
        return np.concatenate([share.positions(full.ravel()), self.positions(stop - 1, stop)])

    def count_between(self, start: int, stop: int) -> int:
        """How many of its positions lie from `start` to `stop`, if that is quick to say, and otherwise 0."""
        if self._steps.step != 1 or not self._steps:
            return 0
        served = _cut(self._share.ranges, self._share.first_index(self._steps[0]), self._share.size)
        return sum(len(range(max(piece.start, start), min(piece.stop, stop))) for piece in served)

    def positions_between(self, start: int, stop: int) -> Array:
        batches = range(len(self))

        def first_position(batch: int) -> int:
            return int(self._share.positions(np.array([self._share.first_index(self._steps[batch])]))[0])

        first = max(bisect.bisect_right(batches, start, key=first_position) - 1, 0)
        end = bisect.bisect_left(batches, stop, key=first_position)
        positions = self.positions(first, end) if first < end else np.zeros(0, np.int64)
        return positions[positions.searchsorted(start) : positions.searchsorted(stop)]

    def next_position(self, start: int) -> int | None:
        """Its first position from `start` on."""
        batch = bisect.bisect_left(range(len(self)), start, key=lambda b: int(self.positions(b, b + 1)[-1]))
        if batch == len(self):
            return None
        positions = self.positions(batch, batch + 1)
        return int(positions[positions.searchsorted(start)])
