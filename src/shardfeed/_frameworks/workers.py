"""A loader in a program that uses PyTorch, where a trainer or a DataLoader's worker may be reading it."""

from __future__ import annotations

import os

from .._base.errors import warn
from .._loading.cursor import Batches, Cursor, current_worker
from .._loading.pipeline import Finish
from .quirks.trainers import before_epoch, splits_by_itself


def plain_batches(cursor: Cursor) -> Batches:
    """Inside someone's IterableDataset, workers take turns, unless that shares out the work itself."""
    worker = current_worker()
    if worker is not None and not splits_by_itself():
        if cursor.maker != os.getpid():
            before_epoch(cursor)
            return cursor.worker_batches(worker)
        if worker.of > 1 and not cursor.ranks.given:
            warn(
                f"This loader was made inside a DataLoader's worker, so each of the {worker.of} workers serves all "
                "of it. Make it in the dataset's __init__. If each worker has other data, pass world_size=1."
            )
    return own_batches(cursor)


def own_batches(cursor: Cursor, finish: Finish | None = None) -> Batches:
    before_epoch(cursor)
    yield from cursor.epoch_batches(finish)
