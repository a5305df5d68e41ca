"""Views of one dataset that change little: which rows, their features' names, or their classes' numbers."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from .._arrays import Array, Batch, RaggedArray
from .._base.cost import dearest
from .._base.errors import RowError, ShardfeedError, UsageError, listing, no_such_feature
from .._order.selection import Selection, within
from .._schema.rows import Fetched, Footprint, RowFault, Rows, Sliceable
from .records import Records


def digest(*facts: object) -> str:
    """A view's fingerprint, from those of its bases and all that decides its rows."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def combined_footprint(parts: Sequence[Rows], row_bytes: int) -> Footprint:
    prints = [part.footprint for part in parts]
    return Footprint(
        max(row_bytes, 1),
        dearest(one.cost for one in prints),
        sum(one.shards for one in prints),
        sum(one.stored_bytes for one in prints),
        stream_bytes=sum(one.stream_bytes for one in prints),
        waste_bytes=max(one.waste_bytes for one in prints),
        stays_cached=all(one.stays_cached for one in prints),
        index_bytes_again=max(one.index_bytes_again for one in prints),
        shuffled_on_disk=all(one.shuffled_on_disk for one in prints),
        one_by_one=any(one.one_by_one for one in prints),
        block_rows=max(one.block_rows for one in prints),
        parsed_row_bytes=max(one.parsed_row_bytes for one in prints),
        uneven=any(one.uneven or one.row_bytes > 4 * row_bytes for one in prints),
    )


def expect_fixed(rows: Rows, what: str) -> None:
    if rows.redraws:
        raise UsageError(
            f"{what} needs rows that stay the same, and a mix with redraw=True has others in each epoch.",
            "Apply it to each dataset first, and then mix.",
        )


class PartFault(RowError):
    """A fault in one of a view's several bases, which is the one to explain it."""

    def __init__(self, row: int, part: int, fault: RowFault, rows: Array) -> None:
        super().__init__(row, "")
        self.part, self.fault, self.rows = part, fault, rows


class View(Rows):
    """It is its `base`, except where a subclass says otherwise."""

    def __init__(self, base: Rows) -> None:
        self.base, self.name, self.schema, self.class_names = base, base.name, base.schema, base.class_names
        self.skips_damage = base.skips_damage

    def over(self, base: Rows) -> Self:
        """The same view of another base with the same features."""
        twin = copy.copy(self)
        twin.base = base
        return twin

    def __len__(self) -> int:
        return len(self.base)

    @property
    def bases(self) -> Sequence[Rows]:
        return (self.base,)

    @property
    def fingerprint(self) -> str:
        return self.base.fingerprint

    @property
    def footprint(self) -> Footprint:
        return self.base.footprint

    def base_ids(self, ids: Array) -> Array:
        return ids

    def for_epoch(self, epoch: int) -> Rows:
        return self.over(self.base.for_epoch(epoch)) if self.redraws else self

    def regrouped(self) -> Rows:
        return self.over(self.base.regrouped())

    def sizes(self, ids: Array) -> Array:
        return self.base.sizes(self.base_ids(ids))

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        return self.base.fetch(self.base_ids(ids), density)

    def fetch_for_batches(self, ids: Array) -> Sliceable | None:
        return self.base.fetch_for_batches(self.base_ids(ids))

    def parse(self, fetched: Sliceable) -> Batch:
        return self.base.parse(fetched)

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        return self.base.explain(fault, self.base_ids(ids))


class Picked(View):
    def __init__(self, base: Rows, selection: Selection) -> None:
        super().__init__(base)
        self.selection = selection

    def __len__(self) -> int:
        return self.selection.size

    @property
    def fingerprint(self) -> str:
        return digest("picked", self.base.fingerprint, self.selection.signature)

    @property
    def repeats(self) -> bool:
        return self.selection.repeats or self.base.repeats

    def base_ids(self, ids: Array) -> Array:
        return self.selection.ids(ids)

    def regrouped(self) -> Rows:
        return Picked(self.base, self.selection.regrouped())

    def select(self, names: Iterable[str]) -> Rows:
        return Picked(self.base.select(names), self.selection)

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        share = min(len(self) / max(len(self.base), 1), 1) if self.selection.scattered else 1
        return super().fetch(ids, density * share)


