"""Taking a view apart into the leaves that a split cuts, and making it again over each part of them.

Mixes, samples, packs and steps are taken apart. So `ds.pack(...).split(...)` packs the parts of `ds.split(...)`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._arrays import Array, BytesArray
from ..._base.errors import UsageError
from ..._order.selection import Selection, composed, mask_of, pieces_of, truths_of, within
from ..._schema.rows import Rows
from ..blends import Blend, Component
from ..joining import Joined
from ..labels import class_codes, gathered, value_hashes
from ..mapping import Mapped
from ..origins import Numbering, Origin, records_in, views_in
from ..packing import Packed
from ..records import Records
from ..remaking import restricted
from ..scans import Piece, cached, cached_as_written
from ..stacking import Stacked, concat_rows
from ..steps import Steps
from ..views import Picked, Renamed, pick, renamed
from ..windows import Windows
from .rule import Rule, Stages

_CONVERT_INTACT = "To start afresh, save the intact records with sf.convert, and split that copy."


class LeafChoice(NamedTuple):
    """Some rows of a leaf, and where they are in it."""

    rows: Rows
    selection: Selection


class Leaf:
    """Rows that a split cuts as they are. Its positions count the records that were `lost` to damage too."""

    def __init__(self, rows: Rows, numbering: Numbering, rule: Rule) -> None:
        self.rows = rows
        self.numbering = numbering
        views = list(views_in([rows] if len(rows) else []))
        histories = [history for records in records_in(views) for history in records.histories]
        self.lost = any(history.has_losses for history in histories)
        self.has_one_record_a_row = not any(map(_has_several_records_a_row, views))
        self._written: Selection | None = None
        if rule.by is None and any(history.is_overlapping for history in histories):
            raise UsageError(
                f"{rows.name} was converted from rows that shared records, such as windows, packed rows or a mix, so "
                "a random split of it would leak.",
                "Split before converting, or name a feature that keeps related rows together with by=.",
            )
        if any(isinstance(view, Packed) for view in views) and any(one.has_appends for one in histories):
            problem = f"Each append packs {rows.name} anew, so a split of some of its packed rows would move records."
            raise UsageError(problem, "Split before you filter, slice or join packed rows.")
        if not all(history.is_counted for history in histories):
            raise UsageError(
                f"It is not known how many records were lost from {rows.name}, so a split could validate on records "
                "that an earlier one trained on.",
                f"Fetch what is damaged or missing again. {_CONVERT_INTACT}",
            )
        if self.lost and isinstance(rows, Records) and rows.as_written is not None:
            self._written = rows.as_written
        else:
            self.expect_no_loss("which of them this view would have held")
        self.size = len(rows) if self._written is None else self._written.size

    @property
    def is_in_stored_order(self) -> bool:
        """Return whether its rows are plainly records of one dataset, from earlier to later."""
        rows = self.rows
        return (
            isinstance(rows, Records)
            and len(rows.histories) == 1
            and (self._written or rows.selection).rises()
        )

    def expect_no_loss(self, unknown: str) -> None:
        """Raise if records were lost, since what is `unknown` of them decides the others' parts."""
        if self.lost:
            raise UsageError(
                f"Records of {self.rows.name} were skipped, and it is not known {unknown}. That decides the others' "
                "parts, so a split could validate on records that an earlier one trained on.",
                "Split the dataset as it is opened, with no stratify or by, and make views of the parts. "
                f"{_CONVERT_INTACT}",
            )

    def origin(self, positions: Array) -> Origin:
        if self._written is None:
            return self.numbering.origin(self.rows, positions)
        assert isinstance(self.rows, Records)
        numbers = self.numbering.of_written(self.rows).ids(self._written.ids(positions))
        return Origin(np.arange(len(positions)), numbers)

    def cohorts(self, positions: Array) -> Array:
        """Return the cohort of each row's newest record."""
        origin, cohorts = self.origin(positions), np.zeros(len(positions), np.int64)
        np.maximum.at(cohorts, origin.rows, self.numbering.cohorts(origin.numbers))
        return cohorts

    def values(self, name: str) -> Iterator[Piece]:
        """Yield the hashes of a feature's values, as `value_hashes` gives them."""
        return self._answer(name, "values", value_hashes)

    def classes(self, name: str) -> tuple[Array, Array]:
        """Return each row's class, numbered as they first occur, and a hash of each class's value."""
        hashes = [np.zeros(0, np.int64)]

        def codes() -> Iterator[Array]:
            for piece in self._answer(name, "classes", _classes):
                hashes.append(piece["hashes"])
                yield piece["codes"]

        return gathered(codes(), self.size), np.concatenate(hashes)

    def _answer(self, name: str, question: str, answer: Callable[[Rows], Iterable[Piece]]) -> Iterator[Piece]:
        """Return what `answer` finds in a feature. If records were lost, only an answer from before will do."""
        rows = self.rows.select([name])
        if self._written is None:
            return cached(rows, question, functools.partial(answer, rows))
        assert isinstance(rows, Records)
        if (known := cached_as_written(rows, question)) is None:
            self.expect_no_loss(f"what values of {name!r} they had")
        assert known is not None
        return known

    def all_but(self, stages: Stages) -> Stages:
        return (mask_of([~truths_of(self.size, [composed(self.size, stages)])]),)

    def choice(self, stages: Stages) -> LeafChoice:
        """Return the readable rows that these stages select."""
        selection = composed(self.size, stages)
        if self._written is None:
            return LeafChoice(functools.reduce(pick, stages, self.rows), selection)
        assert isinstance(self.rows, Records)
        is_chosen = truths_of(self.size, [selection])
        is_readable = self._is_readable
        readable = mask_of(is_chosen[piece][is_readable[piece]] for piece in pieces_of(self.size))
        as_written = functools.reduce(within, stages, self._written)
        return LeafChoice(dataclasses.replace(self.rows.pick(readable), as_written=as_written), readable)

    @functools.cached_property
    def _is_readable(self) -> Array:
        assert isinstance(self.rows, Records)
        readable = truths_of(self.numbering.size, [self.numbering.of_ids(self.rows)])
        return np.concatenate([readable[self.origin(piece).numbers] for piece in pieces_of(self.size)])


