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
from .._arrays import Array, Batch, BytesArray, RaggedArray
from .._arrays.joining import as_bytes
from .._base.errors import SchemaError, UsageError
from .._base.keys import SPLIT, derive_key
from .._order.selection import Mask, Sample, packed_bits
from .._schema.rows import Rows
from .records import Origin, Records
from .scans import Piece, cached, scan
from .views import pick

_MOST_GROUPS = 65536
_STEP = 1 << 20  # A multiple of 8, so that masks can be packed a step at a time.


def _cuts(fractions: Sequence[float]) -> list[Fraction]:
    numbers = all(isinstance(share, int | float | np.number) and share >= 0 for share in fractions)
    if not fractions or not numbers or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
        raise UsageError(
            f"The fractions of a split must add up to 1, as in split(0.9, 0.1), not {fractions}."
        )
    shares = [Fraction(float(share)).limit_denominator(10**9) for share in fractions]
    return [cut / sum(shares) for cut in itertools.accumulate(shares, initial=Fraction(0))]


def _rounded(cuts: list[Fraction], size: int) -> list[int]:
    return [math.floor(cut * size + Fraction(1, 2)) for cut in cuts]


def split_rows(
    rows: Rows, fractions: Sequence[float], seed: int, stratify: str | None, by: str | None
) -> list[Rows]:
    if by is not None:
        parts = split_apart(rows, fractions, seed, by)
    elif stratify is not None:
        parts = split_stratified(rows, fractions, seed, stratify)
    else:
        parts = split_at_random(rows, fractions, seed)
    for number, part in enumerate(parts):
        if isinstance(part, Records) and part.earlier_shards:
            remake = functools.partial(_part, number, fractions, seed, stratify, by)
            parts[number] = dataclasses.replace(part, origin=Origin(part.selection.signature, rows, remake))
    return parts


def _part(
    number: int, fractions: Sequence[float], seed: int, stratify: str | None, by: str | None, rows: Rows
) -> Rows:
    return split_rows(rows, fractions, seed, stratify, by)[number]


def split_at_random(records: Rows, fractions: Sequence[float], seed: int) -> list[Rows]:
    def halve(part: Rows, bounds: list[int]) -> list[Rows]:
        if len(bounds) == 2:
            return [part]
        middle = len(bounds) // 2
        arguments = len(part), bounds[middle] - bounds[0], derive_key(SPLIT, seed, len(part), bounds[0])
        first, second = pick(part, Sample(*arguments)), pick(part, Sample(*arguments, others=True))
        return halve(first, bounds[: middle + 1]) + halve(second, bounds[middle:])

    return halve(records, _rounded(_cuts(fractions), len(records)))


def split_stratified(records: Rows, fractions: Sequence[float], seed: int, name: str) -> list[Rows]:
    cuts = _cuts(fractions)
    values, codes = _group_codes(records, name)
    counts = sum(
        (np.bincount(piece, minlength=len(values)) for piece in _pieces(codes)), np.zeros(len(values), int)
    )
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
    for piece in _pieces(codes):
        parts, by_group, start = np.empty(len(piece), np.int32), np.argsort(piece, kind="stable"), 0
        for group, count in enumerate(np.bincount(piece).tolist()):
            if count:
                turns = np.arange(seen[group], seen[group] + count)
                draws = _core.permute(turns, int(counts[group]), derive_key(SPLIT, seed, group))
                parts[by_group[start : start + count]] = bounds[group].searchsorted(draws, "right")
                seen[group], start = seen[group] + count, start + count
        for part, mask in enumerate(masks):
            mask.append(np.packbits(parts == part, bitorder="little"))
    return [pick(records, Mask(np.concatenate(mask))) for mask in masks]


