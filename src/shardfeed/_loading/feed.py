"""One pass over a run: chunks of batches are made on threads, and come out in order."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from .. import _core
from .._arrays import Array
from .._base.threads import Pool, Stopped
from .._base.units import MiB
from .._schema.rows import ROW_FAULTS
from .budget import cuts_within, mean_bytes
from .epochs import Plan
from .supply import DirectSupply, FetchJob, Window, WindowSupply

T = TypeVar("T")

# A few milliseconds of work, so that Python and the GIL cost little however small a batch is.
_CHUNK_BYTES = 10 * MiB
MOST_CHUNK_BATCHES = 1024
WAITING_THREADS = 4
_PATIENCE_SECONDS = 1.0  # For a transform that is stuck when its loop is left.
_WAITING_AHEAD_BYTES = 64 * MiB


@dataclass
class Chunk(Generic[T]):
    """Consecutive batches. An `error` is raised after them, so that it comes at the batch that has it."""

    batches: list[T]
    rows: int
    error: BaseException | None = None


# Turns fetched rows into batches, given the batches' bounds among them and their positions in the epoch.
Maker = Callable[[Any, list[int], Array], Iterator[T]]


class Feed:
    """How rows are read. It holds those that fit `buffer_bytes` from one epoch to the next."""

    def __init__(self, threads: int, buffer_bytes: int, lifting: bool = True) -> None:
        self.threads, self.buffer_bytes, self._lifting = threads, buffer_bytes, lifting
        self._held: Window | None = None

    def __del__(self, empty_pool: Callable[[], None] = _core.empty_pool) -> None:
        # Between epochs the core keeps freed windows for reuse. No more epochs are coming.
        self._held = None
        empty_pool()

    def __reduce__(self) -> tuple[Any, ...]:
        return Feed, (self.threads, self.buffer_bytes, self._lifting)

    def release(self) -> None:
        """Let go of the dataset held between epochs. The next epoch reads it again."""
        self._held = None

    def chunks(self, plan: Plan, make: Maker[T], most_batches: int) -> Generator[Chunk[T], None, None]:
        """Closing the generator stops the threads."""
        rows, order, run = plan[:3]
        batch_bytes = run.batch_size * mean_bytes(rows)
        chunk_bytes = min(_CHUNK_BYTES, self.buffer_bytes // (4 * self.threads))
        size = max(min(chunk_bytes // batch_bytes, most_batches), 1)
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(Pool(self.threads, _PATIENCE_SECONDS))
            waiting = stack.enter_context(Pool(WAITING_THREADS)) if rows.footprint.cost.waits else None
            supply: DirectSupply | WindowSupply = DirectSupply(plan, waiting, self._lifting)
            early = 0
            # A worker reads only its own batches' rows, which it can do only without holding all the others.
            if (
                order is not None
                and plan.windowed
                and not (order.lone and run.steps.step > 1 and waiting is None)
            ):
                supply = WindowSupply(plan, pool, waiting, self.buffer_bytes, self._held)
            elif waiting is not None:
                ahead = min(_WAITING_AHEAD_BYTES, self.buffer_bytes // 2)
                early = ahead // (max(size * batch_bytes, 2 * chunk_bytes * rows.footprint.uneven))

            def jobs() -> Iterator[Callable[[], Chunk[T]]]:
                for first, stop in _chunk_ranges(plan, size, 2 * chunk_bytes):
                    positions = run.positions(first, stop)
                    fetch = supply.ask(positions)
                    yield functools.partial(
                        self._chunk, plan, fetch, run.bounds(first, stop), positions, make, pool
                    )

            for chunk in pool.map(_early(jobs(), early), ahead=self.threads + 2):
                if isinstance(supply, WindowSupply) and order is not None and order.lone:
                    self._held = supply.current
                yield chunk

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
            return Chunk(batches, bounds[len(batches)], plan.rows.explain(error, plan.ids(positions[start:])))
        except BaseException as error:
            return Chunk(batches, bounds[len(batches)], error)
        return Chunk(batches, len(fetched))


def _chunk_ranges(plan: Plan, size: int, most_bytes: int) -> Iterator[tuple[int, int]]:
    """The first chunks are short, so that the first batch is soon there. So are those with very large rows."""
    first, step, run = 0, max(size // 8, 1), plan.run
    while first < len(run):
        stop = min(first + step, len(run))
        cuts = [0, stop - first]
        if plan.rows.footprint.uneven and stop - first > 1:
            sizes = plan.rows.sizes(plan.ids(run.positions(first, stop)))
            cuts = cuts_within(np.add.reduceat(sizes, run.bounds(first, stop)[:-1]), most_bytes)
        yield from itertools.pairwise(first + cut for cut in cuts)
        first, step = stop, min(2 * step, size)


def _early(items: Iterator[T], count: int) -> Iterator[T]:
    """The same items, each made `count` places before it is handed on."""
    made = deque(itertools.islice(items, count))
    for item in items:
        made.append(item)
        yield made.popleft()
    while made:
        yield made.popleft()
