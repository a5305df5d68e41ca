"""Getting the records for a run's positions into memory in good time.

A supply is asked for rising positions, by one thread. It answers with a job that fetches their rows, and
which may wait for work that the supply has put into the pool before it.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable

import numpy as np

from .._arrays import Array, expand_ranges, offsets_of
from .._base.threads import Pool, Task
from .._base.units import MiB
from .._order.order import Order
from .._order.schedule import Run
from .._schema.rows import Fetched, Rows, Sliceable

FetchJob = Callable[[], Sliceable]


class DirectSupply:
    """Reads just the records asked for. `waiting` runs reads that wait for a network."""

    def __init__(self, rows: Rows, order: Order | None, waiting: Pool | None) -> None:
        self._rows, self._order, self._waiting, self._lifting = rows, order, waiting, True

    def _fetch(self, positions: Array) -> Sliceable:
        ids = positions if self._order is None else self._order.rows(positions)
        if self._lifting and (lifted := self._rows.fetch_for_batches(ids)) is not None:
            return lifted
        self._lifting = False  # Records that did not allow it once would be read twice every time.
        return self._rows.fetch(ids)

    def ask(self, positions: Array) -> FetchJob:
        job = functools.partial(self._fetch, positions)
        return job if self._waiting is None else self._waiting.submit(job).result


class Window:
    """One window's records, loaded in pieces. With `wanted` positions, only the records that those serve."""

    def __init__(self, rows: Rows, order: Order, number: int, wanted: Array | None, threads: int) -> None:
        self.number, self.whole = number, wanted is None
        self.start, self.stop = order.window_start(number), order.window_start(number + 1)
        self._rows = rows
        self._starts, lengths = order.blocks(number)
        self._first_slots = offsets_of(lengths)
        self._kept: Array | None = None
        self._places: Array | None = None
        if wanted is not None:
            self._kept = np.zeros(self.stop - self.start, bool)
            self._kept[order.slots(number, wanted)] = True
            self._places = np.cumsum(self._kept) - 1
        size = self.stop - self.start
        piece_bytes = rows.footprint.cost.piece_bytes
        total_bytes = size * rows.footprint.row_bytes
        pieces = min(max(-(-total_bytes // piece_bytes), min(threads, total_bytes // MiB), 1), size)
        self._waiting = deque((size * n // pieces, size * (n + 1) // pieces) for n in range(pieces))
        self._pieces = pieces
        self._tasks: list[Task[Fetched]] = []
        self.loaded: Task[Fetched] | None = None

    def load(self, pool: Pool, share: float = 1.0) -> None:
        """Start this share of the loading, counting what has been started before."""
        while self._waiting and len(self._tasks) < share * self._pieces:
            self._tasks.append(pool.submit(functools.partial(self._fetch, *self._waiting.popleft())))
        if not self._waiting and self.loaded is None:
            tasks, self._tasks = self._tasks, []
            self.loaded = pool.submit(lambda: joined([task.result() for task in tasks]))

    def _fetch(self, first_slot: int, end_slot: int) -> Fetched:
        edges = self._first_slots.clip(first_slot, end_slot)
        ids = expand_ranges(self._starts + (edges - self._first_slots)[:-1], np.diff(edges))
        if self._kept is None:
            return self._rows.fetch(ids)
        kept = ids[self._kept[first_slot:end_slot]]
        return self._rows.fetch(kept, density=len(kept) / len(ids))

    def take(self, order: Order, positions: Array) -> Fetched:
        assert self.loaded is not None
        slots = order.slots(self.number, positions)
        return self.loaded.result().take(slots if self._places is None else self._places[slots])


class WindowSupply:
    """Serves from one window while the next loads. `held` is the only window, if an earlier epoch loaded it."""

    def __init__(
        self, rows: Rows, order: Order, run: Run, pool: Pool, waiting: Pool | None, held: Window | None
    ) -> None:
        self._rows, self._order, self._run = rows, order, run
        self._pool, self._eager = waiting or pool, waiting is not None
        self.current = held
        self._next: Window | None = None

    def _window(self, position: int) -> Window:
        number = self._order.window_at(position)
        start, stop = self._order.window_start(number), self._order.window_start(number + 1)
        # A lone window is kept for later epochs, which will want other records of it.
        whole = self._order.layout.windows == 1 or self._run.count_between(start, stop) >= 0.9 * (
            stop - start
        )
        wanted = None if whole else self._run.positions_between(start, stop)
        return Window(self._rows, self._order, number, wanted, self._pool.threads)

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
            # On shared threads, loading is spread between the batches, which would otherwise queue behind it.
            done = (int(served[-1]) + 1 - window.start) / (window.stop - window.start)
            self._next.load(self._pool, 1.0 if self._eager else 1.25 * done - 0.1)
        return functools.partial(self._take, parts)

    def _take(self, parts: list[tuple[Window, Array]]) -> Fetched:
        pieces = [window.take(self._order, positions) for window, positions in parts]
        return joined(pieces)


def joined(pieces: list[Fetched]) -> Fetched:
    return pieces[0] if len(pieces) == 1 else type(pieces[0]).join(pieces)
