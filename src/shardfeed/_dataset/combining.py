"""Several datasets' rows as one."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .._arrays import Array, Batch, offsets_of
from .._arrays.joining import gather_rows
from .._base.errors import SchemaError, ShardfeedError, UsageError, listing
from .._order.selection import Chain, Selection, Span, within
from .._schema.codec import codec_of
from .._schema.dtypes import KIND_DTYPES
from .._schema.rows import ROW_FAULTS, Fetched, Footprint, RowFault, Rows, Sliceable, row_at_fault
from .._schema.specs import Fixed, Spec, VarLen, features_line, shape_keys
from .._tfrecord.shardset import ShardSet
from .fetched import Sourced, groups_of
from .records import Records
from .views import PartFault, Picked, Renumbered, combined_footprint, digest

_LONGEST_NAME = 400


def together(parts: Sequence[Rows]) -> tuple[Rows, list[Selection]]:
    """What holds all the parts' rows, for `selected`, and each part's selection from that."""
    if not parts:
        raise UsageError("Pass at least one dataset.")
    filled = [part for part in parts if not isinstance(part, Records) or part.shards.records] or parts[:1]
    first, class_names = filled[0], dict(filled[0].class_names)
    for part in filled[1:]:
        _expect_same_schema(first, part)
        for name, classes in part.class_names.items():
            class_names[name] = _wider_classes(name, class_names.get(name, classes), classes, first, part)
    name = listing(dict.fromkeys(part.name for part in parts), 3)
    name = name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "..."
    parts = [part if _numbered_as(part, class_names) else Renumbered(part, class_names) for part in parts]
    records = [part for part in parts if isinstance(part, Records)]
    if len(records) < len(parts):
        # Parts that are picked from one view are fetched and parsed together.
        picks = [(p.base, p.selection) if isinstance(p, Picked) else (p, Span(range(len(p)))) for p in parts]
        bases = {id(base): base for base, selection in picks if selection.size} or {0: first}
        spans = _spans({key: len(base) for key, base in bases.items()})
        return Stacked(list(bases.values()), name, class_names), [
            within(spans[id(base)], selection) if selection.size else selection for base, selection in picks
        ]
    assert isinstance(first, Records)
    sets = {id(part.shards): part.shards for part in records}
    spans = _spans({key: shards.records for key, shards in sets.items()})
    whole = dataclasses.replace(
        first,
        name=name,
        shards=ShardSet.joined(list(sets.values())),
        class_names=class_names,
        sampled=any(part.sampled for part in records),
        skips_damage=any(part.skips_damage for part in records),
        narrowed=any(part.narrowed for part in records),
        shuffled_on_disk=all(part.shuffled_on_disk for part in records),
    )
    return whole, [within(spans[id(part.shards)], part.selection) for part in records]


def _spans(sizes: Mapping[int, int]) -> dict[int, Span]:
    starts = offsets_of(list(sizes.values())).tolist()
    return {
        key: Span(range(start, stop)) for key, start, stop in zip(sizes, starts, starts[1:], strict=False)
    }


def selected(whole: Rows, selection: Selection) -> Rows:
    if isinstance(whole, Records):
        return dataclasses.replace(whole, selection=selection)
    return Picked(whole, selection)


def concat_rows(parts: Sequence[Rows]) -> Rows:
    whole, selections = together(parts)
    return selected(whole, selections[0] if len(parts) == 1 else Chain(selections))


def concat_records(parts: Sequence[Records]) -> Records:
    """For the folders that one call opens, which must number their classes alike."""
    rows = concat_rows(parts)
    if not isinstance(rows, Records):
        raise SchemaError(
            f"The folders in {rows.name} number their classes differently.",
            "Open each by itself, and pass them to sf.concat, which renumbers the labels.",
        )
    return rows


def _wider_classes(
    name: str, known: tuple[str, ...], classes: tuple[str, ...], first: Rows, part: Rows
) -> tuple[str, ...]:
    fewer, more = sorted((known, classes), key=len)
    remaining = iter(more)
    if not all(label in remaining for label in fewer):
        raise SchemaError(
            f"{name!r} has the classes {listing(known)} in {first.name}, but {listing(classes)} in {part.name}, "
            "and neither list only adds to the other.",
            "Convert both with the same classes.",
        )
    return more


def _numbered_as(part: Rows, class_names: Mapping[str, tuple[str, ...]]) -> bool:
    own = part.class_names.items() if len(part) else ()
    return all(class_names[name][: len(classes)] == classes for name, classes in own)


def _expect_same_schema(first: Rows, other: Rows) -> None:
    if isinstance(first, Records) and isinstance(other, Records) and bool(first.opaque) != bool(other.opaque):
        raise SchemaError(
            f"Only one of {first.name} and {other.name} holds Examples, so they cannot be combined."
        )
    for one, another in ((first, other), (other, first)):
        if extra := [name for name in one.schema if name not in another.schema]:
            raise SchemaError(
                f"{one.name} has {listing(extra)}, and {another.name} has not. "
                "Call select() on both with the features that they share."
            )
    for name, spec in first.schema.items():
        if other.schema[name] != spec:
            raise SchemaError(
                f"{name!r} is {spec!r} in {first.name}, but {other.schema[name]!r} in {other.name}. "
                + _common_spec_advice(name, spec, other.schema[name])
            )


def _common_spec_advice(name: str, one: Spec, other: Spec) -> str:
    if (
        isinstance(one, Fixed | VarLen)
        and isinstance(other, Fixed | VarLen)
        and not shape_keys(one) + shape_keys(other)
    ):
        looser = VarLen(one.dtype if one.dtype == other.dtype else KIND_DTYPES[codec_of(one).kind])
        if codec_of(one).kind == codec_of(other).kind:
            return f"Open both with {features_line(name, looser)}."
    return "Leave it out with select(), or write both into one dataset."


class Stacked(Rows):
    """The rows of views with one schema, one view after another."""

    def __init__(self, parts: Sequence[Rows], name: str, class_names: Mapping[str, tuple[str, ...]]) -> None:
        self.name, self.schema = name, parts[0].schema
        self.class_names = {name: classes for name, classes in class_names.items() if name in self.schema}
        self.skips_damage = any(part.skips_damage for part in parts)
        # Flat, so that a concat in a loop does not nest.
        self.parts: list[Rows] = [
            one for part in parts for one in (part.parts if isinstance(part, Stacked) else [part])
        ]
        self._starts = offsets_of([len(part) for part in self.parts])

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def bases(self) -> Sequence[Rows]:
        return self.parts

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest("stacked", [part.fingerprint for part in self.parts])

    @functools.cached_property
    def footprint(self) -> Footprint:
        total = sum(len(part) * part.footprint.row_bytes for part in self.parts)
        return combined_footprint(self.parts, -(-total // max(len(self), 1)))

    def for_epoch(self, epoch: int) -> Rows:
        if not self.redraws:
            return self
        return Stacked([part.for_epoch(epoch) for part in self.parts], self.name, self.class_names)

    def select(self, names: Iterable[str]) -> Rows:
        names = self.known(names)
        return Stacked([part.select(names) for part in self.parts], self.name, self.class_names)

    def _locate(self, ids: Array) -> tuple[Array, Array]:
        """Each row's part, and its id there."""
        numbers = self._starts.searchsorted(ids, "right") - 1
        return numbers, ids - self._starts[numbers]

    def sizes(self, ids: Array) -> Array:
        (numbers, ids), sizes = self._locate(ids), np.empty_like(ids)
        for number, rows in groups_of(numbers):
            sizes[rows] = self.parts[number].sizes(ids[rows])
        return sizes

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        (numbers, ids), places, parts = self._locate(ids), np.empty_like(ids), {}
        for number, rows in list(groups_of(numbers)) or [(0, ids)]:
            parts[number], places[rows] = self.parts[number].fetch(ids[rows], density), np.arange(len(rows))
        return Sourced(parts, numbers, places)

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, Sourced)
        placed = dict(groups_of(fetched.numbers)) or {next(iter(fetched.parts)): fetched.places}
        batches = []
        for number, rows in placed.items():
            try:
                batches.append(self.parts[number].parse(fetched.parts[number].take(fetched.places[rows])))
            except ROW_FAULTS as fault:
                raise PartFault(int(rows[row_at_fault(fault)]), number, fault, rows) from None
        if len(batches) == 1:
            return {name: batches[0][name] for name in self.schema}
        taken = [np.arange(len(rows)) for rows in placed.values()]
        return {
            name: gather_rows([one[name] for one in batches], taken, [*placed.values()])
            for name in self.schema
        }

    def explain(self, fault: RowFault, ids: Array) -> ShardfeedError:
        numbers, ids = self._locate(ids)
        if isinstance(fault, PartFault):
            return self.parts[fault.part].explain(fault.fault, ids[fault.rows])
        number = int(numbers[row_at_fault(fault)])
        return self.parts[number].explain(fault, np.where(numbers == number, ids, 0))
