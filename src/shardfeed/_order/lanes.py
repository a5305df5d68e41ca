"""An order that is the same on every world size, yet lets each rank read only its own rows, in blocks.

Each slot of the global batch is a lane, which serves one row in each step. The rows are cut into equal bands,
and each band into one stretch for each lane. A lane goes through all its stretches at once, each from a
random start, and permutes what it takes from them within a window of steps. The rows that fill no whole step
lie one by one between the stretches. Saved loader states depend on the exact results.

With 2 lanes, 2 bands and 12 rows, before the rows are turned by a random amount:

    rows       0 1 2 | 3 4 5 || 6 7 8 | 9 10 11
    band             0       ||        1
    lane         0   |   1   ||   1   |    0        (each band deals its stretches to the lanes at random)

Lane 0 serves rows 0-2 and 9-11, one in each of the 6 steps. On two ranks, rank 0 has lane 0, and reads only those.

Rows that are cheap only in long runs, as packed rows are, get fewer stretches than the batch has slots. Each of the
lanes is then several slots wide, and a rank reads the lanes that it has any slot of.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import threading
from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, expand_ranges, offsets_of
from .._base.keys import LANES, derive_key
from .order import BlockOrder, Layout


class _WindowTables(NamedTuple):
    """What turns a position into a slot of one loaded window. A lane has `n` rows in that window."""

    served: int  # How many rows a lane has served before it.
    slots: Array  # (this rank's lanes * n,): where each lane's rows are in the loaded window.
    picks: Array  # (2 * n,): the permutations of a lane's rows, each twice, so that a lane can begin anywhere in one.
    places: Array  # (n,): the place in `picks` of each row that a lane serves.


class LaneOrder(BlockOrder):
    """The order of the lanes, as one rank sees it. Positions are global, and come as that rank's whole slices of steps.

    With 1/n of the lanes it has room for n of the layout's windows at once, so it reads longer blocks.
    """

    def __init__(
        self, size: int, layout: Layout, batch_size: int, seed: int, epoch: int, rank: int, world_size: int
    ) -> None:
        self._size = size
        self._batch_size = batch_size
        self._windows = layout.windows
        self._span = world_size  # The layout's windows that this rank loads as one.
        self._loads = -(-layout.windows // world_size)  # This rank's windows. One more holds the leftovers.
        self._lanes = lanes = min(batch_size, layout.stretches)
        self._width = batch_size // lanes  # The rows that a lane serves in one step.
        self._key = key = derive_key(LANES, seed, epoch)
        self._steps, self._rest = divmod(size, batch_size)
        self._turn = derive_key(key, 0) % size  # All rows are rotated by so many.

        # Each of these is (bands,). In the module's example, a band has 3 steps and a stretch 3 rows.
        bands = layout.stretches // lanes
        self._band_steps = np.diff(_core.scale(np.arange(bands + 1), self._steps, bands))
        self._lengths = self._band_steps * self._width  # Of a stretch in each band.
        # The phases make the bands round up in different windows.
        self._phases = np.arange(bands) * layout.windows // bands

        # Each of these is (stretches + 1,): the leftover rows before each stretch, and its first row.
        gaps = _core.scale(np.arange(layout.stretches + 1), self._rest, layout.stretches)
        starts = offsets_of(np.repeat(self._lengths, lanes)) + gaps
        self._leftovers = expand_ranges(starts[1:] - np.diff(gaps), np.diff(gaps))

        # For each of this rank's slots: which of its lanes that is in, and where.
        own_slots = np.arange(batch_size // world_size) + rank * (batch_size // world_size)
        mine, self._lane_of_slot = np.unique(own_slots // self._width, return_inverse=True)
        self._place_in_lane = own_slots % self._width
        dealt = [_core.permute(mine, lanes, derive_key(key, 1, band)) + band * lanes for band in range(bands)]
        # Each of these is (this rank's lanes, bands). In the example, rank 0 has the stretches [[0, 3]], which
        # start at the rows [[0, 9]]. A shift says where in its stretch a lane begins.
        stretches = np.stack(dealt, axis=1)
        self._starts = starts[stretches]
        self._shifts = _core.permute(stretches.ravel(), 2**60, derive_key(key, 2)).reshape(stretches.shape)

        # All lanes share a window's permutation. Each begins at another place in it, so a step spans all bands.
        shortest = int((self._band_steps // layout.windows).sum()) * self._width
        self._leads = _core.scale(_core.permute(mine, lanes, derive_key(key, 3)), shortest, lanes)
        self._tables = functools.lru_cache(2)(self._make_tables)
        self._making = threading.Lock()

    def _taken(self, window: int) -> Array:
        """Return how many rows of its stretch in each band a lane has served before this window of the layout."""
        steps: Array = (min(window, self._windows) * self._band_steps + self._phases) // self._windows
        return steps * self._width

    def window_start(self, window: int) -> int:
        if window > self._loads:
            return self._size
        return int(self._taken(window * self._span).sum()) * self._lanes

    def window_at(self, position: int) -> int:
        return bisect.bisect_right(range(self._loads + 1), position, key=self.window_start) - 1

    def _pieces(self, window: int) -> tuple[Array, Array]:
        """Return the starts and lengths of a window's blocks, lane by lane.

        Each block is in four pieces, as it may wrap round its stretch and round the data. So both results are (this
        rank's lanes, bands, 2, 2), flattened, and most pieces are empty.
        """
        before = self._taken(window * self._span)
        wanted = self._taken((window + 1) * self._span) - before
        first = (self._shifts + before) % self._lengths
        head = np.minimum(wanted, self._lengths - first)
        starts = (np.stack([self._starts + first, self._starts], -1) + self._turn) % self._size
        lengths = np.stack([head, wanted - head], -1)
        inside = np.minimum(lengths, self._size - starts)
        return np.stack([starts, 0 * starts], -1).ravel(), np.stack([inside, lengths - inside], -1).ravel()

    def blocks(self, window: int) -> tuple[Array, Array]:
        if window == self._loads:
            return np.sort((self._leftovers + self._turn) % self._size), np.ones(self._rest, np.int64)
        starts, lengths = self._pieces(window)
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        rising = starts.argsort()
        return starts[rising], lengths[rising]

    def _make_tables(self, window: int) -> _WindowTables:
        starts, lengths = self._pieces(window)
        rising = starts.argsort()
        firsts = np.empty_like(starts)  # Each piece's first slot in the loaded window.
        firsts[rising] = offsets_of(lengths[rising])[:-1]
        numbers = range(window * self._span, min((window + 1) * self._span, self._windows) + 1)
        taken = [self._taken(number) for number in numbers]
        bases = offsets_of(taken[-1] - taken[0])[:-1] - taken[0]
        picks, places = [], []
        count = 0
        for number, (before, after) in zip(numbers, itertools.pairwise(taken), strict=False):
            rows = expand_ranges(bases + before, after - before)
            steps = np.arange(len(rows))
            permuted = rows[_core.permute(steps, len(rows), derive_key(self._key, 4, number))]
            picks += [permuted, permuted]
            places.append(steps + count)
            count += 2 * len(rows)
        # It has an entry for each row, so it is made in its own small type: fresh pages cost more than the sums.
        offsets = offsets_of(lengths)
        slots = np.arange(offsets[-1], dtype=np.min_scalar_type(-offsets[-1] - 1))
        slots += (firsts - offsets[:-1]).astype(slots.dtype).repeat(lengths)
        return _WindowTables(int(taken[0].sum()), slots, np.concatenate(picks), np.concatenate(places))

    def slots(self, window: int, positions: Array) -> Array:
        if window == self._loads:
            return _core.permute(
                positions - self._steps * self._batch_size, self._rest, derive_key(self._key, 5)
            )
        with self._making:  # All threads come to a new window at once.
            served, slots, picks, places = self._tables(window)
        lanes = self._lane_of_slot
        steps = positions[:: len(lanes)] // self._batch_size
        turns = (steps * self._width - served)[:, None] + self._place_in_lane  # (steps, this rank's slots)
        wanted = picks.take(places.take(turns) + self._leads[lanes])
        wanted += lanes * len(places)
        found: Array = slots.take(wanted.ravel()).astype(np.int64)
        return found
