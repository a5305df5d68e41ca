"""Which of an epoch's positions a rank serves, in which batches. All arithmetic; nothing is read."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._arrays import Array, expand_ranges, offsets_of
from .._base.errors import UsageError
from .._base.units import counted
from .order import Ranges


class Stint(NamedTuple):
    """Some steps that all ranks took with the same settings. An epoch is one stint, unless it was resumed."""

    world_size: int
    batch_size: int
    drop_last: bool
    steps: int


def _part_start(total: int | Array, parts: int, number: int | Array) -> Array:
    """When `total` things are cut into parts that differ by one at most, the longer first."""
    start: Array = number * (total // parts) + np.minimum(number, total % parts)
    return start


class Share:
    """A rank's contiguous part of `total` positions, or those of several ranks. All take equally many steps."""

    def __init__(self, total: int, stint: Stint, rank: int | Array) -> None:
        ranks, self._batch_size = stint.world_size, min(stint.batch_size, total)
        fewest, most = total // ranks, -(-total // ranks)
        self.steps = fewest // stint.batch_size if stint.drop_last else -(-most // stint.batch_size)
        if self.steps > fewest:
            raise UsageError(
                f"{counted(total, 'record')} cannot be shared among {ranks} ranks in equally many "
                f"batches of at most {stint.batch_size} without repeating one.",
                "Use fewer ranks or a larger batch, or pass drop_last=True.",
            )
        self.start = _part_start(total, ranks, rank)
        self._latest_start = _part_start(total, ranks, rank + 1) - self.steps

    def edges(self, steps: int | Array) -> Array:
        """Where these steps start. A short rank takes from its last full batch, rather than lack a step."""
        edges: Array = np.minimum(self.start + steps * self._batch_size, self._latest_start + steps)
        return edges


def expect_steps(taken: int, steps: int) -> None:
    if taken > steps:
        raise ValueError(f"it has taken {taken:,} steps of {steps:,}")


@functools.lru_cache(4)
def positions_left(size: int, stints: tuple[Stint, ...]) -> Ranges:
    """What no rank served. Raises `ValueError` for stints that cannot have happened."""
    left = Ranges(np.array([0]), np.array([size]))
    for stint in stints:
        shares = Share(left.size, stint, np.arange(stint.world_size))
        expect_steps(stint.steps, shares.steps)
        unserved = shares.edges(stint.steps)
        # Between two neighbouring edges, all positions lie in one range and one share, served or not.
        edges = np.unique(np.concatenate([left.offsets, shares.start, unserved]))
        kept = edges[:-1] >= unserved[shares.start.searchsorted(edges[:-1], "right") - 1]
        left = Ranges(left.at(edges[:-1][kept]), np.diff(edges)[kept])
    return left


class Run(NamedTuple):
    """The batches that one iterator serves: a rank's steps from some step on, or every nth of those.

    `edges` says where steps start among the positions that are `left`. Where ranks cut each step into
    `slices`, this one serves the slice `number`.
    """

    left: Ranges
    edges: Callable[[int | Array], Array]
    steps: range
    number: int
    slices: int

    def spans(self, some: range) -> tuple[Array, Array]:
        """Where its batches at these steps start among `left`, and their sizes."""
        steps = np.arange(some.start, some.stop, some.step)
        starts = self.edges(steps)
        sizes = self.edges(steps + 1) - starts
        if self.slices == 1:
            return starts, sizes
        before = _part_start(sizes, self.slices, self.number)
        return starts + before, _part_start(sizes, self.slices, self.number + 1) - before

    def batches(self, first: int, stop: int) -> tuple[Array, list[int]]:
        """The rising positions of the batches from `first` to `stop`, and the batches' bounds among those."""
        some = self.steps[first:stop]
        if self.slices == some.step == 1:  # They touch each other, and every call counts for small chunks.
            edges = self.edges(np.arange(some.start, some.stop + 1)).tolist()
            return self.left.at(np.arange(edges[0], edges[-1])), [edge - edges[0] for edge in edges]
        starts, sizes = self.spans(some)
        return self.left.at(expand_ranges(starts, sizes)), offsets_of(sizes).tolist()

    def _started_before(self, position: int) -> int:
        """How many of its steps."""
        return bisect.bisect_left(
            self.steps, self.left.count_below(position), key=lambda step: int(self.edges(step))
        )

    def count_between(self, start: int, stop: int) -> int:
        """How many of its positions lie from `start` to `stop`, to within a batch."""
        return int(self.spans(self.steps[self._started_before(start) : self._started_before(stop)])[1].sum())

    def positions_between(self, start: int, stop: int) -> Array:
        positions, _ = self.batches(max(self._started_before(start) - 1, 0), self._started_before(stop))
        return positions[positions.searchsorted(start) : positions.searchsorted(stop)]

    def next_position(self, start: int) -> int | None:
        """Its first position from `start` on."""
        batch = self._started_before(start)
        positions, _ = self.batches(max(batch - 1, 0), batch + 1)
        return next(map(int, positions[positions.searchsorted(start) :]), None)
