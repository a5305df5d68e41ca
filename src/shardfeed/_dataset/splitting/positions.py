"""Cutting rows that are not tied to each other, by their positions.

A cohort is the records that one conversion or append brought. Each cohort is cut by itself.

The members of a split of one conversion's records are promised for good, so `_at_random` and `_stratified` must
give what they give now wherever they have no `phase`.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ... import _core
from ..._arrays import Array
from ..._order.selection import (
    BitMask,
    Chain,
    RandomSubset,
    Selection,
    Span,
    Spans,
    mask_of,
    pieces_of,
    truths_of,
    within,
)
from ..fetched import groups_of
from ..origins import Numbering
from .leaves import Leaf
from .rule import Rule, Stages

Cohorts = dict[int, Selection]  # The positions of each cohort's rows, by its number.


def cut_by_position(leaves: Sequence[Leaf], rule: Rule) -> list[list[Stages]]:
    """Cut each leaf as it would be cut alone, unless it is too small for that to favour no part."""
    cuts = []
    small_leaves = 0
    for leaf in leaves:
        cohorts = _cohorts_of(leaf)
        first_phase = None
        if len(leaves) > 1 and 0 in cohorts and rule.is_too_few(cohorts[0].size):
            first_phase = rule.phase(small_leaves)
            small_leaves += 1
        classes = None if rule.stratify is None else leaf.classes(rule.stratify)[0]
        cuts.append(_cut_cohorts(leaf.size, cohorts, leaf.numbering, rule, classes, first_phase))
    return cuts


def cut_repeated_records(leaves: Sequence[Leaf], numbering: Numbering, rule: Rule) -> list[list[Stages]]:
    """Cut rows of one record each, where a record may be in several rows.

    The different records are cut in stored order, and the rows follow them.
    """
    is_used = np.zeros(numbering.size, bool)
    for leaf in leaves:
        for positions in pieces_of(leaf.size):
            is_used[leaf.origin(positions).numbers] = True
    used: Selection = mask_of([is_used])
    del is_used
    cohorts = _cohorts_in(used.size, lambda positions: numbering.cohorts(used.ids(positions)))
    parts = np.zeros(numbering.size, np.min_scalar_type(len(rule.fractions)))
    for number, stages in enumerate(_cut_cohorts(used.size, cohorts, numbering, rule)):
        for numbers in functools.reduce(within, stages, used).all_ids():
            parts[numbers] = number

    def parts_of(leaf: Leaf) -> Iterator[Array]:
        for positions in pieces_of(leaf.size):
            origin = leaf.origin(positions)
            found = np.empty(len(positions), parts.dtype)
            found[origin.rows] = parts[origin.numbers]
            yield found

    return [masks_of(parts_of(leaf), len(rule.fractions)) for leaf in leaves]


def masks_of(pieces: Iterator[Array], count: int) -> list[Stages]:
    """Return a mask for each of `count` parts, from pieces that give each row's part."""
    packed = [[np.zeros(0, np.uint8)] for _ in range(count)]
    rest = np.zeros(0, np.uint8)

    def pack(parts: Array) -> None:
        for number, bits in enumerate(packed):
            bits.append(np.packbits(parts == number, bitorder="little"))

    for piece in pieces:
        whole, rest = np.split(np.concatenate([rest, piece]), [(len(rest) + len(piece)) // 8 * 8])
        pack(whole)
    pack(rest)
    return [(BitMask(np.concatenate(bits)),) for bits in packed]


def _cohorts_of(leaf: Leaf) -> Cohorts:
    numbering = leaf.numbering
    if not (numbering.has_appends and leaf.size):
        return {0: Span(range(leaf.size))}
    if not leaf.is_in_stored_order:
        return _cohorts_in(leaf.size, leaf.cohorts)
    # Cohorts never fall here, so one search finds where they all end, however many rows there are.
    numbers = np.arange(len(numbering.shards.dataset_of_cohort) + 1)
    ends = np.zeros_like(numbers)
    beyond = np.full_like(numbers, leaf.size)
    while (searching := ends < beyond).any():
        middles = (ends + beyond) // 2
        is_inside = leaf.cohorts(middles.clip(0, leaf.size - 1)) <= numbers
        ends = np.where(searching & is_inside, middles + 1, ends)
        beyond = np.where(searching & ~is_inside, middles, beyond)
    spans = map(range, [0, *ends.tolist()], ends.tolist())
    return {number: Span(span) for number, span in enumerate(spans) if span}


def _cohorts_in(size: int, cohorts_at: Callable[[Array], Array]) -> Cohorts:
    """Return the positions of each cohort among `size` rows, in whatever order the cohorts come."""
    firsts = [np.zeros(0, np.int64)]
    numbers = [np.zeros(0, np.int64)]
    last = -1
    for positions in pieces_of(size):
        found = cohorts_at(positions)
        changes = np.flatnonzero(np.diff(found, prepend=last))
        firsts.append(positions[changes])
        numbers.append(found[changes])
        last = found[-1]
    starts = np.concatenate(firsts)
    lengths = np.diff(starts, append=size)
    return {number: Spans(starts[runs], lengths[runs]) for number, runs in groups_of(np.concatenate(numbers))}


def _cut_cohorts(
    size: int,
    cohorts: Cohorts,
    numbering: Numbering,
    rule: Rule,
    classes: Array | None = None,
    first_phase: float | None = None,
) -> list[Stages]:
    """Cut each cohort by itself. Its rounding depends only on the first, and on its turn among its dataset's."""
    if list(cohorts) in ([], [0]):
        if classes is None:
            return _at_random(size, rule, first_phase)
        return _stratified(classes, rule, first_phase)
    turns = collections.Counter[int]()  # How many appends of each dataset have been cut.
    first_size = cohorts[0].size if 0 in cohorts else 0
    parts: list[list[Selection]] = [[] for _ in rule.fractions]
    for number, positions in cohorts.items():
        phase = first_phase
        if number:
            dataset = numbering.shards.dataset_of_cohort[number]
            turns[dataset] += 1
            phase = rule.phase(turns[dataset], first_size)
        if classes is None:
            cut = _at_random(positions.size, rule, phase)
        else:
            cut = _stratified(_classes_at(classes, positions), rule, phase)
        for part, stages in zip(parts, cut, strict=True):
            part.append(functools.reduce(within, stages, positions))
    chains = map(Chain, parts)
    return [(chain if chain.rises() else mask_of([truths_of(size, [chain])]),) for chain in chains]


def _salt(phase: float | None) -> tuple[int, ...]:
    return () if phase is None else (int(phase * 2**53),)


def _at_random(size: int, rule: Rule, phase: float | None) -> list[Stages]:
    """Cut `size` rows at random. The parts are halved again and again, and each half is a sample of the rows before."""

    def halves(stages: Stages, bounds: list[int]) -> list[Stages]:
        if len(bounds) == 2:
            return [stages]
        total = bounds[-1] - bounds[0]
        middle = len(bounds) // 2
        arguments = total, bounds[middle] - bounds[0], rule.key(total, bounds[0], *_salt(phase))
        first = (*stages, RandomSubset(*arguments))
        second = (*stages, RandomSubset(*arguments, others=True))
        return halves(first, bounds[: middle + 1]) + halves(second, bounds[middle:])

    return halves((), rule.bounds(size) if phase is None else rule.bounds(size, phase))


def _classes_at(classes: Array, positions: Selection) -> Array:
    """Return the classes of some rows, numbered as they first occur there, so that other rows make no difference."""
    numbers: dict[int, int] = {}
    pieces = []
    for ids in positions.all_ids():
        found, firsts, inverse = np.unique(classes[ids], return_index=True, return_inverse=True)
        for code in found[firsts.argsort()].tolist():
            numbers.setdefault(code, len(numbers))
        pieces.append(np.array([numbers[code] for code in found.tolist()], np.uint16)[inverse])
    return np.concatenate(pieces)


def _stratified(classes: Array, rule: Rule, phase: float | None) -> list[Stages]:
    """Cut each class by itself. `classes` has each row's, numbered as they first occur."""
    count = int(classes.max()) + 1 if len(classes) else 0
    sizes = np.zeros(count, np.int64)
    for positions in pieces_of(len(classes)):
        sizes += np.bincount(classes[positions], minlength=count)
    order = _core.permute(np.arange(count), count, rule.key(*_salt(phase))).tolist()
    if phase is None:
        ends = _balanced_ends(sizes, order, rule)
    else:
        phases = ((phase + rule.phase(turn)) % 1 for turn in range(count))
        ends = {code: np.array(rule.bounds(int(sizes[code]), next(phases))[1:]) for code in order}

    def parts() -> Iterator[Array]:
        seen = np.zeros(count, np.int64)
        for positions in pieces_of(len(classes)):
            found = np.empty(len(positions), np.int32)
            for code, rows in groups_of(classes[positions]):
                turns = np.arange(seen[code], seen[code] + len(rows))
                draws = _core.permute(turns, int(sizes[code]), rule.key(code, *_salt(phase)))
                found[rows] = ends[code].searchsorted(draws, "right")
                seen[code] += len(rows)
            yield found

    return masks_of(parts(), len(rule.fractions))


def _balanced_ends(sizes: Array, order: list[int], rule: Rule) -> dict[int, Array]:
    """Return where each part ends among each class's rows.

    Each part gets its exact share of a class, rounded down. What is left over goes to the parts furthest behind.
    """
    owed = np.zeros(len(rule.fractions))
    ends = {}
    for code in order:
        size = int(sizes[code])
        given = np.array([math.floor(fraction * size) for fraction in rule.fractions])
        fractional = np.array([float(fraction * size % 1) for fraction in rule.fractions])
        owed += fractional
        lucky = np.argsort(np.where(fractional > 0, -owed, np.inf), kind="stable")[: size - given.sum()]
        given[lucky] += 1
        owed[lucky] -= 1
        ends[code] = np.cumsum(given)
    return ends
