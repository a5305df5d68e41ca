"""The order of an epoch: a pure function from (seed, epoch, position) to a dataset's positions.

To keep the two apart, a position in the dataset is called a row here. Nothing in this file reads a file,
and saved loader states depend on its exact results.

The rows are cut into K equal stretches, and each stretch into one block for each window. A window takes one
block from every stretch, so it samples the whole dataset, and is permuted inside. One window with one
stretch is an exact permutation.

For 12 rows, 2 stretches and 3 windows, before the random shifts:

    rows       0 1 | 2 3 | 4 5 || 6 7 | 8 9 | 10 11
    stretch           0        ||        1
    window      0  |  1  |  2  ||  0  |  1  |   2

The epoch begins with the rows 0, 1, 6 and 7 in a random order, which take two reads.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, expand_ranges, offsets_of
from .._base.keys import SHUFFLE, derive_key


class Layout(NamedTuple):
    """How an epoch's rows are cut into windows and stretches. The default is an exact shuffle."""

    windows: int = 1
    stretches: int = 1
    in_sequence: bool = False  # Each stretch gives its blocks one after another, from a random start.


EXACT = Layout()


class Ranges:
    """Runs of consecutive numbers, end to end. An index counts through them from 0.

    With the starts [5, 20] and the lengths [2, 3], the indices 0 to 4 are the numbers 5, 6, 20, 21 and 22.
    """

    def __init__(self, starts: Array, lengths: Array) -> None:
        self.starts = starts
        self.lengths = lengths
        self.offsets = offsets_of(lengths)
        self.size = int(self.offsets[-1])
        self._shifts = starts - self.offsets[:-1]

    @classmethod
    def covering(cls, starts: Array, stops: Array) -> Ranges:
        """Return the numbers that lie in any of these ranges, each once and rising. No range is empty."""
        # Sorted apart, the two lists still show every gap: there, all that have started have also stopped.
        starts, stops = np.sort(starts), np.sort(stops)
        gaps = np.flatnonzero(starts[1:] > stops[:-1])
        starts, stops = np.append(starts[:1], starts[gaps + 1]), np.append(stops[gaps], stops[-1:])
        return cls(starts, stops - starts)

    def index_of(self, numbers: Array) -> Array:
        """Return the indices of these numbers, which is the inverse of `at`. The runs must rise, and hold them all."""
        runs = 0 if len(self.starts) == 1 else self.starts.searchsorted(numbers, "right") - 1
        indices: Array = numbers - self._shifts[runs]
        return indices

    def at(self, indices: Array) -> Array:
        """Return the numbers at these indices."""
        runs = 0 if len(self.starts) == 1 else self.offsets.searchsorted(indices, "right") - 1
        numbers: Array = indices + self._shifts[runs]
        return numbers

    def between(self, first: int, stop: int) -> Array:
        """Return the numbers at all the indices from `first` to `stop`."""
        edges = self.offsets.clip(first, stop)
        return expand_ranges(edges[:-1] + self._shifts, np.diff(edges))

    def count_below(self, number: int) -> int:
        return int((number - self.starts).clip(0, self.lengths).sum())


class BlockOrder(ABC):
    """An order as its reader needs it: windows of positions, each of which is served from some blocks of rows."""

    is_one_window = False  # A window of all the rows can be kept for the next epoch.

    @abstractmethod
    def window_start(self, window: int) -> int:
        """Return the position at which a window starts."""

    @abstractmethod
    def window_at(self, position: int) -> int: ...

    @abstractmethod
    def blocks(self, window: int) -> tuple[Array, Array]:
        """Return the first row and the length of each of a window's blocks, in rising order."""

    @abstractmethod
    def slots(self, window: int, positions: Array) -> Array:
        """Return the slot of each position in one window.

        A slot says which of the window's rows it serves, counted through the window's blocks.
        """

    def rows(self, positions: Array) -> Array:
        """Return the rows that these rising positions serve."""
        if self.is_one_window:
            return self.slots(0, positions)
        if not len(positions):
            return positions
        pieces = []
        for window in range(self.window_at(int(positions[0])), self.window_at(int(positions[-1])) + 1):
            low, high = positions.searchsorted([self.window_start(window), self.window_start(window + 1)])
            pieces.append(Ranges(*self.blocks(window)).at(self.slots(window, positions[low:high])))
        return np.concatenate(pieces)


class Order(BlockOrder):
    """The shuffle of one epoch, as this module's opening draws it."""

    def __init__(self, size: int, layout: Layout, seed: int, epoch: int) -> None:
        self.size = size
        self.layout = layout
        self.is_one_window = layout.windows == 1
        self._key = derive_key(SHUFFLE, seed, epoch)
        self._window_size, self._longer_windows = divmod(size, layout.windows)

    def window_start(self, window: int) -> int:
        """Return the position at which a window starts. Sizes differ by one at most, so the last is as good as any."""
        return window * self._window_size + min(window, self._longer_windows)

    def window_at(self, position: int) -> int:
        among_longer = position // (self._window_size + 1)
        if among_longer < self._longer_windows:
            return among_longer
        return (position - self._longer_windows) // self._window_size

    def blocks(self, window: int) -> tuple[Array, Array]:
        windows, stretches, in_sequence = self.layout
        if windows == 1:
            return np.array([0]), np.array([self.size])
        # Each of these has an entry for each stretch. A stretch is `windows` blocks of one length.
        cuts = _core.scale(np.arange(stretches + 1), self._window_size, stretches)
        lengths = np.diff(cuts)
        turn = window
        if not in_sequence:
            turn = int(_core.permute(np.array([window]), windows, derive_key(self._key, 1))[0])
        shifts = _core.permute(np.arange(stretches), 2**60, derive_key(self._key, 2))
        starts = cuts[:-1] * windows + (shifts + turn) % windows * lengths
        if window < self._longer_windows:  # It also gets one of the rows that fill no block.
            starts, lengths = np.append(starts, windows * self._window_size + window), np.append(lengths, 1)
        # Turning all rows by a random amount moves the blocks' edges in every epoch.
        starts = (starts + derive_key(self._key, 3) % self.size) % self.size
        overhang = int((starts + lengths).max()) - self.size
        if overhang > 0:  # The block that runs past the last row goes on at row 0.
            lengths[(starts + lengths).argmax()] -= overhang
            starts, lengths = np.append(starts, 0), np.append(lengths, overhang)
        rising = starts.argsort()
        return starts[rising], lengths[rising]

    def slots(self, window: int, positions: Array) -> Array:
        start = self.window_start(window)
        size = self.window_start(window + 1) - start
        return _core.permute(positions - start, size, derive_key(self._key, 0, window))
