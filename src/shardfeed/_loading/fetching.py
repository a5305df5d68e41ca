"""Getting the records for a run's positions into memory in good time.

A fetcher is asked for rising positions, by one thread. It answers with a job that fetches their rows, and
which may wait for work that the fetcher has put into the pool before it.
"""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Callable

import numpy as np

from .._arrays import Array
from .._base.relay import OFFERED_RELAY, Relay
from .._base.threads import Pool, Task
from .._base.units import MiB
from .._order.order import BlockOrder, Ranges
from .._schema.rows import Fetched, Rows, Sliceable, joined
from .epochs import Plan
from .layout import fits_by_sharing

FetchJob = Callable[[], Sliceable]

# Windows are laid out to take half of the buffer. One that takes far more is not loaded: its rows are larger than
# the mean, or its layout is that of a state which was saved with a larger buffer.
_MOST_WINDOW_SHARE = 0.6
_SIZED_ROWS = 1 << 18
# The next window loads so many times faster than this one is served. It starts only when the share `_LOADING_DELAY`
# of it is due, so that the first batches come soon.
_DISK_PACE = 1.25
_NETWORK_PACE = 2.5
_LOADING_DELAY = 0.1
# A run that wants this share of a window's rows loads them all.
_NEARLY_ALL = 0.9


class DirectFetcher:
    """A fetcher that reads just the rows asked for. `waiting` runs the reads that wait for a network."""

    def __init__(self, plan: Plan, waiting: Pool | None, world_size: int) -> None:
        self._plan = plan
        self._waiting = waiting
        self._in_place = True  # Large arrays may be read straight to where they belong in a batch.
        # On a disk, the rows in between are another rank's or worker's to read.
        self._density = 1 if plan.rows.footprint.cost.metered else 1 / (world_size * plan.run.steps.step)

    def _fetch(self, positions: Array) -> Sliceable:
        rows = self._plan.rows
        ids = self._plan.ids(positions)
        if self._in_place and (placed := rows.fetch_for_batches(ids)) is not None:
            return placed
        self._in_place = False  # Records that did not allow it once would be read twice every time.
        return rows.fetch(ids, self._density)

    def ask(self, positions: Array) -> FetchJob:
        job = functools.partial(self._fetch, positions)
        return job if self._waiting is None else self._waiting.submit(job).result


