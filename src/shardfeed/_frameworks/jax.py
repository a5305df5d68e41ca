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
from .._loading.cursor import Cursor
from .._order.place import Place
from .forms import survey
from .leaves import coordinates, is_text, map_columns, map_nested, named_columns, narrowed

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
        self._pieces = 1  # Of a rank's batch.
        if isinstance(target, jax.sharding.NamedSharding):
            self._take_ranks(target)
        self._may_differ = self._global and cursor.epochs.world_size > 1 and _may_differ(cursor)
        self._expect_even_batches(cursor.epochs.start)

    def _take_ranks(self, sharding: Any) -> None:
        """Processes whose devices hold the same rows are one rank, since they must supply the same data."""
        rows = jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec(*sharding.spec[:1]))
        held: dict[int, set[int]] = {}
        for device, (span,) in rows.devices_indices_map((sharding.mesh.size,)).items():
            held.setdefault(device.process_index, set()).add(span.start or 0)
        shares = sorted({tuple(sorted(starts)) for starts in held.values()})
        self._pieces = len(set().union(*shares))
        if not self._global:
            return
        even = all(len(share) * len(shares) == self._pieces for share in shares)
        mine = shares.index(tuple(sorted(held[jax.process_index()])))
        self._cursor.ranks.tell((mine, len(shares)) if even else (0, 1))
        world_size = self._cursor.settle().world_size
        if world_size != 1 and (world_size != len(shares) or not even):
            raise UsageError(
                f"This JAX sharding divides the rows among {len(shares)} groups of processes, and the loader "
                f"among {world_size} ranks.",
                "Leave rank and world_size out of ds.loader.",
            )
        self._pieces //= world_size

    def __len__(self) -> int:
        return self._cursor.settle().steps

    def __iter__(self) -> Iterator[Any]:
        self._cursor.settle()
        self._expect_even_batches(self._cursor.upcoming())
        return self._placed()

    def _expect_even_batches(self, place: Place) -> None:
        """Now, and not at the last step of the epoch."""
        pieces, sizes = self._pieces, self._cursor.epochs.batch_sizes(place)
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

    def _placed(self) -> Generator[Any, None, None]:
        """Transfers start `prefetch` batches early, and the loader moves only for those handed out."""
        names, progress = self._cursor.options.outputs, self._cursor.claim()
        prepare = functools.partial(self._prepare, jax.dtypes.canonicalize_dtype(np.int64) != np.int64)
        finish = functools.partial(map_columns, names, prepare)
        waiting: deque[Any] = deque()
        failure = None
        with contextlib.closing(self._cursor.serve(finish, copy.copy(progress))) as batches:
            try:
                for batch in batches:
                    if self._may_differ:
                        _expect_same_shapes(named_columns(names, batch))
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
        if isinstance(column, list):
            return _Items(map_nested(functools.partial(self._prepare, narrow), name, item) for item in column)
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
        if isinstance(column, _Items):
            return [map_nested(self._put, name, item) for item in column]
        if isinstance(column, Entries):
            return column.to_bcoo(functools.partial(self._put, name))
        if not isinstance(column, np.ndarray) or is_text(column):
            return column
        try:
            if self._global:
                shape = (
                    *(rows * self._cursor.epochs.world_size for rows in column.shape[:1]),
                    *column.shape[1:],
                )
                return jax.make_array_from_process_local_data(self._target, column, shape)
            return jax.device_put(column, self._target)
        except (TypeError, ValueError) as error:
            raise SchemaError(f"JAX cannot place {name!r}, {column.dtype} {column.shape}: {error}") from error


class _Items(deque[Any]):
    """A list's items once they are prepared. As a list, they might be taken for the rows of one array."""


def _may_differ(cursor: Cursor) -> bool:
    """Whether the ranks' arrays can have different shapes in one step."""
    if cursor.options.measure is not None:
        return True
    try:
        return any(form.kind == "sparse" or None in form.shape[1:] for form in survey(cursor.pipeline)[1])
    except SchemaError:
        return True


def _expect_same_shapes(columns: list[tuple[str, Any]]) -> None:
    """JAX does not check, and each process would go on with its own idea of the array."""
    from jax.experimental.multihost_utils import process_allgather

    shapes = {name: c.shape for name, c in columns if isinstance(c, np.ndarray | Entries) and not is_text(c)}
    hashes = process_allgather(np.array([hash(shape) % 2**31 for shape in shapes.values()], np.int32))
    for name, column in zip(shapes, np.transpose(hashes), strict=True):
        if len(set(column.tolist())) > 1:
            raise SchemaError(
                f"{name!r} has the shape {shapes[name]} here, but not on every rank, so JAX cannot make one array.",
                "Pad it to a fixed length, or pass world_size=1 so that every process reads the whole batch.",
            )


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

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._values.shape)

    def to_bcoo(self, put: Any) -> Any:
        from jax.experimental.sparse import BCOO

        values, indices = put(self._values), put(self._indices)
        return BCOO((values, indices), shape=(len(values) if self._by_row else self._rows, self._size))
