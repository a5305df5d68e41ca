"""A PyTorch DataLoader with workers, which tells its dataset neither that a pass begins nor what the loop gets.

When its iterator starts a worker, that iterator is on the stack. It is then given the methods of `_WatchedDataLoader`,
which tell the loaders. If the iterator is not found, a worker that reads a loader raises an error.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from ..._loading.workers import ALL_WORKERS, WorkerPass, Workers
from . import all_threads, frames_in, is_known, mix_in, module_of, original, owner_of
from .callers import find_caller

_ITERATORS = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader")
_FETCHERS = "torch.utils.data._utils.fetch"


def before_a_worker_starts() -> None:
    """Watch the DataLoader that is starting a worker, if one is. It runs before every fork and pickle of a loader."""
    iterator: Any = owner_of(frames_in(*_ITERATORS), "__init__") if "torch" in sys.modules else None
    starts_workers = hasattr(iterator, "_workers") and hasattr(iterator, "_next_data")
    if not starts_workers or hasattr(iterator, "_shardfeed_pass"):
        return
    if isinstance(iterator._dataset, sys.modules["torch.utils.data"].IterableDataset) and ALL_WORKERS:
        mix_in(iterator, _WatchedDataLoader)
        iterator._shardfeed_start()


os.register_at_fork(before=before_a_worker_starts)


class _WatchedDataLoader:
    """Methods for a DataLoader's iterator. Their names keep clear of the iterator's own."""

    def _shardfeed_start(self: Any) -> None:
        # `loader.torch()` names its loader. Any other dataset may read any loader, or none.
        own = getattr(self._dataset, "shardfeed_workers", None)
        self._shardfeed_loaders = weakref.WeakSet(ALL_WORKERS if own is None else [own])
        one_for_one = not self._auto_collation or getattr(self._index_sampler, "batch_size", None) == 1
        counted = own is not None and one_for_one and getattr(self, "_in_order", True)
        self._shardfeed_pass = WorkerPass(os.urandom(12).hex(), _caller_of(self._dataset), counted)
        self._shardfeed_has_begun = False
        for workers in self._shardfeed_loaders:
            workers.start(self._shardfeed_pass)
        weakref.finalize(self, _end, self._shardfeed_loaders, self._shardfeed_pass.name, os.getpid())

    def _reset(self: Any, *arguments: Any, **options: Any) -> None:
        """Tell the loaders that a pass begins.

        The iterator calls this once its workers have started, and again for each pass if they persist.
        """
        if self._shardfeed_has_begun:
            last = self._shardfeed_pass
            self._shardfeed_pass = WorkerPass(
                last.name, _caller_of(self._dataset), last.counted, last.number + 1
            )
            for workers in self._shardfeed_loaders:
                workers.restart(self._shardfeed_pass)
        self._shardfeed_has_begun = True
        original(self)._reset(*arguments, **options)
        for workers in self._shardfeed_loaders:
            workers.started(self._shardfeed_pass)

    def _next_data(self: Any) -> Any:
        try:
            data = original(self)._next_data()
        except StopIteration:
            for workers in self._shardfeed_loaders:
                workers.ran_out(self._shardfeed_pass)
            raise
        except Exception:
            self._shardfeed_pass.has_failed = True
            raise
        self._shardfeed_pass.got += 1
        for workers in self._shardfeed_loaders:
            workers.got_batch(self._shardfeed_pass)
        return data


def _caller_of(dataset: Any) -> Any:
    return getattr(dataset, "shardfeed_caller", None) or find_caller()


def _end(loaders: Iterable[Workers], name: str, process: int) -> None:
    if os.getpid() == process:  # Later workers inherit the iterator.
        for workers in loaders:
            workers.ended(name)


def worker_iterates() -> bool:
    """Return whether this worker's dataset is an IterableDataset, which every worker runs in full."""
    data = sys.modules["torch.utils.data"]
    return isinstance(data.get_worker_info().dataset, data.IterableDataset)


def fetcher_of_this_pass() -> object:
    """Return an object that this worker gets anew for each pass of the DataLoader."""
    threads = all_threads() if threading.current_thread() is not threading.main_thread() else [None]
    fetchers = (
        frame.f_locals.get("self") for top in threads for frame in frames_in(_FETCHERS, innermost=top)
    )
    return next(fetchers, None) or sys.modules["torch.utils.data"].get_worker_info().dataset


def dataset_shares_out_the_work() -> bool:
    """Return whether the dataset that is reading a loader in this worker asks which worker it is in."""
    for frame in frames_in():
        module = module_of(frame)
        if module.startswith(("torch.utils.data._utils", "torchdata.stateful_dataloader")):
            break
        if "get_worker_info" in frame.f_code.co_names and not module.startswith("shardfeed."):
            return True
    return False


def stacks_batches(batches: object) -> bool:
    """Return whether a DataLoader is reading these batches, and would take each for one record."""
    data = sys.modules["torch.utils.data"]
    fetcher: Any = next((frame.f_locals.get("self") for frame in frames_in(_FETCHERS)), None)
    if getattr(fetcher, "collate_fn", None) is not data.default_collate:
        return False
    # Accelerate may start a DataLoader that is never read, since accelerate.py takes its place.
    taken_over = is_known("accelerate") and any(frames_in("accelerate.data_loader"))
    datasets = (
        fetcher.dataset.datasets if isinstance(fetcher.dataset, data.ChainDataset) else [fetcher.dataset]
    )
    return any(dataset is batches for dataset in datasets) and not taken_over