class LoadedWindow:
    """One window's rows, loaded in pieces. With `wanted` positions, only the rows that those serve.

    If they really take over `most_bytes`, nothing is loaded, and each `take` reads its own.
    """

    def __init__(
        self,
        rows: Rows,
        order: BlockOrder,
        number: int,
        wanted: Array | None,
        threads: int,
        most_bytes: float = math.inf,
        relay: Relay | None = None,
    ) -> None:
        self.rows = rows
        self.number = number
        self._relay = relay
        self.start, self.stop = order.window_start(number), order.window_start(number + 1)
        self._blocks = Ranges(*order.blocks(number))
        size = self._blocks.size
        self._kept: Array | None = None
        self._places: Array | None = None
        if wanted is not None:
            self._kept = np.zeros(size, bool)
            self._kept[order.slots(number, wanted)] = True
            self._places = np.cumsum(self._kept) - 1
        self._too_large = False
        pieces = 1
        if not (
            order.is_one_window and fits_by_sharing(rows, most_bytes)
        ):  # Pieces would each hold what they share.
            total_bytes = size * rows.footprint.row_bytes
            self._too_large = (self._real_bytes(size) if rows.footprint.uneven else total_bytes) > most_bytes
            pieces = -(-total_bytes // rows.footprint.cost.piece_bytes)
            pieces = min(max(pieces, min(threads, total_bytes // MiB), 1), size)
        self._pieces = pieces
        self._waiting = deque((size * n // pieces, size * (n + 1) // pieces) for n in range(pieces))
        self._tasks: list[Task[Fetched]] = []
        self.loaded: Task[Fetched] | None = None

    def _real_bytes(self, size: int) -> int:
        pieces = (self._ids(first, min(first + _SIZED_ROWS, size)) for first in range(0, size, _SIZED_ROWS))
        return sum(int(self.rows.sizes(ids).sum()) for ids in pieces)

    def load(self, pool: Pool, share: float = 1.0) -> None:
        """Start this share of the loading, counting what has been started before."""
        if self._too_large:
            return
        while self._waiting and len(self._tasks) < share * self._pieces:
            self._tasks.append(pool.submit(functools.partial(self._fetch, *self._waiting.popleft())))
        if not self._waiting and self.loaded is None:
            tasks, self._tasks = self._tasks, []
            self.loaded = pool.submit(lambda: joined([task.result() for task in tasks]))

    def _ids(self, first_slot: int, end_slot: int) -> Array:
        ids = self._blocks.between(first_slot, end_slot)
        return ids if self._kept is None else ids[self._kept[first_slot:end_slot]]

    def _fetch(self, first_slot: int, end_slot: int) -> Fetched:
        if self._relay is None:
            ids = self._ids(first_slot, end_slot)
            return self.rows.fetch(ids, density=len(ids) / (end_slot - first_slot))
        with self._relay.active():
            piece = self.rows.fetch(self._blocks.between(first_slot, end_slot))
        return piece if self._kept is None else piece.take(np.flatnonzero(self._kept[first_slot:end_slot]))

    def take(self, order: BlockOrder, positions: Array) -> Fetched:
        """Return the rows that these positions serve, waiting for the window to load if need be."""
        if self.loaded is None:
            return self.rows.fetch(order.rows(positions))
        slots = order.slots(self.number, positions)
        return self.loaded.result().take(slots if self._places is None else self._places[slots])


class WindowFetcher:
    """A fetcher that serves from one window while the next loads.

    `held` is the only window, if an earlier epoch loaded it.
    """

    def __init__(
        self, plan: Plan, pool: Pool, waiting: Pool | None, buffer_bytes: int, held: LoadedWindow | None
    ) -> None:
        assert plan.order is not None
        self._rows, self._order, self._run = plan.rows, plan.order, plan.run
        self._pool = waiting or pool
        self._eager = plan.rows.footprint.cost.metered
        self._pace = _DISK_PACE if waiting is None else _NETWORK_PACE
        self._most_bytes = buffer_bytes * (1 if plan.order.is_one_window else _MOST_WINDOW_SHARE)
        self.current = (
            held if held is not None and plan.order.is_one_window and held.rows is plan.rows else None
        )
        self._next: LoadedWindow | None = None
        cost = plan.rows.footprint.cost
        relayed = plan.run.steps.step > 1 and cost.metered and not cost.cache_bytes
        self._relay = OFFERED_RELAY.get() if relayed else None

    def _window(self, position: int) -> LoadedWindow:
        order = self._order
        number = order.window_at(position)
        start, stop = order.window_start(number), order.window_start(number + 1)
        # An only window is kept for later epochs, which will want other rows of it.
        whole = (
            order.is_one_window
            or self._run.count_between(start, stop) >= _NEARLY_ALL * order.blocks(number)[1].sum()
        )
        wanted = None if whole else self._run.positions_between(start, stop)
        return LoadedWindow(
            self._rows, order, number, wanted, self._pool.threads, self._most_bytes, self._relay
        )

    def ask(self, positions: Array) -> FetchJob:
        parts = []
        while len(positions):
            if self.current is None or positions[0] >= self.current.stop:
                self.current = self._next or self._window(int(positions[0]))
                self.current.load(self._pool)
                following = self._run.next_position(self.current.stop)
                self._next = None if following is None else self._window(following)
            end = positions.searchsorted(self.current.stop)
            parts.append((self.current, positions[:end]))
            positions = positions[end:]
        window, served = parts[-1]
        if self._next is not None:
            # On shared cores, loading is spread between the batches, which would otherwise wait behind it.
            done = (int(served[-1]) + 1 - window.start) / (window.stop - window.start)
            due = 1.0 if self._eager else self._pace * done - _LOADING_DELAY
            self._next.load(self._pool, due)
        return functools.partial(self._take, parts)

    def _take(self, parts: list[tuple[LoadedWindow, Array]]) -> Fetched:
        return joined([window.take(self._order, positions) for window, positions in parts])
