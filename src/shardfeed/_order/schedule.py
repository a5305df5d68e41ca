"""Which of an epoch's positions a rank serves, in which batches. All arithmetic; nothing is read.

Ten positions on two ranks, in batches of up to three:

    contiguous shares      rank 0: [0 1 2] [3 4]      rank 1: [5 6 7] [8 9]
    in turn                rank 0: [0 1 2] [6 7]      rank 1: [3 4 5] [8 9]
    in turn, unequal       rank 0: [0 1 2] [6 7 8]    rank 1: [3 4 5] [9]

A shuffled epoch is cut into contiguous shares, so that a rank reads whole windows. One in stored order is
dealt in turn, so that each rank's share is a fair sample of sorted data.
"""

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

Numbers = int | Array
AtSteps = Callable[[Numbers], Array]


class Stint(NamedTuple):
    """Some steps that all ranks took with the same settings. An epoch is one stint, unless it was resumed."""

    world_size: int
    batch_size: int
    drop_last: bool
    steps: int
    equal_steps: bool = True


def _part_start(total: Numbers, parts: int, number: Numbers) -> Array:
    """Return where a part starts, when `total` is cut into parts that differ by one at most, the longer first."""
    start: Array = number * (total // parts) + np.minimum(number, total % parts)
    return start


class Shares:
    """How many of `total` positions each rank serves in each step. `steps` are those of rank 0, which has most."""

    def __init__(self, total: int, stint: Stint) -> None:
        self._ranks = stint.world_size
        self._equal_steps = stint.equal_steps
        self._batch_size = size = min(stint.batch_size, total + 1)
        if not stint.equal_steps:
            self._total = total - total % size if stint.drop_last else total
            self.steps = -(-self._total // (size * self._ranks))
            return
        self._total = total
        fewest = total // self._ranks  # Positions of a rank.
        most = -(-total // self._ranks)
        self.steps = fewest // size if stint.drop_last else -(-most // size)
        if self.steps > fewest:
            raise UsageError(
                f"{counted(total, 'record')} cannot be shared among {self._ranks} ranks in equally many "
                f"batches of at most {stint.batch_size} without repeating one.",
                "To evaluate, pass equal_steps=False. To train, use a larger batch or drop_last=True.",
            )

    def steps_of(self, rank: int) -> int:
        if self._equal_steps:
            return self.steps
        return -(-int(self.served(rank, self.steps)) // self._batch_size)

    def first(self, rank: Numbers) -> Array:
        """Return where a rank's contiguous share starts."""
        if self._equal_steps:
            return _part_start(self._total, self._ranks, rank)
        whole_steps, rest = divmod(self._total, self._batch_size * self._ranks)
        first: Array = whole_steps * self._batch_size * rank + np.minimum(rest, self._batch_size * rank)
        return first

    def served(self, rank: Numbers, steps: Numbers) -> Array:
        """Return how many positions a rank serves in its first steps."""
        size = self.first(rank + 1) - self.first(rank)
        # A short rank keeps a row back for each step that is left, rather than lack a step.
        kept_back = self.steps - steps if self._equal_steps else 0
        served: Array = np.minimum(steps * self._batch_size, size - kept_back)
        return served

    def contiguous_starts(self, rank: int) -> AtSteps:
        """Return a function from steps to where the rank's batches start.

        It is `first` plus `served`, with the fixed parts worked out once.
        """
        first, end = int(self.first(rank)), int(self.first(rank + 1))
        if not self._equal_steps:
            return lambda steps: np.minimum(first + steps * self._batch_size, end)
        return lambda steps: np.minimum(first + steps * self._batch_size, end - self.steps + steps)

    def start_in_turn(self, rank: int, steps: Numbers) -> Array:
        """Return where the rank's batches start when they are dealt in turn. One ends where the next rank's starts."""
        if not self._equal_steps:
            start: Array = np.minimum((steps * self._ranks + rank) * self._batch_size, self._total)
            return start
        by_later_ranks = self._served_below(self._ranks, steps) - self._served_below(rank, steps)
        in_turn: Array = self._served_below(rank, steps + 1) + by_later_ranks
        return in_turn

    def _served_below(self, rank: int, steps: Numbers) -> Array:
        """Return how many positions the ranks below this one serve in their first steps.

        Some have one more than the rest.
        """
        longer = min(rank, self._total % self._ranks)
        served: Array = longer * self.served(0, steps) + (rank - longer) * self.served(self._ranks - 1, steps)
        return served


def expect_steps(taken: int, steps: int) -> None:
    if taken > steps:
        raise ValueError(f"it has taken {taken:,} steps of {steps:,}")


@functools.lru_cache(4)
def positions_left(size: int, stints: tuple[Stint, ...], in_turn: bool) -> Ranges:
    """Return the positions that no rank served in these stints. Raise `ValueError` if those cannot have happened."""
    left = Ranges(np.array([0]), np.array([size]))
    for stint in stints:
        shares = Shares(left.size, stint)
        ranks = np.arange(stint.world_size)
        expect_steps(stint.steps, shares.steps)
        firsts = shares.first(ranks)
        served = shares.served(ranks, stint.steps)
        if in_turn:  # Together the ranks have served from the front, as one would.
            firsts, served = firsts[:1], served.sum(keepdims=True)
        unserved = firsts + served
        # Between two neighbouring edges, all positions lie in one range and one share, served or not.
        edges = np.unique(np.concatenate([left.offsets, firsts, unserved]))
        kept = edges[:-1] >= unserved[firsts.searchsorted(edges[:-1], "right") - 1]
        left = Ranges(left.at(edges[:-1][kept]), np.diff(edges)[kept])
    return left


class Run(NamedTuple):
    """The batches that one iterator serves: a rank's steps from some step on, or every nth of those.

    `starts` and `ends` say where its batches lie among the positions that are `left`. Without `ends`, each
    ends where that of the next step starts.
    """

    left: Ranges
    steps: range
    starts: AtSteps
    ends: AtSteps | None = None

    def sliced(self, number: int, slices: int) -> Run:
        """Return the run of one of so many slices of each batch. A last slice that has no rows is no step."""
        if slices == 1:
            return self

        def edges(slice_number: int, steps: Numbers) -> Array:
            starts = self.starts(steps)
            found: Array = starts + _part_start(self.starts(steps + 1) - starts, slices, slice_number)
            return found

        run = self._replace(
            starts=functools.partial(edges, number), ends=functools.partial(edges, number + 1)
        )
        _, last_sizes = run.spans(self.steps[-1:])
        return run if last_sizes.all() else run._replace(steps=self.steps[:-1])

    def spans(self, some: range) -> tuple[Array, Array]:
        """Return where its batches at these steps start among `left`, and their sizes."""
        steps = np.arange(some.start, some.stop, some.step)
        starts = self.starts(steps)
        ends = self.starts(steps + 1) if self.ends is None else self.ends(steps)
        return starts, ends - starts

    def batches(self, first: int, stop: int) -> tuple[Array, list[int]]:
        """Return the rising positions of the batches from `first` to `stop`, and the batches' bounds among those."""
        some = self.steps[first:stop]
        if self.ends is None and some.step == 1:  # They touch, and every call counts for small chunks.
            edges = self.starts(np.arange(some.start, some.stop + 1))
            return self.left.at(np.arange(edges[0], edges[-1])), (edges - edges[0]).tolist()
        starts, sizes = self.spans(some)
        return self.left.at(expand_ranges(starts, sizes)), offsets_of(sizes).tolist()

    def _started_before(self, position: int) -> int:
        """Return how many of its steps start before this position."""
        return bisect.bisect_left(
            self.steps, self.left.count_below(position), key=lambda step: int(self.starts(step))
        )

    def count_between(self, start: int, stop: int) -> int:
        """Return how many of its positions lie from `start` to `stop`, to within a batch."""
        return int(self.spans(self.steps[self._started_before(start) : self._started_before(stop)])[1].sum())

    def positions_between(self, start: int, stop: int) -> Array:
        positions, _ = self.batches(max(self._started_before(start) - 1, 0), self._started_before(stop))
        return positions[positions.searchsorted(start) : positions.searchsorted(stop)]

    def next_position(self, start: int) -> int | None:
        """Return its first position from `start` on."""
        batch = self._started_before(start)
        positions, _ = self.batches(max(batch - 1, 0), batch + 1)
        return next(map(int, positions[positions.searchsorted(start) :]), None)


def run_of(left: Ranges, stint: Stint, rank: int, in_turn: bool) -> Run:
    """Return all of a rank's steps through the positions that are left."""
    shares = Shares(left.size, stint)
    steps = range(shares.steps_of(rank))
    if not in_turn or stint.world_size == 1:
        return Run(left, steps, shares.contiguous_starts(rank))
    starts, ends = (functools.partial(shares.start_in_turn, number) for number in (rank, rank + 1))
    return Run(left, steps, starts, ends)
