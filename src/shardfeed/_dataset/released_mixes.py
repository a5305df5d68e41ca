"""Mixes as release 0.1 drew them. A state that it saved in mid-epoch has these rows left to serve."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

from .._base.keys import REDRAW, derive_key
from .._order.redrawing import stream
from .._order.selection import NOTHING, Chain, Selection, within
from .._schema.rows import Footprint, Rows
from .blends import Blend, Component
from .joining import MemoryColumns
from .records import Records, digest


def rounded(rates: Sequence[Fraction]) -> list[Fraction]:
    """Return whole counts with the same sum as these rates. The largest fractions are rounded up."""
    counts = [Fraction(math.floor(rate)) for rate in rates]
    by_fraction = sorted(range(len(rates)), key=lambda number: -(rates[number] % 1))
    for number in by_fraction[: int(sum(rates) - sum(counts))]:
        counts[number] += 1
    return counts


def released_forms(
    parts: Sequence[Rows], rates: Sequence[Fraction], seed: int, numbers: MemoryColumns | None, redraws: bool
) -> Iterator[Rows]:
    """Yield the mix without `redraw`, which was the default, and with it. `redraws` says whether today's does."""
    components = [
        Component(part, count, derive_key(REDRAW, seed, number), number=number)
        for number, (part, count) in enumerate(zip(parts, rounded(rates), strict=True))
    ]
    fixed = _ReleasedMix(components, numbers, seed, redraw=False)
    # Without a feature for its sources, a fixed mix of stored records was a plain selection of them.
    rows = fixed.base if isinstance(fixed.base, Records) else fixed
    yield rows.as_corrected() if redraws else rows
    yield _ReleasedMix(components, numbers, seed, redraw=True)


class _ReleasedMix(Blend):
    """A mix with the fingerprint and the draws of release 0.1."""

    def __init__(
        self, components: list[Component], numbers: MemoryColumns | None, seed: int, redraw: bool
    ) -> None:
        super().__init__([components], numbers, None if redraw else seed)
        self.redraws = redraw
        self._released = digest("mix", self.base.fingerprint, seed, redraw)

    @functools.cached_property
    def fingerprint(self) -> str:
        return self._released

    def _draw(self, component: Component, taken: range, selection: Selection) -> Selection:
        """Draw as release 0.1 did.

        A redrawn epoch was one stretch of each stream, so it could lack records that it had room for.
        """
        if self.is_fixed:
            return super()._draw(component, taken, selection)
        if not taken:
            return NOTHING
        pieces = stream(selection.size, taken, component.run_rows(), component.key)
        is_in_one_round = taken.start // selection.size == taken.stop // selection.size
        return within(selection, pieces[0] if is_in_one_round else Chain(pieces))

    @functools.cached_property
    def footprint(self) -> Footprint:
        is_interleaved = self.is_fixed and isinstance(self._whole, Records)
        return self._whole.footprint if is_interleaved else super().footprint
