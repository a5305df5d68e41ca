"""The Pipeline: rows in, finished batches out, from any place in the epochs. It remembers no place."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from .._arrays import Array
from .._base.threads import thread_count
from .._order.place import Place
from .._schema.decode import has_media
from .._schema.rows import ROW_FAULTS, Rows, Sliceable
from .epochs import Epochs
from .feed import MOST_CHUNK_BATCHES, Chunk, Feed
from .options import Options
from .stages import Stages

Finish = Callable[[Any], Any]

# A transform may be slow, and its batches large, so few of them wait in one chunk.
_TRANSFORMED_CHUNK_BATCHES = 4


class Pipeline:
    """For one rank. It pickles, and any thread may use it."""

    def __init__(self, rows: Rows, options: Options, rank: int = 0, world_size: int = 1) -> None:
        self.epochs = Epochs(rows, options, rank, world_size)
        if options.outputs and not options.transforms:
            wanted = ([names] if not isinstance(names, tuple) else names for names in options.outputs)
            rows = rows.select(name for names in wanted for name in names)
        self.rows, self.options = rows, options
        self._stages = Stages(rows, options)
        self._feed = Feed(thread_count(options.threads), options.buffer_bytes)
        self._chunk_batches = (
            1
            if has_media(rows.schema)
            else _TRANSFORMED_CHUNK_BATCHES
            if options.transforms
            else MOST_CHUNK_BATCHES
        )

    def __repr__(self) -> str:
        epochs = self.epochs
        ranks = f", rank {epochs.rank} of {epochs.world_size}" if epochs.world_size > 1 else ""
        order = "shuffled" if self.options.shuffle else "in order"
        return (
            f"<Loader of {self.rows.name}: {epochs.steps:,} batches of {epochs.batch_size}, {order}{ranks}>"
        )

    def in_order(self) -> Pipeline:
        """The same without shuffling. It shares this one's buffers."""
        twin, epochs = copy.copy(self), self.epochs
        twin.options = dataclasses.replace(self.options, shuffle=False)
        twin.epochs = Epochs(epochs.rows, twin.options, epochs.rank, epochs.world_size)
        return twin

    def release(self) -> None:
        """Let go of the rows held between epochs. The next epoch reads them again."""
        self._feed.release()

    def chunks(
        self, place: Place, finish: Finish | None = None, worker: int = 0, workers: int = 1
    ) -> Generator[Chunk[Any], None, None]:
        """Every `workers`th batch from `place` to the epoch's end, each passed through `finish` on a thread.

        Closing the generator stops the threads.
        """
        plan = self.epochs.plan(place, worker, workers)._replace(rows=self.rows)
        return self._feed.chunks(
            plan, functools.partial(self._make, place.epoch, finish), self._chunk_batches
        )

    def sample(self, ids: Array | None = None, number: int = 0) -> Any:
        """These rows, or else the first, as one finished batch. Another `number` gives other random draws."""
        rows = self.rows
        if ids is None:
            ids = np.arange(min(self.epochs.batch_size, len(rows)))
        try:
            return self._stages.finish(rows.parse(rows.fetch(ids)), 0, np.arange(len(ids)) + number)
        except ROW_FAULTS as fault:
            raise rows.explain(fault, ids) from None

    def _make(
        self, epoch: int, finish: Finish | None, fetched: Sliceable, bounds: list[int], positions: Array
    ) -> Iterator[Any]:
        batches: Iterator[Any] = iter(self.rows.cut(self.rows.parse(fetched), bounds))
        if self.rows.decodes or self.options.transforms or self.options.outputs:
            batches = (
                self._stages.finish(batch, epoch, positions[start:stop])
                for batch, start, stop in zip(batches, bounds, bounds[1:], strict=False)
            )
        return batches if finish is None else map(finish, batches)
