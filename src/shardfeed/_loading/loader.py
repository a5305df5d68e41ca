"""The Loader: what users hold. It is a Pipeline and a Cursor, and hands those two to each framework."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.errors import require
from .._schema.rows import Rows
from .cursor import Cursor
from .options import Options
from .ranks import Ranks


class Loader:
    """Batches of a dataset, read ahead on threads. Make one with `Dataset.loader`.

    Each `for` over it is one epoch, and the next `for` is the next epoch.
    """

    __module__ = "shardfeed"

    def __init__(
        self, rows: Rows, options: Options, rank: int | None, world_size: int | None, group: Any = None
    ) -> None:
        self._cursor = Cursor(rows, options, Ranks(rank, world_size, group))
        self._cursor.epochs.warn_of_surprises()

    def __len__(self) -> int:
        """The batches in a whole epoch, on this and every other rank."""
        if "torch" in sys.modules:
            from .._frameworks.quirks.trainers import before_length

            before_length(self, self._cursor)
        return self._cursor.settle().steps

    def __repr__(self) -> str:
        return repr(self._cursor.settle())

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to, counted from 0."""
        return self._cursor.place().epoch

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Make the next `for` this epoch, from `step`. Without one, a state just loaded for it keeps its place."""
        self._cursor.set_epoch(epoch, step)

    def state_dict(self) -> dict[str, Any]:
        """Where the batches handed out so far end: small, JSON-able, and the same on every rank."""
        return self._cursor.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `for` carry on from `state`. The batch size and the world size may have changed."""
        self._cursor.load_state_dict(state)

    def stats(self) -> dict[str, float]:
        """Over all epochs: `batches`, and `wait_seconds` for data, of `total_seconds` in loops, as `wait_share`."""
        return self._cursor.stats()

    def __iter__(self) -> Iterator[Any]:
        if "torch" not in sys.modules:
            return self._cursor.serve()
        from .._frameworks.quirks.trainers import plain_batches

        return plain_batches(self._cursor)

    def keras(self) -> Any:
        """A `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`, on any backend."""
        require("keras", "keras", "Loader.keras")
        from .._frameworks.keras.dataset import KerasBatches

        return KerasBatches(self._cursor)

    def keras_backup(self, folder: str | os.PathLike[str], **options: Any) -> Any:
        """A `keras.callbacks.BackupAndRestore`, with its options, that also keeps this loader's place."""
        require("keras", "keras", "Loader.keras_backup")
        from .._frameworks.quirks.keras_backup import Backup

        return Backup(self._cursor, folder, **options)

    def tf(self) -> Any:
        """A `tf.data.Dataset` whose every pass is an epoch. The method serves as an Estimator's `input_fn`."""
        require("tensorflow", "tensorflow", "Loader.tf")
        from .._frameworks.tensorflow import dataset

        return dataset(self._cursor)

    def torch(self, *, pin_memory: bool = False, device: Any = None) -> Any:
        """An `IterableDataset` of tensors, for a loop or for a `DataLoader` with `batch_size=None`."""
        require("torch", "torch", "Loader.torch")
        from .._frameworks.torch import TorchBatches

        return TorchBatches(self._cursor, pin_memory, device)

    def jax(self, device_or_sharding: Any = None, *, prefetch: int = 2) -> Any:
        """An iterable of JAX arrays, each sent to the device or sharding `prefetch` batches early."""
        require("jax", "jax", "Loader.jax")
        from .._frameworks.jax import JaxBatches

        return JaxBatches(self._cursor, device_or_sharding, prefetch)
