"""`Loader.jax()`."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any

import jax
import numpy as np

from .._arrays import Array, SparseArray
from .._base.errors import SchemaError, UsageError, warn, whole_number
from .._loading.cursor import Cursor, Progress
from .leaves import coordinates, is_text, map_columns, narrowed

_REMEDY = "set JAX_ENABLE_X64=1"


class JaxBatches:
    """A loader's batches as JAX arrays. Each `for` over it is one epoch."""

    def __init__(self, cursor: Cursor, target: Any, prefetch: int) -> None:
        if not (target is None or isinstance(target, jax.Device | jax.sharding.Sharding)):
            raise UsageError(f"Expected a jax.Device or a jax.sharding.Sharding, not {target!r}.")
        self._cursor, self._target, self._prefetch = cursor, target, whole_number("prefetch", prefetch, 0)
        self._sharded = isinstance(target, jax.sharding.Sharding)
        self._global = not getattr(target, "is_fully_addressable", True)
        self._rounded: set[str] = set()
        self._expect_even_batches(cursor.epochs.start)

    def __len__(self) -> int:
        return self._cursor.epochs.steps

    def __iter__(self) -> Iterator[Any]:
        self._expect_even_batches(self._cursor.place())
        return self._placed(self._cursor.claim())

    def _expect_even_batches(self, place: Any) -> None:
        """Now, and not at the last step of the epoch."""
        if not isinstance(self._target, jax.sharding.NamedSharding):
            return
        rows = jax.sharding.NamedSharding(
            self._target.mesh, jax.sharding.PartitionSpec(*self._target.spec[:1])
        )
        spans = rows.addressable_devices_indices_map((self._target.mesh.size,)).values()
        pieces = len({span.start for (span,) in spans})
        sizes = self._cursor.epochs.batch_sizes(place)
        uneven = sorted({size for rank in sizes for size in rank if size % pieces})
        if uneven:
            raise UsageError(
                f"A batch of {uneven[0]:,} records cannot be split evenly over {pieces} devices.",
                f"Use a batch_size that is a multiple of {pieces}, with drop_last=True.",
            )
        if self._global and len(set(sizes)) > 1:
            raise UsageError(
                "The ranks' last batches differ in size, so they cannot make one array.",
                "Pass drop_last=True.",
            )

    def _placed(self, progress: Progress) -> Generator[Any, None, None]:
        """Transfers start `prefetch` batches early, and the loader moves only for those handed out."""
        names = self._cursor.pipeline.options.outputs
        prepare = functools.partial(self._prepare, jax.dtypes.canonicalize_dtype(np.int64) != np.int64)
        finish = functools.partial(map_columns, names, prepare)
        waiting: deque[Any] = deque()
        failure = None
        with contextlib.closing(self._cursor.serve(copy.copy(progress), finish)) as batches:
            try:
                for batch in batches:
                    waiting.append(map_columns(names, self._put, batch))
                    if len(waiting) > self._prefetch:
                        progress.step += 1
                        yield waiting.popleft()
            except Exception as error:
                failure = error
        while waiting:
            progress.step += 1
            yield waiting.popleft()
        if failure is not None:
            raise failure

    def _prepare(self, narrow: bool, name: str, column: Any) -> Any:
        if is_text(column):
            return column
        if isinstance(column, SparseArray):
            values = self._prepare(narrow, name, column.values)
            return Entries(name, column, values, by_row=self._sharded)
        if not (narrow and isinstance(column, np.ndarray)):
            return column
        values = narrowed(name, column, "JAX", _REMEDY)
        inexact = values is not column and values.dtype.kind in "fc" and name not in self._rounded
        if inexact and not np.array_equal(values, column, equal_nan=True):
            self._rounded.add(name)
            warn(
                f"JAX rounds {name!r} from {column.dtype} to {values.dtype}. "
                f"Cast it in a transform, or {_REMEDY}."
            )
        return values

    def _put(self, name: str, column: Any) -> Any:
        if isinstance(column, Entries):
            return column.to_bcoo(functools.partial(self._put, name))
        if not isinstance(column, np.ndarray) or is_text(column):
            return column
        try:
            if self._global:
                return jax.make_array_from_process_local_data(self._target, column)
            return jax.device_put(column, self._target)
        except (TypeError, ValueError) as error:
            raise SchemaError(f"JAX cannot place {name!r}, {column.dtype} {column.shape}: {error}") from error


class Entries:
    """A sparse column as BCOO wants it. Padding to a power of two spares `jit` a compilation for each batch.

    `by_row` keeps each row's entries apart, so that the rows can be split over devices.
    """

    def __init__(self, name: str, column: SparseArray, values: Array, by_row: bool = False) -> None:
        if column.size >= 2**31:
            raise SchemaError(
                f"{name!r} has {column.size:,} columns, more than JAX's sparse indices reach.",
                "Map them to a smaller range in a transform.",
            )
        rows, indices = coordinates(column)
        most = int(np.diff(column.offsets).max(initial=0)) if by_row else len(values)
        room = 1 << max(most - 1, 0).bit_length()
        self._size, self._by_row = column.size, by_row
        self._rows = len(column)
        self._values: Array
        self._indices: Array
        # An index just past the end marks padding.
        if by_row:
            where = rows, np.arange(len(values)) - column.offsets[rows]
            self._values = np.zeros((len(column), room), values.dtype)
            self._indices = np.full((len(column), room, 1), column.size, np.int32)
            self._values[where], self._indices[where] = values, indices[:, None]
        else:
            self._values = np.zeros(room, values.dtype)
            self._indices = np.full((room, 2), column.shape, np.int32)
            self._values[:most], self._indices[:most, 0], self._indices[:most, 1] = values, rows, indices

    def to_bcoo(self, put: Any) -> Any:
        from jax.experimental.sparse import BCOO

        values, indices = put(self._values), put(self._indices)
        return BCOO((values, indices), shape=(len(values) if self._by_row else self._rows, self._size))
