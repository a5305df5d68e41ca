"""`Dataset.split` and `Dataset.folds`: cutting the stored records that rows are made of.

A split takes a view apart into leaves, gives each row of each leaf a part, and makes the view again over each
part's rows (`leaves.py`). Most leaves have one record in each row, and are cut by position (`positions.py`). Where
a feature's values or shared records tie rows together, whole groups are dealt out (`ties.py`).

Records are cut one append at a time, so a later append cannot move an earlier record. Records that were skipped as
damaged are cut with the others and then left out, so they move none either.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from fractions import Fraction

from ..._base.errors import ShardfeedError, UsageError, whole_number
from ..._base.units import counted
from ..._order.selection import NOTHING
from ..._schema.rows import Rows
from ..._schema.specs import Schema
from ..blends import Blend
from ..origins import Numbering, views_in
from ..records import Records, SplitPart
from ..steps import INDEX, RECORD, Steps
from ..views import pick
from ..windows import Windows
from .leaves import Leaf, leaves_of, remade
from .positions import cut_by_position, cut_repeated_records
from .rule import Rule, Stages, rule_of
from .ties import cut_tied_rows


def split(
    rows: Rows, fractions: Sequence[float], seed: int, stratify: str | None, by: str | None
) -> list[Rows]:
    rule = rule_of(fractions, seed, stratify, by)
    return _Cut(rows, rule).checked_parts()


def folds(rows: Rows, k: int, seed: int, stratify: str | None, by: str | None) -> list[tuple[Rows, Rows]]:
    k = whole_number("k", k, 2)
    if k > max(len(rows.pool), 2):
        raise UsageError(f"{rows.name} has {counted(len(rows.pool), 'row')}, too few for {k:,} folds.")
    cut = _Cut(rows, rule_of([Fraction(1, k)] * k, seed, stratify, by))
    held = cut.checked_parts()
    return list(zip(cut.checked_parts(others=True), held, strict=True))


def would_overlap(rows: Rows, written: Schema) -> bool:
    """Return whether a random split could leak, once these rows are written with these features."""
    numbering = Numbering([rows])
    if any(history.is_overlapping for history in numbering.histories):
        return True
    if RECORD in written and INDEX in written:  # Those keep an episode's steps together.
        episodes = {view.base.fingerprint: view.base for view in views_in([rows]) if isinstance(view, Steps)}
        return numbering.is_shared(list(episodes.values()))
    return numbering.is_shared([rows])


class _Cut:
    """One split of some rows, from which its parts are made.

    `stages[i][p]` selects the rows of leaf `i` that are in part `p`.
    """

    def __init__(self, rows: Rows, rule: Rule) -> None:
        if isinstance(rows, Blend) and rule.by is None and rows.is_source_feature(rule.stratify):
            rule = dataclasses.replace(rule, stratify=None)  # Each of its datasets is shared out anyway.
        self._rows = rows
        self._rule = rule
        views = leaves_of(rows, rule)
        numbering = Numbering(views)
        self._leaves = [Leaf(view, numbering, rule) for view in views]
        self._groups: int | None = None  # How many groups the rows made, if they were dealt out as such.
        self._stages: list[list[Stages]]
        self._corrected = numbering.has_appends or any(leaf.lost for leaf in self._leaves)
        is_shared = numbering.is_shared(views)
        if is_shared:
            for leaf in self._leaves:
                leaf.expect_no_loss("which rows share their records")
        if rule.by is None and not is_shared:
            self._stages = cut_by_position(self._leaves, rule)
        elif (
            rule.by is None
            and rule.stratify is None
            and all(leaf.has_one_record_a_row for leaf in self._leaves)
        ):
            self._stages = cut_repeated_records(self._leaves, numbering, rule)
            self._corrected = True
        else:
            self._stages, self._groups, is_regrouped = cut_tied_rows(self._leaves, numbering, rule, is_shared)
            self._corrected |= is_regrouped

    def parts(self, others: bool = False) -> list[Rows | None]:
        """Return each part, or None for one that has no rows. With `others`, return all but each part."""
        parts = []
        for number, fraction in enumerate(self._rule.fractions):
            chosen = (
                leaf.all_but(stages[number]) if others else stages[number]
                for leaf, stages in zip(self._leaves, self._stages, strict=True)
            )
            choices = map(Leaf.choice, self._leaves, chosen)
            part = remade(self._rows, self._rule, choices, 1 - fraction if others else fraction)
            parts.append(part.as_corrected() if part is not None and self._corrected else part)
        return parts

    def checked_parts(self, others: bool = False) -> list[Rows]:
        """Return the parts, and raise if any is empty or far too small."""
        parts = []
        for number, (fraction, part) in enumerate(zip(self._rule.fractions, self.parts(others), strict=True)):
            size = 0 if part is None else len(part)
            # Whoever names `by` knows that large groups make uneven parts. Nobody asked for other ties.
            is_lopsided = (
                self._groups is not None and self._rule.by is None and 2 * size < fraction * len(self._rows)
            )
            if fraction and (not size or is_lopsided):
                raise self._too_small(number, size)
            parts.append(self._remembering(part, number, others))
        return parts

    def _remembering(self, part: Rows | None, number: int, others: bool) -> Rows:
        """Return the part, with a note of how to make it again if its dataset was appended to.

        A state that was saved before an append finishes its epoch with the part as it was then.
        """
        if part is None:
            return pick(self._rows, NOTHING)
        if (
            isinstance(part, Records)
            and isinstance(self._rows, Records)
            and any(one.has_appends for one in part.histories)
        ):
            again = functools.partial(_parts, self._rule, others)
            return dataclasses.replace(
                part, split_part=SplitPart(part.selection.signature, self._rows, again, number)
            )
        return part

    def _too_small(self, number: int, size: int) -> ShardfeedError:
        rows, rule = self._rows, self._rule
        result = (
            f"Part {number + 1} of {len(rule.fractions)} of {rows.name} would have {counted(size, 'row')}"
        )
        result += f", and should have {float(rule.fractions[number]):.3g} of them"
        if self._groups is None:
            return UsageError(
                f"{result}: its rows are made from too few different records.",
                "Use larger fractions, or fewer parts.",
            )
        ties = "a stored record" if rule.by is None else f"a value of {rule.by!r} or a stored record"
        problem = f"{result}: rows that share {ties} stay in one part, which makes {counted(self._groups, 'group')}."
        if any(isinstance(view, Windows) for view in views_in(leaf.rows for leaf in self._leaves)):
            advice = "Split the rows by time first, as ds[:n] and ds[n:], and then call windows() on each."
        elif rule.by is None:
            advice = "Split the dataset before you make this view of it."
        else:
            advice = "Use fewer parts, or name a feature with more values."
        return UsageError(problem, advice)


def _parts(rule: Rule, others: bool, rows: Rows) -> list[Rows | None]:
    return _Cut(rows, rule).parts(others)
