"""`Rows`: all that loading, describing and converting know of a dataset. A view is Rows over other Rows."""

from __future__ import annotations

import contextlib
import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from .. import _core
from .._arrays import Array, Batch
from .._base.cost import ReadCost
from .._base.errors import FeatureError, RowError, SchemaError, ShardfeedError, UsageError, no_such_feature
from .decode import decode, unfinished
from .spec import Schema

RowFault = RowError | _core.Fault
ROW_FAULTS = (RowError, _core.Fault)


class Sliceable(Protocol):
    """Rows in memory, on their way to `parse`."""

    def __len__(self) -> int: ...
    def slice(self, start: int, stop: int, /) -> Self: ...


class Fetched(Sliceable, Protocol):
    """Rows in memory that can also wait in a window. The core's `Frames` are such."""

    def take(self, rows: Array, /) -> Self: ...
    @classmethod
    def join(cls, parts: Sequence[Self], /) -> Self: ...


# A value of `block_rows` that lets blocks be as short as need be, but still reads large rows through windows.
SHORT_BLOCK_ROWS = 2


class Footprint(NamedTuple):
    """The sizes and costs of some rows, from which an order is chosen."""

    row_bytes: int  # The mean size of a row, as fetched.
    cost: ReadCost
    shards: int
    stored_bytes: int  # The size of all those shards, inflated.
    stream_bytes: int = 0  # The size of those that are compressed with no places to start inflating from.
    waste_bytes: int = 0  # What a block brings over the network beyond its own rows.
    stays_cached: bool = True  # Whatever comes over the network fits the local cache.
    index_bytes_again: float = 0.0  # What a read at random fetches, on average, of indexes that did not fit.
    shuffled_on_disk: bool = False
    one_by_one: bool = False  # Rows are best read singly, however small they are.
    block_rows: int = 1  # Rows are cheap only in runs of at least so many.
    parsed_row_bytes: int = 0  # What a row takes once parsed, beyond its stored bytes.
    uneven: bool = False  # Some rows may be far larger than the mean, so budgets must ask for their `sizes`.
    regroups: bool = False  # Neighbouring rows lie far apart, so a shuffle starts from `regrouped`.
    # Where rows overlap, as windows do: the most that one fetch holds, however many rows it has. Otherwise 0.
    shared_bytes: int = 0


class Ingredients(NamedTuple):
    """Some rows of `base` that a view's rows are made of: row `rows[i]` of those asked about uses row `ids[i]`."""

    base: Rows
    ids: Array
    rows: Array


