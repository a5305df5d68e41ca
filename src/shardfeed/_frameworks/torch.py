"""`Loader.torch()`."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .._arrays import RaggedArray, SparseArray
from .._base.errors import SchemaError, UsageError, warn
from .._loading.cursor import Batches, Cursor
from .._loading.options import Outputs
from .._loading.ranks import current_worker
from .leaves import coordinates, is_text, map_columns, map_leaves
from .quirks import accelerate
from .quirks.torch import batches_got, stacks_batches
from .quirks.trainers import before_epoch, before_length, own_batches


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
        self._cursor = cursor
        cursor.ledger.expected, cursor.count_batches = True, batches_got

    def __len__(self) -> int:
        before_length(self, self._cursor)
        length = accelerate.length_for(self, self._cursor)
        return self._cursor.settle().steps if length is None else length

    def set_epoch(self, epoch: int) -> None:
        """The same as `Loader.set_epoch`, for trainers that call it. Epochs advance without it."""
        alike = functools.partial(TorchBatches, pin_memory=self._pin, device=self._device)
        if not accelerate.begin_loop(self, self._cursor, alike):
            self._cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The loader's, for trainers that save it."""
        return self._cursor.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._cursor.load_state_dict(state)

    def __iter__(self) -> Iterator[Any]:
        cursor, worker = self._cursor, current_worker()
        if stacks_batches():
            warn("These are whole batches, and the DataLoader will stack them. Give it batch_size=None.")
        # A new thread starts on device 0, and pinning there would make every rank a context on it.
        pinning = torch.cuda.current_device() if self._pin and worker is None else None
        finish = functools.partial(_as_tensors, cursor.options.outputs, pinning)
        if worker is None:
            batches = own_batches(cursor, finish)
            return _Pass(cursor, batches if self._device is None else self._moved(batches))
        if self._pin or (self._device is not None and self._device.type != "cpu"):
            raise UsageError(
                "A DataLoader's workers cannot pin memory or use a device.",
                "Pass pin_memory=True to the DataLoader and move the batches in the loop, or loop over "
                "loader.torch(...) directly.",
            )
        before_epoch(cursor)
        return cursor.worker_batches(worker, finish)

    def _moved(self, batches: Batches) -> Batches:
        """On the caller's thread, so that the copies are on the caller's stream."""
        move = operator.methodcaller("to", self._device, non_blocking=self._pin)
        with contextlib.closing(batches):
            for batch in batches:
                yield map_leaves(move, torch.Tensor, batch)


class _Pass:
    """A StatefulDataLoader that was saved on an epoch's last batch ends that epoch before it starts the next."""

    def __init__(self, cursor: Cursor, batches: Batches) -> None:
        self._cursor, self._batches, self._over = cursor, batches, False
        self.close = batches.close

    def __iter__(self) -> _Pass:
        return self

    def __next__(self) -> Any:
        batch = next(self._batches)
        progress = self._cursor.progress
        self._over = progress.step >= progress.steps
        return batch

    def state_dict(self) -> dict[str, int]:
        return {"format_version": 1, "over": self._over}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        if state["format_version"] != 1:
            raise UsageError(
                f"This iterator's state has format version {state['format_version']}.", "Upgrade shardfeed."
            )
        self._over = bool(state["over"])
        if self._over:
            self.close()


def _as_tensors(names: Outputs, pinning: int | None, batch: Any) -> Any:
    batch = map_columns(names, functools.partial(as_tensor, {}), batch)
    if pinning is None:
        return batch
    with torch.cuda.device(pinning):
        return map_leaves(lambda tensor: tensor.pin_memory(), torch.Tensor, batch)


def as_tensor(offsets: dict[bytes, Any], name: str, column: Any) -> Any:
    """It shares the column's memory, unless PyTorch cannot use that as it is. Text becomes lists.

    Nested tensors combine only if they have the very same offsets, so those of a batch are kept in `offsets`.
    """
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
            return as_tensor(offsets, name, column.copy())
    if isinstance(column, SparseArray):
        indices, values = torch.from_numpy(np.stack(coordinates(column))), as_tensor({}, name, column.values)
        return torch.sparse_coo_tensor(indices, values, column.shape, check_invariants=False)
    if not isinstance(column, RaggedArray):
        return column
    if column.shapes is not None or isinstance(column.values, RaggedArray):
        return [as_tensor({}, name, row) for row in column]
    lengths = column.lengths
    return torch.nested.nested_tensor_from_jagged(
        as_tensor(offsets, name, column.values),
        offsets.setdefault(column.offsets.tobytes(), as_tensor(offsets, name, column.offsets)),
        min_seqlen=int(lengths.min()) if len(lengths) else 0,
        max_seqlen=int(lengths.max(initial=0)),
    )
