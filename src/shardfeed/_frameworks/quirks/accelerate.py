"""A prepared DataLoader, in Accelerate and the Transformers Trainer.

Accelerate reads an IterableDataset on rank 0 alone, and deals out what it gets. It has no way to be told that
the ranks have their shares already. So its wrapper is fed tickets, and the function that would slice each one
gives this rank's own batch. With a version that is not known here, `trainers.before_epoch` raises an error.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from ..._base.errors import UsageError, warn
from ..._base.units import counted
from ..._loading.cursor import Cursor, Progress
from ..._loading.ranks import Ranks, in_mesh
from . import frames_in, has_version, owner_of
from .trainers import transformers_task

_WORKER_OPTIONS = (
    "num_workers pin_memory timeout worker_init_fn multiprocessing_context prefetch_factor persistent_workers"
)
# `gather_for_metrics` cuts the last step's results to the rows that were dealt, so a ticket has plenty.
_TICKET_SHAPE = (1 << 24, 0)


def length_for(batches: object, cursor: Cursor) -> int | None:
    """If Accelerate is asking: the length that it and its DataLoader will divide down to the loader's steps."""
    wrapper = _wrapper_of(batches, "__len__")
    if wrapper is None or _splits_batches(wrapper, cursor):
        return None
    processes, turns = _arrange(wrapper, cursor)
    return int(-(-cursor.epochs.steps // (turns or 1)) * processes * (wrapper.batch_size or 1))


def begin_loop(batches: object, cursor: Cursor, batches_of: Callable[[Cursor], Any]) -> bool:
    """Whether Accelerate is starting a loop, whose epoch is then settled. It counts from 0 in every process."""
    wrapper = _wrapper_of(batches, "__iter__")
    if wrapper is None:
        return False
    if _splits_batches(wrapper, cursor):
        if cursor.progress.loaded and not cursor.progress.claimed:
            wrapper.iteration = cursor.place().epoch
        cursor.set_epoch(wrapper.iteration)
    elif "__iter__" not in vars(wrapper.base_dataloader):
        _Takeover(wrapper, cursor, batches_of)
    return True


def _wrapper_of(batches: object, method: str) -> Any:
    """Accelerate's wrapper around these batches, if that method of it is running."""
    if has_version("accelerate", (1,), (2,)):
        for wrapper in (owner_of([frame], method) for frame in frames_in("accelerate.data_loader")):
            if type(wrapper).__name__ in ("DataLoaderDispatcher", "DataLoaderShard"):
                return wrapper if getattr(wrapper.dataset, "dataset", wrapper.dataset) is batches else None
    return None


def _splits_batches(wrapper: Any, cursor: Cursor) -> bool:
    """Whether Accelerate cuts each batch up among the ranks. It is left to, and the loader serves every record."""
    if not getattr(wrapper if hasattr(wrapper, "slice_fn") else wrapper.dataset, "split_batches", False):
        return False
    cursor.ranks.tell((0, 1))
    if cursor.settle().world_size > 1:
        raise UsageError(
            "Accelerate's split_batches would cut up batches that are one rank's already.",
            "Leave it out, and pass global_batch_size= to ds.loader.",
        )
    cursor.runs_ahead = (
        "With split_batches, Accelerate reads ahead, so resuming from this state would skip some batches. "
        "Leave it out, and pass global_batch_size= to ds.loader."
    )
    return True


def _arrange(wrapper: Any, cursor: Cursor) -> tuple[int, int]:
    """Settle the ranks. Gives the processes, and the batches of a step if rank 0 is to read them all, or 0.

    It is for evaluation, since `gather_for_metrics` needs the records in order and the last batches filled up.
    """
    dispatches = hasattr(wrapper, "slice_fn")
    dealer = wrapper.state if dispatches else wrapper.dataset
    seat = getattr(dealer, "process_index", 0), getattr(dealer, "num_processes", 1)
    processes, mesh, options = seat[1], getattr(wrapper, "torch_device_mesh", None), cursor.options
    if processes == 1:
        cursor.settle()
        return 1, 0
    if not dispatches:
        dealer.batch_size = dealer.batch_size or 1  # It multiplies by this, even if it is None.
    if mesh is not None:
        seat = in_mesh(mesh, (i for i, name in enumerate(mesh.mesh_dim_names) if "dp" in name))
    alone, task = cursor.ranks.alone, transformers_task()
    bucketed = options.measure is not None
    if bucketed and task == "evaluating":
        raise UsageError(
            "The Trainer gathers the ranks' results, which needs batches of one size.",
            "Leave bucket_by out of the loader that it evaluates.",
        )
    deals = alone or task == "evaluating" or (task is None and not options.shuffle)
    if deals and dispatches and not bucketed and seat[1] == processes:
        cursor.ranks.tell((0, 1), joined=1 if options.is_global else processes)
        if cursor.settle().world_size == 1:
            return processes, processes if alone and not options.is_global else 1
    cursor.ranks = Ranks(None, None) if alone else cursor.ranks
    cursor.ranks.tell(seat)
    cursor.settle()
    return processes, 0


@dataclasses.dataclass
class _Epoch:
    """What Accelerate iterates over. It alone holds the batches, so their threads stop when the loop is left."""

    progress: Progress
    items: Iterator[Any]
    batches: Iterator[Any] | None = None
    slices: int = 0

    def __iter__(self) -> _Epoch:
        return self

    def __next__(self) -> Any:
        return next(self.items)


class _Takeover:
    """A twin's batches, through a DataLoader like the one that was given. The loader moves as the loop gets them."""

    def __init__(self, wrapper: Any, cursor: Cursor, batches_of: Callable[[Cursor], Any]) -> None:
        given = wrapper.base_dataloader
        self._wrapper: Any = weakref.proxy(wrapper)
        self._cursor, self._skipped = cursor, wrapper.skip_batches
        if wrapper.use_stateful_dataloader:
            self._keep_state(given)
        self._processes, self._turns = _arrange(wrapper, cursor)
        self._twin = cursor.twin(cursor.epochs.start)
        self._reader = torch.utils.data.DataLoader(
            batches_of(self._twin),
            batch_size=None,
            collate_fn=functools.partial(_collated, given.collate_fn, given.batch_size),
            **{name: getattr(given, name) for name in _WORKER_OPTIONS.split()},
        )
        self._epoch: Callable[[], _Epoch | None] = lambda: None
        self._dispatches = hasattr(wrapper, "slice_fn")
        if self._dispatches:  # skip_first_batches hands the function on to a new wrapper.
            self._cut: Callable[..., Any] = getattr(wrapper.slice_fn, "cut", wrapper.slice_fn)
            wrapper.slice_fn = functools.partial(self._slice)
            wrapper.slice_fn.cut = self._cut
        given.__iter__ = self._begin

    def _keep_state(self, given: Any) -> None:
        """`save_state` and `load_state` get the loader's state, in place of the StatefulDataLoader's."""
        cursor, waiting = self._cursor, given.next_iter_state
        given.load_state_dict({})  # It drops the workers that prepare() started, and with them their pass.
        cursor.announce()
        if waiting is not None and "format_version" in waiting:
            cursor.load_state_dict(waiting)
        elif waiting is not None:
            warn("This checkpoint of Accelerate's holds no loader's state, so the loader stays where it is.")
        given.state_dict, given.next_iter_state = dict, None
        self._wrapper.state_dict, self._wrapper.load_state_dict = cursor.state_dict, cursor.load_state_dict

    def _begin(self) -> _Epoch:
        cursor, wrapper = self._cursor, self._wrapper
        progress = cursor.claim()
        # A state that was loaded as well has passed over the same batches.
        progress.step = min(max(progress.step, self._skipped * (self._turns or 1)), progress.steps)
        self._twin.restore(progress.place.at_step(progress.step))
        left, wrapper.skip_batches = progress.steps - progress.step, 0
        if not self._dispatches:
            wrapper.remainder = -1
            return _Epoch(progress, self._one_ahead(progress))
        if self._turns and left:
            epoch = _Epoch(progress, self._dealt())
        else:
            wrapper.skip_batches = int(not left)  # It cannot end an epoch before its first step.
            tickets = max(left, 1) * (1 if wrapper.submesh_tp else self._processes)
            batches = iter(self._reader) if left else iter(())
            epoch = _Epoch(progress, itertools.repeat(torch.empty(_TICKET_SHAPE), tickets), batches)
        self._epoch = weakref.ref(epoch)
        return epoch

    def _one_ahead(self, progress: Progress) -> Iterator[Any]:
        """With dispatch_batches=False, Accelerate hands on a batch when it has asked for the next."""
        for batch in self._reader:
            yield batch
            progress.step += 1

    def _dealt(self) -> Iterator[Any]:
        """On rank 0. Accelerate joins a batch for each rank, so a whole step's is followed by empty ones."""
        records, epochs = len(self._cursor.epochs.rows), self._cursor.epochs
        dropped = epochs.whole_batches and self._turns == 1
        if (repeats := -records % self._processes) and not dropped and transformers_task() != "evaluating":
            warn(
                f"Accelerate fills the last step up with {counted(repeats, 'repeated record')}, which "
                "gather_for_metrics drops again. To train on this loader, pass shuffle=True or drop_last=True, "
                "without world_size=1."
            )
        for batch in self._reader:
            yield batch
            for _ in range(self._processes - self._turns):
                yield self._cut(batch, slice(0, 0))

    def _slice(self, batch: Any, rows: slice, **ranks: int) -> Any:
        from accelerate.utils import find_batch_size, recursively_apply, send_to_device

        epoch, wrapper = self._epoch(), self._wrapper
        assert epoch is not None
        progress, epoch.slices = epoch.progress, epoch.slices + 1
        if epoch.slices == 1 and not wrapper.drop_last:
            # It wants rows to fill the last step with. That may have another width, so it is filled below.
            return recursively_apply(lambda tensor: tensor.new_empty(0), batch)
        progress.step = min(progress.step + (self._turns or 1), progress.steps)
        if epoch.batches is None:
            size = find_batch_size(batch)
            filled = rows if rows.stop <= size else torch.arange(rows.start, rows.stop) % size
            return self._cut(batch, filled, **ranks)
        own = next(epoch.batches, None)
        if progress.step == progress.steps:
            next(epoch.batches, None)  # The Trainer never asks for the end.
        return send_to_device(own, wrapper.state.device)


def _collated(collate: Callable[[Any], Any], batch_size: int | None, batch: Any) -> Any:
    """The loader's batch size rules. A DataLoader that has one of its own expects to collate records."""
    if batch_size is None:
        return collate(batch)
    inner = getattr(collate, "data_collator", collate)
    if batch_size == 1 and not str(getattr(inner, "__module__", "")).startswith("transformers."):
        return collate([batch])
    records = _records(batch)
    collated = collate(records)
    if isinstance(collated, Mapping) and isinstance(records[0], dict):
        kept = (isinstance(v, torch.Tensor) and v is records[0].get(k) for k, v in collated.items())
        if collated and all(kept):
            raise UsageError(
                "The Trainer's data_collator was given the records of one batch, and kept only the first.",
                "Leave data_collator out.",
            )
    return collated


def _records(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping):
        return [dict(zip(batch, values, strict=True)) for values in _records(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(_records, batch), strict=True))
    return list(batch.unbind() if isinstance(batch, torch.Tensor) else batch)
