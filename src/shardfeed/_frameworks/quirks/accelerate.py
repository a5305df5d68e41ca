"""A prepared DataLoader, in Accelerate and the Transformers Trainer.

Accelerate cannot be told that the ranks of an IterableDataset have their shares already. By default it reads on
rank 0 alone and dispatches slices, and otherwise it has each rank skip the other ranks' batches. So the DataLoader
inside its wrapper is replaced. A dispatching wrapper is fed empty placeholders, and the function that would
slice each one gives this rank's own batch.

With a version that is not known here, a loader on several ranks raises an error: see `Caller.shares_out`.
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from ..._base.errors import UsageError
from ..._loading.caller import Caller
from ..._loading.epochs import Epochs
from ..._loading.feed import Feed
from ..._loading.ranks import RankAndSize
from . import frames_in, is_known, owner_of, transformers
from .callers import find_caller
from .jobs import rank_in_accelerates_mesh

_WORKER_OPTIONS = (
    "num_workers pin_memory timeout worker_init_fn multiprocessing_context prefetch_factor persistent_workers"
)
# `gather_for_metrics` cuts the last step's results to the rows of its placeholder. This many cuts nothing.
_PLENTY_OF_ROWS = 1 << 24


class RankReading(NamedTuple):
    """How this rank reads. With a `part`, it reads whole steps, and keeps that one of so many parts of each."""

    caller: Caller
    part: RankAndSize | None = None


def length_for(batches: object, feed: Feed) -> int | None:
    """Return the length that Accelerate and its DataLoader will divide down to the loader's steps, if it is asking."""
    wrapper = _wrapper_of(batches, "__len__")
    if wrapper is None:
        return None
    epochs = feed.epochs_for(_arrange(wrapper, feed).caller)
    if _dispatches(wrapper):
        divisor = 1 if wrapper.split_batches else wrapper.state.num_processes
    else:
        divisor = getattr(wrapper.dataset, "num_processes", 1)
    return int(epochs.last_step(epochs.start, rank=0) * divisor * (wrapper.batch_size or 1))


def take_over(batches: Any, feed: Feed) -> bool:
    """Return whether Accelerate is starting a loop, and if so, put our DataLoader in the place of its own.

    Accelerate sets an epoch when it starts a loop, but counts from 0 in every process.
    """
    wrapper = _wrapper_of(batches, "__iter__")
    if wrapper is not None and "__iter__" not in vars(wrapper.base_dataloader):
        _Takeover(wrapper, batches, feed)
    return wrapper is not None


def _wrapper_of(batches: object, method: str) -> Any:
    """Return Accelerate's wrapper around these batches, if that method of it is running."""
    if is_known("accelerate"):
        for wrapper in (owner_of([frame], method) for frame in frames_in("accelerate.data_loader")):
            if type(wrapper).__name__ in ("DataLoaderDispatcher", "DataLoaderShard"):
                return wrapper if getattr(wrapper.dataset, "dataset", wrapper.dataset) is batches else None
    return None


def _dispatches(wrapper: Any) -> bool:
    return hasattr(wrapper, "slice_fn")


def _data_rank(wrapper: Any, state: Any) -> RankAndSize:
    """Return the rank and the world size. Processes that hold parts of one model replica are one rank."""
    if not _dispatches(wrapper):  # Accelerate has worked it out, and wraps the dataset if there are several.
        return getattr(wrapper.dataset, "process_index", 0), getattr(wrapper.dataset, "num_processes", 1)
    if (mesh := getattr(wrapper, "torch_device_mesh", None)) is not None:
        return rank_in_accelerates_mesh(mesh, state.process_index, state.num_processes)
    return state.process_index, state.num_processes


def _arrange(wrapper: Any, feed: Feed) -> RankReading:
    """Settle the loader's ranks and options."""
    from accelerate import PartialState

    state = PartialState()
    options = feed.options
    ranks = feed.ranks
    rank, world_size = _data_rank(wrapper, state)
    if not _dispatches(wrapper) and world_size > 1:
        wrapper.dataset.batch_size = wrapper.batch_size or 1  # It multiplies by this, even if it is None.
    # A wrapper that does not dispatch hands on a batch when it has asked for the next.
    caller = find_caller()._replace(shares_out=False, epoch=0, holds_back=0 if _dispatches(wrapper) else 1)
    if caller.evaluates:
        return RankReading(caller._replace(ranks=(rank, world_size), equal_steps=False))
    if state.num_processes == 1:
        return RankReading(caller)
    splits = getattr(wrapper if _dispatches(wrapper) else wrapper.dataset, "split_batches", False)
    # A loop that is unshuffled or takes every record may be an evaluation. Its last step is then filled with
    # repeats, as Accelerate fills that of any dataset: `gather_for_metrics` needs parts of one size and width.
    may_evaluate = caller.purpose == "loop" and (ranks.alone or not (options.shuffle or ranks.given))
    divides = may_evaluate and options.measure is None and world_size == state.num_processes
    if splits:
        _expect_divisible(feed, world_size)
    if splits or divides:
        ranks.overrule((0, 1))
        feed.cursor.adjust(parts=1 if splits else world_size)
        return RankReading(caller, (rank, world_size))
    if ranks.alone:
        ranks.overrule((rank, world_size))
    ranks.tell((rank, world_size))
    feed.cursor.adjust(parts=1, equal_steps=True)
    return RankReading(caller)


def _expect_divisible(feed: Feed, world_size: int) -> None:
    if feed.ranks.given and not feed.ranks.alone:
        problem = "Accelerate's split_batches would cut up batches that are one rank's already."
    elif feed.options.by_tokens or feed.options.batch_size % world_size:
        problem = f"Accelerate's split_batches cannot cut these batches into {world_size} equal parts."
    else:
        return
    raise UsageError(problem, "Leave it out, and pass global_batch_size= to ds.loader.")


