"""`Loader.jax()`: batches as JAX arrays, sent to their devices ahead of the loop."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any

import jax
import numpy as np

from .._arrays import Array, SparseArray
from .._base.errors import SchemaError, UsageError, listing, whole_number
from .._loading.caller import Caller
from .._loading.epochs import Epochs
from .._loading.feed import Feed
from .._order.place import Place
from .columns import coordinates, in_32_bits, is_text, map_columns, map_leaves
from .forms import survey

_REMEDY = "set JAX_ENABLE_X64=1"


class JaxBatches:
    """A loader's batches as JAX arrays. Each `for` over it is one epoch."""

    def __init__(self, feed: Feed, target: Any, prefetch: int) -> None:
        if not (target is None or isinstance(target, jax.Device | jax.sharding.Sharding)):
            raise UsageError(f"Expected a jax.Device or a jax.sharding.Sharding, not {target!r}.")
        self._feed = feed
        self._cursor = feed.cursor
        self._target = target
        self._prefetch = whole_number("prefetch", prefetch, 0)
        self._sharded = isinstance(target, jax.sharding.Sharding)
        self._global = not getattr(target, "is_fully_addressable", True)  # Its arrays span processes.
        self._pieces = 1  # Into how many pieces a rank's batch is split over its devices.
        if isinstance(target, jax.sharding.NamedSharding):
            self._take_ranks(target)
        epochs = feed.cursor.settle()
        self._may_differ = self._global and epochs.world_size > 1 and _may_differ(epochs)
        self._expect_even_batches(epochs.start)

    def _take_ranks(self, sharding: Any) -> None:
        """Tell the loader the ranks that a sharding implies.

        Processes whose devices hold the same rows are one rank, since they must supply the same data.
        """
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
        """Raise now, and not at the last step of the epoch, if a batch will not divide among the devices."""
        pieces = self._pieces
        epochs = self._cursor.epochs
        outer_ranks = 0, epochs.world_size - 1  # All others lie between these.
        sizes = [epochs.batch_sizes(place, rank) for rank in outer_ranks]
        uneven = sorted({size for rank in sizes for size in rank if size % pieces})
        if uneven:
            raise UsageError(
                f"A batch of {uneven[0]:,} records cannot be split evenly over {pieces} devices.",
                f"Use a batch_size that is a multiple of {pieces}, with drop_last=True.",
            )
        steps = {epochs.last_step(place, rank) for rank in outer_ranks}
        if self._global and (sizes[0] != sizes[1] or len(steps) > 1):
            raise UsageError(
                "The ranks' last batches differ in size, so they cannot make one array.",
                "Pass drop_last=True, without equal_steps=False.",
            )

    def _placed(self) -> Generator[Any, None, None]:
        """Yield the batches.

        Transfers start `prefetch` batches early, and the loader moves only for those handed out.
        """
        prepare = functools.partial(self._prepare, narrows())
        convert = functools.partial(map_columns, self._feed.options.outputs, prepare)
        current = self._feed.begin(Caller())
        waiting: deque[Any] = deque()
        with contextlib.closing(self._feed.read(copy.copy(current), convert)) as batches:
            failure = self._send_ahead(batches, waiting)
            while waiting:
                self._feed.count(current)
                yield waiting.popleft()
                failure = failure or self._send_ahead(batches, waiting)
        if failure is not None:
            raise failure
        current.ran_out = True

    def _send_ahead(self, batches: Iterator[Any], waiting: deque[Any]) -> Exception | None:
        """Fill `waiting` up. An error is returned, so that it can be raised after the batches before it."""
        try:
            for batch in itertools.islice(batches, self._prefetch + 1 - len(waiting)):
                if self._may_differ:
                    _expect_same_shapes(batch)
                waiting.append(map_leaves(self._placed_column, _Ready, batch))
        except Exception as error:
            return error
        return None

    def _prepare(self, narrow: bool, name: str, column: Any) -> Any:
        """Make a column ready to be sent, on the loader's threads. What cannot become an array stays on the host."""
        if is_text(column) or not isinstance(column, np.ndarray | SparseArray):
            return column
        wide: Any = column.values if isinstance(column, SparseArray) else column
        values = in_32_bits(name, wide, "JAX", _REMEDY) if narrow else wide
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
    """Return whether JAX narrows 64-bit values to 32 bits, as it does by default."""
    return bool(jax.dtypes.canonicalize_dtype(np.int64) != np.int64)


def _may_differ(epochs: Epochs) -> bool:
    """Return whether the ranks' arrays can have different shapes in one step."""
    if epochs.options.measure is not None:
        return True
    try:
        return any(form.kind == "sparse" or None in form.shape[1:] for form in survey(epochs)[1])
    except SchemaError:
        return True


def _expect_same_shapes(batch: Any) -> None:
    """Raise if the ranks' batches differ in shape.

    JAX does not check, and each process would go on with its own idea of the array.
    """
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
    """Return a sparse column's entries as BCOO wants them.

    Padding to a power of two spares `jit` a compilation for each batch.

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
        padded[where] = values
        indices[where] = columns[:, None]
    else:
        indices = np.full((room, 2), column.shape, np.int32)
        padded[:most] = values
        indices[:most, 0] = rows
        indices[:most, 1] = columns
    return _Ready(name, padded, indices, column.shape)
