"""Which steps a row takes of a feature, and where those are among the steps that were read.

Steps are numbered through all the records, and one number is left out after each record, so that no run of numbers
spans two. With records of 3 and 4 steps, and the offsets [0, 1]:

    record 0   0 1 2      the rows of its steps 0 and 1 take 0-1 and 1-2, which are read as one run
    record 1   4 5 6 7    the row of its last step takes 7 twice, since a window stays inside its record
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..._arrays import Array
from ..._order.order import Ranges


class StepRows(NamedTuple):
    """Some rows. Each is at a step of a record, whose steps have the numbers from `zeros` to `zeros + lasts`."""

    records: Array
    steps: Array
    zeros: Array
    lasts: Array


class WindowOffsets:
    """A window's offsets in time. Consecutive ones are looked up together, which makes `range(16)` cheap."""

    def __init__(self, offsets: Array) -> None:
        self.offsets = offsets
        runs = Ranges.covering(offsets, offsets + 1)
        self._lows, self._highs = runs.starts, runs.starts + runs.lengths - 1
        self._run_of_offset = runs.starts.searchsorted(offsets, "right") - 1

    def nearest(self, rows: StepRows) -> Array:
        """Return the step that each row takes at each offset: the nearest one inside its record."""
        return _inside(rows, self.offsets)

    def mask(self, rows: StepRows) -> Array:
        """Return, for each row and offset, whether the record has that step."""
        mask = np.ones((len(rows.steps), len(self.offsets)), bool)
        edge = self._at_an_edge(rows)
        wanted = rows.steps[edge, None] + self.offsets
        mask[edge] = (wanted >= 0) & (wanted <= rows.lasts[edge, None])
        return mask

    def _at_an_edge(self, rows: StepRows) -> Array:
        return np.flatnonzero((rows.steps + self._lows[0] < 0) | (rows.steps + self._highs[-1] > rows.lasts))

    def needed(self, rows: StepRows) -> Ranges:
        """Return the numbers of all the steps that these rows take, each once."""
        lows, highs = (rows.zeros[:, None] + _inside(rows, ends) for ends in (self._lows, self._highs))
        return Ranges.covering(lows.ravel(), highs.ravel() + 1)

    def places(self, rows: StepRows, read: Ranges) -> Array:
        """Return, for each row and offset in turn, where its step is among those that were `read`."""
        lows = _inside(rows, self._lows)
        shifts = read.index_of(rows.zeros[:, None] + lows) - lows  # From a step to its place: (rows, runs).
        if len(self._lows) > 1:
            shifts = shifts[:, self._run_of_offset]
        places: Array = rows.steps[:, None] + shifts + self.offsets
        edge = self._at_an_edge(rows)
        places[edge] = self.nearest(StepRows(*(one[edge] for one in rows))) + shifts[edge]
        return places.ravel()


def _inside(rows: StepRows, offsets: Array) -> Array:
    steps: Array = (rows.steps[:, None] + offsets).clip(0, rows.lasts[:, None])
    return steps
