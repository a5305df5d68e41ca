"""Several datasets' rows, one after another. `concat`, `mix` and opening several folders all start here."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .._arrays import Array, Batch, Column, RaggedArray, offsets_of
from .._base.errors import RowError, SchemaError, listing
from .._order.selection import Chain, Selection, Span, shallow, within
from .._schema.codec import codec_of
from .._schema.dtypes import KIND_DTYPES
from .._schema.rows import (
    ROW_FAULTS,
    SHORT_BLOCK_ROWS,
    Fetched,
    Footprint,
    Ingredients,
    Rows,
    Sliceable,
    row_at_fault,
)
from .._schema.specs import Spec, VarLen, features_line
from .._tfrecord.shardset import ShardSet
from .fetched import FromSources, groups_of, merged
from .records import Records
from .views import Forwarded, Picked, View, combined_footprint

ClassNames = Mapping[str, tuple[str, ...]]
_LONGEST_NAME = 400


def concat_rows(parts: Sequence[Rows]) -> Rows:
    whole, selections = together(parts)
    rows = selected(whole, selections[0] if len(parts) == 1 else Chain(selections))
    if isinstance(rows, Records) and any(history.has_losses for history in rows.histories):
        return dataclasses.replace(rows, as_written=_as_written(parts))
    return rows


def _as_written(parts: Sequence[Rows]) -> Selection | None:
    """Return the `Records.as_written` of these parts in a row, or None unless all the parts know theirs."""
    records = [part for part in parts if isinstance(part, Records)]
    spans = _spans({id(part.shards): sum(one.written for one in part.histories) for part in records})
    selections = []
    for part in records:
        own = part.as_written if any(history.has_losses for history in part.histories) else part.selection
        if own is None:
            return None
        selections.append(within(spans[id(part.shards)], own))
    return selections[0] if len(parts) == 1 else Chain(selections)


def together(parts: Sequence[Rows]) -> tuple[Rows, list[Selection]]:
    """Return Rows that hold all the parts' rows, for `selected`, and each part's selection from those."""
    filled = [part for part in parts if not isinstance(part, Records) or part.shards.records] or parts[:1]
    first = filled[0]
    class_names = dict(first.class_names)
    for part in filled[1:]:
        _expect_same_schema(first, part)
        _add_class_names(class_names, part, first)
    name = listing(dict.fromkeys(part.name for part in parts), 3)
    name = name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "..."
    parts = [part if _numbered_as(part, class_names) else Renumbered(part, class_names) for part in parts]
    records = [part for part in parts if isinstance(part, Records)]
    if len(records) < len(parts):
        return _views_together(parts, first, name, class_names)
    assert isinstance(first, Records)
    return _records_together(records, first, name, class_names)


def _add_class_names(class_names: dict[str, tuple[str, ...]], part: Rows, first: Rows) -> None:
    """Keep the longer list of each label's classes. The shorter must be in it, in the same order."""
    for name, classes in part.class_names.items():
        known = class_names.get(name, classes)
        fewer, class_names[name] = sorted((known, classes), key=len)
        remaining = iter(class_names[name])
        if not all(label in remaining for label in fewer):
            raise SchemaError(
                f"{name!r} has the classes {listing(known)} in {first.name}, but {listing(classes)} in "
                f"{part.name}, and neither list only adds to the other.",
                "Convert both with the same classes.",
            )


def _views_together(
    parts: Sequence[Rows], first: Rows, name: str, class_names: ClassNames
) -> tuple[Rows, list[Selection]]:
    """Stack the parts. Those that are picked from one view are fetched and parsed together."""
    picks = [
        (part.base, part.selection) if isinstance(part, Picked) else (part, Span(range(len(part))))
        for part in parts
    ]
    bases = {id(base): base for base, selection in picks if selection.size} or {0: first}
    spans = _spans({key: len(base) for key, base in bases.items()})
    picked = [within(spans[id(base)], shallow(chosen)) if chosen.size else chosen for base, chosen in picks]
    stacked = Stacked(list(bases.values()), name, class_names)
    stacked.corrected = any(part.corrected for part in parts)
    return stacked, picked


def _records_together(
    records: Sequence[Records], first: Records, name: str, class_names: ClassNames
) -> tuple[Rows, list[Selection]]:
    """Join the parts' shards into one set, so that the result is still plain stored records."""
    sets = {id(part.shards): part.shards for part in records}
    histories = {id(part.shards): part.histories for part in records}
    spans = _spans({key: shards.records for key, shards in sets.items()})
    whole = dataclasses.replace(
        first,
        name=name,
        shards=ShardSet.joined(list(sets.values())),
        class_names=class_names,
        sampled=any(part.sampled for part in records),
        misfits=frozenset().union(*(part.misfits for part in records)),
        skips_damage=any(part.skips_damage for part in records),
        narrowed=any(part.narrowed for part in records),
        shuffled_on_disk=all(part.shuffled_on_disk for part in records),
        histories=tuple(itertools.chain.from_iterable(histories.values())),
        as_written=None,
        split_part=None,
        corrected=any(part.corrected for part in records),
    )
    return whole, [within(spans[id(part.shards)], shallow(part.selection)) for part in records]


def _spans(sizes: Mapping[int, int]) -> dict[int, Span]:
    """Return a span for each size, laid end to end."""
    bounds = itertools.pairwise(offsets_of(list(sizes.values())).tolist())
    return {key: Span(range(*ends)) for key, ends in zip(sizes, bounds, strict=True)}


def selected(whole: Rows, selection: Selection) -> Rows:
    if isinstance(whole, Records):
        return dataclasses.replace(whole, selection=selection)
    return Picked(whole, selection)


