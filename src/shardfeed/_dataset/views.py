"""What all views share, and those that change little: which rows there are, or their features' names."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from .._arrays import Array, Batch
from .._base.cost import slowest
from .._base.errors import ShardfeedError, UsageError, listing
from .._order.selection import Selection, within
from .._schema.roles import renamed_schema
from .._schema.rows import Fetched, Footprint, Ingredients, RowFault, Rows, Sliceable, fault_at, row_at_fault
from .fetched import Parsed
from .records import Records, digest

UNEVEN_FACTOR = 4  # Rows are uneven if those of one part are over so many times the mean size.


def combined_footprint(parts: Sequence[Rows], row_bytes: int) -> Footprint:
    """Return the footprint of rows of `row_bytes` that are read from all these parts."""
    footprints = [part.footprint for part in parts]
    all_share = all(one.shared_bytes for one in footprints)
    return Footprint(
        max(row_bytes, 1),
        slowest(one.cost for one in footprints),
        sum(one.shards for one in footprints),
        sum(one.stored_bytes for one in footprints),
        stream_bytes=sum(one.stream_bytes for one in footprints),
        waste_bytes=max(one.waste_bytes for one in footprints),
        stays_cached=all(one.stays_cached for one in footprints),
        index_bytes_again=max(one.index_bytes_again for one in footprints),
        shuffled_on_disk=all(one.shuffled_on_disk for one in footprints),
        one_by_one=any(one.one_by_one for one in footprints),
        block_rows=max(one.block_rows for one in footprints),
        parsed_row_bytes=max(one.parsed_row_bytes for one in footprints),
        uneven=any(one.uneven or one.row_bytes > UNEVEN_FACTOR * row_bytes for one in footprints),
        shared_bytes=sum(one.shared_bytes for one in footprints) if all_share else 0,
    )


class View(Rows):
    """`size` rows that are made from `bases`, and by default are columns as soon as they are fetched.

    Its `kind`, its bases and the plain values in `facts` must together decide which rows it has. With its schema and
    its `settings`, they must decide their values too.
    """

    settings: object = None

    def __init__(self, kind: str, bases: Sequence[Rows], size: int, *facts: object) -> None:
        self.bases = bases
        self._all_bases = bases  # Before any `select`, which must not change the fingerprint.
        self._size = size
        self._kind = kind
        self._facts = facts
        if bases:
            self.name = self.base.name
            self.schema = self.base.schema
            self.class_names = self.base.class_names
        self.skips_damage = any(base.skips_damage for base in bases)
        self.corrected = any(base.corrected for base in bases)

    def __len__(self) -> int:
        return self._size

    @property
    def base(self) -> Rows:
        return self.bases[0]

    @property
    def is_whole(self) -> bool:
        """Return whether nothing has been selected from it."""
        return self.bases is self._all_bases

    @property
    def untouched(self) -> Collection[str]:
        """Return the features that are a base's own, under the same name and in the same row."""
        return ()

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(self._kind, *(base.fingerprint for base in self._all_bases), *self._facts)

    @functools.cached_property
    def identity(self) -> str:
        return digest(
            self._kind, [base.identity for base in self.bases], self._facts, self.settings, self.schema
        )

    def _over(self, bases: Sequence[Rows]) -> Self:
        """Return the same view of the same bases, with other features or in another order."""
        view = copy.copy(self)
        view.bases = bases
        for cached in ("footprint", "identity", "_unfinished"):
            vars(view).pop(cached, None)
        return view

    def select(self, names: Iterable[str]) -> Self:
        names = self.known(names)
        narrower = self._over(self._bases_for(names))
        narrower.schema = {name: self.schema[name] for name in names}
        narrower.class_names = {name: self.class_names[name] for name in names if name in self.class_names}
        return narrower

    def _bases_for(self, names: list[str]) -> Sequence[Rows]:
        """Return its bases, with only what these features are made from."""
        wanted = ((base, [name for name in names if name in base.schema]) for base in self.bases)
        return [base.select(own) for base, own in wanted if own] or self.bases[:1]

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, Parsed)
        return fetched.batch()

    def _rows_to_blame(self, ids: Array) -> Iterable[tuple[Rows, Array]]:
        """Return the rows of its bases that can be to blame for a fault in these."""
        return ((base, base_ids) for base, base_ids, _ in self.made_of(ids))

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        """Read the rows that the faulty one is made from again, since they name their own file and record."""
        ids = ids[row_at_fault(fault)][None]
        try:
            for base, base_ids in self._rows_to_blame(ids):
                base.read(base_ids)
        except ShardfeedError as error:
            return error
        return fault_at(f"{self.name}, row {ids[0]}", fault)


