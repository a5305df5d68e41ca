"""`Loader.torch()`: batches as PyTorch's tensors, for a loop, a DataLoader or a trainer."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .._arrays import Array, RaggedArray, SparseArray
from .._base.errors import SchemaError, UsageError
from .._loading.caller import Caller
from .._loading.cursor import Cursor
from .._loading.epochs import Epochs
from .._loading.feed import Batches, first_batch
from .._loading.options import Outputs
from .._loading.ranks import RankAndSize, current_worker
from .._loading.workers import Workers
from .._schema.codec import codec_of
from .._schema.dtypes import is_string
from . import loop
from .columns import coordinates, is_text, map_columns, map_leaves, part_of
from .quirks import accelerate, transformers
from .quirks.data_loader import stacks_batches
from .quirks.nested import jagged


class TorchBatches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """A loader's batches as tensors. Loop over it, or give it to a `DataLoader` with `batch_size=None`."""

    def __init__(self, workers: Workers, pin_memory: bool, device: Any) -> None:
        try:
            self._device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device must name a torch device, not {device!r}: {error}") from None
        # Pinning only speeds up copies to a CUDA device, so without one there is nothing to do.
        self._pin = bool(pin_memory) and torch.cuda.is_available()
        self._feed = workers.feed
        self.part: RankAndSize | None = None
        # `quirks/data_loader.py` looks for these two on any dataset, so their names say whose they are.
        self.shardfeed_workers = workers
        self.shardfeed_caller: Caller | None = None

    def __getstate__(self) -> dict[str, Any]:
        loop.before_pickling()
        return dict(vars(self))

    def __len__(self) -> int:
        if transformers.counts_samples():
            return len(self._feed.cursor.epochs.rows)
        length = accelerate.length_for(self, self._feed)
        return loop.length(self, self.shardfeed_workers) if length is None else length

    def set_epoch(self, epoch: int) -> None:
        """Do as `Loader.set_epoch` does, for trainers that call it. Epochs advance without it."""
        if not accelerate.take_over(self, self._feed):
            self.shardfeed_workers.set_epoch(epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        """Return the loader's state, for trainers that save it."""
        return self.shardfeed_workers.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        loop.load_state(self.shardfeed_workers, state)

    def read_by(self, caller: Caller, part: RankAndSize | None) -> TorchBatches:
        """Return the same batches for a known caller, who keeps only that one of so many parts of each."""
        batches = copy.copy(self)
        batches.shardfeed_caller = caller
        batches.part = part
        return batches

    def first_batch(self, epochs: Epochs) -> Any:
        """Return the first rows as tensors, outside any epoch."""
        return _as_tensors(epochs.options.outputs, None, None, first_batch(epochs))

    def __iter__(self) -> Iterator[Any]:
        in_worker = current_worker() is not None
        if stacks_batches(self):
            raise UsageError(
                "These are whole batches, and the DataLoader would stack them along a new first axis.",
                "Give the DataLoader batch_size=None.",
            )
        if in_worker and (self._pin or (self._device is not None and self._device.type != "cpu")):
            raise UsageError(
                "A DataLoader's workers cannot pin memory or use a device.",
                "Pass pin_memory=True to the DataLoader and move the batches in the loop, or loop over "
                "loader.torch(...) directly.",
            )
        # A new thread starts on device 0, and pinning there would make every rank a context on it.
        pinning = torch.cuda.current_device() if self._pin else None
        convert = functools.partial(_as_tensors, self._feed.options.outputs, self.part, pinning)
        if in_worker:
            return loop.batches(self.shardfeed_workers, convert, self.shardfeed_caller)
        # Making a nested tensor is all Python, so threads cannot help, and it slows down as more of them wait.
        is_late = not self._pin and _has_nested_tensors(self._feed.cursor.epochs)
        batches = loop.batches(self.shardfeed_workers, None if is_late else convert, self.shardfeed_caller)
        if is_late:
            batches = _on_this_thread(convert, batches)
        if self._device is not None:  # The copies must be on the caller's stream.
            move = operator.methodcaller("to", self._device, non_blocking=self._pin)
            batches = _on_this_thread(functools.partial(map_leaves, move, torch.Tensor), batches)
        return _Iterator(self._feed.cursor, batches)


def _on_this_thread(change: Callable[[Any], Any], batches: Batches) -> Batches:
    with contextlib.closing(batches):
        yield from map(change, batches)


def _has_nested_tensors(epochs: Epochs) -> bool:
    """Return whether batches have ragged numbers, as far as the schema tells, which is not beyond a transform."""
    codecs = () if epochs.options.transforms else map(codec_of, epochs.served.schema.values())
    return any(codec.layout == "ragged" and not is_string(codec.dtype) for codec in codecs)


class _Iterator:
    """An iterator with a state that says whether its epoch is over.

    A StatefulDataLoader that was saved on an epoch's last batch ends that epoch before it starts the next.
    """

    def __init__(self, cursor: Cursor, batches: Batches) -> None:
        self._cursor = cursor
        self._batches = batches
        self._over = False
        self.close = batches.close

    def __iter__(self) -> _Iterator:
        return self

    def __next__(self) -> Any:
        batch = next(self._batches)
        self._over = self._cursor.current.over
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


def _as_tensors(names: Outputs, part: RankAndSize | None, pinning: int | None, batch: Any) -> Any:
    if part is not None:
        batch = part_of(names, batch, *part)
    batch = map_columns(names, functools.partial(as_tensor, {}), batch)
    if pinning is None:
        return batch
    with torch.cuda.device(pinning):
        return map_leaves(lambda tensor: tensor.pin_memory(), torch.Tensor, batch)


def as_tensor(offsets: dict[bytes, Any], name: str, column: Any) -> Any:
    """Return a column as a tensor, which shares its memory unless PyTorch cannot use that as it is. Text becomes lists.

    Nested tensors combine only if they have the very same offsets, so those of a batch are kept in `offsets`.
    """
    if isinstance(column, RaggedArray) and column.shapes is None and _holds_numbers(column.values):
        return _nested(offsets, as_tensor({}, name, column.values), column.offsets)
    if is_text(column):
        return column.tolist()
    if isinstance(column, np.ndarray):
        if not (column.flags.writeable and column.flags.aligned) or min(column.strides, default=0) < 0:
            column = column.copy()
        try:
            return torch.from_numpy(column)
        except TypeError:
            return _of_extra_type(name, column)
        except ValueError:  # Strides that are not whole items, as in a field of a structured array.
            return as_tensor(offsets, name, column.copy())
    if isinstance(column, SparseArray):
        indices = torch.from_numpy(np.stack(coordinates(column)))
        values = as_tensor({}, name, column.values)
        return torch.sparse_coo_tensor(indices, values, column.shape, check_invariants=False)
    return [as_tensor({}, name, row) for row in column] if isinstance(column, RaggedArray) else column


def _of_extra_type(name: str, column: Array) -> Any:
    """Return a tensor of bfloat16 or float8, which NumPy itself lacks."""
    dtype = getattr(torch, column.dtype.name, None)
    if not isinstance(dtype, torch.dtype):
        raise SchemaError(
            f"{name!r} is {column.dtype}, which PyTorch has no type for.",
            "Cast it in a transform, or leave it out with select().",
        ) from None
    return torch.from_numpy(column.view(f"i{column.itemsize}")).view(dtype)


def _holds_numbers(values: object) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind not in "OSUT"


def _nested(known_offsets: dict[bytes, Any], values: Any, offsets: Array) -> Any:
    shared = known_offsets.setdefault(offsets.tobytes(), as_tensor({}, "offsets", offsets))
    lengths = (offsets[1:] - offsets[:-1]).tolist() or [0]
    return jagged(values, shared, min(lengths), max(lengths))
