"""`Loader.torch()`."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing.context
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
import torch

from .._arrays import RaggedArray, SparseArray
from .._base.errors import SchemaError, UsageError, warn
from .._loading.cursor import Cursor
from .._order.place import Place
from .leaves import coordinates, is_text, map_columns
from .ledger import Ledger
from .quirks.torch import batches_got


class TorchBatches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """A loader's batches as tensors. Loop over it, or give it to a `DataLoader` with `batch_size=None`."""

    def __init__(self, cursor: Cursor, pin_memory: bool, device: Any) -> None:
        try:
            self._device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device must name a torch device, not {device!r}: {error}") from None
        self._pin = bool(pin_memory) and torch.cuda.is_available()
        if pin_memory and not self._pin:
            warn("pin_memory=True has no effect, since PyTorch finds no CUDA device.")
        self._cursor, self._passes = cursor, 0
        self._share_ledger(None)

    def _share_ledger(self, given: Ledger | None) -> None:
        ledger = self._cursor.ledger or given or Ledger(batches_got)
        assert isinstance(ledger, Ledger)
        self._ledger = self._cursor.ledger = ledger

    def __len__(self) -> int:
        return self._cursor.epochs.steps

    def set_epoch(self, epoch: int) -> None:
        """The same as `Loader.set_epoch`, for trainers that call it. Epochs advance without it."""
        self._cursor.set_epoch(epoch)

    def __getstate__(self) -> dict[str, Any]:
        """A worker shares the ledger. Any other copy goes its own way."""
        spawning = multiprocessing.context.get_spawning_popen() is not None
        return {**vars(self), "_ledger": self._ledger if spawning else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._share_ledger(state["_ledger"])

    def __iter__(self) -> Iterator[Any]:
        cursor, worker = self._cursor, torch.utils.data.get_worker_info()
        if worker is None:
            return self._in_process()
        if self._pin or (self._device is not None and self._device.type != "cpu"):
            raise UsageError(
                "A DataLoader's workers cannot pin memory or use a device.",
                "Pass pin_memory=True to the "
                "DataLoader and move the batches in the loop, or loop over loader.torch(...) directly.",
            )
        # The workers of one pass share a base seed, and persistent ones have made equally many passes.
        self._passes += 1
        key = (worker.seed - worker.id, self._passes, worker.num_workers)
        number, place = self._ledger.join(
            key, worker.id, worker.num_workers, cursor.upcoming(), cursor.epochs.start
        )
        return _in_worker(cursor, place, worker, functools.partial(self._ledger.finish, number))

    def _in_process(self) -> Iterator[Any]:
        cursor = self._cursor
        # A new thread starts on device 0, and pinning there would make every rank a context on it.
        convert = functools.partial(_pinned, torch.cuda.current_device()) if self._pin else as_tensor
        batches = cursor.serve(
            cursor.claim(), functools.partial(map_columns, cursor.pipeline.options.outputs, convert)
        )
        return batches if self._device is None else self._moved(batches)

    def _moved(self, batches: Generator[Any, None, None]) -> Iterator[Any]:
        """On the caller's thread, so that the copies are on the caller's stream."""

        def move(tensor: Any) -> Any:
            return tensor.to(self._device, non_blocking=self._pin)

        with contextlib.closing(batches):
            for batch in batches:
                yield _map_tensors(move, batch)


def _in_worker(cursor: Cursor, place: Place, worker: Any, finished: Callable[[], None]) -> Iterator[Any]:
    finish = functools.partial(map_columns, cursor.pipeline.options.outputs, as_tensor)
    with contextlib.closing(cursor.pipeline.chunks(place, finish, worker.id, worker.num_workers)) as chunks:
        for chunk in chunks:
            yield from chunk.batches
            if chunk.error is not None:
                raise chunk.error
    finished()


def _map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_tensors(change, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(_map_tensors(change, item) for item in value)
    return change(value) if isinstance(value, torch.Tensor) else value


def _pinned(device: int, name: str, column: Any) -> Any:
    with torch.cuda.device(device):
        return _map_tensors(lambda tensor: tensor.pin_memory(), as_tensor(name, column))


def as_tensor(name: str, column: Any) -> Any:
    """It shares the column's memory, unless PyTorch cannot use that as it is. Text becomes lists."""
    if is_text(column):
        return column.tolist()
    if isinstance(column, np.ndarray):
        if not (column.flags.writeable and column.flags.aligned) or min(column.strides, default=0) < 0:
            column = column.copy()
        try:
            return torch.from_numpy(column)
        except TypeError:
            dtype = getattr(torch, column.dtype.name, None)  # bfloat16 and float8, which NumPy itself lacks
            if not isinstance(dtype, torch.dtype):
                raise SchemaError(
                    f"{name!r} is {column.dtype}, which PyTorch has no type for.",
                    "Cast it in a transform, or leave it out with select().",
                ) from None
            return torch.from_numpy(column.view(f"i{column.itemsize}")).view(dtype)
        except ValueError:  # Strides that are not whole items, as in a field of a structured array.
            return as_tensor(name, column.copy())
    if isinstance(column, SparseArray):
        indices, values = torch.from_numpy(np.stack(coordinates(column))), as_tensor(name, column.values)
        return torch.sparse_coo_tensor(indices, values, column.shape, check_invariants=False)
    if not isinstance(column, RaggedArray):
        return column
    if column.shapes is not None or isinstance(column.values, RaggedArray):
        return [as_tensor(name, row) for row in column]
    lengths = column.lengths
    return torch.nested.nested_tensor_from_jagged(
        as_tensor(name, column.values),
        as_tensor(name, column.offsets),
        min_seqlen=int(lengths.min()) if len(lengths) else 0,
        max_seqlen=int(lengths.max(initial=0)),
    )
