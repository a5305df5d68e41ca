"""`concat` and `mix`: one dataset after another, or several spread through each other by weight."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .._base.errors import UsageError, whole_number
from .._base.keys import REDRAW, derive_key
from .._order.selection import NOTHING
from .._schema.rows import Rows
from .blends import LARGEST_DENOMINATOR, Blend, Component, redrawn, scaled, sections_of
from .dataset import Dataset, rows_of
from .joining import MemoryColumns
from .released_mixes import released_forms, rounded
from .stacking import concat_rows
from .views import pick


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """Return one dataset after another. Their schemas must agree.

    For example:

        everything = sf.concat([sf.open("2025/"), sf.open("2026/")])
    """
    parts = _parts_of(datasets)
    if any(redrawn(part) is not None for part in parts):
        return Dataset(Blend([section for part in parts for section in sections_of(part)]).as_corrected())
    return Dataset(concat_rows([part.as_listed() for part in parts]))


def mix(
    datasets: Iterable[Dataset] | Mapping[Any, Dataset],
    weights: Sequence[float] | Mapping[Any, float] | None = None,
    *,
    length: int | None = None,
    seed: int = 0,
    redraw: bool = True,
    source: str | None = None,
) -> Dataset:
    """Return datasets spread through each other in proportion to `weights`, which default to equal.

        ds = sf.mix({"web": web, "code": code}, {"web": 3, "code": 1}, source="origin")

    The default `length` is the shortest that holds every record, so the others repeat to fill their shares.
    Each epoch goes on through each dataset, and repeats nothing until that is used up. With `redraw=False`,
    every epoch has the same rows, which `seed` picks.
    `source` names a new feature: the number of each row's dataset, with a dict's keys as its class names.
    """
    if isinstance(weights, Mapping):
        if not isinstance(datasets, Mapping) or datasets.keys() != weights.keys():
            raise UsageError(f"Weights by key, {list(weights)}, need a dict of datasets with the same keys.")
        weights = [weights[key] for key in datasets]
    seed = whole_number("seed", seed, 0)
    parts = _parts_of(datasets)
    given = [1.0] * len(parts) if weights is None else np.ravel(weights).astype(float).tolist()
    rates = _rates(parts, given, length)
    numbers = None
    if source is not None:
        if not isinstance(source, str) or any(source in part.schema for part in parts):
            raise UsageError(f"source names a new feature, so it cannot be {source!r}.", "Pick another name.")
        classes = {source: tuple(map(str, datasets))} if isinstance(datasets, Mapping) else {}
        numbers = MemoryColumns({source: np.arange(len(parts))}, classes)
    if not redraw:
        parts = [part.as_listed() for part in parts]
        rates = rounded(rates)
    blend = Blend([_components(parts, rates, seed)], numbers, None if redraw else seed)
    if any(redrawn(part) is not None for part in parts):
        return Dataset(blend.as_corrected())
    listed = [part.as_listed() for part in parts]
    blend.released_forms = functools.partial(released_forms, listed, rates, seed, numbers, blend.redraws)
    return Dataset(blend)


def _parts_of(datasets: Iterable[Dataset] | Mapping[Any, Dataset]) -> list[Rows]:
    given = [datasets] if isinstance(datasets, Dataset) else datasets
    parts = list(given.values() if isinstance(given, Mapping) else given)
    if not all(isinstance(part, Dataset) for part in parts):
        raise UsageError("Expected a list of Datasets. To combine files, pass their paths to sf.open.")
    if not parts:
        raise UsageError("Pass at least one dataset.")
    return [rows_of(part) for part in parts]


def _rates(parts: Sequence[Rows], weights: list[float], length: int | None) -> list[Fraction]:
    """Return the mean count of rows that each part gives to an epoch."""
    if len(weights) != len(parts) or not all(0 <= one < math.inf for one in weights) or not any(weights):
        raise UsageError(
            f"Pass one weight for each of the {len(parts)} datasets, none negative, not {weights}."
        )
    most = max(weights)
    fractions = [Fraction(weight / most).limit_denominator(LARGEST_DENOMINATOR) for weight in weights]
    total = sum(fractions)
    fractions = [fraction / total for fraction in fractions]
    used = [(part, fraction) for part, fraction in zip(parts, fractions, strict=True) if fraction]
    for part, _ in used:
        if not len(part):
            problem = f"{part.name} has no records to fill its share of the mix."
            raise UsageError(problem, "Give it a weight of 0.")
    if length is None:
        length = max(math.ceil(len(part) / fraction) for part, fraction in used)
    return [fraction * whole_number("length", length, 1) for fraction in fractions]


def _components(parts: Sequence[Rows], rates: Sequence[Fraction], seed: int) -> list[Component]:
    """Return the components of a mix of these parts.

    A part that is itself a mix brings its own datasets, so that mixing in a loop builds no depth.
    """
    components: list[Component] = []
    for number, (part, rate) in enumerate(zip(parts, rates, strict=True)):
        for inner in (component for section in sections_of(part) for component in section):
            own_rate = inner.rate * rate / len(part) if rate else rate
            source = inner.source if own_rate else pick(inner.source, NOTHING)
            components.append(
                Component(source, own_rate, derive_key(REDRAW, seed, len(components)), inner.totals, number)
            )
    return scaled(components, round(sum(rates)))
