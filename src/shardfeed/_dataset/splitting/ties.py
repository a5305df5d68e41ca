"""Cutting rows that must stay together: those that share a value of `by`, or a stored record.

Each value, and each record, is a node. A row joins its nodes into one group, and groups are dealt to the parts.
For papers by [Ada], [Ada, Bo] and [Cy], the nodes Ada and Bo make a group of two rows, and Cy a group of one.

A cohort is the records that one conversion or append brought. Cohorts are dealt one after another, so that an append
moves no earlier group.

The members of a split `by` a feature of one conversion's records are promised for good.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._arrays import Array, offsets_of
from ..._base.errors import UsageError
from ..._order.selection import pieces_of
from ..fetched import groups_of
from ..origins import Numbering
from .leaves import Leaf
from .positions import masks_of
from .rule import Rule, Stages

_UNDEALT = -1


class DisjointSets:
    """A union-find structure on arrays. Each node leads to a lower one, and the lowest is its group's root."""

    def __init__(self, size: int) -> None:
        self._parents = np.arange(size, dtype=np.min_scalar_type(size))

    def roots(self, nodes: Array) -> Array:
        parents = self._parents
        roots = parents[nodes]
        while ((above := parents[roots]) != roots).any():
            parents[roots] = parents[above]  # Skipping a level at each step keeps long chains cheap.
            roots = parents[roots]
        parents[nodes] = roots
        return roots.astype(np.int64)

    def join(self, first: Array, second: Array) -> None:
        """Put each pair of nodes into one group."""
        while len(first):
            first, second = self.roots(first), self.roots(second)
            apart = first != second
            first, second = np.minimum(first, second)[apart], np.maximum(first, second)[apart]
            np.minimum.at(self._parents, second, first.astype(self._parents.dtype))


class _LeafRows(NamedTuple):
    """Some rows of a leaf. Row `i` has the node `nodes[i]`, and row `owners[j]` also has `others[j]`."""

    positions: Array
    nodes: Array
    owners: Array
    others: Array


class _Cohort(NamedTuple):
    """What a cohort holds, in pieces: `counts` of each node and class, and the pairs of nodes that its rows join."""

    keys: list[Array]
    counts: list[Array]
    pairs: list[tuple[Array, Array]]


def cut_tied_rows(
    leaves: Sequence[Leaf], numbering: Numbering, rule: Rule, shares_records: bool
) -> tuple[list[list[Stages]], int, bool]:
    """Return each leaf's parts, the count of groups, and whether those are other than the values of `by`."""
    groups = _Groups(leaves, numbering, rule, shares_records)
    groups.deal()
    cuts = [masks_of(groups.parts_of(leaf), len(rule.fractions)) for leaf in leaves]
    return cuts, groups.count, groups.has_joined_values or rule.by is None


