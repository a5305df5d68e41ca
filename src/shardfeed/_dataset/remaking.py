"""Views that are made from a blend's datasets, which are then blended again. Other rows get the view itself."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from fractions import Fraction

import numpy as np

from .._arrays import Array
from .._base.errors import SchemaError, UsageError
from .._base.units import counted
from .._order.selection import Listed, Selection, Span, mask_of, pieces_of, truths_of
from .._schema.rows import Rows
from .blends import Blend, Share, redrawn
from .packing import Packed, Packing
from .steps import Steps
from .views import pick


def candidates(rows: Rows) -> Rows:
    """The rows that `kept` chooses among."""
    return blend.each_once if (blend := redrawn(rows)) is not None else rows.as_listed()


def kept(rows: Rows, selection: Selection) -> Rows | None:
    """Only the rows of a rising selection of its `candidates`, each as frequent as it was. None if there are none."""
    if (blend := redrawn(rows)) is None:
        return pick(rows, selection) if selection.size else None
    shares = []
    for share, own in zip(blend.shares, _cut(selection, blend.starts), strict=True):
        smaller = narrowed(share, own)
        shares.append(smaller._replace(rate=share.rate * _mass(smaller) / (_mass(share) or 1)))
    return blend.remade(shares)


def _cut(selection: Selection, starts: list[int]) -> Iterable[Selection]:
    """Its part between each two starts, counted from the first of them."""
    if isinstance(selection, Listed):  # One of many groups, which must not cost as much as all the rows.
        ids = selection.ids(np.arange(selection.size))
        bounds = itertools.pairwise(ids.searchsorted(starts))
        return (Listed(ids[first:stop] - start) for (first, stop), start in zip(bounds, starts, strict=False))
    truths = truths_of(starts[-1], [selection])
    return (mask_of([truths[start:stop]]) for start, stop in itertools.pairwise(starts))


def narrowed(share: Share, selection: Selection) -> Share:
    """The share of only these rows, at the same rate, unless none of them has any weight."""
    share = share._replace(source=pick(share.source, selection))
    if share.totals is None:
        return share
    ids = selection.ids(np.arange(selection.size))
    totals = np.cumsum(_weights(share.totals)[ids])
    return share._replace(totals=totals, rate=share.rate if totals.any() else Fraction(0))


def _weights(totals: Array) -> Array:
    return np.diff(totals, prepend=0)


def _mass(share: Share) -> Fraction:
    """Its rows, or the sum of their weights."""
    if share.totals is None or not len(share.totals):
        return Fraction(len(share.source))
    return Fraction(float(share.totals[-1]))


def steps_of(
    rows: Rows, along: str | Iterable[str], windows: Mapping[str, Iterable[int]], edges: str, stride: int
) -> Rows:
    """A blend's weights count its records, so each dataset gives its steps as often as it gave those."""
    blend = redrawn(rows)
    steps = Steps(
        candidates(rows), along, windows, edges, stride, None if blend is None else _listed_at(blend)
    )
    result: Rows | None = steps
    if blend is not None:
        shares, counts, first = [], steps.counts(), 0
        for share, ends in zip(blend.shares, itertools.pairwise(blend.starts), strict=True):
            own = counts[slice(*ends)]
            longer = share._replace(source=pick(steps, Span(range(first, first := first + int(own.sum())))))
            if share.totals is not None:
                longer = longer._replace(totals=np.cumsum(_weights(share.totals).repeat(own)))
            shares.append(longer._replace(rate=share.rate * _mass(longer) / (_mass(share) or 1)))
        result = blend.remade(shares, has_same_features=False)
    if result is None or not len(result):
        if edges == "drop" and len(rows):
            problem = (
                f"No record of {rows.name} has enough steps for these windows, so edges='drop' leaves no row."
            )
            raise SchemaError(problem, "Use shorter windows, or edges='repeat'.")
        raise SchemaError(f"{rows.name} has {counted(len(rows), 'record')}, and no step along {along!r}.")
    return result


def _listed_at(blend: Blend) -> Array:
    """For each row of `each_once`, the first `i` for which `ds[i]` is that row, or else a number past the end."""
    listed = np.arange(blend.starts[-1]) + len(blend)
    for ids in pieces_of(len(blend)):
        np.minimum.at(listed, blend.drawn_ids(0, ids), ids)
    return listed


def pack_of(rows: Rows, packing: Packing) -> Rows:
    """A blend's weights count its records, so each dataset gives its packed rows as often as it gave those."""
    result: Rows | None
    if (blend := redrawn(rows)) is not None:
        if any(share.totals is not None for share in blend.shares):
            raise UsageError(
                "pack puts several records into a row, so it cannot follow weights that are drawn anew in each epoch.",
                "Mix packed datasets by weight instead. To pack just the first epoch's rows, pack ds[:].",
            )
        shares = []
        for share in itertools.chain.from_iterable(blend.finished_blocks()):
            packed = Packed(share.source, packing)
            shares.append(
                share._replace(source=packed, rate=share.rate * len(packed) / (len(share.source) or 1))
            )
        result = blend.remade(shares, has_same_features=False)
    else:
        result = Packed(rows.as_listed(), packing)
    if result is None or not len(result):
        raise SchemaError(
            f"{rows.name} has {counted(len(rows), 'record')}, and no value of {packing.names[0]!r} to pack."
        )
    return result
