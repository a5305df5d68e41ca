"""The Loader: what users hold. Its Feed does the work, and is what each framework's adapter gets."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from .._base.errors import require
from .._frameworks import loop  # It imports no framework, and must be watching before any worker starts.
from .._frameworks.quirks.jobs import find_job
from .._schema.rows import Rows
from .feed import Feed
from .options import Options
from .ranks import Group, Ranks
from .workers import Workers

if TYPE_CHECKING:
    from jax import Device
    from jax.sharding import Sharding
    from keras.callbacks import BackupAndRestore
    from keras.utils import PyDataset
    from tensorflow import data as tf_data
    from torch import device as TorchDevice
    from torch.utils.data import IterableDataset


class SizedBatches(Protocol):
    """Batches that have a length, and of which each `for` is one epoch."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...


class Loader:
    """Batches of a dataset, read ahead on threads. Make one with `Dataset.loader`.

        loader = ds.loader(32, shuffle=True)
        for epoch in range(10):
            for batch in loader:
                ...

    Each `for` over it is one epoch, and the next `for` is the next epoch.
    """

    __module__ = "shardfeed"

    def __init__(
        self,
        rows: Rows,
        options: Options,
        rank: int | None,
        world_size: int | None,
        group: Group | None = None,
    ) -> None:
        self._feed = Feed(rows, options, Ranks(rank, world_size, group, find_job))
        self._workers = Workers(self._feed)

    def __len__(self) -> int:
        """Return the batches in a whole epoch. They are the same on every rank, unless `equal_steps=False`."""
        return loop.length(self, self._workers)

    def __repr__(self) -> str:
        return repr(self._feed.cursor.settle())

    def __getstate__(self) -> dict[str, Any]:
        loop.before_pickling()
        return vars(self)

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to, counted from 0."""
        return self._feed.cursor.place().epoch

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Make the next `for` this epoch, from `step`. Without one, a state loaded for it keeps its place.

        For example:

            loader.set_epoch(3, step=100)
        """
        self._workers.set_epoch(epoch, step)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch that the loop got: small, JSON-able, and the same on every rank.

        For example:

            checkpoint = {"model": model.state_dict(), "loader": loader.state_dict()}
        """
        return self._workers.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `for` carry on from `state`. The batch size and the world size may have changed.

        For example:

            loader.load_state_dict(checkpoint["loader"])
        """
        loop.load_state(self._workers, state)

    def stats(self) -> dict[str, float]:
        """Return how long the loops have waited for data, over all epochs.

            loader.stats()["wait_share"]  # Near 0 if the loader keeps up.

        The keys are `batches`, `wait_seconds`, the `total_seconds` in loops, and `wait_share`, which is their ratio.
        """
        return self._feed.stats.as_dict()

    def __iter__(self) -> Iterator[Any]:
        return loop.batches(self._workers)

    def keras(self) -> PyDataset:
        """Return a `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`, on any backend.

        For example:

            model.fit(ds.loader(32, x="image", y="label").keras(), epochs=10)
        """
        require("keras", "keras", "Loader.keras")
        from .._frameworks.keras.dataset import KerasBatches

        return KerasBatches(self._feed)

    def keras_backup(self, folder: str | os.PathLike[str], **options: object) -> BackupAndRestore:
        """Return a `keras.callbacks.BackupAndRestore`, with its options, that also keeps this loader's place.

        For example:

            model.fit(loader.keras(), epochs=10, callbacks=[loader.keras_backup("backup/", save_freq=1000)])
        """
        require("keras", "keras", "Loader.keras_backup")
        from .._frameworks.quirks.keras_backup import Backup

        return Backup(self._feed.cursor, folder, **options)

    def tf(self) -> tf_data.Dataset:
        """Return a `tf.data.Dataset` whose every pass is an epoch. The method serves as an Estimator's `input_fn`.

        For example:

            for x, y in loader.tf():
                ...
        """
        require("tensorflow", "tensorflow", "Loader.tf")
        from .._frameworks.tf.dataset import dataset

        return dataset(self._feed)

    def torch(
        self, *, pin_memory: bool = False, device: str | int | TorchDevice | None = None
    ) -> IterableDataset[Any]:
        """Return an `IterableDataset` of tensors, for a loop or for a `DataLoader` with `batch_size=None`.

        For example:

            for x, y in loader.torch(pin_memory=True, device="cuda"):
                ...
        """
        require("torch", "torch", "Loader.torch")
        from .._frameworks.torch import TorchBatches

        return TorchBatches(self._workers, pin_memory, device)

    def jax(self, device_or_sharding: Device | Sharding | None = None, *, prefetch: int = 2) -> SizedBatches:
        """Return an iterable of JAX arrays, each sent to the device or sharding `prefetch` batches early.

        For example:

            for x, y in loader.jax(jax.devices()[0]):
                ...
        """
        require("jax", "jax", "Loader.jax")
        from .._frameworks.jax import JaxBatches

        return JaxBatches(self._feed, device_or_sharding, prefetch)
