"""Timing a loader, and each of its stages apart from the others."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._arrays import Array, expand_ranges
from .._base.errors import SourceError, UsageError
from .._base.threads import Pool
from .._base.units import MiB
from .._dataset.dataset import Dataset
from .._dataset.records import Records
from .._loading.layout import choose_layout, is_read_once
from .._loading.loader import Loader
from .._loading.reader import WAITING_THREADS
from .._order.order import EXACT, Order
from .._schema.codec import codec_of
from .._schema.rows import Rows, Sliceable
from .._schema.specs import Image
from .features import with_item
from .pixels import as_pixels

_READ_BYTES = 4 * MiB
_SAMPLE_READS = 8
# An image takes long enough that a whole read of them could overrun the time allowed.
_IMAGES_IN_A_JOB = 8
# A loader this far below what its stages allow is spending its time between them.
_BATCHING_SHARE = 0.3
_BATCH_SIZE, _BATCH_SIZE_OF_SMALL_RECORDS, _SMALL_RECORD_BYTES = 64, 1024, 4096

Reads = list[tuple[Array, Sliceable]]  # Positions, and the records there.


def decoding_images(records: Rows, size: tuple[int, int] | None) -> Rows:
    """Give the rows with specs that decode their images, as training must, even if the schema has them as bytes."""
    if not len(records):
        raise SourceError(f"{records.name} has no records to measure.")
    first = records.parsed(np.array([0]))
    schema = {}
    for name, spec in records.schema.items() if isinstance(records, Records) else ():
        if (as_images := with_item(spec, Image())) and as_pixels(first[name], spec) is not None:
            spec = as_images
        schema[name] = spec if size is None else codec_of(spec).resized(size)
    if size is not None and all(codec_of(spec).item.media in (None, "sound") for spec in schema.values()):
        raise UsageError(f"--size is for encoded images, and {records.name} has none.")
    return dataclasses.replace(records, schema=schema) if isinstance(records, Records) else records


def measure(
    records: Rows, batch_size: int | None, threads: int, buffer_bytes: int, seconds: float
) -> dict[str, Any]:
    """Give the figures of `shardfeed bench --json`. Rates are in records a second."""
    media = [name for name, spec in records.schema.items() if codec_of(spec).item.media]
    is_small = records.footprint.row_bytes < _SMALL_RECORD_BYTES and not media
    batch_size = batch_size or (_BATCH_SIZE_OF_SMALL_RECORDS if is_small else _BATCH_SIZE)
    share = seconds / (
        5 if media else 4
    )  # Each stage gets one share of the time, and the whole loader gets two.
    source = "network" if records.footprint.cost.metered else "disk"
    # With a fixed order, each measurement would find its records in the page cache from the one before.
    seed = time.time_ns() % 2**32
    sample = Reads()
    read_once = is_read_once(records, buffer_bytes)
    order = Order(len(records), choose_layout(records, buffer_bytes, 1), seed + 1, 0)
    readers = WAITING_THREADS if records.footprint.cost.waits else threads
    stages = {source: _rate(_reading(records, order, read_once, sample), readers, share)}
    stages["parsing"] = _rate(_parsing(records, sample, decode=False), threads, share)
    if media:
        stages["decoding"] = _rate(_parsing(records.select(media), sample, decode=True), threads, share)
    sample.clear()
    loader = Dataset(records).loader(
        batch_size, shuffle=True, seed=seed, rank=0, world_size=1, threads=threads, buffer_bytes=buffer_bytes
    )
    batch_rate, first_batch = _time_loader(loader, 2 * share)
    rate = batch_rate * len(records) / len(loader)
    return {
        "records": len(records),
        "record_bytes": records.footprint.row_bytes,
        "batch_size": batch_size,
        "threads": threads,
        "records_per_second": rate,
        "first_batch_seconds": first_batch,
        "stages": stages,
        "read_once": read_once,
        "limit": limiting_stage({n: r for n, r in stages.items() if n != source or not read_once}, rate),
    }


def limiting_stage(stages: dict[str, float], loader_rate: float) -> str:
    """Name the slowest stage, or "batching" if the loader is far slower than all its stages in a row."""
    together = 1 / sum(1 / rate for rate in stages.values())
    return "batching" if loader_rate < _BATCHING_SHARE * together else min(stages, key=stages.__getitem__)


def _reading(records: Rows, order: Order, read_once: bool, sample: Reads) -> Iterator[Callable[[], int]]:
    """Give jobs for the reads of one epoch, as a second would only measure the page cache. The first fill `sample`."""

    def read(positions: Array) -> int:
        frames = records.fetch(positions)
        if len(sample) < _SAMPLE_READS:
            sample.append((positions, frames))
        return len(frames)

    step = max(_READ_BYTES // records.footprint.row_bytes, 1)
    if order.layout == EXACT and not read_once:
        for start in range(0, len(records), step):
            yield functools.partial(read, order.rows(np.arange(start, min(start + step, len(records)))))
        return
    for window in range(order.layout.windows):
        rows = expand_ranges(*order.blocks(window))
        yield from (functools.partial(read, rows[at : at + step]) for at in range(0, len(rows), step))


def _parsing(records: Rows, sample: Reads, decode: bool) -> Iterator[Callable[[], int]]:
    """Give endless jobs that turn the sample into features."""

    def parse(positions: Array, frames: Sliceable) -> int:
        with records.explaining(positions):
            parsed = records.parse(frames)
            if decode:
                records.decode(parsed)
        return len(frames)

    step = _IMAGES_IN_A_JOB if decode else _READ_BYTES
    return itertools.cycle(
        functools.partial(parse, positions[start:], frames.slice(start, min(start + step, len(frames))))
        for positions, frames in sample
        for start in range(0, len(frames), step)
    )


def _rate(jobs: Iterator[Callable[[], int]], threads: int, seconds: float) -> float:
    """Run jobs for so long, and give their records a second. The first runs however short the time."""
    started = time.perf_counter()
    first = next(jobs)
    in_time = itertools.takewhile(lambda _: time.perf_counter() - started < seconds, jobs)
    with Pool(threads) as pool:
        done = sum(pool.map(itertools.chain([first], in_time), ahead=threads))
    return done / (time.perf_counter() - started)


def _time_loader(loader: Loader, seconds: float) -> tuple[float, float]:
    """Give the batches a second after the first, and the wait for that one."""
    begun = time.perf_counter()
    first = None
    batches = 0
    while True:
        with contextlib.closing(iter(loader)) as epoch:  # type: ignore[type-var]
            for _ in epoch:
                now = time.perf_counter()
                if first is None:
                    first = now
                    continue
                batches += 1
                if now - first >= seconds:
                    return batches / (now - first), first - begun
