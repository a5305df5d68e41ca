"""One pass over all rows on all cores, for `describe` and for fitting."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from .._arrays import Array, Batch
from .._base.progress import Progress
from .._base.threads import Pool, Task, thread_count
from .._base.units import MiB
from .._schema.budget import row_runs
from .._schema.decode import has_media
from .._schema.rows import Rows
from .sample import read_encoded

T = TypeVar("T")

_BATCH_BYTES = 4 * MiB
# Each column of each batch costs some Python, so a wide table is read in fewer batches.
_WIDE_BATCH_BYTES, _WIDE_FEATURES = 16 * MiB, 32
# A few MiB of pictures take long to decode, and would leave the other cores idle.
_MOST_BATCH_RECORDS, _MOST_DECODED_RECORDS = 1 << 16, 64
_LEAST_AHEAD_BYTES = 48 * MiB
_MOST_WAITING_THREADS = 8


def summaries(rows: Rows, label: str, summarise: Callable[[Array, Batch], T]) -> Iterator[T]:
    """Give what `summarise(ids, batch)` makes of each batch on the threads, in order. Pictures and sound come encoded.

    The batches do not depend on the number of threads, so neither do the figures that are made from them.
    """
    batch_bytes = _WIDE_BATCH_BYTES if len(rows.schema) > _WIDE_FEATURES else _BATCH_BYTES
    most_records = _MOST_DECODED_RECORDS if has_media(rows.schema) else _MOST_BATCH_RECORDS
    cores = thread_count(None)
    ahead_bytes = max(_LEAST_AHEAD_BYTES, (cores + 1) * batch_bytes)
    threads = max(cores, min(rows.footprint.cost.requests, _MOST_WAITING_THREADS))
    waiting: deque[tuple[int, Task[T]]] = deque()

    def summary(ids: Array) -> T:
        made = summarise(ids, read_encoded(rows, ids) if rows.decodes else rows.parsed(ids))
        progress.advance(len(ids))
        return made

    with Progress(label, len(rows)) as progress, Pool(threads) as pool:
        for span in row_runs(rows, batch_bytes, most_records):
            ids = np.arange(span.start, span.stop)
            size = max(int(rows.sizes(ids).sum()), batch_bytes) if rows.footprint.uneven else batch_bytes
            # A batch that is over the budget by itself waits for its turn.
            while len(waiting) > threads or (
                waiting and size + sum(held for held, _ in waiting) > ahead_bytes
            ):
                yield waiting.popleft()[1].result()
            waiting.append((size, pool.submit(functools.partial(summary, ids))))
        while waiting:
            yield waiting.popleft()[1].result()
