"""The Loader: epochs, ranks and resuming, on top of a feed."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .. import _core
from .._arrays import Array, Batch
from .._base.errors import SchemaError, UsageError, no_such_feature, require, warn, whole_number
from .._base.keys import TRANSFORM, derive_key
from .._base.threads import thread_count
from .._base.units import parse_bytes
from .._dataset.records import Records
from .._order.order import Order, choose_layout, index_traffic, is_coarse, is_costly, worst_mixing_score
from .._order.place import Identity, Place, from_state, to_state
from .._order.schedule import Run, Share, Stint, positions_left, step_count
from .feed import Chunk, Feed
from .ranks import resolve_rank

if TYPE_CHECKING:
    from .._frameworks.ledger import Ledger

Names: TypeAlias = str | Sequence[str] | None
Transform: TypeAlias = Callable[[Batch, "np.random.Generator"], Batch]

_MOST_MIXING_SCORE = 1.2
_MOST_INDEX_TRAFFIC = 0.2
# A transform may be slow, and its batches large, so few of them wait in one chunk.
_TRANSFORMED_CHUNK_BATCHES = 4


@dataclass
class _Cursor:
    """A place that moves. Each iterator has its own, so that an old one cannot move the loader."""

    place: Place
    step: int
    steps: int
    claimed: bool = False
    loaded: bool = False


class Loader:
    """Batches of a dataset, read ahead on threads. Make one with `Dataset.loader`.

    Each `for` over it is one epoch, and the next `for` is the next epoch.
    """

    __module__ = "shardfeed"

    def __init__(
        self,
        records: Records,
        batch_size: int,
        *,
        shuffle: bool,
        seed: int,
        drop_last: bool,
        x: Names,
        y: Names,
        sample_weight: str | None,
        transform: Transform | Sequence[Transform] | None,
        rank: int | None,
        world_size: int | None,
        threads: int | None,
        buffer_bytes: int | str,
    ) -> None:
        self._transforms = _transform_list(transform)
        self._outputs = _output_names(x, y, sample_weight)
        if self._outputs and not self._transforms:
            records = records.select(name for names in self._outputs for name in _flat(names))
        records.expect_examples()
        self._records, self._shuffle, self._seed = records, bool(shuffle), whole_number("seed", seed, 0)
        self._rank, world_size = resolve_rank(rank, world_size)
        stint = Stint(world_size, whole_number("batch_size", batch_size, 1), bool(drop_last), 0)
        self._feed = Feed(
            records, thread_count(threads), parse_bytes("buffer_bytes", buffer_bytes), decoded=True
        )
        self._start = Place(0, choose_layout(records, self._feed.buffer_bytes, world_size), (stint,))
        self._steps = step_count(len(records), stint)
        self._cursor = _Cursor(self._start, 0, self._steps)
        self._stats = {"batches": 0, "wait_seconds": 0.0, "total_seconds": 0.0}
        self._ledger: Ledger | None = None
        self._warn_of_surprises()

    def _warn_of_surprises(self) -> None:
        records, (stint,) = self._records, self._start.stints
        if len(records) and not self._steps:
            warn(f"With drop_last=True, the {len(records):,} records of {records.name} make no whole batch.")
        score = worst_mixing_score(len(records), self._start.layout, stint.batch_size)
        coarse = is_coarse(records, self._start.layout)
        if self._shuffle and coarse and score > _MOST_MIXING_SCORE and not records.shuffled_on_disk:
            remedies = ", or pass a larger buffer_bytes" if records.shards.remote else ""
            remedies += ", or cache_bytes to sf.open" if is_costly(records) else ""
            warn(
                f"{records.name} is read in large blocks, {self._start.layout.stretches} at a time. If its records "
                f"are sorted, batches of {stint.batch_size} may be less mixed than they should be (a mixing score "
                f"of up to {score:.1f}, where 1 is perfect). Convert it with shuffle=True (--shuffle){remedies}."
            )
        if self._shuffle and (traffic := index_traffic(records, self._start.layout)) > _MOST_INDEX_TRAFFIC:
            warn(
                f"The indexes of {records.name} do not all fit in memory, and fetching them again will add about "
                f"{traffic:.0%} to an epoch's traffic. Convert it with a smaller shard_bytes, or give each rank "
                "a slice of it."
            )

    def __len__(self) -> int:
        """The batches in a whole epoch, on this and every other rank."""
        return self._steps

    def __repr__(self) -> str:
        (stint,) = self._start.stints
        ranks = f", rank {self._rank} of {stint.world_size}" if stint.world_size > 1 else ""
        order = "shuffled" if self._shuffle else "in order"
        return (
            f"<Loader of {self._records.name}: {self._steps:,} batches of {stint.batch_size}, {order}{ranks}>"
        )

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to, counted from 0."""
        return self._place().epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next `for` this epoch. A state just loaded for the same epoch keeps its place."""
        epoch = whole_number("epoch", epoch, 0)
        place = self._place()
        if (
            self._cursor.loaded
            and not self._cursor.claimed
            and place == self._start._replace(epoch=epoch + 1)
        ):
            # The state was saved on this epoch's last batch, so nothing is left of it.
            self._move(self._start._replace(epoch=epoch).at_step(self._steps))
        elif place.epoch != epoch or self._cursor.claimed or self._cursor.place.epoch != epoch:
            self._move(self._start._replace(epoch=epoch))

    def state_dict(self) -> dict[str, Any]:
        """Where the batches handed out so far end: small, JSON-able, and the same on every rank."""
        if self._ledger is not None and (place := self._ledger.progress()) is not None:
            return self._twin(place).state_dict()
        if self._follow_workers():
            warn(
                "The DataLoader no longer says how many batches the loop got, so this state goes back to "
                "where that pass began. Call state_dict() inside the loop, before leaving it."
            )
        return to_state(self._identity(), self._place())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `for` carry on from `state`. The batch size and the world size may have changed."""
        self._move(from_state(state, self._identity(), self._start))
        self._cursor.loaded = True

    def stats(self) -> dict[str, float]:
        """Over all epochs: `batches`, and `wait_seconds` for data, of `total_seconds` in loops, as `wait_share`."""
        total = self._stats["total_seconds"]
        return {**self._stats, "wait_share": self._stats["wait_seconds"] / total if total else 0.0}

    def __iter__(self) -> Iterator[Any]:
        return self._serve(self._claim())

    def keras(self) -> Any:
        """A `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`, on any backend."""
        require("keras", "keras", "Loader.keras")
        from .._frameworks.keras.dataset import KerasBatches

        return KerasBatches(self)

    def keras_backup(self, folder: str | os.PathLike[str], **options: Any) -> Any:
        """A `keras.callbacks.BackupAndRestore`, with its options, that also keeps this loader's place."""
        require("keras", "keras", "Loader.keras_backup")
        from .._frameworks.keras.backup import Backup

        return Backup(self, folder, **options)

    def tf(self) -> Any:
        """A `tf.data.Dataset` whose every pass is an epoch. The method serves as an Estimator's `input_fn`."""
        require("tensorflow", "tensorflow", "Loader.tf")
        from .._frameworks.tensorflow import dataset

        return dataset(self)

    def torch(self, *, pin_memory: bool = False, device: Any = None) -> Any:
        """An `IterableDataset` of tensors, for a loop or for a `DataLoader` with `batch_size=None`."""
        require("torch", "torch", "Loader.torch")
        from .._frameworks.torch import TorchBatches

        return TorchBatches(self, pin_memory, device)

    def jax(self, device_or_sharding: Any = None, *, prefetch: int = 2) -> Any:
        """An iterable of JAX arrays, each sent to the device or sharding `prefetch` batches early."""
        require("jax", "jax", "Loader.jax")
        from .._frameworks.jax import JaxBatches

        return JaxBatches(self, device_or_sharding, prefetch)

    def __getstate__(self) -> dict[str, Any]:
        self._follow_workers()
        return {**vars(self), "_ledger": None}

    def _twin(self, place: Place, shuffle: bool = True) -> Loader:
        """A loader at `place` that shares this one's buffers and stats, but moves on its own."""
        twin = copy.copy(self)
        twin._shuffle = self._shuffle and shuffle
        twin._move(place)
        return twin

    def _follow_workers(self) -> bool:
        """Move to the last pass that worker processes began. Returns whether that is unfinished."""
        latest = None if self._ledger is None else self._ledger.latest()
        if latest is None:
            return False
        place, finished = latest
        steps = self._share(place).steps
        self._cursor = _Cursor(place, steps if finished else place.step, steps, claimed=True)
        return not finished

    def _batch_sizes(self, place: Place) -> list[tuple[int, ...]]:
        """For each rank, the sizes of its first and last two batches. No other can differ."""
        left, stint = positions_left(len(self._records), place.stints[:-1]), place.stints[-1]
        shares = [Share(left, stint, rank) for rank in range(stint.world_size)]
        steps = range(shares[0].steps)
        return [
            tuple(share.first_index(step + 1) - share.first_index(step) for step in (*steps[:1], *steps[-2:]))
            for share in shares
        ]

    def _identity(self) -> Identity:
        return Identity(self._records.fingerprint, len(self._records), self._shuffle, self._seed)

    def _share(self, place: Place) -> Share:
        return Share(positions_left(len(self._records), place.stints[:-1]), place.stints[-1], self._rank)

    def _move(self, place: Place) -> None:
        """Make the next epoch served start at `place`."""
        self._cursor = _Cursor(place, place.step, self._share(place).steps)
        if self._ledger is not None:
            self._ledger.announce(place)

    def _place(self) -> Place:
        """Just after the last batch handed out. The end of one epoch is the start of the next."""
        self._follow_workers()
        cursor = self._cursor
        if cursor.step >= cursor.steps and (cursor.claimed or cursor.step or len(cursor.place.stints) > 1):
            return self._start._replace(epoch=cursor.place.epoch + 1)
        return cursor.place.at_step(cursor.step)

    def _claim(self) -> _Cursor:
        """Begin an epoch, or what is left of a loaded one."""
        self._follow_workers()
        if self._cursor.claimed:
            self._move(self._upcoming())
        self._cursor.claimed = True
        if self._ledger is not None:
            self._ledger.announce(self._upcoming())
        return self._cursor

    def _upcoming(self) -> Place:
        """Where the next `for` starts."""
        cursor = self._cursor
        return self._start._replace(epoch=cursor.place.epoch + 1) if cursor.claimed else cursor.place

    def _skip(self, steps: int) -> None:
        """Count batches that a twin served as handed out, going on into later epochs."""
        while steps > (left := self._cursor.steps - self._cursor.step):
            self._cursor.step, steps = self._cursor.steps, steps - left
            self._claim()
        self._cursor.step += steps

    def _serve(
        self, cursor: _Cursor, finish: Callable[[Any], Any] | None = None
    ) -> Generator[Any, None, None]:
        """The batches from a cursor, which moves as they are handed out."""
        stats, clock = self._stats, time.perf_counter
        asked = clock()
        with contextlib.closing(self._chunks(cursor.place, finish)) as chunks:
            for chunk in chunks:
                arrived, first_step = clock(), cursor.step
                stats["wait_seconds"] += arrived - asked
                try:
                    for cursor.step, batch in enumerate(chunk.batches, first_step + 1):
                        yield batch
                finally:
                    now = clock()
                    stats["batches"] += cursor.step - first_step
                    stats["total_seconds"] += now - asked
                    asked = now
                if chunk.error is not None:
                    raise chunk.error

    def _chunks(
        self, place: Place, finish: Callable[[Any], Any] | None = None, worker: int = 0, workers: int = 1
    ) -> Generator[Chunk[Any], None, None]:
        """Every `workers`th batch from `place` to the epoch's end, each passed through `finish` on a thread.

        It moves nothing, so frameworks can peek, and DataLoader workers can each take their turns.
        """
        order = Order(len(self._records), place.layout, self._seed, place.epoch) if self._shuffle else None
        run = Run(self._share(place), place.step + worker, workers)
        make = functools.partial(self._make, place.epoch, finish)
        if self._records.decoder.decodes_images:
            return self._feed.chunks(order, run, make, most_batches=1)
        if self._transforms:
            return self._feed.chunks(order, run, make, _TRANSFORMED_CHUNK_BATCHES)
        return self._feed.chunks(order, run, make)

    def _make(
        self,
        epoch: int,
        finish: Callable[[Any], Any] | None,
        frames: _core.Frames,
        bounds: list[int],
        positions: Array,
    ) -> Iterator[Any]:
        decoder = self._records.decoder
        batches: Iterator[Any] = iter(decoder.cut(decoder.decode(frames), bounds))
        if self._transforms:
            batches = (
                self._transformed(b, epoch, int(positions[at]))
                for b, at in zip(batches, bounds, strict=False)
            )
        if self._outputs:
            batches = map(self._output, batches)
        return batches if finish is None else map(finish, batches)

    def _transformed(self, batch: Batch, epoch: int, position: int) -> Batch:
        rng = np.random.Generator(np.random.PCG64(derive_key(TRANSFORM, self._seed, epoch, position)))
        for transform in self._transforms:
            batch = transform(batch, rng)
            if batch is None or (self._outputs and not isinstance(batch, Mapping)):
                raise SchemaError(
                    f"A transform must return the batch, a dict, but {transform!r} returned {batch!r:.80}."
                )
        return batch

    def _output(self, batch: Batch) -> Any:
        try:
            parts = [
                batch[names] if isinstance(names, str) else {n: batch[n] for n in names}
                for names in self._outputs
            ]
        except KeyError as error:
            raise no_such_feature(error.args[0], batch, "the transformed batch") from None
        return parts[0] if len(parts) == 1 else tuple(parts)


def _flat(names: str | tuple[str, ...]) -> tuple[str, ...]:
    return names if isinstance(names, tuple) else (names,)


def _output_names(x: Names, y: Names, sample_weight: str | None) -> tuple[str | tuple[str, ...], ...]:
    if (x is None and y is not None) or (y is None and sample_weight is not None):
        raise UsageError(
            "A batch is x, (x, y) or (x, y, sample_weight), so y needs x, and sample_weight needs y."
        )
    outputs = tuple(
        names if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
        for names in (x, y, sample_weight)
        if names is not None
    )
    if () in outputs:
        raise UsageError("x and y each need at least one name.")
    return outputs


def _transform_list(transform: Transform | Sequence[Transform] | None) -> tuple[Transform, ...]:
    transforms = (
        () if transform is None else tuple(transform) if isinstance(transform, Sequence) else (transform,)
    )
    if not all(map(callable, transforms)):
        raise UsageError(
            f"transform must be a function of (batch, rng), or a list of them, not {transform!r}."
        )
    return transforms
