"""The Pipeline: rows in, finished batches out, from any place in the epochs. It remembers no place."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np

from .._arrays import Array
from .._order.place import Place
from .._schema.rows import Rows
from .epochs import Epochs, GlobalEpochs
from .feed import Chunk, Feed
from .options import Options
from .stages import Finish, Stages


class Pipeline:
    """For one rank. It pickles, and any thread may use it. Pipelines with one `feed` share their buffers."""

    def __init__(
        self, rows: Rows, options: Options, rank: int = 0, world_size: int = 1, feed: Feed | None = None
    ) -> None:
        kind = GlobalEpochs if options.is_global else Epochs
        if options.measure is not None:
            from .bucketing import BucketEpochs

            kind = BucketEpochs
        self.epochs = kind(rows, options, rank, world_size)
        self.rows, self.options, self.feed = self.epochs.served, options, feed or Feed()

    def chunks(
        self, place: Place, finish: Finish | None = None, worker: int = 0, workers: int = 1
    ) -> Generator[Chunk, None, None]:
        """Every `workers`th batch from `place` to the epoch's end, each passed through `finish` on a thread.

        Closing the generator stops the threads.
        """
        plan = self.epochs.plan(place, worker, workers)
        stages = Stages(plan.rows, self.options, place.epoch, plan.ids, plan.width_at, finish)
        return self.feed.chunks(self.epochs, plan, stages)

    def sample(self, ids: Array | None = None, number: int = 0) -> Any:
        """These rows, or else the first, as one finished batch. Another `number` gives other random draws."""
        rows = self.rows
        if ids is None:
            ids = np.arange(min(self.epochs.batch_size, len(rows)))
        stages = Stages(rows, self.options, 0, lambda _: ids)
        with rows.explaining(ids):
            return next(stages.batches(rows.fetch(ids), [0, len(ids)], np.arange(len(ids)) + number))
