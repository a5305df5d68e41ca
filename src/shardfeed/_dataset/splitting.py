"""Cutting records into disjoint parts: at random, or by the value of a feature."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, Batch, BytesArray, Column, RaggedArray
from .._base.errors import SchemaError, UsageError, warn, whole_number
from .._base.keys import SPLIT, derive_key
from .._base.units import counted
from .._order.selection import Mask, Sample, packed_bits
from .._schema.rows import Rows
from .fetched import groups_of
from .records import Origin, Records
from .scans import Piece, cached, row_hashes, scan
from .views import pick

_MOST_GROUPS = 65536
_STEP = 1 << 20  # A multiple of 8, so that masks can be packed a step at a time.


def split(
    rows: Rows, fractions: Sequence[float], seed: int, stratify: str | None, by: str | None
) -> list[Rows]:
    seed = whole_number("seed", seed, 0)
    rows.expect_fixed("split")
    if by is not None and stratify is not None:
        raise UsageError(
            "by keeps each value in one part, and stratify shares each out.", "Pass one of them."
        )
    if by is None and rows.leak:
        warn(rows.leak)
    if by is None and rows.repeats:
        warn("This dataset repeats records, so the parts of its split share some. Split first, then mix.")
    if by is not None:
        cut = functools.partial(_apart, _cuts(fractions), seed, by)
    elif stratify is not None:
        cut = functools.partial(_stratified, _cuts(fractions), seed, stratify)
    else:
        cut = functools.partial(_at_random, _cuts(fractions), seed)
    parts = cut(rows)
    if len(rows) and any(share and not len(part) for share, part in zip(fractions, parts, strict=True)):
        warn(f"Splitting {counted(len(rows), 'record')} by {fractions} leaves a part empty.")
    for number, part in enumerate(parts):
        if isinstance(part, Records) and part.earlier_shards:
            origin = Origin(part.selection.signature, rows, cut, number)
            parts[number] = dataclasses.replace(part, origin=origin)
    return parts


def _cuts(fractions: Sequence[float]) -> list[Fraction]:
    numbers = all(isinstance(share, int | float | np.number) and share >= 0 for share in fractions)
    if not fractions or not numbers or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
        raise UsageError(
            f"The fractions of a split must add up to 1, as in split(0.9, 0.1), not {fractions}."
        )
    shares = [Fraction(float(share)).limit_denominator(10**9) for share in fractions]
    return [cut / sum(shares) for cut in itertools.accumulate(shares, initial=Fraction(0))]


def _at_random(cuts: list[Fraction], seed: int, records: Rows) -> list[Rows]:
    def halve(part: Rows, bounds: list[int]) -> list[Rows]:
        if len(bounds) == 2:
            return [part]
        middle = len(bounds) // 2
        arguments = len(part), bounds[middle] - bounds[0], derive_key(SPLIT, seed, len(part), bounds[0])
        first, second = pick(part, Sample(*arguments)), pick(part, Sample(*arguments, others=True))
        return halve(first, bounds[: middle + 1]) + halve(second, bounds[middle:])

    return halve(records, [math.floor(cut * len(records) + Fraction(1, 2)) for cut in cuts])


def _stratified(cuts: list[Fraction], seed: int, name: str, records: Rows) -> list[Rows]:
    values, codes = _group_codes(records, name)
    counts = sum((np.bincount(piece, minlength=len(values)) for piece in codes), np.zeros(len(values), int))
    # Each group gets its exact share, rounded down. What is left over goes to the part furthest behind.
    shares = [high - low for low, high in itertools.pairwise(cuts)]
    owed, bounds = np.zeros(len(shares)), {}
    for group in _core.permute(np.arange(len(values)), len(values), derive_key(SPLIT, seed)).tolist():
        count = int(counts[group])
        sizes = np.array([math.floor(share * count) for share in shares])
        fractional = np.array([float(share * count % 1) for share in shares])
        owed += fractional
        lucky = np.argsort(np.where(fractional > 0, -owed, np.inf), kind="stable")[: count - sizes.sum()]
        sizes[lucky] += 1
        owed[lucky] -= 1
        bounds[group] = np.cumsum(sizes)
    seen = np.zeros(len(values), np.int64)
    masks: list[list[Array]] = [[np.zeros(0, np.uint8)] for _ in shares]
    for piece in codes:
        parts = np.empty(len(piece), np.int32)
        for group, rows in groups_of(piece):
            turns = np.arange(seen[group], seen[group] + len(rows))
            draws = _core.permute(turns, int(counts[group]), derive_key(SPLIT, seed, group))
            parts[rows] = bounds[group].searchsorted(draws, "right")
            seen[group] += len(rows)
        for part, mask in enumerate(masks):
            mask.append(np.packbits(parts == part, bitorder="little"))
    return [pick(records, Mask(np.concatenate(mask))) for mask in masks]


def _apart(cuts: list[Fraction], seed: int, name: str, records: Rows) -> list[Rows]:
    """Parts that share no value of a feature. Values are dealt in a random order, until each part has its rows."""
    labelled, wanted = records.select([name]), [high > low for low, high in itertools.pairwise(cuts)]

    def hashed(batch: Batch, start: int) -> Piece:
        return {"hashes": row_hashes(name, batch[name])}  # Two values that collide only stay in one part.

    def hashes() -> Iterator[Array]:
        pieces = cached(labelled, "hashes", lambda: scan(labelled, f"Reading {name}", hashed))
        return (piece["hashes"] for piece in pieces)

    found = [np.unique(piece, return_counts=True) for piece in (np.zeros(0, np.int64), *hashes())]
    values, groups = np.unique(np.concatenate([piece for piece, _ in found]), return_inverse=True)
    counts = np.bincount(groups, np.concatenate([piece for _, piece in found]), len(values))
    dealt = _core.permute(np.arange(len(values)), len(values), derive_key(SPLIT, seed, len(values)))
    middles = counts[dealt].cumsum() - counts[dealt] / 2
    bounds = [0]
    for number, cut in enumerate(cuts[1:]):
        # However large some values' rows are, each part that is to have any gets a value while they last.
        fair = int(middles.searchsorted(float(cut * len(records))))
        bound = min(fair, len(values) - sum(wanted[number + 1 :]))
        bounds.append(min(max(bound, bounds[-1] + 1), len(values)) if wanted[number] else bounds[-1])
    parts = np.empty(len(values), np.min_scalar_type(len(wanted)))
    parts[dealt] = np.repeat(np.arange(len(wanted)), np.diff(bounds))
    owners = [parts[values.searchsorted(piece)] for piece in hashes()]
    return [_owned_by(part, owners, records) for part in range(len(wanted))]


def _owned_by(owner: int, owners: list[Array], records: Rows) -> Rows:
    return pick(records, Mask(packed_bits(piece == owner for piece in owners)))


def groups(records: Rows, name: str) -> dict[Any, Rows]:
    records.expect_fixed("groups")
    values, codes = _group_codes(records, name)
    rising = sorted(range(len(values)), key=lambda code: (values[code] is None, values[code]))
    return {values[code]: _owned_by(code, codes, records) for code in rising}


def _group_codes(records: Rows, name: str) -> tuple[list[Any], list[Array]]:
    """The feature's different values, as they first occur, and in pieces the number of each record's own."""
    numbers: dict[Any, int] = {}
    codes, start = np.empty(len(records), np.uint16), 0
    pieces = scan(records.select([name]), f"Reading {name}", lambda batch, _: _distinct(name, batch[name]))
    for values, inverse in pieces:
        found = [numbers.setdefault(value, len(numbers)) for value in values]
        if len(numbers) > _MOST_GROUPS:
            problem = f"{name!r} has over {_MOST_GROUPS:,} different values."
            raise SchemaError(problem, "Group by a class label instead.")
        codes[start : start + len(inverse)] = np.array(found, np.uint16)[inverse]
        start += len(inverse)
    return list(numbers), np.split(codes, range(_STEP, len(codes), _STEP))


def _distinct(name: str, column: Column) -> tuple[list[Any], Array]:
    """As they first occur. A missing value or NaN is None, and a row of several values is a tuple."""
    optional = isinstance(column, RaggedArray) and column.shapes is None and column.lengths.max() <= 1
    one_string = isinstance(column, BytesArray) and len(column.shape) == 1
    if not (optional or one_string or isinstance(column, np.ndarray)):
        raise SchemaError(
            f"Cannot group by {name!r}: it needs one value, or one row of numbers, in each record."
        )
    _, firsts, inverse = np.unique(row_hashes(name, column), return_index=True, return_inverse=True)
    order = firsts.argsort()
    values = [next(iter(row), None) if optional else row for row in column[firsts[order]].tolist()]
    hashable = [tuple(np.ravel(v).tolist()) if isinstance(v, list) else None if v != v else v for v in values]
    return hashable, order.argsort()[inverse]