class _Groups:
    """The groups of rows that must stay together, and the part that each is dealt to.

    The nodes are the different values of `by`, in order of their hashes, and then the records' numbers.
    """

    def __init__(
        self, leaves: Sequence[Leaf], numbering: Numbering, rule: Rule, shares_records: bool
    ) -> None:
        self._leaves = leaves
        self._numbering = numbering
        self._rule = rule
        self._shares_records = shares_records
        pieces = (piece for leaf in leaves if rule.by is not None for piece in leaf.values(rule.by))
        found = (_distinct(piece["hashes"]) for piece in pieces)
        self._values = _distinct(np.concatenate([np.zeros(0, np.int64), *found]))
        size = len(self._values) + (numbering.size if shares_records else 0)
        self._sets = DisjointSets(size)
        self._parts = np.full(size, _UNDEALT, np.min_scalar_type(-len(rule.fractions)))  # Of each root.
        self._classes: dict[int, int] = {}  # From the hash of each value of `stratify` to a number.
        self.count = 0

    @property
    def has_joined_values(self) -> bool:
        return any((self._sets.roots(nodes) != nodes).any() for nodes in pieces_of(len(self._values)))

    def parts_of(self, leaf: Leaf) -> Iterator[Array]:
        """Yield, in pieces, the part of each row."""
        return (self._parts[self._sets.roots(rows.nodes)] for rows in self._rows(leaf, with_others=False))

    def _rows(self, leaf: Leaf, with_others: bool) -> Iterator[_LeafRows]:
        if self._rule.by is None:
            for positions in pieces_of(leaf.size):
                origin = leaf.origin(positions)
                nodes = np.empty_like(positions)
                nodes[origin.rows] = origin.numbers
                yield _LeafRows(positions, nodes, *origin)
            return
        start = 0
        for piece in leaf.values(self._rule.by):
            # Searching in rising order stays in the processor's cache, which more than pays for the sort.
            rising = piece["hashes"].argsort()
            nodes = np.empty_like(piece["hashes"])
            nodes[rising] = self._values.searchsorted(piece["hashes"][rising])
            owners = others = nodes[:0]
            if (counts := piece.get("counts")) is not None:
                owners, others = np.repeat(np.arange(len(counts)), counts), nodes
                nodes = nodes[offsets_of(counts)[:-1]]
            positions = np.arange(start, start + len(nodes))
            start += len(nodes)
            if self._shares_records and with_others:
                origin = leaf.origin(positions)
                owners = np.append(owners, origin.rows)
                others = np.append(others, origin.numbers + len(self._values))
            yield _LeafRows(positions, nodes, owners, others)

    def _classes_of(self, leaf: Leaf) -> Array | None:
        if self._rule.stratify is None:
            return None
        codes, hashes = leaf.classes(self._rule.stratify)
        numbers = [self._classes.setdefault(one, len(self._classes)) for one in hashes.tolist()]
        classes: Array = np.array(numbers, np.min_scalar_type(len(self._classes)))[codes]
        return classes

    def _survey(self) -> dict[int, _Cohort]:
        """Return what each cohort holds, by its number.

        The first cohort's nodes are joined at once. An append's wait until the earlier groups are dealt.
        """
        cohorts = collections.defaultdict[int, _Cohort](lambda: _Cohort([], [], []))
        for leaf in self._leaves:
            classes = self._classes_of(leaf)
            for rows in self._rows(leaf, with_others=True):
                numbers = np.zeros(len(rows.nodes), np.uint8)
                if self._numbering.has_appends:
                    numbers = leaf.cohorts(rows.positions)
                for number, pairs in groups_of(numbers[rows.owners]):
                    pair = rows.nodes[rows.owners[pairs]], rows.others[pairs]
                    if number:
                        cohorts[number].pairs.append(pair)
                    else:
                        self._sets.join(*pair)
                keys = self._sets.roots(rows.nodes)
                if classes is not None:
                    keys += classes[rows.positions].astype(np.int64) * len(self._parts)
                for number, own in groups_of(numbers):
                    found, counts = np.unique(keys[own], return_counts=True)
                    cohorts[number].keys.append(found)
                    cohorts[number].counts.append(counts.astype(np.uint32))
        return dict(sorted(cohorts.items()))

    def deal(self) -> None:
        """Give every group a part, cohort by cohort and class by class."""
        first_count = 0  # The groups of the first cohort.
        turn = 0
        for number, cohort in self._survey().items():
            for pair in cohort.pairs:
                self._join_dealt(*pair)
            count_before = self.count
            for salt, roots, counts in self._strata(cohort):
                new = self._parts[roots] == _UNDEALT
                if not new.any():
                    continue
                targets = self._targets(roots[~new], counts[~new], int(counts[new].sum()))
                if not new.all():
                    roots, counts = roots[new], counts[new]
                self.count += len(roots)
                if not number and not (salt and self._rule.is_too_few(len(roots))):
                    self._parts[roots] = _in_turn(counts, targets, self._rule.key(len(roots), *salt))
                elif number and self._rule.by is not None and self._numbering.shards.datasets > 1:
                    # Appends to two datasets may bring the same value, and nothing tells which came first.
                    self._parts[roots] = _by_hash(self._values[roots], targets, self._rule.key(first_count))
                else:
                    phase = self._rule.phase(turn, first_count)
                    turn += 1
                    self._parts[roots] = _in_turn_from_phase(
                        counts, targets, self._rule.key(len(roots), turn), phase
                    )
            if not number:
                first_count = self.count - count_before

    def _join_dealt(self, first: Array, second: Array) -> None:
        """Join the pairs of nodes that an append brings. A group that has its part passes that on to what joins it."""
        roots = self._sets.roots(np.append(first, second))
        roots = np.unique(roots[self._parts[roots] != _UNDEALT])
        parts = self._parts[roots]
        self._sets.join(first, second)
        joined = self._sets.roots(roots)
        self._parts[joined] = parts
        if (self._parts[joined] != parts).any():
            what = "records" if self._rule.by is None else f"values of {self._rule.by!r}"
            raise UsageError(
                f"An append to {self._leaves[0].rows.name} ties together {what} that were in different parts.",
                "Filter out those appended rows, or convert all the data afresh and train from the start.",
            )

    def _strata(self, cohort: _Cohort) -> Iterator[tuple[tuple[int, ...], Array, Array]]:
        """Yield for each class, the rarest first: a salt for its draws, its groups' roots, and their rows of it."""
        classes, nodes = np.divmod(np.concatenate(cohort.keys), len(self._parts))
        cohort.keys.clear()
        nodes = self._sets.roots(nodes)
        nodes += classes * len(self._parts)
        del classes
        keys = _distinct(nodes.copy())
        counts = np.bincount(keys.searchsorted(nodes), np.concatenate(cohort.counts))
        del nodes
        if self._rule.stratify is None:
            yield (), keys, counts
            return
        classes, roots = np.divmod(keys, len(self._parts))
        hashes = [one % 2**64 for one in self._classes]
        strata = [(counts[own].sum(), hashes[number], own) for number, own in groups_of(classes)]
        for _, salt, own in sorted(strata, key=lambda stratum: stratum[:2]):
            yield (salt,), roots[own], counts[own]

    def _targets(self, dealt: Array, counts: Array, rows: int) -> Array:
        """Return where each part should end among `rows` more rows, given the `dealt` groups and their counts."""
        if not len(dealt):
            return np.array([float(cut * rows) for cut in self._rule.cuts[1:]])
        has = np.bincount(self._parts[dealt], counts, len(self._rule.fractions))
        lacks = (np.array(self._rule.fractions, float) * (has.sum() + rows) - has).clip(0)
        targets: Array = lacks.cumsum() / lacks.sum() * rows
        return targets


