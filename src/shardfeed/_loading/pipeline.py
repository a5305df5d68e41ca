"""The Pipeline: rows in, finished batches out, from any place in the epochs. It remembers no place."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from .._arrays import Array, Batch
from .._base.errors import FeatureError, UsageError, warn
from .._base.threads import thread_count
from .._order.place import Place
from .._schema.decode import has_media
from .._schema.rows import ROW_FAULTS, Rows, Sliceable
from .bucketing import BucketEpochs
from .by_row import ByRow, MustRedo
from .epochs import Epochs, GlobalEpochs
from .feed import MOST_CHUNK_BATCHES, Chunk, Feed
from .options import Options
from .stages import Stages

Finish = Callable[[Any], Any]

# A transform may be slow, and its batches large, so few of them wait in one chunk.
_TRANSFORMED_CHUNK_BATCHES = 4


class Pipeline:
    """For one rank. It pickles, and any thread may use it."""

    def __init__(self, rows: Rows, options: Options, rank: int = 0, world_size: int = 1) -> None:
        kind = BucketEpochs if options.measure else GlobalEpochs if options.is_global else Epochs
        self.epochs: Epochs = kind(rows, options, rank, world_size)
        self.rows, self.options = self.epochs.served, options
        self._transforms = tuple(
            ByRow(one) if options.is_global and not getattr(one, "draws_by_row", False) else one
            for one in options.transforms
        )
        if options.max_shapes and not any(hasattr(one, "at_width") for one in options.transforms):
            raise UsageError(
                "max_shapes decides the widths that rows are padded to.", "Add a T.Pad to the transforms."
            )
        self._stages: dict[int | None, Stages] = {None: self._make_stages(None)}
        # What a user's function has changed in place cannot be parsed again.
        lifting = not any(isinstance(one, ByRow) for one in self._transforms)
        self._feed = Feed(thread_count(options.threads), options.buffer_bytes, lifting)
        self._chunk_batches = _TRANSFORMED_CHUNK_BATCHES if options.transforms else MOST_CHUNK_BATCHES
        if has_media(self.rows.schema):
            self._chunk_batches = 1

    def __repr__(self) -> str:
        epochs = self.epochs
        ranks = f", rank {epochs.rank} of {epochs.world_size}" if epochs.world_size > 1 else ""
        order = "shuffled" if self.options.shuffle else "in order"
        size = (
            f"{self.options.batch_size} tokens" if self.options.unit == "batch_tokens" else epochs.batch_size
        )
        return f"<Loader of {self.rows.name}: {epochs.steps:,} batches of {size}, {order}{ranks}>"

    def in_order(self) -> Pipeline:
        """The same without shuffling. It shares this one's buffers."""
        twin, epochs = copy.copy(self), self.epochs
        twin.options = dataclasses.replace(self.options, shuffle=False)
        twin.epochs = type(epochs)(epochs.rows, twin.options, epochs.rank, epochs.world_size)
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
        plan = self.epochs.plan(place, worker, workers)
        make = functools.partial(self._make, plan.rows, plan.ids, plan.width_at, place.epoch, finish)
        return self._feed.chunks(plan, make, self._chunk_batches)

    def sample(self, ids: Array | None = None, number: int = 0) -> Any:
        """These rows, or else the first, as one finished batch. Another `number` gives other random draws."""
        rows = self.rows
        if ids is None:
            ids = np.arange(min(self.epochs.batch_size, len(rows)))
        try:
            fetched, positions = rows.fetch(ids), np.arange(len(ids)) + number
            return next(self._make(rows, lambda _: ids, None, 0, None, fetched, [0, len(ids)], positions))
        except ROW_FAULTS as fault:
            raise rows.explain(fault, ids) from None

    def _make_stages(self, width: int | None) -> Stages:
        transforms = [one.at_width(width) if hasattr(one, "at_width") else one for one in self._transforms]
        return Stages(self.rows, dataclasses.replace(self.options, transforms=tuple(transforms)))

    def _make(
        self,
        rows: Rows,
        ids_at: Callable[[Array], Array],
        width_at: Callable[[int], int] | None,
        epoch: int,
        finish: Finish | None,
        fetched: Sliceable,
        bounds: list[int],
        positions: Array,
    ) -> Iterator[Any]:
        def finished(parsed: Batch, start: int, stop: int) -> Any:
            width = None if width_at is None else width_at(int(positions[start]))
            if width not in self._stages:
                self._stages[width] = self._make_stages(width)
            kept, whole = np.arange(stop - start), parsed
            while True:
                try:
                    return self._stages[width].finish(parsed, epoch, positions[start:stop][kept])
                except MustRedo:
                    whole = rows.parse(fetched.slice(start, stop))
                except FeatureError as fault:
                    # The others keep their positions, and so their draws, and the epoch keeps its steps.
                    fault.row = int(kept[fault.row])
                    if not _skips_damage(rows):
                        raise
                    warn(
                        f"Left out of its batch: {rows.explain(fault, ids_at(positions[start:stop])).problem}"
                    )
                    kept = kept[kept != fault.row]
                parsed = (
                    {name: column[kept] for name, column in whole.items()}
                    if len(kept) < stop - start
                    else whole
                )

        batches: Iterator[Any] = iter(rows.cut(rows.parse(fetched), bounds))
        if rows.decodes or self.options.transforms or self.options.outputs:
            batches = map(finished, batches, bounds, bounds[1:])
        return batches if finish is None else map(finish, batches)


def _skips_damage(rows: Rows) -> bool:
    """Whether any records behind these rows were opened with on_damage="skip"."""
    return getattr(rows, "skips_damage", False) or any(map(_skips_damage, rows.bases))
