"""`mix`: datasets spread through each other in proportion to weights."""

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
from .blends import Blend, Share, blocks_of, redrawn, scaled
from .combining import parts_of
from .dataset import Dataset
from .joining import MemoryColumns
from .released_mixes import released_forms, rounded
from .views import pick


def mix(
    datasets: Iterable[Dataset] | Mapping[Any, Dataset],
    weights: Sequence[float] | Mapping[Any, float] | None = None,
    *,
    length: int | None = None,
    seed: int = 0,
    redraw: bool = True,
    source: str | None = None,
) -> Dataset:
    """Datasets spread through each other in proportion to `weights`, which default to equal.

    The default `length` is the shortest that holds every record, so the others repeat to fill their shares.
    Each epoch goes on through each dataset, and repeats nothing until that is used up. With `redraw=False`,
    every epoch has the same rows, which `seed` picks.
    `source` names a new feature: the number of each row's dataset, with a dict's keys as its class names.
    """
    if isinstance(weights, Mapping):
        if not isinstance(datasets, Mapping) or datasets.keys() != weights.keys():
            raise UsageError(f"Weights by key, {list(weights)}, need a dict of datasets with the same keys.")
        weights = [weights[key] for key in datasets]
    seed, parts = whole_number("seed", seed, 0), parts_of(datasets)
    given = [1.0] * len(parts) if weights is None else np.ravel(weights).astype(float).tolist()
    rates, numbers = _rates(parts, given, length), None
    if source is not None:
        if not isinstance(source, str) or any(source in part.schema for part in parts):
            raise UsageError(f"source names a new feature, so it cannot be {source!r}.", "Pick another name.")
        classes = {source: tuple(map(str, datasets))} if isinstance(datasets, Mapping) else {}
        numbers = MemoryColumns({source: np.arange(len(parts))}, classes)
    if not redraw:
        parts, rates = [part.as_listed() for part in parts], rounded(rates)
    blend = Blend([_shares(parts, rates, seed)], numbers, None if redraw else seed)
    if any(redrawn(part) is not None for part in parts):
        return Dataset(blend.as_corrected())
    listed = [part.as_listed() for part in parts]
    blend.released_forms = functools.partial(released_forms, listed, rates, seed, numbers, blend.redraws)
    return Dataset(blend)


def _rates(parts: Sequence[Rows], weights: list[float], length: int | None) -> list[Fraction]:
    """The mean count of rows that each part gives to an epoch."""
    if len(weights) != len(parts) or not all(0 <= one < math.inf for one in weights) or not any(weights):
        raise UsageError(
            f"Pass one weight for each of the {len(parts)} datasets, none negative, not {weights}."
        )
    most = max(weights)
    shares = [Fraction(weight / most).limit_denominator(10**9) for weight in weights]
    total = sum(shares)
    shares = [share / total for share in shares]
    for part, share in zip(parts, shares, strict=True):
        if share and not len(part):
            problem = f"{part.name} has no records to fill its share of the mix."
            raise UsageError(problem, "Give it a weight of 0.")
    if length is None:
        length = max(math.ceil(len(part) / share) for part, share in zip(parts, shares, strict=True) if share)
    return [share * whole_number("length", length, 1) for share in shares]


def _shares(parts: Sequence[Rows], rates: Sequence[Fraction], seed: int) -> list[Share]:
    """A part that is itself a mix brings its own datasets, so that mixing in a loop builds no depth."""
    shares: list[Share] = []
    for number, (part, rate) in enumerate(zip(parts, rates, strict=True)):
        for inner in (share for block in blocks_of(part) for share in block):
            own_rate = inner.rate * rate / len(part) if rate else rate
            source = inner.source if own_rate else pick(inner.source, NOTHING)
            shares.append(
                Share(source, own_rate, derive_key(REDRAW, seed, len(shares)), inner.totals, number)
            )
    return scaled(shares, round(sum(rates)))