def split_apart(records: Rows, fractions: Sequence[float], seed: int, name: str) -> list[Rows]:
    """Parts that share no value of a feature. Values are dealt in a random order, until each part has its rows."""
    cuts, labelled = _cuts(fractions), records.select([name])

    def hashed(batch: Batch, start: int) -> Piece:
        return {"hashes": _hashes(batch[name], name)}

    def hashes() -> Iterator[Array]:
        pieces = cached(labelled, "hashes", lambda: scan(labelled, f"Reading {name}", hashed))
        return (piece["hashes"] for piece in pieces)

    found = [np.unique(piece, return_counts=True) for piece in (np.zeros(0, np.int64), *hashes())]
    values, groups = np.unique(np.concatenate([piece for piece, _ in found]), return_inverse=True)
    counts = np.bincount(groups, np.concatenate([piece for _, piece in found]), len(values))
    dealt = _core.permute(np.arange(len(values)), len(values), derive_key(SPLIT, seed, len(values)))
    middles = counts[dealt].cumsum() - counts[dealt] / 2
    bounds = [0]
    for number, cut in enumerate(cuts[1:], 1):
        # However large some values' rows are, each part that is to have any gets a value while they last.
        fewest, later = bounds[-1] + bool(fractions[number - 1]), sum(map(bool, fractions[number:]))
        bound = min(int(middles.searchsorted(float(cut * len(records)))), len(values) - later)
        bounds.append(min(max(bound, fewest), len(values)) if fractions[number - 1] else bounds[-1])
    parts = np.empty(len(values), np.min_scalar_type(len(fractions)))
    parts[dealt] = np.repeat(np.arange(len(fractions)), np.diff(bounds))
    owners = [parts[values.searchsorted(piece)] for piece in hashes()]
    return [
        pick(records, Mask(packed_bits(piece == part for piece in owners))) for part in range(len(fractions))
    ]


def _hashes(column: Any, name: str) -> Array:
    """Equal for equal rows. Two values that collide only stay in one part."""
    offsets = np.arange(len(column) + 1)
    if isinstance(column, RaggedArray):
        column, offsets = column.values, column.offsets
    if isinstance(column, BytesArray):
        column = _core.hash_strings(column.data, column.offsets).reshape(column.shape)
    if not isinstance(column, np.ndarray):
        raise SchemaError(f"Cannot split by {name!r}: it is sparse, or holds lists of lists.", "Name an id.")
    if column.dtype.kind == "f":
        column = np.where(np.isnan(column), np.nan, column + 0.0)  # One NaN, and one zero.
    return _core.hash_strings(as_bytes(column), offsets * (column.itemsize * math.prod(column.shape[1:])))


def split_by_value(records: Rows, name: str) -> dict[Any, Rows]:
    values, codes = _group_codes(records, name)
    groups = {}
    for code in sorted(range(len(values)), key=lambda code: (values[code] is None, values[code])):
        bits = [np.packbits(piece == code, bitorder="little") for piece in _pieces(codes)]
        groups[values[code]] = pick(records, Mask(np.concatenate(bits)))
    return groups


def _pieces(codes: Array) -> list[Array]:
    return [codes[start : start + _STEP] for start in range(0, len(codes), _STEP)]


def _group_codes(records: Rows, name: str) -> tuple[list[Any], Array]:
    """The feature's different values, as they first occur, and for each record the number of its own."""
    numbers: dict[Any, int] = {}
    codes, start = np.empty(len(records), np.uint16), 0
    for values, inverse in scan(
        records.select([name]), f"Reading {name}", lambda batch, _: _distinct(batch[name], name)
    ):
        found = [numbers.setdefault(value, len(numbers)) for value in values]
        if len(numbers) > _MOST_GROUPS:
            raise SchemaError(
                f"{name!r} has over {_MOST_GROUPS:,} different values. Group by a class label instead."
            )
        codes[start : start + len(inverse)] = np.array(found, np.uint16)[inverse]
        start += len(inverse)
    return list(numbers), codes


def _distinct(column: Any, name: str) -> tuple[list[Any], Array]:
    """As they first occur. A missing value or NaN is None, and a row of several values is a tuple."""
    rows: Any
    if isinstance(column, RaggedArray) and column.shapes is None and column.lengths.max() <= 1:
        values, inverse = _distinct(column.values, name) if len(column.values) else ([], np.zeros(0, int))
        present = column.lengths > 0
        keys = np.full(len(column), len(values))
        keys[present] = inverse
        values, rows = [*values, None], keys
    elif isinstance(column, BytesArray) and len(column.shape) == 1:
        values, keys, rows = None, _core.hash_strings(column.data, column.offsets), column
    elif isinstance(column, np.ndarray) and column.size:
        flat = np.ascontiguousarray(column).reshape(len(column), -1)
        values, rows = None, column
        keys = flat[:, 0] if flat.shape[1] == 1 else flat.view(f"V{flat[0].nbytes}")[:, 0]
    else:
        raise SchemaError(
            f"Cannot group by {name!r}: it needs one value, or one row of numbers, in each record."
        )
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = firsts.argsort()
    found = rows[firsts[order]]
    plain = [values[key] for key in found] if values is not None else found.tolist()
    hashable = [tuple(np.ravel(v).tolist()) if isinstance(v, list) else None if v != v else v for v in plain]
    return hashable, order.argsort()[inverse]
