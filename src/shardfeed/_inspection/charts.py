"""Small charts. Their shapes are inline SVG, and their labels are HTML, which wraps where SVG would be clipped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array
from .markup import Markup, tag
from .text import number, percent

COLOURS = (
    "#3b6fd4", "#e8883a", "#3aa676", "#d6504f", "#8e6bc9",
    "#9c7255", "#e283bd", "#56b9d1", "#b3b53a", "#35506e",
)  # fmt: skip
_BINS = 32
_WIDE, _NARROW = 520, 250
_MOST_DOTS = 1200


def _svg(width: int, height: float, description: str, *shapes: Any) -> Markup:
    return tag("svg", shapes, viewBox=f"0 0 {width} {height}", role="img", aria_label=description)


def _box(x: float, y: float, width: float, height: float, colour: str, hint: str) -> Markup:
    return tag("rect", tag("title", hint), x=x, y=y, width=width, height=height, fill=colour)


def _axis(*labels: str) -> Markup:
    return tag("div", (tag("span", label) for label in labels), class_="axis")


def columns(
    heights: Sequence[float], hints: Sequence[str], first: str, last: str, wide: bool = False
) -> Markup:
    """Draw upright bars, each with a hint to show on hover, over an axis from `first` to `last`."""
    width, height = (2 * _WIDE, 70) if wide else (_NARROW, 80)
    step = width / len(heights)
    tallest = max(heights) or 1
    bars = []
    for place, (size, hint) in enumerate(zip(heights, hints, strict=True)):
        rise = max(height * size / tallest, 1.0) if size else 0.0  # Rare values must still show.
        bars.append(_box((place + 0.06) * step, height - rise, 0.88 * step, rise, COLOURS[0], hint))
    return tag("div", _svg(width, height, f"Bars from {first} to {last}", bars), _axis(first, last))


def histogram(values: Array, low: float, high: float) -> Markup:
    """Draw a histogram of the finite values, which lie from `low` to `high`."""
    if isinstance(low, int):
        step = (high - low) // _BINS + 1
        above = values.astype(np.uint64) - np.uint64(low % 2**64)
        counts = np.bincount((above // np.uint64(step)).astype(int), minlength=int((high - low) // step + 1))
        starts = [low + place * step for place in range(len(counts))]
    else:
        # Everything is halved, as the whole range may not fit a float.
        half = high / 2 - low / 2
        shares = (values[np.isfinite(values)].astype(float) / 2 - low / 2) / (half or 1)
        counts = np.bincount(
            np.minimum(shares * _BINS, _BINS - 1).astype(int), minlength=_BINS if half else 1
        )
        starts = [2 * (low / 2 + half / _BINS * place) for place in range(len(counts))]
    total = max(int(counts.sum()), 1)
    hints = [
        f"from {number(at)}: {percent(n / total)}" for at, n in zip(starts, counts.tolist(), strict=True)
    ]
    return columns(counts.tolist(), hints, number(low), number(high))


def bars(rows: Sequence[tuple[str, int]], total: int, colours: Sequence[str] | None = None) -> Markup:
    """Draw one named bar on each line. With `colours` it also gives the counts, and serves as a legend."""
    largest = max(count for _, count in rows)
    cells = []
    for place, (name, count) in enumerate(rows):
        style = f"width:{100 * count / largest:.3g}%;background:{colours[place] if colours else COLOURS[0]}"
        share = percent(count / total)
        bar = tag("i", style=style, title=f"{count:,}")
        cells += [
            tag("span", name),
            tag("span", bar),
            tag("span", f"{count:,} ({share})" if colours else share),
        ]
    return tag("div", cells, class_="bars")


def bands(places: Array, codes: Array, names: Sequence[str], records: int, height: int) -> Markup:
    """Draw the share of each class along the records. `places` count from 0 up to `records`."""
    # There are up to 100 bands of 20 labels or more. With few labels, each place gets its own, up to 20.
    count = max(min(len(codes) // 20, 100), min(len(np.unique(places)), 20))
    grid = np.zeros((count, len(names)))  # (bands, classes)
    np.add.at(grid, ((places / records * count + 1e-9).astype(int), codes), 1)
    shares = grid / np.maximum(grid.sum(axis=1, keepdims=True), 1)
    tops = (shares.cumsum(axis=1) - shares) * height
    step = _WIDE / count
    boxes = [
        _box(at * step, tops[at, code], step, shares[at, code] * height, COLOURS[code], names[code])
        for at, code in zip(*shares.nonzero(), strict=True)
    ]
    return _by_position("Classes", records, height, tag("g", boxes, shape_rendering="crispEdges"))


def dots(places: Array, codes: Array, lowest: str, highest: str, records: int, height: int) -> Markup:
    """Draw each label's rank against its position, for labels with too many values to colour."""
    picked = np.random.default_rng(0).permutation(len(codes))[:_MOST_DOTS]
    xs = 3 + places[picked] / max(records - 1, 1) * (_WIDE - 6)
    ys = height - 4 - codes[picked] / max(codes.max(), 1) * (height - 8)
    points = (tag("circle", cx=x, cy=y, r=2) for x, y in zip(xs, ys, strict=True))
    chart = _by_position("Labels", records, height, tag("g", points, fill=COLOURS[0], opacity=0.5))
    return tag("div", tag("small", f"From {lowest} at the bottom to {highest} at the top"), chart)


def _by_position(what: str, records: int, height: int, shapes: Markup) -> Markup:
    axis = _axis("0", "record", f"{records - 1:,}")
    return tag("div", _svg(_WIDE, height, f"{what} by position", shapes), axis)
