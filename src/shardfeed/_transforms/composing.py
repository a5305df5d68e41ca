"""Transforms that run other transforms: on some rows, or several times over."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._arrays import Array, Column, RaggedArray
from .._arrays.joining import gather_rows
from .._base.draws import row_uniforms
from .._base.errors import SchemaError, UsageError, listing
from .._media.pending import Draft, Pending, is_built_in
from .._schema.binding import bound
from .._schema.specs import Schema
from .base import BuiltInTransform, Rng, as_values, feature_names
from .following import RefusesFollowers
from .images import number_within

BuiltIns = tuple[BuiltInTransform, ...]


@dataclass(frozen=True)
class RandomApply(BuiltInTransform):
    """Give each row all of these built-in transforms, with the chance `p`, or none of them.

        T.RandomApply([T.ColorJitter("image", 0.4, 0.4, 0.2, 0.1)], p=0.8)

    Without `rng`, no row gets them.
    """

    transforms: Sequence[BuiltInTransform] | BuiltInTransform
    p: float = 0.5

    _is_bound: ClassVar[bool] = False  # A bound copy has its own.

    def __post_init__(self) -> None:
        steps = _recipe("RandomApply", self.transforms)
        vars(self).update(transforms=steps, p=number_within("p", self.p, 0, 1))
        vars(self)["by_row"] = _goes_by_row(steps)

    @property
    def inner_steps(self) -> BuiltIns:
        assert isinstance(self.transforms, tuple)
        return self.transforms

    @property
    def takes_pending(self) -> tuple[str, ...]:
        return tuple(name for step in self.inner_steps for name in step.takes_pending)

    def bound_to(self, schema: Schema, recipe: Sequence[Any], place: int) -> Self:
        """Return a copy whose transforms know the roles in a batch, as if they stood in the recipe in its place."""
        flattened = [*recipe[:place], *self.inner_steps, *recipe[place + 1 :]]
        steps = tuple(
            step.bound_to(schema, flattened, place + number) if hasattr(step, "bound_to") else step
            for number, step in enumerate(self.inner_steps)
        )
        bound_copy = copy.copy(self)
        vars(bound_copy).update(transforms=steps, _is_bound=True)
        return bound_copy

    def in_callers_schema(self) -> Any:
        return self if self._is_bound else bound([self])[0]

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        # All rows go through, so that each draws the same in any batch. For pictures that only makes notes.
        changed = _run_recipe(self.inner_steps, batch, rng)
        if changed.keys() != batch.keys():
            raise SchemaError(
                f"RandomApply cannot add or drop {listing(changed.keys() ^ batch.keys())} in only some rows.",
                "Move the transform that does so out of it.",
            )
        result = dict(batch)
        chosen = None
        for name in [name for name in batch if changed[name] is not batch[name]]:
            if chosen is None:
                rows = len(changed[name])
                chosen = np.zeros(rows, bool) if rng is None else row_uniforms(rng, rows, 1)[:, 0] < self.p
            with self._reading(batch, name) as column:
                result[name] = _merge_rows(chosen, changed[name], column)
        return result


@dataclass(frozen=True)
class Views(RefusesFollowers, BuiltInTransform):
    """Replace a picture by several, each made by a recipe with draws of its own. The file is decoded once.

        crop = [T.RandomResizedCrop("image", 224), T.RandomFlip("image")]
        T.Views("image", {"first": crop, "second": crop})

    The recipes are built-in transforms of `feature`. An empty one gives the picture as it is.
    """

    feature: str
    recipes: Mapping[str, Sequence[BuiltInTransform]] | Sequence[tuple[str, Sequence[BuiltInTransform]]]

    def __post_init__(self) -> None:
        if not isinstance(self.feature, str):
            raise UsageError(f"Views takes one feature's name, not {self.feature!r:.80}.")
        try:
            given = dict(self.recipes)
        except (TypeError, ValueError):
            raise UsageError(
                f"Views takes a dict of a recipe for each name, not {self.recipes!r:.80}."
            ) from None
        recipes = tuple((name, _recipe("Views", given[name])) for name in feature_names(list(given)))
        for name, recipe in recipes:
            if others := {other for step in recipe for other in step.takes_pending} - {self.feature}:
                raise UsageError(
                    f"The recipe of the view {name!r} changes {listing(sorted(others))}.",
                    f"Each recipe calls the picture {self.feature!r}, and changes nothing else.",
                )
        vars(self).update(recipes=recipes, by_row=all(_goes_by_row(steps) for _, steps in recipes))

    @property
    def takes_pending(self) -> tuple[str, ...]:
        return (self.feature,)

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        self._expect_no_followers(batch, (self.feature,), "several views")
        with self._reading(batch, self.feature) as column:
            alone = {self.feature: column if isinstance(column, Pending) else as_values(column)}
        result = {name: column for name, column in batch.items() if name != self.feature}
        for name, recipe in dict(self.recipes).items():
            if name in result:
                raise SchemaError(f"Views would replace the feature {name!r}.", "Give the view another name.")
            view = _run_recipe(recipe, alone, rng)
            if view.keys() != alone.keys():
                raise SchemaError(f"The recipe of the view {name!r} must give only {self.feature!r}.")
            result[name] = view[self.feature]
        return result


def _recipe(owner: str, given: object) -> BuiltIns:
    """Return one built-in transform, or a list of them, as a tuple. Errors name the `owner`."""
    steps = tuple(given) if isinstance(given, Iterable) else (given,)
    for step in steps:
        if not is_built_in(step):
            raise UsageError(
                f"{owner} takes transforms from sf.transforms, not {step!r:.80}.",
                "Wrap a function of your own in PerRecord.",
            )
    return steps


def _goes_by_row(recipe: BuiltIns) -> bool:
    return all(step.by_row and not hasattr(step, "pairs_rows") for step in recipe)


def _run_recipe(recipe: Iterable[BuiltInTransform], batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
    draft = dict(batch)
    for step in recipe:
        draft = step.draft(draft, rng)
    return draft


def _merge_rows(chosen: Array, after: Column | Pending, before: Column | Pending) -> Column | Pending:
    """Return the chosen rows of a feature as the transforms left it, and the others as they were."""
    if len(after) != len(chosen):
        raise SchemaError(f"it has {len(after):,} rows, but another feature has {len(chosen):,}.")
    if isinstance(after, Pending) and isinstance(before, Pending) and after.shares_a_pass_with(before):
        return after.undone(~chosen, before)
    new, old = as_values(after), as_values(before)
    if _axes(new) != _axes(old) or isinstance(new.dtype, type) != isinstance(old.dtype, type):
        raise SchemaError(
            "the rows that are changed would have other axes or another kind of value than the rest.",
            "Move the transform that does so out of RandomApply.",
        )
    places = [np.flatnonzero(chosen), np.flatnonzero(~chosen)]
    rows = gather_rows([new, _in_type_of(new, old)], places, places)
    if not isinstance(after, Pending):
        return rows
    first = after.has_planar_values or after.nesting.channels_first
    pictures = Pending.decoded(rows, after.nesting.has_channels or first, first)
    return replace(pictures, is_mask=after.is_mask)


def _axes(column: Any) -> int:
    """Return how many axes a row of this column has."""
    if not isinstance(column, RaggedArray):
        return len(column.shape) - 1
    return 1 + _axes(column.values) if column.shapes is None else int(column.shapes.shape[1])


def _in_type_of(new: Any, old: Any) -> Any:
    """Return `old` cast to the type of `new`, since a batch's type must not depend on which rows were chosen."""
    if isinstance(old, RaggedArray):
        return RaggedArray(_in_type_of(new, old.values), old.offsets, old.shapes)
    if not isinstance(old, np.ndarray) or old.dtype == new.dtype:
        return old
    cast = old.astype(new.dtype)
    if new.dtype.kind in "iub" and not np.array_equal(cast, old):
        raise SchemaError(f"the rows that are changed become {new.dtype}, which cannot hold the rest.")
    return cast
