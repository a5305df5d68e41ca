"""`filter`, `groups`, `steps` and `pack` for any rows, blends among them.

A blend is never the base of a view. So the view is made from each of its datasets, which are then blended again.
"""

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
from .blends import Blend, Component, redrawn
from .packing import Packed, Packing
from .steps import Steps
from .views import pick


def candidates(rows: Rows) -> Rows:
    """Return the rows that `kept` chooses among."""
    blend = redrawn(rows)
    return rows.as_listed() if blend is None else blend.each_once


def kept(rows: Rows, selection: Selection) -> Rows | None:
    """Return only the rows of a rising selection of the `candidates`, or None if there are none.

    In a blend, each stays as frequent as it was.
    """
    if (blend := redrawn(rows)) is None:
        return pick(rows, selection) if selection.size else None
    components = []
    for component, own in zip(blend.components, _cut(selection, blend.starts), strict=True):
        smaller = restricted(component, own)
        components.append(smaller._replace(rate=component.rate * _mass(smaller) / (_mass(component) or 1)))
    return blend.remade(components)


def _cut(selection: Selection, starts: list[int]) -> Iterable[Selection]:
    """Return the selection's part between each two starts, counted from the first of them."""
    if isinstance(selection, Listed):  # One of many groups, which must not cost as much as all the rows.
        ids = selection.ids(np.arange(selection.size))
        bounds = itertools.pairwise(ids.searchsorted(starts))
        return (Listed(ids[first:stop] - start) for (first, stop), start in zip(bounds, starts, strict=False))
    truths = truths_of(starts[-1], [selection])
    return (mask_of([truths[start:stop]]) for start, stop in itertools.pairwise(starts))


def restricted(component: Component, selection: Selection) -> Component:
    """Return the component with only these rows, at the same rate, unless none of them has any weight."""
    component = component._replace(source=pick(component.source, selection))
    if component.totals is None:
        return component
    ids = selection.ids(np.arange(selection.size))
    totals = np.cumsum(_weights(component.totals)[ids])
    return component._replace(totals=totals, rate=component.rate if totals.any() else Fraction(0))


def _weights(totals: Array) -> Array:
    return np.diff(totals, prepend=0)


def _mass(component: Component) -> Fraction:
    """Return its count of rows, or the sum of their weights."""
    if component.totals is None or not len(component.totals):
        return Fraction(len(component.source))
    return Fraction(float(component.totals[-1]))


def steps_of(
    rows: Rows, along: str | Iterable[str], windows: Mapping[str, Iterable[int]], edges: str, stride: int
) -> Rows:
    """Return the steps of these rows.

    A blend's weights count its records, so each dataset gives its steps as often as it gave those.
    """
    blend = redrawn(rows)
    steps = Steps(
        candidates(rows), along, windows, edges, stride, None if blend is None else _listed_at(blend)
    )
    result: Rows | None = steps
    if blend is not None:
        components = []
        counts = steps.counts()
        first = 0
        for component, ends in zip(blend.components, itertools.pairwise(blend.starts), strict=True):
            own = counts[slice(*ends)]
            stop = first + int(own.sum())
            longer = component._replace(source=pick(steps, Span(range(first, stop))))
            first = stop
            if component.totals is not None:
                longer = longer._replace(totals=np.cumsum(_weights(component.totals).repeat(own)))
            components.append(longer._replace(rate=component.rate * _mass(longer) / (_mass(component) or 1)))
        result = blend.remade(components, has_same_features=False)
    if result is None or not len(result):
        if edges == "drop" and len(rows):
            problem = (
                f"No record of {rows.name} has enough steps for these windows, so edges='drop' leaves no row."
            )
            raise SchemaError(problem, "Use shorter windows, or edges='repeat'.")
        raise SchemaError(f"{rows.name} has {counted(len(rows), 'record')}, and no step along {along!r}.")
    return result


def _listed_at(blend: Blend) -> Array:
    """Return the first `i` at which `ds[i]` is each row of `each_once`, or else a number past the end."""
    listed = np.arange(blend.starts[-1]) + len(blend)
    for ids in pieces_of(len(blend)):
        np.minimum.at(listed, blend.drawn_ids(0, ids), ids)
    return listed


def pack_of(rows: Rows, packing: Packing) -> Rows:
    """Return these rows packed.

    A blend's weights count its records, so each dataset gives its packed rows as often as it gave those.
    """
    result: Rows | None
    if (blend := redrawn(rows)) is not None:
        if any(component.totals is not None for component in blend.components):
            raise UsageError(
                "pack puts several records into a row, so it cannot follow weights that are drawn anew in each epoch.",
                "Mix packed datasets by weight instead. To pack just the first epoch's rows, pack ds[:].",
            )
        components = []
        for component in itertools.chain.from_iterable(blend.finished_sections()):
            packed = Packed(component.source, packing)
            components.append(
                component._replace(
                    source=packed, rate=component.rate * len(packed) / (len(component.source) or 1)
                )
            )
        result = blend.remade(components, has_same_features=False)
    else:
        result = Packed(rows.as_listed(), packing)
    if result is None or not len(result):
        raise SchemaError(
            f"{rows.name} has {counted(len(rows), 'record')}, and no value of {packing.names[0]!r} to pack."
        )
    return result
