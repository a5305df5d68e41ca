"""Timing a loader, and each of its stages apart from the others."""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, expand_ranges
from .._base.errors import RowError
from .._base.threads import Pool
from .._base.units import MiB
from .._dataset.records import Records
from .._loading.feed import WAITING_THREADS
from .._loading.layout import choose_layout, fits, is_large
from .._loading.loader import Loader
from .._order.order import EXACT, Order

_PIECE_BYTES = 4 * MiB
_SAMPLE_PIECES = 8
# An image takes long enough that a whole piece of them could overrun the time allowed.
_IMAGES_IN_A_JOB = 8


class Piece(NamedTuple):
    positions: Array
    frames: _core.Frames


def is_read_once(records: Records, buffer_bytes: int) -> bool:
    """Whether a loader keeps the records in memory from one epoch to the next."""
    return fits(records, buffer_bytes) and not is_large(records)


def time_reading(
    records: Records, buffer_bytes: int, threads: int, seconds: float
) -> tuple[float, list[Piece]]:
    """Records a second for the reads of a shuffled epoch alone, and a sample of what they gave."""
    sample: list[Piece] = []

    def read(positions: Array) -> int:
        frames = records.fetch(positions)
        if len(sample) < _SAMPLE_PIECES:
            sample.append(Piece(positions, frames))
        return len(frames)

    # One epoch at most: a second would only measure the page cache.
    jobs = (functools.partial(read, positions) for positions in _reads(records, buffer_bytes))
    return _rate(jobs, WAITING_THREADS if records.footprint.cost.waits else threads, seconds), sample


def _reads(records: Records, buffer_bytes: int) -> Iterator[Array]:
    order = Order(len(records), choose_layout(records, buffer_bytes, 1), fresh_seed(), 0)
    step = max(_PIECE_BYTES // records.record_bytes, 1)
    if order.layout == EXACT and not is_read_once(records, buffer_bytes):
        for start in range(0, len(records), step):
            yield order.rows(np.arange(start, min(start + step, len(records))))
        return
    for window in range(order.layout.windows):
        rows = expand_ranges(*order.blocks(window))
        yield from (rows[start : start + step] for start in range(0, len(rows), step))


def fresh_seed() -> int:
    """With a fixed order, each measurement would find its records in the page cache from the one before."""
    return time.time_ns() % 2**32


def time_decoder(records: Records, sample: list[Piece], threads: int, seconds: float, decode: bool) -> float:
    """Records a second for turning frames that are in memory into the features of `records`."""

    def run(piece: Piece, start: int, stop: int) -> int:
        try:
            parsed = records.parse(piece.frames.slice(start, stop))
            if decode:
                records.decode(parsed)
        except (RowError, _core.Fault) as error:
            raise records.explain(error, piece.positions[start:]) from None
        return stop - start

    step = _IMAGES_IN_A_JOB if decode else _PIECE_BYTES
    jobs = [
        functools.partial(run, piece, start, min(start + step, len(piece.frames)))
        for piece in sample
        for start in range(0, len(piece.frames), step)
    ]
    return _rate(itertools.cycle(jobs), threads, seconds)


def _rate(jobs: Iterable[Callable[[], int]], threads: int, seconds: float) -> float:
    started = time.perf_counter()
    in_time = itertools.takewhile(
        lambda job: job[0] == 0 or time.perf_counter() - started < seconds, enumerate(jobs)
    )
    with Pool(threads) as pool:
        done = sum(pool.map((job for _, job in in_time), ahead=threads))
    return done / (time.perf_counter() - started)


def time_loader(loader: Loader, records: int, seconds: float) -> tuple[float, float]:
    """Records a second after the first batch, and the wait for that one. `records` is an epoch's count."""
    begun, first, batches = time.perf_counter(), None, 0
    while True:
        with contextlib.closing(iter(loader)) as epoch:  # type: ignore[type-var]
            for _ in epoch:
                now = time.perf_counter()
                if first is None:
                    first = now
                    continue
                batches += 1
                if now - first >= seconds:
                    return batches * records / len(loader) / (now - first), first - begun