@dataclasses.dataclass
class _Loop:
    """What a dispatching wrapper iterates over. It alone holds the batches, so their threads stop with it."""

    placeholders: Iterator[Any]
    batches: Iterator[Any]
    steps_left: int

    def __next__(self) -> Any:
        return next(self.placeholders)


class _Takeover:
    """A reader of the loader in the wrapper's place, through a DataLoader like the one that was given."""

    def __init__(self, wrapper: Any, batches: Any, feed: Feed) -> None:
        given = wrapper.base_dataloader
        self._wrapper = weakref.ref(wrapper)
        self._feed = feed
        self._skipped = wrapper.skip_batches
        if wrapper.use_stateful_dataloader:
            _keep_state(wrapper, batches)
        self._reading = _arrange(wrapper, feed)
        self._data_loader = torch.utils.data.DataLoader(
            batches.read_by(*self._reading),
            batch_size=None,
            collate_fn=functools.partial(_collated, given.collate_fn, given.batch_size),
            **{name: getattr(given, name) for name in _WORKER_OPTIONS.split()},
        )
        self._loop: Callable[[], _Loop | None] = lambda: None
        if _dispatches(wrapper):
            wrapper.slice_fn = self._own_batch
            wrapper._drop_last = True  # It has no last step to fill.
        given.__iter__ = self._begin

    def _begin(self) -> Any:
        wrapper: Any = self._wrapper()
        feed = self._feed
        caller, part = self._reading
        current = feed.next_pass(caller)
        if self._skipped > current.step:  # A state that was loaded as well has passed over the same batches.
            feed.cursor.move(current.start.at_step(min(self._skipped, current.end)), resumed=True)
            current = feed.next_pass(caller)
        epochs = current.epochs
        wrapper.skip_batches = 0
        steps = epochs.last_step(current.start, rank=0) - current.step
        batches = iter(self._data_loader)
        if caller.evaluates:
            batches = self._evaluation(batches, epochs, steps)
        last_rows = _PLENTY_OF_ROWS
        if part is not None and steps:
            last_rows = epochs.batch_sizes(current.start, 0)[-1]
        if not _dispatches(wrapper):
            wrapper.remainder = last_rows
            return batches
        wrapper.skip_batches = int(not steps)  # It cannot end a loop before its first step.
        for_each_step = 1 if wrapper.split_batches or wrapper.submesh_tp else wrapper.state.num_processes
        loop = _Loop(_placeholders(max(steps, 1), for_each_step, last_rows), batches, steps)
        self._loop = weakref.ref(loop)
        return loop

    def _own_batch(self, *_: Any, **__: Any) -> Any:
        from accelerate.utils import send_to_device

        wrapper: Any = self._wrapper()
        loop: Any = self._loop()
        batch = next(loop.batches, None)
        loop.steps_left -= 1
        if not loop.steps_left:
            next(loop.batches, None)  # The Trainer never asks for the end, which stops the threads.
        return send_to_device(batch, wrapper.state.device)

    def _evaluation(self, batches: Iterator[Any], epochs: Epochs, steps: int) -> Iterator[Any]:
        """Yield the batches of an evaluation.

        All ranks must take every step. One that has no last batch gets a stand-in, which is not counted.
        """
        from accelerate import PartialState

        run = epochs.plan(epochs.start).run
        state = PartialState()
        sizes = run.spans(run.steps)[1].tolist()
        # Of the processes that hold one replica, only the first is counted.
        counts = state.process_index % (state.num_processes // epochs.world_size) == 0
        transformers.gather_uneven_batches(
            self._wrapper, lambda step: sizes[step] if counts and step < len(sizes) else 0
        )
        yield from batches
        if len(sizes) < steps:
            yield self._data_loader.collate_fn(self._data_loader.dataset.first_batch(epochs))


def _keep_state(wrapper: Any, batches: Any) -> None:
    """Give `save_state` and `load_state` the loader's state, in place of the StatefulDataLoader's."""
    given = wrapper.base_dataloader
    waiting = given.next_iter_state
    given.load_state_dict({})  # It drops the workers that prepare() started.
    if waiting is not None and "format_version" in waiting:
        batches.load_state_dict(waiting)
    elif waiting is not None:
        raise UsageError(
            "This checkpoint of Accelerate's holds no loader's state, so the loader cannot resume from it.",
            "Call loader.set_epoch(epoch, step=step), and leave use_stateful_dataloader out for this run.",
        )
    given.state_dict = dict
    given.next_iter_state = None
    wrapper.state_dict, wrapper.load_state_dict = batches.state_dict, batches.load_state_dict


def _placeholders(steps: int, for_each_step: int, last_rows: int) -> Iterator[Any]:
    """Yield tensors with rows but no values. Accelerate joins those of a step, and notes the rows of the last."""
    for step in range(1, steps + 1):
        yield torch.empty((last_rows if step == steps else 1, 0))
        for _ in range(for_each_step - 1):
            yield torch.empty((0, 0))


def _collated(collate: Callable[[Any], Any], batch_size: int | None, batch: Any) -> Any:
    """Return a batch after the DataLoader's `collate_fn`.

    The loader's batch size rules. A DataLoader that has one of its own expects to collate records.
    """
    if batch_size is None:
        return collate(batch)
    inner = getattr(collate, "data_collator", collate)
    takes_records = str(getattr(inner, "__module__", "")).startswith(("transformers.", "torch.utils.data."))
    if batch_size == 1 and not takes_records:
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
