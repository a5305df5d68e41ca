"""Getting the rows of a plan: chunks of batches are fetched and finished on threads, and come out in order."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _core
from .._arrays import Array
from .._base.threads import PATIENCE_SECONDS, Pool, Stopped
from .._base.units import MiB
from .._schema.budget import mean_bytes, runs_of_sizes, widening_bytes
from .._schema.decode import has_media
from .._schema.rows import ROW_FAULTS
from .epochs import Epochs, Plan
from .fetching import DirectFetcher, FetchJob, LoadedWindow, WindowFetcher
from .finisher import Finisher
from .layout import is_large
from .ranks import threads_here

T = TypeVar("T")

# A few milliseconds of work, so that Python and the GIL cost little however small a batch is.
_CHUNK_BYTES = 10 * MiB
# Large rows go from the page cache straight into their batch. That is a fifth quicker while all the chunks in flight
# fit the processor's cache.
_DIRECT_CHUNK_BYTES = 4 * MiB
_MOST_CHUNK_BATCHES = 1024
# Decoding and transforms may be slow, and their batches large. A chunk has few until some have been measured.
_TRANSFORMED_CHUNK_BATCHES = 4
_MOST_MEDIA_BATCHES = 8
_CHUNK_SECONDS = 0.02
WAITING_THREADS = 4
_WAITING_AHEAD_BYTES = 64 * MiB


class Chunk(NamedTuple):
    """Consecutive batches. An `error` is raised after them, so that it comes at the batch that has it."""

    batches: list[Any]
    error: BaseException | None = None


class Reader:
    """The reader of a loader's plans. It holds rows that fit `buffer_bytes` from one epoch to the next."""

    def __init__(self) -> None:
        self._held: LoadedWindow | None = None

    def __del__(self, empty_pool: Callable[[], None] = _core.empty_pool) -> None:
        # Between epochs the core keeps freed windows for reuse. No more epochs are coming.
        self._held = None
        empty_pool()

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, ()

    def release(self) -> None:
        """Let go of the rows held between epochs. The next epoch reads them again."""
        self._held = None

    def chunks(
        self, epochs: Epochs, plan: Plan, finisher: Finisher, parts: int = 1
    ) -> Generator[Chunk, None, None]:
        """Yield the plan's chunks, with each batch cut into `parts`. Closing the generator stops the threads."""
        rows = plan.rows
        options = epochs.options
        threads = threads_here(options.threads)
        chunk_bytes = min(_CHUNK_BYTES, options.buffer_bytes // (4 * threads))
        if is_large(rows) and not (plan.windowed or rows.footprint.cost.waits):
            chunk_bytes = min(chunk_bytes, _DIRECT_CHUNK_BYTES)
        sizer = _ChunkSizer(epochs, plan, finisher, chunk_bytes)
        holds_all = plan.order is not None and plan.order.is_one_window
        with contextlib.ExitStack() as stack:

            def new_pool(threads: int) -> Pool:
                return stack.enter_context(Pool(threads, PATIENCE_SECONDS))

            pool = new_pool(threads)
            waiting = new_pool(WAITING_THREADS) if rows.footprint.cost.waits else None
            fetcher: DirectFetcher | WindowFetcher = DirectFetcher(plan, waiting, epochs.world_size)
            early = 0  # How many more chunks are asked for ahead of the threads, to hide a network's delay.
            # A worker reads only its own batches' rows, which it can do only without holding all the others.
            if plan.windowed and not (holds_all and plan.run.steps.step > 1 and waiting is None):
                # With threads of their own, reads fill the gaps where parsing waits for the GIL, and the reverse.
                loading = pool if options.threads else new_pool(threads)
                fetcher = WindowFetcher(plan, loading, waiting, options.buffer_bytes, self._held)
            elif waiting is not None:
                usual_bytes = sizer.most * epochs.batch_size * mean_bytes(rows)
                most_bytes = max(usual_bytes, 2 * chunk_bytes) if rows.footprint.uneven else usual_bytes
                early = min(_WAITING_AHEAD_BYTES, options.buffer_bytes // 2) // most_bytes
            jobs = (
                functools.partial(
                    _chunk,
                    plan,
                    finisher,
                    sizer,
                    pool,
                    fetcher.ask(positions),
                    positions,
                    _cut(bounds, parts),
                )
                for positions, bounds in _chunk_positions(plan, sizer, 2 * chunk_bytes)
            )
            for chunk in pool.map(_made_ahead(jobs, early), ahead=threads + 2):
                if holds_all and isinstance(fetcher, WindowFetcher):
                    self._held = fetcher.current
                yield chunk


class _ChunkSizer:
    """The judge of how many batches the next chunk has. That never changes the batches, so it may go by the clock."""

    def __init__(self, epochs: Epochs, plan: Plan, finisher: Finisher, chunk_bytes: int) -> None:
        rows = plan.rows
        self._finisher = finisher
        self._chunk_bytes = chunk_bytes
        # Smaller chunks would mean more requests where each chunk fetches its own rows.
        widened = 0 if rows.footprint.cost.metered and not plan.windowed else widening_bytes(rows)
        fitting = chunk_bytes // (epochs.batch_size * (mean_bytes(rows) + widened))
        self.most = self._unmeasured = max(min(fitting, _MOST_CHUNK_BATCHES), 1)
        self._is_transformed = has_media(rows.schema) or bool(epochs.options.transforms)
        if has_media(rows.schema):
            # Where files differ much in size, those that were measured say nothing of the next.
            self.most = 1 if rows.footprint.uneven else min(self.most, _MOST_MEDIA_BATCHES)
            self._unmeasured = 1
        elif self._is_transformed:
            self._unmeasured = min(self.most, _TRANSFORMED_CHUNK_BATCHES)
        self._batch_seconds = math.inf

    def note(self, batches: int, seconds: float) -> None:
        """Note how long a chunk took. The quickest counts, since any other may have waited for the GIL."""
        self._batch_seconds = min(self._batch_seconds, seconds / batches)

    def batches(self) -> int:
        if not self._is_transformed or self._finisher.batch_bytes is None:
            return self._unmeasured
        in_time = int(_CHUNK_SECONDS / max(self._batch_seconds, 1e-9))
        # Each transform has a fixed cost for each chunk, so what they make may take more room than what is read.
        in_room = 2 * self._chunk_bytes // self._finisher.batch_bytes
        return max(min(self.most, in_room, in_time), 1)


def _cut(bounds: list[int], parts: int) -> list[int]:
    """Return the bounds after each batch is cut into parts. One with too few rows makes fewer parts."""
    if parts == 1:
        return bounds
    batches = itertools.pairwise(bounds)
    return sorted({stop - (stop - start) * n // parts for start, stop in batches for n in range(parts + 1)})


def _chunk(
    plan: Plan,
    finisher: Finisher,
    sizer: _ChunkSizer,
    pool: Pool,
    fetch: FetchJob,
    positions: Array,
    bounds: list[int],
) -> Chunk:
    """Fetch and finish one chunk, on a thread.

    After a fault it goes batch by batch, so that the good ones before it are served.
    """
    fetched = fetch()
    batches: list[Any] = []

    def add(start: int, stop: int, cuts: list[int]) -> None:
        made = finisher.batches(fetched.slice(start, stop), cuts, positions[start:stop])
        if isinstance(made, list):
            return batches.extend(made)
        for batch in made:  # Each may take long.
            batches.append(batch)
            if pool.stopped:
                raise Stopped

    start = 0
    began = time.perf_counter()
    try:
        try:
            add(0, len(fetched), bounds)
        except ROW_FAULTS:
            for start, stop in itertools.pairwise(bounds[len(batches) :]):
                add(start, stop, [0, stop - start])
    except ROW_FAULTS as error:
        return Chunk(batches, plan.rows.explain(error, plan.ids(positions[start:])))
    except BaseException as error:
        return Chunk(batches, error)
    sizer.note(len(batches), time.perf_counter() - began)
    return Chunk(batches)


def _chunk_positions(plan: Plan, sizer: _ChunkSizer, most_bytes: int) -> Iterator[tuple[Array, list[int]]]:
    """Yield each chunk's positions, and its batches' bounds among those.

    The first chunks are short, so that the first batch is soon there. So are those with very large rows.
    """
    first = 0
    count = max(sizer.batches() // 8, 1)
    while first < len(plan.run.steps):
        positions, bounds = plan.run.batches(first, first + count)
        if plan.rows.footprint.uneven and len(bounds) > 2:
            sizes = np.add.reduceat(plan.rows.sizes(plan.ids(positions)), bounds[:-1])
            for run in runs_of_sizes(sizes, most_bytes):
                yield plan.run.batches(first + run.start, first + run.stop)
        else:
            yield positions, bounds
        first += count
        count = min(2 * count, sizer.batches())


def _made_ahead(items: Iterator[T], count: int) -> Iterator[T]:
    """Return the same items, each made `count` places before it is handed on."""
    made = deque(itertools.islice(items, count))
    for item in items:
        made.append(item)
        yield made.popleft()
    while made:
        yield made.popleft()
