"""`Loader.jax()`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any

import jax
import numpy as np

from .._arrays import Array, SparseArray
from .._base.errors import SchemaError, UsageError, listing, warn, whole_number
from .._loading.cursor import Cursor
from .._order.place import Place
from .forms import survey
from .leaves import coordinates, is_text, map_columns, map_leaves, narrowed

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
        if self._global and sizes[0] != sizes[1]:
            raise UsageError(
                "The ranks' last batches differ in size, so they cannot make one array.",
                "Pass drop_last=True.",
            )

    def _placed(self) -> Generator[Any, None, None]:
        """Transfers start `prefetch` batches early, and the loader moves only for those handed out."""
        prepare = functools.partial(self._prepare, narrows())
        finish, progress = (
            functools.partial(map_columns, self._cursor.options.outputs, prepare),
            self._cursor.claim(),
        )
        waiting: deque[Any] = deque()
        failure = None
        with contextlib.closing(self._cursor.serve(finish, copy.copy(progress))) as batches:
            try:
                for batch in batches:
                    if self._may_differ:
                        _expect_same_shapes(batch)
                    waiting.append(map_leaves(self._placed_column, _Ready, batch))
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
        """On the loader's threads. What cannot become an array stays on the host."""
        if is_text(column) or not isinstance(column, np.ndarray | SparseArray):
            return column
        wide: Any = column.values if isinstance(column, SparseArray) else column
        values = narrowed(name, wide, "JAX", _REMEDY) if narrow else wide
        inexact = values is not wide and values.dtype.kind in "fc" and name not in self._rounded
        if inexact and not np.array_equal(values, wide, equal_nan=True):
            self._rounded.add(name)
            warn(
                f"JAX rounds {name!r} from {wide.dtype} to {values.dtype}. Cast it in a transform, or {_REMEDY}."
            )
        if isinstance(column, SparseArray):
            return sparse_entries(name, column, values, by_row=self._sharded)
        return _Ready(name, values)

    def _placed_column(self, column: _Ready) -> Any:
        try:
            return column.placed(self._put)
        except (TypeError, ValueError) as error:
            found = f"{column.values.dtype} {column.values.shape}"
            raise SchemaError(f"JAX cannot place {column.name!r}, {found}: {error}") from error

    def _put(self, values: Array) -> Any:
        if not self._global:
            return jax.device_put(values, self._target)
        rows = [rows * self._cursor.epochs.world_size for rows in values.shape[:1]]
        return jax.make_array_from_process_local_data(self._target, values, (*rows, *values.shape[1:]))


def narrows() -> bool:
    return bool(jax.dtypes.canonicalize_dtype(np.int64) != np.int64)


def _may_differ(cursor: Cursor) -> bool:
    """Whether the ranks' arrays can have different shapes in one step."""
    if cursor.options.measure is not None:
        return True
    try:
        return any(form.kind == "sparse" or None in form.shape[1:] for form in survey(cursor.pipeline)[1])
    except SchemaError:
        return True


def _expect_same_shapes(batch: Any) -> None:
    """JAX does not check, and each process would go on with its own idea of the array."""
    from jax.experimental.multihost_utils import process_allgather

    columns: list[_Ready] = []
    map_leaves(columns.append, _Ready, batch)
    # By name, since a list can have more arrays on one rank than on another, and each must send as much.
    shapes: dict[str, list[tuple[int, ...]]] = {}
    for column in columns:
        shapes.setdefault(column.name, []).append(column.values.shape)
    hashes = process_allgather(np.array([hash(tuple(found)) % 2**31 for found in shapes.values()], np.int32))
    for (name, found), everywhere in zip(shapes.items(), np.transpose(hashes), strict=True):
        if len(set(everywhere.tolist())) > 1:
            raise SchemaError(
                f"{name!r} has the shape {listing(map(str, found))} here, but not on every rank, so JAX cannot make "
                "one array.",
                "Pad it to a fixed length, or pass world_size=1 so that every process reads the whole batch.",
            )


@dataclasses.dataclass
class _Ready:
    """A column that only has to be sent to its devices. A sparse one has `indices` and its own `shape`."""

    name: str
    values: Array
    indices: Array | None = None
    shape: tuple[int, ...] = ()

    def placed(self, put: Callable[[Array], Any]) -> Any:
        if self.indices is None:
            return put(self.values)
        from jax.experimental.sparse import BCOO

        values = put(self.values)
        rows = len(values) if values.ndim > 1 else self.shape[0]
        return BCOO((values, put(self.indices)), shape=(rows, self.shape[1]))


def sparse_entries(name: str, column: SparseArray, values: Array, by_row: bool = False) -> _Ready:
    """As BCOO wants them. Padding to a power of two spares `jit` a compilation for each batch.

    `by_row` keeps each row's entries apart, so that the rows can be split over devices.
    """
    if column.size >= 2**31:
        raise SchemaError(
            f"{name!r} has {column.size:,} columns, more than JAX's sparse indices reach.",
            "Map them to a smaller range in a transform.",
        )
    rows, columns = coordinates(column)
    most = int(np.diff(column.offsets).max(initial=0)) if by_row else len(values)
    room = 1 << max(most - 1, 0).bit_length()
    padded = np.zeros((len(column), room) if by_row else room, values.dtype)
    # An index just past the end marks padding.
    indices: Array
    if by_row:
        where = rows, np.arange(len(values)) - column.offsets[rows]
        indices = np.full((*padded.shape, 1), column.size, np.int32)
        padded[where], indices[where] = values, columns[:, None]
    else:
        indices = np.full((room, 2), column.shape, np.int32)
        padded[:most], indices[:most, 0], indices[:most, 1] = values, rows, columns
    return _Ready(name, padded, indices, column.shape)