def _has_several_records_a_row(view: Rows) -> bool:
    return isinstance(view, Packed | Windows) or (isinstance(view, Joined) and len(view.made_from) > 1)


def _classes(rows: Rows) -> Iterator[Piece]:
    """Yield pieces of class codes, each with the hashes of the classes that it is the first to have."""
    classes: dict[Any, int] = {}
    known = 0
    for codes in class_codes([rows], next(iter(rows.schema)), classes):
        new = BytesArray.from_list(
            [repr(value) for value in list(classes)[known:]] if len(classes) > known else []
        )
        known = len(classes)
        yield {"codes": codes, "hashes": _core.hash_strings(new.data, new.offsets)}


def _bases_to_cut(rows: Rows, rule: Rule) -> list[Rows] | None:
    """Return what a view is made again from. None for a leaf."""
    if isinstance(rows, Blend):
        return [component.source for component in rows.components]
    if isinstance(rows, Packed):
        return [rows.unpacked]
    if isinstance(rows, Steps) and not rule.reads_values:
        return [rows.base]
    if isinstance(rows, Picked) and len(rows) == len(rows.base) and rows.selection.rises():
        bases = [rows.base]  # A concat of views.
    elif isinstance(rows, Stacked | Renamed) or (isinstance(rows, Mapped) and not rule.reads_values):
        bases = list(rows.bases)
    else:
        return None
    return bases if any(_bases_to_cut(base, rule) for base in bases) else None


def _is_cut_as_it_is(component: Component, rule: Rule) -> bool:
    """Return whether a blend's component is a leaf.

    Weights belong to rows, so rows that have them are not made again.
    """
    return component.totals is not None or _bases_to_cut(component.source, rule) is None


def leaves_of(rows: Rows, rule: Rule) -> list[Rows]:
    """Return the rows that a split of this view cuts, in the order in which `remade` takes them."""
    if (bases := _bases_to_cut(rows, rule)) is None:
        return [rows]
    if isinstance(rows, Steps):
        return bases
    if not isinstance(rows, Blend):
        return [leaf for base in bases for leaf in leaves_of(base, rule)]
    # `stratify` and `by` may name a feature as only the blend has it.
    wanted = {rule.stratify, rule.by} - {None}
    is_plain = not wanted or rows.has_plain_names(wanted)
    named = (
        rows.components
        if is_plain
        else [component for section in rows.finished_sections() for component in section]
    )
    leaves = []
    for component, seen in zip(rows.components, named, strict=True):
        leaves += [seen.source] if _is_cut_as_it_is(component, rule) else leaves_of(component.source, rule)
    return leaves


def remade(rows: Rows, rule: Rule, choices: Iterator[LeafChoice], fraction: Fraction) -> Rows | None:
    """Return the view over one part of its leaves, for each of which `choices` gives one. None if that has no rows."""
    if (bases := _bases_to_cut(rows, rule)) is None:
        return next(choices).rows
    part: Rows | None
    if isinstance(rows, Steps):
        part = pick(rows, rows.rows_of(next(choices).selection))
    elif isinstance(rows, Blend):
        part = rows.remade(
            [_remade_component(component, rule, choices, fraction) for component in rows.components]
        )
    else:
        parts = [remade(base, rule, choices, fraction) for base in bases]
        if not (filled := [one for one in parts if one is not None and len(one)]):
            return None
        if isinstance(rows, Packed):
            part = Packed(filled[0], rows.packing).select(rows.schema)
        elif isinstance(rows, Mapped):
            part = rows.over(filled[0])
        elif isinstance(rows, Renamed):
            part = renamed(filled[0], {new: rows.old_names[new] for new in rows.schema})
        else:
            part = concat_rows(filled) if isinstance(rows, Stacked) else filled[0]
    return None if part is None else part.as_corrected()


def _remade_component(
    component: Component, rule: Rule, choices: Iterator[LeafChoice], fraction: Fraction
) -> Component:
    """Return a component for one part of a split.

    It keeps the weights of the whole, and has its fraction of the length.
    """
    component = component._replace(rate=component.rate * fraction)
    if not _is_cut_as_it_is(component, rule):
        source = remade(component.source, rule, choices, fraction)
        return component._replace(rate=Fraction(0)) if source is None else component._replace(source=source)
    choice = next(choices)
    smaller = restricted(component, choice.selection)
    # Only the leaf's own choice knows of lost records, which a further split needs.
    if choice.rows.schema == component.source.schema and isinstance(choice.rows, Records):
        return smaller._replace(source=choice.rows)
    return smaller