def pick(rows: Rows, selection: Selection) -> Rows:
    if isinstance(rows, Records):
        return rows.pick(selection)
    if isinstance(rows, Picked):
        return Picked(rows.base, within(rows.selection, selection))
    if isinstance(rows, Renamed):
        return rows.over(pick(rows.base, selection))
    return Picked(rows, selection)


class Renamed(View):
    """`old_names` has an entry for every feature."""

    def __init__(self, base: Rows, old_names: Mapping[str, str], changes: str) -> None:
        super().__init__(base)
        self.old_names, self._changes = old_names, changes
        self.schema = {new: base.schema[old] for new, old in old_names.items()}
        classes = base.class_names
        self.class_names = {new: classes[old] for new, old in old_names.items() if old in classes}

    @property
    def fingerprint(self) -> str:
        return digest("renamed", self.base.fingerprint, self._changes)

    def earlier(self) -> Iterator[Rows]:
        return map(self.over, self.base.earlier())

    def select(self, names: Iterable[str]) -> Rows:
        old_names = {name: self.old_names[name] for name in self.known(names)}
        return Renamed(self.base.select(old_names.values()), old_names, self._changes)

    def parse(self, fetched: Sliceable) -> Batch:
        batch = self.base.parse(fetched)
        return {new: batch[old] for new, old in self.old_names.items()}


def rename(rows: Rows, mapping: Mapping[str, str]) -> Rows:
    if not isinstance(mapping, Mapping) or not all(isinstance(new, str) for new in mapping.values()):
        raise UsageError(f"rename takes a dict from old names to new ones, not {mapping!r:.80}.")
    for old in mapping:
        if old not in rows.schema:
            raise no_such_feature(str(old), rows.schema, rows.name)
    old_names: dict[str, str] = {}
    for old in rows.schema:
        new = mapping.get(old, old)
        if old_names.setdefault(new, old) != old:
            raise UsageError(
                f"{listing([old_names[new], old])} would both be called {new!r}.",
                "Rename the other too, or leave it out with select().",
            )
    changes = digest(rows.fingerprint if isinstance(rows, Renamed) else "", sorted(mapping.items()))
    if isinstance(rows, Renamed):
        return Renamed(rows.base, {new: rows.old_names[old] for new, old in old_names.items()}, changes)
    return Renamed(rows, old_names, changes)


class Renumbered(View):
    """Labels as the numbers that their classes have in `class_names`, which holds more of them."""

    def __init__(self, base: Rows, class_names: Mapping[str, tuple[str, ...]]) -> None:
        super().__init__(base)
        self._classes = class_names
        self.class_names = {name: class_names[name] for name in base.class_names}
        self._numbers = {}
        for name, classes in base.class_names.items():
            numbers = {label: number for number, label in enumerate(class_names[name])}
            self._numbers[name] = np.array([numbers[label] for label in classes], np.int64)

    @property
    def fingerprint(self) -> str:
        return digest("renumbered", self.base.fingerprint, sorted(self._classes.items()))

    def select(self, names: Iterable[str]) -> Rows:
        return Renumbered(self.base.select(names), self._classes)

    def parse(self, fetched: Sliceable) -> Batch:
        batch = self.base.parse(fetched)
        return batch | {name: _renumbered(batch[name], numbers) for name, numbers in self._numbers.items()}


def _renumbered(labels: Any, numbers: Array) -> Any:
    if isinstance(labels, RaggedArray):
        return RaggedArray(_renumbered(labels.values, numbers), labels.offsets, labels.shapes)
    named = (labels >= 0) & (labels < len(numbers))  # Others, such as -1, mean "no label".
    labels = labels.copy()
    labels[named] = numbers[labels[named]]
    return labels
