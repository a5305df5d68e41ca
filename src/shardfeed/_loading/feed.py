"""One pass over a run: chunks of batches are made on threads, and come out in order."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .. import _core
from .._arrays import Array
from .._base.threads import Pool, Stopped
from .._base.units import MiB
from .._order.order import EXACT
from .._schema.rows import ROW_FAULTS
from .epochs import Plan
from .layout import ROW_OVERHEAD_BYTES, fits, is_large
from .supply import DirectSupply, FetchJob, Window, WindowSupply

T = TypeVar("T")

# A few milliseconds of work, so that Python and the GIL cost little however small a batch is.
_CHUNK_BYTES = 10 * MiB
MOST_CHUNK_BATCHES = 1024
WAITING_THREADS = 4
_WAITING_AHEAD_BYTES = 64 * MiB


@dataclass
class Chunk(Generic[T]):
    """Consecutive batches. An `error` is raised after them, so that it comes at the batch that has it."""

    batches: list[T]
    rows: int
    error: BaseException | None = None


# Turns fetched into batches, given the batches' bounds among them and the fetched' positions in the epoch.
Maker = Callable[[Any, list[int], Array], Iterator[T]]


class Feed:
    """How rows are read. It holds those that fit `buffer_bytes` from one epoch to the next."""

    def __init__(self, threads: int, buffer_bytes: int) -> None:
        self.threads, self.buffer_bytes = threads, buffer_bytes
        self._held: Window | None = None

    def __del__(self, empty_pool: Callable[[], None] = _core.empty_pool) -> None:
        # Between epochs the core keeps freed windows for reuse. No more epochs are coming.
        self._held = None
        empty_pool()

    def __reduce__(self) -> tuple[Any, ...]:
        return Feed, (self.threads, self.buffer_bytes)

    def release(self) -> None:
        """Let go of the dataset held between epochs. The next epoch reads it again."""
        self._held = None

    def chunks(self, plan: Plan, make: Maker[T], most_batches: int) -> Generator[Chunk[T], None, None]:
        """Closing the generator stops the threads."""
        rows, order, run = plan
        batch_bytes = run.batch_size * (rows.footprint.row_bytes + ROW_OVERHEAD_BYTES)
        chunk_bytes = min(_CHUNK_BYTES, self.buffer_bytes // (4 * self.threads))
        size = max(min(chunk_bytes // batch_bytes, most_batches), 1)
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(Pool(self.threads))
            waiting = stack.enter_context(Pool(WAITING_THREADS)) if rows.footprint.cost.waits else None
            supply = self._supply(plan, pool, waiting)
            early = 0
            if waiting is not None and isinstance(supply, DirectSupply):
                early = min(_WAITING_AHEAD_BYTES, self.buffer_bytes // 2) // (size * batch_bytes)

            def jobs() -> Iterator[Callable[[], Chunk[T]]]:
                for first, stop in _chunk_ranges(len(run), size):
                    positions = run.positions(first, stop)
                    fetched = supply.ask(positions)
                    yield functools.partial(
                        self._chunk, plan, fetched, run.bounds(first, stop), positions, make, pool
                    )

            for chunk in pool.map(_early(jobs(), early), ahead=self.threads + 2):
                if isinstance(supply, WindowSupply) and order is not None and order.layout == EXACT:
                    self._held = supply.current
                yield chunk

    def _supply(self, plan: Plan, pool: Pool, waiting: Pool | None) -> DirectSupply | WindowSupply:
        rows, order, run = plan
        if order is not None and order.layout != EXACT:
            return WindowSupply(rows, order, run, pool, waiting, None)
        # Holding all of a small dataset would make each rank fetch the other ranks' shares too.
        holds_all = fits(rows, self.buffer_bytes) and not (rows.footprint.cost.metered and run.world_size > 1)
        if order is not None and holds_all and not is_large(rows):
            return WindowSupply(rows, order, run, pool, waiting, self._held)
        return DirectSupply(
            rows,
            order,
            waiting,
        )

    def _chunk(
        self,
        plan: Plan,
        fetch: FetchJob,
        bounds: list[int],
        positions: Array,
        make: Maker[T],
        pool: Pool,
    ) -> Chunk[T]:
        fetched = fetch()
        batches: list[T] = []

        def add(start: int, stop: int, cuts: list[int]) -> None:
            for batch in make(fetched.slice(start, stop), cuts, positions[start:stop]):
                batches.append(batch)
                if pool.stopped:
                    raise Stopped

        start = 0
        try:
            try:
                add(0, len(fetched), bounds)
            except ROW_FAULTS:
                for start, stop in itertools.pairwise(bounds[len(batches) :]):
                    add(start, stop, [0, stop - start])
        except ROW_FAULTS as error:
            ids = positions[start:] if plan.order is None else plan.order.rows(positions[start:])
            return Chunk(batches, bounds[len(batches)], plan.rows.explain(error, ids))
        except BaseException as error:
            return Chunk(batches, bounds[len(batches)], error)
        return Chunk(batches, len(fetched))


def _chunk_ranges(batches: int, size: int) -> Iterator[tuple[int, int]]:
    """The first chunks are short, so that the first batch is soon there."""
    first, step = 0, max(size // 8, 1)
    while first < batches:
        yield first, min(first + step, batches)
        first, step = first + step, min(2 * step, size)


def _early(items: Iterator[T], count: int) -> Iterator[T]:
    """The same items, each made `count` places before it is handed on."""
    made = deque(itertools.islice(items, count))
    for item in items:
        made.append(item)
        yield made.popleft()
    while made:
        yield made.popleft()
