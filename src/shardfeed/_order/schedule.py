"""Which of an epoch's positions a rank serves, in which batches. All arithmetic; nothing is read."""

from __future__ import annotations

import bisect
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._arrays import Array, expand_ranges, offsets_of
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


@functools.lru_cache(4)
def positions_left(size: int, stints: tuple[Stint, ...]) -> Ranges:
    """What no rank served. Raises `ValueError` for stints that cannot have happened."""
    starts, lengths = np.array([0]), np.array([size])
    for stint in stints:
        offsets, ranks = offsets_of(lengths), np.arange(stint.world_size + 1)
        steps, (fewest, extra) = (
            step_count(int(offsets[-1]), stint),
            divmod(int(offsets[-1]), stint.world_size),
        )
        if stint.steps > steps:
            raise ValueError(f"it has taken {stint.steps:,} steps of {steps:,}")
        bounds = ranks * fewest + np.minimum(ranks, extra)
        sizes = np.minimum(np.diff(bounds), steps * stint.batch_size)
        served = (
            sizes
            if stint.steps == steps
            else np.minimum(stint.steps * stint.batch_size, sizes - steps + stint.steps)
        )
        firsts = bounds[:-1] + served
        # Between two neighbouring edges, all positions lie in one range and one share, served or not.
        edges = np.unique(np.concatenate([offsets, bounds, firsts]))
        kept = edges[:-1] >= firsts[bounds.searchsorted(edges[:-1], "right") - 1]
        edges, lengths = edges[:-1][kept], np.diff(edges)[kept]
        starts = edges + (starts - offsets[:-1])[offsets.searchsorted(edges, "right") - 1]
    return list(map(range, starts.tolist(), (starts + lengths).tolist()))


class Run(ABC):
    """The batches that one iterator serves: a rank's steps from some step on, or every nth of those."""

    batch_size: int  # About; none but the last few of an epoch differ, unless lengths decide them.
    world_size: int
    steps: range

    def __len__(self) -> int:
        return len(self.steps)

    @abstractmethod
    def bounds(self, first: int, stop: int) -> list[int]:
        """Where the batches from `first` to `stop` start among their `positions`, and where the last ends."""

    @abstractmethod
    def positions(self, first: int, stop: int) -> Array:
        """Those of the batches from `first` to `stop`. They rise."""

    @abstractmethod
    def count_between(self, start: int, stop: int) -> int:
        """About how many of its positions lie from `start` to `stop`."""

    def positions_between(self, start: int, stop: int) -> Array:
        batches = range(len(self))

        def first_position(batch: int) -> int:
            return int(self.positions(batch, batch + 1)[0])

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


class SliceRun(Run):
    """The rank's slice of each step. `edges` gives the positions at which steps start."""

    def __init__(self, edges: Callable[[Array], Array], steps: range, rank: int, world_size: int) -> None:
        self._edges, self.steps, self._rank, self.world_size = edges, steps, rank, world_size
        first, end = edges(np.array([0, steps.stop])).tolist()
        self.batch_size = max(-(-(end - first) // max(steps.stop * world_size, 1)), 1)

    def _slices(self, first: int, stop: int) -> tuple[Array, Array]:
        some = self.steps[first:stop]
        steps = np.arange(some.start, some.stop, some.step)
        starts = self._edges(steps)
        fewest, extra = np.divmod(self._edges(steps + 1) - starts, self.world_size)
        return starts + self._rank * fewest + np.minimum(self._rank, extra), fewest + (self._rank < extra)

    def bounds(self, first: int, stop: int) -> list[int]:
        return list(offsets_of(self._slices(first, stop)[1]).tolist())

    def positions(self, first: int, stop: int) -> Array:
        return expand_ranges(*self._slices(first, stop))

    def count_between(self, start: int, stop: int) -> int:
        first, end = self._edges(np.array([min(self.steps.start, self.steps.stop), self.steps.stop])).tolist()
        return max(min(stop, end) - max(start, first), 0) // (self.world_size * self.steps.step)


class ShareRun(Run):
    def __init__(self, share: Share, first_step: int = 0, stride: int = 1) -> None:
        self._share, self.steps = share, range(first_step, share.steps, stride)
        self.batch_size, self.world_size = share.batch_size, share.world_size

    def bounds(self, first: int, stop: int) -> list[int]:
        bounds = list(range(0, (stop - first + 1) * self.batch_size, self.batch_size))
        for batch in range(max(first, stop - 2), stop):  # Only the last two can be short.
            step = self.steps[batch]
            size = self._share.first_index(step + 1) - self._share.first_index(step)
            bounds[batch - first + 1] = bounds[batch - first] + size
        return bounds

    def positions(self, first: int, stop: int) -> Array:
        steps, share = self.steps[first:stop], self._share
        if steps.step == 1 or len(steps) == 1:
            return share.positions(np.arange(share.first_index(steps[0]), share.first_index(steps[-1] + 1)))
        full = np.arange(steps[0], steps[-1], steps.step)[:, None] * self.batch_size + np.arange(
            self.batch_size
        )
        return np.concatenate([share.positions(full.ravel()), self.positions(stop - 1, stop)])

    def count_between(self, start: int, stop: int) -> int:
        if self.steps.step != 1 or not self.steps:
            return 0
        served = _cut(self._share.ranges, self._share.first_index(self.steps[0]), self._share.size)
        return sum(len(range(max(piece.start, start), min(piece.stop, stop))) for piece in served)
