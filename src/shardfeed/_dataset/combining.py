"""Several datasets' records as one."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from .._base.errors import SchemaError, UsageError, listing, whole_number
from .._base.keys import SPLIT, derive_key
from .._order.selection import Chain, Cycle, Interleave, Sample, Selection, Span, within
from .._schema.codec import codec_of
from .._schema.dtypes import KIND_DTYPES
from .._schema.specs import Fixed, Spec, VarLen, features_line, shape_keys
from .._tfrecord.shardset import ShardSet
from .records import Records


def _together(parts: Sequence[Records]) -> tuple[Records, list[Selection]]:
    """Records over all the parts' shards, and each part's selection among those."""
    if not parts:
        raise UsageError("Pass at least one dataset.")
    filled = [part for part in parts if part.shards.records] or parts[:1]
    first, class_names = filled[0], dict(filled[0].class_names)
    for part in filled[1:]:
        _expect_same_schema(first, part)
        for name, classes in part.class_names.items():
            if class_names.setdefault(name, classes) != classes:
                raise SchemaError(
                    f"{name!r} has the classes {listing(class_names[name])} in {first.name}, but "
                    f"{listing(classes)} in {part.name}. Convert both with the same classes."
                )
    sets = list({id(part.shards): part.shards for part in parts}.values())
    shards = sets[0] if len(sets) == 1 else ShardSet([shard for one in sets for shard in one.shards])
    spans, start = {}, 0
    for one in sets:
        spans[id(one)], start = Span(range(start, start + one.records)), start + one.records
    whole = dataclasses.replace(
        first,
        name=listing(dict.fromkeys(part.name for part in parts), 3),
        shards=shards,
        class_names=class_names,
        sampled=any(part.sampled for part in parts),
        narrowed=any(part.narrowed for part in parts),
        shuffled_on_disk=all(part.shuffled_on_disk for part in parts),
    )
    return whole, [within(spans[id(part.shards)], part.selection) for part in parts]


def _expect_same_schema(first: Records, other: Records) -> None:
    if bool(first.opaque) != bool(other.opaque):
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


def concat_records(parts: Sequence[Records]) -> Records:
    whole, selections = _together(parts)
    return dataclasses.replace(whole, selection=selections[0] if len(parts) == 1 else Chain(selections))


def mix_records(
    parts: Sequence[Records], weights: Sequence[float] | None, length: int | None, seed: int
) -> Records:
    whole, selections = _together(parts)
    given = [1.0] * len(parts) if weights is None else np.ravel(weights).astype(float).tolist()
    if len(given) != len(parts) or not all(0 <= weight < math.inf for weight in given) or not any(given):
        raise UsageError(
            f"Pass one weight for each of the {len(parts)} datasets, none negative, not {given}."
        )
    shares = [Fraction(weight / max(given)).limit_denominator(10**9) for weight in given]
    shares = [share / sum(shares) for share in shares]
    for part, share in zip(parts, shares, strict=True):
        if share and not len(part):
            raise UsageError(
                f"{part.name} has no records to fill its share of the mix. Give it a weight of 0."
            )
    if length is None:
        length = max(math.ceil(len(part) / share) for part, share in zip(parts, shares, strict=True) if share)
    length = whole_number("length", length, 0)
    counts = [math.floor(share * length) for share in shares]
    for number in sorted(range(len(parts)), key=lambda n: -(shares[n] * length % 1))[: length - sum(counts)]:
        counts[number] += 1
    sized = [
        _resized(selection, count, seed) for selection, count in zip(selections, counts, strict=True) if count
    ]
    return dataclasses.replace(whole, selection=_interleaved(sized) if sized else Span(range(0)))


def _resized(selection: Selection, count: int, seed: int) -> Selection:
    """Whole repeats, then a random sample for the rest, so no record comes twice more often than another."""
    size, rest = selection.size, count % selection.size
    if count == size:
        return selection
    repeats: list[Selection] = [Cycle(size, count - rest)] if count > size else []
    sample = [Sample(size, rest, derive_key(SPLIT, seed, size, count))] if rest else []
    return within(selection, Chain([*repeats, *sample]))


def _interleaved(parts: Sequence[Selection]) -> Selection:
    half = len(parts) // 2
    return Interleave(_interleaved(parts[:half]), _interleaved(parts[half:])) if half else parts[0]