class Rows(ABC):
    """A sequence of rows that can be read by id, in three stages: `fetch`, `parse` and `decode`.

    Rows are immutable, can be pickled, survive a fork, and may be used from any thread.
    Ids are contiguous int64 arrays, all in range, in any order and perhaps with repeats.
    """

    name: str  # What messages call these rows.
    schema: Schema
    class_names: Mapping[str, tuple[str, ...]]
    bases: Sequence[Rows] = ()  # What this is a view of.
    redraws = False  # `for_epoch` gives other rows for each epoch.
    skips_damage = False  # A loader leaves out a row whose picture or sound cannot be decoded.
    # These are not the rows that release 0.1 gave for the same calls, so its states cannot be matched to them.
    corrected = False

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of which rows these are and their order, but not their features. Saved states are matched by it."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """A hash of all that decides its values, wherever they are stored. It keys whatever is kept of them."""

    @property
    @abstractmethod
    def footprint(self) -> Footprint: ...

    @property
    def made_from(self) -> Sequence[Rows]:
        """The `bases` that its rows have their origin in, whether or not `select` has left them to be read."""
        return self.bases

    def made_of(self, ids: Array) -> Iterable[Ingredients]:
        """Return the rows of `made_from` that these rows are made of. Followed down to records, that is their origin.

        An ingredient that an earlier row has too may be left out, as long as one shared ingredient ties the two.
        """
        return ()

    @property
    def may_misfit(self) -> bool:
        """Whether opening found records that do not fit one of its features, which these rows may include."""
        return any(base.may_misfit for base in self.bases)

    @property
    def functions(self) -> tuple[object, ...]:
        """The user's functions that compute some of its values. Its `identity` need not cover them."""
        return tuple(function for base in self.bases for function in base.functions)

    def places(self, ids: Array) -> Array | None:
        """Number these rows so that neighbours in a series differ by one. Only a view that makes series has these."""
        return None

    def for_epoch(self, epoch: int) -> Rows:
        """Return the rows of this epoch. They differ between epochs only if this `redraws`."""
        return self

    @property
    def pool(self) -> Rows:
        """A fixed set of rows that includes those of every epoch."""
        return self

    def pool_ids(self, epoch: int, ids: Array) -> Array:
        """Return where these rows of that epoch are in the `pool`."""
        return ids

    def as_listed(self) -> Rows:
        """Return the rows that `ds[i]` gives, kept the same in every epoch. For a mix, those are its first epoch's."""
        return self

    def settled(self, what: str) -> Rows:
        """Return `as_listed` for the operation `what`, which cannot redraw.

        It raises an error if that would hide a record that a later epoch has.
        """
        return self

    def as_corrected(self) -> Self:
        """Return the same rows, marked as `corrected`."""
        marked = copy.copy(self)
        vars(marked)["corrected"] = True
        return marked

    def regrouped(self) -> Rows:
        """Return the same rows in an order that is cheaper to read in blocks, for a shuffle to start from."""
        return self

    def known(self, names: Iterable[str]) -> list[str]:
        """Check that these names are features, and return each once."""
        names = list(names)
        for name in names:
            if not isinstance(name, str):
                raise UsageError(f"A feature's name is a string, not {name!r}.")
            if name not in self.schema:
                raise no_such_feature(name, self.schema, self.name)
        return list(dict.fromkeys(names))

    def earlier(self) -> Iterator[Rows]:
        """Yield the earlier forms of these rows in which a saved state may have begun, and so must end, its epoch.

        They are the rows before each append, the newest first, and a mix as release 0.1 drew it.
        """
        return iter(())

    def sizes(self, ids: Array) -> Array:
        """Estimate the bytes that fetching each of these rows holds, without reading them."""
        return np.full(len(ids), self.footprint.row_bytes)

    @abstractmethod
    def select(self, names: Iterable[str]) -> Rows:
        """Return these rows with only some features, so that the others are not parsed or, if possible, read."""

    @abstractmethod
    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        """Read rows into memory.

        A `density` below 1 says that the ids are that share of some runs, picked at random.
        """

    def fetch_for_batches(self, ids: Array) -> Sliceable | None:
        """Fetch rows that go straight to `parse` by a quicker way than `fetch`, or return None if there is none."""
        return None

    @abstractmethod
    def parse(self, fetched: Sliceable) -> Batch:
        """Check the rows and make columns. Pictures and sound stay encoded. Raises one of `ROW_FAULTS`."""

    @functools.cached_property
    def _unfinished(self) -> Schema:
        return unfinished(self.schema)

    @property
    def decodes(self) -> bool:
        """Whether `decode` has anything to do."""
        return bool(self._unfinished)

    def decode(self, batch: Batch) -> Batch:
        """Finish the parsed features that are in `batch`. Raises one of `ROW_FAULTS`."""
        return decode(self._unfinished, batch) if self._unfinished else batch

    @abstractmethod
    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        """Return the user's error for a fault in one of these rows. It names the file and the record."""

    @contextlib.contextmanager
    def explaining(self, ids: Array) -> Iterator[None]:
        """Turn a fault in one of these rows into the user's error."""
        try:
            yield
        except ROW_FAULTS as fault:
            raise self.explain(fault, ids) from None

    def parsed(self, ids: Array, density: float = 1.0) -> Batch:
        """Fetch and parse these rows, but leave them undecoded."""
        with self.explaining(ids):
            return self.parse(self.fetch(ids, density))

    def read(self, ids: Array, density: float = 1.0) -> Batch:
        """Fetch, parse and decode these rows."""
        with self.explaining(ids):
            return self.decode(self.parse(self.fetch(ids, density)))


def joined(pieces: Sequence[Fetched]) -> Fetched:
    return pieces[0] if len(pieces) == 1 else type(pieces[0]).join(pieces)


def fault_at(where: str, fault: RowFault) -> SchemaError:
    """Return the user's error for a fault in the row that `where` names."""
    feature = f"{fault.name!r} in " if isinstance(fault, FeatureError) else ""
    fault = fault if isinstance(fault, RowError) else RowError(0, "it is not a valid Example.")
    return SchemaError(f"{feature}{where}: {fault.problem}", fault.advice)


def row_at_fault(fault: RowFault) -> int:
    return fault.row if isinstance(fault, RowError) else fault.args[1]
