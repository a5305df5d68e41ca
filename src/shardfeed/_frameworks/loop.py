"""A `for` over a loader or over `loader.torch()`, which may be a trainer's, or one in a DataLoader's worker."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.errors import UsageError
from .._loading.caller import Caller
from .._loading.feed import Batches, Feed
from .._loading.finisher import Convert
from .._loading.ranks import current_worker
from .._loading.workers import Workers
from .quirks import data_loader, lightning
from .quirks.callers import find_caller


def batches(workers: Workers, convert: Convert | None = None, caller: Caller | None = None) -> Batches:
    """Return the batches of an epoch, or a worker's turns of it. Without a `caller`, the call stack tells who reads."""
    worker = current_worker()
    if worker is None or not data_loader.worker_iterates():
        return _own_batches(workers.feed, convert, caller)
    in_turns = not data_loader.dataset_shares_out_the_work()
    if not workers.made_here:
        return workers.batches(worker, data_loader.fetcher_of_this_pass(), convert, in_turns)
    if worker.of > 1 and in_turns and not workers.feed.ranks.given:
        raise UsageError(
            f"This loader was made inside a DataLoader's worker, so each of the {worker.of} workers would serve "
            "all of it.",
            "Make it in the dataset's __init__. If each worker has other data, pass world_size=1.",
        )
    return _own_batches(workers.feed, convert, caller)


def _own_batches(feed: Feed, convert: Convert | None, caller: Caller | None) -> Batches:
    """Begin the pass only when its first batch is asked for, so that an iterator that is never read uses nothing up."""
    yield from feed.serve(caller or find_caller(), convert)


def length(owner: object, workers: Workers) -> int:
    lightning.prepare(owner, workers.feed, lambda state: load_state(workers, state))
    return workers.feed.epochs_for(find_caller()).steps


def load_state(workers: Workers, state: Mapping[str, Any]) -> None:
    workers.load_state_dict(state)
    lightning.align_with_checkpoint(workers.feed)


def before_pickling() -> None:
    """Watch the DataLoader, if there is one. One that spawns its workers pickles its dataset for each."""
    data_loader.before_a_worker_starts()