def _numbered_as(part: Rows, class_names: ClassNames) -> bool:
    """Return whether the part's labels already have the numbers that `class_names` gives their classes."""
    own = part.class_names.items() if len(part) else ()
    return all(class_names[name][: len(classes)] == classes for name, classes in own)


def _expect_same_schema(first: Rows, other: Rows) -> None:
    if isinstance(first, Records) and isinstance(other, Records) and bool(first.opaque) != bool(other.opaque):
        raise SchemaError(
            f"Only one of {first.name} and {other.name} holds Examples, so they cannot be combined."
        )
    for one, another in ((first, other), (other, first)):
        if extra := [name for name in one.schema if name not in another.schema]:
            problem = f"{one.name} has {listing(extra)}, and {another.name} has not."
            raise SchemaError(problem, "Call select() on both with the features that they share.")
    for name, spec in first.schema.items():
        if other.schema[name] != spec:
            problem = f"{name!r} is {spec!r} in {first.name}, but {other.schema[name]!r} in {other.name}."
            raise SchemaError(problem, _common_spec_advice(name, spec, other.schema[name]))


def _common_spec_advice(name: str, *specs: Spec) -> str:
    one, other = codecs = list(map(codec_of, specs))
    are_lists = all(codec.form == "values" and not codec.shape_keys for codec in codecs)
    if one.kind != other.kind or not are_lists:
        return "Give it one type and shape in both with map(), or leave it out with select()."
    if any(len(codec.shape or ()) > 1 for codec in codecs):
        # Read as one flat list, each of its numbers would become a row, or a step, of its own.
        return "Pad the narrower to the same shape with map(), or leave it out with select()."
    looser = VarLen(one.dtype if one.dtype == other.dtype else KIND_DTYPES[one.kind])
    return f"Give it one type and shape in both with map(), or open both with {features_line(name, looser)}."


class Renumbered(Forwarded):
    """Labels as the numbers that their classes have in `class_names`, which holds more of them."""

    def __init__(self, base: Rows, class_names: ClassNames) -> None:
        self._numbers: dict[str, Array] = {}
        for name, classes in base.class_names.items():
            numbers = {label: number for number, label in enumerate(class_names[name])}
            self._numbers[name] = np.array([numbers[label] for label in classes], np.int64)
            codec = codec_of(base.schema[name])
            if codec.item.media or (self._numbers[name].astype(codec.dtype) != self._numbers[name]).any():
                problem = f"{name!r} in {base.name} cannot take its classes' new numbers as {codec.spec!r}."
                raise SchemaError(problem, "Convert both with the same classes.")
        changes = sorted((name, numbers.tolist()) for name, numbers in self._numbers.items())
        super().__init__("renumbered", [base], len(base), changes)
        self.class_names = {name: class_names[name] for name in base.class_names}

    def parse(self, fetched: Sliceable) -> Batch:
        batch = self.base.parse(fetched)
        return batch | {name: _renumbered(batch[name], self._numbers[name]) for name in self.class_names}


def _renumbered(labels: Column, numbers: Array) -> Array | RaggedArray:
    if isinstance(labels, RaggedArray):
        return RaggedArray(_renumbered(labels.values, numbers), labels.offsets, labels.shapes)
    labels = np.array(labels)
    named = (labels >= 0) & (labels < len(numbers))  # Others, such as -1, mean "no label".
    labels[named] = numbers[labels[named]]
    return labels


class Stacked(View):
    """The rows of views with one schema, one view after another."""

    def __init__(self, parts: Sequence[Rows], name: str, class_names: ClassNames) -> None:
        # Flat, so that a concat in a loop does not nest.
        parts = [one for part in parts for one in (part.bases if isinstance(part, Stacked) else [part])]
        self._starts = offsets_of([len(part) for part in parts])
        super().__init__("stacked", parts, int(self._starts[-1]))
        self.name = name
        self.class_names = class_names

    @functools.cached_property
    def footprint(self) -> Footprint:
        total = sum(len(part) * part.footprint.row_bytes for part in self.bases)
        footprint = combined_footprint(self.bases, -(-total // max(len(self), 1)))
        if len(self.bases) == 1:
            return footprint
        # A few long blocks sample all of one packed view, but would leave whole views out of a window.
        return footprint._replace(block_rows=min(footprint.block_rows, SHORT_BLOCK_ROWS))

    def _locate(self, ids: Array) -> tuple[Array, Array]:
        """Return each row's part, and its id there."""
        numbers = self._starts.searchsorted(ids, "right") - 1
        return numbers, ids - self._starts[numbers]

    def made_of(self, ids: Array) -> Iterable[Ingredients]:
        numbers, ids = self._locate(ids)
        return (Ingredients(self.bases[number], ids[rows], rows) for number, rows in groups_of(numbers))

    def sizes(self, ids: Array) -> Array:
        numbers, ids = self._locate(ids)
        sizes = np.empty_like(ids)
        for number, rows in groups_of(numbers):
            sizes[rows] = self.bases[number].sizes(ids[rows])
        return sizes

    def fetch(self, ids: Array, density: float = 1.0) -> Fetched:
        numbers, ids = self._locate(ids)
        places = np.empty_like(ids)
        parts = {}
        for number, rows in list(groups_of(numbers)) or [(0, ids)]:
            parts[number] = self.bases[number].fetch(ids[rows], density)
            places[rows] = np.arange(len(rows))
        return FromSources(parts, numbers, places)

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, FromSources)
        placed = fetched.by_part()
        batches = []
        for number, rows in placed.items():
            try:
                batches.append(self.bases[number].parse(fetched.parts[number].take(fetched.places[rows])))
            except ROW_FAULTS as fault:
                raise RowError(int(rows[row_at_fault(fault)]), "it cannot be parsed.") from None
        return merged(batches, list(placed.values()), self.schema)
