"""`Dataset.sample`: rows drawn by weight, anew in each epoch."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from .._arrays import Array, first_true
from .._base.errors import SchemaError, whole_number
from .._base.keys import REDRAW, derive_key
from .._schema.rows import Rows
from .blends import Blend, Component
from .scans import read_column


def sample(rows: Rows, weights: Any, length: int | None, seed: int) -> Rows:
    rows = rows.settled("sample")
    key = derive_key(REDRAW, whole_number("seed", seed, 0))
    length = len(rows) if length is None else whole_number("length", length, 1)
    if isinstance(weights, str):
        totals = _totals(rows, f"{weights!r}", read_column(rows, weights))
    else:
        totals = _totals(rows, "weights", weights)
    return Blend([[Component(rows, Fraction(length), key, totals)]])


def _totals(rows: Rows, name: str, given: Any) -> Array:
    """Return the running sums of the weights, scaled so that the largest weight is 1."""
    try:
        weights = np.asarray(given)
    except (TypeError, ValueError):
        weights = np.asarray(None)
    if weights.dtype.kind not in "biuf" or weights.shape not in ((len(rows),), (len(rows), 1)):
        raise SchemaError(
            f"{name} should be one number for each of the {len(rows):,} rows of {rows.name}, but holds "
            f"{weights.dtype} of shape {weights.shape}.",
            "Name a feature that every row has one number of, or pass an array of that length.",
        )
    totals = weights.astype(np.float64).ravel()
    row = first_true(~((totals >= 0) & (totals < np.inf)))
    if row is not None:
        problem = (
            f"{name} is {totals[row]} in row {row:,} of {rows.name}, and should be finite and not negative."
        )
        raise SchemaError(problem, "Give such rows a weight of 0, or filter them out.")
    if not totals.any():
        raise SchemaError(f"{name} is above 0 in no row of {rows.name}, so there is nothing to draw.")
    totals /= totals.max()
    return np.cumsum(totals, out=totals)