def _distinct(values: Array) -> Array:
    """Return the different values, and sort `values` in place.

    For many different ones, `np.unique` is several times slower.
    """
    values.sort()
    distinct: Array = values[np.append(True, values[1:] != values[:-1])[: len(values)]]
    return distinct


def _shuffled_middles(counts: Array, key: int) -> tuple[Array, Array]:
    """Return the groups in a random order, and the middle of each one's rows when they are laid end to end."""
    order = _core.permute(np.arange(len(counts)), len(counts), key)
    counts = counts[order]
    return order, counts.cumsum() - counts / 2


def _in_turn(counts: Array, targets: Array, key: int) -> Array:
    """Return each group's part. In a random order, the groups fill the parts one after another."""
    order, middles = _shuffled_middles(counts, key)
    bounds = [0]
    wanted = (np.diff(targets, prepend=0) > 0).tolist()
    for number, target in enumerate(targets):
        # However large some groups are, each part that is to have any gets one while they last.
        bound = min(int(middles.searchsorted(target)), len(counts) - sum(wanted[number + 1 :]))
        bounds.append(min(max(bound, bounds[-1] + 1), len(counts)) if wanted[number] else bounds[-1])
    parts = np.empty(len(counts), np.min_scalar_type(len(targets)))
    parts[order] = np.repeat(np.arange(len(targets)), np.diff(bounds))
    return parts


def _in_turn_from_phase(counts: Array, targets: Array, key: int, phase: float) -> Array:
    """Deal as `_in_turn` does, but start at `phase` and wrap round, so that even a lone group has a fair chance."""
    order, middles = _shuffled_middles(counts, key)
    parts = np.empty(len(counts), np.int64)
    parts[order] = _part_at((middles / targets[-1] + phase) % 1, targets)
    return parts


def _by_hash(hashes: Array, targets: Array, key: int) -> Array:
    """Return each group's part by the hash of its value alone."""
    return _part_at(_core.permute(hashes & (2**52 - 1), 2**52, key) / 2**52, targets)


def _part_at(fractions: Array, targets: Array) -> Array:
    parts: Array = (targets / targets[-1]).searchsorted(fractions, "right")
    return parts