class Forwarded(View):
    """A view whose one base fetches and parses its rows."""

    @functools.cached_property
    def footprint(self) -> Footprint:
        return self.base.footprint

    def _base_ids(self, ids: Array) -> Array:
        return ids

    def made_of(self, ids: Array) -> Iterable[Ingredients]:
        return [Ingredients(self.base, self._base_ids(ids), np.arange(len(ids)))]

    def regrouped(self) -> Rows:
        return self._over([self.base.regrouped()])

    def sizes(self, ids: Array) -> Array:
        return self.base.sizes(self._base_ids(ids))

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        return self.base.fetch(self._base_ids(ids), density)

    def fetch_for_batches(self, ids: Array) -> Sliceable | None:
        return self.base.fetch_for_batches(self._base_ids(ids))

    def parse(self, fetched: Sliceable) -> Batch:
        return self.base.parse(fetched)

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        return self.base.explain(fault, self._base_ids(ids))


class Picked(Forwarded):
    """The rows of its base that a selection picks."""

    def __init__(self, base: Rows, selection: Selection) -> None:
        super().__init__("picked", [base], selection.size, selection.signature)
        self.selection = selection
        self.corrected |= selection.is_abridged

    def _base_ids(self, ids: Array) -> Array:
        return self.selection.ids(ids)

    def regrouped(self) -> Rows:
        return Picked(self.base, self.selection.regrouped())

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        share = min(len(self) / max(len(self.base), 1), 1) if self.selection.scattered else 1
        return super().fetch(ids, density * share)


def pick(rows: Rows, selection: Selection) -> Rows:
    """Return the rows that a selection picks. Picks are merged, so that making them in a loop builds no depth."""
    rows = rows.as_listed()
    if isinstance(rows, Records):
        return rows.pick(selection)
    if isinstance(rows, Picked):
        return Picked(rows.base, within(rows.selection, selection))
    if isinstance(rows, Renamed):
        return Renamed(pick(rows.base, selection), rows.old_names)
    return Picked(rows, selection)


class Renamed(Forwarded):
    """The rows of its base, with other names for their features.

    `old_names` has the base's name for each feature, and keeps those that `select` has left out.
    """

    def __init__(self, base: Rows, old_names: Mapping[str, str]) -> None:
        changes = sorted((new, old) for new, old in old_names.items() if new != old)
        super().__init__("renamed", [base], len(base), changes)
        self.old_names = old_names
        classes = base.class_names
        new_names = {old: new for new, old in old_names.items()}
        self.schema = renamed_schema(base.schema, new_names)
        self.class_names = {new: classes[old] for new, old in old_names.items() if old in classes}

    def earlier(self) -> Iterator[Rows]:
        return (Renamed(base, self.old_names) for base in self.base.earlier())

    def _bases_for(self, names: list[str]) -> Sequence[Rows]:
        return [self.base.select(self.old_names[name] for name in names)]

    def parse(self, fetched: Sliceable) -> Batch:
        batch = self.base.parse(fetched)
        return {name: batch[self.old_names[name]] for name in self.schema}


def old_names_after(rows: Rows, mapping: Mapping[str, str]) -> dict[str, str]:
    """Return, for each feature's new name, the one that it has now."""
    if not isinstance(mapping, Mapping) or not all(isinstance(new, str) for new in mapping.values()):
        raise UsageError(f"rename takes a dict from old names to new ones, not {mapping!r:.80}.")
    rows.known(mapping)
    old_names: dict[str, str] = {}
    for old in rows.schema:
        new = mapping.get(old, old)
        if old_names.setdefault(new, old) != old:
            problem = f"{listing([old_names[new], old])} would both be called {new!r}."
            raise UsageError(problem, "Rename the other too, or leave it out with select().")
    return old_names


def renamed(rows: Rows, old_names: Mapping[str, str]) -> Rows:
    if isinstance(rows, Renamed):
        return Renamed(rows.base, {new: rows.old_names[old] for new, old in old_names.items()})
    return Renamed(rows, old_names)
